//! Builtin operators that tflc carries from file to file without knowing what they compute.

use tflc_schema::tflite::{BuiltinOperator, BuiltinOptions};

use crate::Type;

#[derive(Clone, Debug, PartialEq)]
pub struct Opaque {
    pub builtin: BuiltinOperator,
    pub version: i32,
    pub table: BuiltinOptions,
    /// The options as vtable slots and their first four bytes, which covers any scalar that these tables have.
    pub fields: Vec<(u16, u32)>,
    pub intermediates: Vec<Type>,
}
