//! Whether an event happened in a thread or in an interrupt.

use crate::model::{StackId, ThreadId};

/// What a CPU was running when an event happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CpuContext {
    Thread,
    /// A softirq: deferred work of the kernel. It may follow a hardware interrupt, or be done on
    /// behalf of the thread, as for a local socket.
    SoftInterrupt,
    Interrupt,
}

/// What was running when a thread was woken. It need not be the cause: the thread may have been
/// interrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Waker {
    pub thread: ThreadId,
    pub stack: StackId,
    pub context: Option<CpuContext>,
}

impl CpuContext {
    /// Files store a context as its index here.
    pub const ALL: [Self; 3] = [Self::Thread, Self::SoftInterrupt, Self::Interrupt];

    /// Decodes the `common_flags` field of a Linux tracepoint.
    pub fn of_trace_flags(flags: u8) -> Self {
        const HARD_OR_UNMASKABLE: u8 = 0x08 | 0x40;
        const SOFT: u8 = 0x10;
        match flags {
            _ if flags & HARD_OR_UNMASKABLE != 0 => Self::Interrupt,
            _ if flags & SOFT != 0 => Self::SoftInterrupt,
            _ => Self::Thread,
        }
    }
}
