//! Reads the members of a `.keras` archive, which is a zip file or the same files in a folder.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use zip::{CompressionMethod, ZipArchive};

use super::{COPY_AGAIN, damaged};
use crate::frontend::{ImportError, file};
use crate::keras::limits::max_decoded_bytes;

pub const CONFIG: &str = "config.json";
pub const METADATA: &str = "metadata.json";
pub const WEIGHTS: &str = "model.weights.h5";
pub const ASSETS: &str = "assets";

/// How far into a zip file the name of its first member ends, at most.
const FIRST_NAME_END: usize = 64;

/// Each member's content, by its path with forward slashes.
pub type Members = BTreeMap<String, Bytes>;

/// Whether a zip file is a `.keras` archive, or the start of one.
pub fn is_archive(bytes: &[u8]) -> bool {
    if let Ok(archive) = ZipArchive::new(Cursor::new(bytes)) {
        return [CONFIG, METADATA].map(|name| archive.index_for_name(name).is_some()) == [true; 2];
    }
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(FIRST_NAME_END)]);
    head.contains(METADATA)
}

/// Whether a folder holds what `model.save(path, zipped=False)` writes.
pub fn is_unzipped_archive(folder: &Path) -> bool {
    folder.join(CONFIG).is_file() && folder.join(WEIGHTS).is_file()
}

/// Verifies each member's checksum. One that is not compressed stays a view of the file.
pub fn unzip(bytes: &Bytes) -> Result<Members, ImportError> {
    let mut archive = ZipArchive::new(Cursor::new(&bytes[..])).map_err(|error| {
        let cause = format!("the .keras archive is truncated or damaged: {error}");
        ImportError::invalid(cause).with_help(COPY_AGAIN)
    })?;
    let limit = max_decoded_bytes(bytes.len());
    let mut budget = limit;
    let mut members = Members::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let name = member.name().replace('\\', "/");
        let mut unpacked = Vec::new();
        let start = member.data_start();
        let is_stored = member.compression() == CompressionMethod::Stored;
        let mut reader = member.by_ref().take(budget + 1);
        let copied = if is_stored {
            io::copy(&mut reader, &mut io::sink())
        } else {
            io::copy(&mut reader, &mut unpacked)
        };
        let length = copied.map_err(|error| damaged(format!("`{name}`: {error}")))?;
        budget = budget.checked_sub(length).ok_or_else(|| {
            let cause = format!("the archive unpacks to more than the limit of {limit} bytes");
            ImportError::invalid(cause)
        })?;
        let content = match start {
            // That many bytes have just been read from there, so the range lies in the file.
            Some(start) if is_stored && length > 0 => {
                bytes.slice(start as usize..(start + length) as usize)
            }
            _ => unpacked.into(),
        };
        members.insert(name, content);
    }
    Ok(members)
}

/// The files of an unzipped archive. Links to folders are not followed.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from([CONFIG, METADATA, WEIGHTS].map(|name| folder.join(name)));
    let mut pending = file::paths_in(&folder.join(ASSETS));
    while let Some(path) = pending.pop() {
        if path.is_file() {
            files.push(path);
        } else if !path.is_symlink() {
            pending.extend(file::paths_in(&path));
        }
    }
    files
}

pub fn read_folder(folder: &Path) -> Result<Members, ImportError> {
    let mut members = Members::new();
    for path in files_in(folder) {
        let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy();
        members.insert(name.replace('\\', "/"), file::map(&path)?);
    }
    Ok(members)
}
