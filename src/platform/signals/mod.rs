//! What Ctrl-C and its like do: they remove unfinished files and end the command, unless it has a use for them.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use system::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Response {
    Die,
    /// A pager has the terminal, and Ctrl-C is for it.
    LeaveToPager,
    Remember,
}

struct State {
    response: Response,
    drafts: Vec<PathBuf>,
    tidy: Option<fn()>,
    caught: Option<Caught>,
}

impl State {
    fn prepare_to_die(&mut self) {
        for draft in self.drafts.drain(..) {
            std::fs::remove_file(draft).ok();
        }
        if let Some(tidy) = self.tidy {
            tidy();
        }
    }
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        response: Response::Die,
        drafts: Vec::new(),
        tidy: None,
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

/// Has `tidy` called if a signal ends the command. It must not call anything of this module.
#[cfg(feature = "explore")]
pub fn before_dying(tidy: Option<fn()>) {
    watch();
    state().tidy = tidy;
}

/// If we died of Ctrl-C while a pager runs, the shell and the pager would share the terminal.
pub fn leave_interrupts_to_pager() {
    state().response = Response::LeaveToPager;
    watch();
}
