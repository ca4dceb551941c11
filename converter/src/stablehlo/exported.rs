//! Finds the program in a file that `jax.export.Exported.serialize` wrote.
//!
//! Such a file is a flatbuffer without an identifier. Its root table holds the program's portable
//! bytecode, beside Python's view of the arguments, which the converter does not need.

use super::bytecode::MAGIC;

/// Where the root's vtable has the offset of the field `mlir_module_serialized`.
const PROGRAM_SLOT: usize = 30;

/// The bytecode, as far as the file holds it.
pub fn program_in(file: &[u8]) -> Option<&[u8]> {
    let table = u32::from_le_bytes(bytes_at(file, 0)?) as usize;
    let distance_to_vtable = i32::from_le_bytes(bytes_at(file, table)?);
    let vtable = table.checked_sub_signed(distance_to_vtable as isize)?;
    let field_offset = u16::from_le_bytes(bytes_at(file, vtable.checked_add(PROGRAM_SLOT)?)?);
    let field = table.checked_add(field_offset.into())?;

    let vector = field.checked_add(u32::from_le_bytes(bytes_at(file, field)?) as usize)?;
    let length = u32::from_le_bytes(bytes_at(file, vector)?) as usize;
    let rest = &file[vector + size_of::<u32>()..];
    let program = &rest[..length.min(rest.len())];
    program.starts_with(MAGIC).then_some(program)
}

fn bytes_at<const N: usize>(file: &[u8], position: usize) -> Option<[u8; N]> {
    file.get(position..)?.first_chunk().copied()
}
