//! Drives the pipeline through one conversion: import, legalize, quantize.

use std::path::{Path, PathBuf};

use tflc_converter::Pipeline;
use tflc_ir::Module;
use tflc_quant::{Calibration, SavedStatistics};

use super::{Conversion, ConversionSummary, Settings};
use crate::arena::ArenaReport;
use crate::metadata::{self, BeforeQuantizing};
use crate::monitor::progress_callback;
use crate::output::{Draft, Guard};
use crate::{ConvertOptions, Data, Error, Model, Monitor, Result, Target};

/// One conversion. `tflite_convert` takes its steps one by one, to act between them.
pub struct Converter<'a> {
    pub pipeline: Pipeline,
    pub settings: Settings,
    pub guard: Guard,
    /// The outputs other than the model. They replace older files only once all has succeeded.
    pub drafts: Vec<Draft>,
    model: &'a Model,
    calibration: Option<&'a Data>,
    /// The merged files of the `ranges` option.
    statistics: Option<SavedStatistics>,
    monitor: &'a dyn Monitor,
}

impl<'a> Converter<'a> {
    pub fn new(
        model: &'a Model,
        calibration: Option<&'a Data>,
        options: &ConvertOptions,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let settings = Settings::new(options)?;
        let mut guard = settings.guard(model, calibration);
        if let Some(path) = &settings.options.write_recipe {
            guard.claim(path)?;
        }
        let pipeline = Pipeline {
            keep_modules: settings.options.dump_ir.is_some(),
            no_offline_plan: settings.options.no_offline_plan,
            ..Pipeline::default()
        };
        Ok(Self {
            pipeline,
            settings,
            guard,
            drafts: Vec::new(),
            model,
            calibration,
            statistics: None,
            monitor,
        })
    }

    /// Takes all the steps.
    pub fn convert(&mut self) -> Result<Conversion> {
        self.read_statistics()?;
        let converted = self.import().and_then(|module| self.finish(module));
        // The IR is dumped after a failure too, because the phases before it explain it.
        if let Some(folder) = &self.settings.options.dump_ir {
            self.dump_phases(folder, "txt", Module::to_string)?;
        }
        converted.map_err(|error| self.model.adapt_advice(error))
    }

    fn read_statistics(&mut self) -> Result<()> {
        let files = &self.settings.options.ranges;
        if self.calibration.is_some() && !files.is_empty() {
            return Err(Error::usage(
                "--ranges stands in for --calibration, so give only one of them",
            ));
        }
        self.statistics = merge_statistics(files)?;

        // Statistics name the tensors of one form of an LSTM, so the model has to have that form.
        let would_fuse = self.settings.import_options(self.model).fuse_lstm
            || self.settings.recipe.target.is_microcontroller();
        if !would_fuse
            && let Some(statistics) = &self.statistics
            && statistics.has_fused_lstm()
        {
            self.monitor
                .note("the LSTM stays fused, because the statistics are of that form");
            self.settings.fuse_lstm = true;
        }
        Ok(())
    }

    /// The first step, which gives the fused float model.
    pub fn import(&mut self) -> Result<Module> {
        let options = self.settings.import_options(self.model);
        self.model
            .import(&mut self.pipeline, &options, self.monitor)
    }

    /// The second step, which legalizes the imported model for the target and quantizes it.
    pub fn finish(&mut self, mut module: Module) -> Result<Conversion> {
        if self.settings.options.int32_io {
            tflc_converter::narrow_ports(&mut module);
        }
        let mut declined_fusions = None;
        if self.settings.options.explain {
            declined_fusions = Some(tflc_converter::explain_fusions(&module));
        }
        self.write_metadata(&mut module)?;
        let mut module = self.pipeline.legalize(module, &self.settings.recipe)?;
        let has_new_metadata = self.settings.metadata.is_some();
        let recipe = &mut self.settings.recipe;
        let float_metadata = BeforeQuantizing::prepare(&mut module, recipe, has_new_metadata)?;
        let (mut module, mut quantization) = self.quantize(module)?;
        quantization
            .warnings
            .extend(float_metadata.update(&mut module)?);
        for warning in &quantization.warnings {
            self.monitor.warn(warning);
        }
        if let Some(path) = &self.settings.options.write_recipe
            && let Some(chosen) = &quantization.recipe
        {
            self.drafts.push(Draft::of_text(path, &chosen.to_toml())?);
        }

        let mut summary = ConversionSummary::new(&module, quantization, declined_fusions);
        if self.settings.options.timings {
            for phase in &self.pipeline.phases {
                summary.add_timing(phase.name, phase.time);
            }
        }
        let mut conversion = Conversion {
            module,
            summary,
            guard: self.guard.clone(),
        };
        if self.settings.recipe.target == Target::Micro {
            let file = conversion.to_bytes()?.into();
            match ArenaReport::of(&file, self.settings.options.pointer_bits) {
                Ok(arena) => conversion.summary.set_arena(arena),
                Err(cause) => self.monitor.warn(&format!("the arena is unknown: {cause}")),
            }
        }
        Ok(conversion)
    }

    fn write_metadata(&self, module: &mut Module) -> Result<()> {
        metadata::drop_if_stale(self.model, module, self.monitor)?;
        let Some(mut options) = self.settings.metadata.clone() else {
            return Ok(());
        };
        if options.fold_normalization && self.statistics.is_some() {
            let cause = "--fold-normalization changes the input that --ranges has measured";
            return Err(Error::usage(cause).help(
                "fold it in a float conversion first, and then calibrate and quantize that file",
            ));
        }
        if let Some(data) = self.calibration {
            options.take_image_flags(data.options());
        }
        let sources = metadata::Sources {
            options: &options,
            model: self.model,
            calibration: self.calibration,
            monitor: self.monitor,
        };
        metadata::describe(module, &sources)
    }

    fn quantize(&mut self, module: Module) -> Result<(Module, tflc_quant::Summary)> {
        let samples;
        let checksum;
        let calibration = if let Some(data) = self.calibration {
            samples = data.calibration_for(&module, self.model, self.monitor)?;
            Calibration::Data(&samples)
        } else if let Some(saved) = &self.statistics {
            let options = self.settings.import_options(self.model);
            checksum = self.model.checksum_to_match(saved, &options);
            Calibration::Statistics {
                saved,
                source: &checksum,
            }
        } else {
            Calibration::None
        };
        let progress = progress_callback(self.monitor);
        let recipe = &self.settings.recipe;
        Ok(self
            .pipeline
            .quantize(module, recipe, calibration, &progress)?)
    }

    /// Writes the module after each phase, as `1-import.EXTENSION` and so on.
    pub fn dump_phases(
        &self,
        folder: &Path,
        extension: &str,
        render: fn(&Module) -> String,
    ) -> Result<()> {
        std::fs::create_dir_all(folder).map_err(|cause| Error::writing(folder, cause))?;
        for (number, phase) in (1..).zip(&self.pipeline.phases) {
            if let Some(module) = &phase.module {
                let path = folder.join(format!("{number}-{}.{extension}", phase.name));
                self.guard.check(&path)?;
                Draft::of_text(&path, &render(module))?.commit()?;
            }
        }
        Ok(())
    }
}

fn merge_statistics(files: &[PathBuf]) -> Result<Option<SavedStatistics>> {
    let mut merged: Option<SavedStatistics> = None;
    for path in files {
        let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
        let shard = SavedStatistics::from_bytes(&bytes)
            .map_err(|cause| Error::data(cause).about(path.display()))?;
        match &mut merged {
            Some(merged) => merged
                .merge(&shard)
                .map_err(|cause| Error::data(cause).about(path.display()))?,
            None => merged = Some(shard),
        }
    }
    Ok(merged)
}
