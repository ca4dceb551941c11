//! Reading text files, and writing counts and sizes for people.

use std::path::Path;

pub use tflc_analysis::describe::{dynamic_shape, escape, escape_lines, quote, quote_all, shape};

use crate::{Error, Result};

/// Reads a text file as UTF-8, or in the encoding that its byte-order mark names.
pub fn read_file(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let valid_lines = text
            .lines()
            .take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        let line = valid_lines.count() + 1;
        let cause = format!("line {line}: the text is not valid {}", encoding.name());
        return Err(Error::usage(cause)
            .about(path.display())
            .help("save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// A path, made safe for one line of a terminal.
pub fn path(path: &Path) -> String {
    escape(&path.to_string_lossy()).into_owned()
}

/// `1 sample`, `2 samples`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// `0.5,1,2`, as a flag takes a list.
pub fn comma_separated(values: &[f32]) -> String {
    let values: Vec<String> = values.iter().map(f32::to_string).collect();
    values.join(",")
}

/// `812`, `1.81 billion`.
pub fn large_count(number: u64) -> String {
    match number {
        0..1_000_000 => number.to_string(),
        1_000_000..1_000_000_000 => format!("{:.2} million", number as f64 / 1e6),
        _ => format!("{:.2} billion", number as f64 / 1e9),
    }
}

/// `812 bytes`, `4.1 kB`, `46.7 MB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} bytes"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}
