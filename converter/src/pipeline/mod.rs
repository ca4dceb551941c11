//! The phases of a conversion, and the passes that each phase runs.
//!
//! | Phase, as `--timings` and `--dump-ir` name it | Does |
//! |---|---|
//! | `import` | Translates the source model to the IR, or reads a `.tflite` file |
//! | `fuse` | Runs [`OPTIMIZATION`] |
//! | `fit` | Runs [`LEGALIZATION`] |
//! | `quantize` | Quantizes, runs [`FINALIZATION`], and shrinks the arena of TFLite Micro |
//! | `validate` | Checks the result against the target's rules |
//!
//! In tests and debug builds, the IR verifier runs after the import and after every pass.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use tflc_ir::contract::{Platform, Target};
use tflc_ir::{Module, verify};
use tflc_quant::{Calibration, Progress, Recipe, Summary};

use crate::import::{self, ImportOptions, Imported, Layout, ModelFile};
use crate::passes::legalize::gpu;
use crate::passes::memory::{self, PlanLimits};
use crate::passes::validate::validate;
use crate::passes::{
    self, Context, Pass, PassError, canonicalize, cse, decompose, float16, fuse, guards, latency,
    layout, legalize,
};
use crate::{Error, tflite};

/// The passes that suit every target.
const OPTIMIZATION: &[Pass] = &[
    canonicalize::CANONICALIZE,
    cse::CSE,
    fuse::PATTERNS,
    layout::ASSIGN,
    decompose::ERROR_FUNCTIONS,
    fuse::INTO_LAYERS,
    layout::ABSORB_TRANSPOSES,
    canonicalize::TRANSPOSES_TO_RESHAPES,
    cse::CSE,
    passes::REMOVE_DEAD_CODE,
];

/// The passes that make a float model legal on the target.
const LEGALIZATION: &[Pass] = &[gpu::PREPARE, legalize::LEGALIZE, gpu::PLACE];

/// The passes that follow quantization. They run for a float model too.
const FINALIZATION: &[Pass] = &[
    decompose::FAKE_QUANT,
    legalize::QUANTIZED_NODES,
    gpu::PLACE_QUANTIZED,
    fuse::INTO_FLOAT_LAYERS,
    latency::FAST_FORMS,
    memory::DROP_RECORDS,
    guards::GUARDS,
];

/// Takes a model through [`import`](Self::import), [`legalize`](Self::legalize) and
/// [`quantize`](Self::quantize).
///
/// The caller goes step by step, because only the legalized model says which calibration data it
/// takes.
#[derive(Default)]
pub struct Pipeline {
    /// Whether each phase keeps a copy of its result. Copies share their weights.
    pub keep_modules: bool,
    /// Whether a model for TFLite Micro leaves the planning of its arena to the device.
    pub no_offline_plan: bool,
    /// The phases that have finished, even if a later one failed.
    pub phases: Vec<Phase>,
    /// The warnings of legalization, until quantization moves them into its summary.
    pub warnings: Vec<String>,
}

/// The record of a finished phase.
pub struct Phase {
    pub name: &'static str,
    pub time: Duration,
    /// The module after the phase, if [`Pipeline::keep_modules`] is set.
    pub module: Option<Module>,
}

impl Pipeline {
    /// Imports and optimizes a model. For a `.tflite` file, [`ImportOptions::tflite_form`] decides.
    pub fn import(&mut self, file: &ModelFile, options: &ImportOptions) -> Result<Imported, Error> {
        let start = Instant::now();
        let mut imported = match file {
            ModelFile::Source(model) => import::import(model.as_ref(), options)?,
            ModelFile::Tflite(bytes) => {
                let mut imported = tflite::read(bytes.clone(), options)?;
                if !tflite::prepare_for_passes(&mut imported.module, options.tflite_form) {
                    self.record("import", start, Some(&imported.module));
                    return Ok(imported);
                }
                imported
            }
        };
        // A `.tflite` file gets this far with `--layout nhwc` only if it has that layout already.
        if options.layout == Layout::Nhwc && matches!(file, ModelFile::Source(_)) {
            let notes = layout::move_channels_last(&mut imported.module);
            imported.notes.extend(notes);
        }
        self.record("import", start, Some(&imported.module));
        verify_after("import", &imported.module)?;

        let start = Instant::now();
        run_passes(OPTIMIZATION, &mut imported.module, &mut Context::default())?;
        self.record("fuse", start, Some(&imported.module));
        Ok(imported)
    }

    /// Returns the float model in the target's operators. This is the model that is calibrated.
    pub fn legalize(&mut self, mut module: Module, recipe: &Recipe) -> Result<Module, Error> {
        let start = Instant::now();
        let mut context = context_for(recipe);
        run_passes(LEGALIZATION, &mut module, &mut context)?;
        self.warnings = context.warnings;
        self.record("fit", start, Some(&module));
        Ok(module)
    }

    /// Returns the finished model, which is known to run on the target.
    pub fn quantize(
        &mut self,
        mut module: Module,
        recipe: &Recipe,
        calibration: Calibration,
        progress: &Progress,
    ) -> Result<(Module, Summary), Error> {
        let start = Instant::now();
        if recipe.target == Target::Gpu {
            let warnings = float16::keep_in_range(&mut module, calibration, progress)?;
            verify_after("float16", &module)?;
            self.warnings.extend(warnings);
        }
        let (mut module, mut summary) =
            tflc_quant::quantize(module, recipe, calibration, progress)?;
        verify_after("quantize", &module)?;
        let mut context = context_for(recipe);
        run_passes(FINALIZATION, &mut module, &mut context)?;
        if recipe.target == Target::Micro {
            let limits = PlanLimits {
                no_offline_plan: self.no_offline_plan,
                max_size: recipe.max_size,
            };
            memory::shrink_arena(&mut module, limits);
            verify_after("shrink-arena", &module)?;
        }
        self.record("quantize", start, Some(&module));

        let start = Instant::now();
        summary.warnings.append(&mut self.warnings);
        summary.warnings.append(&mut context.warnings);
        summary
            .warnings
            .extend(validate(&module, context.platform)?);
        self.record("validate", start, None);
        Ok((module, summary))
    }

    fn record(&mut self, name: &'static str, start: Instant, result: Option<&Module>) {
        let time = start.elapsed();
        let module = if self.keep_modules {
            result.cloned()
        } else {
            None
        };
        self.phases.push(Phase { name, time, module });
    }
}

fn context_for(recipe: &Recipe) -> Context {
    Context {
        platform: Platform {
            target: recipe.target,
            runtime_version: recipe.runtime_version,
        },
        integer_only: recipe.integer_only,
        has_size_limit: recipe.max_size.is_some(),
        warnings: Vec::new(),
    }
}

fn run_passes(passes: &[Pass], module: &mut Module, context: &mut Context) -> Result<(), Error> {
    for pass in passes {
        match (pass.run)(module, context) {
            Ok(()) => verify_after(pass.name, module)?,
            Err(PassError::Target(error)) => return Err(error.into()),
            Err(PassError::BadPatch(error)) => return Err(internal_error(pass.name, error)),
        }
    }
    Ok(())
}

fn verify_after(pass: &'static str, module: &Module) -> Result<(), Error> {
    if cfg!(any(test, debug_assertions)) {
        verify::module(module).map_err(|error| internal_error(pass, error))?;
    }
    Ok(())
}

fn internal_error(pass: &'static str, cause: impl ToString) -> Error {
    let cause = cause.to_string();
    Error::Internal { pass, cause }
}
