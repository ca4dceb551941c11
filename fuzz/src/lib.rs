//! What the fuzz targets share.
//!
//! Errors are expected. The findings are panics, hangs and runaway memory.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tflc::{ConvertOptions, Data, DataOptions, Model, ModelOptions, RunOptions};
use tflc_converter::Pipeline;
use tflc_converter::import::{ImportOptions, ModelFile, TfliteForm};
use tflc_ir::{Module, Tensor};
use tflc_quant::{Calibration, Effort, Mode, Recipe};
use tflc_runtime::{Kernels, Program};

/// Larger inputs are slow without being wrong.
const MAX_INPUT_ELEMENTS: usize = 4096;
/// The size that a dynamic dimension of an input gets.
const DYNAMIC_SIZE: usize = 2;
/// The fixture that data, recipes and statistics are tried on.
const SMALL_FIXTURE: &str = "quantized/branch_never_taken";

pub fn testdata(name: &str) -> PathBuf {
    let fuzz = Path::new(env!("CARGO_MANIFEST_DIR"));
    fuzz.join("../testdata").join(name)
}

/// Writes a file in a folder of this process's own.
pub fn scratch_file(name: &str, content: &[u8]) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("tflc-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let path = folder.join(name);
    std::fs::write(&path, content).unwrap();
    path
}

/// Reads a model of any format and passes it to [`exercise`].
pub fn exercise_bytes(bytes: &[u8]) {
    if let Ok(file) = tflc_converter::import::parse(bytes.to_vec().into()) {
        let options = ImportOptions {
            tflite_form: TfliteForm::Optimized {
                keep_float16: false,
            },
            ..ImportOptions::default()
        };
        exercise(&file, &options);
    }
}

/// Converts a model as it is and to int8, and writes, reads and runs both. It stops at any error.
pub fn exercise(file: &ModelFile, options: &ImportOptions) -> Option<()> {
    let float = Recipe::default();
    let mut pipeline = Pipeline::default();
    let module = pipeline.import(file, options).ok()?.module;
    let module = pipeline.legalize(module, &float).ok()?;
    let samples = vec![inputs_of_ones(&module)?];

    let (converted, _) = pipeline
        .quantize(module.clone(), &float, Calibration::None, &never_cancel)
        .ok()?;
    write_read_and_run(&converted)?;

    let mut int8 = Recipe::default();
    int8.mode = Some(Mode::Int8);
    int8.effort = Effort::Low;
    let (converted, _) = pipeline
        .quantize(module, &int8, Calibration::Data(&samples), &never_cancel)
        .ok()?;
    write_read_and_run(&converted)
}

fn never_cancel(_stage: &str, _done: usize, _total: usize) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

fn write_read_and_run(module: &Module) -> Option<()> {
    let mut bytes = Vec::new();
    tflc_ir::tflite::write(module, &mut bytes).ok()?;
    let module = tflc_ir::tflite::read(bytes.into()).expect("what is written can be read");
    let program = Program::new(&module, Kernels::default()).ok()?;
    let inputs = inputs_of_ones(&module)?;
    let entry = tflc_quant::entry(&module);
    program.session().run(entry, inputs).ok()?;
    Some(())
}

fn inputs_of_ones(module: &Module) -> Option<Vec<Tensor>> {
    let graph = module.graph(tflc_quant::entry(module));
    let mut inputs = Vec::new();
    for port in graph.inputs() {
        let dims = graph.shape(port.value).dims()?;
        let shape: Vec<usize> = dims
            .iter()
            .map(|dim| dim.known().unwrap_or(DYNAMIC_SIZE))
            .collect();
        let ones = Tensor::full(graph.dtype(port.value), &shape, 1.0).ok()?;
        if ones.len() > MAX_INPUT_ELEMENTS {
            return None;
        }
        inputs.push(ones);
    }
    Some(inputs)
}

pub fn small_model() -> Model {
    let path = testdata(SMALL_FIXTURE).join("model.pb");
    Model::open(path, &ModelOptions::default()).unwrap()
}

pub fn small_data() -> Data {
    let path = testdata(SMALL_FIXTURE).join("samples.npz");
    Data::open(path, &DataOptions::default()).unwrap()
}

/// Converts the small model through the public API, and runs the result.
pub fn convert_small(calibration: Option<&Data>, options: &ConvertOptions) -> tflc::Result<()> {
    let bytes = tflc::convert(&small_model(), calibration, options, &())?.to_bytes()?;
    let converted = Model::from_bytes(bytes, &ModelOptions::default())?;
    let data = calibration.cloned().unwrap_or_else(small_data);
    tflc::run(&converted, &data, &RunOptions::default(), &())?;
    Ok(())
}
