//! Matrix products, Einsum and linear algebra.

use tflc_ir::ensure;
use tflc_ir::limits::MAX_RANK;

use super::Node;
use super::lowering::{Lowering, one};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::ops::{einsum, linalg};

pub const TABLE: &[Lowering] = &[
    one("MatMul", |node| numpy_matmul(node.input(0), node.input(1))),
    one("Gemm", gemm),
    one("Einsum", einsum),
    one("Det", |node| linalg::determinant(node.input(0))),
    one("com.microsoft.Inverse", |node| {
        linalg::inverse(node.input(0))
    }),
];

const ELLIPSIS: &str = "...";

/// NumPy's `matmul`, which takes a vector as a row on the left and as a column on the right.
pub fn numpy_matmul<'a>(a: Val<'a>, b: Val<'a>) -> Result<Val<'a>> {
    if b.rank()? == 1 {
        return Ok(numpy_matmul(a, b.expand_dims(1))?.squeeze(vec![-1]));
    }
    if a.rank()? == 1 {
        return Ok(numpy_matmul(a.expand_dims(0), b)?.squeeze(vec![-2]));
    }
    matmul(a, b, MatMulSpec::default())
}

/// `alpha * A B + beta * C`.
pub fn gemm(node: Node) -> Result<Val> {
    let [a, b] = node.inputs();
    let is_vector = a.rank()? == 1;
    let spec = MatMulSpec {
        transpose_a: node.attr("transA", false) && !is_vector,
        transpose_b: node.attr("transB", false),
    };
    let product = if is_vector {
        matmul(a.expand_dims(0), b, spec)?.squeeze(vec![0])
    } else {
        matmul(a, b, spec)?
    };
    let y = scaled(product, node.attr("alpha", 1.0));
    let beta = node.attr("beta", 1.0);
    Ok(match node.nonempty_input(2) {
        Some(c) if beta != 0.0 => y + scaled(c, beta),
        _ => y,
    })
}

pub fn scaled(x: Val, factor: f32) -> Val {
    if factor == 1.0 {
        return x;
    }
    (x.to_f32() * factor).cast(x.dtype())
}

/// More than two operands are contracted from left to right.
fn einsum(node: Node) -> Result<Val> {
    let equation = node.required::<&str>("equation")?.replace(' ', "");
    let operands = node.all_inputs();
    let (subscripts, result) = match equation.split_once("->") {
        Some((subscripts, result)) => (subscripts, result.to_owned()),
        None => (&*equation, implicit_result(&equation)),
    };
    let subscripts: Vec<_> = subscripts.split(',').collect();
    ensure!(
        subscripts.len() == operands.len() && operands.len() <= MAX_RANK,
        "the equation `{equation}` does not fit its inputs"
    );
    if let [only] = subscripts[..] {
        return einsum::einsum(&format!("{only}->{result}"), &operands);
    }

    let mut product = operands[0];
    let mut labels = subscripts[0].to_owned();
    for next in 1..operands.len() {
        let pair = format!("{labels},{}", subscripts[next]);
        labels = match &subscripts[next + 1..] {
            [] => result.clone(),
            later => labels_to_keep(&pair, &(later.concat() + &result)),
        };
        product = einsum::einsum(&format!("{pair}->{labels}"), &[product, operands[next]])?;
    }
    Ok(product)
}

fn letters() -> impl Iterator<Item = char> {
    ('A'..='Z').chain('a'..='z')
}

fn ellipsis_of(subscripts: &str) -> String {
    let has_ellipsis = subscripts.contains(ELLIPSIS);
    String::from(if has_ellipsis { ELLIPSIS } else { "" })
}

/// Without an arrow, the result has the labels that occur once, in alphabetical order.
fn implicit_result(subscripts: &str) -> String {
    let mut result = ellipsis_of(subscripts);
    result.extend(letters().filter(|&letter| subscripts.matches(letter).count() == 1));
    result
}

/// The labels of `subscripts` that are needed `later`.
fn labels_to_keep(subscripts: &str, later: &str) -> String {
    let mut kept = ellipsis_of(subscripts);
    kept.extend(letters().filter(|&letter| subscripts.contains(letter) && later.contains(letter)));
    kept
}
