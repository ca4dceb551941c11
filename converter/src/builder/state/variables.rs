//! Variables. One that nothing assigns becomes a constant, and any other a resource variable.

use tflc_ir::{Op, Origin, Shape, Tensor, Type, ValueId};

use super::State;
use crate::builder::scope::{ConstantKey, Scope};
use crate::builder::{Builder, Result};
use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableId(usize);

pub struct Variable {
    pub name: String,
    pub declared: Type,
    /// The front end sets this before the first read or assignment.
    pub initial_value: Option<Tensor>,
    pub is_assigned: bool,
}

impl Variable {
    fn require_initial_value(&self) -> Result<&Tensor> {
        self.initial_value.as_ref().ok_or_else(|| {
            Refusal::Invalid(format!("the variable `{}` has no initial value", self.name))
        })
    }

    /// A variable keeps the shape of its initial value, unless it is declared with a dynamic shape.
    fn run_time_type(&self) -> Result<Type> {
        let initial = self.require_initial_value()?;
        let shape = match self.declared.shape.rank() {
            Some(rank) if rank == initial.rank() => self.declared.shape.clone(),
            Some(_) => Shape::fixed(initial.shape()),
            None => Shape::dynamic(initial.rank()),
        };
        Ok(Type::new(initial.dtype(), shape))
    }

    fn emit_handle(&self, builder: &mut Builder) -> Result<ValueId> {
        let handle = Op::VarHandle {
            container: "".into(),
            name: self.name.as_str().into(),
        };
        builder.op(handle, &[])
    }

    fn emit_assignment(&self, builder: &mut Builder, value: ValueId) -> Result<()> {
        let expected = self.run_time_type()?;
        let given = builder.graph.ty(value);
        if expected.dtype != given.dtype || expected.shape.unify(&given.shape).is_none() {
            return Err(Refusal::Invalid(format!(
                "it assigns {given} to a variable of {expected}"
            )));
        }
        let handle = self.emit_handle(builder)?;
        builder.emit(Op::AssignVariable, &[handle, value])?;
        Ok(())
    }
}

impl State {
    /// `name` identifies the variable at run time, so it has to be unique.
    pub fn declare_variable(&mut self, name: String, declared: Type) -> VariableId {
        self.variables.push(Variable {
            name,
            declared,
            initial_value: None,
            is_assigned: false,
        });
        VariableId(self.variables.len() - 1)
    }

    pub fn variable(&self, id: VariableId) -> &Variable {
        &self.variables[id.0]
    }

    pub fn set_initial_value(&mut self, id: VariableId, value: Option<Tensor>) {
        self.variables[id.0].initial_value = value;
    }

    /// Makes the variable exist at run time, so that its reads are no longer constants.
    pub fn mark_assigned(&mut self, id: VariableId) {
        let variable = &mut self.variables[id.0];
        if !variable.is_assigned {
            variable.is_assigned = true;
            self.is_outdated = true;
        }
    }

    pub fn read_variable(&self, scope: &mut Scope, id: VariableId) -> Result<ValueId> {
        let variable = self.variable(id);
        if !variable.is_assigned {
            return scope.shared_constant(ConstantKey::Variable(id.0), &variable.name, || {
                variable.require_initial_value().cloned()
            });
        }
        let ty = variable.run_time_type()?;
        let handle = variable.emit_handle(&mut scope.builder)?;
        let results = scope
            .builder
            .declare(Op::ReadVariable, &[handle], vec![ty])?;
        Ok(results[0])
    }

    /// Whether `value` is what reading the variable gave, while that still counts as a constant.
    pub fn is_constant_value_of(&self, scope: &Scope, id: VariableId, value: ValueId) -> bool {
        let constant = scope.existing_constant(ConstantKey::Variable(id.0));
        !self.variable(id).is_assigned && constant == Some(value)
    }

    pub fn assign_variable(
        &mut self,
        scope: &mut Scope,
        id: VariableId,
        value: ValueId,
    ) -> Result<()> {
        self.mark_assigned(id);
        self.variable(id).emit_assignment(&mut scope.builder, value)
    }

    pub(super) fn initialize_variables(&self, builder: &mut Builder) -> Result<()> {
        for variable in &self.variables {
            if variable.is_assigned
                && let Some(initial) = &variable.initial_value
            {
                builder.origin = Origin::new(&*variable.name);
                let initial = builder.constant(initial.clone());
                variable.emit_assignment(builder, initial)?;
            }
        }
        Ok(())
    }
}
