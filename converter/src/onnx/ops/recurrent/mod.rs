//! The attributes of LSTM, GRU and RNN, and the layout of their weights.
//!
//! `W`, `R` and `B` have a first axis for the directions, and then the rows of one gate after
//! another. `B` holds the biases for `W`, and then those for `R`.

mod cells;

use cells::CellStep;
use tflc_ir::{Op, ValueId, ensure};

use super::activations::Activation;
use super::integers::to_int32;
use super::{Attributes, Node};
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};
use crate::builder::ops::matmul::dense;
use crate::builder::ops::shape::fill;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    /// Its gates are input, output, forget and candidate.
    Lstm,
    /// Its gates are update, reset and candidate.
    Gru,
    Plain,
}

impl Cell {
    pub fn state_count(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Lstm => &["Sigmoid", "Tanh", "Tanh"],
            Self::Gru => &["Sigmoid", "Tanh"],
            Self::Plain => &["Tanh"],
        }
    }
}

pub struct Layer {
    pub cell: Cell,
    pub directions: Vec<Direction>,
    is_batch_first: bool,
    /// Bounds the magnitude of each gate's sum.
    clip: Option<f32>,
    /// For an LSTM, whether the forget gate is one minus the input gate.
    couples_gates: bool,
    /// For a GRU, whether the reset gate applies after the product, as in cuDNN and PyTorch.
    resets_after_product: bool,
}

pub struct Direction {
    /// Its place in the first axis of the weights.
    index: usize,
    is_reversed: bool,
    activations: Vec<Activation>,
}

/// What one direction computes with. An optional tensor is absent if the layer lacks it.
pub struct Tensors<'a> {
    /// `[steps, batch, inputs]`, in the order in which this direction reads the steps.
    pub x: Val<'a>,
    /// The number of valid steps of each sample.
    pub lengths: Val<'a>,
    input_weights: Val<'a>,
    input_bias: Val<'a>,
    recurrent_weights: Val<'a>,
    /// Only a GRU that resets after the product cannot add this to the other bias.
    recurrent_bias: Val<'a>,
    peepholes: Val<'a>,
    /// The hidden state and the cell state before the first step.
    initial: [Val<'a>; 2],
}

fn present(value: Val) -> Option<Val> {
    (value.id != ValueId::ABSENT).then_some(value)
}

fn plus<'a>(x: Val<'a>, optional: Val<'a>) -> Val<'a> {
    present(optional).map_or(x, |term| x + term)
}

impl<'a> Tensors<'a> {
    /// `x` comes first, and the initial states come last.
    pub fn to_vec(&self) -> Vec<Val<'a>> {
        vec![
            self.x,
            self.lengths,
            self.input_weights,
            self.input_bias,
            self.recurrent_weights,
            self.recurrent_bias,
            self.peepholes,
            self.initial[0],
            self.initial[1],
        ]
    }

    /// The inverse of [`Self::to_vec`].
    pub fn from_ids(cx: Cx<'a>, ids: &[ValueId]) -> Self {
        Self {
            x: cx.value(ids[0]),
            lengths: cx.value(ids[1]),
            input_weights: cx.value(ids[2]),
            input_bias: cx.value(ids[3]),
            recurrent_weights: cx.value(ids[4]),
            recurrent_bias: cx.value(ids[5]),
            peepholes: cx.value(ids[6]),
            initial: [cx.value(ids[7]), cx.value(ids[8])],
        }
    }

    /// The size of the weights that every step reads.
    pub fn recurrent_bytes(&self) -> usize {
        self.recurrent_weights.shape().elements().unwrap_or(0) * size_of::<f32>()
    }

    /// The input's share of all gates.
    pub fn project(&self, x: Val<'a>) -> Val<'a> {
        plus(dense(x, self.input_weights), self.input_bias)
    }
}

impl Direction {
    /// Puts the steps in the order of this direction, or back in their own order.
    pub fn order_steps<'a>(&self, steps: Val<'a>, lengths: Val<'a>) -> Val<'a> {
        if !self.is_reversed {
            return steps;
        }
        let op = Op::ReverseSequence {
            seq_axis: 0,
            batch_axis: 1,
        };
        match present(lengths) {
            Some(lengths) => steps.binary(op, lengths),
            None => steps.binary(Op::Reverse, steps.cx.ints(&[0])),
        }
    }
}

impl Layer {
    pub fn read(op: &str, attributes: &Attributes) -> Result<Self> {
        let cell = match op {
            "LSTM" => Cell::Lstm,
            "GRU" => Cell::Gru,
            _ => Cell::Plain,
        };
        // The weights tell the size.
        attributes.ignore(&["hidden_size"]);
        Ok(Self {
            cell,
            directions: read_directions(cell, attributes)?,
            is_batch_first: attributes.get("layout")?.unwrap_or(false),
            clip: attributes.get("clip")?,
            couples_gates: attributes.get("input_forget")?.unwrap_or(false),
            resets_after_product: attributes.get("linear_before_reset")?.unwrap_or(false),
        })
    }

    pub fn tensors<'a>(&self, node: Node<'a>, direction: &Direction) -> Result<Tensors<'a>> {
        let cx = node.cx;
        let index = cx.size(direction.index);
        let mut x = node.input(0);
        ensure!(x.rank()? == 3, "its input needs three axes");
        if self.is_batch_first {
            x = x.transpose(&[1, 0, 2]);
        }
        let lengths = node.optional_input(4).map(to_int32);
        let is_full = lengths.and_then(Val::uniform) == x.size(0).uniform().or(Some(-1.0));
        let lengths = lengths.filter(|_| !is_full).unwrap_or(cx.absent());

        let recurrent_weights = node.input(2).gather(index, 0);
        let mut biases = [cx.absent(); 2];
        if let Some(both) = node.optional_input(3) {
            let halves = both.gather(index, 0).split(0, 2)?;
            biases = if self.resets_after_product {
                [halves[0], halves[1]]
            } else {
                [halves[0] + halves[1], cx.absent()]
            };
        }

        let state_shape = cx.vector(&[x.size(1), recurrent_weights.size(1)]);
        let mut initial = [cx.absent(); 2];
        for (position, state) in initial[..self.cell.state_count()].iter_mut().enumerate() {
            *state = match node.optional_input(5 + position) {
                Some(given) => given.gather(index, self.is_batch_first.into()),
                None => fill(state_shape, cx.float(0.0)),
            };
        }
        let peepholes = node.optional_input(7).map(|all| all.gather(index, 0));
        Ok(Tensors {
            x: direction.order_steps(x, lengths),
            lengths,
            input_weights: node.input(1).gather(index, 0),
            input_bias: biases[0],
            recurrent_weights,
            recurrent_bias: biases[1],
            peepholes: peepholes.unwrap_or(cx.absent()),
            initial,
        })
    }

    /// Returns the hidden states of all steps, and then the last states.
    pub fn unrolled<'a>(
        &self,
        direction: &Direction,
        tensors: &Tensors<'a>,
        step_count: usize,
    ) -> Result<Vec<Val<'a>>> {
        let cx = tensors.x.cx;
        let mut states = tensors.initial[..self.cell.state_count()].to_vec();
        let mut outputs = Vec::new();
        let rows = tensors.project(tensors.x).unstack(0, step_count)?;
        for (index, projected) in rows.into_iter().enumerate() {
            states = self.step(direction, tensors, projected, cx.size(index), &states)?;
            outputs.push(states.remove(0));
        }
        states.insert(0, cx.stack(&outputs, 0));
        Ok(states)
    }

    /// Returns the output of the step with this `index`, and then the new states.
    pub fn step<'a>(
        &self,
        direction: &Direction,
        tensors: &Tensors<'a>,
        projected: Val<'a>,
        index: Val<'a>,
        states: &[Val<'a>],
    ) -> Result<Vec<Val<'a>>> {
        let step = CellStep {
            layer: self,
            activations: &direction.activations,
            tensors,
            projected,
            hidden: states[0],
        };
        let mut next = step.next_states(states)?;
        let mut output = next[0];
        // Past its length, a sample keeps its state and gives zeros.
        if let Some(lengths) = present(tensors.lengths) {
            let is_valid = index.less(lengths).expand_dims(1);
            output = output.when(is_valid, 0);
            for (new, &old) in next.iter_mut().zip(states) {
                *new = new.when(is_valid, old);
            }
        }
        next.insert(0, output);
        Ok(next)
    }

    /// Joins the directions' sequences of hidden states, or their last states.
    pub fn join_directions<'a>(&self, parts: &[Val<'a>], is_sequence: bool) -> Val<'a> {
        let cx = parts[0].cx;
        match (is_sequence, self.is_batch_first) {
            (true, true) => cx.stack(parts, 1).transpose(&[2, 0, 1, 3]),
            (false, false) => cx.stack(parts, 0),
            _ => cx.stack(parts, 1),
        }
    }
}

fn read_directions(cell: Cell, attributes: &Attributes) -> Result<Vec<Direction>> {
    let choices: [(&str, &[bool]); 3] = [
        ("forward", &[false]),
        ("reverse", &[true]),
        ("bidirectional", &[false, true]),
    ];
    let reversals = attributes.choice("direction", &choices)?;
    let defaults = cell.default_activations();
    let names: Option<Vec<&str>> = attributes.get("activations")?;
    let names = names.unwrap_or(defaults.repeat(reversals.len()));
    ensure!(
        names.len() >= defaults.len() * reversals.len(),
        "it needs {} activations for each direction",
        defaults.len()
    );
    // Each activation that has a parameter takes the next one of these.
    let alphas: Vec<f32> = attributes.get("activation_alpha")?.unwrap_or_default();
    let betas: Vec<f32> = attributes.get("activation_beta")?.unwrap_or_default();
    let mut alphas = alphas.into_iter();
    let mut betas = betas.into_iter();

    let mut directions = Vec::new();
    for (index, &is_reversed) in reversals.iter().enumerate() {
        let mut activations = Vec::new();
        for name in &names[index * defaults.len()..][..defaults.len()] {
            activations.push(Activation::named(name, || alphas.next(), || betas.next())?);
        }
        directions.push(Direction {
            index,
            is_reversed,
            activations,
        });
    }
    Ok(directions)
}
