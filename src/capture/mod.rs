//! Getting a recording: by sampling a process, or from a running OSv guest or game.
//!
//! On Linux, a `sampler` and the `heap` hand their `records` to the `observer`, and that hands them to the `writer`.

#[cfg(target_os = "linux")]
mod clock;
#[cfg(feature = "download")]
pub mod download;
pub mod extract;
#[cfg(target_os = "linux")]
pub mod gdb;
#[cfg(target_os = "linux")]
pub mod heap;
#[cfg(target_os = "linux")]
mod helper_files;
pub mod host_profile;
#[cfg(target_os = "linux")]
mod inherited;
#[cfg(target_os = "linux")]
mod observer;
#[cfg(target_os = "linux")]
pub mod procfs;
#[allow(dead_code, reason = "each system's samplers yield only some kinds of record")]
pub mod records;
#[cfg(target_os = "linux")]
mod registers;
#[cfg(target_os = "linux")]
mod runtimes;
#[cfg(target_os = "linux")]
pub mod sampler;
#[cfg(target_os = "linux")]
mod sizes;
#[cfg(target_os = "linux")]
pub mod target;
#[cfg(all(windows, target_arch = "x86_64"))]
pub mod windows;
#[allow(dead_code, reason = "each system's samplers yield only some kinds of record")]
pub mod writer;

/// How long descendants may outlive the command before they count as daemons. A helper often ends only once it has seen
/// its parent go.
#[cfg(any(target_os = "linux", all(windows, target_arch = "x86_64")))]
const GRACE: std::time::Duration = std::time::Duration::from_millis(200);

/// Hears, as it happens, of each choice that the recorder makes.
#[cfg(target_os = "linux")]
pub type Tell<'a> = &'a mut (dyn FnMut(crate::model::CaptureNotice) + Send);
