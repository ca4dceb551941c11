//! Attention: `softmax(scores(query, key)) · value`, with masks on the scores.

use tflc_ir::ensure;
use tflc_ir::op::Reduce;

use super::activation::masked_softmax;
use super::regularization::ensure_deterministic;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::keras::call::{Call, Masked};
use crate::keras::lowering::{Lowering, many};

pub const TABLE: &[Lowering] = &[many("Attention AdditiveAttention", simple_attention)
    .takes("x|inputs mask training return_attention_scores use_causal_mask")];

pub fn both<'a>(a: Option<Val<'a>>, b: Option<Val<'a>>) -> Option<Val<'a>> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a & b),
        _ => a.or(b),
    }
}

/// Luong's and Bahdanau's attention, on the inputs `[query, value, key]`.
fn simple_attention(call: Call) -> Result<Vec<Masked>> {
    call.required::<bool>("use_scale")?;
    ensure_deterministic(&call, &["dropout"])?;
    let inputs = call.tensors("x");
    ensure!(
        (2..=3).contains(&inputs.len()),
        "it takes two or three inputs"
    );
    let query = inputs[0];
    let key = inputs[inputs.len() - 1];
    let scores = simple_scores(call, query, key)?;

    let mut allowed = call.boolean_mask(1).map(|mask| mask.expand_dims(-2));
    if call.get("use_causal_mask", false) | call.get("causal", false) {
        let lags = scores.size(-2).iota().expand_dims(1) - scores.size(-1).iota();
        allowed = both(allowed, Some(lags.greater_equal(0)));
    }
    let clears_masked = call.release.is_at_least(3, 16);
    let weights = masked_softmax(scores, &[scores.axis(-1)?], allowed, clears_masked)?;
    let mut y = matmul(weights, inputs[1], MatMulSpec::default())?;
    let query_mask = call.boolean_mask(0);
    if let Some(mask) = query_mask {
        y = y * mask.to_f32().expand_dims(-1);
    }
    let mask = query_mask.filter(|_| !call.release.drops_masks_of_lists());
    Ok(with_scores(call, Masked::new(y, mask), weights))
}

pub fn with_scores(call: Call, result: Masked, weights: Val) -> Vec<Masked> {
    let mut results = vec![result];
    if call.get("return_attention_scores", false) {
        results.push(weights.into());
    }
    results
}

fn simple_scores<'a>(call: Call<'a>, query: Val<'a>, key: Val<'a>) -> Result<Val<'a>> {
    let scale = call.optional_weight("scale").unwrap_or(query.scalar(1.0));
    let mode = call.choice("score_mode", &["dot", "concat"])?;
    if mode == "dot" && call.layer.class == "Attention" {
        let spec = MatMulSpec {
            transpose_a: false,
            transpose_b: true,
        };
        return Ok(matmul(query, key, spec)? * scale);
    }
    let sums = query.expand_dims(-2) + key.expand_dims(-3);
    let features = [sums.axis(-1)?];
    if call.layer.class == "AdditiveAttention" {
        return Ok((sums.tanh() * scale).reduce(Reduce::Sum, &features));
    }
    let scores = (sums * scale).tanh().reduce(Reduce::Sum, &features);
    Ok(scores * call.weight("concat_score_weight"))
}
