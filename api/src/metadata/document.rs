//! A model's metadata in memory, with the parts that are edited most lifted to the top.

use std::collections::{BTreeMap, BTreeSet};

use tflc_ir::Module;
use tflc_ir::tflite::metadata;
use tflc_schema::metadata as fb;

use super::files;
use crate::{Error, Result, text};

/// The version of the format that `schema/metadata.fbs` has.
const SCHEMA_VERSION: [u32; 3] = [1, 5, 0];

#[derive(Default)]
pub struct Document {
    /// Its list of subgraphs lacks the first, which is `graph`.
    pub model: fb::ModelMetadataT,
    /// Its lists of tensors are empty. They are `inputs` and `outputs`.
    pub graph: fb::SubGraphMetadataT,
    pub inputs: Vec<fb::TensorMetadataT>,
    pub outputs: Vec<fb::TensorMetadataT>,
    /// The names of the files that the metadata listed when it was loaded.
    old_files: BTreeSet<String>,
    new_files: BTreeMap<String, Vec<u8>>,
}

impl Document {
    /// Gives `None` for a model without metadata.
    pub fn load(module: &Module) -> Result<Option<Self>> {
        let damaged = Error::model("the model's metadata is damaged");
        let Some(mut model) = metadata::read(module).or(Err(damaged))? else {
            return Ok(None);
        };
        // Rewriting a newer format would lose the fields that are unknown here.
        if let Some(version) = &model.min_parser_version
            && parse_version(version) > SCHEMA_VERSION
        {
            let version = text::quote(version);
            let cause = format!("the model's metadata has the newer version {version}");
            return Err(Error::model(cause));
        }
        let mut graph = match &mut model.subgraph_metadata {
            Some(graphs) if !graphs.is_empty() => graphs.remove(0),
            _ => fb::SubGraphMetadataT::default(),
        };
        let mut document = Self {
            inputs: graph.input_tensor_metadata.take().unwrap_or_default(),
            outputs: graph.output_tensor_metadata.take().unwrap_or_default(),
            model,
            graph,
            ..Self::default()
        };
        document.old_files = document.file_names();
        Ok(Some(document))
    }

    /// Replaces the module's metadata, and packs the files that were added.
    pub fn store(mut self, module: &mut Module) -> Result<()> {
        let unlisted = &self.old_files - &self.file_names();
        if !self.new_files.is_empty() || !unlisted.is_empty() {
            files::repack(module, &self.new_files, &unlisted)?;
        }
        let stated = self.model.min_parser_version.as_deref().map(parse_version);
        let [major, minor, patch] = self.needed_version().max(stated.unwrap_or_default());
        self.model.min_parser_version = Some(format!("{major}.{minor}.{patch}"));

        self.graph.input_tensor_metadata = Some(self.inputs);
        self.graph.output_tensor_metadata = Some(self.outputs);
        let graphs = self.model.subgraph_metadata.get_or_insert_default();
        graphs.insert(0, self.graph);
        metadata::write(module, &self.model);
        Ok(())
    }

    /// Takes a file to be packed, and returns the entry by which the metadata has to list it.
    pub fn add_file(
        &mut self,
        wanted_name: &str,
        kind: fb::AssociatedFileType,
        content: Vec<u8>,
    ) -> fb::AssociatedFileT {
        let taken = self.file_names();
        let mut name = wanted_name.to_owned();
        let mut number = 1;
        while taken.contains(&name) {
            number += 1;
            name = format!("{number}_{wanted_name}");
        }
        self.new_files.insert(name.clone(), content);
        let mut file = fb::AssociatedFileT::default();
        file.name = Some(name);
        file.type_ = kind;
        file
    }

    /// Adds custom metadata, in place of any of the same name.
    pub fn set_custom(&mut self, name: &str, data: &[u8]) {
        let mut custom = fb::CustomMetadataT::default();
        custom.name = Some(name.into());
        custom.data = Some(data.into());
        let all = self.graph.custom_metadata.get_or_insert_default();
        all.retain(|other| other.name != custom.name);
        all.push(custom);
    }

    /// The position of the output that the metadata gives this name.
    pub fn output_named(&self, name: &str) -> Option<usize> {
        let mut outputs = self.outputs.iter();
        outputs.position(|tensor| tensor.name.as_deref() == Some(name))
    }

    /// The names of all the files that the metadata lists.
    pub fn file_names(&self) -> BTreeSet<String> {
        let mut lists = vec![&self.model.associated_files, &self.graph.associated_files];
        lists.extend(self.tensors().map(|tensor| &tensor.associated_files));
        for unit in self.process_units() {
            match unit {
                fb::ProcessUnitOptionsT::BertTokenizerOptions(bert) => lists.push(&bert.vocab_file),
                fb::ProcessUnitOptionsT::RegexTokenizerOptions(regex) => {
                    lists.push(&regex.vocab_file);
                }
                fb::ProcessUnitOptionsT::SentencePieceTokenizerOptions(pieces) => {
                    lists.extend([&pieces.vocab_file, &pieces.sentence_piece_model]);
                }
                _ => {}
            }
        }
        let files = lists.into_iter().flatten().flatten();
        files.filter_map(|file| file.name.clone()).collect()
    }

    fn tensors(&self) -> impl Iterator<Item = &fb::TensorMetadataT> {
        self.inputs.iter().chain(&self.outputs)
    }

    fn process_units(&self) -> impl Iterator<Item = &fb::ProcessUnitOptionsT> {
        let graph = &self.graph;
        let mut lists = vec![&graph.input_process_units, &graph.output_process_units];
        lists.extend(self.tensors().map(|tensor| &tensor.process_units));
        let units = lists.into_iter().flatten().flatten();
        units.map(|unit| &unit.options)
    }

    /// The oldest version of the format that has all the parts which tflc may have added.
    fn needed_version(&self) -> [u32; 3] {
        let mut contents = self.tensors().filter_map(content);
        let mut units = self.process_units();
        if self.graph.custom_metadata.is_some() {
            [1, 5, 0]
        } else if contents.any(|content| content.as_audio_properties().is_some()) {
            [1, 3, 0]
        } else if units.any(|unit| unit.as_regex_tokenizer_options().is_some()) {
            [1, 2, 1]
        } else if self.graph.output_tensor_groups.is_some() {
            [1, 2, 0]
        } else if self.graph.input_process_units.is_some() {
            [1, 1, 0]
        } else {
            [1, 0, 0]
        }
    }
}

fn parse_version(text: &str) -> [u32; 3] {
    let mut version = [0; 3];
    for (number, part) in version.iter_mut().zip(text.split('.')) {
        *number = part.parse().unwrap_or(0);
    }
    version
}

pub fn content(tensor: &fb::TensorMetadataT) -> Option<&fb::ContentPropertiesT> {
    Some(&tensor.content.as_ref()?.content_properties)
}

pub fn set_content(tensor: &mut fb::TensorMetadataT, properties: fb::ContentPropertiesT) {
    tensor.content.get_or_insert_default().content_properties = properties;
}

/// Says that one item of the tensor, such as a box, lies along this axis.
pub fn set_item_axis(tensor: &mut fb::TensorMetadataT, axis: i32) {
    let mut range = Box::<fb::ValueRangeT>::default();
    range.min = axis;
    range.max = axis;
    tensor.content.get_or_insert_default().range = Some(range);
}

/// Adds a process unit, in place of any of the same kind.
pub fn set_unit(units: &mut Option<Vec<fb::ProcessUnitT>>, options: fb::ProcessUnitOptionsT) {
    let units = units.get_or_insert_default();
    let kind = options.process_unit_options_type();
    units.retain(|unit| unit.options.process_unit_options_type() != kind);
    let mut unit = fb::ProcessUnitT::default();
    unit.options = options;
    units.push(unit);
}
