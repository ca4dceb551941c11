//! An array whose header is known, and how it is opened wherever its elements lie.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tflc_ir::limits::MAX_UNPACKED_BYTES;

use super::Reader;
use super::header::Header;
use super::npz::{self, Entry};
use crate::{Error, Result, text};

/// A compressed array above this size is unpacked into a temporary file.
const MAX_BYTES_IN_MEMORY: u64 = 4 << 20;

/// An array whose header has been read.
#[derive(Debug, Clone)]
pub struct StoredArray {
    pub header: Header,
    location: Location,
}

#[derive(Debug, Clone)]
enum Location {
    Memory(Bytes),
    File { path: PathBuf, offset: u64 },
    Archive(Arc<Entry>),
}

/// Some rows of an array.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The rows, in ascending order.
    pub indices: &'a [usize],
    pub elements_per_row: usize,
}

impl StoredArray {
    pub fn in_memory(header: Header, bytes: Bytes) -> Self {
        let location = Location::Memory(bytes);
        Self { header, location }
    }

    pub fn in_file(header: Header, path: &Path, offset: u64) -> Self {
        let path = path.into();
        let location = Location::File { path, offset };
        Self { header, location }
    }

    pub fn in_archive(header: Header, entry: Entry) -> Self {
        let location = Location::Archive(entry.into());
        Self { header, location }
    }

    /// Prepares to read these rows, or else the whole array, in any order.
    pub fn open(&self, rows: Option<Rows>) -> Result<Reader> {
        match &self.location {
            Location::Memory(bytes) => Ok(Reader::of_bytes(&self.header, bytes.clone())),
            Location::File { path, offset } => self.open_path(path, *offset),
            Location::Archive(entry) if entry.is_compressed => self.unpack(entry, rows),
            Location::Archive(entry) => {
                entry.verify()?;
                self.open_path(&entry.path, entry.elements_start())
            }
        }
    }

    /// Whether the elements of each row lie all over the array.
    fn has_scattered_rows(&self) -> bool {
        self.header.fortran_order && self.header.shape.len() > 1
    }

    fn open_path(&self, path: &Path, offset: u64) -> Result<Reader> {
        let file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
        self.open_file(file, offset)
    }

    fn open_file(&self, file: File, offset: u64) -> Result<Reader> {
        if !self.has_scattered_rows() {
            return Ok(Reader::of_file(&self.header, file, offset));
        }
        // A seek for each element would be too slow, so this file is mapped.
        // SAFETY: as for models, another process must not truncate the file while we read it.
        let map = unsafe { memmap2::MmapOptions::new().offset(offset).map(&file) };
        let bytes = Bytes::from_owner(map.map_err(Error::io)?);
        Ok(Reader::of_bytes(&self.header, bytes))
    }

    /// Decompresses the rows that will be read, because a compressed stream has no random access.
    fn unpack(&self, entry: &Entry, rows: Option<Rows>) -> Result<Reader> {
        let rows = if self.has_scattered_rows() {
            None
        } else {
            rows
        };
        let mut ranges = Vec::new();
        if let Some(rows) = rows {
            let row_bytes = (rows.elements_per_row * self.header.element.size) as u64;
            for &row in rows.indices {
                let start = row as u64 * row_bytes;
                ranges.push(start..start + row_bytes);
            }
        } else {
            ranges.push(0..self.header.data_bytes(u64::MAX)?);
        }
        let length: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        if length > MAX_UNPACKED_BYTES {
            return Err(self.too_large_to_unpack(length));
        }

        let mut reader = if length <= MAX_BYTES_IN_MEMORY {
            let mut bytes = Vec::new();
            entry.copy(ranges, &mut bytes)?;
            Reader::of_bytes(&self.header, bytes.into())
        } else {
            let mut file = tempfile::tempfile().map_err(npz::cannot_unpack)?;
            entry.copy(ranges, &mut file)?;
            self.open_file(file, 0)?
        };
        reader.kept_rows = rows.map(|rows| rows.indices.to_vec());
        Ok(reader)
    }

    fn too_large_to_unpack(&self, length: u64) -> Error {
        let size = text::size(length);
        let limit = text::size(MAX_UNPACKED_BYTES);
        let cause = format!("the array unpacks to {size}, over the limit of {limit}");
        let mut help = String::from("save the arrays uncompressed with np.savez");
        if !self.has_scattered_rows() {
            help += ", or use --max-samples";
        }
        Error::data(cause).help(help)
    }
}
