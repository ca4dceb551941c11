//! Greatest common divisors and least common multiples, by Euclid's algorithm in a WHILE.

use tflc_ir::op::Reduce;
use tflc_ir::{DType, ValueId, ensure};

use crate::builder::control::{TensorLoop, formula, tensor_loop};
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;
use crate::builder::{Result, blockers};
use crate::keras::call::{Call, Masked, Site};
use crate::keras::lowering::{Lowering, walking};
use crate::keras::walk::Walker;

pub const TABLE: &[Lowering] = &[walking("ops.Gcd ops.Lcm", lower).takes("x y|x2")];

fn lower(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    let operands = site.formula(walker.builder(), magnitudes)?;
    let steps = TensorLoop {
        state: &operands,
        shared: &[],
        condition: |values| values[1].not_equal(0).reduce_all(Reduce::Any),
    };
    let divisor = tensor_loop(walker, &steps, &take_step)?[0];
    Ok(site.formula(walker.builder(), |call| {
        let [x, y] = operands.map(|operand| call.cx.value(operand));
        let mut result = call.cx.value(divisor);
        if call.layer.class == "Lcm" {
            result = x * y.floor_div(result.max(1));
        }
        Ok(vec![result.cast(call.pair("x", "y")[0].dtype()).into()])
    })?)
}

fn magnitudes(call: Call) -> Result<[ValueId; 2]> {
    let [x, y] = call.pair("x", "y");
    ensure!(
        x.dtype().is_integer() && x.dtype() != DType::U64,
        "it cannot take {} operands",
        x.dtype()
    );
    if matches!(x.dtype(), DType::I64 | DType::U32) {
        return Ok(broadcast_magnitudes(x.cast(DType::I64), y.cast(DType::I64)));
    }
    Ok(broadcast_magnitudes(x.to_i32(), y.to_i32()))
}

fn broadcast_magnitudes<'a>(x: Val<'a>, y: Val<'a>) -> [ValueId; 2] {
    x.max(-x)
        .broadcast_with(y.max(-y))
        .map(|operand| operand.id)
}

/// From `(a, b)` to `(b, a mod b)`. A pair stays as it is once `b` is 0.
fn take_step<F: FrontEnd>(front_end: &mut F, state: &[ValueId]) -> blockers::Result<Vec<ValueId>> {
    formula(front_end.builder(), state, |values| {
        let [a, b] = [values[0], values[1]];
        Ok(vec![b.when(b.not_equal(0), a), a.floor_mod(b.max(1))])
    })
}
