//! Lists node names in messages, and suggests corrections for misspelt ones.

use std::collections::HashSet;
use std::fmt::Display;

use strsim::normalized_levenshtein;
use tflc_ir::Graph;

use super::ImportOptions;

const MAX_LISTED_NAMES: usize = 8;
const MAX_SUGGESTIONS: usize = 3;
const MIN_SIMILARITY: f64 = 0.5;

/// Edit distance takes the product of two lengths, and node names differ most at their ends.
const COMPARED_BYTES: usize = 64;

/// Quotes the first few names, and counts the rest.
pub fn quoted_list(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let first_names = names.by_ref().take(MAX_LISTED_NAMES);
    let quoted: Vec<_> = first_names.map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => quoted.join(", "),
        more => format!("{} and {more} more", quoted.join(", ")),
    }
}

/// Tells a user who has named some inputs about the others that the graph has.
pub fn note_on_further_inputs(graph: &Graph, options: &ImportOptions) -> Option<String> {
    let named: HashSet<_> = options.inputs.iter().map(|input| &input.name).collect();
    let mut unnamed: Vec<_> = graph.inputs().iter().map(|input| &input.name).collect();
    unnamed.retain(|name| !named.contains(name));
    if named.is_empty() || unnamed.is_empty() {
        return None;
    }
    Some(format!(
        "the model also needs {} as input; --constant would pin a value",
        quoted_list(unnamed)
    ))
}

/// Suggests the `names` that are most similar to one that was not found.
pub fn did_you_mean<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let wanted = last_bytes(wanted, COMPARED_BYTES).to_lowercase();
    let mut candidates = Vec::new();
    for name in names {
        let score = similarity(&wanted, &last_bytes(name, COMPARED_BYTES).to_lowercase());
        if score >= MIN_SIMILARITY {
            candidates.push((score, name));
        }
    }
    if candidates.is_empty() {
        return None;
    }
    candidates.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    candidates.truncate(MAX_SUGGESTIONS);
    let quoted: Vec<_> = candidates
        .iter()
        .map(|(_, name)| format!("`{name}`"))
        .collect();
    Some(format!("did you mean {}?", quoted.join(" or ")))
}

/// A score from 0 to 1. People often leave out a name's scopes, or type only a part of it.
fn similarity(wanted: &str, name: &str) -> f64 {
    let mut score = normalized_levenshtein(wanted, name);
    if wanted.len() > 2 && name.contains(wanted) {
        score = 0.5 + score / 2.0;
    }
    let without_scopes = name.rsplit('/').next().unwrap_or_default();
    score.max(0.9 * normalized_levenshtein(wanted, without_scopes))
}

/// The longest end of `text` that has at most `count` bytes.
pub fn last_bytes(text: &str, count: usize) -> &str {
    let start = text.ceil_char_boundary(text.len().saturating_sub(count));
    &text[start..]
}
