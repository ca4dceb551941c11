//! The passes that transform a module. The pipeline lists them in the order in which they run.
//!
//! | Module | Does |
//! |---|---|
//! | [`canonicalize`] | Removes operators that do nothing, and gives each computation one form |
//! | [`cse`] | Eliminates common subexpressions |
//! | [`fuse`] | Replaces several operators by one builtin, and folds constants into layers |
//! | [`layout`] | Orders the axes of tensors so that transposes cancel |
//! | [`decompose`] | Expands the operators that have no builtin into arithmetic |
//! | [`legalize`] | Replaces what the target lacks by what it has |
//! | [`float16`] | Keeps values within the range of float16, for the GPU |
//! | [`latency`] | Gives quantized operators the forms that LiteRT runs fastest |
//! | [`guards`] | Works around bugs in LiteRT and XNNPACK |
//! | [`validate`] | Checks the finished module against the target's rules |
//! | [`memory`] | Orders the operators and plans the activations for TFLite Micro's arena |

pub mod canonicalize;
pub mod cse;
pub mod decompose;
mod edit;
pub mod float16;
pub mod fuse;
pub mod guards;
pub mod int32_ports;
pub mod latency;
pub mod layout;
pub mod legalize;
pub mod memory;
mod report;
#[cfg(test)]
pub mod testing;
pub mod validate;

pub use report::TargetError;
use tflc_ir::Module;
use tflc_ir::contract::Platform;

use crate::rewrite::BadPatch;

/// One transformation of a whole module.
#[derive(Clone, Copy)]
pub struct Pass {
    /// The name that an internal error gives.
    pub name: &'static str,
    pub run: fn(&mut Module, &mut Context) -> PassResult,
}

/// What the passes know of the conversion, and what they have to tell the user.
#[derive(Default)]
pub struct Context {
    pub platform: Platform,
    /// Whether a pass must not add float operators to a quantized model.
    pub integer_only: bool,
    /// Whether a pass must not make the file larger for the sake of speed.
    pub has_size_limit: bool,
    pub warnings: Vec<String>,
}

pub type PassResult = Result<(), PassError>;

#[derive(Debug, thiserror::Error)]
pub enum PassError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    BadPatch(#[from] BadPatch),
}

/// Dead code elimination: removes the nodes, constants and graphs that no output depends on.
pub const REMOVE_DEAD_CODE: Pass = Pass {
    name: "remove-dead-code",
    run: |module, _| {
        module.prune();
        Ok(())
    },
};
