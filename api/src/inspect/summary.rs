//! The default report of `inspect`: the signatures, the contents, and any obstacles.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Serialize, Serializer};
use tflc_analysis::describe::TensorType;
use tflc_converter::Pipeline;
use tflc_converter::import::{
    self, Blocker, ImportError, ImportOptions, ModelFile, OperatorCounts, SourceModel,
    SurveyedTensor,
};
use tflc_ir::contract::{Target, Violation, gpu};
use tflc_ir::{Module, tflite};
use tflc_quant::Recipe;

use super::xnnpack::XnnpackReport;
use super::{Contents, InspectOptions, layers};
use crate::arena::ArenaReport;
use crate::metadata::MetadataSummary;
use crate::signature::{NamedTensor, SignatureSummary};
use crate::{Error, Model, Monitor, PointerBits, Result, advice, text};

const SOURCE_OPERATORS_PER_LINE: usize = 6;

#[derive(Debug, Serialize)]
pub struct Summary {
    model: String,
    format: &'static str,
    /// Absent for a folder.
    size_bytes: Option<u64>,
    signatures: Vec<SignatureSummary>,
    metadata: Option<MetadataSummary>,
    #[serde(flatten)]
    source_operators: SourceOperators,
    /// The source model's nodes that cannot be converted.
    blockers: Vec<Blocker>,
    target: Target,
    /// Why the target would not run the model.
    target_faults: Vec<String>,
    /// The operators that the GPU delegate leaves to the CPU. Present only for that target.
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_operators: Option<Vec<Violation>>,
    /// What XNNPACK declines. Present only for LiteRT on the CPU, and together with `contents`.
    #[serde(skip_serializing_if = "Option::is_none")]
    xnnpack: Option<XnnpackReport>,
    /// For a source model, these are of its float conversion, and absent if that is blocked.
    #[serde(flatten)]
    contents: Option<Contents>,
    #[serde(skip)]
    shows_layers: bool,
}

/// The number of nodes of each operator. In JSON, the field is named after the framework, as in
/// `tensorflow_operators` and `onnx_operators`.
#[derive(Debug)]
struct SourceOperators {
    framework: &'static str,
    /// It is empty for a `.tflite` file.
    counts: OperatorCounts,
}

impl Serialize for SourceOperators {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let field = format!("{}_operators", self.framework.to_lowercase());
        serializer.collect_map([(field, &self.counts)])
    }
}

impl Summary {
    pub fn new(model: &Model, options: &InspectOptions, monitor: &dyn Monitor) -> Result<Self> {
        let mut summary = Self {
            model: model.name(),
            format: "TFLite",
            size_bytes: file_size(model),
            signatures: Vec::new(),
            metadata: None,
            source_operators: SourceOperators {
                framework: "TensorFlow",
                counts: OperatorCounts::new(),
            },
            blockers: Vec::new(),
            target: options.target,
            target_faults: Vec::new(),
            cpu_operators: (options.target == Target::Gpu).then(Vec::new),
            xnnpack: None,
            contents: None,
            shows_layers: options.layers,
        };
        match &model.file {
            ModelFile::Tflite(bytes) => {
                summary.describe_tflite(model, bytes, monitor)?;
                summary.describe_arena(bytes, options.pointer_bits);
            }
            ModelFile::Source(source) => {
                summary.describe_source(model, source.as_ref(), monitor)?
            }
        }
        Ok(summary)
    }

    fn describe_tflite(
        &mut self,
        model: &Model,
        bytes: &Bytes,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let module = model.load_as_stored(monitor)?;
        let violations =
            tflite::file_violations(bytes.clone(), self.target.into()).map_err(Error::model)?;
        self.record(violations);
        self.signatures = SignatureSummary::all_of(&module);
        self.metadata = MetadataSummary::of(&module);
        self.contents = Some(Contents::of_file(&module, bytes));
        self.describe_xnnpack(&module);
        Ok(())
    }

    fn describe_xnnpack(&mut self, module: &Module) {
        if self.target == Target::Litert {
            self.xnnpack = Some(XnnpackReport::of(module));
        }
    }

    fn describe_arena(&mut self, bytes: &Bytes, pointer_bits: Option<PointerBits>) {
        if self.target == Target::Micro
            && let Some(contents) = &mut self.contents
        {
            match ArenaReport::of(bytes, pointer_bits) {
                Ok(arena) => contents.set_arena(arena),
                Err(cause) => self.target_faults.push(cause.to_string()),
            }
        }
    }

    fn record(&mut self, violations: Vec<Violation>) {
        for violation in violations {
            if violation.is_error() {
                self.target_faults.push(violation.to_string());
            } else if gpu::stays_on_cpu(&violation) {
                self.cpu_operators.get_or_insert_default().push(violation);
            }
        }
    }

    fn describe_source(
        &mut self,
        model: &Model,
        source: &dyn SourceModel,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let survey = import::survey(source, &model.options)?;
        for note in &survey.notes {
            monitor.note(note);
        }
        for signature in survey.signatures {
            self.signatures.push(SignatureSummary {
                key: signature.key,
                inputs: signature.inputs.into_iter().map(named_tensor).collect(),
                outputs: signature.outputs.into_iter().map(named_tensor).collect(),
            });
        }
        self.format = source.format();
        self.source_operators = SourceOperators {
            framework: source.framework(),
            counts: survey.operators,
        };
        self.blockers = survey.blockers;
        if !self.blockers.is_empty() {
            return Ok(());
        }

        // The survey has given the notes already, so this import is silent.
        let import_options = ImportOptions {
            target: self.target,
            ..model.options.clone()
        };
        let module = match self.target {
            Target::Gpu => model.import(&mut Pipeline::default(), &import_options, &())?,
            _ => model.load(&())?,
        };
        let mut recipe = Recipe::default();
        recipe.target = self.target;
        match Pipeline::default().legalize(module.clone(), &recipe) {
            Ok(legalized) => {
                if self.target == Target::Gpu {
                    self.record(gpu::violations(&legalized, &BTreeMap::new()));
                }
                self.contents = Some(Contents::of(&legalized));
                self.describe_xnnpack(&legalized);
            }
            Err(fault) => {
                self.contents = Some(Contents::of(&module));
                let fault = advice::refer_to_convert(&fault.to_string());
                self.target_faults.push(fault);
            }
        }
        Ok(())
    }

    fn write_source_operators(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.source_operators.counts.values().sum();
        let noun = format!("{} node", self.source_operators.framework);
        writeln!(f, "{}", text::count(total, &noun))?;
        let mut counts = Vec::new();
        for (op, count) in &self.source_operators.counts {
            counts.push(format!("{} {count}", text::escape(op)));
        }
        for line in counts.chunks(SOURCE_OPERATORS_PER_LINE) {
            writeln!(f, "  {}", line.join(", "))?;
        }
        Ok(())
    }

    fn write_obstacles(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.blockers.is_empty() {
            let error = ImportError::Blocked(self.blockers.clone()).to_string();
            return writeln!(f, "blocked: {}", advice::refer_to_convert(&error));
        }
        for operator in self.cpu_operators.iter().flatten() {
            writeln!(f, "{}", text::escape(&operator.to_string()))?;
        }
        if self.cpu_operators == Some(Vec::new()) && self.target_faults.is_empty() {
            writeln!(f, "no operator stays on the CPU")?;
        }
        let target = self.target.title();
        for fault in &self.target_faults {
            writeln!(f, "not for {target}: {fault}")?;
        }
        if !self.target_faults.is_empty() {
            Ok(())
        } else if self.source_operators.counts.is_empty() {
            writeln!(f, "valid for {target}")
        } else {
            writeln!(f, "nothing blocks conversion for {target}")
        }
    }
}

fn file_size(model: &Model) -> Option<u64> {
    let metadata = model.path.as_ref()?.metadata().ok()?;
    metadata.is_file().then_some(metadata.len())
}

fn named_tensor(tensor: SurveyedTensor) -> NamedTensor {
    NamedTensor {
        name: tensor.name,
        ty: TensorType {
            dtype: tensor.dtype,
            shape: tensor.shape,
            scale: None,
            zero_point: None,
        },
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", text::escape(&self.model), self.format)?;
        if let Some(bytes) = self.size_bytes {
            write!(f, ", {}", text::size(bytes))?;
        }
        writeln!(f)?;
        for signature in &self.signatures {
            writeln!(f, "signature {}", text::escape(&signature.key))?;
            signature.write_tensors(f, usize::MAX)?;
        }
        if let Some(metadata) = &self.metadata {
            metadata.fmt(f)?;
            for obstacle in &metadata.obstacles {
                // The advice is about flags of `convert`.
                writeln!(f, "  {}", obstacle.lines().next().unwrap_or_default())?;
            }
        }
        if !self.source_operators.counts.is_empty() {
            self.write_source_operators(f)?;
        }
        if let Some(contents) = &self.contents {
            contents.fmt(f)?;
            if self.shows_layers {
                layers::write_table(f, &contents.layers)?;
            }
        }
        if let Some(xnnpack) = &self.xnnpack {
            xnnpack.fmt(f)?;
        }
        self.write_obstacles(f)
    }
}
