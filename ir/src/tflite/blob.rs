//! A constant's bytes as a file holds them.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::io::{self, Write};

use bytes::Bytes;

use crate::shape::element_count;
use crate::{DType, Error, Result, Tensor, ensure};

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

/// How many bytes a file needs for a tensor that is not of strings.
pub fn stored_size(dtype: DType, elements: usize) -> usize {
    if dtype == DType::I4 { elements.div_ceil(2) } else { elements * dtype.size() }
}

/// The tensor that a buffer holds. It refers to the buffer where it can, and ignores bytes beyond its end.
pub fn unpack(dtype: DType, shape: &[usize], buffer: &Bytes) -> Result<Tensor> {
    let count = element_count(shape)?;
    if dtype == DType::String {
        let strings = unpack_strings(buffer).ok_or_else(|| Error::Invalid("its strings are damaged".into()))?;
        return Tensor::from_strings(shape, strings);
    }
    let (needed, given) = (stored_size(dtype, count), buffer.len());
    ensure!(needed <= given, "its shape needs {needed} bytes, but its buffer has {given}");
    if dtype == DType::I4 {
        let nibbles = buffer.iter().flat_map(|&byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
        return Tensor::from_raw(dtype, shape, nibbles.take(count).collect());
    }
    Tensor::from_bytes(dtype, shape, buffer.slice(..needed))
}

fn unpack_strings(buffer: &Bytes) -> Option<Vec<Bytes>> {
    let word = |index: usize| Some(u32::from_le_bytes(*buffer.get(4 * index..)?.first_chunk()?) as usize);
    let string = |index| Some(buffer.slice_ref(buffer.get(word(index + 1)?..word(index + 2)?)?));
    (0..word(0).unwrap_or(0)).map(string).collect()
}
