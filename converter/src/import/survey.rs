//! Describes a source model for `tflc inspect`, even if it cannot be converted.

use serde::Serialize;
use tflc_ir::{DType, Graph, Port, Source};

use crate::frontend::{Blocker, ImportError, ImportOptions, Layout, OperatorCounts, SourceModel};
use crate::passes::layout::move_channels_last;

#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    pub signatures: Vec<SurveyedSignature>,
    pub operators: OperatorCounts,
    pub blockers: Vec<Blocker>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SurveyedSignature {
    pub key: String,
    pub inputs: Vec<SurveyedTensor>,
    pub outputs: Vec<SurveyedTensor>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SurveyedTensor {
    pub name: String,
    /// `None` for an output that depends on a blocker.
    pub dtype: Option<DType>,
    /// `None` if the rank is unknown. A size of `None` is a dynamic dimension.
    pub shape: Option<Vec<Option<usize>>>,
}

/// Lists the inputs, the likely outputs, the operators, and everything that blocks the conversion.
pub fn survey(model: &dyn SourceModel, options: &ImportOptions) -> Result<Survey, ImportError> {
    let mut translation = model.translate(options)?;
    if options.layout == Layout::Nhwc {
        let notes = move_channels_last(&mut translation.module);
        translation.notes.extend(notes);
    }
    let mut signatures = Vec::new();
    for signature in &translation.module.signatures {
        let graph = translation.module.graph(signature.graph);
        signatures.push(SurveyedSignature {
            key: signature.key.clone(),
            inputs: graph
                .inputs()
                .iter()
                .map(|port| describe(graph, port))
                .collect(),
            outputs: graph
                .outputs()
                .iter()
                .map(|port| describe(graph, port))
                .collect(),
        });
    }
    Ok(Survey {
        signatures,
        operators: model.operator_counts(options)?,
        blockers: translation.blockers,
        notes: translation.notes,
    })
}

fn describe(graph: &Graph, port: &Port) -> SurveyedTensor {
    // The builder puts a state tensor in the place of an output that it could not compute.
    let is_blocked = matches!(graph.value(port.value).source, Source::State);
    let dims = graph.shape(port.value).dims();
    SurveyedTensor {
        name: port.name.clone(),
        dtype: (!is_blocked).then(|| graph.dtype(port.value)),
        shape: dims.map(|dims| dims.iter().map(|dim| dim.known()).collect()),
    }
}
