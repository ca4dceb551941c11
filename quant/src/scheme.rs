//! How one node computes, and why it may differ from what the mode asks for.

use crate::weights::{Grouping, WeightFormat};
use crate::{IntType, Range};
use std::fmt;
use tflc_ir::contract::{LimitKind, Site, misreads_least_int4};
use tflc_ir::{Graph, Node};

/// How a node computes, and how its weights are stored if it has any.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Scheme {
    #[default]
    Float,
    /// Float arithmetic on constants that are stored as float16.
    Fp16,
    /// Float arithmetic on weights that are stored as integers.
    WeightOnly(WeightFormat),
    /// Dynamic-range quantization: the kernel quantizes its float input on every run.
    Dynamic(WeightFormat),
    /// Static quantization: integer operands and results.
    Integer(IntType, WeightFormat),
}

impl Scheme {
    pub const INT8: Self = Self::Integer(IntType::Int8, WeightFormat::INT8);
    pub const INT16: Self = Self::Integer(IntType::Int16, WeightFormat::INT8);

    /// The type of the activations, unless they are float.
    pub fn int(self) -> Option<IntType> {
        match self {
            Self::Integer(int, _) => Some(int),
            _ => None,
        }
    }

    /// The format of the weights, unless they are float.
    pub fn weights(self) -> Option<WeightFormat> {
        match self {
            Self::Float | Self::Fp16 => None,
            Self::WeightOnly(format) | Self::Dynamic(format) | Self::Integer(_, format) => {
                Some(format)
            }
        }
    }

    /// The quantized values that the kernel accepts as this node's weights.
    ///
    /// Four-bit weights gain from the value -8, which most kernels accept.
    pub(crate) fn weight_range(self, graph: &Graph, node: &Node) -> Range {
        let format = self.weights().unwrap_or(WeightFormat::INT8);
        let is_blockwise = matches!(format.grouping, Grouping::Block(_));
        let misreads_minus_8 = matches!(self, Self::Dynamic(_))
            && !is_blockwise
            && misreads_least_int4(Site { graph, node });
        let greatest = format.max_value();
        if format.bits == 4 && !misreads_minus_8 {
            Range::new(-8.0, greatest)
        } else {
            Range::around_zero(greatest)
        }
    }

    /// The same arithmetic on another format of weights.
    pub fn with_weights(self, format: WeightFormat) -> Self {
        match self {
            Self::Float | Self::Fp16 => self,
            Self::WeightOnly(_) => Self::WeightOnly(format),
            Self::Dynamic(_) => Self::Dynamic(format),
            Self::Integer(int, _) => Self::Integer(int, format),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match *self {
            Self::Float => "float32",
            Self::Fp16 => "fp16",
            Self::WeightOnly(_) => "weight-only",
            Self::Dynamic(_) => "dynamic",
            Self::Integer(int, _) => int.dtype().name(),
        })?;
        if let Some(WeightFormat { bits: 4, .. }) = self.weights() {
            f.write_str(" with int4 weights")?;
        }
        Ok(())
    }
}

/// Why a node's scheme is not the mode's. It prints as a clause that follows "because".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    Rule,
    Raised,
    NoKernel,
    FewWeights,
    BeyondFloat16,
    QatPrecision,
    AsInSource,
    UnsupportedBlocks,
    NoRange,
    Estimated,
    Infinite,
    NearZero,
    SmallResults,
    LargeIntegers,
    NegativeDivisor,
    FeedsFloat,
    BetweenFloats,
    Cancellation,
    UnevenParts,
    LongSoftmax,
    LongSum,
    ResizeDrift,
    RowScales,
    Transformer,
    Recurrent,
    State,
    OtherLengths,
    ErasedOutput,
    Coordinates,
    Magnified,
    Sensitive,
    FasterInFloat,
    Dithered,
    Search,
    Pooled,
    Rotation,
    Tied,
}

impl From<LimitKind> for Reason {
    fn from(kind: LimitKind) -> Self {
        match kind {
            LimitKind::SoftmaxAborts | LimitKind::SoftmaxTail => Self::LongSoftmax,
            LimitKind::LongSum => Self::LongSum,
            LimitKind::ResizeDrift => Self::ResizeDrift,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Rule => "a rule of the recipe says so",
            Self::Raised => "lower precision there costs an output too much accuracy",
            Self::NoKernel => "the target has no kernel for this mode",
            Self::FewWeights => "it has so few weights that quantizing them would save little",
            Self::BeyondFloat16 => "its weights lie outside the range of float16",
            Self::QatPrecision => "quantization-aware training (QAT) gave it more than 8 bits",
            Self::AsInSource => "the source model computes it that way",
            Self::UnsupportedBlocks => {
                "the blockwise kernel takes only 4-bit weights without zero points or negative scales"
            }
            Self::NoRange => "it has no range: QAT gave none, and no calibration sample reached it",
            Self::Estimated => "its range is a worst-case estimate, which is too large for 8 bits",
            Self::NearZero => "a logarithm, root or division magnifies rounding errors near zero",
            Self::SmallResults => "its results are too small for the 8-bit kernel's fixed scale",
            Self::LargeIntegers => "it casts integers that do not fit in 16 bits",
            Self::Infinite => "infinite values pass through it",
            Self::NegativeDivisor => {
                "its divisor can be negative, and quantized division needs a positive one"
            }
            Self::FeedsFloat => {
                "it feeds a float operator or a comparison, which needs unrounded input"
            }
            Self::BetweenFloats => "it only moves data between float operators",
            Self::Cancellation => {
                "it standardizes an input whose offset or spread is too large for one scale"
            }
            Self::UnevenParts => {
                "one scale would round the smaller parts of a concatenation to zero"
            }
            Self::LongSoftmax => {
                "the integer kernels can be inexact or abort on rows of over 512 elements"
            }
            Self::LongSum => "the integer kernel's sum can overflow",
            Self::ResizeDrift => {
                "the integer kernel can shift the image, as it rounds the ratio of the sizes"
            }
            Self::Transformer => {
                "a transformer's normalizations, attention and residual connections lose too \
                 much accuracy in 8 bits"
            }
            Self::Recurrent => "8-bit rounding errors would build up over a recurrent loop",
            Self::State => {
                "it updates recurrent state, in which 8-bit rounding errors would build up"
            }
            Self::OtherLengths => {
                "its range has to cover other input lengths, which makes an 8-bit scale too coarse"
            }
            Self::ErasedOutput => {
                "one scale would round away the small values or small variations of an output"
            }
            Self::Coordinates => {
                "it computes coordinates, indices or phases, which need a fine scale"
            }
            Self::Magnified => {
                "a clip, a difference or a softmax depends on a small part of its range"
            }
            Self::Sensitive => {
                "4-bit weights would lose the most accuracy here for the bytes that they save"
            }
            Self::FasterInFloat => "LiteRT runs it faster so, even with the conversions",
            Self::Dithered => {
                "the mean of several dithered runs is precise enough, and faster than 16x8"
            }
            Self::Search => "rounding would change which candidates a search keeps",
            Self::Pooled => "the last layer needs more than 8 bits of what it averages",
            Self::Rotation => "it spreads outliers over the channels before they are rounded",
            Self::Tied => "an embedding table and the layer that shares it are stored once",
            Self::RowScales => {
                "an embedding table can have a scale for each row only if its result is float"
            }
        })
    }
}
