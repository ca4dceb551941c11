//! A StableHLO program as it is read from a file: functions, their operations, and attributes.
//!
//! Every value of the program has a number, which operations use to name their operands.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::names::MAX_NAME_BYTES;
use super::types::Type;
use crate::frontend::names::last_bytes;
use crate::frontend::{ImportError, OperatorCounts};

pub type ValueIndex = usize;

pub struct Program {
    pub functions: BTreeMap<Arc<str>, Function>,
    /// Indexed by [`ValueIndex`].
    pub value_types: Vec<Arc<Type>>,
}

pub struct Function {
    pub body: Region,
    /// A dictionary for each argument, or none at all.
    pub argument_attributes: Arc<[Attribute]>,
    /// A dictionary for each result, or none at all.
    pub result_attributes: Arc<[Attribute]>,
}

/// The body of a function, a branch, a loop or a reduction.
#[derive(Default)]
pub struct Region {
    pub arguments: Vec<Argument>,
    pub operations: Vec<Operation>,
    pub results: Vec<ValueIndex>,
    /// The values from outside that it reads, in ascending order.
    pub captures: Vec<ValueIndex>,
}

pub struct Argument {
    pub value: ValueIndex,
    /// The name of the parameter in the source code.
    pub name: Option<Arc<str>>,
}

pub struct Operation {
    /// A StableHLO operator without dialect and version, such as `add`. Any other keeps both.
    pub kind: Arc<str>,
    /// A name that is unique in its function.
    pub name: String,
    pub operands: Vec<ValueIndex>,
    pub results: Range<ValueIndex>,
    /// The attributes that the operator defines.
    pub attributes: Vec<Named>,
    /// The attributes that an exporter has added.
    pub annotations: Vec<Named>,
    pub regions: Vec<Region>,
}

#[derive(Clone)]
pub struct Named {
    pub name: Arc<str>,
    pub value: Attribute,
}

#[derive(Clone)]
pub enum Attribute {
    /// Also a boolean, or the number of an enumeration's member.
    Int(i64),
    Float(f64),
    Text(Arc<str>),
    Tensor(Literal),
    Array(Arc<[Attribute]>),
    Dictionary(Arc<[Named]>),
    /// A kind that no lowering reads, such as a sharding.
    Other,
}

/// A constant tensor, whose elements are still those of the file.
#[derive(Clone)]
pub struct Literal {
    pub ty: Arc<Type>,
    pub data: Bytes,
}

impl Program {
    pub fn ty(&self, value: ValueIndex) -> &Type {
        &self.value_types[value]
    }

    /// A token only orders side effects, and carries no data.
    pub fn is_token(&self, value: ValueIndex) -> bool {
        *self.ty(value) == Type::Token
    }

    pub fn main(&self) -> Result<&Function, ImportError> {
        let main = self.functions.get("main");
        main.ok_or_else(|| ImportError::invalid("the StableHLO program has no function `main`"))
    }

    /// Counts the operations of each function once, however often it is called.
    pub fn operator_counts(&self) -> OperatorCounts {
        let mut counts = OperatorCounts::new();
        let functions = self.functions.values();
        let mut regions: Vec<_> = functions.map(|function| &function.body).collect();
        while let Some(region) = regions.pop() {
            for operation in &region.operations {
                *counts.entry(operation.title()).or_default() += 1;
                regions.extend(&operation.regions);
            }
        }
        counts
    }
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        find(&self.attributes, name).or_else(|| find(&self.annotations, name))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.attribute(name)?.as_text()
    }

    /// The name of what a custom call or a composite computes.
    pub fn target(&self) -> Option<&str> {
        match &*self.kind {
            "custom_call" => self.text("call_target_name"),
            "composite" => self.text("name"),
            _ => None,
        }
    }

    /// The function that a call or a composite stands for.
    pub fn callee(&self) -> Option<&str> {
        match &*self.kind {
            "call" => self.text("callee"),
            "composite" => self.text("decomposition"),
            _ => None,
        }
    }

    /// The operator as StableHLO's manual calls it.
    pub fn title(&self) -> String {
        if let Some(target) = self.target() {
            return format!(
                "stablehlo.{} @{}",
                self.kind,
                last_bytes(target, MAX_NAME_BYTES)
            );
        }
        if self.kind.contains('.') {
            return self.kind.to_string();
        }
        format!("stablehlo.{}", self.kind)
    }
}

impl Attribute {
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// An entry of a dictionary.
    pub fn entry(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Dictionary(entries) => find(entries, name),
            _ => None,
        }
    }
}

fn find<'a>(entries: &'a [Named], name: &str) -> Option<&'a Attribute> {
    let entry = entries.iter().find(|entry| &*entry.name == name)?;
    Some(&entry.value)
}
