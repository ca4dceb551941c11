//! Finds the operator at which a quantized model first falls under the floor, on the way to a
//! ruined output.

use std::collections::BTreeMap;

use tflc_ir::{DType, Graph, GraphId, Module, Node, Tensor, ValueId};
use tflc_runtime::{Kernels, Program, Samples};

use super::Checked;
use crate::Result;
use crate::metrics::{OutputKind, PartSums, real};
use crate::roles::real_operands;
use crate::validate::{OutputAccuracy, Validator, stored_inputs};

/// Every tensor of the model is measured, so few samples are used.
const MAX_SAMPLES: usize = 8;

/// Where the loss in `output` arises, as a phrase.
pub fn describe(
    ruined: &Checked,
    output: &OutputAccuracy,
    validator: &Validator,
    floor_db: f64,
) -> Result<Option<String>> {
    let float = ruined.float;
    if ruined.assessment.failure.is_some() {
        return Ok(None);
    }
    let graph = float.graph(output.graph);
    let sqnr_by_value = worst_part_of_each_value(float, &ruined.module, output.graph, validator)?;

    let mut value = graph.outputs()[output.position].value;
    let quantized = ruined.module.graph(output.graph);
    let output_type = quantized.dtype(quantized.outputs()[output.position].value);
    let is_computed_well = sqnr_by_value.get(&value).is_some_and(|&db| db >= floor_db);
    if is_computed_well && output_type != DType::F32 {
        return Ok(Some(format!(
            "where the output is stored as {}, with one scale for all of it",
            output_type.name()
        )));
    }
    // Walk back from the output, to the first node whose operands are all above the floor.
    while let Some(node) = graph.producer(value) {
        let Some(operand) = worst_operand(graph, node, &sqnr_by_value, floor_db) else {
            let scheme = ruined.plan[output.graph][node.id].scheme;
            let name = node.origin.name().escape_debug();
            let op = node.op.name();
            return Ok(Some(format!(
                "at `{name}` ({op}), which computes in {scheme}"
            )));
        };
        value = operand;
    }
    Ok(describe_input(graph, quantized, value))
}

/// The node's operand with the least SQNR, if that is under the floor.
fn worst_operand(
    graph: &Graph,
    node: &Node,
    sqnr_by_value: &BTreeMap<ValueId, f64>,
    floor_db: f64,
) -> Option<ValueId> {
    let mut worst = None;
    let mut least_db = floor_db;
    for (_, operand) in real_operands(graph, node) {
        if let Some(&db) = sqnr_by_value.get(&operand)
            && db < least_db
        {
            worst = Some(operand);
            least_db = db;
        }
    }
    worst
}

fn describe_input(float: &Graph, quantized: &Graph, value: ValueId) -> Option<String> {
    let port = float.inputs().iter().find(|port| port.value == value)?;
    Some(format!(
        "where the input `{}` is stored as {}",
        port.name.escape_debug(),
        quantized.dtype(value).name()
    ))
}

/// Applying a plan keeps the ids of values, so the two models can be compared value by value.
fn worst_part_of_each_value(
    float: &Module,
    quantized: &Module,
    id: GraphId,
    validator: &Validator,
) -> Result<BTreeMap<ValueId, f64>> {
    let float_program = Program::new(float, Kernels::Litert)?;
    let quantized_program = Program::new(quantized, validator.kernels())?;
    let mut float_session = float_program.session();
    let mut quantized_session = quantized_program.session();
    let graph = quantized.graph(id);

    let mut sums: BTreeMap<ValueId, PartSums> = BTreeMap::new();
    let samples = validator.samples().of_graph(float, id).first(MAX_SAMPLES);
    for index in 0..samples.len() {
        let inputs = samples.sample(index).map_err(tflc_runtime::Error::Sample)?;
        let mut expected = BTreeMap::new();
        float_session.run_observed(id, inputs.clone(), &mut keep_into(&mut expected, id))?;
        let mut actual = BTreeMap::new();
        quantized_session.run_observed(
            id,
            stored_inputs(graph, inputs)?,
            &mut keep_into(&mut actual, id),
        )?;

        for (value, expected) in expected
            .iter()
            .filter(|(_, tensor)| tensor.dtype() == DType::F32)
        {
            let Some(stored) = actual.get(value) else {
                continue;
            };
            let one = PartSums::of(
                &real(stored, graph.ty(*value))?,
                expected,
                OutputKind::Values,
            )?;
            sums.entry(*value).or_default().merge(one);
        }
    }
    Ok(sums
        .into_iter()
        .map(|(value, sums)| (value, sums.worst_part().sqnr_db))
        .collect())
}

/// An observer that keeps the tensors of one graph.
fn keep_into(
    tensors: &mut BTreeMap<ValueId, Tensor>,
    id: GraphId,
) -> impl FnMut(GraphId, ValueId, &Tensor) {
    move |graph, value, tensor| {
        if graph == id {
            tensors.insert(value, tensor.clone());
        }
    }
}
