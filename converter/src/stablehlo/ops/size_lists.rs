//! Takes lists of sizes apart into the scalars that the program has joined them from.
//!
//! With symbolic shapes, JAX builds every shape, offset and padding as a concatenation of reshaped
//! scalars. Reading those scalars directly keeps that work out of the model, and keeps the static
//! ones constant through arithmetic on whole lists.

use tflc_ir::Op;

use crate::builder::Result;
use crate::builder::expr::Val;

/// How many operators are looked through. Each may have two operands to look at.
const MAX_DEPTH: usize = 6;

/// The elements of a short tensor of integers, as int32 scalars.
pub fn elements(list: Val) -> Result<Vec<Val>> {
    let scalars = take_apart(list, MAX_DEPTH)?;
    Ok(scalars.into_iter().map(Val::to_i32).collect())
}

fn take_apart(list: Val, depth: usize) -> Result<Vec<Val>> {
    let length = list.length("list of sizes")?;
    if list.rank()? == 0 {
        return Ok(vec![list]);
    }
    if depth > 0
        && length > 0
        && let Some(producer) = list.producer()
    {
        let inputs = &producer.inputs;
        match producer.op {
            Op::Reshape if inputs[0].shape().is_static() => {
                return take_apart(inputs[0], depth - 1);
            }
            Op::Concat { axis: 0 } | Op::Pack { axis: 0 } if inputs.len() <= length => {
                let mut scalars = Vec::new();
                for &part in inputs {
                    scalars.extend(take_apart(part, depth - 1)?);
                }
                return Ok(scalars);
            }
            Op::Binary(..) if inputs.iter().all(|x| is_scalar_or_like(*x, list)) => {
                let left = take_apart(inputs[0], depth - 1)?.into_iter().cycle();
                let right = take_apart(inputs[1], depth - 1)?.into_iter().cycle();
                let pairs = left.zip(right).take(length);
                return Ok(pairs
                    .map(|(a, b)| a.binary(producer.op.clone(), b))
                    .collect());
            }
            _ => {}
        }
    }
    let vector = list.flatten();
    Ok((0..length).map(|i| vector.element(i as i32)).collect())
}

fn is_scalar_or_like(operand: Val, list: Val) -> bool {
    operand.shape().rank() == Some(0) || operand.shape().same_as(&list.shape())
}
