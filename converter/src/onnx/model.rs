//! Recognizes and decodes an ONNX file.

use std::borrow::Cow;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tflc_ir::limits::{MAX_INLINED_NODES, MAX_MESSAGE_NESTING};
use tflc_schema::onnx::{
    FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
};

use super::external::ExternalFiles;
use crate::frontend::{ImportError, protobuf};

/// The key of `ir_version`, the number with which every writer starts the file.
const VERSION_KEY: u8 = 0x08;
const GRAPH_OF_MODEL: u64 = 7;

pub struct OnnxModel {
    pub(super) bytes: Bytes,
    pub(super) graph: GraphProto,
    pub(super) functions: Vec<FunctionProto>,
    pub(super) opsets: Vec<OperatorSetIdProto>,
    pub(super) files: ExternalFiles,
}

/// ONNX has no magic number. A model starts with its version, and has its graph in field 7.
pub fn is_onnx(bytes: &[u8]) -> bool {
    bytes.starts_with(&[VERSION_KEY]) && protobuf::child(bytes, GRAPH_OF_MODEL).is_some()
}

/// Whether a truncated file starts with a version, and then with a name or the graph.
pub fn may_start_like_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [VERSION_KEY, 3..=31, 0x12 | 0x1A | 0x22 | 0x3A, ..])
}

impl OnnxModel {
    /// `path` is where `bytes` come from. The files of external data lie beside it.
    pub fn decode(bytes: Bytes, path: Option<&Path>) -> Result<Self, ImportError> {
        let mut remaining_records = MAX_INLINED_NODES;
        count_records(&bytes, Kind::Model, 0, &mut remaining_records)?;
        let proto = ModelProto::decode(bytes.clone()).map_err(|error| {
            ImportError::invalid(format!("the ONNX model is corrupt: {error}"))
                .with_help("export, download or copy it again")
        })?;
        Ok(Self {
            bytes,
            graph: proto.graph.unwrap_or_default(),
            functions: proto.functions,
            opsets: proto.opset_import,
            files: ExternalFiles::beside(path),
        })
    }

    /// The nodes of the graph, of the functions, and of all graphs nested in those.
    pub(super) fn all_nodes(&self) -> Vec<&NodeProto> {
        let mut nodes = Vec::from_iter(&self.graph.node);
        for function in &self.functions {
            nodes.extend(&function.node);
        }
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            for graph in nested_graphs(node) {
                nodes.extend(&graph.node);
            }
            next += 1;
        }
        nodes
    }

    /// The initializers of all graphs, and the tensors in attributes.
    pub(super) fn all_tensors(&self) -> Vec<&TensorProto> {
        let mut tensors = Vec::from_iter(&self.graph.initializer);
        for node in self.all_nodes() {
            for attribute in &node.attribute {
                tensors.extend(attribute.t.as_deref());
            }
            for graph in nested_graphs(node) {
                tensors.extend(&graph.initializer);
            }
        }
        tensors
    }
}

pub(super) fn nested_graphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    let attributes = node.attribute.iter();
    attributes.filter_map(|attribute| attribute.g.as_deref())
}

pub(super) fn is_standard_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The node's operator, after its domain unless that is the standard one: `com.microsoft.Gelu`.
pub(super) fn operator(node: &NodeProto) -> Cow<'_, str> {
    if is_standard_domain(&node.domain) {
        return Cow::Borrowed(&node.op_type);
    }
    format!("{}.{}", node.domain, node.op_type).into()
}

/// The messages that hold lists of other messages or of strings.
#[derive(Clone, Copy)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    /// A tensor or a shape, whose own fields nest no further.
    Flat,
}

impl Kind {
    /// The kind of message in the field with this number.
    fn child(self, number: u64) -> Option<Self> {
        use Kind::*;
        Some(match (self, number) {
            (Model, GRAPH_OF_MODEL) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Function, 7) | (Graph, 1) => Node,
            (Function, 11) | (Node, 5) => Attribute,
            (Graph, 15) | (Attribute, 22) => SparseTensor,
            (Graph, 11..=13) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (Graph | Attribute, 5) | (SparseTensor, 1 | 2) | (TensorType, 2) => Flat,
            _ => return None,
        })
    }
}

/// A record can take two bytes in a file, and takes hundreds once decoded. So they are counted first.
fn count_records(
    message: &[u8],
    kind: Kind,
    depth: usize,
    remaining: &mut usize,
) -> Result<(), ImportError> {
    if depth >= MAX_MESSAGE_NESTING {
        return Err(ImportError::invalid(format!(
            "the model's records nest deeper than the limit of {MAX_MESSAGE_NESTING}"
        )));
    }
    for field in protobuf::fields(message).flatten() {
        let Some(content) = field.content else {
            continue;
        };
        if *remaining == 0 {
            return Err(ImportError::invalid(format!(
                "the model has more records than the limit of {MAX_INLINED_NODES}"
            )));
        }
        *remaining -= 1;
        if let Some(child) = kind.child(field.number) {
            count_records(content, child, depth + 1, remaining)?;
        }
    }
    Ok(())
}
