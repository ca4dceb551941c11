//! Local, global and adaptive pooling.

use tflc_ir::ensure;
use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::Reduce;

use super::convolution::{Geometry, spatial_rank, widened};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::pooling::{PoolKind, PoolSpec, pool_2d, pool_3d};
use crate::builder::ops::window::Layout;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one(
        "MaxPooling1D MaxPooling2D MaxPooling3D ops.MaxPool tf.max_pool tf.max_pool2d tf.MaxPool",
        |call| local(call, PoolKind::Max),
    )
    .takes("x|inputs pool_size|ksize"),
    one(
        "AveragePooling1D AveragePooling2D AveragePooling3D ops.AveragePool tf.avg_pool \
         tf.avg_pool2d tf.AvgPool",
        |call| local(call, PoolKind::Average),
    )
    .takes("x|inputs pool_size|ksize"),
    one(
        "GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D",
        |call| global(call, Reduce::Max, call.floats()),
    ),
    one("GlobalAveragePooling2D GlobalAveragePooling3D", |call| {
        global(call, Reduce::Mean, call.floats())
    }),
    one("GlobalAveragePooling1D", masked_average).takes("x|inputs mask"),
    one(
        "AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D ops.AdaptiveMaxPool",
        |call| adaptive(call, Reduce::Max),
    ),
    one(
        "AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D \
         ops.AdaptiveAveragePool",
        |call| adaptive(call, Reduce::Mean),
    ),
];

fn local(call: Call, kind: PoolKind) -> Result<Val> {
    let rank = spatial_rank(call.input())?;
    let x = call.layout().to_channels_last(call.floats(), rank + 2);
    let kernel = call.spatial("pool_size", rank)?;
    let mut geometry = Geometry::read(call, rank)?;
    if call.json("strides").is_null() {
        geometry.strides.clone_from(&kernel);
    }
    geometry.ensure_padding_is_tensorflows(call, &kernel)?;
    let y = match rank {
        1 => pool_2d(x.expand_dims(1), kind, &spec(&kernel, &geometry))?.squeeze(vec![1]),
        2 => pool_2d(x, kind, &spec(&kernel, &geometry))?,
        _ => pool_3d(x, kind, &spec(&kernel, &geometry))?,
    };
    Ok(call.layout().restore(y, rank + 2))
}

fn spec<const N: usize>(kernel: &[usize], geometry: &Geometry) -> PoolSpec<N> {
    PoolSpec {
        layout: Layout::ChannelsLast,
        kernel: widened(kernel),
        window: geometry.window(),
    }
}

pub fn spatial_axes(x: Val, layout: Layout) -> Result<Vec<usize>> {
    let first = if layout == Layout::ChannelsLast { 1 } else { 2 };
    Ok((first..first + spatial_rank(x)?).collect())
}

fn global<'a>(call: Call<'a>, kind: Reduce, x: Val<'a>) -> Result<Val<'a>> {
    let axes = spatial_axes(x, call.layout())?;
    Ok(x.reduce_with(kind, &axes, call.get("keepdims", false)))
}

/// The mean of the steps that are no padding.
fn masked_average(call: Call) -> Result<Val> {
    let x = call.floats();
    let Some(mask) = call.boolean_mask(0) else {
        return global(call, Reduce::Mean, x);
    };
    let weights = mask
        .to_f32()
        .expand_dims(call.layout().channel_axis(x)? as i32);
    Ok(global(call, Reduce::Sum, x * weights)? / global(call, Reduce::Sum, weights)?)
}

/// Result `i` of `n` pools the elements from `floor(i * size / n)` to `ceil((i + 1) * size / n)`.
fn adaptive(call: Call, kind: Reduce) -> Result<Val> {
    let mut x = call.floats();
    let axes = spatial_axes(x, call.layout())?;
    for (count, &axis) in call
        .spatial("output_size", axes.len())?
        .into_iter()
        .zip(&axes)
    {
        let size = x.static_size(axis as i64, "input")?;
        if size % count == 0 {
            let mut sizes = x.sizes()?;
            sizes[axis] = call.cx.size(size / count);
            sizes.insert(axis, call.cx.size(count));
            x = x.reshape_to(&sizes).reduce(kind, &[axis + 1]);
            continue;
        }
        ensure!(count <= MAX_UNROLLED_STEPS, "{count} windows are too many");
        let mut parts = Vec::new();
        for index in 0..count {
            let start = index * size / count;
            let end = ((index + 1) * size).div_ceil(count);
            parts.push(
                x.narrow(axis, start, end - start)?
                    .reduce_with(kind, &[axis], true),
            );
        }
        x = call.cx.concat(&parts, axis as i32);
    }
    Ok(x)
}
