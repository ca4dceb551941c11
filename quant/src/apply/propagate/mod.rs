//! Turns the plan's ranges into a scale and zero point for every integer value and operand.
//!
//! An operator such as CONCATENATION needs the same parameters on its operands and its result, so
//! it joins their values into one [`Class`]. That propagates a scale forward and backward at once.
//! Where a join would break a demand of either side, the operand's parameters differ from the
//! value's, and the rewriter puts a QUANTIZE between them.

mod classes;
mod crossings;
mod operands;

use super::min_scales;
use crate::boundary::{Entrance, ModuleValue};
use crate::plan::{GraphPlan, Plan};
use crate::roles::{
    all_values, data_operands, is_boundary, is_entry, is_real, real_results, scheduled,
    shares_scale,
};
use crate::value_map::ValueMap;
use crate::{Affine, IntType, Range};
use classes::{Class, ClassId, Classes, MAX_COARSENING};
pub(crate) use crossings::Crossings;
use tflc_ir::contract::Target;
use tflc_ir::op::Scales;
use tflc_ir::{Graph, GraphId, Module, Node, Op, ValueId};

/// The quantization parameters of one graph. `None` stands for float.
pub(super) struct GraphParams {
    /// How each value is stored.
    pub values: ValueMap<Option<Affine>>,
    /// How each node reads each of its operands.
    pub operands: Vec<Vec<Option<Affine>>>,
    /// How each output leaves the graph.
    pub outputs: Vec<Option<Affine>>,
}

pub(super) fn assign(plan: &Plan, module: &Module) -> Vec<GraphParams> {
    let crossings = Crossings::new(plan, module);
    let mut all = Vec::new();
    for id in module.graph_ids() {
        let graph = module.graph(id);
        let is_entry = is_entry(module, id);
        let mut propagation = Propagation {
            id,
            graph,
            plan: &plan[id],
            is_entry,
            runs_in_xnnpack: plan.kernels.platform.target == Target::Litert,
            input_type: None,
            output_type: None,
            crossings: &crossings,
            classes: Classes::default(),
            class_of: ValueMap::new(graph, None),
        };
        // Only the graphs that an app calls have an interface type.
        if is_entry {
            propagation.input_type = plan.input_type.int();
            propagation.output_type = plan.output_type.int();
        }
        propagation.form_classes();
        all.push(propagation.read_params());
    }
    all
}

struct Propagation<'a> {
    id: GraphId,
    graph: &'a Graph,
    plan: &'a GraphPlan,
    is_entry: bool,
    runs_in_xnnpack: bool,
    /// The integer type that the user wants for the graph's real inputs, if any.
    input_type: Option<IntType>,
    output_type: Option<IntType>,
    crossings: &'a Crossings,
    classes: Classes,
    /// The class of each value that is stored as integers.
    class_of: ValueMap<Option<ClassId>>,
}

impl Propagation<'_> {
    fn form_classes(&mut self) {
        let graph = self.graph;
        for port in graph.inputs() {
            if !is_real(graph, port.value) {
                continue;
            }
            match self.input_type {
                Some(int) => {
                    let class = self.own_class(port.value, self.inner_type(port.value, int));
                    self.start_class(port.value, class);
                }
                None => self.leave_boundary(port.value),
            }
        }
        for node in scheduled(graph) {
            if is_boundary(&node.op) {
                self.visit_boundary(node);
            } else if let Some(int) = self.plan[node.id].scheme.int() {
                self.visit_integer_node(node, int);
            }
        }
        for (index, port) in graph.outputs().iter().enumerate() {
            self.enter_boundary(port.value, Entrance::Output(index));
        }
    }

    /// Reads the parameters off the classes, once these are final.
    fn read_params(&mut self) -> GraphParams {
        let graph = self.graph;
        let mut params = GraphParams {
            values: ValueMap::new(graph, None),
            operands: vec![Vec::new(); graph.node_slots()],
            outputs: Vec::new(),
        };
        for value in all_values(graph) {
            params.values[value] = self.stored(value);
        }
        for node in graph.nodes() {
            params.operands[node.id.index()] = self.params_of_operands(node);
        }
        for index in 0..graph.outputs().len() {
            params.outputs.push(self.params_of_output(index));
        }
        if let Some(int) = self.input_type {
            for port in graph.inputs() {
                params.values[port.value] = self.stored(port.value).map(|own| own.in_type(int));
            }
        }
        params
    }

    /// The type of an input's class. int8 and uint8 convert exactly, so the class can have the one
    /// that the consumers compute in, and share their scale.
    fn inner_type(&self, input: ValueId, outer: IntType) -> IntType {
        if outer == IntType::Int16 {
            return outer;
        }
        for int in [IntType::Int8, IntType::Uint8] {
            let mut uses = self.graph.uses(input).iter();
            if uses.any(|at| self.plan[at.node].scheme.int() == Some(int)) {
                return int;
            }
        }
        outer
    }

    fn visit_boundary(&mut self, node: &Node) {
        for (operand, value) in node.operands() {
            let node = node.id;
            self.enter_boundary(value, Entrance::Operand { node, operand });
        }
        for &result in &node.outputs {
            self.leave_boundary(result);
        }
    }

    fn visit_integer_node(&mut self, node: &Node, int: IntType) {
        let Some(result) = real_results(self.graph, node).next() else {
            return;
        };
        let mut shared: Vec<usize> = data_operands(self.graph, node).map(|(at, _)| at).collect();
        shared.retain(|&operand| shares_scale(&node.op, operand));
        if shared.is_empty() {
            let class = self.computed_class(node, int, result);
            self.start_class(result, class);
            return;
        }
        let class = self.shared_class(node, int, result, &shared);
        for value in real_results(self.graph, node) {
            self.add_to_class(value, class);
        }
    }

    /// The class that a value would have if nothing else made demands on it.
    fn own_class(&self, value: ValueId, int: IntType) -> Class {
        let plan = &self.plan[value];
        Class {
            pinned: plan.pinned.then(|| plan.params(int)),
            ..Class::new(int, plan.range)
        }
    }

    /// The class of a result whose kernel rescales it.
    fn computed_class(&mut self, node: &Node, int: IntType, result: ValueId) -> Class {
        if let Scales::FixedRange { min, max } = node.op.facts().scales {
            return Class::pinned(Affine::fixed(int, Range::new(min, max)));
        }
        let operands = self.params_of_operands(node);
        let mut class = self.own_class(result, int);
        class.min_scale = min_scales::of_result(self.graph, node, &self.plan[node.id], &operands);
        // Even a scale from QAT gives way where the kernel would fail.
        class.pinned = class.pinned.filter(|it| it.scale >= class.min_scale);
        class
    }

    /// The class of the results of a node whose `shared` operands must have the results' scale.
    fn shared_class(
        &mut self,
        node: &Node,
        int: IntType,
        result: ValueId,
        shared: &[usize],
    ) -> ClassId {
        let mut class = self.own_class(result, int);
        class.min_scale = min_scales::of_clamp(&node.op);
        // Plain data movement keeps its operand's parameters.
        if let [only] = *shared
            && node.op.only_selects()
            && class.pinned.is_none()
            && class.min_scale == 0.0
            && let Some(inherited) = self.class_to_inherit(node.inputs[only], int)
        {
            return inherited;
        }
        if class.pinned.is_none() {
            class.range = shared
                .iter()
                .map(|&operand| self.plan.effective_range(node, operand))
                .fold(Range::EMPTY, Range::hull);
        }
        let id = self.classes.add(class);
        let max_scale = class.params().scale * MAX_COARSENING;
        for &operand in shared {
            if let Some(other) = self.class_of[node.inputs[operand]] {
                self.classes.try_join(id, other, max_scale);
            }
        }
        id
    }

    fn class_to_inherit(&mut self, source: ValueId, int: IntType) -> Option<ClassId> {
        if let Some(id) = self.class_of[source]
            && self.classes.get(id).int == int
        {
            return Some(id);
        }
        // A source of another type still passes on the parameters that QAT or a rule gave it.
        if self.plan[source].pinned {
            return Some(self.classes.add(self.own_class(source, int)));
        }
        None
    }

    fn start_class(&mut self, value: ValueId, class: Class) {
        let id = self.classes.add(class);
        self.add_to_class(value, id);
    }

    /// Makes a value a member of a class, and records what its consumers demand of that class.
    fn add_to_class(&mut self, value: ValueId, id: ClassId) {
        let graph = self.graph;
        let mut uses = graph.uses(value).iter();
        let is_weights = uses.any(|at| self.wants_symmetric(graph.node(at.node), at.operand));
        let is_only_passed_on = self.is_only_passed_on(value);

        let class = self.classes.get(id);
        if is_weights && class.int == IntType::Int8 {
            class.symmetric = true;
        }
        if !is_only_passed_on {
            class.max_scale = class.max_scale.min(class.params().scale * MAX_COARSENING);
        }
        self.class_of[value] = Some(id);
    }

    /// Whether an int8 operand is best read with a zero point of 0. Weights have to be, and XNNPACK
    /// leaves any other second factor of a matrix product to a kernel that is many times slower.
    fn wants_symmetric(&self, node: &Node, operand: usize) -> bool {
        let is_second_factor = matches!(node.op, Op::BatchMatMul { .. })
            && operand == 1
            && self.plan[node.id].scheme.int() == Some(IntType::Int8);
        min_scales::is_weights(&node.op, operand) || (is_second_factor && self.runs_in_xnnpack)
    }

    /// Whether a value only goes on into a shared scale, so that it gets that scale in any case.
    fn is_only_passed_on(&self, value: ValueId) -> bool {
        let is_output = self.graph.is_output(value);
        match self.graph.uses(value) {
            [] => !is_output || !self.is_entry,
            [at] => {
                let op = &self.graph.node(at.node).op;
                !is_output && (shares_scale(op, at.operand) || is_boundary(op))
            }
            _ => false,
        }
    }

    fn leave_boundary(&mut self, value: ValueId) {
        let at = ModuleValue::new(self.id, value);
        if let Some(&params) = self.crossings.leaving.get(&at) {
            self.start_class(value, Class::pinned(params));
        }
    }

    fn enter_boundary(&mut self, value: ValueId, entrance: Entrance) {
        if let Some(class) = self.class_of[value]
            && let Some(params) = self.params_at(entrance)
        {
            let boundary = self.classes.add(Class::pinned(params));
            self.classes.try_join(boundary, class, f32::INFINITY);
        }
    }

    fn params_at(&self, entrance: Entrance) -> Option<Affine> {
        self.crossings.entering.get(&(self.id, entrance)).copied()
    }

    /// The parameters with which a value is stored, as its class stands now.
    fn stored(&mut self, value: ValueId) -> Option<Affine> {
        let class = self.class_of[value]?;
        Some(self.classes.get(class).params())
    }
}
