//! Converts TensorFlow graphs to quantized TFLite models.
#![warn(missing_docs)]

mod commands;
mod console;
mod data;
mod error;
mod monitor;
mod output;
mod text;

pub use commands::command_line;
pub use data::{Array, ChannelOrder, Data, DataOptions, Resize};
pub use error::{Error, ErrorKind, Result};
pub use monitor::Monitor;
