//! The program: arguments go in, one command runs, and an exit status comes out.

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser};
use tflc_api::{Error, ErrorKind, Result, advice, litert, output};

use crate::commands::{self, Outcome, tflite_convert};
use crate::console::Console;

const EXAMPLES: &str = "\
Examples:
  tflc inspect model.pb
  tflc convert model.pb -o model.tflite --quantize int8 --calibration samples.npz
  tflc check model.tflite --reference model.pb --data test.npz --min-sqnr 25
  tflc debug model.tflite --reference model.pb --data test.npz --html report.html

Exit status: 0 for success, 1 when a check fails or a diff finds differences, 2 for bad usage or
bad input.";

const COMPLETIONS_EXAMPLE: &str = "\
Example:
  tflc completions bash > ~/.local/share/bash-completion/completions/tflc";

const EXIT_SUCCESS: u8 = 0;
/// A check failed, a diff found differences, or a quantized model missed its accuracy goal.
const EXIT_FAILURE: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;

/// With `--threads` the command runs on a worker, which needs as much stack as a main thread has.
const MAIN_STACK_BYTES: usize = 8 << 20;

/// Converts TensorFlow graphs to quantized TFLite models
#[derive(Parser)]
#[command(name = "tflc", bin_name = "tflc", version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
    /// The number of threads, which never changes a result (default: one for each core)
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[arg(help_heading = "General", display_order = 902)]
    threads: Option<u16>,
}

#[derive(clap::Subcommand)]
enum Command {
    Convert(commands::convert::Args),
    Inspect(commands::inspect::Args),
    Check(commands::check::Args),
    Diff(commands::diff::Args),
    Debug(commands::debug::Args),
    Run(commands::run::Args),
    Calibrate(commands::calibrate::Args),
    #[command(name = "tflite_convert")]
    TfliteConvert(tflite_convert::Args),
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLE)]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the `tflc` command on these arguments, the program's name first.
///
/// Returns the exit status.
pub fn command_line(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    // This is how tflc starts itself for `--runtime-library`. It is no command for people, so it
    // stays out of the help and the completions.
    if let [_, command, library] = &arguments[..]
        && command == litert::WORKER_SUBCOMMAND
    {
        litert::serve(Path::new(library));
        return EXIT_SUCCESS;
    }
    match parse_and_run(arguments) {
        Ok(status) => status,
        Err(message) => {
            // Printing fails only when the reader has gone.
            let _ = message.print();
            // Clap treats `--help` and `--version` as errors that go to stdout.
            if message.use_stderr() {
                EXIT_BAD_INPUT
            } else {
                EXIT_SUCCESS
            }
        }
    }
}

fn parse_and_run(arguments: impl IntoIterator<Item = OsString>) -> Result<u8, clap::Error> {
    let matches = CommandLine::command().try_get_matches_from(arguments)?;
    let parsed = CommandLine::from_arg_matches(&matches)?;
    let console = &parsed.console;

    output::remove_drafts_on_signals();
    let outcome = with_threads(parsed.threads, || parsed.command.run(console));
    Ok(match outcome {
        Ok(Outcome::Success) => EXIT_SUCCESS,
        Ok(Outcome::Failure) => EXIT_FAILURE,
        Err(error) => {
            let command_name = matches.subcommand_name().unwrap_or_default();
            console.error(&adapt_advice(&error.to_string(), command_name));
            match error.kind() {
                ErrorKind::GoalMissed => EXIT_FAILURE,
                _ => EXIT_BAD_INPUT,
            }
        }
    })
}

/// Runs `work` in a pool of this many threads, or else with rayon's global pool.
fn with_threads(
    threads: Option<u16>,
    work: impl FnOnce() -> Result<Outcome> + Send,
) -> Result<Outcome> {
    let Some(threads) = threads else {
        return work();
    };
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads.into())
        .stack_size(MAIN_STACK_BYTES)
        .build()
        .map_err(|cause| Error::usage(format!("cannot start {threads} threads: {cause}")))?;
    pool.install(work)
}

/// Leaves a message only the advice that works in the command of this name.
fn adapt_advice(message: &str, command_name: &str) -> String {
    let flags = flags_of(command_name);
    if command_name == "tflite_convert" {
        return tflite_convert::adapt_advice(message, &flags);
    }
    advice::keep_what_works(
        message,
        |flag| flags.iter().any(|own| own == flag),
        advice::IN_CONVERT,
    )
}

/// The long flags of a command, with their dashes.
fn flags_of(command_name: &str) -> Vec<String> {
    let mut program = CommandLine::command();
    // Building copies the global flags into each command.
    program.build();
    let Some(command) = program.find_subcommand(command_name) else {
        return Vec::new();
    };
    let names = command.get_arguments().filter_map(clap::Arg::get_long);
    names.map(|name| format!("--{name}")).collect()
}

impl Command {
    fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            Self::Convert(args) => commands::convert::run(args, console),
            Self::Inspect(args) => commands::inspect::run(args, console),
            Self::Check(args) => commands::check::run(args, console),
            Self::Diff(args) => commands::diff::run(args, console),
            Self::Debug(args) => commands::debug::run(args, console),
            Self::Run(args) => commands::run::run(args, console),
            Self::Calibrate(args) => commands::calibrate::run(args, console),
            Self::TfliteConvert(args) => tflite_convert::run(args, console),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut CommandLine::command(), "tflc", &mut script);
                console.print(String::from_utf8_lossy(&script))?;
                Ok(Outcome::Success)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        CommandLine::command().debug_assert();
    }
}
