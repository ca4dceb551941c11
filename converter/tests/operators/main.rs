//! Replays the operator cases that were recorded from TensorFlow, ONNX Runtime and JAX.
//!
//! Each case is a test with its own name, so `cargo test --test operators Conv2D` runs those of
//! one operator.

mod case;
mod damage;
mod no_panic;
mod onnx;
mod stablehlo;

use std::collections::HashSet;
use std::process::ExitCode;

use case::recorded_cases;
use damage::damage_graph;
use libtest_mimic::{Arguments, Failed, Trial};
use tflc_converter::lowered_operators;

fn main() -> ExitCode {
    let mut trials = vec![
        Trial::test("every_lowering_has_a_case", every_lowering_has_a_case),
        Trial::test(
            "damaged_graphs_cause_no_panic",
            damaged_graphs_cause_no_panic,
        ),
    ];
    for case in recorded_cases() {
        let name = format!("agrees_with_tensorflow::{}", case.name);
        trials.push(Trial::test(name, move || Ok(case.replay()?)));
    }
    trials.extend(onnx::trials());
    trials.extend(stablehlo::trials());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn every_lowering_has_a_case() -> Result<(), Failed> {
    let mut recorded = HashSet::new();
    for case in recorded_cases() {
        recorded.extend(case.graph().node.into_iter().map(|node| node.op));
    }
    let mut untested = lowered_operators();
    untested.retain(|names| !names.iter().any(|&name| recorded.contains(name)));
    assert!(untested.is_empty(), "there is no case for {untested:?}");
    Ok(())
}

fn damaged_graphs_cause_no_panic() -> Result<(), Failed> {
    let operators = lowered_operators().concat();
    no_panic::check(
        recorded_cases(),
        |case| case.graph(),
        |graph, rng| {
            damage_graph(graph, &operators, rng);
        },
        |case, graph| case.convert(graph).is_ok(),
    )
}
