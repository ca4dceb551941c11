//! Chooses the quantized weights of one layer, so that its result comes nearest to the float one.
//!
//! The Hessian of a large layer is cut into diagonal blocks. Each enabled method adds its step:
//!
//! 1. Bias correction takes the mean out of the input patches.
//! 2. GPTQ factorizes each block of the Hessian.
//! 3. Drift correction changes the float weights.
//! 4. Weight clipping searches the scales.
//! 5. GPTQ rounds the weights. Without it, they are rounded to nearest.

use std::borrow::Cow;

use rayon::prelude::*;
use tflc_ir::Tensor;

use super::depthwise;
use crate::methods::passes::{bias_correction, drift_correction, gptq, weight_clipping};
use crate::methods::settings::Settings;
use crate::methods::support::cholesky::Cholesky;
use crate::methods::support::geometry::{Block, Geometry};
use crate::methods::support::matrix::{Matrix, add_scaled, chunks};
use crate::methods::support::patches::PatchSample;
use crate::methods::support::scales::WeightScales;
use crate::plan::Weights;
use crate::weights::WeightFormat;
use crate::{Range, Result};

/// Blocks of one channel are gathered this many at a time, which is a cache line's worth.
const NARROW_BLOCKS: usize = 16;

/// A layer, and its inputs for the same samples in the float and in the quantized model.
pub struct Layer<'a> {
    pub geometry: Geometry,
    /// The float weights as `[fan-in, outputs]`.
    pub weights: Matrix,
    pub format: WeightFormat,
    /// The quantized values that the weights may take.
    pub limits: Range,
    pub float_inputs: &'a [Tensor],
    pub quantized_inputs: &'a [Tensor],
    pub settings: &'a Settings,
}

pub struct Optimized {
    pub weights: Weights,
    /// What to add to the bias, so that the mean patch gives the same result as before.
    pub bias_shift: Vec<f32>,
}

/// What the input patches tell about one block. All its fields are in the order of `rows`.
struct BlockAnalysis<'b> {
    block: &'b Block,
    /// The block's rows of the weight matrix, from the weakest input to the strongest.
    rows: Vec<usize>,
    importances: Vec<f32>,
    /// The mean of each input if the bias is to be corrected, and otherwise zeros.
    means: Vec<f32>,
    hessian: Option<Cholesky>,
    /// What drift correction adds to the weights.
    weight_change: Option<Matrix>,
}

impl Layer<'_> {
    pub fn optimize(mut self) -> Result<Optimized> {
        if self.suits_depthwise_gptq() {
            return self.optimize_depthwise();
        }
        let block_size = self
            .settings
            .hessian_block_size(self.format, &self.geometry);
        let blocks = self.geometry.blocks(block_size);
        let analyses = self.analyze(&blocks)?;

        // The shift is the mean result with the original weights, less that with the final ones.
        let mut bias_shift = vec![0.0; self.geometry.output_channels];
        for analysis in &analyses {
            let outputs = &analysis.block.outputs;
            for (index, &row) in analysis.rows.iter().enumerate() {
                let weights = &mut self.weights.row_mut(row)[outputs.clone()];
                add_scaled(
                    &mut bias_shift[outputs.clone()],
                    analysis.means[index],
                    weights,
                );
                if let Some(change) = &analysis.weight_change {
                    add_scaled(weights, 1.0, change.row(index));
                }
            }
        }

        let scales = self.choose_scales(&analyses);
        let quantized_blocks: Vec<Matrix> = analyses
            .par_iter()
            .map(|analysis| self.quantize(analysis, &scales))
            .collect();
        let mut quantized = Matrix::zeros(self.weights.rows, self.weights.columns);
        for (analysis, values) in analyses.iter().zip(&quantized_blocks) {
            let outputs = &analysis.block.outputs;
            for (index, &row) in analysis.rows.iter().enumerate() {
                quantized.row_mut(row)[outputs.clone()].copy_from_slice(values.row(index));
                let mean = analysis.means[index];
                let weights = values
                    .row(index)
                    .iter()
                    .zip(&scales.of_row(row)[outputs.clone()]);
                for (shift, (value, scale)) in bias_shift[outputs.clone()].iter_mut().zip(weights) {
                    *shift -= mean * value * scale;
                }
            }
        }
        Ok(Optimized {
            weights: scales.with_values(self.geometry.to_stored(quantized)),
            bias_shift,
        })
    }

    /// Whether the faster way for depthwise convolutions does all that the methods ask for.
    fn suits_depthwise_gptq(&self) -> bool {
        self.geometry.is_depthwise
            && self.geometry.input_channels == self.geometry.output_channels
            && self.settings.on.rounding
            && !self.settings.on.drift_correction
            && self.geometry.taps() <= depthwise::MAX_TAPS
    }

    fn optimize_depthwise(self) -> Result<Optimized> {
        let taps = self.geometry.taps();
        let channels = self.geometry.output_channels;
        let max_patches = self.settings.hessian_patches(taps, true);
        let sample = PatchSample::new(self.geometry, self.quantized_inputs, max_patches);
        let inputs = elements(self.quantized_inputs)?;
        let mut scales = WeightScales::covering(&self.weights, self.format);
        if self.settings.on.weight_clipping && weight_clipping::gains_from_search(&scales) {
            let importances = Matrix::new(taps, channels, vec![1.0; taps * channels]);
            weight_clipping::search(&mut scales, &self.weights, &importances, self.limits);
        }

        let bands: Vec<Block> = chunks(0..channels, depthwise::LANES)
            .map(|band| Block {
                inputs: band.clone(),
                outputs: band,
            })
            .collect();
        let results: Vec<(Matrix, Vec<f32>)> = bands
            .par_iter()
            .map(|band| {
                let patches = sample.gather(&inputs, std::slice::from_ref(band)).remove(0);
                self.quantize_band(band, patches, &scales)
            })
            .collect();
        let mut quantized = Vec::with_capacity(taps * channels);
        for tap in 0..taps {
            quantized.extend(results.iter().flat_map(|(values, _)| values.row(tap)));
        }
        Ok(Optimized {
            weights: scales.with_values(quantized),
            bias_shift: results.into_iter().flat_map(|(_, shift)| shift).collect(),
        })
    }

    /// The quantized values for some channels of a depthwise layer, and the shift of their bias.
    fn quantize_band(
        &self,
        band: &Block,
        mut patches: Matrix,
        scales: &WeightScales,
    ) -> (Matrix, Vec<f32>) {
        let taps: Vec<usize> = (0..self.geometry.taps()).collect();
        let weights = self.block_weights(band, &taps);
        let scales = &scales.of_row(0)[band.outputs.clone()];
        let means = self.take_means(&mut patches);
        let mut quantized = weights.clone();
        let factors = depthwise::Factors::new(&patches, taps.len());
        factors.quantize(&mut quantized, scales, self.limits);

        let mut bias_shift = vec![0.0; scales.len()];
        for (index, mean) in means.iter().enumerate() {
            let channel = index % scales.len();
            let rounded = quantized.data[index] * scales[channel];
            bias_shift[channel] += mean * (weights.data[index] - rounded);
        }
        (quantized, bias_shift)
    }

    /// Takes the mean out of the patches and returns it, if the bias is to be corrected.
    fn take_means(&self, patches: &mut Matrix) -> Vec<f32> {
        if self.settings.on.bias_correction {
            bias_correction::subtract_mean(patches)
        } else {
            vec![0.0; patches.columns]
        }
    }

    fn analyze<'b>(&self, blocks: &'b [Block]) -> Result<Vec<BlockAnalysis<'b>>> {
        let block_inputs = blocks[0].inputs.len();
        let hessian_rows = self.geometry.taps() * block_inputs;
        let max_patches = self
            .settings
            .hessian_patches(hessian_rows, self.geometry.is_depthwise);
        let sample = PatchSample::new(self.geometry, self.quantized_inputs, max_patches);
        let corrects_drift =
            self.settings.on.drift_correction && sample.len() >= drift_correction::MIN_PATCHES;

        let float_inputs = elements(self.float_inputs)?;
        let quantized_inputs = elements(self.quantized_inputs)?;
        let batch_size = if block_inputs == 1 { NARROW_BLOCKS } else { 1 };
        let analyses = blocks.par_chunks(batch_size).flat_map_iter(|batch| {
            let float_patches = if corrects_drift {
                sample.gather(&float_inputs, batch)
            } else {
                Vec::new()
            };
            let mut float_patches = float_patches.into_iter();
            let mut analyses = Vec::new();
            for (block, patches) in batch.iter().zip(sample.gather(&quantized_inputs, batch)) {
                analyses.push(self.analyze_block(block, patches, float_patches.next()));
            }
            analyses
        });
        Ok(analyses.collect())
    }

    /// `patches` are the quantized model's. `float_patches` are given if drift is to be corrected.
    fn analyze_block<'b>(
        &self,
        block: &'b Block,
        mut patches: Matrix,
        float_patches: Option<Matrix>,
    ) -> BlockAnalysis<'b> {
        let rows = self.geometry.rows_of(block);
        let mut drift = None;
        let mut hessian_patches = patches.rows;
        if let Some(float_patches) = float_patches {
            drift = Some(drift_correction::drift(
                float_patches,
                &patches,
                &self.block_weights(block, &rows),
            ));
            hessian_patches = drift_correction::training_patches(patches.rows);
        }
        let means = self.take_means(&mut patches);

        let diagonal = gptq::Diagonal::sort_inputs(&mut patches, hessian_patches);
        let mut hessian = None;
        if self.settings.on.rounding {
            hessian = gptq::factorize_hessian(patches.row_range(0..hessian_patches), &diagonal);
        }
        let mut weight_change = None;
        if let Some(drift) = &drift
            && let Some(hessian) = &hessian
        {
            weight_change = drift_correction::weight_change(drift, &patches, hessian);
        }
        BlockAnalysis {
            block,
            rows: diagonal.order.iter().map(|&input| rows[input]).collect(),
            importances: diagonal.importances(),
            means: diagonal.order.iter().map(|&input| means[input]).collect(),
            hessian,
            weight_change,
        }
    }

    fn choose_scales(&self, analyses: &[BlockAnalysis]) -> WeightScales {
        let mut scales = WeightScales::covering(&self.weights, self.format);
        if self.settings.on.weight_clipping && weight_clipping::gains_from_search(&scales) {
            let mut importances = Matrix::zeros(self.weights.rows, self.weights.columns);
            for analysis in analyses {
                for (&row, &importance) in analysis.rows.iter().zip(&analysis.importances) {
                    importances.row_mut(row)[analysis.block.outputs.clone()].fill(importance);
                }
            }
            weight_clipping::search(&mut scales, &self.weights, &importances, self.limits);
        }
        scales
    }

    /// The quantized values of a block, in the order of its analysis.
    fn quantize(&self, analysis: &BlockAnalysis, scales: &WeightScales) -> Matrix {
        let outputs = &analysis.block.outputs;
        let row_scales: Vec<&[f32]> = analysis
            .rows
            .iter()
            .map(|&row| &scales.of_row(row)[outputs.clone()])
            .collect();
        let mut weights = self.block_weights(analysis.block, &analysis.rows);
        gptq::quantize(
            &mut weights,
            &row_scales,
            self.limits,
            analysis.hessian.as_ref(),
        );
        weights
    }

    /// A copy of these rows of the weights, for the block's output channels.
    fn block_weights(&self, block: &Block, rows: &[usize]) -> Matrix {
        let mut data = Vec::with_capacity(rows.len() * block.outputs.len());
        for &row in rows {
            data.extend_from_slice(&self.weights.row(row)[block.outputs.clone()]);
        }
        Matrix::new(rows.len(), block.outputs.len(), data)
    }
}

fn elements(tensors: &[Tensor]) -> tflc_ir::Result<Vec<Cow<'_, [f32]>>> {
    tensors.iter().map(Tensor::values).collect()
}
