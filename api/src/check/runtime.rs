//! The check that a LiteRT library runs the model, and the samples that it is given for that.

use tflc_ir::{Module, Tensor};
use tflc_runtime::{BoxError, Samples};

use super::CheckReport;
use crate::Result;
use crate::litert::{Latency, LibraryRun, RunError};
use crate::model::entry_graph;
use crate::reference::Reference;

const NAME: &str = "runtime";

/// Without data, the model has at least to load and to run.
pub fn check_on_zeros(library: &LibraryRun, report: &mut CheckReport) -> Result<()> {
    match library.run_on_zeros() {
        Ok(ran) => record_success(ran.latency, report),
        Err(RunError::ModelFails(cause)) => {
            let failure = format!("{cause}\nthe inputs were zeros, since there is no --data");
            report.record_failure(NAME, failure);
        }
        Err(RunError::Other(error)) => return Err(error),
    }
    Ok(())
}

pub fn record_success(latency: Latency, report: &mut CheckReport) {
    report.record(NAME, latency.to_string(), Vec::new());
    report.latency = Some(latency);
}

/// A fault of the model fails the check. Any other is returned.
pub fn record_failure(error: RunError, report: &mut CheckReport) -> Result<()> {
    match error {
        RunError::ModelFails(cause) => report.record_failure(NAME, cause),
        RunError::Other(error) => return Err(error),
    }
    Ok(())
}

/// A reference's samples, in the order and the types of the candidate's inputs.
pub struct CandidateSamples<'a> {
    pub candidate: &'a Module,
    pub reference: &'a Reference<'a>,
}

impl Samples for CandidateSamples<'_> {
    fn len(&self) -> usize {
        self.reference.samples.len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        let inputs = self.reference.samples.sample(index)?;
        let graphs = [self.candidate, &self.reference.module].map(entry_graph);
        Ok(self.reference.pairing.feed(graphs, &inputs)?)
    }
}
