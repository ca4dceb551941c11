//! One way in which a model breaks the contract.

use std::fmt;

use serde::Serialize;

use super::Site;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub severity: Severity,
    /// The node or tensor. Empty when the file as a whole is at fault.
    pub name: String,
    /// The node's operator, such as `CONV_2D`.
    pub op: Option<String>,
    pub cause: String,
    /// What the user can do about it.
    pub help: Option<String>,
}

/// The part of the contract that is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Layout,
    Version,
    Kernel,
    Type,
    Shape,
    Scale,
    /// The operator runs, but on the CPU instead of the accelerator.
    Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The model runs, but may fail or be inexact on some data or in some builds of the runtime.
    Warning,
    /// The runtime refuses the model, aborts, or computes something else.
    Error,
}

impl Violation {
    /// An error in the tensor or node of this name.
    pub fn new(rule: Rule, name: impl Into<String>, cause: impl Into<String>) -> Self {
        Self {
            rule,
            severity: Severity::Error,
            name: name.into(),
            op: None,
            cause: cause.into(),
            help: None,
        }
    }

    /// An error in this node.
    pub fn at(site: Site, rule: Rule, cause: impl Into<String>) -> Self {
        Self::new(rule, site.node.origin.name(), cause).in_operator(site.op().name())
    }

    /// An error in the layout of the file as a whole.
    pub(crate) fn of_file(cause: impl Into<String>) -> Self {
        Self::new(Rule::Layout, "", cause)
    }

    pub(crate) fn in_operator(mut self, op: impl Into<String>) -> Self {
        self.op = Some(op.into());
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn warning(self) -> Self {
        self.with_severity(Severity::Warning)
    }

    pub(crate) fn warning_if(self, condition: bool) -> Self {
        if condition { self.warning() } else { self }
    }

    pub(crate) fn with_severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// One line, without the help.
impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.op, self.name.as_str()) {
            (Some(op), "") => write!(f, "{op}: ")?,
            (Some(op), name) => write!(f, "`{name}` ({op}): ")?,
            (None, "") => {}
            (None, name) => write!(f, "`{name}`: ")?,
        }
        f.write_str(&self.cause)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
