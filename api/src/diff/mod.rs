//! `diff`: two `.tflite` files go in, and a report of what changed comes out.
//!
//! [`tflc_analysis::diff`] compares the graphs. This adds the totals of the two files, their
//! metadata, and how far the outputs moved. Throughout, an array of two is `[before, after]`.

mod print;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::Serialize;
use tflc_analysis::compare;
use tflc_analysis::diff::LayerChange;
use tflc_ir::Module;
use tflc_ir::contract::RuntimeVersion;
use tflc_runtime::{Kernels, Samples};

use crate::inspect::{Contents, OperatorUse};
use crate::metadata::MetadataSummary;
use crate::monitor::progress_callback;
use crate::options::options;
use crate::reference::{OutputAccuracy, Reference};
use crate::{Data, ErrorKind, Model, Monitor, Result};

options! {
    /// How to report the differences.
    pub struct DiffOptions {
        /// List every layer that differs, not only the greatest changes
        #[arg(long)]
        pub all: bool,
    }
}

/// What changed between two models.
///
/// It prints as the command line's report, and serializes as its `--json`.
#[derive(Debug, Serialize)]
pub struct DiffReport {
    models: [String; 2],
    identical: bool,
    interface: Vec<String>,
    /// The operators whose count or version changed.
    operators: BTreeMap<String, [OperatorUse; 2]>,
    minimum_runtime: [RuntimeVersion; 2],
    size_bytes: [u64; 2],
    arena_bytes: [u64; 2],
    multiply_adds: [u64; 2],
    /// The names of the metadata entries that differ.
    metadata: Vec<String>,
    /// What the model metadata says of each subject on which it differs.
    metadata_changes: BTreeMap<String, [Option<String>; 2]>,
    /// The layers that differ, the greatest change first.
    layers: Vec<LayerChange>,
    unchanged_layers: usize,
    renamed_layers: usize,
    samples: usize,
    outputs: Vec<OutputAccuracy>,
    #[serde(skip)]
    options: DiffOptions,
}

/// Compares two `.tflite` files. With `data`, it also measures how far the outputs moved.
pub fn diff(
    before: &Model,
    after: &Model,
    data: Option<&Data>,
    options: &DiffOptions,
    monitor: &dyn Monitor,
) -> Result<DiffReport> {
    let files = [before.tflite_bytes()?, after.tflite_bytes()?];
    let old_module = before.load_as_stored(monitor)?;
    let new_module = after.load_as_stored(monitor)?;
    let names = [before.name(), after.name()];
    let mut report = DiffReport::new(names, files, [&old_module, &new_module], options);
    let Some(data) = data else {
        return Ok(report);
    };

    // The interpreter needs MediaPipe's operators replaced.
    let old_module = before.load(&())?;
    let new_module = after.load(&())?;
    let compared = Reference::new(old_module, before, &new_module, data, monitor)
        .and_then(|reference| report.compare_outputs(&reference, &new_module, monitor));
    match compared {
        Ok(()) => {}
        // The report is worth having, because it explains why the two cannot run on the same data.
        Err(error) if error.kind() == ErrorKind::Model && !report.identical => {
            let message = error.to_string();
            let cause = message.lines().next().unwrap_or_default();
            monitor.warn(&format!("the outputs are not compared: {cause}"));
        }
        Err(error) => return Err(error),
    }
    Ok(report)
}

impl DiffReport {
    /// Whether the two compute the same in the same way.
    ///
    /// The order of operators and the names of layers do not count.
    pub fn identical(&self) -> bool {
        self.identical
    }

    fn new(
        names: [String; 2],
        files: [&Bytes; 2],
        modules: [&Module; 2],
        options: &DiffOptions,
    ) -> Self {
        let old = Contents::of_file(modules[0], files[0]);
        let new = Contents::of_file(modules[1], files[1]);
        let operators = changed_entries(&old.operators, &new.operators);
        let [old_metadata, new_metadata] =
            modules.map(|module| module.metadata.iter().cloned().collect());
        let metadata = changed_entries(&old_metadata, &new_metadata);
        let [old_facts, new_facts] = modules.map(metadata_facts);
        let graphs = tflc_analysis::diff::diff(modules);
        let identical = graphs.interface.is_empty()
            && graphs.layers.is_empty()
            && operators.is_empty()
            && metadata.is_empty();
        Self {
            models: names,
            identical,
            interface: graphs.interface,
            operators,
            minimum_runtime: [old.minimum_runtime, new.minimum_runtime],
            size_bytes: files.map(|bytes| bytes.len() as u64),
            arena_bytes: [old.arena_bytes, new.arena_bytes],
            multiply_adds: [old.multiply_adds, new.multiply_adds],
            metadata: metadata.into_keys().collect(),
            metadata_changes: changed_entries(&old_facts, &new_facts),
            layers: graphs.layers,
            unchanged_layers: graphs.unchanged_layers,
            renamed_layers: graphs.renamed_layers,
            samples: 0,
            outputs: Vec::new(),
            options: options.clone(),
        }
    }

    fn compare_outputs(
        &mut self,
        before: &Reference,
        after: &Module,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let measurements = compare::with_model(
            [after, &before.module],
            &before.pairing,
            Kernels::Litert.into(),
            &before.samples,
            &progress_callback(monitor),
        )?;
        self.samples = before.samples.len();
        self.outputs = OutputAccuracy::all_of(after, &measurements);
        Ok(())
    }
}

fn metadata_facts(module: &Module) -> BTreeMap<String, Option<String>> {
    let rows = MetadataSummary::of(module).unwrap_or_default().rows();
    let facts = rows
        .into_iter()
        .map(|[subject, text]| (subject, Some(text)));
    facts.collect()
}

/// The entries that differ. An entry that one side lacks has the default value there.
fn changed_entries<V: Clone + Default + PartialEq>(
    before: &BTreeMap<String, V>,
    after: &BTreeMap<String, V>,
) -> BTreeMap<String, [V; 2]> {
    let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let mut changed = BTreeMap::new();
    for key in keys {
        let old = before.get(key).cloned().unwrap_or_default();
        let new = after.get(key).cloned().unwrap_or_default();
        if old != new {
            changed.insert(key.clone(), [old, new]);
        }
    }
    changed
}
