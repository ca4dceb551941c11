//! The totals of a module: its operators, its tensors by element type, and what one run costs.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use bytes::Bytes;
use serde::Serialize;
use tflc_ir::contract::{self, OperatorVersion, RuntimeVersion, Site};
use tflc_ir::{DType, Graph, Module, ValueId};
use tflc_quant::Range;

use super::layers::{Layer, constant_bytes, stored_bytes};
use super::state::{self, State};
use crate::arena::ArenaReport;
use crate::{table, text};

#[derive(Debug, Serialize)]
pub struct Contents {
    pub subgraphs: usize,
    pub operators: BTreeMap<String, OperatorUse>,
    pub minimum_runtime: RuntimeVersion,
    /// The multiply-adds of one run, with each nested graph counted once.
    pub multiply_adds: u64,
    /// The whole arena if that is known, and otherwise the same as `activation_bytes`.
    pub arena_bytes: u64,
    /// Present only for a `.tflite` file that is inspected for TFLite Micro.
    #[serde(skip_serializing_if = "Option::is_none")]
    arena: Option<ArenaReport>,
    /// The peak memory of the activations.
    activation_bytes: u64,
    /// False if dynamic dimensions were counted as 1.
    pub shapes_are_known: bool,
    pub constants: BTreeMap<DType, TensorTotals>,
    pub activations: BTreeMap<DType, TensorTotals>,
    /// What the model keeps from one call to the next.
    pub state: Vec<State>,
    pub layers: Vec<Layer>,
}

/// How many nodes have an operator, and the highest version that any of them needs.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct OperatorUse {
    pub count: usize,
    pub version: i32,
}

/// The tensors of one element type.
#[derive(Debug, Default, Serialize)]
pub struct TensorTotals {
    tensors: usize,
    bytes: u64,
    /// How many are quantized per channel or per block.
    with_several_scales: usize,
    /// The least and the greatest scale.
    scales: Option<Range>,
}

impl Contents {
    pub fn of(module: &Module) -> Self {
        let arena = contract::arena_bytes(module);
        let mut contents = Self {
            subgraphs: module.graphs.len(),
            operators: BTreeMap::new(),
            minimum_runtime: contract::minimum_runtime(module),
            multiply_adds: 0,
            arena_bytes: arena.bytes,
            arena: None,
            activation_bytes: arena.bytes,
            shapes_are_known: arena.exact,
            constants: BTreeMap::new(),
            activations: BTreeMap::new(),
            state: State::all_of(module),
            layers: Vec::new(),
        };
        for (subgraph, graph) in module.graphs.iter().enumerate() {
            contents.add_graph(subgraph, graph);
        }
        contents
    }

    /// Like [`of`](Self::of), but with the operator versions that the module's file declares.
    pub fn of_file(module: &Module, file: &Bytes) -> Self {
        let mut contents = Self::of(module);
        for (name, version) in tflc_ir::tflite::declared_versions(file) {
            if let Some(used) = contents.operators.get_mut(&name) {
                used.version = version;
            }
        }
        contents
    }

    pub fn set_arena(&mut self, arena: ArenaReport) {
        self.arena_bytes = arena.0.reference.bytes;
        self.arena = Some(arena);
    }

    fn add_graph(&mut self, subgraph: usize, graph: &Graph) {
        let mut counted = HashSet::new();
        for id in graph.schedule() {
            let node = graph.node(id);
            let site = Site { graph, node };
            let used = self.operators.entry(node.op.name().into()).or_default();
            used.count += 1;
            used.version = used.version.max(OperatorVersion::of(site).number);

            let layer = Layer::new(subgraph, graph, node);
            self.multiply_adds = self.multiply_adds.saturating_add(layer.multiply_adds);
            self.layers.push(layer);

            for value in site.values() {
                if counted.insert(value) {
                    self.add_tensor(graph, value);
                }
            }
        }
    }

    fn add_tensor(&mut self, graph: &Graph, value: ValueId) {
        let ty = graph.ty(value);
        let totals;
        let bytes;
        if let Some(constant) = graph.constant(value) {
            totals = self.constants.entry(ty.dtype).or_default();
            bytes = constant_bytes(constant);
        } else {
            totals = self.activations.entry(ty.dtype).or_default();
            bytes = stored_bytes(ty.dtype, ty.shape.elements().unwrap_or(0));
        }
        totals.tensors += 1;
        totals.bytes = totals.bytes.saturating_add(bytes);

        let Some(quant) = ty.quant.as_deref() else {
            return;
        };
        if ty.per_tensor().is_none() {
            totals.with_several_scales += 1;
        }
        let scales = Range::of(quant.scales());
        if !scales.is_empty() {
            totals.scales = Some(totals.scales.map_or(scales, |so_far| so_far.hull(scales)));
        }
    }

    fn write_operators(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", text::count(self.layers.len(), "TFLite operator"))?;
        if self.subgraphs > 1 {
            write!(f, " in {} subgraphs", self.subgraphs)?;
        }
        writeln!(f, ", for runtime {} or later", self.minimum_runtime)?;
        let mut rows = Vec::new();
        for (name, OperatorUse { count, version }) in &self.operators {
            rows.push([name.clone(), format!("v{version}"), count.to_string()]);
        }
        table::write(f, 2, &rows)
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_operators(f)?;
        write_tensor_totals(f, "constants", &self.constants)?;
        write_tensor_totals(f, "activations", &self.activations)?;
        let caveat = if self.shapes_are_known {
            ""
        } else {
            ", with dynamic dimensions counted as 1"
        };
        let multiply_adds = text::large_count(self.multiply_adds);
        writeln!(f, "multiply-adds: {multiply_adds}{caveat}")?;
        let memory = text::size(self.activation_bytes);
        writeln!(f, "peak activation memory: {memory}{caveat}")?;
        if let Some(arena) = &self.arena {
            arena.fmt(f)?;
        }
        state::write_all(f, &self.state)
    }
}

fn write_tensor_totals(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    by_type: &BTreeMap<DType, TensorTotals>,
) -> fmt::Result {
    let mut rows = Vec::new();
    for (dtype, totals) in by_type {
        let mut quantization = Vec::new();
        if let Some(Range { min, max }) = totals.scales {
            quantization.push(format!("scales from {min:.2e} to {max:.2e}"));
        }
        let several = totals.with_several_scales;
        if several > 0 {
            quantization.push(format!("{several} per channel or block"));
        }
        rows.push([
            dtype.to_string(),
            text::count(totals.tensors, "tensor"),
            text::size(totals.bytes),
            quantization.join(", "),
        ]);
    }
    writeln!(f, "{title}")?;
    table::write(f, 4, &rows)
}
