//! Gives more than 8 bits to loops with weighted layers, such as recurrent networks, in which
//! rounding errors build up from step to step.
//!
//! A loop's body and the state that it carries have to change together, so the first plan makes
//! that choice when the switch is on. For LiteRT, this pass then weighs the time of the layers.

use tflc_ir::contract::Site;
use tflc_ir::{Graph, GraphId, Module, Node, Op, ValueId};

use crate::apply::dither;
use crate::methods::candidate::Candidate;
use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::plan::{Plan, Reason, Scheme};
use crate::roles::{is_weighted, path_back, real_inputs, recurrent_bodies};
use crate::{IntType, costs};

/// The layer before a loop gets 16 bits too, if that adds at most this share to the loop's time.
const CHEAP_SHARE_OF_LOOP: f64 = 0.1;

pub struct Int16Loops;

impl Pass for Int16Loops {
    /// Such loops are slow, so only the fallback turns them on, where 8 bits do badly.
    fn is_default(&self, _: &Settings) -> bool {
        false
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::IntegerActivations]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        None
    }

    fn edit_plan(&self, candidate: &Candidate, plan: &mut Plan) {
        if !plan.kernels.weighs_latency() {
            return;
        }
        raise_layers_before_loops(&candidate.module, plan);
        if candidate.settings.dithers_loops {
            dither_layers(&candidate.module, plan);
        }
    }
}

/// The errors in a loop's sequence build up as those in its body do.
fn raise_layers_before_loops(module: &Module, plan: &mut Plan) {
    let bodies = recurrent_bodies(module);
    for id in module.graph_ids() {
        let graph = module.graph(id);
        for node in graph.nodes() {
            if let Op::While { body, .. } = node.op
                && bodies.contains(&body)
            {
                let step = costs::of_graph(module.graph(body), &plan[body], plan.kernels);
                let budget = CHEAP_SHARE_OF_LOOP * costs::TYPICAL_ITERATIONS * step;
                for value in real_inputs(graph, node) {
                    raise_source(module, id, value, budget, plan);
                }
            }
        }
    }
}

fn raise_source(module: &Module, id: GraphId, value: ValueId, budget: f64, plan: &mut Plan) {
    let graph = module.graph(id);
    let Some(path) = path_from_layer(graph, value) else {
        return;
    };
    let (&node, moves) = path.split_last().expect("the path ends at the layer");
    let Scheme::Integer(IntType::Int8, format) = plan[id][node.id].scheme else {
        return;
    };
    let is_locked = path.iter().any(|node| plan[id][node.id].locked);
    if is_locked || costs::of_raise_to_16_bits(Site { graph, node }, plan.kernels) > budget {
        return;
    }
    let wanted = Scheme::Integer(IntType::Int16, format);
    plan.reassign(module, id, node, wanted, Reason::Recurrent);
    for node in moves {
        plan.reassign(module, id, node, Scheme::Float, Reason::Recurrent);
    }
}

/// The reshapes and transposes that lead back from `value` to a layer, and then that layer.
fn path_from_layer(graph: &Graph, value: ValueId) -> Option<Vec<&Node>> {
    let only_moves = |op: &Op| op.is_reshape() || *op == Op::Transpose;
    path_back(graph, value, is_weighted, only_moves)
}

/// Replaces the loops' 16x8 layers by [dithered](dither) int8 ones where those are faster, and says
/// whether there were any.
pub fn dither_layers(module: &Module, plan: &mut Plan) -> bool {
    let kernels = plan.kernels;
    let mut found = false;
    for id in module.graph_ids() {
        let graph = module.graph(id);
        for node in graph.nodes() {
            let entry = &mut plan[id][node.id];
            if let Scheme::Integer(IntType::Int16, format) = entry.scheme
                && entry.reason == Some(Reason::Recurrent)
                && kernels.weighs_latency()
                && dither::is_possible(graph, node)
                && costs::gains_by_dithering(Site { graph, node }, dither::COPIES, kernels)
            {
                entry.scheme = Scheme::Integer(IntType::Int8, format);
                entry.reason = Some(Reason::Dithered);
                entry.is_dithered = true;
                found = true;
            }
        }
    }
    found
}
