//! The cases that were recorded from ONNX Runtime: single operators, and PyTorch's exports.

use std::collections::HashSet;

use fastrand::Rng;
use libtest_mimic::{Failed, Trial};
use prost::Message;
use tflc_converter::lowered_onnx_operators;
use tflc_schema::onnx::{ModelProto, NodeProto};

use crate::case::{Case, read_cases};
use crate::no_panic;

/// Numbers at which arithmetic on sizes and axes goes wrong.
const ODD_NUMBERS: [i64; 12] = [
    -9,
    -2,
    -1,
    0,
    1,
    2,
    3,
    64,
    1 << 31,
    (1 << 31) - 1,
    i64::MIN,
    i64::MAX,
];

fn recorded_cases() -> Vec<Case> {
    let mut cases = read_cases("onnx_operators.jsonl.gz");
    cases.extend(read_cases("pytorch.jsonl.gz"));
    cases
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        Trial::test("onnx::every_lowering_has_a_case", every_lowering_has_a_case),
        Trial::test(
            "onnx::damaged_models_cause_no_panic",
            damaged_models_cause_no_panic,
        ),
    ];
    for case in recorded_cases() {
        let name = format!("onnx::agrees_with_onnx_runtime::{}", case.name);
        trials.push(Trial::test(name, move || Ok(case.replay()?)));
    }
    trials
}

fn operator(node: &NodeProto) -> String {
    let qualified = format!("{}.{}", node.domain, node.op_type);
    qualified.trim_start_matches('.').to_owned()
}

fn every_lowering_has_a_case() -> Result<(), Failed> {
    let mut recorded = HashSet::new();
    for case in recorded_cases() {
        let graph = ModelProto::decode(case.model())?.graph.unwrap_or_default();
        recorded.extend(graph.node.iter().map(operator));
    }
    let mut untested = lowered_onnx_operators();
    untested.retain(|names| !names.iter().any(|&name| recorded.contains(name)));
    assert!(untested.is_empty(), "there is no case for {untested:?}");
    Ok(())
}

fn damaged_models_cause_no_panic() -> Result<(), Failed> {
    let operators = lowered_onnx_operators().concat();
    no_panic::check(
        recorded_cases(),
        |case| ModelProto::decode(case.model()).expect("a recorded model is well-formed"),
        |model, rng| {
            damage(model, &operators, rng);
        },
        |case, model| case.convert_file(model.encode_to_vec().into()).is_ok(),
    )
}

fn any_of<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    let index = rng.usize(..items.len().max(1));
    items.get_mut(index)
}

/// Makes one change that leaves the file well-formed, if the model has what that change needs.
fn damage(model: &mut ModelProto, operators: &[&str], rng: &mut Rng) -> Option<()> {
    let graph = model.graph.as_mut()?;
    let number = rng.choice(ODD_NUMBERS)?;
    let node = any_of(&mut graph.node, rng)?;
    match rng.u8(..10) {
        0 => {
            let operator = *rng.choice(operators)?;
            let (domain, name) = operator.rsplit_once('.').unwrap_or(("", operator));
            node.domain = domain.to_owned();
            node.op_type = name.to_owned();
        }
        1 => rng.shuffle(&mut node.input),
        2 => any_of(&mut node.input, rng)?.clear(),
        3 => any_of(&mut node.attribute, rng)?.i = number,
        4 => *any_of(&mut any_of(&mut node.attribute, rng)?.ints, rng)? = number,
        5 => node.attribute.truncate(rng.usize(..2)),
        6 => {
            let weights = any_of(&mut graph.initializer, rng)?;
            weights.dims.insert(0, 1);
            rng.shuffle(&mut weights.dims);
        }
        7 => {
            let weights = any_of(&mut graph.initializer, rng)?;
            let mut bytes = weights.raw_data.to_vec();
            *any_of(bytes.as_chunks_mut().0, rng)? = number.to_le_bytes();
            weights.raw_data = bytes.into();
        }
        8 => {
            let input = any_of(&mut graph.input, rng)?.r#type.as_mut()?;
            input.tensor_type.as_mut()?.shape.as_mut()?.dim.pop();
        }
        _ => {
            let input = any_of(&mut graph.input, rng)?.r#type.as_mut()?;
            input.tensor_type.as_mut()?.elem_type = rng.i32(1..14);
        }
    }
    Some(())
}
