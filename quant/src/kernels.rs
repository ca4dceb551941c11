//! Picks the scheme nearest to a wanted one for which the target has a kernel.
//!
//! Which kernels exist is stated in [`tflc_ir::contract`]. This module holds only the order of the
//! fallbacks: first other formats of the weights, then another type of activations, then float.

use crate::expansions;
use crate::roles::{is_boundary, is_lookup, is_weighted, weight_operands};
use crate::scheme::{Reason, Scheme};
use crate::weights::{Grouping, WeightFormat};
use crate::{IntType, Recipe};
use tflc_ir::contract::integer_kernels::weights_have_type_of_data;
use tflc_ir::contract::{
    self, ExceededLimit, LimitKind, Platform, Severity, Site, StoredWeights, Target, Typing,
};
use tflc_ir::{DType, Graph, Node, Op};

/// The kernels that a model may use.
#[derive(Debug, Clone, Copy)]
pub struct Kernels {
    pub platform: Platform,
    integer_only: bool,
    follows_source: bool,
}

impl Kernels {
    pub fn new(recipe: &Recipe) -> Self {
        Self {
            platform: Platform {
                target: recipe.target,
                runtime_version: recipe.runtime_version,
            },
            integer_only: recipe.integer_only,
            follows_source: recipe.follows_source,
        }
    }

    /// Whether an operator may compute in float merely to keep accuracy.
    pub fn allows_float(self) -> bool {
        !self.integer_only && self.platform.target != Target::EthosU
    }

    /// Whether an operator may compute in float merely because that is faster.
    pub(crate) fn weighs_latency(self) -> bool {
        self.allows_float() && self.platform.target == Target::Litert && !self.follows_source
    }

    /// The scheme nearest to `wanted` in which the node runs on the target.
    pub fn nearest_scheme(self, graph: &Graph, node: &Node, wanted: Scheme) -> Scheme {
        if is_pointless(graph, node, wanted) {
            return Scheme::Float;
        }
        let site = Site { graph, node };
        for arithmetic in self.fallback_arithmetics(node, wanted) {
            for scheme in fallback_formats(arithmetic) {
                if self.runs(site, scheme) {
                    return scheme;
                }
            }
        }
        Scheme::Float
    }

    /// Why a node got the scheme `found` in place of `wanted`, if the difference is worth telling.
    pub(crate) fn reason_for_fallback(
        self,
        graph: &Graph,
        node: &Node,
        wanted: Scheme,
        found: Scheme,
    ) -> Option<Reason> {
        if is_pointless(graph, node, wanted) {
            return None;
        }
        // A lookup gives the same values whether it dequantizes its rows or the whole table.
        let is_float_lookup = is_lookup(&node.op) && wanted.int().is_none();
        let same_arithmetic = is_float_lookup
            || found.with_weights(WeightFormat::INT8) == wanted.with_weights(WeightFormat::INT8);
        let same_bits = weight_bits(found) == weight_bits(wanted) || !has_weights(graph, node);
        if same_arithmetic && same_bits {
            return None;
        }
        let site = Site { graph, node };
        match wanted.int().and_then(|int| self.exceeded_limit(site, int)) {
            Some(limit) => Some(limit.kind.into()),
            None => Some(Reason::NoKernel),
        }
    }

    /// The kinds of arithmetic to try, best first.
    fn fallback_arithmetics(self, node: &Node, wanted: Scheme) -> Vec<Scheme> {
        let Some(format) = wanted.weights() else {
            return vec![wanted];
        };
        let weight_only = Scheme::WeightOnly(format);
        let int8 = Scheme::Integer(IntType::Int8, format);
        let int16 = Scheme::Integer(IntType::Int16, format);
        match wanted.int() {
            // The GPU delegate dequantizes a layer's own weights, but few that DEQUANTIZE supplies.
            None if self.platform.target == Target::Gpu => vec![Scheme::Dynamic(format)],
            None if is_lookup(&node.op) => vec![Scheme::Dynamic(format), weight_only],
            None => vec![wanted, weight_only],
            // Whoever asks for 16 bits loses less by float than by 8 bits.
            Some(IntType::Int16) if self.allows_float() && !is_weighted(&node.op) => {
                vec![wanted, weight_only]
            }
            Some(IntType::Int16 | IntType::Uint8) => vec![wanted, int8, weight_only],
            Some(IntType::Int8) => vec![wanted, int16, weight_only],
        }
    }

    fn runs(self, site: Site, scheme: Scheme) -> bool {
        let Site { graph, node } = site;
        if self.platform.target == Target::Gpu && !stays_on_gpu(&node.op, scheme) {
            return false;
        }
        match scheme {
            Scheme::Float => true,
            Scheme::Fp16 => contract::has_plain_kernel(&Op::Dequantize, DType::F16, self.platform),
            Scheme::WeightOnly(format) => {
                let granularity = format.grouping.into();
                has_weights(graph, node)
                    && contract::can_dequantize(format.dtype(), granularity, self.platform)
            }
            Scheme::Dynamic(format) => self.runs_dynamic_range(site, format),
            Scheme::Integer(int, format) if is_weighted(&node.op) => {
                self.runs_integer_layer(site, int, format)
            }
            Scheme::Integer(int, _) => {
                self.runs_directly(graph, node, int) || self.runs_expanded(site, int)
            }
        }
    }

    /// Whether a node computes in this type as it is, without being expanded.
    pub(crate) fn runs_directly(self, graph: &Graph, node: &Node, int: IntType) -> bool {
        let site = Site { graph, node };
        match &node.op {
            Op::FakeQuant(params) => params.scales.len() == 1,
            Op::Cast(_) => !self.allows_float() && self.casts_integers(site),
            op if is_boundary(op) || is_weighted(op) => true,
            op => {
                !contract::integer_kernels::quantized_kernel_is_wrong(op)
                    && contract::runs_quantized(site, int.dtype(), self.platform)
                    && self.is_within_limits(site, int)
            }
        }
    }

    /// Whether the target has a kernel for every step of the node's expansion.
    fn runs_expanded(self, site: Site, int: IntType) -> bool {
        // A float resize is faster and more exact than its ten integer steps.
        if matches!(site.node.op, Op::ResizeBilinear(_)) && self.allows_float() {
            return false;
        }
        // Most steps broadcast a constant.
        if !contract::release_broadcasts_at_rank(site.rank(), self.platform) {
            return false;
        }
        let Some(steps) = expansions::steps(site.graph, site.node, int) else {
            return false;
        };
        steps
            .iter()
            .all(|step| contract::has_quantized_kernel(&step.op, int.dtype(), self.platform))
    }

    fn exceeded_limit(self, site: Site, int: IntType) -> Option<ExceededLimit> {
        contract::exceeded_limit(site, int.dtype(), self.platform.target)
    }

    /// Whether the node is within the sizes that its integer kernel handles.
    fn is_within_limits(self, site: Site, int: IntType) -> bool {
        let Some(limit) = self.exceeded_limit(site, int) else {
            return true;
        };
        // A small or uncertain error is accepted only if neither float nor an expansion avoids it.
        let is_mild = limit.severity == Severity::Warning && limit.kind != LimitKind::SoftmaxAborts;
        is_mild && !self.allows_float() && !self.runs_expanded(site, int)
    }

    fn casts_integers(self, site: Site) -> bool {
        let from = site.graph.dtype(site.node.inputs[0]);
        let is_integer = matches!(
            from,
            DType::I8 | DType::U8 | DType::I16 | DType::I32 | DType::I64
        );
        is_integer && contract::has_plain_kernel(&site.node.op, from, self.platform)
    }

    fn runs_dynamic_range(self, site: Site, format: WeightFormat) -> bool {
        let Some(&weights) = weight_operands(site.graph, site.node).first() else {
            return false;
        };
        let stored = StoredWeights {
            dtype: format.dtype(),
            granularity: format.grouping.into(),
            shape: weights.tensor(site.graph, site.node).shape(),
        };
        contract::runs_dynamic_range(site, stored, self.platform)
    }

    fn runs_integer_layer(self, site: Site, int: IntType, format: WeightFormat) -> bool {
        let is_constant = has_weights(site.graph, site.node);
        let weights = if weights_have_type_of_data(&site.node.op, int.dtype(), is_constant) {
            int.dtype()
        } else {
            format.dtype()
        };
        // Weights that another node computes are activations, which have 8 bits and one scale.
        if format.bits == 4 && (weights != DType::I4 || !is_constant) {
            return false;
        }
        if format.grouping == Grouping::Channel && !is_constant {
            return false;
        }
        let typing = Typing {
            data: int.dtype(),
            quantized: true,
            weights,
            granularity: format.grouping.into(),
        };
        contract::runs_integer_layer(site, typing, self.platform)
    }
}

/// Whether the GPU delegate still takes an operator once it is quantized.
fn stays_on_gpu(op: &Op, scheme: Scheme) -> bool {
    match scheme {
        Scheme::Float => true,
        Scheme::Fp16 => contract::gpu::takes_float16_constants(op),
        Scheme::WeightOnly(_) => false,
        Scheme::Dynamic(format) => {
            contract::gpu::takes_weights(op, format.dtype(), format.grouping.into())
        }
        Scheme::Integer(int, format) => {
            let weights = match int {
                IntType::Uint8 => DType::U8,
                _ => format.dtype(),
            };
            contract::gpu::takes_quantized(op, int.dtype())
                && (!is_weighted(op)
                    || contract::gpu::takes_weights(op, weights, format.grouping.into()))
        }
    }
}

fn has_weights(graph: &Graph, node: &Node) -> bool {
    !weight_operands(graph, node).is_empty()
}

/// Whether the scheme quantizes only weights, and the node has none.
fn is_pointless(graph: &Graph, node: &Node, scheme: Scheme) -> bool {
    matches!(scheme, Scheme::WeightOnly(_) | Scheme::Dynamic(_)) && !has_weights(graph, node)
}

fn weight_bits(scheme: Scheme) -> Option<u8> {
    scheme.weights().map(|format| format.bits)
}

/// A scheme with its own format of weights, and then with ever more widely supported ones.
fn fallback_formats(scheme: Scheme) -> Vec<Scheme> {
    let Some(wanted) = scheme.weights() else {
        return vec![scheme];
    };
    let grouping = match wanted.grouping {
        Grouping::Tensor => Grouping::Tensor,
        Grouping::Channel | Grouping::Block(_) => Grouping::Channel,
    };
    let formats = [
        wanted,
        WeightFormat { grouping, ..wanted },
        WeightFormat { grouping, bits: 8 },
        WeightFormat::INT8_PER_TENSOR,
        WeightFormat::INT8,
    ];
    formats.map(|format| scheme.with_weights(format)).to_vec()
}
