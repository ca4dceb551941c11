//! Turns YOLO's Focus layer into SPACE_TO_DEPTH, which XNNPACK takes, unlike slices with a stride.
//!
//! `conv(concat(x[::2, ::2], x[1::2, ::2], x[::2, 1::2], x[1::2, 1::2]))`

use tflc_ir::{Dim, Graph, Node, Op, ValueId};

use super::shuffles::is_ungrouped_convolution;
use super::weights::{Shuffle, Weights};
use crate::rewrite::matching::{constant_ints, single_use_producer};
use crate::rewrite::{OrSkip, Patch, Skip, require};

const BLOCK: usize = 2;

pub fn space_to_depth(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    let concat = single_use_producer(graph, root.inputs[0]).or_skip()?;
    require(matches!(concat.op, Op::Concat { axis: 3 | -1 }))?;
    require(concat.inputs.len() == BLOCK * BLOCK && is_ungrouped_convolution(graph, root))?;
    let image = Phase::of(graph, concat.inputs[0]).or_skip()?.image;
    let mut offsets = Vec::new();
    for &part in &concat.inputs {
        let phase = Phase::of(graph, part).or_skip()?;
        require(phase.image == image)?;
        offsets.push(phase.offset);
    }

    let weights = match offsets[..] {
        [[0, 0], [0, 1], [1, 0], [1, 1]] => root.inputs[1].into(),
        [[0, 0], [1, 0], [0, 1], [1, 1]] => {
            let shuffle = Shuffle {
                axis: 3,
                sizes: vec![BLOCK, BLOCK, graph.shape(image).size(3).or_skip()?],
                order: vec![1, 0, 2],
            };
            Weights::shuffled(graph, root.inputs[1], &shuffle).or_skip()?
        }
        _ => return Err(Skip::NoMatch),
    };
    let blocks = Patch::apply(Op::SpaceToDepth { block: BLOCK }, [image]).named_as(concat);
    Ok(Patch::copy(root)
        .with_operand(0, blocks)
        .with_operand(1, weights)
        .named_as(root))
}

/// One pixel of every block of an image.
struct Phase {
    image: ValueId,
    /// The pixel's row and column in its block.
    offset: [i64; 2],
}

impl Phase {
    /// Exporters slice both axes at once, or one after the other.
    fn of(graph: &Graph, part: ValueId) -> Option<Self> {
        let mut image = part;
        let mut starts = [0; 4];
        let mut steps = [1; 4];
        for _ in 0..2 {
            let slice = graph.producer(image)?;
            let Op::StridedSlice(masks) = slice.op else {
                return None;
            };
            let begin: [i64; 4] = constant_ints(graph, slice.inputs[1])?.try_into().ok()?;
            let strides: [i64; 4] = constant_ints(graph, slice.inputs[3])?.try_into().ok()?;
            let is_plain = (masks.ellipsis | masks.new_axis | masks.shrink) == 0
                && begin.iter().all(|start| (0..=1).contains(start))
                && strides.iter().all(|stride| (1..=2).contains(stride));
            if !is_plain {
                return None;
            }
            for axis in 0..4 {
                let [is_open, _] = masks.open_ends(axis);
                starts[axis] = starts[axis] * strides[axis] + if is_open { 0 } else { begin[axis] };
                steps[axis] *= strides[axis];
            }
            image = slice.inputs[0];
            if let ([0, row, column, 0], [1, 2, 2, 1]) = (starts, steps) {
                let offset = [row, column];
                return has_one_pixel_per_block(graph, part, image)
                    .then_some(Self { image, offset });
            }
        }
        None
    }
}

fn has_one_pixel_per_block(graph: &Graph, part: ValueId, image: ValueId) -> bool {
    let Some(&[batch, Dim::Known(rows), Dim::Known(columns), channels]) = graph.shape(part).dims()
    else {
        return false;
    };
    let whole = vec![
        batch,
        (rows * BLOCK).into(),
        (columns * BLOCK).into(),
        channels,
    ];
    graph.shape(image).same_as(&whole.into())
}
