//! A model as the user names it: a file, and the part of it that is meant.

mod options;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytes::Bytes;
pub use options::{Constant, Input, ModelOptions, parse_shape};
use tflc_analysis::describe::TensorType;
use tflc_converter::import::{self, ImportOptions, InputSpec, Layout, ModelFile, TfliteForm};
use tflc_converter::{MovedPorts, Pipeline};
use tflc_ir::{Graph, Module, Op, Signature};
use tflc_quant::{SavedStatistics, entry};

use crate::{Error, Monitor, Result, advice};

/// A GraphDef (binary or text), a MetaGraph, a SavedModel, or a Keras, ONNX, StableHLO or `.tflite`
/// file.
///
/// The content decides which it is, not the file's extension.
pub struct Model {
    pub(crate) file: ModelFile,
    pub(crate) options: ImportOptions,
    pub(crate) path: Option<PathBuf>,
}

impl Model {
    /// Opens a model file or a SavedModel folder.
    ///
    /// A file is mapped into memory, and must not change while it is in use.
    pub fn open(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self {
            file: import::open(path)?,
            options: options.to_import_options(),
            path: Some(path.into()),
        })
    }

    /// Takes the content of a model file, such as a serialized GraphDef.
    pub fn from_bytes(bytes: Vec<u8>, options: &ModelOptions) -> Result<Self> {
        Ok(Self {
            file: import::parse(bytes.into())?,
            options: options.to_import_options(),
            path: None,
        })
    }

    /// The files that the model is read from, with its checkpoint and assets.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<PathBuf> = self.path.iter().cloned().collect();
        files.retain(|path| !path.is_dir());
        if let ModelFile::Source(model) = &self.file {
            files.extend(model.other_files(&self.options));
        }
        files
    }

    /// Identifies the model in saved calibration statistics. The choice of signatures has no part
    /// in it, so that the statistics of single signatures serve a conversion of several.
    pub(crate) fn checksum(&self, options: &ImportOptions) -> String {
        let mut options = options.clone();
        options.signatures.clear();
        self.file.checksum(&options)
    }

    /// As [`Self::checksum`], unless the statistics are of a release that counted the signatures.
    pub(crate) fn checksum_to_match(
        &self,
        saved: &SavedStatistics,
        options: &ImportOptions,
    ) -> String {
        if !options.signatures.is_empty() && saved.source() == self.file.checksum(options) {
            return saved.source().into();
        }
        self.checksum(options)
    }

    /// How many signatures need samples of their own. Those of one function count once.
    #[doc(hidden)]
    pub fn count_signatures(&self) -> Result<usize> {
        Ok(self.load(&())?.signature_graphs().len())
    }

    /// How a report refers to the model.
    pub(crate) fn name(&self) -> String {
        match &self.path {
            Some(path) => path.display().to_string(),
            None => "the model".into(),
        }
    }

    fn is_tflite(&self) -> bool {
        matches!(self.file, ModelFile::Tflite(_))
    }

    /// The content of a model that has to be a `.tflite` file.
    pub(crate) fn tflite_bytes(&self) -> Result<&Bytes> {
        let framework = match &self.file {
            ModelFile::Tflite(bytes) => return Ok(bytes),
            ModelFile::Source(model) => model.framework(),
        };
        let cause = format!("this is a model from {framework}, where a .tflite file is needed");
        Err(Error::usage(cause)
            .about(self.name())
            .help("convert it first; the source model goes after --reference"))
    }

    /// Runs the pipeline's import phases, and passes their notes on.
    pub(crate) fn import(
        &self,
        pipeline: &mut Pipeline,
        options: &ImportOptions,
        monitor: &dyn Monitor,
    ) -> Result<Module> {
        let imported = match (pipeline.import(&self.file, options), &self.path) {
            (Ok(imported), _) => imported,
            // The reader of `.tflite` files sees only bytes, so it cannot name the file.
            (Err(error @ tflc_converter::Error::Tflite(_)), Some(path)) => {
                return Err(Error::from(error).about(path.display()));
            }
            (Err(error), _) => return Err(error.into()),
        };
        for note in &imported.notes {
            monitor.note(note);
        }
        Ok(imported.module)
    }

    /// The model for the interpreter: a `.tflite` file unoptimized, or a source model in float.
    pub(crate) fn load(&self, monitor: &dyn Monitor) -> Result<Module> {
        self.load_with(&self.options_for_running(), monitor)
    }

    /// As [`Self::load`], but a `.tflite` file keeps MediaPipe's custom operators, to describe it.
    pub(crate) fn load_as_stored(&self, monitor: &dyn Monitor) -> Result<Module> {
        let options = ImportOptions {
            tflite_form: TfliteForm::AsStored,
            ..self.options_for_running()
        };
        self.load_with(&options, monitor)
    }

    fn load_with(&self, options: &ImportOptions, monitor: &dyn Monitor) -> Result<Module> {
        self.import(&mut Pipeline::default(), options, monitor)
            .map_err(|error| {
                // The interpreter has no kernels for Flex or custom operators.
                let flags = ["--allow-custom-ops", "--allow-flex-ops"];
                without_advice_for(&flags, error, advice::IN_CONVERT)
            })
    }

    /// Drops advice to cut a `.tflite` file or to give it shapes or constants, which is impossible.
    pub(crate) fn adapt_advice(&self, error: Error) -> Error {
        if !self.is_tflite() {
            return error;
        }
        let flags = ["--input-node", "--output-node", "--constant"];
        let elsewhere = "use the source model in place of this file";
        without_advice_for(&flags, error, elsewhere)
    }

    /// The import options for a model that the interpreter is to run, and that is not written.
    fn options_for_running(&self) -> ImportOptions {
        ImportOptions {
            allow_detection: true,
            tflite_form: TfliteForm::Runnable,
            ..self.options.clone()
        }
    }

    /// Guesses at the import options with which `converted` was made from this model, best first.
    ///
    /// A converted file shows where its graph was cut and which dimensions were fixed, so the user
    /// need not say that again. Whatever the user did say is kept.
    pub(crate) fn options_matching(&self, converted: &Module) -> Vec<ImportOptions> {
        let graph = entry_graph(converted);
        let mut uncut = self.options_for_running();
        if uncut.signatures.is_empty()
            && let Some(signature) = entry_signature(converted)
        {
            uncut.signatures.push(signature.key.clone());
        }
        if self.is_tflite() {
            let mut fixed = uncut.clone();
            fixed.batch = fixed.batch.or(common_batch(graph));
            return vec![fixed, uncut];
        }
        // Layers can only be matched if both models have their LSTMs in the same form.
        uncut.fuse_lstm |= graph.nodes().any(|node| matches!(node.op, Op::Lstm(_)));
        let mut without_signature = self.options_for_running();
        if moved_ports(converted) != MovedPorts::default() {
            uncut.layout = Layout::Nhwc;
            without_signature.layout = Layout::Nhwc;
        }
        vec![
            cut_like(converted, uncut.clone()),
            cut_like(converted, without_signature),
            uncut,
        ]
    }
}

/// The graph that samples are fed to: that of `serving_default`, or else of the first signature.
pub(crate) fn entry_graph(module: &Module) -> &Graph {
    module.graph(entry(module))
}

/// The signature of [`entry_graph`], unless the module has no signatures.
pub(crate) fn entry_signature(module: &Module) -> Option<&Signature> {
    let graph = entry(module);
    module
        .signatures
        .iter()
        .find(|signature| signature.graph == graph)
}

/// The ports of [`entry_graph`] whose channels `--layout nhwc` has moved.
pub(crate) fn moved_ports(module: &Module) -> MovedPorts {
    MovedPorts::of(module, entry(module)).unwrap_or_default()
}

/// Takes the inputs and the outputs of `converted`, where `options` names none.
fn cut_like(converted: &Module, mut options: ImportOptions) -> ImportOptions {
    let graph = entry_graph(converted);
    if options.inputs.is_empty() {
        let moved = moved_ports(converted);
        for port in graph.inputs() {
            let mut shape = TensorType::of(graph.ty(port.value)).shape;
            if let Some(sizes) = &mut shape
                && moved.inputs.contains(&port.name)
            {
                MovedPorts::to_channels_first(sizes);
            }
            options.inputs.push(InputSpec {
                name: port.name.clone(),
                shape,
            });
        }
    }
    if options.outputs.is_empty() {
        for port in graph.outputs() {
            options.outputs.push(port.name.clone());
        }
    }
    options
}

/// The static first dimension that all inputs with a first dimension have.
fn common_batch(graph: &Graph) -> Option<NonZeroUsize> {
    let shapes = graph.inputs().iter().map(|port| graph.shape(port.value));
    let mut sizes = shapes
        .filter(|shape| shape.rank() != Some(0))
        .map(|shape| shape.size(0));
    let first = sizes.next()??;
    if sizes.any(|size| size != Some(first)) {
        return None;
    }
    NonZeroUsize::new(first)
}

fn without_advice_for(flags: &[&str], error: Error, elsewhere: &str) -> Error {
    error.map_message(|message| {
        advice::keep_what_works(message, |flag| !flags.contains(&flag), elsewhere)
    })
}
