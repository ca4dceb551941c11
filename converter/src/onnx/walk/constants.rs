//! Translates weights, constants and optionals.

use tflc_ir::{Bool, Tensor, ValueId};
use tflc_schema::onnx::{SparseTensorProto, TensorProto};

use super::frame::{Item, Stored, StoredProto};
use super::{Site, Walker};
use crate::builder::blockers::{Failure, Result};
use crate::builder::module::{FrontEnd, Value};
use crate::builder::ops::shape::fill;
use crate::builder::scope::ConstantKey;
use crate::frontend::ImportError;
use crate::onnx::ops::to_int32;
use crate::onnx::tensors;
use crate::refusal::Refusal;

impl<'m> Walker<'m> {
    /// The current graph's constant for some weights.
    pub(super) fn load(&mut self, stored: Stored<'m>) -> Result<ValueId> {
        // A function's node has the same address in every call, so the calls share the constant.
        let address = match stored.proto {
            StoredProto::Dense(proto) => {
                self.note_changed_precision(proto.data_type);
                std::ptr::from_ref(proto).addr()
            }
            StoredProto::Sparse(proto) => std::ptr::from_ref(proto).addr(),
        };
        let key = ConstantKey::Literal(address);
        if let Some(constant) = self.module.scope.known_constant(key) {
            return Ok(constant);
        }

        let files = &self.model.files;
        let decoded = match stored.proto {
            StoredProto::Dense(proto) => tensors::decode(proto, files),
            StoredProto::Sparse(proto) => tensors::decode_sparse(proto, files),
        };
        let place = format!("the weights `{}`", stored.name);
        let tensor = decoded.map_err(|failure| match failure {
            Failure::Refused(Refusal::Invalid(cause)) => {
                ImportError::invalid(cause).within(place).into()
            }
            Failure::Fatal(error) => error.within(place).into(),
            other => other,
        })?;
        let scope = &mut self.module.scope;
        Ok(scope.shared_constant(key, stored.name, || Ok(tensor))?)
    }

    pub(super) fn translate_constant(&mut self, site: &Site<'m>) -> Result<Item<'m>> {
        let attributes = &site.attributes;
        if let Some(proto) = attributes.get::<&TensorProto>("value")? {
            return Ok(stored_result(site, StoredProto::Dense(proto)));
        }
        if let Some(proto) = attributes.get::<&SparseTensorProto>("sparse_value")? {
            return Ok(stored_result(site, StoredProto::Sparse(proto)));
        }
        let tensor = if let Some(number) = attributes.get::<f32>("value_float")? {
            Tensor::scalar(number)
        } else if let Some(numbers) = attributes.get::<Vec<f32>>("value_floats")? {
            Tensor::vector(numbers)
        } else if let Some(number) = attributes.get::<i64>("value_int")? {
            Tensor::scalar(number)
        } else if let Some(numbers) = attributes.get::<Vec<i64>>("value_ints")? {
            Tensor::vector(numbers)
        } else if let Some(text) = attributes.get::<&str>("value_string")? {
            Tensor::from_strings(&[], vec![text.to_owned().into()])?
        } else {
            let texts: Vec<&str> = attributes.required("value_strings")?;
            let strings = texts.iter().map(|&text| text.to_owned().into());
            Tensor::from_strings(&[texts.len()], strings.collect())?
        };
        Ok(self.builder().constant(tensor).into())
    }

    pub(super) fn translate_constant_of_shape(&mut self, site: &Site<'m>) -> Result<Item<'m>> {
        let shape = self.tensor_of(site.operand(0))?;
        let element = match site.attributes.get("value")? {
            Some(proto) => self.tensor_of(&stored_result(site, StoredProto::Dense(proto)))?,
            None => self.builder().float(0.0),
        };
        let filled = self.compute(|cx| Ok(fill(to_int32(cx.value(shape)), cx.value(element))))?;
        Ok(filled.into())
    }

    /// An optional is its value, or is absent. Which of them has to be known at conversion time.
    pub(super) fn translate_optional(&mut self, site: &Site<'m>) -> Result<Item<'m>> {
        site.attributes.ignore(&["type"]);
        let operand = site.operand(0);
        let has_failed = matches!(operand, Item::Value(Value::Poison(_)));
        if site.op != "OptionalHasElement" || has_failed {
            return Ok(operand.clone());
        }
        let has_element = Bool::from(!matches!(operand, Item::Absent));
        Ok(self.builder().constant(Tensor::scalar(has_element)).into())
    }
}

fn stored_result<'m>(site: &Site<'m>, proto: StoredProto<'m>) -> Item<'m> {
    let name = site.node.output.first().map_or("", String::as_str);
    Item::Stored(Stored { name, proto })
}
