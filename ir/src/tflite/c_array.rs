//! Writes a model as C or C++ source, for firmware that has no file system.

use std::collections::BTreeSet;
use std::io::{self, Write};

use tflc_schema::tflite::BuiltinOperator as Builtin;

use super::MicroArena;
use super::lstm_reset::with_explicit_resets;
use super::write::{WriteError, write};
use crate::contract::{ALIGNMENT, Target, has_operator, sites};
use crate::{Module, Op};

/// Each file starts with this.
pub const BANNER: &str = "// A TFLite model, written by tflc.";
const BYTES_PER_LINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CFile {
    /// Defines the array for other files to link to.
    Source,
    /// Declares the array that a [`Source`](Self::Source) defines.
    Declarations,
    /// Defines the array for each file that includes it.
    Header,
}

/// A model as an array.
///
/// For the name `net`, each kind of file has the array `net_tflite`, its length `net_tflite_len`,
/// and macros that register the model's operators in TFLite Micro and give the arena's size.
pub struct CArray<'a> {
    pub module: &'a Module,
    pub name: &'a str,
    pub arena: Option<&'a MicroArena>,
}

impl CArray<'_> {
    /// Writes one file, and returns the size of the model.
    pub fn write(&self, kind: CFile, out: impl Write) -> Result<u64, WriteError> {
        let mut out = io::BufWriter::new(out);
        let name = identifier(self.name);
        let prefix = name.to_uppercase();
        writeln!(out, "{BANNER}\n")?;
        if kind != CFile::Source {
            writeln!(out, "#ifndef {prefix}_H_\n#define {prefix}_H_\n")?;
        }
        if kind != CFile::Header {
            write_declarations(&name, &mut out)?;
        }
        // The resets of an LSTM are operators in the file, and have to be registered too.
        let as_written = with_explicit_resets(self.module)?;
        write_operator_macros(&as_written, &prefix, &mut out)?;
        if let Some(arena) = self.arena {
            write_arena_macros(arena, &prefix, &mut out)?;
        }
        let size = match kind {
            CFile::Source => self.write_definitions("", &name, &mut out)?,
            CFile::Header => self.write_definitions("static ", &name, &mut out)?,
            CFile::Declarations => write(self.module, io::sink())?,
        };
        if kind != CFile::Source {
            writeln!(out, "#endif  // {prefix}_H_")?;
        }
        out.flush()?;
        Ok(size)
    }

    fn write_definitions(
        &self,
        linkage: &str,
        name: &str,
        out: &mut impl Write,
    ) -> Result<u64, WriteError> {
        writeln!(out, "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n")?;
        write!(
            out,
            "alignas({ALIGNMENT}) {linkage}const unsigned char {name}[] = {{"
        )?;
        let elements = HexElements {
            out: &mut *out,
            count: 0,
        };
        let size = write(self.module, elements)?;
        writeln!(out, "\n}};")?;
        writeln!(out, "{linkage}const unsigned int {name}_len = {size};")?;
        Ok(size)
    }
}

/// In C++, a constant has external linkage only if it is declared so.
fn write_declarations(name: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "extern const unsigned char {name}[];")?;
    writeln!(out, "extern const unsigned int {name}_len;\n")
}

fn write_arena_macros(arena: &MicroArena, prefix: &str, out: &mut impl Write) -> io::Result<()> {
    let bits = arena.pointer_bits;
    writeln!(
        out,
        "// The size of the tensor arena with {bits}-bit pointers, for each set of kernels:"
    )?;
    writeln!(
        out,
        "//   alignas({ALIGNMENT}) static uint8_t arena[{prefix}_ARENA_BYTES];"
    )?;
    if !arena.unknown_operators.is_empty() {
        writeln!(out, "// Add what your own kernels allocate.")?;
    }
    let sizes = [
        ("", arena.reference.bytes),
        ("_CMSIS_NN_DSP", arena.cmsis_nn_dsp.bytes),
        ("_CMSIS_NN_MVE", arena.cmsis_nn_mve.bytes),
    ];
    for (suffix, bytes) in sizes {
        writeln!(out, "#define {prefix}_ARENA_BYTES{suffix} {bytes}")?;
    }
    let variables = arena.resource_variables;
    writeln!(out, "// The count for MicroResourceVariables::Create.")?;
    writeln!(out, "#define {prefix}_RESOURCE_VARIABLES {variables}\n")
}

/// A valid C identifier. The suffix keeps a name such as `default` from being a keyword.
fn identifier(name: &str) -> String {
    let words = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if words.starts_with(|c: char| c.is_ascii_alphabetic()) {
        format!("{words}_tflite")
    } else {
        format!("model_{words}_tflite")
    }
}

fn write_operator_macros(module: &Module, prefix: &str, out: &mut impl Write) -> io::Result<()> {
    let mut methods = BTreeSet::new();
    let mut missing = BTreeSet::new();
    for site in sites(module) {
        match resolver_method(site.op()) {
            Some(method) => methods.insert(method),
            None => missing.insert(site.op().name()),
        };
    }
    writeln!(out, "// For TFLite Micro:")?;
    writeln!(
        out,
        "//   tflite::MicroMutableOpResolver<{prefix}_OPERATOR_COUNT> resolver;"
    )?;
    writeln!(out, "//   {prefix}_ADD_OPERATORS(resolver);")?;
    for name in &missing {
        // A custom operator's name comes from the model, and must not end the comment.
        let name = name.escape_default();
        writeln!(
            out,
            "// TFLite Micro has no kernel for \"{name}\". Register your own."
        )?;
    }
    let count = methods.len() + missing.len();
    writeln!(out, "#define {prefix}_OPERATOR_COUNT {count}")?;
    writeln!(out, "#define {prefix}_ADD_OPERATORS(resolver) \\")?;
    writeln!(out, "  do {{ \\")?;
    for method in &methods {
        writeln!(out, "    (resolver).Add{method}(); \\")?;
    }
    writeln!(out, "  }} while (0)\n")
}

/// What follows `Add` in the name of the `MicroMutableOpResolver` method that registers `op`.
fn resolver_method(op: &Op) -> Option<String> {
    if !has_operator(op, Target::Micro) {
        return None;
    }
    let irregular = match op.facts().builtin? {
        Builtin::CUSTOM => match op.name() {
            "TFLite_Detection_PostProcess" => "DetectionPostprocess",
            "ethos-u" => "EthosU",
            _ => return None,
        },
        Builtin::BATCH_MATMUL => "BatchMatMul",
        Builtin::CUMSUM => "CumSum",
        Builtin::PADV2 => "PadV2",
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM => "UnidirectionalSequenceLSTM",
        _ => return Some(camel_case(op.name())),
    };
    Some(irregular.to_owned())
}

/// Turns `MAX_POOL_2D` into `MaxPool2D`.
fn camel_case(name: &str) -> String {
    let mut result = String::new();
    for word in name.split('_') {
        if word == "2D" {
            result.push_str(word);
        } else {
            let (first, rest) = word.split_at(1);
            result.push_str(first);
            result.push_str(&rest.to_lowercase());
        }
    }
    result
}

/// Spells the bytes that are written to it as the elements of an array.
struct HexElements<W> {
    out: W,
    count: usize,
}

impl<W: Write> Write for HexElements<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Looking the digits up is much faster than formatting each byte.
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        for &byte in bytes {
            if self.count.is_multiple_of(BYTES_PER_LINE) {
                self.out.write_all(b"\n ")?;
            }
            let high = DIGITS[usize::from(byte >> 4)];
            let low = DIGITS[usize::from(byte & 0xf)];
            self.out.write_all(&[b' ', b'0', b'x', high, low, b','])?;
            self.count += 1;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
