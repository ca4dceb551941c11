//! Decides which array of a file feeds which input of a model.

use tflc_analysis::describe::TensorType;
use tflc_converter::MovedPorts;
use tflc_ir::{Dim, GraphId, Module, Type};

use super::layout::{Grouping, InputShape, Layout};
use super::numpy::{self, ListedArray, StoredArray};
use crate::{Error, Result, text};

/// An input of the model.
#[derive(Debug)]
pub struct ModelInput {
    pub name: String,
    pub ty: Type,
    /// Whether `--layout nhwc` has moved its channels, so that data may still have them first.
    pub has_moved_channels: bool,
}

impl ModelInput {
    pub fn all_of(module: &Module, id: GraphId) -> Vec<Self> {
        let graph = module.graph(id);
        let moved = MovedPorts::of(module, id).unwrap_or_default();
        let mut inputs = Vec::new();
        for port in graph.inputs() {
            inputs.push(Self {
                name: port.name.clone(),
                ty: graph.ty(port.value).clone(),
                has_moved_channels: moved.inputs.contains(&port.name),
            });
        }
        inputs
    }

    /// The input's dimensions, unless even its rank is unknown.
    pub fn dims(&self) -> Option<Vec<Option<usize>>> {
        TensorType::of(&self.ty).shape
    }

    /// The size of the first axis, if it is static and above 1.
    pub fn static_batch(&self) -> Option<usize> {
        let batch = self.ty.shape.dims()?.first()?.known()?;
        (batch > 1).then_some(batch)
    }

    pub fn with_batch_of_one(&self) -> Self {
        let dims = self.ty.shape.dims().unwrap_or_default();
        let other_dims = dims.iter().skip(1).copied();
        let shape = std::iter::once(Dim::Known(1)).chain(other_dims).collect();
        Self {
            name: self.name.clone(),
            ty: self.ty.with_shape(shape),
            has_moved_channels: self.has_moved_channels,
        }
    }

    /// The name and the shape, as in `` `image` (1x?x?x3) ``.
    pub fn describe(&self) -> String {
        let shape = text::dynamic_shape(self.dims().as_deref());
        format!("{} ({shape})", text::quote(&self.name))
    }
}

/// An array that holds the samples of one input.
#[derive(Debug, Clone)]
pub struct Feed {
    pub array: StoredArray,
    pub layout: Layout,
    /// Whether each sample needs its channels moved last.
    pub is_channels_first: bool,
}

/// The groups of feeds in one file. Each group has one feed for each input.
///
/// Named arrays make one group. Unnamed ones, as `np.savez(file, *samples)` and repeated `np.save`
/// write them, feed the inputs in turns, and each turn is a group.
pub fn groups(arrays: &[ListedArray], inputs: &[ModelInput]) -> Result<Vec<Vec<Feed>>> {
    let unnamed = unnamed_in_order(arrays).unwrap_or_default();
    if inputs.is_empty() || unnamed.len() <= inputs.len() {
        return Ok(vec![group(arrays, inputs, Grouping::Rows)?]);
    }
    let mut turns = Vec::new();
    for (turn, arrays) in unnamed.chunks(inputs.len()).enumerate() {
        let first_array = turn * inputs.len();
        let feeds = group(arrays, inputs, Grouping::Rows);
        turns.push(feeds.map_err(|error| error.about(format!("array {first_array}"))));
    }
    match &turns[..] {
        [Ok(first), others @ ..] if are_labels(&unnamed[inputs.len()..], others, &first[0]) => {
            turns.truncate(1);
        }
        // `np.savez(file, x, y)` of an autoencoder looks just like two batches of samples.
        [Ok(first), Ok(second)]
            if first[0].layout.count > 1 && first[0].layout == second[0].layout =>
        {
            let cause = "the file has two unnamed sets of arrays: more samples, or the samples' \
                         targets";
            let names = quote_names(inputs);
            let help = format!("save all the samples together, in arrays named {names}");
            return Err(Error::data(cause).help(help));
        }
        _ => {}
    }
    turns.into_iter().collect()
}

/// The arrays in the order in which they were saved, if none has a name of its own.
fn unnamed_in_order(arrays: &[ListedArray]) -> Option<Vec<ListedArray>> {
    let mut numbered = Vec::new();
    for (position, listed) in arrays.iter().enumerate() {
        // `np.savez` calls its positional arguments `arr_0`, `arr_1` and so on.
        let number = match &listed.name {
            Some(name) => name.strip_prefix("arr_")?.parse().ok()?,
            None => position,
        };
        numbered.push((number, listed.array.clone()));
    }
    numbered.sort_by_key(|&(number, _)| number);
    let unnamed = numbered
        .into_iter()
        .map(|(_, array)| ListedArray { name: None, array });
    Some(unnamed.collect())
}

/// Whether the arrays after the first turn are labels, as in `np.savez(file, samples, labels)`.
///
/// Labels have as many rows as the samples, but those rows are not samples for the model.
fn are_labels(arrays: &[ListedArray], turns: &[Result<Vec<Feed>>], samples: &Feed) -> bool {
    let rows = samples.array.header.shape.first();
    let mut readable = arrays
        .iter()
        .filter_map(|listed| listed.array.as_ref().ok());
    let have_same_rows = readable.all(|array| array.header.shape.first() == rows);
    let mut groups = turns.iter().flatten();
    let rows_are_samples = groups.any(|feeds| feeds[0].layout.count == samples.layout.count);
    have_same_rows && !rows_are_samples
}

/// One feed for each input, all with the same number of samples.
pub fn group(
    arrays: &[ListedArray],
    inputs: &[ModelInput],
    grouping: Grouping,
) -> Result<Vec<Feed>> {
    let mut feeds = Vec::new();
    for (position, input) in inputs.iter().enumerate() {
        let Some(listed) = find_array(arrays, inputs, position) else {
            return Err(missing_array(arrays, inputs, input));
        };
        feeds.push(Feed::new(listed.array.clone()?, input, grouping)?);
    }
    for (feed, input) in feeds.iter().zip(inputs) {
        if feed.layout.count != feeds[0].layout.count {
            return Err(Error::data(format!(
                "there are {} for {}, but {} for {}",
                text::count(feeds[0].layout.count, "sample"),
                inputs[0].describe(),
                text::count(feed.layout.count, "sample"),
                input.describe()
            )));
        }
    }
    Ok(feeds)
}

impl Feed {
    fn new(array: StoredArray, input: &ModelInput, grouping: Grouping) -> Result<Self> {
        let shape = &array.header.shape;
        // An input of unknown rank takes whatever one sample of the array is.
        let sample_rank = match grouping {
            Grouping::Rows => shape.len().saturating_sub(1),
            Grouping::Whole => shape.len(),
        };
        let input_shape = input.dims().unwrap_or_else(|| vec![None; sample_rank]);
        let mut layout = Layout::of(shape, &input_shape, grouping);
        let is_channels_first = layout.is_none() && input.has_moved_channels;
        if is_channels_first {
            let mut source_shape = input_shape.clone();
            MovedPorts::to_channels_first(&mut source_shape);
            layout = Layout::of(shape, &source_shape, grouping);
        }
        let Some(layout) = layout else {
            return Err(wrong_shape(shape, input, &input_shape));
        };
        numpy::check_size(array.header.element.size, &layout.shape)?;
        Ok(Self {
            array,
            layout,
            is_channels_first,
        })
    }

    /// Whether the samples suit the input in both layouts, with their elements in different orders.
    pub fn is_ambiguous(&self, input: &ModelInput) -> bool {
        if !input.has_moved_channels || self.is_channels_first {
            return false;
        }
        let mut moved = self.layout.shape.clone();
        MovedPorts::to_channels_last(&mut moved);
        let has_one_channel = moved.last() == Some(&1) && self.layout.shape.last() == Some(&1);
        input.ty.shape.admits(&moved) && !has_one_channel
    }
}

/// The array for the input at this position: by its name, or else by that position.
fn find_array<'a>(
    arrays: &'a [ListedArray],
    inputs: &[ModelInput],
    position: usize,
) -> Option<&'a ListedArray> {
    let by_name = find_by_name(arrays, &inputs[position]);
    if let Some(found) = by_name.or_else(|| find_key(arrays, &format!("arr_{position}"))) {
        return Some(found);
    }
    // Going by position is safe if there are no names, or if there is only one array to choose.
    let has_names = arrays.iter().any(|listed| listed.name.is_some());
    if arrays.len() == inputs.len() && (!has_names || inputs.len() == 1) {
        return arrays.get(position);
    }
    None
}

pub fn find_by_name<'a>(arrays: &'a [ListedArray], input: &ModelInput) -> Option<&'a ListedArray> {
    let name = &input.name;
    // In TensorFlow, `x` and `x:0` are the same tensor.
    let other_spelling = match name.strip_suffix(":0") {
        Some(node) => node.to_owned(),
        None => format!("{name}:0"),
    };
    find_key(arrays, name).or_else(|| find_key(arrays, &other_spelling))
}

fn find_key<'a>(arrays: &'a [ListedArray], key: &str) -> Option<&'a ListedArray> {
    arrays.iter().find(|it| it.name.as_deref() == Some(key))
}

fn missing_array(arrays: &[ListedArray], inputs: &[ModelInput], input: &ModelInput) -> Error {
    let names: Vec<&str> = arrays
        .iter()
        .filter_map(|listed| listed.name.as_deref())
        .collect();
    let cause = if names.is_empty() {
        let arrays = text::count(arrays.len(), "array");
        format!(
            "{arrays} cannot feed {}",
            text::count(inputs.len(), "input")
        )
    } else {
        let name = text::quote(&input.name);
        let names = text::quote_all(names);
        format!("there is no array for the input {name}, only {names}")
    };
    Error::data(cause).help(format!(
        "give one array for each input, named {}, as np.savez saves them",
        quote_names(inputs)
    ))
}

fn wrong_shape(shape: &[usize], input: &ModelInput, input_shape: &InputShape) -> Error {
    let cause = format!(
        "an array of shape {} does not hold samples for the input {}",
        text::shape(shape),
        input.describe()
    );
    let channels_last = match *shape {
        [ref outer @ .., channels, height, width] => [outer, &[height, width, channels]].concat(),
        _ => shape.to_vec(),
    };
    let help = if Layout::of(&channels_last, input_shape, Grouping::Rows).is_some() {
        "the channels seem to come first; move them with np.moveaxis(array, -3, -1)"
    } else {
        "samples lie along axis 0, each in the input's shape, with or without its batch axis"
    };
    Error::data(cause).help(help)
}

fn quote_names(inputs: &[ModelInput]) -> String {
    text::quote_all(inputs.iter().map(|input| &*input.name))
}
