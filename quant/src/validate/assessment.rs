//! How accurate each output of a quantized model is.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;
use tflc_ir::{GraphId, Module};

use crate::metrics::{Closeness, EXACT_DB, WorstPart, decibels};
use crate::signatures::distinguishing_key;

/// How many outputs the text lists, the worst first.
const SHOWN: usize = 6;

/// A quantized model against its float model. It prints as lines of the summary, and serializes in
/// full.
#[derive(Debug, Clone, Serialize)]
pub struct Assessment {
    pub samples: usize,
    /// The real-valued outputs, or all of them if there are none. Rounding may always flip an
    /// index.
    pub outputs: Vec<OutputAccuracy>,
    /// Why the model stopped on a sample, if it did.
    #[serde(skip)]
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct OutputAccuracy {
    pub name: String,
    /// The key of its signature, if the model has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The SQNR of the whole tensor.
    pub sqnr_db: f64,
    #[serde(flatten)]
    pub worst_part: WorstPart,
    #[serde(skip)]
    pub graph: GraphId,
    #[serde(skip)]
    pub position: usize,
}

impl OutputAccuracy {
    /// The words that follow its name, to tell it from the outputs of other signatures.
    fn of_signature(&self) -> String {
        match &self.signature {
            Some(key) => format!(" of `{}`", key.escape_debug()),
            None => String::new(),
        }
    }
}

/// The measurements of one output of one signature.
pub(super) struct OutputTotal {
    pub graph: GraphId,
    pub position: usize,
    pub closeness: Closeness,
}

impl Assessment {
    pub(super) fn new(
        float: &Module,
        totals: Vec<OutputTotal>,
        failure: Option<String>,
        samples: usize,
    ) -> Self {
        let has_real_outputs = totals.iter().any(|total| total.closeness.is_real);
        let mut outputs = Vec::new();
        for OutputTotal {
            graph,
            position,
            closeness,
        } in totals
        {
            if closeness.is_real || !has_real_outputs {
                let name = float.graph(graph).outputs()[position].name.clone();
                let sqnr_db = closeness.sqnr_db();
                outputs.push(OutputAccuracy {
                    name,
                    signature: distinguishing_key(float, graph).map(String::from),
                    sqnr_db,
                    worst_part: closeness.worst_part(),
                    graph,
                    position,
                });
            }
        }
        Self {
            samples,
            outputs,
            failure,
        }
    }

    pub fn worst_output(&self) -> Option<&OutputAccuracy> {
        self.outputs
            .iter()
            .min_by(|a, b| a.worst_part.sqnr_db.total_cmp(&b.worst_part.sqnr_db))
    }

    /// The one figure by which models are compared: the least worst-part SQNR of any output.
    pub fn db(&self) -> f64 {
        if self.failure.is_some() {
            return -EXACT_DB;
        }
        self.worst_output()
            .map_or(EXACT_DB, |output| output.worst_part.sqnr_db)
    }

    /// What is worst about the model, as a clause.
    pub fn describe_worst(&self) -> String {
        match (&self.failure, self.worst_output()) {
            (Some(failure), _) => failure.clone(),
            (None, Some(output)) => format!(
                "the output `{}`{} has {}",
                output.name.escape_debug(),
                output.of_signature(),
                output.worst_part
            ),
            (None, None) => "it has no outputs".into(),
        }
    }
}

impl fmt::Display for Assessment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.samples == 1 { "" } else { "s" };
        writeln!(
            f,
            "  worst-part SQNR against float, on {} sample{plural}:",
            self.samples
        )?;
        let mut outputs: Vec<&OutputAccuracy> = self.outputs.iter().collect();
        outputs.sort_by(|a, b| a.worst_part.sqnr_db.total_cmp(&b.worst_part.sqnr_db));
        // Each signature's worst output comes before any second one.
        let mut listed = HashSet::new();
        let (mut outputs, others): (Vec<&OutputAccuracy>, Vec<_>) =
            outputs.into_iter().partition(|it| listed.insert(it.graph));
        let shown = SHOWN.max(outputs.len());
        outputs.extend(others);
        for output in outputs.iter().take(shown) {
            writeln!(
                f,
                "    {}{}: {}",
                output.name.escape_debug(),
                output.of_signature(),
                output.worst_part
            )?;
        }
        if let Some(next) = outputs.get(shown) {
            let least = decibels(next.worst_part.sqnr_db);
            writeln!(
                f,
                "    and {} more outputs: {least} or better",
                outputs.len() - shown
            )?;
        }
        match &self.failure {
            Some(failure) => writeln!(f, "    {}", failure.escape_debug()),
            None => Ok(()),
        }
    }
}
