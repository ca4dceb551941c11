//! TFLite Micro's arena in the reports of `convert`, `check` and `inspect`.

use std::fmt;

use bytes::Bytes;
use serde::Serialize;
use tflc_ir::tflite::MicroArena;

use crate::{Error, PointerBits, Result, Target, text};

/// It prints as a few lines, and serializes as the field `arena` of a report.
#[derive(Debug, Serialize)]
pub struct ArenaReport(pub Box<MicroArena>);

impl ArenaReport {
    pub fn of(file: &Bytes, pointer_bits: Option<PointerBits>) -> Result<Self> {
        let arena = MicroArena::of(file, pointer_bits.unwrap_or_default());
        Ok(Self(Box::new(arena.map_err(Error::model)?)))
    }
}

/// Refuses a flag that describes TFLite Micro's arena, if the target is another.
pub fn validate_flag(flag: &str, is_given: bool, target: Target) -> Result<()> {
    if is_given && target != Target::Micro {
        let cause = format!("{flag} describes the arena of TFLite Micro");
        return Err(Error::usage(cause).help("add --target micro"));
    }
    Ok(())
}

impl fmt::Display for ArenaReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arena = &self.0;
        let parts = arena.reference;
        let bits = arena.pointer_bits;
        writeln!(f, "arena: {} bytes with {bits}-bit pointers", parts.bytes)?;
        write!(f, "  {} for activations and scratch", parts.planned_bytes)?;
        if arena.has_offline_plan {
            write!(f, " (planned offline)")?;
        }
        write!(f, ", {} persistent", parts.persistent_bytes)?;
        if parts.startup_bytes > 0 {
            write!(f, ", {} only at startup", parts.startup_bytes)?;
        }
        writeln!(
            f,
            "\n  with CMSIS-NN: {} bytes for DSP, {} for Helium (MVE)",
            arena.cmsis_nn_dsp.bytes, arena.cmsis_nn_mve.bytes
        )?;
        if !arena.unknown_operators.is_empty() {
            let names = text::quote_all(arena.unknown_operators.iter().map(String::as_str));
            writeln!(f, "  add what your own kernels allocate for {names}")?;
        }
        Ok(())
    }
}
