//! What data tells of its samples' true classes: an array of labels, or the subfolders.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Array, Data, Part, read_npz};
use crate::{Error, Result, text};

/// The keys under which people save labels beside the samples.
const USUAL_KEYS: [&str; 4] = ["labels", "label", "y", "y_test"];

impl Data {
    /// Gives the true class of each sample: numbers from 0, one-hot rows, or class names.
    ///
    /// [`check`](crate::check()) and [`debug`](crate::debug()) then measure top-1 accuracy.
    pub fn set_labels(&mut self, labels: Array) {
        self.labels = Some(labels);
    }

    /// Like [`set_labels`](Self::set_labels), with the array of an `.npy` or `.npz` file.
    pub fn read_labels(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut arrays = read_npz(path).map_err(|error| {
            error.help(
                "--labels takes each sample's class, as np.save writes it, and --class-names a \
                 text file of the classes",
            )
        })?;
        let keys = text::quote_all(arrays.iter().map(|(key, _)| &**key));
        if arrays.len() > 1 {
            arrays.retain(|(key, _)| USUAL_KEYS.contains(&&**key));
        }
        let Ok([(_, labels)]) = <[_; 1]>::try_from(arrays) else {
            let cause = format!("it is not clear which of {keys} holds the labels");
            return Err(Error::data(cause)
                .about(text::path(path))
                .help("save them alone, with np.save"));
        };
        self.set_labels(labels);
        Ok(())
    }

    pub(crate) fn labels(&self) -> Option<&Array> {
        self.labels.as_ref()
    }

    /// The files in a folder of samples, in their order.
    pub(crate) fn sample_files(&self) -> Vec<&Path> {
        let files = self.parts.iter().filter_map(Part::path);
        let in_folder = files.filter(|&file| Some(file) != self.path.as_deref());
        in_folder.collect()
    }

    /// For each file, the subfolder that it is under. Gives `None` if one is under none.
    pub(crate) fn subfolders(&self) -> Option<Vec<String>> {
        let root = self.path.as_ref()?;
        let mut names = Vec::new();
        for file in self.sample_files() {
            let folders = file.strip_prefix(root).ok()?.parent()?;
            names.push(folders.iter().next()?.to_string_lossy().into_owned());
        }
        Some(names)
    }

    /// The distinct names of [`subfolders`](Self::subfolders), sorted as Python sorts strings.
    pub(crate) fn subfolder_names(&self) -> Vec<String> {
        let distinct = BTreeSet::from_iter(self.subfolders().unwrap_or_default());
        distinct.into_iter().collect()
    }
}
