//! `check`: a `.tflite` file and its budgets go in, and a report of every failure comes out.
//!
//! The checks are that the file is valid for its target, small enough, and accurate enough.

mod accuracy;
mod junit;
mod markdown;
mod options;
mod recording;
mod report;
mod runtime;
mod suite;

use bytes::Bytes;
pub use options::CheckOptions;
pub use report::CheckReport;
pub use suite::CheckSuite;
use tflc_ir::contract::{self, Platform, Rule, Violation};
use tflc_ir::tflite;
use tflc_ir::{Module, Op};

use crate::arena::ArenaReport;
use crate::litert::LibraryRun;
use crate::{Array, Data, Error, Model, Monitor, Result, Target, advice, text};

/// What a model's outputs are compared with.
#[derive(Clone, Copy)]
pub enum Comparison<'a> {
    /// The outputs of another model, such as the graph that it was converted from.
    Reference {
        /// A TensorFlow model is cut where the checked one is, unless its options say otherwise.
        model: &'a Model,
        /// The inputs of both.
        data: &'a Data,
    },
    /// Recorded outputs.
    Expected {
        /// One array for each output name, with the samples along a new axis 0.
        outputs: &'a [(String, Array)],
        /// The inputs that they were recorded for.
        data: &'a Data,
    },
}

/// Validates a `.tflite` file for its target, compares its outputs, and applies the budgets.
///
/// A model that fails gives a report that has not [`passed`](CheckReport::passed). An error means
/// that the model could not be checked.
pub fn check(
    candidate: &Model,
    comparison: Option<Comparison>,
    options: &CheckOptions,
    monitor: &dyn Monitor,
) -> Result<CheckReport> {
    options.validate(comparison.is_some())?;
    let mut report = check_validity(candidate, options)?;
    let is_valid = !report.violations.iter().any(Violation::is_error);
    if let Some(limit) = options.max_size {
        report.record_size("max-size", report.size_bytes, limit);
    }

    let module = match candidate.load(monitor) {
        Ok(module) => module,
        // The report's violations already say what makes the file unreadable.
        Err(_) if !is_valid => return Ok(report),
        Err(error) => return Err(error),
    };
    if report.target == Target::Micro {
        check_micro_arena(candidate.tflite_bytes()?, options, &mut report);
    } else {
        check_arena(&module, options.max_arena, &mut report);
    }
    if options.integer_only {
        let failures = describe_float_operators(&module);
        report.record("integer-only", "no operator computes in float", failures);
    }
    if let Some(comparison) = comparison {
        accuracy::check(
            candidate,
            &module,
            comparison,
            options,
            &mut report,
            monitor,
        )?;
    } else if let Some(library) =
        LibraryRun::of(&options.runtime_library, candidate, &module, monitor)
    {
        runtime::check_on_zeros(&library, &mut report)?;
    }
    Ok(report)
}

/// Starts a report with the rules of the target that the file breaks.
fn check_validity(candidate: &Model, options: &CheckOptions) -> Result<CheckReport> {
    let bytes = candidate.tflite_bytes()?;
    let target = options.target.unwrap_or_default();
    let platform = Platform {
        target,
        runtime_version: options.runtime_version,
    };
    let violations = tflite::file_violations(bytes.clone(), platform)
        .map_err(|cause| Error::model(cause).about(candidate.name()))?;

    let errors = violations.iter().filter(|violation| violation.is_error());
    let failures = errors.map(describe_violation).collect();
    let mut report = CheckReport::new(candidate.name(), target, bytes.len() as u64);
    report.record("valid", format!("for {}", target.title()), failures);
    if target == Target::Gpu {
        let on_cpu = violations
            .iter()
            .filter(|found| found.rule == Rule::Placement);
        let failures = on_cpu.map(describe_violation).collect();
        report.record("on-gpu", "the GPU does all of the computation", failures);
    }
    report.violations = violations;
    Ok(report)
}

fn describe_violation(violation: &Violation) -> String {
    let mut description = text::escape(&violation.to_string()).into_owned();
    if let Some(help) = &violation.help {
        description += &advice::refer_to_convert(&format!("\nhelp: {help}"));
    }
    description
}

/// Computes the whole arena, and holds it against the limit if there is one.
fn check_micro_arena(file: &Bytes, options: &CheckOptions, report: &mut CheckReport) {
    match ArenaReport::of(file, options.pointer_bits) {
        Ok(arena) => {
            let bytes = arena
                .0
                .with(options.micro_kernels.unwrap_or_default())
                .bytes;
            if let Some(limit) = options.max_arena {
                report.record_size("max-arena", bytes, limit);
            }
            report.arena_bytes = Some(bytes);
            report.arena = Some(arena);
        }
        Err(cause) => report.record_failure("arena", format!("it cannot be planned: {cause}")),
    }
}

/// Measures the peak memory of the activations, and holds it against the limit if there is one.
fn check_arena(module: &Module, limit: Option<u64>, report: &mut CheckReport) {
    let arena = contract::arena_bytes(module);
    report.arena_bytes = Some(arena.bytes);
    let Some(limit) = limit else {
        return;
    };
    if arena.exact {
        report.record_size("max-arena", arena.bytes, limit);
    } else {
        let cause = "the model has dynamic shapes, so its memory has no bound; make them static \
                     with --input-node when converting";
        report.record_failure("max-arena", cause.into());
    }
}

fn describe_float_operators(module: &Module) -> Vec<String> {
    let mut descriptions = Vec::new();
    for site in contract::sites(module) {
        // Quantizing an input, dequantizing an output and reading a shape are not arithmetic.
        let is_exempt = matches!(
            site.op(),
            Op::Quantize(_) | Op::Dequantize | Op::Shape(_) | Op::Rank
        );
        let mut types = site.values().map(|value| site.graph.dtype(value));
        if !is_exempt && types.any(|dtype| dtype.is_float()) {
            let name = text::quote(site.node.origin.name());
            descriptions.push(format!("{name} ({}) computes in float", site.op().name()));
        }
    }
    descriptions
}
