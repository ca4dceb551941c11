//! Reads a budgets file: the flags of `tflc check` as TOML keys, for one or several models.
//!
//! ```toml
//! min-sqnr = 20        # Keys at the top hold for every model.
//!
//! [[model]]
//! file = "model.tflite"
//! max-size = "100kB"
//! ```
//!
//! The keys go through the parser of the flags, so a new flag is a new key, with the same meaning.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use tflc_api::{Error, Result, text};
use toml::{Table, Value};

use super::job::{Job, Settings};

const VERSION: i64 = 1;

/// The models to check: all that the file lists, or only `chosen`. The `flags` win over the file.
pub fn read(path: &Path, chosen: Option<&Path>, flags: &Settings) -> Result<Vec<Job>> {
    let text = text::read_file(path)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut jobs = parse(&text, folder, chosen).map_err(|error| error.about(path.display()))?;
    for job in &mut jobs {
        job.settings.override_with(flags);
    }
    Ok(jobs)
}

/// Paths in the text are relative to `folder`.
fn parse(text: &str, folder: &Path, chosen: Option<&Path>) -> Result<Vec<Job>> {
    let mut shared_keys = text
        .parse::<Table>()
        .map_err(|cause| Error::usage(cause.to_string().trim_end()))?;
    if let Some(version) = shared_keys.remove("version")
        && version.as_integer() != Some(VERSION)
    {
        return Err(Error::usage(format!(
            "the budgets have version {version}, but this tflc reads version {VERSION}"
        )));
    }
    let models: Vec<Table> = match shared_keys.remove("model") {
        Some(models) => models
            .try_into()
            .map_err(|_| Error::usage("each model is a table that starts with [[model]]"))?,
        None => Vec::new(),
    };
    // The shared keys are parsed alone first, so that a mistake in them is not blamed on a model.
    let settings = parse_settings(&shared_keys, folder)?;
    if models.is_empty() {
        let Some(chosen) = chosen else {
            return Err(Error::usage("no model is listed")
                .help("add a [[model]] with its `file`, or name one on the command line"));
        };
        let candidate = chosen.into();
        return Ok(vec![Job {
            candidate,
            settings,
        }]);
    }

    let mut jobs = Vec::new();
    for (number, model_keys) in (1..).zip(models) {
        let job = parse_model(&shared_keys, model_keys, folder);
        jobs.push(job.map_err(|error| error.about(format!("model {number}")))?);
    }
    if let Some(chosen) = chosen {
        jobs.retain(|job| absolute(&job.candidate) == absolute(chosen));
        if jobs.is_empty() {
            let name = chosen.display();
            return Err(Error::usage(format!("no [[model]] has the file {name}")));
        }
    }
    Ok(jobs)
}

/// One spelling of a path, whether or not the file exists.
fn absolute(path: &Path) -> Option<PathBuf> {
    let resolved = path.canonicalize().or_else(|_| std::path::absolute(path));
    resolved.ok()
}

fn parse_model(shared_keys: &Table, mut model_keys: Table, folder: &Path) -> Result<Job> {
    let Some(Value::String(file)) = model_keys.remove("file") else {
        return Err(Error::usage("`file` must name a .tflite file"));
    };
    let mut keys = shared_keys.clone();
    // A reference and a recording exclude each other, so either key replaces both.
    if model_keys.contains_key("reference") || model_keys.contains_key("expected") {
        keys.remove("reference");
        keys.remove("expected");
    }
    keys.extend(model_keys);
    Ok(Job {
        candidate: folder.join(file),
        settings: parse_settings(&keys, folder)?,
    })
}

fn parse_settings(keys: &Table, folder: &Path) -> Result<Settings> {
    let mut settings = Settings::try_parse_from(as_arguments(keys)?).map_err(as_key_error)?;
    let paths = [
        &mut settings.reference,
        &mut settings.expected,
        &mut settings.data,
        &mut settings.options.runtime_library,
        &mut settings.labels,
        &mut settings.options.class_names,
        &mut settings.model_options.checkpoint,
    ];
    for path in paths.into_iter().flatten() {
        *path = folder.join(&path);
    }
    Ok(settings)
}

/// Writes the keys as a command line. A list repeats its flag.
fn as_arguments(keys: &Table) -> Result<Vec<String>> {
    let command = Settings::command();
    let mut arguments = vec![String::from("budgets")];
    for (key, value) in keys {
        let mut flags = command.get_arguments();
        let Some(flag) = flags.find(|flag| flag.get_long() == Some(key)) else {
            return Err(unknown_key(key, &command));
        };
        let items = match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        let is_switch = !flag.get_action().takes_values();
        for item in items {
            match item {
                Value::Boolean(true) if is_switch => arguments.push(format!("--{key}")),
                Value::Boolean(false) if is_switch => {}
                Value::String(text) => arguments.push(format!("--{key}={text}")),
                other => arguments.push(format!("--{key}={other}")),
            }
        }
    }
    Ok(arguments)
}

fn unknown_key(key: &str, command: &clap::Command) -> Error {
    let flags = command.get_arguments();
    let known: Vec<&str> = flags.filter_map(clap::Arg::get_long).collect();
    Error::usage(format!("unknown key `{key}`")).help(format!("the keys are {}", known.join(", ")))
}

/// Keeps the first line of clap's message, and spells the flags in it as keys.
fn as_key_error(error: clap::Error) -> Error {
    let message = error.to_string();
    let cause = message.lines().next().unwrap_or_default();
    Error::usage(cause.trim_start_matches("error: ").replace("'--", "'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_overrides_the_shared_keys_and_paths_start_at_the_file() {
        let text = "
            min-sqnr = 20
            integer-only = true
            reference = 'm.pb'
            mean = [-1, 2.5]

            [[model]]
            file = 'a'

            [[model]]
            file = 'b'
            min-sqnr = 7.5
            integer-only = false
            expected = 'e'
            max-size = '2KiB'";
        let jobs = parse(text, Path::new("ci"), None).unwrap();
        assert_eq!(jobs.len(), 2);

        assert_eq!(jobs[0].candidate, Path::new("ci/a"));
        let inheriting = &jobs[0].settings;
        assert_eq!(inheriting.reference, Some("ci/m.pb".into()));
        assert_eq!(inheriting.options.min_sqnr, Some(20.0));
        assert!(inheriting.options.integer_only);
        assert_eq!(inheriting.data_options.mean, [-1.0, 2.5]);

        let overriding = &jobs[1].settings;
        assert_eq!(overriding.reference, None);
        assert_eq!(overriding.expected, Some("ci/e".into()));
        assert_eq!(overriding.options.min_sqnr, Some(7.5));
        assert!(!overriding.options.integer_only);
        assert_eq!(overriding.options.max_size, Some(2048));
    }

    #[test]
    fn a_mistake_never_loosens_the_gate() {
        for (text, expected) in [
            (
                "[[model]]\nfile = 'a'\nmin_sqnr = 3",
                "model 1: unknown key `min_sqnr`",
            ),
            ("version = 2\nnew = 1", "the budgets have version 2"),
            ("min-sqnr = 'high'", "invalid value 'high' for 'min-sqnr"),
            ("min-sqnr = 3", "no model is listed"),
            ("[model]\nfile = 'a'", "each model is a table"),
        ] {
            let error = parse(text, Path::new(""), None).err().unwrap();
            assert!(error.to_string().starts_with(expected), "{error}");
        }
    }
}
