//! The names of a model's classes, in the order of its output.

mod file;

use std::collections::HashMap;
use std::path::Path;

use crate::{Error, Result, text};

/// No model has more classes than this, so a greater number in a file is no class.
const MAX_CLASSES: usize = 1 << 20;

/// The name of a class that a numbered list skips, as in the label files of COCO detectors.
const UNUSED: &str = "???";

#[derive(Debug, Clone)]
pub struct ClassNames {
    names: Vec<String>,
    /// The classes that answer to each spelling. Exact names come first, and then loose ones.
    exact: HashMap<String, Vec<usize>>,
    loose: HashMap<String, Vec<usize>>,
}

impl ClassNames {
    pub fn new(names: Vec<String>) -> Self {
        let mut exact: HashMap<String, Vec<usize>> = HashMap::new();
        let mut loose: HashMap<String, Vec<usize>> = HashMap::new();
        for (class, name) in names.iter().enumerate() {
            exact.entry(name.clone()).or_default().push(class);
            loose.entry(loose_name(name)).or_default().push(class);
            // ImageNet's folders are named by the first word of `n01440764 tench, Tinca tinca`.
            if let Some((id, _)) = name.split_once(' ')
                && id.contains(|c: char| c.is_ascii_digit())
            {
                loose.entry(loose_name(id)).or_default().push(class);
            }
        }
        Self {
            names,
            exact,
            loose,
        }
    }

    /// Reads a file, which has to name all the `classes` if their number is known.
    pub fn read(path: &Path, classes: Option<usize>) -> Result<Self> {
        let text = text::read_file(path)?;
        let names = file::parse(&text, classes).map_err(|error| error.about(text::path(path)))?;
        Ok(Self::new(names))
    }

    /// Takes sorted folder names as the classes, as Keras's `image_dataset_from_directory` and
    /// torchvision's `ImageFolder` do in training.
    pub fn of_folders(folders: Vec<String>, classes: Option<usize>) -> Result<Self> {
        let count = folders.len();
        if let Some(classes) = classes
            && classes != count
        {
            let folders = text::count(count, "subfolder");
            return Err(Error::data(format!(
                "the data has {folders}, but the model has {classes} classes"
            )));
        }
        // Training tools sort `10` before `2`, but people who number folders mean the numbers.
        let numbers: Option<Vec<u64>> = folders.iter().map(|name| name.parse().ok()).collect();
        if numbers.is_some_and(|numbers| !numbers.is_sorted()) {
            return Err(Error::data(
                "the subfolders have one order as numbers and another as text",
            ));
        }
        Ok(Self::new(folders))
    }

    pub fn as_slice(&self) -> &[String] {
        &self.names
    }

    pub fn get(&self, class: usize) -> Option<&str> {
        self.names.get(class).map(String::as_str)
    }

    /// The class of this name. `role` says in an error where the name is from.
    pub fn position(&self, role: &str, name: &str) -> Result<usize> {
        let classes = self.exact.get(name);
        let classes = classes.or_else(|| self.loose.get(&loose_name(name)));
        let quoted = text::quote(name);
        match classes.map(Vec::as_slice) {
            Some(&[class]) => Ok(class),
            Some([first, second, ..]) => Err(Error::data(format!(
                "the {role} {quoted} could be class {first} or class {second}"
            ))),
            // A number that is no name stands for the class of that number.
            _ => match name.parse() {
                Ok(class) if class < self.names.len() => Ok(class),
                _ => Err(Error::data(format!(
                    "the {role} {quoted} is not among the class names"
                ))),
            },
        }
    }
}

/// Folders spell `Golden Retriever` as `golden_retriever` or `golden-retriever`.
fn loose_name(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '-'], " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings(names: &[&str]) -> Vec<String> {
        names.iter().map(|&name| name.into()).collect()
    }

    #[test]
    fn a_folder_finds_its_class_however_it_is_spelt() {
        let names = ["n01 tench", "Sea Lion", "crane", "crane", "Crane"];
        let names = ClassNames::new(strings(&names));
        for (folder, class) in [("n01", 0), ("sea_lion", 1), ("Crane", 4), ("3", 3)] {
            assert_eq!(names.position("subfolder", folder).unwrap(), class);
        }
        for folder in ["crane", "sea", "5"] {
            assert!(names.position("subfolder", folder).is_err(), "{folder}");
        }
    }

    #[test]
    fn numbered_folders_with_two_orders_are_refused() {
        assert!(ClassNames::of_folders(strings(&["1", "10", "2"]), Some(3)).is_err());
        assert!(ClassNames::of_folders(strings(&["01", "02", "10"]), Some(3)).is_ok());
    }
}
