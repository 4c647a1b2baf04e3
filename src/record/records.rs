//! What every sampler yields, whatever the system and however it looks at the program.

use crate::model::NO_CPU;

/// A thread of a process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    /// The first thread of a Linux process, which also stands for the process as a whole.
    pub fn main(pid: u32) -> Self {
        Self { pid, tid: pid }
    }
}

/// Whom a record is about, and when.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub task: Task,
    /// Nanoseconds on a monotonic clock. 0 is for what was so before the recording began.
    pub time: u64,
    pub cpu: u32,
}

impl Stamp {
    /// On no CPU in particular.
    pub fn new(task: Task, time: u64) -> Self {
        Self {
            task,
            time,
            cpu: NO_CPU,
        }
    }
}

/// One thing that a sampler saw.
#[derive(Debug, Clone, Copy)]
pub enum Record<'a> {
    Sample(Sample<'a>),
    /// The thread has this name from now on, perhaps because its process began another program.
    Name {
        name: &'a str,
        is_exec: bool,
    },
    Map(Mapping<'a>),
    /// The kernel's own code, or one of its modules.
    MapKernel(Mapping<'a>),
    /// The thread was started by `parent`. If their processes differ, it has a copy of the parent's mappings.
    Start {
        parent: Task,
    },
    End {
        parent: Task,
    },
    Switch(Switch),
    /// The sampler could not keep up, and dropped this many records.
    Lost(u64),
    /// The system took fewer samples than it was asked to.
    Throttled,
    /// The process runs these words from now on. Each ends with a zero byte.
    Command(&'a [u8]),
    Resident(Resident),
    ResidentHeap(Resident, HeapShare),
    /// The text of the process's `perf-PID.map`.
    JitMap(&'a [u8]),
    /// The bytes of its `jit-PID.dump`.
    JitDump(&'a [u8]),
    /// The lines of `/proc/kallsyms` that name the sampled addresses.
    KernelSymbols(&'a [u8]),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sample<'a> {
    /// Its index among the [`EventKind`]s of the recording.
    pub kind: usize,
    /// What it stands for: nanoseconds for a clock, and otherwise a count.
    pub period: u64,
    /// The program counter, where neither chain gives it.
    pub pc: u64,
    /// The address of the data, for a kind that [has one](EventKind::has_address).
    pub address: u64,
    /// The program counter and then each return address, in the kernel and in the program.
    pub kernel: &'a [u64],
    pub user: &'a [u64],
    /// Whether `user` is known to stop short of the thread's start.
    pub is_cut: bool,
    /// Whether the thread was blocked, as only a sampler of wall time finds it.
    pub is_asleep: bool,
    /// What `user` can be worked out from.
    pub copy: Option<StackCopy<'a>>,
    /// A tracepoint's fields.
    pub payload: &'a [u8],
}

/// A thread's registers and the top of its stack.
#[derive(Debug, Clone, Copy)]
pub struct StackCopy<'a> {
    /// Those of [`REGISTER_MASK`], in perf's order.
    pub registers: &'a [u64],
    /// The bytes from the stack pointer upwards.
    pub stack: &'a [u8],
}

/// Which of perf's registers go with a stack copy: on x86-64, all but the data segments.
pub const REGISTER_MASK: u64 = if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0x00ff_0fff
};

#[derive(Debug, Clone, Copy, Default)]
pub struct Mapping<'a> {
    pub start: u64,
    pub length: u64,
    /// Where `start` is in the file.
    pub offset: u64,
    pub is_code: bool,
    /// `//anon` for memory that is no file's.
    pub path: &'a str,
    /// At most 20 bytes are kept. Empty if unknown, and then the inode, if not 0, tells one file from another.
    pub build_id: &'a [u8],
    pub inode: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    In,
    Blocked,
    Preempted,
}

/// The bytes of a process that are in memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Resident {
    pub anonymous: u64,
    pub files: u64,
    pub shared: u64,
    /// The most that their sum has been so far.
    pub peak: u64,
}

/// The bytes of a process that its recorded heap accounts for.
#[derive(Debug, Clone, Copy)]
pub struct HeapShare {
    /// What the allocator gave for the blocks that are live.
    pub blocks: u64,
    /// What is in memory of the anonymous mappings that the program made itself.
    pub mappings: u64,
}

/// A kind of sample.
#[derive(Debug, Clone)]
pub struct EventKind {
    /// As perf spells it. Readers take the periods of `cpu-clock` and `wall-clock` as nanoseconds.
    pub name: String,
    /// The `type` and `config` of `perf_event_open`.
    pub source: u32,
    pub config: u64,
    pub rate: Rate,
    pub sees_kernel: bool,
    pub stacks: Stacks,
    pub has_address: bool,
    pub has_payload: bool,
    /// A tracepoint's format file, which describes its payload.
    pub format: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second.
    Frequency(u32),
    /// One sample in this many events.
    Period(u64),
}

/// What the samples of a kind say of their callers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    None,
    /// Chains from unwinding tables, which [say so](Sample::is_cut) when they are not whole.
    Unwound,
    /// Chains from frame pointers, of at most this many frames.
    FramePointers(u16),
    /// Copies of at most this many bytes, for the reader to unwind.
    Copied(u32),
}

impl EventKind {
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;

    /// A timer that samples user code, such as `cpu-clock:u` or `wall-clock`.
    pub fn timer(name: &str, frequency: u32, stacks: Stacks) -> Self {
        Self {
            name: name.to_owned(),
            source: Self::SOFTWARE,
            config: 0,
            rate: Rate::Frequency(frequency),
            sees_kernel: false,
            stacks,
            has_address: false,
            has_payload: false,
            format: None,
        }
    }
}

/// The machine that a recording is made on.
#[derive(Debug, Clone, Default)]
pub struct Host {
    /// The system's version, as `uname -r` gives it on Linux.
    pub release: String,
    /// One moment, as nanoseconds since 1970 and on the clock of the records.
    pub clock: Option<Moment>,
    /// The recorder's own command line.
    pub command: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub since_1970: u64,
    pub monotonic: u64,
}
