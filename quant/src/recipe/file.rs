//! Reads and writes a recipe as a TOML file. Every error in reading names its line.

use super::{Effort, IoType, Methods, Mode, NO_FLOOR, Recipe, Rule, parse_min_sqnr};
use crate::Range;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::str::FromStr;
use toml::Spanned;

const VERSION: u32 = 1;

/// What is wrong with a recipe file, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct RecipeError {
    line: usize,
    message: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    version: Option<u32>,
    quantize: Option<Mode>,
    effort: Option<Effort>,
    io_type: Option<IoType>,
    input_type: Option<IoType>,
    output_type: Option<IoType>,
    integer_only: Option<bool>,
    target: Option<Spanned<String>>,
    runtime_version: Option<Spanned<String>>,
    default_range: Option<Spanned<Range>>,
    min_sqnr: Option<Spanned<toml::Value>>,
    max_size: Option<u64>,
    methods: Option<Methods>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rule: Vec<Spanned<Rule>>,
}

/// Read first, because a newer file's unknown keys would hide the real cause.
#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<u32>>,
}

/// The text of a recipe, which turns positions in it into line numbers.
struct Source<'a> {
    text: &'a str,
    /// The offset of each line break.
    line_ends: Vec<usize>,
}

impl<'a> Source<'a> {
    fn new(text: &'a str) -> Self {
        // Some editors on Windows start a file with a byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        Self {
            text,
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        }
    }

    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn error<T>(&self, at: &Spanned<T>, message: impl Display) -> RecipeError {
        RecipeError {
            line: self.line(at.span().start),
            message: message.to_string(),
        }
    }

    /// Reads the document as if it lacked these keys.
    fn read<T: Deserialize<'a>>(&self, ignored: &[&str]) -> Result<T, RecipeError> {
        let mut table = toml::de::DeTable::parse(self.text).map_err(|it| self.toml_error(&it))?;
        for &key in ignored {
            table.get_mut().remove(key);
        }
        T::deserialize(toml::de::Deserializer::from(table)).map_err(|it| self.toml_error(&it))
    }

    /// Rewords an error from serde's terms into those of the manual.
    fn toml_error(&self, error: &toml::de::Error) -> RecipeError {
        RecipeError {
            line: self.line(error.span().map_or(0, |span| span.start)),
            message: error
                .message()
                .replace("unknown field", "unknown key")
                .replace("variant", "choice"),
        }
    }

    /// Refuses a file that is empty, or of another version.
    fn check_header(&self) -> Result<(), RecipeError> {
        // A failed download or an unsaved editor leaves an empty file, which would give a float
        // model without a word.
        if self.read::<toml::Table>(&[])?.is_empty() {
            let message = "the recipe is empty\n\
                           help: put an option in it, such as `quantize = \"int8\"`";
            return Err(RecipeError {
                line: 1,
                message: message.into(),
            });
        }
        if let Some(version) = self.read::<Header>(&[])?.version
            && *version.get_ref() != VERSION
        {
            let message = format!(
                "the recipe has version {}, but this tflc reads version {VERSION}",
                version.get_ref()
            );
            return Err(self.error(&version, message));
        }
        Ok(())
    }

    fn parse_word<T: FromStr<Err: Display>>(
        &self,
        word: Option<Spanned<String>>,
    ) -> Result<Option<T>, RecipeError> {
        let Some(word) = word else {
            return Ok(None);
        };
        match word.get_ref().parse() {
            Ok(parsed) => Ok(Some(parsed)),
            Err(error) => Err(self.error(&word, error)),
        }
    }

    /// Reads `min-sqnr`, which is a number or the word `none`.
    fn min_sqnr(&self, value: &Spanned<toml::Value>) -> Result<f64, RecipeError> {
        let text = value
            .get_ref()
            .as_str()
            .map_or_else(|| value.get_ref().to_string(), String::from);
        parse_min_sqnr(&text)
            .map_err(|cause| self.error(value, format_args!("`min-sqnr` is not valid: {cause}")))
    }

    fn rule(&self, rule: Spanned<Rule>) -> Result<Rule, RecipeError> {
        match rule.get_ref().fault() {
            Some(fault) => Err(self.error(&rule, fault)),
            None => Ok(Rule {
                line: Some(self.line(rule.span().start)),
                ..rule.into_inner()
            }),
        }
    }
}

impl Recipe {
    /// Reads a recipe from TOML.
    pub fn parse(text: &str) -> Result<Self, RecipeError> {
        Self::from_source(&Source::new(text), &[])
    }

    /// Reads a file that may also hold `keys`, which are the caller's and go into `T`.
    pub fn parse_shared<T: serde::de::DeserializeOwned>(
        text: &str,
        keys: &[&str],
    ) -> Result<(Self, T), RecipeError> {
        let source = Source::new(text);
        Ok((Self::from_source(&source, keys)?, source.read(&[])?))
    }

    fn from_source(source: &Source, ignored: &[&str]) -> Result<Self, RecipeError> {
        source.check_header()?;
        let file: File = source.read(ignored)?;
        if let Some(range) = &file.default_range
            && !range.get_ref().is_bounded()
        {
            let message = "`default-range` must be two finite numbers, the smaller first";
            return Err(source.error(range, message));
        }
        Ok(Self {
            mode: file.quantize,
            effort: file.effort.unwrap_or_default(),
            input_type: file.input_type.or(file.io_type).unwrap_or_default(),
            output_type: file.output_type.or(file.io_type).unwrap_or_default(),
            integer_only: file.integer_only.unwrap_or_default(),
            target: source.parse_word(file.target)?.unwrap_or_default(),
            runtime_version: source.parse_word(file.runtime_version)?,
            default_range: file.default_range.map(Spanned::into_inner),
            min_sqnr: file
                .min_sqnr
                .map(|value| source.min_sqnr(&value))
                .transpose()?,
            raised: Default::default(),
            follows_source: false,
            max_size: file.max_size,
            methods: file.methods.unwrap_or_default(),
            rules: file
                .rule
                .into_iter()
                .map(|rule| source.rule(rule))
                .collect::<Result<_, _>>()?,
        })
    }

    /// The recipe as TOML that [`parse`](Self::parse) reads back. Defaults are left out.
    pub fn to_toml(&self) -> String {
        let file = File {
            version: Some(VERSION),
            quantize: self.mode,
            effort: unless_default(self.effort),
            io_type: None,
            input_type: unless_default(self.input_type),
            output_type: unless_default(self.output_type),
            integer_only: unless_default(self.integer_only),
            target: unless_default(self.target).map(|target| unplaced(target.to_string())),
            runtime_version: self
                .runtime_version
                .map(|version| unplaced(version.to_string())),
            default_range: self.default_range.map(unplaced),
            min_sqnr: self.min_sqnr.map(min_sqnr_value).map(unplaced),
            max_size: self.max_size,
            methods: unless_default(self.methods),
            rule: self.rules.iter().cloned().map(unplaced).collect(),
        };
        toml::to_string(&file).expect("a recipe holds only tables, strings and numbers")
    }
}

/// Wraps a value that comes from no place in any file.
fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn min_sqnr_value(db: f64) -> toml::Value {
    if db == NO_FLOOR {
        "none".into()
    } else {
        db.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"version = 1
quantize = "int8"
io-type = "int8"
output-type = "float32"
target = "micro"

[[rule]]
name = "head/*"
range = [0, 6.5]
"#;

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let recipe = Recipe::parse(TEXT).unwrap();
        assert_eq!(recipe.input_type, IoType::Int8);
        assert_eq!(recipe.output_type, IoType::Float32);
        assert_eq!(recipe.rules[0].line, Some(7));
        assert_eq!(recipe.rules[0].range, Some(Range::new(0.0, 6.5)));
        assert_eq!(
            Recipe::parse(&format!("\u{feff}{}", TEXT.replace('\n', "\r\n"))),
            Ok(recipe)
        );
    }

    #[test]
    fn a_written_recipe_reads_back() {
        let recipe = Recipe::parse(TEXT).unwrap();
        let mut again = Recipe::parse(&recipe.to_toml()).unwrap();
        again.rules[0].line = recipe.rules[0].line;
        assert_eq!(again, recipe);
    }

    #[test]
    fn faults_are_reported_with_their_line() {
        for (text, expected) in [
            (
                "effort = \"low\"\nquantise = \"int8\"",
                "line 2: unknown key `quantise`",
            ),
            (
                "[[rule]]\nop = \"ADD\"\nbits = 4",
                "line 3: unknown key `bits`",
            ),
            ("", "line 1: the recipe is empty"),
            (
                "\u{feff}# quantize = \"int8\"\r\n\r\n",
                "line 1: the recipe is empty",
            ),
            ("quantize = \"int7\"", "line 1: unknown choice `int7`"),
            ("\n[[rule]]\nop = \"ADD\"", "line 2: the rule sets nothing"),
            ("[[rule]]\nrange = [nan, 1]", "line 1: `range` must be"),
            (
                "new-key = 1\nversion = 2",
                "line 2: the recipe has version 2",
            ),
            ("\n\ntarget = \"tpu\"", "line 3: "),
        ] {
            let message = Recipe::parse(text).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
