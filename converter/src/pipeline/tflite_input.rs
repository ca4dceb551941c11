//! Reads a `.tflite` file as the input of a conversion, and keeps the signatures that were chosen.

use bytes::Bytes;
use tflc_ir::{GraphId, Module};

use crate::Error;
use crate::import::{self, ImportOptions, Layout};
use crate::passes::layout::MovedPorts;

pub fn read(bytes: Bytes, options: &ImportOptions) -> Result<Module, Error> {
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
    Ok(module)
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
