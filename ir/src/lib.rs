//! The intermediate representation (IR) that tflc works on: graphs of TFLite operators.
//!
//! A [`Module`] holds [`Graph`]s, whose [`Node`]s apply an [`Op`] to typed [`Value`]s.
//!
//! | Module | Owns |
//! |---|---|
//! | [`op`] | The operators, and the table of what is known about each |
//! | [`infer`] | Shape inference |
//! | [`verify`] | The invariants that every pass has to keep |
//! | [`contract`] | What LiteRT, XNNPACK, TFLite Micro and Vela demand of a model |
//! | [`tflite`] | Reading, checking and writing `.tflite` files |
//!
//! This crate is internal to tflc. The stable API is the `tflc` crate.

pub mod contract;
mod dim;
mod dtype;
mod error;
mod graph;
mod ids;
pub mod infer;
pub mod limits;
pub mod min_cut;
mod module;
pub mod op;
mod origin;
mod runtime_version;
pub mod shape;
mod signature;
mod small_list;
mod tensor;
mod text;
pub mod tflite;
mod types;
pub mod verify;

pub use dim::Dim;
pub use dtype::{Bool, DType, Element};
pub use error::{Error, Result};
pub use graph::{Graph, Node, Port, Source, Use, Value};
pub use ids::{GraphId, NodeId, ValueId};
pub use module::Module;
pub use op::Op;
pub use origin::Origin;
pub use shape::Shape;
pub use signature::{Key, Keys, Signature};
pub use tensor::{Deferred, Formula, Tensor};
pub use types::{Quant, Type};
