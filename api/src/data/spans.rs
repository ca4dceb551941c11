//! Numbers all the samples of some data, without reading them.
//!
//! A span is a run of consecutive samples that one image, or one group of arrays, holds.

use std::path::Path;

use super::feed::{self, Feed, ModelInput};
use super::image::ImageLayout;
use super::numpy::{self, ListedArray};
use super::{Data, Part};
use crate::{Error, Result, text};

pub struct Span<'a> {
    pub path: Option<&'a Path>,
    /// The number of samples in the spans before this one.
    pub start: usize,
    pub count: usize,
    /// The number of samples in the same file before this span.
    pub start_in_file: usize,
    pub source: Source,
}

pub enum Source {
    /// One feed for each input.
    Arrays(Vec<Feed>),
    Image(ImageLayout),
}

/// All the samples of some data, for inputs of given shapes.
#[derive(Default)]
pub struct Spans<'a> {
    pub all: Vec<Span<'a>>,
    pub total_samples: usize,
    /// Whether an array has rows at its end that do not fill a batch.
    pub has_leftover_rows: bool,
}

impl<'a> Spans<'a> {
    pub fn new(data: &'a Data, inputs: &[ModelInput]) -> Result<Self> {
        let mut spans = Self::default();
        if let Some(arrays) = one_file_per_input(data, inputs)? {
            let groups = feed::groups(&arrays, inputs).map_err(|error| data.add_path_to(error))?;
            spans.add_arrays(None, groups);
            return Ok(spans);
        }
        for part in &data.parts {
            match part {
                Part::Arrays(path) => {
                    let groups = feed::groups(&numpy::list(path)?, inputs)
                        .map_err(|error| error.about(text::path(path)))?;
                    spans.add_arrays(Some(path), groups);
                }
                Part::Memory { arrays, grouping } => {
                    let group = feed::group(arrays, inputs, *grouping)
                        .map_err(|error| error.about(format!("sample {}", spans.total_samples)))?;
                    spans.add_arrays(None, vec![group]);
                }
                Part::Image(path) => {
                    let layout = image_layout(inputs).map_err(|error| data.add_path_to(error))?;
                    spans.add_image(path, layout);
                }
            }
        }
        Ok(spans)
    }

    /// The index of the span that holds this sample.
    pub fn find(&self, sample: usize) -> usize {
        self.all
            .partition_point(|span| span.start.saturating_add(span.count) <= sample)
    }

    fn add_image(&mut self, path: &'a Path, layout: ImageLayout) {
        self.all.push(Span {
            path: Some(path),
            start: self.total_samples,
            count: 1,
            start_in_file: 0,
            source: Source::Image(layout),
        });
        self.total_samples += 1;
    }

    fn add_arrays(&mut self, path: Option<&'a Path>, groups: Vec<Vec<Feed>>) {
        // Samples that have no file of their own are numbered through the whole data.
        let file_start = if path.is_some() {
            self.total_samples
        } else {
            0
        };
        for feeds in groups {
            if let Some(Feed { array, layout, .. }) = feeds.first() {
                let elements: usize = array.header.shape.iter().product();
                self.has_leftover_rows |= elements > layout.count * layout.elements();
            }
            let count = sample_count(&feeds);
            self.all.push(Span {
                path,
                start: self.total_samples,
                count,
                start_in_file: self.total_samples - file_start,
                source: Source::Arrays(feeds),
            });
            self.total_samples = self.total_samples.saturating_add(count);
        }
    }
}

fn sample_count(feeds: &[Feed]) -> usize {
    // A model without inputs runs once for each group.
    let Some(first) = feeds.first() else {
        return 1;
    };
    // Samples without elements take no room in the file, so nothing else bounds their number.
    if feeds.iter().all(|feed| feed.layout.elements() == 0) {
        return first.layout.count.min(1);
    }
    first.layout.count
}

/// For a folder that holds `NAME.npy` for each of several inputs, their arrays in turns.
fn one_file_per_input(data: &Data, inputs: &[ModelInput]) -> Result<Option<Vec<ListedArray>>> {
    if inputs.len() < 2 {
        return Ok(None);
    }
    let mut files = Vec::new();
    for input in inputs {
        let wanted = format!("{}.npy", input.name);
        let mut paths = data.parts.iter().filter_map(Part::path);
        match paths.find(|path| path.file_name().is_some_and(|name| *name == *wanted)) {
            Some(path) => files.push(numpy::list(path)?),
            None => return Ok(None),
        }
    }
    let arrays_per_file = files[0].len();
    if files.iter().any(|arrays| arrays.len() != arrays_per_file) {
        let error = Error::data("the inputs' files hold different numbers of arrays");
        return Err(data.add_path_to(error));
    }
    let mut in_turns = Vec::new();
    for turn in 0..arrays_per_file {
        for arrays in &files {
            in_turns.push(arrays[turn].clone());
        }
    }
    Ok(Some(in_turns))
}

fn image_layout(inputs: &[ModelInput]) -> Result<ImageLayout> {
    // An input of unknown rank gets a batch of one image, with the channels last.
    if let [input] = inputs
        && let Some(layout) = ImageLayout::of(&input.dims().unwrap_or(vec![None; 4]))
    {
        return Ok(layout);
    }
    let inputs: Vec<String> = inputs.iter().map(ModelInput::describe).collect();
    let cause = format!(
        "images cannot feed a model that takes {}",
        inputs.join(" and ")
    );
    Err(Error::data(cause)
        .help("they need one input with 1, 3 or 4 channels; for others, save arrays with np.savez"))
}
