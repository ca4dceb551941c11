//! Runs several programs side by side on each sample, with the samples in parallel.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tflc_ir::Tensor;
use tflc_runtime::{BoxError, Program, Samples, Session};

use super::{CompareError, Result};

/// As [`Program::map_samples`], but `work` gets a session of each program.
pub(crate) fn each_sample<'p, const N: usize, R: Send>(
    programs: [&'p Program<'p>; N],
    samples: &dyn Samples,
    work: impl Fn(&mut [Session<'p>; N], usize, Vec<Tensor>) -> Result<R> + Sync,
    collect: impl FnMut(usize, R) -> Result<()>,
) -> Result<()> {
    if samples.is_empty() {
        return Err(CompareError::NoSamples);
    }
    // A program with variables takes its samples in order. If it drives the loop, only one set of
    // sessions ever exists, and that carries the state from sample to sample.
    let stateful = programs
        .into_iter()
        .find(|program| program.module().keeps_state());
    let idle_sessions = Mutex::new(Vec::new());
    stateful.unwrap_or(programs[0]).map_samples(
        samples,
        |_: &mut Session, index, inputs| {
            let reused = lock(&idle_sessions).pop();
            let mut sessions = reused.unwrap_or_else(|| programs.map(Program::session));
            if stateful.is_none() {
                for session in sessions.iter_mut() {
                    session.reset();
                }
            }
            let result = work(&mut sessions, index, inputs);
            lock(&idle_sessions).push(sessions);
            result
        },
        collect,
    )
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The first so many of some samples.
pub struct First<'a> {
    pub samples: &'a dyn Samples,
    pub count: usize,
}

impl Samples for First<'_> {
    fn len(&self) -> usize {
        self.samples.len().min(self.count)
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        self.samples.sample(index)
    }
}
