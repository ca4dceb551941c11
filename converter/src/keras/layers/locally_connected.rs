//! Layers with a kernel of their own for each position.
//!
//! Keras has three ways to store the kernels. All become `[positions, patch, filters]`.

use tflc_ir::ensure;
use tflc_ir::op::{Padding, Reduce};

use super::activation::activate;
use super::convolution::spatial_rank;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::einsum::einsum;
use crate::builder::ops::reduction::{ScanSpec, cumsum};
use crate::builder::ops::window::Layout;
use crate::keras::call::{Call, expect_size};
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[one(
    "LocallyConnected1D LocallyConnected2D",
    locally_connected,
)];

struct Patches<'a> {
    /// `[positions, patch]`: where each element lies in a flattened sample, or 0 if it is padding.
    indices: Val<'a>,
    /// `[positions, patch]`: 0 for padding, and otherwise 1.
    inside: Val<'a>,
    /// The number of positions along each spatial axis.
    counts: Vec<Val<'a>>,
}

/// Gathers each position's patch, and multiplies it by that position's own kernel.
fn locally_connected(call: Call) -> Result<Val> {
    let x = call.floats();
    let rank = spatial_rank(x)?;
    let patches = patches(call, x)?;
    let kernel = match call.get("implementation", 1) {
        1 => {
            call.choice("padding", &["valid"])?;
            let kernel = call.weight("kernel");
            expect_size(call, "filters", kernel, 2)?;
            kernel
        }
        2 => from_dense_kernel(call, &patches)?,
        3 => from_sparse_kernel(call, &patches)?,
        _ => return Err(call.unsupported_value("implementation")),
    };
    let mut sizes = vec![x.size(0)];
    sizes.extend(&patches.counts);
    sizes.push(kernel.size(2));
    let gathered = x.flatten_last(rank + 1)?.gather(patches.indices, 1);
    let y = einsum("bpf,pfo->bpo", &[gathered, kernel])?.reshape_to(&sizes);
    let mut y = call.layout().restore(y, rank + 2);
    if let Some(bias) = call.optional_weight("bias") {
        // Keras reshapes this bias for channels-first data, and does not transpose it.
        y = y + bias.reshape_to(y.sizes()?.get(1..).unwrap_or_default());
    }
    activate(call, y)
}

fn patches<'a>(call: Call<'a>, x: Val<'a>) -> Result<Patches<'a>> {
    let cx = call.cx;
    let rank = spatial_rank(x)?;
    let is_padded = call.get("padding", Padding::Valid) == Padding::Same;
    let mut windows = call.spatial("kernel_size", rank)?;
    let mut strides = call.spatial("strides", rank)?;
    let channel_axis = call.layout().channel_axis(x)? - 1;
    let channels = x.static_size(channel_axis as i64 + 1, "input")?;
    windows.insert(channel_axis, channels);
    strides.insert(channel_axis, 1);

    let mut indices = cx.ints(&[0]).expand_dims(0);
    let mut inside = cx.ints(&[1]).expand_dims(0);
    let mut counts = Vec::new();
    for axis in 0..=rank {
        let size = x.static_size(axis as i64 + 1, "input")?;
        let mut count = size.saturating_sub(windows[axis]) / strides[axis] + 1;
        let mut margin = 0;
        if is_padded && axis != channel_axis {
            // Unlike a convolution's, this window is centred on the multiples of the stride.
            count = size.div_ceil(strides[axis]);
            margin = windows[axis] / 2;
        }
        ensure!(
            is_padded || windows[axis] <= size,
            "its kernel is larger than its input"
        );
        // The axes are: earlier positions, this position, earlier offsets, this offset.
        let starts = cx.size(count).iota() * strides[axis] - margin;
        let coordinates = starts.along_axis(0, 3) + cx.size(windows[axis]).iota();
        let is_inside = coordinates.greater_equal(0) & coordinates.less(size);
        indices = merge_axes(add_axes(indices) * size + coordinates);
        inside = merge_axes(add_axes(inside) * is_inside.to_i32());
        if axis != channel_axis {
            counts.push(cx.size(count));
        }
    }
    Ok(Patches {
        indices: indices * inside,
        inside,
        counts,
    })
}

fn add_axes(matrix: Val) -> Val {
    matrix.expand_dims(1).expand_dims(3)
}

fn merge_axes(x: Val) -> Val {
    x.reshape_to(&[x.size(0) * x.size(1), x.size(2) * x.size(3)])
}

/// Implementation 2 has a weight for each pair of an input and an output, and masks most of them.
fn from_dense_kernel<'a>(call: Call<'a>, patches: &Patches<'a>) -> Result<Val<'a>> {
    let filters = call.cx.size(call.positive("filters")?);
    let positions = patches.indices.size(0);
    let position = positions.iota().along_axis(0, 3);
    let outputs = match call.layout() {
        Layout::ChannelsLast => position * filters + filters.iota(),
        Layout::ChannelsFirst => filters.iota() * positions + position,
    };
    let places = patches.indices.expand_dims(2) * (positions * filters) + outputs;
    let inputs = call.cx.product(&call.input().sizes()?[1..]);
    pick_weights(call, patches, places, inputs * positions * filters)
}

/// Implementation 3 lists the weights that are no padding, ordered by output and then by input.
fn from_sparse_kernel<'a>(call: Call<'a>, patches: &Patches<'a>) -> Result<Val<'a>> {
    let filters = call.cx.size(call.positive("filters")?);
    let exclusive = ScanSpec {
        exclusive: true,
        reverse: false,
    };
    let lengths = patches.inside.reduce(Reduce::Sum, &[1]);
    let total = lengths.reduce_all(Reduce::Sum);
    let earlier = cumsum(lengths, call.cx.int(0), exclusive).along_axis(0, 3);
    let starts = match call.layout() {
        Layout::ChannelsLast => earlier * filters + lengths.along_axis(0, 3) * filters.iota(),
        Layout::ChannelsFirst => filters.iota() * total + earlier,
    };
    let offsets = cumsum(patches.inside, call.cx.int(1), exclusive) * patches.inside;
    pick_weights(
        call,
        patches,
        starts + offsets.expand_dims(2),
        total * filters,
    )
}

/// The weights at `places` of a stored kernel with `count` elements, and zeros for the padding.
fn pick_weights<'a>(
    call: Call<'a>,
    patches: &Patches<'a>,
    places: Val<'a>,
    count: Val<'a>,
) -> Result<Val<'a>> {
    let stored = call.weight("kernel").reshape_to(&[count]);
    Ok(stored.gather(places, 0) * patches.inside.to_f32().expand_dims(2))
}
