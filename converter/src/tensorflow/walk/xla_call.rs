//! Inlines the StableHLO program in an `XlaCallModule` node, as jax2tf and PyTorch/XLA write it.

use bytes::Bytes;
use tflc_schema::tensorflow::attr_value::Value as Attribute;

use super::{Failure, Result, Site, Value, Walker};
use crate::stablehlo::{self, Call};
use crate::tensorflow::proto;

/// The version of the operator since which its program is portable bytecode.
const FIRST_PORTABLE_VERSION: i64 = 4;
/// The latest version whose calling convention is known.
const LATEST_VERSION: i64 = 10;

impl Walker<'_> {
    pub(super) fn translate_xla_call(&mut self, site: &Site) -> Result<Vec<Value>> {
        let version = site.int("version").unwrap_or_default();
        if version < FIRST_PORTABLE_VERSION || !strings(site, "dim_args_spec").is_empty() {
            return Err(Failure::unsupported(
                format!("has version {version}, from before StableHLO had a portable form"),
                "export the model again with JAX 0.4.8 or later",
            ));
        }
        if version > LATEST_VERSION {
            return Err(Failure::unsupported(
                format!("has version {version}, and tflc knows up to version {LATEST_VERSION}"),
                format!(
                    "update tflc, or export with JAX_EXPORT_CALLING_CONVENTION_VERSION={LATEST_VERSION}"
                ),
            ));
        }
        let Some(bytecode) = proto::stablehlo_program(site.node) else {
            return Err(Failure::invalid("it lacks the attribute `module`"));
        };

        // A program for several platforms takes the index of one as its first argument.
        let platforms = strings(site, "platforms");
        let cpu = platforms
            .iter()
            .position(|name| name.eq_ignore_ascii_case(b"cpu"));
        let call = Call {
            name: &site.name,
            bytecode,
            platform_index: (platforms.len() > 1).then_some(cpu.unwrap_or_default()),
            arguments: &self.snapshots(&site.operands)?,
        };
        stablehlo::call(self.module, &call, &mut self.visited_nodes)
    }
}

/// A list attribute whose default is empty.
fn strings<'m>(site: &Site<'m>, name: &str) -> &'m [Bytes] {
    match site.attribute(name) {
        Some(Attribute::List(list)) => &list.s,
        _ => &[],
    }
}
