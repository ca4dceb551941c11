//! `tflc._native`: the Rust API, for the Python package beside this crate.
//!
//! Each function parses its keywords, opens its data while it holds the GIL, and leaves the rest to
//! a worker thread. `_native.pyi` has the types that Python sees.

mod error;
mod inputs;
mod options;
mod report;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::borrow::Cow;
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use tflc::{
        CalibrateOptions, CheckOptions, Comparison, ConvertOptions, DebugOptions, DiffOptions,
        InspectOptions, RunOptions,
    };

    use crate::error::to_exception;
    #[pymodule_export]
    use crate::error::{Error, Warning};
    use crate::inputs::{self, DataSource, LabelSource, ModelSource, NpyFiles};
    use crate::options::{Keywords, Options};
    use crate::report::Report;
    use crate::worker;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Reaches Python as `bytes`.
    type Bytes = Cow<'static, [u8]>;

    #[pyfunction]
    fn command_line(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tflc::command_line(arguments))
    }

    #[pyfunction]
    fn set_worker_command(program: OsString, arguments: Vec<OsString>) {
        tflc::set_worker_command(program, arguments);
    }

    #[pyfunction]
    fn convert(
        py: Python,
        model: ModelSource,
        calibration: Option<DataSource>,
        outputs: Vec<PathBuf>,
        keywords: Keywords,
    ) -> PyResult<Bytes> {
        let mut options = Options::<ConvertOptions>::parse(keywords)?;
        options.command.image_options = options.data.clone();
        let calibration = calibration
            .map(|source| source.open_for_calibration(&options.data, &model, &options.model))
            .transpose()?;
        let conversion = worker::run(py, options.threads, move |monitor| {
            let model = model.open(&options.model)?;
            tflc::convert(&model, calibration.as_ref(), &options.command, monitor)
        })?;
        worker::log(py, &format!("converted\n{}", conversion.summary()))?;

        // The worker may outlive an interrupted call, so it must not be the one to write the file.
        let bytes = py.detach(|| {
            conversion.save_all(&outputs)?;
            conversion.to_bytes()
        });
        Ok(bytes.map_err(to_exception)?.into())
    }

    #[pyfunction]
    fn calibrate(
        py: Python,
        model: ModelSource,
        calibration: DataSource,
        output: Option<PathBuf>,
        keywords: Keywords,
    ) -> PyResult<Bytes> {
        let options = Options::<CalibrateOptions>::parse(keywords)?;
        let data = calibration.open_for_calibration(&options.data, &model, &options.model)?;
        let statistics = worker::run(py, options.threads, move |monitor| {
            let model = model.open(&options.model)?;
            tflc::calibrate(&model, &data, &options.command, monitor)
        })?;
        if let Some(path) = output {
            py.detach(|| statistics.save(path)).map_err(to_exception)?;
        }
        Ok(statistics.to_bytes().into())
    }

    /// Returns the name and the `.npy` file of each output.
    #[pyfunction]
    fn run(
        py: Python,
        model: ModelSource,
        data: DataSource,
        keywords: Keywords,
    ) -> PyResult<Vec<(String, Bytes)>> {
        let options = Options::<RunOptions>::parse(keywords)?;
        let data = data.open(&options.data)?;
        worker::run(py, options.threads, move |monitor| {
            let model = model.open(&options.model)?;
            let mut files = Vec::new();
            for (name, array) in tflc::run(&model, &data, &options.command, monitor)? {
                files.push((name, array.to_npy().into()));
            }
            Ok(files)
        })
    }

    #[pyfunction]
    fn check(
        py: Python,
        candidate: ModelSource,
        reference: Option<ModelSource>,
        expected: Option<NpyFiles>,
        data: Option<DataSource>,
        labels: Option<LabelSource>,
        keywords: Keywords,
    ) -> PyResult<Report> {
        let options = Options::<CheckOptions>::parse(keywords)?;
        let mut data = inputs::open_optional(data, &options.data)?;
        if let Some((labels, data)) = labels.zip(data.as_mut()) {
            labels.add_to(data)?;
        }
        let expected = expected.map(inputs::recorded_outputs).transpose()?;
        worker::run(py, options.threads, move |monitor| {
            let reference = reference.map(|model| model.open(&options.model));
            let reference = reference.transpose()?;
            // The Python side has refused the other combinations.
            let comparison = match (&data, &reference, &expected) {
                (Some(data), Some(model), _) => Some(Comparison::Reference { model, data }),
                (Some(data), None, Some(outputs)) => Some(Comparison::Expected { outputs, data }),
                _ => None,
            };
            let candidate = candidate.open(&options.model.for_candidate())?;
            let checked = tflc::check(&candidate, comparison, &options.command, monitor)?;
            let mut report = Report::new(&checked)?;
            report.junit = checked.to_junit();
            Ok(report)
        })
    }

    #[pyfunction]
    fn debug(
        py: Python,
        candidate: ModelSource,
        reference: ModelSource,
        data: DataSource,
        labels: Option<LabelSource>,
        keywords: Keywords,
    ) -> PyResult<Report> {
        let options = Options::<DebugOptions>::parse(keywords)?;
        let mut data = data.open(&options.data)?;
        if let Some(labels) = labels {
            labels.add_to(&mut data)?;
        }
        worker::run(py, options.threads, move |monitor| {
            let candidate = candidate.open(&options.model.for_candidate())?;
            let reference = reference.open(&options.model)?;
            let found = tflc::debug(&candidate, &reference, &data, &options.command, monitor)?;
            let mut report = Report::new(&found)?;
            report.html = found.to_html();
            Ok(report)
        })
    }

    #[pyfunction]
    fn diff(
        py: Python,
        before: ModelSource,
        after: ModelSource,
        data: Option<DataSource>,
        keywords: Keywords,
    ) -> PyResult<Report> {
        let options = Options::<DiffOptions>::parse(keywords)?;
        let data = inputs::open_optional(data, &options.data)?;
        worker::run(py, options.threads, move |monitor| {
            let before = before.open(&options.model)?;
            let after = after.open(&options.model)?;
            let found = tflc::diff(&before, &after, data.as_ref(), &options.command, monitor)?;
            Report::new(&found)
        })
    }

    #[pyfunction]
    fn inspect(py: Python, model: ModelSource, keywords: Keywords) -> PyResult<Report> {
        let options = Options::<InspectOptions>::parse(keywords)?;
        worker::run(py, options.threads, move |monitor| {
            let model = model.open(&options.model)?;
            Report::new(&tflc::inspect(&model, &options.command, monitor)?)
        })
    }
}
