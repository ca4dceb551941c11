//! The samples for which the candidate picks another class than the reference.

use std::fmt;

use serde::Serialize;
use tflc_quant::metrics::{AnswerForm, Choice, brief};

use super::{ClassNames, Classification, Head};
use crate::text;

#[derive(Debug, Serialize)]
pub struct ChangedSample {
    /// Its position in the whole data, from 0.
    pub sample: usize,
    /// Present if each sample has a file of its own.
    pub file: Option<String>,
    pub output: String,
    pub reference: Class,
    pub candidate: Class,
    /// The true class, if it is known.
    pub label: Option<Class>,
}

#[derive(Debug, Serialize)]
pub struct Class {
    pub class: usize,
    pub name: Option<String>,
    /// The value in the output. A label and an index have none.
    pub score: Option<f64>,
}

pub(super) fn list(
    classification: &Classification,
    head: &Head,
    names: Option<&ClassNames>,
    labels: Option<&[usize]>,
) -> Vec<ChangedSample> {
    let selection = &classification.selection;
    let mut files = classification.data.sample_files();
    if !head.is_sample_count(files.len(), selection) {
        files.clear();
    }
    let form = head.answers.form;
    let mut changed = Vec::new();
    for (index, answer) in head.answers.rows().into_iter().enumerate() {
        if answer.actual.class == answer.expected.class {
            continue;
        }
        let sample = head.sample_of(index, selection);
        changed.push(ChangedSample {
            sample,
            file: files.get(sample).map(|path| path.display().to_string()),
            output: head.name.into(),
            reference: Class::chosen(answer.expected, form, names),
            candidate: Class::chosen(answer.actual, form, names),
            label: labels.map(|labels| Class::new(labels[index], names)),
        });
    }
    changed
}

impl Class {
    fn new(class: usize, names: Option<&ClassNames>) -> Self {
        Self {
            class,
            name: names.and_then(|names| names.get(class)).map(String::from),
            score: None,
        }
    }

    fn chosen(choice: Choice, form: AnswerForm, names: Option<&ClassNames>) -> Self {
        Self {
            score: (form != AnswerForm::Index).then_some(choice.score),
            ..Self::new(choice.class, names)
        }
    }
}

impl ChangedSample {
    pub const HEADINGS: [&str; 4] = ["sample", "reference", "candidate", "true class"];

    /// The cells under [`Self::HEADINGS`].
    pub fn cells(&self) -> [String; 4] {
        let label = self.label.as_ref().map(Class::to_string);
        [
            self.file.clone().unwrap_or(self.sample.to_string()),
            self.reference.to_string(),
            self.candidate.to_string(),
            label.unwrap_or_default(),
        ]
    }

    /// The sentence above a list of `count` changed samples, of which this is one.
    pub fn heading(&self, count: usize) -> String {
        let output = text::quote(&self.output);
        let samples = text::count(count, "sample");
        format!("The answer of {output} changed on {samples}")
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name)?,
            None => write!(f, "class {}", self.class)?,
        }
        match self.score {
            Some(score) => write!(f, " ({})", brief(score)),
            None => Ok(()),
        }
    }
}
