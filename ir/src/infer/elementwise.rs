//! Result types of operators that work element by element.

use std::cmp::Ordering;

use super::args::Args;
use super::dims::{agree, agree_shapes};
use crate::op::FakeQuantParams;
use crate::shape::resolve_axis;
use crate::{DType, Dim, Result, Shape, Type, ensure};

/// The shape of the first operand, with another element type.
pub fn converted(args: &Args, dtype: DType) -> Type {
    Type::new(dtype, args.shape(0).clone())
}

/// Two operands of one element type are broadcast, and give elements of `dtype`.
pub fn broadcast(args: &Args, dtype: DType) -> Result<Type> {
    args.expect(1, args.dtype(0))?;
    let shape = args.shape(0).broadcast(args.shape(1))?;
    Ok(Type::new(dtype, shape))
}

pub fn prelu(args: &Args) -> Result<Type> {
    // The 16-bit kernel has 8-bit slopes.
    if args.dtype(0) == DType::I16 && args.dtype(1) == DType::I8 {
        let shape = args.shape(0).broadcast(args.shape(1))?;
        return Ok(Type::new(DType::I16, shape));
    }
    broadcast(args, args.dtype(0))
}

pub fn select(args: &Args) -> Result<Type> {
    args.expect(0, DType::Bool)?;
    args.expect(2, args.dtype(1))?;
    let shape = agree_shapes(args.shape(1), args.shape(2))?;
    match (args.dims(0), shape.dims()) {
        // A vector of conditions picks whole rows.
        (Some(&[conditions]), Some(&[rows, ..])) => {
            agree("the rows of the condition and the values", conditions, rows)?;
        }
        (Some([_, ..]), Some(dims)) => args.expect_shape(0, dims)?,
        _ => {}
    }
    Ok(args.result_like(1, shape))
}

pub fn select_v2(args: &Args) -> Result<Type> {
    args.expect(0, DType::Bool)?;
    args.expect(2, args.dtype(1))?;
    let shape = args.shape(0).broadcast(args.shape(1))?;
    let shape = shape.broadcast(args.shape(2))?;
    Ok(args.result_like(1, shape))
}

/// A cast to a narrower type adds a last axis for the parts, and one to a wider type removes it.
pub fn bitcast(args: &Args, to: DType) -> Result<Type> {
    let from = args.dtype(0);
    ensure!(
        from != DType::String && to != DType::String,
        "strings cannot be bit-cast"
    );
    let Some(dims) = args.dims(0) else {
        return Ok(Type::new(to, Shape::UNRANKED));
    };
    let mut dims = dims.to_vec();
    match from.size().cmp(&to.size()) {
        Ordering::Greater => dims.push(Dim::Known(from.size() / to.size())),
        Ordering::Less => {
            let parts = to.size() / from.size();
            let last = dims.pop();
            ensure!(
                last.is_some_and(|last| last.unify(Dim::Known(parts)).is_some()),
                "casting the bits of {from} to {to} needs a last axis of size {parts}"
            );
        }
        Ordering::Equal => {}
    }
    Ok(Type::new(to, dims))
}

pub fn fake_quant(args: &Args, params: &FakeQuantParams) -> Result<Type> {
    args.expect(0, DType::F32)?;
    let channels = match (params.axis, args.dims(0)) {
        (None, _) => match params.block_size {
            Some(size) => {
                let count = args.shape(0).elements();
                let blocks = count.filter(|&count| size > 0 && count.is_multiple_of(size));
                Dim::Known(blocks.map_or(0, |count| count / size))
            }
            None => Dim::Known(1),
        },
        (Some(axis), Some(dims)) => dims[resolve_axis(axis as i64, dims.len())?],
        (Some(_), None) => Dim::DYNAMIC,
    };
    let ranges = params.scales.len();
    agree(
        "the numbers of channels and of ranges",
        channels,
        ranges.into(),
    )?;
    ensure!(
        params.zero_points.len() == ranges,
        "each scale needs a zero point"
    );
    Ok(args.type_of(0))
}
