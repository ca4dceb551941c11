//! The runtimes that a model can be made for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::runtime_version::RuntimeVersion;

/// The runtime that a model has to run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Target {
    /// LiteRT, with and without XNNPACK.
    #[default]
    Litert,
    /// TFLite Micro.
    Micro,
    /// Arm's Ethos-U55 and U65, through the Vela compiler.
    EthosU,
    /// LiteRT with its GPU delegate.
    Gpu,
}

impl Target {
    const ALL: [Self; 4] = [Self::Litert, Self::Micro, Self::EthosU, Self::Gpu];
    /// The targets as the command line spells them.
    pub const NAMES: [&str; 4] = ["litert", "micro", "ethos-u", "gpu"];

    /// Whether the runtime is LiteRT, with or without a delegate.
    pub fn is_litert(self) -> bool {
        matches!(self, Self::Litert | Self::Gpu)
    }

    /// Whether the target plans for one size of each tensor.
    pub fn needs_static_shapes(self) -> bool {
        self != Self::Litert
    }

    /// Whether the runtime is TFLite Micro, which runs one graph with static shapes.
    pub fn is_microcontroller(self) -> bool {
        matches!(self, Self::Micro | Self::EthosU)
    }

    /// The runtime's name in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Litert => "LiteRT",
            Self::Micro => "TFLite Micro",
            Self::EthosU => "Ethos-U",
            Self::Gpu => "LiteRT's GPU delegate",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(index) = Self::NAMES.iter().position(|&known| known == name) {
            return Ok(Self::ALL[index]);
        }
        let choices = Self::NAMES.join(", ");
        Err(format!("`{name}` is not a target; choose from {choices}"))
    }
}

/// A target, and the oldest release of it that has to run the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Platform {
    pub target: Target,
    /// `None` stands for the current release.
    pub runtime_version: Option<RuntimeVersion>,
}

impl Platform {
    /// Whether the platform has what this release brought.
    pub fn has(self, release: RuntimeVersion) -> bool {
        self.runtime_version.is_none_or(|oldest| oldest >= release)
    }

    pub(crate) fn is_litert(self) -> bool {
        self.target.is_litert()
    }
}

impl From<Target> for Platform {
    fn from(target: Target) -> Self {
        Self {
            target,
            runtime_version: None,
        }
    }
}
