//! Writes small ONNX models for tests.

use prost::Message;
use tflc_converter::import::{ImportOptions, parse};
use tflc_ir::Module;
use tflc_schema::onnx::attribute_proto::AttributeType;
use tflc_schema::onnx::tensor_proto::DataType;
use tflc_schema::onnx::tensor_shape_proto::{Dimension, dimension};
use tflc_schema::onnx::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};

use crate::support::{convert, read_tflite};

/// A node such as `y = Add x w`, which is named `node_y`.
pub fn node(text: &str) -> NodeProto {
    let mut words = text.split(' ').map(str::to_owned);
    let output = words.next().unwrap();
    NodeProto {
        name: format!("node_{output}"),
        output: vec![output],
        op_type: words.nth(1).unwrap(),
        input: words.collect(),
        ..NodeProto::default()
    }
}

pub fn int_attribute(name: &str, value: i64) -> AttributeProto {
    AttributeProto {
        name: name.into(),
        r#type: AttributeType::Int.into(),
        i: value,
        ..AttributeProto::default()
    }
}

/// A float tensor, in which a size of -1 is dynamic.
pub fn declared(name: &str, sizes: &[i64]) -> ValueInfoProto {
    let dim = sizes.iter().map(|&size| Dimension {
        value: Some(dimension::Value::DimValue(size)),
    });
    let tensor = type_proto::Tensor {
        elem_type: DataType::Float.into(),
        shape: Some(TensorShapeProto { dim: dim.collect() }),
    };
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto {
            tensor_type: Some(tensor),
        }),
    }
}

pub fn floats(name: &str, dims: &[i64], values: Vec<f32>) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: dims.to_vec(),
        data_type: DataType::Float.into(),
        raw_data: bytemuck::cast_slice(&values).to_vec().into(),
        ..TensorProto::default()
    }
}

pub fn ints(name: &str, values: &[i64]) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: vec![values.len() as i64],
        data_type: DataType::Int64.into(),
        int64_data: values.to_vec(),
        ..TensorProto::default()
    }
}

/// A graph from the input `x` to the output `y`.
pub fn graph(sizes: &[i64], nodes: &[&str]) -> GraphProto {
    let output = ValueInfoProto {
        name: "y".into(),
        r#type: None,
    };
    GraphProto {
        node: nodes.iter().map(|text| node(text)).collect(),
        input: vec![declared("x", sizes)],
        output: vec![output],
        ..GraphProto::default()
    }
}

pub fn model(graph: GraphProto) -> ModelProto {
    let opset = OperatorSetIdProto {
        domain: String::new(),
        version: 18,
    };
    ModelProto {
        ir_version: 10,
        graph: Some(graph),
        opset_import: vec![opset],
        functions: Vec::new(),
    }
}

pub fn try_convert(model: &ModelProto, options: &ImportOptions) -> Result<Module, String> {
    let file = parse(model.encode_to_vec().into()).map_err(|error| error.to_string())?;
    let bytes = convert(&file, options).map_err(|error| error.to_string())?;
    Ok(read_tflite(bytes))
}

#[track_caller]
pub fn assert_refused(model: &ModelProto, words: &[&str]) {
    let Err(message) = try_convert(model, &ImportOptions::default()) else {
        panic!("the model was converted");
    };
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}
