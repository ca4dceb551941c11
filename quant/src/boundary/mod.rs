//! The places where real values pass between graphs or through variables.
//!
//! The runtimes copy bytes there, so all values at one boundary need the same type, scale and zero
//! point. For a loop variable, those are the operand and result of the WHILE, the inputs of its
//! condition and body, and the output of its body.

mod find;

use crate::roles::{computed_operands, real_results, users};
use std::collections::{HashMap, HashSet};
use tflc_ir::{GraphId, Module, Node, NodeId, Op, ValueId};

/// A value of any of a module's graphs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ModuleValue {
    pub graph: GraphId,
    pub value: ValueId,
}

impl ModuleValue {
    pub(crate) fn new(graph: GraphId, value: ValueId) -> Self {
        Self { graph, value }
    }

    pub(crate) fn producer(self, module: &Module) -> Option<&Node> {
        module.graph(self.graph).producer(self.value)
    }
}

/// A node of any of a module's graphs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ModuleNode {
    pub graph: GraphId,
    pub node: NodeId,
}

impl ModuleNode {
    pub(crate) fn new(graph: GraphId, node: NodeId) -> Self {
        Self { graph, node }
    }

    pub(crate) fn get(self, module: &Module) -> &Node {
        module.graph(self.graph).node(self.node)
    }
}

/// Where in its graph a value enters a boundary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Entrance {
    Operand {
        node: NodeId,
        operand: usize,
    },
    /// The graph's output at this position.
    Output(usize),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Entering {
    pub at: ModuleValue,
    pub entrance: Entrance,
}

/// One loop variable, one operand or result of a branch, or one resource variable.
#[derive(Debug, Default)]
pub(crate) struct Boundary {
    /// Operands of control flow and of assignments, and outputs of nested graphs.
    pub entering: Vec<Entering>,
    /// Results of control flow and of reads, and inputs of nested graphs.
    pub leaving: Vec<ModuleValue>,
    /// The control-flow and variable nodes that it belongs to.
    pub owners: Vec<ModuleNode>,
    /// Not all of its sides are known, so its type must not change.
    pub opaque: bool,
}

impl Boundary {
    pub(crate) fn entering_values(&self) -> impl Iterator<Item = ModuleValue> + '_ {
        self.entering.iter().map(|entering| entering.at)
    }
}

/// All boundaries of a module, with searches that follow real values across them.
pub(crate) struct Boundaries<'a> {
    module: &'a Module,
    all: Vec<Boundary>,
    /// The index of the boundary that a value comes out of.
    left: HashMap<ModuleValue, usize>,
    /// The indices of the boundaries that a value goes into.
    entered: HashMap<ModuleValue, Vec<usize>>,
}

impl<'a> Boundaries<'a> {
    pub(crate) fn find(module: &'a Module) -> Self {
        let all = find::boundaries(module);
        let mut left = HashMap::new();
        let mut entered: HashMap<ModuleValue, Vec<usize>> = HashMap::new();
        for (index, boundary) in all.iter().enumerate() {
            for &at in &boundary.leaving {
                left.insert(at, index);
            }
            for at in boundary.entering_values() {
                entered.entry(at).or_default().push(index);
            }
        }
        Self {
            module,
            all,
            left,
            entered,
        }
    }

    pub(crate) fn all(&self) -> &[Boundary] {
        &self.all
    }

    /// The boundary that a value comes out of, if any.
    pub(crate) fn left_by(&self, at: ModuleValue) -> Option<&Boundary> {
        Some(&self.all[*self.left.get(&at)?])
    }

    /// The `ends`, and all that reaches them through boundaries and the operators that `passes`.
    pub(crate) fn upstream(
        &self,
        ends: impl IntoIterator<Item = ModuleValue>,
        passes: fn(&Op) -> bool,
    ) -> HashSet<ModuleValue> {
        let mut pending: Vec<ModuleValue> = ends.into_iter().collect();
        let mut found = HashSet::new();
        while let Some(at) = pending.pop() {
            if !found.insert(at) {
                continue;
            }
            if let Some(boundary) = self.left_by(at) {
                pending.extend(boundary.entering_values());
            } else if let Some(producer) = at.producer(self.module)
                && passes(&producer.op)
            {
                let operands = computed_operands(self.module.graph(at.graph), producer);
                pending.extend(operands.map(|value| ModuleValue::new(at.graph, value)));
            }
        }
        found
    }

    /// The `starts`, and all that they reach through boundaries and the operators that `passes`.
    pub(crate) fn downstream(
        &self,
        starts: impl IntoIterator<Item = ModuleValue>,
        passes: fn(&Op) -> bool,
    ) -> HashSet<ModuleValue> {
        let mut pending: Vec<ModuleValue> = starts.into_iter().collect();
        let mut found = HashSet::new();
        // Passing each boundary and each node only once keeps the search linear.
        let mut passed_boundaries = HashSet::new();
        let mut passed_nodes = HashSet::new();
        while let Some(at) = pending.pop() {
            if !found.insert(at) {
                continue;
            }
            for &index in self.entered.get(&at).into_iter().flatten() {
                if passed_boundaries.insert(index) {
                    pending.extend(&self.all[index].leaving);
                }
            }
            let graph = self.module.graph(at.graph);
            for user in users(graph, at.value) {
                if passes(&user.op) && passed_nodes.insert((at.graph, user.id)) {
                    let results = real_results(graph, user);
                    pending.extend(results.map(|value| ModuleValue::new(at.graph, value)));
                }
            }
        }
        found
    }
}
