//! Shrinks the arena of a model for TFLite Micro, without changing what it computes.
//!
//! The operators get the order with the lowest peak of live activations, and the activations get
//! an offline memory plan. Each is kept only if Micro's own planner would do worse without it.
//! Nothing may change the module afterwards, because the plan lists the file's tensors in order.

mod order;
mod records;

use bytes::Bytes;
pub use records::DROP_RECORDS;
use tflc_ir::tflite::{self, MemoryPlan, OFFLINE_PLAN};
use tflc_ir::{Module, contract};

use super::cse::merge_equal_constants;

/// What keeps an offline plan out of the file.
#[derive(Clone, Copy, Default)]
pub struct PlanLimits {
    pub no_offline_plan: bool,
    /// A plan adds four bytes for each tensor, and must not take the file past this size.
    pub max_size: Option<u64>,
}

pub fn shrink_arena(module: &mut Module, limits: PlanLimits) {
    for graph in &mut module.graphs {
        merge_equal_constants(graph);
    }
    // A module that cannot be written or planned is reported when it is saved or measured.
    let Some(mut plan) = plan_of(module, limits) else {
        return;
    };
    if let Some(reordered) = reordered(module)
        && let Some(reordered_plan) = plan_of(&reordered, limits)
        && reordered_plan.bytes < plan.bytes
    {
        *module = reordered;
        plan = reordered_plan;
    }
    let Some(offsets) = plan.offline_plan else {
        return;
    };
    module.metadata.push((OFFLINE_PLAN.into(), offsets.into()));
    if let Some(max_size) = limits.max_size
        && tflite::write(module, std::io::sink()).is_ok_and(|size| size > max_size)
    {
        module.metadata.pop();
    }
}

fn plan_of(module: &Module, limits: PlanLimits) -> Option<MemoryPlan> {
    let mut file = Vec::new();
    tflite::write(module, &mut file).ok()?;
    tflite::plan_memory(&Bytes::from(file), !limits.no_offline_plan).ok()
}

/// `None` if no graph has a better order.
fn reordered(module: &Module) -> Option<Module> {
    let mut result = None;
    for id in module.graph_ids() {
        let Some(order) = order::with_lower_peak(module.graph(id)) else {
            continue;
        };
        let mut graph = module.graph(id).clone();
        graph.reorder(&order);
        // The file has to stay right in LiteRT too, where the order decides what runs in place.
        if contract::overwrites(&graph).is_empty() {
            let reordered = result.get_or_insert_with(|| module.clone());
            *reordered.graph_mut(id) = graph;
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use tflc_ir::op::{Activation, Binary};
    use tflc_ir::tflite::{MicroArena, PointerBits};
    use tflc_ir::{Op, verify};

    use super::*;
    use crate::passes::testing::{assert_same_results, before_and_after, module};

    const FLOAT_BYTES: u64 = 4;

    fn file_of(module: &Module) -> Bytes {
        let mut file = Vec::new();
        tflite::write(module, &mut file).unwrap();
        file.into()
    }

    fn arena_of(module: &Module) -> MicroArena {
        MicroArena::of(&file_of(module), PointerBits::Bits32).unwrap()
    }

    #[test]
    fn each_wide_branch_is_finished_before_the_next_begins() {
        let before = module(&[1, 4], |net, x| {
            let first = net.dense(x, 1000);
            let second = net.dense(x, 1000);
            let first = net.dense(first, 4);
            let second = net.dense(second, 4);
            net.op(Op::Binary(Binary::Add, Activation::None), &[first, second])
        });
        let mut after = before.clone();
        shrink_arena(&mut after, PlanLimits::default());

        verify::module(&after).unwrap();
        assert_same_results(&before, &after);
        assert_eq!(
            arena_of(&before).reference.planned_bytes,
            2004 * FLOAT_BYTES
        );
        assert_eq!(arena_of(&after).reference.planned_bytes, 1008 * FLOAT_BYTES);
        insta::assert_snapshot!(before_and_after(&before, &after));
    }

    #[test]
    fn a_reshape_shares_its_operand_unless_the_plan_is_ruled_out() {
        let before = module(&[1, 10, 100], |net, x| {
            let flat = net.reshape(x, &[1, 1000]);
            net.dense(flat, 4)
        });
        let mut after = before.clone();
        shrink_arena(&mut after, PlanLimits::default());
        assert_eq!(
            arena_of(&before).reference.planned_bytes,
            2000 * FLOAT_BYTES
        );
        assert_eq!(arena_of(&after).reference.planned_bytes, 1004 * FLOAT_BYTES);

        let too_large = PlanLimits {
            max_size: Some(file_of(&before).len() as u64),
            ..PlanLimits::default()
        };
        let unwanted = PlanLimits {
            no_offline_plan: true,
            ..PlanLimits::default()
        };
        for limits in [too_large, unwanted] {
            let mut limited = before.clone();
            shrink_arena(&mut limited, limits);
            assert!(file_of(&limited) == file_of(&before));
        }
    }

    #[test]
    fn a_model_that_gains_nothing_stays_as_it_is() {
        let before = module(&[1, 4], |net, x| net.dense(x, 8));
        let mut after = before.clone();
        shrink_arena(&mut after, PlanLimits::default());
        assert!(file_of(&after) == file_of(&before));
    }
}
