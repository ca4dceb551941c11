//! Lists the arrays of an `.npy` or `.npz` file, without reading their elements.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use zip::ZipArchive;

use super::StoredArray;
use super::header::{Header, MAGIC};
use super::npz::{self, Entry};
use crate::{Error, Result, text};

/// This much of a file's start is enough to tell its format.
const SNIFFED_BYTES: u64 = 32;

/// One array of a file.
#[derive(Debug, Clone)]
pub struct ListedArray {
    /// The key in an `.npz`. The arrays of an `.npy` have none.
    pub name: Option<String>,
    /// An array that cannot be read is an error only once the model asks for it.
    pub array: Result<StoredArray>,
}

impl ListedArray {
    pub fn named(self, name: &str) -> Self {
        let name = Some(name.into());
        Self { name, ..self }
    }
}

/// Lists the arrays in an `.npy` or `.npz` file. The content decides which it is.
pub fn list(path: &Path) -> Result<Vec<ListedArray>> {
    let file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
    let metadata = file
        .metadata()
        .map_err(|cause| Error::reading(path, cause))?;
    if !metadata.is_file() {
        let cause = "samples are read several times, so they cannot come from a pipe";
        return Err(Error::data(cause)
            .about(path.display())
            .help("save them to a file"));
    }
    let mut file = BufReader::new(file);
    let start = sniff(&mut file).map_err(|cause| Error::reading(path, cause))?;
    let arrays = if start.starts_with(b"PK") {
        list_npz(path, file, metadata.len())
    } else if start.starts_with(MAGIC) {
        list_npy(path, file, metadata.len())
    } else {
        Err(explain_other_format(&start))
    };
    arrays.map_err(|error| error.about(path.display()))
}

/// Reads the start of the file, and goes back to it.
fn sniff(file: &mut BufReader<File>) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
    file.rewind()?;
    Ok(start)
}

fn list_npz(path: &Path, file: BufReader<File>, file_bytes: u64) -> Result<Vec<ListedArray>> {
    let mut archive = ZipArchive::new(file).map_err(npz::damaged)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let file_name = archive.name_for_index(index).unwrap_or_default();
        let name = match file_name.strip_suffix(".npy") {
            // The Finder adds files with the same names, which hold only attributes.
            Some(name) if !name.starts_with("__MACOSX/") => name.to_owned(),
            _ => continue,
        };
        let array = match Entry::locate(path, &mut archive, index, file_bytes) {
            Ok((header, entry)) => Ok(StoredArray::in_archive(header, entry)),
            Err(error) => Err(error.about(format!("array {}", text::quote(&name)))),
        };
        arrays.push(ListedArray {
            name: Some(name),
            array,
        });
    }
    Ok(arrays)
}

/// Calling `np.save` several times on one open file puts the arrays one after the other.
fn list_npy(path: &Path, mut file: BufReader<File>, file_bytes: u64) -> Result<Vec<ListedArray>> {
    let mut arrays = Vec::new();
    let mut position = 0;
    loop {
        let (header, header_bytes) = Header::read(&mut file)?;
        let offset = position + header_bytes;
        position = offset + header.data_bytes(file_bytes.saturating_sub(offset))?;
        arrays.push(ListedArray {
            name: None,
            array: Ok(StoredArray::in_file(header, path, offset)),
        });
        if position == file_bytes {
            return Ok(arrays);
        }
        // Bytes after an array that do not start another are ignored, as they are by NumPy.
        if peek_at(&mut file, position).map_err(Error::io)? != MAGIC[0] {
            return Ok(arrays);
        }
    }
}

/// Moves to this position, and returns the byte there.
fn peek_at(file: &mut BufReader<File>, position: u64) -> io::Result<u8> {
    let mut byte = [0];
    file.seek(SeekFrom::Start(position))?;
    file.read_exact(&mut byte)?;
    file.seek_relative(-1)?;
    Ok(byte[0])
}

fn explain_other_format(start: &[u8]) -> Error {
    match start {
        [] => Error::data("the file is empty"),
        // A pickle starts with the opcode PROTO and the version of its protocol.
        [0x80, 2..=5, ..] => Error::data("this is a Python pickle, which is never loaded")
            .help("save the samples with np.savez(path, INPUT_NAME=array)"),
        _ if start.starts_with(b"version https://git-lfs") => {
            Error::data("this is a Git LFS pointer, not the data").help("run `git lfs pull`")
        }
        _ => Error::data("this is neither an .npy nor an .npz file")
            .help("give arrays saved by np.save or np.savez, or a folder of them or of images"),
    }
}
