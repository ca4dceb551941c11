//! Scatters in their general form.
//!
//! As in XLA, a window that does not fit into the operand is skipped as a whole.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, ensure};

use super::Lower::Many;
use super::addressing::{Addressing, AttributeNames, Axis, Labelled, is_same_size};
use super::body::Body;
use super::movement::{read_window, write_window};
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::logic::select;
use crate::builder::ops::scatter::{extreme_rows, overwrite_rows};
use crate::builder::ops::segment::{segment_reduce, segment_sizes};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[row("scatter", Many(scatter))];

const NAMES: AttributeNames = AttributeNames {
    window_axes: "update_window_dims",
    collapsed_axes: "inserted_window_dims",
    operand_batch_axes: "input_batching_dims",
    index_batch_axes: "scatter_indices_batching_dims",
    indexed_axes: "scatter_dims_to_operand_dims",
};

/// A scatter of one or more tensors, which all have the same indices.
struct Scatter<'n, 'a> {
    node: &'n Node<'a>,
    /// Takes the old elements and then the updates, and gives the new elements.
    body: Body<'a>,
    inputs: &'n [Val<'a>],
    updates: &'n [Val<'a>],
    addressing: Addressing<'a>,
    /// The size of a window along each axis of an input.
    window: Vec<Val<'a>>,
    /// Whether each window fits.
    in_bounds: Val<'a>,
}

fn scatter<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let operands = node.all_inputs();
    let count = operands.len() / 2;
    ensure!(
        count > 0 && operands.len() % 2 == 1,
        "it needs an update for each input"
    );
    let inputs = &operands[..count];
    let updates = &operands[count + 1..];
    let mut addressing = Addressing::read(node, operands[count], &NAMES)?;
    ensure!(
        updates[0].rank()? == addressing.layout.len(),
        "its updates do not match its dimension numbers"
    );
    let mut window = vec![node.cx.int(1); addressing.starts.len()];
    for (position, &axis) in addressing.layout.iter().enumerate() {
        if let Axis::Window(axis) = axis {
            window[axis] = updates[0].size(position as i32);
        }
    }
    let scatter = Scatter {
        node,
        body: Body::of(node)?,
        inputs,
        updates,
        in_bounds: addressing.clamp(inputs[0], &window),
        addressing,
        window,
    };
    match node.cx.product(&scatter.addressing.index_sizes).uniform() {
        Some(0.0) => Ok(inputs.to_vec()),
        Some(1.0) => scatter.one_window(),
        _ => scatter.by_rows(),
    }
}

impl<'a> Scatter<'_, 'a> {
    /// `x.at[i].set(y)` needs no more than DYNAMIC_UPDATE_SLICE, which TFLite Micro has too.
    fn one_window(&self) -> Result<Vec<Val<'a>>> {
        let cx = self.node.cx;
        let mut starts = Vec::new();
        for start in &self.addressing.starts {
            starts.push(start.map_or(cx.int(0), |start| start.reshape(&[])));
        }
        let mut old = Vec::new();
        for &x in self.inputs {
            old.push(read_window(x, &starts, &self.window)?);
        }
        let updates: Vec<_> = self
            .updates
            .iter()
            .map(|u| u.reshape_to(&self.window))
            .collect();
        let new = self.body.combine(&old, &updates)?;

        let in_bounds = self.in_bounds.reshape(&[]);
        let mut results = Vec::new();
        for (index, &x) in self.inputs.iter().enumerate() {
            results.push(write_window(
                x,
                select(in_bounds, new[index], old[index]),
                &starts,
            ));
        }
        Ok(results)
    }

    fn by_rows(&self) -> Result<Vec<Val<'a>>> {
        let cx = self.node.cx;
        let first = self.inputs[0];
        // A row is made of the axes that every window covers as a whole.
        let (addressed, whole): (Vec<_>, Vec<_>) = (0..self.window.len()).partition(|&axis| {
            let is_covered = is_same_size(self.window[axis], first.size(axis as i32));
            self.addressing.starts[axis].is_some() || !is_covered
        });
        let order = [&addressed[..], &whole].concat();
        let sizes: Vec<_> = order.iter().map(|&axis| first.size(axis as i32)).collect();
        let row_count = cx.product(&sizes[..addressed.len()]);
        let row_length = cx.product(&sizes[addressed.len()..]);

        let positions = self.addressing.positions(first, &addressed, &self.window);
        let targets = self.targets(&positions);
        let mut update_axes = positions.axes;
        update_axes.extend(whole.into_iter().map(Axis::Window));
        let mut rows = Vec::new();
        let mut updates = Vec::new();
        for (&x, &value) in self.inputs.iter().zip(self.updates) {
            rows.push(x.transpose(&order).reshape_to(&[row_count, row_length]));
            let axes = self.addressing.layout.clone();
            let ordered = Labelled { value, axes }.ordered_as(&update_axes);
            updates.push(ordered.reshape_to(&[targets.size(0), row_length]));
        }

        let mut inverse = Vec::from_iter(0..order.len());
        inverse.sort_by_key(|&position| order[position]);
        let written = self.write_rows(&rows, targets, &updates)?.into_iter();
        Ok(written
            .map(|rows| rows.reshape_to(&sizes).transpose(&inverse))
            .collect())
    }

    /// The row that each update goes to, as a vector. The segment reductions skip the row -1.
    fn targets(&self, positions: &Labelled<'a>) -> Val<'a> {
        let mut in_bounds = self.addressing.for_each_window(self.in_bounds);
        for _ in self.addressing.index_sizes.len()..positions.axes.len() {
            in_bounds = in_bounds.expand_dims(-1);
        }
        select(in_bounds, positions.value, self.node.cx.int(-1)).flatten()
    }

    fn write_rows(
        &self,
        rows: &[Val<'a>],
        targets: Val<'a>,
        updates: &[Val<'a>],
    ) -> Result<Vec<Val<'a>>> {
        if let ([rows], [updates]) = (rows, updates)
            && let Some(written) = self.write_by_segments(*rows, targets, *updates)
        {
            return Ok(vec![written]);
        }
        let keeps_updates = (0..rows.len()).all(|i| self.body.is_argument(i, rows.len() + i));
        let mut new = updates.to_vec();
        if !keeps_updates {
            if !self.node.flag("unique_indices", false)? {
                return Err(Refusal::unsupported(
                    "applies a function of its own at indices that may repeat",
                    "pass unique_indices=True if they cannot, or use set, add, multiply, min or max",
                ));
            }
            let old: Vec<_> = rows
                .iter()
                .map(|rows| rows.gather(targets.max(0), 0))
                .collect();
            new = self.body.combine(&old, updates)?;
        }
        let pairs = rows.iter().zip(new);
        Ok(pairs
            .map(|(&rows, new)| overwrite_rows(rows, targets, new))
            .collect())
    }

    /// Combines the updates of each row, if the region is one that a segment reduction computes.
    fn write_by_segments(
        &self,
        rows: Val<'a>,
        targets: Val<'a>,
        updates: Val<'a>,
    ) -> Option<Val<'a>> {
        let count = rows.size(0);
        if self.body.formula(0) == "subtract($0,$1)" {
            return Some(rows - segment_reduce(Reduce::Sum, updates, targets, count));
        }
        Some(match self.body.reduction(rows.dtype())? {
            Reduce::Sum => rows + segment_reduce(Reduce::Sum, updates, targets, count),
            Reduce::Prod => rows * segment_reduce(Reduce::Prod, updates, targets, count),
            kind @ (Reduce::Any | Reduce::All) => {
                let kind = if kind == Reduce::Any {
                    Reduce::Max
                } else {
                    Reduce::Min
                };
                extreme_rows(kind, rows.to_i32(), targets, updates.to_i32()).cast(DType::Bool)
            }
            // The kernel starts from the largest finite float, but `segment_max` from infinity.
            kind if rows.uniform().is_some_and(f64::is_infinite) => {
                let is_written = segment_sizes(targets, count).greater(0).expand_dims(1);
                extreme_rows(kind, rows, targets, updates).when(is_written, rows)
            }
            kind => extreme_rows(kind, rows, targets, updates),
        })
    }
}
