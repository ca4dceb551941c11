//! The parameters with which nodes read their operands, and with which outputs leave the graph.
//!
//! A value is read as it is stored wherever that works, since anything else costs a QUANTIZE.

use super::Propagation;
use crate::apply::min_scales::legal_operand_params;
use crate::boundary::Entrance;
use crate::plan::bounds::is_clamp;
use crate::roles::{
    data_operands, is_boundary, is_real, reads_only_shape, real_results, shares_scale,
};
use crate::{Affine, IntType, Range};
use tflc_ir::op::Binary;
use tflc_ir::{Node, Op, ValueId};

/// A sum or clamp requantizes an operand that is over this many times coarser than it needs to be.
const MAX_WASTE: f32 = 8.0;

impl Propagation<'_> {
    pub(super) fn params_of_operands(&mut self, node: &Node) -> Vec<Option<Affine>> {
        let mut all = vec![None; node.inputs.len()];
        if is_boundary(&node.op) {
            for (operand, params) in all.iter_mut().enumerate() {
                let node = node.id;
                *params = self.params_at(Entrance::Operand { node, operand });
            }
        } else if let Some(int) = self.plan[node.id].scheme.int()
            && !reads_only_shape(&node.op)
        {
            for (operand, _) in data_operands(self.graph, node) {
                all[operand] = Some(self.params_of_operand(node, operand, int));
            }
        }
        all
    }

    fn params_of_operand(&mut self, node: &Node, operand: usize, int: IntType) -> Affine {
        if let Op::Compare(_) = node.op {
            return self.params_of_comparison(node, int);
        }
        let preferred = self.preferred_params(node, operand, int);
        if !shares_scale(&node.op, operand) {
            return legal_operand_params(&node.op, operand, preferred);
        }
        let result = real_results(self.graph, node).next();
        result.and_then(|it| self.stored(it)).unwrap_or(preferred)
    }

    /// The parameters for an operand on which the kernel makes no demands.
    fn preferred_params(&mut self, node: &Node, operand: usize, int: IntType) -> Affine {
        let value = node.inputs[operand];
        let effective = self.plan.effective_range(node, operand);
        let tightest = if self.plan[value].pinned {
            self.plan[value].params(int)
        } else if self.wants_symmetric(node, operand) && int == IntType::Int8 {
            Affine::symmetric(int, effective, 0.0)
        } else {
            Affine::covering(int, effective, 0.0)
        };
        let Some(stored) = self.stored_in_type(value, int) else {
            return tightest;
        };
        // A coarse operand forces a coarse sum or clamp, so cut off what makes no difference to it.
        let limits_result =
            is_clamp(&node.op) || matches!(node.op, Op::Binary(Binary::Add | Binary::Sub, _));
        let is_wasteful =
            effective != self.plan[value].range && stored.scale > MAX_WASTE * tightest.scale;
        if limits_result && is_wasteful {
            tightest
        } else {
            stored
        }
    }

    /// Both sides of a comparison share their parameters, so that equal values stay equal.
    fn params_of_comparison(&mut self, node: &Node, int: IntType) -> Affine {
        let left_is_constant = self.graph.constant(node.inputs[0]).is_some();
        let computed = if left_is_constant { 1 } else { 0 };
        let other_side = self.plan.effective_range(node, 1 - computed);
        // A step to spare at each end keeps values beyond the other side distinct from it.
        if let Some(stored) = self.stored_in_type(node.inputs[computed], int)
            && stored.range().min < other_side.min - stored.scale
            && stored.range().max > other_side.max + stored.scale
        {
            return stored;
        }
        let left = self.plan.effective_range(node, 0);
        let both = left.hull(self.plan.effective_range(node, 1));
        let step = both.span() / int.steps();
        Affine::covering(int, Range::new(both.min - step, both.max + step), 0.0)
    }

    pub(super) fn params_of_output(&mut self, index: usize) -> Option<Affine> {
        let value = self.graph.outputs()[index].value;
        match self.output_type {
            // A cache has to leave with the parameters with which it comes back in.
            Some(int) if self.plan[value].is_cache => Some(self.plan[value].params(int)),
            Some(int) if is_real(self.graph, value) => {
                let stored = self.stored_in_type(value, int);
                Some(stored.unwrap_or_else(|| self.plan[value].params(int)))
            }
            _ => self.params_at(Entrance::Output(index)),
        }
    }

    /// A value's own parameters in another type, if that type can hold the value exactly.
    fn stored_in_type(&mut self, value: ValueId, int: IntType) -> Option<Affine> {
        let stored = self.stored(value)?;
        if stored.int == IntType::Int16 && int != IntType::Int16 {
            return None;
        }
        Some(stored.in_type(int))
    }
}
