//! Measures how near a quantized model's outputs come to the float model's.

use crate::{Affine, Progress, QuantError, Result, entry, report};
use tflc_ir::{DType, Module, Tensor};
use tflc_runtime::{Kernels, Program, Samples, Session, dequantize, quantize};

const STAGE: &str = "judging";
/// The score of outputs without any error, which keeps scores finite and comparable.
pub const EXACT_DB: f64 = 200.0;

/// The energy of each output, and of its error.
#[derive(Debug, Clone, Default)]
pub struct Errors(Vec<[f64; 2]>);

impl Errors {
    /// Integer outputs count only if there are no others: rounding may always flip an index.
    pub fn between(expected: &[Tensor], actual: &[Tensor]) -> Self {
        let any_float = expected.iter().any(|tensor| tensor.dtype() == DType::F32);
        let judged = expected.iter().zip(actual).filter(|(tensor, _)| !any_float || tensor.dtype() == DType::F32);
        Self(judged.map(|(expected, actual)| energies(expected, actual)).collect())
    }

    pub fn add(&mut self, other: &Self) {
        self.0.resize(other.0.len(), [0.0; 2]);
        self.0.iter_mut().flatten().zip(other.0.iter().flatten()).for_each(|(sum, term)| *sum += term);
    }

    /// The greatest ratio of an output's error to its signal.
    pub fn noise(&self) -> f64 {
        self.0.iter().map(|[signal, noise]| noise / signal.max(f64::from(f32::MIN_POSITIVE))).fold(0.0, f64::max)
    }
}

pub fn decibels(noise: f64) -> f64 {
    (-10.0 * noise.log10()).clamp(-EXACT_DB, EXACT_DB)
}

fn energies(expected: &Tensor, actual: &Tensor) -> [f64; 2] {
    let [expected, mut actual] = [expected, actual].map(|tensor| tensor.to_f64s().unwrap_or_default());
    // An output whose length depends on the data may have lost elements.
    actual.resize(expected.len(), 0.0);
    let pairs = expected.into_iter().zip(actual).filter(|(expected, _)| expected.is_finite());
    pairs.fold([0.0; 2], |[signal, noise], (expected, actual)| {
        let error = if actual.is_finite() { expected - actual } else { expected };
        [signal + expected * expected, noise + error * error]
    })
}

pub struct Judge<'a> {
    samples: &'a dyn Samples,
    expected: Vec<Vec<Tensor>>,
    progress: &'a Progress<'a>,
}

impl<'a> Judge<'a> {
    pub fn new(float: &Module, samples: &'a dyn Samples, progress: &'a Progress) -> Result<Self> {
        Ok(Self { samples, expected: outputs(float, samples, progress)?, progress })
    }

    /// The signal-to-noise ratio of the worst output, in dB.
    pub fn score(&self, quantized: &Module) -> Result<f64> {
        let mut errors = Errors::default();
        let actual = match outputs(quantized, self.samples, self.progress) {
            // Rounding can push an index or a size out of bounds.
            Err(QuantError::Runtime(_)) => return Ok(-EXACT_DB),
            outcome => outcome?,
        };
        self.expected.iter().zip(actual).for_each(|(expected, actual)| errors.add(&Errors::between(expected, &actual)));
        Ok(decibels(errors.noise()))
    }
}

/// The real values of the outputs for each sample.
fn outputs(module: &Module, samples: &dyn Samples, progress: &Progress) -> Result<Vec<Vec<Tensor>>> {
    let id = entry(module);
    let graph = module.graph(id);
    let convert = |tensors: Vec<Tensor>,
                   ports: &[tflc_ir::Port],
                   how: fn(&Tensor, &tflc_ir::Type) -> tflc_runtime::Result<Tensor>| {
        let types = ports.iter().map(|port| graph.ty(port.value));
        let each = tensors
            .into_iter()
            .zip(types)
            .map(|(tensor, ty)| if Affine::of(ty).is_some() { how(&tensor, ty) } else { Ok(tensor) });
        each.collect::<tflc_runtime::Result<Vec<_>>>()
    };
    let run = |session: &mut Session, _, inputs| -> Result<_> {
        let results = session.run(id, convert(inputs, graph.inputs(), quantize)?)?;
        Ok(convert(results, graph.outputs(), dequantize)?)
    };
    let mut all = Vec::new();
    Program::new(module, Kernels::Litert)?.map_samples(samples, run, |index, results| {
        all.push(results);
        report(progress, STAGE, index + 1, samples.len())
    })?;
    Ok(all)
}
