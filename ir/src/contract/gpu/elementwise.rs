//! The delegate's rules for elementwise operators, most of which are about broadcasting.

use super::{
    Verdict, computes_if, is_computed, is_constant, layout, result_sizes, sizes, takes_if,
};
use crate::contract::Site;
use crate::op::{Binary, Unary};
use crate::{DType, Op, Tensor};

const MISALIGNED: &str = "a broadcast of these shapes";

/// Float32 holds every integer up to this one.
const MAX_EXACT_INTEGER: f64 = 16_777_216.0;

pub fn binary(site: Site) -> Verdict {
    let kind = match site.op() {
        Op::Binary(kind, _) => Some(*kind),
        Op::AddN => Some(Binary::Add),
        _ => None,
    };
    if kind == Some(Binary::Prelu) {
        return prelu(site);
    }
    match [is_computed(site, 0), is_computed(site, 1)] {
        [true, true] => computed_operands(site, kind)?,
        [true, false] => constant_operand(site, 1)?,
        [false, true] => constant_operand(site, 0)?,
        [false, false] => takes_if(false, "both of its operands are constants")?,
    }
    match kind {
        Some(Binary::Pow) => computes_if(has_safe_base(site), "a power of a negative number"),
        Some(Binary::FloorDiv | Binary::FloorMod) => computes_if(
            site.data().quant.is_none(),
            "quantized tensors, of which it divides the real values",
        ),
        _ => Ok(()),
    }
}

fn computed_operands(site: Site, kind: Option<Binary>) -> Verdict {
    let inputs = &site.node.inputs;
    takes_if(
        inputs[0] != inputs[1] || matches!(kind, Some(Binary::Add | Binary::Mul)),
        "it takes one tensor twice",
    )?;
    takes_if(
        sizes(site, 0).is_empty() == sizes(site, 1).is_empty(),
        "it broadcasts a computed scalar",
    )
}

fn constant_operand(site: Site, operand: usize) -> Verdict {
    let ty = site.input(operand);
    let constant = sizes(site, operand);
    let computed = sizes(site, 1 - operand);
    let result = result_sizes(site);
    let is_real = ty.dtype.is_float() || ty.quant.is_some();
    takes_if(
        is_real || ty.dtype == DType::I32 || ty.shape.elements() != Some(1),
        "one operand is a single constant that is neither float nor int32",
    )?;
    let number = site.constant(operand).filter(|tensor| tensor.len() == 1);
    let magnitude = number.and_then(Tensor::uniform).map(f64::abs);
    computes_if(
        is_real || magnitude <= Some(MAX_EXACT_INTEGER),
        "a large integer constant, which it rounds to a float",
    )?;

    let constant_layout = if is_real {
        layout::right_aligned(&constant)
    } else {
        layout::of_tensor(&constant)
    };
    let computed_layout = layout::of_tensor(&computed);
    computes_if(
        constant_layout == layout::for_broadcast(&constant, result.len())
            && computed_layout == layout::for_broadcast(&computed, result.len()),
        MISALIGNED,
    )?;
    // With a float constant, the kernel does not repeat the other operand along the batch.
    let has_whole_batch = computed_layout[0] == layout::of_tensor(&result)[0];
    computes_if(!is_real || has_whole_batch, MISALIGNED)
}

/// A shader's `pow` is undefined for a negative base. Squares and cubes are multiplied out.
fn has_safe_base(site: Site) -> bool {
    if site
        .producer(0)
        .is_some_and(|base| *base.op() == Op::Unary(Unary::Abs))
    {
        return true;
    }
    if let Some(bases) = constant_values(site, 0) {
        return bases.iter().all(|&base| base > 0.0);
    }
    match constant_values(site, 1).as_deref() {
        Some(&[exponent]) if exponent == 2.0 || exponent == 3.0 => true,
        // A fractional power of a negative number is NaN on the CPU too.
        Some(exponents) => exponents.iter().all(|exponent| exponent.fract() != 0.0),
        None => false,
    }
}

fn constant_values(site: Site, operand: usize) -> Option<Vec<f64>> {
    let stored = match site.producer(operand) {
        Some(dequantize) if is_constant(site, operand) => dequantize.constant(0),
        _ => site.constant(operand),
    };
    stored?.to_f64s().ok()
}

fn prelu(site: Site) -> Verdict {
    takes_if(is_computed(site, 0), "its input is a constant")?;
    takes_if(is_constant(site, 1), "its slopes are computed")?;
    let [_, height, width, channels] = layout::of_tensor(&sizes(site, 0));
    let slopes = layout::right_aligned(&sizes(site, 1));
    let is_image = sizes(site, 0).len() == 4 && sizes(site, 1).len() == 3;
    takes_if(
        slopes == [1, 1, 1, channels] || (is_image && slopes == [1, height, width, channels]),
        "it has neither one slope for each channel nor one for each element of an image",
    )
}

pub fn select(site: Site) -> Verdict {
    let result = result_sizes(site);
    for operand in [1, 2] {
        let branch = sizes(site, operand);
        takes_if(
            branch == result || branch.is_empty() || branch == [1],
            "it broadcasts a value that is no scalar",
        )?;
    }
    // The first version aligns a vector of conditions with the first axis, as the delegate does.
    let condition = sizes(site, 0);
    let is_aligned =
        layout::of_tensor(&condition) == layout::for_broadcast(&condition, result.len());
    computes_if(is_aligned || *site.op() == Op::Select, MISALIGNED)?;
    let inputs = &site.node.inputs;
    let has_repeat = [[0, 1], [0, 2], [1, 2]]
        .iter()
        .any(|&[a, b]| inputs[a] == inputs[b] && is_computed(site, a));
    computes_if(!has_repeat, "one tensor in two places")
}

pub fn add_n(site: Site) -> Verdict {
    takes_if(site.node.inputs.len() == 2, "it has over two operands")?;
    binary(site)
}

/// The kernel is `max(x, min(alpha * x, 0))`.
pub fn leaky_relu(alpha: f32) -> Verdict {
    computes_if((0.0..=1.0).contains(&alpha), "a slope below 0 or above 1")
}

pub fn cast(site: Site, to: DType) -> Verdict {
    let from = site.input(0);
    computes_if(
        from.quant.is_none(),
        "a quantized tensor, of which it casts the real values",
    )?;
    let is_narrowing = match (from.dtype.integer_range(), to.integer_range()) {
        (Some((from_low, from_high)), Some((low, high))) => from_low < low || from_high > high,
        _ => false,
    };
    computes_if(
        !is_narrowing || to.size() == DType::I32.size(),
        "integers that have to wrap around",
    )
}

pub fn dequantize(site: Site) -> Verdict {
    if is_constant(site, 0) {
        return takes_if(sizes(site, 0).len() > 1, "its constant has under 2 axes");
    }
    takes_if(
        site.input(0).per_tensor().is_some(),
        "its input has no single scale",
    )
}
