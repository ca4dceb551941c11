//! The scale and zero point at each loop variable, branch and variable that holds integers.

use crate::boundary::{Boundaries, Boundary, Entrance, ModuleValue};
use crate::plan::Plan;
use crate::{Affine, IntType, Range};
use std::collections::HashMap;
use tflc_ir::{GraphId, Module};

/// A boundary that is crossed in float has no entries.
#[derive(Default)]
pub(crate) struct Crossings {
    pub leaving: HashMap<ModuleValue, Affine>,
    pub entering: HashMap<(GraphId, Entrance), Affine>,
}

impl Crossings {
    pub(crate) fn new(plan: &Plan, module: &Module) -> Self {
        let mut crossings = Self::default();
        for boundary in Boundaries::find(module).all() {
            let Some(params) = params_of(plan, boundary) else {
                continue;
            };
            for &at in &boundary.leaving {
                crossings.leaving.insert(at, params);
            }
            for entering in &boundary.entering {
                let place = (entering.at.graph, entering.entrance);
                crossings.entering.insert(place, params);
            }
        }
        crossings
    }
}

/// The parameters that cover all that enters a boundary, unless it has to stay in float.
fn params_of(plan: &Plan, boundary: &Boundary) -> Option<Affine> {
    let mut int = None;
    for owner in &boundary.owners {
        let owner_type = plan[owner.graph][owner.node].scheme.int()?;
        if int != Some(IntType::Int16) {
            int = Some(owner_type);
        }
    }
    let mut int = int?;
    let mut leaving = boundary.leaving.iter();
    if leaving.any(|at| plan[at.graph][at.value].higher_precision) {
        if plan.kernels.allows_float() {
            return None;
        }
        int = IntType::Int16;
    }
    let range = boundary
        .entering_values()
        .map(|at| plan[at.graph][at.value].range)
        .fold(Range::EMPTY, Range::hull);
    if !range.is_bounded() || boundary.opaque {
        return None;
    }
    Some(Affine::covering(int, range, 0.0))
}
