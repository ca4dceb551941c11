//! Questions about a float graph that every stage of quantization asks.
//!
//! A *real* value is a float32 tensor, and only those are quantized. A real operand is either
//! *weights*, a bias, an LSTM's state, or *data*: an activation or any other constant.

use std::collections::HashSet;
use tflc_ir::op::{Binary, Lstm, Reduce, Scales};
use tflc_ir::{DType, Graph, GraphId, Module, Node, NodeId, Op, Origin, Tensor, ValueId};

/// Ends the name of a node whose channels are no longer on the original model's scale.
pub const EQUALIZED: &str = "/equalized";

/// Part of the name of a node whose result is rotated, for dense layers with rotated weights.
pub const ROTATED: &str = "/rotated";

/// Whether callers outside the model run this graph.
pub(crate) fn is_entry(module: &Module, id: GraphId) -> bool {
    let mut signatures = module.signatures.iter();
    id == GraphId::MAIN || signatures.any(|signature| signature.graph == id)
}

/// The nodes of a graph in the order of execution.
pub(crate) fn scheduled(graph: &Graph) -> Vec<&Node> {
    let order = graph.schedule();
    order.into_iter().map(|id| graph.node(id)).collect()
}

pub(crate) fn all_values(graph: &Graph) -> impl Iterator<Item = ValueId> + use<> {
    (0..graph.value_slots() as u32).map(ValueId)
}

/// The nodes that read a value, once for each operand in which they read it.
pub(crate) fn users(graph: &Graph, value: ValueId) -> impl Iterator<Item = &Node> {
    graph.uses(value).iter().map(|at| graph.node(at.node))
}

/// The [`users`] that read a value's elements, and not only its shape.
pub(crate) fn readers(graph: &Graph, value: ValueId) -> impl Iterator<Item = &Node> {
    users(graph, value).filter(|user| !reads_only_shape(&user.op))
}

/// The nodes that lead back from `value` along their first operands, up to the first whose operator
/// `is_source`. There are none unless the operator of each node between them `passes`.
pub(crate) fn path_back(
    graph: &Graph,
    mut value: ValueId,
    is_source: fn(&Op) -> bool,
    passes: fn(&Op) -> bool,
) -> Option<Vec<&Node>> {
    let mut path = Vec::new();
    loop {
        let node = graph.producer(value)?;
        path.push(node);
        if is_source(&node.op) {
            return Some(path);
        }
        if !passes(&node.op) {
            return None;
        }
        value = node.inputs[0];
    }
}

/// Whether a value holds real numbers in float32, and so can be quantized.
pub fn is_real(graph: &Graph, value: ValueId) -> bool {
    value != ValueId::ABSENT && graph.dtype(value) == DType::F32
}

/// The real operands of a node, each with its position.
pub fn real_operands<'a>(
    graph: &'a Graph,
    node: &'a Node,
) -> impl Iterator<Item = (usize, ValueId)> + 'a {
    node.operands().filter(|&(_, value)| is_real(graph, value))
}

/// The [`real_operands`] without their positions.
pub(crate) fn real_inputs<'a>(
    graph: &'a Graph,
    node: &'a Node,
) -> impl Iterator<Item = ValueId> + 'a {
    real_operands(graph, node).map(|(_, value)| value)
}

pub fn real_results<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + 'a {
    results(node).filter(|&value| is_real(graph, value))
}

pub(crate) fn results(node: &Node) -> impl Iterator<Item = ValueId> + '_ {
    node.outputs.iter().copied()
}

/// Whether a node reads or writes any real numbers.
pub fn is_numeric(graph: &Graph, node: &Node) -> bool {
    if reads_only_shape(&node.op) {
        return false;
    }
    real_operands(graph, node).next().is_some() || real_results(graph, node).next().is_some()
}

pub(crate) fn reads_only_shape(op: &Op) -> bool {
    matches!(op, Op::Shape(_) | Op::Rank)
}

/// Whether an operator only passes bytes to or from another graph or a variable.
pub(crate) fn is_boundary(op: &Op) -> bool {
    matches!(
        op,
        Op::If { .. } | Op::While { .. } | Op::ReadVariable | Op::AssignVariable
    )
}

/// Whether an operator multiplies matrices. These "layers" do most of a model's work, so they
/// are the ones that have to compute in integers.
pub fn is_weighted(op: &Op) -> bool {
    matches!(op, Op::BatchMatMul { .. } | Op::Lstm(_))
        || matches!(op.facts().scales, Scales::Weighted { .. })
}

/// Whether an operator is a reduction of this kind.
pub(crate) fn is_reduction(op: &Op, wanted: Reduce) -> bool {
    matches!(op, Op::Reduce { kind, .. } if *kind == wanted)
}

/// Whether a value is `maximum(reduce_max(x), constant)`, by which token scaling divides `x`.
pub(crate) fn is_row_peak(graph: &Graph, value: ValueId) -> bool {
    let Some(maximum) = graph.producer(value) else {
        return false;
    };
    maximum.op == Binary::Maximum.into()
        && graph.constant(maximum.inputs[1]).is_some()
        && graph
            .producer(maximum.inputs[0])
            .is_some_and(|peak| is_reduction(&peak.op, Reduce::Max))
}

/// Whether this operand must have the same scale and zero point as the results.
pub fn shares_scale(op: &Op, operand: usize) -> bool {
    match op.facts().scales {
        Scales::SameAsInput(operands) => operands.contains(operand),
        _ => matches!(op, Op::FakeQuant(_)),
    }
}

/// A constant operand that is stored as weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WeightOperand {
    pub operand: usize,
    /// The axis of the output channels, or of a table's rows.
    pub axis: usize,
}

impl WeightOperand {
    pub fn tensor<'a>(self, graph: &'a Graph, node: &Node) -> &'a Tensor {
        graph
            .constant(node.inputs[self.operand])
            .expect("weight operands are constants")
    }

    fn is_float_constant(self, graph: &Graph, node: &Node) -> bool {
        let value = node.input(self.operand);
        let Some(tensor) = value.and_then(|value| graph.constant(value)) else {
            return false;
        };
        tensor.dtype() == DType::F32 && !tensor.is_empty() && self.axis < tensor.rank()
    }
}

/// A node's constant weight matrices, filters or embedding table. Only an LSTM has several.
pub fn weight_operands(graph: &Graph, node: &Node) -> Vec<WeightOperand> {
    let mut operands = possible_weight_operands(graph, node);
    operands.retain(|weights| weights.is_float_constant(graph, node));
    operands
}

/// The operands that are weights if they are constant.
fn possible_weight_operands(graph: &Graph, node: &Node) -> Vec<WeightOperand> {
    if let Scales::Weighted {
        weights: operand,
        channel_axis: axis,
        ..
    } = node.op.facts().scales
    {
        return vec![WeightOperand { operand, axis }];
    }
    match node.op {
        Op::BatchMatMul { adj_y, .. } => {
            let rank = graph.shape(node.inputs[1]).rank().unwrap_or(0);
            let axis = rank.saturating_sub(if adj_y { 2 } else { 1 });
            vec![WeightOperand { operand: 1, axis }]
        }
        Op::Lstm(_) => Lstm::GATE_WEIGHTS
            .into_iter()
            .chain([Lstm::PROJECTION_WEIGHTS])
            .map(by_rows)
            .collect(),
        Op::Gather {
            axis: 0,
            batch_dims: 0,
        } if graph.shape(node.inputs[0]).rank() >= Some(2) => vec![by_rows(0)],
        Op::EmbeddingLookup => vec![by_rows(1)],
        _ => Vec::new(),
    }
}

fn by_rows(operand: usize) -> WeightOperand {
    WeightOperand { operand, axis: 0 }
}

/// Whether an operator with [`weight_operands`] looks up rows of them.
pub fn is_lookup(op: &Op) -> bool {
    matches!(op, Op::Gather { .. } | Op::EmbeddingLookup)
}

/// Whether a real operand is data, as opposed to weights, a bias or an LSTM's state.
pub(crate) fn is_data(graph: &Graph, node: &Node, operand: usize) -> bool {
    if let Op::Lstm(_) = node.op {
        return operand == 0;
    }
    let Scales::Weighted { data, weights, .. } = node.op.facts().scales else {
        return true;
    };
    // Weights that another node computes are quantized like any other activation.
    operand == data || (operand == weights && weight_operands(graph, node).is_empty())
}

/// The real operands for which [`is_data`] holds, each with its position.
pub(crate) fn data_operands<'a>(
    graph: &'a Graph,
    node: &'a Node,
) -> impl Iterator<Item = (usize, ValueId)> + 'a {
    real_operands(graph, node).filter(|&(operand, _)| is_data(graph, node, operand))
}

/// The [`data_operands`] without their positions.
pub(crate) fn data_inputs<'a>(
    graph: &'a Graph,
    node: &'a Node,
) -> impl Iterator<Item = ValueId> + 'a {
    data_operands(graph, node).map(|(_, value)| value)
}

/// The [`data_inputs`] that are not constants.
pub(crate) fn computed_operands<'a>(
    graph: &'a Graph,
    node: &'a Node,
) -> impl Iterator<Item = ValueId> + 'a {
    data_inputs(graph, node).filter(|&value| graph.constant(value).is_none())
}

/// The nodes between a model's last weighted layers and its outputs, such as a box decoder.
pub(crate) struct Postprocessing {
    by_node: Vec<bool>,
}

impl Postprocessing {
    /// Finds those nodes. A loop's body or a branch has none.
    pub(crate) fn of(module: &Module, id: GraphId) -> Self {
        let graph = module.graph(id);
        let mut found = Self {
            by_node: vec![false; graph.node_slots()],
        };
        if !is_entry(module, id) {
            return found;
        }
        for node in scheduled(graph).into_iter().rev() {
            if is_weighted(&node.op) || is_boundary(&node.op) {
                continue;
            }
            found.by_node[node.id.index()] =
                real_results(graph, node).all(|value| found.has_all_users_of(graph, value));
        }
        found
    }

    pub(crate) fn contains(&self, node: &Node) -> bool {
        self.by_node[node.id.index()]
    }

    /// Whether `node` is a last layer: a convolution or dense layer whose result is an output or
    /// is only postprocessed.
    pub(crate) fn follows(&self, graph: &Graph, node: &Node) -> bool {
        let Scales::Weighted { .. } = node.op.facts().scales else {
            return false;
        };
        let result = node.outputs[0];
        graph.is_output(result) || self.has_all_users_of(graph, result)
    }

    fn has_all_users_of(&self, graph: &Graph, value: ValueId) -> bool {
        users(graph, value).all(|user| self.contains(user) || reads_only_shape(&user.op))
    }
}

/// The origin of a new node that does part of `node`'s work, such as `block/div/mul`.
pub(crate) fn part_of(node: &Node, op: &Op) -> Origin {
    let suffix = op.name().to_lowercase();
    Origin::new(format!("{}/{suffix}", node.origin.name()))
}

/// Adds a node that does part of `node`'s work, and returns its result.
pub(crate) fn add_part(
    graph: &mut Graph,
    node: &Node,
    op: Op,
    inputs: &[ValueId],
) -> Result<ValueId, tflc_ir::Error> {
    let origin = part_of(node, &op);
    let added = graph.apply(op, inputs, origin)?;
    Ok(graph.node(added).outputs[0])
}

/// Adds a node with this name, and returns its result.
pub(crate) fn add_named(
    graph: &mut Graph,
    op: Op,
    inputs: &[ValueId],
    name: String,
) -> crate::Result<ValueId> {
    let added = graph.apply(op, inputs, Origin::new(name))?;
    Ok(graph.node(added).outputs[0])
}

/// Adds a node with this name that reduces each row of `x`, and keeps its rank.
pub(crate) fn add_row_reduction(
    graph: &mut Graph,
    kind: Reduce,
    x: ValueId,
    name: String,
) -> crate::Result<ValueId> {
    let last_axis = graph.shape(x).rank().unwrap_or(1) as i32 - 1;
    let axis = graph.add_constant(Tensor::vector(vec![last_axis]));
    let op = Op::Reduce {
        kind,
        keep_dims: true,
    };
    add_named(graph, op, &[x, axis], name)
}

/// Adds a constant with the name of `original`.
pub(crate) fn add_in_place_of(graph: &mut Graph, original: ValueId, tensor: Tensor) -> ValueId {
    let constant = graph.add_constant(tensor);
    if let Some(name) = graph.value(original).name.clone() {
        graph.set_name(constant, name);
    }
    constant
}

/// Adds a name that tells `debug` and `diff` that a node's result is on another scale.
pub(crate) fn mark_equalized(graph: &mut Graph, node: NodeId) {
    let origin = &graph.node(node).origin;
    let mark = Origin::new(format!("{}{EQUALIZED}", origin.name()));
    graph.set_origin(node, origin.then(&mark));
}

/// Turns `node` into the last of its parts, so that its result keeps its id and its name.
pub(crate) fn become_last_part(graph: &mut Graph, node: &Node, op: Op, inputs: &[ValueId]) {
    graph.set_op(node.id, op);
    graph.set_inputs(node.id, inputs);
}

/// The bodies of the loops that contain a weighted layer.
pub(crate) fn recurrent_bodies(module: &Module) -> HashSet<GraphId> {
    let mut bodies = HashSet::new();
    for node in module.graphs.iter().flat_map(Graph::nodes) {
        if let Op::While { body, .. } = node.op {
            bodies.insert(body);
        }
    }
    bodies.retain(|&body| module.graph(body).nodes().any(|node| is_weighted(&node.op)));
    bodies
}
