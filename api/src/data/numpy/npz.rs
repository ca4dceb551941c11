//! The entries of an `.npz` archive, each of which is an `.npy` file with a checksum.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::ops::Range;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use flate2::bufread::DeflateDecoder;
use flate2::{Crc, CrcReader, CrcWriter};
use zip::{CompressionMethod, ZipArchive};

use super::header::Header;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 1 << 16;
/// Fewer bytes are not worth a thread for their checksum.
const MIN_PART_BYTES: u64 = 4 << 20;

/// Where an array lies in its archive.
///
/// With this, the array can be read again without parsing the archive's directory, which may have
/// an entry for each of thousands of samples.
#[derive(Debug)]
pub struct Entry {
    pub path: PathBuf,
    pub is_compressed: bool,
    /// The offset of the entry's data in the archive.
    start: u64,
    /// The length of that data, after any compression.
    stored_bytes: u64,
    header_bytes: u64,
    crc: u32,
    verified: OnceLock<Result<()>>,
}

impl Entry {
    /// Reads the header of an entry, and checks that the entry is long enough for its elements.
    pub fn locate(
        path: &Path,
        archive: &mut ZipArchive<BufReader<File>>,
        index: usize,
        archive_bytes: u64,
    ) -> Result<(Header, Self)> {
        let mut file = archive.by_index(index).map_err(damaged)?;
        let (header, header_bytes) = Header::read(&mut file)?;
        let Some(start) = file.data_start() else {
            return Err(damaged("an entry has no data"));
        };
        let entry = Self {
            path: path.into(),
            is_compressed: file.compression() != CompressionMethod::Stored,
            start,
            stored_bytes: file.compressed_size(),
            header_bytes,
            crc: file.crc32(),
            verified: OnceLock::new(),
        };
        let mut available = file.size();
        if !entry.is_compressed {
            // Such an entry is read straight from the file, so its declared size is not enough.
            available = available.min(entry.stored_bytes);
            available = available.min(archive_bytes.saturating_sub(start));
        }
        header.data_bytes(available.saturating_sub(header_bytes))?;
        Ok((header, entry))
    }

    /// Where the elements of an uncompressed array start in the archive.
    pub fn elements_start(&self) -> u64 {
        self.start + self.header_bytes
    }

    /// Compares the checksum of an uncompressed entry. Only the first call reads it.
    pub fn verify(&self) -> Result<()> {
        let verified = self
            .verified
            .get_or_init(|| self.compare(&self.checksum()?));
        verified.clone()
    }

    /// Starts threads of its own, because one of rayon's could ask for this entry while it waits.
    fn checksum(&self) -> Result<Crc> {
        let threads = rayon::current_num_threads() as u64;
        let part_bytes = self.stored_bytes.div_ceil(threads).max(MIN_PART_BYTES);
        let part = |index: u64| {
            index * part_bytes..self.stored_bytes.min(part_bytes.saturating_mul(index + 1))
        };
        std::thread::scope(|scope| {
            let later_parts: Vec<_> = (1..self.stored_bytes.div_ceil(part_bytes))
                .map(|index| scope.spawn(move || self.checksum_of(part(index))))
                .collect();
            let mut crc = self.checksum_of(part(0))?;
            for thread in later_parts {
                crc.combine(&thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(crc)
        })
    }

    fn checksum_of(&self, part: Range<u64>) -> Result<Crc> {
        let length = part.end - part.start;
        let mut content = self.stored(part)?;
        let mut writer = CrcWriter::new(io::sink());
        transfer(
            &mut content,
            length,
            &mut vec![0; BUFFER_BYTES],
            &mut writer,
        )?;
        let mut crc = Crc::new();
        crc.combine(writer.crc());
        Ok(crc)
    }

    fn compare(&self, crc: &Crc) -> Result<()> {
        if crc.sum() != self.crc {
            let error = damaged("an array fails its CRC checksum");
            return Err(error.help("copy or save the file again"));
        }
        Ok(())
    }

    /// Copies these ascending ranges of the elements' bytes.
    ///
    /// The whole entry is read all the same, to compare its checksum.
    pub fn copy(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        out: &mut impl Write,
    ) -> Result<()> {
        let mut content = CrcReader::new(self.open()?);
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut position = 0;
        for range in ranges {
            let skipped = self.header_bytes + range.start - position;
            transfer(&mut content, skipped, &mut buffer, &mut io::sink())?;
            transfer(&mut content, range.end - range.start, &mut buffer, out)?;
            position = self.header_bytes + range.end;
        }
        while content.read(&mut buffer).map_err(damaged)? > 0 {}
        self.compare(content.crc())
    }

    /// The entry's `.npy` file, decompressed as it is read.
    fn open(&self) -> Result<Box<dyn Read>> {
        let stored = self.stored(0..self.stored_bytes)?;
        if self.is_compressed {
            Ok(Box::new(DeflateDecoder::new(BufReader::new(stored))))
        } else {
            Ok(Box::new(stored))
        }
    }

    /// A part of the entry's data, as the archive has it.
    fn stored(&self, part: Range<u64>) -> Result<Take<File>> {
        let cannot_read = |cause| Error::reading(&self.path, cause);
        let mut file = File::open(&self.path).map_err(cannot_read)?;
        let position = SeekFrom::Start(self.start.saturating_add(part.start));
        file.seek(position).map_err(cannot_read)?;
        Ok(file.take(part.end - part.start))
    }
}

/// Copies exactly `length` bytes. Unlike `io::copy`, it tells a damaged source from a full disk.
fn transfer(
    from: &mut impl Read,
    mut length: u64,
    buffer: &mut [u8],
    to: &mut impl Write,
) -> Result<()> {
    while length > 0 {
        let size = length.min(buffer.len() as u64);
        let piece = &mut buffer[..size as usize];
        from.read_exact(piece).map_err(damaged)?;
        to.write_all(piece).map_err(cannot_unpack)?;
        length -= size;
    }
    Ok(())
}

pub fn damaged(cause: impl Display) -> Error {
    Error::data(format!(
        "the .npz archive is truncated or damaged ({cause})"
    ))
}

pub fn cannot_unpack(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let cause = format!("cannot unpack the array into {}: {cause}", folder.display());
    Error::io(cause)
        .help("point TMPDIR at a disk with room, or save the arrays uncompressed with np.savez")
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: usize = 7;

    fn verify(archive: &[u8], crc: u32, threads: usize) -> Result<()> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, archive).unwrap();
        let entry = Entry {
            path: file.path().into(),
            is_compressed: false,
            start: START as u64,
            stored_bytes: 2 * MIN_PART_BYTES + 5,
            header_bytes: 0,
            crc,
            verified: OnceLock::new(),
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
        pool.build().unwrap().install(|| entry.verify())
    }

    #[test]
    fn the_checksum_covers_every_part_of_a_large_entry() {
        let mut archive = vec![1; START + 2 * MIN_PART_BYTES as usize + 5];
        archive[START + 3] = 2;
        let mut crc = Crc::new();
        crc.update(&archive[START..]);
        let last = archive.len() - 1;
        let mut flipped = archive.clone();
        flipped[last] = 0;
        for threads in [1, 3] {
            verify(&archive, crc.sum(), threads).unwrap();
            for damaged in [&flipped[..], &archive[..last]] {
                let error = verify(damaged, crc.sum(), threads).unwrap_err();
                assert!(error.to_string().contains("damaged"), "{error}");
            }
        }
    }
}
