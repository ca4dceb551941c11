//! `tflc check`, for one model or for all those of a budgets file.

mod budgets;
mod job;

use std::path::PathBuf;

use job::{Job, Settings};
use tflc_api::output::{Draft, Guard};
use tflc_api::{CheckSuite, Result};

use super::Outcome;
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc check model.tflite --target micro --integer-only --max-arena 64KiB
  tflc check model.tflite --reference model.pb --data test.npz --min-sqnr 25 --min-agreement 0.98
  tflc check model.tflite --reference model.pb --data x.npy --labels y.npy --max-accuracy-drop 1
  tflc check --budgets budgets.toml --junit report.xml

Exit status: 0 if all pass, 1 if a model fails, 2 if one could not be checked.";

/// Validate a .tflite file, compare its outputs, and apply budgets: the gate for CI
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Args {
    /// The .tflite file, from any converter (default: every model of --budgets)
    #[arg(required_unless_present = "budgets")]
    candidate: Option<PathBuf>,
    /// A TOML file with any of these options, for one or several models
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ModelOptions", "DataOptions"])]
    budgets: Option<PathBuf>,
    /// Also write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the report as Markdown, for the summary of a CI job
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let jobs = args.jobs()?;
    if args.junit.is_some() || args.summary.is_some() {
        let mut inputs: Vec<PathBuf> = jobs.iter().flat_map(Job::input_files).collect();
        inputs.extend(args.budgets.clone());
        let mut guard = Guard::new(inputs);
        for path in args.junit.iter().chain(&args.summary) {
            guard.claim(path)?;
        }
    }

    // One model that is named on the command line gets its own report or error, not a list.
    let is_single = args.candidate.is_some() && jobs.len() == 1;
    let mut single_error = None;
    let mut suite = CheckSuite::default();
    for job in &jobs {
        let outcome = job.run(console);
        if is_single {
            single_error = outcome.as_ref().err().cloned();
        }
        suite.push(job.candidate.display().to_string(), outcome);
    }

    let mut drafts = Vec::new();
    if let Some(path) = &args.junit {
        drafts.push(Draft::of_text(path, &suite.to_junit())?);
    }
    if let Some(path) = &args.summary {
        drafts.push(Draft::of_text(path, &suite.to_markdown())?);
    }
    if !is_single {
        console.report(&suite)?;
    } else if let Some(report) = suite.reports().next() {
        console.report(report)?;
    }
    // The files also list the models that could not be checked, so they are kept either way.
    for draft in drafts {
        draft.commit()?;
    }

    if let Some(error) = single_error {
        return Err(error);
    }
    suite.ensure_all_checked()?;
    Ok(Outcome::success_if(suite.passed()))
}

impl Args {
    fn jobs(&self) -> Result<Vec<Job>> {
        if let Some(path) = &self.budgets {
            return budgets::read(path, self.candidate.as_deref(), &self.settings);
        }
        let job = self.candidate.clone().map(|candidate| Job {
            candidate,
            settings: self.settings.clone(),
        });
        Ok(Vec::from_iter(job))
    }
}
