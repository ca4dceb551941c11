//! The class that a classifier's output picks for each sample, beside the reference's.
//!
//! A sample is one row of a batch. An output with an answer for each pixel or token has none here.

use tflc_ir::Tensor;

use super::OutputKind;

/// An output with more rows than this is taken for a list of boxes or tokens, and not for a batch.
const MAX_BATCH: usize = 1024;

/// A sigmoid above this means class 1, as in Keras's `BinaryAccuracy`.
pub(super) const SIGMOID_THRESHOLD: f64 = 0.5;

/// How an output states a class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AnswerForm {
    /// A score for each class, of which the highest wins.
    Scores { classes: usize },
    /// The probability of class 1.
    Sigmoid,
    /// One real number, which is the score of class 1 only if the task is known to have classes.
    Number,
    /// The class itself, as an integer or a boolean.
    Index,
}

/// A class, with the value in the output that chose it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Choice {
    pub class: usize,
    pub score: f64,
}

/// What the two models say of one sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Answer {
    pub actual: Choice,
    pub expected: Choice,
}

/// The answers of one output, in the order of the samples.
#[derive(Debug, Clone)]
pub struct Answers {
    pub form: AnswerForm,
    /// The number of samples in each run of the model.
    pub batch: usize,
    rows: Vec<Answer>,
}

impl Answers {
    /// The answers of one run. `output` has the shape and the type of the `actual` numbers.
    pub(super) fn of(
        output: &Tensor,
        kind: OutputKind,
        actual: &[f64],
        expected: &[f64],
    ) -> Option<Self> {
        let form = AnswerForm::of(output, kind)?;
        let width = match form {
            AnswerForm::Scores { classes } => classes,
            _ => 1,
        };
        let batch = actual.len() / width;
        let is_batch = batch == 1 || output.shape().first() == Some(&batch);
        if !is_batch || batch > MAX_BATCH {
            return None;
        }
        let mut rows = Vec::new();
        for (actual, expected) in actual.chunks(width).zip(expected.chunks(width)) {
            rows.push(Answer {
                actual: form.choose(actual)?,
                expected: form.choose(expected)?,
            });
        }
        Some(Self { form, batch, rows })
    }

    /// Appends the answers of later runs. An output whose shape varies is no classifier's.
    pub(super) fn followed_by(mut self, later: Self) -> Option<Self> {
        if self.form != later.form || self.batch != later.batch {
            return None;
        }
        self.rows.extend(later.rows);
        Some(self)
    }

    /// The number of classes, which an index does not tell.
    pub fn classes(&self) -> Option<usize> {
        match self.form {
            AnswerForm::Scores { classes } => Some(classes),
            AnswerForm::Sigmoid | AnswerForm::Number => Some(2),
            AnswerForm::Index => None,
        }
    }

    /// One answer for each sample.
    pub fn rows(&self) -> Vec<Answer> {
        let mut rows = self.rows.clone();
        // A number that leaves the range of a probability is a logit, whose threshold is 0.
        let mut scores = rows.iter().map(|row| row.expected.score);
        if self.form == AnswerForm::Number && !scores.all(|score| (0.0..=1.0).contains(&score)) {
            for row in &mut rows {
                row.actual.class = usize::from(row.actual.score > 0.0);
                row.expected.class = usize::from(row.expected.score > 0.0);
            }
        }
        rows
    }
}

impl AnswerForm {
    fn of(output: &Tensor, kind: OutputKind) -> Option<Self> {
        if output.is_empty() || kind == OutputKind::Selection {
            return None;
        }
        let dtype = output.dtype();
        if !dtype.is_float() {
            let is_index = dtype.is_integer() || dtype == tflc_ir::DType::Bool;
            return is_index.then_some(Self::Index);
        }
        if kind == OutputKind::BinaryProbabilities {
            return Some(Self::Sigmoid);
        }
        // The first of several axes is the batch.
        let sample_shape = match output.shape() {
            [_, rest @ ..] if !rest.is_empty() => rest,
            shape => shape,
        };
        match sample_shape.iter().rfind(|&&size| size != 1) {
            Some(&classes) => Some(Self::Scores { classes }),
            None => Some(Self::Number),
        }
    }

    /// Gives `None` for a negative index, which is no class.
    fn choose(self, row: &[f64]) -> Option<Choice> {
        let (class, score) = match self {
            Self::Scores { .. } => {
                let class = argmax(row);
                (class, row[class])
            }
            Self::Sigmoid | Self::Number => (usize::from(row[0] > SIGMOID_THRESHOLD), row[0]),
            Self::Index => (usize::try_from(row[0] as i64).ok()?, row[0]),
        };
        Some(Choice { class, score })
    }
}

/// The position of the greatest value, or of the first of equal ones.
pub(super) fn argmax(row: &[f64]) -> usize {
    let mut best = 0;
    for (index, &value) in row.iter().enumerate() {
        if value > row[best] {
            best = index;
        }
    }
    best
}
