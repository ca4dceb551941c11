//! What the names of one graph, or of one call of a function, stand for.

use std::collections::HashMap;
use std::rc::Rc;

use tflc_ir::{DType, ValueId};
use tflc_schema::onnx::{GraphProto, SparseTensorProto, TensorProto};

use crate::builder::module::Value;
use crate::onnx::ops::Attribute;

/// What flows along an edge of an ONNX graph.
#[derive(Clone)]
pub enum Item<'m> {
    Value(Value),
    /// An int64 tensor that is computed from shapes or positions, so that int32 can hold it.
    Sizes(ValueId),
    /// Weights, which are decoded only if something reads them.
    Stored(Stored<'m>),
    /// A sequence whose length is known at conversion time.
    Sequence(Sequence),
    /// An operand that is left out, or an optional without a value.
    Absent,
}

#[derive(Clone, Copy)]
pub struct Stored<'m> {
    pub name: &'m str,
    pub proto: StoredProto<'m>,
}

#[derive(Clone, Copy)]
pub enum StoredProto<'m> {
    Dense(&'m TensorProto),
    Sparse(&'m SparseTensorProto),
}

#[derive(Clone)]
pub struct Sequence {
    pub dtype: DType,
    pub elements: Rc<[ValueId]>,
}

impl From<ValueId> for Item<'_> {
    fn from(tensor: ValueId) -> Self {
        Self::Value(tensor.into())
    }
}

impl Item<'_> {
    /// The values that a nested graph has to capture to use this item.
    pub fn values(&self) -> Vec<Value> {
        match self {
            Self::Value(value) => vec![value.clone()],
            Self::Sizes(tensor) => vec![Value::Tensor(*tensor)],
            Self::Sequence(sequence) => sequence.elements.iter().map(|&id| id.into()).collect(),
            Self::Stored(_) | Self::Absent => Vec::new(),
        }
    }

    /// The same item, made of the next of `values` in place of its own.
    pub fn with_values(&self, values: &mut impl Iterator<Item = Value>) -> Self {
        match self {
            Self::Value(_) | Self::Sizes(_) => match (self, values.next()) {
                (Self::Sizes(_), Some(Value::Tensor(tensor))) => Self::Sizes(tensor),
                (_, value) => value.map_or(Self::Absent, Self::Value),
            },
            Self::Sequence(sequence) => {
                let elements = values.take(sequence.elements.len());
                Self::Sequence(Sequence {
                    dtype: sequence.dtype,
                    elements: elements.flat_map(|value| value.tensors()).collect(),
                })
            }
            Self::Stored(_) | Self::Absent => self.clone(),
        }
    }
}

/// The call whose nodes are being translated. The model's own graph counts as the outermost one.
pub struct Call<'m> {
    /// Starts the names of the nodes, as in `encoder/layer.0/`.
    pub prefix: String,
    /// The version of the standard operators.
    pub opset: i64,
    /// What the nodes' `ref_attr_name`s refer to.
    pub attributes: Vec<Attribute<'m>>,
}

#[derive(Clone)]
pub struct Frame<'m> {
    pub call: Rc<Call<'m>>,
    pub items: HashMap<&'m str, Item<'m>>,
}

impl<'m> Frame<'m> {
    pub fn new(call: Rc<Call<'m>>) -> Self {
        Self {
            call,
            items: HashMap::new(),
        }
    }

    pub fn bind(&mut self, name: &'m str, item: impl Into<Item<'m>>) {
        self.items.insert(name, item.into());
    }

    pub fn bind_initializers(&mut self, graph: &'m GraphProto) {
        for tensor in &graph.initializer {
            self.bind_stored(&tensor.name, StoredProto::Dense(tensor));
        }
        for sparse in &graph.sparse_initializer {
            if let Some(values) = &sparse.values {
                self.bind_stored(&values.name, StoredProto::Sparse(sparse));
            }
        }
    }

    fn bind_stored(&mut self, name: &'m str, proto: StoredProto<'m>) {
        self.bind(name, Item::Stored(Stored { name, proto }));
    }
}
