//! Gives a file's graphs the form in which the builder would have made them.
//!
//! The passes and the quantizer expect constants to be folded, and a product with constant weights
//! to be a FULLY_CONNECTED. Other converters often leave a BATCH_MATMUL there, which has no kernel
//! for four-bit weights and no bias.

use tflc_ir::{DType, Graph, Module, Node, Op};

use super::replace::replace;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::{Builder, Result};
use crate::passes::legalize::dynamic_batch::{can_emit_again, emit_again};

/// Whether some operator computes on quantized values. Rewriting around it would gain little, and
/// could change which values share a scale.
pub fn has_quantized_operators(module: &Module) -> bool {
    for graph in &module.graphs {
        for node in graph.nodes().filter(|node| node.op != Op::Dequantize) {
            let mut operands = node.operands();
            if operands.any(|(_, value)| graph.ty(value).quant.is_some()) {
                return true;
            }
        }
    }
    false
}

/// With `widen_float16`, weights that are stored as float16 become float32 constants.
pub fn normalize(module: &mut Module, widen_float16: bool) {
    for graph in &mut module.graphs {
        Builder::edit(graph, |builder| {
            for id in builder.graph.schedule() {
                let node = builder.graph.node(id).clone();
                normalize_node(builder, &node, widen_float16);
            }
        });
        graph.prune();
    }
}

fn normalize_node(builder: &mut Builder, node: &Node, widen_float16: bool) {
    let graph = &builder.graph;
    if matches!(node.op, Op::BatchMatMul { .. }) && has_float_constant(graph, node) {
        // A product that the builder refuses stays as it is.
        replace(builder, node, product).ok();
    } else if can_emit_again(graph, node) || (widen_float16 && reads_float16_weights(graph, node)) {
        emit_again(builder, node);
    }
}

fn has_float_constant(graph: &Graph, node: &Node) -> bool {
    let mut constants = node
        .inputs
        .iter()
        .filter_map(|&value| graph.constant(value));
    constants.any(|constant| constant.dtype() == DType::F32)
}

fn reads_float16_weights(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Dequantize
        && graph
            .constant(node.inputs[0])
            .is_some_and(|weights| weights.dtype() == DType::F16)
}

fn product<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let mut spec = MatMulSpec::default();
    if let Op::BatchMatMul { adj_x, adj_y, .. } = node.op {
        spec.transpose_a = adj_x;
        spec.transpose_b = adj_y;
    }
    Ok(vec![matmul(operands[0], operands[1], spec)?])
}
