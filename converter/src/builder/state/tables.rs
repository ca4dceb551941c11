//! Lookup tables whose entries are known at conversion time.
//!
//! A lookup finds the position of each key, and gathers from `[values..., default]` there. String
//! keys are found with a TFLite hash table from strings to int64, because LiteRT has no other kind
//! for them. Integer keys are found with an unrolled binary search, and keys that are vectors by
//! comparing with all of them.

use std::collections::BTreeMap;

use tflc_ir::op::{Compare, Reduce};
use tflc_ir::{DType, Op, Tensor, ValueId};

use super::State;
use crate::builder::expr::{Context, Val};
use crate::builder::ops::gather::{self, GatherSpec, flat_positions};
use crate::builder::{Builder, Result};
use crate::refusal::Refusal;

/// LiteRT keeps variables and tables in one map of resources, and numbers variables from 0.
const FIRST_RESOURCE_ID: i32 = 1 << 24;

const GATHER: Op = Op::Gather {
    axis: 0,
    batch_dims: 0,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableId(usize);

#[derive(Default)]
pub(super) struct Table {
    entries: Option<TableEntries>,
    pub needs_hash_table: bool,
}

/// The keys and their values, along the first axes. A key is a scalar or a vector of integers, and a
/// value has any shape.
#[derive(Clone)]
pub struct TableEntries {
    pub keys: Tensor,
    pub values: Tensor,
}

/// What it means when a table's entries give one key two different values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RepeatedKeys {
    LastWins,
    Refuse,
}

impl State {
    pub fn declare_table(&mut self) -> TableId {
        self.tables.push(Table::default());
        TableId(self.tables.len() - 1)
    }

    pub fn table_entries(&self, id: TableId) -> Option<&TableEntries> {
        self.tables[id.0].entries.as_ref()
    }

    /// Sets the table's entries, and returns them with each key once.
    pub fn fill_table(
        &mut self,
        id: TableId,
        entries: &TableEntries,
        repeated_keys: RepeatedKeys,
    ) -> Result<TableEntries> {
        let entries = entries.with_unique_keys(repeated_keys)?;
        self.tables[id.0].entries = Some(entries.clone());
        Ok(entries)
    }

    pub fn clear_table(&mut self, id: TableId) {
        self.tables[id.0].entries = None;
    }

    /// Records that the converted model looks up keys in this table.
    pub fn mark_table_used(&mut self, id: TableId) {
        let table = &mut self.tables[id.0];
        let has_string_keys = table
            .entries
            .as_ref()
            .is_some_and(TableEntries::has_string_keys);
        if has_string_keys && !table.needs_hash_table {
            table.needs_hash_table = true;
            self.is_outdated = true;
        }
    }

    /// The table's value for each of `queries`, or `default` for a key that it does not have.
    /// That is one value, or one for each query.
    pub fn emit_lookup(
        &self,
        builder: &mut Builder,
        id: TableId,
        queries: ValueId,
        default: ValueId,
    ) -> Result<ValueId> {
        let Some(entries) = self.table_entries(id) else {
            return Err(Refusal::Invalid(
                "it reads a table that was never filled".into(),
            ));
        };
        let positions = if entries.has_string_keys() {
            let table = emit_hash_table(builder, id)?;
            let not_found = builder.constant(Tensor::vector(vec![entries.keys.len() as i64]));
            builder.op(Op::HashTableFind, &[table, queries, not_found])?
        } else if entries.keys.rank() > 1 {
            emit_linear_search(builder, &entries.keys, queries)?
        } else {
            emit_binary_search(builder, &entries.keys.to_i64s()?, queries)?
        };
        let cx = Context::new(builder);
        let values = cx.constant(entries.values.clone());
        let found = read_values(values, cx.value(positions), cx.value(default));
        Ok(cx.finish(found.map(|found| vec![found]))?[0])
    }

    pub(super) fn initialize_tables(&self, builder: &mut Builder) -> Result<()> {
        for (index, table) in self.tables.iter().enumerate() {
            if table.needs_hash_table
                && let Some(entries) = &table.entries
            {
                let handle = emit_hash_table(builder, TableId(index))?;
                let keys = builder.constant(entries.keys.clone());
                let positions = Tensor::vector((0..entries.keys.len() as i64).collect());
                let positions = builder.constant(positions);
                builder.emit(Op::HashTableImport, &[handle, keys, positions])?;
            }
        }
        Ok(())
    }
}

/// The value at each position. A position past the last value stands for the default.
fn read_values<'a>(values: Val<'a>, mut positions: Val<'a>, default: Val<'a>) -> Result<Val<'a>> {
    let cx = values.cx;
    let mut sizes = values.sizes()?;
    sizes[values.axis(0)?] = cx.int(-1);
    let defaults = default.reshape_to(&sizes);
    if defaults.shape().size(0) != Some(1) {
        let own_default = flat_positions(positions).min(defaults.size(0) - 1);
        positions = positions.to_i32();
        positions = positions + own_default.when(positions.equal(values.size(0)), 0);
    }
    let answers = cx.concat(&[values, defaults], 0);
    gather::gather(answers, positions, GatherSpec::default())
}

impl TableEntries {
    pub fn count(&self) -> usize {
        self.keys.shape().first().copied().unwrap_or(0)
    }

    fn has_string_keys(&self) -> bool {
        self.keys.dtype() == DType::String
    }

    /// The number of elements of one key.
    fn key_length(&self) -> usize {
        (self.keys.len() / self.count().max(1)).max(1)
    }

    /// The entries whose key is not `unwanted`.
    pub fn without_key(&self, unwanted: &Tensor) -> Result<Self> {
        let key_bytes = self.keys.bytes();
        let unwanted_bytes = unwanted.bytes();
        let unwanted = element_bytes(unwanted, &unwanted_bytes);
        let keys = element_bytes(&self.keys, &key_bytes);
        let mut kept = Vec::new();
        for (position, key) in (0..).zip(keys.chunks(self.key_length())) {
            if key != unwanted {
                kept.push(position);
            }
        }
        self.at(kept)
    }

    fn at(&self, positions: Vec<i32>) -> Result<Self> {
        let positions = Tensor::vector(positions);
        Ok(Self {
            keys: take_rows(&self.keys, &positions)?,
            values: take_rows(&self.values, &positions)?,
        })
    }

    /// Keeps the last entry for each key.
    fn with_unique_keys(&self, repeated_keys: RepeatedKeys) -> Result<Self> {
        let key_bytes = self.keys.bytes();
        let value_bytes = self.values.bytes();
        let keys = element_bytes(&self.keys, &key_bytes);
        let values = element_bytes(&self.values, &value_bytes);
        let value_length = values.len() / self.count().max(1);
        let mut last_positions = BTreeMap::new();
        for (position, key) in keys.chunks(self.key_length()).enumerate() {
            if let Some(earlier) = last_positions.insert(key, position)
                && repeated_keys == RepeatedKeys::Refuse
                && values[earlier * value_length..][..value_length]
                    != values[position * value_length..][..value_length]
            {
                return Err(Refusal::unsupported(
                    format!(
                        "reads a table whose entries {earlier} and {position} \
                         give one key two values"
                    ),
                    "remove one of them; the model's own framework does not load this table either",
                ));
            }
        }
        if last_positions.len() == self.count() {
            return Ok(self.clone());
        }
        let mut kept: Vec<_> = last_positions.into_values().map(|at| at as i32).collect();
        kept.sort_unstable();
        self.at(kept)
    }
}

/// The bytes of each element of `vector`. `bytes` is its content, unless it holds strings.
fn element_bytes<'a>(vector: &'a Tensor, bytes: &'a [u8]) -> Vec<&'a [u8]> {
    match vector.strings() {
        Ok(strings) => strings.iter().map(|string| &string[..]).collect(),
        Err(_) => bytes.chunks_exact(vector.dtype().size()).collect(),
    }
}

fn take_rows(rows: &Tensor, positions: &Tensor) -> Result<Tensor> {
    let mut results = tflc_runtime::evaluate(&GATHER, &[Some(rows), Some(positions)])
        .map_err(|error| Refusal::Invalid(error.to_string()))?;
    Ok(results.remove(0))
}

fn emit_hash_table(builder: &mut Builder, id: TableId) -> Result<ValueId> {
    let table = Op::HashTable {
        id: FIRST_RESOURCE_ID + id.0 as i32,
        key: DType::String,
        value: DType::I64,
    };
    builder.op(table, &[])
}

/// As [`emit_binary_search`], for distinct keys that are the rows of a matrix.
fn emit_linear_search(builder: &mut Builder, keys: &Tensor, queries: ValueId) -> Result<ValueId> {
    let cx = Context::new(builder);
    let keys = cx.constant(keys.clone());
    let queries = cx.value(queries);
    let last_axis = queries.axis(-1)?;
    let differences = queries.expand_dims(-2).not_equal(keys);
    let is_match = differences.count_true(last_axis + 1).equal(0);
    let count = keys.size(0);
    let candidates = count.iota().when(is_match, count);
    let positions = candidates.reduce(Reduce::Min, &[last_axis]).min(count);
    Ok(cx.finish(Ok(vec![positions]))?[0])
}

/// The position in `keys` of each of `queries`, or the number of keys for a query that is absent.
fn emit_binary_search(builder: &mut Builder, keys: &[i64], queries: ValueId) -> Result<ValueId> {
    let not_found = keys.len() as i32;
    let mut sorted: Vec<(i64, i32)> = keys.iter().copied().zip(0..not_found).collect();
    sorted.sort_unstable();
    // With a power of two as the length, no step of the search can index past the end.
    let length = sorted.len().next_power_of_two();
    let padding = sorted.last().copied().unwrap_or((0, not_found));
    sorted.resize(length, padding);
    let (keys, positions): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
    let keys = builder.constant(Tensor::vector(keys));
    let positions = builder.constant(Tensor::vector(positions));

    // Find the index of the last key that is at most the query, one bit at a time.
    let queries = builder.cast(queries, DType::I64)?;
    let mut index = builder.int(0);
    for bit in (0..length.ilog2()).rev() {
        let candidate = builder.with_scalar(Op::ADD, index, f64::from(1 << bit))?;
        let key = builder.op(GATHER, &[keys, candidate])?;
        let is_not_past = builder.op(Compare::LessEqual, &[key, queries])?;
        index = builder.op(Op::SelectV2, &[is_not_past, candidate, index])?;
    }

    let key = builder.op(GATHER, &[keys, index])?;
    let position = builder.op(GATHER, &[positions, index])?;
    let not_found = builder.int(not_found);
    let is_found = builder.op(Compare::Equal, &[key, queries])?;
    builder.op(Op::SelectV2, &[is_found, position, not_found])
}
