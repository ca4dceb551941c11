//! Data, bound to the inputs of one graph.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use tflc_ir::{Graph, Tensor};

use super::feed::{Feed, Input, feeds};
use super::image::ImageLayout;
use super::stored::{self, Listing, Reader};
use super::{Data, Grouping, Part, elements};
use crate::{Error, Result, text};

/// Fewer samples than this rarely show an activation's whole range.
const FEW_SAMPLES: usize = 10;

/// The samples of some [`Data`], in the shapes and types that a graph takes.
pub struct DataSamples<'a> {
    data: &'a Data,
    inputs: Vec<Input>,
    spans: Vec<Span<'a>>,
    len: usize,
    must_be_finite: bool,
    /// The spans that were read last. A folder may have more files than a process can keep open.
    open: Mutex<VecDeque<(usize, Arc<[Reader]>)>>,
    /// What the user should know about how the data was taken.
    pub warnings: Vec<String>,
}

/// The consecutive samples that one part of the data holds.
struct Span<'a> {
    part: Option<&'a Part>,
    start: usize,
    count: usize,
    source: Source,
}

enum Source {
    Arrays(Vec<Feed>),
    Image(ImageLayout),
}

impl<'a> DataSamples<'a> {
    pub(super) fn new(data: &'a Data, graph: &Graph) -> Result<Self> {
        let inputs = Input::all_of(graph);
        let (spans, open, warnings) = Default::default();
        let mut samples = Self { data, inputs, spans, len: 0, must_be_finite: false, open, warnings };
        let limit = data.options.max_samples.unwrap_or(usize::MAX);
        if let Some(listing) = samples.one_file_per_input()? {
            let feeds = feeds(&listing, &samples.inputs, Grouping::Rows).map_err(|error| samples.about_all(error))?;
            samples.add(None, Source::Arrays(feeds), limit);
        } else {
            for part in &data.parts {
                if samples.len < limit {
                    samples.add(Some(part), samples.source_of(part)?, limit);
                }
            }
        }
        if samples.len == 0 {
            let help = "give at least one; a folder needs .npy, .npz, JPEG or PNG files";
            return Err(samples.about_all(Error::data("there are no samples").help(help)));
        }
        samples.warn_of_options();
        Ok(samples)
    }

    /// A folder may hold `NAME.npy` for each of several inputs.
    fn one_file_per_input(&self) -> Result<Option<Listing>> {
        let file_of = |input: &Input| {
            let mut paths = self.data.parts.iter().filter_map(Part::path);
            paths.find(|path| path.file_name().is_some_and(|name| *name == *format!("{}.npy", input.name)))
        };
        let files: Option<Vec<_>> = self.inputs.iter().map(file_of).collect();
        let Some(files) = files.filter(|files| files.len() > 1) else { return Ok(None) };
        Ok(Some(files.into_iter().map(stored::list).collect::<Result<Vec<_>>>()?.concat()))
    }

    fn source_of(&self, part: &Part) -> Result<Source> {
        let source = match part {
            Part::Arrays(path) => feeds(&stored::list(path)?, &self.inputs, Grouping::Rows).map(Source::Arrays),
            Part::Memory(listing, grouping) => feeds(listing, &self.inputs, *grouping).map(Source::Arrays),
            Part::Image(_) => return self.image_layout().map(Source::Image).map_err(|error| self.about_all(error)),
        };
        source.map_err(|error| match part.path() {
            Some(path) => error.about(text::escape(&path.to_string_lossy())),
            None => error.about(format_args!("sample {}", self.len)),
        })
    }

    fn image_layout(&self) -> Result<ImageLayout> {
        let layout = match &self.inputs[..] {
            [input] => ImageLayout::of(&input.dims().unwrap_or(vec![None; 4])),
            _ => None,
        };
        let layout = layout.ok_or_else(|| {
            let inputs: Vec<_> = self.inputs.iter().map(Input::describe).collect();
            Error::data(format_args!("images cannot feed a model that takes {}", inputs.join(" and "))).help(
                "they need one input with a batch of 1 and 1, 3 or 4 channels; for others, save arrays with np.savez",
            )
        })?;
        layout.check(&self.data.options)?;
        Ok(layout)
    }

    fn add(&mut self, part: Option<&'a Part>, source: Source, limit: usize) {
        let mut count = 1;
        if let Source::Arrays(feeds) = &source
            && let Some(Feed { array, layout }) = feeds.first()
        {
            // Samples without elements take no room in the file, so nothing else bounds their number.
            count =
                if feeds.iter().all(|feed| feed.layout.elements() == 0) { layout.count.min(1) } else { layout.count };
            if array.header.shape.iter().product::<usize>() > layout.count * layout.elements() && self.spans.is_empty()
            {
                self.warnings
                    .push(format!("the last rows do not fill a batch of {}, and are left out", layout.shape[0]));
            }
        }
        let count = count.min(limit - self.len);
        self.spans.push(Span { part, start: self.len, count, source });
        self.len += count;
    }

    fn warn_of_options(&mut self) {
        let options = &self.data.options;
        let has_images = matches!(self.spans[0].source, Source::Image(_));
        if has_images && !options.normalizes() && self.inputs[0].ty.dtype != tflc_ir::DType::U8 {
            self.warnings.push("without --mean and --std, the model gets pixels from 0 to 255".into());
        }
        if !has_images && options.concerns_images() {
            self.warnings.push("--mean, --std, --channel-order and --resize apply to images, not to arrays".into());
        }
        if self.data.skipped_files > 0 {
            let kind = if has_images { "JPEG or PNG images" } else { ".npy or .npz" };
            self.warnings.push(format!("skipped {} other than {kind}", text::count(self.data.skipped_files, "file")));
        }
    }

    /// Refuses NaN and infinity from now on, and warns of data that will give poor ranges.
    pub fn for_calibration(mut self) -> Result<Self> {
        self.must_be_finite = true;
        let first = self.load(0)?;
        // Real data differs within the first few samples, so only constant data is read to its end.
        let mut is_constant = self.len > 1 || first.iter().all(|input| input.len() > 1 && input.uniform().is_some());
        for index in 1..self.len {
            if self.load(index)? != first {
                is_constant = false;
                break;
            }
        }
        if is_constant {
            self.warnings.push("the calibration data is constant, so its ranges will not fit real inputs".into());
        } else if self.len < FEW_SAMPLES {
            let samples = text::count(self.len, "calibration sample");
            self.warnings.push(format!("only {samples}: too few to find reliable ranges; about 100 is usual"));
        }
        Ok(self)
    }

    /// The inputs of one sample. An error names the file and the sample.
    pub fn load(&self, index: usize) -> Result<Vec<Tensor>> {
        let at = self.spans.partition_point(|span| span.start + span.count <= index);
        let (span, row) = (&self.spans[at], index - self.spans[at].start);
        let path = span.part.and_then(Part::path);
        let load = |(position, input): (usize, &Input)| {
            let tensor = match (&span.source, path) {
                (Source::Arrays(feeds), _) => {
                    let layout = &feeds[position].layout;
                    elements::read(&self.readers(at, feeds)?[position], row * layout.elements(), &layout.shape)?
                }
                (Source::Image(layout), path) => {
                    layout.load(path.unwrap_or("".as_ref()), &self.data.options, input.ty.dtype)?
                }
            };
            let checked = elements::convert(tensor, &input.ty).and_then(|tensor| match self.must_be_finite {
                true => elements::check_finite(&tensor).map(|()| tensor),
                false => Ok(tensor),
            });
            let number = if path.is_some() { row } else { index };
            checked.map_err(|error| error.about(format_args!("sample {number} of {}", text::names([&*input.name]))))
        };
        self.inputs.iter().enumerate().map(load).collect::<Result<_>>().map_err(|error| match path {
            Some(path) => error.about(text::escape(&path.to_string_lossy())),
            None => self.about_all(error),
        })
    }

    fn readers(&self, at: usize, feeds: &[Feed]) -> Result<Arc<[Reader]>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let readers = match open.iter().position(|(span, _)| *span == at).and_then(|position| open.remove(position)) {
            Some((_, readers)) => readers,
            None => {
                let reader = |feed: &Feed| feed.array.open(self.spans[at].count * feed.layout.elements());
                feeds.iter().map(reader).collect::<Result<_>>()?
            }
        };
        open.truncate(rayon::current_num_threads());
        open.push_front((at, Arc::clone(&readers)));
        Ok(readers)
    }

    fn about_all(&self, error: Error) -> Error {
        match &self.data.path {
            Some(path) => error.about(path.display()),
            None => error,
        }
    }
}

impl tflc_runtime::Samples for DataSamples<'_> {
    fn len(&self) -> usize {
        self.len
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, tflc_runtime::BoxError> {
        Ok(self.load(index)?)
    }
}
