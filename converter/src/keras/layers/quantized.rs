//! The weights and inputs of layers after Keras 3's `model.quantize()`, as the floats that they
//! stand for. Those of a float layer stay as they are.

use tflc_ir::op::Reduce;
use tflc_ir::{Tensor, ensure};

use super::normalization::EPSILON;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::keras::call::Call;
use crate::keras::json::{self, class_of};
use crate::keras::precision::{BLOCKS_KEY, Precision, scale_key, zero_point_key};
use crate::refusal::Refusal;

/// Keras rounds the input of a product to int8, with a scale from the greatest magnitude along the
/// contracted `axes`.
pub fn rounded_input<'a>(call: Call<'a>, x: Val<'a>, axes: &[usize]) -> Result<Val<'a>> {
    const KEY: &str = "quantization_config";
    let config = call.json(KEY);
    let quantizer = &config["config"]["activation_quantizer"];
    let rounds_by_default = config.is_null() && call.precision == Precision::Int8;
    if call.precision == Precision::Float || (quantizer.is_null() && !rounds_by_default) {
        return Ok(x);
    }
    let settings = &quantizer["config"];
    let low = json::number(&settings["value_range"][0]).unwrap_or(-127.0);
    let high = json::number(&settings["value_range"][1]).unwrap_or(127.0);
    let is_known = quantizer.is_null() || class_of(quantizer) == Some("AbsMaxQuantizer");
    if !is_known || low > -high {
        return Err(call.unsupported_value(KEY));
    }
    let epsilon = json::number(&settings["epsilon"]).unwrap_or(EPSILON.into());
    let step = (x.abs().reduce_with(Reduce::Max, axes, true) + epsilon) / high;
    Ok((x / step).round() * step)
}

/// A matrix with `columns` columns, whose scales are shared along `shared_axis`.
pub fn matrix<'a>(call: Call<'a>, key: &str, columns: usize, shared_axis: i32) -> Result<Val<'a>> {
    if call.precision == Precision::Float {
        return Ok(call.weight(key));
    }
    let mut integers = integers(call, key)?;
    if call.precision != Precision::Int8 {
        integers = integers.narrow(1, 0, columns)?;
    }
    let scales = call.weight(&scale_key(key));
    if call.precision != Precision::Int4Blocks {
        return Ok(call.named(key, integers / scales.expand_dims(shared_axis)));
    }
    let blocks = call.weight(BLOCKS_KEY).to_i32();
    let zero_points = call.weight(zero_point_key(key)).to_f32();
    let centred = integers - zero_points.gather(blocks, shared_axis);
    Ok(call.named(key, centred * scales.gather(blocks, shared_axis)))
}

/// A float or int8 kernel whose contracted axes come first.
pub fn projection<'a>(call: Call<'a>, key: &str, contracted_rank: usize) -> Result<Val<'a>> {
    if call.precision == Precision::Float {
        return Ok(call.weight(key));
    }
    let integers = integers(call, key)?;
    let sizes = integers.sizes()?;
    let channels = sizes.get(contracted_rank..).unwrap_or_default();
    let scales = call.weight(&scale_key(key)).reshape_to(channels);
    Ok(call.named(key, integers / scales))
}

/// The input and the kernel of `EinsumDense`.
pub fn einsum_operands(call: Call) -> Result<[Val; 2]> {
    let x = call.floats();
    if call.precision == Precision::Float {
        return Ok([x, call.weight("kernel")]);
    }
    let equation = Equation::parse(call.required("equation")?)?;
    let mut contracted = Vec::new();
    for label in equation.input.chars() {
        if !equation.output.contains(label) {
            contracted.extend(axis_of(label, equation.input, x.rank()?));
        }
    }
    let kernel = match call.precision {
        Precision::Int8 => int8_einsum_kernel(call, &equation)?,
        _ => int4_einsum_kernel(call, &equation)?,
    };
    Ok([rounded_input(call, x, &contracted)?, kernel])
}

struct Equation<'a> {
    input: &'a str,
    kernel: &'a str,
    output: &'a str,
}

impl<'a> Equation<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        if let Some((input, rest)) = text.split_once(',')
            && let Some((kernel, output)) = rest.split_once("->")
        {
            return Ok(Self {
                input,
                kernel,
                output,
            });
        }
        Err(Refusal::Invalid("its equation is malformed".into()))
    }
}

/// The labels after an ellipsis count from the end.
fn axis_of(label: char, labels: &str, rank: usize) -> Option<usize> {
    let (leading, trailing) = labels.split_once("...").unwrap_or((labels, ""));
    match trailing.find(label) {
        Some(position) => rank.checked_sub(trailing.len() - position),
        None => leading.find(label),
    }
}

/// The scales are stored in the order of the output's axes.
fn int8_einsum_kernel<'a>(call: Call<'a>, equation: &Equation) -> Result<Val<'a>> {
    let integers = integers(call, "kernel")?;
    let labels: Vec<char> = equation.kernel.chars().collect();
    ensure!(
        labels.len() == integers.rank()?,
        "its kernel does not fit its equation"
    );
    let mut order = Vec::from_iter(0..labels.len());
    order.sort_by_key(|&axis| equation.output.find(labels[axis]));
    let mut sizes = Vec::new();
    for &axis in &order {
        if equation.output.contains(labels[axis]) {
            sizes.push(integers.size(axis as i32));
        } else {
            sizes.push(call.cx.int(1));
        }
    }
    let mut back = Vec::from_iter(0..order.len());
    back.sort_by_key(|&position| order[position]);
    let scales = call.weight(&scale_key("kernel")).reshape_to(&sizes);
    Ok(call.named("kernel", integers / scales.transpose(&back)))
}

/// The kernel is stored as a matrix, so its shape has to come from the input and the config.
fn int4_einsum_kernel<'a>(call: Call<'a>, equation: &Equation) -> Result<Val<'a>> {
    let x = call.input();
    let listed = call.json("output_shape");
    let output_shape = listed
        .as_array()
        .map_or(std::slice::from_ref(listed), Vec::as_slice);
    let mut sizes = Vec::new();
    for label in equation.kernel.chars() {
        if let Some(axis) = axis_of(label, equation.input, x.rank()?) {
            sizes.push(x.size(axis as i32));
            continue;
        }
        // `output_shape` leaves out the batch.
        let axis = axis_of(label, equation.output, output_shape.len() + 1);
        let Some(size) = axis.and_then(|axis| output_shape.get(axis.checked_sub(1)?)) else {
            return Err(call.unsupported_value("output_shape"));
        };
        sizes.push(call.tensor_of(size).to_i32());
    }
    let columns = call
        .weight(&scale_key("kernel"))
        .static_size(-1, "scales")?;
    Ok(matrix(call, "kernel", columns, 0)?.reshape_to(&sizes))
}

/// The stored integers as floats. Of two int4 weights, the first is the low half of its byte.
fn integers<'a>(call: Call<'a>, key: &str) -> Result<Val<'a>> {
    let Some(stored) = call.layer.weights.get(key) else {
        return Ok(call.weight(key));
    };
    let is_packed = call.precision != Precision::Int8;
    let mut shape = stored.shape().to_vec();
    ensure!(shape.len() >= 2, "its `{key}` has too few axes");
    let mut numbers = Vec::new();
    for &byte in stored.values::<i8>()?.iter() {
        if is_packed {
            numbers.extend([(byte << 4) >> 4, byte >> 4].map(f32::from));
        } else {
            numbers.push(f32::from(byte));
        }
    }
    if is_packed {
        shape[1] = shape[1].saturating_mul(2);
    }
    Ok(call.cx.constant(Tensor::from_vec(&shape, numbers)?))
}
