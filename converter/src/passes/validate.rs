//! The last step of a conversion: checks the module against the rules in [`tflc_ir::contract`].

use std::collections::BTreeMap;

use tflc_ir::Module;
use tflc_ir::contract::{self, Platform, Target, Violation};

use super::report::{TargetError, warning_lines};

/// Fails unless the finished module runs on the platform. Returns the warnings.
pub fn validate(module: &Module, platform: Platform) -> Result<Vec<String>, TargetError> {
    let mut violations = contract::violations(module, platform);
    if platform.target == Target::Gpu {
        violations.extend(contract::gpu::violations(module, &BTreeMap::new()));
    }
    let (errors, warnings): (Vec<_>, Vec<_>) =
        violations.into_iter().partition(Violation::is_error);
    if !errors.is_empty() {
        return Err(TargetError {
            platform,
            violations: errors,
        });
    }
    Ok(warning_lines(&warnings))
}
