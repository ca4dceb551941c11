//! Replaces a node of a file by what a formula builds.

use tflc_ir::{Node, ensure};

use crate::builder::expr::{Context, Val};
use crate::builder::{Builder, Result};

/// Takes a node and the values of its operands. It may leave out the last results if nothing uses
/// them.
pub type Formula = for<'a> fn(&Node, &[Val<'a>]) -> Result<Vec<Val<'a>>>;

/// If this fails, the node stays, and the graph may have gained dead nodes.
pub fn replace(builder: &mut Builder, node: &Node, formula: Formula) -> Result<()> {
    builder.origin = node.origin.clone();
    let cx = Context::new(builder);
    let operands: Vec<_> = node.inputs.iter().map(|&id| cx.value(id)).collect();
    let results = cx.finish(formula(node, &operands))?;

    let graph = &builder.graph;
    for (index, &old) in node.outputs.iter().enumerate() {
        let Some(&new) = results.get(index) else {
            ensure!(!graph.is_used(old), "its result {index} is used");
            continue;
        };
        ensure!(
            graph.dtype(old) == graph.dtype(new)
                && graph.shape(old).unify(graph.shape(new)).is_some(),
            "its result is stored as {}, but would be {}",
            graph.ty(old),
            graph.ty(new)
        );
    }
    for (&old, new) in node.outputs.iter().zip(results) {
        // The users' types were inferred from the old shape.
        let shape = builder.shape(old).clone();
        builder.refine(new, &shape)?;
        builder.graph.replace_uses(old, new);
    }
    builder.graph.remove_node(node.id);
    Ok(())
}
