//! Fits a model to the runtime that has to run it, and holds the result to that runtime's contract.

mod error;

pub use error::TargetError;
use tflc_ir::Module;
use tflc_ir::contract::{self, Platform, Violation};

/// Rewrites what the platform lacks into what it has.
pub fn fit(_module: &mut Module, _platform: Platform) -> Result<(), TargetError> {
    Ok(())
}

/// Fails unless the finished module runs on the platform. Gives the warnings.
pub fn validate(module: &Module, platform: Platform) -> Result<Vec<Violation>, TargetError> {
    let (errors, warnings): (Vec<_>, _) =
        contract::violations(module, platform).into_iter().partition(Violation::is_error);
    if errors.is_empty() { Ok(warnings) } else { Err(TargetError { platform, violations: errors }) }
}
