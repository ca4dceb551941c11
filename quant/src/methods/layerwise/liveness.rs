//! Finds when each value can be freed, and how much memory one sample takes at its peak.

use tflc_ir::{Graph, Node, ValueId};
use tflc_runtime::{Program, Samples};

use crate::{Result, graph_of_sample};

/// For each node, the values that no later node reads.
pub fn last_uses(graph: &Graph, order: &[&Node]) -> Vec<Vec<ValueId>> {
    let mut is_read_later = vec![false; graph.value_slots()];
    let mut last_uses = vec![Vec::new(); order.len()];
    for (node, dead) in order.iter().zip(&mut last_uses).rev() {
        for &value in node.outputs.iter().chain(&node.inputs) {
            if !is_read_later[value.index()] {
                is_read_later[value.index()] = true;
                dead.push(value);
            }
        }
    }
    last_uses
}

/// The most bytes that are live at once for the first sample. Shapes may be dynamic, so it is run.
pub fn peak_bytes(
    program: &Program,
    samples: &dyn Samples,
    order: &[&Node],
    last_uses: &[Vec<ValueId>],
) -> Result<usize> {
    let id = graph_of_sample(program.module(), samples, 0);
    let graph = program.module().graph(id);
    let inputs = samples.sample(0).map_err(tflc_runtime::Error::Sample)?;
    let mut bytes = vec![0; graph.value_slots()];
    program
        .session()
        .run_observed(id, inputs, &mut |graph, value, tensor| {
            if graph == id {
                bytes[value.index()] = tensor.byte_len();
            }
        })?;

    let mut live: usize = graph
        .inputs()
        .iter()
        .map(|port| bytes[port.value.index()])
        .sum();
    let mut peak = 0;
    for (node, dead) in order.iter().zip(last_uses) {
        live += total_bytes(&bytes, &node.outputs);
        peak = live.max(peak);
        live = live.saturating_sub(total_bytes(&bytes, dead));
    }
    Ok(peak)
}

fn total_bytes(bytes: &[usize], values: &[ValueId]) -> usize {
    values.iter().map(|value| bytes[value.index()]).sum()
}
