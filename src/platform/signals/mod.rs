//! Handles Ctrl-C and the other signals that end a process. By default they remove unfinished files
//! and end the command, but a recorder or a pager can take them over.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use system::*;

/// What to do about the next signal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SignalResponse {
    /// Clean up, and end as the signal would have ended the process.
    Die,
    /// A pager has the terminal, and Ctrl-C is for it.
    LeaveToPager,
    /// Only store the signal, for a recorder that polls for it and stops in good order.
    Remember,
}

struct SignalState {
    response: SignalResponse,
    /// The unfinished output files, to be removed before dying.
    drafts: Vec<PathBuf>,
    /// What else to do before dying, such as restoring the terminal.
    cleanup: Option<fn()>,
    caught: Option<Caught>,
}

impl SignalState {
    fn prepare_to_die(&mut self) {
        for draft in self.drafts.drain(..) {
            std::fs::remove_file(draft).ok();
        }
        if let Some(cleanup) = self.cleanup {
            cleanup();
        }
    }
}

fn state() -> MutexGuard<'static, SignalState> {
    static STATE: Mutex<SignalState> = Mutex::new(SignalState {
        response: SignalResponse::Die,
        drafts: Vec::new(),
        cleanup: None,
        caught: None,
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the file that `make` creates removed if a signal ends the command.
pub fn removed_if_killed<T>(
    path: &Path,
    make: impl FnOnce(&Path) -> std::io::Result<T>,
) -> std::io::Result<T> {
    watch();
    let mut state = state();
    let made = make(path)?;
    state.drafts.push(path.to_owned());
    Ok(made)
}

/// Has `cleanup` called if a signal ends the command. It must not call anything of this module,
/// whose lock is held then.
#[cfg(feature = "explore")]
pub fn before_dying(cleanup: Option<fn()>) {
    watch();
    state().cleanup = cleanup;
}

/// Ignores Ctrl-C from now on. If the command died of it while a pager runs, the shell and the
/// pager would share the terminal.
pub fn leave_interrupts_to_pager() {
    state().response = SignalResponse::LeaveToPager;
    watch();
}
