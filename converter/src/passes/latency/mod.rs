//! Gives the operators of a quantized model the forms that LiteRT runs fastest on a CPU.
//!
//! Each rewrite keeps the results, up to the last bits of an int16 value. `docs/latency.md` has the
//! measurements behind them.

mod conversions;
mod depthwise;
mod filters;
mod folding;
mod gathers;
mod int32_sums;
mod subpixel;
#[cfg(test)]
mod tests;

use tflc_ir::contract::{self, RuntimeVersion, Site, Target};
use tflc_ir::{Graph, Module};
use tflc_quant::costs;

use super::{Context, Pass};

/// The first release whose kernels take all the forms that the rewrites of layers write.
const FORMS_SINCE: RuntimeVersion = RuntimeVersion::new(2, 9);
/// A rewrite has to save this many nanoseconds, and this share of its graph's time.
const MIN_SAVING: f64 = 8_000.0;
const MIN_SAVING_SHARE: f64 = 0.005;
/// A file counts as this much larger than its constants, so that a tiny one may still grow.
const SMALL_FILE_BYTES: f64 = 65_536.0;

pub const FAST_FORMS: Pass = Pass {
    name: "fast-forms",
    run: |module, context| {
        if context.platform.target == Target::Litert && has_integer_activations(module) {
            for graph in &mut module.graphs {
                rewrite(graph, context);
            }
        }
        Ok(())
    },
};

fn has_integer_activations(module: &Module) -> bool {
    contract::sites(module).any(|site| site.result().is_some_and(|ty| ty.quant.is_some()))
}

fn rewrite(graph: &mut Graph, context: &Context) {
    if !context.has_size_limit && context.platform.has(FORMS_SINCE) {
        let bar = Bar::for_graph(graph, context);
        depthwise::to_convolutions(graph, context.platform, bar);
        subpixel::replace_transposed_convolutions(graph, bar);
        folding::fold_narrow_convolutions(graph, context.platform, bar);
        gathers::replace_slow_copies(graph, bar);
    }
    if !context.integer_only {
        conversions::requantize_through_float(graph);
    }
    int32_sums::narrow_biases(graph, context);
    graph.prune();
}

/// What a rewrite has to achieve to be worth a less familiar graph and a larger file.
#[derive(Clone, Copy)]
struct Bar {
    min_saving: f64,
    /// As in the mode `mixed`, twice the size is held to be as bad as twice the time.
    time_per_byte: f64,
}

impl Bar {
    fn for_graph(graph: &Graph, context: &Context) -> Self {
        let mut time = 0.0;
        for node in graph.nodes() {
            time += costs::of_stored_node(Site { graph, node }, context.platform);
        }
        let constants = graph.value_ids().filter_map(|value| graph.constant(value));
        let bytes: f64 = constants.map(|tensor| tensor.byte_len() as f64).sum();
        Self {
            min_saving: MIN_SAVING.max(MIN_SAVING_SHARE * time),
            time_per_byte: time / (bytes + SMALL_FILE_BYTES),
        }
    }

    fn net_saving(self, change: Change) -> f64 {
        change.time_before - change.time_after - self.time_per_byte * change.added_bytes as f64
    }

    fn is_cleared_by(self, change: Change) -> bool {
        self.net_saving(change) >= self.min_saving
    }
}

/// The estimated effect of a rewrite. Times are in nanoseconds.
#[derive(Clone, Copy)]
struct Change {
    time_before: f64,
    time_after: f64,
    added_bytes: usize,
}
