//! Tells whether a node can work with its axes in another order, and how its tensors share them.
//!
//! A node has axes of its own, mostly those of its largest tensor. Each of its tensors has some of
//! them: the result of a MEAN over axis 1 has all but that one, and a broadcast operand of rank 1
//! has only the last. An order of the node's axes therefore gives each tensor an order.

use tflc_ir::{Graph, Node, Op, ValueId};

use super::operators::Site;

pub struct AxisMap {
    /// The number of the node's axes.
    pub rank: usize,
    pub ports: Vec<Port>,
    /// The operands that have one entry, or one row, for each of the node's axes.
    pub list_operands: Vec<usize>,
    /// The axes that the operator works along.
    pub working_axes: Vec<usize>,
    /// The operand that names `working_axes`, if it is not an option of the operator.
    pub axes_operand: Option<usize>,
    pub freedom: Freedom,
}

/// An operand or a result whose order follows the node's.
pub struct Port {
    pub place: Place,
    pub value: ValueId,
    /// For each axis of the node, the axes of the value that belong to it.
    pub axes: Vec<Vec<usize>>,
    /// Whether the node's axes that the value lacks count as axes of size 1.
    pub is_broadcast: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Operand(usize),
    Result(usize),
}

/// The orders in which a node can work.
#[derive(Clone, Copy, PartialEq)]
pub enum Freedom {
    Any,
    LastAxisStays,
    /// The last two axes may be swapped, and the others stay.
    MatrixTranspose,
}

impl Freedom {
    pub fn allows(self, order: &[usize]) -> bool {
        match self {
            Self::Any => true,
            Self::LastAxisStays => order.last() == Some(&(order.len() - 1)),
            Self::MatrixTranspose => (0..order.len() - 2).all(|axis| order[axis] == axis),
        }
    }
}

impl Port {
    /// The order of the value when the node works in `node_order`.
    pub fn order(&self, node_order: &[usize]) -> Vec<usize> {
        flatten_in_order(&self.axes, node_order)
    }

    /// Where the reordered value needs axes of size 1, so that it still broadcasts as it did.
    pub fn unit_axes_to_insert(&self, node_order: &[usize]) -> Vec<usize> {
        if !self.is_broadcast {
            return Vec::new();
        }
        // Broadcasting itself supplies the leading axes.
        let is_missing = node_order.iter().map(|&axis| self.axes[axis].is_empty());
        let mut positions = Vec::new();
        for (position, is_missing) in is_missing.skip_while(|&is_missing| is_missing).enumerate() {
            if is_missing {
                positions.push(position);
            }
        }
        positions
    }
}

pub fn flatten_in_order(groups: &[Vec<usize>], order: &[usize]) -> Vec<usize> {
    order
        .iter()
        .flat_map(|&group| &groups[group])
        .copied()
        .collect()
}

impl AxisMap {
    /// Gives `None` for a node that works in only one order.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        // The rewritten node's types are inferred, and inference knows no quantization parameters.
        let mut values = node.inputs.iter().chain(&node.outputs);
        if values.any(|&value| graph.ty(value).quant.is_some()) {
            return None;
        }
        let map = Site { graph, node }.axis_map()?;
        // Even with one group, a RESHAPE is free to place its axes of size 1.
        (map.rank >= 2 || node.op == Op::Reshape).then_some(map)
    }

    pub(super) fn new(rank: usize) -> Self {
        Self {
            rank,
            ports: Vec::new(),
            list_operands: Vec::new(),
            working_axes: Vec::new(),
            axes_operand: None,
            freedom: Freedom::Any,
        }
    }
}
