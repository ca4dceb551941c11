//! How close a tensor is to its reference: its SQNR, its largest error, and how often the two agree
//! on the top class (top-1 agreement) or on an integer.

use tflc_ir::{DType, Result, Tensor};

use super::answers::{SIGMOID_THRESHOLD, argmax};
use super::elements::{is_real, numbers};
use super::{Answers, Noise, OutputKind, PartSums, WorstPart};

/// The measurements of one tensor, summed over any number of samples.
#[derive(Debug, Clone, Default)]
pub struct Closeness {
    /// Real numbers, as opposed to integers, booleans and strings, which are right or wrong.
    pub is_real: bool,
    pub noise: Noise,
    pub max_abs_error: f64,
    pub actual_nans: u64,
    pub expected_nans: u64,
    /// The first difference in shape or type, which leaves nothing to measure.
    pub mismatch: Option<String>,
    /// How many rows of real numbers, or elements of other types, were compared, and how many
    /// agreed.
    decisions: u64,
    agreed: u64,
    /// Empty unless this is a model's output.
    parts: PartSums,
    /// The number of runs of the model that were measured.
    runs: usize,
    /// Present if every run gave one class for each sample.
    answers: Option<Answers>,
}

impl Closeness {
    /// Compares a model's output, and keeps what its worst-part SQNR needs.
    pub fn of_output(actual: &Tensor, expected: &Tensor, kind: OutputKind) -> Result<Self> {
        let closeness = Self::measure(actual, expected, Some(kind))?;
        Ok(Self {
            parts: PartSums::of(actual, expected, kind)?,
            ..closeness
        })
    }

    /// Takes tensors without quantization.
    pub fn of(actual: &Tensor, expected: &Tensor) -> Result<Self> {
        Self::measure(actual, expected, None)
    }

    /// Only a model's output has a `kind`.
    fn measure(actual: &Tensor, expected: &Tensor, kind: Option<OutputKind>) -> Result<Self> {
        let mut closeness = Self {
            runs: 1,
            is_real: is_real(expected),
            mismatch: mismatch(actual, expected),
            ..Self::default()
        };
        if closeness.mismatch.is_some() {
            return Ok(closeness);
        }
        if let Ok(actual) = actual.strings()
            && let Ok(expected) = expected.strings()
        {
            for (actual, expected) in actual.iter().zip(expected) {
                closeness.count_decision(actual == expected);
            }
            // Each string counts as a signal of 1, and a wrong one as an error of 1.
            let wrong = (closeness.decisions - closeness.agreed) as f64;
            closeness.noise = Noise {
                signal: closeness.decisions as f64,
                error: wrong,
            };
            closeness.max_abs_error = wrong.min(1.0);
            return Ok(closeness);
        }

        let classes = significant_sizes(expected).last().copied().unwrap_or(1);
        let has_classes = classes > 1 && expected.dtype().is_float();
        let output = actual;
        let actual = numbers(actual)?;
        let expected = numbers(expected)?;
        for (&actual, &expected) in actual.iter().zip(&expected) {
            closeness.add_number(actual, expected);
        }
        closeness.answers = kind.and_then(|kind| Answers::of(output, kind, &actual, &expected));
        if kind == Some(OutputKind::BinaryProbabilities) && closeness.is_real {
            for (&actual, &expected) in actual.iter().zip(&expected) {
                let agrees = (actual > SIGMOID_THRESHOLD) == (expected > SIGMOID_THRESHOLD);
                closeness.count_decision(agrees);
            }
        } else if has_classes {
            for (actual, expected) in actual.chunks(classes).zip(expected.chunks(classes)) {
                closeness.count_decision(argmax(actual) == argmax(expected));
            }
        } else if !closeness.is_real {
            for (actual, expected) in actual.iter().zip(&expected) {
                closeness.count_decision(actual == expected);
            }
        }
        Ok(closeness)
    }

    fn add_number(&mut self, actual: f64, expected: f64) {
        let error = self.noise.add_one(actual, expected);
        self.max_abs_error = self.max_abs_error.max(error);
        self.actual_nans += u64::from(actual.is_nan());
        self.expected_nans += u64::from(expected.is_nan());
    }

    fn count_decision(&mut self, agrees: bool) {
        self.decisions += 1;
        self.agreed += u64::from(agrees);
    }

    pub fn merge(&mut self, other: Self) {
        self.is_real |= other.is_real;
        self.noise += other.noise;
        self.max_abs_error = self.max_abs_error.max(other.max_abs_error);
        self.actual_nans += other.actual_nans;
        self.expected_nans += other.expected_nans;
        self.mismatch = self.mismatch.take().or(other.mismatch);
        self.decisions += other.decisions;
        self.agreed += other.agreed;
        self.parts.merge(other.parts);
        self.answers = match (self.answers.take(), other.answers) {
            (Some(earlier), Some(later)) => earlier.followed_by(later),
            (earlier, _) if other.runs == 0 => earlier,
            (_, later) if self.runs == 0 => later,
            _ => None,
        };
        self.runs += other.runs;
    }

    /// The class of each sample, if this is a classifier's output.
    pub fn answers(&self) -> Option<&Answers> {
        self.answers.as_ref()
    }

    /// The SQNR of the whole tensor.
    pub fn sqnr_db(&self) -> f64 {
        if self.mismatch.is_some() {
            -super::EXACT_DB
        } else {
            self.noise.db()
        }
    }

    pub fn worst_part(&self) -> WorstPart {
        self.parts.worst_part()
    }

    /// The share of rows with the same top class, or of integers that are equal. A lone real number
    /// has none, unless it is a sigmoid's.
    pub fn agreement(&self) -> Option<f64> {
        (self.decisions > 0).then(|| self.agreed as f64 / self.decisions as f64)
    }

    /// The outputs that SQNR and absolute errors speak of: the real ones, unless there are none.
    /// Rounding may flip an index, and the distance between two indices means nothing.
    pub fn is_measured_among(&self, all: &[Self]) -> bool {
        self.is_real || !all.iter().any(|other| other.is_real)
    }

    /// The SQNR of the worst measured output.
    pub fn worst_db(all: &[Self]) -> f64 {
        all.iter()
            .filter(|one| one.is_measured_among(all))
            .map(Self::sqnr_db)
            .fold(super::EXACT_DB, f64::min)
    }

    /// The least worst-part SQNR among the measured outputs.
    pub fn worst_part_db(all: &[Self]) -> f64 {
        let measured = all.iter().filter(|one| one.is_measured_among(all));
        measured
            .map(|one| one.worst_part().sqnr_db)
            .fold(super::EXACT_DB, f64::min)
    }
}

/// A recording may come with or without a batch axis of 1.
fn significant_sizes(tensor: &Tensor) -> Vec<usize> {
    tensor
        .shape()
        .iter()
        .copied()
        .filter(|&size| size != 1)
        .collect()
}

fn mismatch(actual: &Tensor, expected: &Tensor) -> Option<String> {
    // Other types can all be compared as numbers.
    let differs_in_kind = [DType::String, DType::Complex64]
        .into_iter()
        .any(|dtype| (actual.dtype() == dtype) != (expected.dtype() == dtype));
    if differs_in_kind {
        return Some(format!(
            "it is {}, but {} is expected",
            actual.dtype(),
            expected.dtype()
        ));
    }
    (significant_sizes(actual) != significant_sizes(expected)).then(|| {
        format!(
            "its shape is {:?}, but {:?} is expected",
            actual.shape(),
            expected.shape()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(values: [f32; 4]) -> Tensor {
        Tensor::from_vec(&[2, 2, 1], values.to_vec()).unwrap()
    }

    #[test]
    fn rows_agree_by_their_top_class_and_integers_by_equality() {
        let reals =
            Closeness::of(&rows([1.0, 2.0, 3.0, 3.0]), &rows([0.0, 9.0, 3.0, 4.0])).unwrap();
        assert_eq!(reals.agreement(), Some(0.5));
        assert_eq!(reals.max_abs_error, 7.0);

        let actual = Tensor::vector(vec![1, 2, 3, 4]);
        let expected = Tensor::vector(vec![1i64, 2, 3, 9]);
        let integers = Closeness::of(&actual, &expected).unwrap();
        assert_eq!(integers.agreement(), Some(0.75));
        assert!(!integers.is_real);
    }

    #[test]
    fn nan_and_other_shapes_are_noticed() {
        let nan = rows([f32::NAN, 0.0, 0.0, 0.0]);
        let both = Closeness::of(&nan, &nan).unwrap();
        assert_eq!(both.actual_nans, 1);
        assert_eq!(both.expected_nans, 1);
        let flat = Tensor::vector(vec![0f32; 4]);
        assert!(Closeness::of(&nan, &flat).unwrap().mismatch.is_some());
    }
}
