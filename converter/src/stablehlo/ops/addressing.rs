//! What gather and scatter share: which elements of an operand their indices refer to.
//!
//! The indices hold one start for each *window* of the operand. The windows together form the
//! result of a gather, or the updates of a scatter. Both are reduced to rows of a matrix: the axes
//! that the indices address are merged into one, and each coordinate becomes a position along it.

use tflc_ir::{DType, ensure};

use super::movement::clamp_start;
use super::node::are_distinct_axes;
use super::{Node, Operand, bits};
use crate::builder::Result;
use crate::builder::expr::Val;

/// An axis of the tensor that holds all the windows.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    /// This axis of the indices, after the one that holds the coordinates is taken out.
    Index(usize),
    /// The extent of a window along this axis of the operand.
    Window(usize),
}

/// The attributes that hold the dimension numbers, which gather and scatter name differently.
pub struct AttributeNames {
    pub window_axes: &'static str,
    pub collapsed_axes: &'static str,
    pub operand_batch_axes: &'static str,
    pub index_batch_axes: &'static str,
    pub indexed_axes: &'static str,
}

pub struct Addressing<'a> {
    /// For each axis of the operand, where the windows start if that is not always at 0. These
    /// broadcast to `index_sizes`.
    pub starts: Vec<Option<Val<'a>>>,
    /// The axes whose start is a position in a batch, and so is always in bounds.
    batch_axes: Vec<usize>,
    /// How many windows there are along each [`Axis::Index`].
    pub index_sizes: Vec<Val<'a>>,
    /// The axes of the gather's result, or of the scatter's updates.
    pub layout: Vec<Axis>,
}

impl<'a> Addressing<'a> {
    pub fn read(node: &Node<'a>, indices: Val<'a>, names: &AttributeNames) -> Result<Self> {
        let rank = node.input(0).rank()?;
        let index_rank = indices.rank()?;
        let vector_axis = node.size("index_vector_dim")?;
        ensure!(
            vector_axis <= index_rank,
            "its indices have no axis {vector_axis}"
        );
        let indexed_axes = node.axes(names.indexed_axes, rank)?;
        let batch_axes = node.axes(names.operand_batch_axes, rank)?;
        let index_batch_axes = node.axes(names.index_batch_axes, index_rank)?;
        ensure!(
            batch_axes.len() == index_batch_axes.len()
                && !index_batch_axes.contains(&vector_axis)
                && are_distinct_axes(&[&indexed_axes[..], &batch_axes].concat(), rank),
            "its batching dimensions do not match"
        );

        let mut index_sizes = indices.sizes()?;
        if vector_axis < index_rank {
            index_sizes.remove(vector_axis);
        }
        let mut starts = vec![None; rank];
        let coordinates = coordinates(as_index(indices), vector_axis, indexed_axes.len())?;
        for (&axis, coordinate) in indexed_axes.iter().zip(coordinates) {
            starts[axis] = Some(coordinate);
        }
        for (&axis, &index_axis) in batch_axes.iter().zip(&index_batch_axes) {
            let position = index_axis - usize::from(index_axis > vector_axis);
            let members = index_sizes[position].iota();
            starts[axis] = Some(members.along_axis(position, index_sizes.len()));
        }

        let dropped_axes = [node.axes(names.collapsed_axes, rank)?, batch_axes.clone()].concat();
        let kept_axes = (0..rank).filter(|axis| !dropped_axes.contains(axis));
        let layout = layout(node, names, index_sizes.len(), kept_axes.collect())?;
        Ok(Self {
            starts,
            batch_axes,
            index_sizes,
            layout,
        })
    }

    pub fn index_axes(&self) -> Vec<Axis> {
        (0..self.index_sizes.len()).map(Axis::Index).collect()
    }

    /// The sizes of some axes, given the size of a window along each axis of the operand.
    pub fn sizes_of(&self, axes: &[Axis], window: &[Val<'a>]) -> Vec<Val<'a>> {
        let sizes = axes.iter().map(|&axis| match axis {
            Axis::Index(axis) => self.index_sizes[axis],
            Axis::Window(axis) => window[axis],
        });
        sizes.collect()
    }

    /// Moves every window into bounds, and returns for each whether it was there already.
    pub fn clamp(&mut self, x: Val<'a>, window: &[Val<'a>]) -> Val<'a> {
        let mut in_bounds = x.cx.int(1).cast(DType::Bool);
        for (axis, start) in self.starts.iter_mut().enumerate() {
            if let Some(start) = start
                && !self.batch_axes.contains(&axis)
            {
                let clamped = clamp_start(*start, x.size(axis as i32), window[axis]);
                in_bounds = bits::and(in_bounds, clamped.cast(start.dtype()).equal(*start));
                *start = clamped;
            }
        }
        in_bounds
    }

    /// The row-major position of each window's elements, among these `axes` of `x`. The starts have
    /// to be clamped. The positions have the axes that are returned with them.
    pub fn positions(&self, x: Val<'a>, axes: &[usize], window: &[Val<'a>]) -> Labelled<'a> {
        let cx = x.cx;
        let mut first_positions = Vec::new();
        let mut offsets = cx.int(0);
        let mut window_axes = Vec::new();
        for (position, &axis) in axes.iter().enumerate() {
            let later_sizes: Vec<_> = axes[position + 1..]
                .iter()
                .map(|&a| x.size(a as i32))
                .collect();
            let stride = cx.product(&later_sizes);
            first_positions.extend(self.starts[axis].map(|start| start * stride));
            if window[axis].uniform() != Some(1.0) {
                offsets = offsets.expand_dims(-1) + window[axis].iota() * stride;
                window_axes.push(Axis::Window(axis));
            }
        }
        // The constant terms come first, so that they fold.
        first_positions.sort_by_key(|term| term.constant().is_none());
        let first = first_positions
            .into_iter()
            .fold(cx.int(0), |sum, term| sum + term);
        let mut positions = self.for_each_window(first);
        for _ in &window_axes {
            positions = positions.expand_dims(-1);
        }
        Labelled {
            value: positions + offsets,
            axes: [self.index_axes(), window_axes].concat(),
        }
    }

    /// Gives a value that broadcasts to the sizes of the indices all of those sizes.
    pub fn for_each_window(&self, value: Val<'a>) -> Val<'a> {
        Operand::repeated(value, value.cx.vector(&self.index_sizes)).full()
    }
}

/// Splits the indices into one tensor for each coordinate.
fn coordinates(indices: Val, vector_axis: usize, count: usize) -> Result<Vec<Val>> {
    let has_vector_axis = vector_axis < indices.rank()?;
    let length = match has_vector_axis {
        true => indices.static_size(vector_axis as i64, "indices")?,
        false => 1,
    };
    ensure!(
        length == count,
        "its indices need {count} coordinates, not {length}"
    );
    match count {
        0 => Ok(Vec::new()),
        1 if has_vector_axis => Ok(vec![indices.squeeze(vec![vector_axis as i32])]),
        1 => Ok(vec![indices]),
        _ => indices.unstack(vector_axis as i32, count),
    }
}

fn layout(
    node: &Node,
    names: &AttributeNames,
    index_rank: usize,
    kept_axes: Vec<usize>,
) -> Result<Vec<Axis>> {
    let positions = node.axes(names.window_axes, index_rank + kept_axes.len())?;
    ensure!(
        positions.len() == kept_axes.len() && positions.is_sorted(),
        "its window dimensions do not match its operand"
    );
    let mut layout: Vec<_> = (0..index_rank).map(Axis::Index).collect();
    for (position, axis) in positions.into_iter().zip(kept_axes) {
        layout.insert(position, Axis::Window(axis));
    }
    Ok(layout)
}

/// A tensor with a name for each axis.
pub struct Labelled<'a> {
    pub value: Val<'a>,
    pub axes: Vec<Axis>,
}

impl<'a> Labelled<'a> {
    /// The tensor with its elements in the order of the `wanted` axes. Axes that only one of the two
    /// lists has are of size 1, and are left for a reshape.
    pub fn ordered_as(&self, wanted: &[Axis]) -> Val<'a> {
        let mut order = Vec::from_iter(0..self.axes.len());
        let places: Vec<_> = self
            .axes
            .iter()
            .map(|axis| wanted.iter().position(|a| a == axis))
            .collect();
        if places.iter().flatten().is_sorted() {
            return self.value;
        }
        order.sort_by_key(|&axis| places[axis]);
        self.value.transpose(&order)
    }
}

/// Indices in a type that GATHER takes, and that holds all of their values.
pub fn as_index(indices: Val) -> Val {
    match indices.dtype() {
        DType::U32 | DType::U64 => indices.cast(DType::I64),
        _ => indices.to_i32_or_i64(),
    }
}

/// Whether two sizes are known to be equal, even if they are dynamic.
pub fn is_same_size<'a>(a: Val<'a>, b: Val<'a>) -> bool {
    a.id == b.id || (a - b).uniform() == Some(0.0)
}
