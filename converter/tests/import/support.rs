//! Finds and converts the recorded programs.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tflc_converter::import::{ImportOptions, ModelFile};
use tflc_converter::{Error, Pipeline};
use tflc_ir::{Graph, Module};
use tflc_quant::{Calibration, Recipe};

pub fn programs_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/programs")
}

/// The names of the folders in `testdata/programs`, sorted.
pub fn program_names() -> Vec<String> {
    let mut names = Vec::new();
    for entry in programs_folder().read_dir().unwrap() {
        names.push(entry.unwrap().file_name().into_string().unwrap());
    }
    names.sort();
    assert!(!names.is_empty());
    names
}

/// Converts a model to the bytes of a float `.tflite` file.
pub fn convert(file: &ModelFile, options: &ImportOptions) -> Result<Vec<u8>, Error> {
    convert_by(&Recipe::default(), file, options)
}

pub fn convert_by(
    recipe: &Recipe,
    file: &ModelFile,
    options: &ImportOptions,
) -> Result<Vec<u8>, Error> {
    let mut pipeline = Pipeline::default();
    let module = pipeline.import(file, options)?.module;
    let module = pipeline.legalize(module, recipe)?;
    let (module, _) = pipeline.quantize(module, recipe, Calibration::None, &|_, _, _| {
        ControlFlow::Continue(())
    })?;
    let mut bytes = Vec::new();
    tflc_ir::tflite::write(&module, &mut bytes).expect("a validated model can be written");
    Ok(bytes)
}

pub fn read_tflite(bytes: Vec<u8>) -> Module {
    tflc_ir::tflite::read(bytes.into()).expect("what is written can be read")
}

pub fn has_operator(module: &Module, name: &str) -> bool {
    let mut nodes = module.graphs.iter().flat_map(Graph::nodes);
    nodes.any(|node| node.op.name() == name)
}
