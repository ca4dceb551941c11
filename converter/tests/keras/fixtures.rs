//! Reads the recorded models, and makes edited copies of them.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value as Json;
use tflc_converter::Error;
use tflc_converter::import::{self, ImportOptions};
use tflc_ir::Module;
use tflc_quant::{Mode, Recipe};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::record::Record;
use crate::support;

pub type Members = BTreeMap<String, Vec<u8>>;
pub type Tests = &'static [(&'static str, fn())];

/// Lists test functions with their names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: crate::fixtures::Tests = &[$((stringify!($test), $test)),*];
    };
}
pub(crate) use tests;

static FILES: LazyLock<Members> = LazyLock::new(|| {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/keras.zip");
    unzip(&std::fs::read(path).unwrap())
});

pub fn unzip(bytes: &[u8]) -> Members {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).unwrap();
    let mut members = Members::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).unwrap();
        let mut content = Vec::new();
        member.read_to_end(&mut content).unwrap();
        members.insert(member.name().to_owned(), content);
    }
    members
}

pub fn zip(members: &Members, method: CompressionMethod) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        let options = SimpleFileOptions::default().compression_method(method);
        writer.start_file(name, options).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Paths such as `dense_3_16/model.h5`, where the numbers are the release of Keras.
pub fn model_paths() -> Vec<String> {
    let paths = FILES.keys().filter(|path| !path.ends_with(".json"));
    paths.cloned().collect()
}

pub fn read(path: &str) -> Vec<u8> {
    FILES[path].clone()
}

pub fn record(path: &str) -> Record {
    let (case, _) = path.split_once('/').unwrap();
    serde_json::from_slice(&FILES[&format!("{case}/record.json")]).unwrap()
}

/// A copy of an archive with an edited architecture.
pub fn with_config(path: &str, edit: impl FnOnce(&mut Json)) -> Vec<u8> {
    let mut members = unzip(&FILES[path]);
    let mut config = serde_json::from_slice(&members["config.json"]).unwrap();
    edit(&mut config);
    members.insert("config.json".into(), config.to_string().into_bytes());
    zip(&members, CompressionMethod::Stored)
}

pub fn convert(bytes: Vec<u8>, options: &ImportOptions) -> Result<Module, Error> {
    convert_in(None, bytes, options)
}

pub fn convert_in(
    mode: Option<Mode>,
    bytes: Vec<u8>,
    options: &ImportOptions,
) -> Result<Module, Error> {
    let file = import::parse(bytes.into())?;
    let mut recipe = Recipe::default();
    recipe.mode = mode;
    Ok(support::read_tflite(support::convert_by(
        &recipe, &file, options,
    )?))
}
