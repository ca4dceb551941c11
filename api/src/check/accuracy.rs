//! Compares a model's outputs with a reference or a recording, and applies the accuracy budgets.

use tflc_analysis::compare::{self, CompareError, Runner};
use tflc_ir::Module;
use tflc_quant::NO_FLOOR;
use tflc_quant::metrics::{Closeness, DEFAULT_FLOOR_DB, brief, decibels};
use tflc_runtime::Kernels;

use super::runtime::{self, CandidateSamples};
use super::{CheckOptions, CheckReport, Comparison, recording};
use crate::classes::{Classification, TaskAccuracy};
use crate::data::Selection;
use crate::litert::{Latency, LibraryRun, Ran, RunError};
use crate::model::entry_signature;
use crate::monitor::progress_callback;
use crate::reference::{OutputAccuracy, Reference};
use crate::{Model, Monitor, Result, text};

/// The outcome of running the candidate on the samples.
struct Compared {
    selection: Selection,
    /// One measurement for each output of the candidate.
    measurements: Result<Vec<Closeness>, CompareError>,
    /// The outputs that only the reference has.
    missing_outputs: Vec<String>,
    /// Present if a LiteRT library has run the candidate.
    latency: Option<Latency>,
}

/// Adds the checks of the outputs to the report. `module` is `candidate` after loading.
pub fn check(
    candidate: &Model,
    module: &Module,
    comparison: Comparison,
    options: &CheckOptions,
    report: &mut CheckReport,
    monitor: &dyn Monitor,
) -> Result<()> {
    warn_of_other_signatures(module, monitor);
    let kernels = Kernels::of(report.target);
    let library = LibraryRun::of(&options.runtime_library, candidate, module, monitor);
    let compared = match compare_outputs(candidate, module, comparison, kernels, library, monitor) {
        Ok(compared) => compared,
        Err(error) => return runtime::record_failure(error, report),
    };
    if let Some(latency) = compared.latency {
        runtime::record_success(latency, report);
    }
    report.samples = compared.selection.len();
    let measurements = match compared.measurements {
        Ok(measurements) => measurements,
        // A kernel that only our interpreter lacks says nothing against a model that is valid.
        Err(CompareError::Candidate { sample, cause })
            if !(report.passed() && cause.is_unsupported()) =>
        {
            let failure = format!("the model fails on sample {sample}: {cause}");
            report.record_failure("outputs", failure);
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    };
    let outputs = OutputAccuracy::all_of(module, &measurements);
    check_faults(&outputs, &compared.missing_outputs, report);

    // Rounding may flip an integer output, so those are measured only if there are no others.
    let mut measured = Vec::new();
    for (output, measurement) in outputs.iter().zip(&measurements) {
        if measurement.is_measured_among(&measurements) {
            measured.push(output);
        }
    }
    check_sqnr(&measured, options, report);
    if let Some(limit) = options.max_abs_error {
        check_abs_error(&measured, limit, report);
    }
    if let Some(minimum) = options.min_agreement {
        check_agreement(&outputs, minimum, report);
    }
    // The answers of a faulty output mean nothing, and the model has failed already.
    if outputs.iter().all(|output| output.fault.is_none()) {
        let (Comparison::Reference { data, .. } | Comparison::Expected { data, .. }) = comparison;
        let classification = Classification {
            candidate: module,
            measurements: &measurements,
            data,
            selection: compared.selection,
            class_names: options.class_names.as_deref(),
        };
        let limit = options.max_accuracy_drop;
        let accuracy = classification.judge(limit.is_some(), monitor)?.accuracy;
        if let Some((accuracy, limit)) = accuracy.as_ref().zip(limit) {
            check_accuracy_drop(accuracy, limit, report);
        }
        report.accuracy = accuracy;
    }
    report.outputs = outputs;
    Ok(())
}

fn compare_outputs(
    candidate: &Model,
    module: &Module,
    comparison: Comparison,
    kernels: Kernels,
    library: Option<LibraryRun>,
    monitor: &dyn Monitor,
) -> Result<Compared, RunError> {
    let progress = progress_callback(monitor);
    match comparison {
        Comparison::Reference { model, data } => {
            let reference = Reference::load(model, module, data, monitor)?;
            let samples = CandidateSamples {
                candidate: module,
                reference: &reference,
            };
            let ran = library.map(|library| library.run(&samples)).transpose()?;
            let measurements = compare::with_model(
                [module, &reference.module],
                &reference.pairing,
                runner(kernels, ran.as_ref()),
                &reference.samples,
                &progress,
            );
            let unpaired = reference.unpaired_outputs();
            Ok(Compared {
                selection: *reference.samples.selection(),
                measurements,
                missing_outputs: unpaired.into_iter().map(String::from).collect(),
                latency: ran.map(|ran| ran.latency),
            })
        }
        Comparison::Expected { outputs, data } => {
            let samples = data.samples_for(module, candidate, monitor)?;
            let recorded = recording::split(outputs, module, samples.selection(), monitor)?;
            let ran = library.map(|library| library.run(&samples)).transpose()?;
            let runner = runner(kernels, ran.as_ref());
            let measurements =
                compare::with_recording(module, &recorded, runner, &samples, &progress);
            Ok(Compared {
                selection: *samples.selection(),
                measurements,
                missing_outputs: Vec::new(),
                latency: ran.map(|ran| ran.latency),
            })
        }
    }
}

fn runner(kernels: Kernels, ran: Option<&Ran>) -> Runner<'_> {
    let outputs = ran.map(|ran| &ran.outputs[..]);
    Runner { kernels, outputs }
}

fn warn_of_other_signatures(module: &Module, monitor: &dyn Monitor) {
    if module.signature_graphs().len() > 1
        && let Some(signature) = entry_signature(module)
    {
        monitor.warn(&format!(
            "only the signature {} is compared; --signature picks another",
            text::quote(&signature.key)
        ));
    }
}

/// Fails the outputs that are missing, have another shape or type, or hold NaN.
fn check_faults(outputs: &[OutputAccuracy], missing: &[String], report: &mut CheckReport) {
    let mut failures = Vec::new();
    for output in outputs {
        if output.fault.is_some() {
            failures.push(output.to_string());
        }
    }
    for name in missing {
        let name = text::quote(name);
        failures.push(format!("it lacks the reference's output {name}"));
    }
    if outputs.is_empty() {
        failures.push("the model has no outputs to compare".into());
    }
    let samples = text::count(report.samples, "sample");
    let on_success = format!("the expected shapes and no NaN, on {samples}");
    report.record("outputs", on_success, failures);
}

/// Applies `--min-sqnr`, or the default minimum if there is no accuracy budget at all.
fn check_sqnr(outputs: &[&OutputAccuracy], options: &CheckOptions, report: &mut CheckReport) {
    let minimum = match options.min_sqnr {
        Some(NO_FLOOR) => return,
        Some(minimum) => minimum,
        None if options.has_accuracy_budget() => return,
        None => DEFAULT_FLOOR_DB,
    };
    let is_users_budget = options.min_sqnr.is_some();
    let mut failures = Vec::new();
    for output in outputs {
        // An output with a fault has failed already, and its figures mean little.
        if output.fault.is_some() && !is_users_budget {
            continue;
        }
        // The worst-part SQNR forgives rows that have changed places, so it can be higher than the
        // plain SQNR. A budget that the user has set applies to both.
        let worst_part_db = output.worst_part.sqnr_db;
        let found = if is_users_budget && output.sqnr_db < minimum.min(worst_part_db) {
            decibels(output.sqnr_db)
        } else if worst_part_db < minimum {
            output.worst_part.to_string()
        } else {
            continue;
        };
        let name = text::quote(&output.name);
        failures.push(format!("{name} has {found}, and needs {minimum} dB"));
    }
    report.record("min-sqnr", format!("at least {minimum} dB"), failures);
}

fn check_abs_error(outputs: &[&OutputAccuracy], limit: f64, report: &mut CheckReport) {
    let mut failures = Vec::new();
    for output in outputs {
        if output.max_abs_error > limit {
            let name = text::quote(&output.name);
            let error = brief(output.max_abs_error);
            failures.push(format!(
                "{name} is off by {error}, and the limit is {limit}"
            ));
        }
    }
    report.record("max-abs-error", format!("at most {limit}"), failures);
}

fn check_agreement(outputs: &[OutputAccuracy], minimum: f64, report: &mut CheckReport) {
    let needed = percent(minimum);
    let mut failures = Vec::new();
    for output in outputs {
        if let Some(agreement) = output.agreement
            && agreement < minimum
        {
            let name = text::quote(&output.name);
            let found = percent(agreement);
            failures.push(format!("{name} agrees on {found}, and needs {needed}"));
        }
    }
    if outputs.iter().all(|output| output.agreement.is_none()) {
        failures.push("no output has classes or integers to agree on; use --min-sqnr".into());
    }
    report.record("min-agreement", format!("at least {needed}"), failures);
}

/// The budget applies to the measured drop. Its confidence interval says how much that means.
fn check_accuracy_drop(accuracy: &TaskAccuracy, limit: f64, report: &mut CheckReport) {
    let mut failures = Vec::new();
    if accuracy.drop_points > limit {
        failures.push(format!(
            "{} falls from {} to {}, by {:.2} points, and the limit is {limit}",
            text::quote(&accuracy.output),
            percent(accuracy.reference.top1),
            percent(accuracy.candidate.top1),
            accuracy.drop_points
        ));
    }
    let on_success = format!("at most {limit:.2} points");
    report.record("max-accuracy-drop", on_success, failures);
}

fn percent(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}
