//! TensorFlow's protobuf messages, generated from `proto/` at build time.
//!
//! Decode from a [`bytes::Bytes`], so that tensor contents stay views of it.

use prost::Message;
pub use prost_types as descriptor;

include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));

/// Describes every message of this module, for reading the text format.
pub fn descriptors() -> descriptor::FileDescriptorSet {
    let encoded: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    Message::decode(encoded).expect("the build script wrote a descriptor set")
}
