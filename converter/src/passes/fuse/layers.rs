//! Folds biases, scales and activations into convolutions and dense layers.
//!
//! A batch norm is imported as a MUL and an ADD with constants, so it folds in two steps:
//!
//! ```text
//! layer(x, W, b) * s    becomes  layer(x, W * s, b * s)
//! layer(x, W, b) + c    becomes  layer(x, W, b + c)
//! ```

use tflc_ir::limits::MAX_FOLDED_GROWTH;
use tflc_ir::op::{Activation, Binary, Reduce, Scales};
use tflc_ir::{DType, Graph, Node, Op, Tensor, ValueId};

use super::rounding::rounds_when_added;
use crate::passes::canonicalize::qat_weights;
use crate::rewrite::matching::{
    all_floats, is_float, scalar_operand, single_use_producer, split_constant,
};
use crate::rewrite::{OrSkip, Patch, Skip, require, require_else};

const HAS_OTHER_USERS: &str = "the layer's result is also used elsewhere";

/// A batch norm shifts by a few standard deviations. Folding this much costs about six bits.
const MAX_FOLDED_SHIFT: f32 = 64.0;

/// A convolution or dense layer, with the positions of its operands.
struct Layer<'a> {
    node: &'a Node,
    data_operand: usize,
    weights_operand: usize,
    bias_operand: usize,
    /// The axis of the weights that runs over the output channels.
    channel_axis: usize,
}

impl<'a> Layer<'a> {
    fn of(node: &'a Node) -> Option<Self> {
        let Scales::Weighted {
            data,
            weights,
            channel_axis,
            bias,
        } = node.op.facts().scales
        else {
            return None;
        };
        Some(Self {
            node,
            data_operand: data,
            weights_operand: weights,
            bias_operand: bias,
            channel_axis,
        })
    }

    fn producing(graph: &'a Graph, value: ValueId) -> Option<Self> {
        Self::of(graph.producer(value)?)
    }

    fn weights(&self) -> ValueId {
        self.node.inputs[self.weights_operand]
    }

    fn has_activation(&self) -> bool {
        self.node.op.activation() != Activation::None
    }

    /// The weights with each output channel multiplied by its factor, or all by a single factor.
    fn scaled_weights(&self, graph: &Graph, factors: &[f32]) -> Result<Patch, Skip> {
        let weights = self.weights();
        // Integer weights cannot take up a float factor.
        require(graph.dtype(weights) == DType::F32)?;

        let shape = graph.shape(weights).sizes().or_skip()?;
        let bytes = shape.iter().product::<usize>() * size_of::<f32>();
        let other_users = graph.uses(weights).len().saturating_sub(1);
        require_else(
            other_users.saturating_mul(bytes) <= MAX_FOLDED_GROWTH,
            "many layers share the weights, and each would need a copy",
        )?;

        let mut factor_shape = vec![1; shape.len()];
        factor_shape[self.channel_axis] = factors.len();
        let factors = Tensor::from_vec(&factor_shape, factors.to_vec())
            .ok()
            .or_skip()?;
        match graph.constant(weights) {
            Some(_) => Ok(Patch::from(weights).then(Op::MUL, factors)),
            None => qat_weights::scale(graph, weights, self.channel_axis, factors),
        }
    }
}

/// The number that `constant` has for each channel of `value`, whose channels are its last axis.
fn per_channel_values(graph: &Graph, constant: ValueId, value: ValueId) -> Result<Vec<f32>, Skip> {
    let tensor = graph.constant(constant).or_skip()?;
    let rank = graph.shape(value).rank().or_skip()?;
    let channels = graph.shape(value).size(-1).or_skip()?;
    let length = tensor.shape().last().copied().unwrap_or(1);
    require_else(
        tensor.len() == length,
        "the constant varies along an axis other than the channels",
    )?;
    require_else(
        tensor.rank() <= rank && (length == 1 || length == channels),
        "the constant broadcasts the layer's result to a larger shape",
    )?;
    require_else(
        all_floats(tensor, f32::is_finite),
        "the constant is not finite",
    )?;

    let values = tensor.values::<f32>().ok().or_skip()?;
    Ok(values.iter().copied().cycle().take(channels).collect())
}

/// `layer(x) + c` and `layer(x) * c` become a layer with another bias and other weights.
pub fn fold_bias_or_scale(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    let operands = split_constant(graph, root).or_skip()?;
    let layer = Layer::producing(graph, operands.input).or_skip()?;
    require_else(graph.has_one_use(operands.input), HAS_OTHER_USERS)?;
    require_else(
        !layer.has_activation(),
        "the layer's activation comes first",
    )?;
    let values = per_channel_values(graph, operands.constant, operands.input)?;
    let bias = layer.node.input(layer.bias_operand);
    if let Some(bias) = bias {
        require_else(
            graph.constant(bias).is_some(),
            "the layer's bias is computed at run time",
        )?;
        require(graph.dtype(bias) == DType::F32)?;
    }

    let fused_op = layer
        .node
        .op
        .with_activation(root.op.activation())
        .or_skip()?;
    let mut fused = Patch::copy(layer.node).with_op(fused_op);
    let vector = Patch::from(Tensor::vector(values.clone()));
    if let Op::Binary(Binary::Add, _) = root.op {
        require_else(
            !rounds_when_added(graph, operands.constant),
            "the constant is so large that adding it rounds the result",
        )?;
        let new_bias = match bias {
            Some(bias) => vector.then(Op::ADD, bias),
            None => vector,
        };
        return Ok(fused.with_operand(layer.bias_operand, new_bias));
    }

    fused = fused.with_operand(layer.weights_operand, layer.scaled_weights(graph, &values)?);
    if let Some(bias) = bias {
        fused = fused.with_operand(layer.bias_operand, vector.then(Op::MUL, bias));
    }
    Ok(fused)
}

/// `layer(x * scalar)` becomes a layer with scaled weights.
///
/// Factors that differ between input channels stay outside. In the weights they would spread the
/// range of each output channel, which makes quantization less accurate.
pub fn fold_input_scale(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let layer = Layer::of(root).or_skip()?;
    let product = single_use_producer(graph, root.inputs[layer.data_operand]).or_skip()?;
    require(product.op == Op::MUL)?;
    let operands = split_constant(graph, product).or_skip()?;
    let factor = scalar_operand(graph, operands.constant, operands.input).or_skip()?;
    require((1e-9..1e9).contains(&factor.abs()))?;
    // QAT weights are left alone, since the product may have the only range for the layer's input.
    require(graph.constant(layer.weights()).is_some())?;

    let weights = layer.scaled_weights(graph, &[factor as f32])?;
    Ok(Patch::copy(root)
        .with_operand(layer.data_operand, operands.input)
        .with_operand(layer.weights_operand, weights))
}

/// `dense(x * s)` and `dense(x + c)` become a dense layer with other weights or another bias.
///
/// Unlike [`fold_input_scale`], this takes a number for each input channel. It is therefore only
/// for layers that stay in float.
pub fn fold_input_channels(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let layer = Layer::of(root).or_skip()?;
    let weights = layer.weights();
    require(graph.constant(weights).is_some() && graph.has_one_use(weights))?;
    require(graph.dtype(weights) == DType::F32)?;
    let affine = single_use_producer(graph, root.inputs[layer.data_operand]).or_skip()?;
    require(affine.op == Op::MUL || affine.op == Op::ADD)?;
    let operands = split_constant(graph, affine).or_skip()?;
    let values = per_channel_values(graph, operands.constant, operands.input)?;
    require(graph.shape(weights).size(1) == Some(values.len()))?;
    let row = Tensor::from_vec(&[1, values.len()], values)
        .ok()
        .or_skip()?;

    let folded = Patch::copy(root).with_operand(layer.data_operand, operands.input);
    if affine.op == Op::MUL {
        let scaled = Patch::from(weights).then(Op::MUL, row);
        return Ok(folded.with_operand(layer.weights_operand, scaled));
    }

    // W (x + c) + b = W x + (W c + b). With a large c, those two terms would cancel.
    require(all_floats(&row, |shift| shift.abs() <= MAX_FOLDED_SHIFT))?;
    let products = Patch::from(weights).then(Op::MUL, row);
    let sum = Op::Reduce {
        kind: Reduce::Sum,
        keep_dims: false,
    };
    let mut new_bias = products.then(sum, Tensor::vector(vec![1i32]));
    if let Some(bias) = root.input(layer.bias_operand) {
        require(graph.constant(bias).is_some())?;
        new_bias = new_bias.then(Op::ADD, bias);
    }
    Ok(folded.with_operand(layer.bias_operand, new_bias))
}

/// `activation(op(x))` becomes `op(x)` with a fused activation.
pub fn fuse_activation(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    let activation = root.op.as_activation().or_skip()?;
    let producer = graph.producer(root.inputs[0]).or_skip()?;
    let fused_op = producer.op.with_activation(activation).or_skip()?;
    require_else(
        producer.op.activation() == Activation::None,
        "the operator already has an activation",
    )?;
    require_else(
        graph.has_one_use(root.inputs[0]),
        "the value before the activation is also used",
    )?;
    Ok(Patch::copy(producer).with_op(fused_op))
}

/// `op(reshape(layer(x)))` becomes `reshape(op(layer(x)))`, so that the layer can absorb `op`.
///
/// `op` is a bias, a scale or an activation.
pub fn hoist_above_reshape(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(is_float(graph, root))?;
    let operands = match root.op {
        Op::Binary(..) => Some(split_constant(graph, root).or_skip()?),
        _ => None,
    };
    let reshaped = operands.map_or(root.inputs[0], |operands| operands.input);
    let reshape = graph.producer(reshaped).or_skip()?;
    require(reshape.op.is_reshape())?;
    let layer_result = reshape.inputs[0];
    let layer = Layer::producing(graph, layer_result).or_skip()?;
    require(!layer.has_activation())?;
    require_else(
        graph.has_one_use(reshaped) && graph.has_one_use(layer_result),
        HAS_OTHER_USERS,
    )?;

    let mut hoisted = Patch::apply(root.op.clone(), [layer_result]);
    if let Some(operands) = operands {
        let channels = graph.shape(layer_result).size(-1);
        let values = if graph.shape(reshaped).size(-1) == channels {
            per_channel_values(graph, operands.constant, reshaped)?
        } else {
            split_channel_values(graph, operands.constant, reshaped, channels)
                .or_skip_because("a reshape after the layer regroups its channels")?
        };
        hoisted = hoisted.with_operand(1, Tensor::vector(values));
    }
    Ok(Patch::copy(reshape).with_operand(0, hoisted.named_as(root)))
}

/// [`hoist_above_reshape`], only for a bias that has an axis for the heads of an attention layer.
///
/// This has to run before the layout is assigned, which may move the heads' transpose above it.
pub fn hoist_bias_of_heads(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    require(root.op == Op::ADD)?;
    let operands = split_constant(graph, root).or_skip()?;
    let bias = graph.shape(operands.constant);
    require(bias.elements() != bias.size(-1) && bias.rank() > Some(1))?;
    hoist_above_reshape(graph, root)
}

/// The elements of a constant whose axes are the last ones of `value`, if together those are the
/// layer's `channels`. The bias of an attention layer has one axis for the heads, and one in them.
fn split_channel_values(
    graph: &Graph,
    constant: ValueId,
    value: ValueId,
    channels: Option<usize>,
) -> Option<Vec<f32>> {
    let tensor = graph.constant(constant)?;
    let last_dims = graph.shape(constant).dims()?;
    if Some(tensor.len()) != channels || !graph.shape(value).dims()?.ends_with(last_dims) {
        return None;
    }
    Some(tensor.values::<f32>().ok()?.to_vec())
}
