//! The library behind `tflc`: one function for each command, with option and result types.
//!
//! Nothing here prints or reads arguments. The `tflc` package re-exports the stable part of this
//! crate, and adds the command line. The Python module wraps the same functions.
//!
//! With the `clap` feature, the option types also derive `clap::Args`. A field and its doc comment
//! then become a flag, its help text and a Python keyword.
#![warn(missing_docs)]

pub mod advice;
mod arena;
mod calibrate;
mod check;
mod classes;
mod convert;
mod data;
mod debug;
mod diff;
mod error;
mod inspect;
pub mod litert;
mod metadata;
mod model;
mod monitor;
mod options;
pub mod output;
mod reference;
mod run;
mod signature;
mod table;
pub mod text;
pub mod tflite_convert;

pub use calibrate::{CalibrateOptions, Statistics, calibrate, calibrate_to_file};
pub use check::{CheckOptions, CheckReport, CheckSuite, Comparison, check};
pub use convert::{
    Conversion, ConversionSummary, ConvertOptions, WrittenModel, convert, convert_to_file,
};
pub use data::{Array, ChannelOrder, Data, DataOptions, Resize, read_npz, write_npz};
pub use debug::{DebugOptions, DebugReport, debug};
pub use diff::{DiffOptions, DiffReport, diff};
pub use error::{Error, ErrorKind, Result};
pub use inspect::{InspectOptions, InspectReport, inspect};
pub use litert::{Latency, set_worker_command};
pub use model::{Constant, Input, Model, ModelOptions, parse_shape};
pub use monitor::Monitor;
pub use options::Options;
pub use run::{Kernels, RunOptions, RunOutputs, run, run_timed};
pub use tflc_converter::import::Layout;
pub use tflc_ir::contract::{RuntimeVersion, Target};
pub use tflc_ir::tflite::{MicroKernels, PointerBits};
pub use tflc_quant::{Effort, IoType, Mode};
