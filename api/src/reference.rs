//! Loads the reference that a candidate model is compared with, and reports each output's error.

use std::fmt;

use serde::Serialize;
use tflc_analysis::compare::Pairing;
use tflc_converter::Pipeline;
use tflc_ir::Module;
use tflc_quant::metrics::{Closeness, Part, WorstPart, brief, decibels};

use crate::data::DataSamples;
use crate::model::entry_graph;
use crate::{Data, Model, Monitor, Result, metadata, text};

/// A reference model whose inputs and outputs are paired with a candidate's, and their samples.
pub struct Reference<'a> {
    pub module: Module,
    pub pairing: Pairing,
    pub samples: DataSamples<'a>,
}

impl<'a> Reference<'a> {
    /// Loads `model` with the candidate's inputs and outputs if it has them, or else as it is.
    pub fn load(
        model: &Model,
        candidate: &Module,
        data: &'a Data,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        for options in model.options_matching(candidate) {
            if let Ok(module) = model.import(&mut Pipeline::default(), &options, &()) {
                return Self::new(module, model, candidate, data, monitor);
            }
        }
        let module = model.load(monitor)?;
        Self::new(module, model, candidate, data, monitor)
    }

    /// Pairs `module`, which is `model` after loading, with the candidate.
    pub fn new(
        mut module: Module,
        model: &Model,
        candidate: &Module,
        data: &'a Data,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let pairing = Pairing::new([entry_graph(candidate), entry_graph(&module)])
            .map_err(|error| model.adapt_advice(error.into()))?;
        metadata::feed_like(&mut module, candidate)?;
        let samples = data.samples_for(&module, model, monitor)?;
        Ok(Self {
            module,
            pairing,
            samples,
        })
    }

    /// The names of the outputs that the candidate lacks.
    pub fn unpaired_outputs(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (position, port) in entry_graph(&self.module).outputs().iter().enumerate() {
            let pairs = &self.pairing.outputs;
            if !pairs.iter().any(|pair| pair.reference == position) {
                names.push(&*port.name);
            }
        }
        names
    }
}

/// How far one output is from what it is compared with.
#[derive(Debug, Serialize)]
pub struct OutputAccuracy {
    pub name: String,
    /// The signal-to-quantization-noise ratio over all samples. It is 200 for an exact output.
    pub sqnr_db: f64,
    #[serde(flatten)]
    pub worst_part: WorstPart,
    pub max_abs_error: f64,
    /// The fraction of rows with the same top class, or of integers that are equal.
    /// An output of one real number has neither, unless it is a sigmoid's.
    pub agreement: Option<f64>,
    /// A difference in shape or type, or NaN. The other figures mean little if this is set.
    pub fault: Option<String>,
}

impl OutputAccuracy {
    /// Names the measurements, which are in the order of the candidate's outputs.
    pub fn all_of(candidate: &Module, measurements: &[Closeness]) -> Vec<Self> {
        let ports = entry_graph(candidate).outputs();
        ports
            .iter()
            .zip(measurements)
            .map(|(port, closeness)| Self::new(&port.name, closeness))
            .collect()
    }

    fn new(name: &str, closeness: &Closeness) -> Self {
        Self {
            name: name.into(),
            sqnr_db: closeness.sqnr_db(),
            worst_part: closeness.worst_part(),
            // JSON has no infinity.
            max_abs_error: closeness.max_abs_error.min(f64::MAX),
            agreement: closeness.agreement(),
            fault: describe_fault(closeness),
        }
    }
}

fn describe_fault(closeness: &Closeness) -> Option<String> {
    if let Some(mismatch) = &closeness.mismatch {
        return Some(mismatch.clone());
    }
    if closeness.actual_nans > 0 {
        let elements = text::count(closeness.actual_nans as usize, "element");
        return Some(format!("it has NaN in {elements}"));
    }
    if closeness.expected_nans > 0 {
        let elements = text::count(closeness.expected_nans as usize, "element");
        return Some(format!("what is expected has NaN in {elements}"));
    }
    None
}

impl fmt::Display for OutputAccuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", text::quote(&self.name))?;
        if let Some(fault) = &self.fault {
            return f.write_str(fault);
        }
        write!(f, "SQNR {}", decibels(self.sqnr_db))?;
        if self.worst_part.part != Part::Whole {
            write!(f, " ({})", self.worst_part)?;
        }
        write!(f, ", largest error {}", brief(self.max_abs_error))?;
        if let Some(agreement) = self.agreement {
            write!(f, ", agreement {:.1}%", 100.0 * agreement)?;
        }
        Ok(())
    }
}
