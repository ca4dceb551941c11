//! The outcome of checking several models, such as those of a budgets file.

use std::fmt;

use serde::Serialize;

use super::{CheckReport, junit, markdown};
use crate::{Error, Result, text};

/// The reports of several models, and the errors of those that could not be checked.
#[derive(Debug, Serialize)]
pub struct CheckSuite {
    passed: bool,
    models: Vec<Entry>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Entry {
    Checked(Box<CheckReport>),
    Unchecked {
        model: String,
        /// Always false. It is here so that every entry in the JSON has the field.
        passed: bool,
        error: String,
    },
}

impl Default for CheckSuite {
    fn default() -> Self {
        Self {
            passed: true,
            models: Vec::new(),
        }
    }
}

impl CheckSuite {
    /// Adds what [`check`](crate::check()) returned for the model of this name.
    pub fn push(&mut self, model: String, outcome: Result<CheckReport>) {
        self.passed &= outcome.as_ref().is_ok_and(CheckReport::passed);
        self.models.push(match outcome {
            Ok(report) => Entry::Checked(Box::new(report)),
            Err(error) => Entry::Unchecked {
                model,
                passed: false,
                error: error.to_string(),
            },
        });
    }

    /// Whether every model was checked, and passed.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// The reports of the models that could be checked.
    pub fn reports(&self) -> impl Iterator<Item = &CheckReport> {
        self.models.iter().filter_map(|entry| match entry {
            Entry::Checked(report) => Some(&**report),
            Entry::Unchecked { .. } => None,
        })
    }

    /// Fails with the names of the models that could not be checked, if there are any.
    pub fn ensure_all_checked(&self) -> Result<()> {
        let mut names = Vec::new();
        for entry in &self.models {
            if let Entry::Unchecked { model, .. } = entry {
                names.push(&**model);
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        let names = text::quote_all(names);
        Err(Error::model(format!("could not check {names}")))
    }

    /// The reports as JUnit XML, with a test suite for each model.
    pub fn to_junit(&self) -> String {
        let mut suites = String::new();
        for entry in &self.models {
            suites += &match entry {
                Entry::Checked(report) => junit::checked_suite(report),
                Entry::Unchecked { model, error, .. } => junit::unchecked_suite(model, error),
            };
        }
        junit::document(&suites)
    }

    /// The reports as Markdown, with a table that has a row for each model.
    pub fn to_markdown(&self) -> String {
        let mut sections = Vec::new();
        for entry in &self.models {
            sections.push(match entry {
                Entry::Checked(report) => markdown::Section::checked(report),
                Entry::Unchecked { model, error, .. } => markdown::Section::unchecked(model, error),
            });
        }
        markdown::document(&sections)
    }
}

impl fmt::Display for CheckSuite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for entry in &self.models {
            match entry {
                Entry::Checked(report) => report.fmt(f)?,
                Entry::Unchecked { model, error, .. } => {
                    writeln!(f, "{}: NOT CHECKED", text::escape(model))?;
                    writeln!(f, "  {}", error.replace('\n', "\n  "))?;
                }
            }
        }
        let passed = self.reports().filter(|report| report.passed()).count();
        let total = text::count(self.models.len(), "model");
        writeln!(f, "{passed} of {total} passed")
    }
}
