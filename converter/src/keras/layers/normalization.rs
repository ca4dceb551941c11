//! Batch, layer, group, RMS and unit normalization.

use tflc_ir::op::{Binary, Reduce};
use tflc_ir::{Op, ensure};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::arithmetic::zero_where_zero;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

/// Keras's default for `backend.epsilon()`.
pub const EPSILON: f32 = 1e-7;

const BATCH_EPSILON: f32 = 1e-3;

/// What `tf.math.l2_normalize` keeps the sum of squares above.
pub const L2_EPSILON: f32 = 1e-12;

pub const TABLE: &[Lowering] = &[
    one(
        "BatchNormalization SyncBatchNormalization BatchNormalizationV1 BatchNormalizationV2",
        batch_normalization,
    )
    .takes("x|inputs training mask")
    .ignores("center scale momentum fused synchronized renorm renorm_clipping renorm_momentum")
    .keeps_mask(),
    one("LayerNormalization", |call| {
        call.required::<Vec<i64>>("axis")?;
        layer_normalization(
            call,
            call.optional_weight("gamma"),
            call.optional_weight("beta"),
        )
    })
    .ignores("center scale")
    .keeps_mask(),
    one("ops.LayerNorm", |call| {
        layer_normalization(
            call,
            call.optional_tensor("gamma"),
            call.optional_tensor("beta"),
        )
    })
    .takes("x gamma beta"),
    one("GroupNormalization", group_normalization)
        .ignores("center scale")
        .keeps_mask(),
    one("RMSNormalization", |call| {
        rms_normalization(call, call.optional_weight("scale"))
    }),
    one("ops.RMSNorm", |call| {
        rms_normalization(call, call.optional_tensor("scale"))
    })
    .takes("x scale"),
    one("UnitNormalization", |call| {
        let x = call.floats();
        Ok(l2_normalize(x, &call.axes(x, &[-1])?, L2_EPSILON))
    })
    .keeps_mask(),
    one(
        "LayerScale",
        |call| Ok(call.floats() * call.weight("gamma")),
    )
    .ignores("init_values projection_dim"),
];

/// Reshapes weights with one axis for each of `axes`, so that they broadcast against `x`.
pub fn spread<'a>(weights: Val<'a>, x: Val<'a>, axes: &[usize]) -> Result<Val<'a>> {
    let Some(&first) = axes.first() else {
        return Ok(weights);
    };
    let mut sizes = vec![1; x.rank()?];
    let own = weights.shape().sizes().unwrap_or_default();
    if own.len() != axes.len() {
        // Keras 2 already stores a batch normalization's weights for several axes in this form.
        return Ok(weights);
    }
    for (&axis, size) in axes.iter().zip(own) {
        sizes[axis] = size as i32;
    }
    Ok(weights.reshape(&sizes[first..]))
}

pub struct Moments<'a> {
    pub mean: Val<'a>,
    pub variance: Val<'a>,
}

/// The reduced axes stay, with size 1.
pub fn moments<'a>(x: Val<'a>, axes: &[usize]) -> Moments<'a> {
    let mean = x.reduce_with(Reduce::Mean, axes, true);
    let squares = x.binary(Binary::SquaredDifference, mean);
    Moments {
        mean,
        variance: squares.reduce_with(Reduce::Mean, axes, true),
    }
}

/// Both moments are zero where all weights are.
fn weighted_moments<'a>(x: Val<'a>, weights: Val<'a>, axes: &[usize]) -> Moments<'a> {
    let total = weights.reduce_with(Reduce::Sum, axes, true);
    let shares = weights * zero_where_zero(total, 1.0 / total);
    let mean = (x * shares).reduce_with(Reduce::Sum, axes, true);
    let squares = x.binary(Binary::SquaredDifference, mean);
    Moments {
        mean,
        variance: (squares * shares).reduce_with(Reduce::Sum, axes, true),
    }
}

fn standardize<'a>(x: Val<'a>, axes: &[usize], epsilon: f32) -> Val<'a> {
    let Moments { mean, variance } = moments(x, axes);
    (x - mean) * (variance + epsilon).rsqrt()
}

fn scale_and_shift<'a>(
    mut x: Val<'a>,
    axes: &[usize],
    gamma: Option<Val<'a>>,
    beta: Option<Val<'a>>,
) -> Result<Val<'a>> {
    if let Some(gamma) = gamma {
        x = x * spread(gamma, x, axes)?;
    }
    if let Some(beta) = beta {
        x = x + spread(beta, x, axes)?;
    }
    Ok(x)
}

pub fn l2_normalize<'a>(x: Val<'a>, axes: &[usize], epsilon: f32) -> Val<'a> {
    let squares = x.square().reduce_with(Reduce::Sum, axes, true);
    x * squares.max(epsilon).rsqrt()
}

fn batch_normalization(call: Call) -> Result<Val> {
    let x = call.floats();
    let gamma = call.optional_weight("gamma");
    let beta = call.optional_weight("beta");
    // A model such as pix2pix keeps the statistics of the batch in inference. In tf.keras, a frozen
    // layer uses the stored ones all the same.
    let can_train = call.layer.flag("trainable", true) || call.release.is_stand_alone;
    if call.is_training && can_train {
        call.forbid("renorm")?;
        let axes = call.axes(x, &[-1])?;
        let others: Vec<_> = (0..x.rank()?).filter(|axis| !axes.contains(axis)).collect();
        let y = standardize(x, &others, call.get("epsilon", BATCH_EPSILON));
        return scale_and_shift(y, &axes, gamma, beta);
    }
    let stored = Moments {
        mean: call.weight("moving_mean"),
        variance: call.weight("moving_variance"),
    };
    normalize_by(stored, call, x, gamma, beta)
}

/// One multiplication and one addition, which fusion can fold into the layer before.
pub fn normalize_by<'a>(
    statistics: Moments<'a>,
    call: Call<'a>,
    x: Val<'a>,
    gamma: Option<Val<'a>>,
    beta: Option<Val<'a>>,
) -> Result<Val<'a>> {
    let mut scale = (statistics.variance + call.get("epsilon", BATCH_EPSILON)).rsqrt();
    if let Some(gamma) = gamma {
        scale = scale * gamma;
    }
    let offset = beta.unwrap_or(x.scalar(0.0)) - statistics.mean * scale;
    scale_and_shift(x, &call.axes(x, &[-1])?, Some(scale), Some(offset))
}

fn layer_normalization<'a>(
    call: Call<'a>,
    gamma: Option<Val<'a>>,
    beta: Option<Val<'a>>,
) -> Result<Val<'a>> {
    let x = call.floats();
    let axes = call.axes(x, &[-1])?;
    let epsilon = call.get("epsilon", EPSILON);
    if call.get("rms_scaling", false) {
        // Despite its name, this option divides by the standard deviation.
        let scaled = x * (moments(x, &axes).variance + epsilon).rsqrt();
        return scale_and_shift(scaled, &axes, gamma, None);
    }
    scale_and_shift(standardize(x, &axes, epsilon), &axes, gamma, beta)
}

fn rms_normalization<'a>(call: Call<'a>, scale: Option<Val<'a>>) -> Result<Val<'a>> {
    let x = call.floats();
    let squares = x
        .square()
        .reduce_with(Reduce::Mean, &call.axes(x, &[-1])?, true);
    let y = x * (squares + call.get("epsilon", EPSILON)).rsqrt();
    Ok(scale.map_or(y, |scale| y * scale))
}

/// Works on a tensor of rank 4, which every runtime takes.
fn group_normalization(call: Call) -> Result<Val> {
    let x = call.floats();
    let axis = x.axis(call.get("axis", -1))?;
    ensure!(axis > 0, "it normalizes the batch axis");
    let channels = x.static_size(axis as i64, "input")?;
    let groups = usize::try_from(call.required::<i64>("groups")?).unwrap_or(channels);
    ensure!(
        groups > 0 && channels % groups == 0,
        "{groups} groups do not divide {channels} channels"
    );
    let cx = call.cx;
    let sizes = x.sizes()?;
    let before = cx.product(&sizes[1..axis]);
    let group = cx.size(channels / groups) * cx.product(&sizes[axis + 1..]);
    let grouped = x.reshape_to(&[sizes[0], before, cx.size(groups), group]);
    // Only Keras 2.14 and the later releases of Keras 2 look at the mask.
    let reads_mask = call.release.is_at_least(2, 14) && !call.release.is_keras_3();
    let Moments { mean, variance } = match call.mask().filter(|_| reads_mask) {
        Some(mask) => {
            let weights = cx
                .value(mask)
                .to_f32()
                .binary(Op::BroadcastTo, x.shape_vector());
            weighted_moments(grouped, weights.reshape_like(grouped), &[1, 3])
        }
        None => moments(grouped, &[1, 3]),
    };
    let y = (grouped - mean) * (variance + call.get("epsilon", 1e-3f32)).rsqrt();
    let y = y.reshape_to(&sizes);
    let gamma = call.optional_weight("gamma");
    scale_and_shift(y, &[axis], gamma, call.optional_weight("beta"))
}
