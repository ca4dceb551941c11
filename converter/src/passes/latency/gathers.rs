//! Writes MIRROR_PAD, and a STRIDED_SLICE that XNNPACK declines, as a GATHER along each axis.
//!
//! LiteRT's kernels for the first two work out an index for every element. GATHER copies all that
//! lies behind its axis at once.

use tflc_ir::contract::{Site, xnnpack};
use tflc_ir::op::{SliceAxis, SliceMasks};
use tflc_ir::{Dim, Graph, Node, Op};
use tflc_quant::costs;

use super::filters::add_part;
use super::{Bar, Change};
use crate::passes::edit::{find_nodes, ints};

/// A longer list of indices would cost more bytes than any saving is worth.
const MAX_INDICES: usize = 1 << 16;

/// The positions that a node takes along one axis.
struct Selection {
    axis: usize,
    indices: Vec<usize>,
}

pub fn replace_slow_copies(graph: &mut Graph, bar: Bar) {
    let copies = find_nodes(graph, |site| {
        let is_real = site.data().dtype.is_float() || site.data().quant.is_some();
        let is_slow = matches!(site.op(), Op::MirrorPad { .. } | Op::StridedSlice(_));
        is_real && is_slow && xnnpack::refusal(site).is_some()
    });
    for id in copies {
        let node = graph.node(id).clone();
        let site = Site { graph, node: &node };
        let selections = match &node.op {
            Op::MirrorPad { symmetric } => of_mirror_pad(site, *symmetric),
            Op::StridedSlice(masks) => of_slice(site, masks),
            _ => None,
        };
        if let Some(selections) = selections
            && let Some(change) = change(site, &selections)
            && bar.is_cleared_by(change)
        {
            replace(graph, &node, &selections);
        }
    }
}

fn of_mirror_pad(site: Site, symmetric: bool) -> Option<Vec<Selection>> {
    let mut selections = Vec::new();
    for (axis, &[before, after]) in site.ints(1)?.as_chunks().0.iter().enumerate() {
        if before == 0 && after == 0 {
            continue;
        }
        let size = short_size(site, axis)?;
        let before = usize::try_from(before).ok()?;
        let after = usize::try_from(after).ok()?;
        let edge = usize::from(!symmetric);
        let mut indices: Vec<usize> = (edge..edge + before).rev().collect();
        indices.extend(0..size);
        indices.extend((size.checked_sub(edge + after)?..size - edge).rev());
        selections.push(Selection { axis, indices });
    }
    Some(selections)
}

fn of_slice(site: Site, masks: &SliceMasks) -> Option<Vec<Selection>> {
    let begins = site.ints(1)?;
    let ends = site.ints(2)?;
    let strides = site.ints(3)?;
    let axes = masks.axes(begins.len(), site.data().shape.rank()?).ok()?;
    let mut selections = Vec::new();
    for (axis, kind) in axes.into_iter().enumerate() {
        let element = match kind {
            SliceAxis::Whole => continue,
            SliceAxis::Range(element) => element,
            SliceAxis::New | SliceAxis::Index(_) => return None,
        };
        let stride = strides[element];
        if stride == 1 && masks.open_ends(element) == [true; 2] {
            continue;
        }
        let size = short_size(site, axis)?;
        let bounds = [begins[element], ends[element], stride];
        let (start, length) = masks.range(element, size, bounds).ok()?;
        if stride != 1 || length != size {
            let positions = (0..length as i64).map(|step| start as i64 + step * stride);
            let indices = positions.map(|position| position as usize).collect();
            selections.push(Selection { axis, indices });
        }
    }
    Some(selections)
}

fn short_size(site: Site, axis: usize) -> Option<usize> {
    let size = site.data().shape.size(axis as i64)?;
    (size <= MAX_INDICES).then_some(size)
}

fn change(site: Site, selections: &[Selection]) -> Option<Change> {
    let shape = &site.data().shape;
    let mut elements = costs::elements(site.graph, site.node.inputs[0]);
    let mut change = Change {
        time_before: costs::of_builtin(site),
        time_after: 0.0,
        added_bytes: 0,
    };
    for Selection { axis, indices } in selections {
        let dims = &shape.dims()?[*axis..];
        elements *= indices.len() as f64 / dims[0].known()?.max(1) as f64;
        let behind = dims[1..].iter().map(|dim| dim.known().unwrap_or(1) as f64);
        change.time_after += costs::of_gather(elements, behind.product(), site.data().dtype);
        change.added_bytes += size_of::<i32>() * indices.len();
    }
    Some(change)
}

fn replace(graph: &mut Graph, node: &Node, selections: &[Selection]) -> Option<()> {
    let (last, earlier) = selections.split_last()?;
    let mut value = node.inputs[0];
    for selection in earlier {
        let mut dims = graph.shape(value).dims()?.to_vec();
        dims[selection.axis] = Dim::Known(selection.indices.len());
        let ty = graph.ty(value).with_shape(dims.into());
        let indices = ints(graph, selection.indices.iter().copied());
        value = add_part(graph, node, selection.gather(), &[value, indices], ty);
    }
    let indices = ints(graph, last.indices.iter().copied());
    graph.set_op(node.id, last.gather());
    graph.set_inputs(node.id, &[value, indices]);
    Some(())
}

impl Selection {
    fn gather(&self) -> Op {
        Op::Gather {
            axis: self.axis as i32,
            batch_dims: 0,
        }
    }
}
