//! Reads a node's attributes as Rust types, and remembers which of them were read.

use std::cell::RefCell;

use tflc_ir::DType;
use tflc_ir::limits::MAX_DIM;
use tflc_schema::onnx::attribute_proto::AttributeType;
use tflc_schema::onnx::{AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto};

use crate::builder::Result;
use crate::onnx::tensors;
use crate::refusal::Refusal;

/// An attribute of a node. Inside a function, its value may be an attribute of the call.
#[derive(Clone, Copy)]
pub struct Attribute<'m> {
    name: &'m str,
    value: &'m AttributeProto,
}

impl<'m> Attribute<'m> {
    pub fn new(value: &'m AttributeProto) -> Self {
        Self {
            name: &value.name,
            value,
        }
    }
}

pub struct Attributes<'m> {
    all: Vec<Attribute<'m>>,
    read: RefCell<Vec<&'static str>>,
}

impl<'m> Attributes<'m> {
    /// `of_call` holds the attributes of the call that the node lies in.
    pub fn new(node: &'m NodeProto, of_call: &[Attribute<'m>]) -> Self {
        let mut all = Vec::new();
        for own in &node.attribute {
            if own.ref_attr_name.is_empty() {
                all.push(Attribute::new(own));
            } else if let Some(value) = find(of_call, &own.ref_attr_name) {
                let name = &own.name;
                all.push(Attribute { name, value });
            }
        }
        Self {
            all,
            read: RefCell::default(),
        }
    }

    pub fn all(&self) -> &[Attribute<'m>] {
        &self.all
    }

    /// Gives `None` if the node lacks the attribute, and an error if its value is no `T`.
    pub fn get<T: FromAttribute<'m>>(&self, name: &'static str) -> Result<Option<T>> {
        let Some(value) = find(&self.all, name) else {
            return Ok(None);
        };
        self.ignore(&[name]);
        match T::from_attribute(value) {
            Some(value) => Ok(Some(value)),
            None => Err(Refusal::Invalid(format!(
                "its attribute `{name}` has an unusable value"
            ))),
        }
    }

    /// An attribute that has no default.
    pub fn required<T: FromAttribute<'m>>(&self, name: &'static str) -> Result<T> {
        let value = self.get(name)?;
        value.ok_or_else(|| Refusal::Invalid(format!("its attribute `{name}` is missing")))
    }

    /// The meaning of a text attribute. The first of the `choices` is the default.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        let Some(chosen) = self.get::<&str>(name)?.filter(|text| !text.is_empty()) else {
            return Ok(choices[0].1);
        };
        if let Some(&(_, meaning)) = choices.iter().find(|(text, _)| *text == chosen) {
            return Ok(meaning);
        }
        let texts: Vec<_> = choices.iter().map(|&(text, _)| text).collect();
        Err(Refusal::unsupported(
            format!("has the {name} {chosen:?}"),
            format!("use one of {}", texts.join(", ")),
        ))
    }

    /// An integer attribute, which does not count as read.
    pub fn peek_int(&self, name: &str) -> Option<i64> {
        i64::from_attribute(find(&self.all, name)?)
    }

    /// Declares that these attributes have no effect on this node's results.
    pub fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    /// An attribute that was not read may change the result, so it is a blocker.
    pub fn ensure_all_read(&self) -> Result<()> {
        let read = self.read.borrow();
        let mut names = self.all.iter().map(|attribute| attribute.name);
        // Tools keep their own notes under names that start with an underscore.
        let Some(name) = names.find(|name| !read.contains(name) && !name.starts_with('_')) else {
            return Ok(());
        };
        let cause = format!("has the attribute `{name}`, which tflc cannot convert");
        Err(Refusal::unsupported(cause, "export the model without it"))
    }
}

fn find<'m>(attributes: &[Attribute<'m>], name: &str) -> Option<&'m AttributeProto> {
    let found = attributes.iter().find(|attribute| attribute.name == name)?;
    Some(found.value)
}

/// A Rust type that an attribute can be read as.
pub trait FromAttribute<'m>: Sized {
    fn from_attribute(value: &'m AttributeProto) -> Option<Self>;
}

macro_rules! conversions {
    ($value:ident; $($rust:ty: $kind:ident => $result:expr;)*) => {$(
        impl<'m> FromAttribute<'m> for $rust {
            fn from_attribute($value: &'m AttributeProto) -> Option<Self> {
                if $value.r#type() == AttributeType::$kind { $result } else { None }
            }
        }
    )*};
}

conversions! {
    value;
    bool: Int => Some(value.i != 0);
    i64: Int => Some(value.i);
    i32: Int => i32::try_from(value.i).ok();
    usize: Int => to_size(value.i);
    DType: Int => tensors::dtype(i32::try_from(value.i).ok()?).ok();
    f32: Float => Some(value.f);
    &'m str: String => str::from_utf8(&value.s).ok();
    Vec<f32>: Floats => Some(value.floats.clone());
    Vec<i64>: Ints => Some(value.ints.clone());
    Vec<usize>: Ints => value.ints.iter().copied().map(to_size).collect();
    Vec<&'m str>: Strings => value.strings.iter().map(|text| str::from_utf8(text).ok()).collect();
    &'m TensorProto: Tensor => value.t.as_deref();
    &'m SparseTensorProto: SparseTensor => value.sparse_tensor.as_deref();
    &'m GraphProto: Graph => value.g.as_deref();
}

fn to_size(number: i64) -> Option<usize> {
    usize::try_from(number).ok().filter(|&size| size <= MAX_DIM)
}
