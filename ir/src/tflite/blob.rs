//! A constant's bytes as a file holds them.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::io::{self, Write};

use crate::{DType, Result, Tensor, ensure};

/// Shorter blobs are hashed whole, and shorter splats are spelt out.
const SHORT: usize = 4096;

/// `bytes`, `repeats` times over. A large splat is never held in memory.
#[derive(Clone, Debug)]
pub struct Blob<'a> {
    bytes: Cow<'a, [u8]>,
    repeats: usize,
}

impl<'a> Blob<'a> {
    pub fn new(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { bytes: bytes.into(), repeats: 1 }
    }

    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        Ok(match tensor.dtype() {
            DType::String => Self::new(pack_strings(tensor)?),
            DType::I4 => Self::new(pack_nibbles(&tensor.bytes())),
            _ => match (tensor.is_splat() && tensor.byte_len() > SHORT).then(|| tensor.uniform_element()).flatten() {
                Some(element) => Self { bytes: element.bytes().into_owned().into(), repeats: tensor.len() },
                None => Self::new(tensor.bytes()),
            },
        })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() * self.repeats
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.repeats == 1 {
            return out.write_all(&self.bytes);
        }
        let run = self.bytes.repeat(SHORT);
        (0..self.len()).step_by(run.len()).try_for_each(|done| out.write_all(&run[..run.len().min(self.len() - done)]))
    }
}

impl PartialEq for Blob<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.repeats == other.repeats && (std::ptr::eq(&*self.bytes, &*other.bytes) || self.bytes == other.bytes)
    }
}

impl Eq for Blob<'_> {}

/// Samples long blobs, so that finding equal weights does not read them all.
impl Hash for Blob<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const PIECES: usize = 16;
        state.write_usize(self.len());
        for piece in self.bytes.chunks(self.bytes.len().div_ceil(PIECES).max(1)) {
            state.write(&piece[..piece.len().min(SHORT / PIECES)]);
        }
    }
}

/// Two values to a byte, the first in the low half.
fn pack_nibbles(values: &[u8]) -> Vec<u8> {
    values.chunks(2).map(|pair| pair[0] & 0xf | pair.get(1).map_or(0, |high| high << 4)).collect()
}

/// The count, each string's offset, the offset of the end, and then the text.
fn pack_strings(tensor: &Tensor) -> Result<Vec<u8>> {
    let strings = tensor.strings()?;
    let mut offset = 4 * (strings.len() + 2);
    let total = offset + strings.iter().map(|text| text.len()).sum::<usize>();
    ensure!(i32::try_from(total).is_ok(), "a string tensor of {total} bytes is too large for a file");
    let mut bytes = Vec::with_capacity(total);
    bytes.extend((strings.len() as u32).to_le_bytes());
    for length in strings.iter().map(|text| text.len()).chain([0]) {
        bytes.extend((offset as u32).to_le_bytes());
        offset += length;
    }
    strings.iter().for_each(|text| bytes.extend_from_slice(text));
    Ok(bytes)
}
