//! Expands FakeQuant into float arithmetic, with the same steps as [`FakeQuantParams::apply`]:
//!
//! ```text
//! y = round(clamp(x, low, high) * (1 / scale)) * scale
//! ```

use tflc_ir::op::{Binary, FakeQuantParams, Ties, Unary};
use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

use crate::rewrite::{OrSkip, Patch, Skip};

pub fn fake_quant(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let Op::FakeQuant(params) = &root.op else {
        return Err(Skip::NoMatch);
    };
    let x = root.inputs[0];
    // Weights in blocks come from a quantized model, so they are rounded already.
    if params.block_size.is_some() {
        return Ok(x.into());
    }

    let mut lows = Vec::new();
    let mut highs = Vec::new();
    let mut inverse_scales = Vec::new();
    for (channel, &scale) in params.scales.iter().enumerate() {
        let (low, high) = params.bounds(channel);
        lows.push(low);
        highs.push(high);
        inverse_scales.push(if scale == 0.0 { 0.0 } else { 1.0 / scale });
    }

    let shape = channel_shape(graph, params, x).or_skip()?;
    let unrounded = Patch::from(x)
        .then(Binary::Maximum, constant(&shape, lows)?)
        .then(Binary::Minimum, constant(&shape, highs)?)
        .then(Op::MUL, constant(&shape, inverse_scales)?);
    let rounded = match params.ties {
        Ties::Up => {
            let shifted = unrounded.then(Op::ADD, Tensor::scalar(0.5_f32));
            Patch::apply(Unary::Floor, [shifted])
        }
        Ties::Even => Patch::apply(Unary::Round, [unrounded]),
    };
    Ok(rounded.then(Op::MUL, constant(&shape, params.scales.clone())?))
}

/// The shape in which one number for each channel broadcasts against `x`.
fn channel_shape(graph: &Graph, params: &FakeQuantParams, x: ValueId) -> Option<Vec<usize>> {
    let Some(axis) = params.axis else {
        return Some(Vec::new());
    };
    let mut shape = vec![1; graph.shape(x).rank()? - axis];
    shape[0] = params.scales.len();
    Some(shape)
}

fn constant(shape: &[usize], values: Vec<f32>) -> Result<Tensor, Skip> {
    Tensor::from_vec(shape, values).ok().or_skip()
}
