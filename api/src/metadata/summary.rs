//! A model's metadata as reports show it.

use std::fmt;

use serde::Serialize;
use tflc_ir::tflite::metadata::Normalization;
use tflc_ir::{GraphId, Module, Port};
use tflc_schema::metadata as fb;

use super::files::{self, PackedFile};
use super::{Document, document, obstacles, outputs};
use crate::{table, text};

#[derive(Debug, Default, Serialize)]
pub struct MetadataSummary {
    name: Option<String>,
    description: Option<String>,
    version: Option<String>,
    author: Option<String>,
    license: Option<String>,
    inputs: Vec<TensorSummary>,
    outputs: Vec<TensorSummary>,
    /// The steps and settings that belong to no single tensor, such as BERT's tokenizer.
    processing: Vec<String>,
    files: Vec<PackedFile>,
    /// Where the metadata contradicts the model, and what MediaPipe would refuse.
    pub obstacles: Vec<String>,
}

#[derive(Debug, Serialize)]
struct TensorSummary {
    /// The name in the model. The next field is that in the metadata.
    tensor: String,
    name: Option<String>,
    description: Option<String>,
    content: Option<String>,
    normalization: Option<Normalization>,
    /// The other steps that an application takes.
    processing: Vec<String>,
    /// The least and the greatest element, as the tensor stores them.
    range: Option<[f32; 2]>,
    class_names: Option<Vec<String>>,
}

impl MetadataSummary {
    /// Gives `None` for a model without metadata.
    pub fn of(module: &Module) -> Option<Self> {
        let document = match Document::load(module) {
            Ok(document) => document?,
            Err(error) => {
                return Some(Self {
                    obstacles: vec![error.to_string()],
                    ..Self::default()
                });
            }
        };
        let mut processing = describe_units(&document.graph.input_process_units);
        processing.extend(describe_units(&document.graph.output_process_units));
        for custom in document.graph.custom_metadata.iter().flatten() {
            let name = custom.name.as_deref().unwrap_or_default();
            let checksum = checksum(custom.data.as_deref().unwrap_or_default());
            processing.push(format!("{name} with CRC {checksum:08x}"));
        }
        let graph = module.graph(GraphId::MAIN);
        Some(Self {
            obstacles: obstacles::find(&document, module),
            inputs: TensorSummary::all_of(module, graph.inputs(), &document.inputs),
            outputs: TensorSummary::all_of(module, graph.outputs(), &document.outputs),
            name: document.model.name,
            description: document.model.description,
            version: document.model.version,
            author: document.model.author,
            license: document.model.license,
            processing,
            files: files::list(module),
        })
    }

    /// Each subject, with all that the metadata says of it.
    pub fn rows(&self) -> Vec<[String; 2]> {
        let mut rows = Vec::new();
        for (subject, value) in [
            ("name", &self.name),
            ("description", &self.description),
            ("version", &self.version),
            ("author", &self.author),
            ("license", &self.license),
        ] {
            if let Some(value) = value {
                rows.push([subject.into(), value.clone()]);
            }
        }
        for (role, tensors) in [("input", &self.inputs), ("output", &self.outputs)] {
            for summary in tensors {
                let facts = summary.facts();
                if !facts.is_empty() {
                    rows.push([format!("{role} {}", summary.tensor), facts.join("; ")]);
                }
            }
        }
        if !self.processing.is_empty() {
            rows.push(["processing".into(), self.processing.join("; ")]);
        }
        for file in &self.files {
            let content = format!("{}, CRC {:08x}", text::size(file.size_bytes), file.crc32);
            rows.push([format!("file {}", file.name), content]);
        }
        rows
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

impl fmt::Display for MetadataSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "metadata")?;
        table::write(f, 2, &self.rows())
    }
}

impl TensorSummary {
    fn all_of(module: &Module, ports: &[Port], tensors: &[fb::TensorMetadataT]) -> Vec<Self> {
        let mut summaries = Vec::new();
        for (port, tensor) in ports.iter().zip(tensors) {
            summaries.push(Self {
                tensor: port.name.clone(),
                name: tensor.name.clone(),
                description: tensor.description.clone(),
                content: document::content(tensor).and_then(describe_content),
                normalization: Normalization::of(tensor),
                processing: describe_units(&tensor.process_units),
                range: tensor.stats.as_deref().and_then(range_of),
                class_names: outputs::labels_of(module, tensor),
            });
        }
        summaries
    }

    fn facts(&self) -> Vec<String> {
        let mut facts = Vec::new();
        if let Some(name) = self.name.as_ref().filter(|&name| *name != self.tensor) {
            facts.push(format!("named {}", text::quote(name)));
        }
        facts.extend(self.content.clone());
        if let Some(Normalization { mean, std }) = &self.normalization {
            let mean = text::comma_separated(mean);
            facts.push(format!("mean {mean}, std {}", text::comma_separated(std)));
        }
        facts.extend(self.processing.iter().cloned());
        if let Some([min, max]) = self.range {
            facts.push(format!("from {min} to {max}"));
        }
        if let Some(names) = &self.class_names {
            let names = text::quote_all(names.iter().map(String::as_str));
            facts.push(format!("classes {names}"));
        }
        facts.extend(self.description.clone());
        facts
    }
}

fn range_of(stats: &fb::StatsT) -> Option<[f32; 2]> {
    let min = stats.min.iter().flatten().copied().reduce(f32::min)?;
    let max = stats.max.iter().flatten().copied().reduce(f32::max)?;
    Some([min, max])
}

fn describe_content(content: &fb::ContentPropertiesT) -> Option<String> {
    match content {
        fb::ContentPropertiesT::ImageProperties(image) => {
            let description = match image.color_space {
                fb::ColorSpaceType::RGB => "RGB image",
                fb::ColorSpaceType::GRAYSCALE => "grey image",
                _ => "image",
            };
            Some(description.into())
        }
        fb::ContentPropertiesT::AudioProperties(audio) => {
            let channels = text::count(audio.channels as usize, "channel");
            Some(format!("audio at {} Hz, {channels}", audio.sample_rate))
        }
        fb::ContentPropertiesT::BoundingBoxProperties(boxes) => Some(describe_boxes(boxes)),
        _ => None,
    }
}

fn describe_boxes(boxes: &fb::BoundingBoxPropertiesT) -> String {
    let parts = match boxes.type_ {
        fb::BoundingBoxType::UPPER_LEFT => ["left", "top", "width", "height"],
        fb::BoundingBoxType::CENTER => ["x", "y", "width", "height"],
        _ => ["left", "top", "right", "bottom"],
    };
    let mut ordered = parts;
    for (part, &position) in parts.into_iter().zip(boxes.index.iter().flatten()) {
        if let Some(place) = ordered.get_mut(position as usize) {
            *place = part;
        }
    }
    let units = match boxes.coordinate_type {
        fb::CoordinateType::PIXEL => "pixels",
        _ => "shares of the image",
    };
    format!("boxes ({}) in {units}", ordered.join(", "))
}

/// Leaves out a normalization, which has a field of its own.
fn describe_units(units: &Option<Vec<fb::ProcessUnitT>>) -> Vec<String> {
    use fb::ProcessUnitOptionsT as Unit;
    let mut descriptions = Vec::new();
    for unit in units.iter().flatten() {
        descriptions.push(match &unit.options {
            Unit::ScoreCalibrationOptions(_) => "score calibration".into(),
            Unit::ScoreThresholdingOptions(options) => {
                format!("minimum score {}", options.global_score_threshold)
            }
            Unit::BertTokenizerOptions(_) => "BERT tokenizer".into(),
            Unit::SentencePieceTokenizerOptions(_) => "SentencePiece tokenizer".into(),
            Unit::RegexTokenizerOptions(options) => {
                let pattern = options.delim_regex_pattern.as_deref().unwrap_or_default();
                format!("words split at {}", text::quote(pattern))
            }
            _ => continue,
        });
    }
    descriptions
}
