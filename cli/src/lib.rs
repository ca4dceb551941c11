//! Converts TensorFlow graphs to quantized TFLite models.
#![warn(missing_docs)]

mod commands;
mod console;
mod convert;
mod data;
mod error;
mod inspect;
mod interface;
mod model;
mod monitor;
mod output;
mod run;
mod table;
mod text;

pub use commands::command_line;
pub use convert::{Conversion, ConversionSummary, ConvertOptions, convert};
pub use data::{Array, ChannelOrder, Data, DataOptions, Resize};
pub use error::{Error, ErrorKind, Result};
pub use model::{Constant, Input, Model, ModelOptions};
pub use monitor::Monitor;
pub use run::{Kernels, RunOptions, run};
pub use tflc_ir::contract::{RuntimeVersion, Target};
pub use tflc_quant::{Effort, IoType, Mode};
