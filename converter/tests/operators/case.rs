//! A small graph with its inputs and its own framework's outputs, as a script in
//! `testdata/generate` recorded them.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;

use bytes::Bytes;
use flate2::read::GzDecoder;
use prost::Message;
use serde::Deserialize;
use tflc_converter::Pipeline;
use tflc_converter::import::{ImportOptions, InputSpec, parse};
use tflc_ir::{DType, GraphId, Module, Tensor};
use tflc_quant::{Calibration, Mode, Recipe};
use tflc_runtime::{Kernels, Program};
use tflc_schema::tensorflow::GraphDef;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    /// The model's file, in hexadecimal.
    graph: String,
    inputs: Vec<RecordedTensor>,
    outputs: Vec<RecordedTensor>,
    min_sqnr_db: f64,
    max_operators: Option<usize>,
    /// A part of the error, if the model cannot be converted.
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct RecordedTensor {
    name: String,
    shape: Vec<usize>,
    dtype: DType,
    #[serde(default)]
    hex: String,
    #[serde(default)]
    strings: Vec<String>,
}

pub fn recorded_cases() -> Vec<Case> {
    read_cases("operators.jsonl.gz")
}

pub fn read_cases(file_name: &str) -> Vec<Case> {
    let path = format!("{}/../testdata/{file_name}", env!("CARGO_MANIFEST_DIR"));
    let reader = BufReader::new(GzDecoder::new(File::open(path).unwrap()));
    let mut cases = Vec::new();
    for line in reader.lines() {
        cases.push(serde_json::from_str(&line.unwrap()).unwrap());
    }
    cases
}

fn decode_hex(text: &str) -> Bytes {
    (0..text.len())
        .step_by(2)
        .map(|start| u8::from_str_radix(&text[start..start + 2], 16).unwrap())
        .collect()
}

impl RecordedTensor {
    fn tensor(&self) -> Tensor {
        if self.dtype == DType::String {
            let strings = self.strings.iter().cloned().map(Bytes::from).collect();
            return Tensor::from_strings(&self.shape, strings).unwrap();
        }
        Tensor::from_bytes(self.dtype, &self.shape, decode_hex(&self.hex)).unwrap()
    }
}

impl Case {
    pub fn model(&self) -> Bytes {
        decode_hex(&self.graph)
    }

    pub fn graph(&self) -> GraphDef {
        GraphDef::decode(self.model()).unwrap()
    }

    /// Converts this case's graph, or a changed copy of it, to a float model.
    pub fn convert(&self, graph: &GraphDef) -> Result<Module> {
        self.convert_file(graph.encode_to_vec().into())
    }

    pub fn convert_file(&self, model: Bytes) -> Result<Module> {
        let mut options = ImportOptions::default();
        for input in &self.inputs {
            options.inputs.push(InputSpec {
                name: input.name.clone(),
                shape: None,
            });
        }
        for output in &self.outputs {
            options.outputs.push(output.name.clone());
        }
        let mut recipe = Recipe::default();
        recipe.mode = Some(Mode::None);

        let mut pipeline = Pipeline::default();
        let file = parse(model)?;
        let imported = pipeline.import(&file, &options)?;
        let legalized = pipeline.legalize(imported.module, &recipe)?;
        let (module, _summary) =
            pipeline.quantize(legalized, &recipe, Calibration::None, &|_, _, _| {
                ControlFlow::Continue(())
            })?;
        Ok(module)
    }

    /// Runs the converted model in the interpreter, and compares its outputs with the record.
    pub fn replay(&self) -> Result<()> {
        let converted = self.convert_file(self.model());
        if let Some(refusal) = &self.refusal {
            let error = converted.err().ok_or("it is converted")?.to_string();
            assert!(error.contains(refusal), "{error}");
            return Ok(());
        }
        let module = converted?;
        let count: usize = module
            .graphs
            .iter()
            .map(|graph| graph.nodes().count())
            .sum();
        assert!(
            self.max_operators.is_none_or(|most| count <= most),
            "{module}"
        );
        let inputs = self.inputs.iter().map(RecordedTensor::tensor).collect();
        let program = Program::new(&module, Kernels::Litert)?;
        let results = program.session().run(GraphId::MAIN, inputs)?;
        assert_eq!(results.len(), self.outputs.len());
        for (output, actual) in self.outputs.iter().zip(results) {
            let expected = output.tensor();
            if !agree(&expected, &actual, self.min_sqnr_db) {
                return Err(format!("{} is {actual:?}, expected {expected:?}", output.name).into());
            }
        }
        Ok(())
    }
}

/// Finite floats have to reach the signal-to-noise ratio. Everything else has to match exactly.
fn agree(expected: &Tensor, actual: &Tensor, min_sqnr_db: f64) -> bool {
    if expected.dtype() != actual.dtype() || expected.shape() != actual.shape() {
        return false;
    }
    if !matches!(expected.dtype(), DType::F32 | DType::Complex64) {
        return expected == actual;
    }
    let mut signal = 0.0;
    let mut noise = 0.0;
    for (wanted, got) in floats(expected).into_iter().zip(floats(actual)) {
        if wanted.is_finite() {
            signal += f64::from(wanted).powi(2);
            noise += (f64::from(wanted) - f64::from(got)).powi(2);
        } else if wanted != got && !(wanted.is_nan() && got.is_nan()) {
            return false;
        }
    }
    noise <= signal.max(1e-6) * 10f64.powf(-min_sqnr_db / 10.0)
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    bytemuck::pod_collect_to_vec::<u8, f32>(&tensor.bytes())
}
