//! Decodes attributes, and finds the names in locations.
//!
//! An entry starts with a code that its dialect defines. VHLO's are in `VhloBytecode.cpp` of
//! StableHLO, and those of the builtin dialect in `BuiltinDialectBytecode.td` of MLIR.

use std::sync::Arc;

use tflc_ir::DType;

use super::cursor::Cursor;
use super::tables::{Dialect, Entry, Tables, look_up};
use super::{Result, damaged};
use crate::frontend::ImportError;
use crate::stablehlo::program::{Attribute, Literal, Named};
use crate::stablehlo::types::{Element, Type};

mod vhlo {
    pub const ARRAY: u64 = 1;
    pub const BOOLEAN: u64 = 2;
    pub const COMPARISON_DIRECTION: u64 = 3;
    pub const COMPARISON_TYPE: u64 = 4;
    pub const DICTIONARY: u64 = 6;
    pub const FFT_TYPE: u64 = 7;
    pub const FLOAT: u64 = 8;
    pub const INTEGER: u64 = 9;
    pub const STRING: u64 = 14;
    pub const TENSOR: u64 = 15;
    pub const TRANSPOSE: u64 = 16;
}

mod builtin {
    pub const DICTIONARY: u64 = 1;
    pub const STRING: u64 = 2;
    pub const CALL_SITE_LOCATION: u64 = 10;
    pub const FUSED_LOCATION: u64 = 12;
    pub const FUSED_LOCATION_WITH_METADATA: u64 = 13;
    pub const NAME_LOCATION: u64 = 14;
}

/// The most entries in a dictionary. Every operation may search the same one.
const MAX_DICTIONARY_ENTRIES: usize = 1024;
/// How many nested locations are searched for a name.
const MAX_LOCATION_DEPTH: usize = 8;

impl Tables<'_> {
    pub(super) fn decode_attribute(&mut self, entry: Entry) -> Result<Attribute> {
        if entry.dialect == Dialect::Other {
            return Ok(Attribute::Other);
        }
        let mut cursor = entry.content;
        Ok(match (entry.dialect, cursor.unsigned()?) {
            (Dialect::Vhlo, vhlo::DICTIONARY) | (Dialect::Builtin, builtin::DICTIONARY) => {
                self.decode_dictionary(cursor)?
            }
            (Dialect::Vhlo, vhlo::STRING) | (Dialect::Builtin, builtin::STRING) => {
                Attribute::Text(self.string(cursor.index()?)?)
            }
            (Dialect::Vhlo, code) => self.decode_vhlo_attribute(code, cursor)?,
            _ => Attribute::Other,
        })
    }

    fn decode_vhlo_attribute(&mut self, code: u64, mut cursor: Cursor) -> Result<Attribute> {
        Ok(match code {
            vhlo::ARRAY => {
                let items = cursor.list(|cursor| self.attribute(cursor.index()?))?;
                Attribute::Array(items.into())
            }
            vhlo::BOOLEAN
            | vhlo::COMPARISON_DIRECTION
            | vhlo::COMPARISON_TYPE
            | vhlo::FFT_TYPE
            | vhlo::TRANSPOSE => Attribute::Int(cursor.unsigned()?.cast_signed()),
            vhlo::FLOAT | vhlo::INTEGER => match &*self.ty(cursor.index()?)? {
                Type::Element(element) => decode_number(element, cursor)?,
                _ => Attribute::Other,
            },
            vhlo::TENSOR => Attribute::Tensor(Literal {
                ty: self.ty(cursor.index()?)?,
                data: self.file.slice_ref(cursor.blob()?.rest()),
            }),
            _ => Attribute::Other,
        })
    }

    fn decode_dictionary(&mut self, mut cursor: Cursor) -> Result<Attribute> {
        let entries = cursor.list(|cursor| {
            let Attribute::Text(name) = self.attribute(cursor.index()?)? else {
                return Err(damaged("the key of a dictionary is not a string"));
            };
            let value = self.attribute(cursor.index()?)?;
            Ok(Named { name, value })
        })?;
        if entries.len() > MAX_DICTIONARY_ENTRIES {
            return Err(ImportError::invalid(format!(
                "a dictionary has more than the limit of {MAX_DICTIONARY_ENTRIES} entries"
            )));
        }
        Ok(Attribute::Dictionary(entries.into()))
    }

    /// The first name in the location that is the attribute at `index`.
    pub(super) fn location_name(&mut self, mut index: usize) -> Result<Option<Arc<str>>> {
        for _ in 0..MAX_LOCATION_DEPTH {
            let entry = *look_up(&self.attribute_entries, index, "attribute")?;
            if entry.dialect != Dialect::Builtin {
                break;
            }
            let mut cursor = entry.content;
            match cursor.unsigned()? {
                builtin::NAME_LOCATION => {
                    // XLA wraps a name in that of the operation's kind, which ends in a colon.
                    if let Attribute::Text(name) = self.attribute(cursor.index()?)?
                        && !name.ends_with(':')
                    {
                        return Ok(Some(name));
                    }
                }
                builtin::FUSED_LOCATION | builtin::FUSED_LOCATION_WITH_METADATA => {
                    if cursor.index()? == 0 {
                        break;
                    }
                }
                builtin::CALL_SITE_LOCATION => {}
                _ => break,
            }
            index = cursor.index()?;
        }
        Ok(None)
    }
}

/// A number of up to eight bits takes a byte. A wider one is the integer with the same bits.
fn decode_number(element: &Element, mut cursor: Cursor) -> Result<Attribute> {
    Ok(match element {
        Element::Float64 => Attribute::Float(cursor.double()?),
        Element::Native(DType::F32) => {
            Attribute::Float(f32::from_bits(cursor.signed()? as u32).into())
        }
        Element::Native(DType::I8) => Attribute::Int(cursor.byte()?.cast_signed().into()),
        Element::Native(DType::U8) => Attribute::Int(cursor.byte()?.into()),
        Element::Native(DType::I16) => Attribute::Int((cursor.signed()? as i16).into()),
        Element::Native(DType::I32) => Attribute::Int((cursor.signed()? as i32).into()),
        Element::Native(dtype) if dtype.is_integer() => Attribute::Int(cursor.signed()?),
        _ => Attribute::Other,
    })
}
