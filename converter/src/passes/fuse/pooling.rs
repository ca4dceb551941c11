//! Recognizes an average pool that is written as a sum over each window, and a division.

use tflc_ir::op::{Activation, Conv, Padding, Pool};
use tflc_ir::shape::product;
use tflc_ir::{Dim, Graph, Node, Op, ValueId};

use crate::rewrite::matching::{is_float, keeps_shape, single_use_producer, splat_value};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// A depthwise convolution with ones, divided by the number of elements that each of its windows
/// covers, becomes AVERAGE_POOL_2D. For other ranks than 4, a reshape lies between the two.
pub fn average_pool(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::DIV && is_float(graph, root))?;
    let producer = single_use_producer(graph, root.inputs[0]).or_skip()?;
    let mut sum = producer;
    if producer.op == Op::Reshape {
        sum = single_use_producer(graph, producer.inputs[0]).or_skip()?;
    }
    let pool = as_sum_pool(graph, sum).or_skip()?;
    require(keeps_shape(graph, root.inputs[0], root.inputs[1]))?;
    require(divides_by_counts(graph, root, sum, pool) == Some(true))?;

    let average = Patch::apply(Op::AveragePool(pool), [sum.inputs[0]]);
    if producer.op == Op::Reshape {
        return Ok(Patch::copy(producer).with_operand(0, average));
    }
    Ok(average)
}

/// The windows of a node that only sums the elements in them, for each channel.
fn as_sum_pool(graph: &Graph, node: &Node) -> Option<Pool> {
    let Op::DepthwiseConv2d(conv) = node.op else {
        return None;
    };
    let [_, height, width, channels] = graph.shape(node.inputs[1]).sizes()?[..] else {
        return None;
    };
    let is_sum = conv == Conv::new(conv.padding, conv.stride)
        && graph.shape(node.inputs[0]).size(3) == Some(channels)
        && splat_value(graph, node.inputs[1]) == Some(1.0)
        && splat_value(graph, node.input(2)?) == Some(0.0);
    is_sum.then_some(Pool {
        padding: conv.padding,
        window: [height, width],
        stride: conv.stride,
        activation: Activation::None,
    })
}

/// Whether the divisor of `division` is the number of terms in each result of `sum`.
fn divides_by_counts(graph: &Graph, division: &Node, sum: &Node, pool: Pool) -> Option<bool> {
    let divisors = graph.constant(division.inputs[1])?;
    if pool.padding == Padding::Valid {
        return Some(divisors.uniform()? == (pool.window[0] * pool.window[1]) as f64);
    }
    // The divisors have to vary along just those axes that lie between the batch and the channels.
    let [_, spatial @ .., channels] = graph.shape(division.inputs[0]).dims()? else {
        return None;
    };
    let result_shape = graph.shape(sum.outputs[0]);
    let pixels = result_shape.size(1)? * result_shape.size(2)?;
    if channels.known()? != result_shape.size(3)?
        || divisors.len() != pixels
        || product(spatial) != Dim::Known(pixels)
        || !varies_along(graph, division.inputs[1], spatial)
    {
        return Some(false);
    }
    let rows = covered_counts(graph, sum.inputs[0], pool, 0)?;
    let columns = covered_counts(graph, sum.inputs[0], pool, 1)?;
    let counts = rows
        .iter()
        .flat_map(|row| columns.iter().map(move |column| (row * column) as f64));
    Some(counts.eq(divisors.to_f64s().ok()?))
}

/// Whether a constant's last axis has size 1, and those before it are the last of `spatial`.
fn varies_along(graph: &Graph, constant: ValueId, spatial: &[Dim]) -> bool {
    let Some([leading @ .., Dim::Known(1)]) = graph.shape(constant).dims() else {
        return false;
    };
    let ones = leading.iter().take_while(|dim| dim.is_one()).count();
    spatial.ends_with(&leading[ones..])
}

/// How many elements of `x` each window covers along a spatial axis.
fn covered_counts(graph: &Graph, x: ValueId, pool: Pool, axis: usize) -> Option<Vec<usize>> {
    let size = graph.shape(x).size(axis as i64 + 1)?;
    let window = pool.window[axis];
    let stride = pool.stride[axis];
    let [before, _] = pool.padding.amounts(size, window, stride);
    let mut counts = Vec::new();
    for position in 0..pool.padding.output_size(size, window, stride) {
        let start = position * stride;
        let end = (start + window).min(before + size);
        counts.push(end.saturating_sub(start.max(before)));
    }
    Some(counts)
}
