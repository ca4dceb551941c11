//! What a classifier is judged by: the names of its classes, the true class of each sample, and
//! top-1 accuracy.
//!
//! | Module | Job |
//! |---|---|
//! | `names` | Reads a file of class names |
//! | `labels` | Finds the true classes, in an array or in the names of the samples' folders |
//! | `accuracy` | Counts the right answers, with confidence intervals |
//! | `changed` | Lists the samples whose answer changed |

mod accuracy;
mod changed;
mod labels;
mod names;

use std::path::Path;

pub use accuracy::TaskAccuracy;
pub use changed::ChangedSample;
pub use names::ClassNames;
use tflc_ir::Module;
use tflc_quant::metrics::{AnswerForm, Answers, Closeness};

use crate::data::Selection;
use crate::model::entry_graph;
use crate::{Data, Error, Monitor, Result, metadata, text};

/// A comparison of a candidate with its reference, with all that may tell the true classes.
pub struct Classification<'a> {
    pub candidate: &'a Module,
    /// One measurement for each output of the candidate.
    pub measurements: &'a [Closeness],
    pub data: &'a Data,
    pub selection: Selection,
    /// The file of `--class-names`.
    pub class_names: Option<&'a Path>,
}

/// An output that picks a class for each sample.
struct Head<'a> {
    position: usize,
    name: &'a str,
    answers: &'a Answers,
}

/// An output, with the true class of each of its answers.
struct LabelledHead<'a> {
    head: Head<'a>,
    labels: Vec<usize>,
    accuracy: TaskAccuracy,
}

/// What the classes of the samples show.
#[derive(Default)]
pub struct Outcome {
    /// Absent if the true classes are unknown.
    pub accuracy: Option<TaskAccuracy>,
    pub changed: Vec<ChangedSample>,
}

impl<'a> Classification<'a> {
    /// Measures accuracy if there are labels, and lists the samples whose answer changed.
    ///
    /// Subfolders need not be classes. So those that do not fit the model are an error only if
    /// `needs_accuracy` is set, or the user has named the classes.
    pub fn judge(&self, needs_accuracy: bool, monitor: &dyn Monitor) -> Result<Outcome> {
        let is_asked_for =
            needs_accuracy || self.data.labels().is_some() || self.class_names.is_some();
        if !labels::exist(self.data) {
            if needs_accuracy {
                return Err(
                    Error::usage("a budget for top-1 accuracy needs the true classes").help(
                        "give --labels, or as --data a folder with a subfolder for each class",
                    ),
                );
            }
            return self.without_labels();
        }
        match self.best_head() {
            Ok(labelled) => self.with_labels(labelled, needs_accuracy, monitor),
            Err(error) if is_asked_for => Err(error),
            Err(error) => {
                if !self.heads().is_empty() {
                    monitor.note(&format!("top-1 accuracy is not measured: {error}"));
                }
                self.without_labels()
            }
        }
    }

    fn heads(&self) -> Vec<Head<'a>> {
        let mut heads = Vec::new();
        let ports = entry_graph(self.candidate).outputs();
        for (position, measurement) in self.measurements.iter().enumerate() {
            if let Some(answers) = measurement.answers() {
                let name = &ports[position].name;
                heads.push(Head {
                    position,
                    name,
                    answers,
                });
            }
        }
        heads
    }

    /// The output that the labels are for, which is the one on which the reference does best.
    fn best_head(&self) -> Result<LabelledHead<'a>> {
        let mut best: Option<LabelledHead> = None;
        let mut first_error = None;
        for head in self.heads() {
            let labelled = match self.label(head) {
                Ok(labelled) => labelled,
                Err(error) => {
                    first_error.get_or_insert(error);
                    continue;
                }
            };
            let correct = labelled.accuracy.reference.correct;
            if best
                .as_ref()
                .is_none_or(|best| correct > best.accuracy.reference.correct)
            {
                best = Some(labelled);
            }
        }
        best.ok_or_else(|| {
            first_error.unwrap_or_else(|| {
                Error::usage("no output of the model gives one class for each sample")
            })
        })
    }

    fn label(&self, head: Head<'a>) -> Result<LabelledHead<'a>> {
        let names = self.names(&head)?;
        let all_labels = labels::of(self.data, &head, &self.selection, names.as_ref())?;
        let rows = head.answers.rows();
        let mut labels = Vec::new();
        for index in 0..rows.len() {
            labels.push(all_labels[head.sample_of(index, &self.selection)]);
        }
        let accuracy = TaskAccuracy::new(head.name, &rows, &labels);
        Ok(LabelledHead {
            head,
            labels,
            accuracy,
        })
    }

    fn names(&self, head: &Head) -> Result<Option<ClassNames>> {
        let classes = head.answers.classes();
        if let Some(path) = self.class_names {
            return ClassNames::read(path, classes).map(Some);
        }
        // The metadata of a single sigmoid names only class 1, which is of no use here.
        let stored = metadata::stored_class_names(self.candidate, head.position);
        let complete = stored.filter(|names| classes.is_none_or(|count| count == names.len()));
        Ok(complete.map(ClassNames::new))
    }

    fn with_labels(
        &self,
        labelled: LabelledHead,
        needs_accuracy: bool,
        monitor: &dyn Monitor,
    ) -> Result<Outcome> {
        let LabelledHead {
            head,
            labels,
            accuracy,
        } = labelled;
        // With the wrong labels both models score next to nothing, and any budget would pass.
        let highest_label = labels.iter().copied().max().unwrap_or(0);
        let classes = head.answers.classes().unwrap_or(highest_label.max(1) + 1);
        if accuracy.reference.is_near_chance(classes) {
            let cause = format!(
                "the reference is right on only {} of {}, which is near chance for {classes} \
                 classes",
                accuracy.reference.correct,
                text::count(accuracy.samples, "sample")
            );
            let error = Error::data(cause).help(
                "check that the labels count from 0 in the order of the model's classes, and how \
                 the inputs are normalized",
            );
            if needs_accuracy {
                return Err(error);
            }
            monitor.warn(&error.to_string());
        }
        let names = match self.names(&head)? {
            Some(names) => Some(names),
            None => labels::folder_names(self.data, &head),
        };
        Ok(Outcome {
            changed: changed::list(self, &head, names.as_ref(), Some(&labels)),
            accuracy: Some(accuracy),
        })
    }

    fn without_labels(&self) -> Result<Outcome> {
        // Without labels, a lone number is more likely a regression's result than a logit.
        let mut heads = self.heads();
        heads.retain(|head| head.answers.form != AnswerForm::Number);
        // Of several rows of scores, the longer ones tend to be embeddings.
        let Some(head) = heads.iter().min_by_key(|head| head.answers.classes()) else {
            return Ok(Outcome::default());
        };
        Ok(Outcome {
            accuracy: None,
            changed: changed::list(self, head, self.names(head)?.as_ref(), None),
        })
    }
}

impl Head<'_> {
    /// Where the sample of the answer at `index` is in the whole data.
    fn sample_of(&self, index: usize, selection: &Selection) -> usize {
        let batch = self.answers.batch;
        selection.position(index / batch) * batch + index % batch
    }

    /// Whether the data may have this many samples. Those that fill no batch were left out.
    fn is_sample_count(&self, count: usize, selection: &Selection) -> bool {
        count / self.answers.batch == selection.total()
    }
}
