//! Finds where metadata contradicts its model, and what MediaPipe's vision tasks would refuse.
//!
//! The rules are those of `image_tensor_specs.cc`, `image_preprocessing_graph.cc` and the
//! postprocessing graphs, under `mediapipe/tasks/cc` in google-ai-edge/mediapipe.

use tflc_ir::tflite::metadata::Normalization;
use tflc_ir::{DType, Graph, GraphId, Module};
use tflc_schema::metadata as fb;

use super::image::FOLD_IT;
use super::outputs::{self, ClassForm};
use super::{Document, detector, document, files, quantization};
use crate::data::ImageLayout;
use crate::text;

/// Each obstacle is a sentence, and may have a line of help.
pub fn find(document: &Document, module: &Module) -> Vec<String> {
    let graph = module.graph(GraphId::MAIN);
    if !has_every_port(document, graph) {
        return vec!["the metadata has another number of inputs or outputs than the model".into()];
    }
    let mut obstacles = contradictions(document, module);
    if let [input] = &document.inputs[..]
        && document::content(input).is_some_and(|content| content.as_image_properties().is_some())
    {
        let mut demands = image_demands(input, graph);
        demands.extend(output_demands(document, graph));
        if module.graphs.len() > 1 {
            demands.push("a model with one signature, and no loops, branches or tables".into());
        }
        for demand in demands {
            obstacles.push(format!("MediaPipe Tasks needs {demand}"));
        }
    }
    obstacles
}

pub fn has_every_port(document: &Document, graph: &Graph) -> bool {
    document.inputs.len() == graph.inputs().len() && document.outputs.len() == graph.outputs().len()
}

fn contradictions(document: &Document, module: &Module) -> Vec<String> {
    let mut found = Vec::new();
    let mut missing = document.file_names();
    for file in files::list(module) {
        missing.remove(&file.name);
    }
    for name in missing {
        let name = text::quote(&name);
        found.push(format!("the metadata lists {name}, which is not packed"));
    }
    let graph = module.graph(GraphId::MAIN);
    for (position, tensor) in document.outputs.iter().enumerate() {
        if let Some(ClassForm::Scores(classes)) = outputs::class_form(document, graph, position)
            && let Some(labels) = outputs::labels_of(module, tensor)
            && labels.len() != classes
        {
            found.push(format!(
                "{} has {}, but the metadata has {}",
                text::quote(&graph.outputs()[position].name),
                text::count(classes, "score"),
                text::count(labels.len(), "class name")
            ));
        }
    }
    found
}

fn image_demands(tensor: &fb::TensorMetadataT, graph: &Graph) -> Vec<String> {
    let mut demands = Vec::new();
    let ty = graph.ty(graph.inputs()[0].value);
    let layout = ImageLayout::of_type(ty);
    if layout.is_some_and(|layout| layout.has_channels_first()) {
        let help = "help: an ONNX model gets that with --layout nhwc";
        demands.push(format!("an image with its channels last\n{help}"));
    } else if !layout.is_some_and(|layout| layout.is_nhwc() && layout.channels >= 3) {
        demands.push("a colour image of the shape 1 x height x width x 3".into());
    } else if ty.shape.size(1).is_none() || ty.shape.size(2).is_none() {
        demands.push("a static height and width\nhelp: give them with --input-node".into());
    }
    match (ty.dtype, Normalization::of(tensor)) {
        (DType::F32, None) => {
            demands.push("a normalization\nhelp: give --metadata, --mean and --std".into());
        }
        (DType::F32, Some(normalization)) if !normalization.is_uniform() => {
            demands.push(format!(
                "one mean and std for all channels\nhelp: {FOLD_IT}"
            ));
        }
        (DType::U8, Some(normalization)) if quantization::misreads_pixels(ty, &normalization) => {
            demands.push("a uint8 input whose scale and zero point are its normalization".into());
        }
        (DType::F32 | DType::U8, _) => {}
        _ => demands.push("a float32 or uint8 input\nhelp: use --input-type uint8".into()),
    }
    demands
}

fn output_demands(document: &Document, graph: &Graph) -> Vec<String> {
    let mut demands = Vec::new();
    for (port, tensor) in graph.outputs().iter().zip(&document.outputs) {
        let ty = graph.ty(port.value);
        let name = text::quote(&port.name);
        let is_mask = ty.shape.rank() == Some(4) && ty.shape.size(2) != Some(1);
        match ty.dtype {
            DType::F32 | DType::U8 | DType::Bool => {}
            DType::I8 if is_mask => {}
            _ => demands.push(format!("{name} to be float32 or uint8")),
        }
        if let Some(fb::ContentPropertiesT::BoundingBoxProperties(boxes)) =
            document::content(tensor)
            && boxes.coordinate_type != fb::CoordinateType::RATIO
        {
            demands.push(format!("the boxes {name} in shares of the image's size"));
        }
    }
    if document.output_named(detector::BOXES).is_some() {
        let has_classes = document.output_named(detector::CLASSES).is_some();
        let needed = if has_classes { 4 } else { 2 };
        if document.outputs.len() != needed {
            let help = "help: choose them with --output-node";
            demands.push(format!("this detector to have {needed} outputs\n{help}"));
        }
    }
    demands
}
