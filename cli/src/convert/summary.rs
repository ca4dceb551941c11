//! What a conversion made, in a few lines.

use std::fmt;

use serde::Serialize;
use tflc_converter::Declined;
use tflc_ir::{DType, Graph, Module, Port};

use crate::text;

/// What a conversion made. It prints as the command line's summary, and serializes as its `--json`.
#[derive(Debug, Serialize)]
pub struct ConversionSummary {
    pub(crate) operators: usize,
    signatures: Vec<Interface>,
    quantization: tflc_quant::Summary,
    /// Only with `explain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    explanations: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
struct Interface {
    key: String,
    inputs: Vec<End>,
    outputs: Vec<End>,
}

#[derive(Debug, Serialize)]
struct End {
    name: String,
    #[serde(rename = "type")]
    dtype: DType,
    /// Open sizes are null, as is the whole of an open rank.
    shape: Option<Vec<Option<usize>>>,
    scale: Option<f32>,
    zero_point: Option<i32>,
}

impl ConversionSummary {
    pub(super) fn new(module: &Module, quantization: tflc_quant::Summary, declined: Option<Vec<Declined>>) -> Self {
        let interface = |signature: &tflc_ir::Signature| {
            let graph = module.graph(signature.graph);
            let ends = |ports: &[Port]| ports.iter().map(|port| End::new(graph, port)).collect();
            Interface { key: signature.key.clone(), inputs: ends(graph.inputs()), outputs: ends(graph.outputs()) }
        };
        let fusion = |Declined { node, reason }| format!("`{}` is not fused: {reason}", node.name());
        let explanations = declined.map(|all| all.into_iter().map(fusion).chain(quantization.explanations()).collect());
        Self {
            operators: module.graphs.iter().map(|graph| graph.nodes().count()).sum(),
            signatures: module.signatures.iter().map(interface).collect(),
            quantization,
            explanations,
        }
    }
}

impl End {
    fn new(graph: &Graph, port: &Port) -> Self {
        let ty = graph.ty(port.value);
        let (scale, zero_point) = ty.per_tensor().unzip();
        let shape = ty.shape.dims().map(|dims| dims.iter().map(|dim| dim.known()).collect());
        Self { name: port.name.clone(), dtype: ty.dtype, shape, scale, zero_point }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", text::escape(&self.name), self.dtype, text::open_shape(self.shape.as_deref()))?;
        match self.scale.zip(self.zero_point) {
            Some((scale, zero_point)) => write!(f, ", scale {scale}, zero point {zero_point}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for ConversionSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        for Interface { key, inputs, outputs } in &self.signatures {
            if self.signatures.len() > 1 {
                writeln!(f, "signature {}", text::escape(key))?;
            }
            for (role, ends) in [("input", inputs), ("output", outputs)] {
                ends.iter().take(SHOWN).try_for_each(|end| writeln!(f, "  {role:<6} {end}"))?;
                if ends.len() > SHOWN {
                    writeln!(f, "  and {} more", ends.len() - SHOWN)?;
                }
            }
        }
        self.quantization.to_string().lines().try_for_each(|line| writeln!(f, "{line}"))?;
        match self.explanations.as_deref() {
            None => Ok(()),
            Some([]) => writeln!(f, "no fusion or integer kernel was declined"),
            Some(reasons) => reasons.iter().try_for_each(|reason| writeln!(f, "{}", text::escape(reason))),
        }
    }
}
