//! Shrinks the huge constants with which a model masks the logits of a softmax.
//!
//! `softmax(x + (1 - mask) * -1e9)` gives NaN in float16, where the constant is infinite and
//! `0 * inf` is NaN. It becomes `softmax(max(x + (1 - mask) * -10000, -5000))`. A masked logit still
//! gets the probability 0. The maximum makes all masked logits equal, as rounding does beside
//! -1e9, so a row that is wholly masked stays uniform.

use std::collections::HashMap;

use tflc_ir::op::{Activation, Binary};
use tflc_ir::{DType, Graph, Op, Tensor, ValueId};

use super::MAX;
use super::ranges::Range;
use crate::builder::Builder;
use crate::passes::edit::find_nodes;

const MASKED: f32 = -10_000.0;
const FLOOR: f64 = -5_000.0;

/// How many operators may lie between a mask's constant and its softmax.
const MAX_DEPTH: usize = 8;

/// Returns whether any mask was found.
pub fn shrink(graph: &mut Graph, ranges: &[Range]) -> bool {
    let softmaxes = find_nodes(graph, |site| {
        matches!(site.op(), Op::Softmax { beta } if *beta == 1.0) && site.data().dtype == DType::F32
    });
    Builder::edit(graph, |builder| {
        let mut shrinker = Shrinker {
            builder,
            ranges,
            known: HashMap::new(),
        };
        let mut has_changed = false;
        for id in softmaxes {
            let logits = shrinker.builder.graph.node(id).inputs[0];
            if let Some(shrunk) = shrinker.shrink(logits, Sign::Plus, MAX_DEPTH)
                && let Ok(floored) = shrinker.builder.with_scalar(Binary::Maximum, shrunk, FLOOR)
            {
                shrinker.builder.graph.set_input(id, 0, floored);
                has_changed = true;
            }
        }
        has_changed
    })
}

/// Whether a term is added to the logits or taken from them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sign {
    Plus,
    Minus,
}

impl Sign {
    fn factor(self) -> f32 {
        if self == Self::Plus { 1.0 } else { -1.0 }
    }

    fn opposite(self) -> Self {
        if self == Self::Plus {
            Self::Minus
        } else {
            Self::Plus
        }
    }
}

struct Shrinker<'a> {
    builder: &'a mut Builder,
    ranges: &'a [Range],
    /// The layers of a model share one mask, and so share its replacement.
    known: HashMap<(ValueId, Sign), Option<ValueId>>,
}

impl Shrinker<'_> {
    /// A copy of a term of the logits with smaller masks, if it has any.
    fn shrink(&mut self, term: ValueId, sign: Sign, depth: usize) -> Option<ValueId> {
        if let Some(&known) = self.known.get(&(term, sign)) {
            return known;
        }
        let shrunk = match self.builder.graph.constant(term) {
            Some(_) => self.shrink_constant(term, sign),
            None => self.shrink_operands(term, sign, depth.checked_sub(1)?),
        };
        self.known.insert((term, sign), shrunk);
        shrunk
    }

    fn shrink_constant(&mut self, term: ValueId, sign: Sign) -> Option<ValueId> {
        if self.ranges.get(term.index())?.peak <= MAX {
            return None;
        }
        let tensor = self.builder.graph.constant(term)?;
        let mut values = tensor.values::<f32>().ok()?.into_owned();
        if values.iter().any(|value| value * sign.factor() > MAX) {
            return None;
        }
        for value in &mut values {
            if *value * sign.factor() < -MAX {
                *value = MASKED * sign.factor();
            }
        }
        let shrunk = Tensor::from_vec(tensor.shape(), values).ok()?;
        Some(self.builder.constant(shrunk))
    }

    fn shrink_operands(&mut self, term: ValueId, sign: Sign, depth: usize) -> Option<ValueId> {
        let node = self.builder.graph.producer(term)?.clone();
        let mut inputs = node.inputs.clone();
        for (operand, value) in node.operands() {
            if self.builder.dtype(value) != DType::F32 {
                continue;
            }
            let shrunk = match node.op {
                Op::Binary(Binary::Sub, Activation::None) if operand == 1 => {
                    self.shrink(value, sign.opposite(), depth)
                }
                Op::Binary(Binary::Add | Binary::Sub, Activation::None)
                | Op::Select
                | Op::SelectV2 => self.shrink(value, sign, depth),
                Op::Binary(Binary::Mul, Activation::None)
                    if self.is_whole(node.inputs[1 - operand], MAX_DEPTH) =>
                {
                    // The whole number is 0 or 1, or else 0 or -1, so the constant has either sign.
                    self.shrink_constant(value, Sign::Plus)
                        .or_else(|| self.shrink_constant(value, Sign::Minus))
                }
                _ if node.op.only_moves_data() && node.outputs.len() == 1 => {
                    self.shrink(value, sign, depth)
                }
                _ => None,
            };
            inputs[operand] = shrunk.unwrap_or(value);
        }
        if inputs[..] == node.inputs[..] {
            return None;
        }
        self.builder.origin = node.origin;
        // The builder would fold the SELECT_V2 that makes a constant a computed tensor.
        let ty = self.builder.graph.ty(term).clone();
        let results = self.builder.declare(node.op, &inputs, vec![ty]).ok()?;
        results.first().copied()
    }

    /// Whether a value holds only whole numbers, by the samples or else by how it is computed. A
    /// fraction times a huge constant would be no mask.
    fn is_whole(&self, value: ValueId, depth: usize) -> bool {
        let graph = &self.builder.graph;
        if graph.dtype(value) != DType::F32 {
            return graph.ty(value).quant.is_none() && !graph.dtype(value).is_float();
        }
        if let Some(range) = self.ranges.get(value.index())
            && range.is_measured
        {
            return !range.has_fractions;
        }
        let Some(node) = graph.producer(value) else {
            return false;
        };
        let keeps_whole = node.op.only_selects()
            || matches!(
                node.op,
                Op::Cast(_) | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _)
            );
        keeps_whole
            && depth > 0
            && node.inputs.len() <= 3
            && node
                .operands()
                .all(|(_, operand)| self.is_whole(operand, depth - 1))
    }
}
