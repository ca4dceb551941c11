//! Expands operators without a sound integer kernel into operators that have one.

use crate::kernels::Kernels;
use crate::plan::{GraphPlan, NodePlan};
use crate::roles::part_of;
use crate::{Range, Result};
use tflc_ir::op::{Activation, Binary, Unary};
use tflc_ir::{DType, Graph, Node, Op, Tensor, ValueId};

/// An operand of a step.
enum Arg {
    /// This operand of the expanded node.
    Operand(usize),
    /// The result of this earlier step.
    Step(usize),
    Scalar(f32),
    Constant(Tensor),
}

pub(crate) struct Step {
    pub op: Op,
    args: Vec<Arg>,
    /// The range of the step's result, given that of the whole expansion's.
    range: fn(Range) -> Range,
}

fn step<const N: usize>(op: impl Into<Op>, args: [Arg; N], range: fn(Range) -> Range) -> Step {
    Step { op: op.into(), args: args.into(), range }
}

fn last<const N: usize>(op: impl Into<Op>, args: [Arg; N]) -> Step {
    step(op, args, |result| result)
}

/// Whether to expand a node even where its own kernel exists.
pub(crate) fn is_preferred(graph: &Graph, node: &Node) -> bool {
    match node.op {
        // NEG negates the codes and forgets the zero point; the other two ignore quantization.
        Op::Unary(Unary::Neg | Unary::ZerosLike) | Op::Cast(_) => true,
        Op::Binary(Binary::Div, _) => graph.constant(node.inputs[1]).is_some(),
        _ => false,
    }
}

/// The steps that compute the same as `node`. The last gives its result.
pub(crate) fn steps(graph: &Graph, node: &Node) -> Option<Vec<Step>> {
    use Arg::{Operand, Scalar, Step};
    const X: Arg = Operand(0);
    let clamp = |min, max| vec![last(Binary::Maximum, [X, Scalar(min)]), last(Binary::Minimum, [Step(0), Scalar(max)])];
    Some(match node.op {
        Op::Unary(Unary::Square) => vec![last(Op::MUL, [X, X])],
        Op::Unary(Unary::Neg) => vec![last(Op::MUL, [X, Scalar(-1.0)])],
        Op::Unary(Unary::ZerosLike) => vec![last(Op::MUL, [X, Scalar(0.0)])],
        Op::Unary(Unary::ReluN1To1) => clamp(-1.0, 1.0),
        Op::Unary(Unary::Relu0To1) => clamp(0.0, 1.0),
        Op::Unary(Unary::HardSwish) => vec![
            step(Op::Binary(Binary::Add, Activation::Relu6), [X, Scalar(3.0)], |_| Range::new(0.0, 6.0)),
            step(Op::MUL, [Step(0), Scalar(1.0 / 6.0)], |_| Range::new(0.0, 1.0)),
            last(Op::MUL, [X, Step(1)]),
        ],
        Op::Unary(Unary::Elu) => vec![
            step(Binary::Minimum, [X, Scalar(0.0)], |_| Range::new(-12.0, 0.0)),
            step(Unary::Exp, [Step(0)], |_| Range::new(0.0, 1.0)),
            step(Op::SUB, [Step(1), Scalar(1.0)], |_| Range::new(-1.0, 0.0)),
            last(Binary::Maximum, [X, Step(2)]),
        ],
        Op::Binary(Binary::SquaredDifference, _) => vec![
            step(Op::SUB, [X, Operand(1)], |square| Range::around_zero(square.magnitude().sqrt())),
            last(Op::MUL, [Step(0), Step(0)]),
        ],
        Op::Binary(Binary::Div, activation) => {
            vec![last(
                Op::Binary(Binary::Mul, activation),
                [X, Arg::Constant(reciprocal(graph.constant(node.inputs[1])?)?)],
            )]
        }
        Op::Binary(Binary::Pow, _) if graph.shape(node.inputs[0]).same_as(graph.shape(node.outputs[0])) => {
            power(graph.constant(node.inputs[1])?.uniform()?)?
        }
        Op::Cast(DType::F32) if graph.dtype(node.inputs[0]) == DType::Bool => {
            vec![last(Op::SelectV2, [X, Scalar(1.0), Scalar(0.0)])]
        }
        _ => return None,
    })
}

fn power(exponent: f64) -> Option<Vec<Step>> {
    use Arg::Step;
    const X: Arg = Arg::Operand(0);
    Some(match exponent {
        -0.5 => vec![last(Unary::Rsqrt, [X])],
        0.5 => vec![last(Unary::Sqrt, [X])],
        2.0 => vec![last(Op::MUL, [X, X])],
        3.0 => vec![
            step(Op::MUL, [X, X], |cube| Range::new(0.0, cube.magnitude().cbrt().powi(2))),
            last(Op::MUL, [Step(0), X]),
        ],
        _ => return None,
    })
}

fn reciprocal(divisor: &Tensor) -> Option<Tensor> {
    let values: Vec<f32> = divisor.values::<f32>().ok()?.iter().map(|value| 1.0 / value).collect();
    values.iter().all(|value| value.is_finite()).then(|| Tensor::from_vec(divisor.shape(), values).ok())?
}

/// Expands each integer node that needs it. The node itself becomes the last step.
pub(super) fn all(graph: &mut Graph, plan: &mut GraphPlan, kernels: Kernels) -> Result<()> {
    let needs_it =
        |node: &&Node| plan[node.id].scheme.int().is_some_and(|int| !kernels.runs_directly(graph, node, int));
    let expansions: Vec<_> =
        graph.nodes().filter(needs_it).filter_map(|node| Some((node.clone(), steps(graph, node)?))).collect();
    expansions.into_iter().try_for_each(|(node, steps)| replace(graph, plan, &node, steps))
}

fn replace(graph: &mut Graph, plan: &mut GraphPlan, node: &Node, steps: Vec<Step>) -> Result<()> {
    let (original, result) = (plan[node.id].clone(), plan[node.outputs[0]].range);
    let (mut results, count) = (Vec::new(), steps.len());
    for Step { op, args, range } in steps {
        // A step that selects among its operands sees no more of them than it gives.
        let limits = if crate::roles::only_selects(&op) { range(result) } else { Range::ALL };
        let sees = args
            .iter()
            .map(|arg| if let Arg::Operand(at) = arg { limits.clamped_to(original.sees(*at)) } else { limits })
            .collect();
        let inputs =
            args.into_iter().map(|arg| value_of(graph, plan, node, &results, arg)).collect::<Result<Vec<_>>>()?;
        let id = if results.len() + 1 == count {
            graph.set_op(node.id, op);
            graph.set_inputs(node.id, &inputs);
            node.id
        } else {
            graph.apply(op.clone(), &inputs, part_of(node, &op))?
        };
        plan.grow_to(graph);
        let value = graph.node(id).outputs[0];
        plan[id] = NodePlan { sees, ..original.clone() };
        plan[value].range = range(result);
        results.push(value);
    }
    Ok(())
}

fn value_of(graph: &mut Graph, plan: &mut GraphPlan, node: &Node, results: &[ValueId], arg: Arg) -> Result<ValueId> {
    let tensor = match arg {
        Arg::Operand(operand) => return Ok(node.inputs[operand]),
        Arg::Step(index) => return Ok(results[index]),
        Arg::Scalar(value) => Tensor::scalar(value),
        Arg::Constant(tensor) => tensor,
    };
    let range = Range::of(&tensor.values()?);
    let value = graph.add_constant(tensor);
    plan.grow_to(graph);
    plan[value].range = range;
    Ok(value)
}
