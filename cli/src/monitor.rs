//! What a long call tells its caller while it runs.

use std::ops::ControlFlow;

/// Hears of progress, notes and warnings, possibly from several threads. `&()` ignores them all.
pub trait Monitor: Sync {
    /// `done` of `total` steps of `stage` are finished. `Break` ends the call with [`crate::ErrorKind::Cancelled`].
    fn progress(&self, _stage: &str, _done: usize, _total: usize) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// A choice that was made for the user, such as which nodes are the outputs.
    fn note(&self, _message: &str) {}

    /// Something that is likely to harm the result.
    fn warn(&self, _message: &str) {}
}

impl Monitor for () {}
