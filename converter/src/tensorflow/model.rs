//! A decoded TensorFlow model, and where its other files lie.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use tflc_schema::tensorflow::{MetaGraphDef, NodeDef};

use super::graph::{Body, Edge};
use super::{Container, checkpoint, composites, inputs, signature_defs, text};
use crate::frontend::{ImportError, ImportOptions, file};

/// The names that a SavedModel's folder may have for its graph, in order of preference.
pub(super) const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];

/// A decoded GraphDef, MetaGraph or SavedModel. Its tensors are views of the file.
pub struct TensorFlowModel {
    pub(super) container: Container,
    pub(super) meta_graphs: Vec<MetaGraphDef>,
    /// The file that held the graph. Variables and assets lie beside it.
    pub(super) path: Option<PathBuf>,
    /// The content of that file.
    pub(super) bytes: Bytes,
}

/// The top-level graph of the MetaGraph that is being converted.
pub(super) struct MainGraph<'m> {
    pub meta: &'m MetaGraphDef,
    pub body: Rc<Body<'m>>,
    /// Whether a placeholder that is declared as a scalar may really have any shape.
    pub has_ambiguous_scalars: bool,
}

impl<'m> MainGraph<'m> {
    /// The node that an edge comes from.
    pub fn node(&self, edge: Edge) -> &'m NodeDef {
        &self.body.nodes[edge.node]
    }
}

impl TensorFlowModel {
    pub(crate) fn from_binary(container: Container, bytes: Bytes) -> Result<Self, ImportError> {
        let mut meta_graphs = container.decode(bytes.clone())?;
        for meta in &mut meta_graphs {
            composites::flatten_signatures(meta);
        }
        Ok(Self {
            container,
            meta_graphs,
            path: None,
            bytes,
        })
    }

    /// `text` is the decoded form of the file's `bytes`.
    pub(crate) fn from_text(
        container: Container,
        text: &str,
        bytes: Bytes,
    ) -> Result<Self, ImportError> {
        let binary = text::to_binary(text.as_bytes(), container.name())?;
        let mut model = Self::from_binary(container, binary.into())?;
        model.bytes = bytes;
        Ok(model)
    }

    pub(crate) fn with_path(mut self, path: Option<&Path>) -> Self {
        self.path = path.map(Path::to_owned);
        self
    }

    /// The content of the checkpoint's index, which includes a checksum of each variable.
    pub(crate) fn checkpoint_index(&self, options: &ImportOptions) -> Option<Bytes> {
        let prefix = self.checkpoint_prefix(options).ok()??;
        file::map(&checkpoint::index_path(&prefix)).ok()
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    pub(super) fn checkpoint_prefix(
        &self,
        options: &ImportOptions,
    ) -> Result<Option<PathBuf>, ImportError> {
        if let Some(path) = &options.checkpoint {
            return Ok(Some(checkpoint::locate(path)?));
        }
        Ok(match self.container {
            Container::SavedModel => self
                .folder()
                .map(|folder| folder.join("variables/variables")),
            Container::MetaGraph => self
                .path
                .as_ref()
                .and_then(|path| checkpoint::locate(path).ok()),
            Container::GraphDef => None,
        })
    }

    /// Picks the MetaGraph with these tags, and resolves the edges of its graph.
    pub(super) fn main_graph(&self, tags: &[String]) -> Result<MainGraph<'_>, ImportError> {
        let meta = signature_defs::select_meta_graph(&self.meta_graphs, tags)?;
        let graph = match &meta.graph_def {
            Some(graph) if !graph.node.is_empty() => graph,
            _ => return Err(ImportError::invalid("the graph has no nodes")),
        };
        Ok(MainGraph {
            meta,
            body: Rc::new(Body::new(&graph.node, &[], Rc::default())?),
            has_ambiguous_scalars: inputs::has_ambiguous_scalars(graph),
        })
    }
}

/// The graph's file in a SavedModel folder.
pub fn find_saved_model(folder: &Path) -> Result<PathBuf, ImportError> {
    if let Some(file) = saved_model_file(folder) {
        return Ok(file);
    }
    // Exports are often numbered by time, so the greatest name is likely the latest.
    let models = file::paths_in(folder)
        .into_iter()
        .filter(|path| looks_like_model(path));
    let help = match models.max() {
        Some(model) => format!("did you mean {}?", model.display()),
        None => "name a model file, or the folder of a SavedModel".to_owned(),
    };
    Err(ImportError::invalid("the folder holds no saved_model.pb")
        .in_file(folder)
        .with_help(help))
}

fn saved_model_file(folder: &Path) -> Option<PathBuf> {
    let candidates = SAVED_MODEL_FILES.map(|name| folder.join(name));
    candidates.into_iter().find(|file| file.is_file())
}

fn looks_like_model(path: &Path) -> bool {
    let extension = path.extension().and_then(|extension| extension.to_str());
    matches!(extension, Some("pb" | "pbtxt" | "meta")) || saved_model_file(path).is_some()
}
