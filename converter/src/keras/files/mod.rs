//! Opens the two kinds of Keras file, and gives the release, the architecture and the weights.
//!
//! | Kind | Architecture | Weights |
//! |---|---|---|
//! | HDF5 (`.h5`) | The attribute `model_config` | The group `model_weights` |
//! | Archive (`.keras`) | `config.json` | `model.weights.h5`, and vocabularies under `assets/` |

pub mod archive;
pub mod hdf5;

use std::fmt::Display;

use archive::Members;
use bytes::Bytes;
use hdf5::Hdf5;

use super::json::{self, Json};
use super::release::Release;
use crate::frontend::ImportError;

const COPY_AGAIN: &str = "download or copy it again";

pub const SAVE_WHOLE_MODEL: &str = "build the model in Keras, and save it with its weights:\n    \
    model.load_weights(WEIGHTS_FILE)\n    model.save(\"model.keras\")";

pub struct Content {
    pub release: Release,
    pub architecture: Json,
    pub weights: Hdf5,
    /// An archive's members. An HDF5 file has none.
    pub members: Option<Members>,
}

impl Content {
    pub fn of_hdf5(bytes: &Bytes) -> Result<Self, ImportError> {
        let file = Hdf5::read(bytes)?;
        let Some(config) = file.text("", "model_config") else {
            return Err(without_architecture(&file));
        };
        let version = header_text(&file, "keras_version").unwrap_or("2".into());
        let backend = header_text(&file, "backend").unwrap_or_default();
        Ok(Self {
            release: Release::parse(&version, &backend)?,
            architecture: json::parse(config, "the architecture")?,
            weights: file,
            members: None,
        })
    }

    pub fn of_archive(members: Members) -> Result<Self, ImportError> {
        let metadata = json::parse(member(&members, archive::METADATA)?, archive::METADATA)?;
        let Some(version) = metadata["keras_version"].as_str() else {
            return Err(damaged("its metadata names no release of Keras"));
        };
        let weights = Hdf5::read(member(&members, archive::WEIGHTS)?);
        Ok(Self {
            release: Release::parse(version, "")?,
            architecture: json::parse(member(&members, archive::CONFIG)?, archive::CONFIG)?,
            weights: weights.map_err(|error| error.within(archive::WEIGHTS))?,
            members: Some(members),
        })
    }
}

fn header_text(file: &Hdf5, name: &str) -> Option<String> {
    let text = file.text("", name).or(file.text("model_weights", name))?;
    Some(String::from_utf8_lossy(text).into_owned())
}

fn member<'a>(members: &'a Members, name: &str) -> Result<&'a Bytes, ImportError> {
    members.get(name).ok_or_else(|| {
        ImportError::invalid(format!("the .keras archive has no `{name}`"))
            .with_help("save the model again, with model.save(\"model.keras\")")
    })
}

fn without_architecture(file: &Hdf5) -> ImportError {
    let has_layer_names = file.text("", "keras_version").is_some()
        || file.text("", "layer_names").is_some()
        || file.groups.contains_key("model_weights");
    if has_layer_names || file.groups.contains_key("vars") {
        let cause = "the file holds a Keras model's weights only, and not its architecture";
        return ImportError::invalid(cause).with_help(SAVE_WHOLE_MODEL);
    }
    ImportError::invalid("the file is HDF5, but holds no Keras model")
        .with_help("name the file that Keras's model.save() wrote")
}

fn damaged(cause: impl Display) -> ImportError {
    ImportError::invalid(format!("the file is damaged or truncated: {cause}")).with_help(COPY_AGAIN)
}
