//! Removes a FakeQuant whose operand is on its levels already.
//!
//! ONNX Runtime quantizes the result of every Reshape and Transpose again. Those marks would keep
//! the operators from merging with their neighbours.

use tflc_ir::op::Purpose;
use tflc_ir::{Graph, Node, Op};

use crate::rewrite::{OrSkip, Patch, Skip, require};

/// `fake_quant(rearrange(fake_quant(x)))` becomes `rearrange(fake_quant(x))`, if both are alike.
pub fn remove(graph: &Graph, root: &Node) -> Result<Patch, Skip> {
    // The bound keeps a long chain of operators from costing quadratic time.
    const MAX_CHAIN: usize = 8;
    let Op::FakeQuant(params) = &root.op else {
        return Err(Skip::NoMatch);
    };
    require(params.purpose == Purpose::Explicit && params.scales.len() == 1)?;
    let mut value = root.inputs[0];
    for _ in 0..MAX_CHAIN {
        let producer = graph.producer(value).or_skip()?;
        if producer.op == root.op {
            return Ok(root.inputs[0].into());
        }
        require(producer.op.is_reshape() || producer.op == Op::Transpose)?;
        value = producer.inputs[0];
    }
    Err(Skip::NoMatch)
}
