//! Writes a node that has no builtin form as a Flex or custom operator, if the user allows that.
//!
//! A Flex operator is run by TensorFlow's own kernel, and its options hold the serialized node. A
//! custom operator is run by the application's kernel, and its options are a map of the attributes.

use prost::Message;
use tflc_ir::limits::MAX_RESULTS;
use tflc_ir::{DType, Dim, Op, Shape, Type, ValueId};
use tflc_schema::tensorflow::attr_value::Value as Attribute;
use tflc_schema::tensorflow::{DataType, NodeDef};

use super::state::may_write;
use super::{Failure, Frame, FrontEnd, Result, Site, Value, Walker};
use crate::builder::Builder;
use crate::builder::flexbuffer::FlexValue;
use crate::frontend::ImportOptions;
use crate::refusal::{Need, Refusal};
use crate::tensorflow::graph::{is_standard, output_count, output_type};
use crate::tensorflow::ops;
use crate::tensorflow::proto;

/// The Object Detection API's post-processing. LiteRT and TFLite Micro ship a kernel for it.
pub(super) const DETECTION: &str = "TFLite_Detection_PostProcess";

/// Operators whose result has the broadcast shape of their operands.
const ELEMENTWISE: &str = "AsString BesselI0e BesselI1e Betainc Digamma Erfinv Igamma Igammac \
    LeftShift Ndtri NextAfter Polygamma RegexFullMatch RegexReplace StaticRegexFullMatch \
    StaticRegexReplace StringJoin StringLength StringLower StringStrip StringToHashBucket \
    StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper Zeta";

/// Operators whose result has the shape of their first operand.
const SHAPE_PRESERVING: &str = "AdjustHue AdjustSaturation Cholesky Cumprod CumulativeLogsumexp \
    FFT FFT2D FFT3D HSVToRGB IFFT IFFT2D IFFT3D MatrixInverse MatrixSquareRoot RGBToHSV \
    RandomShuffle";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CustomKind {
    Flex,
    Custom,
}

impl CustomKind {
    /// The form in which the options allow `node` to be written, if any.
    pub fn for_node(node: &NodeDef, options: &ImportOptions) -> Option<Self> {
        if !can_be_custom(node) {
            None
        } else if options.allow_detection && node.op == DETECTION {
            Some(Self::Custom)
        } else if options.allow_flex_ops && is_standard(&node.op) {
            Some(Self::Flex)
        } else {
            options.allow_custom_ops.then_some(Self::Custom)
        }
    }
}

/// A Flex or custom operator cannot return handles, or refer to functions.
pub(super) fn can_be_custom(node: &NodeDef) -> bool {
    let count = output_count(node);
    if count > MAX_RESULTS {
        return false;
    }
    let mut output_types = (0..count).filter_map(|output| output_type(node, output));
    let mut attributes = node.attr.iter().filter_map(proto::attribute_value);
    output_types.all(|code| proto::dtype(code).is_ok())
        && !attributes.any(|value| matches!(value, Attribute::Func(_)))
}

/// Whether a kernel at run time would get around this failure.
///
/// A missing shape does not count, because the user is better off supplying it.
fn is_left_to_runtime(failure: &Failure, op: &str) -> bool {
    match failure {
        Failure::UnknownOperator => true,
        Failure::Refused(
            Refusal::Unsupported { .. }
            | Refusal::Needs {
                need: Need::Value, ..
            },
        ) => ops::lookup(op).is_some(),
        _ => false,
    }
}

impl Walker<'_> {
    /// Writes a node that has failed as a Flex or custom operator, or else returns the failure.
    pub(super) fn fall_back_to_custom(
        &mut self,
        frame: &Frame,
        node: usize,
        site: &Site,
        failure: Failure,
    ) -> Result<Vec<Value>> {
        let mut operands = site.operands.iter();
        let takes_handle =
            operands.any(|value| matches!(value, Value::List(_) | Value::Table(_) | Value::Token));
        if takes_handle || may_write(site) || !is_left_to_runtime(&failure, site.op()) {
            return Err(failure);
        }
        let Some(kind) = CustomKind::for_node(site.node, self.options) else {
            return Err(failure);
        };
        let Some(mut used_outputs) = frame.body.used_output_count(node) else {
            return Err(Failure::unsupported(
                "has outputs whose order the graph does not tell",
                "convert the SavedModel",
            ));
        };
        for result in frame.results().filter(|edge| edge.node == node) {
            used_outputs = used_outputs.max(result.output.saturating_add(1));
        }
        self.emit_custom(site, kind, used_outputs.min(MAX_RESULTS))
    }

    /// Emits the node as it is. `used_outputs` is how many of its outputs the graph relies on.
    pub(super) fn emit_custom(
        &mut self,
        site: &Site,
        kind: CustomKind,
        used_outputs: usize,
    ) -> Result<Vec<Value>> {
        let operands = self.tensor_operands(site)?;
        let description = match kind {
            CustomKind::Flex => "a Flex operator, which needs the runtime's Flex delegate",
            CustomKind::Custom => "a custom operator, which the runtime has to supply",
        };
        self.module
            .notes
            .insert(format!("{} is written as {description}", site.op()));

        let builder = self.builder();
        let mut types = Vec::new();
        for output in 0..result_count(site, used_outputs) {
            types.push(result_type(builder, site, &operands, output)?);
        }
        let results = builder.declare(custom_op(site.node, kind), &operands, types)?;
        Ok(results.into_iter().map(Value::from).collect())
    }
}

/// Only TensorFlow's own operators have known outputs. For others, all evidence counts.
fn result_count(site: &Site, used_outputs: usize) -> usize {
    let declared = output_count(site.node);
    if is_standard(site.op()) {
        return declared;
    }
    let recorded_shapes = match site.attribute("_output_shapes") {
        Some(Attribute::List(list)) => list.shape.len(),
        _ => 0,
    };
    declared.max(recorded_shapes).max(used_outputs)
}

fn result_type(
    builder: &Builder,
    site: &Site,
    operands: &[ValueId],
    output: usize,
) -> Result<Type> {
    let dtype = match output_type(site.node, output) {
        Some(code) => proto::dtype(code).map_err(Failure::invalid)?,
        None => operands
            .first()
            .map_or(DType::F32, |&first| builder.dtype(first)),
    };
    let op = site.op();
    let shape = if op == DETECTION {
        detection_shape(site, output)
    } else if is_listed(op, ELEMENTWISE) {
        let mut shape = Shape::SCALAR;
        for &operand in operands {
            shape = shape.broadcast(builder.shape(operand))?;
        }
        shape
    } else if is_listed(op, SHAPE_PRESERVING) && !operands.is_empty() {
        builder.shape(operands[0]).clone()
    } else {
        proto::output_shape(site.node, "_output_shapes", output)
    };
    shape.check_limits()?;
    Ok(Type::new(dtype, shape))
}

fn is_listed(op: &str, names: &str) -> bool {
    names.split(' ').any(|name| name == op)
}

/// The outputs are the boxes, their classes, their scores and their number.
fn detection_shape(site: &Site, output: usize) -> Shape {
    let batch = Dim::Known(1);
    let classes_per_box = size_attribute(site, "max_classes_per_detection");
    let boxes = size_attribute(site, "max_detections").times(classes_per_box);
    Shape::from(match output {
        0 => vec![batch, boxes, Dim::Known(4)],
        1 | 2 => vec![batch, boxes],
        _ => vec![batch],
    })
}

fn size_attribute(site: &Site, name: &str) -> Dim {
    let size = site.int(name).and_then(|size| size.try_into().ok());
    size.map_or(Dim::DYNAMIC, Dim::Known)
}

fn custom_op(node: &NodeDef, kind: CustomKind) -> Op {
    let node = standalone_node(node);
    match kind {
        CustomKind::Flex => {
            let serialized = node.encode_to_vec();
            let parts = vec![
                FlexValue::Text(node.op.as_bytes()),
                FlexValue::Text(&serialized),
            ];
            Op::Custom {
                code: format!("Flex{}", node.op).into(),
                options: FlexValue::Vector(parts).encode().into(),
            }
        }
        CustomKind::Custom => {
            let mut options = Vec::new();
            for entry in &node.attr {
                if let Some(value) = proto::attribute_value(entry).and_then(to_option) {
                    options.push((&*entry.key, value));
                }
            }
            Op::Custom {
                code: node.op.clone().into(),
                options: FlexValue::Map(options).encode().into(),
            }
        }
    }
}

/// The node without its ties to the graph, and with the element types of the converted model.
fn standalone_node(node: &NodeDef) -> NodeDef {
    let mut attr = node.attr.clone();
    attr.retain(|entry| !matches!(&*entry.key, "_output_shapes" | "_class"));
    attr.sort_by(|a, b| a.key.cmp(&b.key));
    for entry in &mut attr {
        match entry.value.as_mut().and_then(|value| value.value.as_mut()) {
            Some(Attribute::Type(code)) => convert_precision(code),
            Some(Attribute::List(list)) => {
                for dtype in &mut list.r#type {
                    convert_precision(dtype);
                }
            }
            _ => {}
        }
    }
    let operand_count = node
        .input
        .iter()
        .filter(|name| !name.starts_with('^'))
        .count();
    NodeDef {
        name: node.op.clone(),
        op: node.op.clone(),
        input: vec![String::new(); operand_count],
        attr,
    }
}

fn convert_precision(code: &mut i32) {
    if proto::changed_precision(*code).is_some() {
        *code = match proto::dtype(*code) {
            Ok(DType::F32) => DataType::DtFloat.into(),
            _ => DataType::DtComplex64.into(),
        };
    }
}

/// An attribute as a custom operator's option. Shapes, tensors and type lists have no such form.
fn to_option(attribute: &Attribute) -> Option<FlexValue<'_>> {
    Some(match attribute {
        Attribute::S(text) => FlexValue::Text(text),
        Attribute::I(number) => FlexValue::Int(*number),
        Attribute::F(number) => FlexValue::Float(*number),
        Attribute::B(flag) => FlexValue::Bool(*flag),
        Attribute::Type(code) => {
            let tensor_type = tflc_ir::tflite::tensor_type(proto::dtype(*code).ok()?);
            FlexValue::Int(tensor_type.0.into())
        }
        Attribute::List(list) if !list.s.is_empty() => {
            FlexValue::Texts(list.s.iter().map(|text| &text[..]).collect())
        }
        Attribute::List(list) if !list.i.is_empty() => FlexValue::Ints(&list.i),
        Attribute::List(list) if !list.f.is_empty() => FlexValue::Floats(&list.f),
        _ => return None,
    })
}
