//! The preprocessing layers for numbers and categories.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op};

use super::normalization::{EPSILON, spread};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::search::bucketize;
use crate::keras::call::{Call, Masked};
use crate::keras::json;
use crate::keras::lowering::{Lowering, many, one};

pub const TABLE: &[Lowering] = &[
    many("Rescaling", |call| {
        let scaled = call.floats() * call.tensor("scale").to_f32();
        let offset = call.optional_tensor("offset");
        let y = offset.map_or(scaled, |offset| scaled + offset.to_f32());
        Ok(with_mask_in_keras_3(call, y))
    }),
    many("Normalization", normalization),
    one("Discretization", discretization).ignores("num_bins epsilon"),
    one("CategoryEncoding", |call| {
        let depth = call.positive("num_tokens")?;
        let weights = call.optional_tensor("count_weights");
        encode(call, call.input().to_i32_or_i64(), depth, weights)
    })
    .takes("x|inputs count_weights"),
];

fn with_mask_in_keras_3(call: Call, y: Val) -> Vec<Masked> {
    let mask = call.mask().filter(|_| call.release.is_keras_3());
    vec![Masked { tensor: y.id, mask }]
}

fn normalization(call: Call) -> Result<Vec<Masked>> {
    let x = call.floats();
    let axes = call.axes(x, &[])?;
    let mean = spread(statistic(call, "mean"), x, &axes)?;
    let variance = spread(statistic(call, "variance"), x, &axes)?;
    let deviation = variance.sqrt().max(EPSILON);
    let y = if call.get("invert", false) {
        x * deviation + mean
    } else {
        (x - mean) / deviation
    };
    Ok(with_mask_in_keras_3(call, y))
}

/// A statistic is given in the config, or else it was adapted.
fn statistic<'a>(call: Call<'a>, key: &str) -> Val<'a> {
    let given = call.optional_tensor(key);
    given.unwrap_or_else(|| call.weight(key)).to_f32()
}

fn discretization(call: Call) -> Result<Val> {
    let boundaries: Vec<f32> = call.required("bin_boundaries")?;
    let depth = boundaries.len() + 1;
    let bins = bucketize(call.floats(), boundaries)?;
    if output_mode(call)? == "int" {
        let declared = json::dtype(call.layer.setting("dtype"));
        let declared = declared.filter(|_| !call.release.is_at_least(3, 12));
        return Ok(bins.cast(declared.unwrap_or(DType::I32)));
    }
    encode(call, bins, depth, None)
}

pub fn output_mode(call: Call) -> Result<&'static str> {
    call.forbid("sparse")?;
    let modes = [
        "int",
        "one_hot",
        "multi_hot",
        "binary",
        "count",
        "tf_idf",
        "tf-idf",
    ];
    Ok(match call.choice("output_mode", &modes)? {
        "binary" => "multi_hot",
        "tf-idf" => "tf_idf",
        mode => mode,
    })
}

/// Encodes categories as floats, by the layer's `output_mode`. One outside `0..depth` is dropped.
pub fn encode<'a>(
    call: Call<'a>,
    mut ids: Val<'a>,
    depth: usize,
    weights: Option<Val<'a>>,
) -> Result<Val<'a>> {
    let mode = output_mode(call)?;
    if mode == "one_hot" && ids.rank()? > 1 && ids.shape().size(-1) == Some(1) {
        ids = ids.squeeze(vec![-1]);
    }
    let mut hot = one_hot(ids, call.cx.size(depth), -1);
    if mode == "one_hot" {
        return Ok(hot);
    }
    if let Some(weights) = weights {
        hot = hot * weights.to_f32().expand_dims(-1);
    }
    let is_binary = mode == "multi_hot";
    let kind = if is_binary { Reduce::Max } else { Reduce::Sum };
    Ok(hot.reduce(kind, &[usize::from(ids.rank()? > 1)]))
}

pub fn one_hot<'a>(ids: Val<'a>, depth: Val<'a>, axis: i32) -> Val<'a> {
    let cx = ids.cx;
    let operands = [ids.to_i32_or_i64(), depth, cx.float(1.0), cx.float(0.0)];
    cx.op(Op::OneHot { axis }, &operands)
}
