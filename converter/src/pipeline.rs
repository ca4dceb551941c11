//! The phases of a conversion, in their order.

use std::time::{Duration, Instant};

use tflc_ir::contract::Platform;
use tflc_ir::{GraphId, Module};
use tflc_quant::{Calibration, Progress, Recipe, Summary};

use crate::import::{self, ImportOptions, Imported, ModelFile};
use crate::{Error, fuse, target};

/// Takes a model through [`import`](Self::import), [`fit`](Self::fit) and [`quantize`](Self::quantize).
///
/// The caller goes step by step, because only the fitted model says which data it takes.
#[derive(Default)]
pub struct Pipeline {
    /// Whether each phase keeps a copy of its result. Copies share their weights.
    pub keep_modules: bool,
    /// The phases that have ended, also when a later one failed.
    pub phases: Vec<Phase>,
    /// What fitting had to change, until it goes into the summary.
    pub warnings: Vec<String>,
}

pub struct Phase {
    pub name: &'static str,
    pub time: Duration,
    pub module: Option<Module>,
}

impl Pipeline {
    /// A TensorFlow model, translated and fused, or a `.tflite` file as it is.
    pub fn import(&mut self, file: &ModelFile, options: &ImportOptions) -> Result<Imported, Error> {
        let start = Instant::now();
        let mut imported = match file {
            ModelFile::TensorFlow(model) => import::import(model, options)?,
            ModelFile::Tflite(bytes) => {
                Imported { module: select(tflc_ir::tflite::read(bytes.clone())?, options)?, notes: Vec::new() }
            }
        };
        self.end("import", start, &imported.module);
        if let ModelFile::TensorFlow(_) = file {
            let start = Instant::now();
            fuse::optimize(&mut imported.module);
            self.end("fuse", start, &imported.module);
        }
        Ok(imported)
    }

    /// The float model as the target takes it. This is the model that is calibrated.
    pub fn fit(&mut self, mut module: Module, recipe: &Recipe) -> Result<Module, Error> {
        let start = Instant::now();
        self.warnings = target::fit(&mut module, platform(recipe))?;
        self.end("fit", start, &module);
        Ok(module)
    }

    /// The finished model, which is known to run on the target.
    pub fn quantize(
        &mut self,
        module: Module,
        recipe: &Recipe,
        calibration: Calibration,
        progress: &Progress,
    ) -> Result<(Module, Summary), Error> {
        let start = Instant::now();
        let (mut module, mut summary) = tflc_quant::quantize(module, recipe, calibration, progress)?;
        fuse::expand_fake_quant(&mut module);
        target::guard_input_reshapes(&mut module);
        target::guard_nested_graphs(&mut module);
        self.end("quantize", start, &module);

        let start = Instant::now();
        summary.warnings.append(&mut self.warnings);
        summary.warnings.extend(target::validate(&module, platform(recipe))?);
        self.phases.push(Phase { name: "validate", time: start.elapsed(), module: None });
        Ok((module, summary))
    }

    fn end(&mut self, name: &'static str, start: Instant, module: &Module) {
        self.phases.push(Phase { name, time: start.elapsed(), module: self.keep_modules.then(|| module.clone()) });
    }
}

fn platform(recipe: &Recipe) -> Platform {
    Platform { target: recipe.target, runtime_version: recipe.runtime_version }
}

/// Keeps the chosen signatures of a `.tflite` file, the first of them as its main graph.
fn select(mut module: Module, options: &ImportOptions) -> Result<Module, Error> {
    let cuts = !(options.inputs.is_empty() && options.outputs.is_empty() && options.constants.is_empty());
    if cuts || !options.tags.is_empty() || options.checkpoint.is_some() {
        return Err(Error::Options(
            "--input-node, --output-node, --constant, --tags and --checkpoint do not apply to a .tflite file\n\
             help: leave them out, or convert the TensorFlow model with them"
                .into(),
        ));
    }
    if options.signatures.is_empty() {
        return Ok(module);
    }
    let keys: Vec<&str> = module.signatures.iter().map(|signature| &*signature.key).collect();
    if let Some(unknown) = options.signatures.iter().find(|key| !keys.contains(&key.as_str())) {
        return Err(Error::Options(format!("there is no signature {unknown:?}; the file has {keys:?}")));
    }
    module.signatures.retain(|signature| options.signatures.contains(&signature.key));
    let main = module.signatures[0].graph;
    swap_graphs(&mut module, GraphId::MAIN, main);
    module.prune();
    Ok(module)
}

fn swap_graphs(module: &mut Module, a: GraphId, b: GraphId) {
    let swapped = |id| [(a, b), (b, a)].into_iter().find(|&(old, _)| old == id).map_or(id, |(_, new)| new);
    module.graphs.swap(a.index(), b.index());
    for signature in &mut module.signatures {
        signature.graph = swapped(signature.graph);
    }
    for graph in &mut module.graphs {
        let callers: Vec<_> = graph.nodes().filter(|node| !node.op.graphs().is_empty()).map(|node| node.id).collect();
        for id in callers {
            graph.set_op(id, graph.node(id).op.with_graphs(swapped));
        }
    }
}
