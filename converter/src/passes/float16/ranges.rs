//! Measures how large and how small each float value gets, in constants and on the samples.

use tflc_ir::{DType, Graph, GraphId, Module, Tensor};
use tflc_quant::{Progress, QuantError};
use tflc_runtime::{Kernels, Program, Samples, Session};

/// The magnitudes of one value. Infinities do not count, because float16 has them too.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub peak: f32,
    /// The smallest magnitude other than 0.
    pub least: f32,
    /// Whether the value was seen at all.
    pub is_measured: bool,
    pub has_fractions: bool,
}

impl Range {
    const UNMEASURED: Self = Self {
        peak: 0.0,
        least: f32::INFINITY,
        is_measured: false,
        has_fractions: false,
    };

    fn of(tensor: &Tensor) -> Self {
        let mut range = Self::UNMEASURED;
        if tensor.dtype() != DType::F32 {
            return range;
        }
        range.is_measured = true;
        let element = tensor
            .is_splat()
            .then(|| tensor.uniform_element())
            .flatten();
        let values = element.as_ref().unwrap_or(tensor).values::<f32>();
        for magnitude in values.unwrap_or_default().iter().map(|x| x.abs()) {
            if magnitude > 0.0 && magnitude.is_finite() {
                range.peak = range.peak.max(magnitude);
                range.least = range.least.min(magnitude);
                range.has_fractions = range.has_fractions || magnitude.fract() != 0.0;
            }
        }
        range
    }

    fn include(&mut self, other: Self) {
        self.peak = self.peak.max(other.peak);
        self.least = self.least.min(other.least);
        self.is_measured |= other.is_measured;
        self.has_fractions |= other.has_fractions;
    }
}

/// The range of every value, by graph and by value.
#[derive(Clone)]
pub struct Ranges(Vec<Vec<Range>>);

impl Ranges {
    pub fn of(&self, graph: GraphId) -> &[Range] {
        &self.0[graph.index()]
    }

    /// Adds a warning instead of failing if the interpreter lacks one of the model's operators.
    pub fn measure(
        module: &Module,
        samples: Option<&dyn Samples>,
        progress: &Progress,
        warnings: &mut Vec<String>,
    ) -> Result<Self, QuantError> {
        let mut ranges = Self(module.graphs.iter().map(constant_ranges).collect());
        let Some(samples) = samples else {
            return Ok(ranges);
        };
        match ranges.include_samples(module, samples, progress) {
            Err(QuantError::Calibration { cause, .. }) if cause.is_unsupported() => {
                warnings.push(format!("float16 overflow is not measured: {cause}"));
            }
            outcome => outcome?,
        }
        Ok(ranges)
    }

    fn include_samples(
        &mut self,
        module: &Module,
        samples: &dyn Samples,
        progress: &Progress,
    ) -> Result<(), QuantError> {
        let constants = self.clone();
        Program::new(module, Kernels::Litert)?.map_samples(
            samples,
            |session: &mut Session, sample, inputs| {
                let entry = tflc_quant::graph_of_sample(module, samples, sample);
                let mut seen = constants.clone();
                session
                    .run_observed(entry, inputs, &mut |graph, value, tensor| {
                        seen.0[graph.index()][value.index()].include(Range::of(tensor));
                    })
                    .map_err(|cause| QuantError::Calibration { sample, cause })?;
                Ok(seen)
            },
            |sample, seen| {
                for (total, &range) in self.0.iter_mut().flatten().zip(seen.0.iter().flatten()) {
                    total.include(range);
                }
                if progress("measuring float16 ranges", sample + 1, samples.len()).is_break() {
                    return Err(QuantError::Cancelled);
                }
                Ok(())
            },
        )
    }
}

fn constant_ranges(graph: &Graph) -> Vec<Range> {
    let constants = graph.value_ids().map(|value| graph.constant(value));
    constants
        .map(|tensor| tensor.map_or(Range::UNMEASURED, Range::of))
        .collect()
}
