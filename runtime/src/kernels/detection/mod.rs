//! `TFLite_Detection_PostProcess`, the custom operator that ends SSD models.
//!
//! It takes encoded boxes `[1, anchors, 4]`, scores `[1, anchors, classes]` and the anchors
//! `[anchors, 4]`. It decodes the boxes and applies non-maximum suppression. It returns the boxes,
//! classes and scores of the detections, padded with zeros, and their number. This follows
//! `tflite/kernels/detection_postprocess.cc` in LiteRT.

mod options;

use tflc_ir::{Tensor, ensure};

use self::options::Options;
use super::nms::{Corners, iou};
use crate::call::Call;
use crate::error::{Result, check_bytes};

pub const CODE: &str = "TFLite_Detection_PostProcess";

#[derive(Clone, Copy)]
struct Detection {
    anchor: usize,
    class: usize,
    score: f32,
}

pub fn run(call: &Call, options: &[u8]) -> Result<Vec<Tensor>> {
    let options = Options::read(options)?;
    let [Some(encodings), Some(scores), Some(anchors)] = *call.operands else {
        return Err(call.unsupported());
    };
    // An encoding may go on with keypoints after its four numbers.
    let &[1, box_count, encoding_len @ (4..)] = encodings.shape() else {
        return Err(call.unsupported());
    };
    let &[1, score_rows, score_columns] = scores.shape() else {
        return Err(call.unsupported());
    };
    ensure!(
        score_rows == box_count && anchors.shape() == [box_count, 4],
        "there must be one anchor and one row of scores per box"
    );
    // The scores may begin with one for the background. Too few scores wrap to a huge number here.
    let background_columns = score_columns.wrapping_sub(options.num_classes);
    ensure!(
        options.num_classes > 0 && background_columns <= 1,
        "{score_columns} scores for each box do not match {} classes",
        options.num_classes
    );
    let slots = options
        .max_detections
        .saturating_mul(options.max_classes_per_detection);
    check_bytes(
        "the size of its results in bytes",
        slots.saturating_mul(6 * size_of::<f32>()),
    )?;

    let encodings = call.dequantized(0)?;
    let scores = call.dequantized(1)?;
    let anchors = call.dequantized(2)?;
    let encoded_boxes = encodings.chunks(encoding_len).zip(anchors.chunks(4));
    let score_rows = scores.chunks(score_columns);
    let detector = Detector {
        boxes: encoded_boxes
            .map(|(encoding, anchor)| decode_box(encoding, anchor, &options))
            .collect(),
        scores: score_rows.map(|row| &row[background_columns..]).collect(),
        options: &options,
    };
    detector.results(slots)
}

/// The encoding and the anchor are both a center and a size: y, x, height and width.
fn decode_box(encoding: &[f32], anchor: &[f32], options: &Options) -> Corners {
    let y = decode_center(encoding[0], options.y_scale, anchor[0], anchor[2]);
    let x = decode_center(encoding[1], options.x_scale, anchor[1], anchor[3]);
    let half_height = decode_half_size(encoding[2], options.h_scale, anchor[2]);
    let half_width = decode_half_size(encoding[3], options.w_scale, anchor[3]);
    [
        y - half_height,
        x - half_width,
        y + half_height,
        x + half_width,
    ]
}

fn decode_center(encoded: f32, scale: f32, anchor_center: f32, anchor_size: f32) -> f32 {
    let offset = f64::from(encoded) / f64::from(scale);
    (offset * f64::from(anchor_size) + f64::from(anchor_center)) as f32
}

fn decode_half_size(encoded: f32, scale: f32, anchor_size: f32) -> f32 {
    let log_ratio = f64::from(encoded) / f64::from(scale);
    (0.5 * log_ratio.exp() * f64::from(anchor_size)) as f32
}

struct Detector<'a> {
    /// The decoded box of each anchor.
    boxes: Vec<Corners>,
    /// The score of each class, for each anchor.
    scores: Vec<&'a [f32]>,
    options: &'a Options,
}

impl Detector<'_> {
    /// The four results, with room for `slots` detections.
    fn results(&self, slots: usize) -> Result<Vec<Tensor>> {
        // Each selected box has a group of detections, which begins at a multiple of `group_len`.
        let groups;
        let group_len;
        if self.options.use_regular_nms {
            groups = self.regular_nms();
            group_len = 1;
        } else {
            groups = self.fast_nms();
            group_len = self.options.max_classes_per_detection;
        }
        let mut boxes = vec![[0.0; 4]; slots];
        let mut classes = vec![0.0f32; slots];
        let mut scores = vec![0.0; slots];
        for (index, group) in groups.iter().enumerate() {
            for (slot, detection) in (index * group_len..slots).zip(group) {
                boxes[slot] = self.boxes[detection.anchor];
                classes[slot] = detection.class as f32;
                scores[slot] = detection.score;
            }
        }
        Ok(vec![
            Tensor::from_vec(&[1, slots, 4], boxes.into_flattened())?,
            Tensor::from_vec(&[1, slots], classes)?,
            Tensor::from_vec(&[1, slots], scores)?,
            Tensor::vector(vec![groups.len() as f32]),
        ])
    }

    fn detection(&self, anchor: usize, class: usize) -> Detection {
        Detection {
            anchor,
            class,
            score: self.scores[anchor][class],
        }
    }

    /// Boxes suppress each other within each class.
    fn regular_nms(&self) -> Vec<Vec<Detection>> {
        let options = self.options;
        let max_per_class = options.detections_per_class.min(options.max_detections);
        let mut survivors = Vec::new();
        for class in 0..options.num_classes {
            let candidates = (0..self.boxes.len()).map(|anchor| self.detection(anchor, class));
            survivors.extend(self.suppress(candidates.collect(), max_per_class));
        }
        sort_by_score(&mut survivors);
        survivors.truncate(options.max_detections);
        survivors.into_iter().map(|found| vec![found]).collect()
    }

    /// Boxes suppress each other by their best score. A survivor is listed with its best classes.
    fn fast_nms(&self) -> Vec<Vec<Detection>> {
        let options = self.options;
        let candidates = (0..self.boxes.len()).map(|anchor| self.best_class(anchor));
        let mut groups = Vec::new();
        for survivor in self.suppress(candidates.collect(), options.max_detections) {
            let mut classes: Vec<_> = (0..options.num_classes)
                .map(|class| self.detection(survivor.anchor, class))
                .collect();
            sort_by_score(&mut classes);
            classes.truncate(options.max_classes_per_detection);
            groups.push(classes);
        }
        groups
    }

    fn best_class(&self, anchor: usize) -> Detection {
        let mut best = self.detection(anchor, 0);
        for class in 1..self.options.num_classes {
            let next = self.detection(anchor, class);
            if next.score > best.score {
                best = next;
            }
        }
        best
    }

    /// Keeps up to `limit` of the best candidates that do not overlap a better one too much.
    fn suppress(&self, mut candidates: Vec<Detection>, limit: usize) -> Vec<Detection> {
        candidates.retain(|candidate| candidate.score >= self.options.nms_score_threshold);
        sort_by_score(&mut candidates);
        let mut kept: Vec<Detection> = Vec::new();
        for candidate in candidates {
            if kept.len() == limit {
                break;
            }
            let corners = self.boxes[candidate.anchor];
            let is_suppressed = kept.iter().any(|other| {
                iou(self.boxes[other.anchor], corners) > self.options.nms_iou_threshold
            });
            if !is_suppressed {
                kept.push(candidate);
            }
        }
        kept
    }
}

/// Sorts the best first. Equal scores keep their order.
fn sort_by_score(detections: &mut [Detection]) {
    // Adding zero turns -0.0 into 0.0, which `total_cmp` would tell apart.
    detections.sort_by(|a, b| (b.score + 0.0).total_cmp(&(a.score + 0.0)));
}
