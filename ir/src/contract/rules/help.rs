//! The phrases that the messages of several rules share.

use crate::Type;
use crate::contract::Target;

/// The help for a fault that `tflc convert` works around.
pub const CONVERT_AGAIN: &str = "pass the file through `tflc convert`, which works around this";

/// The help for something that the target lacks, and that only a larger runtime has.
pub fn leave_to_larger_runtime(target: Target) -> &'static str {
    match target {
        Target::Litert | Target::Gpu => {
            "compute this part outside the model, \
             cutting the graph with --input-node or --output-node"
        }
        Target::Micro => "cut the graph before it with --output-node, or use --target litert",
        Target::EthosU => {
            "cut the graph before it with --output-node, \
             or use --target micro and let Vela leave it to the CPU"
        }
    }
}

/// A tensor's quantization parameters, to follow "has" in a message.
pub fn describe_scale(ty: &Type) -> String {
    match ty.per_tensor() {
        Some((scale, zero_point)) => format!("scale {scale:e} and zero point {zero_point}"),
        None if ty.quant.is_some() => "several scales".into(),
        None => "no scale".into(),
    }
}
