//! Tries the recipes that the analysis proposes, so that only one that works is recommended.
//!
//! A trial converts the reference with the recipe, and measures the worst-part SQNR of the result
//! on a few samples. The recipes come in the order of their cost, the cheapest first.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use tflc_analysis::compare::{self, First, Pairing};
use tflc_analysis::debug::{Analysis, Cause};
use tflc_converter::Pipeline;
use tflc_ir::{DType, Graph, Module, Op, ValueId};
use tflc_quant::metrics::{Closeness, decibels};
use tflc_quant::{Calibration, Recipe, Rule};
use tflc_runtime::{Kernels, Samples};

use crate::model::entry_graph;
use crate::monitor::progress_callback;
use crate::reference::Reference;
use crate::{Effort, ErrorKind, Monitor, Result, Target, text};

/// Each recipe is calibrated and measured on this many samples.
const TRIAL_SAMPLES: usize = 8;
/// A recipe is tried with low effort, and again with normal effort if its SQNR is below this.
const POOR_DB: f64 = 25.0;
/// A recipe has to gain this much over the candidate, and over any cheaper recipe.
const MIN_GAIN_DB: f64 = 2.0;
/// No costlier recipe is tried after one that reaches this.
const ENOUGH_DB: f64 = 30.0;
/// The score of a recipe that cannot be used.
const USELESS_DB: f64 = f64::NEG_INFINITY;

/// The recommended recipe. Both fields are empty if there are no culprits, or if nothing helped.
#[derive(Debug, Default, Serialize)]
pub struct Fix {
    /// The recipe as TOML.
    pub recipe: Option<String>,
    pub trial: Option<Trial>,
}

/// The SQNR of the worst output without and with the recipe, on the samples of the trial.
#[derive(Debug, Serialize)]
pub struct Trial {
    samples: usize,
    effort: Effort,
    before_db: f64,
    after_db: f64,
}

/// What all the trials have in common.
pub struct Search<'a> {
    pub candidate: &'a Module,
    pub is_written_by_tflc: bool,
    pub reference: &'a Reference<'a>,
    pub target: Target,
    pub monitor: &'a dyn Monitor,
}

impl Search<'_> {
    pub fn find_fix(&self, analysis: &Analysis) -> Result<Fix> {
        let mut fix = Fix::default();
        if analysis.remedies.is_empty() {
            return Ok(fix);
        }
        let samples = First {
            samples: &self.reference.samples,
            count: TRIAL_SAMPLES,
        };
        let before_db = self.score(self.candidate, &samples)?;
        let goal_db = ENOUGH_DB.min(analysis.attainable_db - MIN_GAIN_DB);
        let mut best_db = before_db;
        for mut recipe in analysis.remedies.iter().cloned() {
            // A recipe without rules would only repeat the conversion that wrote the candidate.
            if self.is_written_by_tflc && recipe.rules.is_empty() && !is_damaged(analysis) {
                continue;
            }
            recipe.target = self.target;
            let mut effort = Effort::Low;
            let mut after_db = self.try_recipe(&recipe, effort, &samples)?;
            if after_db < POOR_DB {
                effort = Effort::Normal;
                after_db = self.try_recipe(&recipe, effort, &samples)?;
            }
            if after_db >= best_db + MIN_GAIN_DB {
                best_db = after_db;
                fix.recipe = Some(recipe.to_toml());
                fix.trial = Some(Trial {
                    samples: samples.len(),
                    effort,
                    before_db,
                    after_db,
                });
                if after_db >= goal_db {
                    break;
                }
            }
        }
        Ok(fix)
    }

    /// The SQNR that the recipe gives. Only cancellation is an error.
    fn try_recipe(&self, recipe: &Recipe, effort: Effort, samples: &dyn Samples) -> Result<f64> {
        let mut recipe = recipe.clone();
        recipe.effort = effort;
        // The trial has to show what the recipe does, not what the self-check would add to it.
        recipe.min_sqnr = Some(tflc_quant::NO_FLOOR);
        match self.convert_and_score(&recipe, samples) {
            Ok(sqnr_db) => Ok(sqnr_db),
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
            // The target may lack what the recipe asks for, or the reference may be quantized.
            Err(_) => Ok(USELESS_DB),
        }
    }

    fn convert_and_score(&self, recipe: &Recipe, samples: &dyn Samples) -> Result<f64> {
        let mut pipeline = Pipeline::default();
        let module = pipeline.legalize(self.reference.module.clone(), recipe)?;
        let progress = progress_callback(self.monitor);
        let (module, _) =
            pipeline.quantize(module, recipe, Calibration::Data(samples), &progress)?;

        // A trial is calibrated on the samples that it is measured on. That alone can make it look
        // better than the candidate, even if the rules have changed nothing.
        if self.is_written_by_tflc
            && !recipe.rules.is_empty()
            && !changes_layers(recipe, self.candidate, &module)
        {
            return Ok(USELESS_DB);
        }
        self.score(&module, samples)
    }

    /// The worst-part SQNR of a model's worst output, against the reference.
    fn score(&self, module: &Module, samples: &dyn Samples) -> Result<f64> {
        let modules = [module, &self.reference.module];
        let pairing = Pairing::new(modules.map(entry_graph))?;
        let kernels = Kernels::of(self.target);
        let progress = progress_callback(self.monitor);
        let outputs = compare::with_model(modules, &pairing, kernels.into(), samples, &progress)?;
        Ok(Closeness::worst_part_db(&outputs))
    }
}

/// Whether the file is not what converting the reference gives, so that converting again mends it.
fn is_damaged(analysis: &Analysis) -> bool {
    let cause = analysis.findings.first().map(|finding| finding.cause);
    matches!(
        cause,
        Some(Cause::BiasScale | Cause::UnequalScales | Cause::WrongWeights | Cause::OtherFunction)
    )
}

/// Whether a rule sets a range, or gives its layer other types in the trial than in the candidate.
fn changes_layers(recipe: &Recipe, candidate: &Module, trial: &Module) -> bool {
    recipe.rules.iter().any(|rule| {
        rule.range.is_some()
            || formats_under(rule, entry_graph(candidate))
                != formats_under(rule, entry_graph(trial))
    })
}

/// How a tensor is stored, apart from the values of its scales.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TensorFormat {
    dtype: DType,
    is_per_tensor: bool,
}

/// The formats of the operands and results of the layers that a rule names.
fn formats_under(rule: &Rule, graph: &Graph) -> BTreeSet<TensorFormat> {
    let mut formats = BTreeSet::new();
    for node in graph.nodes() {
        let is_conversion = matches!(node.op, Op::Quantize(_) | Op::Dequantize);
        if is_conversion || Rule::for_name(node.origin.name()).name != rule.name {
            continue;
        }
        let operands = node.operands().map(|(_, value)| value);
        for value in operands.chain(node.outputs.iter().copied()) {
            let ty = graph.ty(stored_value(graph, value));
            formats.insert(TensorFormat {
                dtype: ty.dtype,
                is_per_tensor: ty.per_tensor().is_some(),
            });
        }
    }
    formats
}

/// For weights that are dequantized at run time, the constant that holds them.
fn stored_value(graph: &Graph, value: ValueId) -> ValueId {
    if let Some(node) = graph.producer(value)
        && node.op == Op::Dequantize
        && graph.constant(node.inputs[0]).is_some()
    {
        return node.inputs[0];
    }
    value
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Converting the reference with this recipe gives {} in place of {} (tried at \
             --effort {}, on {} of this data).",
            decibels(self.after_db),
            decibels(self.before_db),
            self.effort,
            text::count(self.samples, "sample")
        )
    }
}
