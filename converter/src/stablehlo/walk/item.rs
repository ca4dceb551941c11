//! What stands for a value of the program while it is translated.

use std::collections::BTreeMap;
use std::rc::Rc;

use tflc_ir::ValueId;

use crate::builder::blockers::{Poison, Result};
use crate::builder::module::Value;
use crate::stablehlo::ops::Lazy;
use crate::stablehlo::program::ValueIndex;

/// The most names that are kept for the user to choose from.
const MAX_NAMES: usize = 1 << 20;

#[derive(Clone)]
pub enum Item {
    Tensor(Lazy<ValueId>),
    /// Its members are no tuples.
    Tuple(Rc<[Item]>),
    Token,
    /// The result of an operation that failed.
    Poison(Poison),
}

impl Item {
    pub fn tensor(&self) -> Result<&Lazy<ValueId>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => Err(other.to_value().mismatch("a tensor")),
        }
    }

    /// The builder's value, without any broadcast that is still to be applied to it.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Tensor(tensor) => tensor.source.into(),
            Self::Tuple(_) | Self::Token => Value::Token,
            Self::Poison(poison) => Value::Poison(*poison),
        }
    }

    /// Appends all the values that a nested graph has to capture for this item.
    pub fn flatten_into(&self, values: &mut Vec<Value>) {
        values.push(self.to_value());
        if let Self::Tensor(tensor) = self
            && let Some(broadcast) = &tensor.broadcast
        {
            values.push(broadcast.sizes.into());
        }
    }

    /// This item inside a nested graph, where `values` stand for those of [`Self::flatten_into`].
    pub fn rebuilt_from(&self, values: &mut impl Iterator<Item = Value>) -> Self {
        let Self::Tensor(tensor) = self else {
            return values.next().map_or(Self::Token, Self::from);
        };
        Self::Tensor(tensor.map(|outer| match values.next() {
            Some(Value::Tensor(inner)) => inner,
            _ => outer,
        }))
    }
}

impl From<ValueId> for Item {
    fn from(tensor: ValueId) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        match value {
            Value::Tensor(tensor) => tensor.into(),
            Value::Poison(poison) => Self::Poison(poison),
            _ => Self::Token,
        }
    }
}

/// The tensors that the user can refer to by name.
#[derive(Default)]
pub struct Named {
    items: BTreeMap<String, Item>,
    values: BTreeMap<String, ValueIndex>,
    /// Whether the results of operations are recorded, or replaced if their name is taken.
    pub(super) is_watching: bool,
}

impl Named {
    pub fn new(items: BTreeMap<String, Item>, is_watching: bool) -> Self {
        Self {
            items,
            values: BTreeMap::new(),
            is_watching,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Item> {
        self.items.get(name)
    }

    pub fn into_values(self) -> BTreeMap<String, ValueIndex> {
        self.values
    }

    /// Records a result, and returns what stands for it from now on.
    pub(super) fn visit(&mut self, name: String, value: ValueIndex, computed: Item) -> Item {
        // A name that was visited before belongs to the earlier operation.
        if self.values.len() >= MAX_NAMES || self.values.contains_key(&name) {
            return computed;
        }
        self.values.insert(name.clone(), value);
        self.items.entry(name).or_insert(computed).clone()
    }
}
