//! `Bidirectional`, which runs one recurrent layer forwards and another backwards.

use super::recurrent::{Inputs, PARAMETERS, run_layer, with_inner};
use crate::builder::module::FrontEnd;
use crate::builder::ops::movement::reverse;
use crate::builder::{Result, blockers};
use crate::keras::call::{Call, Masked, Site};
use crate::keras::lowering::{Lowering, walking};
use crate::keras::walk::Walker;

pub const TABLE: &[Lowering] = &[walking("Bidirectional", bidirectional).takes(PARAMETERS)];

/// The results are the merged output or both outputs, and then the states of both directions.
fn bidirectional(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    let inputs = Inputs::of(site)?;
    let (forward_state, backward_state) = inputs.state.split_at(inputs.state.len() / 2);
    let returns_sequence = site.layer.inner[0].flag("return_sequences", false);
    // Except in stand-alone Keras, the masked steps of a sequence are zeros.
    let has_zero_output = returns_sequence && !site.release.is_stand_alone;
    let mut outputs = Vec::new();
    let mut states = Vec::new();
    for (layer, state) in site.layer.inner.iter().zip([forward_state, backward_state]) {
        let own = Inputs {
            state: state.to_vec(),
            ..inputs
        };
        let mut results = with_inner(site, layer, |direction| {
            direction.json("zero_output_for_mask");
            run_layer(walker, direction, own, has_zero_output)
        })?;
        outputs.push(results.remove(0));
        states.extend(results);
    }
    let mut results = site.formula(walker.builder(), |call| merge_directions(call, &outputs))?;
    results.extend(states);
    Ok(results)
}

fn merge_directions(call: Call, outputs: &[Masked]) -> Result<Vec<Masked>> {
    let layer = &call.layer.inner[0];
    let mask = outputs[0].mask;
    let forward = call.cx.value(outputs[0].tensor);
    let mut backward = call.cx.value(outputs[1].tensor);
    if layer.flag("return_sequences", false) {
        let time_axis = i32::from(!layer.flag("time_major", false));
        backward = reverse(backward, call.cx.ints(&[time_axis]))?;
    }
    let merged = match call.optional("merge_mode") {
        None => vec![forward, backward],
        Some("concat") => vec![call.cx.concat(&[forward, backward], -1)],
        Some("sum") => vec![forward + backward],
        Some("mul") => vec![forward * backward],
        Some("ave") => vec![(forward + backward) * 0.5],
        Some(_) => return Err(call.unsupported_value("merge_mode")),
    };
    Ok(merged
        .iter()
        .map(|y| Masked { tensor: y.id, mask })
        .collect())
}
