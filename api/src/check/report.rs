//! The outcome of checking one model, as text and as JSON.

use std::fmt;

use serde::Serialize;
use tflc_ir::contract::{Rule, Violation};

use super::junit;
use crate::arena::ArenaReport;
use crate::classes::TaskAccuracy;
use crate::reference::OutputAccuracy;
use crate::{Latency, Target, text};

/// Most names of checks fit this, so that the reports of several models line up.
const MIN_NAME_WIDTH: usize = 13;

/// Every check that was made, with all its failures.
///
/// It prints as the command line's report, and serializes as its `--json`.
#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub(super) model: String,
    passed: bool,
    pub(super) target: Target,
    pub(super) size_bytes: u64,
    /// Unknown when the file is too broken to be read.
    pub(super) arena_bytes: Option<u64>,
    /// Present only for TFLite Micro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) arena: Option<ArenaReport>,
    /// Present only if a LiteRT library has run the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) latency: Option<Latency>,
    pub(super) samples: usize,
    pub(super) outputs: Vec<OutputAccuracy>,
    /// Present if the samples' true classes are known.
    pub(super) accuracy: Option<TaskAccuracy>,
    pub(super) checks: Vec<Check>,
    /// Violations of severity `warning` do not fail the model.
    pub(super) violations: Vec<Violation>,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub failures: Vec<String>,
    /// What the text says if there are no failures.
    #[serde(skip)]
    on_success: String,
}

impl CheckReport {
    /// Whether the model is valid and within all budgets.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// The report as JUnit XML, with a test case for each check.
    pub fn to_junit(&self) -> String {
        junit::document(&junit::checked_suite(self))
    }

    pub(super) fn new(model: String, target: Target, size_bytes: u64) -> Self {
        Self {
            model,
            passed: true,
            target,
            size_bytes,
            arena_bytes: None,
            arena: None,
            latency: None,
            samples: 0,
            outputs: Vec::new(),
            accuracy: None,
            checks: Vec::new(),
            violations: Vec::new(),
        }
    }

    /// Adds a check, which has passed if there are no failures.
    pub(super) fn record(
        &mut self,
        name: &'static str,
        on_success: impl Into<String>,
        failures: Vec<String>,
    ) {
        let passed = failures.is_empty();
        self.passed &= passed;
        self.checks.push(Check {
            name,
            passed,
            failures,
            on_success: on_success.into(),
        });
    }

    pub(super) fn record_failure(&mut self, name: &'static str, failure: String) {
        self.record(name, "", vec![failure]);
    }

    pub(super) fn record_size(&mut self, name: &'static str, bytes: u64, limit: u64) {
        if bytes > limit {
            let excess = bytes - limit;
            let failure = format!("{bytes} bytes, {excess} more than the {limit} allowed");
            self.record_failure(name, failure);
        } else {
            let usage = format!("{} of {}", text::size(bytes), text::size(limit));
            self.record(name, usage, Vec::new());
        }
    }

    /// Writes three columns. The later lines of a message start under its first.
    fn write_row(
        &self,
        f: &mut fmt::Formatter<'_>,
        mark: &str,
        name: &str,
        message: &str,
    ) -> fmt::Result {
        let name_lengths = self.checks.iter().map(|check| check.name.len());
        let width = name_lengths.fold(MIN_NAME_WIDTH, usize::max);
        let start = format!("  {mark:<4}  {name:<width$}  ");
        let line_break = format!("\n{}", " ".repeat(start.len()));
        writeln!(f, "{start}{}", message.replace('\n', &line_break))
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.passed { "passed" } else { "FAILED" };
        writeln!(f, "{}: {verdict}", text::escape(&self.model))?;
        for check in &self.checks {
            if check.passed {
                self.write_row(f, "ok", check.name, &check.on_success)?;
            }
            for failure in &check.failures {
                self.write_row(f, "FAIL", check.name, failure)?;
            }
        }
        for violation in &self.violations {
            // An operator that stays on the CPU is among the failures above.
            if !violation.is_error() && violation.rule != Rule::Placement {
                self.write_row(f, "warn", "valid", &text::escape(&violation.to_string()))?;
            }
        }
        if let Some(arena) = &self.arena {
            for line in arena.to_string().lines() {
                writeln!(f, "  {line}")?;
            }
        }
        for output in &self.outputs {
            // An output with a fault is among the failures above.
            if output.fault.is_none() {
                writeln!(f, "  output {output}")?;
            }
        }
        if let Some(accuracy) = &self.accuracy {
            accuracy.fmt(f)?;
        }
        Ok(())
    }
}
