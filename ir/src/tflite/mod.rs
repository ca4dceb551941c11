//! Reading and writing `.tflite` files.

mod blob;
mod codes;
mod write;
mod write_options;

pub use write::{WriteError, write};

/// Where each buffer starts, in bytes from the start of the file.
const ALIGNMENT: usize = 16;
const SCHEMA_VERSION: u32 = 3;
const MIN_RUNTIME_VERSION: &str = "min_runtime_version";
/// Precedes the number that makes a repeated tensor name unique.
const REPEAT_MARK: &str = ";#";
