//! One graph under construction, and how tensors enter and leave it when it is nested.
//!
//! A TFLite subgraph cannot refer to the tensors of the graph around it. A branch or a loop body
//! therefore *captures* them: a computed tensor becomes an extra input, and a constant is copied.

use std::collections::HashMap;

use tflc_ir::{Dim, Graph, Op, Origin, Shape, Tensor, Type, ValueId};

use super::{Builder, Result};

/// A larger constant that repeats one number is built with FILL.
const MAX_SPLAT_BYTES: usize = 1 << 20;

/// Identifies a constant that a front end may ask for many times.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConstantKey {
    /// A constant of the source model, under any number that is unique to it.
    Literal(usize),
    /// The value of the variable with this index.
    Variable(usize),
}

pub struct Scope {
    pub builder: Builder,
    /// Lets every inlined call of a function share that function's weights.
    constants: HashMap<ConstantKey, ValueId>,
    /// For each input of a nested graph, the tensor of the outer graph that is passed for it.
    outer_tensors: HashMap<ValueId, ValueId>,
    /// Dimension symbols up to this one mean the same size here and in the outer graph.
    last_shared_symbol: u32,
}

impl Scope {
    pub fn new(name: &str) -> Self {
        Self {
            builder: Builder::new(Graph::new(name)),
            constants: HashMap::new(),
            outer_tensors: HashMap::new(),
            last_shared_symbol: 0,
        }
    }

    /// Starts an empty graph inside this one. `role` ends its name, as in `while/body`.
    pub fn nested(&self, role: &str) -> Self {
        let mut nested = Self::new(&format!("{}/{role}", self.builder.origin.name()));
        nested.last_shared_symbol = self.builder.graph.last_symbol();
        nested
            .builder
            .graph
            .reserve_symbols(nested.last_shared_symbol);
        nested.builder.origin = self.builder.origin.clone();
        nested
    }

    /// This graph's constant for `key`, if [`Self::shared_constant`] has made it.
    pub fn known_constant(&self, key: ConstantKey) -> Option<ValueId> {
        self.constants.get(&key).copied()
    }

    /// This graph's constant for `key`, if something has asked for it.
    pub fn existing_constant(&self, key: ConstantKey) -> Option<ValueId> {
        self.constants.get(&key).copied()
    }

    /// Returns this graph's constant for `key`. `decode` is called only the first time.
    pub fn shared_constant(
        &mut self,
        key: ConstantKey,
        name: &str,
        decode: impl FnOnce() -> Result<Tensor>,
    ) -> Result<ValueId> {
        if let Some(&constant) = self.constants.get(&key) {
            return Ok(constant);
        }
        let constant = self.constant_or_fill(decode()?)?;
        self.builder.graph.set_name(constant, Origin::new(name));
        self.constants.insert(key, constant);
        Ok(constant)
    }

    /// A few bytes of a model can describe a huge tensor that repeats one number. Building it with
    /// FILL subjects it to the limits of constant folding.
    fn constant_or_fill(&mut self, tensor: Tensor) -> Result<ValueId> {
        if tensor.is_splat()
            && tensor.byte_len() > MAX_SPLAT_BYTES
            && let Some(element) = tensor.uniform_element()
        {
            let sizes: Vec<_> = tensor.shape().iter().map(|&size| size as i32).collect();
            let sizes = self.builder.ints(&sizes);
            let element = self.builder.constant(element);
            return self.builder.op(Op::Fill, &[sizes, element]);
        }
        Ok(self.builder.constant(tensor))
    }

    /// Adds an input to this nested graph, for which the outer graph passes `outer_tensor`.
    pub fn add_input(&mut self, outer_tensor: ValueId, ty: Type) -> ValueId {
        let graph = &mut self.builder.graph;
        let name = format!("{}/input_{}", graph.name, graph.inputs().len());
        let input = graph.add_input(name, ty);
        self.outer_tensors.insert(input, outer_tensor);
        input
    }

    pub fn add_output(&mut self, value: ValueId) -> Result<()> {
        self.builder.facts.ensure_no_folded_nan(&[value])?;
        let graph = &mut self.builder.graph;
        let name = format!("{}/output_{}", graph.name, graph.outputs().len());
        graph.add_output(name, value);
        Ok(())
    }

    pub fn inputs(&self) -> Vec<ValueId> {
        self.builder
            .graph
            .inputs()
            .iter()
            .map(|port| port.value)
            .collect()
    }

    /// The tensor that the outer graph passes for `input`, if that is an input of a nested graph.
    pub fn outer_tensor(&self, input: ValueId) -> Option<ValueId> {
        self.outer_tensors.get(&input).copied()
    }

    /// Makes a tensor of the `outer` graph available in this one.
    pub fn capture(&mut self, outer: &Builder, tensor: ValueId) -> ValueId {
        let Some(constant) = outer.graph.constant(tensor) else {
            let input = self.add_input(tensor, outer.graph.ty(tensor).clone());
            let known_elements = outer.graph.value(tensor).partial.clone();
            self.builder.graph.set_partial(input, known_elements);
            return input;
        };
        let copy = self.builder.constant(constant.clone());
        self.builder.facts.inherit(copy, &outer.facts, tensor);
        if let Some(name) = &outer.graph.value(tensor).name {
            self.builder.graph.set_name(copy, name.clone());
        }
        copy
    }

    /// A dimension of this graph, as the outer graph sees it: symbols made here mean nothing there.
    pub fn dim_from_outside(&self, dim: Dim) -> Dim {
        match dim {
            Dim::Symbol(symbol) if symbol > self.last_shared_symbol => Dim::DYNAMIC,
            _ => dim,
        }
    }

    /// The element type and shape of a tensor of this graph, as the outer graph sees them.
    pub fn type_from_outside(&self, tensor: ValueId) -> Type {
        let shape = match self.builder.shape(tensor).dims() {
            Some(dims) => dims.iter().map(|&dim| self.dim_from_outside(dim)).collect(),
            None => Shape::UNRANKED,
        };
        Type::new(self.builder.dtype(tensor), shape)
    }
}

/// The shape of a tensor that may have shape `a` or shape `b`.
///
/// Unlike [`Shape::either`], this keeps a dimension symbol that both shapes have.
pub fn common_shape(a: &Shape, b: &Shape) -> Shape {
    match (a.dims(), b.dims()) {
        (Some(a), Some(b)) if a.len() == b.len() => a
            .iter()
            .zip(b)
            .map(|(&a, &b)| if a == b { a } else { Dim::DYNAMIC })
            .collect(),
        _ => Shape::UNRANKED,
    }
}
