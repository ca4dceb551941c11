//! TensorFlow's variables and lookup tables.
//!
//! The builder decides which of them exist at run time. This module translates their operators,
//! and finds their contents in the checkpoint, the assets and the graph's initializers.

mod files;
mod initial_values;
mod tables;
mod variables;
mod vocabulary;

use std::collections::{BTreeMap, HashMap};

pub(super) use files::ModelFiles;
use initial_values::VariableSource;
use tables::TableSource;

use super::{Phase, Poison, Result, Site, Value, Walker};
use crate::builder::state::{TableId, VariableId};

/// Where each of the builder's variables and tables gets its content.
pub(super) struct Resources<'m> {
    files: ModelFiles,
    variables: BTreeMap<VariableId, VariableSource<'m>>,
    tables: BTreeMap<TableId, TableSource>,
    by_name: HashMap<String, Value>,
}

impl<'m> Resources<'m> {
    pub fn new(files: ModelFiles) -> Self {
        Self {
            files,
            variables: BTreeMap::new(),
            tables: BTreeMap::new(),
            by_name: HashMap::new(),
        }
    }

    /// Whether this is a TensorFlow 1 reference variable, as opposed to a resource variable.
    pub fn is_reference_variable(&self, id: VariableId) -> bool {
        self.variables[&id].node.op != "VarHandleOp"
    }

    fn variable_mut(&mut self, id: VariableId) -> &mut VariableSource<'m> {
        self.variables
            .get_mut(&id)
            .expect("every variable has a source")
    }

    fn table_mut(&mut self, id: TableId) -> &mut TableSource {
        self.tables.get_mut(&id).expect("every table has a source")
    }
}

/// Whether the operator creates a variable or a table.
pub(super) fn declares_resource(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "Variable" | "VariableV2") || tables::declares_table(op)
}

/// Whether a node may change a variable or a table. This has to work for unknown operators too.
pub(super) fn may_write(site: &Site) -> bool {
    const VERBS: [&str; 7] = [
        "Assign",
        "Apply",
        "Scatter",
        "Insert",
        "Remove",
        "Import",
        "CountUpTo",
    ];
    let op = site.op();
    matches!(
        site.operands.first(),
        Some(Value::Variable(_) | Value::Table(_))
    ) && (VERBS.iter().any(|verb| op.contains(verb)) || op.starts_with("Rng"))
}

/// Nodes with the same container and shared name are one resource.
fn resource_name(site: &Site) -> String {
    // TensorFlow's marker for a resource that is never shared.
    const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
    match (site.text("container"), site.text("shared_name")) {
        (_, "" | ANONYMOUS) => site.name.clone(),
        ("", name) => name.to_owned(),
        (container, name) => format!("{container}/{name}"),
    }
}

impl<'m> Walker<'m> {
    pub(super) fn translate_stateful(&mut self, site: &Site<'m>) -> Result<Vec<Value>> {
        if site.op().contains("Table") {
            self.translate_table_operator(site)
        } else {
            self.translate_variable_operator(site)
        }
    }

    /// Makes sure that a write which could not be translated does not go unnoticed.
    pub(super) fn record_failed_write(&mut self, site: &Site, poison: Poison) {
        self.record_failed_write_to(site.operands.first(), site, poison);
        if site.op().contains("Apply") {
            // An optimizer also writes its slots.
            for slot in site.operands.iter().skip(1) {
                if matches!(slot, Value::Variable(_)) {
                    self.record_failed_write_to(Some(slot), site, poison);
                }
            }
        }
    }

    fn record_failed_write_to(&mut self, target: Option<&Value>, site: &Site, poison: Poison) {
        match (self.phase, target) {
            (Phase::MainOp, Some(&Value::Variable(id))) => self.set_by_main_op(id, site, None),
            (Phase::MainOp, Some(&Value::Table(id))) => self.forget_table_content(id),
            (Phase::Convert, Some(&Value::Variable(id))) => {
                self.module.record_failed_write(id, poison);
            }
            _ => self.module.blockers.raise(poison),
        }
    }
}
