//! Reads the section of operations, with the regions that are nested in them.
//!
//! A file numbers values by *slots*. Each region reserves as many as it defines, after those of
//! the regions around it, and an isolated operation such as a function starts again from zero.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use tflc_ir::limits::{MAX_CONTROL_FLOW_NESTING, MAX_INLINED_NODES};

use super::cursor::Cursor;
use super::tables::{Tables, look_up};
use super::{Result, damaged, version};
use crate::frontend::ImportError;
use crate::stablehlo::names::shorten;
use crate::stablehlo::program::{Argument, Attribute, Named, Operation, Region, ValueIndex};
use crate::stablehlo::types::Type;

/// The bits that say which parts an operation has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_LIST_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

/// The module and the function lie around all control flow, and a reduction may lie inside it.
const MAX_REGION_NESTING: usize = MAX_CONTROL_FLOW_NESTING + 3;
/// The most attributes of one operation.
const MAX_ATTRIBUTES: usize = 64;

pub struct TopLevel {
    pub operations: Vec<Operation>,
    pub value_types: Vec<Arc<Type>>,
}

/// The slots of one region.
struct Slots {
    first: usize,
    /// The slot after the last that it reserved.
    end: usize,
    /// The values that it has defined so far.
    defined: Vec<ValueIndex>,
}

struct Reader<'t, 'a> {
    tables: &'t mut Tables<'a>,
    value_types: Vec<Arc<Type>>,
    /// The regions that are being read, from the innermost isolated operation on.
    slots: Vec<Slots>,
    nesting: usize,
    operation_count: usize,
}

pub fn read(tables: &mut Tables, mut section: Cursor) -> Result<TopLevel> {
    let mut reader = Reader {
        tables,
        value_types: Vec::new(),
        slots: Vec::new(),
        nesting: 0,
        operation_count: 0,
    };
    Ok(TopLevel {
        operations: reader.block(&mut section)?.operations,
        value_types: reader.value_types,
    })
}

impl Reader<'_, '_> {
    fn region(&mut self, cursor: &mut Cursor) -> Result<Region> {
        match cursor.index()? {
            0 => return Ok(Region::default()),
            1 => {}
            blocks => return Err(damaged(format!("a region has {blocks} blocks"))),
        }
        if self.nesting == MAX_REGION_NESTING {
            return Err(ImportError::nests_too_deep());
        }
        let first = self.slots.last().map_or(0, |outer| outer.end);
        self.slots.push(Slots {
            first,
            end: first.saturating_add(cursor.index()?),
            defined: Vec::new(),
        });
        self.nesting += 1;
        let region = self.block(cursor)?;
        self.nesting -= 1;
        self.slots.pop();
        Ok(region)
    }

    fn block(&mut self, cursor: &mut Cursor) -> Result<Region> {
        let first_value = self.value_types.len();
        let header = cursor.flagged()?;
        let mut region = Region::default();
        if header.flag {
            region.arguments = cursor.list(|cursor| self.argument(cursor))?;
            if self.tables.version >= version::USE_LIST_ORDERS && cursor.byte()? != 0 {
                skip_use_list_orders(cursor, region.arguments.len())?;
            }
        }

        let mut read_values = BTreeSet::new();
        for _ in 0..header.value {
            let operation = self.operation(cursor)?;
            let captured = operation.regions.iter().flat_map(|inner| &inner.captures);
            let read = operation.operands.iter().chain(captured);
            read_values.extend(read.filter(|&&value| value < first_value));
            if &*operation.kind == "return" {
                region.results = operation.operands;
            } else {
                region.operations.push(operation);
            }
        }
        region.captures = read_values.into_iter().collect();
        Ok(region)
    }

    fn argument(&mut self, cursor: &mut Cursor) -> Result<Argument> {
        let mut has_location = true;
        let ty = if self.tables.version >= version::OPTIONAL_LOCATIONS {
            let ty = cursor.flagged()?;
            has_location = ty.flag;
            ty.value
        } else {
            cursor.index()?
        };
        let mut name = None;
        if has_location {
            name = self.tables.location_name(cursor.index()?)?;
        }
        let value = self.define(ty)?;
        Ok(Argument { value, name })
    }

    fn operation(&mut self, cursor: &mut Cursor) -> Result<Operation> {
        self.operation_count += 1;
        if self.operation_count > MAX_INLINED_NODES {
            return Err(ImportError::too_many_nodes());
        }
        let operator = cursor.index()?;
        let kind = look_up(&self.tables.operators, operator, "operator")?
            .kind
            .clone();
        let parts = cursor.byte()?;
        let location = self.tables.location_name(cursor.index()?)?;
        let first_result = self.value_types.len();
        let mut operation = Operation {
            kind,
            name: shorten(location.as_deref().unwrap_or_default()).to_owned(),
            operands: Vec::new(),
            results: first_result..first_result,
            attributes: Vec::new(),
            annotations: Vec::new(),
            regions: Vec::new(),
        };

        if parts & has::ATTRIBUTES != 0 {
            self.add_dictionary(&mut operation, operator, cursor.index()?)?;
        }
        if parts & has::PROPERTIES != 0 {
            self.add_properties(&mut operation, operator, cursor.index()?)?;
        }
        if parts & has::RESULTS != 0 {
            cursor.list(|cursor| self.define(cursor.index()?))?;
            operation.results.end = self.value_types.len();
        }
        if parts & has::OPERANDS != 0 {
            operation.operands = cursor.list(|cursor| self.value_in(cursor.index()?))?;
        }
        if parts & has::SUCCESSORS != 0 {
            return Err(damaged("an operation jumps to another block"));
        }
        if parts & has::USE_LIST_ORDERS != 0 {
            skip_use_list_orders(cursor, operation.results.len())?;
        }
        if parts & has::REGIONS != 0 {
            operation.regions = self.regions(cursor)?;
        }
        Ok(operation)
    }

    /// Before there were properties, this dictionary also held the operator's own attributes.
    fn add_dictionary(
        &mut self,
        operation: &mut Operation,
        operator: usize,
        dictionary: usize,
    ) -> Result<()> {
        let Attribute::Dictionary(entries) = self.tables.attribute(dictionary)? else {
            return Err(damaged("an operation's attributes are no dictionary"));
        };
        if entries.len() > MAX_ATTRIBUTES {
            return Err(ImportError::invalid(format!(
                "an operation has more than the limit of {MAX_ATTRIBUTES} attributes"
            )));
        }
        let own_names = &self.tables.operators[operator].attribute_names;
        for entry in entries.iter().cloned() {
            if own_names.contains(&entry.name) {
                operation.attributes.push(entry);
            } else {
                operation.annotations.push(entry);
            }
        }
        Ok(())
    }

    fn add_properties(
        &mut self,
        operation: &mut Operation,
        operator: usize,
        properties: usize,
    ) -> Result<()> {
        let mut cursor = *look_up(&self.tables.properties, properties, "property list")?;
        for name in self.tables.operators[operator].attribute_names.clone() {
            let value = self.tables.attribute(cursor.index()?)?;
            operation.attributes.push(Named { name, value });
        }
        if !operation.attributes.is_empty() && !cursor.is_empty() {
            let operator = operation.title();
            return Err(damaged(format!("{operator} has too many attributes")));
        }
        Ok(())
    }

    fn regions(&mut self, cursor: &mut Cursor) -> Result<Vec<Region>> {
        let header = cursor.flagged()?;
        let is_isolated = header.flag;
        if !is_isolated {
            return (0..header.value).map(|_| self.region(cursor)).collect();
        }

        let mut nested_section;
        let mut cursor = cursor;
        if self.tables.version >= version::NESTED_SECTIONS {
            nested_section = cursor.section()?.content;
            cursor = &mut nested_section;
        }
        let outer_slots = mem::take(&mut self.slots);
        let regions = (0..header.value).map(|_| self.region(cursor)).collect();
        self.slots = outer_slots;
        regions
    }

    /// Puts a new value of the type with this index into the next slot.
    fn define(&mut self, ty: usize) -> Result<ValueIndex> {
        let value = self.value_types.len();
        self.value_types.push(self.tables.ty(ty)?);
        match self.slots.last_mut() {
            Some(slots) if slots.defined.len() < slots.end - slots.first => {
                slots.defined.push(value);
                Ok(value)
            }
            _ => Err(damaged("a region has more values than it declares")),
        }
    }

    fn value_in(&self, slot: usize) -> Result<ValueIndex> {
        let region = self.slots.iter().rfind(|slots| slots.first <= slot);
        let value = region.and_then(|slots| slots.defined.get(slot - slots.first).copied());
        value.ok_or_else(|| damaged("an operation reads a value before it is defined"))
    }
}

/// The order of each value's users matters only to MLIR itself.
fn skip_use_list_orders(cursor: &mut Cursor, value_count: usize) -> Result<()> {
    let has_several = value_count > 1;
    let order_count = if has_several { cursor.index()? } else { 1 };
    for _ in 0..order_count {
        if has_several {
            cursor.index()?;
        }
        for _ in 0..cursor.flagged()?.value {
            cursor.index()?;
        }
    }
    Ok(())
}
