//! Builds a whole module: its signatures, nested graphs, variables and tables.
//!
//! [`Builder`] adds operators to one graph. [`ModuleBuilder`] holds the builder of the current
//! graph, and everything that outlives a graph. A front end borrows it, so one front end can call
//! another in the middle of a graph, and both emit into the same module.
//!
//! A front end uses it in this order:
//!
//! 1. It implements [`FrontEnd`], and calls [`build_signatures`].
//! 2. For each signature it adds the inputs, translates the nodes, and adds the outputs. IF and
//!    WHILE come from [`super::control`], and a node that fails goes to
//!    [`ModuleBuilder::record_failure`].
//! 3. If nothing is blocked, it calls [`super::cleanup::finish`].

mod ports;
mod signatures;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

pub use ports::InputInfo;
pub use signatures::{build_signatures, in_scratch_graph};
use tflc_ir::contract::Target;
use tflc_ir::{Graph, GraphId, ValueId};
pub use value::{StoredTensor, Value};

use super::Builder;
use super::blockers::needs::{self, Explanation, Requirement};
use super::blockers::{Blockers, Failure, Poison, Result};
use super::scope::Scope;
use super::state::{State, TableId, VariableId};
use crate::frontend::{Blocker, ImportError, ImportOptions};
use crate::refusal::Refusal;

/// Tracing a need may cross the whole graph, so tracing every one of very many failures would take
/// quadratic time.
const MAX_TRACED_NEEDS: usize = 256;

/// A translator from a source format. The closures that build nested graphs are handed it back.
pub trait FrontEnd {
    fn module(&mut self) -> &mut ModuleBuilder;

    /// Reads a value as a tensor. A format overrides this if it converts other values implicitly.
    fn tensor(&mut self, value: &Value) -> Result<ValueId> {
        match value {
            Value::Tensor(tensor) => Ok(*tensor),
            other => Err(other.mismatch("a tensor")),
        }
    }

    /// The builder of the current graph.
    fn builder(&mut self) -> &mut Builder {
        &mut self.module().scope.builder
    }
}

pub struct ModuleBuilder {
    /// The graph that operators are added to.
    pub scope: Scope,
    pub state: State,
    pub blockers: Blockers,
    /// What the user should know about the choices that were made for them.
    pub notes: BTreeSet<String>,
    /// The unfinished graphs around the current one, outermost first.
    outer_scopes: Vec<Scope>,
    /// The finished graphs, indexed by [`GraphId`].
    pub(super) graphs: Vec<Graph>,
    /// How often a loop body was built again, within the current outermost loop.
    pub(super) loop_retries: usize,
    traced_needs: usize,
    /// Whether the current graph will be thrown away.
    is_scratch: bool,
    target: Target,
    /// The size that the user chose for the inputs' dynamic first dimensions.
    batch: Option<NonZeroUsize>,
}

/// A front end that needs no state of its own can use the module builder itself.
impl FrontEnd for ModuleBuilder {
    fn module(&mut self) -> &mut ModuleBuilder {
        self
    }
}

/// A node of the source model that could not be translated.
pub struct FailedNode<'a> {
    pub name: &'a str,
    pub op: &'a str,
    pub operands: &'a [Value],
    /// The advice to give if the failure is [`Failure::UnknownOperator`].
    pub help_if_unknown: Option<String>,
}

impl ModuleBuilder {
    pub fn new(options: &ImportOptions) -> Self {
        Self {
            scope: Scope::new(""),
            state: State::default(),
            blockers: Blockers::default(),
            notes: BTreeSet::new(),
            outer_scopes: Vec::new(),
            graphs: Vec::new(),
            loop_retries: 0,
            traced_needs: 0,
            is_scratch: false,
            target: options.target,
            batch: options.batch,
        }
    }

    /// Whether the current graph is a branch, or a part of a loop.
    pub fn is_nested(&self) -> bool {
        !self.outer_scopes.is_empty()
    }

    /// How many branches and loops lie around the current graph.
    pub fn nesting(&self) -> usize {
        self.outer_scopes.len()
    }

    pub fn read_variable(&mut self, id: VariableId) -> Result<ValueId> {
        Ok(self.state.read_variable(&mut self.scope, id)?)
    }

    pub fn assign_variable(&mut self, id: VariableId, value: ValueId) -> Result<()> {
        Ok(self.state.assign_variable(&mut self.scope, id, value)?)
    }

    /// The table's value for each of `queries`, or `default` for a key that it does not have.
    pub fn look_up(&mut self, id: TableId, queries: ValueId, default: ValueId) -> Result<ValueId> {
        if !self.is_scratch {
            self.state.mark_table_used(id);
        }
        Ok(self
            .state
            .emit_lookup(&mut self.scope.builder, id, queries, default)?)
    }

    /// Records why a node failed, and returns the poison that stands in for its results.
    pub fn record_failure(
        &mut self,
        node: FailedNode,
        failure: Failure,
    ) -> Result<Poison, ImportError> {
        let mut blocker = Blocker {
            node: node.name.to_owned(),
            op: node.op.to_owned(),
            cause: None,
            help: node.help_if_unknown,
        };
        let poison = match failure {
            Failure::Fatal(error) => return Err(error),
            Failure::Poisoned(poison) => poison,
            Failure::UnknownOperator => self.blockers.add(blocker),
            Failure::Refused(refusal) => {
                let explanation = self.explain(&refusal);
                blocker.cause = Some(explanation.cause);
                blocker.help = explanation.help;
                self.blockers.add(blocker)
            }
        };
        let failed_operands = node.operands.iter().filter_map(Value::poison);
        Ok(self.blockers.join_with(poison, failed_operands))
    }

    /// Records that a write to a variable failed. It blocks only if an output needs the variable.
    pub fn record_failed_write(&mut self, id: VariableId, poison: Poison) {
        // If its reads were folded, there would be no telling whether an output depends on them.
        self.state.mark_assigned(id);
        let name = self.state.variable(id).name.clone();
        self.blockers.raise_failed_write(poison, name);
    }

    fn explain(&mut self, refusal: &Refusal) -> Explanation {
        match refusal {
            Refusal::Invalid(cause) => Explanation {
                cause: format!("is invalid: {cause}"),
                help: None,
            },
            Refusal::Unsupported { cause, help } => Explanation {
                cause: cause.clone(),
                help: help.clone(),
            },
            &Refusal::Needs { value, need, .. } => {
                self.traced_needs += 1;
                if self.traced_needs > MAX_TRACED_NEEDS {
                    return Explanation {
                        cause: refusal.to_string(),
                        help: None,
                    };
                }
                let scopes: Vec<_> = self.outer_scopes.iter().chain([&self.scope]).collect();
                needs::explain(&scopes, refusal, Requirement { value, need })
            }
        }
    }

    /// Adds a finished nested graph to the module.
    pub(super) fn add_graph(&mut self, nested: Scope) -> GraphId {
        self.graphs.push(nested.builder.graph);
        GraphId(self.graphs.len() as u32 - 1)
    }

    pub(super) fn has_effects(&self, id: GraphId) -> bool {
        self.graphs[id.index()]
            .nodes()
            .any(|node| node.op.has_effect())
    }
}

/// Makes `nested` the current graph while `build` runs, and returns it with the result.
pub(super) fn in_nested_graph<F: FrontEnd, T>(
    front_end: &mut F,
    nested: Scope,
    build: impl FnOnce(&mut F) -> Result<T>,
) -> Result<(Scope, T)> {
    let module = front_end.module();
    let outer = std::mem::replace(&mut module.scope, nested);
    module.outer_scopes.push(outer);

    let mut result = build(front_end);

    let module = front_end.module();
    // A need names a value of the nested graph, so it has to be traced before that graph is left.
    if let Err(Failure::Refused(refusal @ Refusal::Needs { .. })) = &result {
        let Explanation { cause, help } = module.explain(refusal);
        result = Err(Refusal::Unsupported { cause, help }.into());
    }
    let outer = module
        .outer_scopes
        .pop()
        .expect("the outer scope was pushed above");
    let nested = std::mem::replace(&mut module.scope, outer);
    Ok((nested, result?))
}
