//! Small models with the real delegate's verdicts, from `testdata/oracle/gpu_cases.py`.

use std::io::{BufRead, BufReader};

use bytes::Bytes;
use flate2::read::GzDecoder;
use serde::Deserialize;
use tflc_ir::contract::{self, Rule, Target, Violation, gpu};
use tflc_ir::{DType, GraphId, Module, Op, Tensor, tflite};
use tflc_quant::{Calibration, Recipe};

use crate::Pipeline;
use crate::passes::testing::assert_same_results_on;

const RECORDING: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../testdata/gpu/verdicts.jsonl.gz"
);

#[derive(Deserialize)]
struct Case {
    name: String,
    outcome: Outcome,
    /// The file, in hexadecimal.
    model: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Runs,
    Cpu,
    #[serde(alias = "fails")]
    Wrong,
}

impl Case {
    fn all() -> Vec<Self> {
        let text = BufReader::new(GzDecoder::new(std::fs::File::open(RECORDING).unwrap()));
        let lines = text.lines().map(Result::unwrap);
        lines
            .map(|line| serde_json::from_str(&line).unwrap())
            .collect()
    }

    fn file(&self) -> Bytes {
        let starts = (0..self.model.len()).step_by(2);
        starts
            .map(|at| u8::from_str_radix(&self.model[at..at + 2], 16).unwrap())
            .collect()
    }

    fn is_valid_for_litert(&self) -> bool {
        let violations = tflite::file_violations(self.file(), Target::Litert.into());
        violations.is_ok_and(|found| !found.iter().any(Violation::is_error))
    }
}

/// Whether `tflc check` fails a model for this operator of the CPU.
fn splits_graph(violation: &Violation) -> bool {
    violation.rule == Rule::Placement
}

fn predict(file: Bytes, is_on_cpu: fn(&Violation) -> bool) -> Outcome {
    let violations = tflite::file_violations(file, Target::Gpu.into()).unwrap();
    if violations.iter().any(Violation::is_error) {
        Outcome::Wrong
    } else if violations.iter().any(is_on_cpu) {
        Outcome::Cpu
    } else {
        Outcome::Runs
    }
}

/// The snapshot lists the cases that a rule rejects because other data would go wrong in them.
#[test]
fn rules_agree_with_the_delegate() {
    let mut missed = Vec::new();
    let mut cautious = Vec::new();
    for case in Case::all().into_iter().filter(Case::is_valid_for_litert) {
        let predicted = predict(case.file(), gpu::stays_on_cpu);
        let line = format!("{}: {:?}, predicted {predicted:?}", case.name, case.outcome);
        if predicted == Outcome::Wrong && case.outcome != Outcome::Wrong {
            cautious.push(line);
        } else if predicted != case.outcome {
            missed.push(line);
        }
    }
    assert!(
        missed.is_empty(),
        "{}\n\n{}",
        missed.join("\n"),
        cautious.join("\n")
    );
    insta::assert_snapshot!(cautious.join("\n"));
}

/// The snapshot lists the cases that are not wholly on the GPU after a conversion.
#[test]
fn rewrites_keep_the_results() {
    let mut left = Vec::new();
    for case in Case::all().into_iter().filter(Case::is_valid_for_litert) {
        if predict(case.file(), splits_graph) == Outcome::Runs {
            continue;
        }
        let before = tflite::read(case.file()).unwrap();
        let Some(after) = convert(before.clone()) else {
            left.push(format!("{}: refused", case.name));
            continue;
        };
        let mut file = Vec::new();
        tflite::write(&after, &mut file).unwrap();
        match predict(file.into(), splits_graph) {
            // Random sizes would contradict the shape that the file declares for the result.
            Outcome::Runs if has_computed_sizes(&before) => {}
            Outcome::Runs => assert_same_results_on(&before, &after, &inputs_for(&before)),
            outcome => left.push(format!("{}: {outcome:?}", case.name)),
        }
    }
    insta::assert_snapshot!(left.join("\n"));
}

fn has_computed_sizes(module: &Module) -> bool {
    contract::sites(module)
        .any(|site| matches!(site.op(), Op::Tile | Op::BroadcastTo) && site.constant(1).is_none())
}

fn convert(module: Module) -> Option<Module> {
    let mut recipe = Recipe::default();
    recipe.target = Target::Gpu;
    let mut pipeline = Pipeline::default();
    let converted = pipeline.legalize(module, &recipe).and_then(|legal| {
        let go_on = std::ops::ControlFlow::Continue(());
        pipeline.quantize(legal, &recipe, Calibration::None, &|_, _, _| go_on)
    });
    match converted {
        Ok((module, _)) => Some(module),
        Err(error @ crate::Error::Internal { .. }) => panic!("{error}"),
        Err(_) => None,
    }
}

/// Floats of either sign, and integers that are valid as indices and as divisors.
fn inputs_for(module: &Module) -> Vec<Tensor> {
    let mut rng = fastrand::Rng::with_seed(3);
    let graph = module.graph(GraphId::MAIN);
    let operator = graph.nodes().next().unwrap().op.name();
    let mut inputs = Vec::new();
    for port in graph.inputs() {
        let sizes = graph.shape(port.value).sizes().unwrap();
        let indices = 0..sizes.iter().product();
        let tensor = match graph.dtype(port.value) {
            DType::F32 if operator == "RSQRT" => Tensor::full(DType::F32, &sizes, 2.0),
            // A negative base needs a whole exponent.
            DType::F32 if operator == "POW" => {
                let values = indices.map(|_| [-3.0_f32, -2.0, 1.0, 2.0][rng.usize(..4)]);
                Tensor::from_vec(&sizes, values.collect())
            }
            DType::F32 => {
                Tensor::from_vec(&sizes, indices.map(|_| rng.f32() * 6.0 - 3.0).collect())
            }
            DType::Bool => {
                let values = indices.map(|_| rng.u8(..2));
                Tensor::from_raw(DType::Bool, &sizes, values.collect())
            }
            dtype => Tensor::full(dtype, &sizes, 1.0),
        };
        inputs.push(tensor.unwrap());
    }
    inputs
}
