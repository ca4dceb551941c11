//! QuantizeLinear and DequantizeLinear. A pair of them becomes one FakeQuant.

use tflc_ir::op::Purpose;
use tflc_ir::{DType, Op, ensure};
use tflc_schema::onnx::tensor_proto::DataType;

use super::params::{Levels, Params};
use super::{Meaning, Meanings, Quantized, blocks};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::onnx::ops::Node;
use crate::onnx::tensors;
use crate::refusal::Refusal;

pub fn quantize<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    // The first applies only to 8-bit floats, and the division is always in float32.
    node.ignore(&["saturate", "precision"]);
    let x = node.input(0).to_f32();
    let params = read_params(node);
    let levels = result_levels(site)?;
    let exact = (!site.meanings.has_marks.get()).then_some(x);
    Ok(vec![site.meanings.quantize(x, exact, params, levels)?])
}

pub fn dequantize<'a>(site: Quantized<'a, '_>) -> Result<Vec<Val<'a>>> {
    let node = site.node;
    // Every float type is held as float32.
    node.ignore(&["output_dtype"]);
    let integers = node.input(0);
    ensure!(integers.dtype().is_integer(), "its input has no integers");
    let params = read_params(node);
    let marked = site.meanings.dequantize(integers, params)?;
    if integers.constant().is_none() {
        return Ok(vec![marked]);
    }
    // Only layers can keep a constant's scales, and other lowerings may need its elements.
    let plain = params.to_real(integers)?;
    let meaning = Meaning::Weights { marked: marked.id };
    site.meanings.set(plain.id, meaning);
    Ok(vec![plain])
}

fn read_params(node: Node) -> Params {
    let axis = node.attr("axis", 1);
    Params {
        block_size: node.attr("block_size", 0),
        ..Params::new(node.input(1), node.nonempty_input(2), axis)
    }
}

/// The type of QuantizeLinear's result, which is that of its zero point unless it names one.
fn result_levels(site: Quantized) -> Result<Levels> {
    let named = site.node.optional("output_dtype").filter(|&code| code != 0);
    let code = named.or(site.zero_point_type);
    if code == Some(DataType::Uint4 as i32) {
        return Ok(Levels {
            dtype: DType::U8,
            lowest: 0,
            highest: 15,
        });
    }
    match code {
        Some(code) => levels_of(tensors::dtype(code)?),
        None => levels_of(site.node.nonempty_input(2).map_or(DType::U8, Val::dtype)),
    }
}

pub fn levels_of(dtype: DType) -> Result<Levels> {
    Levels::of(dtype).ok_or_else(|| {
        let cause = format!("quantizes to {dtype}, which TFLite's kernels do not take");
        Refusal::unsupported(cause, "quantize the model to 8 or 16 bits")
    })
}

impl Meanings {
    /// The integers of `real`. Where they are needed as such, they come from `exact` if there is
    /// one: the same numbers, computed without any integer kernel, whose rounding may differ.
    pub(super) fn quantize<'a>(
        &self,
        real: Val<'a>,
        exact: Option<Val<'a>>,
        params: Params<'a>,
        levels: Levels,
    ) -> Result<Val<'a>> {
        let Some(affine) = params.affine(levels).filter(|_| real.constant().is_none()) else {
            return params.to_integers(exact.unwrap_or(real), levels);
        };
        let marked = affine.mark(real);
        self.has_marks.set(true);
        let integers = params.to_integers(exact.unwrap_or(marked), levels)?;
        let meaning = Meaning::Quantized {
            real: marked.id,
            affine,
        };
        self.set(integers.id, meaning);
        Ok(integers)
    }

    /// The real numbers that `integers` stand for, behind a FakeQuant if one can say how.
    pub(super) fn dequantize<'a>(&self, integers: Val<'a>, params: Params<'a>) -> Result<Val<'a>> {
        if integers.constant().is_some() {
            return weights(integers, params, Purpose::Explicit);
        }
        if let Some(Meaning::Quantized { real, affine }) = self.of(integers.id)
            && params.affine(affine.levels) == Some(affine)
        {
            return Ok(integers.cx.value(real));
        }
        let Some(affine) = Levels::of(integers.dtype()).and_then(|levels| params.affine(levels))
        else {
            return params.to_real(integers);
        };
        // ONNX Runtime dequantizes the rows that it has looked up in an embedding table.
        if let Some(lookup) = integers.producer()
            && let Op::Gather { .. } = lookup.op
            && lookup.inputs[0].constant().is_some()
        {
            let params = affine.params(integers.cx);
            let table = weights(lookup.inputs[0], params, Purpose::Explicit)?;
            return Ok(table.binary(lookup.op, lookup.inputs[1]));
        }
        self.has_marks.set(true);
        Ok(affine.mark(params.to_real(integers)?))
    }
}

/// Dequantizes a constant. Matrices and filters get a FakeQuant, and biases need none.
pub fn weights<'a>(integers: Val<'a>, params: Params<'a>, purpose: Purpose) -> Result<Val<'a>> {
    let real = params.to_real(integers)?;
    let Some(levels) = Levels::of(integers.dtype()) else {
        return Ok(real);
    };
    if real.rank()? < 2 {
        return Ok(real);
    }
    if params.block_size > 0 && params.scale.shape().elements() != Some(1) {
        return blocks::mark_matrix(real, params, levels);
    }
    params.mark_weights(real, levels, purpose)
}
