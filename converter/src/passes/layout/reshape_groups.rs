//! Splits a reshape into groups of axes that it treats independently of each other.
//!
//! `[2, 6, 4, 5]` to `[2, 2, 3, 20]` has the groups `[2] -> [2]`, `[6] -> [2, 3]` and
//! `[4, 5] -> [20]`. Whole groups can be reordered, on both sides alike. Axes of size 1 do not
//! affect the order of the elements, so they are left out.

use tflc_ir::Dim;

/// The axes of each group, on each side of the reshape.
#[derive(Debug, Default, PartialEq)]
pub struct Groups {
    pub input: Vec<Vec<usize>>,
    pub result: Vec<Vec<usize>>,
}

/// Gives `None` for an empty tensor, whose sizes say nothing about each other.
pub fn reshape_groups(input: &[Dim], result: &[Dim]) -> Option<Groups> {
    if input.contains(&Dim::Known(0)) || result.contains(&Dim::Known(0)) {
        return None;
    }
    let mut input = Side::new(input);
    let mut result = Side::new(result);
    let mut groups = take_groups(&mut input, &mut result);

    // Unrelated dynamic dimensions stop the matching, which then starts again from the other end.
    input.axes.reverse();
    result.axes.reverse();
    let from_the_end = take_groups(&mut input, &mut result);
    if input.axes.is_empty() != result.axes.is_empty() {
        return None;
    }
    if !input.axes.is_empty() {
        groups.input.push(input.take(input.axes.len()));
        groups.result.push(result.take(result.axes.len()));
    }
    groups.input.extend(from_the_end.input.into_iter().rev());
    groups.result.extend(from_the_end.result.into_iter().rev());
    Some(groups)
}

struct Side<'a> {
    dims: &'a [Dim],
    /// The axes that are in no group yet.
    axes: Vec<usize>,
}

impl<'a> Side<'a> {
    fn new(dims: &'a [Dim]) -> Self {
        let axes = (0..dims.len()).filter(|&axis| !dims[axis].is_one());
        Self {
            dims,
            axes: axes.collect(),
        }
    }

    fn dim(&self, position: usize) -> Option<Dim> {
        Some(self.dims[*self.axes.get(position)?])
    }

    fn take(&mut self, count: usize) -> Vec<usize> {
        let mut group: Vec<usize> = self.axes.drain(..count).collect();
        group.sort_unstable();
        group
    }
}

fn take_groups(input: &mut Side, result: &mut Side) -> Groups {
    let mut groups = Groups::default();
    while let Some([input_count, result_count]) = next_group(input, result) {
        groups.input.push(input.take(input_count));
        groups.result.push(result.take(result_count));
    }
    groups
}

/// The least numbers of next axes that hold equally many elements on both sides.
fn next_group(input: &Side, result: &Side) -> Option<[usize; 2]> {
    let mut counts = [1, 1];
    if input.dim(0)? == result.dim(0)? {
        return Some(counts);
    }
    let mut input_size = input.dim(0)?.known()?;
    let mut result_size = result.dim(0)?.known()?;
    while input_size != result_size {
        if input_size < result_size {
            input_size = input_size.checked_mul(input.dim(counts[0])?.known()?)?;
            counts[0] += 1;
        } else {
            result_size = result_size.checked_mul(result.dim(counts[1])?.known()?)?;
            counts[1] += 1;
        }
    }
    Some(counts)
}
