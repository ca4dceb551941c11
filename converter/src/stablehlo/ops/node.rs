//! An operation as its lowering sees it: operands, attributes and declared result types.

use std::cell::RefCell;
use std::collections::HashMap;

use tflc_ir::limits::{MAX_DIM, MAX_RANK};
use tflc_ir::{DType, ensure};

use super::lazy::Operand;
use super::size_lists;
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};
use crate::refusal::Refusal;
use crate::stablehlo::literal;
use crate::stablehlo::program::{Attribute, Named, Operation, Program, ValueIndex};
use crate::stablehlo::types::{TensorType, Type};

/// Attributes that change no result of any operator that has them.
const HARMLESS: &[&str] = &[
    // These allow less precision than float32 has, or ask for no more.
    "accumulation_type",
    "allow_imprecise_accumulation",
    "lhs_component_count",
    "lhs_precision_type",
    "num_primitive_operations",
    "precision_config",
    "result_accuracy",
    "rhs_component_count",
    "rhs_precision_type",
    // These are promises that allow faster code.
    "indices_are_sorted",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
    "unique_indices",
    // Every sort here is stable.
    "is_stable",
    // These select the lowering of a custom call or a composite.
    "call_target_name",
    "decomposition",
    "name",
    "version",
    // These tell XLA how to call a kernel.
    "api_version",
    "called_computations",
    "has_side_effect",
    "operand_layouts",
    "output_operand_aliases",
    "result_layouts",
    "result_tilings",
];

/// The dictionaries in which a custom call or a composite has attributes of its own.
const SETTINGS: [&str; 4] = [
    "backend_config",
    "composite_attributes",
    "mhlo.attributes",
    "mhlo.backend_config",
];

pub struct Node<'a> {
    pub cx: Cx<'a>,
    pub program: &'a Program,
    pub operation: &'a Operation,
    pub operands: Vec<Operand<'a>>,
    /// The scalars from outside that the operation's regions read.
    pub captures: HashMap<ValueIndex, Val<'a>>,
    read: RefCell<Vec<&'static str>>,
}

impl<'a> Node<'a> {
    pub fn new(
        cx: Cx<'a>,
        program: &'a Program,
        operation: &'a Operation,
        operands: Vec<Operand<'a>>,
    ) -> Self {
        Self {
            cx,
            program,
            operation,
            operands,
            captures: HashMap::new(),
            read: RefCell::default(),
        }
    }

    pub fn operand(&self, index: usize) -> Operand<'a> {
        self.operands.get(index).cloned().unwrap_or_else(|| {
            self.cx
                .fail(Refusal::Invalid(format!("it lacks operand {index}")));
            self.cx.absent().into()
        })
    }

    /// An operand with all of its elements.
    pub fn input(&self, index: usize) -> Val<'a> {
        self.operand(index).full()
    }

    pub fn inputs<const N: usize>(&self) -> [Val<'a>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    pub fn all_inputs(&self) -> Vec<Val<'a>> {
        self.operands.iter().map(Operand::full).collect()
    }

    /// The operands before their broadcasts, for an elementwise operator.
    pub fn sources<const N: usize>(&self) -> [Val<'a>; N] {
        std::array::from_fn(|index| self.operand(index).source)
    }

    /// An operand that holds sizes or offsets, as `count` int32 scalars.
    pub fn input_list(&self, index: usize, count: usize) -> Result<Vec<Val<'a>>> {
        let elements = size_lists::elements(self.input(index))?;
        let length = elements.len();
        ensure!(
            length == count,
            "operand {index} needs {count} elements, not {length}"
        );
        Ok(elements)
    }

    pub fn operand_type(&self, index: usize) -> Result<&'a Type> {
        let value = self.operation.operands.get(index);
        let value = value.ok_or_else(|| Refusal::Invalid(format!("it lacks operand {index}")))?;
        Ok(self.program.ty(*value))
    }

    pub fn result_type(&self, index: usize) -> Result<&'a TensorType> {
        let value = self.operation.results.clone().nth(index);
        let value = value.ok_or_else(|| Refusal::Invalid(format!("it lacks result {index}")))?;
        self.program.ty(value).tensor()
    }

    pub fn result_dtype(&self, index: usize) -> Result<DType> {
        self.result_type(index)?.element.dtype()
    }

    /// The shape of the first result, which has to be static, as a vector.
    pub fn result_sizes(&self) -> Result<Val<'a>> {
        match self.result_type(0)?.shape.sizes() {
            Some(sizes) => Ok(self.cx.sizes(&sizes)),
            None => Err(Refusal::Invalid("its result needs a static shape".into())),
        }
    }

    fn settings(&self) -> impl Iterator<Item = &'a Named> {
        let operation = self.operation;
        SETTINGS
            .iter()
            .flat_map(move |name| match operation.attribute(name) {
                Some(Attribute::Dictionary(entries)) => &entries[..],
                _ => &[],
            })
    }

    pub fn attribute(&self, name: &'static str) -> Option<&'a Attribute> {
        self.ignore(&[name]);
        let setting = self.settings().find(|entry| &*entry.name == name);
        setting
            .map(|entry| &entry.value)
            .or(self.operation.attribute(name))
    }

    /// Passes over attributes that have no effect in this case.
    pub fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    /// Also reads a boolean, or the number of an enumeration's member.
    pub fn int(&self, name: &'static str) -> Result<i64> {
        let number = self.attribute(name).and_then(Attribute::as_int);
        number.ok_or_else(|| unusable(name))
    }

    /// A boolean that has a default.
    pub fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        match self.attribute(name) {
            Some(_) => Ok(self.int(name)? != 0),
            None => Ok(default),
        }
    }

    pub fn size(&self, name: &'static str) -> Result<usize> {
        to_size(self.int(name)?).ok_or_else(|| unusable(name))
    }

    /// An axis of `x`.
    pub fn axis(&self, name: &'static str, x: Val) -> Result<usize> {
        x.axis(self.int(name)?)
    }

    pub fn float(&self, name: &'static str) -> Result<f64> {
        match self.attribute(name) {
            Some(Attribute::Float(number)) => Ok(*number),
            _ => Err(unusable(name)),
        }
    }

    pub fn text(&self, name: &'static str) -> Result<&'a str> {
        let text = self.attribute(name).and_then(Attribute::as_text);
        text.ok_or_else(|| unusable(name))
    }

    /// A short list of int32 numbers. It is empty if this version of the operator lacks it.
    pub fn ints(&self, name: &'static str) -> Result<Vec<i32>> {
        let tensor = match self.attribute(name) {
            Some(Attribute::Tensor(list)) => literal::decode(list)?,
            Some(_) => return Err(unusable(name)),
            None => return Ok(Vec::new()),
        };
        if tensor.len() > 2 * MAX_RANK {
            return Err(unusable(name));
        }
        let numbers = tensor.to_f64s()?.into_iter();
        let numbers = numbers.map(|number| i32::try_from(number as i64).ok());
        numbers.collect::<Option<_>>().ok_or_else(|| unusable(name))
    }

    pub fn sizes(&self, name: &'static str) -> Result<Vec<usize>> {
        let sizes = self
            .ints(name)?
            .into_iter()
            .map(|size| to_size(size.into()));
        sizes.collect::<Option<_>>().ok_or_else(|| unusable(name))
    }

    /// Exactly `count` numbers, as int32 scalars.
    pub fn list(&self, name: &'static str, count: usize) -> Result<Vec<Val<'a>>> {
        let numbers = self.ints(name)?;
        ensure!(
            numbers.len() == count,
            "its attribute `{name}` needs {count} elements"
        );
        Ok(numbers
            .into_iter()
            .map(|number| self.cx.int(number))
            .collect())
    }

    /// Exactly `count` positive numbers, such as strides.
    pub fn factors(&self, name: &'static str, count: usize) -> Result<Vec<usize>> {
        let factors = self.sizes(name)?;
        if factors.len() != count || factors.contains(&0) {
            return Err(unusable(name));
        }
        Ok(factors)
    }

    /// Distinct axes of a tensor of this rank.
    pub fn axes(&self, name: &'static str, rank: usize) -> Result<Vec<usize>> {
        let axes = self.sizes(name)?;
        if !are_distinct_axes(&axes, rank) {
            return Err(unusable(name));
        }
        Ok(axes)
    }

    /// Refuses an attribute that the lowering has not read, since it might change the result.
    pub fn ensure_all_read(&self) -> Result<()> {
        let read = self.read.borrow();
        for entry in self.operation.attributes.iter().chain(self.settings()) {
            let name = &*entry.name;
            let is_opaque = entry.value.as_text().is_some_and(|text| !text.is_empty());
            let only_holds_settings = SETTINGS.contains(&name) && !is_opaque;
            if !read.contains(&name) && !HARMLESS.contains(&name) && !only_holds_settings {
                return Err(Refusal::unsupported(
                    format!("has the attribute `{name}`, which tflc does not know"),
                    "update tflc, or export the model without that setting",
                ));
            }
        }
        Ok(())
    }
}

pub fn are_distinct_axes(axes: &[usize], rank: usize) -> bool {
    let mut numbered = axes.iter().enumerate();
    numbered.all(|(index, axis)| *axis < rank && !axes[..index].contains(axis))
}

fn to_size(number: i64) -> Option<usize> {
    usize::try_from(number).ok().filter(|&size| size <= MAX_DIM)
}

fn unusable(name: &str) -> Refusal {
    Refusal::Invalid(format!(
        "its attribute `{name}` is missing or has an unusable value"
    ))
}
