//! Checks a file's header, the placement of its buffers, and the tables of its tensors.

use tflc_schema::tflite as fb;

use super::first_name;
use crate::contract::{ALIGNMENT, Rule, Target, Violation};
use crate::tflite::SCHEMA_VERSION;
use crate::tflite::read::File;

pub fn header(file: &File) -> Vec<Violation> {
    let mut found = Vec::new();
    let version = file.model.version();
    if version != SCHEMA_VERSION {
        let cause = format!("the schema version is {version}, not {SCHEMA_VERSION}");
        found.push(Violation::of_file(cause));
    }
    let buffers = file.model.buffers().unwrap_or_default();
    if buffers.is_empty() {
        let cause = "there are no buffers, not even the empty first one";
        found.push(Violation::of_file(cause));
    } else if !buffers.get(0).data().unwrap_or_default().is_empty() {
        let cause = "buffer 0 holds data, which LiteRT ignores";
        found.push(Violation::of_file(cause).warning());
    }
    found
}

pub fn buffers(file: &File, target: Target) -> Vec<Violation> {
    let tables = file.model.buffers().unwrap_or_default();
    let mut found = Vec::new();
    if !target.is_litert() && tables.iter().any(|buffer| buffer.offset() > 1) {
        let cause = "buffers follow the flatbuffer, where TFLite Micro does not look";
        found.push(Violation::of_file(cause));
    }

    let mut unaligned = 0;
    for index in 0..tables.len() as u32 {
        let data = file.buffer(index).unwrap_or_default();
        // A buffer that is shorter than the alignment is not counted.
        if data.len() < ALIGNMENT {
            continue;
        }
        let start = data.as_ptr().addr() - file.bytes.as_ptr().addr();
        if !start.is_multiple_of(ALIGNMENT) {
            unaligned += 1;
        }
    }
    if unaligned > 0 {
        let cause = format!(
            "{unaligned} of the buffers do not start on a {ALIGNMENT}-byte boundary, \
             which some processors need"
        );
        found.push(Violation::of_file(cause).warning());
    }
    found
}

pub fn tensor(file: &File, table: fb::Tensor, target: Target) -> Option<Violation> {
    let cause = match target {
        Target::Litert | Target::Gpu => refusal_by_litert(file, table)?,
        _ if table.sparsity().is_some() => "it is sparse, which only LiteRT reads".into(),
        _ => return None,
    };
    Some(Violation::new(Rule::Layout, first_name(table), cause))
}

/// Why LiteRT refuses to load a tensor.
fn refusal_by_litert(file: &File, table: fb::Tensor) -> Option<String> {
    let has_data = file
        .buffer(table.buffer())
        .is_ok_and(|data| !data.is_empty());
    if table.is_variable() && has_data {
        return Some("it is a variable with constant data".into());
    }
    let quantization = table.quantization()?;
    if quantization.scale()?.is_empty() {
        return None;
    }
    if quantization.zero_point().unwrap_or_default().is_empty() {
        return Some("it has scales but no zero points".into());
    }
    let rank = table.shape().unwrap_or_default().len();
    let axis = quantization.quantized_dimension();
    if axis < 0 || (rank > 0 && axis as usize >= rank) {
        return Some(format!(
            "its quantized axis {axis} is beyond its rank of {rank}"
        ));
    }
    None
}
