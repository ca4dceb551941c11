//! The recurrent layers: their direction, initial state, masks, and state between calls.

use tflc_ir::{DType, ValueId, ensure};

use super::cells::{Cell, state_count};
use super::scan::{self, Scan};
use super::stateful;
use crate::builder::Result;
use crate::builder::blockers::{self, Failure};
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;
use crate::builder::ops::movement::reverse;
use crate::builder::ops::window::Layout;
use crate::keras::call::{Call, Invocation, Masked, Site, needs_keras, unmasked};
use crate::keras::lowering::{Lowering, many, walking};
use crate::keras::model::{Arguments, Layer};
use crate::keras::walk::Walker;

pub const PARAMETERS: &str = "x|inputs|sequences initial_state mask training";
const TRAINING_ONLY: &str =
    "unit_forget_bias implementation kernel_size use_cudnn num_constants rank";

pub const TABLE: &[Lowering] = &[
    walking(
        "RNN SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM ConvLSTM1D ConvLSTM2D ConvLSTM3D",
        recurrent_layer,
    )
    .takes(PARAMETERS)
    .ignores(TRAINING_ONLY),
    many("SimpleRNNCell GRUCell LSTMCell", single_step)
        .takes("x|inputs|sequence states training")
        .ignores(TRAINING_ONLY),
    many("StackedRNNCells", |_| {
        Err(needs_keras("is called outside an RNN layer"))
    }),
];

/// What a recurrent layer is called with.
pub struct Inputs {
    pub sequence: Masked,
    pub state: Vec<ValueId>,
    /// Whether the steps see the sequence's mask, which the output gets in any case.
    pub uses_mask: bool,
}

impl Inputs {
    /// Keras 2 appends the initial state to the inputs.
    pub fn of(site: &Site) -> Result<Self> {
        let mut operands = site.operands_in("x");
        ensure!(!operands.is_empty(), "it has no input");
        let tensor = operands.remove(0).tensor;
        let named = site.operands_in("initial_state");
        if named.is_empty() && !site.json("initial_state").is_null() {
            return Err(site.unsupported_value("initial_state"));
        }
        if operands.is_empty() {
            operands = named;
        }
        // Keras 3 fills in the argument `mask` only if the layer is given no other tensor.
        let is_explicit = !site.json("mask").is_null();
        Ok(Self {
            uses_mask: is_explicit || operands.is_empty() || !site.release.is_keras_3(),
            sequence: Masked {
                tensor,
                mask: site.mask(),
            },
            state: operands.iter().map(|operand| operand.tensor).collect(),
        })
    }
}

/// Keras 3.16 uses the mask in a recurrent layer, but no longer hands it on.
pub fn hands_on_mask(site: &Site) -> bool {
    !site.release.is_at_least(3, 16)
}

/// A cell that is called by itself gives its output, and then its next state.
fn single_step(call: Call) -> Result<Vec<Masked>> {
    let cell = Cell::new(call)?;
    let state = call.tensors("states");
    let count = state_count(&call.layer.class);
    ensure!(state.len() == count, "its state has {count} tensors");
    let mut results = cell.step(cell.project(call.floats())?, &state)?;
    results.insert(0, results[0]);
    Ok(unmasked(results))
}

fn recurrent_layer(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    let has_zero_output = site.get("zero_output_for_mask", false);
    run_layer(walker, site, Inputs::of(site)?, has_zero_output)
}

/// Returns the output, and then the final state if the layer is set to return it.
pub fn run_layer(
    walker: &mut Walker,
    site: &Site,
    inputs: Inputs,
    has_zero_output: bool,
) -> blockers::Result<Vec<Masked>> {
    let returns_sequence = site.get("return_sequences", false);
    let mut scan = site.formula(walker.builder(), |call| {
        let mask = inputs.sequence.mask.filter(|_| inputs.uses_mask);
        let mask = mask.map(|mask| call.cx.value(mask).cast(DType::Bool));
        let x = call.cx.value(inputs.sequence.tensor).to_f32();
        Ok(Scan {
            sequence: in_running_order(call, move_channels(call, x, 2, true)?)?.id,
            mask: mask
                .map(|mask| in_running_order(call, mask))
                .transpose()?
                .map(|mask| mask.id),
            state: move_state_channels(call, &inputs.state, true)?,
            has_zero_output,
            returns_sequence,
            asks_to_unroll: call.get("unroll", false),
        })
    })?;
    let mut variables = Vec::new();
    if site.get("stateful", false) {
        variables = stateful::resume(walker, site, &mut scan)?;
    }
    let scanned = run_cells(walker, site, scan)?;
    for (&variable, &value) in variables.iter().zip(&scanned.state) {
        walker.module.assign_variable(variable, value)?;
    }

    Ok(site.formula(walker.builder(), |call| {
        let mut y = call.cx.value(scanned.output);
        if returns_sequence && !call.get("time_major", false) {
            y = swap_leading_axes(y)?;
        }
        let y = move_channels(call, y, 1 + usize::from(returns_sequence), false)?;
        let mask = inputs
            .sequence
            .mask
            .filter(|_| returns_sequence && hands_on_mask(site));
        let mut results = vec![Masked { tensor: y.id, mask }];
        if call.get("return_state", false) {
            let state = move_state_channels(call, &scanned.state, false)?;
            results.extend(state.into_iter().map(Masked::from));
        }
        Ok(results)
    })?)
}

/// The cells of a layer, from the bottom up. `LSTM` and its kin have their cell's settings.
pub fn cells_of(layer: &Layer) -> Vec<&Layer> {
    let mut cells = layer.tree();
    cells.retain(|cell| cell.inner.is_empty());
    cells
}

/// Calls `function` with the site of one of the layer's cells.
fn with_cell<T>(
    site: &Site,
    layer: &Layer,
    function: impl FnOnce(&Site) -> blockers::Result<T>,
) -> blockers::Result<T> {
    if std::ptr::eq(layer, site.layer) {
        return function(site);
    }
    if !layer.class.ends_with("Cell") {
        return Err(Failure::invalid(format!("its cell is a {}", layer.class)));
    }
    with_inner(site, layer, function)
}

pub fn with_inner<T>(
    site: &Site,
    layer: &Layer,
    function: impl FnOnce(&Site) -> blockers::Result<T>,
) -> blockers::Result<T> {
    let invocation = Invocation {
        layer,
        arguments: &Arguments::default(),
        ..**site
    };
    let inner = Site::new(invocation, site.release, "")?;
    let result = function(&inner)?;
    inner.check_unread(TRAINING_ONLY)?;
    Ok(result)
}

/// Stacked cells are run one after the other, each over the whole sequence.
fn run_cells(walker: &mut Walker, site: &Site, mut scan: Scan) -> blockers::Result<scan::Scanned> {
    let cells = cells_of(site.layer);
    let mut given = std::mem::take(&mut scan.state).into_iter();
    let mut state = Vec::new();
    for (index, cell) in cells.iter().enumerate() {
        let own = Scan {
            state: given.by_ref().take(state_count(&cell.class)).collect(),
            returns_sequence: scan.returns_sequence || index + 1 < cells.len(),
            ..scan.clone()
        };
        let scanned = with_cell(site, cell, |cell| scan::run(walker, cell, own))?;
        scan.sequence = scanned.output;
        state.extend(scanned.state);
    }
    if given.next().is_some() {
        return Err(Failure::invalid("it is given too many inputs"));
    }
    Ok(scan::Scanned {
        output: scan.sequence,
        state,
    })
}

fn swap_leading_axes(x: Val) -> Result<Val> {
    let mut order = Vec::from_iter(0..x.rank()?);
    order.swap(0, x.axis(1)?);
    Ok(x.transpose(&order))
}

fn in_running_order<'a>(call: Call<'a>, mut x: Val<'a>) -> Result<Val<'a>> {
    let is_time_major = call.get("time_major", false);
    if call.get("go_backwards", false) {
        x = reverse(x, call.cx.ints(&[i32::from(!is_time_major)]))?;
    }
    if is_time_major {
        return Ok(x);
    }
    swap_leading_axes(x)
}

/// Moves the channels of a channels-first ConvLSTM from `axis` to the end, or back.
fn move_channels<'a>(call: Call<'a>, x: Val<'a>, axis: usize, to_end: bool) -> Result<Val<'a>> {
    if call.layout() == Layout::ChannelsLast {
        return Ok(x);
    }
    let mut order = Vec::from_iter(0..x.rank()?);
    let moved = &mut order[x.axis(axis as i64)?..];
    if to_end {
        moved.rotate_left(1);
    } else {
        moved.rotate_right(1);
    }
    Ok(x.transpose(&order))
}

fn move_state_channels(call: Call, state: &[ValueId], to_end: bool) -> Result<Vec<ValueId>> {
    let mut moved = Vec::new();
    for &tensor in state {
        moved.push(move_channels(call, call.cx.value(tensor).to_f32(), 1, to_end)?.id);
    }
    Ok(moved)
}
