//! What the rules that move a transpose into a layer's weights have in common.

use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

use crate::passes::canonicalize::transposes::{axes_tensor, transposed};
use crate::rewrite::Patch;
use crate::rewrite::matching::single_use_producer;

/// A constant, perhaps behind the FakeQuant of quantization-aware training (QAT).
pub struct Weights<'a> {
    constant: ValueId,
    tensor: &'a Tensor,
    fake_quant: Option<&'a Node>,
}

/// A reordering along one axis: the axis is read as several, and those are transposed.
pub struct Shuffle {
    pub axis: usize,
    pub sizes: Vec<usize>,
    pub order: Vec<usize>,
}

impl<'a> Weights<'a> {
    pub fn of(graph: &'a Graph, value: ValueId) -> Option<Self> {
        let producer = graph.producer(value);
        let fake_quant = producer.filter(|node| matches!(node.op, Op::FakeQuant(_)));
        let constant = fake_quant.map_or(value, |node| node.inputs[0]);
        Some(Self {
            constant,
            tensor: graph.constant(constant)?,
            fake_quant,
        })
    }

    /// The weights of one layer, reordered. Shared weights would have to be stored twice.
    pub fn shuffled(graph: &Graph, value: ValueId, shuffle: &Shuffle) -> Option<Patch> {
        let weights = Weights::of(graph, value)?;
        if !graph.has_one_use(value) || !graph.has_one_use(weights.constant) {
            return None;
        }
        let shape = weights.tensor.shape();
        let mut sizes = vec![shape[..shuffle.axis].iter().product()];
        sizes.extend(&shuffle.sizes);
        sizes.push(shape[shuffle.axis + 1..].iter().product());
        let mut order = vec![0];
        order.extend(shuffle.order.iter().map(|axis| axis + 1));
        order.push(order.len());

        let split = Patch::from(weights.constant).then(Op::Reshape, axes_tensor(&sizes));
        let shuffled = transposed(split, &order).then(Op::Reshape, axes_tensor(shape));
        let Some(fake_quant) = weights.fake_quant else {
            return Some(shuffled);
        };
        if let Op::FakeQuant(params) = &fake_quant.op
            && (params.axis == Some(shuffle.axis) || params.block_size.is_some())
        {
            return None;
        }
        Some(Patch::apply(fake_quant.op.clone(), [shuffled]).named_as(fake_quant))
    }
}

/// Nodes in a row that treat all elements alike, so that any reordering can pass through them.
pub struct Pointwise<'a> {
    pub input: ValueId,
    /// The last node comes first.
    nodes: Vec<&'a Node>,
}

impl<'a> Pointwise<'a> {
    /// The longest such row that ends in `value`, and whose results have no other use.
    pub fn ending_in(graph: &'a Graph, mut value: ValueId) -> Self {
        const MAX_NODES: usize = 4;
        let mut nodes = Vec::new();
        while nodes.len() < MAX_NODES
            && let Some(node) = single_use_producer(graph, value)
            && is_pointwise(&node.op)
        {
            nodes.push(node);
            value = node.inputs[0];
        }
        Self {
            input: value,
            nodes,
        }
    }

    pub fn applied_to(&self, mut x: Patch) -> Patch {
        for node in self.nodes.iter().rev() {
            x = Patch::apply(node.op.clone(), [x]).named_as(node);
        }
        x
    }
}

fn is_pointwise(op: &Op) -> bool {
    match op {
        Op::FakeQuant(params) => params.axis.is_none(),
        _ => matches!(op, Op::Unary(_) | Op::LeakyRelu { .. }),
    }
}
