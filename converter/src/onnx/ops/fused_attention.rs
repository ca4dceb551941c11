//! ONNX Runtime's own operators for attention.

use tflc_ir::{Op, ensure};

use super::Node;
use super::attention::{after_past, distances};
use super::contraction::numpy_matmul;
use super::integers::to_int32;
use super::lowering::{Lowering, many, one};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::attention::{
    AttentionSpec, Rotation, attention, hide_keys, merge_heads, rotate, split_heads,
};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    many("com.microsoft.Attention", projected_attention),
    many("com.microsoft.MultiHeadAttention", multi_head_attention),
    many("com.microsoft.GroupQueryAttention", group_query_attention),
    one("com.microsoft.RotaryEmbedding", rotary_embedding),
];

/// A scale of 0 stands for the default.
fn scale(node: Node) -> Option<f32> {
    node.optional("scale").filter(|&scale| scale != 0.0)
}

/// Splits an axis into the parts for the queries, the keys and the values.
fn split_in_three<'a>(x: Val<'a>, sizes: [Val<'a>; 3]) -> Result<[Val<'a>; 3]> {
    let operands = [x, x.cx.vector(&sizes), x.cx.size(x.axis(-1)?)];
    let parts = x.cx.emit(Op::SplitV { count: 3 }, &operands)?;
    Ok([parts[0], parts[1], parts[2]])
}

/// Includes the projections, whose weights lie side by side.
fn projected_attention(node: Node) -> Result<Vec<Val>> {
    node.expect_defaults(&["do_rotary", "past_present_share_buffer"], 0)?;
    node.ignore(&["rotary_embedding_dim"]);
    let heads = node.required("num_heads")?;
    let product = numpy_matmul(node.input(0), node.input(1))?;
    let projected = node
        .optional_input(2)
        .map_or(product, |bias| product + bias);
    let sizes = match node.attr("qkv_hidden_sizes", Vec::<usize>::new())[..] {
        [queries, keys, values] => [queries, keys, values].map(|size| node.cx.size(size)),
        _ => [projected.size(2) / 3; 3],
    };
    let [queries, mut keys, mut values] =
        split_in_three(projected, sizes)?.map(|part| split_heads(part, heads));
    if let Some(past) = node.optional_input(4) {
        let halves = past.unstack(0, 2)?;
        keys = after_past(Some(halves[0]), keys);
        values = after_past(Some(halves[1]), values);
    }
    let y = masked_attention(node, [queries, keys, values], 3)?;
    if !node.wants_output(1) {
        return Ok(vec![y]);
    }
    Ok(vec![y, node.cx.stack(&[keys, values], 0)])
}

fn multi_head_attention(node: Node) -> Result<Vec<Val>> {
    let heads = node.required("num_heads")?;
    let mut operands: [Val; 3] = node.inputs();
    if let Some(bias) = node.optional_input(3) {
        let width = operands[0].size(2);
        let biases = split_in_three(bias, [width, width, bias.size(0) - width * 2])?;
        for (operand, bias) in operands.iter_mut().zip(biases) {
            // Keys and values that are split into heads have had their bias added.
            if operand.rank()? == 3 {
                *operand = *operand + bias;
            }
        }
    }
    for operand in &mut operands {
        if operand.rank()? == 3 {
            *operand = split_heads(*operand, heads);
        }
    }
    let keys = after_past(node.optional_input(6), operands[1]);
    let values = after_past(node.optional_input(7), operands[2]);
    let y = masked_attention(node, [operands[0], keys, values], 4)?;
    Ok(vec![y, keys, values])
}

/// Both operators have their mask at some `mask_index`, and a bias for the scores at index 5.
fn masked_attention<'a>(
    node: Node<'a>,
    operands: [Val<'a>; 3],
    mask_index: usize,
) -> Result<Val<'a>> {
    let [queries, keys, _] = operands;
    let mut bias = node.optional_input(5);
    let penalty = node.attr("mask_filter_value", -10000.0f32);
    if let Some(mask) = node.optional_input(mask_index) {
        let is_kept = kept_keys(to_int32(mask), keys)?;
        let penalties = node.cx.float(0.0).when(is_kept, penalty);
        bias = Some(bias.map_or(penalties, |bias| bias + penalties));
    }
    if node.attr("unidirectional", false) {
        let offset = keys.size(2) - queries.size(2);
        let is_earlier = distances(queries, keys, offset).greater_equal(0);
        bias = Some(hide_keys(bias, is_earlier));
    }
    let spec = AttentionSpec {
        scale: scale(node),
        softcap: 0.0,
        bias,
        may_hide_all_keys: false,
    };
    merge_heads(attention(operands, &spec)?.y)
}

/// A mask is each sample's number of keys, or has a 0 or 1 for each key, perhaps for each query.
fn kept_keys<'a>(mask: Val<'a>, keys: Val<'a>) -> Result<Val<'a>> {
    let batch = keys.size(0);
    match mask.rank()? {
        1 => {
            // The ends of all samples may be followed by their starts.
            let padded = mask.pad_axis(0, mask.cx.int(0), batch * 2 - mask.size(0), 0)?;
            let bounds = padded.reshape(&[2, -1]).unstack(0, 2)?;
            let positions = keys.size(2).iota();
            let is_before_end = positions.less(bounds[0].along_axis(0, 4));
            Ok(is_before_end & positions.greater_equal(bounds[1].along_axis(0, 4)))
        }
        2 => Ok(mask.greater(0).expand_dims(1).expand_dims(1)),
        3 => Ok(mask.greater(0).expand_dims(1)),
        _ => Err(Refusal::unsupported_without_help("has a mask of four axes")),
    }
}

/// The cache may be longer than what it holds. `seqlens_k` is each sample's last position in it.
fn group_query_attention(node: Node) -> Result<Vec<Val>> {
    node.expect_defaults(&["qk_output", "sliding_window_cache"], 0)?;
    node.expect_defaults(&["causal"], 1)?;
    if node.attr("smooth_softmax", 0i64) > 0 {
        return Err(Refusal::unsupported_without_help("has a smooth softmax"));
    }
    let [mut queries, mut keys, values] = grouped_heads(node)?;
    let new_count = queries.size(2);
    let lengths = to_int32(node.input(5)).flatten() + 1;
    let total = to_int32(node.input(6)).reshape(&[]);
    // A first prompt starts at 0, and may have padding at its end.
    let past_lengths = (lengths - new_count).when(total.not_equal(new_count), 0);
    let past_lengths = past_lengths.expand_dims(1);
    let is_interleaved = node.attr("rotary_interleaved", false);
    let tables = [node.optional_input(7), node.optional_input(8)];
    let positions = node.optional_input(9).map(to_int32);
    if node.attr("do_rotary", false) {
        let positions = positions.unwrap_or(past_lengths + new_count.iota());
        let rotation = Rotation {
            cosines: tables[0]
                .unwrap_or_else(|| node.input(7))
                .gather(positions, 0),
            sines: tables[1]
                .unwrap_or_else(|| node.input(8))
                .gather(positions, 0),
            is_interleaved,
        };
        queries = rotate(queries, rotation)?;
        keys = rotate(keys, rotation)?;
    }
    let keys = write_cache(node.optional_input(3), keys, past_lengths, total);
    let values = write_cache(node.optional_input(4), values, past_lengths, total);

    let distances = distances(queries, keys, past_lengths.along_axis(0, 4));
    let mut is_visible = distances.greater_equal(0);
    if let size @ 0.. = node.attr("local_window_size", -1i32) {
        is_visible = is_visible & distances.less(size);
    }
    let spec = AttentionSpec {
        scale: scale(node),
        softcap: node.attr("softcap", 0.0),
        bias: Some(hide_keys(node.optional_input(10), is_visible)),
        may_hide_all_keys: false,
    };
    let y = attention([queries, keys, values], &spec)?.y;
    Ok(vec![merge_heads(y)?, keys, values])
}

/// The queries, keys and values, which may all be packed into the first operand.
fn grouped_heads(node: Node) -> Result<[Val; 3]> {
    let query_heads: usize = node.required("num_heads")?;
    let key_heads: usize = node.required("kv_num_heads")?;
    let counts = [query_heads, key_heads, key_heads];
    let operands = match node.optional_input(1) {
        Some(_) => node.inputs(),
        None => {
            let packed = node.input(0);
            let head_size = packed.size(2) / (query_heads + 2 * key_heads);
            split_in_three(packed, counts.map(|count| head_size * count))?
        }
    };
    Ok([0, 1, 2].map(|index| split_heads(operands[index], counts[index])))
}

/// The cache with `new` after each sample's `past_lengths` entries, and with zeros after that.
fn write_cache<'a>(
    past: Option<Val<'a>>,
    new: Val<'a>,
    past_lengths: Val<'a>,
    total: Val<'a>,
) -> Val<'a> {
    let Some(past) = past else {
        return new;
    };
    let positions = total.max(past.size(2)).iota();
    let in_new = positions - past_lengths;
    let sources =
        (in_new.min(new.size(2) - 1) + past.size(2)).when(in_new.greater_equal(0), positions);
    let gather = Op::Gather {
        axis: 2,
        batch_dims: 1,
    };
    let written = after_past(Some(past), new).binary(gather, sources);
    let is_used = in_new.less(new.size(2)).expand_dims(1).expand_dims(3);
    written.when(is_used, 0)
}

fn rotary_embedding(node: Node) -> Result<Val> {
    node.expect_defaults(&["is_packed_batching"], 0)?;
    ensure!(node.attr("scale", 1.0f32) == 1.0, "its scale must be 1");
    // The tables tell how many features turn.
    node.ignore(&["rotary_embedding_dim"]);
    let [x, positions, cosines, sines] = node.inputs();
    let heads = match (x.rank()?, node.attr("num_heads", 0)) {
        (3, 0) => {
            let head_size = 2 * cosines.static_size(1, "cosines")?;
            split_heads(x, x.static_size(2, "input")? / head_size.max(1))
        }
        (3, count) => split_heads(x, count),
        _ => x,
    };
    // A single position is that of the first token.
    let mut positions = to_int32(positions);
    if positions.rank()? < 2 {
        positions = (positions + heads.size(2).iota()).expand_dims(0);
    }
    let rotation = Rotation {
        cosines: cosines.gather(positions, 0),
        sines: sines.gather(positions, 0),
        is_interleaved: node.attr("interleaved", false),
    };
    let y = rotate(heads, rotation)?;
    if x.rank()? == 3 {
        merge_heads(y)
    } else {
        Ok(y)
    }
}
