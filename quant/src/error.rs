//! Why a model could not be quantized.

use crate::signatures::Unsampled;
use crate::{IoType, Mode};
use tflc_ir::Node;

/// How many items of a list a message spells out.
const SHOWN: usize = 20;

/// The text is the whole message for the user, with its `help:` lines.
#[derive(Debug, thiserror::Error)]
pub enum QuantError {
    #[error(
        "--quantize {0} needs the ranges of the activations, and the model has none from \
         quantization-aware training (QAT)\n\
         help: give typical inputs with --calibration, or use --quantize dynamic, which needs none"
    )]
    NeedsCalibration(Mode),
    #[error("there are no calibration samples")]
    NoSamples,
    #[error(
        "the signature `{}` has no calibration samples, so it cannot compute in integers\nhelp: {}",
        .0.key,
        .0.advice
    )]
    Unsampled(Unsampled),
    #[error(
        "{0} inputs or outputs need integer activations, and this conversion has none\n\
         help: add --quantize int8, uint8, int16x8 or int4 with --calibration, or keep float32"
    )]
    IoNeedsIntegers(IoType),
    #[error(
        "`{name}` cannot be {wanted}, because its range is unknown\n\
         help: give --calibration data that reaches it, or a `range` for it in a recipe"
    )]
    IoWithoutRange { name: String, wanted: IoType },
    #[error(
        "the model is quantized already: `{0}` computes with integer weights or activations\n\
         help: quantize the float model that it was made from, or leave out --quantize"
    )]
    AlreadyQuantized(String),
    #[error(
        "`{name}` ({op}) has NaN or infinite weights, which no integer can stand for\n\
         help: training has probably diverged, so export an earlier checkpoint"
    )]
    NonFiniteWeights { name: String, op: String },
    #[error(
        "some rules match no layer:{}\n\
         help: `tflc inspect MODEL --ir` shows each layer's names; `*` stands for any text",
        list(.0)
    )]
    UnmatchedRules(Vec<String>),
    #[error("the recipe is not valid: {0}")]
    InvalidRule(String),
    #[error(
        "--integer-only was asked for, but these operators compute in float:{}\n\
         help: cut them off with --input-node or --output-node, or leave out --integer-only",
        list(.0)
    )]
    FloatOperators(Vec<String>),
    #[error("{0}")]
    BadStatistics(String),
    #[error(
        "the statistics are those of another model\n\
         help: run `tflc calibrate` on this model, with the same inputs, outputs and constants"
    )]
    OtherModel,
    #[error(
        "the statistics are those of another signature\n\
         help: run `tflc calibrate` with samples for the signatures that are converted"
    )]
    OtherSignatures,
    #[error("calibration failed on sample {sample}: {cause}")]
    Calibration {
        sample: usize,
        cause: tflc_runtime::Error,
    },
    #[error("--quantize mixed needs a goal\nhelp: give --min-sqnr DB or --max-size BYTES")]
    MixedNeedsGoal,
    #[error(
        "--max-size is a goal for --quantize mixed\n\
         help: give --quantize mixed, or test the finished file with `tflc check --max-size`"
    )]
    SizeNeedsMixed,
    #[error(
        "LiteRT's GPU delegate has no layers with int16 activations\n\
         help: give --quantize dynamic, whose file is as small, or --quantize fp16"
    )]
    Int16OnGpu,
    #[error(
        "--min-sqnr needs samples to measure the model on\n\
         help: give typical inputs with --calibration, or leave out --min-sqnr"
    )]
    FloorNeedsSamples,
    #[error(
        "the recipe asks for the method `{method}`, which cannot run because {cause}\n\
         help: take it out of the recipe's [methods]"
    )]
    MethodCannotRun {
        method: &'static str,
        cause: &'static str,
    },
    /// The model is below the minimum accuracy. The text has the cause and the remedy.
    #[error("{0}")]
    Ruined(String),
    #[error(
        "--quantize mixed measures each layer on samples\n\
         help: give typical inputs with --calibration"
    )]
    MixedNeedsSamples,
    #[error(
        "--quantize mixed cannot meet the goal; the nearest that it came is {0}\n\
         help: relax --min-sqnr or --max-size, or try --effort high"
    )]
    GoalMissed(String),
    #[error("cancelled")]
    Cancelled,
    #[error(transparent)]
    Runtime(#[from] tflc_runtime::Error),
    #[error(transparent)]
    Ir(#[from] tflc_ir::Error),
}

pub type Result<T, E = QuantError> = std::result::Result<T, E>;

impl QuantError {
    pub(crate) fn non_finite(node: &Node) -> Self {
        Self::NonFiniteWeights {
            name: node.origin.name().into(),
            op: node.op.name().into(),
        }
    }
}

/// The first items, each on an indented line of its own.
fn list(items: &[String]) -> String {
    let mut text = String::new();
    for item in items.iter().take(SHOWN) {
        text += &format!("\n  {item}");
    }
    if items.len() > SHOWN {
        text += &format!("\n  and {} more", items.len() - SHOWN);
    }
    text
}
