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

/// Reports a step, and fails if the monitor asks to stop.
pub fn advance(monitor: &dyn Monitor, stage: &str, done: usize, total: usize) -> crate::Result<()> {
    match monitor.progress(stage, done, total) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(crate::Error::new(crate::ErrorKind::Cancelled, "cancelled")),
    }
}
