//! Runs the walks that make up an import: two to load the model's state, and one per signature.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tflc_ir::{DType, Origin, Shape, Type, ValueId};
use tflc_schema::tensorflow::NodeDef;

use super::state::{ModelFiles, Resources, declares_resource};
use super::{Failure, Frame, FrontEnd, ModuleBuilder, Phase, Result, Value, Walker};
use crate::builder::module::{InputInfo, build_signatures, in_scratch_graph};
use crate::frontend::{Blocker, ImportError, ImportOptions, Translation, literal};
use crate::tensorflow::entry::{Entry, Feed, Output, PinnedTensor};
use crate::tensorflow::graph::{Edge, Input, Library, Regions, output_type};
use crate::tensorflow::model::MainGraph;
use crate::tensorflow::{TensorFlowModel, inputs, loading};

/// The types that shape inference found for tensors in the middle of the graph.
type ProbedTypes = HashMap<Edge, Type>;

/// What is known about a tensor at which the graph is cut.
struct CutType {
    /// `None` if the graph does not say, and an error if the type has no TFLite form.
    dtype: Option<Result<DType, String>>,
    shape: Shape,
}

/// Translates each of `entries` into a signature.
pub fn translate(
    model: &TensorFlowModel,
    graph: &MainGraph,
    entries: &[Entry],
    options: &ImportOptions,
) -> Result<Translation, ImportError> {
    let mut module = ModuleBuilder::new(options);
    let mut walker = Walker {
        module: &mut module,
        options,
        library: Library::new(graph.meta),
        resources: Resources::new(ModelFiles::new(model, options)?),
        phase: Phase::Convert,
        visited_nodes: 0,
        nesting: 0,
    };
    if graph
        .body
        .nodes
        .iter()
        .any(|node| declares_resource(&node.op))
    {
        let restore = loading::restore_goals(graph.meta, &graph.body);
        walker.run_loading_phase(graph, Phase::Restore, restore)?;
        let main_op = loading::main_op_goals(graph.meta, &graph.body);
        walker.run_loading_phase(graph, Phase::MainOp, main_op)?;
    }
    let keys: Vec<&str> = entries.iter().map(|entry| &*entry.key).collect();
    build_signatures(&mut walker, &keys, |walker, index| {
        // The builder may start over, and the limit on nodes applies to each attempt.
        if index == 0 {
            walker.visited_nodes = 0;
        }
        walker.translate_signature(graph, &entries[index])
    })
}

impl<'m> Walker<'m> {
    /// Walks the nodes that TensorFlow runs on loading, to learn what variables and tables hold.
    fn run_loading_phase(
        &mut self,
        graph: &MainGraph<'m>,
        phase: Phase,
        goals: Vec<Input>,
    ) -> Result<(), ImportError> {
        self.phase = phase;
        in_scratch_graph(self, |walker| {
            let mut frame = main_frame(graph, goals, []);
            for asset in loading::assets(graph.meta, &graph.body) {
                let file_name = walker.builder().constant(asset.file_name);
                frame.bind(Input::Data(asset.edge), file_name.into());
            }
            walker.evaluate(frame)?;
            Ok(())
        })
    }

    fn translate_signature(
        &mut self,
        graph: &MainGraph<'m>,
        entry: &Entry,
    ) -> Result<(), ImportError> {
        let probed = self.probe_cuts(graph, entry);
        self.phase = Phase::Convert;
        let goals = entry
            .outputs
            .iter()
            .map(|output| Input::Data(output.edge))
            .collect();
        let mut frame = main_frame(graph, goals, entry.cuts());
        for feed in &entry.feeds {
            let input = self.add_input(graph, feed, &probed);
            frame.bind(Input::Data(feed.edge), input);
        }
        for pinned in &entry.pinned {
            let constant = self.add_pinned_constant(graph, pinned, &probed)?;
            frame.bind(Input::Data(pinned.edge), constant.into());
        }

        let results = self.evaluate(frame)?;
        for (output, result) in entry.outputs.iter().zip(results) {
            self.add_output(output, graph.node(output.edge), &result)?;
        }

        let mut inputs = Vec::new();
        for feed in &entry.feeds {
            inputs.push(InputInfo {
                name: &feed.name,
                op: &graph.node(feed.edge).op,
                is_required: feed.is_required,
            });
        }
        self.module.require_input_ranks(&inputs);
        Ok(())
    }

    /// Infers the types that the uncut graph has where the user cuts it in the middle.
    fn probe_cuts(&mut self, graph: &MainGraph<'m>, entry: &Entry) -> ProbedTypes {
        let mut cuts: Vec<Edge> = entry.cuts().collect();
        cuts.retain(|edge| !inputs::must_be_fed(&graph.body, edge.node));
        if cuts.is_empty() {
            return ProbedTypes::new();
        }
        self.phase = Phase::Probe;
        in_scratch_graph(self, |walker| {
            let mut frame = main_frame(graph, cuts.iter().copied().map(Input::Data).collect(), []);
            for edge in inputs::unfed_inputs(&graph.body, &cuts, &HashSet::new()) {
                let feed = Feed::implicit(&graph.body, edge);
                let input = walker.add_input(graph, &feed, &ProbedTypes::new());
                frame.bind(Input::Data(edge), input);
            }
            // What lies before a cut need not be convertible, or even well-formed.
            let values = walker.evaluate(frame).unwrap_or_default();
            let mut types = ProbedTypes::new();
            for (&edge, value) in cuts.iter().zip(values) {
                if let Ok(tensor) = walker.tensor(&value) {
                    types.insert(edge, walker.builder().graph.ty(tensor).without_symbols());
                }
            }
            types
        })
    }

    fn add_input(&mut self, graph: &MainGraph, feed: &Feed, probed: &ProbedTypes) -> Value {
        let node = graph.node(feed.edge);
        if let Some(code) = output_type(node, feed.edge.output) {
            self.note_changed_precision(code);
        }
        match self.input_type(feed, cut_type(graph, feed.edge, probed)) {
            Ok(ty) => self.builder().graph.add_input(&feed.name, ty).into(),
            Err(cause) => Value::Poison(self.module.blockers.add(Blocker {
                node: feed.name.clone(),
                op: node.op.clone(),
                cause: Some(format!("cannot be an input: {cause}")),
                help: None,
            })),
        }
    }

    fn input_type(&mut self, feed: &Feed, in_graph: CutType) -> Result<Type, String> {
        let declared = in_graph
            .shape
            .unify(&feed.signature_shape)
            .unwrap_or(in_graph.shape);
        let shape = self
            .module
            .input_shape(&feed.name, &declared, feed.requested_shape.as_ref())
            .map_err(|error| error.to_string())?;
        let dtype = in_graph.dtype.unwrap_or(Ok(DType::F32))?;
        Ok(Type::new(dtype, shape))
    }

    fn add_pinned_constant(
        &mut self,
        graph: &MainGraph,
        pinned: &PinnedTensor,
        probed: &ProbedTypes,
    ) -> Result<ValueId, ImportError> {
        let in_graph = cut_type(graph, pinned.edge, probed);
        let dtype = in_graph
            .dtype
            .unwrap_or(Ok(literal::natural_dtype(&pinned.value)));
        let tensor = dtype
            .and_then(|dtype| literal::to_tensor(&pinned.value, dtype, &in_graph.shape))
            .map_err(|cause| {
                ImportError::invalid(format!("--constant {}: {cause}", pinned.name))
            })?;
        Ok(self.builder().constant(tensor))
    }

    fn add_output(
        &mut self,
        output: &Output,
        node: &NodeDef,
        result: &Value,
    ) -> Result<(), ImportError> {
        self.builder().origin = Origin::new(&*output.name);
        let tensor = match *result {
            Value::Tensor(_) | Value::Poison(_) => self.tensor(result),
            Value::Variable(id) => self.read_variable(id),
            _ => Err(Failure::unsupported(
                format!("gives {}, which cannot be an output", result.kind()),
                "name a tensor with --output-node",
            )),
        };
        self.module.add_output(&output.name, &node.op, tensor)
    }
}

fn main_frame<'m>(
    graph: &MainGraph<'m>,
    goals: Vec<Input>,
    cuts: impl IntoIterator<Item = Edge>,
) -> Frame<'m> {
    let regions = Regions::new(&graph.body, &goals, cuts);
    Frame::new(graph.body.clone(), Rc::new(regions), goals)
}

/// Prefers what shape inference found to what the node declares.
fn cut_type(graph: &MainGraph, edge: Edge, probed: &ProbedTypes) -> CutType {
    let node = graph.node(edge);
    let mut cut = CutType {
        dtype: inputs::declared_dtype(node, edge.output),
        shape: inputs::declared_shape(node, edge.output, graph.has_ambiguous_scalars),
    };
    if let Some(ty) = probed.get(&edge) {
        cut.dtype = Some(Ok(ty.dtype));
        if ty.shape.rank().is_some() {
            cut.shape = ty.shape.clone();
        }
    }
    cut
}
