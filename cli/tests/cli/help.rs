//! Every `help:` line names something that works in the command that prints it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::graphs::unary;
use crate::sandbox::{Sandbox, assert_says};

const COMMANDS: [&str; 8] = [
    "convert",
    "inspect",
    "check",
    "diff",
    "debug",
    "run",
    "calibrate",
    "tflite_convert",
];

const LIBRARIES: [&str; 6] = ["ir", "runtime", "quant", "analysis", "converter", "api"];

fn flags_in(text: &str) -> BTreeSet<String> {
    let mut flags = BTreeSet::new();
    for word in text.split(|c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '_')) {
        if let Some(name) = word.strip_prefix("--")
            && name.starts_with(char::is_alphabetic)
        {
            flags.insert(word.into());
        }
    }
    flags
}

/// The flags that the command's `--help` lists.
fn flags_of(sandbox: &Sandbox, command: &str) -> BTreeSet<String> {
    let help = sandbox.expect(0, &format!("{command} --help")).stdout;
    let mut flags = BTreeSet::new();
    for line in help.lines().map(str::trim_start) {
        if line.starts_with('-') {
            // The description comes after two spaces, and may name other commands' flags.
            flags.extend(flags_in(line.split("  ").next().unwrap()));
        }
    }
    flags
}

/// Runs a command, checks each `help:` line against the command that it is for, and returns them.
fn checked_advice(sandbox: &Sandbox, arguments: &str) -> String {
    let output = sandbox.command(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let mut advice = Vec::new();
    for line in text.lines() {
        if !line.trim_start().starts_with("help: ") {
            continue;
        }
        // Advice is for the command that it names, or else for the one that was run.
        let mut commands = COMMANDS.into_iter();
        let named = commands.find(|command| line.contains(&format!("`tflc {command}")));
        let command = named.or(arguments.split(' ').next()).unwrap();
        let known = flags_of(sandbox, command);
        assert!(flags_in(line).is_subset(&known), "tflc {arguments}\n{line}");
        advice.push(line);
    }
    assert!(
        !advice.is_empty(),
        "tflc {arguments} gives no advice:\n{text}"
    );
    advice.join("\n")
}

#[test]
fn advice_on_a_blocked_graph_works_in_every_command() {
    let sandbox = Sandbox::new();
    sandbox.convert("model.pb");
    // These need a Flex operator, a custom operator, and the shape of the input.
    for op in ["MatrixSquareRoot", "MyOwnOperator", "Softmax"] {
        sandbox.write("blocked.pbtxt", unary(op));
        for arguments in [
            "convert blocked.pbtxt -o new",
            "inspect blocked.pbtxt",
            "inspect blocked.pbtxt --ir",
            "run blocked.pbtxt --data samples.npz -o new",
            "calibrate blocked.pbtxt --calibration samples.npz -o new",
            "check out.tflite --reference blocked.pbtxt --data samples.npz",
            "debug out.tflite --reference blocked.pbtxt --data samples.npz",
            "tflite_convert --graph_def_file=blocked.pbtxt --output_file=new",
        ] {
            checked_advice(&sandbox, arguments);
        }
    }
}

#[test]
fn advice_on_a_tflite_file_does_not_ask_to_cut_it() {
    let sandbox = Sandbox::new();
    sandbox.write("dynamic.pbtxt", unary("Tanh"));
    sandbox.convert("dynamic.pbtxt --input-node x=1x?x4");

    let advice = checked_advice(&sandbox, "convert out.tflite -o new --target micro");
    assert_says(&advice, "use the source model");
    let advice = checked_advice(&sandbox, "check out.tflite --target ethos-u");
    assert_says(&advice, "with `tflc convert`");
}

fn rust_files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Messages quote commands of these programs, with their own flags.
const OTHER_TOOLS: [&str; 2] = ["cargo ", "stablehlo-translate "];

#[test]
fn the_libraries_name_only_flags_that_exist() {
    let sandbox = Sandbox::new();
    let mut known = BTreeSet::new();
    for command in COMMANDS {
        known.extend(flags_of(&sandbox, command));
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for library in LIBRARIES {
        for path in rust_files_under(&root.join(library).join("src")) {
            for line in fs::read_to_string(&path).unwrap().lines() {
                let runs_another_tool = OTHER_TOOLS.iter().any(|tool| line.contains(tool));
                if line.trim_start().starts_with("//") || runs_another_tool {
                    continue;
                }
                assert!(flags_in(line).is_subset(&known), "{path:?}: {line}");
            }
        }
    }
}
