//! Activations: by name in another layer's config, as layers, and as functions.

use tflc_ir::Op;
use tflc_ir::op::{Binary, Reduce, Unary};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::activation::{self, leaky_relu, relu, relu6, softplus};
use crate::builder::ops::logic::select;
use crate::builder::ops::reduction::{ScanSpec, cumsum};
use crate::builder::ops::search::top_k;
use crate::keras::call::{Call, needs_keras};
use crate::keras::json::{self, Json, class_of};
use crate::keras::lowering::{Lowering, one};
use crate::keras::qat::{AFTER_ACTIVATION, BEFORE_ACTIVATION};
use crate::keras::release::Release;

/// What Keras puts in the place of a masked logit.
const MASKED_LOGIT: f64 = -1e9;

/// The key of the weights of a PReLU that is another layer's activation.
pub const ACTIVATION_SLOPES: &str = "activation/alpha";

pub const TABLE: &[Lowering] = &[
    one("Activation", |call| activate(call, call.input())).keeps_mask(),
    one("ReLU LeakyReLU ThresholdedReLU ELU ops.ReLU", |call| {
        configured(&call.layer.class, &|key| call.json(key), call.floats())
    })
    .keeps_mask(),
    one("PReLU", prelu).ignores("shared_axes").keeps_mask(),
    one("Softmax", softmax_layer)
        .takes("x|inputs mask")
        .ignores("robust_masking")
        .keeps_mask(),
];

/// Applies the layer's `activation`, with the fake quantization that QAT has put around it.
pub fn activate<'a>(call: Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let activation = call.json("activation");
    if let Some(slopes) = call.optional_weight(ACTIVATION_SLOPES) {
        return Ok(x.binary(Binary::Prelu, slopes));
    }
    let Some(wrapper) = call.wrapper else {
        return apply(activation, x, call.release);
    };
    let x = wrapper.quantize_activation(BEFORE_ACTIVATION, x)?;
    let y = apply(activation, x, call.release)?;
    wrapper.quantize_activation(AFTER_ACTIVATION, y)
}

/// `activation` is a name, a function, or a layer without weights.
pub fn apply<'a>(activation: &Json, x: Val<'a>, release: Release) -> Result<Val<'a>> {
    let config = &activation["config"];
    match (activation, class_of(activation)) {
        (Json::Null, _) | (_, Some("NoOpActivation")) => Ok(x),
        (Json::String(name), _) => named(name, x, release),
        (_, Some("function")) if config.is_string() => apply(config, x, release),
        (_, Some("Activation" | "QuantizeAwareActivation")) => {
            apply(&config["activation"], x, release)
        }
        (_, Some("Softmax")) if config["axis"] == -1 => Ok(activation::softmax(x)),
        (_, class) => configured(class.unwrap_or("?"), &|key| &config[key], x),
    }
}

/// The activations with their default parameters.
pub fn named<'a>(name: &str, x: Val<'a>, release: Release) -> Result<Val<'a>> {
    if name == "linear" {
        return Ok(x);
    }
    let x = x.to_f32();
    Ok(match name {
        "relu" => relu(x),
        "relu6" => relu6(x),
        "leaky_relu" => leaky_relu(x, 0.2),
        "elu" | "celu" => elu(x, 1.0),
        "selu" => activation::selu(x),
        "sigmoid" => x.sigmoid(),
        "tanh" => x.tanh(),
        "exponential" => x.exp(),
        "softplus" => softplus(x),
        "softsign" => activation::softsign(x),
        "softmax" | "softmax_v2" => activation::softmax(x),
        "log_softmax" | "log_softmax_v2" => x.unary(Op::LogSoftmax),
        "swish" | "silu" => x * x.sigmoid(),
        "mish" => x * softplus(x).tanh(),
        // Before 2.4, `gelu` was a user's function, which may be either form.
        "gelu" if release.is_at_least(2, 4) => x.unary(Unary::Gelu),
        "hard_sigmoid" if release.is_keras_3() => relu6(x + 3.0) * (1.0 / 6.0),
        "hard_sigmoid" => (x * 0.2 + 0.5).clamp(0.0, 1.0),
        "hard_silu" | "hard_swish" if release.is_keras_3() => x.unary(Unary::HardSwish),
        "hard_tanh" => x.unary(Unary::ReluN1To1),
        "log_sigmoid" => -softplus(-x),
        "tanh_shrink" => x - x.tanh(),
        "hard_shrink" => hard_shrink(x, 0.5),
        "soft_shrink" => soft_shrink(x, 0.5),
        "squareplus" => squareplus(x, 4.0),
        "sparse_sigmoid" => x.unary(Unary::ReluN1To1) * 0.5 + 0.5,
        "sparse_plus" => (x.unary(Unary::ReluN1To1) + 1.0).square() * 0.25 + relu(x - 1.0),
        "glu" => glu(x, -1)?,
        "sparsemax" => sparsemax(x)?,
        _ => {
            let cause = format!("has the custom activation `{name}`, which is Python code");
            return Err(needs_keras(cause));
        }
    })
}

/// The activation layers whose parameters are numbers. `setting` looks up a key of the config.
fn configured<'a, 'j>(
    class: &str,
    setting: &dyn Fn(&str) -> &'j Json,
    x: Val<'a>,
) -> Result<Val<'a>> {
    Ok(match class {
        "ReLU" => {
            let slope = number(setting("negative_slope"))?.unwrap_or(0.0);
            let threshold = number(setting("threshold"))?.unwrap_or(0.0);
            general_relu(x, slope, threshold, number(setting("max_value"))?)
        }
        "LeakyReLU" => {
            let slope = number(setting("negative_slope"))?.or(number(setting("alpha"))?);
            leaky_relu(x, slope.unwrap_or(0.3))
        }
        "ThresholdedReLU" => x.when(x.greater(number(setting("theta"))?.unwrap_or(1.0)), 0.0),
        "ELU" => elu(x, number(setting("alpha"))?.unwrap_or(1.0)),
        _ => return Err(needs_keras(format!("has a `{class}` as its activation"))),
    })
}

fn number(json: &Json) -> Result<Option<f32>> {
    let number = json::number(json);
    tflc_ir::ensure!(number.is_some() || json.is_null(), "a setting is no number");
    Ok(number.map(|number| number as f32))
}

/// `min(x, limit)` above the threshold, and `slope * (x - threshold)` below it.
fn general_relu(x: Val, slope: f32, threshold: f32, limit: Option<f32>) -> Val {
    let y = match limit {
        None if threshold == 0.0 && slope != 0.0 => return leaky_relu(x, slope),
        None if threshold == 0.0 => relu(x),
        Some(6.0) if threshold == 0.0 => relu6(x),
        Some(limit) if threshold == 0.0 => relu(x).min(limit),
        None => x.when(x.greater(threshold), 0.0),
        Some(limit) => x.when(x.greater(threshold), 0.0).clamp(0.0, limit),
    };
    if slope == 0.0 {
        return y;
    }
    y + (x - threshold).min(0.0) * slope
}

pub fn elu(x: Val, alpha: f32) -> Val {
    let y = x.unary(Unary::Elu);
    if alpha == 1.0 {
        y
    } else {
        leaky_relu(y, alpha)
    }
}

pub fn hard_shrink(x: Val, threshold: f32) -> Val {
    x.when(x.abs().greater(threshold), 0.0)
}

pub fn soft_shrink(x: Val, threshold: f32) -> Val {
    x - x.clamp(-threshold, threshold)
}

pub fn squareplus(x: Val, b: f32) -> Val {
    (x + (x.square() + b).sqrt()) * 0.5
}

pub fn glu(x: Val, axis: i32) -> Result<Val> {
    let halves = x.split(axis, 2)?;
    Ok(halves[0] * halves[1].sigmoid())
}

/// Martins and Astudillo (2016). The threshold is the greatest `(sum of the k largest - 1) / k`.
pub fn sparsemax(x: Val) -> Result<Val> {
    let count = x.size(-1);
    let sorted = top_k(x, count)?.values;
    let sums = cumsum(sorted, x.cx.size(x.axis(-1)?), ScanSpec::default());
    let candidates = (sums - 1.0) / (count.iota() + 1).to_f32();
    let threshold = candidates.reduce_with(Reduce::Max, &[x.axis(-1)?], true);
    Ok(relu(x - threshold))
}

fn prelu(call: Call) -> Result<Val> {
    let slopes = call.weight("alpha");
    Ok(call.floats().binary(Binary::Prelu, slopes))
}

/// Applies a function of the last axis along `axes`, taken together.
pub fn along<'a>(
    x: Val<'a>,
    axes: &[usize],
    function: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let mut order: Vec<usize> = (0..x.rank()?).collect();
    order.retain(|axis| !axes.contains(axis));
    order.extend(axes);
    let moved = x.transpose(&order);
    let y = match axes.len() {
        1 => function(moved)?,
        count => function(moved.flatten_last(count)?)?.reshape_like(moved),
    };
    let mut back: Vec<usize> = (0..order.len()).collect();
    back.sort_by_key(|&position| order[position]);
    Ok(y.transpose(&back))
}

/// A row that is masked entirely is uniform, or zero if `clears_masked` is set.
pub fn masked_softmax<'a>(
    logits: Val<'a>,
    axes: &[usize],
    mask: Option<Val<'a>>,
    clears_masked: bool,
) -> Result<Val<'a>> {
    let Some(mask) = mask else {
        return along(logits, axes, |x| Ok(activation::softmax(x)));
    };
    let masked = select(mask, logits, logits.scalar(MASKED_LOGIT));
    let weights = masked_softmax(masked, axes, None, false)?;
    if clears_masked && !has_no_empty_row(mask) {
        return Ok(select(mask, weights, weights.scalar(0.0)));
    }
    Ok(weights)
}

/// Whether a mask is a constant that leaves something of each row, as a causal one does.
fn has_no_empty_row(mask: Val) -> bool {
    let Ok(last) = mask.axis(-1) else {
        return false;
    };
    mask.constant().is_some() && mask.reduce(Reduce::Any, &[last]).uniform() == Some(1.0)
}

/// The layer has taken a mask since Keras 2.4, and clears the masked results since 3.10.
fn softmax_layer(call: Call) -> Result<Val> {
    let x = call.floats();
    let mask = call.boolean_mask(0);
    let mask = mask.filter(|_| call.release.is_at_least(2, 4));
    masked_softmax(
        x,
        &call.axes(x, &[-1])?,
        mask,
        call.release.is_at_least(3, 10),
    )
}
