//! Reads MLIR bytecode in the VHLO dialect, the stable form of StableHLO, into a [`Program`].
//!
//! A file is a header and a list of sections. All but one are tables, of strings, operators,
//! attributes and types, and the operations in the last refer to those by index. The format is
//! described in `mlir/docs/BytecodeFormat.md` of LLVM, and `docs/bytecode.md` of StableHLO.

mod attributes;
mod cursor;
mod operations;
mod operators;
mod tables;
mod types;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use cursor::Cursor;
use tables::Tables;

use super::names::{UniqueNames, name_operations};
use super::program::{Attribute, Function, Operation, Program};
use crate::frontend::ImportError;

type Result<T> = std::result::Result<T, ImportError>;

pub const MAGIC: &[u8] = b"ML\xEFR";

pub const EXPORT_FOR_OLDER_VERSION: &str = "update tflc, or write the program for an older \
    version with stablehlo.serialize_portable_artifact";
pub const WRITE_PORTABLE_BYTECODE: &str = "write portable bytecode, with jax.export or \
    `stablehlo-translate --serialize --target=current`";

/// The versions of MLIR's bytecode, each named for what it added.
mod version {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const NESTED_SECTIONS: u64 = 2;
    pub const USE_LIST_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const LATEST: u64 = 6;
}

/// The sections of a file, by their ids.
struct Sections<'a>(BTreeMap<u8, Cursor<'a>>);

impl<'a> Sections<'a> {
    const STRINGS: u8 = 0;
    const DIALECTS: u8 = 1;
    const ENTRIES: u8 = 2;
    const ENTRY_SIZES: u8 = 3;
    const OPERATIONS: u8 = 4;
    const PROPERTIES: u8 = 8;

    fn get(&self, id: u8) -> Result<Cursor<'a>> {
        let section = self.0.get(&id).copied();
        section.ok_or_else(|| {
            let cause = format!("the StableHLO bytecode is truncated: it lacks section {id}");
            ImportError::invalid(cause).with_help(COPY_AGAIN)
        })
    }
}

struct Container<'a> {
    version: u64,
    sections: Sections<'a>,
}

const COPY_AGAIN: &str = "export, download or copy it again";

fn damaged(cause: impl Display) -> ImportError {
    ImportError::invalid(format!("the StableHLO bytecode is damaged: {cause}"))
        .with_help(COPY_AGAIN)
}

pub fn read(file: &Bytes) -> Result<Program> {
    let Some(container) = read_container(file)? else {
        let length = file.len();
        let cause = format!(
            "the StableHLO bytecode is truncated: it ends inside a section, after {length} bytes"
        );
        return Err(ImportError::invalid(cause).with_help(COPY_AGAIN));
    };
    let mut tables = Tables::read(file, container.version, &container.sections)?;
    if !tables.has_vhlo() {
        let cause = "the MLIR bytecode is not portable StableHLO: it has no VHLO dialect";
        return Err(ImportError::invalid(cause).with_help(WRITE_PORTABLE_BYTECODE));
    }

    let section = container.sections.get(Sections::OPERATIONS)?;
    let top_level = operations::read(&mut tables, section)?;
    let mut functions = BTreeMap::new();
    for module in top_level.operations {
        for region in module.regions {
            functions.extend(region.operations.into_iter().filter_map(into_function));
        }
    }
    Ok(Program {
        functions,
        value_types: top_level.value_types,
    })
}

/// Returns `None` if the file ends early.
fn read_container(file: &[u8]) -> Result<Option<Container<'_>>> {
    if !file.starts_with(MAGIC) {
        let error = ImportError::invalid("the program is not MLIR bytecode");
        return Err(error.with_help("export it again with JAX 0.4.8 or later"));
    }
    let mut cursor = Cursor::new(file);
    cursor.bytes(MAGIC.len())?;
    let Ok(version) = cursor.unsigned() else {
        return Ok(None);
    };
    if version > version::LATEST {
        let cause = format!(
            "the MLIR bytecode has version {version}, and tflc reads up to version {}",
            version::LATEST
        );
        return Err(ImportError::invalid(cause).with_help(EXPORT_FOR_OLDER_VERSION));
    }
    // The name of the program that wrote the file follows.
    if cursor.skip_terminated_text().is_err() {
        return Ok(None);
    }

    let mut sections = BTreeMap::new();
    while !cursor.is_empty() {
        let Ok(section) = cursor.section() else {
            return Ok(None);
        };
        if sections.insert(section.id, section.content).is_some() {
            return Err(damaged(format!("it has section {} twice", section.id)));
        }
    }
    Ok(Some(Container {
        version,
        sections: Sections(sections),
    }))
}

/// The name and the definition of a function. A module's other members, such as meshes, have none.
fn into_function(mut operation: Operation) -> Option<(Arc<str>, Function)> {
    if &*operation.kind != "func" {
        return None;
    }
    let Attribute::Text(name) = operation.attribute("sym_name")?.clone() else {
        return None;
    };
    let mut body = operation.regions.pop()?;
    name_operations(&mut body, &mut UniqueNames::default());
    let function = Function {
        body,
        argument_attributes: array(&operation, "arg_attrs"),
        result_attributes: array(&operation, "res_attrs"),
    };
    Some((name, function))
}

fn array(operation: &Operation, name: &str) -> Arc<[Attribute]> {
    match operation.attribute(name) {
        Some(Attribute::Array(items)) => items.clone(),
        _ => Arc::default(),
    }
}
