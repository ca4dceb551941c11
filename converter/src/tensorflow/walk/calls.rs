//! Inlines calls of the functions in a graph's library.

use std::rc::Rc;

use tflc_schema::tensorflow::NodeDef;

use super::custom::{CustomKind, DETECTION};
use super::{Failure, Frame, Result, Site, Step, Value, Walker, hints};
use crate::tensorflow::graph::Function;

/// The function that a node calls, if its operator is a call.
pub(super) fn callee_name<'m>(site: &Site<'m>) -> Result<Option<&'m str>> {
    match site.op() {
        "PartitionedCall" | "StatefulPartitionedCall" | "BatchFunction" => {
            Ok(Some(site.function("f")?))
        }
        _ => Ok(None),
    }
}

impl<'m> Walker<'m> {
    pub(super) fn translate_call(
        &mut self,
        frame: &mut Frame<'m>,
        node: usize,
        site: &Site<'m>,
        callee: &str,
    ) -> Result<Step<'m>> {
        let function = self.function(callee, site.operands.len())?;
        // The Object Detection API exports its post-processing as a function that returns zeros,
        // and marks it with the custom operator that it stands for.
        if let Some(implemented) = &function.implements
            && implemented.op == DETECTION
        {
            frame.finish(node, self.translate_stand_in(site, implemented)?);
            return Ok(Step::Done);
        }
        let callee_frame = Frame::for_call(&function, &site.name, site.operands.clone());
        Ok(Step::Call(Box::new(callee_frame)))
    }

    fn translate_stand_in(&mut self, call: &Site, implemented: &NodeDef) -> Result<Vec<Value>> {
        let site = Site::new(implemented, call.name.clone(), call.operands.clone());
        match CustomKind::for_node(implemented, self.options) {
            Some(kind) => self.emit_custom(&site, kind, 0),
            None => Err(Failure::unsupported(
                format!("stands for the custom operator {DETECTION}"),
                hints::for_unknown_operator(&site),
            )),
        }
    }

    /// Looks up a function, and checks that it takes this many arguments.
    pub(super) fn function(&mut self, name: &str, arguments: usize) -> Result<Rc<Function<'m>>> {
        let function = self.library.get(name)?;
        if function.arity != arguments {
            let cause = format!(
                "`{name}` takes {} arguments, not {arguments}",
                function.arity
            );
            return Err(Failure::invalid(cause));
        }
        Ok(function)
    }

    /// Translates a branch, a loop condition or a loop body into the current graph.
    pub(super) fn inline(
        &mut self,
        site: &Site,
        function: &Function<'m>,
        arguments: Vec<Value>,
    ) -> Result<Vec<Value>> {
        Ok(self.evaluate(Frame::for_call(function, &site.name, arguments))?)
    }
}
