//! TensorFlow 1's conditionals and loops, which are made of Switch, Merge, Enter and Exit nodes.
//!
//! The walk meets such a region at its end, in a Merge or an Exit. [`Regions`] tells which nodes
//! belong to it, and its parts are then walked in frames of their own.
//!
//! [`Regions`]: crate::tensorflow::graph::Regions

use crate::builder::control::{self, Branches, LoopArgument, LoopGraphs};
use crate::tensorflow::graph::{Body, Choice, Edge, Input, Loop, MergeKind};
use crate::tensorflow::walk::{Failure, Frame, FrontEnd, Result, Site, Step, Value, Walker};

/// The nodes that carry a loop's variables into it, around it and out of it.
fn loop_skeleton(body: &Body, region: &Loop) -> Vec<usize> {
    let mut nodes = Vec::new();
    for variable in &region.variables {
        nodes.push(variable.merge);
        nodes.extend(body.operands(variable.merge).map(|edge| edge.node));
    }
    for exit in &region.exits {
        nodes.push(exit.node);
        for switch in body.operands(exit.node) {
            nodes.push(switch.node);
            nodes.extend(body.operands(switch.node).map(|edge| edge.node));
        }
    }
    nodes
}

impl<'m> Walker<'m> {
    /// Translates the region that ends in `node`, which is a Merge or an Exit.
    pub(in crate::tensorflow::walk) fn translate_region(
        &mut self,
        frame: &mut Frame<'m>,
        node: usize,
        site: &Site,
    ) -> Result<Step<'m>> {
        self.check_attributes(site.node, &site.name)?;
        if frame.body.plain_op(node) == "Exit"
            && let Some(region) = frame.regions.loop_of(&frame.body, node)
        {
            return self.translate_loop(frame, &region, site);
        }
        match frame.regions.merge_kind(node) {
            Some(MergeKind::Forward(operand)) => Ok(self.forward(frame, node, operand)),
            Some(MergeKind::Choice(choice)) => self.translate_conditional(frame, choice, site),
            Some(MergeKind::LoopVariable(_)) => Err(Failure::unsupported(
                "has a value for each iteration of a loop",
                "name an output that follows the loop",
            )),
            None => Err(Failure::unsupported(
                "is not part of a conditional or loop as tf.cond and tf.while_loop build them",
                "cut the graph before or after it, with --input-node or --output-node",
            )),
        }
    }

    /// Gives a Merge the value of one operand. Its second output is that operand's position.
    fn forward(&mut self, frame: &mut Frame<'m>, merge: usize, operand: Edge) -> Step<'m> {
        if !frame.is_ready(Input::Data(operand)) {
            return Step::Wait(vec![Input::Data(operand)]);
        }
        let value = self.value(frame, operand);
        let position = frame.body.operands(merge).position(|edge| edge == operand);
        let position = self.builder().int(position.unwrap_or(0) as i32);
        frame.finish(merge, vec![value, position.into()]);
        Step::Done
    }

    fn translate_conditional(
        &mut self,
        frame: &mut Frame<'m>,
        choice: Choice,
        site: &Site,
    ) -> Result<Step<'m>> {
        if !frame.is_ready(Input::Data(choice.predicate)) {
            return Ok(Step::Wait(vec![Input::Data(choice.predicate)]));
        }
        let mut condition = self.value(frame, choice.predicate);
        if let Value::Tensor(predicate) = condition {
            let builder = self.builder();
            // Deciding now spares evaluating what only the other branch captures.
            match control::constant_predicate(builder, predicate) {
                Some(true) => return Ok(self.forward(frame, choice.merge, choice.if_true)),
                Some(false) => return Ok(self.forward(frame, choice.merge, choice.if_false)),
                None => {}
            }
            builder.rank(predicate, "condition")?;
            condition = builder.reshape(predicate, &[])?.into();
        }

        let region = frame.regions.conditional(&frame.body, choice.merge);
        if !frame.are_ready(&region.captures) {
            return Ok(Step::Wait(region.captures));
        }
        let merges: Vec<_> = region.choices.iter().map(|choice| choice.merge).collect();
        self.check_unvisited(frame, &merges)?;
        let arguments = self.input_values(frame, &region.captures);
        let then_results: Vec<_> = region.choices.iter().map(|choice| choice.if_true).collect();
        let else_results: Vec<_> = region
            .choices
            .iter()
            .map(|choice| choice.if_false)
            .collect();
        let branches = Branches {
            then: &|walker: &mut Self, values| {
                walker.walk_region(frame, &region.captures, values, &then_results)
            },
            otherwise: &|walker: &mut Self, values| {
                walker.walk_region(frame, &region.captures, values, &else_results)
            },
        };
        let results = control::conditional(self, &condition, &arguments, branches);
        self.finish_together(frame, site, &merges, results)
    }

    fn translate_loop(
        &mut self,
        frame: &mut Frame<'m>,
        region: &Loop,
        site: &Site,
    ) -> Result<Step<'m>> {
        // The loop's arguments are its variables and then its captures. Inside the loop, a
        // variable is the output of its Merge.
        let mut outside = Vec::new();
        let mut inside = Vec::new();
        let mut next_values = Vec::new();
        for variable in &region.variables {
            outside.push(Input::Data(variable.initial));
            inside.push(Input::Data(Edge::first_of(variable.merge)));
            next_values.push(variable.next);
        }
        outside.extend(&region.captures);
        inside.extend(&region.captures);
        if !frame.are_ready(&outside) {
            return Ok(Step::Wait(outside));
        }

        self.check_unvisited(frame, &loop_skeleton(&frame.body, region))?;

        let variable_count = region.variables.len();
        let mut arguments = Vec::new();
        for (position, value) in self.input_values(frame, &outside).into_iter().enumerate() {
            let may_change = position < variable_count;
            arguments.push(LoopArgument { value, may_change });
        }
        let graphs = LoopGraphs {
            condition: &|walker: &mut Self, values| {
                walker.walk_region(frame, &inside, values, &[region.condition])
            },
            body: &|walker: &mut Self, values: Vec<Value>| {
                let captured = values[variable_count..].to_vec();
                let mut results = walker.walk_region(frame, &inside, values, &next_values)?;
                results.extend(captured);
                Ok(results)
            },
        };
        let exit_values = control::while_loop(self, arguments, graphs).map(|results| {
            region
                .exits
                .iter()
                .map(|exit| results[exit.variable].clone())
                .collect()
        });
        let exits: Vec<_> = region.exits.iter().map(|exit| exit.node).collect();
        self.finish_together(frame, site, &exits, exit_values)
    }

    /// Checks the attributes of nodes that shape a region, but that the walk does not visit.
    fn check_unvisited(&mut self, frame: &Frame<'m>, nodes: &[usize]) -> Result<()> {
        for &node in nodes {
            if let Some(definition) = frame.body.nodes.get(node) {
                self.check_attributes(definition, &frame.node_name(node))?;
            }
        }
        Ok(())
    }

    /// The values of ready inputs. A control input has a token as its value.
    fn input_values(&mut self, frame: &Frame<'m>, inputs: &[Input]) -> Vec<Value> {
        let mut values = Vec::new();
        for input in inputs {
            values.push(match *input {
                Input::Data(edge) => self.value(frame, edge),
                Input::Control(_) => Value::Token,
            });
        }
        values
    }

    /// Translates the nodes between `inputs`, which have the given `values`, and `results`.
    fn walk_region(
        &mut self,
        outer: &Frame<'m>,
        inputs: &[Input],
        values: Vec<Value>,
        results: &[Edge],
    ) -> Result<Vec<Value>> {
        let mut frame = outer.for_region(results.iter().copied().map(Input::Data).collect());
        for (&input, value) in inputs.iter().zip(values) {
            frame.bind(input, value);
        }
        let results = self.evaluate(frame)?;
        // A reference to a variable cannot leave a nested graph, but the variable's value can.
        self.snapshots(&results)
    }

    /// Gives each of `nodes` its one result, or lets all of them fail with one blocker.
    fn finish_together(
        &mut self,
        frame: &mut Frame<'m>,
        site: &Site,
        nodes: &[usize],
        results: Result<Vec<Value>>,
    ) -> Result<Step<'m>> {
        match results {
            Ok(results) => {
                for (&node, result) in nodes.iter().zip(results) {
                    frame.finish(node, vec![result]);
                }
            }
            Err(failure) => {
                let poison = self.record_failure(site, failure)?;
                for &node in nodes {
                    frame.fail(node, poison);
                }
            }
        }
        Ok(Step::Done)
    }
}
