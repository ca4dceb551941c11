//! Reading, checking and writing `.tflite` files.
//!
//! [`read()`] turns a file's bytes into a [`Module`](crate::Module), and [`write()`] does the
//! opposite. [`file_violations`] lists what keeps a file from running on a target.

mod archive;
mod arena;
mod blob;
mod c_array;
mod c_reader;
mod check;
mod codes;
mod flexbuffer;
mod little_endian;
mod lstm_reset;
pub mod metadata;
mod options;
mod packing;
mod read;
#[cfg(test)]
mod tests;
mod versions;
mod write;

pub use arena::{
    Allocation, MemoryPlan, MicroArena, MicroKernels, OFFLINE_PLAN, PointerBits, plan_memory,
};
pub use c_array::{BANNER as C_BANNER, CArray, CFile};
pub use c_reader::read_c;
pub use check::file_violations;
pub use codes::tensor_type;
pub use flexbuffer::FlexMap;
pub use read::{ReadError, is_tflite, read};
pub use versions::{declared_versions, is_written_by_tflc};
pub use write::{WriteError, write};

const SCHEMA_VERSION: u32 = 3;
const DESCRIPTION: &str = "Converted by tflc";
/// The name of the metadata entry that holds the oldest release that runs the model.
const MIN_RUNTIME_VERSION: &str = "min_runtime_version";
/// This precedes the number that makes a repeated tensor name unique.
const REPEAT_MARK: &str = ";#";
/// The tensor index of an optional operand that is left out.
const NO_TENSOR: i32 = -1;
