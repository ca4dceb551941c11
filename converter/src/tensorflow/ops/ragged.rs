//! Operators on ragged tensors, which TensorFlow passes as their splits and flat values.

use tflc_ir::{DType, ensure};

use super::lowering::{Lowering, many, one};
use super::node::Node;
use super::segments::count_values;
use super::sparse::results;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::ragged::{self, Ragged};
use crate::builder::ops::segment::Rows;
use crate::builder::ops::sparse::{Sparse, fill_empty_rows};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    one(
        "RaggedTensorToTensor",
        "Arithmetic on the splits, and one GATHER of the values",
        to_dense,
    ),
    many("RaggedTensorToSparse", "CUMSUM and GATHER", |node| {
        let x = read_ragged(&node.all_inputs())?;
        node.ignore(&["RAGGED_RANK"]);
        Ok(results(ragged::to_sparse(&x)?))
    }),
    many("RaggedGather", "CUMSUM and GATHER", gather),
    many("RaggedRange", "CUMSUM, RANGE and GATHER", |node| {
        let [starts, limits, steps] = node.inputs();
        Ok(splits_and_values(
            node,
            ragged::range(starts, limits, steps)?,
        ))
    }),
    many("RaggedFillEmptyRows", "As SparseFillEmptyRows", fill_rows),
    one("RaggedBincount", "UNSORTED_SEGMENT_SUM", |node| {
        let [splits, values, bins, weights] = node.inputs();
        let rows = Rows {
            ids: ragged::row_ids(splits.to_i32(), values.size(0))?,
            count: splits.size(0) - 1,
        };
        count_values(node, [values, bins, weights], Some(rows))
    }),
];

/// The operands are the splits of each level, and then the values.
fn read_ragged<'a>(operands: &[Val<'a>]) -> Result<Ragged<'a>> {
    let Some((&values, splits)) = operands.split_last() else {
        return Err(Refusal::Invalid("it has no values".into()));
    };
    let splits = splits.iter().map(|level| level.to_i32()).collect();
    Ok(Ragged { splits, values })
}

fn splits_and_values<'a>(node: Node<'a>, x: Ragged<'a>) -> Vec<Val<'a>> {
    let dtype = node.attr("Tsplits", DType::I64);
    let splits = x.splits.iter().map(|level| level.cast(dtype));
    splits.chain([x.values]).collect()
}

fn gather(node: Node) -> Result<Vec<Val>> {
    // Both follow from the operands.
    node.ignore(&["PARAMS_RAGGED_RANK", "OUTPUT_RAGGED_RANK"]);
    let mut operands = node.all_inputs();
    let indices = operands.pop().unwrap_or_else(|| node.input(0));
    let rows = ragged::gather_rows(&read_ragged(&operands)?, indices)?;
    Ok(splits_and_values(node, rows))
}

fn to_dense(node: Node) -> Result<Val> {
    let [shape, values, default] = node.inputs();
    let splits = read_partitions(node)?;
    // A scalar shape leaves every size open.
    let mut sizes = vec![node.cx.int(-1); splits.len() + 1];
    if shape.rank()? > 0 {
        for (axis, size) in (0..).zip(&mut sizes) {
            *size = shape.to_i32().element(axis);
        }
    }
    ragged::to_dense(&Ragged { splits, values }, &sizes, default)
}

/// The splits of each level, from whichever form the node has them in.
fn read_partitions(node: Node) -> Result<Vec<Val>> {
    const FIRST_OPERAND: usize = 3;
    node.ignore(&["num_row_partition_tensors"]);
    let kinds: Vec<&str> = node.required("row_partition_types")?;
    let mut levels = Vec::new();
    let mut row_count = None;
    for (index, kind) in kinds.into_iter().enumerate() {
        let partition = node.input(FIRST_OPERAND + index).to_i32();
        match (kind, row_count) {
            ("FIRST_DIM_SIZE", None) => row_count = Some(partition.reshape(&[])),
            ("ROW_SPLITS", _) => {
                levels.push(partition);
                row_count = Some(partition.element(-1));
            }
            ("VALUE_ROWIDS", Some(count)) => {
                levels.push(ragged::splits_from_row_ids(partition, count));
                row_count = Some(partition.size(0));
            }
            _ => {
                let cause = format!("its partition {index} is of the kind {kind:?}");
                return Err(Refusal::Invalid(cause));
            }
        }
    }
    ensure!(!levels.is_empty(), "it has no partition");
    Ok(levels)
}

fn fill_rows(node: Node) -> Result<Vec<Val>> {
    let [rows, values, row_count, default] = node.inputs();
    let x = Sparse {
        indices: rows.expand_dims(1),
        values,
        shape: row_count.expand_dims(0),
    };
    let filled = fill_empty_rows(x, default)?;
    let rows = filled.indices.flatten();
    Ok(vec![
        rows,
        filled.values,
        filled.was_empty,
        filled.new_positions,
    ])
}
