//! Measures quantized models against the float model that they were made from.
//!
//! A [`Validator`] runs the float model once on some samples. It can then
//! [`assess`](Validator::assess) any number of quantized forms of it, by the worst-part SQNR of
//! each output.

mod assessment;
mod split;

use assessment::OutputTotal;
pub use assessment::{Assessment, OutputAccuracy};
pub use split::{Split, Subset};
use tflc_ir::contract::Target;
use tflc_ir::{Graph, GraphId, Module, Tensor};
use tflc_runtime::{Kernels, Program, Samples, Session};

use crate::metrics::{Closeness, OutputKind, real};
use crate::{Affine, Progress, QuantError, Result, graph_of_sample, report};

const STAGE: &str = "validating";

/// One output of one signature, for one sample, as real numbers.
#[derive(Clone)]
struct Output {
    graph: GraphId,
    position: usize,
    tensor: Tensor,
}

pub struct Validator<'a> {
    samples: Subset<'a>,
    /// The float model's outputs for each sample.
    reference: Vec<Vec<Output>>,
    /// For each graph of the float model, the kinds of its outputs.
    kinds: Vec<Vec<OutputKind>>,
    kernels: Kernels,
    progress: &'a Progress<'a>,
}

impl<'a> Validator<'a> {
    pub fn new(
        float: &Module,
        samples: Subset<'a>,
        target: Target,
        progress: &'a Progress,
    ) -> Result<Self> {
        let mut outputs = Vec::new();
        Program::new(float, Kernels::Litert)?.map_samples(
            &samples,
            |session: &mut Session, index, inputs| {
                let sample = samples.index(index);
                let id = graph_of_sample(float, &samples, index);
                let results = run_signature(float, id, session, inputs);
                results.map_err(|cause| QuantError::Calibration { sample, cause })
            },
            |index, results| {
                outputs.push(results);
                report(progress, STAGE, index + 1, samples.len())
            },
        )?;
        Self::with_outputs(float, samples, outputs, target, progress)
    }

    /// As [`new`](Self::new), for a caller that has the float model's outputs for each sample.
    pub fn with_outputs(
        float: &Module,
        samples: Subset<'a>,
        outputs: Vec<Vec<Tensor>>,
        target: Target,
        progress: &'a Progress,
    ) -> Result<Self> {
        let kinds = float
            .graph_ids()
            .map(|id| OutputKind::of_outputs(float, id))
            .collect();
        let mut reference = Vec::new();
        for (index, results) in outputs.iter().enumerate() {
            let id = graph_of_sample(float, &samples, index);
            reference.push(real_outputs(float, id, results)?);
        }
        Ok(Self {
            samples,
            reference,
            kinds,
            kernels: Kernels::of(target),
            progress,
        })
    }

    pub fn samples(&self) -> &Subset<'a> {
        &self.samples
    }

    pub fn kernels(&self) -> Kernels {
        self.kernels
    }

    /// A validator on those of its samples that `others` has too.
    pub fn restricted_to(&self, others: &Subset) -> Self {
        let mut reference = Vec::new();
        for (index, outputs) in self.reference.iter().enumerate() {
            if others.contains(self.samples.index(index)) {
                reference.push(outputs.clone());
            }
        }
        Self {
            samples: self.samples.intersection(others),
            reference,
            kinds: self.kinds.clone(),
            ..*self
        }
    }

    /// Runs a quantized form of `float` on the samples, and measures each output.
    pub fn assess(&self, float: &Module, quantized: &Module) -> Result<Assessment> {
        let mut totals = Vec::new();
        let mut failure = None;
        Program::new(quantized, self.kernels)?.map_samples(
            &self.samples,
            |session: &mut Session, index, inputs| {
                let id = graph_of_sample(float, &self.samples, index);
                let results = run_signature(quantized, id, session, inputs);
                let outputs = results.and_then(|results| real_outputs(quantized, id, &results));
                self.compare(index, outputs)
            },
            |index, outcome| {
                match outcome {
                    Outcome::Measured(outputs) => add_sample(&mut totals, outputs),
                    Outcome::Failed(cause) => {
                        failure.get_or_insert(cause);
                    }
                }
                report(self.progress, STAGE, index + 1, self.samples.len())
            },
        )?;
        Ok(Assessment::new(float, totals, failure, self.samples.len()))
    }

    fn compare(&self, index: usize, run: tflc_runtime::Result<Vec<Output>>) -> Result<Outcome> {
        let actual = match run {
            Ok(outputs) => outputs,
            Err(cause) => {
                let sample = self.samples.index(index);
                return Ok(Outcome::Failed(format!(
                    "it fails on sample {sample}: {cause}"
                )));
            }
        };
        let mut outputs = Vec::new();
        for (actual, expected) in actual.iter().zip(&self.reference[index]) {
            let kind = self.kinds[expected.graph.index()][expected.position];
            outputs.push(OutputTotal {
                graph: expected.graph,
                position: expected.position,
                closeness: Closeness::of_output(&actual.tensor, &expected.tensor, kind)?,
            });
        }
        Ok(Outcome::Measured(outputs))
    }
}

/// How a quantized model did on one sample.
enum Outcome {
    Measured(Vec<OutputTotal>),
    /// Rounding can push an index or a size out of bounds. That ruins this model, but another plan
    /// may do, so it is not an error.
    Failed(String),
}

fn add_sample(totals: &mut Vec<OutputTotal>, outputs: Vec<OutputTotal>) {
    for (usual, output) in outputs.into_iter().enumerate() {
        // Most models have one signature, so the search starts at the usual index.
        let mut indices = (usual..totals.len()).chain(0..usual.min(totals.len()));
        let found = indices.find(|&index| {
            totals[index].graph == output.graph && totals[index].position == output.position
        });
        match found {
            Some(index) => totals[index].closeness.merge(output.closeness),
            None => totals.push(output),
        }
    }
}

fn run_signature(
    model: &Module,
    id: GraphId,
    session: &mut Session,
    inputs: Vec<Tensor>,
) -> tflc_runtime::Result<Vec<Tensor>> {
    session.run(id, stored_inputs(model.graph(id), inputs)?)
}

fn real_outputs(
    model: &Module,
    id: GraphId,
    results: &[Tensor],
) -> tflc_runtime::Result<Vec<Output>> {
    let graph = model.graph(id);
    let mut outputs = Vec::new();
    for (position, (result, port)) in results.iter().zip(graph.outputs()).enumerate() {
        outputs.push(Output {
            graph: id,
            position,
            tensor: real(result, graph.ty(port.value))?,
        });
    }
    Ok(outputs)
}

/// Quantizes the inputs that the graph takes as integers, as an app would.
pub(crate) fn stored_inputs(
    graph: &Graph,
    inputs: Vec<Tensor>,
) -> tflc_runtime::Result<Vec<Tensor>> {
    let mut stored = Vec::new();
    for (tensor, port) in inputs.into_iter().zip(graph.inputs()) {
        let ty = graph.ty(port.value);
        let needs_quantizing = Affine::of(ty).is_some() && tensor.dtype() != ty.dtype;
        stored.push(if needs_quantizing {
            tflc_runtime::quantize(&tensor, ty)?
        } else {
            tensor
        });
    }
    Ok(stored)
}
