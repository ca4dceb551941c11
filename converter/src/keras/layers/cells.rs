//! One time step of each kind of recurrent cell.
//!
//! A step has two parts. [`Cell::project`] computes `x·W + b`, which can be done for all steps at
//! once. [`Cell::step`] adds the recurrent product and applies the gates.

use tflc_ir::ensure;
use tflc_ir::op::Padding;

use super::activation;
use super::convolution::{Geometry, Kind, convolve, spatial_rank, stored_kernel};
use super::dense::project;
use super::regularization::ensure_deterministic;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::keras::call::{Call, expect_size};
use crate::keras::json::Json;

#[derive(Clone, Copy, PartialEq)]
enum CellKind {
    Simple,
    /// The gates are update, reset and candidate.
    Gru,
    /// The gates are input, forget, candidate and output.
    Lstm,
}

pub struct Cell<'a> {
    call: Call<'a>,
    kind: CellKind,
    kernel: Val<'a>,
    recurrent_kernel: Val<'a>,
    bias: Option<Val<'a>>,
    /// Only a GRU that resets after its recurrent product has this one.
    recurrent_bias: Option<Val<'a>>,
    resets_after: bool,
    /// How a ConvLSTM's input kernel slides.
    geometry: Option<Geometry>,
}

/// How many tensors make up the state of a cell of this class.
pub fn state_count(class: &str) -> usize {
    1 + usize::from(class.contains("LSTM"))
}

impl<'a> Cell<'a> {
    pub fn new(call: Call<'a>) -> Result<Self> {
        ensure_deterministic(&call, &["dropout", "recurrent_dropout"])?;
        let class = &call.layer.class;
        let mut cell = Self {
            call,
            kind: CellKind::Simple,
            kernel: call.weight("kernel"),
            recurrent_kernel: call.weight("recurrent_kernel"),
            bias: call.optional_weight("bias"),
            recurrent_bias: None,
            // The default changed to true in TensorFlow 2, but a file without the key is older.
            resets_after: call.get("reset_after", class == "CuDNNGRU"),
            geometry: None,
        };
        if class.contains("LSTM") {
            cell.kind = CellKind::Lstm;
        } else if class.contains("GRU") {
            cell.kind = CellKind::Gru;
        }
        if class.starts_with("Conv") {
            cell.kernel = stored_kernel(call, "kernel")?;
            cell.recurrent_kernel = stored_kernel(call, "recurrent_kernel")?;
            cell.geometry = Some(Geometry::read(call, spatial_rank(cell.kernel)?)?);
            expect_size(call, "filters", cell.recurrent_kernel, -2)?;
            return Ok(cell);
        }
        expect_size(call, "units", cell.recurrent_kernel, 0)?;
        if class.starts_with("CuDNN") {
            cell.convert_from_cudnn()?;
        }
        if let Some(both) = cell.bias.filter(|_| cell.resets_after) {
            let biases = both.reshape(&[2, -1]).unstack(0, 2)?;
            cell.bias = Some(biases[0]);
            cell.recurrent_bias = Some(biases[1]);
        }
        Ok(cell)
    }

    /// cuDNN stores each gate's matrix by rows of units, and has a bias for each of the products.
    fn convert_from_cudnn(&mut self) -> Result<()> {
        let gate_count = if self.kind == CellKind::Lstm { 4 } else { 3 };
        for kernel in [&mut self.kernel, &mut self.recurrent_kernel] {
            let mut gates = kernel.split(1, gate_count)?;
            for gate in &mut gates {
                *gate = gate
                    .reshape_to(&[gate.size(1), gate.size(0)])
                    .transpose(&[1, 0]);
            }
            *kernel = kernel.cx.concat(&gates, 1);
        }
        if let Some(both) = self.bias.filter(|_| self.kind == CellKind::Lstm) {
            let biases = both.split(0, 2)?;
            self.bias = Some(biases[0] + biases[1]);
        }
        Ok(())
    }

    /// Whether this is the LSTM that TFLite has an operator for.
    pub fn is_standard_lstm(&self) -> bool {
        self.kind == CellKind::Lstm
            && self.geometry.is_none()
            && self.setting("activation") == "tanh"
            && self.setting("recurrent_activation") == "sigmoid"
    }

    pub fn recurrent_bytes(&self) -> usize {
        self.recurrent_kernel.shape().elements().unwrap_or(0) * size_of::<f32>()
    }

    /// The cuDNN layers have no settings for their activations.
    fn setting(&self, key: &str) -> Json {
        match self.call.json(key) {
            Json::Null if self.call.layer.class.starts_with("CuDNN") => {
                Json::from(if key == "activation" {
                    "tanh"
                } else {
                    "sigmoid"
                })
            }
            given => given.clone(),
        }
    }

    fn activation(&self, x: Val<'a>) -> Result<Val<'a>> {
        activation::apply(&self.setting("activation"), x, self.call.release)
    }

    fn gate(&self, x: Val<'a>) -> Result<Val<'a>> {
        activation::apply(&self.setting("recurrent_activation"), x, self.call.release)
    }

    /// The input's part of the gates. A ConvLSTM takes `[steps, batch, image.., channels]`.
    pub fn project(&self, x: Val<'a>) -> Result<Val<'a>> {
        let Some(geometry) = &self.geometry else {
            return Ok(plus(project(x, self.kernel)?, self.bias));
        };
        let images = merge_leading_axes(x)?;
        let projected = convolve(images, self.kernel, Kind::Full, geometry)?;
        split_leading_axis(plus(projected, self.bias), x)
    }

    /// A state of zeros, for the time-major projections of a sequence.
    pub fn zero_state(&self, projected: Val<'a>) -> Result<Val<'a>> {
        let mut sizes = projected.sizes()?;
        ensure!(sizes.len() >= 3, "its input is no batch of sequences");
        sizes.pop();
        sizes.push(self.recurrent_kernel.size(-2));
        let cx = projected.cx;
        Ok(cx
            .vector(&sizes[1..])
            .binary(tflc_ir::Op::Fill, cx.float(0.0)))
    }

    /// Returns the next state, whose first tensor is the output.
    pub fn step(&self, projected: Val<'a>, state: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        let hidden = state[0];
        if self.kind == CellKind::Gru {
            return Ok(vec![self.gru_step(projected, hidden)?]);
        }
        let sums = projected + self.recurrent_product(hidden)?;
        if self.kind == CellKind::Simple {
            return Ok(vec![self.activation(sums)?]);
        }
        let gates = sums.split(sums.axis(-1)? as i32, 4)?;
        let added = self.gate(gates[0])? * self.activation(gates[2])?;
        let cell = self.gate(gates[1])? * state[1] + added;
        Ok(vec![self.gate(gates[3])? * self.activation(cell)?, cell])
    }

    fn recurrent_product(&self, hidden: Val<'a>) -> Result<Val<'a>> {
        let Some(geometry) = &self.geometry else {
            return project(hidden, self.recurrent_kernel);
        };
        let same = Geometry::plain(geometry.strides.len(), Padding::Same);
        convolve(hidden, self.recurrent_kernel, Kind::Full, &same)
    }

    fn gru_step(&self, projected: Val<'a>, hidden: Val<'a>) -> Result<Val<'a>> {
        let inputs = projected.split(1, 3)?;
        let units = self.recurrent_kernel.size(0);
        let recurrent = if self.resets_after {
            plus(self.recurrent_product(hidden)?, self.recurrent_bias).split(1, 3)?
        } else {
            project(hidden, self.recurrent_kernel.narrow(1, 0, units * 2)?)?.split(1, 2)?
        };
        let update = self.gate(inputs[0] + recurrent[0])?;
        let reset = self.gate(inputs[1] + recurrent[1])?;
        let remembered = if self.resets_after {
            reset * recurrent[2]
        } else {
            project(
                reset * hidden,
                self.recurrent_kernel.narrow(1, units * 2, units)?,
            )?
        };
        let candidate = self.activation(inputs[2] + remembered)?;
        Ok((hidden - candidate) * update + candidate)
    }
}

fn plus<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Val<'a> {
    bias.map_or(x, |bias| x + bias)
}

/// Makes one batch of the first two axes.
pub fn merge_leading_axes(x: Val) -> Result<Val> {
    let mut sizes = x.sizes()?;
    ensure!(sizes.len() >= 2, "its input is no batch of sequences");
    let first = sizes.remove(0);
    sizes[0] = first * sizes[0];
    Ok(x.reshape_to(&sizes))
}

/// Splits the first axis of `y` into the first two of `like`.
pub fn split_leading_axis<'a>(y: Val<'a>, like: Val<'a>) -> Result<Val<'a>> {
    let mut sizes = vec![like.size(0), like.size(1)];
    sizes.extend(y.sizes()?.into_iter().skip(1));
    Ok(y.reshape_to(&sizes))
}
