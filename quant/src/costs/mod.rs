//! Estimates the nanoseconds that a node takes in LiteRT with XNNPACK, on one thread.
//!
//! Every choice that weighs time asks here. An estimate is the node's work times a measured rate,
//! plus the cost of the call. The rates come from one x86-64 processor, so they serve to tell fast
//! from slow, and not to predict a latency.
//!
//! | Node | Its work |
//! |---|---|
//! | A layer | Its multiply-adds, with the output channels rounded up to whole vectors |
//! | A pool | The elements of all its windows |
//! | An operator that moves data | The elements of its results |
//! | Any other | The elements of its largest operand or result |

mod table;

use table::Row;
use tflc_ir::contract::accumulator::has_optimized_16x8_kernel;
use tflc_ir::contract::{Site, terms_per_result, xnnpack};
use tflc_ir::{DType, Graph, Module, Op, ValueId};

use crate::kernels::Kernels;
use crate::plan::{GraphPlan, Plan, Scheme};
use crate::roles::{is_numeric, is_weighted};
use crate::{IntType, expansions};

/// The size that a dynamic dimension is taken to have. A dynamic batch counts as 1.
const TYPICAL_SIZE: f64 = 64.0;
/// The matrix kernels compute this many output channels at once.
const CHANNELS_PER_VECTOR: usize = 16;
/// The sums of a 16x8 layer of up to this depth can usually be made to fit in 32 bits.
const TYPICAL_INT32_DEPTH: usize = 8192;

/// The time of a node of the float graph, if it computes in this scheme.
pub(crate) fn of_node(site: Site, scheme: Scheme, kernels: Kernels) -> f64 {
    let dtype = scheme.int().map_or(DType::F32, IntType::dtype);
    if is_weighted(site.op()) {
        return of_layer(site, dtype, kernels);
    }
    if let Some(int) = scheme.int()
        && !kernels.runs_directly(site.graph, site.node, int)
        && let Some(steps) = expansions::steps(site.graph, site.node, int)
    {
        let mut total = 0.0;
        for step in steps {
            total += of_work(row_of(&step.op), dtype, true, work(site));
        }
        return total;
    }
    let is_taken = xnnpack::refusal_in_type(site, dtype).is_none();
    of_work(row_of(site.op()), dtype, is_taken, work(site))
}

/// The time of a graph as it is planned, without its conversions and nested graphs.
pub(crate) fn of_graph(graph: &Graph, plan: &GraphPlan, kernels: Kernels) -> f64 {
    let mut total = 0.0;
    for node in graph.nodes() {
        if is_numeric(graph, node) {
            total += of_node(Site { graph, node }, plan[node.id].scheme, kernels);
        }
    }
    total
}

/// The time of a module as it is planned, with each nested graph counted once.
pub(crate) fn of_module(module: &Module, plan: &Plan) -> f64 {
    let ids = module.graph_ids();
    ids.map(|id| of_graph(module.graph(id), &plan[id], plan.kernels))
        .sum()
}

/// The time to convert a value between float and this type, in either direction.
pub(crate) fn of_conversion(graph: &Graph, value: ValueId, int: IntType) -> f64 {
    let count = elements(graph, value);
    let there = of_work(Row::named("QUANTIZE"), int.dtype(), true, count);
    let back = of_work(Row::named("DEQUANTIZE"), int.dtype(), true, count);
    there.midpoint(back)
}

/// The time that 16-bit activations add to an 8-bit layer, with the conversions around it.
pub(crate) fn of_raise_to_16_bits(layer: Site, kernels: Kernels) -> f64 {
    let mut extra = of_layer(layer, DType::I16, kernels) - of_layer(layer, DType::I8, kernels);
    let data = layer.node.inputs[layer.op().facts().data];
    for value in [data, layer.node.outputs[0]] {
        extra += of_conversion(layer.graph, value, IntType::Int16);
    }
    extra
}

/// The time of the lookup table that XNNPACK makes of a float function between 8-bit values.
pub(crate) fn of_lookup_table(site: Site) -> f64 {
    of_work(Row::named("lookup table"), DType::I8, true, work(site))
}

/// The time that a 16x8 depthwise convolution takes for each tap of one channel.
pub fn of_16x8_depthwise_tap() -> f64 {
    Row::named("DEPTHWISE_CONV_2D").by_default(DType::I16)
}

/// The time that the optimized 16x8 kernel takes for one term of all its output channels.
pub fn of_optimized_16x8_term(channels: usize) -> f64 {
    let rate = Row::named("layer with int32 sums").by_default(DType::I16);
    rate * channels.next_multiple_of(CHANNELS_PER_VECTOR) as f64
}

/// The number of a value's elements, with typical sizes for its dynamic dimensions.
pub fn elements(graph: &Graph, value: ValueId) -> f64 {
    let dims = graph.shape(value).dims().unwrap_or_default();
    let dynamic = dims.iter().skip(1).filter(|dim| dim.known().is_none());
    graph.known_elements(value) as f64 * TYPICAL_SIZE.powi(dynamic.count() as i32)
}

fn of_layer(site: Site, dtype: DType, kernels: Kernels) -> f64 {
    let Site { graph, node } = site;
    let result = node.outputs[0];
    let growth = elements(graph, result) / graph.known_elements(result).max(1) as f64;
    let multiply_adds = graph.multiply_adds(node) as f64 * growth;
    let channels = graph.shape(result).size(-1).unwrap_or(1).max(1);
    let padding = channels.next_multiple_of(CHANNELS_PER_VECTOR) as f64 / channels as f64;
    let depth = terms_per_result(site).unwrap_or(0);

    let is_taken = xnnpack::refusal_in_type(site, dtype).is_none();
    let is_optimized =
        has_optimized_16x8_kernel(site.op(), kernels.platform) && depth <= TYPICAL_INT32_DEPTH;
    let (name, work) = match site.op() {
        Op::DepthwiseConv2d(_) if depth > xnnpack::MAX_DEPTHWISE_TAPS => {
            ("large depthwise window", multiply_adds)
        }
        Op::DepthwiseConv2d(_) => ("DEPTHWISE_CONV_2D", multiply_adds),
        Op::Lstm(_) | Op::Conv3d(_) | Op::Conv3dTranspose(_) => ("CONV_2D", multiply_adds),
        _ if dtype == DType::I16 && is_optimized => {
            ("layer with int32 sums", multiply_adds * padding)
        }
        op if is_taken => (op.name(), multiply_adds * padding),
        op => (op.name(), multiply_adds),
    };
    of_work(Row::named(name), dtype, is_taken, work)
}

/// An operator outside XNNPACK also costs the end of one partition and the start of the next.
fn of_work(row: Row, dtype: DType, may_be_taken: bool, work: f64) -> f64 {
    let call = Row::named("operator call");
    if may_be_taken && let Some(rate) = row.in_xnnpack(dtype) {
        return call.by_default(dtype) + rate * work;
    }
    let overhead = call.builtin(dtype).unwrap_or_default();
    let crossing = Row::named("partition").by_default(DType::I8);
    overhead + crossing + row.builtin(dtype).unwrap_or_default() * work
}

/// The operators that move data and were not measured copy whole rows, as GATHER does.
fn row_of(op: &Op) -> Row {
    let row = Row::named(op.name());
    if op.only_moves_data() && row.builtin(DType::F32).is_none() {
        return Row::named("GATHER");
    }
    row
}

fn work(site: Site) -> f64 {
    let results = site.node.outputs.iter();
    let of_results: f64 = results.map(|&value| elements(site.graph, value)).sum();
    match site.op() {
        Op::MaxPool(pool) | Op::AveragePool(pool) => {
            of_results * pool.window[0] as f64 * pool.window[1] as f64
        }
        op if op.only_moves_data() => of_results,
        _ => {
            let sizes = site.values().map(|value| elements(site.graph, value));
            sizes.fold(0.0, f64::max)
        }
    }
}
