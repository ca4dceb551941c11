//! Translates a model call by call, with its nested models inlined.
//!
//! Every call is translated, also one that no output needs. Its failure blocks nothing, and its
//! operators are removed afterwards.

use std::collections::{BTreeMap, HashMap, HashSet};

use tflc_ir::{Origin, ValueId};

use super::call::{Invocation, Masked, Site};
use super::entry::TensorName;
use super::json::Json;
use super::model::{Layer, operand_indices};
use super::release::Release;
use super::{EXPORT_SAVED_MODEL, lowering};
use crate::builder::blockers::{Failure, Poison, Result};
use crate::builder::expr::Context;
use crate::builder::module::{FailedNode, FrontEnd, ModuleBuilder, Value};
use crate::builder::state::{TableId, VariableId};
use crate::frontend::{ImportError, ImportOptions};

/// One result of a call.
type Flow = Result<Masked, Poison>;

/// All results of a call. A nested model may fail in some of them only.
type Outcome = Result<Vec<Flow>, Poison>;

pub struct Walker<'m> {
    pub module: ModuleBuilder,
    pub release: Release,
    pub options: &'m ImportOptions,
    /// The state of each stateful layer and the table of each lookup layer, which all calls of
    /// that layer share.
    pub variables: HashMap<*const Layer, Vec<VariableId>>,
    pub tables: HashMap<*const Layer, TableId>,
    /// The tensors from which an attention layer has removed the mask, for all later readers.
    pub unmasked: HashSet<ValueId>,
    /// How many time steps all recurrent layers together have been unrolled for.
    pub unrolled_steps: usize,
    cuts: BTreeMap<TensorName, ValueId>,
    watched: BTreeMap<String, Option<Outcome>>,
}

impl FrontEnd for Walker<'_> {
    fn module(&mut self) -> &mut ModuleBuilder {
        &mut self.module
    }
}

impl<'m> Walker<'m> {
    pub fn new(release: Release, options: &'m ImportOptions) -> Self {
        Self {
            module: ModuleBuilder::new(options),
            release,
            options,
            variables: HashMap::new(),
            tables: HashMap::new(),
            unmasked: HashSet::new(),
            unrolled_steps: 0,
            cuts: BTreeMap::new(),
            watched: BTreeMap::new(),
        }
    }

    /// Begins a graph. The `wanted` tensors can be read with [`Self::watched`] after the walk.
    pub fn start<'n>(&mut self, wanted: impl Iterator<Item = &'n TensorName>) {
        self.unmasked.clear();
        self.unrolled_steps = 0;
        self.cuts.clear();
        self.watched = wanted.map(|name| (name.call.clone(), None)).collect();
    }

    /// Makes every reader of `name` read `tensor`.
    pub fn cut(&mut self, name: &TensorName, tensor: ValueId) {
        self.cuts.insert(name.clone(), tensor);
    }

    pub fn watched(&self, name: &TensorName) -> Result<ValueId> {
        let Some(Some(outcome)) = self.watched.get(&name.call) else {
            return Err(Failure::invalid("the layer is never reached"));
        };
        Ok(self.pick(&name.call, outcome, name.output)?.tensor)
    }

    /// Walks the outermost model, all of whose inputs have been cut.
    pub fn run_model(&mut self, model: &Layer) -> Result<(), ImportError> {
        let network = model.network();
        let mut inputs = Vec::new();
        for &input in &network.inputs {
            let name = TensorName::first_of(&network.calls[input].name);
            inputs.push(Ok(self.cuts[&name].into()));
        }
        self.run_network(model, "", &inputs, false).map(drop)
    }

    /// Translates one call of a layer, all of whose operands exist.
    pub fn apply(&mut self, invocation: Invocation) -> Result<Vec<Masked>> {
        if invocation.layer.network.is_some() {
            let operands: Vec<Flow> = invocation.operands.iter().copied().map(Ok).collect();
            let results = self.call_model(invocation, &operands)?.into_iter();
            return results
                .map(|flow| flow.map_err(Failure::Poisoned))
                .collect();
        }
        let lowering = lowering::find(invocation.layer)?;
        let site = Site::new(invocation, self.release, lowering.parameters)?;
        lowering.apply(self, &site)
    }

    /// One result of a call, or what the user has put in its place. A cut keeps the mask.
    fn pick(&self, name: &str, outcome: &Outcome, output: usize) -> Result<Masked> {
        let flow = match outcome {
            Ok(flows) => *flows.get(output).ok_or_else(|| {
                Failure::invalid(format!("the layer `{name}` has no result {output}"))
            })?,
            Err(poison) => Err(*poison),
        };
        let call = name.to_owned();
        let mut result = match self.cuts.get(&TensorName { call, output }) {
            Some(&tensor) => Masked {
                tensor,
                mask: flow.ok().and_then(|computed| computed.mask),
            },
            None => flow.map_err(Failure::Poisoned)?,
        };
        if self.unmasked.contains(&result.tensor) {
            result.mask = None;
        }
        Ok(result)
    }

    fn run_network(
        &mut self,
        model: &Layer,
        prefix: &str,
        inputs: &[Flow],
        is_training: bool,
    ) -> Result<Vec<Flow>, ImportError> {
        let network = model.network();
        let given: HashMap<usize, &Flow> = network.inputs.iter().copied().zip(inputs).collect();
        let mut names: Vec<String> = Vec::new();
        let mut outcomes: Vec<Outcome> = Vec::new();
        for (index, call) in network.calls.iter().enumerate() {
            let name = format!("{prefix}{}", call.name);
            let layer = &model.inner[call.layer];
            let mut operands = Vec::new();
            for source in &call.sources {
                let picked = self.pick(&names[source.call], &outcomes[source.call], source.output);
                operands.push(self.settle(picked, &name, layer, &[])?);
            }
            let invocation = Invocation {
                layer,
                name: &name,
                arguments: &call.arguments,
                operands: &[],
                is_training: call.arguments.asks_for_training(is_training, self.release),
                wrapper: None,
            };
            self.builder().origin = Origin::new(&*name);
            let result = match given.get(&index) {
                Some(Ok(input)) if !prefix.is_empty() => self.conform(*input, layer),
                Some(&&input) => Ok(vec![input]),
                None => self.call_layer(invocation, &operands),
            };
            let outcome = self.settle(result, &name, layer, &operands)?;
            if let Some(slot) = self.watched.get_mut(&name) {
                *slot = Some(outcome.clone());
            }
            names.push(name);
            outcomes.push(outcome);
        }
        let mut outputs = Vec::new();
        for source in &network.outputs {
            let picked = self.pick(&names[source.call], &outcomes[source.call], source.output);
            outputs.push(self.settle(picked, &model.name, model, &[])?);
        }
        Ok(outputs)
    }

    /// Turns a failure into a blocker.
    fn settle<T>(
        &mut self,
        result: Result<T>,
        name: &str,
        layer: &Layer,
        operands: &[Flow],
    ) -> Result<Result<T, Poison>, ImportError> {
        let failure = match result {
            Ok(value) => return Ok(Ok(value)),
            Err(failure) => failure,
        };
        let poisons = operands.iter().filter_map(|flow| flow.err());
        let node = FailedNode {
            name,
            op: &layer.operator(),
            operands: &Vec::from_iter(poisons.map(Value::Poison)),
            help_if_unknown: Some(EXPORT_SAVED_MODEL.to_owned()),
        };
        Ok(Err(self.module.record_failure(node, failure)?))
    }

    fn call_layer(&mut self, invocation: Invocation, operands: &[Flow]) -> Result<Vec<Flow>> {
        if invocation.layer.network.is_some() {
            return self.call_model(invocation, operands);
        }
        // An unknown layer is reported even if an earlier one has failed.
        for layer in invocation.layer.tree() {
            if layer.network.is_none() {
                lowering::find(layer)?;
            }
        }
        let operands: Result<Vec<Masked>, Poison> = operands.iter().copied().collect();
        let results = self.apply(Invocation {
            operands: &operands.map_err(Failure::Poisoned)?,
            ..invocation
        })?;
        Ok(results.into_iter().map(Ok).collect())
    }

    fn call_model(&mut self, invocation: Invocation, operands: &[Flow]) -> Result<Vec<Flow>> {
        let model = invocation.layer;
        let keywords = &invocation.arguments.keywords;
        let given = invocation.arguments.positional.first();
        let given = given.or(keywords.get("inputs")).unwrap_or(&Json::Null);
        let mut inputs = Vec::new();
        for index in model.match_inputs(given) {
            inputs.extend(operands.get(index));
        }
        if inputs.len() != model.network().inputs.len() {
            return Err(Failure::invalid("it is given the wrong number of inputs"));
        }
        let masks = match keywords.get("mask") {
            Some(Json::Array(masks)) => masks.iter().collect(),
            other => Vec::from_iter(other),
        };
        for (input, mask) in inputs.iter_mut().zip(masks) {
            if let Some(&mask) = operand_indices(mask)
                .first()
                .and_then(|&at| operands.get(at))
            {
                *input = with_mask(*input, mask);
            }
        }
        let prefix = format!("{}/", invocation.name);
        Ok(self.run_network(model, &prefix, &inputs, invocation.is_training)?)
    }

    /// A nested model casts its input to the declared type, and adds or drops a last axis of 1.
    fn conform(&mut self, input: Masked, layer: &Layer) -> Result<Vec<Flow>> {
        let declared = layer.input_type()?;
        let cx = Context::new(self.builder());
        let mut x = cx.value(input.tensor);
        if layer.setting("dtype").is_string() {
            x = x.cast(declared.dtype);
        }
        if let Some(rank) = x.shape().rank()
            && let Some(expected) = declared.shape.rank()
        {
            if rank == expected + 1 && x.shape().size(-1) == Some(1) {
                x = x.squeeze(vec![-1]);
            } else if rank + 1 == expected && declared.shape.size(-1) == Some(1) {
                x = x.expand_dims(-1);
            }
        }
        let tensor = cx.finish(Ok(vec![x]))?[0];
        Ok(vec![Ok(Masked { tensor, ..input })])
    }
}

fn with_mask(input: Flow, mask: Flow) -> Flow {
    Ok(Masked {
        tensor: input?.tensor,
        mask: Some(mask?.tensor),
    })
}
