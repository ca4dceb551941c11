//! Tells a file's format from its content. For a file that is no model that tflc reads, the error
//! says what it is instead, and what to do about it.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use crate::frontend::file::GIT_LFS_POINTER;
use crate::frontend::{ImportError, protobuf};
use crate::keras;
use crate::tensorflow::{self, Container};
use crate::{onnx, stablehlo};

pub(super) enum Format<'a> {
    Tflite,
    KerasHdf5,
    KerasArchive,
    Onnx,
    /// Comes with the `.tflite` file that the array holds.
    CArray(Vec<u8>),
    StableHlo,
    TensorFlowBinary(Container),
    /// Comes with the decoded text.
    TensorFlowText(Container, Cow<'a, str>),
}

/// How much of a file's start is searched for telltale words and control characters.
const HEAD_BYTES: usize = 4096;

const EXPORT_PYTORCH: &str = "load it into its model in Python, export that with an input of its \
    shape, and convert the ONNX file:\n    \
    example = (torch.randn(1, 3, 224, 224),)\n    \
    torch.onnx.export(model.eval(), example, \"model.onnx\")";
const SAVE_AS_UTF_8: &str = "save it as UTF-8";
const UNPACK: &str = "unpack it, and convert the model inside";
const SUPPORTED_FORMATS: &str =
    "tflc reads GraphDefs, MetaGraphs, SavedModels, Keras, ONNX, StableHLO and .tflite files";

pub(super) fn detect(bytes: &[u8]) -> Result<Format<'_>, ImportError> {
    if bytes.get(4..8) == Some(b"TFL3") {
        return Ok(Format::Tflite);
    }
    if stablehlo::is_stablehlo(bytes) {
        return Ok(Format::StableHlo);
    }
    if bytes.starts_with(keras::HDF5_SIGNATURE) {
        return Ok(Format::KerasHdf5);
    }
    if bytes.starts_with(b"PK\x03\x04") && keras::is_archive(bytes) {
        return Ok(Format::KerasArchive);
    }
    if let Some(container) = Container::of_binary(bytes) {
        if protobuf::is_truncated(bytes) {
            return Err(truncated(bytes));
        }
        return Ok(Format::TensorFlowBinary(container));
    }
    if onnx::is_onnx(bytes) {
        if protobuf::is_truncated(bytes) {
            return Err(truncated(bytes));
        }
        return Ok(Format::Onnx);
    }
    if !is_text(bytes) {
        return Err(describe_binary(bytes));
    }
    let text = decode_text(bytes)?;
    match Container::of_text(&text) {
        Some(container) => Ok(Format::TensorFlowText(container, text)),
        None => match tflc_ir::tflite::read_c(&text) {
            Ok(Some(file)) => Ok(Format::CArray(file)),
            Ok(None) => Err(describe_text(text.as_bytes().trim_ascii_start())),
            Err(cause) => Err(ImportError::invalid(cause.to_string())),
        },
    }
}

fn head(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(HEAD_BYTES)]
}

fn head_contains(bytes: &[u8], word: &str) -> bool {
    head(bytes)
        .windows(word.len())
        .any(|window| window == word.as_bytes())
}

fn is_text(bytes: &[u8]) -> bool {
    // UTF-16 has zero bytes, so its byte-order mark has to vouch for it.
    Encoding::for_bom(bytes).is_some()
        || head(bytes)
            .iter()
            .all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, ImportError> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_length..]);
    text.ok_or_else(|| {
        file_is(
            &format!("text, but not valid {}", encoding.name()),
            SAVE_AS_UTF_8,
        )
    })
}

fn describe_text(text: &[u8]) -> ImportError {
    match text {
        [] => file_is("empty", "export, download or copy it again"),
        _ if text.starts_with(GIT_LFS_POINTER) => file_is(
            "a Git LFS pointer, not the model itself",
            "run `git lfs pull` in its repository",
        ),
        _ if text.starts_with(b"model_checkpoint_path") => part_of_checkpoint(),
        [b'<', ..] => file_is(
            "an HTML or XML page",
            "if it was downloaded, use the link to the raw file",
        ),
        [b'{', ..] if head_contains(text, "class_name") => keras::architecture_only(),
        _ if head_contains(text, "stablehlo.") || head_contains(text, "func.func") => {
            file_is("MLIR as text", stablehlo::WRITE_PORTABLE_BYTECODE)
        }
        [b'{', ..] => file_is("JSON", SUPPORTED_FORMATS),
        _ => file_is("text, but not a TensorFlow graph", SUPPORTED_FORMATS),
    }
}

fn describe_binary(bytes: &[u8]) -> ImportError {
    match bytes {
        [b'P', b'K', 3, 4, ..] => describe_zip(bytes),
        [0x1F, 0x8B, ..] => file_is("compressed with gzip", UNPACK),
        _ if bytes.get(257..262) == Some(b"ustar") => file_is("a tar archive", UNPACK),
        // Two ASCII characters in UTF-16, of either byte order.
        [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..] => file_is(
            "probably UTF-16 text, but has no byte-order mark",
            SAVE_AS_UTF_8,
        ),
        // This is the magic number with which PyTorch started its files before version 1.6.
        [0x80, 2, 0x8A, 10, 0x6C, 0xFC, 0x9C, 0x46, ..] => pytorch_checkpoint(),
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => file_is(
            "a safetensors file, which holds weights but no graph",
            EXPORT_PYTORCH,
        ),
        [0x80, 2..=5, ..] => file_is("a Python pickle", SUPPORTED_FORMATS),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => file_is("a NumPy array", SUPPORTED_FORMATS),
        _ if tensorflow::is_checkpoint_index(bytes) => part_of_checkpoint(),
        _ if onnx::may_start_like_onnx(bytes) && protobuf::is_truncated(bytes) => truncated(bytes),
        _ if Container::may_start_with(bytes) && protobuf::is_truncated(bytes) => truncated(bytes),
        _ => file_is("not a TensorFlow model", SUPPORTED_FORMATS),
    }
}

/// The names of an archive's first members are near its start.
fn describe_zip(bytes: &[u8]) -> ImportError {
    if head_contains(bytes, "data.pkl") {
        pytorch_checkpoint()
    } else {
        file_is("a zip archive", UNPACK)
    }
}

fn file_is(description: &str, help: &str) -> ImportError {
    ImportError::invalid(format!("the file is {description}")).with_help(help)
}

fn truncated(bytes: &[u8]) -> ImportError {
    let length = bytes.len();
    let description = format!("truncated: it ends in the middle of a record, after {length} bytes");
    file_is(&description, "download or copy it again")
}

fn pytorch_checkpoint() -> ImportError {
    file_is("a PyTorch checkpoint", EXPORT_PYTORCH)
}

fn part_of_checkpoint() -> ImportError {
    file_is(
        "part of a checkpoint, which holds weights but no graph",
        "convert the .meta file or the GraphDef, and name the checkpoint with --checkpoint",
    )
}
