//! The state that a recurrent layer with `stateful=True` keeps between calls.

use tflc_ir::{DType, Shape, Tensor, Type};

use super::cells::{Cell, state_count};
use super::recurrent::{PARAMETERS, cells_of};
use super::scan::Scan;
use crate::builder::module::FrontEnd;
use crate::builder::state::VariableId;
use crate::builder::{Result, blockers};
use crate::keras::call::{Call, Invocation, Site, needs_keras};
use crate::keras::walk::Walker;
use crate::refusal::{Need, Refusal};

/// Makes the scan start from the stored state, and returns the variables that hold it.
pub fn resume(
    walker: &mut Walker,
    site: &Site,
    scan: &mut Scan,
) -> blockers::Result<Vec<VariableId>> {
    let variables = state_variables(walker, site, scan)?;
    if scan.state.is_empty() {
        for &variable in &variables {
            scan.state.push(walker.module.read_variable(variable)?);
        }
    } else if !site.release.is_keras_3() {
        // Keras 2 uses the given state only while the stored one is all zeros.
        return Err(needs_keras("is stateful, and is also given an initial state").into());
    }
    Ok(variables)
}

/// The variables that hold a stateful layer's state between calls. They start as zeros.
fn state_variables(
    walker: &mut Walker,
    site: &Site,
    scan: &Scan,
) -> blockers::Result<Vec<VariableId>> {
    if let Some(variables) = walker.variables.get(&std::ptr::from_ref(site.layer)) {
        return Ok(variables.clone());
    }
    let mut variables = Vec::new();
    for cell in cells_of(site.layer) {
        let invocation = Invocation {
            layer: cell,
            ..**site
        };
        let cell_site = Site::new(invocation, site.release, PARAMETERS)?;
        let shape = cell_site.formula(walker.builder(), |call| state_shape(call, scan))?;
        let needs_shape = Refusal::needs(Need::Shape, scan.sequence, "input, to keep a state");
        let zeros = Tensor::full(DType::F32, &shape.sizes().ok_or(needs_shape)?, 0.0)?;
        for _ in 0..state_count(&cell.class) {
            let name = format!(
                "{}/state_{}_{}",
                site.name,
                walker.variables.len(),
                variables.len()
            );
            let state = &mut walker.module.state;
            let id = state.declare_variable(name, Type::new(DType::F32, shape.clone()));
            state.set_initial_value(id, Some(zeros.clone()));
            variables.push(id);
        }
    }
    walker.variables.insert(site.layer, variables.clone());
    Ok(variables)
}

fn state_shape(call: Call, scan: &Scan) -> Result<Shape> {
    let cell = Cell::new(call)?;
    let mut x = call.cx.value(scan.sequence);
    if call.layer.class.starts_with("Conv") {
        x = cell.project(x)?;
    }
    Ok(cell.zero_state(x)?.shape())
}
