//! The choice of runtime whose integer arithmetic the interpreter reproduces.

use tflc_ir::contract::Target;

/// LiteRT and TFLite Micro round differently. `docs/interpreter.md` lists the differences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kernels {
    /// LiteRT's reference kernels.
    #[default]
    Litert,
    /// TFLite Micro's portable kernels.
    Micro,
}

impl Kernels {
    /// The kernels that run on a target. Ethos-U models run under TFLite Micro.
    pub fn of(target: Target) -> Self {
        if target.is_litert() {
            Self::Litert
        } else {
            Self::Micro
        }
    }
}
