//! Advice for the user about a TensorFlow operator that has no translation.

use super::custom::{DETECTION, can_be_custom};
use super::{Site, Value};
use crate::tensorflow::graph::is_standard;

const CUT_THE_GRAPH: &str =
    "cut the graph before or after unsupported operators, with --output-node or --input-node";

const SWITCH_OFF_AUGMENTATION: &str = "Keras 3 exports augmentation layers such as RandomFlip \
    switched on; to switch them off, export keras.Model(inputs, model(inputs, training=False)), \
    where inputs is a keras.Input";

pub(super) fn for_unknown_operator(site: &Site) -> String {
    let op = site.op();
    if op.starts_with("Decode") || op.starts_with("Parse") || op == "ReadFile" {
        return format!(
            "decode the data in your application, and cut the graph here: --input-node {}=SHAPE",
            site.name
        );
    }
    if op.starts_with("StatelessRandom") {
        return SWITCH_OFF_AUGMENTATION.to_owned();
    }
    if op == DETECTION {
        return "add --allow-custom-ops; LiteRT has this operator".to_owned();
    }
    let mut operands = site.operands.iter();
    let takes_only_tensors =
        operands.all(|value| matches!(value, Value::Tensor(_) | Value::Poison(_)));
    if !takes_only_tensors || !can_be_custom(site.node) {
        CUT_THE_GRAPH.to_owned()
    } else if is_standard(op) {
        format!("{CUT_THE_GRAPH}, or leave them to TensorFlow's kernels with --allow-flex-ops")
    } else {
        format!("{CUT_THE_GRAPH}, or leave them to your own kernels with --allow-custom-ops")
    }
}
