//! Segment reductions and histograms.

use tflc_ir::op::Reduce;

use super::lowering::{Lowering, one};
use super::node::Node;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::segment::{self, BincountSpec, Combiner, Rows};

pub const TABLE: &[Lowering] = &[
    one("UnsortedSegmentSum", "UNSORTED_SEGMENT_SUM", |node| {
        unsorted(node, Reduce::Sum)
    }),
    one("UnsortedSegmentProd", "UNSORTED_SEGMENT_PROD", |node| {
        unsorted(node, Reduce::Prod)
    }),
    one("UnsortedSegmentMax", "UNSORTED_SEGMENT_MAX", |node| {
        unsorted(node, Reduce::Max)
    }),
    one("UnsortedSegmentMin", "UNSORTED_SEGMENT_MIN", |node| {
        unsorted(node, Reduce::Min)
    }),
    one(
        "SegmentSum",
        "The unsorted form, because SEGMENT_SUM refuses ids with gaps",
        |node| sorted(node, Reduce::Sum),
    ),
    one("SegmentMean", "As SegmentSum", |node| {
        sorted(node, Reduce::Mean)
    }),
    one("SegmentProd", "As SegmentSum", |node| {
        sorted(node, Reduce::Prod)
    }),
    one("SegmentMax", "As SegmentSum", |node| {
        sorted(node, Reduce::Max)
    }),
    one("SegmentMin", "As SegmentSum", |node| {
        sorted(node, Reduce::Min)
    }),
    one(
        "SparseSegmentSum SparseSegmentSumWithNumSegments",
        "GATHER, then as SegmentSum",
        |node| sparse(node, Combiner::Sum),
    ),
    one(
        "SparseSegmentMean SparseSegmentMeanWithNumSegments",
        "As SparseSegmentSum",
        |node| sparse(node, Combiner::Mean),
    ),
    one(
        "SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments",
        "As SparseSegmentSum",
        |node| sparse(node, Combiner::SqrtN),
    ),
    one("Bincount DenseBincount", "UNSORTED_SEGMENT_SUM", bincount),
];

fn unsorted(node: Node, kind: Reduce) -> Result<Val> {
    let [data, ids, count] = node.inputs();
    Ok(segment::segment_reduce(
        kind,
        data,
        ids.to_i32(),
        count.to_i32(),
    ))
}

fn sorted(node: Node, kind: Reduce) -> Result<Val> {
    let [data, ids] = node.inputs();
    segment::sorted_segment_reduce(kind, data, ids)
}

fn sparse(node: Node, combiner: Combiner) -> Result<Val> {
    let [table, rows, ids] = node.inputs();
    segment::embedding_bag(table, rows, ids, node.optional_input(3), combiner)
}

fn bincount(node: Node) -> Result<Val> {
    let values = node.input(0);
    let mut rows = None;
    if node.op == "DenseBincount" && values.rank()? == 2 {
        rows = Some(Rows {
            ids: values.indices_along(0)?,
            count: values.size(0),
        });
    }
    count_values(node, node.inputs(), rows)
}

/// Makes a histogram of the `operands`, which are the values, the number of bins and the weights.
pub fn count_values<'a>(
    node: Node<'a>,
    operands: [Val<'a>; 3],
    rows: Option<Rows<'a>>,
) -> Result<Val<'a>> {
    let [values, bins, weights] = operands;
    let binary = node.attr("binary_output", false);
    segment::bincount(values, bins, weights, BincountSpec { rows, binary })
}
