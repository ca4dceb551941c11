//! The zip archive of label and vocabulary files that the metadata tools append to a model.
//!
//! A zip file ends with a central directory, an end record and an optional comment. The directory
//! and the end record hold positions in the whole file, so they change when the model before the
//! archive changes its size. See sections 4.3.12 and 4.3.16 of PKWARE's `APPNOTE.TXT`.

use bytes::Bytes;

use super::little_endian::{u16_at, u32_at};

/// The name under which a module holds the archive among its metadata.
pub const ASSOCIATED_FILES: &str = "associated files";

// The end record, and the offsets of its fields.
const END_MARK: &[u8] = b"PK\x05\x06";
const END_SIZE: usize = 22;
const END_DIRECTORY_SIZE: usize = 12;
const END_DIRECTORY_POSITION: usize = 16;
const END_COMMENT_SIZE: usize = 20;
const MAX_COMMENT_SIZE: usize = u16::MAX as usize;

// An entry of the directory, and the offsets of its fields.
const ENTRY_MARK: &[u8] = b"PK\x01\x02";
const ENTRY_SIZE: usize = 46;
const ENTRY_NAME_SIZE: usize = 28;
const ENTRY_EXTRA_SIZE: usize = 30;
const ENTRY_COMMENT_SIZE: usize = 32;
const ENTRY_FILE_POSITION: usize = 42;

/// An archive's central directory.
struct Directory {
    /// Where the archive's first byte is.
    archive_start: usize,
    /// Where the archive believes its first byte to be.
    recorded_start: usize,
    /// The places of the four-byte fields that hold positions.
    position_fields: Vec<usize>,
}

impl Directory {
    /// The directory of the archive that ends `bytes`.
    fn find(bytes: &[u8]) -> Option<Self> {
        let last = bytes.len().checked_sub(END_SIZE)?;
        // The comment may have any length, so the end record has to be searched for.
        for end in (last.saturating_sub(MAX_COMMENT_SIZE)..=last).rev() {
            if bytes[end..].starts_with(END_MARK)
                && let Some(directory) = Self::before(bytes, end)
            {
                return Some(directory);
            }
        }
        None
    }

    /// The directory that the end record at `end` describes, unless those bytes only look like one.
    fn before(bytes: &[u8], end: usize) -> Option<Self> {
        let size = u32_at(bytes, end + END_DIRECTORY_SIZE)?;
        let recorded_position = u32_at(bytes, end + END_DIRECTORY_POSITION)?;
        let comment_size = u16_at(bytes, end + END_COMMENT_SIZE)?;
        // An empty directory has no entry to confirm it, so its comment has to end the file.
        if size == 0 && end + END_SIZE + comment_size != bytes.len() {
            return None;
        }
        let position = end.checked_sub(size)?;
        let mut position_fields = vec![end + END_DIRECTORY_POSITION];
        let mut recorded_start = recorded_position;
        let mut entry = position;
        while entry < end {
            if !bytes[entry..].starts_with(ENTRY_MARK) || entry + ENTRY_SIZE > end {
                return None;
            }
            position_fields.push(entry + ENTRY_FILE_POSITION);
            recorded_start = recorded_start.min(u32_at(bytes, entry + ENTRY_FILE_POSITION)?);
            let name_size = u16_at(bytes, entry + ENTRY_NAME_SIZE)?;
            let extra_size = u16_at(bytes, entry + ENTRY_EXTRA_SIZE)?;
            let comment_size = u16_at(bytes, entry + ENTRY_COMMENT_SIZE)?;
            entry += ENTRY_SIZE + name_size + extra_size + comment_size;
        }
        let archive_start = position.checked_sub(recorded_position - recorded_start)?;
        Some(Self {
            archive_start,
            recorded_start,
            position_fields,
        })
    }
}

/// The archive at the end of a model's file, with positions that count from its own start.
pub fn find(file: &Bytes) -> Option<Bytes> {
    let directory = Directory::find(file)?;
    moved(&file[directory.archive_start..], 0).map(Bytes::from)
}

/// The archive with its positions changed for a start at `start`.
///
/// Gives `None` if it is no archive, or if a position no longer fits into 32 bits.
pub fn moved(archive: &[u8], start: u64) -> Option<Vec<u8>> {
    let directory = Directory::find(archive)?;
    let mut moved = archive.to_vec();
    for at in directory.position_fields {
        let distance = u32_at(archive, at)? - directory.recorded_start;
        let position = u32::try_from(start + distance as u64).ok()?;
        moved[at..at + 4].copy_from_slice(&position.to_le_bytes());
    }
    Some(moved)
}
