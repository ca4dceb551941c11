//! Moves operators from integers to float where LiteRT then runs the model faster.
//!
//! XNNPACK has HARD_SWISH, PRELU, SOFTMAX and many others only in float, and nothing in int16.
//! LiteRT's own integer kernels for those take 10 to 50 times as long. But a value that is used in
//! both forms costs a QUANTIZE or DEQUANTIZE, so the choices depend on each other. The cheapest
//! set of them is a minimum cut, with the [`costs`] as its capacities.
//!
//! No node ever goes from float to integers here, so nothing that was done for accuracy is undone.

use std::collections::{HashMap, HashSet};

use tflc_ir::contract::{Site, xnnpack};
use tflc_ir::min_cut::{Budget, Choices, Cost};
use tflc_ir::op::{Binary, Unary};
use tflc_ir::{Graph, GraphId, Module, Node, NodeId, Op, ValueId};

use crate::apply::Crossings;
use crate::boundary::{Entrance, ModuleValue};
use crate::plan::{Plan, Reason, Scheme};
use crate::roles::{
    all_values, is_boundary, is_entry, is_real, is_weighted, reads_only_shape, real_inputs,
    results, users, weight_operands,
};
use crate::{IntType, costs};

/// A graph stays as it is planned unless a call of the model gains this many nanoseconds.
const MIN_GAIN: f64 = 10_000.0;
/// A node stays in integers unless it gains this share of the graph's time.
const MIN_GAIN_SHARE: f64 = 0.0005;
/// A node with a larger constant stays in integers, because float would make the file grow.
const MAX_FLOAT_CONSTANT: usize = 4096;
/// This keeps the time linear in the size of the graph.
const STEPS_PER_NODE: usize = 20_000;

impl Plan {
    /// This plan, with float for the operators that are faster so.
    pub(crate) fn with_fastest_types(&self, module: &Module) -> Self {
        let mut faster = self.clone();
        if !self.kernels.weighs_latency() {
            return faster;
        }
        let crossings = Crossings::new(self, module);
        let loop_bodies = loop_bodies(module);
        for id in module.graph_ids() {
            let problem = Problem::new(self, module, id, &crossings);
            let mut min_gain = MIN_GAIN;
            if loop_bodies.contains(&id) {
                min_gain /= costs::TYPICAL_ITERATIONS;
            }
            for node in problem.solve(min_gain) {
                faster[id][node].scheme = Scheme::Float;
                faster[id][node].reason = Some(Reason::FasterInFloat);
            }
        }
        faster
    }
}

fn loop_bodies(module: &Module) -> HashSet<GraphId> {
    let mut bodies = HashSet::new();
    for node in module.graphs.iter().flat_map(Graph::nodes) {
        if let Op::While { body, .. } = node.op {
            bodies.insert(body);
        }
    }
    bodies
}

/// An integer node that may become float, and its time either way.
struct Movable {
    node: NodeId,
    in_integers: f64,
    in_float: f64,
    /// In float between two 8-bit neighbours, it would be one lookup table with its conversions,
    /// and that is faster than its integer kernel. `in_integers` is then the time of the table.
    becomes_table: bool,
    /// What the table gains.
    gain_of_table: f64,
}

/// A charge for converting a value, which is due unless all who share the value agree on its form.
struct Conversion {
    time: f64,
    /// The positions of the movable nodes that write or read the value in one integer type.
    movable: Vec<usize>,
    /// Whether the value is needed in that type, whatever they do.
    is_needed_as_integers: bool,
    /// Whether it is needed in float or in another type, whatever they do.
    is_needed_otherwise: bool,
}

/// Who writes or reads a value, and in which type. `None` stands for float.
struct Party {
    int: Option<IntType>,
    movable: Option<usize>,
}

struct Problem<'a> {
    plan: &'a Plan,
    id: GraphId,
    graph: &'a Graph,
    is_entry: bool,
    crossings: &'a Crossings,
    movable: Vec<Movable>,
    positions: HashMap<NodeId, usize>,
}

impl<'a> Problem<'a> {
    fn new(plan: &'a Plan, module: &'a Module, id: GraphId, crossings: &'a Crossings) -> Self {
        let graph = module.graph(id);
        let mut problem = Self {
            plan,
            id,
            graph,
            is_entry: is_entry(module, id),
            crossings,
            movable: Vec::new(),
            positions: HashMap::new(),
        };
        let margin = MIN_GAIN_SHARE * costs::of_graph(graph, &plan[id], plan.kernels);
        for node in graph.nodes() {
            if problem.may_move(node) {
                problem.positions.insert(node.id, problem.movable.len());
                problem.movable.push(problem.weigh(node, margin));
            }
        }
        problem
    }

    fn may_move(&self, node: &Node) -> bool {
        let graph = self.graph;
        let plan = &self.plan[self.id];
        let has_large_constant = real_inputs(graph, node)
            .filter_map(|value| graph.constant(value))
            .any(|constant| constant.len() > MAX_FLOAT_CONSTANT);
        // Both sides of a comparison have to be rounded alike.
        let results_are_free = results(node).all(|value| {
            let is_compared = users(graph, value).any(|user| matches!(user.op, Op::Compare(_)));
            let is_fixed = plan[value].pinned || plan[value].is_cache;
            is_real(graph, value) && !is_fixed && !is_compared
        });
        plan[node.id].scheme.int().is_some()
            && !plan[node.id].locked
            && computes_alike_in_float(&node.op)
            && weight_operands(graph, node).is_empty()
            && !has_large_constant
            && results_are_free
    }

    fn weigh(&self, node: &Node, margin: f64) -> Movable {
        let graph = self.graph;
        let site = Site { graph, node };
        let scheme = self.plan[self.id][node.id].scheme;
        let in_integers = costs::of_node(site, scheme, self.plan.kernels);
        let mut movable = Movable {
            node: node.id,
            in_integers,
            in_float: costs::of_node(site, Scheme::Float, self.plan.kernels) + margin,
            becomes_table: false,
            gain_of_table: 0.0,
        };
        if let Some(int @ (IntType::Int8 | IntType::Uint8)) = scheme.int()
            && xnnpack::refusal_in_type(site, int.dtype()).is_some()
            && xnnpack::joins_lookup_table(site)
        {
            let as_table = costs::of_lookup_table(site) + margin;
            movable.becomes_table = as_table < in_integers;
            movable.in_integers = in_integers.min(as_table);
            movable.gain_of_table = in_integers - movable.in_integers;
        }
        movable
    }

    /// The nodes that should become float.
    fn solve(&self, min_gain: f64) -> Vec<NodeId> {
        let conversions = self.conversions();
        let mut choices = Choices::new(self.movable.len());
        for (position, node) in self.movable.iter().enumerate() {
            let gain = node.in_integers - node.in_float;
            choices.charge_if_any_stays(&[position], gain as Cost);
            choices.charge_if_any_changes(&[position], -gain as Cost);
        }
        // If neither form is needed anyway, one of these two charges is always due, and both are
        // due where the nodes disagree.
        for conversion in &conversions {
            if !conversion.is_needed_as_integers {
                choices.charge_if_any_stays(&conversion.movable, conversion.time as Cost);
            }
            if !conversion.is_needed_otherwise {
                choices.charge_if_any_changes(&conversion.movable, conversion.time as Cost);
            }
        }
        let mut budget = Budget::new(STEPS_PER_NODE.saturating_mul(self.graph.node_slots()));
        let unchanged = vec![false; self.movable.len()];
        let changes = choices.cheapest(&mut budget).unwrap_or(unchanged.clone());

        let mut gain = self.time(&conversions, &unchanged) - self.time(&conversions, &changes);
        let mut nodes = Vec::new();
        for (node, changes) in self.movable.iter().zip(changes) {
            if changes || node.becomes_table {
                gain += node.gain_of_table;
                nodes.push(node.node);
            }
        }
        if gain < min_gain {
            nodes.clear();
        }
        nodes
    }

    /// The time of the movable nodes and their conversions, if these of them change to float.
    fn time(&self, conversions: &[Conversion], changes: &[bool]) -> f64 {
        let mut total = 0.0;
        for (node, &changes) in self.movable.iter().zip(changes) {
            total += if changes {
                node.in_float
            } else {
                node.in_integers
            };
        }
        for conversion in conversions {
            let any_stays = conversion.movable.iter().any(|&node| !changes[node]);
            let any_changes = conversion.movable.iter().any(|&node| changes[node]);
            if (conversion.is_needed_as_integers || any_stays)
                && (conversion.is_needed_otherwise || any_changes)
            {
                total += conversion.time;
            }
        }
        total
    }

    fn conversions(&self) -> Vec<Conversion> {
        let graph = self.graph;
        let mut conversions = Vec::new();
        for value in all_values(graph) {
            if !is_real(graph, value) || graph.constant(value).is_some() {
                continue;
            }
            let parties = self.parties(value);
            for int in [IntType::Int8, IntType::Uint8, IntType::Int16] {
                let (alike, others): (Vec<&Party>, Vec<&Party>) =
                    parties.iter().partition(|party| party.int == Some(int));
                let movable: Vec<usize> = alike.iter().filter_map(|party| party.movable).collect();
                if !movable.is_empty() {
                    conversions.push(Conversion {
                        time: costs::of_conversion(graph, value, int),
                        is_needed_as_integers: movable.len() < alike.len(),
                        is_needed_otherwise: !others.is_empty(),
                        movable,
                    });
                }
            }
        }
        conversions
    }

    fn parties(&self, value: ValueId) -> Vec<Party> {
        let graph = self.graph;
        let mut parties = vec![self.writer(value)];
        for at in graph.uses(value) {
            let reader = graph.node(at.node);
            if is_boundary(&reader.op) {
                parties.push(self.entering(Entrance::Operand {
                    node: at.node,
                    operand: at.operand,
                }));
            } else if !reads_only_shape(&reader.op) {
                parties.push(self.party(reader));
            }
        }
        if graph.is_output(value) && self.is_entry {
            parties.push(Party::fixed(self.plan.output_type.int()));
        } else if graph.is_output(value) {
            let index = graph.outputs().iter().position(|port| port.value == value);
            parties.extend(index.map(|index| self.entering(Entrance::Output(index))));
        }
        parties
    }

    fn writer(&self, value: ValueId) -> Party {
        match self.graph.producer(value) {
            Some(producer) if !is_boundary(&producer.op) => self.party(producer),
            None if self.is_entry => Party::fixed(self.plan.input_type.int()),
            _ => {
                let at = ModuleValue::new(self.id, value);
                Party::fixed(self.crossings.leaving.get(&at).map(|params| params.int))
            }
        }
    }

    fn entering(&self, entrance: Entrance) -> Party {
        let params = self.crossings.entering.get(&(self.id, entrance));
        Party::fixed(params.map(|params| params.int))
    }

    fn party(&self, node: &Node) -> Party {
        Party {
            int: self.plan[self.id][node.id].scheme.int(),
            movable: self.positions.get(&node.id).copied(),
        }
    }
}

impl Party {
    fn fixed(int: Option<IntType>) -> Self {
        Self { int, movable: None }
    }
}

/// Whether float only takes rounding errors away from an operator.
///
/// Rounding can bring an operand to a pole, or below zero. The integer kernels then saturate, where
/// the float ones would give infinities and NaN.
fn computes_alike_in_float(op: &Op) -> bool {
    let has_pole = matches!(
        op,
        Op::Unary(Unary::Log | Unary::Sqrt | Unary::Rsqrt)
            | Op::Binary(Binary::Div | Binary::Pow, _)
    );
    !has_pole && !is_weighted(op) && !is_boundary(op) && !matches!(op, Op::FakeQuant(_))
}
