//! Translates the operations of a program into a [`ModuleBuilder`], in their order.
//!
//! Calls are inlined. An operation that fails poisons its results, and blocks the conversion only
//! if an output depends on them.

mod control;
mod item;
mod operators;

use std::collections::HashMap;

pub use item::{Item, Named};
use tflc_ir::Origin;
use tflc_ir::limits::MAX_INLINED_NODES;

use super::names::{full_name, prefix_inside};
use super::ops;
use super::program::{Operation, Program, Region, ValueIndex};
use crate::builder::blockers::{Failure, Result};
use crate::builder::module::{FailedNode, FrontEnd, ModuleBuilder};
use crate::frontend::ImportError;

/// How deep calls, branches and loops may nest together. It also ends a recursion.
const MAX_NESTING: usize = 100;

/// The items of the values that a region can read.
type Environment = HashMap<ValueIndex, Item>;

pub struct Walker<'m> {
    module: &'m mut ModuleBuilder,
    program: &'m Program,
    pub named: Named,
    /// Counts a function's operations and their operands at each call, and is held to a limit.
    visited: &'m mut usize,
    nesting: usize,
}

/// One occurrence of an operation in the inlined program.
struct Site<'s> {
    operation: &'s Operation,
    /// What the calls around the operation put before its name.
    prefix: &'s str,
    name: String,
    operands: Vec<Item>,
    environment: &'s Environment,
}

impl FrontEnd for Walker<'_> {
    fn module(&mut self) -> &mut ModuleBuilder {
        self.module
    }
}

impl<'m> Walker<'m> {
    pub fn new(
        module: &'m mut ModuleBuilder,
        program: &'m Program,
        visited: &'m mut usize,
    ) -> Self {
        Self {
            module,
            program,
            named: Named::default(),
            visited,
            nesting: 0,
        }
    }

    /// Translates the body of a function, given an item for each of its arguments.
    pub fn run(
        &mut self,
        body: &Region,
        prefix: &str,
        arguments: Vec<Item>,
    ) -> Result<Vec<Item>, ImportError> {
        self.run_in(Environment::new(), body, prefix, arguments)
    }

    fn run_in(
        &mut self,
        mut environment: Environment,
        region: &Region,
        prefix: &str,
        arguments: Vec<Item>,
    ) -> Result<Vec<Item>, ImportError> {
        if self.nesting == MAX_NESTING {
            return Err(ImportError::invalid(format!(
                "calls, conditionals and loops nest deeper than the limit of {MAX_NESTING}"
            )));
        }
        self.count_visits(environment.len() + arguments.len() + region.results.len())?;
        let parameters = region.arguments.iter().map(|argument| argument.value);
        environment.extend(parameters.zip(arguments));

        let origin = self.builder().origin.clone();
        self.nesting += 1;
        for operation in &region.operations {
            let results = self.visit(operation, prefix, &environment)?;
            environment.extend(operation.results.clone().zip(results));
        }
        self.nesting -= 1;
        self.builder().origin = origin;
        Ok(look_up(&environment, &region.results))
    }

    fn count_visits(&mut self, count: usize) -> Result<(), ImportError> {
        *self.visited += count.max(1);
        let built = self.builder().graph.node_slots();
        if built.max(*self.visited) > MAX_INLINED_NODES {
            return Err(ImportError::too_many_nodes());
        }
        Ok(())
    }

    /// Returns one item for each result of the operation.
    fn visit(
        &mut self,
        operation: &Operation,
        prefix: &str,
        environment: &Environment,
    ) -> Result<Vec<Item>, ImportError> {
        self.count_visits(operation.operands.len().max(operation.results.len()))?;
        let site = Site {
            operation,
            prefix,
            name: full_name(prefix, operation),
            operands: look_up(environment, &operation.operands),
            environment,
        };
        self.builder().origin = Origin::new(&*site.name);
        let mut results = match self.translate(&site) {
            Ok(results) if results.len() == operation.results.len() => results,
            Ok(_) => self.fail(
                &site,
                Failure::invalid("it has the wrong number of results"),
            )?,
            Err(failure) => self.fail(&site, failure)?,
        };

        if self.named.is_watching && !self.module.is_nested() {
            for (index, result) in results.iter_mut().enumerate() {
                let name = match index {
                    0 => site.name.clone(),
                    _ => format!("{}:{index}", site.name),
                };
                let value = operation.results.start + index;
                *result = self.named.visit(name, value, result.clone());
            }
        }
        Ok(results)
    }

    fn translate(&mut self, site: &Site) -> Result<Vec<Item>> {
        match &*site.operation.kind {
            "call" => self.inline(site),
            // A composite's function defines it, so that serves where no lowering does.
            "composite" => self.lower(site).or_else(|_| self.inline(site)),
            "if" => self.translate_if(site),
            "case" => self.translate_case(site),
            "while" => self.translate_while(site),
            "constant" => Ok(vec![self.constant(site)?]),
            "tuple" | "get_tuple_element" => Ok(vec![operators::tuple(site)?]),
            "create_token" | "after_all" => Ok(vec![Item::Token]),
            _ if ops::is_identity(site.operation) => Ok(site.operands.clone()),
            _ => self.lower(site),
        }
    }

    fn inline(&mut self, site: &Site) -> Result<Vec<Item>> {
        let program = self.program;
        let callee = site.operation.callee();
        let Some(function) = callee.and_then(|name| program.functions.get(name)) else {
            return Err(Failure::invalid("the function that it calls is missing"));
        };
        if function.body.arguments.len() != site.operands.len() {
            return Err(Failure::invalid("it has the wrong number of arguments"));
        }
        let prefix = prefix_inside(site.prefix, site.operation);
        Ok(self.run(&function.body, &prefix, site.operands.clone())?)
    }

    /// Records why an operation failed, and returns the poisons that stand for its results.
    fn fail(&mut self, site: &Site, failure: Failure) -> Result<Vec<Item>, ImportError> {
        let operation = site.operation;
        let operands: Vec<_> = site.operands.iter().map(Item::to_value).collect();
        let is_refused = matches!(failure, Failure::Refused(_));
        let node = FailedNode {
            name: &site.name,
            op: &operation.title(),
            operands: &operands,
            help_if_unknown: Some(ops::help_for_unknown(operation).to_owned()),
        };
        let poison = self.module.record_failure(node, failure)?;
        // An assertion has no result that would carry the poison to an output.
        if is_refused && operation.results.is_empty() {
            self.module.blockers.raise(poison);
        }
        Ok(vec![Item::Poison(poison); operation.results.len()])
    }
}

/// The reader has checked that each value is defined before it is read.
fn look_up(environment: &Environment, values: &[ValueIndex]) -> Vec<Item> {
    let items = values.iter().map(|value| environment.get(value));
    items
        .map(|item| item.cloned().unwrap_or(Item::Token))
        .collect()
}
