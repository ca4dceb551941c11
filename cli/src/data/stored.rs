//! Arrays in `.npy` and `.npz` files, read a piece at a time so that memory does not grow with their size.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use tflc_ir::limits::MAX_UNPACKED_BYTES;
use zip::{CompressionMethod, ZipArchive};

use super::npy::{self, Header};
use crate::{Error, ErrorKind, Result, text};

/// A compressed array above this size is unpacked into a temporary file.
const LARGEST_IN_MEMORY: u64 = 4 << 20;

/// An array whose header has been read.
#[derive(Debug, Clone)]
pub struct StoredArray {
    pub header: Header,
    place: Place,
}

#[derive(Debug, Clone)]
enum Place {
    Memory(Bytes),
    Stored { path: PathBuf, offset: u64 },
    Compressed { path: PathBuf, entry: usize },
}

/// The arrays of one file, with their keys if it is an `.npz`.
/// Those that cannot be read matter only if the model asks for them.
pub type Listing = Vec<(Option<String>, Result<StoredArray>)>;

/// Lists the arrays in an `.npy` or `.npz` file. The content decides which it is.
pub fn list(path: &Path) -> Result<Listing> {
    let unreadable = |cause| Error::reading(path, cause);
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    if !file.get_ref().metadata().map_err(unreadable)?.is_file() {
        let cause = Error::data("samples are read several times, so they cannot come from a pipe");
        return Err(cause.about(path.display()).help("save them to a file"));
    }
    let mut start = Vec::new();
    file.by_ref().take(32).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(unreadable)?;
    let length = file.get_ref().metadata().map_err(unreadable)?.len();
    let listing = match &start[..] {
        [b'P', b'K', ..] => list_archive(path, file, length),
        start if start.starts_with(npy::MAGIC) => Header::read(&mut file).and_then(|(header, offset)| {
            header.data_bytes(length.saturating_sub(offset))?;
            Ok(vec![(None, Ok(StoredArray { header, place: Place::Stored { path: path.into(), offset } }))])
        }),
        start => Err(not_arrays(start)),
    };
    listing.map_err(|error| error.about(path.display()))
}

fn not_arrays(start: &[u8]) -> Error {
    match start {
        [] => Error::data("the file is empty"),
        [0x80, 2..=5, ..] => Error::data("this is a Python pickle, which is never loaded")
            .help("save the samples with np.savez(path, INPUT_NAME=array)"),
        _ if start.starts_with(b"version https://git-lfs") => {
            Error::data("this is a Git LFS pointer, not the data").help("run `git lfs pull`")
        }
        _ => Error::data("this is neither an .npy nor an .npz file")
            .help("give arrays saved by np.save or np.savez, or a folder of them or of JPEG or PNG images"),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::data(format_args!("the .npz archive is truncated or damaged ({cause})"))
}

fn list_archive(path: &Path, file: BufReader<File>, length: u64) -> Result<Listing> {
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let mut listing = Vec::new();
    for index in 0..archive.len() {
        let name = archive.name_for_index(index).and_then(|name| name.strip_suffix(".npy"));
        let Some(name) = name.filter(|name| !name.starts_with("__MACOSX/")).map(str::to_owned) else { continue };
        let array = archive.by_index(index).map_err(damaged).and_then(|mut entry| {
            let (header, header_bytes) = Header::read(&mut entry)?;
            let (place, available) = match (entry.compression(), entry.data_start()) {
                (CompressionMethod::Stored, Some(start)) => {
                    let place = Place::Stored { path: path.into(), offset: start + header_bytes };
                    (place, entry.size().min(length.saturating_sub(start)))
                }
                _ => (Place::Compressed { path: path.into(), entry: index }, entry.size()),
            };
            header.data_bytes(available.saturating_sub(header_bytes))?;
            Ok(StoredArray { header, place })
        });
        let array = array.map_err(|error| error.about(format_args!("array {}", text::names([&*name]))));
        listing.push((Some(name), array));
    }
    Ok(listing)
}

impl StoredArray {
    pub fn in_memory(header: Header, bytes: Bytes) -> Self {
        Self { header, place: Place::Memory(bytes) }
    }

    /// Prepares to read any of the first `elements` elements, in any order.
    pub fn open(&self, elements: usize) -> Result<Reader> {
        let header = self.header.clone();
        let scattered = header.fortran_order && header.shape.len() > 1;
        let (file, offset) = match &self.place {
            Place::Memory(bytes) => return Ok(Reader { header, content: Content::Memory(bytes.clone()) }),
            Place::Stored { path, offset } => (File::open(path).map_err(|e| Error::reading(path, e))?, *offset),
            Place::Compressed { path, entry } => {
                let all = header.data_bytes(u64::MAX)?;
                let length = if scattered { all } else { (elements * header.element.size) as u64 };
                if length <= LARGEST_IN_MEMORY {
                    let mut bytes = Vec::new();
                    unpack(path, *entry, length, &mut bytes)?;
                    return Ok(Reader { header, content: Content::Memory(bytes.into()) });
                }
                let mut file = tempfile::tempfile().map_err(no_room)?;
                unpack(path, *entry, length, &mut file)?;
                (file, 0)
            }
        };
        let content = if scattered {
            // SAFETY: as for models, another process must not truncate the file while we read it.
            let map = unsafe { memmap2::MmapOptions::new().offset(offset).map(&file) };
            Content::Memory(Bytes::from_owner(map.map_err(|cause| Error::new(ErrorKind::Io, cause))?))
        } else {
            Content::File { file: Mutex::new(file), offset }
        };
        Ok(Reader { header, content })
    }
}

fn no_room(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::new(ErrorKind::Io, format_args!("cannot unpack the array into {}: {cause}", folder.display()))
        .help("point TMPDIR at a disk with room, or save the arrays uncompressed with np.savez")
}

/// Copies the first `length` bytes of a compressed array's elements.
fn unpack(path: &Path, entry: usize, length: u64, out: &mut impl io::Write) -> Result<()> {
    if length > MAX_UNPACKED_BYTES {
        let (size, limit) = (text::size(length), text::size(MAX_UNPACKED_BYTES));
        return Err(Error::data(format_args!("the array unpacks to {size}, over the limit of {limit}"))
            .help("use --max-samples, or save the arrays uncompressed with np.savez"));
    }
    let file = BufReader::new(File::open(path).map_err(|cause| Error::reading(path, cause))?);
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let mut entry = archive.by_index(entry).map_err(damaged)?;
    Header::read(&mut entry)?;
    let mut buffer = vec![0; 1 << 18];
    let mut left = length;
    while left > 0 {
        let piece = &mut buffer[..left.min(1 << 18) as usize];
        entry.read_exact(piece).map_err(damaged)?;
        out.write_all(piece).map_err(no_room)?;
        left -= piece.len() as u64;
    }
    // Reading past the last byte makes the archive verify its checksum.
    entry.read(&mut [0]).map(drop).map_err(damaged)
}

/// Random access to an array's elements.
#[derive(Debug)]
pub struct Reader {
    pub header: Header,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Memory(Bytes),
    /// Read, not mapped: mapped pages would stay in the process's memory.
    File {
        file: Mutex<File>,
        offset: u64,
    },
}

impl Reader {
    /// The little-endian bytes of `count` elements from `start`, counted in row-major order.
    pub fn read(&self, start: usize, count: usize) -> Result<Vec<u8>> {
        let size = self.header.element.size;
        let mut bytes = vec![0; count * size];
        let shrunk = || Error::data("the file was truncated while it was being read");
        match &self.content {
            Content::File { file, offset } => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                let position = SeekFrom::Start(offset + (start * size) as u64);
                file.seek(position).and_then(|_| file.read_exact(&mut bytes)).map_err(|_| shrunk())?;
            }
            Content::Memory(all) if self.header.fortran_order => {
                for (position, element) in column_major(start, &self.header.shape).zip(bytes.chunks_exact_mut(size)) {
                    element.copy_from_slice(all.get(position * size..(position + 1) * size).ok_or_else(shrunk)?);
                }
            }
            Content::Memory(all) => {
                bytes.copy_from_slice(all.get(start * size..(start + count) * size).ok_or_else(shrunk)?);
            }
        }
        self.header.element.make_little_endian(&mut bytes);
        Ok(bytes)
    }
}

/// Where Fortran order stores the elements, from this row-major index on.
fn column_major(mut start: usize, shape: &[usize]) -> impl Iterator<Item = usize> {
    let mut stride: usize = shape.iter().product();
    // Size, stride and coordinate of each axis, the last axis first.
    let mut axes = Vec::new();
    for size in shape.iter().rev().map(|&size| size.max(1)) {
        stride /= size;
        axes.push((size, stride, start % size));
        start /= size;
    }
    let first = axes.iter().map(|(_, stride, coordinate)| stride * coordinate).sum();
    std::iter::successors(Some(first), move |&(mut position)| {
        for (size, stride, coordinate) in &mut axes {
            if *coordinate + 1 < *size {
                *coordinate += 1;
                return Some(position + *stride);
            }
            position -= std::mem::take(coordinate) * *stride;
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fortran_order_reads_as_rows() {
        let element = npy::Element::parse(">i2").unwrap();
        let header = Header { element, fortran_order: true, shape: vec![2, 3] };
        let columns = Bytes::from_static(&[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
        let reader = StoredArray::in_memory(header, columns).open(6).unwrap();
        assert_eq!(reader.read(3, 3).unwrap(), [4, 0, 5, 0, 6, 0]);
    }
}
