//! Replays the operator cases that were recorded from TensorFlow, ONNX Runtime and JAX.
//!
//! Each case is a test with its own name, so `cargo test --test operators Conv2D` runs those of
//! one operator.

mod case;
mod damage;
mod onnx;
mod stablehlo;

use std::collections::HashSet;
use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use case::recorded_cases;
use damage::damage_graph;
use fastrand::Rng;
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

/// Set `TFLC_ROUNDS` to damage each case more often.
fn damaged_graphs_cause_no_panic() -> Result<(), Failed> {
    let rounds: u64 = env::var("TFLC_ROUNDS").map_or(Ok(4), |rounds| rounds.parse())?;
    let operators = lowered_operators().concat();
    let mut panicked = Vec::new();
    let mut refused_count = 0;
    for (index, case) in (0..).zip(recorded_cases()) {
        for round in 0..rounds {
            let mut graph = case.graph();
            let mut rng = Rng::with_seed(round << 32 | index);
            // Every other round damages the graph twice.
            for _ in 0..=round % 2 {
                damage_graph(&mut graph, &operators, &mut rng);
            }
            match catch_unwind(AssertUnwindSafe(|| case.convert(&graph))) {
                Ok(Ok(_)) => {}
                Ok(Err(_)) => refused_count += 1,
                Err(_) => panicked.push(format!("{} in round {round}", case.name)),
            }
        }
    }
    assert!(panicked.is_empty(), "these caused a panic: {panicked:?}");
    assert!(refused_count > 0);
    Ok(())
}
