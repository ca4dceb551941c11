//! Converts TensorFlow graphs to quantized TFLite models.
//!
//! Open a [`Model`] and its [`Data`], and pass them to [`convert()`], [`calibrate()`], [`run()`],
//! [`check()`], [`debug()`], [`diff()`] or [`inspect()`]. Each does what the `tflc` command of its
//! name does, and its options have one field for each flag.
//!
//! ```no_run
//! use tflc::{ConvertOptions, Data, DataOptions, MicroKernels, Mode, Model, ModelOptions};
//!
//! let model = Model::open("model.pb", &ModelOptions::default())?;
//! let calibration = Data::open("calibration.npz", &DataOptions::default())?;
//! let mut options = ConvertOptions::default();
//! options.quantize = Some(Mode::Int8);
//!
//! tflc::convert(&model, Some(&calibration), &options, &())?.save("model.tflite")?;
//! # Ok::<(), tflc::Error>(())
//! ```
//!
//! The last argument is a [`Monitor`], which receives progress and warnings, and can cancel the
//! call. A call uses as many threads as the current rayon pool has, and their number never changes
//! a result. A failure is an [`Error`], whose [`ErrorKind`] says what has to change.
#![warn(missing_docs)]

mod command_line;
mod commands;
mod console;

pub use command_line::command_line;
// These names are the stable Rust API. The rest of `tflc_api` serves the command line.
pub use tflc_api::{
    Array, CalibrateOptions, ChannelOrder, CheckOptions, CheckReport, Comparison, Constant,
    Conversion, ConversionSummary, ConvertOptions, Data, DataOptions, DebugOptions, DebugReport,
    DiffOptions, DiffReport, Effort, Error, ErrorKind, Input, InspectOptions, InspectReport,
    IoType, Kernels, Latency, Layout, MicroKernels, Mode, Model, ModelOptions, Monitor,
    PointerBits, Resize, Result, RunOptions, RunOutputs, RuntimeVersion, Statistics, Target,
    calibrate, check, convert, debug, diff, inspect, run, run_timed, set_worker_command,
};
