//! The one error type of the API, and the kind that each internal error is given.

use std::fmt::Display;
use std::io;
use std::path::Path;

use tflc_analysis::compare::CompareError;
use tflc_converter::import::ImportError;
use tflc_quant::QuantError;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Programs match on its [`kind`](Self::kind).
///
/// Its text is the command line's message: the cause, and then any advice on `help:` lines.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What has to change for the call to succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a recipe is wrong, or contradicts another.
    Usage,
    /// The model is damaged, or cannot be converted or run as asked.
    Model,
    /// The samples are damaged, or do not match the model's inputs.
    Data,
    /// A file could not be read or written.
    Io,
    /// The progress callback asked to stop.
    Cancelled,
    /// The quantized model is below the minimum SQNR, or `mixed` found none that meets its goal.
    GoalMissed,
}

impl ErrorKind {
    /// The kind in snake case, which is the value of `tflc.Error.kind` in Python.
    pub fn name(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::Model => "model",
            Self::Data => "data",
            Self::Io => "io",
            Self::Cancelled => "cancelled",
            Self::GoalMissed => "goal_missed",
        }
    }
}

impl Error {
    /// An error of this kind, with this text.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    /// What has to change for the call to succeed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// An error of the kind [`ErrorKind::Usage`].
    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn model(message: impl Display) -> Self {
        Self::new(ErrorKind::Model, message)
    }

    pub(crate) fn data(message: impl Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub(crate) fn io(message: impl Display) -> Self {
        Self::new(ErrorKind::Io, message)
    }

    pub(crate) fn reading(path: &Path, cause: io::Error) -> Self {
        Self::io(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn writing(path: &Path, cause: io::Error) -> Self {
        Self::io(format!("cannot write {}: {cause}", path.display()))
    }

    /// Starts the message with the file or the sample that it is about.
    pub fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }

    /// Adds a `help:` line.
    pub fn help(self, advice: impl Display) -> Self {
        Self::new(self.kind, format!("{}\nhelp: {advice}", self.message))
    }

    /// Changes the text, and keeps the kind.
    pub(crate) fn map_message(self, change: impl FnOnce(&str) -> String) -> Self {
        Self::new(self.kind, change(&self.message))
    }
}

impl From<tflc_runtime::Error> for Error {
    fn from(error: tflc_runtime::Error) -> Self {
        match error {
            // The interpreter boxes the errors of the sample source, which are usually our own.
            tflc_runtime::Error::Sample(cause) => match cause.downcast::<Self>() {
                Ok(original) => *original,
                Err(other) => Self::data(other),
            },
            error => Self::model(error),
        }
    }
}

impl From<QuantError> for Error {
    fn from(error: QuantError) -> Self {
        use QuantError::*;
        let kind = match error {
            Runtime(cause) => return cause.into(),
            Cancelled => ErrorKind::Cancelled,
            GoalMissed(_) | Ruined(_) => ErrorKind::GoalMissed,
            NoSamples | Unsampled(_) | BadStatistics(_) | OtherModel | OtherSignatures => {
                ErrorKind::Data
            }
            MixedNeedsGoal
            | SizeNeedsMixed
            | Int16OnGpu
            | MixedNeedsSamples
            | FloorNeedsSamples
            | MethodCannotRun { .. }
            | NeedsCalibration(_)
            | IoNeedsIntegers(_)
            | UnmatchedRules(_)
            | InvalidRule(_) => ErrorKind::Usage,
            _ => ErrorKind::Model,
        };
        Self::new(kind, error)
    }
}

impl From<tflc_converter::Error> for Error {
    fn from(error: tflc_converter::Error) -> Self {
        match error {
            tflc_converter::Error::Quantize(cause) => cause.into(),
            tflc_converter::Error::Import(ImportError::Io { .. }) => Self::io(error),
            tflc_converter::Error::Options(_) => Self::usage(error),
            _ => Self::model(error),
        }
    }
}

impl From<ImportError> for Error {
    fn from(error: ImportError) -> Self {
        tflc_converter::Error::from(error).into()
    }
}

impl From<CompareError> for Error {
    fn from(error: CompareError) -> Self {
        match error {
            CompareError::Runtime(cause) => cause.into(),
            CompareError::Cancelled => Self::new(ErrorKind::Cancelled, error),
            CompareError::NoSamples => Self::data(error),
            CompareError::Interface(_) => Self::model(error).help(
                "give the reference the --input-node, --output-node and --constant of the \
                 conversion",
            ),
            CompareError::Candidate { .. } => Self::model(format!("the model {error}")),
            error => Self::model(error),
        }
    }
}
