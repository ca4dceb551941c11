//! How a model was quantized, and where it departs from its mode.

use crate::plan::{NodePlan, Plan, Reason, Scheme};
use crate::roles::{is_numeric, is_weighted, scheduled, weight_operands};
use crate::{Assessment, Mode};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use tflc_ir::{Graph, Module, Node, Op};

/// How many operators the text names for each reason.
const SHOWN: usize = 4;

/// How a model was quantized. It prints as a few lines, and serializes in full.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub mode: Mode,
    /// How many calibration samples the ranges come from.
    pub samples: u64,
    /// The number of weighted layers and tables in each scheme.
    pub layers: BTreeMap<String, usize>,
    /// The operators that do not compute as the mode says, in the model's order.
    pub exceptions: Vec<Exception>,
    /// What else was done to keep accuracy, a line each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// The model against its float form, if there were samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<Assessment>,
    /// The choice that `mixed` made. Converting with it gives the same file.
    #[serde(skip)]
    pub recipe: Option<crate::Recipe>,
}

/// An operator that has another precision than the mode asks for.
#[derive(Debug, Clone, Serialize)]
pub struct Exception {
    pub name: String,
    pub op: String,
    pub scheme: String,
    pub reason: String,
}

impl Summary {
    /// The summary of a model that was left as it is.
    pub(crate) fn unchanged() -> Self {
        Self {
            mode: Mode::None,
            samples: 0,
            layers: BTreeMap::new(),
            exceptions: Vec::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
            accuracy: None,
            recipe: None,
        }
    }

    /// Describes what applying `plan` does to the float `module`.
    pub(crate) fn new(module: &Module, plan: &Plan, mode: Mode, samples: u64) -> Self {
        let plan = plan.with_fastest_types(module);
        let mut summary = Self {
            mode,
            samples,
            notes: plan.notes.clone(),
            warnings: plan.warnings.clone(),
            ..Self::unchanged()
        };
        let mut layers_without_range = Vec::new();
        for id in module.graph_ids() {
            let graph = module.graph(id);
            for node in scheduled(graph) {
                if !is_numeric(graph, node) {
                    continue;
                }
                let entry = &plan[id][node.id];
                summary.add_node(graph, node, entry);
                if is_weighted(&node.op) && entry.reason == Some(Reason::NoRange) {
                    layers_without_range.push(node.origin.name());
                }
            }
        }
        if let Some(first) = layers_without_range.first() {
            summary.warnings.push(format!(
                "ranges are missing for {} of the weighted layers, which compute in float; the \
                 first is `{first}`. Give --calibration data that reaches them",
                layers_without_range.len()
            ));
        }
        summary
    }

    fn add_node(&mut self, graph: &Graph, node: &Node, entry: &NodePlan) {
        let has_weights = is_weighted(&node.op) || !weight_operands(graph, node).is_empty();
        // A rotation is no layer of the user's model.
        if has_weights && entry.reason != Some(Reason::Rotation) {
            let scheme = describe_scheme(graph, node, entry.scheme);
            *self.layers.entry(scheme).or_default() += 1;
        }
        // Fake quantization between integer nodes leaves no operator behind.
        let is_removed = matches!(node.op, Op::FakeQuant(_)) && entry.scheme.int().is_some();
        if let Some(reason) = entry.reason
            && !is_removed
        {
            self.exceptions.push(Exception {
                name: node.origin.name().into(),
                op: node.op.name().into(),
                scheme: describe_scheme(graph, node, entry.scheme),
                reason: reason.to_string(),
            });
        }
    }

    /// A line for every operator that does not compute as the mode says.
    pub fn explanations(&self) -> impl Iterator<Item = String> + '_ {
        self.exceptions
            .iter()
            .map(|it| format!("`{}` ({}) is {}: {}", it.name, it.op, it.scheme, it.reason))
    }

    /// The exceptions by scheme and reason, in the order in which each group first occurs.
    fn grouped_exceptions(&self) -> Vec<Vec<&Exception>> {
        let mut groups: Vec<Vec<&Exception>> = Vec::new();
        let mut indices = HashMap::new();
        for exception in &self.exceptions {
            let key = (&exception.scheme, &exception.reason);
            let index = *indices.entry(key).or_insert(groups.len());
            if index == groups.len() {
                groups.push(Vec::new());
            }
            groups[index].push(exception);
        }
        groups
    }
}

/// Names a scheme, leaving out the format of the weights for an integer node that has none.
fn describe_scheme(graph: &Graph, node: &Node, scheme: Scheme) -> String {
    match scheme.int() {
        Some(int) if !is_weighted(&node.op) || weight_operands(graph, node).is_empty() => {
            int.dtype().name().into()
        }
        _ => scheme.to_string(),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.layers.is_empty() {
            let counts: Vec<_> = self
                .layers
                .iter()
                .map(|(scheme, count)| format!("{count} {scheme}"))
                .collect();
            writeln!(f, "  layers {}", counts.join(", "))?;
        }
        for note in &self.notes {
            writeln!(f, "  {note}")?;
        }
        for group in self.grouped_exceptions() {
            let count = group.len();
            let Exception { scheme, reason, .. } = group[0];
            writeln!(f, "  {count} in {scheme}, because {reason}:")?;
            for Exception { name, op, .. } in group.iter().take(SHOWN) {
                writeln!(f, "    {} ({op})", name.escape_debug())?;
            }
            if count > SHOWN {
                writeln!(f, "    and {} more, which --explain lists", count - SHOWN)?;
            }
        }
        if let Some(accuracy) = &self.accuracy {
            accuracy.fmt(f)?;
        }
        Ok(())
    }
}
