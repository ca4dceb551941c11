//! Parses a file of class names, in the forms that training tools and spreadsheets save.
//!
//! | Form | Example |
//! |---|---|
//! | A name on each line | `cat` |
//! | Numbered lines | `0 cat`, `0: cat`, `0,cat`, `cat,0` |
//! | One line | `cat, dog` |
//! | JSON | `["cat"]`, `{"0": "cat"}`, `{"cat": 0}`, `{"id2label": {"0": "cat"}}` |

use std::collections::BTreeMap;

use serde_json::Value;

use super::{MAX_CLASSES, UNUSED};
use crate::{Error, Result, text};

const SEPARATORS: [char; 4] = ['\t', ',', ';', '|'];

/// The last words of the titles that people give to such a list.
const TITLES: [&str; 8] = [
    "label",
    "labels",
    "class",
    "classes",
    "name",
    "names",
    "category",
    "categories",
];

/// A line or a JSON member that gives its class's number.
struct Numbered {
    number: usize,
    name: String,
}

/// The names in order. `classes` settles whether a title or an empty line is a class.
pub fn parse(text: &str, classes: Option<usize>) -> Result<Vec<String>> {
    let names = match parse_json(text)? {
        Some(names) => names,
        None => parse_lines(text, classes)?,
    };
    let Some(first) = names.first() else {
        return Err(Error::usage("there are no class names in it"));
    };
    if let Some(classes) = classes
        && names.len() != classes
    {
        let cause = format!(
            "it has {}, starting with {}, but the model has {classes} classes",
            text::count(names.len(), "class name"),
            text::quote(first)
        );
        return Err(Error::usage(cause)
            .help("write one name on each line, with any background class in its place"));
    }
    if let Some(name) = names.iter().find(|name| name.contains(['\n', '\r', '\0'])) {
        let name = text::quote(name);
        return Err(Error::usage(format!("{name} is not one line of text")));
    }
    Ok(names)
}

/// Gives `None` if the text is not meant as JSON. A list may start with a name like `[noise]`.
fn parse_json(text: &str) -> Result<Option<Vec<String>>> {
    let start = text.trim_start();
    let is_meant_as_json = start.starts_with('{')
        || start
            .strip_prefix('[')
            .is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']));
    if !is_meant_as_json {
        return Ok(None);
    }
    let document: Value = serde_json::from_str(text).map_err(|cause| {
        Error::usage(format!("it is not valid JSON: {cause}")).help("write one name on each line")
    })?;
    // Hugging Face's `config.json` holds the names under this key.
    let members = match document.get("id2label").unwrap_or(&document) {
        Value::Array(items) => items.iter().enumerate().map(list_item).collect(),
        Value::Object(members) => members.iter().map(object_member).collect(),
        _ => None,
    };
    let Some(members) = members else {
        return Err(Error::usage(
            "the JSON is neither a list of names, nor an object of names and numbers",
        ));
    };
    place(members, None).map(Some)
}

fn list_item((number, item): (usize, &Value)) -> Option<Numbered> {
    let name = item.as_str()?.into();
    Some(Numbered { number, name })
}

fn object_member((key, value): (&String, &Value)) -> Option<Numbered> {
    if let Some(number) = value.as_u64() {
        let number = number.try_into().ok()?;
        let name = key.clone();
        return Some(Numbered { number, name });
    }
    // Keras's `imagenet_class_index.json` has an identifier before each name.
    let name = value.as_array().map_or(Some(value), |items| items.last())?;
    Some(Numbered {
        number: key.parse().ok()?,
        name: name.as_str()?.into(),
    })
}

fn parse_lines(text: &str, classes: Option<usize>) -> Result<Vec<String>> {
    let text = text.replace("\r\n", "\n");
    let mut all_lines: Vec<&str> = text.split(['\n', '\r']).map(trim_row).collect();
    while all_lines.last() == Some(&"") {
        all_lines.pop();
    }
    let mut lines = all_lines.clone();
    lines.retain(|line| !line.is_empty());

    if let Some(numbered) = numbered_lines(&lines) {
        check_columns(&numbered)?;
        return place(numbered, classes);
    }
    let has_gaps = lines.len() < all_lines.len();
    if let [line] = lines[..]
        && classes != Some(1)
        && let Some(separator) = SEPARATORS.into_iter().find(|&it| line.contains(it))
    {
        lines = line.split(separator).collect();
    }
    if classes != Some(lines.len()) {
        lines.retain(|line| !is_comment(line));
    }
    if classes != Some(lines.len()) && lines.first().is_some_and(|line| is_title(line)) {
        lines.remove(0);
    }
    if has_gaps && classes != Some(lines.len()) && classes == Some(all_lines.len()) {
        // An empty line holds the place of a class that is not in use.
        lines = all_lines;
    } else if classes.is_none() && has_inner_gap(&all_lines) {
        let cause = "it has an empty line between two names, which may or may not be a class";
        let help = format!("delete the line, or write {UNUSED} on it");
        return Err(Error::usage(cause).help(help));
    }
    Ok(lines.into_iter().map(unquote).collect())
}

/// Some names have a comma, as `tench, Tinca tinca` does. If all have, it starts another column.
fn check_columns(rows: &[Numbered]) -> Result<()> {
    for separator in SEPARATORS {
        if rows.iter().all(|row| row.name.contains(separator)) {
            let cause = "it has more than two columns, and it is not clear which holds the names";
            return Err(Error::usage(cause).help("keep only the names, one on each line"));
        }
    }
    Ok(())
}

fn has_inner_gap(lines: &[&str]) -> bool {
    let mut from_first_name = lines
        .iter()
        .skip_while(|line| line.is_empty() || is_comment(line) || is_title(line));
    from_first_name.any(|line| line.is_empty())
}

/// A spreadsheet pads short rows with separators.
fn trim_row(line: &str) -> &str {
    let line = line.trim_end_matches(|c: char| c.is_whitespace() || SEPARATORS.contains(&c));
    line.trim_start()
}

fn is_comment(line: &str) -> bool {
    line.starts_with("# ") || line.starts_with("sep=")
}

fn is_title(line: &str) -> bool {
    let line = line.to_lowercase();
    let mut words = line.split(|c: char| !c.is_alphabetic());
    let last_word = words.rfind(|word| !word.is_empty());
    last_word.is_some_and(|word| TITLES.contains(&word)) || line.ends_with(':')
}

/// Removes the quotes of a CSV field.
fn unquote(field: &str) -> String {
    let field = field.trim();
    let inner = field.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    match inner {
        Some(inner) => inner.replace("\"\"", "\""),
        None if field.is_empty() => UNUSED.into(),
        None => field.into(),
    }
}

/// The lines as numbers and names, if all are of that form after any titles.
fn numbered_lines(lines: &[&str]) -> Option<Vec<Numbered>> {
    for split in [number_then_name, name_then_number, number_then_space] {
        let first = lines.iter().position(|line| split(line).is_some());
        let Some((titles, rows)) = first.map(|first| lines.split_at(first)) else {
            continue;
        };
        let rows = rows.iter().filter(|line| !is_comment(line));
        let Some(rows) = rows.map(|line| split(line)).collect::<Option<Vec<_>>>() else {
            continue;
        };
        // Names such as `10 dollars` and `20 dollars` start with numbers too, but not from 0 or 1.
        let lowest = rows.iter().map(|row| row.number).min();
        if rows.len() > titles.len().max(1) && matches!(lowest, Some(0 | 1)) {
            return Some(rows);
        }
    }
    None
}

fn number_then_name(line: &str) -> Option<Numbered> {
    let (number, name) = line.split_once(|c| c == ':' || SEPARATORS.contains(&c))?;
    numbered(number, name)
}

fn name_then_number(line: &str) -> Option<Numbered> {
    let (name, number) = line.rsplit_once(|c| c == ':' || SEPARATORS.contains(&c))?;
    numbered(number, name)
}

fn number_then_space(line: &str) -> Option<Numbered> {
    let (number, name) = line.split_once(' ')?;
    numbered(number.trim_end_matches(['.', ')']), name)
}

fn numbered(number: &str, name: &str) -> Option<Numbered> {
    // Spreadsheets and pandas write whole numbers as `1.0`.
    Some(Numbered {
        number: unquote(number).trim_end_matches(".0").parse().ok()?,
        name: unquote(name),
    })
}

/// Puts each name at its number.
fn place(rows: Vec<Numbered>, classes: Option<usize>) -> Result<Vec<String>> {
    let mut by_number = BTreeMap::new();
    for Numbered { number, name } in rows {
        if number >= MAX_CLASSES {
            return Err(Error::usage(format!("{number} is too high for a class")));
        }
        if by_number.insert(number, name).is_some() {
            return Err(Error::usage(format!("class {number} has two names")));
        }
    }
    let highest = by_number.keys().last().copied().unwrap_or(0);
    // A list that runs from 1 to the number of classes counts as people do. Any other leaves out
    // a background class.
    let counts_from_one = classes == Some(highest) && !by_number.contains_key(&0);
    let mut names = Vec::new();
    for (number, name) in by_number {
        names.resize(number - usize::from(counts_from_one), UNUSED.into());
        names.push(name);
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_usual_form_gives_the_same_names() {
        for text in [
            "cat\nsea lion\ndog",
            "cat\r\nsea lion\r\ndog\r\n\r\n",
            "cat\rsea lion\rdog\r",
            "\n cat \n\nsea lion\n\n\ndog\n",
            "Class names\ncat\nsea lion\ndog\n",
            "# Made by train.py\nlabel\ncat\nsea lion\ndog\n",
            "\"cat\";;\n\"sea lion\";;\n;;\n\"dog\";;\n",
            "cat, sea lion, dog\n",
            "0 cat\n1 sea lion\n2 dog\n",
            "1. cat\n2. sea lion\n3. dog\n",
            "2: dog\n0: cat\n1: sea lion\n",
            "id,animal\n0,cat\n1,\"sea lion\"\n2,dog\n",
            "0.0,cat\n1.0,sea lion\n2.0,dog\n",
            "cat\t0\nsea lion\t1\ndog\t2\n",
            r#"["cat", "sea lion", "dog"]"#,
            r#"{"dog": 2, "cat": 0, "sea lion": 1}"#,
            r#"{"0": ["n1", "cat"], "1": ["n2", "sea lion"], "2": ["n3", "dog"]}"#,
            r#"{"layers": 2, "id2label": {"0": "cat", "1": "sea lion", "2": "dog"}}"#,
        ] {
            let names = parse(text, Some(3)).unwrap_or_else(|error| panic!("{text}: {error}"));
            assert_eq!(names, ["cat", "sea lion", "dog"], "{text}");
        }
    }

    #[test]
    fn names_that_look_like_syntax_stay_names() {
        for names in [
            ["label", "bottle", "cork"],
            ["10 dollars", "20 dollars", "50 dollars"],
            ["2", "0", "1"],
            ["[noise]", "#", "tench, Tinca tinca"],
            ["none", "0 to 9", "many"],
        ] {
            assert_eq!(parse(&names.join("\n"), Some(3)).unwrap(), names);
        }
    }

    #[test]
    fn a_class_without_a_name_keeps_its_place() {
        assert_eq!(parse("a\n\nc\n", Some(3)).unwrap(), ["a", "???", "c"]);
        assert_eq!(parse("0 a\n2 c\n", None).unwrap(), ["a", "???", "c"]);
        assert_eq!(parse("1:b\n2:c\n", Some(3)).unwrap(), ["???", "b", "c"]);
    }

    #[test]
    fn a_doubtful_file_is_refused_with_the_cause() {
        for (text, classes, cause) in [
            ("a\nb\n", Some(3), "it has 2 class names, starting with `a`"),
            ("a\n\nc\n", None, "it has an empty line"),
            ("0 a\n1 b\n1 c\n", None, "class 1 has two names"),
            ("0 a\n99999999999 b\n", None, "99999999999 is too high"),
            ("{0: 'a',\n1: 'b'}", Some(2), "it is not valid JSON"),
            ("0,n1,a\n1,n2,b\n", Some(2), "it has more than two columns"),
            (" \n", None, "there are no class names"),
        ] {
            let message = parse(text, classes).unwrap_err().to_string();
            assert!(message.starts_with(cause), "{message}");
        }
    }
}
