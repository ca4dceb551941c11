//! Converts the models in `testdata/keras.zip`, and compares them with what Keras computed.
//!
//! Each file is a test with its own name, so `cargo test --test keras masks_3` runs a few.

mod damage;
mod fixtures;
mod options;
#[allow(dead_code)]
#[path = "../import/record.rs"]
mod record;
mod refusals;
#[allow(dead_code)]
#[path = "../import/support.rs"]
mod support;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use tflc_converter::import::ImportOptions;
use tflc_quant::Mode;

/// The batch size of the recorded samples.
const BATCH: usize = 2;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for path in fixtures::model_paths() {
        if !path.starts_with("lambda") && !path.starts_with("refused") {
            let name = format!("agrees_with_keras::{path}");
            trials.push(Trial::test(name, move || agrees_with_keras(&path)));
        }
    }
    for &(name, test) in [options::TESTS, refusals::TESTS, damage::TESTS]
        .concat()
        .iter()
    {
        trials.push(Trial::test(name, move || {
            test();
            Ok(())
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Both files of a case hold the same layers, so one has a dynamic batch and one a fixed batch.
fn agrees_with_keras(path: &str) -> Result<(), Failed> {
    let options = ImportOptions {
        batch: NonZeroUsize::new(BATCH).filter(|_| path.ends_with(".h5")),
        ..ImportOptions::default()
    };
    let module = fixtures::convert_in(Some(Mode::None), fixtures::read(path), &options)?;
    for outcome in fixtures::record(path).replay(&module) {
        outcome?;
    }
    Ok(())
}
