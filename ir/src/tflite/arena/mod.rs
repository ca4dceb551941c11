//! The size of the tensor arena in which TFLite Micro runs a file.
//!
//! Micro takes all its memory from one array. The head holds the activations and the kernels'
//! scratch buffers, which a memory planner overlays. The tail holds what lasts: Micro's records
//! of tensors and operators, each kernel's persistent buffers, and variables. While it allocates,
//! Micro also needs temporary room between the two, and for a small model that decides the size.
//!
//! This module repeats `MicroInterpreter::AllocateTensors` on sizes alone. It reads the file and
//! not a [`Module`](crate::Module), because the result depends on the order and the number of the
//! tensors as they are stored. The sources that the comments name are under
//! `tensorflow/lite/micro` in tensorflow/tflite-micro.

mod allocator;
mod build;
mod cmsis_nn;
mod kernel_table;
mod kernels;
mod lifetimes;
mod offline_plan;
mod planner;
mod reference_kernels;
mod stored;

pub use allocator::Allocation;
use build::MicroBuild;
pub use build::{MicroKernels, PointerBits};
use bytes::Bytes;
use serde::Serialize;
use stored::StoredModel;

use super::ReadError;
use super::read::File;

/// The name of the metadata entry that gives each tensor's offset in the arena.
pub const OFFLINE_PLAN: &str = "OfflineMemoryAllocation";

/// What a file needs of the arena, with each set of kernels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MicroArena {
    pub pointer_bits: PointerBits,
    pub reference: Allocation,
    pub cmsis_nn_dsp: Allocation,
    pub cmsis_nn_mve: Allocation,
    /// The count to give to `MicroResourceVariables::Create`.
    pub resource_variables: usize,
    pub has_offline_plan: bool,
    /// The operators for which Micro has no kernel. What their kernels allocate is not counted.
    pub unknown_operators: Vec<String>,
}

impl MicroArena {
    pub fn of(bytes: &Bytes, pointer_bits: PointerBits) -> Result<Self, ReadError> {
        let file = File::open(bytes)?;
        let model = StoredModel::read(&file)?;
        let build = MicroBuild {
            pointer_bits,
            kernels: MicroKernels::Reference,
        };
        Ok(Self {
            pointer_bits,
            reference: allocator::allocate(&model, build)?,
            cmsis_nn_dsp: allocator::allocate(&model, build.with(MicroKernels::CmsisNnDsp))?,
            cmsis_nn_mve: allocator::allocate(&model, build.with(MicroKernels::CmsisNnMve))?,
            resource_variables: model.variable_count(),
            has_offline_plan: model.has_offline_plan,
            unknown_operators: kernels::unknown_operators(&model),
        })
    }

    pub fn with(&self, kernels: MicroKernels) -> Allocation {
        match kernels {
            MicroKernels::Reference => self.reference,
            MicroKernels::CmsisNnDsp => self.cmsis_nn_dsp,
            MicroKernels::CmsisNnMve => self.cmsis_nn_mve,
        }
    }
}

/// Where a file's activations go.
pub struct MemoryPlan {
    /// The size of the arena's head.
    pub bytes: u64,
    /// The content of an [`OFFLINE_PLAN`] entry, if one beats Micro's greedy planner.
    pub offline_plan: Option<Vec<u8>>,
}

/// The best plan that was found for a file that has none yet.
///
/// An offline plan fits only files with the same tensors and operators in the same order.
pub fn plan_memory(bytes: &Bytes, may_plan_offline: bool) -> Result<MemoryPlan, ReadError> {
    let file = File::open(bytes)?;
    let model = StoredModel::read(&file)?;
    Ok(offline_plan::search(&model, may_plan_offline)?)
}
