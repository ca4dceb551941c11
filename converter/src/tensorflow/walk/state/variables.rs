//! The operators that declare, restore, read and assign variables, of TensorFlow 1 and 2 alike.

use std::rc::Rc;

use tflc_ir::{Bool, DType, Op, Tensor, Type, ValueId};
use tflc_schema::tensorflow::attr_value::Value as Attribute;

use super::initial_values::VariableSource;
use super::resource_name;
use crate::builder::module::StoredTensor;
use crate::builder::state::VariableId;
use crate::tensorflow::walk::{Failure, FrontEnd, Phase, Result, Site, Value, Walker};
use crate::tensorflow::{ops, proto};

impl<'m> Walker<'m> {
    pub(super) fn translate_variable_operator(&mut self, site: &Site<'m>) -> Result<Vec<Value>> {
        let result = match site.op() {
            "VarHandleOp" | "Variable" | "VariableV2" => {
                return Ok(vec![self.declare_variable(site)?]);
            }
            "RestoreV2" if self.phase.is_loading() => return self.translate_restore(site),
            "DisableCopyOnRead" => return Ok(Vec::new()),
            "VarIsInitializedOp" | "IsVariableInitialized" => {
                self.builder().constant(Tensor::scalar(Bool(1)))
            }
            "ReadVariableOp" => self.current_value(site)?,
            "VariableShape" => {
                let value = self.current_value(site)?;
                let dtype = site.dtype("out_type").unwrap_or(DType::I32);
                self.builder().op(Op::Shape(dtype), &[value])?
            }
            "ResourceGather" => {
                let value = self.current_value(site)?;
                let indices = self.tensor_operand(site, 1)?;
                // It always gathers along the first axis after the batch axes.
                let axis = self
                    .builder()
                    .int(site.int("batch_dims").unwrap_or(0) as i32);
                self.lower_as("GatherV2", site, &[value, indices, axis])?[0]
            }
            "ResourceGatherNd" => {
                let value = self.current_value(site)?;
                let indices = self.tensor_operand(site, 1)?;
                self.lower_as("GatherNd", site, &[value, indices])?[0]
            }
            op if op.contains("Apply") => return self.translate_optimizer(site),
            _ => return Ok(vec![self.translate_update(site)?]),
        };
        Ok(vec![result.into()])
    }

    fn declare_variable(&mut self, site: &Site<'m>) -> Result<Value> {
        let declared = Type::new(site.dtype("dtype")?, site.shape("shape")?);
        let name = resource_name(site);
        if let Some(known) = self.resources.by_name.get(&name) {
            return Ok(known.clone());
        }
        let id = self.module.state.declare_variable(name.clone(), declared);
        self.resources
            .variables
            .insert(id, VariableSource::new(site.node));
        self.resources.by_name.insert(name, Value::Variable(id));
        Ok(Value::Variable(id))
    }

    /// The results only name tensors of the checkpoint. None is loaded yet.
    fn translate_restore(&mut self, site: &Site) -> Result<Vec<Value>> {
        let keys = self.tensor_operand(site, 1)?;
        let slices = self.tensor_operand(site, 2)?;
        let keys = self.builder().tensor(keys, "keys")?;
        let slices = self.builder().tensor(slices, "slices")?;
        let mut results = Vec::new();
        for (key, slice) in keys.strings()?.iter().zip(slices.strings()?) {
            results.push(Value::Stored(Rc::new(StoredTensor {
                key: String::from_utf8_lossy(key).into_owned(),
                slice: String::from_utf8_lossy(slice).into_owned(),
            })));
        }
        Ok(results)
    }

    pub(in crate::tensorflow::walk) fn read_variable(&mut self, id: VariableId) -> Result<ValueId> {
        let node = self.resources.variables[&id].node;
        if let Some(Attribute::Type(code)) = proto::attribute(&node.attr, "dtype") {
            self.note_changed_precision(*code);
        }
        let initial_value = self.load_initial_value(id)?;
        if self.phase.is_loading() {
            // Loading may assign the variable between two reads, so they cannot share a constant.
            return Ok(self.builder().constant(initial_value));
        }
        self.module.read_variable(id)
    }

    /// The value of the variable in the first operand. Some freezing tools leave a constant there.
    fn current_value(&mut self, site: &Site) -> Result<ValueId> {
        self.value_of(site.operand(0)?)
    }

    fn value_of(&mut self, operand: &Value) -> Result<ValueId> {
        match operand {
            Value::Variable(id) => self.read_variable(*id),
            other => self.tensor(other),
        }
    }

    /// Translates an operator that assigns all or a part of a variable, and returns the variable.
    fn translate_update(&mut self, site: &Site) -> Result<Value> {
        // `AssignAddVariableOp` and `ResourceScatterAdd` are the resource forms of `AssignAdd`
        // and `ScatterAdd`.
        let update = site
            .op()
            .trim_start_matches("Resource")
            .trim_end_matches("VariableOp");
        if self.phase == Phase::Restore
            && update == "Assign"
            && let Some(&Value::Variable(id)) = site.operands.first()
        {
            self.set_by_restore(id, site.operand(1)?);
            return Ok(Value::Variable(id));
        }
        let new_value = self.updated_value(update, site)?;
        self.assign(site, site.operand(0)?, new_value)
    }

    /// Translates an optimizer's update of its first operands, and returns the weights' variable.
    fn translate_optimizer(&mut self, site: &Site) -> Result<Vec<Value>> {
        if ops::lookup(site.op()).is_none() {
            return Err(Failure::UnknownOperator);
        }
        let mut operands = Vec::new();
        for operand in &site.operands {
            operands.push(self.value_of(operand)?);
        }
        let new_values = self.lower_as(site.op(), site, &operands)?;
        let mut variables = Vec::new();
        for (target, new_value) in site.operands.iter().zip(new_values) {
            variables.push(self.assign(site, target, new_value)?);
        }
        variables.truncate(1);
        Ok(variables)
    }

    /// Gives the variable in `target` a new value, and returns the variable.
    fn assign(&mut self, site: &Site, target: &Value, new_value: ValueId) -> Result<Value> {
        let &Value::Variable(id) = target else {
            // A frozen variable cannot change. Reading it reports an operand of the wrong kind.
            self.tensor(target)?;
            return Ok(new_value.into());
        };
        let module = &self.module;
        let is_unchanged = module
            .state
            .is_constant_value_of(&module.scope, id, new_value);
        match self.phase {
            // Keras on JAX writes back every variable that training could update, such as a batch
            // norm's statistics. One that gets nothing but its own value stays a constant.
            Phase::Convert if is_unchanged => {}
            Phase::Convert => {
                // This comes first, because only an assigned variable may start with zeros.
                self.module.state.mark_assigned(id);
                self.load_initial_value(id)?;
                self.module.assign_variable(id, new_value)?;
            }
            // In a branch or a loop, it is not known whether the assignment runs.
            Phase::MainOp if self.module.is_nested() => self.set_by_main_op(id, site, None),
            Phase::MainOp => {
                let constant = self.builder().graph.constant(new_value).cloned();
                self.set_by_main_op(id, site, constant);
            }
            Phase::Restore | Phase::Probe => {}
        }
        Ok(Value::Variable(id))
    }

    /// The whole value that the variable has after the update.
    fn updated_value(&mut self, update: &str, site: &Site) -> Result<ValueId> {
        match update {
            "Assign" => match site.operand(1)? {
                Value::Stored(stored) => {
                    let restored = self.load_stored(stored)?;
                    Ok(self.builder().constant(restored))
                }
                other => self.tensor(other),
            },
            "AssignAdd" | "AssignSub" => {
                let current = self.current_value(site)?;
                let delta = self.tensor_operand(site, 1)?;
                let op = if update == "AssignAdd" {
                    Op::ADD
                } else {
                    Op::SUB
                };
                Ok(self.builder().op(op, &[current, delta])?)
            }
            "ScatterUpdate" | "ScatterAdd" | "ScatterSub" | "ScatterMax" | "ScatterMin"
            | "ScatterNdUpdate" | "ScatterNdAdd" | "ScatterNdSub" | "ScatterNdMax"
            | "ScatterNdMin" | "ScatterMul" | "ScatterDiv" => self.scattered_value(update, site),
            "StridedSliceAssign" => {
                let mut operands = vec![self.current_value(site)?];
                for operand in &site.operands[1..] {
                    operands.push(self.tensor(operand)?);
                }
                Ok(self.lower_as(update, site, &operands)?[0])
            }
            _ => Err(Failure::UnknownOperator),
        }
    }

    /// Expresses a scatter into a variable by the stateless `TensorScatter...` operators.
    fn scattered_value(&mut self, update: &str, site: &Site) -> Result<ValueId> {
        let current = self.current_value(site)?;
        let mut indices = self.tensor_operand(site, 1)?;
        let mut updates = self.tensor_operand(site, 2)?;
        let builder = self.builder();
        let indexes_rows = !update.contains("Nd");
        if indexes_rows {
            if builder.rank(updates, "updates")? == 0 {
                // A scalar update applies to every element of the selected rows.
                let gather = Op::Gather {
                    axis: 0,
                    batch_dims: 0,
                };
                let rows = builder.op(gather, &[current, indices])?;
                let shape = builder.op(Op::Shape(DType::I32), &[rows])?;
                updates = builder.op(Op::Fill, &[shape, updates])?;
            }
            if builder.shape(indices).rank() == Some(0) {
                // A single row number counts as a list of one.
                let first_axis = builder.int(0);
                indices = builder.op(Op::ExpandDims, &[indices, first_axis])?;
                updates = builder.op(Op::ExpandDims, &[updates, first_axis])?;
            }
            // Each row number becomes an index vector of length 1.
            let last_axis = builder.int(-1);
            indices = builder.op(Op::ExpandDims, &[indices, last_axis])?;
        }
        if update.ends_with("Sub") {
            updates = builder.with_scalar(Op::MUL, updates, -1.0)?;
        }
        let stateless_op = match update
            .trim_start_matches("Scatter")
            .trim_start_matches("Nd")
        {
            "Update" => "TensorScatterUpdate",
            "Mul" | "Div" => update,
            "Max" => "TensorScatterMax",
            "Min" => "TensorScatterMin",
            _ => "TensorScatterAdd",
        };
        Ok(self.lower_as(stateless_op, site, &[current, indices, updates])?[0])
    }
}
