//! The shapes, options and constant operands that XNNPACK demands, whatever the type.

use super::{MAX_CONCAT_OPERANDS, MAX_RANK, MAX_SPLIT_RESULTS, Refusal, require};
use crate::contract::Site;
use crate::op::{Binary, Pool, Scales, SliceMasks};
use crate::{DType, Dim, Graph, Op, ValueId};

pub(super) fn check(site: Site) -> Result<(), Refusal> {
    if has_checked_shapes(site.op()) {
        require(site.rank() <= MAX_RANK, Refusal::Rank)?;
        for value in site.values() {
            let dims = site.graph.shape(value).dims().unwrap_or_default();
            require(!dims.contains(&Dim::Known(0)), Refusal::Empty)?;
        }
    }
    if let Scales::Weighted { weights, bias, .. } = site.op().facts().scales {
        check_layer(site, weights, bias)?;
    }
    match site.op() {
        Op::TransposeConv(_) => require_int32s(site, 0, "output sizes"),
        Op::Binary(Binary::Prelu, _) => require_weights(site, 1, "slopes"),
        Op::LeakyRelu { alpha } => require(alpha.is_normal(), Refusal::Form("a slope of 0")),
        Op::Softmax { beta } => require(*beta == 1.0, Refusal::Form("a beta other than 1")),
        Op::MaxPool(pool) | Op::AveragePool(pool) => check_pool(pool),
        Op::Reduce { .. } => {
            require_int32s(site, 1, "axes")?;
            require(site.data().shape.rank() != Some(0), SCALAR)
        }
        Op::Reshape => check_reshape(site),
        Op::Transpose => {
            require(site.constant(1).is_some(), Refusal::ComputedOperand("axes"))?;
            require(site.data().shape.rank() != Some(0), SCALAR)
        }
        Op::Concat { .. } => require(
            (2..=MAX_CONCAT_OPERANDS).contains(&site.node.inputs.len()),
            Refusal::Form("more than 5 parts, or only one"),
        ),
        Op::Split { count } => {
            require_int32s(site, 0, "axes")?;
            let counts = 2..=MAX_SPLIT_RESULTS;
            require(
                counts.contains(count),
                Refusal::Form("more than 4 parts, or only one"),
            )
        }
        Op::Slice => check_slice(site),
        Op::StridedSlice(masks) => check_strided_slice(site, masks),
        Op::Pad => require_int32s(site, 1, "paddings"),
        Op::ResizeBilinear(_) => require_int32s(site, 1, "sizes"),
        Op::SpaceToDepth { block } | Op::DepthToSpace { block } => {
            require(*block > 1, Refusal::Form("a block size of 1"))
        }
        Op::ReadVariable => {
            let rank = site.result().and_then(|result| result.shape.rank());
            require(rank.is_some_and(|rank| rank > 0), SCALAR)
        }
        _ => Ok(()),
    }
}

const SCALAR: Refusal = Refusal::Form("a scalar");

/// The delegate takes the other operators without a look at their ranks and sizes.
fn has_checked_shapes(op: &Op) -> bool {
    let is_unchecked = matches!(
        op,
        Op::Concat { .. }
            | Op::Split { .. }
            | Op::Slice
            | Op::StridedSlice(_)
            | Op::Reduce { .. }
            | Op::Softmax { .. }
            | Op::FullyConnected(_)
            | Op::BatchMatMul { .. }
            | Op::ReadVariable
            | Op::AssignVariable
    );
    !is_unchecked
}

/// Whether a value is a DEQUANTIZE of constants, which XNNPACK evaluates when it loads the model.
pub(super) fn is_unpacked_constant(graph: &Graph, value: ValueId) -> bool {
    let Some(producer) = graph.producer(value) else {
        return false;
    };
    if producer.op != Op::Dequantize {
        return false;
    }
    let stored = producer.inputs[0];
    graph.constant(stored).is_some() && matches!(graph.dtype(stored), DType::F16 | DType::I8)
}

fn check_layer(site: Site, weights: usize, bias: usize) -> Result<(), Refusal> {
    let is_dense = matches!(site.op(), Op::FullyConnected(_));
    if is_dense && site.input(weights).dtype == DType::F32 {
        return Ok(());
    }
    require_weights(site, weights, "weights")?;
    match site.node.input(bias) {
        Some(_) => require_weights(site, bias, "biases"),
        None => require(
            is_dense || matches!(site.op(), Op::TransposeConv(_)),
            Refusal::Form("a convolution without a bias"),
        ),
    }
}

fn require_weights(site: Site, operand: usize, what: &'static str) -> Result<(), Refusal> {
    let value = site.node.input(operand).unwrap_or(ValueId::ABSENT);
    let is_known = site.constant(operand).is_some() || is_unpacked_constant(site.graph, value);
    require(is_known, Refusal::ComputedOperand(what))
}

fn require_int32s(site: Site, operand: usize, what: &'static str) -> Result<(), Refusal> {
    let tensor = site.constant(operand);
    let tensor = tensor.ok_or(Refusal::ComputedOperand(what))?;
    require(!tensor.is_empty(), Refusal::Empty)?;
    require(tensor.dtype() == DType::I32, Refusal::Form("int64 indices"))
}

fn check_pool(pool: &Pool) -> Result<(), Refusal> {
    require(
        pool.stride[0] <= pool.window[0] && pool.stride[1] <= pool.window[1],
        Refusal::Form("a stride that is larger than the window"),
    )
}

fn check_reshape(site: Site) -> Result<(), Refusal> {
    require_int32s(site, 1, "sizes")?;
    require(
        site.ints(1).as_deref() != Some(&[-1]),
        Refusal::Form("the shape [-1]"),
    )
}

fn check_slice(site: Site) -> Result<(), Refusal> {
    let computed = Refusal::ComputedOperand("bounds");
    require(site.constant(1).is_some(), computed)?;
    let sizes = site.ints(2).ok_or(computed)?;
    require(
        sizes.iter().all(|&size| size > 0),
        Refusal::Form("a size of -1 or 0"),
    )
}

fn check_strided_slice(site: Site, masks: &SliceMasks) -> Result<(), Refusal> {
    require(
        masks.ellipsis == 0 && masks.new_axis == 0 && masks.shrink == 0,
        Refusal::Form("a slice that drops or adds axes"),
    )?;
    for operand in 1..=3 {
        require_int32s(site, operand, "bounds")?;
    }
    let strides = site.ints(3).unwrap_or_default();
    require(
        strides.iter().all(|&stride| stride == 1),
        Refusal::Form("a stride other than 1"),
    )?;
    require(
        site.data().shape.rank() == Some(strides.len()),
        Refusal::Form("bounds for only some of the axes"),
    )
}
