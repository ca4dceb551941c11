//! A debug report as text: the outputs, a table of layers, the findings and the recipe.

use std::fmt;

use tflc_analysis::debug::{Cause, Finding, Layer};
use tflc_quant::metrics::EXACT_DB;

use super::DebugReport;
use crate::classes::ChangedSample;
use crate::{table, text};

/// Without `--all`, the table has at most this many layers.
const SHOWN_LAYERS: usize = 15;
const SHOWN_SAMPLES: usize = 10;
const SHOWN_FINDINGS: usize = 6;
const SHOWN_FINDINGS_PER_CAUSE: usize = 2;

const HEADINGS: [&str; 10] = [
    "layer", "operator", "so far", "alone", "weights", "clipping", "rounding", "levels", "output",
    "gain",
];

impl fmt::Display for DebugReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", text::escape(&self.subject()))?;
        for output in &self.outputs {
            writeln!(f, "  output {output}")?;
        }
        if let Some(accuracy) = &self.accuracy {
            accuracy.fmt(f)?;
        }
        self.write_changed_samples(f)?;
        self.write_layers(f)?;
        writeln!(f, "\n{}", self.verdict)?;
        self.write_findings(f)?;
        self.write_fix(f)
    }
}

impl DebugReport {
    /// Says what was compared.
    pub(super) fn subject(&self) -> String {
        let samples = text::count(self.samples, "sample");
        format!("{} against {}, on {samples}", self.model, self.reference)
    }

    /// The worst findings, without the repeats that a stack of equal blocks gives.
    pub(super) fn main_findings(&self) -> Vec<&Finding> {
        let mut shown: Vec<&Finding> = Vec::new();
        for finding in &self.findings {
            if shown.len() == SHOWN_FINDINGS {
                break;
            }
            let same_cause = shown.iter().filter(|other| other.cause == finding.cause);
            if same_cause.count() < SHOWN_FINDINGS_PER_CAUSE {
                shown.push(finding);
            }
        }
        shown
    }

    /// The indices of the layers in the table, in their order of execution.
    fn shown_layers(&self) -> Vec<usize> {
        let mut shown: Vec<usize> = (0..self.layers.len()).collect();
        if self.options.all {
            return shown;
        }
        // The culprits matter most, and then the layers at which higher precision gains most.
        shown.sort_by(|&a, &b| {
            let by_blame = self.culprit_rank(a).cmp(&self.culprit_rank(b));
            by_blame.then(self.gain_db(b).total_cmp(&self.gain_db(a)))
        });
        shown.truncate(SHOWN_LAYERS);
        shown.sort_unstable();
        shown
    }

    fn culprit_rank(&self, layer: usize) -> usize {
        let rank = self.findings.iter().position(|found| found.layer == layer);
        rank.unwrap_or(usize::MAX)
    }

    fn gain_db(&self, layer: usize) -> f64 {
        self.layers[layer].gain_db.unwrap_or(0.0)
    }

    /// The sentence above the changed samples, if there are any.
    pub(super) fn changed_heading(&self) -> Option<String> {
        let first = self.changed_samples.first()?;
        Some(first.heading(self.changed_samples.len()))
    }

    /// The headings, and a row for each changed sample.
    pub(super) fn changed_table(&self) -> Vec<[String; 4]> {
        let mut headings = ChangedSample::HEADINGS.map(String::from);
        if self.accuracy.is_none() {
            let [.., true_class] = &mut headings;
            true_class.clear();
        }
        let mut rows = vec![headings];
        rows.extend(self.changed_samples.iter().map(ChangedSample::cells));
        rows
    }

    fn write_changed_samples(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(heading) = self.changed_heading() else {
            return Ok(());
        };
        let mut rows = self.changed_table();
        if self.options.all || self.changed_samples.len() <= SHOWN_SAMPLES {
            writeln!(f, "\n{heading}:")?;
        } else {
            writeln!(f, "\n{heading} (--all lists the rest):")?;
            rows.truncate(1 + SHOWN_SAMPLES);
        }
        table::write(f, ChangedSample::HEADINGS.len(), &rows)
    }

    fn write_layers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.shown_layers();
        if shown.len() == self.layers.len() {
            writeln!(f, "\nSQNR in dB, by layer:")?;
        } else {
            writeln!(
                f,
                "\nSQNR in dB, for the {} of {} layers that matter most (--all lists the rest):",
                shown.len(),
                self.layers.len()
            )?;
        }
        let mut rows = vec![HEADINGS.map(String::from)];
        for index in shown {
            rows.push(layer_row(&self.layers[index]));
        }
        table::write(f, 2, &rows)
    }

    fn write_findings(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.main_findings();
        for (number, finding) in (1..).zip(&shown) {
            let name = text::escape(&finding.name);
            let op = text::escape(&self.layers[finding.layer].op);
            // Rounding up could make the shares add to more than 100%.
            let percent = (100.0 * finding.share).floor();
            let cause = finding.cause.title();
            writeln!(f)?;
            writeln!(
                f,
                "{number}. {name} ({op}), {percent:.0}% of the error: {cause}"
            )?;
            writeln!(f, "   {}", text::escape(&finding.explanation))?;
            writeln!(f, "   {}", finding.advice)?;
        }
        if self.findings.len() > shown.len() {
            let others = text::count(self.findings.len() - shown.len(), "more culprit");
            writeln!(f, "\nThe JSON and HTML reports explain {others}.")?;
        }
        Ok(())
    }

    fn write_fix(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(trial) = &self.fix.trial
            && let Some(recipe) = &self.fix.recipe
        {
            return write!(f, "\n{trial}\n\n{recipe}");
        }
        // Wrong calibration data has its own advice, and needs no recipe.
        if let Some(first) = self.findings.first()
            && first.cause != Cause::Calibration
        {
            writeln!(
                f,
                "\nNo recipe for these layers alone gained much. More calibration data or a \
                 higher --effort may, and `tflc convert --quantize mixed --min-sqnr DB` searches \
                 all layers."
            )?;
        }
        Ok(())
    }
}

fn layer_row(layer: &Layer) -> [String; HEADINGS.len()] {
    let levels = layer.levels_used.map(|levels| levels.to_string());
    [
        layer.name.clone(),
        layer.op.clone(),
        decibel_cell(Some(layer.sqnr_db)),
        decibel_cell(Some(layer.alone_db)),
        decibel_cell(layer.weights_db),
        decibel_cell(layer.clipping_db),
        decibel_cell(layer.rounding_db),
        levels.unwrap_or_default(),
        decibel_cell(layer.output_db),
        decibel_cell(layer.gain_db),
    ]
}

fn decibel_cell(db: Option<f64>) -> String {
    match db {
        Some(db) if db >= EXACT_DB => "exact".into(),
        Some(db) => format!("{db:.1}"),
        None => String::new(),
    }
}
