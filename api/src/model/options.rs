//! Which part of a model is meant: its inputs, outputs, pinned tensors and signatures.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use serde_json::Value;
use tflc_converter::import::{ImportOptions, InputSpec, Layout};

use crate::options::options;
use crate::{Error, Result};

options! {
    /// Which part of a source model is meant. Only `signatures` and `batch` apply to a `.tflite` file.
    #[command(next_help_heading = "Model")]
    pub struct ModelOptions {
        /// Cut the graph at this node, `node:1` tensor or signature key; repeatable. SHAPE is as in
        /// 1x224x224x3 or `scalar`, with `?` for a dynamic dimension (default: the placeholders in
        /// use)
        #[arg(long = "input-node", value_name = "NAME[=SHAPE]")]
        pub inputs: Vec<Input>,
        /// Fix the first dimension of every input where it is dynamic (default: 1 for micro,
        /// ethos-u and gpu, and otherwise it stays dynamic)
        #[arg(long, value_name = "N")]
        pub batch: Option<NonZeroUsize>,
        /// Whether channels-first inputs and outputs keep their layout, or get their channels last.
        /// --input-node takes the source model's shapes either way (default: keep)
        #[arg(long, value_parser = crate::options::parse::one_of::<Layout>(Layout::NAMES))]
        pub layout: Option<Layout>,
        /// A node, `node:1` tensor or signature key; repeatable (default: the signature's outputs
        /// or the graph's results)
        #[arg(long = "output-node", value_name = "NAME")]
        pub outputs: Vec<String>,
        /// Pin a tensor, as in `keep_prob=1.0` or `training=false`; repeatable
        #[arg(long = "constant", value_name = "NAME=JSON")]
        pub constants: Vec<Constant>,
        /// A signature of a SavedModel or .tflite file; repeatable (default: every serving
        /// signature)
        #[arg(long = "signature", value_name = "KEY")]
        pub signatures: Vec<String>,
        /// The tags of a SavedModel's MetaGraph (default: serve)
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        pub tags: Vec<String>,
        /// Variable values for a graph that is not frozen
        #[arg(long, value_name = "PREFIX")]
        pub checkpoint: Option<PathBuf>,
        /// Leave LSTMs as loops, neither unrolled nor fused
        #[arg(long)]
        pub keep_lstm_loops: bool,
        /// Write LSTMs as one fused operator, which LiteRT's CompiledModel does not load (default:
        /// for micro and ethos-u)
        #[arg(long, conflicts_with = "keep_lstm_loops")]
        pub fuse_lstm: bool,
    }
}

impl ModelOptions {
    /// The options for the `.tflite` file that is compared with a reference that has these options.
    ///
    /// Only the choice of signature applies to both.
    pub fn for_candidate(&self) -> Self {
        Self {
            signatures: self.signatures.clone(),
            ..Self::default()
        }
    }

    pub(super) fn to_import_options(&self) -> ImportOptions {
        // The pattern names every field, so a new option does not compile until it is passed on.
        let Self {
            inputs,
            batch,
            layout,
            outputs,
            constants,
            signatures,
            tags,
            checkpoint,
            keep_lstm_loops,
            fuse_lstm,
        } = self.clone();
        ImportOptions {
            inputs: inputs.into_iter().map(|Input(spec)| spec).collect(),
            constants: constants
                .into_iter()
                .map(|constant| (constant.name, constant.value))
                .collect(),
            batch,
            layout: layout.unwrap_or_default(),
            outputs,
            signatures,
            tags,
            checkpoint,
            keep_lstm_loops,
            fuse_lstm,
            ..ImportOptions::default()
        }
    }
}

/// An input of the converted model. It parses from `NAME` or `NAME=SHAPE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input(InputSpec);

impl Input {
    /// A size of `None` is a dynamic dimension. Without a shape, the graph's own is used.
    pub fn new(name: impl Into<String>, shape: Option<Vec<Option<usize>>>) -> Self {
        Self(InputSpec {
            name: name.into(),
            shape,
        })
    }
}

impl FromStr for Input {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.rsplit_once('=') {
            Some((name, shape)) => Ok(Self::new(name, Some(parse_shape(shape)?))),
            None => Ok(Self::new(text, None)),
        }
    }
}

/// Reads `1x224x224x3`, `?x128`, `scalar`, or a shape as Python prints it: `(None, 224, 224, 3)`.
pub fn parse_shape(text: &str) -> Result<Vec<Option<usize>>> {
    let sizes = text
        .trim()
        .trim_start_matches(['(', '['])
        .trim_end_matches([')', ']']);
    let is_empty_brackets = sizes.is_empty() && !text.trim().is_empty();
    if text == "scalar" || is_empty_brackets {
        return Ok(Vec::new());
    }
    sizes
        .trim_end_matches(',')
        .split(['x', 'X', '×', ','])
        .map(parse_dimension)
        .collect()
}

fn parse_dimension(text: &str) -> Result<Option<usize>> {
    let text = text.trim();
    if matches!(text, "?" | "-1" | "None") {
        return Ok(None);
    }
    match text.parse() {
        Ok(size) => Ok(Some(size)),
        Err(_) => Err(Error::usage(format!(
            "`{text}` is not a size; write a shape as 1x224x224x3, ?x128 or scalar"
        ))),
    }
}

/// A tensor that is pinned to a value. It parses from `NAME=JSON`.
#[derive(Debug, Clone, PartialEq)]
pub struct Constant {
    name: String,
    value: Value,
}

impl FromStr for Constant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, value)) = text.split_once('=') else {
            return Err(Error::usage("write NAME=VALUE, as in keep_prob=1.0"));
        };
        let Some(value) = parse_literal(value) else {
            return Err(Error::usage(
                r#"the value is not JSON, such as 1.0, false, [0.6, 0.7] or "text""#,
            ));
        };
        Ok(Self {
            name: name.into(),
            value,
        })
    }
}

/// Reads JSON, and also the `False` and `1.` that people who use TensorFlow know from Python.
fn parse_literal(text: &str) -> Option<Value> {
    if let Ok(json) = serde_json::from_str(text) {
        return Some(json);
    }
    if let Ok(boolean) = text.to_lowercase().parse() {
        return Some(Value::Bool(boolean));
    }
    let number = serde_json::Number::from_f64(text.parse().ok()?)?;
    Some(Value::Number(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_read_as_people_write_them() {
        for text in ["a:1=?x8x3", "a:1=-1,8,3", "a:1=(None, 8, 3)", "a:1=[?,8,3]"] {
            assert_eq!(
                text.parse::<Input>().unwrap(),
                Input::new("a:1", Some(vec![None, Some(8), Some(3)]))
            );
        }
        assert_eq!(
            "a=scalar".parse::<Input>().unwrap(),
            Input::new("a", Some(vec![]))
        );
        for text in ["a=", "a=1xx3", "a=-2", "a=1.5"] {
            assert!(text.parse::<Input>().is_err(), "{text}");
        }
    }

    fn constant_as_json(text: &str) -> Option<String> {
        let constant: Constant = text.parse().ok()?;
        Some(constant.value.to_string())
    }

    #[test]
    fn constants_are_json_or_python() {
        assert_eq!(constant_as_json("a=False").unwrap(), "false");
        assert_eq!(constant_as_json("a=.5").unwrap(), "0.5");
        assert_eq!(constant_as_json(r#"a=["x=1"]"#).unwrap(), r#"["x=1"]"#);
        assert_eq!(constant_as_json("a=nan"), None);
    }
}
