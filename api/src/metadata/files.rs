//! The label, vocabulary and other files in the zip archive after a model.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read, Write};

use bytes::Bytes;
use serde::Serialize;
use tflc_ir::Module;
use tflc_ir::tflite::metadata::ASSOCIATED_FILES;
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Error, Result};

/// A compressed entry could unpack to any size, and no list of classes is this long.
const MAX_TEXT_BYTES: u64 = 16 << 20;

#[derive(Debug, Serialize)]
pub struct PackedFile {
    pub name: String,
    pub size_bytes: u64,
    pub crc32: u32,
}

fn open(module: &Module) -> Option<ZipArchive<Cursor<Bytes>>> {
    let bytes = module.metadata_entry(ASSOCIATED_FILES)?;
    ZipArchive::new(Cursor::new(bytes.clone())).ok()
}

/// The files that are packed and readable.
pub fn list(module: &Module) -> Vec<PackedFile> {
    let Some(mut archive) = open(module) else {
        return Vec::new();
    };
    let mut files = Vec::new();
    for index in 0..archive.len() {
        if let Ok(file) = archive.by_index_raw(index) {
            files.push(PackedFile {
                name: file.name().into(),
                size_bytes: file.size(),
                crc32: file.crc32(),
            });
        }
    }
    files
}

pub fn read_text(module: &Module, name: &str) -> Option<String> {
    let mut archive = open(module)?;
    let mut file = archive.by_name(name).ok()?.take(MAX_TEXT_BYTES);
    let mut content = Vec::new();
    file.read_to_end(&mut content).ok()?;
    Some(String::from_utf8_lossy(&content).into_owned())
}

/// Writes the archive anew, with the `added` files and without the `dropped` ones.
pub fn repack(
    module: &mut Module,
    added: &BTreeMap<String, Vec<u8>>,
    dropped: &BTreeSet<String>,
) -> Result<()> {
    let archive = pack(module, added, dropped)
        .map_err(|cause| Error::model(format!("cannot pack the metadata's files: {cause}")))?;
    module.set_metadata_entry(ASSOCIATED_FILES, archive);
    Ok(())
}

fn pack(
    module: &Module,
    added: &BTreeMap<String, Vec<u8>>,
    dropped: &BTreeSet<String>,
) -> ZipResult<Vec<u8>> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    if let Some(mut old) = open(module) {
        for index in 0..old.len() {
            let file = old.by_index_raw(index)?;
            if !dropped.contains(file.name()) && !added.contains_key(file.name()) {
                writer.raw_copy_file(file)?;
            }
        }
    }
    // MediaPipe reads the files in place, so they must not be compressed. The date is a fixed one.
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
    for (name, content) in added {
        writer.start_file(name, options)?;
        writer.write_all(content)?;
    }
    Ok(writer.finish()?.into_inner())
}
