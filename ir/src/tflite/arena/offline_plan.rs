//! Searches for a placement of the activations that is smaller than Micro's greedy one.
//!
//! There are two gains. A RESHAPE's result can lie on its operand, and `kernels/reshape.cc` then
//! copies nothing. And the greedy planner leaves gaps, which another order of placing avoids. The
//! search for that order is squeaky wheel optimization (Joslin and Clements, 1999): it places the
//! buffers by priority, and raises the priority of those that end up too high.

use tflc_schema::tflite::BuiltinOperator as Builtin;

use super::build::MicroBuild;
use super::lifetimes::{self, Buffers};
use super::planner::{self, Buffer, Placement};
use super::stored::StoredModel;
use super::{MemoryPlan, kernels};
use crate::Result;

/// One placement takes time in the square of the number of buffers. This bounds the sum of those.
const WORK: u64 = 1 << 27;
const MAX_ROUNDS: u64 = 400;
/// What each round multiplies the priority of a buffer by, if that ends above the lower bound.
const PROMOTION: f64 = 1.2;

pub fn search(model: &StoredModel, may_plan_offline: bool) -> Result<MemoryPlan> {
    let needs = kernels::needs_of(model, MicroBuild::default());
    let mut buffers = lifetimes::buffers(model, &needs)?;
    let greedy = MemoryPlan {
        bytes: planner::greedy(&buffers.all).bytes,
        offline_plan: None,
    };
    if !may_plan_offline {
        return Ok(greedy);
    }

    let shared = SharedBuffers::of(model, &buffers);
    let placement = best_placement(&shared.buffers);
    let mut offsets = vec![None; model.tensors.len()];
    for (index, &tensor) in buffers.tensors.iter().enumerate() {
        offsets[tensor] = Some(placement.offsets[shared.index_of[index]]);
        buffers.all[index].fixed_offset = offsets[tensor];
    }
    // A plan cannot place scratch buffers, so Micro still fits those into the gaps.
    let bytes = planner::greedy(&buffers.all).bytes;
    let offline_plan = model.encode_offline_plan(&offsets);
    if bytes < greedy.bytes && offline_plan.is_some() {
        return Ok(MemoryPlan {
            bytes,
            offline_plan,
        });
    }
    Ok(greedy)
}

/// The buffers that are left when each RESHAPE's result shares that of its operand.
struct SharedBuffers {
    buffers: Vec<Buffer>,
    /// For each original buffer, the index of the one that it has become part of.
    index_of: Vec<usize>,
}

impl SharedBuffers {
    fn of(model: &StoredModel, original: &Buffers) -> Self {
        let mut owners: Vec<usize> = (0..original.all.len()).collect();
        for operator in &model.operators {
            if operator.builtin == Builtin::RESHAPE
                && let (Some(operand), &[result]) = (operator.input(0), &operator.outputs[..])
                && let Ok(operand) = original.tensors.binary_search(&operand)
                && let Ok(result) = original.tensors.binary_search(&result)
                && operand < result
            {
                owners[result] = owners[operand];
            }
        }

        let mut buffers: Vec<Buffer> = Vec::new();
        let mut index_of: Vec<usize> = Vec::new();
        for (index, buffer) in original.all.iter().enumerate() {
            if owners[index] == index {
                index_of.push(buffers.len());
                buffers.push(*buffer);
            } else {
                let owner = index_of[owners[index]];
                index_of.push(owner);
                buffers[owner].lifetime = buffers[owner].lifetime.hull(buffer.lifetime);
            }
        }
        Self { buffers, index_of }
    }
}

/// The priorities to start from: a buffer's size, its size times its duration, and its earliness.
const FIRST_PRIORITIES: [fn(&Buffer) -> f64; 3] = [
    |buffer| buffer.bytes as f64,
    |buffer| buffer.bytes as f64 * f64::from(buffer.lifetime.last - buffer.lifetime.first + 1),
    |buffer| 1.0 / f64::from(buffer.lifetime.first + 2),
];

fn best_placement(buffers: &[Buffer]) -> Placement {
    let lower_bound = planner::peak_bytes(buffers);
    let work_per_round = FIRST_PRIORITIES.len() as u64 * (buffers.len() as u64).pow(2);
    let rounds = (WORK / work_per_round.max(1)).min(MAX_ROUNDS);
    let mut best = planner::greedy(buffers);
    for first_priority in FIRST_PRIORITIES {
        let mut priorities: Vec<f64> = buffers.iter().map(first_priority).collect();
        let mut order: Vec<usize> = (0..buffers.len()).collect();
        for _ in 0..rounds {
            if best.bytes == lower_bound {
                return best;
            }
            order.sort_by(|&a, &b| priorities[b].total_cmp(&priorities[a]));
            let placement = planner::first_fit(buffers, &order);
            for (index, buffer) in buffers.iter().enumerate() {
                if placement.offsets[index] + buffer.bytes > lower_bound {
                    priorities[index] *= PROMOTION;
                }
            }
            if placement.bytes < best.bytes {
                best = placement;
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::super::planner::Lifetime;
    use super::*;

    fn buffer(bytes: u64, first: i32, last: i32) -> Buffer {
        Buffer::new(bytes, Lifetime { first, last }, None)
    }

    #[test]
    fn a_chain_that_the_greedy_planner_fragments_is_packed_tightly() {
        // The first and the last go to offset 0, which stacks the two between them on top.
        let chain = [
            buffer(160, 0, 1),
            buffer(96, 1, 2),
            buffer(96, 2, 3),
            buffer(160, 3, 4),
        ];
        assert_eq!(planner::greedy(&chain).bytes, 352);
        assert_eq!(best_placement(&chain).bytes, 256);
    }

    #[test]
    fn buffers_that_are_alive_together_never_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let mut buffers = Vec::new();
            for first in 0..30 {
                let last = first + random.i32(0..6);
                buffers.push(buffer(random.u64(1..2000), first, last));
            }
            let offsets = best_placement(&buffers).offsets;
            for later in 0..buffers.len() {
                for earlier in 0..later {
                    let is_dead = buffers[earlier].lifetime.last < buffers[later].lifetime.first;
                    let is_below = offsets[earlier] + buffers[earlier].bytes <= offsets[later];
                    let is_above = offsets[later] + buffers[later].bytes <= offsets[earlier];
                    assert!(is_dead || is_below || is_above);
                }
            }
        }
    }
}
