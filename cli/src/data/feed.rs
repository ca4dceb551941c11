//! Which array feeds which input of a model.

use tflc_ir::{Graph, Type};

use super::layout::{Grouping, Layout};
use super::stored::{Listing, StoredArray};
use crate::{Error, Result, text};

/// An input of the model.
#[derive(Debug)]
pub struct Input {
    pub name: String,
    pub ty: Type,
}

impl Input {
    pub fn all_of(graph: &Graph) -> Vec<Self> {
        let input = |port: &tflc_ir::Port| Self { name: port.name.clone(), ty: graph.ty(port.value).clone() };
        graph.inputs().iter().map(input).collect()
    }

    /// The sizes of its axes, unless even their number is open.
    pub fn dims(&self) -> Option<Vec<Option<usize>>> {
        Some(self.ty.shape.dims()?.iter().map(|dim| dim.known()).collect())
    }

    /// `` `image` (1x?x?x3) ``.
    pub fn describe(&self) -> String {
        format!("{} ({})", text::names([&*self.name]), text::open_shape(self.dims().as_deref()))
    }
}

/// An array that holds the samples of one input.
#[derive(Debug, Clone)]
pub struct Feed {
    pub array: StoredArray,
    pub layout: Layout,
}

/// One feed for each input, all with the same number of samples.
pub fn feeds(listing: &Listing, inputs: &[Input], grouping: Grouping) -> Result<Vec<Feed>> {
    let feed = |(position, input): (usize, &Input)| {
        let array = find(listing, inputs, position)?;
        let shape = &array.header.shape;
        let rank = shape.len().saturating_sub(matches!(grouping, Grouping::Rows).into());
        let wanted = input.dims().unwrap_or_else(|| vec![None; rank]);
        let layout = Layout::of(shape, &wanted, grouping).ok_or_else(|| wrong_shape(shape, input, &wanted))?;
        super::elements::check_size(array.header.element, &layout.shape)?;
        Ok(Feed { array, layout })
    };
    let feeds: Vec<Feed> = inputs.iter().enumerate().map(feed).collect::<Result<_>>()?;
    if let Some(other) = feeds.iter().position(|feed| feed.layout.count != feeds[0].layout.count) {
        let [first, other] = [0, other].map(|index| {
            format!("{} for {}", text::count(feeds[index].layout.count, "sample"), inputs[index].describe())
        });
        return Err(Error::data(format_args!("there are {first}, but {other}")));
    }
    Ok(feeds)
}

/// By name; or by position, for arrays that were given no names.
fn find(listing: &Listing, inputs: &[Input], position: usize) -> Result<StoredArray> {
    let name = &inputs[position].name;
    let named = |wanted: &str| listing.iter().find(|(key, _)| key.as_deref() == Some(wanted));
    let keys: Vec<&str> = listing.iter().filter_map(|(key, _)| key.as_deref()).collect();
    let is_positional = listing.len() == inputs.len() && (keys.is_empty() || inputs.len() == 1);
    let found = named(name)
        .or_else(|| named(&name.strip_suffix(":0").map_or_else(|| format!("{name}:0"), str::to_owned)))
        .or_else(|| named(&format!("arr_{position}")))
        .or_else(|| listing.get(position).filter(|_| is_positional));
    if let Some((_, array)) = found {
        return array.clone();
    }
    let all_inputs = text::names(inputs.iter().map(|input| &*input.name));
    let cause = if keys.is_empty() {
        format!("{} cannot feed {}", text::count(listing.len(), "array"), text::count(inputs.len(), "input"))
    } else {
        format!("there is no array for the input {}, only {}", text::names([&**name]), text::names(keys))
    };
    Err(Error::data(cause)
        .help(format_args!("give one array for each input, named {all_inputs}, as np.savez saves them")))
}

fn wrong_shape(shape: &[usize], input: &Input, wanted: &[Option<usize>]) -> Error {
    let cause =
        format!("an array of shape {} does not hold samples for the input {}", text::shape(shape), input.describe());
    let channels_last = match *shape {
        [ref before @ .., channels, height, width] => [before, &[height, width, channels]].concat(),
        _ => shape.to_vec(),
    };
    Error::data(cause).help(match Layout::of(&channels_last, wanted, Grouping::Rows) {
        Some(_) => "the channels seem to come first; move them with np.moveaxis(array, -3, -1)",
        None => "samples lie along axis 0, each in the input's shape, with or without its batch axis",
    })
}
