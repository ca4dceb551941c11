//! The true class of each sample, from an array of labels or from the names of the subfolders.

use tflc_ir::Tensor;

use super::{ClassNames, Head};
use crate::data::Selection;
use crate::{Data, Error, Result, text};

const NAME_THE_CLASSES: &str = "list the model's classes in their order with --class-names";

/// Whether the data has labels, or lies in subfolders that may be classes.
pub(super) fn exist(data: &Data) -> bool {
    data.labels().is_some() || data.subfolder_names().len() > 1
}

/// A class of `head` for every sample of the data, whether it was selected or not.
pub(super) fn of(
    data: &Data,
    head: &Head,
    selection: &Selection,
    names: Option<&ClassNames>,
) -> Result<Vec<usize>> {
    let labels = match data.labels() {
        Some(array) => from_array(&array.to_tensor()?, head, selection, names)?,
        None => from_folders(data, head, names)?,
    };
    if !head.is_sample_count(labels.len(), selection) {
        let samples = text::count(selection.total() * head.answers.batch, "sample");
        let cause = match data.labels() {
            Some(_) => format!(
                "there are {} for {samples}",
                text::count(labels.len(), "label")
            ),
            None => "the files in the subfolders do not hold one sample each".into(),
        };
        return Err(Error::data(cause).help("give --labels with one class for each sample"));
    }
    if let Some(classes) = head.answers.classes()
        && let Some(label) = labels.iter().find(|&&label| label >= classes)
    {
        let output = text::quote(head.name);
        let last = classes - 1;
        return Err(Error::data(format!(
            "there is a label {label}, but the classes of {output} are 0 to {last}"
        )));
    }
    Ok(labels)
}

/// Takes class numbers, one-hot rows, or class names.
fn from_array(
    array: &Tensor,
    head: &Head,
    selection: &Selection,
    names: Option<&ClassNames>,
) -> Result<Vec<usize>> {
    if let Ok(strings) = array.strings() {
        let Some(names) = names else {
            return Err(Error::data("the labels are names").help(NAME_THE_CLASSES));
        };
        let texts = strings.iter().map(|name| String::from_utf8_lossy(name));
        return texts.map(|name| names.position("label", &name)).collect();
    }
    let numbers = array.to_f64s().map_err(Error::data)?;
    if let [_, .., width] = *array.shape()
        && width > 1
        && !head.is_sample_count(numbers.len(), selection)
    {
        return numbers.chunks(width).enumerate().map(one_hot).collect();
    }
    let mut labels = Vec::new();
    for (sample, number) in numbers.into_iter().enumerate() {
        if number < 0.0 || number.fract() != 0.0 {
            let cause = format!("the label of sample {sample} is {number}, which is no class");
            return Err(Error::data(cause).help("classes are whole numbers from 0"));
        }
        labels.push(number as usize);
    }
    Ok(labels)
}

fn one_hot((sample, row): (usize, &[f64])) -> Result<usize> {
    let nonzero = row.iter().filter(|&&value| value != 0.0).count();
    match row.iter().position(|&value| value == 1.0) {
        Some(class) if nonzero == 1 => Ok(class),
        _ => Err(Error::data(format!(
            "the label of sample {sample} is neither one class nor a one-hot row"
        ))),
    }
}

fn from_folders(data: &Data, head: &Head, names: Option<&ClassNames>) -> Result<Vec<usize>> {
    let of_folders;
    let names = match names {
        Some(names) => names,
        None => {
            of_folders = ClassNames::of_folders(data.subfolder_names(), head.answers.classes())
                .map_err(|error| error.help(NAME_THE_CLASSES))?;
            &of_folders
        }
    };
    let folders = data.subfolders().unwrap_or_default();
    let labels = folders.iter().map(|name| names.position("subfolder", name));
    let labels: Result<_> = labels.collect();
    labels.map_err(|error| error.help(NAME_THE_CLASSES))
}

/// The subfolders as the names of the classes, if those gave the labels.
pub(super) fn folder_names(data: &Data, head: &Head) -> Option<ClassNames> {
    if data.labels().is_some() {
        return None;
    }
    ClassNames::of_folders(data.subfolder_names(), head.answers.classes()).ok()
}
