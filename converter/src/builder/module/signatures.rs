//! Runs a front end once for each signature, and assembles the graphs into a module.
//!
//! The module's graphs are those of the signatures, then the initializer if there is run-time
//! state, and then the branches and loop bodies.

use std::mem;

use tflc_ir::{Graph, GraphId, Module, Op, Origin, Signature};

use super::FrontEnd;
use crate::builder::cleanup;
use crate::builder::scope::Scope;
use crate::frontend::names::quoted_list;
use crate::frontend::{ImportError, Translation};

/// Builds a module with one signature for each of `keys`.
///
/// `emit` is given the index of a key, and fills the current graph with that signature. It is
/// called again for all of them whenever a variable or table turns out to need run-time state.
pub fn build_signatures<F: FrontEnd>(
    front_end: &mut F,
    keys: &[&str],
    emit: impl Fn(&mut F, usize) -> Result<(), ImportError>,
) -> Result<Translation, ImportError> {
    let mut module = build_once(front_end, keys, &emit)?;
    while front_end.module().state.take_outdated() {
        module = build_once(front_end, keys, &emit)?;
    }
    let builder = front_end.module();
    if builder.blockers.has_only_failed_writes()
        && let Some(needed) = cleanup::remove_unused_variables(&mut module)
    {
        builder.blockers.ignore_writes_except(&needed);
    }
    Ok(Translation {
        module,
        notes: mem::take(&mut builder.notes).into_iter().collect(),
        blockers: builder.blockers.report(),
    })
}

fn build_once<F: FrontEnd>(
    front_end: &mut F,
    keys: &[&str],
    emit: &impl Fn(&mut F, usize) -> Result<(), ImportError>,
) -> Result<Module, ImportError> {
    let builder = front_end.module();
    builder.blockers = Default::default();
    builder.notes.clear();
    builder.traced_needs = 0;
    let initializer = builder
        .state
        .needs_initializer()
        .then_some(GraphId(keys.len() as u32));
    let reserved = keys.len() + usize::from(initializer.is_some());
    builder.graphs = vec![Graph::new(""); reserved];

    let mut signatures = Vec::new();
    let mut unblocked_keys = Vec::new();
    for (index, &key) in keys.iter().enumerate() {
        let raised_before = front_end.module().blockers.raised_count();
        front_end.module().scope = signature_scope(key, initializer);
        emit(front_end, index)?;

        let builder = front_end.module();
        let finished = mem::replace(&mut builder.scope, Scope::new(""));
        builder.graphs[index] = finished.builder.graph;
        signatures.push(Signature::new(key, GraphId(index as u32)));
        if builder.blockers.raised_count() == raised_before {
            unblocked_keys.push(key);
        }
    }

    let builder = front_end.module();
    if !unblocked_keys.is_empty() && unblocked_keys.len() < keys.len() {
        let choices = quoted_list(unblocked_keys);
        let advice = format!("--signature picks one that converts: {choices}");
        builder.blockers.suggest_alternative(advice);
    }
    if let Some(id) = initializer {
        builder.graphs[id.index()] = builder
            .state
            .initializer()
            .map_err(|_| ImportError::invalid("the variables and tables cannot be initialized"))?;
    }
    Ok(Module {
        graphs: mem::take(&mut builder.graphs),
        signatures,
        metadata: Vec::new(),
    })
}

/// Starts a signature's graph, which first calls the initializer if there is one.
fn signature_scope(key: &str, initializer: Option<GraphId>) -> Scope {
    let mut scope = Scope::new(key);
    if let Some(init) = initializer {
        let origin = Origin::new("initializer");
        scope
            .builder
            .graph
            .add_node(Op::CallOnce { init }, &[], Vec::new(), origin);
    }
    scope
}

/// Runs `build` in an empty graph that is then thrown away, along with its blockers and notes.
///
/// This lets a front end evaluate constants or infer types without adding to the model.
pub fn in_scratch_graph<F: FrontEnd, T>(front_end: &mut F, build: impl FnOnce(&mut F) -> T) -> T {
    let builder = front_end.module();
    let scope = mem::replace(&mut builder.scope, Scope::new(""));
    let outer_scopes = mem::take(&mut builder.outer_scopes);
    let blockers = mem::take(&mut builder.blockers);
    let notes = mem::take(&mut builder.notes);
    let was_scratch = mem::replace(&mut builder.is_scratch, true);

    let result = build(front_end);

    let builder = front_end.module();
    builder.scope = scope;
    builder.outer_scopes = outer_scopes;
    builder.blockers = blockers;
    builder.notes = notes;
    builder.is_scratch = was_scratch;
    result
}
