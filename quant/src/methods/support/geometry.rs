//! Describes convolutions and dense layers as one thing: patches of the input times a matrix of
//! weights (im2col). A *tap* is one position of the kernel, and a dense layer has one tap.

use std::ops::Range;

use tflc_ir::op::{Conv, Lstm, Padding, Scales};
use tflc_ir::{Graph, Node, NodeId, Op, ValueId};

use super::matrix::{Matrix, chunks};
use crate::Result;
use crate::roles::weight_operands;

/// The positions of a layer's operands. A transposed convolution has its input and bias elsewhere.
pub const INPUT: usize = 0;
pub const WEIGHTS: usize = 1;
pub const BIAS: usize = 2;
/// The operands of an LSTM that multiply its input.
pub const LSTM_INPUT_WEIGHTS: &[usize] = Lstm::GATE_WEIGHTS.split_at(4).0;

/// How a layer's weights meet its input.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// `None` for a dense layer.
    pub conv: Option<Conv>,
    /// The kernel's height and width.
    pub kernel: [usize; 2],
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
    /// The weights of a depthwise convolution have their output channels last, and not first.
    pub is_depthwise: bool,
    /// A transposed convolution strides over its output, and not over its input.
    pub is_transposed: bool,
}

/// A layer whose weights and bias are constants. If it shares the weights, then whoever changes
/// them has to do so for all their users.
///
/// An LSTM counts as one dense layer from its input to all its gates.
#[derive(Clone, Copy)]
pub struct EditableLayer {
    pub id: NodeId,
    pub geometry: Geometry,
    pub input: ValueId,
    pub is_lstm: bool,
}

impl EditableLayer {
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        if weight_operands(graph, node).is_empty() {
            return None;
        }
        let is_lstm = matches!(node.op, Op::Lstm(_));
        let geometry = if is_lstm {
            lstm_geometry(graph, node)?
        } else {
            Geometry::including_transposed(graph, node)?
        };
        let input = node.inputs[node.op.facts().data];
        let has_usable_bias = is_lstm || has_constant_bias(graph, node);
        (has_usable_bias && graph.constant(input).is_none()).then_some(Self {
            id: node.id,
            geometry,
            input,
            is_lstm,
        })
    }

    /// The operands whose rows, one after the other, are its weights.
    pub fn weight_operands(&self, graph: &Graph) -> Vec<usize> {
        if !self.is_lstm {
            return vec![WEIGHTS];
        }
        let node = graph.node(self.id);
        let operands = LSTM_INPUT_WEIGHTS.iter().copied();
        operands.filter(|&it| node.input(it).is_some()).collect()
    }

    /// Whether its bias can make up for an offset of each input channel. Padding stands for zeros,
    /// which an offset would move.
    pub fn takes_offsets(&self) -> bool {
        !self.is_lstm && !self.geometry.has_padding()
    }
}

fn lstm_geometry(graph: &Graph, lstm: &Node) -> Option<Geometry> {
    let mut others = lstm.operands().filter(|&(operand, _)| operand != INPUT);
    if others.any(|(_, value)| graph.producer(value).is_some()) {
        return None;
    }
    let mut geometry = Geometry::dense(0, 0);
    for value in LSTM_INPUT_WEIGHTS.iter().filter_map(|&it| lstm.input(it)) {
        let &[cells, inputs] = graph.constant(value)?.shape() else {
            return None;
        };
        geometry.input_channels = inputs;
        geometry.output_channels += cells;
    }
    (geometry.fan_in() > 0).then_some(geometry)
}

/// Input channels whose weights are optimized together, and the output channels that read them.
pub struct Block {
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
}

impl Geometry {
    /// The geometry of a convolution or dense layer with constant weights.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let weights = graph.constant(node.input(WEIGHTS)?)?;
        if weights.is_empty() {
            return None;
        }
        let input_shape = graph.shape(node.inputs[INPUT]);
        let geometry = match (&node.op, weights.shape()) {
            (Op::FullyConnected(_), &[output_channels, input_channels]) => {
                Self::dense(input_channels, output_channels)
            }
            (Op::Conv2d(conv), &[output_channels, height, width, group_inputs]) => Self {
                conv: Some(*conv),
                kernel: [height, width],
                input_channels: input_shape.size(-1)?,
                output_channels,
                groups: input_shape.size(-1)? / group_inputs,
                is_depthwise: false,
                is_transposed: false,
            },
            (Op::DepthwiseConv2d(conv), &[_, height, width, output_channels]) => Self {
                conv: Some(*conv),
                kernel: [height, width],
                input_channels: input_shape.size(-1)?,
                output_channels,
                groups: input_shape.size(-1)?,
                is_depthwise: true,
                is_transposed: false,
            },
            _ => return None,
        };
        (geometry.groups > 0).then_some(geometry)
    }

    /// As [`of`](Self::of), for callers that find the input and the bias wherever they are.
    pub fn including_transposed(graph: &Graph, node: &Node) -> Option<Self> {
        let Op::TransposeConv(conv) = node.op else {
            return Self::of(graph, node);
        };
        let weights = weight_operands(graph, node).first()?.tensor(graph, node);
        let &[outputs, height, width, inputs] = weights.shape() else {
            return None;
        };
        Some(Self {
            conv: Some(conv),
            kernel: [height, width],
            is_transposed: true,
            ..Self::dense(inputs, outputs)
        })
    }

    pub fn dense(input_channels: usize, output_channels: usize) -> Self {
        Self {
            conv: None,
            kernel: [1, 1],
            input_channels,
            output_channels,
            groups: 1,
            is_depthwise: false,
            is_transposed: false,
        }
    }

    /// The same weights on a batch of images that each are one patch.
    pub fn for_single_patches(self) -> Self {
        Self {
            conv: Some(Conv::new(Padding::Valid, [1, 1])),
            is_transposed: false,
            ..self
        }
    }

    /// The geometry of a layer whose weights and bias are constants that may be changed. Shared
    /// weights may not, because a changed copy would grow the file.
    pub fn of_editable(graph: &Graph, node: &Node) -> Option<Self> {
        let geometry = Self::of(graph, node)?;
        let has_own_weights =
            !weight_operands(graph, node).is_empty() && graph.has_one_use(node.inputs[WEIGHTS]);
        let has_computed_input = graph.constant(node.inputs[INPUT]).is_none();
        (has_constant_bias(graph, node) && has_own_weights && has_computed_input)
            .then_some(geometry)
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// The input channels of one group.
    pub fn group_inputs(&self) -> usize {
        self.input_channels / self.groups
    }

    /// The number of weights of one output channel.
    pub fn fan_in(&self) -> usize {
        self.taps() * self.group_inputs()
    }

    /// Whether some taps may fall outside the input.
    pub fn has_padding(&self) -> bool {
        let is_padded = self.conv.is_some_and(|conv| conv.padding == Padding::Same);
        self.is_transposed || (self.taps() > 1 && is_padded)
    }

    /// The first input channel that an output channel reads.
    pub fn first_input(&self, output: usize) -> usize {
        output / (self.output_channels / self.groups) * self.group_inputs()
    }

    /// Visits the stored weights of one output channel, each with its input channel.
    pub fn for_each_weight(
        &self,
        weights: &[f32],
        output: usize,
        mut visit: impl FnMut(usize, f32),
    ) {
        let first = self.first_input(output);
        if self.is_depthwise {
            for &weight in weights[output..].iter().step_by(self.output_channels) {
                visit(first, weight);
            }
            return;
        }
        let filter = &weights[output * self.fan_in()..][..self.fan_in()];
        for tap in filter.chunks(self.group_inputs()) {
            for (input, &weight) in (first..).zip(tap) {
                visit(input, weight);
            }
        }
    }

    /// Turns stored weights into a matrix `[fan-in, outputs]`.
    pub fn to_matrix(self, weights: &[f32]) -> Matrix {
        if self.is_depthwise {
            Matrix::new(self.fan_in(), self.output_channels, weights.to_vec())
        } else {
            Matrix::transpose_of(weights, self.output_channels, self.fan_in())
        }
    }

    /// The reverse of [`to_matrix`](Self::to_matrix).
    pub fn to_stored(self, matrix: Matrix) -> Vec<f32> {
        if self.is_depthwise {
            matrix.data
        } else {
            matrix.transposed().data
        }
    }

    /// Cuts each group into blocks of at most about `max_rows` rows of the weight matrix. All taps
    /// of an input channel stay together.
    pub fn blocks(&self, max_rows: usize) -> Vec<Block> {
        let inputs = self.group_inputs();
        let outputs = self.output_channels / self.groups;
        let block_inputs = inputs.div_ceil(self.fan_in().div_ceil(max_rows));
        let mut blocks = Vec::new();
        for group in 0..self.groups {
            let first = group * inputs;
            for part in chunks(0..inputs, block_inputs) {
                blocks.push(Block {
                    inputs: first + part.start..first + part.end,
                    outputs: group * outputs..(group + 1) * outputs,
                });
            }
        }
        blocks
    }

    /// The rows of the weight matrix that belong to a block, tap by tap.
    pub fn rows_of(&self, block: &Block) -> Vec<usize> {
        let inputs = self.group_inputs();
        let mut rows = Vec::new();
        for tap in 0..self.taps() {
            rows.extend(
                block
                    .inputs
                    .clone()
                    .map(|input| tap * inputs + input % inputs),
            );
        }
        rows
    }
}

/// The position of the bias among the operands of a convolution or dense layer.
pub fn bias_operand(layer: &Node) -> usize {
    match layer.op.facts().scales {
        Scales::Weighted { bias, .. } => bias,
        _ => BIAS,
    }
}

/// Whether the bias of a convolution or dense layer is a constant, or absent.
pub fn has_constant_bias(graph: &Graph, layer: &Node) -> bool {
    let bias = layer.input(bias_operand(layer));
    bias.is_none_or(|bias| graph.constant(bias).is_some())
}

/// A layer's bias for each output channel.
pub fn bias_or_zeros(graph: &Graph, layer: &Node, outputs: usize) -> Result<Vec<f32>> {
    let bias = layer.input(bias_operand(layer));
    let Some(bias) = bias.and_then(|bias| graph.constant(bias)) else {
        return Ok(vec![0.0; outputs]);
    };
    // A bias of one element stands for all channels.
    Ok(bias
        .values::<f32>()?
        .iter()
        .copied()
        .cycle()
        .take(outputs)
        .collect())
}
