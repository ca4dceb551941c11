//! Where a candidate's outputs come from.

use tflc_ir::{GraphId, Tensor};
use tflc_runtime::{Kernels, Session};

use super::{CompareError, Result};

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    /// The arithmetic of the interpreter, which also runs the reference.
    pub kernels: Kernels,
    /// The candidate's outputs for each sample, if another runtime has computed them.
    pub outputs: Option<&'a [Vec<Tensor>]>,
}

impl From<Kernels> for Runner<'_> {
    fn from(kernels: Kernels) -> Self {
        let outputs = None;
        Self { kernels, outputs }
    }
}

impl Runner<'_> {
    pub(super) fn run(
        self,
        session: &mut Session,
        graph: GraphId,
        sample: usize,
        inputs: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        match self.outputs {
            Some(outputs) => Ok(outputs[sample].clone()),
            None => session
                .run(graph, inputs)
                .map_err(|cause| CompareError::Candidate { sample, cause }),
        }
    }
}
