//! Reads the settings of a call as Rust types. A missing key and Python's `None` are the same.

use tflc_ir::limits::MAX_DIM;
use tflc_ir::op::Padding;
use tflc_ir::{DType, ensure};

use super::{Site, needs_keras};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::window::Layout;
use crate::keras::json::{self, Json};
use crate::refusal::Refusal;

pub trait FromJson<'m>: Sized {
    fn from_json(json: &'m Json) -> Option<Self>;
}

impl FromJson<'_> for bool {
    fn from_json(json: &Json) -> Option<Self> {
        json.as_bool().or(json.as_i64().map(|number| number != 0))
    }
}

impl FromJson<'_> for f64 {
    fn from_json(json: &Json) -> Option<Self> {
        json::number(json)
    }
}

impl FromJson<'_> for f32 {
    fn from_json(json: &Json) -> Option<Self> {
        Some(json::number(json)? as f32)
    }
}

/// Sizes and axes fit an int32, which keeps sums and products of two from overflowing.
impl FromJson<'_> for i64 {
    fn from_json(json: &Json) -> Option<Self> {
        let number = json.as_f64()?;
        (number.fract() == 0.0 && number.abs() <= MAX_DIM as f64).then_some(number as i64)
    }
}

impl FromJson<'_> for i32 {
    fn from_json(json: &Json) -> Option<Self> {
        Some(i64::from_json(json)? as i32)
    }
}

impl FromJson<'_> for usize {
    fn from_json(json: &Json) -> Option<Self> {
        i64::from_json(json)?.try_into().ok()
    }
}

impl<'m> FromJson<'m> for &'m str {
    fn from_json(json: &'m Json) -> Option<Self> {
        json.as_str()
    }
}

/// A single item stands for a list of one.
impl<'m, T: FromJson<'m>> FromJson<'m> for Vec<T> {
    fn from_json(json: &'m Json) -> Option<Self> {
        match json {
            Json::Array(items) => items.iter().map(T::from_json).collect(),
            _ => Some(vec![T::from_json(json)?]),
        }
    }
}

impl FromJson<'_> for DType {
    fn from_json(json: &Json) -> Option<Self> {
        json::dtype(json)
    }
}

impl FromJson<'_> for Layout {
    fn from_json(json: &Json) -> Option<Self> {
        match json.as_str()? {
            "channels_last" | "NWC" | "NHWC" | "NDHWC" => Some(Self::ChannelsLast),
            "channels_first" | "NCW" | "NCHW" | "NCDHW" => Some(Self::ChannelsFirst),
            _ => None,
        }
    }
}

impl FromJson<'_> for Padding {
    fn from_json(json: &Json) -> Option<Self> {
        match json.as_str()? {
            "valid" | "VALID" => Some(Self::Valid),
            "same" | "SAME" => Some(Self::Same),
            _ => None,
        }
    }
}

impl<'m> Site<'m> {
    /// A value of the wrong type fails the lowering when it ends.
    pub fn optional<T: FromJson<'m>>(&self, key: &str) -> Option<T> {
        let json = self.json(key);
        if json.is_null() {
            return None;
        }
        let value = T::from_json(json);
        if value.is_none() {
            self.fail(self.unsupported_value(key));
        }
        value
    }

    pub fn get<T: FromJson<'m>>(&self, key: &str, default: T) -> T {
        self.optional(key).unwrap_or(default)
    }

    /// In an HDF5 file, a custom layer that has the name of a built-in one lacks its settings.
    pub fn required<T: FromJson<'m>>(&self, key: &str) -> Result<T> {
        self.optional(key)
            .ok_or_else(|| needs_keras(format!("has no `{key}`, so it may be a custom layer")))
    }

    pub fn positive(&self, key: &str) -> Result<usize> {
        let size: usize = self.required(key)?;
        ensure!(size > 0, "its `{key}` is 0");
        Ok(size)
    }

    /// A text that has to be one of `choices`, of which the first is the default.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str> {
        let chosen = self.get(key, choices[0]);
        let mut choices = choices.iter().copied();
        let found = choices.find(|choice| choice.eq_ignore_ascii_case(chosen));
        found.ok_or_else(|| self.unsupported_value(key))
    }

    /// Refuses a flag that is set.
    pub fn forbid(&self, key: &str) -> Result<()> {
        if self.get(key, false) {
            return Err(self.unsupported_value(key));
        }
        Ok(())
    }

    /// Refuses a file from before Keras `3.minor`. `action` says what differed until then.
    pub fn ensure_since(&self, minor: u32, action: &str) -> Result<()> {
        if self.release.is_at_least(3, minor) {
            return Ok(());
        }
        Err(needs_keras(format!(
            "{action}, which tflc converts only for files from Keras 3.{minor} and later"
        )))
    }

    pub fn unsupported_value(&self, key: &str) -> Refusal {
        const MAX_CHARACTERS: usize = 80;
        let text = self.json(key).to_string();
        let text: String = text.chars().take(MAX_CHARACTERS).collect();
        needs_keras(format!("has `{key}` = {text}, which is not supported"))
    }

    pub fn layout(&self) -> Layout {
        self.get("data_format", Layout::ChannelsLast)
    }

    /// A positive size for each of `rank` spatial axes, by default 1. One number stands for all,
    /// and TensorFlow also lists the batch and the channels.
    pub fn spatial(&self, key: &str, rank: usize) -> Result<Vec<usize>> {
        let mut sizes: Vec<usize> = self.get(key, vec![1]);
        if sizes.len() == 1 {
            sizes = sizes.repeat(rank);
        } else if sizes.len() == rank + 2 {
            sizes = self.layout().reorder(sizes);
            if sizes.remove(0) != 1 || sizes.pop() != Some(1) {
                return Err(self.unsupported_value(key));
            }
        }
        ensure!(
            sizes.len() == rank && !sizes.contains(&0),
            "its `{key}` does not fit {rank} spatial axes"
        );
        Ok(sizes)
    }

    /// The positions in `x` of the axes under `axis`, in ascending order. Default: `default`.
    pub fn axes(&self, x: Val, default: &[i64]) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for axis in self.get("axis", default.to_vec()) {
            positions.push(x.axis(axis)?);
        }
        positions.sort_unstable();
        positions.dedup();
        Ok(positions)
    }

    /// As [`Self::axes`], where the default is every axis.
    pub fn axes_or_all(&self, x: Val) -> Result<Vec<usize>> {
        self.axes(x, &Vec::from_iter(0..x.rank()? as i64))
    }
}
