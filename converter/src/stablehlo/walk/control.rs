//! Translates `if`, `case` and `while`.
//!
//! Their regions read the values around them freely. A TFLite subgraph cannot, so those values are
//! passed to the builder as further arguments.

use tflc_ir::limits::MAX_CONTROL_FLOW_NESTING;
use tflc_ir::{DType, Op};

use super::{Environment, Item, Site, Walker, look_up};
use crate::builder::blockers::{Failure, Result};
use crate::builder::control::{self, Branches, LoopArgument, LoopGraphs};
use crate::builder::module::{FrontEnd, Value};
use crate::frontend::ImportError;
use crate::stablehlo::program::{Region, ValueIndex};

/// The values from outside that the regions of one operation read.
struct Captures {
    values: Vec<ValueIndex>,
    items: Vec<Item>,
}

impl Captures {
    fn of(site: &Site) -> Self {
        let regions = site.operation.regions.iter();
        let mut values: Vec<_> = regions.flat_map(|region| region.captures.clone()).collect();
        values.sort_unstable();
        values.dedup();
        let items = look_up(site.environment, &values);
        Self { values, items }
    }

    fn flattened(&self) -> Vec<Value> {
        let mut flattened = Vec::new();
        for item in &self.items {
            item.flatten_into(&mut flattened);
        }
        flattened
    }

    /// What a region sees, if `inner` stands for [`Self::flattened`] in its graph.
    fn environment(&self, inner: Vec<Value>) -> Environment {
        let mut inner = inner.into_iter();
        let items = self.items.iter().map(|item| item.rebuilt_from(&mut inner));
        self.values.iter().copied().zip(items).collect()
    }
}

impl Walker<'_> {
    pub(super) fn translate_if(&mut self, site: &Site) -> Result<Vec<Item>> {
        let [then, otherwise] = &site.operation.regions[..] else {
            return Err(Failure::invalid("it needs two branches"));
        };
        let condition = self.selector(site)?;
        self.conditional(site, &condition, then, otherwise)
    }

    pub(super) fn translate_case(&mut self, site: &Site) -> Result<Vec<Item>> {
        let branches = &site.operation.regions;
        if branches.is_empty() {
            return Err(Failure::invalid("it has no branch"));
        }
        let index = self.selector(site)?;
        // JAX writes a two-way conditional as a `case` on a boolean that is cast to an index.
        if let [otherwise, then] = &branches[..]
            && let Some(condition) = self.boolean_before_cast(&index)
        {
            return self.conditional(site, &condition, then, otherwise);
        }
        let captures = Captures::of(site);
        let results = control::switch(
            self,
            &index,
            &captures.flattened(),
            branches.len(),
            &|walker: &mut Self, case, values| {
                walker.emit_region(site, &branches[case], &captures, values)
            },
        )?;
        Ok(to_items(results))
    }

    fn selector(&mut self, site: &Site) -> Result<Value> {
        if site.operands.len() != 1 {
            return Err(Failure::invalid("it takes one operand"));
        }
        Ok(self.materialize(&site.operands)?.remove(0))
    }

    fn boolean_before_cast(&mut self, index: &Value) -> Option<Value> {
        let &Value::Tensor(index) = index else {
            return None;
        };
        let graph = &self.builder().graph;
        let cast = graph.producer(index)?;
        let is_boolean =
            matches!(cast.op, Op::Cast(_)) && graph.dtype(cast.inputs[0]) == DType::Bool;
        is_boolean.then(|| cast.inputs[0].into())
    }

    fn conditional(
        &mut self,
        site: &Site,
        condition: &Value,
        then: &Region,
        otherwise: &Region,
    ) -> Result<Vec<Item>> {
        let captures = Captures::of(site);
        let branches = Branches {
            then: &|walker: &mut Self, values| walker.emit_region(site, then, &captures, values),
            otherwise: &|walker: &mut Self, values| {
                walker.emit_region(site, otherwise, &captures, values)
            },
        };
        let results = control::conditional(self, condition, &captures.flattened(), branches)?;
        Ok(to_items(results))
    }

    pub(super) fn translate_while(&mut self, site: &Site) -> Result<Vec<Item>> {
        let [condition, body] = &site.operation.regions[..] else {
            return Err(Failure::invalid("it needs a condition and a body"));
        };
        let count = site.operands.len();
        let counts = [
            condition.arguments.len(),
            body.arguments.len(),
            body.results.len(),
        ];
        if counts != [count; 3] {
            return Err(Failure::invalid("its regions do not match its operands"));
        }
        let mut arguments = Vec::new();
        for (index, value) in self.materialize(&site.operands)?.into_iter().enumerate() {
            let may_change = body.results[index] != body.arguments[index].value;
            arguments.push(LoopArgument { value, may_change });
        }
        let captures = Captures::of(site);
        for value in captures.flattened() {
            let may_change = false;
            arguments.push(LoopArgument { value, may_change });
        }

        let graphs = LoopGraphs {
            condition: &|walker: &mut Self, values| {
                walker.emit_region(site, condition, &captures, values)
            },
            body: &|walker: &mut Self, values: Vec<Value>| {
                let captured = values[count..].to_vec();
                let results = walker.emit_region(site, body, &captures, values)?;
                Ok([results, captured].concat())
            },
        };
        let mut results = control::while_loop(self, arguments, graphs)?;
        results.truncate(count);
        Ok(to_items(results))
    }

    /// `values` holds the region's arguments, and then the captures.
    fn emit_region(
        &mut self,
        site: &Site,
        region: &Region,
        captures: &Captures,
        mut values: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if self.module.nesting() > MAX_CONTROL_FLOW_NESTING {
            return Err(ImportError::nests_too_deep().into());
        }
        let is_branch = &*site.operation.kind != "while";
        if is_branch && !region.arguments.is_empty() {
            return Err(Failure::invalid("a branch has arguments"));
        }
        let environment = captures.environment(values.split_off(region.arguments.len()));
        let results = self.run_in(environment, region, site.prefix, to_items(values))?;
        self.materialize(&results)
    }
}

fn to_items(values: Vec<Value>) -> Vec<Item> {
    values.into_iter().map(Item::from).collect()
}
