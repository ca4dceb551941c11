//! Keeps a model clear of a fault of XNNPACK that shows only from the second run on.
//!
//! Where sizes depend on data, XNNPACK's workspace may grow and move in the middle of a run. A delegated RESHAPE of a
//! graph's input then gives garbage in later runs. A computed shape leaves that RESHAPE to LiteRT's own kernel.

use tflc_ir::contract::{Site, sites};
use tflc_ir::op::Binary;
use tflc_ir::{Graph, Module, Node, Op, Source, ValueId};

/// Has to follow all folding, which would undo it.
pub fn guard_input_reshapes(module: &mut Module) {
    if !sites(module).any(sizes_depend_on_data) {
        return;
    }
    for graph in &mut module.graphs {
        let exposed: Vec<_> = graph.nodes().filter(|node| is_exposed(graph, node)).cloned().collect();
        for Node { id, inputs, origin, .. } in exposed {
            let ty = graph.ty(inputs[1]).clone();
            let copy = graph.add_node(Binary::Maximum.into(), &[inputs[1]; 2], vec![ty], origin);
            graph.set_input(id, 1, graph.node(copy).outputs[0]);
        }
    }
}

fn sizes_depend_on_data(Site { graph, node }: Site) -> bool {
    let is_static = |&value: &ValueId| graph.shape(value).is_static();
    let opens = matches!(node.op, Op::Where | Op::Unique(_)) || node.operands().all(|(_, value)| is_static(&value));
    opens && !node.outputs.iter().all(is_static)
}

fn is_exposed(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Reshape
        && matches!(graph.value(node.inputs[0]).source, Source::Input)
        && graph.constant(node.inputs[1]).is_some_and(|sizes| !sizes.is_empty())
        && (graph.dtype(node.inputs[0]).is_float() || graph.ty(node.inputs[0]).quant.is_some())
}
