//! Applies a plan: a float module and its plan go in, and the quantized module comes out.
//!
//! Nothing here weighs accuracy. Once the plan has its [fastest types](crate::fastest_types), the
//! work has three stages:
//!
//! 1. Still in float, nodes without a suitable integer kernel are expanded into ones that have one.
//! 2. [`propagate`] turns the plan's ranges into the quantization parameters of every value.
//! 3. The [`Rewriter`] changes the types, quantizes the constants, and inserts a QUANTIZE or
//!    DEQUANTIZE wherever an operand's parameters differ from those of its value.

mod cast;
mod channels;
mod convert;
pub(crate) mod dither;
mod expand;
mod float_layers;
mod guards;
mod integer_layers;
mod log_softmax;
mod lookup;
mod lstm;
mod min_scales;
mod propagate;
mod weights;

use crate::plan::{GraphPlan, Plan, Scheme};
use crate::roles::{
    all_values, data_operands, is_boundary, is_entry, is_weighted, reads_only_shape, real_operands,
    scheduled,
};
use crate::{Affine, Result};
pub(crate) use propagate::Crossings;
use propagate::GraphParams;
use std::collections::HashMap;
use tflc_ir::op::Scales;
use tflc_ir::{Graph, Module, Node, Op, ValueId};

impl Plan {
    /// Quantizes a copy of the module that the plan was made for.
    ///
    /// Nodes and values keep their ids, apart from fake quantization, which is removed.
    pub fn apply(&self, module: &Module) -> Result<Module> {
        let mut plan = self.with_fastest_types(module);
        let mut module = module.clone();
        for (graph, graph_plan) in module.graphs.iter_mut().zip(&mut plan.graphs) {
            channels::rescale(graph, graph_plan)?;
            dither::layers(graph, graph_plan)?;
            log_softmax::extend_range(graph, graph_plan, self.kernels)?;
            expand::unsupported_nodes(graph, graph_plan, self.kernels)?;
            weights::fill_in_scales(graph, graph_plan)?;
        }
        let all_params = propagate::assign(&plan, &module);
        for (id, params) in module.graph_ids().zip(all_params) {
            let float = module.graph(id).clone();
            let rewriter = Rewriter {
                is_entry: is_entry(&module, id),
                float: &float,
                graph: module.graph_mut(id),
                plan: &plan[id],
                allows_float: self.kernels.allows_float(),
                converted: HashMap::new(),
                stored_weights: HashMap::new(),
            };
            rewriter.run(&params)?;
        }
        Ok(module)
    }
}

/// Rewrites one graph in place, node by node in the order of execution.
///
/// Its methods take nodes of the `float` graph, whose operands are still the original ones.
struct Rewriter<'a> {
    /// The graph as it was, to which the plan refers.
    float: &'a Graph,
    graph: &'a mut Graph,
    plan: &'a GraphPlan,
    is_entry: bool,
    allows_float: bool,
    /// Each value is converted to each form once, however many nodes read it.
    converted: HashMap<(ValueId, convert::Form), ValueId>,
    stored_weights: HashMap<weights::SharingKey, ValueId>,
}

impl Rewriter<'_> {
    fn run(mut self, params: &GraphParams) -> Result<()> {
        let float = self.float;
        for value in all_values(float) {
            if let Some(params) = params.values[value] {
                self.graph.set_type(value, params.ty(float.shape(value)));
            }
        }
        for node in scheduled(float) {
            if !reads_only_shape(&node.op) {
                self.convert_operands(node, &params.operands[node.id.index()])?;
                self.rewrite(node)?;
            }
        }
        self.convert_outputs(&params.outputs)?;
        self.graph.prune();
        Ok(())
    }

    fn convert_operands(&mut self, node: &Node, wanted: &[Option<Affine>]) -> Result<()> {
        let operands: Vec<_> = match self.plan[node.id].scheme {
            // An integer layer quantizes its own weights and bias.
            Scheme::Integer(..) => data_operands(self.float, node).collect(),
            _ => real_operands(self.float, node).collect(),
        };
        for (operand, _) in operands {
            let value = self.current_operand(node, operand);
            let converted = self.convert(value, wanted[operand])?;
            self.graph.set_input(node.id, operand, converted);
        }
        Ok(())
    }

    /// Does what a node needs beyond operands of the right type.
    fn rewrite(&mut self, node: &Node) -> Result<()> {
        if is_boundary(&node.op) {
            return Ok(());
        }
        match self.plan[node.id].scheme {
            Scheme::Float => Ok(()),
            Scheme::Fp16 => self.store_constants_as_float16(node),
            Scheme::WeightOnly(format) => self.weight_only_layer(node, format),
            Scheme::Dynamic(format) => self.dynamic_range_layer(node, format),
            Scheme::Integer(..) if !is_weighted(&node.op) => self.guard(node),
            Scheme::Integer(_, format) => match (&node.op, node.op.facts().scales) {
                (Op::Lstm(options), _) => self.integer_lstm(node, options),
                (_, Scales::Weighted { data, bias, .. }) => {
                    self.integer_layer(node, format, data, bias)
                }
                // Both operands of a BATCH_MATMUL are data.
                _ => Ok(()),
            },
        }
    }

    /// A node's operand as it is now, after any earlier rewrite has replaced it.
    fn current_operand(&self, node: &Node, operand: usize) -> ValueId {
        self.graph.node(node.id).inputs[operand]
    }

    fn operand_params(&self, node: &Node, operand: usize) -> Affine {
        self.params(self.current_operand(node, operand))
    }

    fn params(&self, value: ValueId) -> Affine {
        Affine::of(self.graph.ty(value)).expect("the data of an integer node has been quantized")
    }

    /// Sets an operand that the node may have left out.
    fn set_optional_operand(&mut self, node: &Node, operand: usize, value: ValueId) {
        let mut inputs = self.graph.node(node.id).inputs.clone();
        inputs.resize(inputs.len().max(operand + 1), ValueId::ABSENT);
        inputs[operand] = value;
        self.graph.set_inputs(node.id, &inputs);
    }
}
