//! `run`: a model and samples go in, and an array for each output comes out.

use std::path::PathBuf;

use tflc_ir::{Module, Tensor};
use tflc_quant::entry;
use tflc_runtime::{Program, Samples};

use crate::litert::LibraryRun;
use crate::model::entry_graph;
use crate::options::options;
use crate::{Array, Data, Error, Latency, Model, Monitor, Result, monitor, text};

options! {
    /// How to run a model.
    pub struct RunOptions {
        /// Whose integer arithmetic to reproduce, bit for bit
        #[arg(long, value_enum, default_value_t)]
        pub kernels: Kernels,
        /// Run the model in this LiteRT shared library, such as libLiteRt.so, and report its
        /// latency (default: tflc's interpreter)
        #[arg(long, value_name = "FILE", conflicts_with = "kernels")]
        pub runtime_library: Option<PathBuf>,
    }
}

/// Runtimes round differently, so the same integer model gives slightly different results in each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Kernels {
    /// LiteRT's reference kernels
    #[default]
    Litert,
    /// TFLite Micro's kernels
    Micro,
}

/// What [`run_timed`] gives.
#[non_exhaustive]
pub struct RunOutputs {
    /// What [`run`] gives.
    pub arrays: Vec<(String, Array)>,
    /// Present if a LiteRT library has run the model.
    pub latency: Option<Latency>,
}

/// Runs a model on each sample.
///
/// Each output gives one array in its own type, with the samples along a new axis 0. An output
/// whose shape differs between samples gives an array for each instead: `NAME/0`, `NAME/1`, ...
pub fn run(
    model: &Model,
    data: &Data,
    options: &RunOptions,
    monitor: &dyn Monitor,
) -> Result<Vec<(String, Array)>> {
    let outputs = run_timed(model, data, options, monitor)?;
    if let Some(latency) = outputs.latency {
        monitor.note(&latency.to_string());
    }
    Ok(outputs.arrays)
}

/// Like [`run`], but returns a library's latency, and does not give it to the monitor as a note.
pub fn run_timed(
    model: &Model,
    data: &Data,
    options: &RunOptions,
    monitor: &dyn Monitor,
) -> Result<RunOutputs> {
    let module = model.load(monitor)?;
    let samples = data.samples_for(&module, model, monitor)?;
    let mut latency = None;
    let by_sample = match LibraryRun::of(&options.runtime_library, model, &module, monitor) {
        Some(library) => {
            let ran = library.run(&samples)?;
            latency = Some(ran.latency);
            ran.outputs
        }
        None => interpret(&module, &samples, options.kernels, monitor)?,
    };

    let ports = entry_graph(&module).outputs();
    let mut results_by_output = vec![Vec::new(); ports.len()];
    for outputs in by_sample {
        for (results, output) in results_by_output.iter_mut().zip(outputs) {
            results.push(output);
        }
    }
    let mut arrays = Vec::new();
    for (port, results) in ports.iter().zip(results_by_output) {
        arrays.extend(stack(&port.name, &results, monitor)?);
    }
    Ok(RunOutputs { arrays, latency })
}

/// The outputs for each sample.
fn interpret(
    module: &Module,
    samples: &dyn Samples,
    kernels: Kernels,
    monitor: &dyn Monitor,
) -> Result<Vec<Vec<Tensor>>> {
    let kernels = match kernels {
        Kernels::Litert => tflc_runtime::Kernels::Litert,
        Kernels::Micro => tflc_runtime::Kernels::Micro,
    };
    let graph = entry(module);
    let mut by_sample = Vec::new();
    Program::new(module, kernels)?.map_samples(
        samples,
        |session, index, inputs| {
            session
                .run(graph, inputs)
                .map_err(|cause| Error::from(cause).about(format!("sample {index}")))
        },
        |index, outputs| {
            by_sample.push(outputs);
            monitor::advance(monitor, "running", index + 1, samples.len())
        },
    )?;
    Ok(by_sample)
}

/// Turns one output's results, of which there is at least one, into named arrays.
fn stack(name: &str, results: &[Tensor], monitor: &dyn Monitor) -> Result<Vec<(String, Array)>> {
    let shape = results[0].shape();
    if results.iter().all(|result| result.shape() == shape) {
        let stacked_shape = [&[results.len()], shape].concat();
        let stacked = Array::from_tensors(stacked_shape, results)?;
        return Ok(vec![(name.into(), stacked)]);
    }
    monitor.note(&format!(
        "the shape of {} varies, so each sample has an array of its own",
        text::quote(name)
    ));
    let mut arrays = Vec::new();
    for (index, result) in results.iter().enumerate() {
        arrays.push((format!("{name}/{index}"), Array::from_tensor(result)?));
    }
    Ok(arrays)
}
