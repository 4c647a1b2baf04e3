//! Getting a recording: by sampling a process, or from a running OSv guest or game.
//!
//! On Linux, a `sampler` and the `heap` hand their `records` to the `observer`, and that hands them to the `writer`.

pub(crate) mod fetch;
#[cfg(target_os = "linux")]
pub(crate) mod gdb;
#[cfg(target_os = "linux")]
pub(crate) mod heap;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "linux")]
mod observer;
#[cfg(target_os = "linux")]
pub(crate) mod perf_events;
#[cfg(target_os = "linux")]
mod ptrace;
#[allow(
    dead_code,
    reason = "each system's samplers yield only some kinds of record"
)]
pub(crate) mod records;
#[cfg(target_os = "linux")]
pub(crate) mod sampler;
#[cfg(all(windows, target_arch = "x86_64"))]
pub(crate) mod windows;
#[allow(
    dead_code,
    reason = "each system's samplers yield only some kinds of record"
)]
pub(crate) mod writer;

/// How long descendants may outlive the command before they count as daemons. A helper often ends only once it has seen
/// its parent go.
#[cfg(any(target_os = "linux", all(windows, target_arch = "x86_64")))]
const GRACE: std::time::Duration = std::time::Duration::from_millis(200);

/// Hears, as it happens, of each choice that the recorder makes.
#[cfg(target_os = "linux")]
pub type Tell<'a> = &'a mut (dyn FnMut(crate::diagnostics::RecordNotice) + Send);
