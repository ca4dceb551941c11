//! Reads elements by their indices.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use crate::builder::Result;
use crate::builder::expr::Val;

/// Negative numbers count from the end: of the input for `axis`, of the indices for `batch_dims`.
#[derive(Clone, Copy, Debug, Default)]
pub struct GatherSpec {
    /// Defaults to the first axis after the batch axes.
    pub axis: Option<i64>,
    /// How many leading axes the input and the indices share.
    pub batch_dims: i32,
}

pub fn gather<'a>(x: Val<'a>, indices: Val<'a>, spec: GatherSpec) -> Result<Val<'a>> {
    let mut batch_dims = spec.batch_dims;
    if batch_dims < 0 {
        batch_dims = indices.axis(batch_dims.into())? as i32;
    }
    let axis = match spec.axis {
        Some(axis) if axis < 0 && x.shape().rank().is_some() => x.axis(axis)? as i32,
        Some(axis) => axis as i32,
        None => batch_dims,
    };
    let indices = indices.to_i32_or_i64();
    let op = Op::Gather { axis, batch_dims };
    if x.dtype() == DType::String && x.shape().rank() != Some(1) {
        // LiteRT gathers strings only from a vector.
        let strings = x.flatten();
        let positions = flat_positions(x).binary(op, indices);
        return Ok(strings.gather(positions, 0));
    }
    Ok(x.binary(op, indices))
}

/// Each element's position in row-major order.
pub fn flat_positions(x: Val) -> Val {
    x.element_count().iota().reshape_like(x)
}

/// What an index outside its tensor does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutOfBounds {
    /// It is an error in the source model, so the kernel may do as it likes.
    Error,
    /// A gather gives zeros for it, and a scatter skips it.
    Ignore,
}

/// The last axis of `indices` holds coordinates in the leading axes of `x`.
pub fn gather_nd<'a>(x: Val<'a>, indices: Val<'a>, policy: OutOfBounds) -> Result<Val<'a>> {
    let shape = x.shape_vector();
    if policy == OutOfBounds::Error {
        return Ok(x.binary(Op::GatherNd, indices));
    }
    let checked = CheckedIndices::new(indices, shape)?;
    checked.mask(x.binary(Op::GatherNd, checked.clamped))
}

/// Splits `x` into `count` tensors. `parts` says which of them each slice goes to.
pub fn partition<'a>(x: Val<'a>, parts: Val<'a>, count: usize) -> Result<Vec<Val<'a>>> {
    ensure!(
        count <= MAX_UNROLLED_STEPS,
        "{count} partitions are too many"
    );
    let mut results = Vec::new();
    for part in 0..count {
        let coordinates = parts.equal(part).unary(Op::Where);
        results.push(x.binary(Op::GatherNd, coordinates));
    }
    Ok(results)
}

/// Coordinates that may be out of bounds, which LiteRT would refuse or wrap into another row.
pub(super) struct CheckedIndices<'a> {
    /// The nearest coordinates inside the tensor, as int32.
    pub clamped: Val<'a>,
    /// Whether they were inside. This lacks the last axis of the coordinates.
    pub in_bounds: Val<'a>,
}

impl<'a> CheckedIndices<'a> {
    pub fn new(coordinates: Val<'a>, shape: Val<'a>) -> Result<Self> {
        // An int64 index is compared before its cast to int32, which could bring it into range.
        let coordinates = coordinates.to_i32_or_i64();
        let last_indices = shape.narrow(0, 0, coordinates.size(-1))? - 1;
        let clamped = coordinates.clamp(0, last_indices.cast(coordinates.dtype()));
        let was_moved = clamped.not_equal(coordinates).to_i32();
        let moved_count = was_moved.reduce(Reduce::Sum, &[coordinates.axis(-1)?]);
        Ok(Self {
            clamped: clamped.to_i32(),
            in_bounds: moved_count.equal(0),
        })
    }

    /// Replaces the slices whose coordinates are out of bounds by zeros.
    pub fn mask(&self, slices: Val<'a>) -> Result<Val<'a>> {
        let mut mask = self.in_bounds;
        for _ in self.in_bounds.rank()?..slices.rank()? {
            mask = mask.expand_dims(-1);
        }
        Ok(slices.when(mask, 0))
    }
}
