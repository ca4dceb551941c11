//! Gives each node the scheme that the mode, the recipe's rules and QAT ask for, or the nearest one
//! for which the target has a kernel. It also pins the ranges that rules give.

use super::explicit::SourceSchemes;
use super::{GraphPlan, Plan, Reason, Scheme, ValuePlan, qat};
use crate::kernels::Kernels;
use crate::prepare::QatParams;
use crate::recipe::Matcher;
use crate::roles::{
    is_entry, is_lookup, is_numeric, is_real, is_weighted, real_results, recurrent_bodies,
    weight_operands,
};
use crate::weights::{Grouping, WeightFormat};
use crate::{Granularity, IntType, Mode, QuantError, Range, Recipe, Result, Rule};
use std::collections::HashSet;
use tflc_ir::{Graph, GraphId, Module, Node, NodeId, Op, Tensor};

/// Where activations stay float, layers with fewer weights than this keep them in float too.
const MIN_WEIGHTS: usize = 1024;
/// The magnitudes that float16 holds with its full precision.
const FLOAT16_NORMAL: Range = Range::new(6.2e-5, 65504.0);

pub(super) fn assign(
    plan: &mut Plan,
    module: &Module,
    recipe: &Recipe,
    qat: &QatParams,
) -> Result<()> {
    let mut matcher = Matcher::new(&recipe.rules);
    let mut loops_in_16_bits = HashSet::new();
    if recipe.methods.wide_loops == Some(true) {
        loops_in_16_bits = recurrent_bodies(module);
    }
    for id in module.graph_ids() {
        let graph = module.graph(id);
        let mut qat_in_16_bits = HashSet::new();
        if qat.any && recipe.mode != Some(Mode::Uint8) {
            qat_in_16_bits = qat::nodes_beyond_8_bits(graph);
        }
        let chooser = Chooser {
            id,
            graph,
            recipe,
            kernels: plan.kernels,
            loops_in_16_bits: &loops_in_16_bits,
            qat_in_16_bits,
            source: recipe
                .follows_source
                .then(|| SourceSchemes::of(id, graph, qat)),
        };
        for node in graph.nodes() {
            let names: Vec<&str> = node.origin.names().iter().map(|name| &**name).collect();
            // A rule that matches only nodes without real values still counts as used.
            let rule = matcher.layer(&names, node.op.name());
            if is_numeric(graph, node) {
                chooser.choose(&mut plan[id], node, &rule);
            }
        }
        for port in graph.inputs() {
            if is_entry(module, id) && is_real(graph, port.value) {
                pin(&mut plan[id][port.value], matcher.input_range(&port.name));
            }
        }
    }
    let unmatched: Vec<String> = matcher.unmatched().map(Rule::describe).collect();
    if !unmatched.is_empty() {
        return Err(QuantError::UnmatchedRules(unmatched));
    }
    Ok(())
}

fn pin(value: &mut ValuePlan, range: Option<Range>) {
    if let Some(range) = range {
        value.range = range;
        value.pinned = true;
    }
}

/// A scheme, and why it differs from the mode's if the summary should say so.
struct Choice {
    scheme: Scheme,
    reason: Option<Reason>,
}

impl Choice {
    fn plain(scheme: Scheme) -> Self {
        Self {
            scheme,
            reason: None,
        }
    }

    fn because(scheme: Scheme, reason: Reason) -> Self {
        Self {
            scheme,
            reason: Some(reason),
        }
    }
}

/// Chooses the schemes of one graph's nodes.
struct Chooser<'a> {
    id: GraphId,
    graph: &'a Graph,
    recipe: &'a Recipe,
    kernels: Kernels,
    loops_in_16_bits: &'a HashSet<GraphId>,
    qat_in_16_bits: HashSet<NodeId>,
    source: Option<SourceSchemes<'a>>,
}

impl Chooser<'_> {
    fn choose(&self, plan: &mut GraphPlan, node: &Node, rule: &Rule) {
        let usual = self.recipe.mode.unwrap_or(Mode::None).scheme();
        let by_rule = scheme_of_rule(usual, rule);
        let locked = rule.mode.is_some() || by_rule != usual;
        let wanted = if by_rule != usual {
            Choice::because(by_rule, Reason::Rule)
        } else if locked {
            Choice::plain(usual)
        } else if let Some(source) = &self.source {
            self.as_in_source(source, node, usual)
        } else {
            self.with_exceptions(node, usual)
        };
        let choice = match self.recipe.raised.get(&(self.id, node.id)) {
            Some(&raised) => {
                let scheme = self.kernels.nearest_scheme(self.graph, node, raised);
                Choice::because(scheme, Reason::Raised)
            }
            None => self.supported(node, wanted),
        };

        let entry = &mut plan[node.id];
        entry.scheme = choice.scheme;
        entry.reason = choice.reason;
        entry.locked = locked;
        for result in real_results(self.graph, node) {
            pin(&mut plan[result], rule.range);
        }
    }

    /// The nearest choice to `wanted` that the target runs.
    fn supported(&self, node: &Node, wanted: Choice) -> Choice {
        let graph = self.graph;
        if wanted.scheme == Scheme::Fp16 && !weights_survive_float16(graph, node) {
            return Choice::because(Scheme::Float, Reason::BeyondFloat16);
        }
        let scheme = self.kernels.nearest_scheme(graph, node, wanted.scheme);
        let fallback = self
            .kernels
            .reason_for_fallback(graph, node, wanted.scheme, scheme);
        Choice {
            scheme,
            reason: fallback.or(wanted.reason),
        }
    }

    /// The scheme that the node has in a quantized source model, with the usual exceptions.
    fn as_in_source(&self, source: &SourceSchemes, node: &Node, usual: Scheme) -> Choice {
        let scheme = source.scheme(node);
        let mut choice = self.with_exceptions(node, scheme);
        if source.loses_blocks(node) {
            choice.reason.get_or_insert(Reason::UnsupportedBlocks);
        }
        if scheme != usual && (usual.int().is_some() || weight_count(self.graph, node) > 0) {
            choice.reason.get_or_insert(Reason::AsInSource);
        }
        choice
    }

    /// The mode's scheme, with the exceptions that need no rule.
    fn with_exceptions(&self, node: &Node, usual: Scheme) -> Choice {
        let has_few_weights = (1..MIN_WEIGHTS).contains(&weight_count(self.graph, node));
        match usual {
            Scheme::WeightOnly(_) | Scheme::Dynamic(_) if has_few_weights => {
                Choice::because(Scheme::Float, Reason::FewWeights)
            }
            Scheme::INT16 if is_big_table(self.graph, node) => self.table_in_16x8_model(node),
            Scheme::Integer(IntType::Int8, format) => match self.reason_for_16_bits(node) {
                // XNNPACK has no int16 kernels, so only a loop's layers compute in that type.
                Some(Reason::Recurrent) if self.kernels.weighs_latency() && self.is_plain(node) => {
                    Choice::because(Scheme::Float, Reason::Recurrent)
                }
                Some(reason) => Choice::because(Scheme::Integer(IntType::Int16, format), reason),
                None => Choice::plain(usual),
            },
            _ => Choice::plain(usual),
        }
    }

    /// Whether a node is neither a layer, nor a lookup in a table of weights, nor a QAT range.
    fn is_plain(&self, node: &Node) -> bool {
        !is_weighted(&node.op)
            && !matches!(node.op, Op::FakeQuant(_))
            && !is_big_table(self.graph, node)
    }

    /// An embedding table is weights, so 16-bit activations must not double its size.
    fn table_in_16x8_model(&self, node: &Node) -> Choice {
        if self.kernels.allows_float() {
            let per_row = Scheme::Dynamic(WeightFormat::INT8);
            let fallback = self.supported(node, Choice::plain(per_row)).reason;
            if fallback.is_none() {
                return Choice::because(per_row, Reason::RowScales);
            }
        }
        Choice::plain(Scheme::INT8)
    }

    fn reason_for_16_bits(&self, node: &Node) -> Option<Reason> {
        if self.qat_in_16_bits.contains(&node.id) {
            return Some(Reason::QatPrecision);
        }
        // The WHILE node itself counts too, because it carries the loop's variables.
        let mut graphs = node.op.graphs().into_iter().chain([self.id]);
        if graphs.any(|graph| self.loops_in_16_bits.contains(&graph)) {
            return Some(Reason::Recurrent);
        }
        None
    }
}

fn scheme_of_rule(usual: Scheme, rule: &Rule) -> Scheme {
    let scheme = rule.mode.map_or(usual, Mode::scheme);
    let Some(format) = scheme.weights() else {
        return scheme;
    };
    let grouping = match (rule.granularity, rule.block_size) {
        (Some(Granularity::Tensor), _) => Grouping::Tensor,
        (Some(Granularity::Channel), _) => Grouping::Channel,
        (_, Some(size)) => Grouping::Block(size),
        (Some(Granularity::Block), None) => WeightFormat::INT4_BLOCKS.grouping,
        (None, None) => format.grouping,
    };
    let bits = rule.weight_bits.unwrap_or(format.bits);
    scheme.with_weights(WeightFormat { bits, grouping })
}

fn weight_count(graph: &Graph, node: &Node) -> usize {
    weight_operands(graph, node)
        .iter()
        .map(|weights| weights.tensor(graph, node).len())
        .sum()
}

/// Whether a node looks up rows of an embedding table whose size matters.
pub(super) fn is_big_table(graph: &Graph, node: &Node) -> bool {
    is_lookup(&node.op) && weight_count(graph, node) >= MIN_WEIGHTS
}

fn weights_survive_float16(graph: &Graph, node: &Node) -> bool {
    weight_operands(graph, node)
        .into_iter()
        .all(|weights| survives_float16(weights.tensor(graph, node)))
}

/// Whether float16 keeps the precision of a constant's largest elements.
pub(crate) fn survives_float16(tensor: &Tensor) -> bool {
    let Ok(values) = tensor.values() else {
        return false;
    };
    let magnitude = Range::of(&values).magnitude();
    magnitude == 0.0 || FLOAT16_NORMAL.clamp(magnitude) == magnitude
}
