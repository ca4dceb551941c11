//! Runs a program on one thread, and holds the state that outlasts a run.
//!
//! Operators whose results follow from their operands go straight to `kernels`. The session runs
//! the others: control flow, variables, hash tables, LSTMs and random numbers.

mod control_flow;
mod resources;
mod samples;

use std::collections::{HashMap, HashSet};

use tflc_ir::op::Lstm;
use tflc_ir::{Graph, GraphId, Node, NodeId, Op, Source, Tensor, ValueId, ensure};

use self::resources::Resources;
pub use self::samples::Samples;
use crate::call::{Context, GraphNode, result_types, with_call};
use crate::error::{Error, Result};
use crate::kernels::{self, detection, lstm, random};
use crate::math::memory::Memory;
use crate::program::{Plan, Program};

/// Sees every graph input and node result as soon as it exists, in nested graphs too.
/// For the cell state of an LSTM it sees the values of all steps.
pub type Observer<'a> = dyn FnMut(GraphId, ValueId, &Tensor) + 'a;

/// The state of a running model. Each thread needs its own.
pub struct Session<'p> {
    program: &'p Program<'p>,
    memory: Memory,
    resources: Resources,
    /// The subgraphs that `CALL_ONCE` has already run.
    initialized: HashSet<GraphId>,
    /// The hidden and cell state that each LSTM ended with.
    recurrent: HashMap<(GraphId, ValueId), Tensor>,
    /// The position of each random operator in its stream of numbers.
    streams: HashMap<(GraphId, NodeId), u64>,
    /// How many subgraphs the current run is inside.
    nesting: usize,
    /// How many loop iterations and branches the current run has taken.
    iterations: usize,
}

impl Program<'_> {
    pub fn session(&self) -> Session<'_> {
        Session::new(self)
    }

    /// A session that takes its buffers from a pool that outlives it, which saves page faults.
    pub fn session_with(&self, memory: &Memory) -> Session<'_> {
        Session {
            memory: memory.clone(),
            ..Session::new(self)
        }
    }
}

impl<'p> Session<'p> {
    fn new(program: &'p Program<'p>) -> Self {
        Self {
            program,
            memory: Memory::default(),
            resources: Resources::default(),
            initialized: HashSet::new(),
            recurrent: HashMap::new(),
            streams: HashMap::new(),
            nesting: 0,
            iterations: 0,
        }
    }

    /// Runs a graph. Inputs and outputs have the order and the stored types of the graph's own.
    pub fn run(&mut self, graph: GraphId, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.run_observed(graph, inputs, &mut |_, _, _| {})
    }

    /// As [`Self::run`], and shows every intermediate tensor to `observer`.
    pub fn run_observed(
        &mut self,
        graph: GraphId,
        inputs: Vec<Tensor>,
        observer: &mut Observer,
    ) -> Result<Vec<Tensor>> {
        let entered = self.program.plan(graph)?.graph;
        for (port, tensor) in entered.inputs().iter().zip(&inputs) {
            let shape = entered.shape(port.value);
            let sizes = tensor.shape();
            ensure!(
                shape.admits(sizes),
                "input `{}` has shape {shape}, but was given {sizes:?}",
                port.name
            );
        }
        self.begin_run();
        self.run_graph(graph, inputs, observer)
    }

    /// Runs one node on the given operands. Weights that are constant in the module are taken from
    /// the module, and an LSTM whose state is left out uses the session's.
    pub fn run_node(
        &mut self,
        graph: GraphId,
        node: NodeId,
        operands: &[Option<&Tensor>],
    ) -> Result<Vec<Tensor>> {
        let node = self.program.plan(graph)?.graph.node(node);
        self.begin_run();
        self.execute(graph, node, operands, &mut |_, _, _| {})
            .map_err(|error| error.at(node))
    }

    /// Forgets all that earlier runs have left.
    pub fn reset(&mut self) {
        *self = Self {
            memory: std::mem::take(&mut self.memory),
            ..Self::new(self.program)
        };
    }

    /// Clears the state of LSTMs. Variables and tables stay.
    pub fn reset_recurrent(&mut self) {
        self.recurrent.clear();
    }

    /// Makes the random numbers of a sample independent of the samples that ran before it.
    fn begin_sample(&mut self) {
        self.streams.clear();
    }

    fn begin_run(&mut self) {
        self.nesting = 0;
        self.iterations = 0;
    }

    fn run_graph(
        &mut self,
        id: GraphId,
        inputs: Vec<Tensor>,
        observer: &mut Observer,
    ) -> Result<Vec<Tensor>> {
        let plan = self.program.plan(id)?;
        let graph = plan.graph;
        let mut values = bind_inputs(id, graph, inputs, observer)?;
        for step in &plan.steps {
            let node = step.node;
            let results = match plan.folded_result(node) {
                Some(result) => vec![result.clone()],
                None => {
                    let operands: Vec<_> = node
                        .inputs
                        .iter()
                        .map(|&value| look_up(graph, &values, value))
                        .collect();
                    self.execute(id, node, &operands, observer)
                        .map_err(|error| error.at(node))?
                }
            };
            for (&value, tensor) in node.outputs.iter().zip(results) {
                observer(id, value, &tensor);
                values[value.index()] = Some(tensor);
            }
            // Dropping a tensor hands its memory back for the next results.
            for value in &step.last_uses {
                values[value.index()] = None;
            }
        }

        let mut outputs = Vec::new();
        for port in graph.outputs() {
            let tensor = look_up(graph, &values, port.value)
                .or_else(|| self.recurrent.get(&(id, port.value)))
                .ok_or_else(|| {
                    Error::invalid(format!("nothing computes output `{}`", port.name))
                })?;
            outputs.push(tensor.clone());
        }
        Ok(outputs)
    }

    fn execute(
        &mut self,
        id: GraphId,
        node: &Node,
        operands: &[Option<&Tensor>],
        observer: &mut Observer,
    ) -> Result<Vec<Tensor>> {
        let plan = self.program.plan(id)?;
        let context = node_context(self.program, plan, node, &self.memory);
        let op = &node.op;
        let results = match op {
            _ if op.is_pure() => kernels::run(op, operands, context)?,
            Op::Lstm(options) => vec![self.run_lstm(id, node, options, operands, observer)?],
            Op::RandomUniform { .. } | Op::RandomStandardNormal { .. } | Op::Multinomial { .. } => {
                let position = self.streams.entry((id, node.id)).or_default();
                vec![with_call(op, operands, context, |call| {
                    random::run(call, position)
                })?]
            }
            Op::Custom { code, options } if &**code == detection::CODE => {
                with_call(op, operands, context, |call| detection::run(call, options))?
            }
            Op::If { .. } | Op::While { .. } | Op::CallOnce { .. } => {
                // Inference checks the operands. The types of the results come from the subgraphs.
                result_types(op, operands)?;
                let arguments = operands.iter().flatten().copied().cloned().collect();
                self.run_control_flow(op, arguments, observer)?
            }
            _ => with_call(op, operands, context, |call| self.resources.run(call))?,
        };
        check_results(plan.graph, node, &results)?;
        Ok(results)
    }

    /// Runs an LSTM from the state that its last run left, and keeps the new state.
    fn run_lstm(
        &mut self,
        id: GraphId,
        node: &Node,
        options: &Lstm,
        operands: &[Option<&Tensor>],
        observer: &mut Observer,
    ) -> Result<Tensor> {
        let plan = self.program.plan(id)?;
        let context = node_context(self.program, plan, node, &self.memory);
        let previous = lstm::STATE.map(|operand| {
            if options.starts_from_zero {
                return None;
            }
            self.recurrent.get(&(id, node.input(operand)?))
        });
        let run = lstm::run(&node.op, operands, previous, context)?;

        let values = lstm::STATE.map(|operand| node.inputs[operand]);
        observer(id, values.cell, &run.cell_history);
        for (value, tensor) in [
            (values.hidden, run.state.hidden),
            (values.cell, run.state.cell),
        ] {
            if matches!(plan.graph.value(value).source, Source::State) {
                self.recurrent.insert((id, value), tensor);
            }
        }
        Ok(run.output)
    }
}

fn node_context<'a>(
    program: &Program,
    plan: &'a Plan,
    node: &'a Node,
    memory: &'a Memory,
) -> Context<'a> {
    Context {
        site: Some(GraphNode {
            graph: plan.graph,
            node,
        }),
        weights: plan.weights(node),
        cache: plan.caches.get(node.id.index()),
        kernels: program.kernels,
        memory,
    }
}

/// Returns a slot for each value of the graph, with the inputs filled in.
fn bind_inputs(
    id: GraphId,
    graph: &Graph,
    inputs: Vec<Tensor>,
    observer: &mut Observer,
) -> Result<Vec<Option<Tensor>>> {
    let ports = graph.inputs();
    ensure!(
        ports.len() == inputs.len(),
        "the graph takes {} inputs, but was given {}",
        ports.len(),
        inputs.len()
    );
    let mut values = vec![None; graph.value_slots()];
    for (port, tensor) in ports.iter().zip(inputs) {
        let dtype = graph.dtype(port.value);
        let given = tensor.dtype();
        ensure!(
            dtype == given,
            "input `{}` takes {dtype}, but was given {given}",
            port.name
        );
        observer(id, port.value, &tensor);
        values[port.value.index()] = Some(tensor);
    }
    Ok(values)
}

fn look_up<'a>(
    graph: &'a Graph,
    values: &'a [Option<Tensor>],
    value: ValueId,
) -> Option<&'a Tensor> {
    values[value.index()].as_ref().or(graph.constant(value))
}

/// A file can declare other results than its operators give, and later kernels rely on the types.
fn check_results(graph: &Graph, node: &Node, results: &[Tensor]) -> Result<()> {
    ensure!(
        results.len() == node.outputs.len(),
        "it has {} results, but gives {}",
        node.outputs.len(),
        results.len()
    );
    for (&value, result) in node.outputs.iter().zip(results) {
        let declared = graph.dtype(value);
        let given = result.dtype();
        ensure!(
            declared == given,
            "its result is declared as {declared}, but is {given}"
        );
    }
    Ok(())
}
