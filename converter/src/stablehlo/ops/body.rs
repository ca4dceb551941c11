//! The region of a reduction, a sort, a scatter or a map: a small function of scalars.
//!
//! A lowering can recognize the function by its [formula](Body::formula), and use a builtin for it.
//! Any other function is [applied](Body::apply) to whole tensors, element by element.

use std::collections::HashMap;

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ensure};

use super::{Node, Operand, arithmetic};
use crate::builder::Result;
use crate::builder::expr::{Cx, Val};
use crate::refusal::Refusal;
use crate::stablehlo::literal;
use crate::stablehlo::program::{Attribute, Operation, Program, Region, ValueIndex};

/// The most operations and arguments in a region, with its calls inlined.
const MAX_STEPS: usize = 512;
const MAX_CALL_DEPTH: usize = 8;
/// A longer formula is none that a lowering looks for.
const MAX_FORMULA_BYTES: usize = 4096;

enum Term<'a> {
    Argument(usize),
    /// A constant, or a value from outside.
    Value(Val<'a>),
    /// Its operands are earlier terms.
    Apply(&'a Operation, Vec<usize>),
}

pub struct Body<'a> {
    cx: Cx<'a>,
    program: &'a Program,
    terms: Vec<Term<'a>>,
    results: Vec<usize>,
    argument_count: usize,
    steps: usize,
}

impl<'a> Body<'a> {
    /// The node's only region, or else the function that a custom call names.
    pub fn of(node: &Node<'a>) -> Result<Self> {
        let region = node
            .operation
            .regions
            .first()
            .or_else(|| called_region(node));
        let region = region.ok_or_else(|| Refusal::Invalid("it has no region".into()))?;
        let mut body = Self {
            cx: node.cx,
            program: node.program,
            terms: Vec::new(),
            results: Vec::new(),
            argument_count: region.arguments.len(),
            steps: 0,
        };
        let mut terms = HashMap::new();
        for value in &region.captures {
            if let Some(&captured) = node.captures.get(value) {
                terms.insert(*value, body.push(Term::Value(captured)));
            }
        }
        for (index, argument) in region.arguments.iter().enumerate() {
            terms.insert(argument.value, body.push(Term::Argument(index)));
        }
        body.results = body.add_region(region, terms, 0)?;
        Ok(body)
    }

    fn push(&mut self, term: Term<'a>) -> usize {
        self.terms.push(term);
        self.terms.len() - 1
    }

    /// `terms` has the term of each value that the region can read. It returns its results' terms.
    fn add_region(
        &mut self,
        region: &'a Region,
        mut terms: HashMap<ValueIndex, usize>,
        depth: usize,
    ) -> Result<Vec<usize>> {
        self.count_steps(terms.len() + region.results.len())?;
        for operation in &region.operations {
            self.count_steps(operation.operands.len().max(1))?;
            let operands = terms_of(&operation.operands, &terms)?;
            let results = self.add_operation(operation, operands, depth)?;
            terms.extend(operation.results.clone().zip(results));
        }
        terms_of(&region.results, &terms)
    }

    fn count_steps(&mut self, count: usize) -> Result<()> {
        self.steps += count;
        ensure!(
            self.steps <= MAX_STEPS,
            "its region passes the limit of {MAX_STEPS} steps"
        );
        Ok(())
    }

    fn add_operation(
        &mut self,
        operation: &'a Operation,
        operands: Vec<usize>,
        depth: usize,
    ) -> Result<Vec<usize>> {
        let program = self.program;
        if let Some(function) = operation
            .callee()
            .and_then(|name| program.functions.get(name))
        {
            ensure!(
                depth < MAX_CALL_DEPTH,
                "the calls in its region nest too deep"
            );
            let parameters = function
                .body
                .arguments
                .iter()
                .map(|argument| argument.value);
            return self.add_region(
                &function.body,
                parameters.zip(operands).collect(),
                depth + 1,
            );
        }
        let term = match (&*operation.kind, operation.attribute("value")) {
            ("constant", Some(Attribute::Tensor(literal))) => {
                let stored = self.cx.constant(literal::decode(literal)?);
                let result = operation.results.clone().next();
                let ty = result.map_or(&*literal.ty, |result| program.ty(result));
                Term::Value(super::constant(stored, ty)?.source.reshape(&[]))
            }
            ("broadcast_in_dim" | "reshape", _) if self.gives_scalar(operation) => {
                return Ok(operands);
            }
            _ => Term::Apply(operation, operands),
        };
        Ok(vec![self.push(term)])
    }

    fn gives_scalar(&self, operation: &Operation) -> bool {
        let mut types = operation
            .results
            .clone()
            .map(|value| self.program.ty(value));
        types.all(|ty| ty.tensor().is_ok_and(|ty| ty.shape.elements() == Some(1)))
    }

    /// A result as text, such as `select(Less($0,0),$1,$0)`, in which `$0` is the first argument.
    pub fn formula(&self, result: usize) -> String {
        let mut formulas: Vec<String> = Vec::new();
        for term in &self.terms {
            let formula = match term {
                Term::Argument(index) => format!("${index}"),
                Term::Value(value) => value.uniform().map_or("?".into(), |n| n.to_string()),
                Term::Apply(operation, operands) => {
                    let operands: Vec<_> = operands.iter().map(|&term| &*formulas[term]).collect();
                    format!("{}({})", self.function_name(operation), operands.join(","))
                }
            };
            formulas.push(if formula.len() > MAX_FORMULA_BYTES {
                "?".into()
            } else {
                formula
            });
        }
        let term = self.results.get(result);
        term.map_or_else(String::new, |&term| formulas.swap_remove(term))
    }

    /// A comparison goes by the name of its direction.
    fn function_name(&self, operation: &'a Operation) -> String {
        let node = Node::new(self.cx, self.program, operation, Vec::new());
        match arithmetic::direction(&node) {
            Ok(direction) if &*operation.kind == "compare" => format!("{direction:?}"),
            _ => operation.kind.to_string(),
        }
    }

    pub fn is_argument(&self, result: usize, argument: usize) -> bool {
        let term = self.results.get(result).map(|&term| &self.terms[term]);
        matches!(term, Some(Term::Argument(index)) if *index == argument)
    }

    /// The builtin reduction that combines two elements of this type as the region does.
    pub fn reduction(&self, dtype: DType) -> Option<Reduce> {
        if self.argument_count != 2 || dtype == DType::Complex64 {
            return None;
        }
        let formula = self.formula(0);
        let function = formula
            .strip_suffix("($0,$1)")
            .or(formula.strip_suffix("($1,$0)"))?;
        match (function, dtype == DType::Bool) {
            ("add", false) => Some(Reduce::Sum),
            ("multiply", false) => Some(Reduce::Prod),
            ("maximum", false) => Some(Reduce::Max),
            ("minimum", false) => Some(Reduce::Min),
            ("or" | "add" | "maximum", true) => Some(Reduce::Any),
            ("and" | "multiply" | "minimum", true) => Some(Reduce::All),
            _ => None,
        }
    }

    /// Computes the region for each element of the arguments, which broadcast.
    pub fn apply(&self, arguments: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        ensure!(
            arguments.len() == self.argument_count,
            "its region does not take {} arguments",
            arguments.len()
        );
        let mut values: Vec<Val> = Vec::new();
        for term in &self.terms {
            values.push(match term {
                Term::Argument(index) => arguments[*index],
                Term::Value(value) => *value,
                Term::Apply(operation, operands) => {
                    let operands = operands.iter().map(|&term| values[term].into());
                    self.apply_operation(operation, operands.collect())?
                }
            });
        }
        Ok(self.results.iter().map(|&term| values[term]).collect())
    }

    fn apply_operation(
        &self,
        operation: &'a Operation,
        operands: Vec<Operand<'a>>,
    ) -> Result<Val<'a>> {
        let Some(lowering) = super::lookup(operation) else {
            let cause = format!(
                "has a region with {}, which is not supported",
                operation.title()
            );
            return Err(Refusal::unsupported_without_help(cause));
        };
        let node = Node::new(self.cx, self.program, operation, operands);
        let result = match &*operation.kind {
            "bitcast_convert" => super::conversion::bitcast(&node)?,
            _ => lowering.on_sources(&node)?,
        };
        node.ensure_all_read()?;
        Ok(result)
    }

    /// Applies a region that takes two lists of values and gives one. Each result has at least the
    /// shape of the first of `left`.
    pub fn combine(&self, left: &[Val<'a>], right: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        let results = self.apply(&[left, right].concat())?;
        ensure!(
            results.len() == left.len(),
            "its region has the wrong number of results"
        );
        Ok(results
            .into_iter()
            .zip(left)
            .map(|(y, &x)| shaped_like(y, x))
            .collect())
    }
}

/// A result that depends on no argument is a scalar, and has to be repeated.
pub fn shaped_like<'a>(result: Val<'a>, argument: Val<'a>) -> Val<'a> {
    if result.shape().rank() == Some(0) {
        return result.binary(Op::BroadcastTo, argument.shape_vector());
    }
    result
}

fn called_region<'a>(node: &Node<'a>) -> Option<&'a Region> {
    let Attribute::Array(names) = node.attribute("called_computations")? else {
        return None;
    };
    Some(&node.program.functions.get(names.first()?.as_text()?)?.body)
}

fn terms_of(values: &[ValueIndex], terms: &HashMap<ValueIndex, usize>) -> Result<Vec<usize>> {
    let found = values.iter().map(|value| terms.get(value).copied());
    found.collect::<Option<_>>().ok_or_else(|| {
        Refusal::unsupported_without_help("has a region whose operations are not elementwise")
    })
}
