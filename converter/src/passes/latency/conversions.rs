//! Converts to and from int16 by way of float.
//!
//! LiteRT's QUANTIZE from one integer type to another takes 4 ns for each element if either is
//! int16. A DEQUANTIZE and a QUANTIZE from float take 0.4 ns together.

use tflc_ir::contract::Site;
use tflc_ir::{DType, Graph, Op, Type, ValueId};
use tflc_quant::costs;

use crate::passes::edit::{add_op, find_nodes};

/// With fewer elements, the second call costs more than it saves.
const MIN_ELEMENTS: f64 = 128.0;

pub fn requantize_through_float(graph: &mut Graph) {
    for id in find_nodes(graph, is_slow_requantization) {
        let real = dequantized(graph, graph.node(id).inputs[0]);
        graph.set_input(id, 0, real);
    }
}

fn is_slow_requantization(site: Site) -> bool {
    let Op::Quantize(target) = *site.op() else {
        return false;
    };
    let source = site.input(0);
    source.per_tensor().is_some()
        && (source.dtype == DType::I16 || target == DType::I16)
        && costs::elements(site.graph, site.node.inputs[0]) >= MIN_ELEMENTS
}

/// The float form of a quantized value. An existing DEQUANTIZE serves, if there is one.
pub fn dequantized(graph: &mut Graph, value: ValueId) -> ValueId {
    let mut readers = graph.uses(value).iter().map(|at| graph.node(at.node));
    if let Some(existing) = readers.find(|reader| reader.op == Op::Dequantize) {
        return existing.outputs[0];
    }
    let ty = Type::new(DType::F32, graph.shape(value).clone());
    add_op(graph, Op::Dequantize, &[value], ty)
}
