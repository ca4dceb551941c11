//! What all front ends share, whatever format they read: the user's options, the errors, and
//! small tools for files and names.

mod error;
mod family;
pub mod file;
pub mod literal;
pub mod names;
mod options;
pub mod protobuf;
mod source;

pub use error::{Blocker, ImportError};
pub(crate) use family::Family;
pub use options::{
    ImportOptions, InputSpec, Layout, TfliteForm, ensure_one_entry, note_on_unused_batch,
};
pub use source::{Imported, OperatorCounts, SourceModel, Translation, import};
