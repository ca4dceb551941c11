//! Replaces MediaPipe's custom operators by builtins, which quantize and run in every runtime.
//!
//! What each operator computes is defined by its kernel in `mediapipe/util/tflite/operations`.

mod layers;
mod transforms;

use tflc_ir::{DType, Graph, Module, Node, Op, ensure};

use super::replace::{Formula, replace};
use crate::builder::expr::Val;
use crate::builder::{Builder, Result};
use crate::refusal::Refusal;

fn formula_for(op: &Op) -> Option<Formula> {
    let Op::Custom { code, .. } = op else {
        return None;
    };
    Some(match &**code {
        "Convolution2DTransposeBias" => layers::transposed_convolution,
        "MaxPoolingWithArgmax2D" => layers::pool_with_argmax,
        "MaxUnpooling2D" => layers::unpool,
        "FusedBatchNormV3" => layers::batch_norm,
        "Resampler" => transforms::resample,
        "TransformTensorBilinear" => transforms::transform_image,
        "TransformLandmarks" => transforms::transform_landmarks,
        "Landmarks2TransformMatrix" => transforms::crop_matrix,
        _ => return None,
    })
}

/// Returns a note for each operator that has to stay a custom one.
pub fn replace_custom_operators(module: &mut Module) -> Vec<String> {
    let mut notes = Vec::new();
    for graph in &mut module.graphs {
        if graph.nodes().any(|node| formula_for(&node.op).is_some()) {
            Builder::edit(graph, |builder| replace_in_graph(builder, &mut notes));
            graph.prune();
        }
    }
    notes
}

fn replace_in_graph(builder: &mut Builder, notes: &mut Vec<String>) {
    for id in builder.graph.schedule() {
        let node = builder.graph.node(id).clone();
        let Some(formula) = formula_for(&node.op) else {
            continue;
        };
        let replaced =
            ensure_float(&builder.graph, &node).and_then(|()| replace(builder, &node, formula));
        if let Err(cause) = replaced {
            let name = node.origin.name();
            let code = node.op.name();
            notes.push(format!(
                "`{name}` stays the custom operator {code}: {cause}"
            ));
        }
    }
}

fn ensure_float(graph: &Graph, node: &Node) -> Result<()> {
    ensure!(!node.outputs.is_empty(), "it has no result");
    for index in 0..node.inputs.len() {
        let dtype = node.input(index).map(|value| graph.dtype(value));
        ensure!(
            dtype == Some(DType::F32),
            "its operand {index} is not float32"
        );
    }
    Ok(())
}

/// The operands, which must have these ranks.
fn with_ranks<'a, const N: usize>(operands: &[Val<'a>], ranks: [usize; N]) -> Result<[Val<'a>; N]> {
    let found = operands.iter().map(|operand| operand.shape().rank());
    match operands.try_into() {
        Ok(operands) if found.eq(ranks.map(Some)) => Ok(operands),
        _ => Err(Refusal::Invalid(format!(
            "its operands do not have the ranks {ranks:?}"
        ))),
    }
}

fn options(node: &Node) -> &[u8] {
    match &node.op {
        Op::Custom { options, .. } => options,
        _ => &[],
    }
}

fn lacks_option(key: &str) -> Refusal {
    Refusal::Invalid(format!("its options lack `{key}`"))
}
