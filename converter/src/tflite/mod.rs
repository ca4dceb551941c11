//! Takes a `.tflite` file as a model to run or to convert.
//!
//! [`tflc_ir::tflite`] reads the file. This keeps the signatures that were chosen, fixes the batch
//! size, and rewrites as much as the [`TfliteForm`] asks for.

mod mediapipe;
mod normalize;
mod replace;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;

use bytes::Bytes;
use tflc_ir::{GraphId, Module, verify};

use crate::Error;
use crate::frontend::{TfliteForm, note_on_unused_batch};
use crate::import::{self, ImportOptions, Imported, Layout};
use crate::passes::layout::MovedPorts;
use crate::passes::legalize::dynamic_batch;

pub fn read(bytes: Bytes, options: &ImportOptions) -> Result<Imported, Error> {
    let mut module = tflc_ir::tflite::read(bytes)?;
    reject_tensorflow_options(options)?;
    if options.layout == Layout::Nhwc && MovedPorts::of(&module, GraphId::MAIN).is_none() {
        let message = "--layout nhwc does not apply to a .tflite file\n\
                       help: leave it out, or convert the source model with it";
        return Err(Error::Options(message.into()));
    }
    import::ensure_one_entry(options)?;
    if !options.signatures.is_empty() {
        keep_signatures(&mut module, &options.signatures)?;
    } else if options.target.is_microcontroller() {
        keep_main_graph(&mut module);
    }
    let mut notes = Vec::new();
    if options.tflite_form != TfliteForm::AsStored {
        notes = mediapipe::replace_custom_operators(&mut module);
    }
    if let Some(batch) = options.batch {
        notes.extend(fix_batch(&mut module, batch)?);
    }
    Ok(Imported { module, notes })
}

/// Readies the module for the optimization passes. Returns `false` if they are not to run.
pub fn prepare_for_passes(module: &mut Module, form: TfliteForm) -> bool {
    let TfliteForm::Optimized { keep_float16 } = form else {
        return false;
    };
    // A wrong type in the file is no internal error, and legalization names it for the user.
    if normalize::has_quantized_operators(module) || verify::module(module).is_err() {
        return false;
    }
    normalize::normalize(module, !keep_float16);
    true
}

/// Returns a note on each input that has another static batch size.
fn fix_batch(module: &mut Module, batch: NonZeroUsize) -> Result<Vec<String>, Error> {
    let was_valid = verify::module(module).is_ok();
    dynamic_batch::fix(module, batch.get());
    let mut notes = Vec::new();
    for id in dynamic_batch::entry_graphs(module) {
        let graph = module.graph(id);
        for port in graph.inputs() {
            let shape = graph.shape(port.value);
            if shape.rank() > Some(0) && shape.size(0).is_none() {
                return Err(unusable_batch(batch, "an input would be too large"));
            }
            notes.extend(note_on_unused_batch(&port.name, shape, batch));
        }
    }
    match verify::module(module) {
        Err(cause) if was_valid => Err(unusable_batch(batch, cause)),
        _ => Ok(notes),
    }
}

fn unusable_batch(batch: NonZeroUsize, cause: impl std::fmt::Display) -> Error {
    Error::Options(format!(
        "the model does not take a batch of {batch}: {cause}\n\
         help: give another --batch, or convert the source model with it"
    ))
}

fn reject_tensorflow_options(options: &ImportOptions) -> Result<(), Error> {
    let cuts_graph =
        !options.inputs.is_empty() || !options.outputs.is_empty() || !options.constants.is_empty();
    if cuts_graph || !options.tags.is_empty() || options.checkpoint.is_some() {
        let message = "--input-node, --output-node, --constant, --tags and --checkpoint \
                       do not apply to a .tflite file\n\
                       help: leave them out, or convert the source model with them";
        return Err(Error::Options(message.into()));
    }
    Ok(())
}

/// Keeps the signatures with these keys. The first of them in the file becomes the main graph.
fn keep_signatures(module: &mut Module, wanted: &[String]) -> Result<(), Error> {
    let keys: Vec<&String> = module
        .signatures
        .iter()
        .map(|signature| &signature.key)
        .collect();
    if let Some(unknown) = wanted.iter().find(|key| !keys.contains(key)) {
        let message = format!("there is no signature {unknown:?}; the file has {keys:?}");
        return Err(Error::Options(message));
    }
    module
        .signatures
        .retain(|signature| wanted.contains(&signature.key));
    module.make_main(module.signatures[0].graph);
    module.name_ports_after_keys(GraphId::MAIN);
    module.prune();
    Ok(())
}

/// TFLite Micro runs only the main graph, but would plan memory for the other signatures too.
fn keep_main_graph(module: &mut Module) {
    module
        .signatures
        .retain(|signature| signature.graph == GraphId::MAIN);
    module.signatures.truncate(1);
    module.prune();
}
