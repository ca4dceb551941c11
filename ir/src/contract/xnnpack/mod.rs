//! Which operators LiteRT hands to XNNPACK, and why it keeps the others for its own kernels.
//!
//! A declined operator still runs, but often several times slower. The conditions are those of
//! `tflite/delegates/xnnpack/xnnpack_delegate.cc`, and `testdata/oracle/test_xnnpack.py` compares
//! them with the real delegate. Where XNNPACK takes an operator and gets it wrong, see `rules/`.

mod forms;
mod placement;
mod types;

use std::fmt;

pub use placement::Placement;

use super::Site;
use crate::DType;

/// The highest rank of a tensor in XNNPACK.
pub(crate) const MAX_RANK: usize = 6;

/// The most operands of a CONCATENATION.
pub const MAX_CONCAT_OPERANDS: usize = 5;

/// The most results of a SPLIT.
pub const MAX_SPLIT_RESULTS: usize = 4;

/// The largest window for which XNNPACK has a depthwise kernel. For a larger one, it runs its
/// matrix kernel on each channel alone, which is about 15 times slower.
pub const MAX_DEPTHWISE_TAPS: usize = 25;

/// Why XNNPACK declines a node. It prints as a clause in which "it" is XNNPACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Operator,
    Type(DType),
    /// Integers that stand for themselves, or activations with several scales.
    Unquantized(DType),
    Weights,
    ComputedOperand(&'static str),
    Rank,
    Empty,
    Scales,
    /// Another option or shape, which the text names.
    Form(&'static str),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("it lacks the operator"),
            Self::Type(dtype) => write!(f, "it lacks the operator in {dtype}"),
            Self::Unquantized(dtype) => write!(f, "it takes {dtype} only with one scale"),
            Self::Weights => f.write_str("it does not take weights in this format"),
            Self::ComputedOperand(what) => write!(f, "it needs constant {what}"),
            Self::Rank => write!(f, "it takes at most {MAX_RANK} axes"),
            Self::Empty => f.write_str("it does not take empty tensors"),
            Self::Scales => f.write_str("the scales lie too far apart for it"),
            Self::Form(what) => write!(f, "it does not take {what}"),
        }
    }
}

/// Why XNNPACK declines a node, if it does. [`Placement`] adds what depends on other nodes.
pub fn refusal(site: Site) -> Option<Refusal> {
    let verdict = types::check(site).and_then(|()| forms::check(site));
    verdict.err()
}

/// Why XNNPACK would decline a float node if it computed in this type, at ordinary scales.
pub fn refusal_in_type(site: Site, dtype: DType) -> Option<Refusal> {
    let verdict = types::check_kernel(site.op(), dtype).and_then(|()| forms::check(site));
    verdict.err()
}

/// Whether XNNPACK fuses a float node into a lookup table, if it lies between a DEQUANTIZE from 8
/// bits and a QUANTIZE to 8 bits. The node must be a function of one value, element by element.
pub fn joins_lookup_table(site: Site) -> bool {
    super::rules::xnnpack::table_operand(site).is_some() && refusal(site).is_none()
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}
