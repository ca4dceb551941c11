//! Finds a few operators whose higher precision brings a model up to a goal.
//!
//! The search starts with every operator raised, and lowers them again in ever smaller runs for as
//! long as the goal holds, as delta debugging does (Zeller and Hildebrandt, 2002). It measures
//! whole models, so it also finds losses that arise in loops and in state, or only in two operators
//! together.
//!
//! A weighted layer never gets float weights, nor float activations in a mode that calibrates: that
//! is another mode.

mod prices;

use std::collections::VecDeque;
use std::ops::Range;

use tflc_ir::{Graph, GraphId, Module, Node, NodeId, Op};

use super::Checked;
use crate::job::Job;
use crate::kernels::Kernels;
use crate::methods::Candidate;
use crate::plan::{Plan, Scheme};
use crate::roles::{is_numeric, is_weighted, weight_operands};
use crate::validate::{Subset, Validator};
use crate::weights::WeightFormat;
use crate::{IntType, Recipe, Result, costs};

/// Each trial quantizes and runs the whole model. After this many, the operators that are still
/// raised stay so.
const MAX_TRIALS: usize = 48;
/// A model with more multiply-adds than this gets fewer trials, each of which takes up to seconds.
const LARGE_MODEL: f64 = 3e7;
const MAX_TRIALS_OF_LARGE_MODEL: usize = 16;

/// What gets higher precision, in the order in which the search gives them up: the costliest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RaiseKind {
    /// A weighted layer's activations go from 8 to 16 bits, or from dynamic quantization to float.
    LayerActivations,
    /// Weights go from 4 bits to 8, or from uint8's one scale to int8's scale for each channel.
    Weights,
    /// Another operator goes to float, or to 16 bits where float is not allowed.
    Operator,
}

impl RaiseKind {
    const ALL: [Self; 3] = [Self::LayerActivations, Self::Weights, Self::Operator];
}

/// One increase of precision at one node.
#[derive(Debug, Clone, Copy)]
pub struct Raise {
    graph: GraphId,
    node: NodeId,
    kind: RaiseKind,
    /// The node's scheme before any raise.
    scheme: Scheme,
}

pub struct Search<'a> {
    pub job: &'a Job<'a>,
    pub candidate: &'a Candidate,
    pub validator: &'a Validator<'a>,
    /// Plans whose weights and biases were optimized at high precision, from which trials take
    /// theirs.
    corrected: Vec<Plan>,
}

impl<'a> Search<'a> {
    pub fn new(job: &'a Job<'a>, candidate: &'a Candidate, validator: &'a Validator<'a>) -> Self {
        Self {
            job,
            candidate,
            validator,
            corrected: Vec::new(),
        }
    }

    /// Gives later trials biases that make up for the rounding of the weights, if that improves
    /// `best`, which is the model with all the raises.
    ///
    /// No precision of activations helps a layer whose input has a large offset, because the offset
    /// magnifies each weight's error. The candidate's own biases will not do: they were corrected
    /// for its ruined activations.
    pub fn correct_biases_if_better(
        &mut self,
        raises: &[Raise],
        best: Checked<'a>,
        samples: &Subset,
    ) -> Result<Checked<'a>> {
        let mut sets = vec![raises.to_vec()];
        if raises.iter().any(|raise| raise.kind == RaiseKind::Weights) {
            let mut with_own_weights = raises.to_vec();
            with_own_weights.retain(|raise| raise.kind != RaiseKind::Weights);
            sets.push(with_own_weights);
        }
        for raises in sets {
            let plan = self.plan_with(self.job.recipe, &raises)?;
            let corrected = self
                .candidate
                .with_corrected_biases(self.job, plan, samples)?;
            self.corrected.extend(corrected);
        }
        let corrected = self.try_raises(self.job.recipe, raises)?;
        if corrected.db() > best.db() {
            return Ok(corrected);
        }
        self.corrected.clear();
        Ok(best)
    }

    /// Every raise that the recipe's flags and rules allow, starting from this plan.
    pub fn possible_raises(&self, recipe: &Recipe, plan: &Plan) -> Vec<Raise> {
        let kernels = Kernels::new(recipe);
        let mut raises = Vec::new();
        for id in self.candidate.module.graph_ids() {
            let graph = self.candidate.module.graph(id);
            for node in graph.schedule().into_iter().map(|node| graph.node(node)) {
                let scheme = plan[id][node.id].scheme;
                // A QAT range is part of what the model computes.
                if plan[id][node.id].locked
                    || !is_numeric(graph, node)
                    || matches!(node.op, Op::FakeQuant(_))
                {
                    continue;
                }
                for kind in RaiseKind::ALL {
                    let wanted = raised(graph, node, scheme, kind, kernels);
                    if wanted != scheme && kernels.nearest_scheme(graph, node, wanted) != scheme {
                        raises.push(Raise {
                            graph: id,
                            node: node.id,
                            kind,
                            scheme,
                        });
                    }
                }
            }
        }
        raises.sort_by_key(|raise| raise.kind);
        raises
    }

    /// Quantizes the candidate's module as `recipe` says, with these raises, and measures it.
    pub fn try_raises(&self, recipe: &Recipe, raises: &[Raise]) -> Result<Checked<'a>> {
        let module = &self.candidate.module;
        let mut plan = self.plan_with(recipe, raises)?;
        for corrected in &self.corrected {
            copy_layers(module, corrected, &mut plan);
        }
        Checked::new(module, plan, self.validator)
    }

    fn plan_with(&self, recipe: &Recipe, raises: &[Raise]) -> Result<Plan> {
        let module = &self.candidate.module;
        let kernels = Kernels::new(recipe);
        let mut recipe = recipe.clone();
        for raise in raises {
            let graph = module.graph(raise.graph);
            let scheme = recipe
                .raised
                .entry((raise.graph, raise.node))
                .or_insert(raise.scheme);
            *scheme = raised(graph, graph.node(raise.node), *scheme, raise.kind, kernels);
        }
        self.candidate.plan_for(self.job, &recipe)
    }

    /// Gives up as many of the raises as the goal allows. `best` is the model with all of them.
    pub fn fewest_raises(
        &self,
        raises: Vec<Raise>,
        mut best: Checked<'a>,
        goal_db: f64,
    ) -> Result<Checked<'a>> {
        let mut is_kept = vec![true; raises.len()];
        let mut runs = runs_by_kind(&raises);
        let trials = if costs::multiply_adds(&self.candidate.module) > LARGE_MODEL {
            MAX_TRIALS_OF_LARGE_MODEL
        } else {
            MAX_TRIALS
        };
        for _ in 0..trials {
            let Some(run) = self.next_run(&mut runs, &raises) else {
                break;
            };
            let mut fewer = Vec::new();
            for (index, &raise) in raises.iter().enumerate() {
                if is_kept[index] && !run.contains(&index) {
                    fewer.push(raise);
                }
            }
            let trial = self.try_raises(self.job.recipe, &fewer)?;
            if trial.db() >= goal_db {
                is_kept[run].fill(false);
                best = trial;
            } else if run.len() > 1 {
                let middle = run.start.midpoint(run.end);
                runs.push_back(run.start..middle);
                runs.push_back(middle..run.end);
            }
        }
        Ok(best)
    }
}

/// Copies the weights and the bias of each layer that has the same format of weights in both plans.
fn copy_layers(module: &Module, from: &Plan, to: &mut Plan) {
    for id in module.graph_ids() {
        for node in module.graph(id).nodes() {
            let source = &from[id][node.id];
            let layer = &mut to[id][node.id];
            if source.bias.is_some() && source.scheme.weights() == layer.scheme.weights() {
                layer.weights.clone_from(&source.weights);
                layer.bias.clone_from(&source.bias);
            }
        }
    }
}

/// The positions of the raises of each kind.
fn runs_by_kind(raises: &[Raise]) -> VecDeque<Range<usize>> {
    let mut runs = VecDeque::new();
    let mut start = 0;
    for run in raises.chunk_by(|a, b| a.kind == b.kind) {
        runs.push_back(start..start + run.len());
        start += run.len();
    }
    runs
}

/// The scheme after a raise of this kind, or the same scheme if there is none.
fn raised(graph: &Graph, node: &Node, scheme: Scheme, kind: RaiseKind, kernels: Kernels) -> Scheme {
    let is_layer = is_weighted(&node.op);
    let has_weights = !weight_operands(graph, node).is_empty();
    let has_four_bits = scheme.weights().is_some_and(|format| format.bits == 4);
    match (kind, scheme) {
        (RaiseKind::LayerActivations, Scheme::Integer(_, format)) if is_layer => {
            Scheme::Integer(IntType::Int16, format)
        }
        (RaiseKind::LayerActivations, Scheme::Dynamic(format)) if is_layer => {
            Scheme::WeightOnly(format)
        }
        (RaiseKind::Weights, Scheme::Integer(IntType::Uint8, _)) if is_layer && has_weights => {
            Scheme::INT8
        }
        (RaiseKind::Weights, _) if has_weights && (has_four_bits || is_layer) => {
            scheme.with_weights(WeightFormat::INT8)
        }
        // An embedding table stays in 8 bits. With a float result, each of its rows gets a scale of
        // its own.
        (RaiseKind::Operator, Scheme::Integer(..)) if !is_layer && kernels.allows_float() => {
            if has_weights {
                Scheme::Dynamic(WeightFormat::INT8)
            } else {
                Scheme::Float
            }
        }
        (RaiseKind::Operator, Scheme::Integer(..)) if !is_layer && !has_weights => Scheme::INT16,
        _ => scheme,
    }
}
