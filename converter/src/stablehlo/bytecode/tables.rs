//! The tables of a bytecode file: its strings, operators, attributes, types and properties.
//!
//! Attributes and types refer to each other, and are decoded when they are first asked for.

use std::sync::Arc;

use bytes::Bytes;

use super::cursor::Cursor;
use super::operators::Operator;
use super::{Result, Sections, damaged, version};
use crate::frontend::ImportError;
use crate::stablehlo::program::Attribute;
use crate::stablehlo::types::Type;

/// How deep attributes and types may nest. It also ends a cycle among them.
const MAX_ENTRY_NESTING: usize = 32;
/// The longest name of an operator or a dialect, in bytes.
const MAX_OPERATOR_NAME: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Builtin,
    Vhlo,
    /// Any other dialect, and any entry that is stored as text.
    Other,
}

/// An attribute or a type that is not yet decoded.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub dialect: Dialect,
    pub content: Cursor<'a>,
}

pub struct Tables<'a> {
    pub file: &'a Bytes,
    pub version: u64,
    pub operators: Vec<Operator>,
    pub properties: Vec<Cursor<'a>>,
    pub attribute_entries: Vec<Entry<'a>>,
    type_entries: Vec<Entry<'a>>,
    strings: Vec<Arc<str>>,
    dialects: Vec<Arc<str>>,
    attributes: Vec<Option<Attribute>>,
    types: Vec<Option<Arc<Type>>>,
    nesting: usize,
}

/// The item that an index in the file refers to. `kind` says what the table holds.
pub fn look_up<'t, T>(table: &'t [T], index: usize, kind: &str) -> Result<&'t T> {
    let item = table.get(index);
    item.ok_or_else(|| damaged(format!("it refers to {kind} {index} of {}", table.len())))
}

impl<'a> Tables<'a> {
    pub fn read(file: &'a Bytes, version: u64, sections: &Sections<'a>) -> Result<Self> {
        let mut tables = Self {
            file,
            version,
            operators: Vec::new(),
            properties: Vec::new(),
            attribute_entries: Vec::new(),
            type_entries: Vec::new(),
            strings: read_strings(sections.get(Sections::STRINGS)?)?,
            dialects: Vec::new(),
            attributes: Vec::new(),
            types: Vec::new(),
            nesting: 0,
        };
        let mut dialects = sections.get(Sections::DIALECTS)?;
        tables.dialects = dialects.list(|cursor| tables.read_dialect(cursor))?;
        tables.read_operators(dialects)?;
        tables.read_entries(sections)?;
        if version >= version::PROPERTIES {
            tables.properties = sections.get(Sections::PROPERTIES)?.list(Cursor::blob)?;
        }
        Ok(tables)
    }

    pub fn has_vhlo(&self) -> bool {
        self.dialects.iter().any(|name| &**name == "vhlo")
    }

    pub fn string(&self, index: usize) -> Result<Arc<str>> {
        look_up(&self.strings, index, "string").cloned()
    }

    pub fn attribute(&mut self, index: usize) -> Result<Attribute> {
        if let Some(decoded) = look_up(&self.attributes, index, "attribute")? {
            return Ok(decoded.clone());
        }
        let entry = self.attribute_entries[index];
        let attribute = self.nested(|tables| tables.decode_attribute(entry))?;
        self.attributes[index] = Some(attribute.clone());
        Ok(attribute)
    }

    pub fn ty(&mut self, index: usize) -> Result<Arc<Type>> {
        if let Some(decoded) = look_up(&self.types, index, "type")? {
            return Ok(decoded.clone());
        }
        let entry = self.type_entries[index];
        let ty = Arc::new(self.nested(|tables| tables.decode_type(entry))?);
        self.types[index] = Some(ty.clone());
        Ok(ty)
    }

    fn nested<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_ENTRY_NESTING {
            return Err(ImportError::invalid(format!(
                "attributes and types nest deeper than the limit of {MAX_ENTRY_NESTING}"
            )));
        }
        self.nesting += 1;
        let decoded = decode(self);
        self.nesting -= 1;
        decoded
    }

    fn short_name(&self, index: usize) -> Result<Arc<str>> {
        let name = self.string(index)?;
        if name.len() > MAX_OPERATOR_NAME {
            return Err(damaged(format!(
                "an operator's name has {} bytes",
                name.len()
            )));
        }
        Ok(name)
    }

    fn read_dialect(&self, cursor: &mut Cursor) -> Result<Arc<str>> {
        if self.version < version::DIALECT_VERSIONS {
            return self.short_name(cursor.index()?);
        }
        let name = cursor.flagged()?;
        if name.flag {
            // A dialect's own version follows. VHLO has its versions in the operators' names.
            cursor.section()?;
        }
        self.short_name(name.value)
    }

    /// The operators are listed in groups, each of one dialect.
    fn read_operators(&mut self, mut cursor: Cursor) -> Result<()> {
        if self.version >= version::OPTIONAL_LOCATIONS {
            // The number of operators is only a hint for allocation.
            cursor.index()?;
        }
        while !cursor.is_empty() {
            let dialect = look_up(&self.dialects, cursor.index()?, "dialect")?.clone();
            for _ in 0..cursor.index()? {
                let name = if self.version >= version::PROPERTIES {
                    cursor.flagged()?.value
                } else {
                    cursor.index()?
                };
                let name = self.short_name(name)?;
                self.operators.push(Operator::new(&dialect, &name));
            }
        }
        Ok(())
    }

    /// One section has the sizes of all attributes and then all types, and another their bytes.
    fn read_entries(&mut self, sections: &Sections<'a>) -> Result<()> {
        let mut sizes = sections.get(Sections::ENTRY_SIZES)?;
        let mut contents = sections.get(Sections::ENTRIES)?;
        let attribute_count = sizes.index()?;
        let type_count = sizes.index()?;

        let mut entries = Vec::new();
        while !sizes.is_empty() {
            let dialect = match &**look_up(&self.dialects, sizes.index()?, "dialect")? {
                "builtin" => Dialect::Builtin,
                "vhlo" => Dialect::Vhlo,
                _ => Dialect::Other,
            };
            for _ in 0..sizes.index()? {
                let size = sizes.flagged()?;
                let is_binary = size.flag;
                entries.push(Entry {
                    dialect: if is_binary { dialect } else { Dialect::Other },
                    content: contents.take(size.value)?,
                });
            }
        }
        if attribute_count.checked_add(type_count) != Some(entries.len()) {
            return Err(damaged("its attributes and types are miscounted"));
        }
        self.type_entries = entries.split_off(attribute_count);
        self.attribute_entries = entries;
        self.attributes = vec![None; attribute_count];
        self.types = vec![None; type_count];
        Ok(())
    }
}

/// The lengths come first, in reverse order. Each counts the zero byte that ends its string.
fn read_strings(mut cursor: Cursor) -> Result<Vec<Arc<str>>> {
    let lengths = cursor.list(Cursor::index)?;
    let mut strings = Vec::new();
    for &length in lengths.iter().rev() {
        let Some((_, text)) = cursor.bytes(length)?.split_last() else {
            return Err(damaged("a string has no end"));
        };
        strings.push(String::from_utf8_lossy(text).into());
    }
    Ok(strings)
}
