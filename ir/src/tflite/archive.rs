//! The zip archive of label and vocabulary files that the metadata tools append to a model.

use bytes::Bytes;

/// The name under which a module holds the archive among its metadata.
pub const ASSOCIATED_FILES: &str = "associated files";

const END_MARK: &[u8] = b"PK\x05\x06";
const END_SIZE: usize = 22;
const ENTRY_MARK: &[u8] = b"PK\x01\x02";
const ENTRY_SIZE: usize = 46;

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    Some(bytes.get(at..)?.first_chunk::<N>()?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// The places at which an archive that ends `bytes` records positions in its file.
fn position_fields(bytes: &[u8]) -> Option<Vec<usize>> {
    let end = bytes.len().checked_sub(END_SIZE).filter(|&end| bytes[end..].starts_with(END_MARK))?;
    let (mut fields, mut entry) = (vec![end + 16], end.checked_sub(number::<4>(bytes, end + 12)?)?);
    while entry < end {
        (bytes[entry..].starts_with(ENTRY_MARK) && entry + ENTRY_SIZE <= end).then_some(())?;
        fields.push(entry + 42);
        entry += ENTRY_SIZE
            + [28, 30, 32].map(|length| number::<2>(bytes, entry + length)).into_iter().sum::<Option<usize>>()?;
    }
    Some(fields)
}

/// The archive at the end of a model's file.
pub fn find(file: &Bytes) -> Option<Bytes> {
    let fields = position_fields(file)?;
    let (directory, first) =
        (number::<4>(file, fields[0])?, fields.iter().filter_map(|&at| number::<4>(file, at)).min()?);
    let directory_size = number::<4>(file, fields[0] - 4)?;
    Some(file.slice(file.len().checked_sub(END_SIZE + directory_size + directory - first)?..))
}

/// The archive as it has to be to start at `start`. `None` if it is no archive, or if it cannot reach that far.
pub fn moved(archive: &[u8], start: u64) -> Option<Vec<u8>> {
    let (fields, mut moved) = (position_fields(archive)?, archive.to_vec());
    let first = fields.iter().filter_map(|&at| number::<4>(archive, at)).min()?;
    for at in fields {
        let position = u32::try_from(start + (number::<4>(archive, at)? - first) as u64).ok()?;
        moved[at..at + 4].copy_from_slice(&position.to_le_bytes());
    }
    Some(moved)
}
