//! Numbers all the samples of some data, without reading them.
//!
//! A span is a run of consecutive samples that one image, or one group of arrays, holds.

use super::feed::{self, Feed, ModelInput};
use super::image::ImageLayout;
use super::routing::{Content, Piece};
use crate::{Error, Result};

pub struct Span {
    /// The position of the piece that holds it, among those of the signature.
    pub piece: usize,
    /// The number of samples in the spans before this one.
    pub start: usize,
    pub count: usize,
    /// The number of samples in the same piece before this span.
    pub start_in_piece: usize,
    pub source: Source,
}

pub enum Source {
    /// One feed for each input.
    Arrays(Vec<Feed>),
    Image(ImageLayout),
}

/// All the samples of some data, for inputs of given shapes.
#[derive(Default)]
pub struct Spans {
    pub all: Vec<Span>,
    pub total_samples: usize,
    /// Whether an array has rows at its end that do not fill a batch.
    pub has_leftover_rows: bool,
}

impl Spans {
    pub fn new(pieces: &[Piece], inputs: &[ModelInput]) -> Result<Self> {
        let mut spans = Self::default();
        for (position, piece) in pieces.iter().enumerate() {
            let groups = match &piece.content {
                Content::Listing(arrays) => feed::groups(arrays, inputs),
                Content::Groups(groups, grouping) => groups
                    .iter()
                    .map(|arrays| feed::group(arrays, inputs, *grouping))
                    .collect(),
                Content::Image => {
                    let layout = image_layout(inputs).map_err(|it| piece.data.add_path_to(it))?;
                    spans.add_image(position, layout);
                    continue;
                }
            };
            let groups =
                groups.map_err(|error| match piece.path.or(piece.data.path.as_deref()) {
                    Some(_) => piece.add_path_to(error),
                    None => error.about(format!("sample {}", spans.total_samples)),
                })?;
            spans.add_arrays(position, groups);
        }
        Ok(spans)
    }

    /// The index of the span that holds this sample.
    pub fn find(&self, sample: usize) -> usize {
        self.all
            .partition_point(|span| span.start.saturating_add(span.count) <= sample)
    }

    fn add_image(&mut self, piece: usize, layout: ImageLayout) {
        self.all.push(Span {
            piece,
            start: self.total_samples,
            count: 1,
            start_in_piece: 0,
            source: Source::Image(layout),
        });
        self.total_samples += 1;
    }

    fn add_arrays(&mut self, piece: usize, groups: Vec<Vec<Feed>>) {
        let piece_start = self.total_samples;
        for feeds in groups {
            if let Some(Feed { array, layout, .. }) = feeds.first() {
                let elements: usize = array.header.shape.iter().product();
                self.has_leftover_rows |= elements > layout.count * layout.elements();
            }
            let count = sample_count(&feeds);
            self.all.push(Span {
                piece,
                start: self.total_samples,
                count,
                start_in_piece: self.total_samples - piece_start,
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

/// The data's spans, and how many of their rows make one sample.
///
/// If the files do not hold whole batches, single rows are stacked to fill a static batch.
pub fn divide(pieces: &[Piece], inputs: &[ModelInput]) -> Result<(Spans, usize)> {
    let as_batches = Spans::new(pieces, inputs);
    let has_whole_batches = as_batches
        .as_ref()
        .is_ok_and(|spans| !spans.has_leftover_rows);
    if !has_whole_batches && let Some(batch) = common_static_batch(inputs) {
        let single: Vec<_> = inputs.iter().map(ModelInput::with_batch_of_one).collect();
        if let Ok(as_rows) = Spans::new(pieces, &single) {
            return Ok((as_rows, batch));
        }
    }
    Ok((as_batches?, 1))
}

fn common_static_batch(inputs: &[ModelInput]) -> Option<usize> {
    let batch = inputs.first()?.static_batch()?;
    let is_common = inputs
        .iter()
        .all(|input| input.static_batch() == Some(batch));
    is_common.then_some(batch)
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
