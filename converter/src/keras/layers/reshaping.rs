//! The layers that reshape, pad, crop and repeat.

use tflc_ir::ensure;

use super::convolution::spatial_rank;
use super::images::{Method, resize};
use super::pooling::spatial_axes;
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::movement::tile;
use crate::builder::ops::resize::{Coordinates, Interpolation};
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one("Flatten", flatten),
    one("Reshape", reshape),
    one("Permute", |call| {
        let order = [vec![0], call.required("dims")?].concat();
        Ok(call.input().transpose(&order))
    }),
    one("RepeatVector", |call| {
        let repeats = call.cx.sizes(&[1, call.positive("n")?, 1]);
        Ok(tile(call.input().expand_dims(1), repeats))
    }),
    one("ZeroPadding1D ZeroPadding2D ZeroPadding3D", zero_padding),
    one("Cropping1D Cropping2D Cropping3D", cropping),
    one("UpSampling1D UpSampling2D UpSampling3D", up_sampling),
];

/// Channels come last in the result for either format, so that weights serve both.
fn flatten(call: Call) -> Result<Val> {
    let rank = call.input().rank()?;
    let x = call.layout().to_channels_last(call.input(), rank);
    if rank < 2 {
        return Ok(x.reshape(&[-1, 1]));
    }
    x.flatten_last(rank - 1)
}

fn reshape(call: Call) -> Result<Val> {
    let x = call.input();
    let target: Vec<i32> = call.required("target_shape")?;
    let mut sizes: Vec<Val> = target.iter().map(|&size| call.cx.int(size)).collect();
    if let Some(position) = target.iter().position(|&size| size < 0) {
        // RESHAPE's own -1 is left for a dynamic batch.
        sizes.remove(position);
        let sample = call.cx.product(x.sizes()?.get(1..).unwrap_or_default());
        let rest = sample / call.cx.product(&sizes);
        sizes.insert(position, rest);
    }
    sizes.insert(0, x.size(0));
    Ok(x.reshape_to(&sizes))
}

/// A number, a number for each axis, or a pair for each axis. With one axis, the list is the pair.
fn margins<'a>(call: Call<'a>, key: &str, rank: usize) -> Result<Vec<Margin<Val<'a>>>> {
    let mut pairs: Vec<Vec<usize>> = call.required(key)?;
    if rank == 1 {
        pairs = vec![pairs.concat()];
    } else if pairs.len() == 1 {
        pairs = vec![pairs.concat(); rank];
    }
    ensure!(
        pairs.len() == rank && pairs.iter().all(|pair| (1..=2).contains(&pair.len())),
        "its `{key}` does not fit {rank} spatial axes"
    );
    let margins = pairs.iter().map(|pair| Margin {
        before: call.cx.size(pair[0]),
        after: call.cx.size(pair[pair.len() - 1]),
    });
    Ok(margins.collect())
}

fn zero_padding(call: Call) -> Result<Val> {
    let x = call.input();
    let axes = spatial_axes(x, call.layout())?;
    x.pad_axes(axes[0], &margins(call, "padding", axes.len())?, 0)
}

fn cropping(call: Call) -> Result<Val> {
    let x = call.input();
    let axes = spatial_axes(x, call.layout())?;
    let mut begin = vec![call.cx.int(0); x.rank()?];
    let mut sizes = vec![call.cx.int(-1); x.rank()?];
    for (margin, &axis) in margins(call, "cropping", axes.len())?.iter().zip(&axes) {
        begin[axis] = margin.before;
        sizes[axis] = (x.size(axis as i32) - margin.before - margin.after).max(0);
    }
    Ok(x.slice(call.cx.vector(&begin), call.cx.vector(&sizes)))
}

fn up_sampling(call: Call) -> Result<Val> {
    let cx = call.cx;
    let rank = spatial_rank(call.input())?;
    let factors = call.spatial("size", rank)?;
    let mut x = call.layout().to_channels_last(call.input(), rank + 2);
    let mut method = Method::named(call.get("interpolation", "nearest"), false)?;
    if call.release.is_stand_alone && call.json("interpolation") == "bilinear" {
        // Stand-alone Keras calls TensorFlow 1's resize, which has no half-pixel centres.
        method = Method::plain(Interpolation::Bilinear, Coordinates::Asymmetric);
    }
    if rank == 1 {
        let size = cx.vector(&[cx.int(1), x.size(1) * factors[0]]);
        x = resize(x.expand_dims(1), size, method)?.squeeze(vec![1]);
    } else if rank == 2 {
        let size = cx.vector(&[x.size(1) * factors[0], x.size(2) * factors[1]]);
        x = resize(x, size, method)?;
    } else {
        for (axis, factor) in (1..).zip(factors) {
            x = repeat(x, axis, factor);
        }
    }
    Ok(call.layout().restore(x, rank + 2))
}

/// Repeats each element of an axis `count` times.
pub fn repeat(x: Val, axis: i32, count: usize) -> Val {
    if count == 1 {
        return x;
    }
    let positions = (x.size(axis) * count).iota();
    x.gather(positions / count.max(1), axis)
}

/// Cuts off the end of an axis, or pads it with `fill`.
pub fn with_length(x: Val, axis: usize, length: usize, fill: i32) -> Result<Val> {
    let missing = (x.cx.size(length) - x.size(axis as i32)).max(0);
    x.pad_axis(axis, x.cx.int(0), missing, fill)?
        .narrow(axis, 0, length)
}
