//! `tflc tflite_convert`, for the scripts that were written for TensorFlow's tool of that name.

mod flags;
mod scheme;

use std::io::Write;

pub use flags::Args;
use flags::Format;

use super::Outcome;
use super::convert::Written;
use crate::console::Console;
use crate::convert::{Converter, Settings};
use crate::inspect::dot::Dot;
use crate::{Model, Result, output};

pub fn run(args: Args, console: &Console) -> Result<Outcome> {
    let (path, options) = (args.model_path()?, args.convert_options()?);
    output::check_path(&args.output_file, [path])?;
    args.warn(console);
    let model = Model::open(path, &args.model_options()?)?;

    let drawings: Vec<_> = args.dump_graphviz_dir.iter().chain(&args.conversion_summary_dir).collect();
    let mut converter = Converter::new(Settings::new(&options)?, console);
    converter.pipeline.keep_modules = !drawings.is_empty();
    let converted = converter.import(&model).and_then(|mut module| {
        converter.settings.recipe = scheme::prepare(&args, &mut module, console)?;
        converter.finish(&model, module, None)
    });
    drawings.iter().try_for_each(|folder| converter.dump(folder, "dot", |module| Dot(module).to_string()))?;
    let conversion = converted?;

    if args.output_format == Some(Format::GraphvizDot) {
        output::write_file(&args.output_file, |out| write!(out, "{}", Dot(&conversion.module)))?;
        return Ok(Outcome::Success);
    }
    let written = Written::save(&conversion, &args.output_file)?;
    if let Some(folder) = &args.conversion_summary_dir {
        output::write_file(&folder.join("summary.txt"), |out| write!(out, "{written}"))?;
    }
    if !output::is_stdout(&args.output_file) {
        console.summarize(&written)?;
    }
    Ok(Outcome::Success)
}
