//! The operators that declare, fill and read lookup tables.
//!
//! A table is filled from constants, the checkpoint or a vocabulary file. That happens only when
//! something reads it. Tables that change at run time are not supported.

use std::rc::Rc;

use tflc_ir::{DType, Tensor, ValueId};

use super::resource_name;
use super::vocabulary::VocabularyFormat;
use crate::builder::expr::Context;
use crate::builder::module::StoredTensor;
use crate::builder::state::{RepeatedKeys, TableEntries, TableId};
use crate::tensorflow::walk::{Failure, FrontEnd, Result, Site, Value, Walker};

pub(super) struct TableSource {
    key_dtype: DType,
    value_dtype: DType,
    kind: TableKind,
    /// The shape of one value.
    value_shape: Vec<usize>,
    initializer: Option<Initializer>,
}

enum TableKind {
    /// Can be filled only once.
    Static,
    Mutable,
    /// A mutable table that is saved with all its buckets. Those without an entry hold one of the
    /// `reserved_keys`, which also tell the shape of a key.
    Dense {
        reserved_keys: Vec<Tensor>,
    },
}

impl TableSource {
    fn is_static(&self) -> bool {
        matches!(self.kind, TableKind::Static)
    }

    /// Gives the keys and values of an initializer the shapes that the table has.
    fn entries(&self, keys: &Tensor, values: &Tensor) -> Result<TableEntries> {
        let reserved_keys = match &self.kind {
            TableKind::Dense { reserved_keys } => &reserved_keys[..],
            _ => &[],
        };
        let key_shape = reserved_keys.first().map_or(&[][..], Tensor::shape);
        if !key_shape.is_empty() && self.key_dtype == DType::String {
            return Err(Failure::unsupported(
                "reads a table whose keys are vectors of strings",
                "join the strings of each key into one",
            ));
        }
        let count = keys.len() / key_shape.iter().product::<usize>().max(1);
        let mut entries = TableEntries {
            keys: keys.reshaped(&[&[count], key_shape].concat())?,
            values: values.reshaped(&[&[count], &self.value_shape[..]].concat())?,
        };
        for key in reserved_keys {
            entries = entries.without_key(key)?;
        }
        Ok(entries)
    }
}

/// The node that fills a table.
#[derive(Clone)]
struct Initializer {
    /// With a format, the one operand is a file's path. Without, they are the keys and the values.
    format: Option<VocabularyFormat>,
    operands: Vec<Operand>,
}

#[derive(Clone)]
enum Operand {
    Constant(Tensor),
    Stored(Rc<StoredTensor>),
}

pub(super) fn declares_table(op: &str) -> bool {
    let op = op.trim_end_matches("V2").trim_start_matches("Anonymous");
    matches!(
        op,
        "HashTable" | "MutableHashTable" | "MutableHashTableOfTensors" | "MutableDenseHashTable"
    )
}

fn table_operand(site: &Site) -> Result<TableId> {
    match site.operand(0)? {
        Value::Table(id) => Ok(*id),
        other => Err(other.mismatch("a table")),
    }
}

impl Walker<'_> {
    pub(super) fn translate_table_operator(&mut self, site: &Site) -> Result<Vec<Value>> {
        if declares_table(site.op()) {
            return Ok(vec![self.declare_table(site)?]);
        }
        match site.op().trim_end_matches("V2") {
            "LookupTableFind" => {
                let queries = self.tensor_operand(site, 1)?;
                let id = table_operand(site)?;
                let default = self.default_value(site, id)?;
                self.load_entries(id)?;
                Ok(vec![self.module.look_up(id, queries, default)?.into()])
            }
            "LookupTableSize" => {
                let entries = self.load_entries(table_operand(site)?)?;
                let size = Tensor::scalar(entries.count() as i64);
                Ok(vec![self.builder().constant(size).into()])
            }
            // The export of a dense table lists its buckets, whose order is TensorFlow's own.
            "LookupTableExport" if !self.is_dense_table(table_operand(site)?) => {
                let entries = self.load_entries(table_operand(site)?)?;
                let keys = self.builder().constant(entries.keys);
                let values = self.builder().constant(entries.values);
                Ok(vec![keys.into(), values.into()])
            }
            "InitializeTable" => self.set_table_initializer(site, None),
            "InitializeTableFromTextFile" => {
                self.set_table_initializer(site, Some(VocabularyFormat::of(site)))
            }
            // Importing into a mutable table after loading would change it at run time.
            "LookupTableImport"
                if self.phase.is_loading()
                    || self.resources.tables[&table_operand(site)?].is_static() =>
            {
                self.set_table_initializer(site, None)
            }
            _ => Err(Failure::UnknownOperator),
        }
    }

    fn is_dense_table(&self, id: TableId) -> bool {
        matches!(self.resources.tables[&id].kind, TableKind::Dense { .. })
    }

    /// Every table accepts a default for each query, but static and dense ones read only the first.
    fn default_value(&mut self, site: &Site, id: TableId) -> Result<ValueId> {
        let default = self.tensor_operand(site, 2)?;
        let table = &self.resources.tables[&id];
        if matches!(table.kind, TableKind::Mutable) {
            return Ok(default);
        }
        let length: usize = table.value_shape.iter().product();
        let cx = Context::new(self.builder());
        let first = cx.value(default).flatten().narrow(0, 0, length);
        Ok(cx.finish(first.map(|first| vec![first]))?[0])
    }

    fn table_kind(&mut self, site: &Site) -> Result<TableKind> {
        if !site.op().contains("Mutable") {
            return Ok(TableKind::Static);
        }
        if !site.op().contains("Dense") {
            return Ok(TableKind::Mutable);
        }
        let mut reserved_keys = Vec::new();
        for key in self.tensor_operands(site)? {
            reserved_keys.push(self.builder().tensor(key, "empty key")?);
        }
        Ok(TableKind::Dense { reserved_keys })
    }

    fn declare_table(&mut self, site: &Site) -> Result<Value> {
        let source = TableSource {
            key_dtype: site.dtype("key_dtype")?,
            value_dtype: site.dtype("value_dtype")?,
            kind: self.table_kind(site)?,
            value_shape: site.shape("value_shape")?.sizes().unwrap_or_default(),
            initializer: None,
        };
        let name = resource_name(site);
        if let Some(known) = self.resources.by_name.get(&name) {
            return Ok(known.clone());
        }
        let id = self.module.state.declare_table();
        self.resources.tables.insert(id, source);
        self.resources.by_name.insert(name, Value::Table(id));
        Ok(Value::Table(id))
    }

    fn set_table_initializer(
        &mut self,
        site: &Site,
        format: Option<VocabularyFormat>,
    ) -> Result<Vec<Value>> {
        let id = table_operand(site)?;
        let mut operands = Vec::new();
        for value in &site.operands[1..] {
            if let Value::Stored(stored) = value {
                operands.push(Operand::Stored(stored.clone()));
            } else {
                let tensor = self.tensor(value)?;
                operands.push(Operand::Constant(self.builder().tensor(tensor, "content")?));
            }
        }
        if self.phase.is_loading() {
            self.forget_table_content(id);
        }
        self.resources.table_mut(id).initializer = Some(Initializer { format, operands });
        Ok(Vec::new())
    }

    pub(super) fn forget_table_content(&mut self, id: TableId) {
        self.resources.table_mut(id).initializer = None;
        self.module.state.clear_table(id);
    }

    /// Returns the table's entries, and gives them to the builder the first time.
    fn load_entries(&mut self, id: TableId) -> Result<TableEntries> {
        if let Some(entries) = self.module.state.table_entries(id) {
            return Ok(entries.clone());
        }
        let entries = self.run_table_initializer(id)?;
        let repeated_keys = if self.resources.tables[&id].is_static() {
            RepeatedKeys::Refuse
        } else {
            RepeatedKeys::LastWins
        };
        Ok(self.module.state.fill_table(id, &entries, repeated_keys)?)
    }

    fn run_table_initializer(&mut self, id: TableId) -> Result<TableEntries> {
        let Some(initializer) = self.resources.tables[&id].initializer.clone() else {
            return Err(Failure::unsupported(
                "reads a table that no constants fill",
                "keep the table's initializer in the graph, or convert the SavedModel",
            ));
        };
        let mut operands = Vec::new();
        for operand in initializer.operands {
            operands.push(match operand {
                Operand::Constant(tensor) => tensor,
                Operand::Stored(stored) => self.load_stored(&stored)?,
            });
        }
        match (&initializer.format, &operands[..]) {
            (None, [keys, values]) => self.resources.tables[&id].entries(keys, values),
            (Some(format), [path]) => self.read_vocabulary(id, format, path),
            _ => Err(Failure::invalid(
                "its table's initializer has the wrong operands",
            )),
        }
    }

    fn read_vocabulary(
        &self,
        id: TableId,
        format: &VocabularyFormat,
        path: &Tensor,
    ) -> Result<TableEntries> {
        let path = String::from_utf8_lossy(path.strings()?.first().map_or(&[], |path| path));
        let Some(file) = self.resources.files.asset(&path)? else {
            return Err(Failure::unsupported(
                format!("reads a table from `{path}`"),
                "put that file beside the model",
            ));
        };
        let table = &self.resources.tables[&id];
        let entries = format.parse(&file, table.key_dtype, table.value_dtype);
        entries.map_err(|cause| Failure::invalid(format!("`{path}`: {cause}")))
    }
}
