//! Which methods are on for one candidate, and how much work they do at each effort.

use super::support::geometry::Geometry;
use crate::Effort;
use crate::recipe::method_list;
use crate::weights::WeightFormat;

macro_rules! define_switches {
    ($($key:literal $field:ident => $pass:path,)*) => {
        /// Whether each method is on.
        #[derive(Debug, Clone, Copy, Default, PartialEq)]
        pub struct Switches {
            $(pub $field: bool,)*
        }
    };
}
method_list!(define_switches);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Settings {
    pub on: Switches,
    pub effort: Effort,
    /// Whether the model has layer norms or the like, as transformers do.
    pub has_normalization: bool,
    pub has_four_bit_weights: bool,
    /// The percentile at which activations are clipped, if the recipe gives one.
    pub percentile: Option<f64>,
    /// Whether 16-bit sums get [headroom](super::headroom).
    pub headroom: bool,
    pub fallback: bool,
    /// Whether the fallback may turn `wide-loops` on, which the recipe has left open.
    pub may_try_int16_loops: bool,
    /// Whether the layers of such loops are dithered in 8 bits, where that is faster than 16.
    pub dithers_loops: bool,
    /// Whether the [layerwise optimization](super::layerwise) can run on this job.
    pub can_run_layerwise: bool,
    /// Whether weights are optimized on [patches from calibration](super::recorded::single_pass).
    pub has_recorded_patches: bool,
}

impl Settings {
    pub fn is_at_least_normal(&self) -> bool {
        self.effort >= Effort::Normal
    }

    pub fn is_high_effort(&self) -> bool {
        self.effort == Effort::High
    }

    /// Whether any pass has work to do. `wide-loops` has none: it is an option of the first plan.
    pub fn has_methods(&self) -> bool {
        Switches {
            wide_loops: false,
            ..self.on
        } != Switches::default()
    }

    /// The settings of plain quantization. The methods that edit every plan are off, and the
    /// switches for weights stay as the self-check needs them.
    pub fn for_plain_plans(mut self) -> Self {
        self.on.transformers = false;
        self.on.token_scaling = false;
        self.on.activation_clipping = false;
        self.headroom = false;
        self
    }

    /// The most samples on which layers are optimized.
    pub fn layerwise_samples(&self, has_four_bit_weights: bool) -> usize {
        if self.is_high_effort() {
            256
        } else if has_four_bit_weights {
            64
        } else if self.has_normalization {
            24
        } else {
            12
        }
    }

    /// Whether patches from calibration are good enough for optimizing the weights.
    pub fn may_record_patches(&self) -> bool {
        !self.is_high_effort() && !self.has_four_bit_weights && !self.on.drift_correction
    }

    pub fn with_recorded_patches(mut self) -> Self {
        self.has_recorded_patches = true;
        self
    }

    /// The most samples from which the methods choose their changes to the model. A transformer is
    /// calibrated again after them, so it gains little from more.
    pub fn preview_samples(&self) -> usize {
        if self.has_normalization && self.on.equalization && !self.is_high_effort() {
            20
        } else {
            usize::MAX
        }
    }

    /// The most samples of which a second calibration measures the distribution, for clipping.
    pub fn clipping_samples(&self) -> usize {
        if self.is_high_effort() { 256 } else { 32 }
    }

    /// The most samples on which the sensitivity of each layer is measured.
    pub fn sensitivity_samples(&self) -> usize {
        if self.is_high_effort() { 8 } else { 4 }
    }

    /// The most rows of one diagonal block of a layer's Hessian. The time grows with its square.
    pub fn hessian_block_size(&self, format: WeightFormat, geometry: &Geometry) -> usize {
        if self.is_high_effort() {
            4608
        } else if format.bits == 4 {
            1152
        } else if !self.has_recorded_patches {
            576
        } else if geometry.taps() > 1 {
            // Neighbouring taps are what correlates most, and a small block has them too.
            288
        } else {
            384
        }
    }

    /// The most input patches from which a Hessian with this many rows is estimated.
    pub fn hessian_patches(&self, rows: usize, is_depthwise: bool) -> usize {
        match (self.is_high_effort(), is_depthwise) {
            (true, true) => 2048,
            (true, false) => (16 * rows).clamp(8192, 24576),
            (false, true) => 8 * rows.max(16),
            // Patches from many samples are less alike than those from a few.
            (false, false) if self.has_recorded_patches => (3 * rows).max(768),
            (false, false) => (4 * rows).max(1024),
        }
    }
}
