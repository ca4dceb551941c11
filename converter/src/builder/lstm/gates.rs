//! Reads the weights of one LSTM gate out of a loop's body.
//!
//! A gate is `W·x + R·h + b`, but frameworks spell it in many ways: one matrix product for all four
//! gates that is then split or sliced, one product on `concat(x, h)`, or extra constant terms.

use tflc_ir::op::{Activation, SliceMasks};
use tflc_ir::{Node, Op, Tensor, ValueId};

use super::loop_view::{LoopView, operands_of};

/// A gate is a sum of a few terms. The bound keeps the search short in loops that are no LSTM.
const MAX_GATE_NODES: usize = 16;

/// The matrices are row-major, with one row for each unit.
pub(super) struct Gate {
    pub input_weights: Vec<f32>,
    pub recurrent_weights: Vec<f32>,
    pub bias: Vec<f32>,
}

/// One summand of a gate: as many columns of a matrix as there are units.
#[derive(Clone, Copy)]
struct Term {
    matrix: ValueId,
    first_column: usize,
}

/// What a matrix product inside a gate multiplies.
enum Operand {
    StepInput,
    HiddenState,
}

pub(super) struct GateReader<'a> {
    view: &'a LoopView<'a>,
    hidden_variable: usize,
    units: usize,
    /// The loop variable from which the gates read the step's input, once one has been seen.
    pub sequence_variable: Option<usize>,
}

impl<'a> GateReader<'a> {
    pub fn new(view: &'a LoopView<'a>, hidden_variable: usize, units: usize) -> Self {
        Self {
            view,
            hidden_variable,
            units,
            sequence_variable: None,
        }
    }

    /// Reads the gate whose value, before the activation, is `value`.
    pub fn read(&mut self, value: ValueId) -> Option<Gate> {
        if self.column_count(value)? != self.units {
            return None;
        }
        let mut gate = Gate {
            input_weights: Vec::new(),
            recurrent_weights: Vec::new(),
            bias: vec![0.0; self.units],
        };
        let mut terms = vec![Term {
            matrix: value,
            first_column: 0,
        }];
        for _ in 0..MAX_GATE_NODES {
            let Some(term) = terms.pop() else {
                let is_complete =
                    !gate.input_weights.is_empty() && !gate.recurrent_weights.is_empty();
                return is_complete.then_some(gate);
            };
            self.read_term(term, &mut gate, &mut terms)?;
        }
        None
    }

    /// Adds `term` to the gate, or pushes the terms that it is made of.
    fn read_term(&mut self, term: Term, gate: &mut Gate, terms: &mut Vec<Term>) -> Option<()> {
        let body = self.view.body;
        if let Some(constant) = body.constant(term.matrix) {
            return add_bias(&mut gate.bias, constant, term.first_column);
        }
        let node = body.producer(term.matrix)?;
        match &node.op {
            op if *op == Op::ADD => {
                for &matrix in &node.inputs {
                    let is_broadcast = self.column_count(matrix) != self.column_count(term.matrix);
                    if is_broadcast && body.constant(matrix).is_none() {
                        return None;
                    }
                    terms.push(Term { matrix, ..term });
                }
            }
            Op::FullyConnected(options) if options.activation == Activation::None => {
                self.add_weights(gate, node, term.first_column)?;
                if let Some(bias) = node.input(2) {
                    terms.push(Term {
                        matrix: bias,
                        ..term
                    });
                }
            }
            _ => {
                let mut whole = self.columns_taken_by(node, term.matrix)?;
                whole.first_column += term.first_column;
                terms.push(whole);
            }
        }
        Some(())
    }

    fn column_count(&self, matrix: ValueId) -> Option<usize> {
        let shape = self.view.body.shape(matrix);
        if shape.rank() != Some(2) {
            return None;
        }
        shape.size(1)
    }

    /// If `node` splits or slices a matrix by columns, finds where in it the result `part` starts.
    fn columns_taken_by(&self, node: &Node, part: ValueId) -> Option<Term> {
        let term = match node.op {
            Op::Split { .. } if self.is_column_axis(node.inputs[0]) => Term {
                matrix: node.inputs[1],
                first_column: self.columns_before(node, part)?,
            },
            Op::SplitV { .. } if self.is_column_axis(node.inputs[2]) => Term {
                matrix: node.inputs[0],
                first_column: self.columns_before(node, part)?,
            },
            Op::StridedSlice(SliceMasks {
                begin: begin_mask,
                ellipsis: 0,
                new_axis: 0,
                shrink: 0,
                ..
            }) if self.integers(node.inputs[3])? == [1, 1] => {
                let starts_at_first_column = begin_mask & 0b10 != 0;
                let first_column = if starts_at_first_column {
                    0
                } else {
                    self.integers(node.inputs[1])?[1].try_into().ok()?
                };
                Term {
                    matrix: node.inputs[0],
                    first_column,
                }
            }
            _ => return None,
        };
        let body = self.view.body;
        let keeps_all_rows = body.shape(term.matrix).size(0)? == body.shape(part).size(0)?;
        keeps_all_rows.then_some(term)
    }

    fn integers(&self, constant: ValueId) -> Option<Vec<i64>> {
        self.view.body.constant(constant)?.to_i64s().ok()
    }

    fn is_column_axis(&self, axis: ValueId) -> bool {
        matches!(self.integers(axis).as_deref(), Some([1 | -1]))
    }

    /// The number of columns in the results of `split` that come before `part`.
    fn columns_before(&self, split: &Node, part: ValueId) -> Option<usize> {
        let earlier = split.outputs.iter().take_while(|&&output| output != part);
        earlier.map(|&output| self.column_count(output)).sum()
    }

    /// Copies the gate's rows out of the weights of a FULLY_CONNECTED `layer`.
    ///
    /// The layer reads the step's input, the hidden state, or both side by side.
    fn add_weights(&mut self, gate: &mut Gate, layer: &Node, first_row: usize) -> Option<()> {
        let body = self.view.body;
        let input = layer.inputs[0];
        let weights = body.constant(layer.inputs[1])?;
        let depth = self.column_count(input)?;
        if depth == 0 || weights.shape().last() != Some(&depth) {
            return None;
        }
        let weights = weights.values::<f32>().ok()?;
        let rows = weights.get(first_row * depth..(first_row + self.units) * depth)?;

        let parts = operands_of(body, input, Op::Concat { axis: 1 })
            .or_else(|| operands_of(body, input, Op::Concat { axis: -1 }))
            .unwrap_or(&layer.inputs[..1]);
        let mut start = 0;
        for &part in parts {
            let end = start + self.column_count(part)?;
            let destination = match self.classify(part)? {
                Operand::HiddenState => &mut gate.recurrent_weights,
                Operand::StepInput => &mut gate.input_weights,
            };
            if !destination.is_empty() {
                return None;
            }
            for row in rows.chunks_exact(depth) {
                destination.extend_from_slice(&row[start..end]);
            }
            start = end;
        }
        Some(())
    }

    fn classify(&mut self, mut value: ValueId) -> Option<Operand> {
        let body = self.view.body;
        // Outside training, Keras still multiplies by a dropout mask, which is all ones.
        if let Some(&[masked, mask]) = operands_of(body, value, Op::MUL)
            && body.constant(mask)?.uniform() == Some(1.0)
            && body.shape(masked).same_as(body.shape(value))
        {
            value = masked;
        }
        if value == self.view.argument(self.hidden_variable) {
            return Some(Operand::HiddenState);
        }
        // All gates have to read the same sequence.
        let sequence = self.view.sequence_read_by(value)?;
        let expected = *self.sequence_variable.get_or_insert(sequence);
        (sequence == expected).then_some(Operand::StepInput)
    }
}

/// Adds a constant term to the bias: either one number, or some columns of a row vector.
fn add_bias(bias: &mut [f32], constant: &Tensor, first_column: usize) -> Option<()> {
    let values = constant.values::<f32>().ok()?;
    if let [number] = values[..] {
        for sum in bias {
            *sum += number;
        }
        return Some(());
    }
    let is_row_vector = constant.shape().last() == Some(&values.len());
    if !is_row_vector {
        return None;
    }
    let columns = values.get(first_column..first_column + bias.len())?;
    for (sum, term) in bias.iter_mut().zip(columns) {
        *sum += term;
    }
    Some(())
}
