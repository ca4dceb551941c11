//! A program's `record.json`: how to convert it, and what TensorFlow gave for a series of calls.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value as Json;
use tflc_converter::import::{self, ImportOptions, ModelFile};
use tflc_ir::{DType, Module, Tensor};
use tflc_runtime::{Kernels, Program, Session};

use crate::support::{convert, has_operator, programs_folder, read_tflite};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ABSOLUTE_TOLERANCE: f32 = 1e-5;
const RELATIVE_TOLERANCE: f32 = 1e-4;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Record {
    /// The program's folder, to which the other paths are relative.
    #[serde(skip)]
    folder: PathBuf,
    model: PathBuf,
    outputs: Vec<String>,
    constants: BTreeMap<String, Json>,
    checkpoint: Option<PathBuf>,
    /// The TFLite operators that the converted model must have, and must not have.
    has: Vec<String>,
    lacks: Vec<String>,
    calls: Vec<Call>,
}

#[derive(Deserialize)]
struct Call {
    signature: String,
    inputs: BTreeMap<String, Array>,
    outputs: BTreeMap<String, Array>,
}

#[derive(Deserialize)]
struct Array {
    dtype: DType,
    shape: Vec<usize>,
    values: Vec<Json>,
}

impl Record {
    pub fn load(name: &str) -> Self {
        let folder = programs_folder().join(name);
        let json = std::fs::read(folder.join("record.json")).unwrap();
        Self {
            folder,
            ..serde_json::from_slice(&json).unwrap()
        }
    }

    pub fn options(&self) -> ImportOptions {
        ImportOptions {
            outputs: self.outputs.clone(),
            constants: self.constants.clone().into_iter().collect(),
            checkpoint: self
                .checkpoint
                .as_ref()
                .map(|prefix| self.folder.join(prefix)),
            ..ImportOptions::default()
        }
    }

    pub fn open(&self) -> Result<ModelFile> {
        Ok(import::open(&self.folder.join(&self.model))?)
    }

    /// Converts the model to a `.tflite` file, and reads that back.
    pub fn convert(&self, options: &ImportOptions) -> Result<Module> {
        Ok(read_tflite(convert(&self.open()?, options)?))
    }

    pub fn check_operators(&self, module: &Module) -> Result<()> {
        if let Some(name) = self.has.iter().find(|name| !has_operator(module, name)) {
            return Err(format!("the model should have {name}").into());
        }
        if let Some(name) = self.lacks.iter().find(|name| has_operator(module, name)) {
            return Err(format!("the model should not have {name}").into());
        }
        Ok(())
    }

    /// Makes the calls in one session, so that state carries over, and returns how each went.
    pub fn replay(&self, module: &Module) -> Vec<Result<()>> {
        assert!(!self.calls.is_empty());
        let program = Program::new(module, Kernels::default()).unwrap();
        let mut session = program.session();
        self.calls
            .iter()
            .map(|call| call.replay(module, &mut session))
            .collect()
    }
}

impl Call {
    fn replay(&self, module: &Module, session: &mut Session) -> Result<()> {
        let signature = module
            .signatures
            .iter()
            .find(|signature| signature.key == self.signature);
        let id = signature.ok_or("the signature is missing")?.graph;
        let graph = module.graph(id);
        let inputs = graph
            .inputs()
            .iter()
            .map(|port| self.inputs[&port.name].to_tensor());
        let results = session.run(id, inputs.collect())?;

        let names = graph.outputs().iter().map(|port| &port.name);
        let results: BTreeMap<_, _> = names.zip(results).collect();
        if !results.keys().copied().eq(self.outputs.keys()) {
            return Err(format!("the outputs are {:?}", results.keys()).into());
        }
        for (name, expected) in &self.outputs {
            let expected = expected.to_tensor();
            let actual = &results[name];
            if !is_close(&expected, actual) {
                return Err(format!("`{name}` is {actual:?}, not {expected:?}").into());
            }
        }
        Ok(())
    }
}

impl Array {
    fn to_tensor(&self) -> Tensor {
        let shape = &self.shape;
        let values = self.values.iter();
        let tensor = match self.dtype {
            DType::String => {
                let strings = values.map(|value| value.as_str().unwrap().to_owned().into());
                Tensor::from_strings(shape, strings.collect())
            }
            DType::F32 => Tensor::from_vec(
                shape,
                values.map(|value| value.as_f64().unwrap() as f32).collect(),
            ),
            DType::I32 => Tensor::from_vec(
                shape,
                values.map(|value| value.as_i64().unwrap() as i32).collect(),
            ),
            DType::Bool => {
                let bytes: Vec<u8> = values.map(|value| u8::from(value == true)).collect();
                Tensor::from_bytes(DType::Bool, shape, bytes::Bytes::from(bytes))
            }
            _ => Tensor::from_vec(shape, values.map(|value| value.as_i64().unwrap()).collect()),
        };
        tensor.unwrap()
    }
}

/// Floats may differ by rounding. Other types have to be equal.
fn is_close(expected: &Tensor, actual: &Tensor) -> bool {
    let (Ok(expected_values), Ok(actual_values)) =
        (expected.values::<f32>(), actual.values::<f32>())
    else {
        return expected == actual;
    };
    let mut pairs = expected_values.iter().zip(actual_values.iter());
    expected.shape() == actual.shape()
        && pairs.all(|(a, b)| (a - b).abs() <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * a.abs())
}
