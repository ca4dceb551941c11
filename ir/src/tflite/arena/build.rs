//! The choices in a build of TFLite Micro that change the size of its arena.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The width of a pointer on the machine that runs TFLite Micro.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
#[non_exhaustive]
pub enum PointerBits {
    /// A microcontroller, with a plain `MicroInterpreter`.
    #[default]
    Bits32,
    /// The tflite-micro wheel, whose allocator also records what it allocates.
    Bits64,
}

impl PointerBits {
    /// The widths as the command line spells them.
    pub const NAMES: [&str; 2] = ["32", "64"];
}

impl fmt::Display for PointerBits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u8::from(*self).fmt(f)
    }
}

impl From<PointerBits> for u8 {
    fn from(bits: PointerBits) -> Self {
        match bits {
            PointerBits::Bits32 => 32,
            PointerBits::Bits64 => 64,
        }
    }
}

impl TryFrom<u8> for PointerBits {
    type Error = String;

    fn try_from(count: u8) -> Result<Self, String> {
        count.to_string().parse()
    }
}

impl FromStr for PointerBits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "32" => Ok(Self::Bits32),
            "64" => Ok(Self::Bits64),
            _ => Err(format!("pointers have 32 or 64 bits, not `{text}`")),
        }
    }
}

/// The kernels that TFLite Micro is built with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MicroKernels {
    /// The portable kernels.
    #[default]
    Reference,
    /// CMSIS-NN on a core with the DSP extension, such as the Cortex-M4, M7 and M33.
    CmsisNnDsp,
    /// CMSIS-NN on a core with Helium (MVE), such as the Cortex-M55 and M85.
    CmsisNnMve,
}

impl MicroKernels {
    const ALL: [Self; 3] = [Self::Reference, Self::CmsisNnDsp, Self::CmsisNnMve];
    /// The kernels as the command line spells them.
    pub const NAMES: [&str; 3] = ["reference", "cmsis-nn-dsp", "cmsis-nn-mve"];
}

impl FromStr for MicroKernels {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match Self::NAMES.iter().position(|&known| known == name) {
            Some(index) => Ok(Self::ALL[index]),
            None => Err(format!("choose from {}", Self::NAMES.join(", "))),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MicroBuild {
    pub pointer_bits: PointerBits,
    pub kernels: MicroKernels,
}

impl MicroBuild {
    pub fn with(self, kernels: MicroKernels) -> Self {
        Self { kernels, ..self }
    }

    pub fn size_of(self, record: Record) -> u64 {
        match self.pointer_bits {
            PointerBits::Bits32 => record.with_32_bits,
            PointerBits::Bits64 => record.with_64_bits,
        }
    }

    pub fn pointer_bytes(self) -> u64 {
        u64::from(u8::from(self.pointer_bits) / 8)
    }
}

/// The size in bytes of one of Micro's C structs, for each width of a pointer.
#[derive(Clone, Copy)]
pub struct Record {
    with_32_bits: u64,
    with_64_bits: u64,
}

impl Record {
    /// A struct without pointers.
    pub const fn plain(bytes: u64) -> Self {
        Self::with_pointers(bytes, bytes)
    }

    pub const fn with_pointers(with_32_bits: u64, with_64_bits: u64) -> Self {
        Self {
            with_32_bits,
            with_64_bits,
        }
    }
}

/// The size of an `int`, an `int32_t` and a `float`.
pub const WORD: u64 = 4;
/// `TfLiteEvalTensor`.
pub const EVAL_TENSOR: Record = Record::with_pointers(12, 24);

/// The size of a `TfLiteIntArray`, which starts with its length.
pub fn int_array_bytes(length: usize) -> u64 {
    WORD * (1 + length as u64)
}
