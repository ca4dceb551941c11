//! Comparisons, logic and selection.

use tflc_ir::infer::Entry;
use tflc_ir::op::{Compare, Unary};
use tflc_ir::{Bool, Op, Tensor};

use super::Node;
use super::lowering::{Lowering, binary, one, unary};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::logic;

pub const TABLE: &[Lowering] = &[
    binary("Equal", equal),
    binary("Less", |x, y| x.less(y)),
    binary("LessOrEqual", |x, y| x.less_equal(y)),
    binary("Greater", |x, y| x.greater(y)),
    binary("GreaterOrEqual", |x, y| x.greater_equal(y)),
    binary("And", |x, y| x & y),
    binary("Or", |x, y| x | y),
    binary("Xor", |x, y| x.not_equal(y)),
    unary("Not", |x| x.unary(Unary::LogicalNot)),
    unary("IsNaN", logic::is_nan),
    one("IsInf", is_infinite),
    one("Where", select),
];

fn equal<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let computed = x.equal(y);
    let known = known_equalities(x, y).and_then(|all| all.into_iter().collect::<Option<Vec<_>>>());
    if let Some(known) = known
        && let Some(sizes) = computed.shape().sizes()
        && let Ok(tensor) = Tensor::from_vec(&sizes, known.into_iter().map(Bool::from).collect())
    {
        return x.cx.constant(tensor);
    }
    computed
}

/// For two lists of sizes, what is known at conversion time of whether each pair is equal.
fn known_equalities(x: Val, y: Val) -> Option<Vec<Option<bool>>> {
    let left = x.entries()?;
    let mut right = y.entries()?;
    if let [only] = right[..] {
        right = vec![only; left.len()];
    } else if x.shape() != y.shape() {
        return None;
    }
    let pairs = left.into_iter().zip(right);
    let equalities = pairs.map(|pair| match pair {
        (Entry::Known(a), Entry::Known(b)) => Some(a == b),
        (Entry::Size(a), Entry::Size(b)) if a == b => Some(true),
        (Entry::Size(_), Entry::Known(..0)) | (Entry::Known(..0), Entry::Size(_)) => Some(false),
        _ => None,
    });
    Some(equalities.collect())
}

fn is_infinite(node: Node) -> Result<Val> {
    let x = node.input(0);
    let detects_positive = node.attr("detect_positive", true);
    let detects_negative = node.attr("detect_negative", true);
    Ok(match (detects_positive, detects_negative) {
        (true, true) => logic::is_infinite(x),
        (true, false) => logic::is_positive_infinity(x),
        (false, true) => logic::is_negative_infinity(x),
        (false, false) => x.less(x),
    })
}

fn select(node: Node) -> Result<Val> {
    let [condition, then, otherwise] = node.inputs();
    let selected = logic::select(condition, then, otherwise);
    Ok(select_sizes(condition, [then, otherwise], selected).unwrap_or(selected))
}

/// PyTorch writes `expand` as `Where(Equal(shape, -1), 1, shape)`. Choosing element by element
/// keeps what is known of each size, which one SELECT would lose.
fn select_sizes<'a>(condition: Val<'a>, sides: [Val<'a>; 2], selected: Val<'a>) -> Option<Val<'a>> {
    let shape = selected.shape();
    let is_list = shape.rank() == Some(1) && sides.iter().all(|side| side.shape() == shape);
    let has_entries = sides.iter().any(|side| side.entries().is_some());
    if !is_list || !has_entries || condition.shape() != shape || selected.constant().is_some() {
        return None;
    }
    let truths = match condition.constant() {
        Some(tensor) => Vec::from_iter(tensor.to_i64s().ok()?.iter().map(|&bit| Some(bit != 0))),
        None => {
            let test = condition.producer()?;
            if test.op != Op::Compare(Compare::Equal) {
                return None;
            }
            known_equalities(test.inputs[0], test.inputs[1])?
        }
    };

    let length = truths.len();
    let mut candidates = sides.to_vec();
    let mut positions = Vec::new();
    for (index, &truth) in truths.iter().enumerate() {
        positions.push(match truth {
            Some(true) => index,
            Some(false) => length + index,
            None => 2 * length + index,
        });
    }
    if truths.contains(&None) {
        candidates.push(selected);
    }
    let cx = selected.cx;
    Some(cx.concat(&candidates, 0).gather(cx.sizes(&positions), 0))
}
