//! Drift correction: changes a layer's weights so that they undo the error of the layers before it.
//!
//! With the input patches `X` of the float model and `X̃` of the quantized one, the layer's result
//! drifts by `D = (X - X̃) W`. Ridge regression finds the change of the weights that best makes up
//! for that, `ΔW = (X̃ᵀX̃ + λI)⁻¹ X̃ᵀ D`, with the factorization that GPTQ has made anyway. The aim
//! is that of the asymmetric reconstruction in Nagel et al., "Up or Down? Adaptive Rounding for
//! Post-Training Quantization", 2020.
//!
//! Much of the drift is noise that no weights can undo, so the change is tested on patches that it
//! was not fitted to, and shrunk to what helps there.

use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::cholesky::Cholesky;
use crate::methods::support::matrix::{Matrix, add_scaled, dot, product};

/// One in this many patches is kept out of the Hessian, to test the change.
const TEST_SHARE: usize = 8;
/// With fewer patches than this, the test would tell nothing.
pub const MIN_PATCHES: usize = 4 * TEST_SHARE;

pub struct DriftCorrection;

impl Pass for DriftCorrection {
    /// It costs transformers up to 1 dB.
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_high_effort() && !settings.has_normalization
    }

    fn needs(&self) -> &'static [Need] {
        &[
            Need::PostTraining,
            Need::LossyMode,
            Need::SymmetricWeights,
            Need::Samples,
            Need::Stateless,
            Need::Rounding,
        ]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Weights)
    }

    fn is_layerwise(&self) -> bool {
        true
    }
}

/// How many of the patches the change is fitted to. The others come after them.
pub fn training_patches(patches: usize) -> usize {
    patches - patches / TEST_SHARE
}

/// The drift `D` of a layer's result, as `[patches, outputs]`.
pub fn drift(mut float_patches: Matrix, quantized_patches: &Matrix, weights: &Matrix) -> Matrix {
    add_scaled(&mut float_patches.data, -1.0, &quantized_patches.data);
    product(float_patches.view(), weights.view())
}

/// The change `ΔW`, unless it does not help. `hessian` is that of the training patches.
pub fn weight_change(drift: &Matrix, patches: &Matrix, hessian: &Cholesky) -> Option<Matrix> {
    let training = training_patches(patches.rows);
    let correlations = product(
        patches.row_range(0..training).transposed(),
        drift.row_range(0..training),
    );
    let mut change = hessian.solve(correlations);

    // The least-squares factor from the predicted drift to the real one, on the test patches.
    let predicted = product(patches.row_range(training..patches.rows), change.view()).data;
    let actual = &drift.data[training * drift.columns..];
    let shrinkage = dot(&predicted, actual) / dot(&predicted, &predicted);
    if !shrinkage.is_finite() || shrinkage <= 0.0 {
        return None;
    }
    for weight in &mut change.data {
        *weight *= shrinkage.min(1.0);
    }
    Some(change)
}
