//! Lowers the operators of quantized models, so that the result keeps their scales.
//!
//! ONNX passes plain integers along its edges, and each operator is told their scales. The IR wants
//! floats, with a `FakeQuant` wherever a tensor is to be quantized. So each tensor is built as ONNX
//! defines it, and may have a [`Meaning`] too: the same tensor in the form that the quantizer
//! takes. An operator that can use the meaning does, which leaves the integers as dead code.
//!
//! | Module | Lowers |
//! |---|---|
//! | `params`, `qdq` | QuantizeLinear and DequantizeLinear |
//! | `qoperator` | QLinearConv and its kin |
//! | `dynamic` | Layers that quantize their input at run time |
//! | `blocks` | Weights with a scale for each block |
//! | `passing` | The float operators that a meaning passes through |

mod blocks;
mod dynamic;
mod params;
pub(super) mod passing;
mod qdq;
mod qoperator;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

pub(super) use dynamic::lstm_weights;
use params::Affine;
use tflc_ir::ValueId;

use super::ops::Node;
use crate::builder::Result;
use crate::builder::expr::Val;

/// What a tensor stands for.
#[derive(Clone, Copy)]
enum Meaning {
    /// The integers of the fake-quantized `real`.
    Quantized { real: ValueId, affine: Affine },
    /// Dequantized weights. A layer takes `marked`, which is the same behind a FakeQuant.
    Weights { marked: ValueId },
    /// The integers that DynamicQuantizeLinear has made of `real`.
    Dynamic {
        real: ValueId,
        scale: ValueId,
        zero_point: ValueId,
    },
    /// The sums of a layer on such integers. Times `scale`, they are `real`.
    Sums { real: ValueId, scale: ValueId },
}

/// The meanings of the tensors of one graph or function.
#[derive(Default)]
pub struct Meanings {
    by_tensor: RefCell<HashMap<ValueId, Meaning>>,
    /// Whether any activation has been fake-quantized. Until then, integers can be had exactly.
    has_marks: Cell<bool>,
}

impl Meanings {
    fn of(&self, tensor: ValueId) -> Option<Meaning> {
        self.by_tensor.borrow().get(&tensor).copied()
    }

    fn set(&self, tensor: ValueId, meaning: Meaning) {
        self.by_tensor.borrow_mut().insert(tensor, meaning);
    }
}

/// The node that is being lowered, and what is known of the tensors around it.
#[derive(Clone, Copy)]
pub struct Quantized<'a, 'm> {
    pub node: Node<'a>,
    pub meanings: &'m Meanings,
    /// The ONNX type of operand 2, where QuantizeLinear has its zero point, if that is stored.
    pub zero_point_type: Option<i32>,
}

pub type Lowering = for<'a, 'm> fn(Quantized<'a, 'm>) -> Result<Vec<Val<'a>>>;

/// The operators, separated by spaces, and their lowerings.
const TABLE: &[(&str, Lowering)] = &[
    ("QuantizeLinear com.microsoft.QuantizeLinear", qdq::quantize),
    (
        "DequantizeLinear com.microsoft.DequantizeLinear",
        qdq::dequantize,
    ),
    (qoperator::OPERATORS, qoperator::lower),
    ("DynamicQuantizeLinear", dynamic::quantize),
    ("ConvInteger MatMulInteger", dynamic::integer_layer),
    ("com.microsoft.DynamicQuantizeMatMul", dynamic::fused_matmul),
    (
        "com.microsoft.MatMulIntegerToFloat",
        dynamic::matmul_to_float,
    ),
    ("com.microsoft.MatMulNBits", blocks::matmul),
];

pub fn lookup(op: &str) -> Option<Lowering> {
    let mut rows = TABLE.iter();
    let row = rows.find(|(names, _)| names.split_whitespace().any(|name| name == op))?;
    Some(row.1)
}
