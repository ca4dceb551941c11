//! Why a conversion failed.

use tflc_quant::QuantError;

use crate::import::ImportError;

/// The text is the whole message for the user, with its `help:` lines.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Tflite(#[from] /*PENDING tflc_ir::tflite::ReadError PENDING*/ std::fmt::Error /*END*/),
    /// The options name something that a `.tflite` file does not have.
    #[error("{0}")]
    Options(String),
    /*PENDING #[error(transparent)]
    Target(#[from] crate::target::TargetError), PENDING*//*END*/
    #[error(transparent)]
    Quantize(#[from] QuantError),
}
