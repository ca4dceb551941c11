//! Binds a layer's config and a call's arguments to keys, and tracks which of them are read.

use std::cell::{Cell, RefCell};
use std::ops::Deref;

use super::{Call, Invocation, needs_keras};
use crate::builder::expr::Context;
use crate::builder::{Builder, Result};
use crate::keras::json::Json;
use crate::keras::limits::MAX_SETTINGS;
use crate::keras::model::Kind;
use crate::keras::precision::Precision;
use crate::keras::release::Release;
use crate::refusal::Refusal;

/// The keys of any layer that have no effect on inference, or that the walk and the weights have
/// already taken into account.
const HARMLESS: &str = "name trainable dtype autocast dynamic batch_input_shape batch_shape \
    input_shape input_dim input_length training mask seed rng_type use_bias lora_rank lora_alpha";
const HARMLESS_ENDINGS: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

struct Entry<'m> {
    key: &'m str,
    value: &'m Json,
    is_read: Cell<bool>,
}

pub struct Site<'m> {
    invocation: Invocation<'m>,
    pub release: Release,
    pub precision: Precision,
    /// The call's arguments come first, and so hide a key of the config.
    entries: Vec<Entry<'m>>,
    first_error: RefCell<Option<Refusal>>,
}

impl<'m> Deref for Site<'m> {
    type Target = Invocation<'m>;

    fn deref(&self) -> &Invocation<'m> {
        &self.invocation
    }
}

impl<'m> Site<'m> {
    pub fn new(
        invocation: Invocation<'m>,
        release: Release,
        parameters: &'static str,
    ) -> Result<Self> {
        let layer = invocation.layer;
        let precision = Precision::of(layer, release);
        precision.ensure_supported()?;
        if let Some(mismatch) = &layer.weights.mismatch {
            return Err(needs_keras(format!("cannot be given weights: {mismatch}")));
        }
        let key_count = layer.config.len() + invocation.arguments.keywords.len();
        tflc_ir::ensure!(
            key_count <= MAX_SETTINGS,
            "it has more than {MAX_SETTINGS} settings"
        );
        let mut site = Self {
            invocation,
            release,
            precision,
            entries: Vec::new(),
            first_error: RefCell::default(),
        };
        let names: Vec<&str> = parameters.split_whitespace().collect();
        let rest = names.last().and_then(|last| last.strip_prefix('*'));
        for (position, value) in invocation.arguments.positional.iter().enumerate() {
            let name = names.get(position).map(|name| own_name(name)).or(rest);
            site.bind(name.unwrap_or("a further argument"), value);
        }
        for (key, value) in invocation.arguments.keywords.iter().chain(&layer.config) {
            let mut known = names.iter().rev();
            let parameter = known.find(|name| name.split('|').any(|alias| alias == key));
            site.bind(parameter.map_or(key, |name| own_name(name)), value);
        }
        Ok(site)
    }

    fn bind(&mut self, key: &'m str, value: &'m Json) {
        self.entries.push(Entry {
            key,
            value,
            is_read: Cell::new(false),
        });
    }

    /// The values under `key`, which count as read from now on.
    pub(super) fn values(&self, key: &str) -> Vec<&'m Json> {
        let mut values = Vec::new();
        for entry in &self.entries {
            if entry.key == key {
                entry.is_read.set(true);
                values.push(entry.value);
            }
        }
        values
    }

    /// The value of `key`, which is null if there is none.
    pub fn json(&self, key: &str) -> &'m Json {
        self.values(key).first().copied().unwrap_or(&Json::Null)
    }

    /// Records an error, which the formula or the lowering returns when it ends.
    pub(super) fn fail(&self, error: Refusal) {
        self.first_error.borrow_mut().get_or_insert(error);
    }

    fn check(&self) -> Result<()> {
        self.first_error.borrow().clone().map_or(Ok(()), Err)
    }

    /// Builds operators in the current graph.
    pub fn formula<T>(
        &self,
        builder: &mut Builder,
        build: impl FnOnce(Call) -> Result<T>,
    ) -> Result<T> {
        let cx = Context::new(builder);
        let result = build(Call {
            cx: &cx,
            site: self,
        });
        self.check()?;
        cx.finish(Ok(Vec::new()))?;
        result
    }

    /// Refuses a key that was not read, unless it is harmless or `None`, which is how Keras says
    /// that a feature is off.
    pub fn check_unread(&self, ignored: &str) -> Result<()> {
        self.check()?;
        for entry in &self.entries {
            let key = entry.key;
            let is_harmless = match self.layer.kind {
                Kind::Operation => key == "name",
                _ => lists(HARMLESS, key) || HARMLESS_ENDINGS.iter().any(|end| key.ends_with(end)),
            };
            if !(entry.is_read.get() || entry.value.is_null() || is_harmless || lists(ignored, key))
            {
                return Err(needs_keras(format!("has the unknown setting `{key}`")));
            }
        }
        Ok(())
    }
}

fn own_name(parameter: &str) -> &str {
    let name = parameter.split('|').next().unwrap_or_default();
    name.trim_start_matches('*')
}

fn lists(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|listed| listed == key)
}
