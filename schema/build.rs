//! Generates the protobuf types and their descriptors from `proto/`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut descriptors = protox::compile(["saved_model.proto"], ["proto"])?;
    prost_build::Config::new()
        // Tensors then stay views of the mapped file.
        .bytes(["."])
        // Rare and large: inline they would triple the size of every attribute.
        .boxed(".tensorflow.AttrValue.value.tensor")
        .boxed(".tensorflow.AttrValue.value.list")
        .boxed(".tensorflow.AttrValue.value.func")
        .compile_fds(descriptors.clone())?;

    prost_build::Config::new()
        .bytes(["."])
        .boxed(".onnx.AttributeProto.t")
        .boxed(".onnx.AttributeProto.g")
        .boxed(".onnx.AttributeProto.sparse_tensor")
        .compile_fds(protox::compile(["onnx/model.proto"], ["proto"])?)?;

    for file in &mut descriptors.file {
        file.source_code_info = None;
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    Ok(())
}
