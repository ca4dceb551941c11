//! The operators that LiteRT runs in its own kernels, because XNNPACK declines them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tflc_ir::Module;
use tflc_ir::contract::xnnpack::Placement;

use crate::{table, text};

#[derive(Debug, Default, Serialize)]
pub struct XnnpackReport {
    /// The separate pieces in which XNNPACK gets each subgraph.
    partitions: Vec<usize>,
    declined: Vec<Declined>,
}

#[derive(Debug, Serialize)]
struct Declined {
    subgraph: usize,
    name: String,
    op: String,
    reason: String,
}

impl XnnpackReport {
    pub fn of(module: &Module) -> Self {
        let mut report = Self::default();
        for (subgraph, graph) in module.graphs.iter().enumerate() {
            let placement = Placement::of(graph);
            report.partitions.push(placement.partitions);
            for (id, refusal) in placement.declined {
                let node = graph.node(id);
                report.declined.push(Declined {
                    subgraph,
                    name: node.origin.name().into(),
                    op: node.op.name().into(),
                    reason: refusal.to_string(),
                });
            }
        }
        report
    }
}

impl fmt::Display for XnnpackReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions = text::count(self.partitions.iter().sum(), "partition");
        if self.declined.is_empty() {
            return writeln!(f, "XNNPACK takes every operator, in {partitions}");
        }
        let operators = text::count(self.declined.len(), "operator");
        writeln!(
            f,
            "XNNPACK declines {operators}, and takes the rest in {partitions}"
        )?;
        let mut counts: BTreeMap<(&str, &str), usize> = BTreeMap::new();
        for Declined { op, reason, .. } in &self.declined {
            *counts.entry((op, reason)).or_default() += 1;
        }
        let mut rows = Vec::new();
        for ((op, reason), count) in counts {
            rows.push([op.to_string(), count.to_string(), reason.to_string()]);
        }
        table::write(f, 3, &rows)
    }
}
