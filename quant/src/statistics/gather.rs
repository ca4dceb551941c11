//! Runs the samples through the float model, and measures every real value.
//!
//! Samples run in parallel, but their statistics are merged in order, so the number of threads
//! changes no result.

use super::observed::{Detail, Probes};
use super::{Entry, Observed, Statistics};
use crate::roles::{Postprocessing, is_weighted, users};
use crate::value_map::ValueMap;
use crate::{Progress, QuantError, Result, graph_of_sample, report};
use tflc_ir::op::{Binary, Unary};
use tflc_ir::{DType, Graph, GraphId, Module, Node, Op, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples, Session};

pub(crate) const CALIBRATING: &str = "calibrating";

impl Statistics {
    /// One pass over the samples, on all threads.
    pub(crate) fn gather(
        module: &Module,
        samples: &dyn Samples,
        detail: Detail,
        progress: &Progress,
    ) -> Result<Self> {
        if samples.is_empty() {
            return Err(QuantError::NoSamples);
        }
        report(progress, CALIBRATING, 0, samples.len())?;
        let observer = Observer::new(module);
        let mut total = Table::new(module);
        Program::new(module, Kernels::Litert)?.map_samples(
            samples,
            |session: &mut Session, sample: usize, inputs: Vec<Tensor>| {
                let mut table = Table::new(module);
                let entry = graph_of_sample(module, samples, sample);
                session
                    .run_observed(entry, inputs, &mut |graph, value, tensor| {
                        observer.record(&mut table, graph, value, tensor, detail);
                    })
                    .map_err(|cause| QuantError::Calibration { sample, cause })?;
                Ok(table)
            },
            |sample, table: Table| {
                total.merge(table);
                report(progress, CALIBRATING, sample + 1, samples.len())
            },
        )?;
        Ok(total.into_statistics(samples.len()))
    }
}

/// Knows, for each graph, which of the costlier measurements each value needs.
pub(crate) struct Observer(Vec<ValueMap<Probes>>);

impl Observer {
    pub(crate) fn new(module: &Module) -> Self {
        Self(module.graph_ids().map(|id| probes(module, id)).collect())
    }

    pub(crate) fn record(
        &self,
        table: &mut Table,
        graph: GraphId,
        value: ValueId,
        tensor: &Tensor,
        detail: Detail,
    ) {
        let mut probes = self.0[graph.index()][value];
        probes.detail = detail;
        table.record(graph, value, tensor, probes);
    }
}

/// Statistics by graph and value.
pub(crate) struct Table(Vec<Vec<Option<Observed>>>);

impl Table {
    pub(crate) fn new(module: &Module) -> Self {
        let graphs = module.graphs.iter();
        Self(graphs.map(|it| vec![None; it.value_slots()]).collect())
    }

    pub(crate) fn into_statistics(self, samples: usize) -> Statistics {
        Statistics {
            samples: samples as u64,
            graphs: self.0.into_iter().map(reached_values).collect(),
        }
    }

    /// Measures a tensor if it is real. A value in a loop is recorded once for each iteration.
    fn record(&mut self, graph: GraphId, value: ValueId, tensor: &Tensor, probes: Probes) {
        if tensor.dtype() == DType::F32
            && let Ok(elements) = tensor.values()
        {
            let row_length = tensor.shape().last().copied().unwrap_or(1);
            let observed = Observed::of(&elements, row_length, probes);
            add(&mut self.0[graph.index()][value.index()], observed);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        let others = other.0.into_iter().flatten();
        for (total, new) in self.0.iter_mut().flatten().zip(others) {
            if let Some(new) = new {
                add(total, new);
            }
        }
    }
}

fn add(total: &mut Option<Observed>, new: Observed) {
    match total {
        Some(total) => total.merge(&new),
        None => *total = Some(new),
    }
}

fn reached_values(by_value: Vec<Option<Observed>>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (index, observed) in by_value.into_iter().enumerate() {
        if let Some(observed) = observed {
            let value = ValueId(index as u32);
            entries.push(Entry { value, observed });
        }
    }
    entries
}

fn probes(module: &Module, id: GraphId) -> ValueMap<Probes> {
    let graph = module.graph(id);
    let postprocessing = Postprocessing::of(module, id);
    let mut probes = ValueMap::new(graph, Probes::default());
    for node in graph.nodes() {
        if matches!(node.op, Op::Softmax { .. } | Op::LogSoftmax | Op::ArgMax(_)) {
            probes[node.inputs[0]].row_maxima = true;
        }
        if postprocessing.follows(graph, node) {
            probes[node.outputs[0]].channel_ranges = true;
        }
        for &result in &node.outputs {
            probes[result].ignores_channels = ignores_channels(graph, node, result);
        }
    }
    probes
}

/// Whether a value is one of the many between a transformer's layers that are neither equalized nor
/// clipped. Measuring their channels would take a tenth of the time.
fn ignores_channels(graph: &Graph, producer: &Node, value: ValueId) -> bool {
    let stops_factors = matches!(
        producer.op,
        Op::Binary(Binary::Mul | Binary::Div | Binary::SquaredDifference, _)
            | Op::Unary(Unary::Square | Unary::Gelu | Unary::GeluTanh | Unary::Logistic)
            | Op::Softmax { .. }
            | Op::Transpose
    );
    let mut users = users(graph, value);
    stops_factors
        && !users.any(|user| match user.op {
            Op::BatchMatMul { .. } => false,
            Op::Concat { .. } => true,
            _ => is_weighted(&user.op),
        })
}
