//! A graph as the layout search sees it: tensors, and the nodes that hold them in some order.
//!
//! Transposes are not part of the network. The result of one is the same tensor as its input, seen
//! in another order. Each tensor is linked to its producer and its users, and each link wants the
//! tensor in one order. Every order beyond the first costs a TRANSPOSE, or only a RESHAPE if it
//! differs from another in the places of axes of size 1.

use tflc_ir::{DType, Dim, Graph, Node, NodeId, Op, ValueId};

use super::axis_map::{AxisMap, Place, flatten_in_order};
use super::{identity, permuted};
use crate::rewrite::matching::permutation;

/// Costs count elements that are moved. The low bits only break ties.
pub use tflc_ir::min_cut::Cost;
const TIE_BITS: u32 = 32;

/// What an operator costs besides its elements. On small tensors, fewer operators are better.
const TRANSPOSE_OVERHEAD: Cost = 1024 << TIE_BITS;
/// A RESHAPE, or some shape arithmetic.
const SMALL_OPERATOR: Cost = 128 << TIE_BITS;
/// The size that a dynamic dimension is assumed to have, unless it is the batch.
const TYPICAL_SIZE: Cost = 32;
/// A shared constant up to this size may be stored in a second order.
const MAX_COPIED_ELEMENTS: usize = 1 << 14;

#[derive(Default)]
pub struct Network {
    pub tensors: Vec<Tensor>,
    /// The nodes that can work in several orders, in the order of the data flow.
    pub nodes: Vec<FreeNode>,
    pub links: Vec<Link>,
    views: Vec<Option<View>>,
}

pub struct Tensor {
    pub dims: Vec<Dim>,
    /// The producer's link comes first.
    pub links: Vec<usize>,
    /// The cost of each further order of the elements in memory.
    pub transpose_cost: Cost,
    /// The cost of each further shape.
    pub reshape_cost: Cost,
}

/// A value as a tensor in some order.
#[derive(Clone)]
pub struct View {
    pub tensor: usize,
    pub order: Vec<usize>,
}

pub struct FreeNode {
    pub id: NodeId,
    pub map: AxisMap,
    /// The order in which the node works. The search changes it.
    pub order: Vec<usize>,
    /// The link of each of the map's ports, if its order has a cost.
    pub links: Vec<Option<usize>>,
}

pub struct Link {
    pub tensor: usize,
    /// `None` for a node that works in one order only, and for the graph's inputs and outputs.
    pub node: Option<usize>,
    /// For each axis of the node, the axes of the tensor that belong to it.
    pub axes: Vec<Vec<usize>>,
    pub need: Need,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    ElementsAndShape,
    /// A RESHAPE does not mind where the axes of size 1 are.
    Elements,
    /// SHAPE reads no elements.
    Shape,
}

impl Tensor {
    /// `order` without the axes of size 1, which is all that matters to the elements in memory.
    pub fn memory_order(&self, order: &[usize]) -> Vec<usize> {
        let long_axes = order.iter().filter(|&&axis| !self.dims[axis].is_one());
        long_axes.copied().collect()
    }
}

impl Network {
    pub fn of(graph: &Graph) -> Self {
        let mut network = Self {
            views: vec![None; graph.value_slots()],
            ..Self::default()
        };
        for (step, id) in graph.schedule().into_iter().enumerate() {
            network.add_node(graph, graph.node(id), step + 1);
        }
        for port in graph.outputs() {
            network.add_fixed_link(graph, port.value, Need::ElementsAndShape);
        }
        network
    }

    /// The view of a value that takes part in the search.
    pub fn view(&self, value: ValueId) -> Option<&View> {
        self.views[value.index()].as_ref()
    }

    /// The order in which a link wants its tensor now.
    pub fn order_of(&self, link: &Link) -> Vec<usize> {
        match link.node {
            Some(node) => flatten_in_order(&link.axes, &self.nodes[node].order),
            None => link.axes.concat(),
        }
    }

    /// `step` is the node's position in the schedule.
    fn add_node(&mut self, graph: &Graph, node: &Node, step: usize) {
        if let Some(order) = permutation(graph, node)
            && graph.ty(node.inputs[0]).quant.is_none()
            && let Some(input) = self.view_or_source(graph, node.inputs[0])
        {
            self.views[node.outputs[0].index()] = Some(View {
                tensor: input.tensor,
                order: permuted(&input.order, &order),
            });
            return;
        }
        for &result in &node.outputs {
            self.add_tensor(graph, result, step);
        }

        let map = AxisMap::of(graph, node);
        let mut is_free = vec![false; node.inputs.len()];
        let mut has_free_results = false;
        for port in map.iter().flat_map(|map| &map.ports) {
            match port.place {
                Place::Operand(index) => is_free[index] = true,
                Place::Result(_) => has_free_results = true,
            }
        }
        let need = match node.op {
            Op::Shape(_) => Need::Shape,
            _ => Need::ElementsAndShape,
        };
        for (_, operand) in node.operands().filter(|&(index, _)| !is_free[index]) {
            self.add_fixed_link(graph, operand, need);
        }
        if !has_free_results {
            for &result in &node.outputs {
                self.add_fixed_link(graph, result, Need::ElementsAndShape);
            }
        }
        if let Some(map) = map {
            self.add_free_node(graph, node, map);
        }
    }

    fn add_free_node(&mut self, graph: &Graph, node: &Node, map: AxisMap) {
        let need = match node.op {
            Op::Reshape => Need::Elements,
            _ => Need::ElementsAndShape,
        };
        let mut links = Vec::new();
        for port in &map.ports {
            let Some(view) = self.view_or_source(graph, port.value) else {
                links.push(None);
                continue;
            };
            let axes = port.axes.iter().map(|axes| permuted(&view.order, axes));
            links.push(Some(self.add_link(Link {
                tensor: view.tensor,
                node: Some(self.nodes.len()),
                axes: axes.collect(),
                need,
            })));
        }
        self.nodes.push(FreeNode {
            id: node.id,
            order: identity(map.rank),
            map,
            links,
        });
    }

    fn add_fixed_link(&mut self, graph: &Graph, value: ValueId, need: Need) {
        if let Some(view) = self.view_or_source(graph, value) {
            self.add_link(Link {
                tensor: view.tensor,
                node: None,
                axes: vec![view.order],
                need,
            });
        }
    }

    fn add_link(&mut self, link: Link) -> usize {
        self.tensors[link.tensor].links.push(self.links.len());
        self.links.push(link);
        self.links.len() - 1
    }

    /// The view of a value. An input of the graph or a constant becomes a tensor at its first use.
    fn view_or_source(&mut self, graph: &Graph, value: ValueId) -> Option<View> {
        let is_new_source = self.view(value).is_none() && graph.producer(value).is_none();
        if is_new_source && !is_free_to_reorder(graph, value) {
            self.add_tensor(graph, value, 0)?;
            self.add_fixed_link(graph, value, Need::ElementsAndShape);
        }
        self.view(value).cloned()
    }

    fn add_tensor(&mut self, graph: &Graph, value: ValueId, step: usize) -> Option<()> {
        let dims = graph.shape(value).dims().filter(|dims| dims.len() >= 2)?;
        let mut transpose_cost = element_cost(dims) + TRANSPOSE_OVERHEAD;
        // Some targets have no kernel for these, and would need several operators.
        if dims.len() > 4 || graph.dtype(value) != DType::F32 {
            transpose_cost += SMALL_OPERATOR;
        }
        // Of two equal places for a transpose the later one wins. That leaves a layer next to its
        // bias and its activation, which it can then absorb.
        let lateness = step as Cost;
        self.views[value.index()] = Some(View {
            tensor: self.tensors.len(),
            order: identity(dims.len()),
        });
        self.tensors.push(Tensor {
            dims: dims.to_vec(),
            links: Vec::new(),
            transpose_cost: transpose_cost - lateness,
            reshape_cost: SMALL_OPERATOR - lateness,
        });
        Some(())
    }
}

/// Whether the value is a constant that can be transposed at conversion time without bloat.
fn is_free_to_reorder(graph: &Graph, value: ValueId) -> bool {
    let Some(tensor) = graph.constant(value) else {
        return false;
    };
    graph.has_one_use(value) || tensor.len() <= MAX_COPIED_ELEMENTS
}

fn element_cost(dims: &[Dim]) -> Cost {
    let mut elements: Cost = 1;
    for (axis, dim) in dims.iter().enumerate() {
        let size = match dim.known() {
            Some(size) => size as Cost,
            None if axis == 0 => 1,
            None => TYPICAL_SIZE,
        };
        elements = elements.saturating_mul(size);
    }
    elements.min(u32::MAX.into()) << TIE_BITS
}

impl FreeNode {
    /// What working in `order` costs the node itself, apart from any transposes.
    pub fn own_cost(&self, graph: &Graph, order: &[usize]) -> Cost {
        if order.is_sorted() {
            return 0;
        }
        let node = graph.node(self.id);
        let mut small_operators = 0;
        for port in &self.map.ports {
            if graph.constant(port.value).is_none() {
                small_operators += port.unit_axes_to_insert(order).len().min(1);
            }
        }
        for &list in &self.map.list_operands {
            small_operators += usize::from(graph.constant(node.inputs[list]).is_none());
        }

        let last_axis = order.len() - 1;
        let worked_along_last_axis = self.map.working_axes == [last_axis];
        let works_along_last_axis = self.map.working_axes == [order[last_axis]];
        let mut cost = 0;
        match node.op {
            // Kernels and the quantizer both know a layer norm by its last axis.
            Op::Reduce { .. } if worked_along_last_axis && !works_along_last_axis => {
                small_operators += 1;
            }
            // Along the last axis, GATHER copies one element at a time.
            Op::Gather { .. } if works_along_last_axis && !worked_along_last_axis => {
                cost += element_cost(graph.shape(node.outputs[0]).dims().unwrap_or_default());
            }
            _ => {}
        }
        cost + small_operators as Cost * SMALL_OPERATOR
    }
}
