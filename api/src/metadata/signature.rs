//! Drops a `.tflite` file's metadata along with the graph that it describes.
//!
//! Metadata pairs with the main graph's inputs and outputs by position. No pass reorders those, but
//! `--signature` can make another graph the main one.

use tflc_converter::import::ModelFile;
use tflc_ir::tflite::metadata::{ASSOCIATED_FILES, MODEL_METADATA};
use tflc_ir::{GraphId, Module, tflite};

use super::fold;
use crate::{Error, Model, Monitor, Result};

/// `module` is `model` after the import.
pub fn drop_if_stale(model: &Model, module: &mut Module, monitor: &dyn Monitor) -> Result<()> {
    let chosen = &model.options.signatures;
    let ModelFile::Tflite(bytes) = &model.file else {
        return Ok(());
    };
    if chosen.is_empty() || module.metadata_entry(MODEL_METADATA).is_none() {
        return Ok(());
    }
    let original = tflite::read(bytes.clone()).map_err(Error::model)?;
    let mut signatures = original.signatures.iter();
    let new_main = signatures.find(|signature| chosen.contains(&signature.key));
    if new_main.is_some_and(|signature| signature.graph != GraphId::MAIN) {
        monitor.warn("the metadata is left out, because it describes another signature");
        let stale = [MODEL_METADATA, ASSOCIATED_FILES, fold::ENTRY];
        let entries = &mut module.metadata;
        entries.retain(|(name, _)| !stale.contains(&name.as_str()));
    }
    Ok(())
}
