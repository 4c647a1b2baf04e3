//! The Windows console's control events, which take the place of signals.

use std::sync::{Condvar, Once, PoisonError};

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

use super::{SignalResponse, state};

pub(super) type Caught = u32;

/// Notified once the response is no longer `Remember`, which means that the recording is safe.
static RELEASED: Condvar = Condvar::new();

/// Where this fails, the console's events keep their usual effect.
pub(super) fn watch() {
    static WATCHED: Once = Once::new();
    // SAFETY: `handle_signal` has the type of a handler, and may run on any thread.
    WATCHED.call_once(|| _ = unsafe { SetConsoleCtrlHandler(Some(handle_signal), 1) });
}

/// Windows runs this on a thread of its own. Returning 0 ends the process.
extern "system" fn handle_signal(event: u32) -> BOOL {
    let mut state = state();
    let is_key = matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT);
    state.caught = Some(event);
    if is_key && state.response != SignalResponse::Die {
        return 1;
    }
    // A console that is closing ends us as soon as this returns, so the recorder must first let go
    // and save.
    let released = RELEASED.wait_while(state, |state| state.response == SignalResponse::Remember);
    released
        .unwrap_or_else(PoisonError::into_inner)
        .prepare_to_die();
    0
}

/// From now on, Ctrl-C and its like end the recording rather than the recorder. See
/// [`is_interrupted`].
pub fn catch_interrupts() {
    let mut state = state();
    state.response = SignalResponse::Remember;
    state.caught = None;
    watch();
    // SAFETY: no handler is given. This undoes the ignoring of Ctrl-C that `start /b` passes on.
    unsafe { SetConsoleCtrlHandler(None, 0) };
}

/// Lets Ctrl-C end the recorder again, once the recording is safe.
pub fn release_interrupts() {
    state().response = SignalResponse::Die;
    RELEASED.notify_all();
}

/// Whether the user has asked to stop since [`catch_interrupts`].
pub fn is_interrupted() -> bool {
    state().caught.is_some()
}
