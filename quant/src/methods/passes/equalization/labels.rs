//! Follows the elements of a tensor through reshapes, transposes and slices.
//!
//! Each element gets an integer label, such as its channel, and the operators are run on the
//! labels. That tells which channel of a projection ends up where in a product, however a framework
//! has spelt the split into heads. Dynamic dimensions take the sizes that they have in a sample.

use tflc_ir::{Graph, Node, Op, Tensor, Use, ValueId};

use super::sample_shapes::SizedGraph;
use crate::roles::reads_only_shape;

/// Larger tensors are not followed.
const MAX_ELEMENTS: usize = 1 << 24;

/// An operand that the labelled elements reach, and their labels there.
pub struct Destination {
    pub usage: Use,
    pub labels: Tensor,
}

/// Labels each element of a value by its index, and follows the labels to the operators that
/// compute with them. Returns `None` if a shape is unknown or an element reaches an output.
pub fn follow(
    sized: SizedGraph,
    start: ValueId,
    label: impl Fn(usize) -> i32,
) -> Option<Vec<Destination>> {
    let graph = sized.graph;
    let sizes = sized.sizes(start)?;
    let count: usize = sizes.iter().product();
    if !(1..=MAX_ELEMENTS).contains(&count) {
        return None;
    }
    let labels = Tensor::from_vec(&sizes, (0..count).map(label).collect()).ok()?;

    let mut pending = vec![(start, labels)];
    let mut destinations = Vec::new();
    while let Some((value, labels)) = pending.pop() {
        if graph.is_output(value) || labels.is_empty() {
            return None;
        }
        for &usage in graph.uses(value) {
            let node = graph.node(usage.node);
            if reads_only_shape(&node.op) {
                continue;
            }
            if is_scalar_product(graph, node) || node.op == Op::Reshape {
                let sizes = sized.sizes(node.outputs[0])?;
                pending.push((node.outputs[0], labels.reshaped(&sizes).ok()?));
            } else if rearranges(&node.op) {
                let results = rearranged(graph, node, value, &labels)?;
                pending.extend(node.outputs.iter().copied().zip(results));
            } else {
                destinations.push(Destination {
                    usage,
                    labels: labels.clone(),
                });
            }
        }
    }
    Some(destinations)
}

/// Runs a node on the labels of one operand. Its other operands have to be constants.
fn rearranged(graph: &Graph, node: &Node, value: ValueId, labels: &Tensor) -> Option<Vec<Tensor>> {
    let mut operands = Vec::new();
    for &input in &node.inputs {
        let operand = if input == value {
            labels
        } else {
            graph.constant(input)?
        };
        operands.push(Some(operand));
    }
    tflc_runtime::evaluate(&node.op, &operands).ok()
}

/// Whether a node multiplies all elements by one constant.
pub fn is_scalar_product(graph: &Graph, node: &Node) -> bool {
    let mut constants = node.inputs.iter().filter_map(|&it| graph.constant(it));
    node.op == Op::MUL && constants.any(|factor| factor.len() == 1)
}

/// Whether an operator is one of those with which frameworks split a tensor into heads.
pub fn rearranges(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape
            | Op::Transpose
            | Op::Slice
            | Op::StridedSlice(_)
            | Op::Split { .. }
            | Op::SplitV { .. }
            | Op::Unpack { .. }
    )
}

/// The distinct pairs of labels at equal positions, if no label has two partners.
pub fn one_to_one(left: &[i32], right: &[i32]) -> Option<Vec<(usize, usize)>> {
    if left.len() != right.len() {
        return None;
    }
    let mut right_of = vec![None; label_count(left)];
    let mut left_of = vec![None; label_count(right)];
    for (&left, &right) in left.iter().zip(right) {
        let known_right = *right_of[left as usize].get_or_insert(right);
        let known_left = *left_of[right as usize].get_or_insert(left);
        if known_right != right || known_left != left {
            return None;
        }
    }
    let mut pairs = Vec::new();
    for (left, right) in right_of.into_iter().enumerate() {
        if let Some(right) = right {
            pairs.push((left, right as usize));
        }
    }
    Some(pairs)
}

fn label_count(labels: &[i32]) -> usize {
    labels
        .iter()
        .max()
        .map_or(0, |&greatest| greatest as usize + 1)
}
