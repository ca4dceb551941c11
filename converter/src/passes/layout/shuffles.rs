//! Turns a reshape, a transpose and a reshape into DEPTH_TO_SPACE or SPACE_TO_DEPTH.
//!
//! Both builtins read a pixel's channels as `[row in block, column in block, channel]`. PyTorch's
//! pixel shuffle reads them as `[channel, row in block, column in block]`. It becomes the builtin
//! too if the convolution beside it can have its channels reordered.

use tflc_ir::{DType, Dim, Graph, Node, Op, ValueId};

use super::weights::{Pointwise, Shuffle, Weights};
use crate::passes::canonicalize::transposes::MinimalTranspose;
use crate::rewrite::matching::{permutation, single_use_producer};
use crate::rewrite::{OrSkip, Patch, Skip, require};

/// `reshape(transpose(reshape(image)))`, for a float image of rank 4.
struct Rearrangement {
    image: ValueId,
    batch: Dim,
    height: Dim,
    width: Dim,
    channels: usize,
    transpose: MinimalTranspose,
}

impl Rearrangement {
    fn ending_in(graph: &Graph, last: &Node) -> Option<Self> {
        let transpose = single_use_producer(graph, *last.inputs.first()?)?;
        let order = permutation(graph, transpose)?;
        let first = single_use_producer(graph, transpose.inputs[0])?;
        if first.op != Op::Reshape || last.op != Op::Reshape {
            return None;
        }
        let image = first.inputs[0];
        let [batch, height, width, channels] = graph.shape(image).dims()?.try_into().ok()?;
        (graph.dtype(image) == DType::F32).then_some(Self {
            image,
            batch,
            height,
            width,
            channels: channels.known()?,
            transpose: MinimalTranspose::new(graph.shape(first.outputs[0]).dims()?, order),
        })
    }

    /// The block size for which the transpose is `order` of the axes that `split` gives.
    fn block_size(
        &self,
        split: fn(&Self, usize) -> Option<[Dim; 6]>,
        order: [usize; 6],
    ) -> Option<usize> {
        let mut sizes = self
            .transpose
            .input_dims
            .iter()
            .filter_map(|dim| dim.known());
        sizes.find(|&block| {
            let dims = split(self, block);
            dims.is_some_and(|dims| MinimalTranspose::new(&dims, order.to_vec()) == self.transpose)
        })
    }

    /// `[batch, height, width, row in block, column in block, channel]`.
    fn blocks_before_channels(&self, block: usize) -> Option<[Dim; 6]> {
        let area = block.checked_mul(block).filter(|&area| area > 1)?;
        let channels = exact_quotient(self.channels.into(), area)?;
        let block = Dim::Known(block);
        Some([self.batch, self.height, self.width, block, block, channels])
    }

    /// `[batch, height, width, channel, row in block, column in block]`.
    fn channels_before_blocks(&self, block: usize) -> Option<[Dim; 6]> {
        let mut dims = self.blocks_before_channels(block)?;
        dims.swap(3, 5);
        Some(dims)
    }

    /// `[batch, row of blocks, row in block, column of blocks, column in block, channel]`.
    fn blocks_in_space(&self, block: usize) -> Option<[Dim; 6]> {
        let rows = exact_quotient(self.height, block)?;
        let columns = exact_quotient(self.width, block)?;
        let block = Dim::Known(block);
        Some([
            self.batch,
            rows,
            block,
            columns,
            block,
            self.channels.into(),
        ])
    }
}

fn exact_quotient(dim: Dim, divisor: usize) -> Option<Dim> {
    let size = dim.known()?;
    (divisor > 1 && size.is_multiple_of(divisor)).then(|| Dim::Known(size / divisor))
}

/// `root`, which is a RESHAPE, applied to the builtin. The builder drops it if it does nothing.
fn with_builtin(root: &Node, op: Op, image: impl Into<Patch>) -> Patch {
    Patch::copy(root).with_operand(0, Patch::apply(op, [image]))
}

pub fn depth_to_space(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let found = Rearrangement::ending_in(graph, root).or_skip()?;
    if let Some(block) = found.block_size(Rearrangement::blocks_before_channels, [0, 1, 3, 2, 4, 5])
    {
        return Ok(with_builtin(root, Op::DepthToSpace { block }, found.image));
    }
    let block = found.block_size(Rearrangement::channels_before_blocks, [0, 1, 4, 2, 5, 3]);
    let block = block.or_skip()?;

    let pointwise = Pointwise::ending_in(graph, found.image);
    let layer = single_use_producer(graph, pointwise.input).or_skip()?;
    require(is_ungrouped_convolution(graph, layer))?;
    let shuffle = channels_after_blocks(0, found.channels / (block * block), block);
    let weights = Weights::shuffled(graph, layer.inputs[1], &shuffle).or_skip()?;
    let bias = Weights::shuffled(graph, layer.input(2).or_skip()?, &shuffle).or_skip()?;
    let reordered = Patch::copy(layer)
        .with_operand(1, weights)
        .with_operand(2, bias);
    let image = pointwise.applied_to(reordered.named_as(layer));
    let builtin = Patch::apply(Op::DepthToSpace { block }, [image]).named_as(root);
    Ok(Patch::copy(root).with_operand(0, builtin).named_as(root))
}

pub fn space_to_depth(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let found = Rearrangement::ending_in(graph, root).or_skip()?;
    let block = found.block_size(Rearrangement::blocks_in_space, [0, 1, 3, 2, 4, 5]);
    let block = block.or_skip()?;
    Ok(with_builtin(root, Op::SpaceToDepth { block }, found.image))
}

pub fn pixel_unshuffle_before_convolution(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let reshape = single_use_producer(graph, root.inputs[0]).or_skip()?;
    let found = Rearrangement::ending_in(graph, reshape).or_skip()?;
    let block = found.block_size(Rearrangement::blocks_in_space, [0, 1, 3, 5, 2, 4]);
    let block = block.or_skip()?;
    require(is_ungrouped_convolution(graph, root))?;
    require(graph.shape(root.inputs[0]).size(3) == Some(found.channels * block * block))?;

    let shuffle = channels_after_blocks(3, found.channels, block);
    let weights = Weights::shuffled(graph, root.inputs[1], &shuffle).or_skip()?;
    let blocks = with_builtin(reshape, Op::SpaceToDepth { block }, found.image);
    Ok(Patch::copy(root)
        .with_operand(0, blocks)
        .with_operand(1, weights)
        .named_as(root))
}

/// A GATHER of a convolution's channels, as in ONNX's DepthToSpace, moves into the weights.
pub fn gather_into_convolution(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let indices = root.inputs[1];
    let pointwise = Pointwise::ending_in(graph, root.inputs[0]);
    let layer = single_use_producer(graph, pointwise.input).or_skip()?;
    require(is_ungrouped_convolution(graph, layer))?;
    let channels = graph.shape(pointwise.input).size(3).or_skip()?;
    require(graph.constant(indices).or_skip()?.shape() == [channels])?;

    let mut reordered = Patch::copy(layer);
    for operand in [1, 2] {
        let weights = layer.input(operand).or_skip()?;
        require(graph.constant(weights).is_some() && graph.has_one_use(weights))?;
        let of_rows = Op::Gather {
            axis: 0,
            batch_dims: 0,
        };
        reordered = reordered.with_operand(operand, Patch::apply(of_rows, [weights, indices]));
    }
    Ok(pointwise.applied_to(reordered.named_as(layer)))
}

/// Reorders an axis of weights from PyTorch's order to that of the builtins.
fn channels_after_blocks(axis: usize, channels: usize, block: usize) -> Shuffle {
    Shuffle {
        axis,
        sizes: vec![channels, block * block],
        order: vec![1, 0],
    }
}

pub fn is_ungrouped_convolution(graph: &Graph, node: &Node) -> bool {
    if !matches!(node.op, Op::Conv2d(_)) {
        return false;
    }
    let channels = graph.shape(node.inputs[0]).size(3);
    channels.is_some() && channels == graph.shape(node.inputs[1]).size(3)
}
