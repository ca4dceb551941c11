//! Drops operators and scales that change no result, since each has a record in Micro's arena.
//!
//! This runs after quantization, whose methods follow channels through the forms that it removes.

use tflc_ir::contract::Target;
use tflc_ir::{Graph, NodeId, Op, Quant, Type, ValueId};

use crate::passes::Pass;
use crate::passes::edit::find_nodes;

pub const DROP_RECORDS: Pass = Pass {
    name: "drop-records",
    run: |module, context| {
        if context.platform.target != Target::Micro {
            return Ok(());
        }
        for graph in &mut module.graphs {
            for layer in find_nodes(graph, |site| matches!(site.op(), Op::FullyConnected(_))) {
                skip_flattening(graph, layer);
                merge_equal_scales(graph, layer);
            }
        }
        Ok(())
    },
};

/// A FULLY_CONNECTED cuts its input into rows by itself, so it needs no RESHAPE to a matrix.
fn skip_flattening(graph: &mut Graph, id: NodeId) {
    let layer = graph.node(id);
    let rows = layer.inputs[0];
    let Some(reshape) = graph.producer(rows) else {
        return;
    };
    if reshape.op == Op::Reshape
        && matches!(layer.op, Op::FullyConnected(dense) if !dense.keep_dims)
        && matches!(graph.shape(reshape.inputs[0]).rank(), Some(2..=4))
        && graph.shape(reshape.inputs[0]).is_static()
        && graph.ty(reshape.inputs[0]).quant == graph.ty(rows).quant
        && graph.has_one_use(rows)
    {
        let unflattened = reshape.inputs[0];
        let reshape = reshape.id;
        graph.set_input(id, 0, unflattened);
        graph.remove_node(reshape);
    }
}

/// With a scale for each channel, the kernel keeps a multiplier and a shift for each. Weights from
/// quantization-aware training often have one scale that is only repeated.
fn merge_equal_scales(graph: &mut Graph, id: NodeId) {
    let parameters: Vec<ValueId> = graph
        .node(id)
        .operands()
        .skip(1)
        .map(|(_, value)| value)
        .collect();
    let types = parameters
        .iter()
        .map(|&value| per_tensor_type(graph, value));
    let Some(types) = types.collect::<Option<Vec<Type>>>() else {
        return;
    };
    for (value, ty) in parameters.into_iter().zip(types) {
        graph.set_type(value, ty);
    }
}

/// `None` unless the value is a constant with one user, whose channels all have the same scale.
fn per_tensor_type(graph: &Graph, value: ValueId) -> Option<Type> {
    graph.constant(value).filter(|_| graph.has_one_use(value))?;
    let ty = graph.ty(value);
    let quant = ty.quant.as_deref()?;
    let scale = *quant.scales().first()?;
    let zero_point = *quant.zero_points().first()?;
    let is_uniform = quant.scales().iter().all(|&other| other == scale)
        && quant.zero_points().iter().all(|&other| other == zero_point);
    let per_tensor = Quant::PerTensor { scale, zero_point };
    is_uniform.then(|| Type::quantized(ty.dtype, ty.shape.clone(), per_tensor))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{
        assert_same_results, before_and_after, module, operators, run_pass,
    };

    #[test]
    fn a_dense_layer_flattens_its_own_input_on_micro() {
        let before = module(&[1, 4, 4, 2], |net, x| {
            let flat = net.reshape(x, &[1, 32]);
            net.dense(flat, 3)
        });
        let for_litert = run_pass(DROP_RECORDS, &before, Target::Litert.into());
        assert_eq!(operators(&for_litert), operators(&before));
        let after = run_pass(DROP_RECORDS, &before, Target::Micro.into());
        assert_same_results(&before, &after);
        insta::assert_snapshot!(before_and_after(&before, &after));
    }
}
