//! How a recorded process was killed. It is stored as JSON, so the names of its fields must not
//! change.

use serde::{Deserialize, Serialize};

use super::{Attachment, AttachmentKind, Host};

/// The names of Linux's signals, from 1 on. A recording may be read on another system.
const SIGNAL_NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// What is known of a process that a signal ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessEnding {
    pub name: String,
    /// `None` if its parent reaped it before its status could be read.
    pub signal: Option<u32>,
    /// Whose count of kills by the OOM killer rose as it ended.
    pub oom_kill: Option<OomCounter>,
    /// With an OOM kill, the limit of a cgroup of the process that had been reached.
    pub limit_bytes: Option<u64>,
    /// The highest RSS that it was seen with.
    pub resident_bytes: u64,
}

/// One of the kernel's counts of the processes that the OOM killer has killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OomCounter {
    Cgroup,
    /// That of the whole machine, which is weaker evidence.
    #[serde(other)]
    Machine,
}

impl ProcessEnding {
    pub fn from_attachment(attachment: &Attachment) -> Option<Self> {
        let is_one = attachment.kind == AttachmentKind::Ending;
        is_one.then(|| serde_json::from_slice(&attachment.bytes).ok())?
    }

    /// Such as `SIGKILL`, or `signal 40`.
    pub fn signal_name(&self) -> Option<String> {
        let signal = self.signal?;
        let name = SIGNAL_NAMES.split(' ').nth(signal.wrapping_sub(1) as usize);
        Some(name.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}")))
    }

    /// Whether it was by a signal with which programs are asked to end in the ordinary way.
    pub fn is_routine(&self) -> bool {
        let name = self.signal_name().unwrap_or_default();
        ["SIGHUP", "SIGINT", "SIGPIPE", "SIGTERM"].contains(&&*name)
    }

    /// Orders endings by how much they matter, the least first.
    pub fn gravity(&self) -> impl Ord + use<> {
        (self.oom_kill.is_some(), !self.is_routine())
    }
}

impl Host {
    /// The processes that were killed, each with the attachment that has its pid and its time.
    pub fn endings(&self) -> impl Iterator<Item = (&Attachment, ProcessEnding)> {
        let all = self.attachments().iter();
        all.filter_map(|one| Some((one, ProcessEnding::from_attachment(one)?)))
    }
}
