//! The parameters of fake quantization, which marks the quantized tensors of a float graph.

/// Quantizes a float and dequantizes it again:
///
/// `y = (clamp(round(x / scale) + zero_point, quant_min, quant_max) - zero_point) * scale`
#[derive(Clone, Debug, PartialEq)]
pub struct FakeQuantParams {
    /// One scale, or one for each index along `axis`, or one for each block.
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
    pub axis: Option<usize>,
    /// With this in place of an `axis`, so many consecutive elements share a scale.
    pub block_size: Option<usize>,
    /// The lowest quantized value.
    pub quant_min: i32,
    /// The highest quantized value.
    pub quant_max: i32,
    pub ties: Ties,
    pub purpose: Purpose,
}

/// What a FakeQuant says about the operators around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Quantization-aware training (QAT) has prepared the whole model for integer arithmetic.
    Training,
    /// The source model holds this tensor in integers, and those without a FakeQuant in float.
    Explicit,
    /// As `Explicit`, for the weights of a layer that quantizes its input on every run.
    DynamicRange,
}

/// How a number is rounded if it lies half-way between two quantized values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    Up,
    Even,
}

impl FakeQuantParams {
    /// The lowest and highest real value of a channel.
    pub fn bounds(&self, channel: usize) -> (f32, f32) {
        let min = self.dequantize(self.quant_min, channel);
        let max = self.dequantize(self.quant_max, channel);
        (min, max)
    }

    /// The representable value of a channel that is nearest to `x`.
    pub fn apply(&self, x: f32, channel: usize) -> f32 {
        let scale = self.scales[channel];
        if scale == 0.0 {
            return 0.0;
        }
        let (min, max) = self.bounds(channel);
        let scaled = x.max(min).min(max) * (1.0 / scale);
        let rounded = match self.ties {
            Ties::Up => (scaled + 0.5).floor(),
            Ties::Even => scaled.round_ties_even(),
        };
        rounded * scale
    }

    fn dequantize(&self, quantized: i32, channel: usize) -> f32 {
        let centered = i64::from(quantized) - i64::from(self.zero_points[channel]);
        centered as f32 * self.scales[channel]
    }
}
