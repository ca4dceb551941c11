//! Gives quantized operators the forms that LiteRT runs fastest on a CPU.
//!
//! Each rewrite keeps the results, up to the last bit of an int16 value. `docs/latency.md` has the
//! measurements behind them.

mod conversions;
mod depthwise;
mod int32_sums;
#[cfg(test)]
mod tests;

use tflc_ir::Graph;
use tflc_ir::contract::Target;

use super::{Context, Pass};

pub const FAST_FORMS: Pass = Pass {
    name: "fast-forms",
    run: |module, context| {
        if context.platform.target == Target::Litert {
            for graph in &mut module.graphs {
                rewrite(graph, context);
            }
        }
        Ok(())
    },
};

fn rewrite(graph: &mut Graph, context: &Context) {
    if !context.has_size_limit {
        depthwise::to_convolutions(graph, context.platform);
    }
    if !context.integer_only {
        conversions::requantize_through_float(graph);
    }
    int32_sums::narrow_biases(graph, context);
    graph.prune();
}
