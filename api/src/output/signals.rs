//! Removes the drafts that have a name when Ctrl-C or SIGTERM ends the process.

#[cfg(unix)]
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

struct State {
    /// A library must leave the signals to its host, so only the command line asks for them.
    wants_handler: bool,
    has_handler: bool,
    drafts: Vec<PathBuf>,
}

static STATE: Mutex<State> = Mutex::new(State {
    wants_handler: false,
    has_handler: false,
    drafts: Vec::new(),
});

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allows a handler for SIGINT and SIGTERM that removes the drafts.
///
/// The signals keep their usual effect, and are left alone until there is a file to remove.
pub fn remove_drafts_on_signals() {
    state().wants_handler = true;
}

/// Makes a hidden file in `folder`, which a signal will remove.
///
/// `create` makes the file under the name that it is given.
pub fn hidden_file<F>(
    folder: &Path,
    create: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    // While the lock is held, the handler cannot run between making the file and noting its name.
    let mut state = state();
    if state.wants_handler && !state.has_handler {
        install_handler()?;
        state.has_handler = true;
    }
    let file = tempfile::Builder::new()
        .prefix(".tflc-")
        .suffix(".partial")
        .make_in(folder, create)?;
    state.drafts.retain(|draft| draft.exists());
    state.drafts.push(file.path().to_owned());
    Ok(file)
}

#[cfg(unix)]
fn install_handler() -> io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};

    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            let state = state();
            // The process is ending, so there is nowhere to report a failure.
            for draft in &state.drafts {
                let _ = fs::remove_file(draft);
            }
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

#[cfg(not(unix))]
fn install_handler() -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use signal_hook::consts::SIGTERM;

    use super::*;

    const FOLDER_VARIABLE: &str = "TFLC_TEST_DRAFT_FOLDER";

    /// The test starts itself again, as the process that gets the signal.
    #[test]
    fn a_signal_removes_the_draft_and_ends_the_process() {
        if let Some(folder) = std::env::var_os(FOLDER_VARIABLE) {
            remove_drafts_on_signals();
            let _draft = hidden_file(folder.as_ref(), |name| fs::File::create_new(name)).unwrap();
            signal_hook::low_level::raise(SIGTERM).unwrap();
            loop {
                std::thread::park();
            }
        }
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .arg("a_signal_removes_the_draft")
            .env(FOLDER_VARIABLE, folder.path());

        assert_eq!(child.output().unwrap().status.signal(), Some(SIGTERM));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
