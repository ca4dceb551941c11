//! The calibration samples of all signatures of a model, as one sequence.

use tflc_ir::{Module, Tensor};
use tflc_runtime::{BoxError, Samples};

use super::routing::distribute;
use super::{Data, DataSamples};
use crate::{Error, Model, Monitor, Result, text};

/// Samples in the order in which they were given. Those of one file take turns, one for each
/// signature. That order matters if the signatures share state.
pub struct CalibrationSamples<'a> {
    signatures: Vec<SignatureSamples<'a>>,
    order: Vec<Call>,
}

struct SignatureSamples<'a> {
    key: Option<String>,
    samples: DataSamples<'a>,
}

/// One sample of one signature.
#[derive(Clone, Copy)]
struct Call {
    signature: usize,
    sample: usize,
}

impl<'a> CalibrationSamples<'a> {
    pub(super) fn new(
        data: &'a Data,
        module: &Module,
        model: &Model,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        check_keys(data, module)?;
        let mut recipients = distribute(data, module)?;
        let has_several = recipients.len() > 1;
        // Without any data, the default signature stays to report that.
        if recipients.iter().any(|it| !it.pieces.is_empty()) {
            recipients.retain(|it| !it.pieces.is_empty());
        }

        let mut signatures = Vec::new();
        let mut order = Vec::new();
        for (signature, recipient) in recipients.into_iter().enumerate() {
            let key = recipient.keys.first().cloned();
            let subject = has_several.then(|| recipient.describe());
            let samples = DataSamples::new(data, recipient, module, model, monitor)
                .and_then(|samples| samples.for_calibration(subject.as_deref(), monitor))
                .map_err(|error| match &subject {
                    Some(subject) => error.about(format!("for {subject}")).help(HOW_TO_ADDRESS),
                    None => error,
                })?;
            order.extend((0..samples.len()).map(|sample| Call { signature, sample }));
            signatures.push(SignatureSamples { key, samples });
        }
        order.sort_by_key(|call| signatures[call.signature].samples.place(call.sample));
        data.warn_of_unused(module, monitor);
        Ok(Self { signatures, order })
    }
}

const HOW_TO_ADDRESS: &str = "--calibration KEY=PATH gives samples to the signature KEY";

fn check_keys(data: &Data, module: &Module) -> Result<()> {
    let known: Vec<&str> = module.signatures.iter().map(|it| &*it.key).collect();
    let Some(unknown) = data.keys().find(|key| !known.contains(&key.as_str())) else {
        return Ok(());
    };
    let unknown = text::quote(unknown);
    let error = Error::usage(format!(
        "there are samples for the signature {unknown}, which the converted model does not have"
    ));
    if known.is_empty() {
        return Err(error.help("the model has no signatures, so give the samples without a key"));
    }
    Err(error.help(format!("its signatures are {}", text::quote_all(known))))
}

impl Samples for CalibrationSamples<'_> {
    fn len(&self) -> usize {
        self.order.len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        let Call { signature, sample } = self.order[index];
        self.signatures[signature].samples.sample(sample)
    }

    fn signature(&self, index: usize) -> Option<&str> {
        self.signatures[self.order[index].signature].key.as_deref()
    }
}
