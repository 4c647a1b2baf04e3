//! What Ctrl-C and its like do: they remove unfinished files and end the command, unless it has a use for them.

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

#[cfg(unix)]
mod unix {
    use std::ffi::c_int;
    use std::path::{Path, PathBuf};
    use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
    use signal_hook::iterator::{Handle, Signals};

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
        caught: Option<c_int>,
    }

    fn state() -> MutexGuard<'static, State> {
        static STATE: Mutex<State> =
            Mutex::new(State { response: Response::Die, drafts: Vec::new(), tidy: None, caught: None });
        STATE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_ignored(signal: c_int) -> bool {
        // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills in the current one.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut current);
            current.sa_sigaction == libc::SIG_IGN
        }
    }

    /// Starts the thread that answers signals. Where that fails, they keep their usual effect.
    fn watch() -> Option<&'static Handle> {
        static WATCHER: OnceLock<Option<Handle>> = OnceLock::new();
        let start = || {
            // What was ignored, as under `nohup`, must stay so, and for the commands that we start too.
            let heeded = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
            let mut signals = Signals::new(heeded).ok()?;
            let handle = signals.handle();
            std::thread::spawn(move || signals.forever().for_each(answer));
            Some(handle)
        };
        WATCHER.get_or_init(start).as_ref()
    }

    fn answer(signal: c_int) {
        let mut state = state();
        match (state.response, signal) {
            // The write that was too large fails, and says so.
            (_, SIGXFSZ) | (Response::LeaveToPager, SIGINT | SIGQUIT) => {}
            (Response::Remember, _) => state.caught = Some(signal),
            _ => {
                for draft in state.drafts.drain(..) {
                    std::fs::remove_file(draft).ok();
                }
                if let Some(tidy) = state.tidy {
                    tidy();
                }
                signal_hook::low_level::emulate_default_handler(signal).ok();
            }
        }
    }

    /// Has the file that `make` creates removed if a signal ends the command.
    pub fn removed_if_killed<T>(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<T>) -> std::io::Result<T> {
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

    /// From now on, Ctrl-C and its like end the recording rather than the recorder. See [`interruption`].
    pub fn catch_interrupts() {
        let mut state = state();
        state.response = Response::Remember;
        state.caught = None;
        // A script's background jobs start with Ctrl-C ignored, and `kill -INT` must still stop a recording.
        for signal in [SIGINT, SIGTERM] {
            watch().map(|watcher| watcher.add_signal(signal));
        }
    }

    /// Lets Ctrl-C end the recorder again, once the recording is safe.
    pub fn release_interrupts() {
        state().response = Response::Die;
    }

    /// The signal that came since [`catch_interrupts`], if any did.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a recorder"))]
    pub fn interruption() -> Option<c_int> {
        state().caught
    }
}

#[cfg(windows)]
mod windows {
    use std::path::{Path, PathBuf};
    use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};

    use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
    use windows_sys::core::BOOL;

    #[derive(Clone, Copy, PartialEq, Eq)]
    enum Response {
        Die,
        /// A pager has the console, and Ctrl-C is for it.
        LeaveToPager,
        Remember,
    }

    struct State {
        response: Response,
        drafts: Vec<PathBuf>,
        tidy: Option<fn()>,
        is_interrupted: bool,
    }

    /// Signalled once the response is no longer to remember.
    static RELEASED: Condvar = Condvar::new();

    fn state() -> MutexGuard<'static, State> {
        static STATE: Mutex<State> =
            Mutex::new(State { response: Response::Die, drafts: Vec::new(), tidy: None, is_interrupted: false });
        STATE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where this fails, the console's events keep their usual effect.
    fn watch() {
        static WATCHED: Once = Once::new();
        // SAFETY: `answer` has the type of a handler, and may run on any thread.
        WATCHED.call_once(|| _ = unsafe { SetConsoleCtrlHandler(Some(answer), 1) });
    }

    /// Runs on a thread of its own. Returning 0 ends the process.
    extern "system" fn answer(event: u32) -> BOOL {
        let mut state = state();
        let is_key = matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT);
        state.is_interrupted = true;
        if is_key && state.response != Response::Die {
            return 1;
        }
        // A console that is closing ends us as soon as this returns, so the recorder must first let go and save.
        let released = RELEASED.wait_while(state, |state| state.response == Response::Remember);
        let mut state = released.unwrap_or_else(PoisonError::into_inner);
        for draft in state.drafts.drain(..) {
            std::fs::remove_file(draft).ok();
        }
        if let Some(tidy) = state.tidy {
            tidy();
        }
        0
    }

    /// Has the file that `make` creates removed if Ctrl-C or a closed console ends the command.
    pub fn removed_if_killed<T>(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<T>) -> std::io::Result<T> {
        watch();
        let mut state = state();
        let made = make(path)?;
        state.drafts.push(path.to_owned());
        Ok(made)
    }

    /// Has `tidy` called if Ctrl-C or a closed console ends the command. It must not call anything of this module.
    #[cfg(feature = "explore")]
    pub fn before_dying(tidy: Option<fn()>) {
        watch();
        state().tidy = tidy;
    }

    /// If we died of Ctrl-C while a pager runs, the shell and the pager would share the console.
    pub fn leave_interrupts_to_pager() {
        state().response = Response::LeaveToPager;
        watch();
    }

    /// From now on, Ctrl-C and its like end the recording rather than the recorder. See [`is_interrupted`].
    pub fn catch_interrupts() {
        let mut state = state();
        state.response = Response::Remember;
        state.is_interrupted = false;
        watch();
        // SAFETY: no handler is given. This undoes the ignoring of Ctrl-C that `start /b` passes on.
        unsafe { SetConsoleCtrlHandler(None, 0) };
    }

    /// Lets Ctrl-C end the recorder again, once the recording is safe.
    pub fn release_interrupts() {
        state().response = Response::Die;
        RELEASED.notify_all();
    }

    /// Whether the user has asked to stop since [`catch_interrupts`].
    pub fn is_interrupted() -> bool {
        state().is_interrupted
    }
}
