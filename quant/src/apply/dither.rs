//! Gives an int8 dense layer on a single row about 11 bits of input and 9 bits of output.
//!
//! The layer runs on several copies of its row, and float averages the results. Before rounding,
//! each copy is moved by another fraction of the scale `s`. With `n` copies, their mean is the row
//! rounded to `s / n` (Hermite's identity). The rounding errors of the results differ too, so their
//! mean is `√n` times smaller.
//!
//! XNNPACK reads each weight once for all the copies. That takes about as long as float does on one
//! row, and a third of the time of LiteRT's 16x8 kernel, which packs its weights on every call.

use crate::plan::{GraphPlan, NodePlan, Scheme};
use crate::roles::{add_part, become_last_part, weight_operands};
use crate::{Affine, IntType, Range, Result};
use tflc_ir::op::{Activation, Dense, Reduce};
use tflc_ir::{Graph, Node, Op, Tensor, ValueId};

/// XNNPACK's AVX-512 kernel takes 7 rows at once, and an eighth would double the time. The number
/// is prime, so that any smaller multiple of the fractions gives the same fractions again.
pub(crate) const COPIES: usize = 7;

/// Whether a node is a dense layer of constant weights on one row, and has no clamp of its own.
pub(crate) fn is_possible(graph: &Graph, node: &Node) -> bool {
    let Op::FullyConnected(dense) = node.op else {
        return false;
    };
    let result = graph.shape(node.outputs[0]);
    dense.activation == Activation::None
        && !weight_operands(graph, node).is_empty()
        && result.is_static()
        && result.elements() == result.size(-1)
        && graph.shape(node.inputs[0]).elements() == graph.shape(node.inputs[0]).size(-1)
        && graph.shape(node.inputs[0]).is_static()
}

pub(super) fn layers(graph: &mut Graph, plan: &mut GraphPlan) -> Result<()> {
    let mut pending: Vec<Node> = Vec::new();
    for node in graph.nodes() {
        if plan[node.id].is_dithered {
            pending.push(node.clone());
        }
    }
    for layer in pending {
        replace(graph, plan, &layer)?;
    }
    Ok(())
}

fn replace(graph: &mut Graph, plan: &mut GraphPlan, layer: &Node) -> Result<()> {
    let range = plan.effective_range(layer, 0);
    let step = Affine::covering(IntType::Int8, range, 0.0).scale;
    let spread = spread(graph, plan, layer, step)?;
    let room = spread * step / 2.0;
    let range = Range::new(range.min - room, range.max + room);
    let scale = Affine::covering(IntType::Int8, range, 0.0).scale;
    let offsets = offsets(graph, layer.inputs[0], spread * scale)?;
    let copies = add_part(graph, layer, Op::ADD, &[layer.inputs[0], offsets])?;

    let mut inputs = layer.inputs.clone();
    inputs[0] = copies;
    let rows = add_part(graph, layer, Op::FullyConnected(Dense::default()), &inputs)?;
    let first_axis = graph.add_constant(Tensor::vector(vec![0_i32]));
    let mean = Op::Reduce {
        kind: Reduce::Mean,
        keep_dims: true,
    };
    let result = layer.outputs[0];
    let sizes = graph.shape(result).sizes().unwrap_or_default();
    if sizes.len() == 2 {
        become_last_part(graph, layer, mean, &[rows, first_axis]);
    } else {
        let row = add_part(graph, layer, mean, &[rows, first_axis])?;
        let sizes = sizes.into_iter().map(|size| size as i32).collect();
        let shape = graph.add_constant(Tensor::vector(sizes));
        become_last_part(graph, layer, Op::Reshape, &[row, shape]);
    }

    // The new nodes are float by default.
    plan.grow_to(graph);
    let original = std::mem::take(&mut plan[layer.id]);
    if let Some(dense) = graph.producer(rows) {
        let format = original.scheme.weights();
        plan[dense.id] = NodePlan {
            scheme: format.map_or(Scheme::INT8, |format| Scheme::INT8.with_weights(format)),
            operand_limits: Vec::new(),
            is_dithered: false,
            ..original
        };
    }
    plan[copies].range = range;
    plan[copies].extent = plan[layer.inputs[0]].extent;
    plan[rows].range = plan[result].range;
    Ok(())
}

/// How many steps of the input the offsets span. Whole steps cancel in the mean, but they move a
/// typical result by enough for its copies to round differently.
fn spread(graph: &Graph, plan: &GraphPlan, layer: &Node, step: f32) -> Result<f32> {
    let result_step = plan[layer.outputs[0]].params(IntType::Int8).scale;
    let mut gain = 0.0;
    for weights in weight_operands(graph, layer) {
        let tensor = weights.tensor(graph, layer);
        let squares: f32 = tensor.values::<f32>()?.iter().map(|it| it * it).sum();
        gain = (squares / tensor.shape()[0] as f32).sqrt();
    }
    let wanted = (2.0 * result_step / (gain * step)).ceil();
    Ok(wanted.min((COPIES - 1) as f32).max(1.0))
}

/// Evenly spaced fractions of `width` with a mean of zero, along the first axis of `row`.
fn offsets(graph: &mut Graph, row: ValueId, width: f32) -> Result<ValueId> {
    let fractions = (0..COPIES).map(|copy| (copy as f32 + 0.5) / COPIES as f32 - 0.5);
    let offsets = fractions.map(|fraction| fraction * width).collect();
    let mut shape = vec![1; graph.shape(row).rank().unwrap_or(0).max(2)];
    shape[0] = COPIES;
    Ok(graph.add_constant(Tensor::from_vec(&shape, offsets)?))
}

#[cfg(test)]
mod tests {
    use tflc_ir::{DType, GraphId, Module, Origin, Shape, Type};
    use tflc_runtime::{Kernels, Program};

    use super::*;
    use crate::metrics::Noise;
    use crate::plan::Plan;
    use crate::prepare::QatParams;
    use crate::{Mode, Recipe};

    fn results(module: &Module, rows: &[Tensor]) -> Vec<f32> {
        let program = Program::new(module, Kernels::Litert).unwrap();
        let mut all = Vec::new();
        for row in rows {
            let outputs = program.session().run(GraphId::MAIN, vec![row.clone()]);
            all.extend_from_slice(&outputs.unwrap()[0].values().unwrap());
        }
        all
    }

    #[test]
    fn dithering_gains_over_a_bit_at_any_rank() {
        let mut random = fastrand::Rng::with_seed(1);
        for shape in [&[64][..], &[1, 64], &[1, 1, 64]] {
            let mut graph = Graph::new("main");
            let x = graph.add_input("x", Type::new(DType::F32, Shape::fixed(shape)));
            // Weights of ±1/8 are exact in int8, so all noise is that of the activations.
            let weights = (0..32 * 64).map(|_| f32::from(random.u8(0..2)) / 4.0 - 0.125);
            let weights = Tensor::from_vec(&[32, 64], weights.collect()).unwrap();
            let inputs = [x, graph.add_constant(weights)];
            let op = Op::FullyConnected(Dense {
                keep_dims: true,
                ..Dense::default()
            });
            let layer = graph.apply(op, &inputs, Origin::new("dense")).unwrap();
            graph.add_output("y", graph.node(layer).outputs[0]);
            assert!(is_possible(&graph, graph.node(layer)));

            let mut rows = Vec::new();
            for _ in 0..16 {
                let row = (0..64).map(|_| 2.0 * random.f32() - 1.0);
                rows.push(Tensor::from_vec(shape, row.collect()).unwrap());
            }
            let recipe = Recipe {
                mode: Some(Mode::Int8),
                default_range: Some(Range::around_zero(4.0)),
                ..Recipe::default()
            };
            let float = Module::single(graph);
            let expected = results(&float, &rows);
            let mut plan = Plan::new(&float, &recipe, &QatParams::default(), None).unwrap();
            let plain = results(&plan.apply(&float).unwrap(), &rows);
            plan[GraphId::MAIN][layer].is_dithered = true;
            let module = plan.apply(&float).unwrap();
            tflc_ir::verify::module(&module).unwrap();

            let dithered_db = Noise::between(&results(&module, &rows), &expected).db();
            assert!(dithered_db > Noise::between(&plain, &expected).db() + 8.0);
        }
    }
}
