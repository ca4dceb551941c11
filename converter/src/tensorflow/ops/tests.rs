//! Checks the tables of lowerings and the tracking of attributes, and keeps the manual current.

use std::collections::HashSet;
use std::{env, fs};

use tflc_ir::{DType, Graph, Shape, Type};
use tflc_schema::tensorflow::attr_value::Value;
use tflc_schema::tensorflow::{AttrEntry, AttrValue, DataType, NodeDef};

use super::{FAMILIES, lookup, lowered_operators};
use crate::builder::{Builder, Result};

#[test]
fn no_operator_has_two_lowerings() {
    let mut seen = HashSet::new();
    for name in lowered_operators().concat() {
        assert!(seen.insert(name), "{name} has two lowerings");
    }
}

fn node(op: &str, attribute: &str, value: Value) -> NodeDef {
    let entry = AttrEntry {
        key: attribute.into(),
        value: Some(AttrValue { value: Some(value) }),
    };
    NodeDef {
        op: op.into(),
        attr: vec![entry],
        ..NodeDef::default()
    }
}

/// Lowers a node with one attribute, and with a float matrix for each of two operands.
fn lower(op: &str, attribute: &str, value: Value) -> Result<()> {
    let mut builder = Builder::new(Graph::new("main"));
    let matrix = Type::new(DType::F32, Shape::fixed(&[2, 2]));
    let x = builder.graph.add_input("x", matrix);
    let lowering = lookup(op).unwrap();
    lowering.apply(&mut builder, &node(op, attribute, value), &[x, x])?;
    Ok(())
}

#[test]
fn an_attribute_that_was_not_read_is_refused_by_name() {
    let refusal = lower("MatMul", "transpose_c", Value::B(true)).unwrap_err();
    assert!(refusal.to_string().contains("`transpose_c`"), "{refusal}");
}

#[test]
fn attributes_that_are_read_or_harmless_pass() {
    let float = Value::Type(DataType::DtFloat as i32);
    assert_eq!(lower("MatMul", "transpose_b", Value::B(true)), Ok(()));
    assert_eq!(lower("MatMul", "grad_a", Value::B(true)), Ok(()));
    assert_eq!(lower("MatMul", "_XlaCompile", Value::B(true)), Ok(()));
    assert_eq!(lower("MatMul", "T", float), Ok(()));
}

#[test]
fn an_attribute_may_be_harmless_for_one_operator_only() {
    let text = Value::S("not finite".into());
    assert_eq!(lower("CheckNumerics", "message", text.clone()), Ok(()));
    assert!(lower("Relu", "message", text).is_err());
}

/// The part of the manual's page before this line is written by hand.
const MARK: &str = "<!-- Generated. To update: TFLC_UPDATE_DOCS=1 cargo test --lib manual -->\n";

fn manual_tables() -> String {
    let mut text = String::new();
    for family in FAMILIES {
        text += &format!("\n## {}\n\n", family.title);
        text += "| TensorFlow | Becomes |\n|---|---|\n";
        for lowering in family.lowerings() {
            let names = Vec::from_iter(lowering.operators()).join("`, `");
            text += &format!("| `{names}` | {} |\n", lowering.becomes);
        }
    }
    text
}

#[test]
fn the_manual_lists_every_lowering() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
    let page = fs::read_to_string(path).unwrap();
    let (introduction, listed) = page.split_once(MARK).unwrap();
    let current = manual_tables();
    if env::var_os("TFLC_UPDATE_DOCS").is_some() {
        fs::write(path, [introduction, MARK, &current].concat()).unwrap();
        return;
    }
    assert!(
        listed == current,
        "docs/operators.md is out of date: run this test with TFLC_UPDATE_DOCS=1"
    );
}
