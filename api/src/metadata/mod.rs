//! Model metadata, from which MediaPipe Tasks and Android Studio learn how to feed a model and what
//! its answers mean.
//!
//! A conversion writes the metadata into the float model, so that calibration finds the
//! normalization there, and corrects it after quantization.
//!
//! | Module | Job |
//! |---|---|
//! | `options` | The `[metadata]` table of a recipe |
//! | `document`, `files` | Load and store the flatbuffer, and the archive of files after the model |
//! | `image`, `vocabulary` | Describe the inputs |
//! | `outputs`, `detector` | Describe the outputs |
//! | `fold` | Builds into the model a normalization that applications cannot apply |
//! | `quantization`, `signature` | Keep the metadata true when tensors change their type, or go |
//! | `summary`, `obstacles` | Show the metadata, and what MediaPipe would refuse |

mod detector;
mod document;
mod files;
mod fold;
mod image;
mod obstacles;
mod options;
mod outputs;
mod quantization;
mod signature;
mod summary;
mod vocabulary;

use document::Document;
pub use fold::is_folded;
pub use options::MetadataOptions;
pub use outputs::stored_class_names;
pub use quantization::BeforeQuantizing;
pub use signature::drop_if_stale;
pub use summary::MetadataSummary;
use tflc_ir::tflite::metadata::{MODEL_METADATA, input_normalization};
use tflc_ir::{Graph, GraphId, Module, Port};
use tflc_schema::metadata as fb;

use crate::{Data, Error, Model, Monitor, Result, text};

/// All that may tell something about a model.
pub struct Sources<'a> {
    pub options: &'a MetadataOptions,
    pub model: &'a Model,
    pub calibration: Option<&'a Data>,
    pub monitor: &'a dyn Monitor,
}

/// Gives the module metadata. What it has already is kept, unless the sources say otherwise.
pub fn describe(module: &mut Module, sources: &Sources) -> Result<()> {
    let options = sources.options;
    let mut document = load_or_start(module, sources.monitor)?;
    describe_model(&mut document, options)?;
    image::describe(&mut document, module, sources)?;

    let graph = module.graph(GraphId::MAIN);
    for (name, input) in &options.inputs {
        let position = position_of("input", name, graph.inputs())?;
        let tensor = &mut document.inputs[position];
        replace(&mut tensor.name, &input.name);
        replace(&mut tensor.description, &input.description);
    }
    describe_audio(&mut document, graph, options)?;
    vocabulary::describe(&mut document, graph, options)?;
    detector::describe(&mut document, graph, options.detector.as_ref())?;
    outputs::describe(&mut document, graph, sources)?;
    document.store(module)
}

/// Lets a reference take the same samples as the candidate, whose metadata says how images are fed.
pub fn feed_like(reference: &mut Module, candidate: &Module) -> Result<()> {
    if is_folded(candidate) {
        fold::copy(candidate, reference)?;
    } else if input_normalization(reference).is_some() {
        return Ok(());
    }
    if let Some(bytes) = candidate.metadata_entry(MODEL_METADATA) {
        reference.set_metadata_entry(MODEL_METADATA, bytes.clone());
    }
    Ok(())
}

fn load_or_start(module: &mut Module, monitor: &dyn Monitor) -> Result<Document> {
    let loaded = Document::load(module).unwrap_or_else(|error| {
        monitor.warn(&format!("{error}, and is replaced"));
        None
    });
    // Metadata can describe only the main graph, and the samples feed the entry.
    let entry = tflc_quant::entry(module);
    let mut document = match loaded {
        None => {
            module.make_main(entry);
            Document::default()
        }
        Some(document) if entry == GraphId::MAIN => document,
        Some(_) => {
            let cause = "the model's metadata is for another signature than its default one";
            return Err(Error::model(cause).help("choose one with --signature"));
        }
    };
    let graph = module.graph(GraphId::MAIN);
    complete(&mut document.inputs, graph.inputs());
    complete(&mut document.outputs, graph.outputs());
    Ok(document)
}

/// Gives every port its metadata, with a name, which MediaPipe reads without checking for it.
fn complete(tensors: &mut Vec<fb::TensorMetadataT>, ports: &[Port]) {
    tensors.resize_with(ports.len(), Default::default);
    for (tensor, port) in tensors.iter_mut().zip(ports) {
        tensor.name.get_or_insert_with(|| port.name.clone());
        if tensor.content.is_none() {
            let feature = fb::ContentPropertiesT::FeatureProperties(Box::default());
            document::set_content(tensor, feature);
        }
    }
}

fn describe_model(document: &mut Document, options: &MetadataOptions) -> Result<()> {
    let model = &mut document.model;
    replace(&mut model.name, &options.name);
    replace(&mut model.description, &options.description);
    replace(&mut model.version, &options.version);
    replace(&mut model.author, &options.author);
    replace(&mut model.license, &options.license);
    for path in &options.files {
        let content = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // A file of this name from an earlier conversion gives way to the new one.
        let listed = document.model.associated_files.get_or_insert_default();
        listed.retain(|file| file.name.as_deref() != Some(&name));
        let file = document.add_file(&name, fb::AssociatedFileType::DESCRIPTIONS, content);
        let listed = document.model.associated_files.get_or_insert_default();
        listed.push(file);
    }
    Ok(())
}

fn describe_audio(document: &mut Document, graph: &Graph, options: &MetadataOptions) -> Result<()> {
    let Some(sample_rate) = options.sample_rate else {
        return Ok(());
    };
    if graph.inputs().len() != 1 {
        return Err(Error::usage("`sample-rate` is for a model with one input"));
    }
    let mut audio = Box::<fb::AudioPropertiesT>::default();
    audio.sample_rate = sample_rate.get();
    audio.channels = options.audio_channels.map_or(1, |channels| channels.get());
    let content = fb::ContentPropertiesT::AudioProperties(audio);
    document::set_content(&mut document.inputs[0], content);
    Ok(())
}

fn replace(field: &mut Option<String>, given: &Option<String>) {
    if given.is_some() {
        field.clone_from(given);
    }
}

/// The position of the input or output that a recipe names.
fn position_of(role: &str, name: &str, ports: &[Port]) -> Result<usize> {
    let position = ports.iter().position(|port| port.name == name);
    position.ok_or_else(|| {
        let name = text::quote(name);
        let known = text::quote_all(ports.iter().map(|port| &*port.name));
        Error::usage(format!(
            "the recipe's metadata names the {role} {name}, but the model has {known}"
        ))
    })
}
