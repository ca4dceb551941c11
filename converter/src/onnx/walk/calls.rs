//! Inlines the calls of a model's local functions.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use tflc_schema::onnx::{FunctionProto, NodeProto, OperatorSetIdProto};

use super::frame::{Call, Frame, Item};
use super::{Body, Site, Walker};
use crate::builder::blockers::Result;
use crate::frontend::ImportError;
use crate::frontend::names::last_bytes;
use crate::onnx::model::is_standard_domain;
use crate::onnx::ops::Attribute;

/// Before opset 7, operators did not broadcast as NumPy does. A later opset than these may change
/// what an operator means.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// Every node of a call repeats the prefix, so a long one would multiply the model's size.
const MAX_PREFIX_BYTES: usize = 256;

/// The version of the standard operators among `imports`.
pub fn standard_opset(imports: &[OperatorSetIdProto]) -> Result<Option<i64>, ImportError> {
    let mut imports = imports.iter();
    let Some(import) = imports.rfind(|import| is_standard_domain(&import.domain)) else {
        return Ok(None);
    };
    let version = import.version;
    if OPSETS.contains(&version) {
        return Ok(Some(version));
    }
    let cause = format!(
        "the model uses opset {version}, and tflc reads opsets {} to {}",
        OPSETS.start(),
        OPSETS.end()
    );
    Err(ImportError::invalid(cause).with_help(
        "export it with opset_version=18, or run onnx.version_converter.convert_version(model, 18)",
    ))
}

impl<'m> Walker<'m> {
    pub(super) fn callee(&self, node: &'m NodeProto) -> Option<&'m FunctionProto> {
        let key = [&*node.domain, &*node.op_type, &*node.overload];
        self.functions.get(&key).copied()
    }

    pub(super) fn translate_call(
        &mut self,
        site: &Site<'m>,
        function: &'m FunctionProto,
    ) -> Result<Vec<Item<'m>>> {
        // The first attribute of a name counts, so the defaults come last.
        let mut attributes = site.attributes.all().to_vec();
        attributes.extend(function.attribute_proto.iter().map(Attribute::new));
        let mut frame = Frame::new(Rc::new(Call {
            prefix: format!("{}/", last_bytes(&site.name, MAX_PREFIX_BYTES)),
            opset: standard_opset(&function.opset_import)?.unwrap_or(site.call.opset),
            attributes,
        }));
        for (index, name) in function.input.iter().enumerate() {
            frame.bind(name, site.operand(index).clone());
        }
        let body = Body {
            nodes: &function.node,
            outputs: function.output.iter().map(String::as_str).collect(),
            ranks: HashMap::new(),
        };
        Ok(self.evaluate(&body, frame)?)
    }
}
