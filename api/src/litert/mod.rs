//! Runs a `.tflite` file in a LiteRT shared library, through its CompiledModel API on the CPU.
//!
//! LiteRT aborts on some models, so the library is loaded only in a child process. `process.rs` is
//! this side of that, `worker.rs` is the other, and `protocol.rs` is what passes between them.

mod latency;
mod process;
mod protocol;
#[cfg(feature = "runtime-library")]
mod worker;

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
pub use latency::Latency;
use process::{Failure, Worker};
pub use process::{WORKER_SUBCOMMAND, set_worker_command};
use protocol::{Message, Request};
use tflc_ir::{DType, Graph, Module, Port, Tensor, tflite};
use tflc_quant::entry;
use tflc_runtime::{Kernels, Program, Samples};
#[cfg(feature = "runtime-library")]
pub use worker::serve;

use crate::model::{entry_graph, entry_signature};
use crate::{Error, Model, Monitor, Result, text};

/// With few samples, the last one is run again until there are this many times, or they add up to
/// [`ENOUGH_TIME`].
const ENOUGH_RUNS: usize = 20;
const ENOUGH_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Ran {
    /// For each sample, the outputs of the entry graph.
    pub outputs: Vec<Vec<Tensor>>,
    pub latency: Latency,
}

pub(crate) enum RunError {
    /// LiteRT has refused the model, or has crashed on it.
    ModelFails(String),
    /// This says nothing against the model.
    Other(Error),
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::ModelFails(cause) => Error::model(cause),
            RunError::Other(error) => error,
        }
    }
}

/// A model, and the library that is to run it.
pub(crate) struct LibraryRun<'a> {
    library: &'a Path,
    model: &'a Model,
    /// `model` after loading.
    module: &'a Module,
    monitor: &'a dyn Monitor,
}

impl<'a> LibraryRun<'a> {
    /// `None` unless the option `runtime_library` is set.
    pub fn of(
        option: &'a Option<PathBuf>,
        model: &'a Model,
        module: &'a Module,
        monitor: &'a dyn Monitor,
    ) -> Option<Self> {
        Some(Self {
            library: option.as_deref()?,
            model,
            module,
            monitor,
        })
    }

    /// Runs the samples in order with no reset between them, as an app does.
    pub fn run(&self, samples: &dyn Samples) -> Result<Ran, RunError> {
        let graph = entry_graph(self.module);
        reject_strings(graph)?;
        let mut worker = self.start(samples.len())?;
        let program = Program::new(self.module, Kernels::Litert).map_err(Error::from)?;
        let mut session = program.session();

        let mut outputs = Vec::new();
        let mut times = Vec::new();
        let mut request = None;
        for index in 0..samples.len() {
            let inputs = samples.sample(index);
            let inputs = inputs.map_err(|cause| Error::from(tflc_runtime::Error::Sample(cause)))?;
            // CompiledModel writes into buffers that the caller has made, so a dynamic output's
            // shape has to be known before the run.
            let shapes = match static_output_shapes(graph) {
                Some(shapes) => shapes,
                None => {
                    let results = session.run(entry(self.module), inputs.clone());
                    shapes_of(&results.map_err(|cause| unknown_shapes(cause, index))?)
                }
            };
            let request = request.insert(run_request(graph, &inputs, &shapes));
            let stage = format!("on sample {index}");
            let (time, results) = worker.run(request).map_err(self.describe(&stage))?;
            outputs.push(decode_outputs(graph, &shapes, results)?);
            times.push(time);
        }

        let request = request.ok_or_else(|| Error::data("there are no samples"))?;
        // The first run also allocates the tensors.
        times.remove(0);
        while times.len() < ENOUGH_RUNS && times.iter().sum::<Duration>() < ENOUGH_TIME {
            let ran = worker.run(&request);
            let (time, _) = ran.map_err(self.describe("on running the last sample again"))?;
            times.push(time);
        }
        let latency = Latency::of(times);
        Ok(Ran { outputs, latency })
    }

    /// Runs one sample of zeros, with each dynamic dimension as 1.
    pub fn run_on_zeros(&self) -> Result<Ran, RunError> {
        let graph = entry_graph(self.module);
        reject_strings(graph)?;
        let mut inputs = Vec::new();
        for port in graph.inputs() {
            let dims = graph.shape(port.value).dims().unwrap_or_default();
            let shape: Vec<usize> = dims.iter().map(|dim| dim.known().unwrap_or(1)).collect();
            inputs.push(Tensor::full(graph.dtype(port.value), &shape, 0.0).map_err(Error::model)?);
        }
        self.run(&vec![inputs])
    }

    fn start(&self, samples: usize) -> Result<Worker<'_>, RunError> {
        let file = self.model.tflite_bytes()?;
        // The system's loader would look for a bare name in its own folders, and not in this one.
        let library = self.library.canonicalize();
        let library = library.map_err(|cause| Error::reading(self.library, cause))?;
        let mut worker = Worker::start(&library, samples, self.monitor)?;
        let load = Message {
            header: Request::Load {
                signature: self.signature_index(file)?,
            },
            blobs: vec![file.clone()],
        };
        let loaded = worker.ask(&load);
        loaded.map_err(self.describe("on loading the model"))?;
        Ok(worker)
    }

    /// The position in the file, since the module may have lost the other signatures.
    fn signature_index(&self, file: &Bytes) -> Result<usize> {
        let Some(signature) = entry_signature(self.module) else {
            return Ok(0);
        };
        let stored = tflite::read(file.clone()).map_err(Error::model)?.signatures;
        let position = stored.iter().position(|other| other.key == signature.key);
        Ok(position.unwrap_or(0))
    }

    fn describe(&self, stage: &str) -> impl FnOnce(Failure) -> RunError {
        move |failure| match failure {
            Failure::Model(what) => RunError::ModelFails(format!("{stage}, LiteRT {what}")),
            Failure::Undelivered(output) => {
                let ports = entry_graph(self.module).outputs();
                let name = text::quote(ports.get(output).map_or("", |port| &port.name));
                RunError::Other(unsupported(&format!(
                    "does not deliver the output {name}, which is allocated only while it runs"
                )))
            }
            Failure::Other(error) => RunError::Other(error),
        }
    }
}

/// Tells the parent process that this build cannot load a library.
#[cfg(not(feature = "runtime-library"))]
pub fn serve(_library: &Path) {
    let cause = "this tflc was built without the feature runtime-library";
    // Replying fails only when the parent has gone.
    let _ = Message::bare(protocol::Reply::Failed(cause.into())).write(&mut std::io::stdout());
}

fn unsupported(what: &str) -> Error {
    Error::usage(format!("LiteRT's CompiledModel {what}"))
        .help("leave out --runtime-library, to use tflc's interpreter")
}

fn unknown_shapes(cause: tflc_runtime::Error, sample: usize) -> Error {
    let subject = format!("finding the shapes of the dynamic outputs on sample {sample}");
    Error::from(cause).about(subject)
}

fn reject_strings(graph: &Graph) -> Result<()> {
    for port in graph.inputs().iter().chain(graph.outputs()) {
        if graph.dtype(port.value) == DType::String {
            let name = text::quote(&port.name);
            let cause = format!("--runtime-library passes only numbers, and {name} holds strings");
            return Err(Error::usage(cause).help("leave it out, to use tflc's interpreter"));
        }
    }
    Ok(())
}

fn static_output_shapes(graph: &Graph) -> Option<Vec<Vec<usize>>> {
    let mut shapes = Vec::new();
    for port in graph.outputs() {
        shapes.push(graph.shape(port.value).sizes()?.to_vec());
    }
    Some(shapes)
}

fn shapes_of(tensors: &[Tensor]) -> Vec<Vec<usize>> {
    let shapes = tensors.iter().map(Tensor::shape);
    shapes.map(<[usize]>::to_vec).collect()
}

fn run_request(graph: &Graph, inputs: &[Tensor], output_shapes: &[Vec<usize>]) -> Message<Request> {
    let header = Request::Run {
        inputs: layouts(graph, graph.inputs(), &shapes_of(inputs)),
        outputs: layouts(graph, graph.outputs(), output_shapes),
    };
    let blobs = inputs.iter().map(|input| input.bytes().into_owned().into());
    Message {
        header,
        blobs: blobs.collect(),
    }
}

fn layouts(graph: &Graph, ports: &[Port], shapes: &[Vec<usize>]) -> Vec<protocol::Layout> {
    let mut layouts = Vec::new();
    for (port, shape) in ports.iter().zip(shapes) {
        layouts.push(protocol::Layout {
            shape: shape.clone(),
            bytes: shape.iter().product::<usize>() * graph.dtype(port.value).size(),
        });
    }
    layouts
}

fn decode_outputs(graph: &Graph, shapes: &[Vec<usize>], blobs: Vec<Bytes>) -> Result<Vec<Tensor>> {
    let mut outputs = Vec::new();
    for ((port, shape), bytes) in graph.outputs().iter().zip(shapes).zip(blobs) {
        let tensor = Tensor::from_bytes(graph.dtype(port.value), shape, bytes);
        outputs.push(tensor.map_err(Error::model)?);
    }
    Ok(outputs)
}
