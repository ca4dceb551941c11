//! What an output holds, as far as the operators before it tell.

use tflc_ir::op::Unary;
use tflc_ir::{Graph, GraphId, Module, Node, Op, ValueId};

/// How an output is to be compared with its reference.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OutputKind {
    /// Element by element.
    #[default]
    Values,
    /// The results of a softmax or sigmoid, for which only the absolute error matters.
    Probabilities,
    /// Probabilities from a sigmoid with one channel, each of which decides between two classes.
    BinaryProbabilities,
    /// Rows that were picked by rank or threshold, whose order and number rounding may change.
    Selection,
}

impl OutputKind {
    /// The kind of each output of a graph.
    pub fn of_outputs(module: &Module, id: GraphId) -> Vec<Self> {
        let graph = module.graph(id);
        let selected = selected_values(module, graph);
        let mut kinds = Vec::new();
        for port in graph.outputs() {
            let node = computing_node(graph, port.value);
            let has_one_channel = node.is_some_and(|node| has_one_channel(graph, node.outputs[0]));
            kinds.push(match node.map(|node| &node.op) {
                // A class is compared with the reference's class for the same sample.
                Some(Op::ArgMax(_) | Op::ArgMin(_)) => Self::Values,
                _ if selected[port.value.index()] => Self::Selection,
                Some(Op::Unary(Unary::Logistic)) if has_one_channel => Self::BinaryProbabilities,
                Some(Op::Softmax { .. } | Op::Unary(Unary::Logistic)) => Self::Probabilities,
                _ => Self::Values,
            });
        }
        kinds
    }

    pub fn is_probabilities(self) -> bool {
        matches!(self, Self::Probabilities | Self::BinaryProbabilities)
    }
}

fn has_one_channel(graph: &Graph, value: ValueId) -> bool {
    let dims = graph.ty(value).shape.dims();
    dims.is_some_and(|dims| dims.last().is_none_or(|dim| dim.known() == Some(1)))
}

/// The node that computes a value's elements, before any that only move them or change their type.
fn computing_node(graph: &Graph, value: ValueId) -> Option<&Node> {
    let mut node = graph.producer(value)?;
    loop {
        let converts = matches!(node.op, Op::Quantize(_) | Op::Dequantize | Op::Cast(_));
        let picks = matches!(
            node.op,
            Op::Gather { .. } | Op::GatherNd | Op::Concat { .. } | Op::Pack { .. }
        );
        if !converts && (picks || !node.op.only_selects()) {
            return Some(node);
        }
        match graph.producer(node.input(0)?) {
            Some(earlier) => node = earlier,
            None => return Some(node),
        }
    }
}

/// For each value, whether it depends on indices that were chosen by comparing real numbers.
fn selected_values(module: &Module, graph: &Graph) -> Vec<bool> {
    let mut selected = vec![false; graph.value_slots()];
    for id in graph.schedule() {
        let node = graph.node(id);
        let inherits = node.operands().any(|(_, value)| selected[value.index()]);
        let nested = node.op.graphs();
        let calls_selection = nested
            .iter()
            .any(|&id| module.graph(id).nodes().any(|inner| selects(&inner.op)));
        for (position, &value) in node.outputs.iter().enumerate() {
            // The first result of TOP_K holds the sorted values, which vary smoothly.
            let is_smooth = node.op == Op::TopK && position == 0;
            // An ARG_MAX within each of several rows leaves those rows in their places.
            let keeps_rows = matches!(node.op, Op::ArgMax(_) | Op::ArgMin(_))
                && graph.shape(value).elements() != Some(1);
            let picks_rows = selects(&node.op) && !is_smooth && !keeps_rows;
            selected[value.index()] = inherits || calls_selection || picks_rows;
        }
    }
    selected
}

fn selects(op: &Op) -> bool {
    matches!(
        op,
        Op::ArgMax(_)
            | Op::ArgMin(_)
            | Op::TopK
            | Op::Where
            | Op::Unique(_)
            | Op::NonMaxSuppressionV4
            | Op::NonMaxSuppressionV5
            | Op::Multinomial { .. }
            | Op::Custom { .. }
    )
}
