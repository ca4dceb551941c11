//! Convolutions in one to three dimensions. One dimension is computed as two, with a height of 1.

use tflc_ir::ensure;
use tflc_ir::op::Padding;

use super::activation::activate;
use crate::builder::Result;
use crate::builder::expr::{Margin, Val};
use crate::builder::ops::convolution::{
    ConvSpec, TransposedInputs, conv_2d, conv_3d, depthwise_conv_2d, transposed_conv_2d,
    transposed_conv_3d,
};
use crate::builder::ops::movement::reverse;
use crate::builder::ops::window::{Layout, Window};
use crate::keras::call::{Call, needs_keras};
use crate::keras::lowering::{Lowering, one};

/// The kernel's shape says all that these keys do.
const SIZES: &str = "kernel_size filters groups depth_multiplier rank";

pub const TABLE: &[Lowering] = &[
    one("Conv1D Conv2D Conv3D", |call| {
        layer(call, Kind::Full, stored_kernel(call, "kernel")?)
    })
    .ignores(SIZES),
    one("Conv1DTranspose Conv2DTranspose Conv3DTranspose", |call| {
        layer(call, Kind::Transposed, stored_kernel(call, "kernel")?)
    })
    .ignores(SIZES),
    one("DepthwiseConv1D DepthwiseConv2D", |call| {
        let kernel = call.optional_weight("kernel");
        let kernel = kernel.unwrap_or_else(|| call.weight("depthwise_kernel"));
        layer(call, Kind::Depthwise, kernel)
    })
    .ignores(SIZES),
    one("SeparableConv1D SeparableConv2D", |call| {
        layer(call, Kind::Separable, call.weight("depthwise_kernel"))
    })
    .ignores(SIZES),
    one("ops.Conv tf.conv2d tf.Conv2D", |call| {
        function(call, Kind::Full)
    })
    .takes("x kernel|filters|filter dilation_rate|dilations")
    .ignores("use_cudnn_on_gpu"),
    one("ops.DepthwiseConv tf.depthwise_conv2d", |call| {
        function(call, Kind::Depthwise)
    })
    .takes("x kernel|filter dilation_rate|dilations"),
    one("ops.SeparableConv", |call| function(call, Kind::Separable)).takes("x kernel pointwise"),
    one("ops.ConvTranspose", |call| function(call, Kind::Transposed)).takes("x kernel"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Full,
    Depthwise,
    /// A depthwise convolution, and then the layer's pointwise one.
    Separable,
    Transposed,
}

/// How a kernel slides. Each list has an element for each spatial axis.
#[derive(Clone)]
pub struct Geometry {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
    /// Whether zeros before the sequence keep each result from seeing later steps.
    is_causal: bool,
    output_padding: Option<Vec<usize>>,
}

impl Geometry {
    pub fn plain(rank: usize, padding: Padding) -> Self {
        Self {
            strides: vec![1; rank],
            dilations: vec![1; rank],
            padding,
            is_causal: false,
            output_padding: None,
        }
    }

    pub fn read(call: Call, rank: usize) -> Result<Self> {
        let mut geometry = Self::plain(rank, Padding::Valid);
        geometry.strides = call.spatial("strides", rank)?;
        geometry.dilations = call.spatial("dilation_rate", rank)?;
        geometry.is_causal = call.json("padding") == "causal" && rank == 1;
        if !geometry.is_causal {
            geometry.padding = call.get("padding", Padding::Valid);
        }
        if let Some(amounts) = call.optional::<Vec<usize>>("output_padding") {
            geometry.output_padding = Some(amounts.into_iter().cycle().take(rank).collect());
        }
        Ok(geometry)
    }

    pub fn window<const N: usize>(&self) -> Window<N> {
        Window {
            strides: widened(&self.strides),
            dilations: widened(&self.dilations),
            explicit_padding: [Margin::default(); N],
            padding: self.padding,
        }
    }

    /// Theano puts an odd element of padding first, and ignores the stride when it pads.
    pub fn ensure_padding_is_tensorflows(&self, call: Call, kernel: &[usize]) -> Result<()> {
        let is_uneven = kernel.iter().any(|size| size % 2 == 0);
        let is_strided = self.strides.iter().any(|&stride| stride > 1);
        if call.release.is_theano && self.padding == Padding::Same && (is_uneven || is_strided) {
            return Err(needs_keras("has Theano's `same` padding"));
        }
        Ok(())
    }

    fn spec<const N: usize>(&self) -> ConvSpec<N> {
        ConvSpec {
            layout: Layout::ChannelsLast,
            window: self.window(),
        }
    }
}

/// The sizes of the spatial axes, after ones for the axes that are added.
pub fn widened<const N: usize>(sizes: &[usize]) -> [usize; N] {
    let mut all = [1; N];
    for (slot, &size) in all.iter_mut().rev().zip(sizes.iter().rev()) {
        *slot = size;
    }
    all
}

/// The number of spatial axes of an image or a kernel.
pub fn spatial_rank(x: Val) -> Result<usize> {
    let rank = x.rank()?;
    ensure!(
        (3..=5).contains(&rank),
        "it cannot take a tensor of rank {rank}"
    );
    Ok(rank - 2)
}

/// Theano computes true convolutions, so its kernels are mirrored.
pub fn stored_kernel<'a>(call: Call<'a>, key: &str) -> Result<Val<'a>> {
    let kernel = call.weight(key);
    if !call.release.is_theano {
        return Ok(kernel);
    }
    let axes = Vec::from_iter(0..spatial_rank(kernel)?);
    reverse(kernel, call.cx.sizes(&axes))
}

fn layer<'a>(call: Call<'a>, kind: Kind, kernel: Val<'a>) -> Result<Val<'a>> {
    let rank = spatial_rank(kernel)?;
    let geometry = Geometry::read(call, rank)?;
    let sizes = kernel.shape().sizes().unwrap_or_default();
    geometry.ensure_padding_is_tensorflows(call, sizes.get(..rank).unwrap_or_default())?;
    let x = call.layout().to_channels_last(call.floats(), rank + 2);
    let mut y = convolve(x, kernel, kind, &geometry)?;
    if kind == Kind::Separable {
        y = pointwise(y, call.weight("pointwise_kernel"))?;
    }
    activate(call, call.layout().restore(call.add_bias(y), rank + 2))
}

fn function(call: Call, kind: Kind) -> Result<Val> {
    let kernel = call.tensor("kernel").to_f32();
    let rank = spatial_rank(kernel)?;
    let x = call.layout().to_channels_last(call.floats(), rank + 2);
    let mut y = convolve(x, kernel, kind, &Geometry::read(call, rank)?)?;
    if kind == Kind::Separable {
        y = pointwise(y, call.tensor("pointwise").to_f32())?;
    }
    Ok(call.layout().restore(y, rank + 2))
}

fn pointwise<'a>(x: Val<'a>, kernel: Val<'a>) -> Result<Val<'a>> {
    let geometry = Geometry::plain(spatial_rank(x)?, Padding::Valid);
    convolve(x, kernel, Kind::Full, &geometry)
}

/// `x` has its channels last.
pub fn convolve<'a>(
    mut x: Val<'a>,
    kernel: Val<'a>,
    kind: Kind,
    geometry: &Geometry,
) -> Result<Val<'a>> {
    let cx = x.cx;
    let rank = spatial_rank(kernel)?;
    ensure!(rank == geometry.strides.len(), "its kernels differ in rank");
    if geometry.is_causal {
        let reach = (kernel.size(0) - 1) * geometry.dilations[0];
        x = x.pad_axis(1, reach, cx.int(0), 0.0)?;
    }
    let mut output_sizes = Vec::new();
    if kind == Kind::Transposed {
        output_sizes = transposed_sizes(x, kernel, geometry);
    }
    let mut filter = kernel;
    if rank == 1 {
        x = x.expand_dims(1);
        filter = kernel.expand_dims(0);
        output_sizes.insert(0, cx.int(1));
    }
    let inputs = TransposedInputs {
        x,
        filter,
        output_shape: cx.vector(&output_sizes),
    };
    let y = match (kind, rank) {
        (Kind::Full, 3) => conv_3d(x, filter, &geometry.spec())?,
        (Kind::Full, _) => conv_2d(x, filter, &geometry.spec())?,
        (Kind::Transposed, 3) => transposed_conv_3d(inputs, &geometry.spec())?,
        (Kind::Transposed, _) => transposed_conv_2d(inputs, &geometry.spec())?,
        (Kind::Depthwise | Kind::Separable, _) => depthwise_conv_2d(x, filter, &geometry.spec())?,
    };
    Ok(if rank == 1 { y.squeeze(vec![1]) } else { y })
}

fn transposed_sizes<'a>(x: Val<'a>, kernel: Val<'a>, geometry: &Geometry) -> Vec<Val<'a>> {
    let mut sizes = Vec::new();
    for (axis, &stride) in geometry.strides.iter().enumerate() {
        let span = (kernel.size(axis as i32) - 1) * geometry.dilations[axis] + 1;
        let amounts = geometry.output_padding.as_ref();
        let last_step = match (geometry.padding, amounts.and_then(|all| all.get(axis))) {
            (Padding::Valid, None) => span.max(stride),
            (Padding::Valid, Some(&extra)) => span + extra,
            (Padding::Same, None) => x.cx.size(stride),
            (Padding::Same, Some(&extra)) => span.floor_mod(2) + extra,
        };
        sizes.push((x.size(axis as i32 + 1) - 1) * stride + last_step);
    }
    sizes
}
