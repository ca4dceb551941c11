//! Reads the options of a custom operator from a FlexBuffer whose root is a map. Malformed input gives `None`.
//!
//! The buffer ends with an offset to the root, the root's type, and the width of that offset.
//! Offsets point backwards from where they are stored. A map is laid out as follows, and the offset
//! to it points at its values.
//!
//! ```text
//! offset to the keys | width of a key's offset | count | values ... | one type byte for each value
//! ```

// A type byte holds one of these in its upper six bits, and log2 of a width in the lower two.
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const MAP: u8 = 9;
const INT_VECTOR: u8 = 11;
const UINT_VECTOR: u8 = 12;
const BOOL: u8 = 26;

/// The root of a FlexBuffer.
pub struct FlexMap<'a> {
    bytes: &'a [u8],
    count: usize,
    /// The position of the values, and the width of each.
    values: usize,
    value_width: usize,
    /// The position of the offsets to the keys, and the width of each.
    keys: usize,
    key_width: usize,
}

impl<'a> FlexMap<'a> {
    /// Gives `None` unless the root is a map.
    pub fn root(bytes: &'a [u8]) -> Option<Self> {
        let &[ref body @ .., root_type, root_width] = bytes else {
            return None;
        };
        if root_type >> 2 != MAP {
            return None;
        }
        let width = 1usize << (root_type & 3);
        let root_width = usize::from(root_width);
        let values = follow_offset(bytes, body.len().checked_sub(root_width)?, root_width)?;
        let header = values.checked_sub(3 * width)?;
        Some(Self {
            bytes,
            // The two limits bound the time and the arithmetic that damaged input can cause.
            count: read_usize(bytes, header + 2 * width, width)?.min(bytes.len()),
            key_width: read_usize(bytes, header + width, width)?.min(8),
            keys: follow_offset(bytes, header, width)?,
            values,
            value_width: width,
        })
    }

    /// The integer, float or boolean under a key.
    pub fn number(&self, key: &str) -> Option<f64> {
        let Entry {
            position,
            type_byte,
        } = self.entry(key)?;
        let width = self.value_width;
        let bits = read_word(self.bytes, position, width)?;
        match type_byte >> 2 {
            INT => Some(extend_sign(bits, width) as f64),
            UINT | BOOL => Some(bits as f64),
            FLOAT if width == 4 => Some(f32::from_bits(bits as u32).into()),
            FLOAT if width == 8 => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The string under a key.
    pub fn text(&self, key: &str) -> Option<&'a [u8]> {
        let entry = self.entry(key)?;
        if entry.type_byte >> 2 != STRING {
            return None;
        }
        self.items(entry, 1)
    }

    /// The typed vector of integers under a key.
    pub fn integers(&self, key: &str) -> Option<Vec<i64>> {
        let entry = self.entry(key)?;
        let width = entry.item_width();
        let mut integers = Vec::new();
        for item in self.items(entry, width)?.chunks(width) {
            let bits = read_word(item, 0, width)?;
            integers.push(match entry.type_byte >> 2 {
                INT_VECTOR => extend_sign(bits, width),
                UINT_VECTOR => bits.try_into().ok()?,
                _ => return None,
            });
        }
        Some(integers)
    }

    fn entry(&self, key: &str) -> Option<Entry> {
        let index = (0..self.count).find(|&index| self.has_key(index, key))?;
        let types = self.values + self.count * self.value_width;
        Some(Entry {
            position: self.values + index * self.value_width,
            type_byte: *self.bytes.get(types + index)?,
        })
    }

    /// The bytes of a string or a vector. The number of its items comes just before them.
    fn items(&self, entry: Entry, item_size: usize) -> Option<&'a [u8]> {
        let start = follow_offset(self.bytes, entry.position, self.value_width)?;
        let width = entry.item_width();
        let count = read_usize(self.bytes, start.checked_sub(width)?, width)?;
        self.bytes[start..].get(..count.checked_mul(item_size)?)
    }

    /// Keys are stored with a terminating zero.
    fn has_key(&self, index: usize, key: &str) -> bool {
        let offset = self.keys + index * self.key_width;
        let Some(start) = follow_offset(self.bytes, offset, self.key_width) else {
            return false;
        };
        let rest = self.bytes[start..].strip_prefix(key.as_bytes());
        matches!(rest, Some([0, ..]))
    }
}

/// One value of a map.
#[derive(Clone, Copy)]
struct Entry {
    position: usize,
    type_byte: u8,
}

impl Entry {
    fn item_width(self) -> usize {
        1 << (self.type_byte & 3)
    }
}

fn extend_sign(bits: u64, width: usize) -> i64 {
    let unused_bits = 64 - 8 * width;
    (bits << unused_bits) as i64 >> unused_bits
}

/// Reads a little-endian word of up to eight bytes.
fn read_word(bytes: &[u8], position: usize, width: usize) -> Option<u64> {
    let stored = bytes.get(position..)?.get(..width)?;
    let mut word = [0; 8];
    word.get_mut(..width)?.copy_from_slice(stored);
    Some(u64::from_le_bytes(word))
}

fn read_usize(bytes: &[u8], position: usize, width: usize) -> Option<usize> {
    read_word(bytes, position, width)?.try_into().ok()
}

/// The position that the offset at `position` points to. It is never past the end of `bytes`.
fn follow_offset(bytes: &[u8], position: usize, width: usize) -> Option<usize> {
    position.checked_sub(read_usize(bytes, position, width)?)
}
