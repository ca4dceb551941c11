//! The accuracy methods. [`METHODS`] is generated from their list in `recipe/methods.rs`.

mod activation_clipping;
mod attention_splitting;
pub mod bias_correction;
pub mod drift_correction;
pub mod equalization;
pub mod gptq;
mod head_dithering;
pub mod int16_loops;
mod rotation;
pub mod sensitive_layers;
mod token_scaling;
pub mod transformers;
mod vocabulary;
pub mod weight_clipping;

use super::pass::Pass;
use super::settings::{Settings, Switches};
use crate::recipe::{Methods, method_list};

/// A pass, and the way to its switch in a recipe and in the settings.
pub struct Method {
    pub key: &'static str,
    pub pass: &'static dyn Pass,
    pub requested: fn(&Methods) -> Option<bool>,
    pub is_on: fn(&Switches) -> bool,
    pub set: fn(&mut Switches, bool),
}

macro_rules! define_methods {
    ($($key:literal $field:ident => $pass:path,)*) => {
        pub static METHODS: &[Method] = &[$(
            Method {
                key: $key,
                pass: &$pass,
                requested: |table| table.$field,
                is_on: |switches| switches.$field,
                set: |switches, is_on| switches.$field = is_on,
            },
        )*];
    };
}
method_list!(define_methods);

/// The passes that are on, in the order in which they run.
pub fn enabled(settings: &Settings) -> Vec<&'static dyn Pass> {
    let methods = METHODS.iter().filter(|method| (method.is_on)(&settings.on));
    methods.map(|method| method.pass).collect()
}
