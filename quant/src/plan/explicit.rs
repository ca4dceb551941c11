//! Reads each node's scheme off an explicitly quantized model, such as ONNX's QDQ form.
//!
//! Such a model marks every tensor that it quantizes. What lies between two marks computes in
//! integers. The rest stays float: its author may have left it so on purpose, and without
//! calibration its ranges would be guesses.

use super::{Scheme, Weights};
use crate::Range;
use crate::prepare::QatParams;
use crate::roles::{
    computed_operands, data_inputs, is_weighted, reads_only_shape, real_results, scheduled, users,
    weight_operands,
};
use crate::value_map::ValueMap;
use crate::weights::{Grouping, WeightFormat};
use tflc_ir::op::{FakeQuantParams, Purpose};
use tflc_ir::{Graph, GraphId, Node, Op, Tensor};

pub(super) struct SourceSchemes<'a> {
    id: GraphId,
    graph: &'a Graph,
    qat: &'a QatParams,
    /// The values on their way to a FakeQuant and to nothing else, whose scale they can take.
    has_scale: ValueMap<bool>,
    /// The range of each result that is computed in integers. It is unbounded if not yet known.
    quantized: ValueMap<Option<Range>>,
}

impl<'a> SourceSchemes<'a> {
    pub(super) fn of(id: GraphId, graph: &'a Graph, qat: &'a QatParams) -> Self {
        let mut source = Self {
            id,
            graph,
            qat,
            has_scale: ValueMap::new(graph, false),
            quantized: ValueMap::new(graph, None),
        };
        let order = scheduled(graph);
        for node in order.iter().rev() {
            for result in real_results(graph, node) {
                source.has_scale[result] = !graph.is_output(result)
                    && users(graph, result).all(|user| source.gives_scale_to_operands(user));
            }
        }
        for node in order {
            if source.computes_in_integers(node) {
                let range = source.range_of_results(node);
                let results = real_results(graph, node);
                source.quantized.set_all(results, Some(range));
            }
        }
        source
    }

    pub(super) fn scheme(&self, node: &Node) -> Scheme {
        if self.computes_in_integers(node) {
            return Scheme::INT8;
        }
        let Some((weights, params)) = self.quantized_weights(node) else {
            return Scheme::Float;
        };
        if params.purpose != Purpose::DynamicRange {
            return Scheme::WeightOnly(WeightFormat::INT8);
        }
        match params.block_size {
            Some(size) if int4_blocks(weights, params).is_some() => Scheme::Dynamic(WeightFormat {
                bits: 4,
                grouping: Grouping::Block(size),
            }),
            _ => Scheme::Dynamic(WeightFormat::INT8),
        }
    }

    /// Whether the node's weights are in blocks that no kernel takes.
    pub(super) fn loses_blocks(&self, node: &Node) -> bool {
        let has_blocks = self
            .quantized_weights(node)
            .is_some_and(|(_, params)| params.block_size.is_some());
        has_blocks && self.scheme(node).weights() == Some(WeightFormat::INT8)
    }

    fn gives_scale_to_operands(&self, node: &Node) -> bool {
        if matches!(node.op, Op::FakeQuant(_)) || reads_only_shape(&node.op) {
            return true;
        }
        keeps_levels(&node.op) && self.results_have_scales(node)
    }

    fn results_have_scales(&self, node: &Node) -> bool {
        real_results(self.graph, node).all(|result| self.has_scale[result])
    }

    fn computes_in_integers(&self, node: &Node) -> bool {
        if let Op::FakeQuant(_) = node.op {
            return true;
        }
        let operands: Vec<_> = computed_operands(self.graph, node).collect();
        let weights = self.quantized_weights(node);
        if weights.is_some_and(|(_, params)| params.purpose == Purpose::DynamicRange) {
            return false;
        }
        if operands.is_empty() {
            // This is a lookup in a table.
            return weights.is_some() && self.results_have_scales(node);
        }
        if !operands
            .iter()
            .all(|&value| self.quantized[value].is_some())
        {
            return false;
        }
        if is_weighted(&node.op) {
            return weights.is_some() || weight_operands(self.graph, node).is_empty();
        }
        self.results_have_scales(node) || self.range_of_results(node).is_bounded()
    }

    /// The range of a FakeQuant, which lasts for as long as no other numbers join its own.
    fn range_of_results(&self, node: &Node) -> Range {
        if let Op::FakeQuant(params) = &node.op {
            let (low, high) = params.bounds(0);
            return Range::new(low, high);
        }
        let operands: Vec<_> = computed_operands(self.graph, node).collect();
        let range = match operands[..] {
            [only] if keeps_levels(&node.op) => self.quantized[only].unwrap_or(Range::ALL),
            _ => return Range::ALL,
        };
        for constant in data_inputs(self.graph, node).filter_map(|it| self.graph.constant(it)) {
            if !range.contains(Range::of(&constant.values().unwrap_or_default())) {
                return Range::ALL;
            }
        }
        range
    }

    fn quantized_weights(&self, node: &Node) -> Option<(&'a Tensor, &'a FakeQuantParams)> {
        let weights = *weight_operands(self.graph, node).first()?;
        let key = (self.id, node.inputs[weights.operand]);
        let params = self.qat.constants.get(&key)?;
        Some((weights.tensor(self.graph, node), params))
    }
}

/// Whether the operator's results are exact on the scale of its operand.
fn keeps_levels(op: &Op) -> bool {
    op.only_selects() || op.as_activation().is_some()
}

/// The weights with their own scales, if each is a 4-bit integer times that of its block.
pub(super) fn int4_blocks(weights: &Tensor, params: &FakeQuantParams) -> Option<Weights> {
    let values = weights.values::<f32>().ok()?;
    let mut quantized = Vec::with_capacity(values.len());
    let mut scales = Vec::with_capacity(params.scales.len());
    for (block, &scale) in values.chunks(params.block_size?).zip(&params.scales) {
        let scale = scale.max(f32::MIN_POSITIVE);
        for value in block {
            let level = (value / scale).round();
            if !(-8.0..=7.0).contains(&level) {
                return None;
            }
            quantized.push(level as i8);
        }
        scales.push(WeightFormat::INT4_BLOCKS.storable(scale));
    }
    Some(Weights {
        scales,
        quantized: Some(quantized),
    })
}
