//! Makes a model's int64 inputs and outputs int32, for the targets that have no int64.
//!
//! Only casts are added here. Legalization then narrows the operators between them where it can.

use tflc_ir::contract::entry_graphs;
use tflc_ir::{DType, Graph, Module, Op, Type, ValueId};

use super::edit::{add_op, insert_after};

/// Gives the int64 inputs and outputs of every signature the type int32.
pub fn narrow_ports(module: &mut Module) {
    for id in entry_graphs(module) {
        let graph = module.graph_mut(id);
        for port in graph.inputs().to_vec() {
            if graph.dtype(port.value) == DType::I64 {
                graph.set_type(port.value, retyped(graph, port.value, DType::I32));
                insert_after(graph, port.value, |graph| {
                    Some(cast(graph, port.value, DType::I64))
                });
            }
        }
        for position in 0..graph.outputs().len() {
            let value = graph.outputs()[position].value;
            if graph.dtype(value) == DType::I64 {
                let narrow = cast(graph, value, DType::I32);
                graph.set_output(position, narrow);
            }
        }
        graph.prune();
    }
}

fn cast(graph: &mut Graph, value: ValueId, dtype: DType) -> ValueId {
    let ty = retyped(graph, value, dtype);
    add_op(graph, Op::Cast(dtype), &[value], ty)
}

fn retyped(graph: &Graph, value: ValueId, dtype: DType) -> Type {
    Type::new(dtype, graph.shape(value).clone())
}
