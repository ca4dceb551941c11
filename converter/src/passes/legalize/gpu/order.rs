//! Orders the operators so that those which stay on the CPU split the graph as little as they can.
//!
//! LiteRT cuts the graph into runs for the GPU and for the CPU, starting with the kind of the first
//! operator, and the delegate takes only one run. If the cast of one input came after the first
//! layer of another, that layer would be a run of its own.

use tflc_ir::Graph;
use tflc_ir::contract::{Site, gpu};

/// Moves the CPU's operators that depend on no operator of the GPU to the front.
pub fn cpu_first(graph: &mut Graph) {
    let mut is_leading = vec![false; graph.node_slots()];
    let mut order = graph.schedule();
    for &id in &order {
        let node = graph.node(id);
        let mut producers = node
            .inputs
            .iter()
            .filter_map(|&value| graph.producer(value));
        is_leading[id.index()] = node.op.is_pure()
            && producers.all(|producer| is_leading[producer.id.index()])
            && gpu::objection(Site { graph, node }).is_some();
    }
    if is_leading.contains(&true) {
        order.sort_by_key(|id| !is_leading[id.index()]);
        graph.reorder(&order);
    }
}
