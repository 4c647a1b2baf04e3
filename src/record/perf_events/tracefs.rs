//! The kernel's descriptions of its tracepoints.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

/// Access to the `events` folder of tracefs.
pub struct Tracefs {
    events: PathBuf,
    /// Keeps a mount of our own alive.
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    /// Finds or mounts tracefs. `None` if this user may not read it.
    pub fn open() -> Option<Self> {
        let mounted = [
            "/sys/kernel/tracing/events",
            "/sys/kernel/debug/tracing/events",
        ]
        .map(Path::new);
        if let Some(events) = mounted.into_iter().find(|events| events.read_dir().is_ok()) {
            return Some(Self {
                events: events.to_owned(),
                _mount: None,
            });
        }
        let mount = detached_mount()?;
        Some(Self {
            events: format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into(),
            _mount: Some(mount),
        })
    }

    /// The format file of the tracepoint `group:event`.
    pub fn format(&self, name: &str) -> Option<String> {
        let (group, event) = name.split_once(':')?;
        std::fs::read_to_string(self.events.join(group).join(event).join("format")).ok()
    }

    /// The names of the tracepoints of `group` that `pattern` matches, in which `*` stands for any
    /// text.
    pub fn matching(&self, group: &str, pattern: &str) -> Vec<String> {
        let pattern = format!("^{}$", regex_lite::escape(pattern).replace(r"\*", ".*"));
        let Ok(pattern) = regex_lite::Regex::new(&pattern) else {
            return Vec::new();
        };
        let entries = self
            .events
            .join(group)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let events = entries
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = events
            .filter(|event| pattern.is_match(event))
            .map(|event| format!("{group}:{event}"))
            .collect();
        names.sort();
        names
    }
}

/// Where tracefs is not mounted, root can have a mount that is attached nowhere, and that ends with
/// its descriptor.
fn detached_mount() -> Option<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    const CREATE: u32 = 6;
    let own = |descriptor: libc::c_long| {
        // SAFETY: each descriptor is new, so nothing else owns it.
        (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
    };
    // SAFETY: the only pointers are to a string with a zero at its end, or null where the calls
    // want that.
    unsafe {
        let context = own(libc::syscall(
            libc::SYS_fsopen,
            c"tracefs".as_ptr(),
            CLOSE_ON_EXEC,
        ))?;
        libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            CREATE,
            0usize,
            0usize,
            0,
        );
        own(libc::syscall(
            libc::SYS_fsmount,
            context.as_raw_fd(),
            CLOSE_ON_EXEC,
            0,
        ))
    }
}
