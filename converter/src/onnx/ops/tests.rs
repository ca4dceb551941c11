//! Checks the tables of lowerings, and keeps the manual's list of operators current.

use std::collections::HashSet;
use std::{env, fs};

use super::{FAMILIES, lowered_operators};

#[test]
fn no_operator_has_two_lowerings() {
    let mut seen = HashSet::new();
    for name in lowered_operators().concat() {
        assert!(seen.insert(name), "{name} has two lowerings");
    }
}

/// The part of the manual's page before this line is written by hand.
const MARK: &str = "<!-- Generated. To update: TFLC_UPDATE_DOCS=1 cargo test --lib manual -->\n";

fn manual_table() -> String {
    let mut text = String::from("\n| Family | Operators |\n|---|---|\n");
    for family in FAMILIES {
        let names = family.lowerings().flat_map(|lowering| lowering.operators());
        let mut names = Vec::from_iter(names);
        names.sort_unstable();
        text += &format!("| {} | `{}` |\n", family.title, names.join("`, `"));
    }
    text
}

#[test]
fn the_manual_lists_every_lowering() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/pytorch.md");
    let page = fs::read_to_string(path).unwrap();
    let (introduction, listed) = page.split_once(MARK).unwrap();
    let current = manual_table();
    if env::var_os("TFLC_UPDATE_DOCS").is_some() {
        fs::write(path, [introduction, MARK, &current].concat()).unwrap();
        return;
    }
    assert!(
        listed == current,
        "docs/pytorch.md is out of date: run this test with TFLC_UPDATE_DOCS=1"
    );
}
