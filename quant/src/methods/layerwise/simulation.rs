//! Holds the live values of several samples in the float model and in the quantized one, and
//! advances them all by one node at a time. The quantized model is simulated in float.

use rayon::prelude::*;
use tflc_ir::op::Activation;
use tflc_ir::{Graph, GraphId, Node, Tensor, ValueId};
use tflc_runtime::{Kernels, Memory, Program, Samples, Session};

use crate::methods::passes::bias_correction::{
    ChannelErrors, active_range, bias_shift, shifted_result,
};
use crate::methods::support::geometry::INPUT;
use crate::methods::support::simulate::{SimulatedLayer, Values, fake_quantize, operands};
use crate::plan::NodePlan;
use crate::roles::real_operands;
use crate::validate::Subset;
use crate::{Affine, Result, graph_of_sample};

pub struct Simulation<'a> {
    model: Model<'a>,
    runs: Vec<Run>,
    /// The buffers of dead values, for the results of later nodes.
    memory: Memory,
}

struct Model<'a> {
    id: GraphId,
    graph: &'a Graph,
    program: &'a Program<'a>,
    /// The graph with the plan applied, which tells each value's quantization parameters.
    quantized: &'a Graph,
}

/// One sample's live values in both models.
struct Run {
    float: Values,
    quantized: Values,
    /// The errors of the latest step, if that stopped at its sums.
    errors: Option<ChannelErrors>,
}

/// A node to run.
pub struct Step<'a> {
    pub node: &'a Node,
    pub plan: &'a NodePlan,
    /// Leaves the quantized model's result without its activation and its rounding, for
    /// [`Simulation::remove_mean_error`] to finish. The number is that of the result's channels.
    pub stops_at_sums: Option<usize>,
    /// The values that no later node reads.
    pub dead: &'a [ValueId],
}

/// What one thread needs to run a node in both models.
struct Worker<'a> {
    session: Session<'a>,
    /// The node with its quantized weights, if it has weights.
    layer: Option<(&'a SimulatedLayer, Session<'a>)>,
}

impl<'a> Simulation<'a> {
    /// `program` runs the float model, and `quantized` is its entry graph with the plan applied.
    pub fn new(program: &'a Program<'a>, quantized: &'a Graph, samples: &Subset) -> Result<Self> {
        let id = graph_of_sample(program.module(), samples, 0);
        let model = Model {
            id,
            graph: program.module().graph(id),
            program,
            quantized,
        };
        let runs = (0..samples.len())
            .into_par_iter()
            .map(|index| model.start(samples, index))
            .collect::<Result<_>>()?;
        Ok(Self {
            model,
            runs,
            memory: Memory::default(),
        })
    }

    /// A layer's input for each sample, in the float model.
    pub fn float_inputs(&self, layer: &Node) -> Vec<Tensor> {
        let input = layer.inputs[INPUT].index();
        self.runs
            .iter()
            .filter_map(|run| run.float[input].clone())
            .collect()
    }

    /// A layer's input for each sample, as its integer kernel gets it.
    pub fn quantized_inputs(&self, layer: &Node) -> Result<Vec<Tensor>> {
        let input = layer.inputs[INPUT].index();
        let params = self.model.conversion(layer, INPUT);
        let tensors = self
            .runs
            .par_iter()
            .filter_map(|run| run.quantized[input].clone());
        tensors
            .map(|tensor| fake_quantize(tensor, params))
            .collect()
    }

    /// Runs a node in both models. `inputs` are its [`quantized_inputs`](Self::quantized_inputs),
    /// if those have been computed already.
    pub fn run(&mut self, step: &Step, inputs: Option<Vec<Tensor>>) -> Result<()> {
        let model = &self.model;
        let mut simulated = step.node.clone();
        if step.stops_at_sums.is_some()
            && let Some(linear) = simulated.op.with_activation(Activation::None)
        {
            simulated.op = linear;
        }
        let layer = match step.plan.scheme.weights() {
            Some(format) => SimulatedLayer::new(model.graph, &simulated, step.plan, format)?,
            None => None,
        };
        let layer_program = match &layer {
            Some(layer) => Some(Program::new(&layer.module, Kernels::Litert)?),
            None => None,
        };
        let inputs: Vec<Option<Tensor>> = match inputs {
            Some(inputs) => inputs.into_iter().map(Some).collect(),
            None => vec![None; self.runs.len()],
        };
        self.runs.par_iter_mut().zip(inputs).try_for_each_init(
            || Worker {
                session: model.program.session_with(&self.memory),
                layer: layer
                    .as_ref()
                    .zip(layer_program.as_ref())
                    .map(|(layer, program)| (layer, program.session_with(&self.memory))),
            },
            |worker, (run, input)| model.advance(worker, step, &simulated, run, input),
        )
    }

    /// Finishes a step that stopped at its sums. Each channel is first shifted by what removes its
    /// mean error, and those shifts are returned.
    pub fn remove_mean_error(
        &mut self,
        node: &Node,
        channels: usize,
        are_few: bool,
    ) -> Result<Vec<f32>> {
        let result = node.outputs[0].index();
        let params = self.model.params(node.outputs[0]);
        let errors: Vec<ChannelErrors> = self
            .runs
            .iter_mut()
            .filter_map(|run| run.errors.take())
            .collect();
        let shift = bias_shift(&errors, channels, are_few);

        self.runs.par_iter_mut().try_for_each(|run| -> Result<()> {
            if let Some(sums) = &mut run.quantized[result] {
                *sums = shifted_result(sums, &shift, node.op.activation(), params, &self.memory)?;
            }
            Ok(())
        })?;
        Ok(shift)
    }

    pub fn forget(&mut self, values: &[ValueId]) {
        for run in &mut self.runs {
            run.forget(values);
        }
    }
}

impl Run {
    fn forget(&mut self, values: &[ValueId]) {
        for value in values {
            self.float[value.index()] = None;
            self.quantized[value.index()] = None;
        }
    }
}

impl Model<'_> {
    fn params(&self, value: ValueId) -> Option<Affine> {
        Affine::of(self.quantized.ty(value))
    }

    /// The parameters to which the quantized model converts an operand, if it does.
    fn conversion(&self, node: &Node, operand: usize) -> Option<Affine> {
        let quantized_node = self.quantized.node(node.id);
        let value = node.inputs[operand];
        if quantized_node.op != node.op || self.graph.constant(value).is_some() {
            return None;
        }
        let params = self.params(quantized_node.input(operand)?)?;
        (Some(params) != self.params(value)).then_some(params)
    }

    fn start(&self, samples: &Subset, index: usize) -> Result<Run> {
        let mut run = Run {
            float: vec![None; self.graph.value_slots()],
            quantized: vec![None; self.graph.value_slots()],
            errors: None,
        };
        let inputs = samples.sample(index).map_err(tflc_runtime::Error::Sample)?;
        for (port, tensor) in self.graph.inputs().iter().zip(inputs) {
            let rounded = fake_quantize(tensor.clone(), self.params(port.value))?;
            run.quantized[port.value.index()] = Some(rounded);
            run.float[port.value.index()] = Some(tensor);
        }
        Ok(run)
    }

    /// Runs a step for one sample. `simulated` is the node as the quantized model runs it.
    fn advance(
        &self,
        worker: &mut Worker,
        step: &Step,
        simulated: &Node,
        run: &mut Run,
        input: Option<Tensor>,
    ) -> Result<()> {
        let node = step.node;
        let float_operands = operands(self.graph, node, &run.float);
        let float_results = self.run_node(&mut worker.session, node, &float_operands)?;

        let converted = self.converted_operands(node, &run.quantized, input)?;
        let converted: Vec<Option<&Tensor>> = converted.iter().map(Option::as_ref).collect();
        let quantized_results = match &mut worker.layer {
            Some((layer, session)) => layer.run(session, &converted)?,
            None if step.stops_at_sums.is_some() => {
                tflc_runtime::evaluate(&simulated.op, &converted)?
            }
            None => self.run_node(&mut worker.session, node, &converted)?,
        };

        if let Some(channels) = step.stops_at_sums {
            // Both results are still in the cache.
            let active = active_range(self.graph, node);
            let params = self.params(node.outputs[0]);
            let expected = &float_results[0];
            let sums = &quantized_results[0];
            let errors = ChannelErrors::measure(expected, sums, channels, active, params)?;
            run.errors = Some(errors);
        }

        // If the operands are freed at once, their memory serves the next sample's results.
        run.forget(step.dead);
        let rounds = step.stops_at_sums.is_none() && !self.only_moves_activations(node);
        for ((&value, float), quantized) in node
            .outputs
            .iter()
            .zip(float_results)
            .zip(quantized_results)
        {
            let params = if rounds { self.params(value) } else { None };
            run.float[value.index()] = Some(float);
            run.quantized[value.index()] = Some(fake_quantize(quantized, params)?);
        }
        Ok(())
    }

    /// Values that are rounded already stay so when they are moved.
    fn only_moves_activations(&self, node: &Node) -> bool {
        node.op.only_selects()
            && real_operands(self.graph, node)
                .all(|(_, value)| self.graph.constant(value).is_none())
    }

    /// A node's operands as its kernel gets them. `input` is the first, if that is known.
    fn converted_operands(
        &self,
        node: &Node,
        values: &Values,
        mut input: Option<Tensor>,
    ) -> Result<Vec<Option<Tensor>>> {
        let mut converted = Vec::new();
        for (operand, tensor) in operands(self.graph, node, values).into_iter().enumerate() {
            if operand == INPUT && input.is_some() {
                converted.push(input.take());
            } else if let Some(tensor) = tensor {
                converted.push(Some(fake_quantize(
                    tensor.clone(),
                    self.conversion(node, operand),
                )?));
            } else {
                converted.push(None);
            }
        }
        Ok(converted)
    }

    fn run_node(
        &self,
        session: &mut Session,
        node: &Node,
        operands: &[Option<&Tensor>],
    ) -> Result<Vec<Tensor>> {
        session.reset_recurrent();
        Ok(session.run_node(self.id, node.id, operands)?)
    }
}
