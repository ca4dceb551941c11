//! Runs many samples on several threads, with the same outcome for any number of threads.
//!
//! Each thread has a session of its own and takes one sample at a time. The calling thread hands
//! out the samples and puts the results back in order.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, mpsc};

use tflc_ir::Tensor;

use super::Session;
use crate::error::{BoxError, Error};
use crate::program::Program;

/// How many samples per thread may be running or waiting to be collected. This bounds the memory.
const SAMPLES_AHEAD: usize = 2;

/// Inputs for a model, loaded on demand.
pub trait Samples: Sync {
    fn len(&self) -> usize;

    /// Returns one tensor for each input of the graph, in the graph's order.
    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError>;

    /// The key of the signature that a sample is for. `None` stands for the default one.
    fn signature(&self, _index: usize) -> Option<&str> {
        None
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Samples for Vec<Vec<Tensor>> {
    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        Ok(self.get(index).ok_or("there is no such sample")?.clone())
    }
}

impl Program<'_> {
    /// Runs `work` on each sample, on as many threads as the current rayon pool has. `collect` gets
    /// the results in the order of the samples, on the calling thread. The first error in that
    /// order ends the run.
    ///
    /// A model that keeps state runs all its samples in order in one session, as an app does.
    pub fn map_samples<R: Send, E: From<Error> + Send>(
        &self,
        samples: &dyn Samples,
        work: impl Fn(&mut Session, usize, Vec<Tensor>) -> Result<R, E> + Sync,
        mut collect: impl FnMut(usize, R) -> Result<(), E>,
    ) -> Result<(), E> {
        let count = samples.len();
        let process = |session: &mut Session, index| {
            session.begin_sample();
            let inputs = samples.sample(index).map_err(Error::Sample)?;
            work(session, index, inputs)
        };
        let threads = rayon::current_num_threads().min(count);
        if threads > 1 && !self.module.keeps_state() {
            return self.map_in_parallel(count, threads, process, collect);
        }
        let mut session = self.session();
        for index in 0..count {
            collect(index, process(&mut session, index)?)?;
        }
        Ok(())
    }

    /// Starts threads of its own, because they block on a channel, which rayon's must not do.
    fn map_in_parallel<R: Send, E: Send>(
        &self,
        count: usize,
        threads: usize,
        process: impl Fn(&mut Session, usize) -> Result<R, E> + Sync,
        mut collect: impl FnMut(usize, R) -> Result<(), E>,
    ) -> Result<(), E> {
        let (job_sender, job_receiver) = mpsc::channel();
        let (result_sender, result_receiver) = mpsc::channel();
        let job_receiver = Mutex::new(job_receiver);
        std::thread::scope(|scope| {
            // The sender is moved in here so that leaving the scope closes the channel, which stops
            // the workers.
            let job_sender = job_sender;
            for _ in 0..threads {
                scope.spawn(|| {
                    let mut session = self.session();
                    while let Some(index) = next_job(&job_receiver) {
                        // A panic is passed on, or the calling thread would wait forever.
                        let outcome =
                            catch_unwind(AssertUnwindSafe(|| process(&mut session, index)));
                        let _ = result_sender.send((index, outcome));
                    }
                });
            }

            let mut started = 0;
            let mut finished = BTreeMap::new();
            for index in 0..count {
                while started < count.min(index + threads * SAMPLES_AHEAD) {
                    let _ = job_sender.send(started);
                    started += 1;
                }
                let outcome = loop {
                    match finished.remove(&index) {
                        Some(outcome) => break outcome,
                        None => finished.extend(result_receiver.recv()),
                    }
                };
                let result = outcome.unwrap_or_else(|panic| resume_unwind(panic));
                collect(index, result?)?;
            }
            Ok(())
        })
    }
}

/// Waits for the index of the next sample. Returns `None` once the channel is closed.
fn next_job(jobs: &Mutex<mpsc::Receiver<usize>>) -> Option<usize> {
    jobs.lock().ok()?.recv().ok()
}
