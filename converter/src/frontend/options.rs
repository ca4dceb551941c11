//! The user's choice of which part of a model to convert, and in which form.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use tflc_ir::contract::Target;
use tflc_ir::{Dim, Shape};

use super::ImportError;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImportOptions {
    /// Where the graph is cut. The other placeholders in use become inputs too, after these.
    pub inputs: Vec<InputSpec>,
    /// The size of each input's first dimension, where that is dynamic.
    pub batch: Option<NonZeroUsize>,
    pub layout: Layout,
    /// Nodes, tensors or signature keys. Default: the signature's outputs, or the graph's results.
    pub outputs: Vec<String>,
    /// Tensors that are pinned to a number, a boolean or a string, or to nested lists of those.
    pub constants: Vec<(String, serde_json::Value)>,
    /// The keys of the signatures to convert. Default: every serving signature.
    pub signatures: Vec<String>,
    /// Picks a SavedModel's MetaGraph. Default: the only one, or the one tagged `serve`.
    pub tags: Vec<String>,
    /// Holds the variables' values. Default: the SavedModel's own, or the one beside the MetaGraph.
    pub checkpoint: Option<PathBuf>,
    /// Microcontroller targets get one signature, a static batch size and fused LSTMs.
    pub target: Target,
    /// Leaves LSTMs as the loops that the source model has.
    pub keep_lstm_loops: bool,
    /// Writes LSTMs as the fused operator for LiteRT too.
    pub fuse_lstm: bool,
    /// Writes operators that have no builtin form as custom operators.
    pub allow_custom_ops: bool,
    /// Writes TensorFlow's own operators that have no builtin form as Flex operators.
    pub allow_flex_ops: bool,
    /// Keeps `TFLite_Detection_PostProcess`, the one custom operator that the interpreter runs.
    pub allow_detection: bool,
    pub tflite_form: TfliteForm,
}

/// How much of a `.tflite` file is rewritten when it is imported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TfliteForm {
    /// Nothing is, so that the module describes the file.
    #[default]
    AsStored,
    /// MediaPipe's custom operators become builtins, which the interpreter runs.
    Runnable,
    /// The module also goes through the passes that follow every other front end.
    Optimized {
        /// Whether float16 weights stay behind their DEQUANTIZE, where no pass can change them.
        keep_float16: bool,
    },
}

/// Where the converted model's image-like inputs and outputs have their channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// Where the source model has them.
    #[default]
    Keep,
    /// Last, in sequences and volumes too.
    Nhwc,
}

impl Layout {
    /// The names that the command line takes.
    pub const NAMES: &[&str] = &["keep", "nhwc"];
}

impl FromStr for Layout {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "keep" => Ok(Self::Keep),
            "nhwc" => Ok(Self::Nhwc),
            _ => Err(format!("`{name}` is not a layout; give keep or nhwc")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputSpec {
    /// A node, a tensor such as `node:1`, or a signature key.
    pub name: String,
    /// A size of `None` is a dynamic dimension. Default: the shape that the graph has there.
    pub shape: Option<Vec<Option<usize>>>,
}

impl InputSpec {
    pub(crate) fn requested_shape(&self) -> Option<Shape> {
        let sizes = self.shape.as_ref()?;
        Some(
            sizes
                .iter()
                .map(|size| size.map_or(Dim::DYNAMIC, Dim::Known))
                .collect(),
        )
    }
}

/// Tells the user if `--batch` leaves an input with another static first dimension.
pub fn note_on_unused_batch(name: &str, shape: &Shape, batch: NonZeroUsize) -> Option<String> {
    let size = shape.size(0).filter(|&size| size != batch.get())?;
    Some(format!(
        "--batch does not change `{name}`, whose first dimension is fixed at {size}"
    ))
}

/// Refuses several signatures for a microcontroller runtime, which runs only a file's first graph.
pub fn ensure_one_entry(options: &ImportOptions) -> Result<(), ImportError> {
    if !options.target.is_microcontroller() || options.signatures.len() <= 1 {
        return Ok(());
    }
    let cause = format!(
        "{} runs only one signature of a file",
        options.target.title()
    );
    Err(ImportError::invalid(cause)
        .with_help("give one --signature, and convert each to a file of its own"))
}
