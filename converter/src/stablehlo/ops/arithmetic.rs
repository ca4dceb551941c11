//! Elementwise arithmetic, functions, comparisons and selection.

use tflc_ir::op::{Binary, Compare, Unary};
use tflc_ir::{DType, Op, ensure};

use super::Lower::{Elementwise, OfOne, OfTwo};
use super::{Lowering, Node, bits, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::complex::Complex;
use crate::builder::ops::{arithmetic, elementary, logic};

pub const TABLE: &[Lowering] = &[
    row("add", Elementwise(|node| on_pair(node, add))),
    row("subtract", Elementwise(|node| on_pair(node, subtract))),
    row("multiply", Elementwise(|node| on_pair(node, multiply))),
    row("divide", Elementwise(|node| on_pair(node, divide))),
    row("remainder", OfTwo(remainder)),
    row("power", OfTwo(arithmetic::pow)),
    row("maximum", OfTwo(maximum)),
    row("minimum", OfTwo(minimum)),
    row("atan2", OfTwo(elementary::atan2)),
    row("negate", OfOne(arithmetic::negate)),
    row("abs", OfOne(abs)),
    row("sign", OfOne(|x| x.sign())),
    row("floor", OfOne(|x| x.floor())),
    row("ceil", OfOne(|x| x.ceil())),
    row("round_nearest_even", OfOne(|x| x.round())),
    row("round_nearest_afz", OfOne(round_away_from_zero)),
    row("sqrt", OfOne(|x| x.sqrt())),
    row("rsqrt", OfOne(|x| x.rsqrt())),
    row("cbrt", OfOne(cube_root)),
    row("exponential", OfOne(arithmetic::exp)),
    row("exponential_minus_one", OfOne(elementary::expm1)),
    row("log", OfOne(|x| x.log())),
    row("log_plus_one", OfOne(elementary::log1p)),
    row("logistic", OfOne(|x| x.sigmoid())),
    row("tanh", OfOne(|x| x.tanh())),
    row("sine", OfOne(|x| x.sin())),
    row("cosine", OfOne(|x| x.cos())),
    row("tan @chlo.tan @mhlo.tan", OfOne(elementary::tan)),
    row("@chlo.asin @mhlo.asin", OfOne(elementary::asin)),
    row("@chlo.acos @mhlo.acos", OfOne(elementary::acos)),
    row("@chlo.sinh @mhlo.sinh", OfOne(elementary::sinh)),
    row("@chlo.cosh @mhlo.cosh", OfOne(elementary::cosh)),
    row("@chlo.asinh @mhlo.asinh", OfOne(elementary::asinh)),
    row("@chlo.acosh @mhlo.acosh", OfOne(elementary::acosh)),
    row("@chlo.atanh @mhlo.atanh", OfOne(elementary::atanh)),
    row("@chlo.erf @mhlo.erf", OfOne(|x| x.unary(Unary::Erf))),
    row("@chlo.erfc", OfOne(|x| x.unary(Unary::Erfc))),
    row("is_finite", OfOne(logic::is_finite)),
    row("compare", Elementwise(compare)),
    row("select", Elementwise(select)),
    row("clamp", Elementwise(clamp)),
    row("complex", OfTwo(|re, im| Complex { re, im }.joined())),
    row("real", OfOne(real)),
    row("imag", OfOne(imaginary)),
];

fn on_pair<'a>(
    node: &Node<'a>,
    function: fn(Val<'a>, Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let [x, y] = node.sources();
    function(x, y)
}

fn add<'a>(x: Val<'a>, y: Val<'a>) -> Result<Val<'a>> {
    if x.dtype() == DType::Bool {
        return Ok(bits::or(x, y));
    }
    arithmetic::real_or_complex(Binary::Add, x, y)
}

fn subtract<'a>(x: Val<'a>, y: Val<'a>) -> Result<Val<'a>> {
    arithmetic::real_or_complex(Binary::Sub, x, y)
}

fn multiply<'a>(x: Val<'a>, y: Val<'a>) -> Result<Val<'a>> {
    match x.dtype() {
        DType::Bool => Ok(bits::and(x, y)),
        DType::F32 if x.id == y.id => Ok(x.square()),
        _ => arithmetic::real_or_complex(Binary::Mul, x, y),
    }
}

/// In XLA an integer divided by zero has all bits set, whereas LiteRT's DIV would fail the run.
fn divide<'a>(x: Val<'a>, y: Val<'a>) -> Result<Val<'a>> {
    if !x.dtype().is_integer() {
        return arithmetic::real_or_complex(Binary::Div, x, y);
    }
    let all_bits = x.cx.int(-1).cast(x.dtype());
    Ok(logic::select(y.equal(0), all_bits, x / nonzero(y)))
}

/// In XLA the remainder of an integer divided by zero is that integer.
fn remainder<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    if x.dtype().is_integer() {
        return x - x / nonzero(y) * y;
    }
    arithmetic::truncate_mod(x, y)
}

fn nonzero(divisor: Val) -> Val {
    logic::select(divisor.equal(0), divisor.scalar(1.0), divisor)
}

/// JAX starts the maximum of a softmax from minus infinity, which the fusion need not see.
fn maximum<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    if x.dtype() == DType::Bool {
        return bits::or(x, y);
    }
    beside_scalar(x, y, f64::NEG_INFINITY).unwrap_or_else(|| x.max(y))
}

fn minimum<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    if x.dtype() == DType::Bool {
        return bits::and(x, y);
    }
    beside_scalar(x, y, f64::INFINITY).unwrap_or_else(|| x.min(y))
}

/// The other operand, if one of the two is a scalar with this value.
pub fn beside_scalar<'a>(x: Val<'a>, y: Val<'a>, number: f64) -> Option<Val<'a>> {
    for [scalar, other] in [[x, y], [y, x]] {
        if scalar.shape().rank() == Some(0) && scalar.uniform() == Some(number) {
            return Some(other);
        }
    }
    None
}

fn abs(x: Val) -> Val {
    if x.dtype() == DType::Complex64 {
        return x.unary(Unary::ComplexAbs);
    }
    x.abs()
}

/// Adding a half would round the float below 0.5 up to 1, so this adds that float itself.
fn round_away_from_zero(x: Val) -> Val {
    (x.abs() + 0.5_f32.next_down()).floor() * x.sign()
}

fn cube_root(x: Val) -> Val {
    x.abs().binary(Binary::Pow, 1.0 / 3.0) * x.sign()
}

fn real(z: Val) -> Val {
    if z.dtype() == DType::Complex64 {
        return Complex::of(z).re;
    }
    z
}

fn imaginary(z: Val) -> Val {
    if z.dtype() == DType::Complex64 {
        return Complex::of(z).im;
    }
    z.unary(Unary::ZerosLike)
}

/// The members of `comparison_direction`, in the order of their numbers.
const DIRECTIONS: [Compare; 6] = [
    Compare::Equal,
    Compare::NotEqual,
    Compare::GreaterEqual,
    Compare::Greater,
    Compare::LessEqual,
    Compare::Less,
];

/// The member of `compare_type` in which NaNs and the two zeros have a place in the order.
const TOTAL_ORDER: i64 = 2;

pub fn direction(node: &Node) -> Result<Compare> {
    let number = node.size("comparison_direction")?;
    ensure!(number < DIRECTIONS.len(), "it has no known direction");
    Ok(DIRECTIONS[number])
}

fn compare<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let direction = direction(node)?;
    let is_total = node.int("compare_type")? == TOTAL_ORDER;
    let is_ordering = !matches!(direction, Compare::Equal | Compare::NotEqual);
    let mut operands = node.sources::<2>();
    match operands[0].dtype() {
        DType::F32 if is_total => operands = operands.map(rank_in_total_order),
        DType::Bool if is_ordering => operands = operands.map(Val::to_i32),
        DType::Complex64 if !is_ordering => {
            let [x, y] = operands.map(Complex::of);
            let differs = x.re.not_equal(y.re) | x.im.not_equal(y.im);
            return Ok(if direction == Compare::Equal {
                bits::not(differs)
            } else {
                differs
            });
        }
        _ => {}
    }
    Ok(node.cx.op(direction, &operands))
}

/// A float's bits are its sign and magnitude, so those of negative floats are in reverse order.
fn rank_in_total_order(x: Val) -> Val {
    let bits = x.unary(Op::Bitcast(DType::I32));
    let reversed = bits.binary(Binary::BitwiseXor, i32::MAX);
    reversed.when(bits.less(0), bits)
}

fn select<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let [condition, then, otherwise] = node.sources();
    match condition.uniform() {
        // The side that is chosen gets the result's shape from the broadcasts of the operands.
        Some(0.0) => Ok(otherwise),
        Some(_) => Ok(then),
        None => Ok(then.when(condition, otherwise)),
    }
}

fn clamp<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    let [low, x, high] = node.sources();
    Ok(minimum(maximum(x, low), high))
}
