//! The time of layers. Their kernels work on whole blocks of channels, so a narrow layer takes as
//! long as a wider one.

use tflc_ir::contract::accumulator::has_optimized_16x8_kernel;
use tflc_ir::contract::{Platform, Site, terms_per_result, xnnpack};
use tflc_ir::{DType, Op};

use super::table::Row;
use super::{elements, of_work};

/// The matrix kernels compute this many output channels at once.
const OUTPUTS_PER_BLOCK: usize = 16;
/// XNNPACK's 8-bit kernels read this many input channels at once.
const INPUTS_PER_BLOCK: usize = 8;
/// The sums of a 16x8 layer of up to this depth can usually be made to fit in 32 bits.
const TYPICAL_INT32_DEPTH: usize = 8192;

/// The sizes of a convolution with one group.
#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    /// The positions of its window.
    pub pixels: f64,
    pub taps: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Convolution {
    fn of(site: Site) -> Option<Self> {
        let [outputs, height, width, inputs] = site.weights().shape.sizes()?[..] else {
            return None;
        };
        let convolution = Self {
            pixels: elements(site.graph, site.node.outputs[0]) / outputs.max(1) as f64,
            taps: height * width,
            inputs,
            outputs,
        };
        (site.data().shape.size(3)? == inputs).then_some(convolution)
    }

    pub fn weights(self) -> usize {
        self.taps * self.inputs * self.outputs
    }

    /// In XNNPACK, or for int16 in LiteRT's optimized kernel.
    pub fn time(self, dtype: DType) -> f64 {
        let blocks = self.outputs.div_ceil(OUTPUTS_PER_BLOCK) as f64;
        let steps = self.pixels * self.taps as f64 * blocks;
        let per_input = steps * OUTPUTS_PER_BLOCK as f64;
        let rate = Row::named("CONV_2D").by_default(dtype);
        match dtype {
            DType::F32 => per_input * self.inputs as f64 * rate,
            DType::I16 => {
                // The kernel copies and packs every window, and all weights, on each call.
                let terms = self.pixels * (self.taps * self.inputs) as f64;
                let others = (blocks - 1.0) * OUTPUTS_PER_BLOCK as f64;
                let packing = Row::named("weight packed for int32 sums").by_default(dtype);
                terms * Row::named("term of narrow int32 sums").by_default(dtype)
                    + terms * others * Row::named("layer with int32 sums").by_default(dtype)
                    + self.weights() as f64 * packing
            }
            _ => {
                // The first block of inputs also pays for finding the tap.
                let first = steps * Row::named("tap of a narrow convolution").by_default(dtype);
                let others = self.inputs.next_multiple_of(INPUTS_PER_BLOCK);
                first + per_input * others.saturating_sub(INPUTS_PER_BLOCK) as f64 * rate
            }
        }
    }

    /// As an int8 transposed convolution, in which each pixel gives so many of the result.
    pub fn transposed_time(self, phases: usize) -> f64 {
        let blocks = self.outputs.div_ceil(OUTPUTS_PER_BLOCK) * phases;
        let overhead = Row::named("pixel of a transposed convolution").by_default(DType::I8);
        self.time(DType::I8) + self.pixels * blocks as f64 * overhead
    }
}

/// The time of a layer that computes in this type.
pub(super) fn time(site: Site, dtype: DType, platform: Platform) -> f64 {
    let Site { graph, node } = site;
    let result = node.outputs[0];
    let growth = elements(graph, result) / graph.known_elements(result).max(1) as f64;
    let multiply_adds = graph.multiply_adds(node) as f64 * growth;
    let channels = graph.shape(result).size(-1).unwrap_or(1).max(1);
    let padding = channels.next_multiple_of(OUTPUTS_PER_BLOCK) as f64 / channels as f64;
    let depth = terms_per_result(site).unwrap_or(0);

    let is_taken = xnnpack::refusal_in_type(site, dtype).is_none();
    let is_optimized = dtype == DType::I16
        && has_optimized_16x8_kernel(site.op(), platform)
        && depth <= TYPICAL_INT32_DEPTH;
    if let Op::Conv2d(_) = site.op()
        && (is_taken || is_optimized)
        && let Some(convolution) = Convolution::of(site)
    {
        return convolution.time(dtype);
    }
    let (name, work) = match site.op() {
        Op::DepthwiseConv2d(_) if depth > xnnpack::MAX_DEPTHWISE_TAPS => {
            ("large depthwise window", multiply_adds)
        }
        Op::DepthwiseConv2d(_) => ("DEPTHWISE_CONV_2D", multiply_adds),
        Op::FullyConnected(_) | Op::TransposeConv(_) if is_optimized => {
            let as_convolution = Convolution {
                pixels: multiply_adds / (depth * channels).max(1) as f64,
                taps: 1,
                inputs: depth,
                outputs: channels,
            };
            return as_convolution.time(dtype);
        }
        Op::Lstm(_) | Op::Conv3d(_) | Op::Conv3dTranspose(_) => ("CONV_2D", multiply_adds),
        op if is_taken => (op.name(), multiply_adds * padding),
        op => (op.name(), multiply_adds),
    };
    of_work(Row::named(name), dtype, is_taken, work)
}
