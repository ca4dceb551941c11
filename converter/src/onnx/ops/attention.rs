//! The standard Attention and RotaryEmbedding.

use tflc_ir::{DType, ensure};

use super::Node;
use super::integers::to_int32;
use super::lowering::{Lowering, many, one};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::attention::{
    self, AttentionSpec, Rotation, hide_keys, merge_heads, rotate, split_heads,
};

pub const TABLE: &[Lowering] = &[
    many("Attention", attention),
    one("RotaryEmbedding", rotary_embedding),
];

/// A tensor of rank 3 has its heads side by side in its last axis, and `count` tells their number.
fn with_heads<'a>(node: Node<'a>, x: Val<'a>, count: &'static str) -> Result<Val<'a>> {
    if x.rank()? == 3 {
        return Ok(split_heads(x, node.required(count)?));
    }
    ensure!(x.rank()? == 4, "its inputs need three or four axes");
    node.ignore(&[count]);
    Ok(x)
}

/// Appends new keys or values to those of earlier calls.
pub fn after_past<'a>(past: Option<Val<'a>>, new: Val<'a>) -> Val<'a> {
    past.map_or(new, |past| new.cx.concat(&[past, new], 2))
}

/// How far each key lies before each query, as `[.., queries, keys]`. The first query is at `offset`.
pub fn distances<'a>(queries: Val<'a>, keys: Val<'a>, offset: Val<'a>) -> Val<'a> {
    queries.size(2).iota().expand_dims(1) + offset - keys.size(2).iota()
}

fn attention(node: Node) -> Result<Vec<Val>> {
    node.ignore(&["softmax_precision"]);
    let queries = with_heads(node, node.input(0), "q_num_heads")?;
    let keys = with_heads(node, node.input(1), "kv_num_heads")?;
    let values = with_heads(node, node.input(2), "kv_num_heads")?;
    let keys = after_past(node.optional_input(4), keys);
    let values = after_past(node.optional_input(5), values);
    let has_window = node.attr("left_window_size", -1) >= 0i64;
    let spec = AttentionSpec {
        scale: node.optional("scale"),
        softcap: node.attr("softcap", 0.0),
        bias: bias(node, queries, keys)?,
        may_hide_all_keys: has_window
            || node.optional_input(3).or(node.optional_input(6)).is_some(),
    };
    let attended = attention::attention([queries, keys, values], &spec)?;
    let y = match node.input(0).rank()? {
        3 => merge_heads(attended.y)?,
        _ => attended.y,
    };
    let step = match node.attr("qk_matmul_output_mode", 0usize) {
        0 => attended.scores,
        1 => attended.capped_scores,
        2 => attended.biased_scores,
        _ => attended.probabilities,
    };
    Ok(vec![y, keys, values, step])
}

/// All that hides keys from queries: the mask, causality, the window and the lengths.
fn bias<'a>(node: Node<'a>, queries: Val<'a>, keys: Val<'a>) -> Result<Option<Val<'a>>> {
    let mut bias = None;
    if let Some(mask) = node.optional_input(3) {
        let additive = match mask.dtype() {
            DType::Bool => hide_keys(None, mask),
            _ => mask.to_f32(),
        };
        // The keys past the end of a short mask are hidden.
        let missing = (keys.size(2) - mask.size(-1)).max(0);
        let axis = mask.axis(-1)?;
        bias = Some(additive.pad_axis(axis, node.cx.int(0), missing, f32::NEG_INFINITY)?);
    }

    let lengths = node.optional_input(6);
    let lengths = lengths.map(|lengths| to_int32(lengths).along_axis(0, 4));
    let offset = match (node.optional_input(4), lengths) {
        (Some(past), _) => past.size(2),
        (None, Some(lengths)) => lengths - queries.size(2),
        (None, None) => node.cx.int(0),
    };
    let distances = distances(queries, keys, offset);
    let mut conditions = Vec::new();
    if node.attr("is_causal", false) {
        conditions.push(distances.greater_equal(0));
    }
    if let size @ 0.. = node.attr("left_window_size", -1i32) {
        conditions.push(distances.less_equal(size));
    }
    if let size @ 0.. = node.attr("right_window_size", -1i32) {
        conditions.push(distances.greater_equal(-size));
    }
    conditions.extend(lengths.map(|lengths| keys.size(2).iota().less(lengths)));
    Ok(match conditions.into_iter().reduce(|a, b| a & b) {
        Some(is_visible) => Some(hide_keys(bias, is_visible)),
        None => bias,
    })
}

fn rotary_embedding(node: Node) -> Result<Val> {
    let [x, mut cosines, mut sines] = node.inputs();
    if let Some(positions) = node.optional_input(3) {
        cosines = cosines.gather(to_int32(positions), 0);
        sines = sines.gather(to_int32(positions), 0);
    }
    let heads = with_heads(node, x, "num_heads")?;
    let pairs = match node.attr("rotary_embedding_dim", 0) {
        0 => heads.size(3) / 2,
        features => node.cx.size(features / 2),
    };
    let rotation = Rotation {
        cosines: cosines.narrow(2, 0, pairs)?,
        sines: sines.narrow(2, 0, pairs)?,
        is_interleaved: node.attr("interleaved", false),
    };
    let y = rotate(heads, rotation)?;
    if x.rank()? == 3 {
        merge_heads(y)
    } else {
        Ok(y)
    }
}
