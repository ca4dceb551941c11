//! Builds the model's one signature: adds its inputs and constants, walks it, and adds its outputs.

use std::collections::{BTreeMap, HashSet};

use tflc_ir::{DType, Shape, Type, ValueId};

use super::KerasModel;
use super::entry::{Cut, Entry, SIGNATURE_KEY, TensorName};
use super::walk::Walker;
use crate::builder::blockers::{Failure, Result};
use crate::builder::cleanup;
use crate::builder::lstm::LstmForm;
use crate::builder::module::{FrontEnd, InputInfo, build_signatures};
use crate::frontend::names::note_on_further_inputs;
use crate::frontend::{ImportError, ImportOptions, Translation, literal};

type Types = BTreeMap<TensorName, Type>;

pub fn translate(model: &KerasModel, options: &ImportOptions) -> Result<Translation, ImportError> {
    let entry = Entry::new(&model.root, options)?;
    let types = types_of_cuts(model, &entry, options)?;
    let mut walker = Walker::new(model.release, options);
    let mut translation = build_signatures(&mut walker, &[SIGNATURE_KEY], |walker, _| {
        emit(walker, model, &entry, &types)
    })?;
    if translation.blockers.is_empty() {
        let required = entry.cuts.iter().filter(|cut| cut.is_required);
        let required: HashSet<&str> = required.map(|cut| &*cut.name).collect();
        let module = &mut translation.module;
        cleanup::finish(module, &[required], LstmForm::for_options(options));
        let graph = module.graph(module.signatures[0].graph);
        let note = note_on_further_inputs(graph, options);
        translation.notes.extend(note);
    }
    Ok(translation)
}

fn emit(
    walker: &mut Walker,
    model: &KerasModel,
    entry: &Entry,
    types: &Types,
) -> Result<(), ImportError> {
    walker.start(entry.outputs.iter().map(|output| &output.tensor));
    let mut inputs = Vec::new();
    for cut in &entry.cuts {
        add_cut(walker, cut, types.get(&cut.tensor))?;
        inputs.push(InputInfo {
            name: &cut.name,
            op: "InputLayer",
            is_required: cut.is_required,
        });
    }
    walker.run_model(&model.root)?;
    for output in &entry.outputs {
        let tensor = walker.watched(&output.tensor);
        walker.module.add_output(&output.name, "output", tensor)?;
    }
    walker.module.require_input_ranks(&inputs);
    Ok(())
}

/// A tensor after a blocker has no known type. It is taken to be float32.
fn add_cut(walker: &mut Walker, cut: &Cut, known: Option<&Type>) -> Result<(), ImportError> {
    let declared = known.map_or(Shape::UNRANKED, |ty| ty.shape.clone());
    let dtype = known.map(|ty| ty.dtype);
    let requested = cut.requested_shape.as_ref();
    let tensor = match &cut.value {
        Some(value) => {
            let dtype = dtype.unwrap_or_else(|| literal::natural_dtype(value));
            let tensor = literal::to_tensor(value, dtype, &declared);
            let tensor = tensor.map_err(|cause| format!("--constant {}: {cause}", cut.name));
            walker
                .builder()
                .constant(tensor.map_err(ImportError::invalid)?)
        }
        None => {
            let shape = walker.module.input_shape(&cut.name, &declared, requested);
            let shape = shape.map_err(|error| format!("input `{}`: {error}", cut.name));
            let shape = shape.map_err(ImportError::invalid)?;
            let ty = Type::new(dtype.unwrap_or(DType::F32), shape);
            walker.builder().graph.add_input(&cut.name, ty)
        }
    };
    walker.cut(&cut.tensor, tensor);
    Ok(())
}

/// The types of the model's own inputs, and those that the whole model has at the other cuts.
fn types_of_cuts(
    model: &KerasModel,
    entry: &Entry,
    options: &ImportOptions,
) -> Result<Types, ImportError> {
    let network = model.root.network();
    let mut types = Types::new();
    for &input in &network.inputs {
        let call = &network.calls[input];
        let ty = model.root.inner[call.layer].input_type()?;
        types.insert(TensorName::first_of(&call.name), ty);
    }
    let (own, inner): (Vec<&Cut>, Vec<&Cut>) =
        (entry.cuts.iter()).partition(|cut| types.contains_key(&cut.tensor));
    if inner.is_empty() {
        return Ok(types);
    }

    // A size that the user gives at a cut may differ from the one that the target would choose.
    let plain = ImportOptions {
        keep_lstm_loops: options.keep_lstm_loops,
        ..ImportOptions::default()
    };
    let mut walker = Walker::new(model.release, &plain);
    walker.start(inner.iter().map(|cut| &cut.tensor));
    for cut in own {
        add_cut(&mut walker, cut, types.get(&cut.tensor))?;
    }
    walker.run_model(&model.root)?;
    for cut in inner {
        if let Some(tensor) = probed(walker.watched(&cut.tensor), cut)? {
            let ty = walker.builder().graph.ty(tensor).without_symbols();
            types.insert(cut.tensor.clone(), ty);
        }
    }
    Ok(types)
}

/// What lies before a cut need not be convertible.
fn probed(result: Result<ValueId>, cut: &Cut) -> Result<Option<ValueId>, ImportError> {
    match result {
        Err(Failure::Refused(refusal)) => {
            Err(ImportError::invalid(format!("`{}`: {refusal}", cut.name)))
        }
        other => Ok(other.ok()),
    }
}
