//! What a conversion made, as text and as JSON.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tflc_converter::Declined;
use tflc_ir::Module;
use tflc_ir::tflite::MicroArena;

use crate::arena::ArenaReport;
use crate::metadata::MetadataSummary;
use crate::signature::SignatureSummary;
use crate::text;

/// The text lists at most this many inputs, and as many outputs, of each signature.
const SHOWN_TENSORS: usize = 12;

/// What a conversion made. It prints as the command line's summary, and serializes as its `--json`.
#[derive(Debug, Serialize)]
pub struct ConversionSummary {
    operators: usize,
    signatures: Vec<SignatureSummary>,
    quantization: tflc_quant::Summary,
    /// These two are present only for TFLite Micro.
    #[serde(skip_serializing_if = "Option::is_none")]
    arena_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arena: Option<ArenaReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<MetadataSummary>,
    /// Present only with the `explain` option.
    #[serde(skip_serializing_if = "Option::is_none")]
    explanations: Option<Vec<String>>,
    /// Present only with the `timings` option.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timings: Vec<Timing>,
}

#[derive(Debug, Serialize)]
struct Timing {
    phase: &'static str,
    seconds: f64,
}

impl Timing {
    fn new(phase: &'static str, time: Duration) -> Self {
        Self {
            phase,
            seconds: time.as_secs_f64(),
        }
    }
}

impl ConversionSummary {
    /// `declined_fusions` is `None` unless explanations were asked for.
    pub(super) fn new(
        module: &Module,
        quantization: tflc_quant::Summary,
        declined_fusions: Option<Vec<Declined>>,
    ) -> Self {
        let graphs = module.graphs.iter();
        Self {
            operators: graphs.map(|graph| graph.nodes().count()).sum(),
            signatures: SignatureSummary::all_of(module),
            explanations: declined_fusions.map(|declined| explain(declined, &quantization)),
            quantization,
            arena_bytes: None,
            arena: None,
            metadata: MetadataSummary::of(module),
            timings: Vec::new(),
        }
    }

    pub(super) fn set_arena(&mut self, arena: ArenaReport) {
        self.arena_bytes = Some(arena.0.reference.bytes);
        self.arena = Some(arena);
    }

    pub(super) fn arena(&self) -> Option<&MicroArena> {
        self.arena.as_ref().map(|report| &*report.0)
    }

    pub(super) fn add_timing(&mut self, phase: &'static str, time: Duration) {
        self.timings.push(Timing::new(phase, time));
    }
}

fn explain(declined_fusions: Vec<Declined>, quantization: &tflc_quant::Summary) -> Vec<String> {
    let mut explanations = Vec::new();
    for Declined { node, reason } in declined_fusions {
        explanations.push(format!("`{}` is not fused: {reason}", node.name()));
    }
    explanations.extend(quantization.explanations());
    explanations
}

impl fmt::Display for ConversionSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for signature in &self.signatures {
            if self.signatures.len() > 1 {
                writeln!(f, "signature {}", text::escape(&signature.key))?;
            }
            signature.write_tensors(f, SHOWN_TENSORS)?;
        }
        if let Some(metadata) = &self.metadata {
            metadata.fmt(f)?;
        }
        for line in self.quantization.to_string().lines() {
            writeln!(f, "{line}")?;
        }
        if let Some(arena) = &self.arena {
            arena.fmt(f)?;
        }
        if let Some(explanations) = &self.explanations {
            if explanations.is_empty() {
                writeln!(f, "no fusion or integer kernel was declined")?;
            }
            for explanation in explanations {
                writeln!(f, "{}", text::escape(explanation))?;
            }
        }
        for Timing { phase, seconds } in &self.timings {
            writeln!(f, "{phase:>9} {seconds:8.3} s")?;
        }
        Ok(())
    }
}

/// A conversion's summary, with the files that the model goes to.
#[derive(Debug, Serialize)]
pub struct WrittenModel {
    /// The first of `files`.
    pub(super) output: String,
    pub(super) files: Vec<String>,
    pub(super) size_bytes: u64,
    #[serde(flatten)]
    pub(super) summary: ConversionSummary,
}

impl WrittenModel {
    /// Whether the options or the recipe asked for explanations or timings.
    pub fn has_diagnostics(&self) -> bool {
        self.summary.explanations.is_some() || !self.summary.timings.is_empty()
    }

    /// Adds the times that only the caller knows, if timings were asked for.
    pub fn add_caller_timings(&mut self, opening_files: Duration, total: Duration) {
        let timings = &mut self.summary.timings;
        if !timings.is_empty() {
            timings.insert(0, Timing::new("read", opening_files));
            timings.push(Timing::new("total", total));
        }
    }
}

impl fmt::Display for WrittenModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = self.files.join(", ");
        let output = text::escape(&files);
        let size = text::size(self.size_bytes);
        let operators = text::count(self.summary.operators, "operator");
        writeln!(f, "wrote {output}: {size}, {operators}")?;
        write!(f, "{}", self.summary)
    }
}
