//! Keeps the FakeQuant nodes of quantization-aware training (QAT) directly before their layers.
//!
//! Quantization expects QAT weights as `layer(x, fake_quant(constant))`. A transpose, reshape or
//! scaling that comes between the FakeQuant and the layer is therefore folded into the constant,
//! and the quantization parameters are changed to match.

use std::sync::Arc;

use tflc_ir::op::FakeQuantParams;
use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

use crate::rewrite::matching::permutation;
use crate::rewrite::{OrSkip, Patch, Skip, require, require_else};

/// A constant behind a FakeQuant node.
struct QatWeights<'a> {
    fake_quant: &'a Node,
    params: &'a FakeQuantParams,
    weights: &'a Tensor,
}

impl<'a> QatWeights<'a> {
    fn of(graph: &'a Graph, value: ValueId) -> Option<Self> {
        let fake_quant = graph.producer(value)?;
        let Op::FakeQuant(params) = &fake_quant.op else {
            return None;
        };
        // Blocks follow the order of the elements, so they stay directly before their layer.
        if params.block_size.is_some() {
            return None;
        }
        Some(Self {
            fake_quant,
            params,
            weights: graph.constant(fake_quant.inputs[0])?,
        })
    }

    /// Turns `root(fake_quant(weights))` into `fake_quant(root(weights))` with these parameters.
    fn swap_with(&self, root: &Node, params: FakeQuantParams) -> Patch {
        let weights = Patch::copy(root).with_operand(0, self.fake_quant.inputs[0]);
        Patch::apply(Op::FakeQuant(Arc::new(params)), [weights])
    }

    /// Per-channel parameters along `axis`, where each channel has those of the listed old channel.
    fn remap_channels(
        &self,
        axis: usize,
        old_channels: impl Iterator<Item = usize>,
    ) -> FakeQuantParams {
        let mut remapped = FakeQuantParams {
            scales: Vec::new(),
            zero_points: Vec::new(),
            axis: Some(axis),
            ..*self.params
        };
        for channel in old_channels {
            remapped.scales.push(self.params.scales[channel]);
            remapped.zero_points.push(self.params.zero_points[channel]);
        }
        remapped
    }
}

/// `transpose(fake_quant(weights))` becomes a FakeQuant of the transposed weights.
pub fn fold_transpose(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let qat = QatWeights::of(graph, root.inputs[0]).or_skip()?;
    let order = permutation(graph, root).or_skip()?;
    let mut params = qat.params.clone();
    if let Some(old_axis) = params.axis {
        params.axis = order.iter().position(|&axis| axis == old_axis);
    }
    Ok(qat.swap_with(root, params))
}

/// `reshape(fake_quant(weights))` becomes a FakeQuant of the reshaped weights.
pub fn fold_reshape(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let qat = QatWeights::of(graph, root.inputs[0]).or_skip()?;
    require(!qat.weights.is_empty())?;
    let Some(old_axis) = qat.params.axis else {
        return Ok(qat.swap_with(root, qat.params.clone()));
    };
    let old_stride = stride(qat.weights.shape(), old_axis);
    let channels = qat.params.scales.len();
    let sizes = graph.shape(root.outputs[0]).sizes().or_skip()?;

    for axis in (0..sizes.len()).rev() {
        // The new axis has to contain the old one, so that its index alone tells the old channel.
        let new_stride = stride(&sizes, axis);
        let contains_old_axis = old_stride.is_multiple_of(new_stride)
            && (new_stride * sizes[axis]).is_multiple_of(old_stride * channels);
        if contains_old_axis {
            let old_channels = (0..sizes[axis]).map(|i| i * new_stride / old_stride % channels);
            return Ok(qat.swap_with(root, qat.remap_channels(axis, old_channels)));
        }
    }
    Err(Skip::NoMatch)
}

/// How many elements apart two neighbours along `axis` are in row-major order.
fn stride(sizes: &[usize], axis: usize) -> usize {
    sizes[axis + 1..].iter().product()
}

/// QAT weights times one factor for each index along `axis`, as when a batch norm is folded.
///
/// The scales take up the factors, so the quantized values keep the magnitudes that were trained.
pub fn scale(graph: &Graph, value: ValueId, axis: usize, factors: Tensor) -> Result<Patch, Skip> {
    let qat = QatWeights::of(graph, value)
        .or_skip_because("the layer's weights are computed at run time")?;
    let old = qat.params;
    require_else(
        old.axis.is_none_or(|old_axis| old_axis == axis),
        "the QAT ranges of the weights run along another axis",
    )?;
    let evaluated = tflc_runtime::evaluate(&qat.fake_quant.op, &[Some(qat.weights)]);
    let rounded_weights = evaluated.ok().or_skip()?.pop().or_skip()?;

    // Per-tensor parameters are repeated for every channel.
    let old_channels = (0..factors.len()).map(|channel| channel % old.scales.len());
    let mut new = qat.remap_channels(axis, old_channels);
    for (channel, &factor) in factors.values::<f32>().ok().or_skip()?.iter().enumerate() {
        // A channel that becomes zero keeps its scale, since zero is exact at any scale.
        let scale = new.scales[channel] * factor.abs();
        if scale.is_normal() {
            new.scales[channel] = scale;
        }
        // A negative factor mirrors the range.
        if factor < 0.0 {
            new.zero_points[channel] = old.quant_min + old.quant_max - new.zero_points[channel];
        }
    }
    let scaled_weights = Patch::from(rounded_weights).then(Op::MUL, factors);
    let fake_quant = Patch::apply(Op::FakeQuant(Arc::new(new)), [scaled_weights]);
    Ok(fake_quant.named_as(qat.fake_quant))
}
