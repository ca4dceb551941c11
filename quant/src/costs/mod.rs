//! Estimates the nanoseconds that a node takes in LiteRT with XNNPACK, on one thread.
//!
//! Every choice that weighs time asks here. An estimate is the node's work times a measured rate,
//! plus the cost of the call. The rates come from one x86-64 processor, so they serve to tell fast
//! from slow, and not to predict a latency.
//!
//! | Node | Its work |
//! |---|---|
//! | A layer | Its multiply-adds, with the channels rounded up to whole blocks |
//! | A pool | The elements of all its windows |
//! | An operator that moves data | The elements of its results |
//! | Any other | The elements of its largest operand or result |

mod layers;
mod table;

pub use layers::Convolution;
use table::Row;
use tflc_ir::contract::{Platform, Site, xnnpack};
use tflc_ir::{DType, Graph, Module, Op, ValueId};

use crate::kernels::Kernels;
use crate::plan::{GraphPlan, Plan, Scheme};
use crate::roles::{is_numeric, is_weighted};
use crate::{IntType, expansions};

/// The size that a dynamic dimension is taken to have. A dynamic batch counts as 1.
const TYPICAL_SIZE: f64 = 64.0;
/// The number of times that a loop's body is taken to run.
pub(crate) const TYPICAL_ITERATIONS: f64 = 32.0;

/// The time of a node of the float graph, if it computes in this scheme.
pub(crate) fn of_node(site: Site, scheme: Scheme, kernels: Kernels) -> f64 {
    let dtype = scheme.int().map_or(DType::F32, IntType::dtype);
    if is_weighted(site.op()) {
        return layers::time(site, dtype, kernels.platform);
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

/// The multiply-adds of a module, with each nested graph counted once.
pub(crate) fn multiply_adds(module: &Module) -> f64 {
    let mut total = 0.0;
    for graph in &module.graphs {
        for node in graph.nodes() {
            total += graph.multiply_adds(node) as f64;
        }
    }
    total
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
    let mut extra = layers::time(layer, DType::I16, kernels.platform);
    extra -= layers::time(layer, DType::I8, kernels.platform);
    let data = layer.node.inputs[layer.op().facts().data];
    for value in [data, layer.node.outputs[0]] {
        extra += of_conversion(layer.graph, value, IntType::Int16);
    }
    extra
}

/// The time that float adds to an integer operator, with the conversion of its results.
pub(crate) fn of_raise_to_float(site: Site, scheme: Scheme, kernels: Kernels) -> f64 {
    let mut extra = of_node(site, Scheme::Float, kernels) - of_node(site, scheme, kernels);
    for &result in &site.node.outputs {
        extra += of_conversion(site.graph, result, IntType::Int8);
    }
    extra.max(0.0)
}

/// Whether a dense layer is faster in 8 bits on so many copies of its rows than in 16x8.
pub(crate) fn gains_by_dithering(layer: Site, copies: usize, kernels: Kernels) -> bool {
    let multiply_adds = layer.graph.multiply_adds(layer.node) as f64 * copies as f64;
    let results = elements(layer.graph, layer.node.outputs[0]) * copies as f64;
    let dithered = of_work(
        Row::named("FULLY_CONNECTED"),
        DType::I8,
        true,
        multiply_adds,
    ) + of_work(Row::named("DEQUANTIZE"), DType::I8, true, results)
        + of_work(Row::named("MEAN"), DType::F32, true, results);
    dithered < layers::time(layer, DType::I16, kernels.platform)
}

/// The time of the lookup table that XNNPACK makes of a float function between 8-bit values.
pub(crate) fn of_lookup_table(site: Site) -> f64 {
    of_work(Row::named("lookup table"), DType::I8, true, work(site))
}

/// The time of a node of a quantized graph, in the types that it has.
pub fn of_stored_node(site: Site, platform: Platform) -> f64 {
    let dtype = site.data().dtype;
    if is_weighted(site.op()) {
        return layers::time(site, dtype, platform);
    }
    let is_taken = xnnpack::refusal(site).is_none();
    of_work(row_of(site.op()), dtype, is_taken, work(site))
}

/// The same for an operator without weights that XNNPACK declines.
pub fn of_builtin(site: Site) -> f64 {
    of_work(row_of(site.op()), site.data().dtype, false, work(site))
}

/// The time to copy so many elements in long runs.
pub fn of_copy(count: f64, dtype: DType) -> f64 {
    of_work(Row::named("RESHAPE"), dtype, true, count)
}

/// The time of a GATHER that copies `count` elements, in runs of `run`.
pub fn of_gather(count: f64, run: f64, dtype: DType) -> f64 {
    let per_run = Row::named("run of a GATHER").by_default(dtype);
    of_work(Row::named("GATHER"), dtype, false, count) + per_run * count / run.max(1.0)
}

/// The number of a value's elements, with typical sizes for its dynamic dimensions.
pub fn elements(graph: &Graph, value: ValueId) -> f64 {
    let dims = graph.shape(value).dims().unwrap_or_default();
    let dynamic = dims.iter().skip(1).filter(|dim| dim.known().is_none());
    graph.known_elements(value) as f64 * TYPICAL_SIZE.powi(dynamic.count() as i32)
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
