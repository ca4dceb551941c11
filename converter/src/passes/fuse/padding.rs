//! Folds a PAD before a convolution or a max pool into that operator's SAME padding.

use tflc_ir::op::{Activation, Padding};
use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

use crate::rewrite::matching::{constant_ints, is_float, produced_by, splat_value};
use crate::rewrite::{OrSkip, Patch, Skip, require, require_else};

/// A PAD before a VALID window becomes SAME padding, if that puts the windows in the same places.
pub fn absorb_pad(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let Some(&[x, paddings]) = produced_by(graph, root.inputs[0], Op::Pad) else {
        return Err(Skip::NoMatch);
    };
    let amounts = constant_ints(graph, paddings).or_skip()?;
    let window = Window::of(graph, root).or_skip()?;
    require(window.padding == Padding::Valid)?;
    let [0, 0, top, bottom, left, right, 0, 0] = amounts[..] else {
        return Err(Skip::Because("the pad before it adds images or channels"));
    };
    let height = graph.shape(x).size(1);
    let width = graph.shape(x).size(2);
    require_else(
        window.is_same_padding(0, height, top as usize, bottom as usize)
            && window.is_same_padding(1, width, left as usize, right as usize),
        "the pad before it is not what SAME adds",
    )?;

    let mut op = root.op.clone();
    match &mut op {
        Op::Conv2d(conv) | Op::DepthwiseConv2d(conv) => conv.padding = Padding::Same,
        // A SAME pool ignores the padding. That equals zeros there only if no input is negative.
        Op::MaxPool(pool) if lower_bound(graph, x) >= Some(0.0) => pool.padding = Padding::Same,
        _ => {
            return Err(Skip::Because(
                "the padded zeros could be a window's maximum",
            ));
        }
    }
    Ok(Patch::copy(root).with_op(op).with_operand(0, x))
}

/// A max pool's padding of minus infinity is raised to the least value that its input can have.
///
/// After a ReLU that gives a PAD, which XNNPACK takes, and it keeps a quantized input on its scale.
pub fn raise_pool_padding(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    let pad = graph.producer(root.inputs[0]).or_skip()?;
    let (Op::PadV2, &[x, paddings, fill]) = (&pad.op, &pad.inputs[..]) else {
        return Err(Skip::NoMatch);
    };
    let least = lower_bound(graph, x).or_skip()?;
    require(splat_value(graph, fill).or_skip()? < f64::from(least))?;

    // Every window has to hold an element of the input.
    let window = Window::of(graph, root).or_skip()?;
    let [height, width] = window.span;
    let [0, 0, top, bottom, left, right, 0, 0] = constant_ints(graph, paddings).or_skip()?[..]
    else {
        return Err(Skip::NoMatch);
    };
    require(top.max(bottom) < height as i64 && left.max(right) < width as i64)?;
    require(window.padding == Padding::Valid)?;

    let padded = if least == 0.0 {
        Patch::apply(Op::Pad, [x, paddings])
    } else {
        Patch::copy(pad).with_operand(2, Tensor::scalar(least))
    };
    Ok(Patch::copy(root).with_operand(0, padded.named_as(pad)))
}

/// A sliding window. The pairs are `[height, width]`.
struct Window {
    padding: Padding,
    /// The size of the kernel after dilation.
    span: [usize; 2],
    stride: [usize; 2],
}

impl Window {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        match node.op {
            Op::MaxPool(pool) => Some(Self {
                padding: pool.padding,
                span: pool.window,
                stride: pool.stride,
            }),
            Op::Conv2d(conv) | Op::DepthwiseConv2d(conv) => {
                let kernel = graph.shape(node.inputs[1]);
                let height = Padding::span(kernel.size(1)?, conv.dilation[0]);
                let width = Padding::span(kernel.size(2)?, conv.dilation[1]);
                Some(Self {
                    padding: conv.padding,
                    span: [height, width],
                    stride: conv.stride,
                })
            }
            _ => None,
        }
    }

    /// Whether padding one spatial axis by `before` and `after` gives the windows that SAME gives.
    fn is_same_padding(
        &self,
        axis: usize,
        size: Option<usize>,
        before: usize,
        after: usize,
    ) -> bool {
        let span = self.span[axis];
        let stride = self.stride[axis];
        let size = match size {
            Some(size) => size,
            // With a stride of 1, SAME pads every size alike, so any can stand for a dynamic one.
            None if stride == 1 => span,
            None => return false,
        };
        let [same_before, _] = Padding::Same.amounts(size, span, stride);
        let output_size = Padding::Valid.output_size(size + before + after, span, stride);
        before == same_before && output_size == Padding::Same.output_size(size, span, stride)
    }
}

/// The least element that `value` can have, if a ReLU or a FakeQuant says so.
fn lower_bound(graph: &Graph, mut value: ValueId) -> Option<f32> {
    // The bound keeps a long chain of operators from costing quadratic time.
    const MAX_CHAIN: usize = 8;
    for _ in 0..MAX_CHAIN {
        let producer = graph.producer(value)?;
        let op = &producer.op;
        if let Activation::Relu | Activation::Relu6 = op.as_activation().unwrap_or(op.activation())
        {
            return Some(0.0);
        }
        value = match op {
            Op::FakeQuant(params) if params.scales.len() == 1 => return Some(params.bounds(0).0),
            Op::Reshape | Op::Transpose | Op::MaxPool(_) => producer.inputs[0],
            _ => return None,
        };
    }
    None
}
