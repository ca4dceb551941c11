//! Describes a detector's outputs, under the names by which MediaPipe finds them.
//!
//! A model that does its own non-maximum suppression has boxes, classes, scores and their count.
//! Any other has a box and a row of scores for each anchor, and MediaPipe decodes those.

use std::path::Path;

use flatbuffers::FlatBufferBuilder;
use tflc_ir::{Graph, Op};
use tflc_schema::{mediapipe, metadata as fb};

use super::document::{self, Document};
use super::options::{BoxOrder, BoxUnits, DetectorOptions};
use super::position_of;
use crate::{Error, Result, read_npz, text};

pub const BOXES: &str = "location";
pub const CLASSES: &str = "category";
pub const SCORES: &str = "score";
pub const COUNT: &str = "number of detections";

/// The identifier and the version of the flatbuffers in `schema/mediapipe.fbs`.
pub const MEDIAPIPE_IDENTIFIER: &str = "V001";
pub const MEDIAPIPE_VERSION: &str = "1.0.0";

/// The custom operator that ends SSD models, and its results in their order.
const POSTPROCESSING: &str = "TFLite_Detection_PostProcess";
const POSTPROCESSING_RESULTS: [&str; 4] = [BOXES, CLASSES, SCORES, COUNT];

pub fn describe(
    document: &mut Document,
    graph: &Graph,
    options: Option<&DetectorOptions>,
) -> Result<()> {
    let Some(options) = options else {
        describe_postprocessing(document, graph);
        return Ok(());
    };
    let mut roles = vec![(BOXES, &options.boxes), (SCORES, &options.scores)];
    roles.extend(options.classes.iter().map(|name| (CLASSES, name)));
    roles.extend(options.count.iter().map(|name| (COUNT, name)));
    let mut positions = Vec::new();
    for (role, name) in roles {
        let position = position_of("output", name, graph.outputs())?;
        if positions.contains(&position) {
            let name = text::quote(name);
            return Err(Error::usage(format!("the detector names {name} twice")));
        }
        positions.push(position);
        document.outputs[position].name = Some(role.into());
    }
    let boxes = positions[0];
    match &options.anchors {
        Some(path) => describe_anchors(document, graph, [boxes, positions[1]], path, options),
        None => describe_corners(document, graph, boxes, options),
    }
}

/// The operator's outputs are known, so they need no recipe.
fn describe_postprocessing(document: &mut Document, graph: &Graph) {
    for (position, port) in graph.outputs().iter().enumerate() {
        let Some(node) = graph.producer(port.value) else {
            continue;
        };
        if !matches!(&node.op, Op::Custom { code, .. } if &**code == POSTPROCESSING) {
            continue;
        }
        for (&result, role) in node.outputs.iter().zip(POSTPROCESSING_RESULTS) {
            if result == port.value {
                document.outputs[position].name = Some(role.into());
            }
        }
        if node.outputs[0] == port.value {
            mark_boxes(document, position, BoxOrder::Yxyx, BoxUnits::Ratio);
        }
    }
}

fn describe_corners(
    document: &mut Document,
    graph: &Graph,
    boxes: usize,
    options: &DetectorOptions,
) -> Result<()> {
    let is_complete = options.classes.is_some() && options.count.is_some();
    let has_anchor_keys = options.box_scales.is_some()
        || options.exponential_sizes.is_some()
        || options.sigmoid.is_some();
    if !is_complete || has_anchor_keys {
        return Err(mixed_keys());
    }
    let Some(order) = options.box_order else {
        return Err(mixed_keys());
    };
    let port = &graph.outputs()[boxes];
    if graph.shape(port.value).size(-1) != Some(4) {
        let name = text::quote(&port.name);
        let cause = format!("{name} cannot be boxes, because its last dimension is not 4");
        return Err(Error::usage(cause));
    }
    let units = options.box_units.unwrap_or(BoxUnits::Ratio);
    mark_boxes(document, boxes, order, units);
    Ok(())
}

fn mixed_keys() -> Error {
    Error::usage(
        "beside `boxes` and `scores`, a detector has either `classes`, `count` and `box-order`, \
         or `anchors` and `box-scales`",
    )
}

fn mark_boxes(document: &mut Document, position: usize, order: BoxOrder, units: BoxUnits) {
    let mut boxes = Box::<fb::BoundingBoxPropertiesT>::default();
    boxes.type_ = fb::BoundingBoxType::BOUNDARIES;
    boxes.index = Some(match order {
        BoxOrder::Yxyx => vec![1, 0, 3, 2],
        BoxOrder::Xyxy => vec![0, 1, 2, 3],
    });
    boxes.coordinate_type = match units {
        BoxUnits::Ratio => fb::CoordinateType::RATIO,
        BoxUnits::Pixel => fb::CoordinateType::PIXEL,
    };
    let tensor = &mut document.outputs[position];
    document::set_content(tensor, fb::ContentPropertiesT::BoundingBoxProperties(boxes));
    document::set_item_axis(tensor, 2);
}

fn describe_anchors(
    document: &mut Document,
    graph: &Graph,
    [boxes, scores]: [usize; 2],
    path: &Path,
    options: &DetectorOptions,
) -> Result<()> {
    let has_corner_keys = options.classes.is_some()
        || options.count.is_some()
        || options.box_order.is_some()
        || options.box_units.is_some();
    if has_corner_keys {
        return Err(mixed_keys());
    }
    let Some(scales) = options.box_scales else {
        return Err(mixed_keys());
    };
    if !scales.iter().all(|scale| scale.is_normal()) {
        return Err(Error::usage("`box-scales` must be finite, and not 0"));
    }
    let anchors = read_anchors(path).map_err(|error| error.about(text::path(path)))?;
    let coordinates = row_length(graph, boxes, anchors.len())?;
    if coordinates < 4 || coordinates % 2 != 0 {
        return Err(Error::usage(format!(
            "a box has 4 numbers and then 2 for each keypoint, but these have {coordinates}"
        )));
    }

    let mut decoding = Box::<mediapipe::TensorsDecodingOptionsT>::default();
    decoding.num_classes = row_length(graph, scores, anchors.len())?;
    decoding.num_boxes = anchors.len() as i32;
    decoding.num_coords = coordinates;
    decoding.keypoint_coord_offset = 4;
    decoding.num_keypoints = (coordinates - 4) / 2;
    decoding.num_values_per_keypoint = 2;
    let [y_scale, x_scale, h_scale, w_scale] = scales;
    decoding.y_scale = y_scale;
    decoding.x_scale = x_scale;
    decoding.h_scale = h_scale;
    decoding.w_scale = w_scale;
    decoding.apply_exponential_on_box_size = options.exponential_sizes.unwrap_or(true);
    decoding.sigmoid_score = options.sigmoid.unwrap_or(false);

    let mut detector = mediapipe::ObjectDetectorOptionsT::default();
    detector.min_parser_version = Some(MEDIAPIPE_VERSION.into());
    detector.tensors_decoding_options = Some(decoding);
    let ssd = detector.ssd_anchors_options.get_or_insert_default();
    ssd.fixed_anchors_schema.get_or_insert_default().anchors = Some(anchors);
    let mut builder = FlatBufferBuilder::new();
    let root = detector.pack(&mut builder);
    builder.finish(root, Some(MEDIAPIPE_IDENTIFIER));
    document.set_custom("DETECTOR_METADATA", builder.finished_data());

    // MediaPipe demands these properties, though it ignores them when it has anchors.
    mark_boxes(document, boxes, BoxOrder::Yxyx, BoxUnits::Ratio);
    Ok(())
}

/// The last dimension of an output that has a row for each anchor.
fn row_length(graph: &Graph, output: usize, anchors: usize) -> Result<i32> {
    let port = &graph.outputs()[output];
    let shape = graph.shape(port.value);
    match shape.size(-1) {
        Some(length) if shape.size(-2) == Some(anchors) => Ok(length as i32),
        _ => Err(Error::usage(format!(
            "{} does not have a row for each of the {}",
            text::quote(&port.name),
            text::count(anchors, "anchor")
        ))),
    }
}

/// Each row is a centre's y and x, a height and a width, as `TFLite_Detection_PostProcess` has them.
fn read_anchors(path: &Path) -> Result<Vec<mediapipe::FixedAnchorT>> {
    let numbers = match &read_npz(path)?[..] {
        [(_, array)] if array.shape().last() == Some(&4) => array.to_f32()?,
        _ => return Err(Error::data("the anchors must be one array with rows of 4")),
    };
    // Anchors may reach beyond the image, but those in pixels have centres far beyond 1.
    let mut anchors = Vec::new();
    for &[y_center, x_center, height, width] in numbers.as_chunks().0 {
        let is_in_image = y_center.abs() < 2.0 && x_center.abs() < 2.0;
        if !(is_in_image && height.is_finite() && width.is_finite()) {
            let cause = format!("anchor {} is not in shares of the image", anchors.len());
            return Err(Error::data(cause).help("divide pixels by the input's height and width"));
        }
        let mut anchor = mediapipe::FixedAnchorT::default();
        anchor.y_center = y_center;
        anchor.x_center = x_center;
        anchor.height = height;
        anchor.width = width;
        anchors.push(anchor);
    }
    Ok(anchors)
}
