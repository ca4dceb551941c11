//! GPTQ: rounds a layer's weights so that the later ones make up for the errors of the earlier.
//!
//! For input patches `X`, the squared error of a layer's result is `tr(Eᵀ H E)`, where `E` is the
//! error of the weights and `H = XᵀX` is the Hessian. With the Cholesky factorization `H = UᵀU`
//! that is `|U E|²`. `U` is upper triangular, so the rows of `E` can be chosen from the last to the
//! first, each as near as rounding allows to the values that zero its row of `U E`.
//!
//! See Frantar et al., "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained
//! Transformers", 2023. The form here needs no inverse of `H`. It is LDLQ, from Chee et al., "QuIP:
//! 2-Bit Quantization of Large Language Models With Guarantees", 2023.

use tflc_runtime::vectorized;

use crate::Range;
use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::methods::support::cholesky::Cholesky;
use crate::methods::support::matrix::{Matrix, View, gram};
use crate::methods::support::simulate::round_within;

/// The least damping, relative to the Hessian's diagonal.
const MIN_DAMPING: f32 = 0.005;
/// The further damping when there are as many patches as inputs. Few patches show correlations
/// that are not there, so the fewer they are, the more the Hessian is damped.
const DAMPING_PER_INPUT: f32 = 0.2;

pub struct Gptq;

impl Pass for Gptq {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[
            Need::PostTraining,
            Need::LossyMode,
            Need::SymmetricWeights,
            Need::Samples,
        ]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Weights)
    }

    fn is_layerwise(&self) -> bool {
        true
    }
}

/// What is added to the diagonal of a Hessian, relative to that diagonal.
pub fn damping(inputs: usize, patches: usize) -> f32 {
    MIN_DAMPING + DAMPING_PER_INPUT * inputs as f32 / patches.max(1) as f32
}

/// The diagonal of a Hessian, which is the energy of each input, in rising order.
pub struct Diagonal {
    /// The input that each entry belongs to.
    pub order: Vec<usize>,
    energies: Vec<f32>,
    mean: f32,
    damping: f32,
}

impl Diagonal {
    /// Sorts the columns of the patches by their energy, which GPTQ calls activation order.
    /// Rounding starts at the last, so the strongest inputs have the most others left to make up
    /// for them. The Hessian is to be taken from the first `hessian_patches` rows.
    pub fn sort_inputs(patches: &mut Matrix, hessian_patches: usize) -> Self {
        let mut energies = vec![0.0f32; patches.columns];
        for patch in patches.data.chunks_exact(patches.columns) {
            for (energy, x) in energies.iter_mut().zip(patch) {
                *energy += x * x;
            }
        }
        let mut order: Vec<usize> = (0..energies.len()).collect();
        order.sort_by(|&a, &b| energies[a].total_cmp(&energies[b]));

        let mut unsorted = vec![0.0; patches.columns];
        for patch in patches.data.chunks_exact_mut(patches.columns) {
            unsorted.copy_from_slice(patch);
            for (x, &input) in patch.iter_mut().zip(&order) {
                *x = unsorted[input];
            }
        }
        let energies: Vec<f32> = order.iter().map(|&input| energies[input]).collect();
        Self {
            order,
            mean: energies.iter().sum::<f32>() / energies.len() as f32,
            energies,
            damping: damping(patches.columns, hessian_patches),
        }
    }

    /// What damping adds to an entry of the diagonal.
    fn ridge(&self, energy: f32) -> f32 {
        self.damping * 0.5 * (energy + self.mean)
    }

    /// The damped diagonal over its mean, which says how much an error in each weight matters.
    pub fn importances(&self) -> Vec<f32> {
        if !self.mean.is_normal() {
            return vec![1.0; self.energies.len()];
        }
        self.energies
            .iter()
            .map(|&energy| (energy + self.ridge(energy)) / self.mean)
            .collect()
    }
}

/// Factorizes the damped Hessian of sorted patches, unless it is not positive definite.
pub fn factorize_hessian(patches: View, diagonal: &Diagonal) -> Option<Cholesky> {
    let mut hessian = gram(patches);
    for (index, &energy) in diagonal.energies.iter().enumerate() {
        hessian.row_mut(index)[index] += diagonal.ridge(energy);
    }
    Cholesky::new(hessian)
}

/// Turns weights `[sorted inputs, outputs]` into quantized values. `scales` has the scales of each
/// row. Without a Hessian, each weight is rounded to nearest.
pub fn quantize(
    weights: &mut Matrix,
    scales: &[&[f32]],
    limits: Range,
    hessian: Option<&Cholesky>,
) {
    let outputs = weights.columns;
    vectorized(
        #[inline(always)]
        || match hessian {
            Some(hessian) => {
                hessian.back_substitute(outputs, |row, errors| {
                    quantize_row(weights.row_mut(row), errors, scales[row], limits)
                });
            }
            None => {
                for (row, scales) in scales.iter().enumerate() {
                    quantize_row(
                        weights.row_mut(row),
                        &mut vec![0.0; outputs],
                        scales,
                        limits,
                    );
                }
            }
        },
    );
}

/// Quantizes weights so that their errors come nearest to the wanted `errors`, and replaces those
/// with the actual ones.
#[inline(always)]
fn quantize_row(weights: &mut [f32], errors: &mut [f32], scales: &[f32], limits: Range) {
    for ((weight, error), scale) in weights.iter_mut().zip(errors).zip(scales) {
        let quantized = round_within((*weight + *error) / scale, limits);
        *error = quantized * scale - *weight;
        *weight = quantized;
    }
}
