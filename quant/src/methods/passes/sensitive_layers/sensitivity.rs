//! Sensitivity analysis: measures how much noise one part of the float model adds to its outputs,
//! when only that part is quantized.

use std::sync::Arc;

use rayon::prelude::*;
use tflc_ir::{Graph, GraphId, Module, Node, NodeId, Source, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples, Session};

use crate::methods::passes::weight_clipping::clipped_weights;
use crate::methods::support::simulate::{
    SimulatedLayer, Values, fake_quantize, is_stateless, operands, scheduled_nodes,
};
use crate::metrics::{Closeness, Noise};
use crate::plan::{NodePlan, Scheme};
use crate::roles::is_real;
use crate::validate::Subset;
use crate::weights::WeightFormat;
use crate::{Affine, Progress, Result, report};

const STAGE: &str = "measuring sensitivity";
/// The most memory for the tensors of the samples. At least one sample is used.
const MAX_BYTES: usize = 1 << 30;
/// Each probe runs the rest of the model, so the work grows with probes times nodes.
const MAX_NODE_RUNS: usize = 1 << 22;
/// Fewer rows of results give no reliable mean.
const MIN_ROWS: usize = 16;

/// A part of the model to quantize.
pub enum Probe {
    /// A layer with its weights rounded to this format, and the mean of the error removed.
    Weights(NodeId, WeightFormat),
    /// Activations that are rounded with these parameters.
    Activations(Vec<(ValueId, Affine)>),
}

/// For each probe in a graph, the greatest noise-to-signal ratio that it causes in an output.
/// Returns `None` if no sample is for that graph, or if the model has state or is too large.
pub fn measure(
    module: &Module,
    id: GraphId,
    probes: &[Probe],
    samples: &Subset,
    progress: &Progress,
) -> Result<Option<Vec<f64>>> {
    let samples = &samples.of_graph(module, id);
    let graph = module.graph(id);
    let order = scheduled_nodes(graph);
    if samples.is_empty() || !is_stateless(module) || probes.len() * order.len() > MAX_NODE_RUNS {
        return Ok(None);
    }
    let program = Program::new(module, Kernels::Litert)?;
    let model = Model {
        id,
        graph,
        order,
        program: &program,
    };
    let runs = model.run_in_float(samples)?;
    let mut noises = Vec::new();
    for (index, probe) in probes.iter().enumerate() {
        report(progress, STAGE, index, probes.len())?;
        noises.push(model.noise(probe, &runs)?);
    }
    report(progress, STAGE, probes.len(), probes.len())?;
    Ok(Some(noises))
}

struct Model<'a> {
    id: GraphId,
    graph: &'a Graph,
    order: Vec<&'a Node>,
    program: &'a Program<'a>,
}

impl Model<'_> {
    /// All values of as many samples as fit the memory.
    fn run_in_float(&self, samples: &dyn Samples) -> Result<Vec<Values>> {
        let mut runs = Vec::new();
        let mut bytes = 0;
        while runs.len() < samples.len() && bytes < MAX_BYTES {
            let inputs = samples
                .sample(runs.len())
                .map_err(tflc_runtime::Error::Sample)?;
            let mut values: Values = vec![None; self.graph.value_slots()];
            self.program
                .session()
                .run_observed(self.id, inputs, &mut |graph, value, tensor| {
                    if graph == self.id && !matches!(self.graph.value(value).source, Source::State)
                    {
                        bytes += tensor.byte_len();
                        values[value.index()] = Some(tensor.clone());
                    }
                })?;
            runs.push(values);
        }
        Ok(runs)
    }

    fn noise(&self, probe: &Probe, runs: &[Values]) -> Result<f64> {
        let mut rounding = vec![None; self.graph.value_slots()];
        let mut changed: Vec<Values> = vec![vec![None; rounding.len()]; runs.len()];
        match probe {
            Probe::Activations(rounded) => {
                for &(value, params) in rounded {
                    rounding[value.index()] = Some(params);
                }
            }
            Probe::Weights(layer, format) => {
                let node = self.graph.node(*layer);
                let results = self.results_with_rounded_weights(node, *format, runs)?;
                for (changed, result) in changed.iter_mut().zip(results) {
                    changed[node.outputs[0].index()] = Some(result);
                }
            }
        }
        let noises: Vec<Vec<Noise>> = runs
            .par_iter()
            .zip(changed)
            .map(|(exact, changed)| self.propagate(exact, changed, &rounding))
            .collect::<Result<_>>()?;

        let mut totals = vec![Noise::default(); self.graph.outputs().len()];
        for outputs in noises {
            for (total, noise) in totals.iter_mut().zip(outputs) {
                *total += noise;
            }
        }
        Ok(totals.into_iter().map(Noise::ratio).fold(0.0, f64::max))
    }

    /// A layer's result in each run, with its weights in `format`. Empty if it cannot be run so.
    fn results_with_rounded_weights(
        &self,
        node: &Node,
        format: WeightFormat,
        runs: &[Values],
    ) -> Result<Vec<Tensor>> {
        let scheme = Scheme::WeightOnly(format);
        let weights = clipped_weights(self.graph, node, scheme)?.map(Arc::new);
        let plan = NodePlan {
            scheme,
            weights,
            ..NodePlan::default()
        };
        let exact: Option<Vec<&Tensor>> = runs
            .iter()
            .map(|run| run[node.outputs[0].index()].as_ref())
            .collect();
        let layer = SimulatedLayer::new(self.graph, node, &plan, format)?;
        let Some((layer, exact)) = layer.zip(exact) else {
            return Ok(Vec::new());
        };
        let program = Program::new(&layer.module, Kernels::Litert)?;
        let results = runs.par_iter().map(|values| {
            let operands = operands(self.graph, node, values);
            Ok(layer.run(&mut program.session(), &operands)?.remove(0))
        });
        without_mean_error(results.collect::<Result<_>>()?, &exact)
    }

    /// Reruns what depends on a changed or rounded value, and returns the noise in each output.
    fn propagate(
        &self,
        exact: &Values,
        mut changed: Values,
        rounding: &[Option<Affine>],
    ) -> Result<Vec<Noise>> {
        let mut session = self.program.session();
        for port in self.graph.inputs() {
            round_value(port.value, rounding, exact, &mut changed)?;
        }
        let values = (0..exact.len() as u32).map(ValueId);
        let mut uses_left: Vec<usize> = values.map(|value| self.graph.uses(value).len()).collect();
        for node in &self.order {
            if node
                .inputs
                .iter()
                .any(|value| changed[value.index()].is_some())
            {
                self.rerun(&mut session, node, exact, &mut changed);
            }
            for &value in &node.outputs {
                round_value(value, rounding, exact, &mut changed)?;
            }
            for &value in &node.inputs {
                if !self.graph.is_output(value) {
                    uses_left[value.index()] -= 1;
                    if uses_left[value.index()] == 0 {
                        changed[value.index()] = None;
                    }
                }
            }
        }
        self.output_noises(exact, &changed)
    }

    fn rerun(&self, session: &mut Session, node: &Node, exact: &Values, changed: &mut Values) {
        let mut operands = operands(self.graph, node, exact);
        for (operand, value) in operands.iter_mut().zip(&node.inputs) {
            *operand = changed[value.index()].as_ref().or(*operand);
        }
        session.reset_recurrent();
        // A disturbed index or size may be out of bounds. The node's exact results then stand.
        let results = session
            .run_node(self.id, node.id, &operands)
            .unwrap_or_default();
        for (value, result) in node.outputs.iter().zip(results) {
            changed[value.index()] = Some(result);
        }
    }

    /// Integer outputs count only if there are no others, since rounding may always flip an index.
    fn output_noises(&self, exact: &Values, changed: &Values) -> Result<Vec<Noise>> {
        let ports = self.graph.outputs();
        let has_real_outputs = ports.iter().any(|port| is_real(self.graph, port.value));
        let mut noises = vec![Noise::default(); ports.len()];
        for (port, noise) in ports.iter().zip(&mut noises) {
            if has_real_outputs && !is_real(self.graph, port.value) {
                continue;
            }
            let Some(expected) = &exact[port.value.index()] else {
                continue;
            };
            let actual = changed[port.value.index()].as_ref().unwrap_or(expected);
            let closeness = Closeness::of(actual, expected)?;
            // A lost output counts as 0 dB, since a bounded ratio keeps the layers comparable.
            let is_lost = closeness.mismatch.is_some() || !closeness.noise.error.is_finite();
            *noise = if is_lost {
                Noise {
                    signal: 1.0,
                    error: 1.0,
                }
            } else {
                closeness.noise
            };
        }
        Ok(noises)
    }
}

/// Rounds a value, if the probe asks for that.
fn round_value(
    value: ValueId,
    rounding: &[Option<Affine>],
    exact: &Values,
    changed: &mut Values,
) -> Result<()> {
    let index = value.index();
    if rounding[index].is_some()
        && let Some(tensor) = changed[index].take().or(exact[index].clone())
    {
        changed[index] = Some(fake_quantize(tensor, rounding[index])?);
    }
    Ok(())
}

/// Takes each channel's mean error off `results`, as bias correction would.
///
/// The mean is over all samples, because one bias serves them all. A sample's own mean is all that
/// a global pooling passes on, so taking that off would hide the error.
fn without_mean_error(results: Vec<Tensor>, exact: &[&Tensor]) -> Result<Vec<Tensor>> {
    if results.len() < 2 {
        return Ok(results);
    }
    let channels = results[0].shape().last().copied().unwrap_or(1).max(1);
    let rows = results.iter().map(Tensor::len).sum::<usize>() / channels;
    if rows < MIN_ROWS {
        return Ok(results);
    }
    let mut means = vec![0.0; channels];
    for (result, exact) in results.iter().zip(exact) {
        let result = result.values::<f32>()?;
        let exact = exact.values::<f32>()?;
        for (row, exact_row) in result.chunks(channels).zip(exact.chunks(channels)) {
            for ((mean, x), exact) in means.iter_mut().zip(row).zip(exact_row) {
                *mean += (x - exact) / rows as f32;
            }
        }
    }
    let mut corrected = Vec::new();
    for result in results {
        let mut values = result.values::<f32>()?.into_owned();
        for row in values.chunks_mut(channels) {
            for (x, mean) in row.iter_mut().zip(&means) {
                *x -= mean;
            }
        }
        corrected.push(Tensor::from_vec(result.shape(), values)?);
    }
    Ok(corrected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(x: f32) -> Tensor {
        Tensor::from_vec(&[16, 2], vec![x; 32]).unwrap()
    }

    #[test]
    fn only_the_error_that_the_samples_share_is_taken_off() {
        let zeros = filled(0.0);
        let corrected =
            without_mean_error(vec![filled(1.0), filled(3.0)], &[&zeros, &zeros]).unwrap();
        assert_eq!(corrected[0].values::<f32>().unwrap()[..], [-1.0; 32]);
        assert_eq!(corrected[1].values::<f32>().unwrap()[..], [1.0; 32]);
    }
}
