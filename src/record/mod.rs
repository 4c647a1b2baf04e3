//! Makes recordings: by sampling a process, or by fetching what a running OSv guest or game has
//! collected.
//!
//! Every sampler produces the same [`records`], and one [`writer`] stores them as a standard
//! perf.data. On Linux they pass through the `observer`, which unwinds stacks and identifies
//! binaries. With `--heap`, the heap collector first merges the allocator's calls into them.
//!
//! ```text
//! perf_events --+--> (heap) --> observer --> writer --> perf.data
//! ptrace -------+-------------------^          ^
//! windows -------------------------------------+
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `sampler` | The entry point on Linux. It picks a sampler and runs it. Start reading here. |
//! | `settings` | What the user asked that sampler for. |
//! | `perf_events` | The usual sampler, on `perf_event_open`. |
//! | `ptrace` | Samples by stopping threads: for `--wall`, and where perf events are forbidden. |
//! | `heap` | `--heap`: a preloaded library, and the collector that reads its ring buffer. |
//! | `snapshot` | Scans a process for pointers, to find its lost blocks and what holds the rest. |
//! | `linux` | What those share: the target processes, `/proc`, registers and the clock. |
//! | `observer` | Tracks each process's mappings, unwinds stack copies and keeps binaries. |
//! | `windows` | The sampler for Windows, with its own unwinder. |
//! | `records` | The types that all samplers produce. |
//! | `writer` | Encodes those records as perf.data. |
//! | `keep` | `--keep`: sums the older records, so that the file stays within a size. |
//! | `gdb` | `--gdb`: samples a compiler by the source that it is compiling. It writes JSON. |
//! | `fetch` | Copies an existing trace or histogram out of an OSv guest or a game. |
//!
//! One rule shapes all of this code: the recorded program must behave as it would alone.

pub(crate) mod fetch;
#[cfg(target_os = "linux")]
pub(crate) mod gdb;
#[cfg(target_os = "linux")]
pub(crate) mod heap;
#[cfg(target_os = "linux")]
pub(crate) mod keep;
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
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
pub(crate) mod snapshot;
#[cfg(all(windows, target_arch = "x86_64"))]
pub(crate) mod windows;
#[allow(
    dead_code,
    reason = "each system's samplers yield only some kinds of record"
)]
pub(crate) mod writer;

/// How long descendants may outlive the command before they count as daemons. A helper process
/// often exits only once it has noticed that its parent is gone.
#[cfg(any(target_os = "linux", all(windows, target_arch = "x86_64")))]
const DAEMON_GRACE_PERIOD: std::time::Duration = std::time::Duration::from_millis(200);

/// A callback for notices to the user, such as a fall back to ptrace. It is called at once, since a
/// recording may run for a long time.
#[cfg(target_os = "linux")]
pub type Notify<'a> = &'a mut (dyn FnMut(crate::diagnostics::RecordNotice) + Send);
