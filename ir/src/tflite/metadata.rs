//! The `TFLITE_METADATA` entry of a file, which tells an application how to use the model.
//!
//! It is read into, and written from, the schema's owned types, whose names end in `T`.

use flatbuffers::{ErrorTraceDetail, FlatBufferBuilder, InvalidFlatbuffer, VerifierOptions};
use tflc_schema::metadata as fb;

pub use super::archive::ASSOCIATED_FILES;
use super::little_endian::{u16_at, u32_at};
use crate::Module;

/// The name of the entry.
pub const MODEL_METADATA: &str = "TFLITE_METADATA";

/// Tables may share their parts, so a small flatbuffer could unpack to gigabytes. Real metadata
/// shares only vtables and a few strings, and stays far below this factor.
const MAX_EXPANSION: usize = 32;

/// Each repair verifies the whole flatbuffer again, and a real model needs one for each output.
const MAX_REPAIRS: usize = 256;

/// The model takes `(pixel - mean) / std`, for pixels from 0 to 255.
///
/// Each list has one value, or one for each channel.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Normalization {
    /// The normalization of a model that takes the pixels as they are.
    pub fn unchanged() -> Self {
        Self {
            mean: vec![0.0],
            std: vec![1.0],
        }
    }

    /// The mean and the deviation of one channel. An empty list has no effect.
    pub fn of_channel(&self, channel: usize) -> (f32, f32) {
        let mean = self.mean.get(channel).or(self.mean.first());
        let std = self.std.get(channel).or(self.std.first());
        (*mean.unwrap_or(&0.0), *std.unwrap_or(&1.0))
    }

    /// What a pixel becomes in each channel, or in all.
    pub fn apply(&self, pixel: f32) -> Vec<f32> {
        let mut values = Vec::new();
        for channel in 0..self.mean.len().max(self.std.len()) {
            let (mean, std) = self.of_channel(channel);
            values.push((pixel - mean) / std);
        }
        values
    }

    /// Whether all channels have the same mean and deviation.
    pub fn is_uniform(&self) -> bool {
        let mut pairs = self.mean.windows(2).chain(self.std.windows(2));
        pairs.all(|pair| pair[0] == pair[1])
    }

    /// The normalization that a tensor's metadata states.
    pub fn of(tensor: &fb::TensorMetadataT) -> Option<Self> {
        let mut units = tensor.process_units.iter().flatten();
        let options = units.find_map(|unit| unit.options.as_normalization_options())?;
        Some(Self {
            mean: options.mean.clone().filter(|mean| !mean.is_empty())?,
            std: options.std_.clone().filter(|std| !std.is_empty())?,
        })
    }
}

/// The module's metadata, if it has any.
pub fn read(module: &Module) -> Result<Option<fb::ModelMetadataT>, InvalidFlatbuffer> {
    let Some(bytes) = module.metadata_entry(MODEL_METADATA) else {
        return Ok(None);
    };
    let limits = VerifierOptions {
        max_apparent_size: bytes.len().saturating_mul(MAX_EXPANSION),
        ..VerifierOptions::default()
    };
    let mut bytes = bytes.to_vec();
    let mut repairs = 0;
    loop {
        let error = match fb::root_as_model_metadata_with_opts(&limits, &bytes) {
            Ok(metadata) => return Ok(Some(metadata.unpack())),
            Err(error) => error,
        };
        repairs += 1;
        if repairs > MAX_REPAIRS || clear_content_type(&mut bytes, &error).is_none() {
            return Err(error);
        }
    }
}

/// Repairs a `Content` that has the type of its properties, but no table of them.
///
/// TensorFlow's own scripts write that for `FeatureProperties`, which has no fields. The verifier
/// for C++ accepts it, and the one for Rust does not. Gives `None` for any other error.
fn clear_content_type(bytes: &mut Vec<u8>, error: &InvalidFlatbuffer) -> Option<()> {
    let InvalidFlatbuffer::InconsistentUnion { error_trace, .. } = error else {
        return None;
    };
    let &ErrorTraceDetail::TableField { position, .. } = error_trace.as_ref().first()? else {
        return None;
    };
    let table = position + u32_at(bytes, position)?;
    let to_vtable = u32_at(bytes, table)? as i32;
    let vtable = table.checked_add_signed(-(to_vtable as isize))?;

    // Other tables may share the vtable, so this one gets a copy without the union's two fields.
    let mut copy = bytes.get(vtable..vtable + u16_at(bytes, vtable)?)?.to_vec();
    let union_fields = 4..copy.len().min(8);
    copy.get_mut(union_fields)?.fill(0);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    let to_copy = -i32::try_from(bytes.len() - table).ok()?;
    bytes[table..table + 4].copy_from_slice(&to_copy.to_le_bytes());
    bytes.extend(copy);
    Some(())
}

/// Replaces the module's metadata.
pub fn write(module: &mut Module, metadata: &fb::ModelMetadataT) {
    let mut builder = FlatBufferBuilder::new();
    let root = metadata.pack(&mut builder);
    fb::finish_model_metadata_buffer(&mut builder, root);
    module.set_metadata_entry(MODEL_METADATA, builder.finished_data().to_vec());
}

/// The normalization of the first input, if the model has readable metadata that states one.
pub fn input_normalization(module: &Module) -> Option<Normalization> {
    let subgraphs = read(module).ok()??.subgraph_metadata?;
    let inputs = subgraphs.first()?.input_tensor_metadata.as_ref()?;
    Normalization::of(inputs.first()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_content_with_a_type_and_no_properties_is_read() {
        let mut builder = FlatBufferBuilder::new();
        let range = fb::ValueRange::create(&mut builder, &fb::ValueRangeArgs { min: 1, max: 2 });
        let content = fb::ContentArgs {
            content_properties_type: fb::ContentProperties::FeatureProperties,
            content_properties: None,
            range: Some(range),
        };
        let tensor = fb::TensorMetadataArgs {
            content: Some(fb::Content::create(&mut builder, &content)),
            ..Default::default()
        };
        let tensor = fb::TensorMetadata::create(&mut builder, &tensor);
        let graph = fb::SubGraphMetadataArgs {
            output_tensor_metadata: Some(builder.create_vector(&[tensor])),
            ..Default::default()
        };
        let graph = fb::SubGraphMetadata::create(&mut builder, &graph);
        let model = fb::ModelMetadataArgs {
            subgraph_metadata: Some(builder.create_vector(&[graph])),
            ..Default::default()
        };
        let model = fb::ModelMetadata::create(&mut builder, &model);
        fb::finish_model_metadata_buffer(&mut builder, model);
        let mut module = Module::default();
        module.set_metadata_entry(MODEL_METADATA, builder.finished_data().to_vec());

        let graphs = read(&module).unwrap().unwrap().subgraph_metadata.unwrap();

        let outputs = graphs[0].output_tensor_metadata.as_ref().unwrap();
        let content = outputs[0].content.as_ref().unwrap();
        assert_eq!(content.range.as_ref().unwrap().max, 2);
    }
}
