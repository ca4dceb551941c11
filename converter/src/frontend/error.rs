//! Why a model cannot be imported. Each message names the cause and, if there is one, the remedy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tflc_ir::limits::{MAX_CONTROL_FLOW_NESTING, MAX_INLINED_NODES};

use super::names::quoted_list;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        path: PathBuf,
        cause: std::io::Error,
    },
    /// The file is not a well-formed model, or the options do not apply to it.
    #[error("{}{}", Escaped(cause), HelpLine(help.as_deref()))]
    Invalid { cause: String, help: Option<String> },
    /// The model is well-formed, but these nodes cannot be converted.
    #[error("{}", BlockerReport(.0))]
    Blocked(Vec<Blocker>),
}

impl ImportError {
    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid {
            cause: cause.into(),
            help: None,
        }
    }

    pub(crate) fn too_many_nodes() -> Self {
        Self::invalid(format!(
            "with its functions inlined, the graph passes the limit of {MAX_INLINED_NODES} nodes"
        ))
    }

    pub(crate) fn nests_too_deep() -> Self {
        Self::invalid(format!(
            "conditionals and loops nest deeper than the limit of {MAX_CONTROL_FLOW_NESTING}"
        ))
    }

    pub(crate) fn with_help(mut self, text: impl Into<String>) -> Self {
        if let Self::Invalid { help, .. } = &mut self {
            *help = Some(text.into());
        }
        self
    }

    /// Puts the place where the error was found before its cause.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        if let Self::Invalid { cause, .. } = &mut self {
            *cause = format!("{place}: {cause}");
        }
        self
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        self.within(path.display())
    }
}

/// A node of the source model that prevents the conversion.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Blocker {
    pub node: String,
    pub op: String,
    /// The rest of a sentence that starts with the node. `None` if the operator is not supported.
    pub cause: Option<String>,
    pub help: Option<String>,
}

const NOT_SUPPORTED: &str = "is not supported";

impl Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cause = self.cause.as_deref().unwrap_or(NOT_SUPPORTED);
        let sentence = format!("`{}` ({}) {cause}", self.node, self.op);
        write!(
            f,
            "{}{}",
            Escaped(&sentence),
            HelpLine(self.help.as_deref())
        )
    }
}

/// Prints all blockers, with one line for those that have the same operator and cause.
struct BlockerReport<'a>(&'a [Blocker]);

impl Display for BlockerReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let blockers = self.0;
        if let [only] = blockers {
            return only.fmt(f);
        }
        let mut nodes_by_cause = BTreeMap::<_, Vec<_>>::new();
        let mut helps = BTreeSet::new();
        for blocker in blockers {
            let key = (blocker.cause.as_deref(), &blocker.op);
            nodes_by_cause.entry(key).or_default().push(&blocker.node);
            helps.extend(blocker.help.as_deref());
        }

        write!(f, "{} nodes cannot be converted", blockers.len())?;
        for ((cause, op), nodes) in nodes_by_cause {
            let cause = cause.unwrap_or(NOT_SUPPORTED);
            let line = format!("{op} {cause}: {}", quoted_list(nodes));
            write!(f, "\n  {}", Escaped(&line))?;
        }
        for help in helps {
            HelpLine(Some(help)).fmt(f)?;
        }
        Ok(())
    }
}

const CODE_LINE: &str = "\n    ";

struct HelpLine<'a>(Option<&'a str>);

impl Display for HelpLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Indented lines are code for the user to copy. Any other line break is escaped.
        let mut start = "\nhelp: ";
        for line in self.0.iter().flat_map(|help| help.split(CODE_LINE)) {
            write!(f, "{start}{}", Escaped(line))?;
            start = CODE_LINE;
        }
        Ok(())
    }
}

/// Prints text from a model file, and escapes the control characters that could drive a terminal.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for character in self.0.chars() {
            if character.is_control() {
                character.escape_default().fmt(f)?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}
