//! The crate's two entry points: calibrating a float module, and quantizing one.

use tflc_ir::Module;
use tflc_runtime::Samples;

use crate::job::{Calibration, check_recipe};
use crate::kernels::Kernels;
use crate::statistics::Detail;
use crate::{
    Mode, Progress, Recipe, Result, SavedStatistics, Statistics, Summary, mixed, pipeline, prepare,
};

/// Measures a float model's activations, for a later [`quantize`]. `source` identifies what the
/// module was made from, so that the statistics are not used for another model.
pub fn calibrate(
    mut module: Module,
    source: &str,
    samples: &dyn Samples,
    progress: &Progress,
) -> Result<SavedStatistics> {
    prepare::weights(&mut module)?;
    prepare::activations(&mut module)?;
    let statistics = Statistics::gather(&module, samples, Detail::Histograms, progress)?;
    Ok(SavedStatistics::new(&statistics, &module, source))
}

/// Quantizes a float module as the recipe says. QAT ranges that were not used stay in the module,
/// as `FakeQuant` nodes.
pub fn quantize(
    module: Module,
    recipe: &Recipe,
    calibration: Calibration,
    progress: &Progress,
) -> Result<(Module, Summary)> {
    let mut recipe = recipe.clone();
    if recipe.mode.is_none() {
        recipe.mode = Some(prepare::trained_mode(&module));
        recipe.follows_source =
            prepare::is_explicitly_quantized(&module) && Kernels::new(&recipe).allows_float();
    }
    check_recipe(&recipe)?;
    if recipe.mode == Some(Mode::Mixed) {
        mixed::search(&module, &recipe, calibration, progress)
    } else {
        pipeline::run(module, &recipe, calibration, progress)
    }
}
