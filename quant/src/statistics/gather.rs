//! Runs the samples through the float model, and measures every real value.
//!
//! Samples run in parallel, but their statistics are merged in order, so the number of threads
//! changes no result.

use super::observed::{Detail, Probes};
use super::{Entry, Observed, Statistics};
use crate::roles::Postprocessing;
use crate::value_map::ValueMap;
use crate::{Progress, QuantError, Result, graph_of_sample, report};
use tflc_ir::{DType, GraphId, Module, Op, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples, Session};

const STAGE: &str = "calibrating";

impl Statistics {
    /// One pass over the samples, on all threads. `detail` says what to measure of each sample.
    pub(crate) fn gather(
        module: &Module,
        samples: &dyn Samples,
        detail: &(dyn Fn(usize) -> Detail + Sync),
        progress: &Progress,
    ) -> Result<Self> {
        if samples.is_empty() {
            return Err(QuantError::NoSamples);
        }
        report(progress, STAGE, 0, samples.len())?;
        let program = Program::new(module, Kernels::Litert)?;
        let observer = Observer {
            module,
            probes: module.graph_ids().map(|id| probes(module, id)).collect(),
        };
        let mut total = Table::new(module);
        program.map_samples(
            samples,
            |session: &mut Session, sample: usize, inputs: Vec<Tensor>| {
                let graph = graph_of_sample(module, samples, sample);
                observer
                    .measure(session, graph, inputs, detail(sample))
                    .map_err(|cause| QuantError::Calibration { sample, cause })
            },
            |sample, table: Table| {
                total.merge(table);
                report(progress, STAGE, sample + 1, samples.len())
            },
        )?;
        Ok(Self {
            samples: samples.len() as u64,
            graphs: total.0.into_iter().map(reached_values).collect(),
        })
    }
}

struct Observer<'a> {
    module: &'a Module,
    /// For each graph, which of the costlier measurements each value needs.
    probes: Vec<ValueMap<Probes>>,
}

impl Observer<'_> {
    fn measure(
        &self,
        session: &mut Session,
        graph: GraphId,
        inputs: Vec<Tensor>,
        detail: Detail,
    ) -> tflc_runtime::Result<Table> {
        let mut table = Table::new(self.module);
        session.run_observed(graph, inputs, &mut |graph, value, tensor| {
            let mut probes = self.probes[graph.index()][value];
            probes.detail = detail;
            table.record(graph, value, tensor, probes);
        })?;
        Ok(table)
    }
}

/// Statistics by graph and value.
struct Table(Vec<Vec<Option<Observed>>>);

impl Table {
    fn new(module: &Module) -> Self {
        let graphs = module.graphs.iter();
        Self(graphs.map(|it| vec![None; it.value_slots()]).collect())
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

    fn merge(&mut self, other: Self) {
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
    }
    probes
}
