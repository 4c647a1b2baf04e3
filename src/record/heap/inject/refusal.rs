//! The reasons for which a process is left alone.

use super::detour::DetourError;
use crate::diagnostics::{HeapObstacle, IN_TRANSFER};

/// Why a process, or one of its allocators, is not hooked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it has ended")]
    Ended,
    #[error(
        "it may not be traced; run this as root, or as its owner where kernel.yama.ptrace_scope \
         allows that"
    )]
    Forbidden,
    #[error("process {0} is tracing it, as a debugger does")]
    Traced(u32),
    #[error("another `trace record` has hooked it, and is still running")]
    BeingRecorded,
    #[error(
        "it is under a seccomp filter, which might kill it for the system calls that hooking takes"
    )]
    Seccomp,
    #[error("it has a shadow stack, which would kill it for the jumps that hooking takes")]
    ShadowStack,
    #[error("it has turned off the time-stamp counter, which the hooks read")]
    NoCounter,
    #[error("{IN_TRANSFER}")]
    InTransfer,
    #[error(transparent)]
    Program(HeapObstacle),
    #[error("its C library is neither glibc nor musl, or its file cannot be read")]
    UnknownCLibrary,
    #[error(
        "it is stripped, and its symbol table is needed to hook the {0} in it; use the \
         unstripped binary, or install its debug file under /usr/lib/debug/.build-id"
    )]
    Stripped(&'static str),
    #[error("{0} has an `operator new` whose blocks it may tell apart from those of `malloc`")]
    UnknownOperators(String),
    #[error("`{name}` cannot be hooked safely, since {cause}")]
    Function { name: String, cause: DetourError },
    #[error("something else has patched `{0}`, such as a debugger, a uprobe or another profiler")]
    Patched(String),
    #[error("there was no moment at which all its threads were stopped outside the code to patch")]
    NoSafeMoment,
    #[error(
        "it cannot open the recorder's files, and handing them over needs Linux 5.6 and the right \
         to call `pidfd_getfd`"
    )]
    OutOfReach,
    #[error("it has no room near its code for that of the hooks")]
    NoRoom,
    #[error("`{call}` failed in it: {}", .error.desc())]
    Call {
        call: &'static str,
        error: nix::errno::Errno,
    },
    #[error("the code of the hooks could not be written to it: {0}")]
    Unwritable(String),
}

impl Refusal {
    /// Whether `trace snapshot` is of use for the process.
    pub fn allows_snapshot(&self) -> bool {
        !matches!(
            self,
            Self::Ended | Self::Forbidden | Self::Traced(_) | Self::InTransfer | Self::Program(_)
        )
    }
}
