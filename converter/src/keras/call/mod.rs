//! What a lowering is given: one call of a layer, with its operands, settings and weights.
//!
//! The config and the call's arguments are one set of keys. Reading a key marks it, and a key that
//! is left unread blocks the conversion unless it is known to be harmless.

mod operands;
mod settings;
mod site;

use std::ops::Deref;

pub use operands::promote;
pub use site::Site;
use tflc_ir::{Origin, ValueId};

use super::model::{Arguments, Layer};
use super::{EXPORT_SAVED_MODEL, qat};
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};
use crate::refusal::Refusal;

/// A tensor, and the boolean tensor that says which of its time steps are no padding.
#[derive(Clone, Copy)]
pub struct Masked {
    pub tensor: ValueId,
    pub mask: Option<ValueId>,
}

impl Masked {
    pub fn new(tensor: Val, mask: Option<Val>) -> Self {
        Self {
            tensor: tensor.id,
            mask: mask.map(|mask| mask.id),
        }
    }
}

impl From<ValueId> for Masked {
    fn from(tensor: ValueId) -> Self {
        Self { tensor, mask: None }
    }
}

impl From<Val<'_>> for Masked {
    fn from(value: Val) -> Self {
        value.id.into()
    }
}

/// Results without masks.
pub fn unmasked<'a>(values: impl IntoIterator<Item = Val<'a>>) -> Vec<Masked> {
    values.into_iter().map(Masked::from).collect()
}

#[derive(Clone, Copy)]
pub struct Invocation<'m> {
    pub layer: &'m Layer,
    /// The call's name, after those of the models around it.
    pub name: &'m str,
    pub arguments: &'m Arguments,
    pub operands: &'m [Masked],
    /// Whether the model was built to call the layer with `training=True`.
    pub is_training: bool,
    /// The QAT wrapper around the layer.
    pub wrapper: Option<&'m qat::Wrapper<'m>>,
}

/// A call while one of its formulas is built.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub cx: Cx<'a>,
    site: &'a Site<'a>,
}

impl<'a> Deref for Call<'a> {
    type Target = Site<'a>;

    fn deref(&self) -> &Site<'a> {
        self.site
    }
}

impl<'a> Call<'a> {
    pub fn optional_weight(self, key: &str) -> Option<Val<'a>> {
        let weight = self.cx.constant(self.layer.weights.get(key)?.clone());
        let weight = self.named(key, weight);
        match self.site.wrapper {
            Some(wrapper) => Some(wrapper.quantize_weight(key, weight)),
            None => Some(weight),
        }
    }

    /// Names a constant after the layer and `key`.
    pub fn named(self, key: &str, weight: Val<'a>) -> Val<'a> {
        self.cx.build(|builder| {
            let name = Origin::new(format!("{}/{key}", self.name));
            builder.graph.set_name(weight.id, name);
            Ok(weight.id)
        })
    }

    pub fn weight(self, key: &str) -> Val<'a> {
        self.optional_weight(key).unwrap_or_else(|| {
            self.cx.fail(Refusal::Invalid(format!("it has no `{key}`")));
            self.cx.absent()
        })
    }

    /// Adds the layer's bias, if it has one, along the last axis.
    pub fn add_bias(self, x: Val<'a>) -> Val<'a> {
        self.optional_weight("bias").map_or(x, |bias| x + bias)
    }
}

/// A refusal whose way out is a SavedModel.
pub fn needs_keras(cause: impl Into<String>) -> Refusal {
    Refusal::unsupported(cause, EXPORT_SAVED_MODEL)
}

/// Checks that a size in the config is that of the weights.
pub fn expect_size(call: Call, key: &str, weights: Val, axis: i64) -> Result<()> {
    let expected: usize = call.required(key)?;
    let shape = weights.shape();
    tflc_ir::ensure!(
        shape.size(axis) == Some(expected),
        "its `{key}` is {expected}, but its weights have the shape {shape}"
    );
    Ok(())
}
