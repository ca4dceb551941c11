//! Reads the primitives of MLIR bytecode: integers of variable width, blobs and sections.

use super::{Result, damaged};

/// Fills the gap before an aligned section.
const PADDING_BYTE: u8 = 0xCB;
/// Is set in a section's first byte if an alignment follows its length.
const IS_ALIGNED: u8 = 0x80;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    /// The position of `rest` in the file.
    offset: usize,
}

/// An integer whose lowest bit is a flag.
pub struct Flagged {
    pub value: usize,
    pub flag: bool,
}

pub struct Section<'a> {
    pub id: u8,
    pub content: Cursor<'a>,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self {
            rest: file,
            offset: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: usize) -> Result<Self> {
        let Some((taken, rest)) = self.rest.split_at_checked(length) else {
            let offset = self.offset;
            return Err(damaged(format!("the record at byte {offset} ends early")));
        };
        let taken = Self {
            rest: taken,
            offset: self.offset,
        };
        self.rest = rest;
        self.offset += length;
        Ok(taken)
    }

    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        Ok(self.take(length)?.rest)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let extra = first.trailing_zeros() as usize;
        let mut following = [0; 8];
        following[..extra].copy_from_slice(self.bytes(extra)?);
        let following = u64::from_le_bytes(following);
        if first == 0 {
            return Ok(following);
        }
        Ok((following << 8 | u64::from(first)) >> (extra + 1))
    }

    /// A zigzag integer, whose lowest bit is its sign.
    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// A float64, which is stored as the integer with the same bits.
    pub fn double(&mut self) -> Result<f64> {
        Ok(f64::from_bits(self.signed()?.cast_unsigned()))
    }

    pub fn index(&mut self) -> Result<usize> {
        Ok(self.unsigned()?.try_into().unwrap_or(usize::MAX))
    }

    pub fn flagged(&mut self) -> Result<Flagged> {
        let bits = self.index()?;
        Ok(Flagged {
            value: bits >> 1,
            flag: bits & 1 == 1,
        })
    }

    /// A count, and then that many items. `read` consumes bytes, so the file bounds the list.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.index()? {
            items.push(read(self)?);
        }
        Ok(items)
    }

    /// A length, and then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    pub fn rest(self) -> &'a [u8] {
        self.rest
    }

    /// Skips text that ends with a zero byte.
    pub fn skip_terminated_text(&mut self) -> Result<()> {
        while self.byte()? != 0 {}
        Ok(())
    }

    pub fn section(&mut self) -> Result<Section<'a>> {
        let first = self.byte()?;
        let length = self.index()?;
        if first & IS_ALIGNED != 0 {
            let alignment = self.index()?.max(1);
            while !self.offset.is_multiple_of(alignment) && self.rest.starts_with(&[PADDING_BYTE]) {
                self.byte()?;
            }
        }
        Ok(Section {
            id: first & !IS_ALIGNED,
            content: self.take(length)?,
        })
    }
}
