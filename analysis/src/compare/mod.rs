//! Runs a model (the *candidate*) on samples, and measures each output against a reference model or
//! against recorded outputs. The result is one [`Closeness`] for each output.

mod ports;
mod runner;
mod sessions;

use tflc_ir::{Graph, Module, Tensor};
use tflc_quant::metrics::{Closeness, OutputKind, real};
use tflc_quant::{Progress, entry};
use tflc_runtime::{Program, Samples, Session};

pub use ports::{Pairing, PortPair, pair_ports};
pub use runner::Runner;
pub use sessions::First;
pub(crate) use sessions::each_sample;

/// Why two models could not be compared.
#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error("there are no samples")]
    NoSamples,
    /// The inputs or outputs of the two models do not correspond.
    #[error("{0}")]
    Interface(String),
    #[error("fails on sample {sample}: {cause}")]
    Candidate {
        sample: usize,
        cause: tflc_runtime::Error,
    },
    #[error("the reference fails on sample {sample}: {cause}")]
    Reference {
        sample: usize,
        cause: tflc_runtime::Error,
    },
    #[error("cancelled")]
    Cancelled,
    #[error(transparent)]
    Runtime(#[from] tflc_runtime::Error),
    #[error(transparent)]
    Ir(#[from] tflc_ir::Error),
}

pub type Result<T, E = CompareError> = std::result::Result<T, E>;

/// Compares the candidate's outputs with the reference's, in the order of [`Pairing::outputs`].
/// The samples have the types of the reference's inputs.
pub fn with_model(
    [candidate, reference]: [&Module; 2],
    pairing: &Pairing,
    runner: Runner,
    samples: &dyn Samples,
    progress: &Progress,
) -> Result<Vec<Closeness>> {
    let candidate_entry = entry(candidate);
    let reference_entry = entry(reference);
    let candidate_graph = candidate.graph(candidate_entry);
    let reference_graph = reference.graph(reference_entry);
    let kinds = OutputKind::of_outputs(candidate, candidate_entry);
    let programs = [
        &Program::new(candidate, runner.kernels)?,
        &Program::new(reference, runner.kernels)?,
    ];
    sum_over_samples(programs, samples, progress, |sessions, sample, inputs| {
        let [candidate_session, reference_session] = sessions;
        let candidate_inputs = pairing.feed([candidate_graph, reference_graph], &inputs)?;
        let expected = reference_session
            .run(reference_entry, inputs)
            .map_err(|cause| CompareError::Reference { sample, cause })?;
        let actual = runner.run(candidate_session, candidate_entry, sample, candidate_inputs)?;

        let mut outputs = Vec::new();
        for pair in &pairing.outputs {
            let actual = real_output(candidate_graph, pair.candidate, &actual[pair.candidate])?;
            let expected = real_output(reference_graph, pair.reference, &expected[pair.reference])?;
            outputs.push(Closeness::of_output(
                &actual,
                &expected,
                kinds[pair.candidate],
            )?);
        }
        Ok(outputs)
    })
}

/// Compares each output with `recorded[output][sample]`, which may hold real values or the output's
/// own quantized values.
pub fn with_recording(
    candidate: &Module,
    recorded: &[Vec<Tensor>],
    runner: Runner,
    samples: &dyn Samples,
    progress: &Progress,
) -> Result<Vec<Closeness>> {
    let entry = entry(candidate);
    let graph = candidate.graph(entry);
    let kinds = OutputKind::of_outputs(candidate, entry);
    let program = Program::new(candidate, runner.kernels)?;
    sum_over_samples(
        [&program],
        samples,
        progress,
        |[session], sample, inputs| {
            let results = runner.run(session, entry, sample, inputs)?;
            let mut outputs = Vec::new();
            for (position, result) in results.iter().enumerate() {
                let actual = real_output(graph, position, result)?;
                let expected = real_output(graph, position, &recorded[position][sample])?;
                outputs.push(Closeness::of_output(&actual, &expected, kinds[position])?);
            }
            Ok(outputs)
        },
    )
}

fn real_output(graph: &Graph, position: usize, tensor: &Tensor) -> Result<Tensor> {
    Ok(real(tensor, graph.ty(graph.outputs()[position].value))?)
}

fn sum_over_samples<'p, const N: usize>(
    programs: [&'p Program<'p>; N],
    samples: &dyn Samples,
    progress: &Progress,
    compare: impl Fn(&mut [Session<'p>; N], usize, Vec<Tensor>) -> Result<Vec<Closeness>> + Sync,
) -> Result<Vec<Closeness>> {
    let mut totals = Vec::new();
    each_sample(programs, samples, compare, |index, outputs| {
        merge_outputs(&mut totals, outputs);
        report(progress, "comparing", index + 1, samples.len())
    })?;
    Ok(totals)
}

/// Adds one sample's measurements to the totals of each output.
pub(crate) fn merge_outputs(totals: &mut Vec<Closeness>, outputs: Vec<Closeness>) {
    totals.resize_with(outputs.len(), Closeness::default);
    for (total, output) in totals.iter_mut().zip(outputs) {
        total.merge(output);
    }
}

pub(crate) fn report(progress: &Progress, stage: &str, done: usize, total: usize) -> Result<()> {
    if progress(stage, done, total).is_break() {
        return Err(CompareError::Cancelled);
    }
    Ok(())
}
