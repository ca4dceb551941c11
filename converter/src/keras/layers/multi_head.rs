//! Attention with several heads, each on its own projections of the query, key and value.

use tflc_ir::{DType, ensure};

use super::activation::masked_softmax;
use super::attention::{both, with_scores};
use super::dense::project;
use super::quantized;
use super::regularization::ensure_deterministic;
use super::reshaping::repeat;
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;
use crate::builder::ops::einsum::einsum;
use crate::builder::{Result, blockers};
use crate::keras::call::{Call, Masked, Site};
use crate::keras::lowering::{Lowering, one, walking};
use crate::keras::walk::Walker;

pub const TABLE: &[Lowering] = &[
    walking("MultiHeadAttention GroupedQueryAttention", multi_head_layer)
        .takes(
            "x|query value key query_mask value_mask key_mask attention_mask \
             return_attention_scores training use_causal_mask",
        )
        .ignores(
            "num_heads key_dim value_dim head_dim num_query_heads num_key_value_heads use_gate \
             output_shape query_shape key_shape value_shape flash_attention \
             softmax_robust_masking",
        ),
    one("ops.DotProductAttention", dot_product_attention)
        .takes("x key value bias mask scale")
        .ignores("flash_attention"),
];

/// For each query step and each key step, how many steps the key lies before the query.
fn lags<'a>(query: Val<'a>, key: Val<'a>) -> Val<'a> {
    query.size(1).iota().expand_dims(1) - key.size(1).iota()
}

/// Since Keras 3.8, `MultiHeadAttention` deletes the masks of the tensors that it is given.
fn multi_head_layer(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    let results = site.formula(walker.builder(), multi_head)?;
    if site.release.is_at_least(3, 8) && site.layer.class == "MultiHeadAttention" {
        for key in ["x", "value", "key"] {
            let operands = site.operands_in(key).into_iter();
            walker.unmasked.extend(operands.map(|masked| masked.tensor));
        }
    }
    Ok(results)
}

fn multi_head(call: Call) -> Result<Vec<Masked>> {
    ensure_deterministic(&call, &["dropout"])?;
    let x = call.floats();
    let source = call.tensor("value").to_f32();
    let key = call.optional_tensor("key").map_or(source, Val::to_f32);
    let query = heads(call, "query_dense", x)?;
    let mut key = heads(call, "key_dense", key)?;
    let mut value = heads(call, "value_dense", source)?;
    let group_size = query.static_size(-2, "query")? / key.static_size(-2, "key")?.max(1);
    if group_size > 1 {
        key = repeat(key, 2, group_size);
        value = repeat(value, 2, group_size);
    }

    let equations = Equations::new(query.rank()?, &attention_axes(call, x)?);
    let scaled = query * query.size(-1).to_f32().rsqrt();
    let scores = einsum(&equations.scores, &[scaled, key])?;
    let mut allowed = allowed_pairs(call, x, source);
    while let Some(mask) = allowed
        && mask.rank()? < scores.rank()?
    {
        let axis = mask.rank()?.saturating_sub(2 * equations.axis_count);
        allowed = Some(mask.expand_dims(axis as i32));
    }
    let rank = scores.rank()?;
    let key_axes = Vec::from_iter(rank - equations.axis_count..rank);
    let weights = masked_softmax(scores, &key_axes, allowed, clears_masked(call, query))?;
    let mut attended = einsum(&equations.mix, &[weights, value])?;
    if call.get("use_gate", false) {
        attended = attended * heads(call, "gate_dense", x)?.sigmoid();
    }
    let y = affine(call, "output_dense", attended.flatten_last(2)?, 2)?;
    let mask = call.mask().filter(|_| call.release.is_at_least(2, 10));
    Ok(with_scores(call, Masked { tensor: y.id, mask }, weights))
}

/// The Softmax layer clears masked weights since Keras 3.10, but the usual case bypasses it.
fn clears_masked(call: Call, query: Val) -> bool {
    let uses_layer = call.get("dropout", 0.0f32) > 0.0
        || call.get("return_attention_scores", false)
        || query.shape().rank() != Some(4);
    uses_layer && call.release.is_at_least(3, 10)
}

/// Projects `[.., features]` to `[.., heads, size]`.
fn heads<'a>(call: Call<'a>, projection: &str, x: Val<'a>) -> Result<Val<'a>> {
    affine(call, projection, x, 1)
}

/// One FULLY_CONNECTED, for a kernel whose first `input_rank` axes are merged in `x`.
fn affine<'a>(call: Call<'a>, projection: &str, x: Val<'a>, input_rank: usize) -> Result<Val<'a>> {
    let kernel = quantized::projection(call, &format!("{projection}/kernel"), input_rank)?;
    let kernel_sizes = kernel.sizes()?;
    ensure!(kernel_sizes.len() >= 3, "its kernels have too few axes");
    let (inputs, outputs) = kernel_sizes.split_at(input_rank);
    let matrix = kernel.reshape_to(&[call.cx.product(inputs), call.cx.product(outputs)]);
    let rounded = quantized::rounded_input(call, x, &[x.axis(-1)?])?;
    let mut y = project(rounded, matrix)?;
    if let Some(bias) = call.optional_weight(&format!("{projection}/bias")) {
        y = y + bias.flatten();
    }
    let mut sizes = x.sizes()?;
    sizes.pop();
    sizes.extend(outputs);
    Ok(y.reshape_to(&sizes))
}

/// By default, all axes but the batch and the features.
fn attention_axes(call: Call, x: Val) -> Result<Vec<usize>> {
    let all = Vec::from_iter(1..x.axis(-1)? as i64);
    let mut axes = Vec::new();
    for axis in call.get("attention_axes", all) {
        let axis = x.axis(axis)?;
        ensure!(
            axis < x.axis(-1)? && !axes.contains(&axis),
            "it cannot attend over axis {axis}"
        );
        axes.push(axis);
    }
    Ok(axes)
}

/// Which key steps each query step may see. Masks that the inputs carry count since Keras 2.10.
fn allowed_pairs<'a>(call: Call<'a>, query: Val<'a>, value: Val<'a>) -> Option<Val<'a>> {
    let given = call.optional_tensor("attention_mask");
    let mut allowed = given.map(|mask| mask.cast(DType::Bool));
    for (input, argument, new_axis) in [
        ("x", "query_mask", -1),
        ("value", "value_mask", -2),
        ("key", "key_mask", -2),
    ] {
        let carried = call.operands_in(input).first().and_then(|input| input.mask);
        let carried = carried.filter(|_| call.release.is_at_least(2, 10));
        let mask = call.optional_tensor(argument);
        if let Some(mask) = mask.or(carried.map(|mask| call.cx.value(mask))) {
            allowed = both(allowed, Some(mask.cast(DType::Bool).expand_dims(new_axis)));
        }
    }
    if call.get("use_causal_mask", false) {
        allowed = both(allowed, Some(lags(query, value).greater_equal(0)));
    }
    if let Some(window) = call.optional::<usize>("sliding_window") {
        allowed = both(allowed, Some(lags(query, value).abs().less(window)));
    }
    allowed
}

/// The two contractions of attention. For sequences, they are `bthd,bshd->bhts` and
/// `bhts,bshd->bthd`.
struct Equations {
    scores: String,
    mix: String,
    axis_count: usize,
}

impl Equations {
    fn new(rank: usize, axes: &[usize]) -> Self {
        let query: Vec<char> = ('a'..).take(rank).collect();
        let mut key = query.clone();
        let mut product = String::new();
        for axis in (0..rank - 1).filter(|axis| !axes.contains(axis)) {
            product.push(query[axis]);
        }
        product.extend(axes.iter().map(|&axis| query[axis]));
        for (&axis, label) in axes.iter().zip('A'..) {
            key[axis] = label;
            product.push(label);
        }
        let query = String::from_iter(query);
        let key = String::from_iter(key);
        Self {
            scores: format!("{query},{key}->{product}"),
            mix: format!("{product},{key}->{query}"),
            axis_count: axes.len(),
        }
    }
}

fn dot_product_attention(call: Call) -> Result<Val> {
    let query = call.floats();
    let key = call.tensor("key");
    let scale = call.optional_tensor("scale");
    let scale = scale.map_or_else(|| query.size(-1).to_f32().rsqrt(), Val::to_f32);
    let equations = Equations::new(4, &[1]);
    let mut scores = einsum(&equations.scores, &[query * scale, key])?;
    if let Some(bias) = call.optional_tensor("bias") {
        scores = scores + bias.to_f32();
    }
    let mut allowed = call
        .optional_tensor("mask")
        .map(|mask| mask.cast(DType::Bool));
    if call.get("is_causal", false) {
        allowed = both(allowed, Some(lags(query, key).greater_equal(0)));
    }
    let weights = masked_softmax(scores, &[scores.axis(-1)?], allowed, false)?;
    einsum(&equations.mix, &[weights, call.tensor("value")])
}
