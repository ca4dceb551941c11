//! Scaled dot-product attention (Vaswani et al., 2017), and rotary position embeddings (Su et al.,
//! 2021).
//!
//! Queries, keys and values have the shape `[batch, heads, positions, head size]`.

use tflc_ir::op::Reduce;

use super::activation::softmax;
use super::logic::select;
use super::matmul::{MatMulSpec, matmul};
use crate::builder::Result;
use crate::builder::expr::Val;

#[derive(Clone, Copy)]
pub struct AttentionSpec<'a> {
    /// Multiplies the scores. The default is `1 / sqrt(head size)`.
    pub scale: Option<f32>,
    /// If positive, the scores become `softcap * tanh(score / softcap)`.
    pub softcap: f32,
    /// Is added to the scores, and is minus infinity where a query may not see a key.
    pub bias: Option<Val<'a>>,
    /// Whether the bias may hide all keys from a query, whose result is then zero.
    pub may_hide_all_keys: bool,
}

/// The result, and the steps on the way to it, which are `[batch, heads, queries, keys]`.
pub struct Attended<'a> {
    pub y: Val<'a>,
    pub scores: Val<'a>,
    pub capped_scores: Val<'a>,
    pub biased_scores: Val<'a>,
    pub probabilities: Val<'a>,
}

/// The keys and values may have fewer heads than the queries, each of which then serves a group.
pub fn attention<'a>(
    [queries, keys, values]: [Val<'a>; 3],
    spec: &AttentionSpec<'a>,
) -> Result<Attended<'a>> {
    let scale = match spec.scale {
        Some(scale) => queries.scalar(scale.into()),
        None => queries.size(3).to_f32().rsqrt(),
    };
    let transposed = MatMulSpec {
        transpose_a: false,
        transpose_b: true,
    };
    let keys = repeat_heads(keys, queries.size(1));
    let raw_scores = matmul(queries * scale, keys, transposed)?;
    let mut scores = raw_scores;
    if spec.softcap > 0.0 {
        scores = (scores / spec.softcap).tanh() * spec.softcap;
    }

    let biased_scores = spec.bias.map_or(scores, |bias| scores + bias);
    let probabilities = match spec.bias {
        Some(bias) if spec.may_hide_all_keys => softmax_or_zeros(scores, bias)?,
        _ => softmax(biased_scores),
    };
    let values = repeat_heads(values, queries.size(1));
    Ok(Attended {
        y: matmul(probabilities, values, MatMulSpec::default())?,
        scores: raw_scores,
        capped_scores: scores,
        // LiteRT's ADD clamps an infinity to the lowest number, so the hidden keys are selected.
        biased_scores: match spec.bias {
            Some(bias) => hide_keys(Some(biased_scores), bias.greater_equal(f32::MIN)),
            None => scores,
        },
        probabilities,
    })
}

/// A plain softmax gives NaN for a row that is all minus infinity.
fn softmax_or_zeros<'a>(scores: Val<'a>, bias: Val<'a>) -> Result<Val<'a>> {
    let is_visible = bias.greater_equal(f32::MIN);
    let sees_a_key = is_visible.reduce_with(Reduce::Any, &[bias.axis(-1)?], true);
    let probabilities = softmax(scores + select(sees_a_key, bias, bias.scalar(0.0)));
    if sees_a_key.uniform() == Some(1.0) {
        return Ok(probabilities);
    }
    Ok(probabilities * sees_a_key.to_f32())
}

fn repeat_heads<'a>(x: Val<'a>, heads: Val<'a>) -> Val<'a> {
    let group_size = heads / x.size(1);
    if group_size.uniform() == Some(1.0) {
        return x;
    }
    x.gather(heads.iota() / group_size, 1)
}

/// `bias`, or else zero, where `is_visible` holds, and minus infinity elsewhere.
pub fn hide_keys<'a>(bias: Option<Val<'a>>, is_visible: Val<'a>) -> Val<'a> {
    let bias = bias.unwrap_or(is_visible.cx.float(0.0));
    bias.when(is_visible, f32::NEG_INFINITY)
}

/// Takes `[batch, positions, heads * head size]` apart.
pub fn split_heads(x: Val, heads: usize) -> Val {
    let sizes = [x.size(0), x.size(1), x.cx.size(heads), x.size(2) / heads];
    x.reshape_to(&sizes).transpose(&[0, 2, 1, 3])
}

/// The inverse of [`split_heads`].
pub fn merge_heads(x: Val) -> Result<Val> {
    x.transpose(&[0, 2, 1, 3]).flatten_last(2)
}

/// The angles by which the pairs of a head's first features turn.
#[derive(Clone, Copy)]
pub struct Rotation<'a> {
    /// `[batch, positions, pairs]`, as the sines are.
    pub cosines: Val<'a>,
    pub sines: Val<'a>,
    /// Whether a pair is two neighbours, rather than one feature from each half.
    pub is_interleaved: bool,
}

pub fn rotate<'a>(x: Val<'a>, rotation: Rotation<'a>) -> Result<Val<'a>> {
    let cx = x.cx;
    let cosines = rotation.cosines.expand_dims(1);
    let sines = rotation.sines.expand_dims(1);
    let pairs = cosines.size(3);
    let [first, second] = if rotation.is_interleaved {
        [0, 1].map(|offset| x.gather(pairs.iota() * 2 + offset, 3))
    } else {
        [x.narrow(3, 0, pairs)?, x.narrow(3, pairs, pairs)?]
    };
    let halves = [
        first * cosines - second * sines,
        first * sines + second * cosines,
    ];
    let turned = if rotation.is_interleaved {
        cx.stack(&halves, 4).flatten_last(2)?
    } else {
        cx.concat(&halves, 3)
    };
    let unturned = x.narrow(3, pairs * 2, x.size(3) - pairs * 2)?;
    Ok(cx.concat(&[turned, unturned], 3))
}
