//! Fixes a dynamic batch dimension, as `--batch` asks, or because a target needs static shapes.
//!
//! The new shapes are propagated through the graph and into the graphs that it calls. Shape
//! arithmetic that has become constant is folded on the way.

use tflc_ir::contract::{Rule, Violation};
use tflc_ir::{Dim, Graph, GraphId, Module, Node, Op, Shape, Source, ValueId};

use crate::builder::Builder;

/// Each call gets its own copy of the graphs that it runs, so shared graphs could multiply
/// exponentially without this limit.
const MAX_GRAPHS: usize = 4096;

/// An input whose batch dimension has been fixed.
pub struct FixedInput {
    name: String,
    old: Shape,
    new: Shape,
}

/// Returns a warning for each input whose shape changes.
pub fn set_to_one(module: &mut Module) -> Vec<Violation> {
    let mut warnings = Vec::new();
    for FixedInput { name, old, new } in fix(module, 1) {
        let cause =
            format!("the target needs fixed sizes, so this input's shape {old} becomes {new}");
        warnings.push(Violation::new(Rule::Shape, &name, cause).warning());
    }
    warnings
}

/// Sets the first dimension of each input to `batch`, where it is dynamic.
pub fn fix(module: &mut Module, batch: usize) -> Vec<FixedInput> {
    let mut fixed = Vec::new();
    for id in entry_graphs(module) {
        let graph = module.graph(id);
        let mut input_shapes = Vec::new();
        let earlier_count = fixed.len();
        for port in graph.inputs() {
            let old = graph.shape(port.value).clone();
            let new = with_batch(&old, batch);
            input_shapes.push(new.clone());
            if new != old {
                let name = port.name.clone();
                fixed.push(FixedInput { name, old, new });
            }
        }
        if fixed.len() > earlier_count {
            module.graphs[id.index()] = specialize(module, id, &input_shapes, batch);
        }
    }
    if !fixed.is_empty() {
        module.prune();
    }
    fixed
}

/// The main graph and the graphs of the signatures, each once.
pub fn entry_graphs(module: &Module) -> Vec<GraphId> {
    let mut ids = module.signature_graphs();
    if !module.graphs.is_empty() && !ids.contains(&GraphId::MAIN) {
        ids.insert(0, GraphId::MAIN);
    }
    ids
}

fn with_batch(shape: &Shape, batch: usize) -> Shape {
    match shape.dims() {
        Some([Dim::Symbol(_), rest @ ..]) => [&[Dim::Known(batch)], rest].concat().into(),
        _ => shape.clone(),
    }
}

/// Returns a copy of a graph for inputs of these shapes. Copies of the graphs that it calls are
/// added to `module`.
fn specialize(module: &mut Module, id: GraphId, input_shapes: &[Shape], batch: usize) -> Graph {
    let mut builder = Builder::new(module.graph(id).clone());
    for (port, shape) in module.graph(id).inputs().iter().zip(input_shapes) {
        refine(&mut builder, port.value, shape);
    }
    // The state of an LSTM has a batch dimension too.
    for index in 0..builder.graph.value_slots() {
        let value = ValueId(index as u32);
        if matches!(builder.graph.value(value).source, Source::State) {
            let shape = with_batch(builder.graph.shape(value), batch);
            refine(&mut builder, value, &shape);
        }
    }

    for id in builder.graph.schedule() {
        let node = builder.graph.node(id).clone();
        if can_emit_again(&builder.graph, &node) {
            emit_again(&mut builder, &node);
            continue;
        }
        let result_shapes = if node.op.graphs().is_empty() {
            inferred_shapes(&builder.graph, &node)
        } else {
            specialize_call(module, &mut builder.graph, &node, batch)
        };
        for (&value, shape) in node.outputs.iter().zip(result_shapes.unwrap_or_default()) {
            refine(&mut builder, value, &shape);
        }
    }
    builder.graph
}

/// A shape that contradicts what is known is ignored here. The check after legalization names the
/// dimensions that stay dynamic.
fn refine(builder: &mut Builder, value: ValueId, shape: &Shape) {
    builder.refine(value, &shape.without_symbols()).ok();
}

/// The builder would drop the scales of a quantized result, and fold a DEQUANTIZE of weights.
pub fn can_emit_again(graph: &Graph, node: &Node) -> bool {
    let is_quantized = node
        .outputs
        .iter()
        .any(|&value| graph.ty(value).quant.is_some());
    node.op.is_pure() && !is_quantized && node.op != Op::Dequantize
}

/// Replaces a node by a new one, whose types are inferred anew and which is folded if possible.
pub fn emit_again(builder: &mut Builder, node: &Node) {
    builder.origin = node.origin.clone();
    let Ok(results) = builder.emit(node.op.clone(), &node.inputs) else {
        return;
    };
    for (&old, new) in node.outputs.iter().zip(results) {
        if builder.graph.dtype(old) == builder.graph.dtype(new) {
            let old_shape = builder.graph.shape(old).clone();
            refine(builder, new, &old_shape);
            builder.graph.replace_uses(old, new);
        }
    }
}

fn inferred_shapes(graph: &Graph, node: &Node) -> Option<Vec<Shape>> {
    let results = graph.infer(&node.op, &node.inputs).ok()??;
    Some(results.into_iter().map(|result| result.ty.shape).collect())
}

/// Points an IF or a WHILE at specialized copies of its graphs, and returns its result shapes.
fn specialize_call(
    module: &mut Module,
    graph: &mut Graph,
    node: &Node,
    batch: usize,
) -> Option<Vec<Shape>> {
    if module.graphs.len() >= MAX_GRAPHS {
        return None;
    }
    let arguments = match node.op {
        Op::If { .. } => node.inputs.get(1..)?,
        Op::While { .. } => &node.inputs[..],
        _ => return None,
    };
    let argument_shapes: Vec<Shape> = arguments
        .iter()
        .map(|&value| graph.shape(value).without_symbols())
        .collect();
    let op = node.op.with_graphs(|id| {
        let specialized = specialize(module, id, &argument_shapes, batch);
        module.add_graph(specialized)
    });

    let result_shapes = match op {
        Op::If {
            then, otherwise, ..
        } => {
            let then_shapes = output_shapes(module.graph(then));
            let else_shapes = output_shapes(module.graph(otherwise));
            then_shapes
                .iter()
                .zip(&else_shapes)
                .map(|(a, b)| a.either(b))
                .collect()
        }
        // The copy of the body is only right if every iteration sees the same shapes.
        Op::While { body, .. } if output_shapes(module.graph(body)) == argument_shapes => {
            argument_shapes
        }
        _ => return None,
    };
    graph.set_op(node.id, op);
    Some(result_shapes)
}

fn output_shapes(graph: &Graph) -> Vec<Shape> {
    let outputs = graph.outputs().iter();
    outputs
        .map(|port| graph.shape(port.value).without_symbols())
        .collect()
}
