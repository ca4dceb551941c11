//! Reductions along axes, and `map`.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, ensure};

use super::Lower::{Many, One};
use super::body::{Body, shaped_like};
use super::{Lowering, Node, row};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::reduction::{self, ReduceSpec, empty_result};

pub const TABLE: &[Lowering] = &[row("reduce", Many(reduce)), row("map", One(map))];

/// The tensors that are reduced together, and the value that each reduction starts from.
pub struct Reduced<'a> {
    pub inputs: Vec<Val<'a>>,
    pub initial: Vec<Val<'a>>,
}

impl<'a> Reduced<'a> {
    /// Reads the first `count` operands, which are the inputs and then their initial values.
    pub fn of(node: &Node<'a>, count: usize) -> Result<Self> {
        ensure!(
            count > 0 && count.is_multiple_of(2),
            "it needs an initial value for each input"
        );
        let mut inputs: Vec<_> = (0..count).map(|index| node.input(index)).collect();
        let initial = inputs.split_off(count / 2);
        // The region may work in a wider type than the inputs have.
        for (index, x) in inputs.iter_mut().enumerate() {
            *x = x.cast(node.result_dtype(index)?);
        }
        let pairs = initial.into_iter().zip(&inputs);
        let initial = pairs.map(|(value, x)| value.cast(x.dtype())).collect();
        Ok(Self { inputs, initial })
    }

    /// The builtin reduction, if there is one input and the region computes one.
    pub fn kind(&self, body: &Body) -> Option<Reduce> {
        match self.inputs[..] {
            [x] => body.reduction(x.dtype()),
            _ => None,
        }
    }

    /// Lets the initial value take part in the result of a builtin reduction, if it can change it.
    pub fn with_initial(&self, y: Val<'a>, kind: Reduce, body: &Body<'a>) -> Result<Vec<Val<'a>>> {
        if self.initial[0].uniform() == Some(empty_result(kind, y.dtype())) {
            return Ok(vec![y]);
        }
        body.combine(&[y], &self.initial)
    }
}

fn reduce<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let reduced = Reduced::of(node, node.operands.len())?;
    let x = reduced.inputs[0];
    let axes = node.axes("dimensions", x.rank()?)?;
    let body = Body::of(node)?;
    if let Some(kind) = reduced.kind(&body) {
        return reduced.with_initial(builtin(x, kind, &axes)?, kind, &body);
    }
    if let [axis] = axes[..]
        && reduced.inputs.len() == 2
        && node.operand(1).iota_axis == Some(axis)
        && let Some(kind) = arg_reduction(&body)
        && reduced.initial[0].uniform() == Some(worst_value(kind, x.dtype()))
        && reduced.initial[1].uniform() == Some(0.0)
    {
        let find = if kind == Reduce::Max {
            reduction::arg_max
        } else {
            reduction::arg_min
        };
        let keys = if x.dtype() == DType::Bool {
            x.to_i32()
        } else {
            x
        };
        let indices = find(keys, node.cx.size(axis), reduced.inputs[1].dtype());
        return Ok(vec![builtin(keys, kind, &axes)?.cast(x.dtype()), indices]);
    }

    let mut values = reduced.inputs;
    for &axis in &axes {
        values = reduce_in_halves(values, axis, &reduced.initial, &body)?;
    }
    if !axes.is_empty() {
        let axes: Vec<_> = axes.iter().map(|&axis| axis as i32).collect();
        values = values
            .into_iter()
            .map(|x| x.squeeze(axes.clone()))
            .collect();
    }
    let initial: Vec<_> = reduced
        .initial
        .iter()
        .map(|&x| shaped_like(x, values[0]))
        .collect();
    body.combine(&initial, &values)
}

/// The value that a search for the maximum or the minimum starts from.
fn worst_value(kind: Reduce, dtype: DType) -> f64 {
    match dtype {
        DType::Bool => f64::from(kind == Reduce::Min),
        _ => empty_result(kind, dtype),
    }
}

fn builtin<'a>(x: Val<'a>, kind: Reduce, axes: &[usize]) -> Result<Val<'a>> {
    let keep_dims = false;
    reduction::reduce(x, x.cx.sizes(axes), ReduceSpec { kind, keep_dims })
}

/// Recognizes the regions with which JAX and XLA find the first maximum or minimum. Their arguments
/// are a value and its index, and then another such pair.
fn arg_reduction(body: &Body) -> Option<Reduce> {
    let formulas = [body.formula(0), body.formula(1)];
    for (kind, comparison) in [(Reduce::Max, "Greater"), (Reduce::Min, "Less")] {
        let is_better = format!("{comparison}($0,$2)");
        // JAX lets a NaN win. That test is folded away for integers.
        for wins in [format!("or({is_better},NotEqual($0,$0))"), is_better] {
            let index = format!("select(or({wins},and(Equal($0,$2),Less($1,$3))),$1,$3)");
            if formulas == [format!("select({wins},$0,$2)"), index] {
                return Some(kind);
            }
        }
        let wins = format!("{comparison}Equal($0,$2)");
        let index = format!("select(Equal($0,$2),minimum($1,$3),select({wins},$1,$3))");
        if formulas == [format!("select({wins},$0,$2)"), index] {
            return Some(kind);
        }
    }
    None
}

/// Reduces an axis to size 1 with any associative region, by combining neighbours in each step.
fn reduce_in_halves<'a>(
    mut values: Vec<Val<'a>>,
    axis: usize,
    initial: &[Val<'a>],
    body: &Body<'a>,
) -> Result<Vec<Val<'a>>> {
    let cx = values[0].cx;
    let mut size = values[0].static_size(axis as i64, "input")?;
    if size == 0 {
        for (x, &fill) in values.iter_mut().zip(initial) {
            *x = x.pad_axis(axis, cx.int(0), cx.int(1), fill)?;
        }
    }
    while size > 1 {
        let evens = cx.size(size / 2).iota() * 2;
        let left: Vec<_> = values
            .iter()
            .map(|x| x.gather(evens, axis as i32))
            .collect();
        let right: Vec<_> = values
            .iter()
            .map(|x| x.gather(evens + 1, axis as i32))
            .collect();
        for (x, combined) in values.iter_mut().zip(body.combine(&left, &right)?) {
            let unpaired = x.narrow(axis, size - size % 2, size % 2)?;
            *x = cx.concat(&[combined, unpaired], axis as i32);
        }
        size = size.div_ceil(2);
    }
    Ok(values)
}

fn map<'a>(node: &Node<'a>) -> Result<Val<'a>> {
    // A map always lists all axes.
    node.ignore(&["dimensions"]);
    let results = Body::of(node)?.apply(&node.all_inputs())?;
    ensure!(results.len() == 1, "its region needs one result");
    Ok(shaped_like(results[0], node.input(0)))
}
