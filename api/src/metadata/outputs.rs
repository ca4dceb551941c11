//! Describes what the outputs mean: the names of their classes, a threshold, an activation.

use std::path::Path;

use flatbuffers::FlatBufferBuilder;
use tflc_ir::{Graph, Module};
use tflc_schema::{mediapipe, metadata as fb};

use super::document::{self, Document};
use super::options::{Activation, OutputOptions};
use super::{Sources, detector, files, position_of, replace};
use crate::classes::ClassNames;
use crate::data::ImageLayout;
use crate::{Data, Error, Monitor, Result, text};

/// How an output states a class.
#[derive(Clone, Copy, PartialEq)]
pub enum ClassForm {
    /// It has a score for each of this many classes along an axis.
    Scores(usize),
    /// Its elements are the numbers of classes.
    Numbers,
}

pub fn describe(document: &mut Document, graph: &Graph, sources: &Sources) -> Result<()> {
    let options = sources.options;
    let mut candidates = class_outputs(document, graph);
    for (name, output) in &options.outputs {
        let position = position_of("output", name, graph.outputs())?;
        describe_one(document, graph, position, output)?;
        if output.class_names.is_some() {
            candidates.retain(|&(other, _)| other != position);
        }
    }
    if let Some(path) = &options.class_names {
        name_classes_from_file(document, graph, &candidates, path)?;
    } else if let Some(data) = sources.calibration
        && !document.outputs.iter().any(|it| label_file(it).is_some())
    {
        name_classes_from_folders(document, &candidates, data, sources.monitor);
    }
    if let Some(activation) = options.activation {
        set_activation(document, activation);
    }
    Ok(())
}

fn describe_one(
    document: &mut Document,
    graph: &Graph,
    position: usize,
    options: &OutputOptions,
) -> Result<()> {
    if let Some(path) = &options.class_names {
        let form = class_form(document, graph, position);
        let candidate = Vec::from_iter(form.map(|form| (position, form)));
        name_classes_from_file(document, graph, &candidate, path)?;
    }
    let tensor = &mut document.outputs[position];
    replace(&mut tensor.name, &options.name);
    replace(&mut tensor.description, &options.description);
    if let Some(min_score) = options.min_score {
        let mut threshold = Box::<fb::ScoreThresholdingOptionsT>::default();
        threshold.global_score_threshold = min_score;
        let unit = fb::ProcessUnitOptionsT::ScoreThresholdingOptions(threshold);
        document::set_unit(&mut tensor.process_units, unit);
    }
    Ok(())
}

/// The outputs that class names may be for. Numbers count only where there are no scores.
fn class_outputs(document: &Document, graph: &Graph) -> Vec<(usize, ClassForm)> {
    let mut positions = Vec::from_iter(0..graph.outputs().len());
    if document.output_named(detector::BOXES).is_some() {
        let classes = document.output_named(detector::CLASSES);
        positions = Vec::from_iter(classes.or(document.output_named(detector::SCORES)));
    }
    let mut outputs = Vec::new();
    for position in positions {
        outputs.extend(class_form(document, graph, position).map(|form| (position, form)));
    }
    if outputs.iter().any(|&(_, form)| form != ClassForm::Numbers) {
        outputs.retain(|&(_, form)| form != ClassForm::Numbers);
    }
    outputs
}

pub fn class_form(document: &Document, graph: &Graph, position: usize) -> Option<ClassForm> {
    let ty = graph.ty(graph.outputs().get(position)?.value);
    let is_real = ty.dtype.is_float() || ty.quant.is_some();
    if !is_real || document.output_named(detector::CLASSES) == Some(position) {
        return Some(ClassForm::Numbers);
    }
    // The dynamic dimensions are the batch, or an image's size.
    let dims = ty.shape.dims()?;
    let mut long_sizes: Vec<usize> = dims.iter().filter_map(|dim| dim.known()).collect();
    long_sizes.retain(|&size| size != 1);
    let is_detector = document.output_named(detector::BOXES).is_some();
    match long_sizes[..] {
        // A classifier's scores may have the shape 1x1000x1x1.
        [classes] if !is_detector && dims.len() == 4 => Some(ClassForm::Scores(classes)),
        // Labels name the last axis, but a model that takes channels first also gives them first.
        [_, _, ..] if dims.len() == 4 && takes_channels_first(graph) => None,
        _ => ty.shape.size(-1).map(ClassForm::Scores),
    }
}

fn takes_channels_first(graph: &Graph) -> bool {
    let types = graph.inputs().iter().map(|port| graph.ty(port.value));
    let mut images = types.filter_map(ImageLayout::of_type);
    images.any(|layout| layout.has_channels_first())
}

/// Gives the names to the one candidate that has as many classes.
fn name_classes_from_file(
    document: &mut Document,
    graph: &Graph,
    candidates: &[(usize, ClassForm)],
    path: &Path,
) -> Result<()> {
    let mut matches = Vec::new();
    let mut first_error = None;
    for &(position, form) in candidates {
        match read_names(path, form) {
            Ok(names) => matches.push((position, form, names)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if matches.len() > 1 {
        let ports = graph.outputs();
        let names = text::quote_all(matches.iter().map(|(at, ..)| &*ports[*at].name));
        let cause = format!("the class names would fit each of the outputs {names}");
        return Err(Error::usage(cause).help(
            "in a recipe, set `class-names` under [metadata.outputs.NAME], or describe the \
             outputs under [metadata.detector]",
        ));
    }
    let Some((position, form, names)) = matches.pop() else {
        return Err(first_error.unwrap_or_else(|| {
            Error::usage("no output that the class names could be for has classes on its last axis")
                .help("an ONNX model gets its channels last with --layout nhwc")
        }));
    };
    set_labels(document, position, form, &names);
    Ok(())
}

fn read_names(path: &Path, form: ClassForm) -> Result<ClassNames> {
    match form {
        ClassForm::Numbers => ClassNames::read(path, None),
        ClassForm::Scores(1) => {
            ClassNames::read(path, Some(1)).or_else(|_| ClassNames::read(path, Some(2)))
        }
        ClassForm::Scores(classes) => ClassNames::read(path, Some(classes)),
    }
}

/// Subfolders need not be classes, so those that do not fit the model are no error.
fn name_classes_from_folders(
    document: &mut Document,
    candidates: &[(usize, ClassForm)],
    data: &Data,
    monitor: &dyn Monitor,
) {
    let folders = data.subfolder_names();
    let &[(position, form @ ClassForm::Scores(scores))] = candidates else {
        return;
    };
    if folders.is_empty() {
        return;
    }
    match ClassNames::of_folders(folders, Some(scores.max(2))) {
        Ok(names) => {
            monitor.note(
                "the classes are named after the subfolders in sorted order, as Keras and \
                 torchvision number them\n\
                 help: give --class-names if the model was trained with another order",
            );
            set_labels(document, position, form, &names);
        }
        Err(error) => monitor.warn(&format!(
            "the metadata has no class names: {error}\nhelp: give --class-names"
        )),
    }
}

fn set_labels(document: &mut Document, position: usize, form: ClassForm, names: &ClassNames) {
    let mut names = names.as_slice();
    // A single score is that of class 1, and readers demand one name for each score.
    if form == ClassForm::Scores(1) {
        names = &names[names.len() - 1..];
    }
    let kind = match form {
        ClassForm::Scores(_) => fb::AssociatedFileType::TENSOR_AXIS_LABELS,
        ClassForm::Numbers => fb::AssociatedFileType::TENSOR_VALUE_LABELS,
    };
    if let Some(listed) = &mut document.outputs[position].associated_files {
        listed.retain(|file| !is_label_file(file));
    }
    let content = names.join("\n") + "\n";
    let file = document.add_file("labels.txt", kind, content.into_bytes());
    let tensor = &mut document.outputs[position];
    tensor.associated_files.get_or_insert_default().push(file);
}

fn set_activation(document: &mut Document, activation: Activation) {
    let mut segmenter = mediapipe::ImageSegmenterOptionsT::default();
    segmenter.min_parser_version = Some(detector::MEDIAPIPE_VERSION.into());
    segmenter.activation = match activation {
        Activation::None => mediapipe::Activation::NONE,
        Activation::Sigmoid => mediapipe::Activation::SIGMOID,
        Activation::Softmax => mediapipe::Activation::SOFTMAX,
    };
    let mut builder = FlatBufferBuilder::new();
    let root = segmenter.pack(&mut builder);
    builder.finish(root, Some(detector::MEDIAPIPE_IDENTIFIER));
    document.set_custom("SEGMENTER_METADATA", builder.finished_data());
}

fn is_label_file(file: &fb::AssociatedFileT) -> bool {
    file.type_ == fb::AssociatedFileType::TENSOR_AXIS_LABELS
        || file.type_ == fb::AssociatedFileType::TENSOR_VALUE_LABELS
}

/// The name of the tensor's first file of labels. Any others are translations.
fn label_file(tensor: &fb::TensorMetadataT) -> Option<&str> {
    let mut files = tensor.associated_files.iter().flatten();
    files.find(|file| is_label_file(file))?.name.as_deref()
}

pub fn labels_of(module: &Module, tensor: &fb::TensorMetadataT) -> Option<Vec<String>> {
    let content = files::read_text(module, label_file(tensor)?)?;
    Some(content.lines().map(String::from).collect())
}

/// The class names that a model's metadata has for the output at this position.
pub fn stored_class_names(module: &Module, position: usize) -> Option<Vec<String>> {
    let document = Document::load(module).ok()??;
    labels_of(module, document.outputs.get(position)?)
}
