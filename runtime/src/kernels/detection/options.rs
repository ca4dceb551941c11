//! The options of `TFLite_Detection_PostProcess`. The fields are named after their keys.

use tflc_ir::tflite::FlexMap;

use crate::error::{Error, Result};

pub struct Options {
    pub num_classes: usize,
    pub max_detections: usize,
    pub detections_per_class: usize,
    pub max_classes_per_detection: usize,
    /// Whether suppression runs for each class, as opposed to once on the best score of each box.
    pub use_regular_nms: bool,
    pub nms_score_threshold: f32,
    pub nms_iou_threshold: f32,
    pub y_scale: f32,
    pub x_scale: f32,
    pub h_scale: f32,
    pub w_scale: f32,
}

impl Options {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            num_classes: required(bytes, "num_classes")? as usize,
            max_detections: required(bytes, "max_detections")? as usize,
            detections_per_class: optional(bytes, "detections_per_class").unwrap_or(100.0) as usize,
            max_classes_per_detection: required(bytes, "max_classes_per_detection")? as usize,
            use_regular_nms: optional(bytes, "use_regular_nms").is_some_and(|flag| flag != 0.0),
            nms_score_threshold: required(bytes, "nms_score_threshold")? as f32,
            nms_iou_threshold: required(bytes, "nms_iou_threshold")? as f32,
            y_scale: required(bytes, "y_scale")? as f32,
            x_scale: required(bytes, "x_scale")? as f32,
            h_scale: required(bytes, "h_scale")? as f32,
            w_scale: required(bytes, "w_scale")? as f32,
        })
    }
}

fn optional(bytes: &[u8], key: &str) -> Option<f64> {
    FlexMap::root(bytes)?.number(key)
}

fn required(bytes: &[u8], key: &str) -> Result<f64> {
    optional(bytes, key).ok_or_else(|| Error::invalid(format!("its options lack `{key}`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The FlexBuffer for `{"a": -2, "ab": true}`.
    const MAP: [u8; 18] = [97, 0, 97, 98, 0, 2, 6, 5, 2, 1, 2, 254, 1, 4, 104, 4, 36, 1];

    #[test]
    fn a_key_does_not_match_its_prefix() {
        assert_eq!(optional(&MAP, "a"), Some(-2.0));
        assert_eq!(optional(&MAP, "ab"), Some(1.0));
        assert_eq!(optional(&MAP, "abc"), None);
    }

    #[test]
    fn damaged_options_cause_no_panic() {
        for position in 0..MAP.len() {
            for byte in 0..=u8::MAX {
                let mut bytes = MAP;
                bytes[position] = byte;
                assert!(Options::read(&bytes).is_err());
                assert!(Options::read(&bytes[position..]).is_err());
            }
        }
    }
}
