//! What the recorder inherited from its caller, which the recorded command must inherit in its
//! turn.
//!
//! Rust's runtime ignores SIGPIPE and opens closed standard streams before `main`. The recorder
//! then catches Ctrl-C, waits for its children and raises its limit on open files. None of that may
//! show in the command.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};

/// The kernel's `sigaction`, which starts with the handler. The C library's own function refuses
/// two of the signals.
type KernelSigaction = [usize; 4];
const SIGNALS: std::ops::RangeInclusive<libc::c_int> = 1..=64;
const MASK_BYTES: usize = size_of::<u64>();

/// The state of signals, limits and streams that the recorder was started with.
#[derive(Clone, Copy)]
struct Inherited {
    /// A bit for each signal, starting with the signal 1.
    ignored: u64,
    blocked: u64,
    open_files: Option<(rlim_t, rlim_t)>,
    closed_streams: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        INHERITED.get_or_init(Inherited::now);
    }
    remember
};

impl Inherited {
    fn now() -> Self {
        let is_ignored = |&signal: &libc::c_int| {
            let mut action = KernelSigaction::default();
            // SAFETY: with no new action, the call only fills in the current one.
            unsafe {
                libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    null::<KernelSigaction>(),
                    &raw mut action,
                    MASK_BYTES,
                )
            };
            action[0] == libc::SIG_IGN
        };
        let mut blocked = 0;
        // SAFETY: with no new mask, the call only fills in the current one.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_BLOCK,
                null::<u64>(),
                &raw mut blocked,
                MASK_BYTES,
            )
        };
        Self {
            ignored: SIGNALS
                .filter(is_ignored)
                .map(|signal| 1 << (signal - 1))
                .sum(),
            blocked,
            open_files: getrlimit(Resource::RLIMIT_NOFILE).ok(),
            // SAFETY: the call only asks about a descriptor.
            closed_streams: [0, 1, 2]
                .map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0),
        }
    }

    /// Makes only system calls, so it may run between `fork` and `exec`.
    fn restore(&self, keeps_streams: bool) {
        for signal in SIGNALS {
            let action: KernelSigaction = [
                if self.ignored >> (signal - 1) & 1 == 1 {
                    libc::SIG_IGN
                } else {
                    libc::SIG_DFL
                },
                0,
                0,
                0,
            ];
            // SAFETY: the call only reads the action, which sets no handler.
            unsafe {
                libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    &raw const action,
                    null::<KernelSigaction>(),
                    MASK_BYTES,
                )
            };
        }
        // SAFETY: the call only reads the mask.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const self.blocked,
                null::<u64>(),
                MASK_BYTES,
            )
        };
        if let Some((soft, hard)) = self.open_files {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard).ok();
        }
        for stream in
            (0..3).filter(|&stream| self.closed_streams[stream as usize] && !keeps_streams)
        {
            // SAFETY: this is a child's copy of the descriptor, and nothing uses it before the
            // `exec`.
            unsafe { libc::close(stream) };
        }
    }
}

/// Makes `command` start with the state that we inherited. With `keeps_streams`, standard streams
/// that were closed for us are left open for it.
pub fn restore_in_child(command: &mut Command, keeps_streams: bool) {
    // This use also keeps the linker from leaving the constructor out.
    (*std::hint::black_box(&BEFORE_MAIN))();
    let Some(&inherited) = INHERITED.get() else {
        return;
    };
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(move || {
            inherited.restore(keeps_streams);
            Ok(())
        });
    }
}

/// Raises the soft limit on open files to the hard one. Each thread needs an event on each CPU, and
/// each binary stays open, which soon passes the usual limit.
pub fn raise_open_file_limit() {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .ok();
}
