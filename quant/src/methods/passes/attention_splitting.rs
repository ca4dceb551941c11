//! Gives the small weights of attention a smaller scale than the large ones.
//!
//! Over some hundred tokens, most softmax outputs are smaller than the 1/255 that 8 bits resolve.
//! So the product with the values is split at a threshold `t`, and each part gets its own scale:
//!
//! ```text
//! weights · values = min(weights, t) · values + relu(weights - t) · values
//! ```
//!
//! This is the twin uniform quantization of PTQ4ViT (Yuan et al., 2022), in builtin operators.

use tflc_ir::op::{Activation, Binary};
use tflc_ir::{Graph, Node, Op, Origin, Tensor, ValueId};

use crate::methods::candidate::Candidate;
use crate::methods::pass::{AFTER_TRANSFORMERS, Context, FallbackStep, ModelChange, Need, Pass};
use crate::methods::settings::Settings;
use crate::plan::GraphPlan;
use crate::{IntType, Result};

const THRESHOLD: f32 = 1.0 / 16.0;
/// Shorter rows lose too little to pay for the second product, unless they are flat: none of their
/// weights reaches `FLAT_PEAK`.
const MIN_TOKENS: usize = 128;
const FLAT_PEAK: f32 = 0.5;

pub struct AttentionSplitting;

impl Pass for AttentionSplitting {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        AFTER_TRANSFORMERS
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        None
    }

    fn edit_model(&self, _: &Context, candidate: &mut Candidate) -> Result<ModelChange> {
        let mut count = 0;
        for id in candidate.module.graph_ids() {
            let graph = candidate.module.graph_mut(id);
            let plan = &mut candidate.plan[id];
            // An earlier pass may have added nodes.
            plan.grow_to(graph);

            let products: Vec<Node> = graph
                .nodes()
                .filter(|node| needs_splitting(graph, plan, node))
                .cloned()
                .collect();
            for product in &products {
                split(graph, product)?;
            }
            count += products.len();
        }
        candidate.note("products of attention split", count);
        Ok(if count == 0 {
            ModelChange::None
        } else {
            ModelChange::Unknown
        })
    }
}

/// Whether a node is an 8-bit product with attention weights of which many are small.
fn needs_splitting(graph: &Graph, plan: &GraphPlan, node: &Node) -> bool {
    if !matches!(node.op, Op::BatchMatMul { .. }) || plan[node.id].locked || !is_8_bit(plan, node) {
        return false;
    }
    let weights = node.inputs[0];
    // An 8-bit softmax has lost the small weights already.
    let has_precise_softmax = graph.producer(weights).is_some_and(|producer| {
        matches!(producer.op, Op::Softmax { .. }) && !is_8_bit(plan, producer)
    });
    let may_be_long = graph
        .shape(weights)
        .size(-1)
        .is_none_or(|tokens| tokens >= MIN_TOKENS);
    let is_flat = plan[weights].extent.max < FLAT_PEAK;
    has_precise_softmax && (may_be_long || is_flat)
}

fn is_8_bit(plan: &GraphPlan, node: &Node) -> bool {
    plan[node.id]
        .scheme
        .int()
        .is_some_and(|int| int != IntType::Int16)
}

/// Turns the product into the sum of two products, so that its users need no change.
fn split(graph: &mut Graph, product: &Node) -> Result<()> {
    let threshold = graph.add_constant(Tensor::scalar(THRESHOLD));
    let excess = Op::Binary(Binary::Sub, Activation::Relu);
    let small = add_partial_product(graph, product, "small", Binary::Minimum.into(), threshold)?;
    let large = add_partial_product(graph, product, "large", excess, threshold)?;
    graph.set_op(product.id, Op::ADD);
    graph.set_inputs(product.id, &[small, large]);
    Ok(())
}

/// Adds `op(weights, threshold) · values`.
fn add_partial_product(
    graph: &mut Graph,
    product: &Node,
    part: &str,
    op: Op,
    threshold: ValueId,
) -> Result<ValueId> {
    let name = format!("{}/{part}", product.origin.name());
    let origin = Origin::new(format!("{name}_weights"));
    let weights = graph.apply(op, &[product.inputs[0], threshold], origin)?;
    let operands = [graph.node(weights).outputs[0], product.inputs[1]];
    let partial = graph.apply(product.op.clone(), &operands, Origin::new(name))?;
    Ok(graph.node(partial).outputs[0])
}
