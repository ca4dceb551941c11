//! Folds neighbouring pixels of a row into the channels, where a convolution has few of those.
//!
//! The integer kernels take as long for 1 input channel as for 8, and for 1 output channel as for
//! 16. In NHWC, a RESHAPE alone turns `n` pixels of `c` channels into one pixel of `n * c`. The
//! layer then computes several output pixels at once, each with a shifted copy of its filters:
//!
//! ```text
//! [h, w, 1] ─ 5x5 filters ─► [h, w, 32]    becomes    [h, w/4, 4] ─ 5x2 filters ─► [h, w/4, 128]
//! ```

use tflc_ir::contract::accumulator::has_optimized_16x8_kernel;
use tflc_ir::contract::{Platform, Site};
use tflc_ir::op::{Conv, Padding};
use tflc_ir::{DType, Graph, Node, Op, Tensor, ValueId};
use tflc_quant::costs::{self, Convolution};

use super::filters::{self, BYTES_PER_CHANNEL, add_part, with_sizes};
use super::{Bar, Change};
use crate::builder::reshape_operand;
use crate::passes::edit::find_nodes;

/// The numbers of output pixels that may become one.
const COPIES: [usize; 5] = [1, 2, 4, 8, 16];

pub fn fold_narrow_convolutions(graph: &mut Graph, platform: Platform, bar: Bar) {
    let layers = find_nodes(graph, |site| {
        let has_fast_kernel = match site.data().dtype {
            DType::I16 => has_optimized_16x8_kernel(site.op(), platform),
            dtype => dtype == DType::I8,
        };
        matches!(site.op(), Op::Conv2d(_)) && has_fast_kernel
    });
    for id in layers {
        let node = graph.node(id).clone();
        if let Some(layer) = Layer::of(Site { graph, node: &node })
            && let Some(fold) = layer.best_fold(bar)
        {
            apply(graph, &node, &layer, fold);
        }
    }
}

/// A convolution, together with a PAD before it. Pairs are `[height, width]`.
struct Layer {
    options: Conv,
    dtype: DType,
    /// The image before any padding.
    source: ValueId,
    size: [usize; 2],
    /// The cells of padding before and after each axis.
    padding: [[usize; 2]; 2],
    window: [usize; 2],
    result_size: [usize; 2],
    inputs: usize,
    outputs: usize,
    /// The pixels of the result, in the whole batch.
    pixels: f64,
}

/// The sizes of a folded layer. Widths are in folded pixels.
#[derive(Clone, Copy)]
struct Fold {
    /// The number of output pixels that become one.
    copies: usize,
    /// The number of input pixels that become one.
    span: usize,
    window_width: usize,
    padded_width: usize,
}

impl Layer {
    fn of(site: Site) -> Option<Self> {
        let Op::Conv2d(options) = *site.op() else {
            return None;
        };
        let weights = site.constant(1).filter(|it| it.dtype() == DType::I8)?;
        let &[outputs, height, width, inputs] = weights.shape() else {
            return None;
        };
        let window = [height, width];
        let image = &site.data().shape;
        if options.dilation[1] != 1 || image.size(3)? != inputs || weights.is_empty() {
            return None;
        }
        site.constant(2)?;

        let data = site.node.inputs[0];
        let (source, mut padding) =
            explicit_padding(site.graph, data).unwrap_or((data, [[0; 2]; 2]));
        for axis in 0..2 {
            let span = Padding::span(window[axis], options.dilation[axis]);
            let size = image.size(axis as i64 + 1)?;
            let [before, after] = options.padding.amounts(size, span, options.stride[axis]);
            padding[axis][0] += before;
            padding[axis][1] += after;
        }
        let source_shape = site.graph.shape(source);
        let result = &site.result()?.shape;
        Some(Self {
            options,
            dtype: site.data().dtype,
            source,
            size: [source_shape.size(1)?, source_shape.size(2)?],
            padding,
            window,
            result_size: [result.size(1)?, result.size(2)?],
            inputs,
            outputs,
            pixels: costs::elements(site.graph, site.node.outputs[0]) / outputs as f64,
        })
    }

    fn best_fold(&self, bar: Bar) -> Option<Fold> {
        let folds = COPIES.into_iter().filter_map(|copies| self.fold(copies));
        let best = folds.max_by_key(|&fold| bar.net_saving(self.change(fold)) as i64)?;
        bar.is_cleared_by(self.change(best)).then_some(best)
    }

    fn fold(&self, copies: usize) -> Option<Fold> {
        let stride = self.options.stride[1];
        let span = copies * stride;
        let result_width = self.result_size[1];
        if span == 1 || result_width == 0 || !result_width.is_multiple_of(copies) {
            return None;
        }
        let steps = result_width / copies - 1;
        let reach = (self.window[1] + span - stride).div_ceil(span);
        // Pixels at the end of a row that no window reaches have to fit in too.
        let given = (self.padding[1][0] + self.size[1]).div_ceil(span);
        let padded_width = given.max(steps + reach);
        Some(Fold {
            copies,
            span,
            window_width: padded_width - steps,
            padded_width,
        })
    }

    fn change(&self, fold: Fold) -> Change {
        let before = Convolution {
            pixels: self.pixels,
            taps: self.window[0] * self.window[1],
            inputs: self.inputs,
            outputs: self.outputs,
        };
        let after = Convolution {
            pixels: self.pixels / fold.copies as f64,
            taps: self.window[0] * fold.window_width,
            inputs: self.inputs * fold.span,
            outputs: self.outputs * fold.copies,
        };
        // At worst the input is copied three times, and the result once.
        let [rows, columns] = self.options.stride;
        let copied = self.pixels * (3 * rows * columns * self.inputs + self.outputs) as f64;
        let new_channels = after.outputs - before.outputs;
        Change {
            time_before: before.time(self.dtype),
            time_after: after.time(self.dtype) + costs::of_copy(copied, self.dtype),
            added_bytes: after.weights() - before.weights() + new_channels * BYTES_PER_CHANNEL,
        }
    }
}

/// The operand and the amounts of a PAD of the height and width that computes `value`.
fn explicit_padding(graph: &Graph, value: ValueId) -> Option<(ValueId, [[usize; 2]; 2])> {
    let pad = graph.producer(value).filter(|node| node.op == Op::Pad)?;
    let amounts = graph.constant(pad.inputs[1])?.to_i64s().ok()?;
    let [0, 0, top, bottom, left, right, 0, 0] = amounts[..] else {
        return None;
    };
    let pairs = [[top, bottom], [left, right]];
    Some((pad.inputs[0], pairs.map(|pair| pair.map(|it| it as usize))))
}

fn apply(graph: &mut Graph, node: &Node, layer: &Layer, fold: Fold) -> Option<()> {
    let shifted = shifted_filters(graph.constant(node.inputs[1])?, layer, fold)?;
    let weights = filters::replace(graph, node.inputs[1], shifted, fold.copies)?;
    let bias = filters::repeated_bias(graph, node.inputs[2], fold.copies)?;
    let inputs = [folded_image(graph, node, layer, fold)?, weights, bias];
    let op = Op::Conv2d(Conv {
        padding: Padding::Valid,
        stride: [layer.options.stride[0], 1],
        ..layer.options
    });
    if fold.copies == 1 {
        graph.set_op(node.id, op);
        graph.set_inputs(node.id, &inputs);
        return Some(());
    }

    let result_type = graph.ty(node.outputs[0]).clone();
    let [height, width] = layer.result_size;
    let sizes = [height, width / fold.copies, layer.outputs * fold.copies];
    let folded = add_part(graph, node, op, &inputs, with_sizes(&result_type, &sizes)?);
    let shape = graph.add_constant(reshape_operand(&result_type.shape)?);
    graph.set_op(node.id, Op::Reshape);
    graph.set_inputs(node.id, &[folded, shape]);
    Some(())
}

/// Pads the image and folds its rows. XNNPACK pads whole rows far faster than narrow pixels.
fn folded_image(graph: &mut Graph, node: &Node, layer: &Layer, fold: Fold) -> Option<ValueId> {
    let [height, width] = layer.size;
    let [[top, bottom], [left, _]] = layer.padding;
    let padded_height = top + height + bottom;
    let padded_width = fold.padded_width * fold.span;
    let mut image = layer.source;
    if [padded_height, padded_width] != layer.size {
        let channels = layer.inputs;
        let right = padded_width - width - left;
        let mut amounts = Vec::new();
        for amount in [0, 0, top, bottom, left * channels, right * channels] {
            amounts.push(i32::try_from(amount).ok()?);
        }
        let amounts = graph.add_constant(Tensor::from_vec(&[3, 2], amounts).ok()?);
        let rows = reshape(graph, node, image, &[height, width * channels])?;
        let ty = with_sizes(graph.ty(rows), &[padded_height, padded_width * channels])?;
        image = add_part(graph, node, Op::Pad, &[rows, amounts], ty);
    }
    let sizes = [padded_height, fold.padded_width, fold.span * layer.inputs];
    reshape(graph, node, image, &sizes)
}

fn reshape(graph: &mut Graph, node: &Node, value: ValueId, sizes: &[usize]) -> Option<ValueId> {
    let ty = with_sizes(graph.ty(value), sizes)?;
    let shape = graph.add_constant(reshape_operand(&ty.shape)?);
    Some(add_part(graph, node, Op::Reshape, &[value, shape], ty))
}

/// Each copy of the filters has its rows one stride further to the right, between zeros.
fn shifted_filters(weights: &Tensor, layer: &Layer, fold: Fold) -> Option<Tensor> {
    let values = weights.values::<i8>().ok()?;
    let old_row = layer.window[1] * layer.inputs;
    let new_row = fold.window_width * fold.span * layer.inputs;
    let mut shifted = Vec::new();
    for copy in 0..fold.copies {
        let start = copy * layer.options.stride[1] * layer.inputs;
        for row in values.chunks(old_row) {
            let mut new = vec![0; new_row];
            new[start..start + old_row].copy_from_slice(row);
            shifted.extend(new);
        }
    }
    let shape = [
        layer.outputs * fold.copies,
        layer.window[0],
        fold.window_width,
        fold.span * layer.inputs,
    ];
    Tensor::from_vec(&shape, shifted).ok()
}
