//! The [`AxisMap`] of each operator that can work with its axes in another order.

use tflc_ir::op::{Binary, SliceMasks};
use tflc_ir::shape::resolve_axis;
use tflc_ir::{Graph, Node, Op, ValueId};

use super::axis_map::{AxisMap, Freedom, Place, Port};
use super::reshape_groups::reshape_groups;
use super::weights::Weights;
use crate::rewrite::matching::constant_ints;

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
}

impl Site<'_> {
    pub fn axis_map(self) -> Option<AxisMap> {
        match &self.node.op {
            // PRELU wants its slope in a shape that only a constant can be given for free.
            Op::Binary(Binary::Prelu, _) if self.graph.constant(self.operand(1)).is_none() => None,
            Op::Unary(_) | Op::Binary(..) | Op::Compare(_) | Op::LeakyRelu { .. } => {
                self.elementwise()
            }
            Op::FakeQuant(params) if params.block_size.is_some() => None,
            Op::Cast(_) | Op::FakeQuant(_) | Op::AddN | Op::SelectV2 => self.elementwise(),
            Op::Select if self.rank(self.operand(0)) == self.result_rank() => self.elementwise(),
            Op::Softmax { .. } | Op::LogSoftmax | Op::L2Normalization => self.along_last_axis(),
            Op::FullyConnected(dense) if dense.keep_dims => self.along_last_axis(),
            Op::BatchMatMul { .. } => self.right_matrix(),

            Op::Pad | Op::PadV2 | Op::MirrorPad { .. } | Op::Tile => self.with_lists(&[1]),
            Op::Slice => self.with_lists(&[1, 2]),
            Op::StridedSlice(masks) => self.strided_slice(masks),
            Op::BroadcastTo => self.broadcast_to(),

            Op::Reduce { keep_dims, .. } => self.along_axes(0, 1, !keep_dims),
            Op::ArgMax(_) | Op::ArgMin(_) => self.along_axes(0, 1, true),
            Op::Cumsum { .. } | Op::Reverse => self.along_axes(0, 1, false),
            Op::Split { .. } => self.along_axes(1, 0, false),
            Op::SplitV { .. } => self.along_axes(0, 2, false),
            Op::Unpack { axis, .. } => self.dropping(&[(*axis).into()]),
            Op::Squeeze { axes } if !axes.is_empty() => {
                self.dropping(&Vec::from_iter(axes.iter().copied().map(i64::from)))
            }

            Op::Concat { axis } => self.joining((*axis).into(), false),
            Op::Pack { axis } => self.joining((*axis).into(), true),
            Op::ExpandDims => self.expand_dims(),
            Op::Gather {
                axis,
                batch_dims: 0,
            } => self.gather(*axis),
            Op::Reshape => self.reshape(),
            _ => None,
        }
    }

    fn operand(self, index: usize) -> ValueId {
        self.node.inputs[index]
    }

    fn rank(self, value: ValueId) -> Option<usize> {
        self.graph.shape(value).rank()
    }

    fn result_rank(self) -> Option<usize> {
        self.rank(*self.node.outputs.first()?)
    }

    /// Adds a tensor that has all of the node's axes but the `missing` ones.
    fn add_port(self, map: &mut AxisMap, place: Place, missing: &[usize]) -> Option<()> {
        let value = match place {
            Place::Operand(index) => self.operand(index),
            Place::Result(index) => self.node.outputs[index],
        };
        let mut axes = vec![Vec::new(); map.rank];
        let mut count = 0;
        for axis in (0..map.rank).filter(|axis| !missing.contains(axis)) {
            axes[axis].push(count);
            count += 1;
        }
        map.ports.push(Port {
            place,
            value,
            axes,
            is_broadcast: false,
        });
        (self.rank(value)? == count).then_some(())
    }

    /// Adds an operand that has the last of the node's axes. One element suits any order.
    fn add_broadcast_port(self, map: &mut AxisMap, operand: usize) -> Option<()> {
        let shape = self.graph.shape(self.operand(operand));
        if shape.elements() == Some(1) {
            return Some(());
        }
        let missing: Vec<usize> = (0..map.rank.checked_sub(shape.rank()?)?).collect();
        self.add_port(map, Place::Operand(operand), &missing)?;
        map.ports.last_mut()?.is_broadcast = true;
        Some(())
    }

    fn elementwise(self) -> Option<AxisMap> {
        let mut map = AxisMap::new(self.result_rank()?);
        for operand in 0..self.node.inputs.len() {
            self.add_broadcast_port(&mut map, operand)?;
        }
        self.add_port(&mut map, Place::Result(0), &[])?;
        Some(map)
    }

    /// A node with one operand of data, whose results lack the `dropped` axes of that operand.
    fn one_to_many(self, data: usize, dropped: &[usize]) -> Option<AxisMap> {
        let mut map = AxisMap::new(self.rank(self.operand(data))?);
        self.add_port(&mut map, Place::Operand(data), &[])?;
        for result in 0..self.node.outputs.len() {
            self.add_port(&mut map, Place::Result(result), dropped)?;
        }
        Some(map)
    }

    fn along_last_axis(self) -> Option<AxisMap> {
        let mut map = self.one_to_many(0, &[])?;
        map.freedom = Freedom::LastAxisStays;
        Some(map)
    }

    /// BATCH_MATMUL reads a transposed right operand at no cost, with its `adj_y` option.
    fn right_matrix(self) -> Option<AxisMap> {
        let mut map = AxisMap::new(self.rank(self.operand(1))?);
        self.add_port(&mut map, Place::Operand(1), &[])?;
        map.freedom = Freedom::MatrixTranspose;
        Some(map)
    }

    fn with_lists(self, operands: &[usize]) -> Option<AxisMap> {
        let mut map = self.one_to_many(0, &[])?;
        self.add_lists(&mut map, operands)?;
        Some(map)
    }

    fn add_lists(self, map: &mut AxisMap, operands: &[usize]) -> Option<()> {
        map.list_operands = operands.to_vec();
        let mut lists = operands.iter().map(|&index| self.operand(index));
        lists
            .all(|list| self.graph.shape(list).size(0) == Some(map.rank))
            .then_some(())
    }

    fn strided_slice(self, masks: &SliceMasks) -> Option<AxisMap> {
        // With either of these masks, the lists no longer have one entry for each axis.
        if masks.ellipsis != 0 || masks.new_axis != 0 {
            return None;
        }
        let mut dropped: Vec<usize> = (0..u32::BITS as usize).collect();
        dropped.retain(|axis| (masks.shrink >> axis) & 1 == 1);
        let mut map = self.one_to_many(0, &dropped)?;
        self.add_lists(&mut map, &[1, 2, 3])?;
        Some(map)
    }

    fn broadcast_to(self) -> Option<AxisMap> {
        let mut map = AxisMap::new(self.result_rank()?);
        self.add_broadcast_port(&mut map, 0)?;
        self.add_port(&mut map, Place::Result(0), &[])?;
        self.add_lists(&mut map, &[1])?;
        Some(map)
    }

    fn along_axes(self, data: usize, axes_operand: usize, drops_them: bool) -> Option<AxisMap> {
        let listed = constant_ints(self.graph, self.operand(axes_operand))?;
        let axes = resolve_axes(&listed, self.rank(self.operand(data))?)?;
        let dropped = if drops_them { &axes[..] } else { &[] };
        let mut map = self.one_to_many(data, dropped)?;
        map.working_axes = axes;
        map.axes_operand = Some(axes_operand);
        Some(map)
    }

    fn dropping(self, listed: &[i64]) -> Option<AxisMap> {
        let axes = resolve_axes(listed, self.rank(self.operand(0))?)?;
        let mut map = self.one_to_many(0, &axes)?;
        map.working_axes = axes;
        Some(map)
    }

    /// A node whose operands are joined along `axis` of its result, which they may lack.
    fn joining(self, axis: i64, is_new_axis: bool) -> Option<AxisMap> {
        let mut map = AxisMap::new(self.result_rank()?);
        let axes = resolve_axes(&[axis], map.rank)?;
        let missing = if is_new_axis { &axes[..] } else { &[] };
        let data_operands = match self.node.op {
            Op::ExpandDims => 1,
            _ => self.node.inputs.len(),
        };
        for operand in 0..data_operands {
            self.add_port(&mut map, Place::Operand(operand), missing)?;
        }
        self.add_port(&mut map, Place::Result(0), &[])?;
        map.working_axes = axes;
        Some(map)
    }

    fn expand_dims(self) -> Option<AxisMap> {
        let axis = *constant_ints(self.graph, self.operand(1))?.first()?;
        let mut map = self.joining(axis, true)?;
        map.axes_operand = Some(1);
        Some(map)
    }

    /// In the result, the axes of the indices take the place of the axis that they index.
    fn gather(self, axis: i32) -> Option<AxisMap> {
        // An embedding table keeps its rows.
        if Weights::of(self.graph, self.operand(0)).is_some() {
            return None;
        }
        let mut map = AxisMap::new(self.rank(self.operand(0))?);
        let axis = resolve_axis(axis.into(), map.rank).ok()?;
        let index_rank = self.rank(self.operand(1))?;
        self.add_port(&mut map, Place::Operand(0), &[])?;

        let mut axes: Vec<Vec<usize>> = (0..axis).map(|before| vec![before]).collect();
        axes.push((axis..axis + index_rank).collect());
        axes.extend((axis + 1..map.rank).map(|after| vec![after + index_rank - 1]));
        map.ports.push(Port {
            place: Place::Result(0),
            value: self.node.outputs[0],
            axes,
            is_broadcast: false,
        });
        map.working_axes = vec![axis];
        self.result_rank().map(|_| map)
    }

    /// The axes of a RESHAPE are its groups. Axes of size 1 belong to none.
    fn reshape(self) -> Option<AxisMap> {
        let input = self.operand(0);
        let result = self.node.outputs[0];
        let result_dims = self.graph.shape(result).dims()?;
        let groups = reshape_groups(self.graph.shape(input).dims()?, result_dims)?;
        let mut map = AxisMap::new(groups.input.len());
        map.ports.push(Port {
            place: Place::Operand(0),
            value: input,
            axes: groups.input,
            is_broadcast: false,
        });
        map.ports.push(Port {
            place: Place::Result(0),
            value: result,
            axes: groups.result,
            is_broadcast: false,
        });
        Some(map)
    }
}

fn resolve_axes(axes: &[i64], rank: usize) -> Option<Vec<usize>> {
    axes.iter()
        .map(|&axis| resolve_axis(axis, rank).ok())
        .collect()
}
