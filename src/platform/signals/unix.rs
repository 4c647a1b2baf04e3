//! Unix signals, which are handled on a thread of their own.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::{Handle, Signals};

use super::{SignalResponse, state};

pub(super) type Caught = c_int;

static IS_SNAPSHOT_ASKED: AtomicBool = AtomicBool::new(false);

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills in the
    // current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Starts the thread that answers signals. Where that fails, they keep their usual effect.
pub(super) fn watch() -> Option<&'static Handle> {
    static WATCHER: OnceLock<Option<Handle>> = OnceLock::new();
    let start = || {
        // What was ignored, as under `nohup`, must stay so, and for the commands that we start too.
        let handled = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ]
            .into_iter()
            .filter(|&signal| !is_ignored(signal));
        let mut signals = Signals::new(handled).ok()?;
        let handle = signals.handle();
        std::thread::spawn(move || signals.forever().for_each(handle_signal));
        Some(handle)
    };
    WATCHER.get_or_init(start).as_ref()
}

fn handle_signal(signal: c_int) {
    let mut state = state();
    match (state.response, signal) {
        // After SIGXFSZ, the write that was too large fails and reports that itself.
        (_, SIGXFSZ) | (SignalResponse::LeaveToPager, SIGINT | SIGQUIT) => {}
        (_, SIGUSR2) => IS_SNAPSHOT_ASKED.store(true, Ordering::Relaxed),
        (SignalResponse::Remember, _) => state.caught = Some(signal),
        _ => {
            state.prepare_to_die();
            signal_hook::low_level::emulate_default_handler(signal).ok();
        }
    }
}

/// From now on, Ctrl-C and its like end the recording rather than the recorder. See
/// [`interruption`].
pub fn catch_interrupts() {
    let mut state = state();
    state.response = SignalResponse::Remember;
    state.caught = None;
    // A script's background jobs start with Ctrl-C ignored, and `kill -INT` must still stop a
    // recording.
    let Some(watcher) = watch() else { return };
    for signal in [SIGINT, SIGTERM] {
        watcher.add_signal(signal).ok();
    }
}

/// From now on, SIGUSR2 asks for a snapshot, and never ends the recorder.
#[cfg(target_os = "linux")]
pub fn catch_snapshot_requests() {
    watch().inspect(|watcher| drop(watcher.add_signal(SIGUSR2)));
}

/// Whether SIGUSR2 has come since the last call.
#[cfg(target_os = "linux")]
pub fn take_snapshot_request() -> bool {
    IS_SNAPSHOT_ASKED.swap(false, Ordering::Relaxed)
}

/// Lets Ctrl-C end the recorder again, once the recording is safe.
pub fn release_interrupts() {
    state().response = SignalResponse::Die;
}

/// The signal that came since [`catch_interrupts`], if any did.
pub fn interruption() -> Option<c_int> {
    state().caught
}

/// Whether the user has asked to stop since [`catch_interrupts`].
pub fn is_interrupted() -> bool {
    interruption().is_some()
}

/// Ends the command by the signal that was caught, if any, so that a script that runs it stops too.
pub fn die_if_interrupted() {
    if let Some(signal) = interruption() {
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
}
