//! Checks that arrays hold images in the range which a model's metadata states.
//!
//! If they do not, either the samples or the metadata are wrong, and the model would be calibrated
//! for other inputs than an application gives it.

use tflc_ir::tflite::metadata::input_normalization;
use tflc_ir::{DType, Module};
use tflc_quant::metrics::brief;
use tflc_runtime::{Samples, min_max};

use super::Selection;
use crate::{Error, Monitor, Result, metadata};

const INSPECTED_SAMPLES: usize = 8;

/// Bicubic resizing overshoots, so values may lie this share of the range outside it.
const OVERSHOOT: f32 = 0.2;

/// Even dark images span this share of the range. Values meant for 0 to 1 in 0 to 255 do not.
const MIN_SPAN: f32 = 0.05;

pub(super) fn check(samples: &dyn Samples, module: &Module, monitor: &dyn Monitor) -> Result<()> {
    let Some(normalization) = input_normalization(module) else {
        return Ok(());
    };
    let ends = [normalization.apply(0.0), normalization.apply(255.0)].concat();
    let (low, high) = min_max(&ends);
    let Some((min, max)) = range_of_first_input(samples) else {
        return Ok(());
    };
    let margin = OVERSHOOT * (high - low);
    let is_outside = min < low - margin || max > high + margin;
    let is_narrow = min < max && max - min < MIN_SPAN * (high - low);
    if !is_outside && !is_narrow {
        return Ok(());
    }
    let [min, max, low, high] = [min, max, low, high].map(brief);
    let cause = format!(
        "the samples run from {min} to {max}, but by its metadata the model takes {low} to {high}"
    );
    if metadata::is_folded(module) {
        let help = "its normalization is folded in, so give images, or arrays of plain RGB pixels";
        return Err(Error::data(cause).help(help));
    }
    monitor.warn(&cause);
    Ok(())
}

/// A sample that cannot be read is reported later, when it is needed.
fn range_of_first_input(samples: &dyn Samples) -> Option<(f32, f32)> {
    let selection = Selection::spread(samples.len(), INSPECTED_SAMPLES);
    let mut ends = Vec::new();
    for index in 0..selection.len() {
        let inputs = samples.sample(selection.position(index)).ok()?;
        let image = inputs.first().filter(|it| it.dtype() == DType::F32)?;
        let (min, max) = min_max(&image.values::<f32>().ok()?);
        ends.extend([min, max]);
    }
    Some(min_max(&ends))
}
