//! What this machine lets the tests of the recorder do.
//!
//! Each `has_` and `may_` function reports a skip when its answer is no: see [`available`]. None of
//! them asks the recorder, since a fault in it would then turn tests off instead of failing them.

use std::path::Path;
use std::process::{Command, Stdio};

use perf_event_open_sys::bindings::{PERF_COUNT_SW_CPU_CLOCK, PERF_TYPE_SOFTWARE, perf_event_attr};

use crate::support::{available, has};

/// The number in `/proc/sys/kernel/NAME`, if this kernel has that setting.
fn kernel_setting(name: &str) -> Option<i32> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// For tests that check the same thing another way as root. Those that need root use [`has_root`].
pub fn is_root() -> bool {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

#[track_caller]
pub fn has_root() -> bool {
    available(is_root(), "root")
}

/// Whether a process may create namespaces, which root in a container usually may not.
#[track_caller]
pub fn may_unshare() -> bool {
    let is_allowed = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "true"]).stderr(Stdio::null());
        unshare.status().unwrap().success()
    };
    has_root() && has("unshare") && available(is_allowed(), "the right to create namespaces")
}

/// Whether a process may trace one that is not its child.
#[track_caller]
pub fn may_attach() -> bool {
    let is_allowed = kernel_setting("yama/ptrace_scope")
        .is_none_or(|scope| scope == 0 || (scope < 3 && is_root()));
    available(is_allowed, "the right to attach with ptrace")
}

/// Whether this user may open perf events, which Docker's default seccomp filter forbids.
#[track_caller]
pub fn has_perf_events() -> bool {
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    let flags = perf_event_open_sys::bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes outlive the call, and the descriptor that it returns is ours to close.
    let is_allowed = unsafe {
        let event = perf_event_open_sys::perf_event_open(&mut attributes, 0, -1, -1, flags);
        event >= 0 && libc::close(event) == 0
    };
    available(is_allowed, "perf events")
}

/// Whether a user other than root may open perf events.
#[track_caller]
pub fn has_unprivileged_perf_events() -> bool {
    has_perf_events()
        && available(
            kernel_setting("perf_event_paranoid") <= Some(2),
            "a kernel.perf_event_paranoid of 2 or less",
        )
}

/// Whether this user may record tracepoints.
#[track_caller]
pub fn has_tracepoints() -> bool {
    let is_readable = [
        "/sys/kernel/tracing/events",
        "/sys/kernel/debug/tracing/events",
    ]
    .iter()
    .any(|events| Path::new(events).read_dir().is_ok());
    // Where tracefs is not mounted, the recorder mounts it. That takes the same right as `unshare`.
    let file_systems = std::fs::read_to_string("/proc/filesystems").unwrap();
    has_perf_events()
        && has_root()
        && (is_readable
            || (available(file_systems.contains("tracefs"), "tracefs") && may_unshare()))
}

/// The flags that choose each sampler: perf events first, and then ptrace. Without perf events the
/// first falls back to ptrace, which is still worth running, but is a skip of the other sampler.
#[track_caller]
pub fn samplers() -> [&'static str; 2] {
    has_perf_events();
    [PERF_IF_ALLOWED, PTRACE]
}

pub const PERF_IF_ALLOWED: &str = "--sampler auto";
pub const PTRACE: &str = "--sampler ptrace";

/// A memory cgroup of a test's own, below the one that the test runs in. It is removed at the end.
pub struct LimitedCgroup(std::path::PathBuf);

impl LimitedCgroup {
    /// `None`, which is a skip, if this user may not make one with a limit that swap cannot lift.
    #[track_caller]
    pub fn new(bytes: u64) -> Option<Self> {
        let made = Self::make(bytes);
        available(made.is_some(), "the right to create a memory cgroup");
        made
    }

    fn make(bytes: u64) -> Option<Self> {
        static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let own = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        let path_after = |mark| own.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let (parent, limit, swap) = match path_after(":memory:") {
            Some(path) => (
                format!("/sys/fs/cgroup/memory{path}"),
                "memory.limit_in_bytes",
                "memory.swappiness",
            ),
            None => (
                format!("/sys/fs/cgroup{}", path_after("0::")?),
                "memory.max",
                "memory.swap.max",
            ),
        };
        let number = COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let folder = Path::new(&parent).join(format!("trace-test-{}-{number}", std::process::id()));
        std::fs::create_dir(&folder).ok()?;
        let cgroup = Self(folder);
        std::fs::write(cgroup.0.join(limit), bytes.to_string()).ok()?;
        std::fs::write(cgroup.0.join(swap), "0").ok()?;
        Some(cgroup)
    }

    /// A shell script that runs its arguments inside the cgroup.
    pub fn entry_script(&self) -> String {
        let members = self.0.join("cgroup.procs");
        format!("echo $$ > '{}' && exec \"$@\"\n", members.display())
    }
}

impl Drop for LimitedCgroup {
    fn drop(&mut self) {
        // A process that has been killed takes a moment to leave.
        for _ in 0..500 {
            if std::fs::remove_dir(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
