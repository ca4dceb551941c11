//! Names operations, inputs and outputs, which StableHLO itself only numbers.
//!
//! Exporters record where each operation comes from, as in `jit(f)/Dense_0/dot_general`. That
//! becomes `Dense_0/dot_general`, and the next one of the same name `Dense_0/dot_general_1`.

use std::collections::{HashMap, HashSet};

use super::program::{Attribute, Function, Operation, Region};
use crate::frontend::names::last_bytes;

/// The most that is kept of a recorded name, or of the calls around an operation.
pub const MAX_NAME_BYTES: usize = 160;

/// JAX puts a whole program with symbolic shapes into a function of this name.
const JAX_WRAPPER: &str = "_wrapped_jax_export_main";

/// Operators that prepare the operands of a JAX primitive, and are recorded under its name. They get
/// their own, so that `Dense_0/add` is the sum and not the broadcast of the bias.
const PREPARATIONS: &[&str] = &[
    "broadcast_in_dim",
    "concatenate",
    "constant",
    "convert",
    "dynamic_broadcast_in_dim",
    "reshape",
];

/// Hands out names that differ from all earlier ones.
#[derive(Default)]
pub struct UniqueNames {
    taken: HashSet<String>,
    last_suffix: HashMap<String, usize>,
}

impl UniqueNames {
    pub fn take(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.taken.insert(name.clone()) {
            let suffix = self.last_suffix.entry(wanted.to_owned()).or_default();
            *suffix += 1;
            name = format!("{wanted}_{suffix}");
        }
        name
    }
}

/// A recorded name, without the scopes that every operation of a JAX program has.
pub fn shorten(recorded: &str) -> &str {
    let mut name = last_bytes(recorded, MAX_NAME_BYTES);
    while let Some((scope, rest)) = name.split_once('/')
        && is_jit(scope)
    {
        name = rest;
    }
    name
}

fn is_jit(scope: &str) -> bool {
    let word = scope.split('(').next().unwrap_or_default();
    matches!(word, "jit" | "pjit")
}

/// Replaces the recorded names in a function's body, which may be empty or equal, by unique ones.
pub fn name_operations(region: &mut Region, names: &mut UniqueNames) {
    for operation in &mut region.operations {
        operation.name = names.take(&preferred_name(operation));
        for nested in &mut operation.regions {
            name_operations(nested, names);
        }
    }
}

fn preferred_name(operation: &Operation) -> String {
    let recorded = &operation.name;
    let leaf = recorded.rsplit('/').next().unwrap_or_default();
    if !leaf.is_empty() && !is_jit(leaf) && !PREPARATIONS.contains(&&*operation.kind) {
        return recorded.clone();
    }
    let scope = &recorded[..recorded.len() - leaf.len()];
    let own_name = operation.text("callee").unwrap_or(&operation.kind);
    format!("{scope}{}", last_bytes(own_name, MAX_NAME_BYTES))
}

/// An operation's name, after the `prefix` that the calls around it give.
pub fn full_name(prefix: &str, operation: &Operation) -> String {
    if prefix.is_empty() {
        return operation.name.clone();
    }
    format!("{prefix}/{}", operation.name)
}

/// The prefix for the operations of the function that `call` calls.
pub fn prefix_inside(prefix: &str, call: &Operation) -> String {
    if call.text("callee") == Some(JAX_WRAPPER) {
        return prefix.to_owned();
    }
    last_bytes(&full_name(prefix, call), MAX_NAME_BYTES).to_owned()
}

/// The names of a function's arguments: those in the Python source, or else `arg0` and so on.
pub fn input_names(function: &Function) -> Vec<String> {
    let mut names = UniqueNames::default();
    let mut inputs = Vec::new();
    for (index, argument) in function.body.arguments.iter().enumerate() {
        let recorded = annotation(&function.argument_attributes, index, "jax.arg_info");
        let path = recorded.or(argument.name.as_deref()).unwrap_or_default();
        inputs.push(names.take(&identifier(path).unwrap_or(format!("arg{index}"))));
    }
    inputs
}

/// The names of the results at `positions`: their keys in a dictionary, or else `output_0` and so on.
pub fn output_names(function: &Function, positions: &[usize]) -> Vec<String> {
    let mut names = UniqueNames::default();
    let mut outputs = Vec::new();
    for (index, &position) in positions.iter().enumerate() {
        let recorded = annotation(&function.result_attributes, position, "jax.result_info");
        let path = recorded.unwrap_or_default();
        let key = identifier(path.strip_prefix("result").unwrap_or(path));
        let name = key.filter(|key| !key.starts_with(|c: char| c.is_ascii_digit()));
        outputs.push(names.take(&name.unwrap_or(format!("output_{index}"))));
    }
    outputs
}

/// A text attribute of the argument or result at `index`.
pub fn annotation<'a>(attributes: &'a [Attribute], index: usize, name: &str) -> Option<&'a str> {
    attributes.get(index)?.entry(name)?.as_text()
}

/// Turns a Python path such as `batch['image']` into `batch_image`, which needs no quotes.
fn identifier(path: &str) -> Option<String> {
    let words = last_bytes(path, MAX_NAME_BYTES).split(['[', ']', '\'', '"', '.']);
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    (!words.is_empty()).then(|| words.join("_"))
}
