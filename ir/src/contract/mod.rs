//! The contract: what LiteRT, XNNPACK, TFLite Micro and Vela demand of a model.
//!
//! Each of the runtimes' rules is stated here once, and is asked in one of two ways:
//!
//! - Before a node exists, the converter and the quantizer ask what would run. `kernels.rs`,
//!   `quantized.rs`, `integer_limits.rs` and [`scale_limits`] answer that.
//! - Of a finished module, [`violations`] lists what does not run. Its rules are in `rules/`.
//!
//! [`gpu`] adds what the GPU delegate makes of a model that LiteRT runs, and [`xnnpack`] does the
//! same for the default delegate of the CPU.

pub mod accumulator;
mod arena;
pub mod gpu;
pub mod integer_kernels;
mod integer_limits;
mod kernels;
mod quantized;
mod releases;
mod rules;
pub mod scale_limits;
mod site;
mod size_bounds;
mod target;
#[cfg(test)]
mod tests;
mod versions;
mod violation;
pub mod xnnpack;

pub use arena::{Arena, arena_bytes};
pub use integer_limits::{
    ExceededLimit, LimitKind, MAX_INT4_BIAS, MAX_INT32_DENSE_DEPTH, MAX_SOFTMAX_ROW,
    exceeded_limit, max_sum_terms, misreads_least_int4, terms_per_result,
};
pub use kernels::{
    has_kernel, has_operator, has_per_channel_kernel, has_plain_kernel, has_weighted_kernel,
    max_rank,
};
pub use quantized::{
    StoredWeights, blockwise_kernel_ignores_activation, can_dequantize, has_quantized_kernel,
    release_broadcasts_at_rank, release_supports, runs_dynamic_range, runs_integer_layer,
    runs_quantized,
};
pub use releases::{Granularity, Requirement, Typing, requirement};
pub use rules::aliases::{entry_graphs, overlooked_operand, unbound_outputs};
pub use rules::coverage::{MICRO_CONCAT_OPERANDS, takes_index};
pub(crate) use rules::declared_versions::refused_versions;
pub use rules::empty::{broadcast_empty_constant, copies_after_empty_call, empty_loop_variables};
pub use rules::in_place::overwrites;
pub use rules::infinities::{is_rsqrt_of_zero, may_quantize_infinity};
pub use rules::int4_dense::may_keep_stale_shape;
pub use rules::min_sizes::{SizeNeed, unmet_size_needs};
pub use rules::variables::{Access, first_handles, resized_variables};
pub use rules::windows::Window;
pub use rules::xnnpack::{is_xnnpack_type, operand_of_lost_rank, variable_of_excess_rank};
pub use rules::zero_products::zero_that_loses_shape;
pub use rules::{errors_before_quantization, violations};
pub use site::{Site, sites};
pub use size_bounds::SizeBounds;
pub use target::{Platform, Target};
pub use versions::{OperatorVersion, first_release, minimum_runtime};
pub use violation::{Rule, Severity, Violation};

pub use crate::runtime_version::RuntimeVersion;

/// Each tensor's data starts on a multiple of this many bytes, both in a file and in an arena.
pub(crate) const ALIGNMENT: usize = 16;

/// A flatbuffer's offsets reach this far. Only LiteRT finds buffers that lie beyond it.
pub(crate) const FLATBUFFER_REACH: usize = i32::MAX as usize;
