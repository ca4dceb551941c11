//! Data that is bound to the inputs of one model, and loads its samples on demand.
//!
//! Here a row is one sample of the spans, and a sample is the inputs of one run of the model. The
//! two are the same unless several rows are stacked to fill a static batch.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use tflc_ir::{Graph, GraphId, Module, Op, Tensor};
use tflc_quant::entry;

use super::feed::{Feed, ModelInput};
use super::image::Scaling;
use super::numpy::{self, Reader, Rows};
use super::routing::{Piece, Recipient};
use super::spans::{Source, Spans, divide};
use super::{Data, DataOptions, Selection, cast, channels_last, pixel_range};
use crate::{Error, Model, Monitor, Result, metadata, text};

/// Fewer calibration samples than this rarely show an activation's whole range.
const FEW_SAMPLES: usize = 10;

/// The samples of some [`Data`], in the shapes and types that a model takes.
pub struct DataSamples<'a> {
    data: &'a Data,
    inputs: Vec<ModelInput>,
    pieces: Vec<Piece<'a>>,
    spans: Spans,
    rows_per_sample: usize,
    selection: Selection,
    /// Present if the data is images.
    scaling: Option<Scaling>,
    /// The data's options, less those that the model has built in.
    image_options: DataOptions,
    must_be_finite: bool,
    /// The spans that were read last, the latest first. A folder may have more files than a
    /// process can keep open.
    open_spans: Mutex<VecDeque<OpenSpan>>,
}

struct OpenSpan {
    index: usize,
    /// One reader for each input.
    readers: Arc<[Reader]>,
}

impl<'a> DataSamples<'a> {
    pub(super) fn new(
        data: &'a Data,
        recipient: Recipient<'a>,
        module: &Module,
        model: &Model,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let Recipient {
            graph,
            inputs,
            pieces,
            ..
        } = recipient;
        let (spans, rows_per_sample) = divide(&pieces, &inputs)?;

        let available = spans.total_samples / rows_per_sample;
        let limit = data.options.max_samples.unwrap_or(usize::MAX);
        let selection = if is_stateful(module.graph(graph)) {
            Selection::first(available, limit)
        } else {
            Selection::spread(available, limit)
        };
        if selection.len() == 0 {
            let data = pieces.first().map_or(data, |piece| piece.data);
            return Err(data.add_path_to(too_few_rows(spans.total_samples, rows_per_sample)));
        }

        // The metadata describes only the default signature's input.
        let is_default = graph == entry(module);
        let mut image_options = data.options.clone();
        if is_default && metadata::is_folded(module) {
            image_options = image_options.for_plain_pixels();
        }
        let mut scaling = None;
        let mut sources = spans.all.iter().map(|span| &span.source);
        if let Some(Source::Image(layout)) = sources.find(|it| matches!(it, Source::Image(_))) {
            let alone = with_only_signature(module, graph);
            let chosen = Scaling::choose(&image_options, &alone, model, monitor)?;
            chosen.validate(layout.channels)?;
            scaling = Some(chosen);
        }
        let samples = Self {
            data,
            inputs,
            pieces,
            spans,
            rows_per_sample,
            selection,
            scaling,
            image_options,
            must_be_finite: false,
            open_spans: Mutex::default(),
        };
        samples.warn_of_leftover_rows(monitor);
        if is_default && samples.scaling.is_none() {
            pixel_range::check(&samples, module, monitor)?;
        }
        samples.warn_of_ambiguous_layout(monitor);
        Ok(samples)
    }

    /// Which of the data's samples these are.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Where a sample lies in the whole data. Samples of several signatures sort by this.
    pub(super) fn place(&self, index: usize) -> impl Ord + use<> {
        let row = self.rows_of(index).start;
        let span = &self.spans.all[self.spans.find(row)];
        let row_in_piece = span.start_in_piece + (row - span.start);
        (self.pieces[span.piece].number, row_in_piece)
    }

    fn warn_of_ambiguous_layout(&self, monitor: &dyn Monitor) {
        let Source::Arrays(feeds) = &self.spans.all[0].source else {
            return;
        };
        for (feed, input) in feeds.iter().zip(&self.inputs) {
            if feed.is_ambiguous(input) {
                monitor.warn(&format!(
                    "the samples for {} have a shape that suits both layouts, and are read with \
                     their channels last",
                    input.describe()
                ));
            }
        }
    }

    fn warn_of_leftover_rows(&self, monitor: &dyn Monitor) {
        let has_leftover_rows = self.spans.has_leftover_rows
            || !self
                .spans
                .total_samples
                .is_multiple_of(self.rows_per_sample);
        if has_leftover_rows
            && let Some(batch) = self.inputs.first().and_then(ModelInput::static_batch)
        {
            monitor.warn(&format!(
                "the last rows do not fill a batch of {batch}, and are left out"
            ));
        }
    }

    /// Refuses NaN and infinity from now on, and warns of data that will give poor ranges.
    /// `subject` names the signature, if the model has several.
    pub fn for_calibration(mut self, subject: Option<&str>, monitor: &dyn Monitor) -> Result<Self> {
        self.must_be_finite = true;
        if self.inputs.is_empty() && subject.is_some() {
            return Ok(self);
        }
        let whose = subject.map_or(String::new(), |subject| format!(" for {subject}"));
        let count = self.selection.len();
        if self.is_constant()? {
            monitor.warn(&format!(
                "the calibration data{whose} is constant, so its ranges will not match real inputs"
            ));
        } else if count * self.rows_per_sample < FEW_SAMPLES {
            let samples = text::count(count, "calibration sample");
            monitor.warn(&format!(
                "only {samples}{whose}: too few to find reliable ranges; about 100 is usual"
            ));
        }
        Ok(self)
    }

    /// Whether all the samples are equal, or a single sample has one value throughout.
    fn is_constant(&self) -> Result<bool> {
        let first = self.load(0)?;
        if self.selection.len() == 1 {
            let mut inputs = first.iter();
            return Ok(inputs.all(|input| input.len() > 1 && input.uniform().is_some()));
        }
        // Real data differs within the first few samples, so only constant data is read to its end.
        for index in 1..self.selection.len() {
            if self.load(index)? != first {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The inputs of one selected sample. An error names the file and the sample.
    fn load(&self, index: usize) -> Result<Vec<Tensor>> {
        if self.rows_per_sample == 1 {
            return self.load_row(self.selection.position(index));
        }
        let mut rows_by_input = vec![Vec::new(); self.inputs.len()];
        for row in self.rows_of(index) {
            for (rows, tensor) in rows_by_input.iter_mut().zip(self.load_row(row)?) {
                rows.push(tensor);
            }
        }
        let mut batches = Vec::new();
        for rows in rows_by_input {
            let batch = numpy::concatenate(&rows).map_err(|error| self.data.add_path_to(error))?;
            batches.push(batch);
        }
        Ok(batches)
    }

    /// The rows that make up a selected sample.
    fn rows_of(&self, index: usize) -> Range<usize> {
        let first = self.selection.position(index) * self.rows_per_sample;
        first..first + self.rows_per_sample
    }

    fn load_row(&self, row: usize) -> Result<Vec<Tensor>> {
        let span_index = self.spans.find(row);
        let span = &self.spans.all[span_index];
        self.load_from_span(span_index, row - span.start)
            .map_err(|error| self.pieces[span.piece].add_path_to(error))
    }

    /// Reads a row, counted from the span's start, and converts it to the types of the inputs.
    fn load_from_span(&self, span_index: usize, row: usize) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for (position, input) in self.inputs.iter().enumerate() {
            let tensor = self.read(span_index, row, position)?;
            let converted = self.convert(tensor, input).map_err(|error| {
                let span = &self.spans.all[span_index];
                // Samples that have no file of their own are numbered through the whole data.
                let number = match self.pieces[span.piece].path {
                    Some(_) => span.start_in_piece + row,
                    None => span.start + row,
                };
                error.about(format!("sample {number} of {}", text::quote(&input.name)))
            })?;
            tensors.push(converted);
        }
        Ok(tensors)
    }

    /// One input's tensor, in the type that the file has.
    fn read(&self, span_index: usize, row: usize, input: usize) -> Result<Tensor> {
        let span = &self.spans.all[span_index];
        match &span.source {
            Source::Arrays(feeds) => {
                let layout = &feeds[input].layout;
                let reader = &self.readers(span_index, feeds)?[input];
                let start = reader.rows_before(row) * layout.elements();
                let tensor = numpy::read_tensor(reader, start, &layout.shape)?;
                if feeds[input].is_channels_first {
                    return channels_last(&tensor);
                }
                Ok(tensor)
            }
            Source::Image(layout) => {
                let path = self.pieces[span.piece].path;
                let Some((path, scaling)) = path.zip(self.scaling.as_ref()) else {
                    return Err(Error::data("images and arrays cannot be mixed"));
                };
                let dtype = self.inputs[input].ty.dtype;
                layout.load(path, &self.image_options, scaling, dtype)
            }
        }
    }

    fn convert(&self, tensor: Tensor, input: &ModelInput) -> Result<Tensor> {
        let converted = cast::to_input_type(tensor, &input.ty)?;
        if self.must_be_finite {
            cast::check_finite(&converted)?;
        }
        Ok(converted)
    }

    /// The readers of a span, which stay open while it is among the spans that were read last.
    fn readers(&self, span_index: usize, feeds: &[Feed]) -> Result<Arc<[Reader]>> {
        let mut open_spans = self
            .open_spans
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let position = open_spans.iter().position(|open| open.index == span_index);
        let span = match position.and_then(|position| open_spans.remove(position)) {
            Some(span) => span,
            None => self.open_span(span_index, feeds)?,
        };
        let readers = Arc::clone(&span.readers);
        // Each thread may be in the middle of another span.
        open_spans.truncate(rayon::current_num_threads());
        open_spans.push_front(span);
        Ok(readers)
    }

    fn open_span(&self, index: usize, feeds: &[Feed]) -> Result<OpenSpan> {
        let selected = self.selected_rows(index);
        let mut readers = Vec::new();
        for feed in feeds {
            let rows = selected.as_deref().map(|indices| Rows {
                indices,
                elements_per_row: feed.layout.elements(),
            });
            readers.push(feed.array.open(rows)?);
        }
        let readers = readers.into();
        Ok(OpenSpan { index, readers })
    }

    /// The rows of a span that will be read, counted from its start, unless that is all of them.
    fn selected_rows(&self, span_index: usize) -> Option<Vec<usize>> {
        let span = &self.spans.all[span_index];
        if self.selection.len() == self.selection.total() || span.count == 1 {
            return None;
        }
        let mut rows = Vec::new();
        for row in (0..self.selection.len()).flat_map(|index| self.rows_of(index)) {
            match row.checked_sub(span.start) {
                None => {}
                Some(row_in_span) if row_in_span < span.count => rows.push(row_in_span),
                Some(_) => break,
            }
        }
        Some(rows)
    }
}

/// The module with a graph's signatures as its only ones, which makes that graph the default.
fn with_only_signature(module: &Module, graph: GraphId) -> Module {
    let mut alone = module.clone();
    alone.signatures.retain(|it| it.graph == graph);
    alone
}

/// A model with variables carries state between runs, so its samples have to be consecutive.
fn is_stateful(graph: &Graph) -> bool {
    let mut nodes = graph.nodes();
    nodes.any(|node| matches!(node.op, Op::VarHandle { .. }))
}

fn too_few_rows(rows: usize, batch: usize) -> Error {
    if (1..batch).contains(&rows) {
        let rows = text::count(rows, "sample");
        let cause = format!("{rows} cannot fill the model's fixed batch of {batch}");
        return Error::data(cause).help(format!("give at least {batch}"));
    }
    Error::data("there are no samples")
        .help("give at least one; a folder needs .npy, .npz, JPEG, PNG, BMP or WebP files")
}

impl tflc_runtime::Samples for DataSamples<'_> {
    fn len(&self) -> usize {
        self.selection.len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, tflc_runtime::BoxError> {
        Ok(self.load(index)?)
    }
}
