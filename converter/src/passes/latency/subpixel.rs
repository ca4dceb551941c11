//! Writes an int8 TRANSPOSE_CONV as a CONV_2D and a DEPTH_TO_SPACE, which XNNPACK runs 2 to 15
//! times faster (Shi et al., "Is the deconvolution layer the same as a convolutional layer?").
//!
//! With a stride `s` and `p` cells of padding, the output at `s * i + r` is the sum of
//! `x[i + d] * w[r + p - s * d]` over `d`. Each phase `r` is so a convolution of its own.

use tflc_ir::contract::Site;
use tflc_ir::op::{Conv, Padding};
use tflc_ir::{DType, Graph, Node, Op, Quant, Tensor, ValueId};
use tflc_quant::costs::{self, Convolution};

use super::filters::{self, BYTES_PER_CHANNEL, add_part, with_sizes};
use super::{Bar, Change};
use crate::passes::edit::find_nodes;

const WEIGHTS: usize = 1;
const DATA: usize = 2;
const BIAS: usize = 3;

pub fn replace_transposed_convolutions(graph: &mut Graph, bar: Bar) {
    let layers = find_nodes(graph, |site| {
        matches!(site.op(), Op::TransposeConv(_)) && site.data().dtype == DType::I8
    });
    for id in layers {
        let node = graph.node(id).clone();
        let site = Site { graph, node: &node };
        if let Some(layer) = Layer::of(site)
            && bar.is_cleared_by(layer.change(site))
        {
            layer.replace(graph, &node);
        }
    }
}

/// A transposed convolution whose result is `stride` times as high and as wide as its input.
struct Layer {
    options: Conv,
    stride: usize,
    axes: [Axis; 2],
    inputs: usize,
    outputs: usize,
}

#[derive(Clone, Copy)]
struct Axis {
    /// The size of the input.
    size: usize,
    window: usize,
    padding: usize,
    /// The greatest distance `d`, in either direction.
    radius: usize,
}

impl Axis {
    fn of(site: Site, axis: i64, options: Conv) -> Option<Self> {
        let stride = options.stride[0];
        let size = site.data().shape.size(axis)?;
        let window = site.weights().shape.size(axis)?;
        let result_size = site.result()?.shape.size(axis)?;
        if result_size != size * stride || window < stride {
            return None;
        }
        let [padding, _] = options.padding.amounts(result_size, window, stride);
        let farthest = (stride - 1 + padding).max(window - 1 - padding);
        Some(Self {
            size,
            window,
            padding,
            radius: farthest / stride,
        })
    }

    fn taps(self) -> usize {
        2 * self.radius + 1
    }

    /// The position in the old window that a tap of one phase reads, if it lies within it.
    fn source(self, phase: usize, tap: usize, stride: usize) -> Option<usize> {
        let position = (phase + self.padding + stride * self.radius).checked_sub(stride * tap)?;
        (position < self.window).then_some(position)
    }
}

impl Layer {
    fn of(site: Site) -> Option<Self> {
        let Op::TransposeConv(options) = *site.op() else {
            return None;
        };
        let weights = site
            .constant(WEIGHTS)
            .filter(|it| it.dtype() == DType::I8)?;
        let [stride, other_stride] = options.stride;
        if stride < 2 || stride != other_stride || weights.is_empty() {
            return None;
        }
        Some(Self {
            options,
            stride,
            axes: [Axis::of(site, 1, options)?, Axis::of(site, 2, options)?],
            inputs: weights.shape()[3],
            outputs: weights.shape()[0],
        })
    }

    fn phases(&self) -> usize {
        self.stride * self.stride
    }

    fn change(&self, site: Site) -> Change {
        let [rows, columns] = self.axes;
        let elements = costs::elements(site.graph, site.node.outputs[0]);
        let before = Convolution {
            pixels: elements / (self.outputs * self.phases()) as f64,
            taps: rows.window * columns.window,
            inputs: self.inputs,
            outputs: self.outputs,
        };
        let after = Convolution {
            taps: rows.taps() * columns.taps(),
            outputs: self.outputs * self.phases(),
            ..before
        };
        let new_channels = after.outputs - before.outputs;
        Change {
            time_before: before.transposed_time(self.phases()),
            time_after: after.time(DType::I8) + costs::of_copy(4.0 * elements, DType::I8),
            added_bytes: after.weights() - before.weights() + new_channels * BYTES_PER_CHANNEL,
        }
    }

    fn replace(&self, graph: &mut Graph, node: &Node) -> Option<()> {
        let bias = match node.input(BIAS) {
            Some(bias) => bias,
            None => self.zero_bias(graph, node)?,
        };
        let bias = filters::repeated_bias(graph, bias, self.phases())?;
        let by_phase = self.filters_by_phase(graph.constant(node.inputs[WEIGHTS])?)?;
        let weights = filters::replace(graph, node.inputs[WEIGHTS], by_phase, self.phases())?;

        let op = Op::Conv2d(Conv {
            activation: self.options.activation,
            ..Conv::new(Padding::Same, [1, 1])
        });
        let [rows, columns] = self.axes;
        let sizes = [rows.size, columns.size, self.outputs * self.phases()];
        let ty = with_sizes(graph.ty(node.outputs[0]), &sizes)?;
        let phases = add_part(graph, node, op, &[node.inputs[DATA], weights, bias], ty);
        graph.set_op(node.id, Op::DepthToSpace { block: self.stride });
        graph.set_inputs(node.id, &[phases]);
        Some(())
    }

    /// CONV_2D needs a bias, at the data's scale times the weights'.
    fn zero_bias(&self, graph: &mut Graph, node: &Node) -> Option<ValueId> {
        let (data_scale, _) = graph.ty(node.inputs[DATA]).per_tensor()?;
        let mut quant: Quant = graph.ty(node.inputs[WEIGHTS]).quant.as_deref()?.clone();
        filters::scale_by(&mut quant, data_scale);
        let zeros = Tensor::vector(vec![0_i32; self.outputs]);
        Some(graph.add_quantized_constant(zeros, quant))
    }

    /// The weights of all phases, in the order in which DEPTH_TO_SPACE reads its channels.
    fn filters_by_phase(&self, weights: &Tensor) -> Option<Tensor> {
        let [rows, columns] = self.axes;
        let values = weights.values::<i8>().ok()?;
        let mut all = Vec::new();
        for phase in 0..self.phases() {
            for filter in values.chunks(rows.window * columns.window * self.inputs) {
                self.append_phase(&mut all, filter, phase);
            }
        }
        let outputs = self.outputs * self.phases();
        Tensor::from_vec(&[outputs, rows.taps(), columns.taps(), self.inputs], all).ok()
    }

    fn append_phase(&self, all: &mut Vec<i8>, filter: &[i8], phase: usize) {
        let [rows, columns] = self.axes;
        for tap in 0..rows.taps() * columns.taps() {
            let row = rows.source(phase / self.stride, tap / columns.taps(), self.stride);
            let column = columns.source(phase % self.stride, tap % columns.taps(), self.stride);
            if let Some(row) = row
                && let Some(column) = column
            {
                let start = (row * columns.window + column) * self.inputs;
                all.extend(&filter[start..start + self.inputs]);
            } else {
                all.resize(all.len() + self.inputs, 0);
            }
        }
    }
}
