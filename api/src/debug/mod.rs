//! `debug`: a quantized model, its float reference and samples go in. Out come each layer's error,
//! the layers to blame, and a recipe that wins the accuracy back.
//!
//! [`tflc_analysis::debug`] measures the layers. This tries the recipes that it proposes, and
//! writes the report.

mod fix;
mod html;
mod print;
mod verdict;

use std::path::PathBuf;

use fix::{Fix, Search};
use serde::Serialize;
use tflc_analysis::debug::{Distribution, Finding, Layer, analyze};
use tflc_quant::metrics::Closeness;
use tflc_runtime::{Kernels, Samples};

use crate::classes::{ChangedSample, Classification, TaskAccuracy};
use crate::monitor::progress_callback;
use crate::options::options;
#[cfg(feature = "clap")]
use crate::options::parse;
use crate::reference::{OutputAccuracy, Reference};
use crate::{Data, Model, Monitor, Result, Target};

options! {
    /// How to debug.
    pub struct DebugOptions {
        /// The runtime whose arithmetic is reproduced, and that the recipe is for (default: litert)
        #[arg(long, value_parser = parse::one_of::<Target>(&Target::NAMES))]
        pub target: Option<Target>,
        /// List every layer and changed sample in the text, not only those that matter most
        #[arg(long)]
        pub all: bool,
        /// The model's classes in their order, one on each line
        #[arg(long, value_name = "FILE")]
        pub class_names: Option<PathBuf>,
    }
}

/// Each layer's errors, the culprits and a fix.
///
/// It prints as the command line's report, and serializes as its `--json`.
#[derive(Debug, Serialize)]
pub struct DebugReport {
    model: String,
    reference: String,
    samples: usize,
    /// The signal-to-quantization-noise ratio of the worst output.
    sqnr_db: f64,
    worst_part_sqnr_db: f64,
    outputs: Vec<OutputAccuracy>,
    /// Present if the samples' true classes are known.
    accuracy: Option<TaskAccuracy>,
    /// The samples for which a classifier picks another class than its reference.
    changed_samples: Vec<ChangedSample>,
    verdict: String,
    /// The names of the layers in `findings`.
    culprits: Vec<String>,
    findings: Vec<Finding>,
    #[serde(flatten)]
    fix: Fix,
    layers: Vec<Layer>,
    /// The histograms of the layers, which only the HTML page shows.
    #[serde(skip)]
    distributions: Vec<Distribution>,
    #[serde(skip)]
    options: DebugOptions,
}

/// Compares a `.tflite` file from any converter with the model it was made from, layer by layer.
pub fn debug(
    candidate: &Model,
    reference: &Model,
    data: &Data,
    options: &DebugOptions,
    monitor: &dyn Monitor,
) -> Result<DebugReport> {
    let is_written_by_tflc = tflc_ir::tflite::is_written_by_tflc(candidate.tflite_bytes()?);
    let module = candidate.load(monitor)?;
    let loaded_reference = Reference::load(reference, &module, data, monitor)?;
    let target = options.target.unwrap_or_default();
    let progress = progress_callback(monitor);
    let analysis = analyze(
        [&module, &loaded_reference.module],
        &loaded_reference.pairing,
        Kernels::of(target),
        &loaded_reference.samples,
        &progress,
    )?;
    let classification = Classification {
        candidate: &module,
        measurements: &analysis.outputs,
        data,
        selection: *loaded_reference.samples.selection(),
        class_names: options.class_names.as_deref(),
    };
    let classes = classification.judge(false, monitor)?;
    let search = Search {
        candidate: &module,
        is_written_by_tflc,
        reference: &loaded_reference,
        target,
        monitor,
    };
    let fix = search.find_fix(&analysis)?;

    let findings = analysis.findings;
    let mut report = DebugReport {
        model: candidate.name(),
        reference: reference.name(),
        samples: loaded_reference.samples.len(),
        sqnr_db: Closeness::worst_db(&analysis.outputs),
        worst_part_sqnr_db: Closeness::worst_part_db(&analysis.outputs),
        outputs: OutputAccuracy::all_of(&module, &analysis.outputs),
        accuracy: classes.accuracy,
        changed_samples: classes.changed,
        verdict: String::new(),
        culprits: findings.iter().map(|found| found.name.clone()).collect(),
        findings,
        fix,
        layers: analysis.layers,
        distributions: analysis.distributions,
        options: options.clone(),
    };
    report.verdict = verdict::of(&report);
    Ok(report)
}

impl DebugReport {
    /// The names of the layers to blame, the worst first.
    pub fn culprits(&self) -> &[String] {
        &self.culprits
    }

    /// A recipe for `convert`, as TOML, if one was found that makes the reference convert better.
    pub fn recipe(&self) -> Option<&str> {
        self.fix.recipe.as_deref()
    }

    /// The report as one HTML page, which needs no other file and no network.
    pub fn to_html(&self) -> String {
        html::page(self)
    }
}
