//! Keeps metadata true when quantization gives a model integer inputs and outputs.
//!
//! MediaPipe and the Task Library hand a uint8 input the pixels as they are, whatever the metadata
//! says. So the input's scale and zero point have to be the normalization itself:
//! `scale * (pixel - zero_point) = (pixel - mean) / std`. A calibrated range would be off.

use std::collections::HashSet;

use tflc_ir::tflite::metadata::Normalization;
use tflc_ir::{DType, Graph, GraphId, Module, Op, Port, Type};
use tflc_quant::{Range, Recipe, Rule};
use tflc_schema::metadata as fb;

use super::image::FOLD_IT;
use super::{Document, detector, obstacles};
use crate::{Error, IoType, Mode, Result, text};

/// A zero point is a whole number, and published models use a scale of 1/128 for a deviation of
/// 127.5. Together those put a white pixel one level off.
const TOLERANCE_IN_LEVELS: f32 = 1.5;

/// What has to be remembered of the float model.
#[derive(Default)]
pub struct BeforeQuantizing {
    /// Whether each input, and then each output, is float.
    float_ports: Vec<bool>,
    /// The obstacles that are not this conversion's doing.
    old_obstacles: Vec<String>,
}

impl BeforeQuantizing {
    /// Makes the recipe keep the module's metadata true. `is_new` says that tflc has just written it.
    pub fn prepare(module: &mut Module, recipe: &mut Recipe, is_new: bool) -> Result<Self> {
        let Ok(Some(document)) = Document::load(module) else {
            return Ok(Self::default());
        };
        let graph = module.graph(GraphId::MAIN);
        if recipe.input_type == IoType::Uint8 {
            for (port, tensor) in graph.inputs().iter().zip(&document.inputs) {
                if let Some(normalization) = Normalization::of(tensor) {
                    recipe.rules.insert(0, pixel_rule(port, &normalization)?);
                }
            }
        }
        if recipe.output_type != IoType::Float32 && is_detector_with_classes(&document) {
            let cause = "a detector's classes and count are whole numbers in float outputs, and \
                         applications would misread them if they were quantized";
            return Err(Error::usage(cause).help("use --input-type in place of --io-type"));
        }
        if recipe.needs_ranges() && is_detector_with_classes(&document) {
            recipe
                .rules
                .splice(..0, whole_number_rules(&document, graph));
        }
        let mut before = Self::default();
        for port in ports(graph) {
            before.float_ports.push(graph.dtype(port.value).is_float());
        }
        if !is_new {
            before.old_obstacles = obstacles::find(&document, module);
        }
        // `update` will rewrite the metadata, whose size has to be final for `--max-size`.
        if recipe.input_type != IoType::Float32 || recipe.output_type != IoType::Float32 {
            document.store(module)?;
        }
        Ok(before)
    }

    /// Brings the metadata up to date with the quantized module, and returns warnings.
    pub fn update(self, module: &mut Module) -> Result<Vec<String>> {
        let mut document = match Document::load(module) {
            Ok(Some(document)) => document,
            Ok(None) => return Ok(Vec::new()),
            Err(error) => return Ok(vec![format!("{error}, and is copied as it is")]),
        };
        let mut warnings = obstacles::find(&document, module);
        warnings.retain(|obstacle| !self.old_obstacles.contains(obstacle));

        let graph = module.graph(GraphId::MAIN);
        if !obstacles::has_every_port(&document, graph) {
            return Ok(warnings);
        }
        let tensors = document.inputs.iter_mut().chain(&mut document.outputs);
        let mut has_changed = false;
        for ((tensor, port), was_float) in tensors.zip(ports(graph)).zip(self.float_ports) {
            let ty = graph.ty(port.value);
            if !was_float || ty.quant.is_none() {
                continue;
            }
            if !graph.is_output(port.value) {
                check_pixels(port, ty, tensor)?;
            }
            if let Some(stats) = &mut tensor.stats {
                quantize_stats(stats, ty);
                has_changed = true;
            }
        }
        if has_changed {
            document.store(module)?;
        }
        Ok(warnings)
    }
}

fn ports(graph: &Graph) -> impl Iterator<Item = &Port> {
    graph.inputs().iter().chain(graph.outputs())
}

fn is_detector_with_classes(document: &Document) -> bool {
    let mut contents = document.outputs.iter().filter_map(super::document::content);
    let has_boxes = contents.any(|content| content.as_bounding_box_properties().is_some());
    // MediaPipe also takes four outputs of any names for a detector's.
    has_boxes && (document.outputs.len() == 4 || document.output_named(detector::CLASSES).is_some())
}

/// Rules that leave in float what computes a detector's classes and count after its last layers.
///
/// Applications cut off the fraction of these, so a class 3 that was rounded to 2.98 would be 2.
fn whole_number_rules(document: &Document, graph: &Graph) -> Vec<Rule> {
    let mut pending = Vec::new();
    for name in [detector::CLASSES, detector::COUNT] {
        let port = document
            .output_named(name)
            .and_then(|at| graph.outputs().get(at));
        pending.extend(port.map(|port| port.value));
    }
    let mut seen = HashSet::new();
    let mut rules = Vec::new();
    while let Some(value) = pending.pop() {
        let Some(node) = graph.producer(value) else {
            continue;
        };
        let is_layer = graph.multiply_adds(node) > 0;
        let is_exempt = matches!(
            node.op,
            Op::Custom { .. } | Op::Dequantize | Op::FakeQuant { .. }
        );
        if is_layer || is_exempt || !graph.dtype(value).is_float() || !seen.insert(node.id) {
            continue;
        }
        let mut rule = Rule::for_name(node.origin.name());
        rule.op = Some(node.op.name().into());
        rule.mode = Some(Mode::None);
        rules.push(rule);
        pending.extend(node.operands().map(|(_, operand)| operand));
    }
    rules
}

/// The rule that gives a uint8 input the range of the normalized pixels.
fn pixel_rule(port: &Port, normalization: &Normalization) -> Result<Rule> {
    let (mean, std) = normalization.of_channel(0);
    let zero_point = mean.round();
    let is_affine = (0.0..=255.0).contains(&zero_point) && std.is_normal() && std > 0.0;
    if !is_affine || !normalization.is_uniform() {
        let name = text::quote(&port.name);
        let cause = format!(
            "applications feed a uint8 input plain pixels, but no scale and zero point give the \
             normalization of {name}"
        );
        return Err(Error::usage(cause).help(FOLD_IT));
    }
    let mut rule = Rule::for_name(&port.name);
    rule.range = Some(Range::new(-zero_point / std, (255.0 - zero_point) / std));
    Ok(rule)
}

fn check_pixels(port: &Port, ty: &Type, tensor: &fb::TensorMetadataT) -> Result<()> {
    match Normalization::of(tensor) {
        Some(normalization) if misreads_pixels(ty, &normalization) => {
            let name = text::quote(&port.name);
            let cause = format!(
                "applications feed a uint8 input plain pixels, but a rule or quantization-aware \
                 training gives {name} another range than its normalization"
            );
            Err(Error::usage(cause).help("leave the input in float, or drop its rule"))
        }
        _ => Ok(()),
    }
}

/// Whether the input gets plain pixels, and makes other numbers of them than the normalization.
pub fn misreads_pixels(ty: &Type, normalization: &Normalization) -> bool {
    let (scale, zero_point) = match ty.per_tensor() {
        Some(parameters) if ty.dtype == DType::U8 => parameters,
        None if ty.dtype.is_integer() => (1.0, 0),
        _ => return false,
    };
    for pixel in [0.0, 255.0] {
        for real in normalization.apply(pixel) {
            let stored = real / scale + zero_point as f32;
            if (stored - pixel).abs() > TOLERANCE_IN_LEVELS {
                return true;
            }
        }
    }
    false
}

/// Turns the bounds of a tensor's real values into those of the integers that `ty` stores.
pub fn quantize_stats(stats: &mut fb::StatsT, ty: &Type) {
    let Some(((scale, zero_point), (min, max))) = ty.per_tensor().zip(ty.dtype.integer_range())
    else {
        return;
    };
    for bound in stats.min.iter_mut().chain(&mut stats.max).flatten() {
        // Half a level has to round outwards at both ends, or 0 to 255 would become 1 to 255.
        let stored = (*bound / scale * (1.0 + 4.0 * f32::EPSILON)).round() + zero_point as f32;
        *bound = stored.clamp(min as f32, max as f32);
    }
}
