//! Converts damaged forms of the recorded cases, in any source format.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use libtest_mimic::Failed;

use crate::case::Case;

/// Damages the model that `load` gives for each case. `converts` tells whether the result was
/// accepted, and must not panic.
///
/// Set `TFLC_ROUNDS` to damage each case more often.
pub fn check<Model>(
    cases: Vec<Case>,
    load: impl Fn(&Case) -> Model,
    damage: impl Fn(&mut Model, &mut Rng),
    converts: impl Fn(&Case, &Model) -> bool,
) -> Result<(), Failed> {
    let rounds: u64 = env::var("TFLC_ROUNDS").map_or(Ok(4), |rounds| rounds.parse())?;
    let mut panicked = Vec::new();
    let mut refused_count = 0;
    for (index, case) in (0..).zip(cases) {
        for round in 0..rounds {
            let mut model = load(&case);
            let mut rng = Rng::with_seed(round << 32 | index);
            // Every other round damages the model twice.
            for _ in 0..=round % 2 {
                damage(&mut model, &mut rng);
            }
            match catch_unwind(AssertUnwindSafe(|| converts(&case, &model))) {
                Ok(true) => {}
                Ok(false) => refused_count += 1,
                Err(_) => panicked.push(format!("{} in round {round}", case.name)),
            }
        }
    }
    assert!(panicked.is_empty(), "these caused a panic: {panicked:?}");
    assert!(refused_count > 0);
    Ok(())
}
