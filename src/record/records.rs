//! The records that every sampler produces, on any system. They mirror perf's own records, and
//! borrow their data so that passing one on copies nothing.

use crate::model::NO_CPU;

/// Identifies a thread by its process id and thread id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

impl TaskId {
    /// The first thread of a Linux process, which also stands for the process as a whole.
    pub fn main(pid: u32) -> Self {
        Self { pid, tid: pid }
    }
}

/// The thread, time and CPU that a record belongs to, like perf's `sample_id`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordStamp {
    pub task: TaskId,
    /// Nanoseconds on a monotonic clock. 0 marks state that existed before the recording began.
    pub time: u64,
    pub cpu: u32,
}

impl RecordStamp {
    /// A stamp whose CPU is unknown.
    pub fn new(task: TaskId, time: u64) -> Self {
        Self {
            task,
            time,
            cpu: NO_CPU,
        }
    }
}

/// One thing that a sampler observed. It is always passed along with a [`RecordStamp`].
#[derive(Debug, Clone, Copy)]
pub enum SamplerRecord<'a> {
    Sample(SampleRecord<'a>),
    /// The thread has this name from now on. With `is_exec`, that is because its process called
    /// `exec`.
    Name {
        name: &'a str,
        is_exec: bool,
    },
    /// The process mapped a file or anonymous memory.
    Map(MmapRecord<'a>),
    /// The address range of the kernel's own code, or of one of its modules.
    MapKernel(MmapRecord<'a>),
    /// The thread was started by `parent`. If their processes differ, it has a copy of the parent's
    /// mappings.
    Start {
        parent: TaskId,
    },
    /// The thread exited.
    End {
        parent: TaskId,
    },
    Switch(ContextSwitch),
    /// The sampler could not keep up, and dropped this many records.
    Lost(u64),
    /// The system took fewer samples than it was asked to.
    Throttled,
    /// The process's command line from now on. Each argument ends with a zero byte.
    Command(&'a [u8]),
    /// The process's proportional set size at this time.
    Resident(ResidentSize),
    /// The resident set size, and how much of it the recorded heap accounts for.
    ResidentHeap(ResidentSize, HeapResidency),
    /// The text of the process's `perf-PID.map`.
    JitMap(&'a [u8]),
    /// The bytes of the process's `jit-PID.dump`.
    JitDump(&'a [u8]),
    /// The lines of `/proc/kallsyms` that name the sampled addresses.
    KernelSymbols(&'a [u8]),
}

/// One sample of a thread.
#[derive(Debug, Clone, Copy, Default)]
pub struct SampleRecord<'a> {
    /// The index of its event among the [`EventSpec`]s of the recording.
    pub kind: usize,
    /// The sample's weight: nanoseconds for a clock, bytes for page faults with addresses, and
    /// otherwise a count of events.
    pub period: u64,
    /// The program counter. It is used only if both call chains are empty.
    pub pc: u64,
    /// The address of the data, for an event that [has one](EventSpec::has_address).
    pub address: u64,
    /// The kernel's call chain: the program counter, and then each return address.
    pub kernel: &'a [u64],
    /// The call chain in user code, innermost first.
    pub user: &'a [u64],
    /// Whether `user` is known to stop short of the thread's outermost frame.
    pub is_truncated: bool,
    /// Whether the thread was blocked. Only a wall-clock sampler takes such samples.
    pub is_asleep: bool,
    /// The registers and stack from which `user` can be unwound.
    pub copy: Option<StackCopy<'a>>,
    /// A tracepoint's fields.
    pub payload: &'a [u8],
}

/// A thread's registers and the top of its stack.
#[derive(Debug, Clone, Copy)]
pub struct StackCopy<'a> {
    /// The registers in [`REGISTER_MASK`], in perf's order.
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

/// A range of a process's address space, as in `PERF_RECORD_MMAP2`.
#[derive(Debug, Clone, Copy, Default)]
pub struct MmapRecord<'a> {
    pub start: u64,
    pub length: u64,
    /// The file offset that is mapped at `start`.
    pub offset: u64,
    pub is_code: bool,
    /// The file's path, or `//anon` for anonymous memory.
    pub path: &'a str,
    /// The file's build id, of which at most 20 bytes are stored. It is empty if unknown.
    pub build_id: &'a [u8],
    /// Tells one file from another where there is no build id. 0 if unknown.
    pub inode: u64,
}

/// A thread got a CPU, or lost it by blocking or by being preempted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContextSwitch {
    In,
    Blocked,
    Preempted,
}

/// A process's resident set size in bytes, split as in `/proc/PID/status`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResidentSize {
    pub anonymous: u64,
    pub files: u64,
    pub shared: u64,
    /// The highest that the sum of the other three has been so far.
    pub peak: u64,
}

#[cfg(target_os = "linux")]
impl ResidentSize {
    pub fn total(self) -> u64 {
        self.anonymous + self.files + self.shared
    }

    /// The sum of the differences between the figures of two sizes.
    pub fn distance(self, other: Self) -> u64 {
        let figures = |size: Self| [size.anonymous, size.files, size.shared, size.peak];
        let pairs = figures(self).into_iter().zip(figures(other));
        pairs.map(|(one, other)| one.abs_diff(other)).sum()
    }
}

/// The resident bytes of a process that its recorded heap accounts for.
#[derive(Debug, Clone, Copy)]
pub struct HeapResidency {
    /// The total usable size of the live blocks.
    pub blocks: u64,
    /// The resident part of the anonymous mappings that the program made itself.
    pub mappings: u64,
}

/// Describes one sampled event of a recording. The writer turns it into a `perf_event_attr`.
#[derive(Debug, Clone)]
pub struct EventSpec {
    /// The name as perf spells it. Readers take the periods of `cpu-clock` and `wall-clock` as
    /// nanoseconds.
    pub name: String,
    /// The `type` and `config` of `perf_event_open`.
    pub source: u32,
    pub config: u64,
    pub rate: EventRate,
    pub includes_kernel: bool,
    pub stacks: StackFormat,
    /// Whether samples carry a data address, as those of page faults do.
    pub has_address: bool,
    /// Whether samples carry raw data, such as a tracepoint's fields.
    pub has_payload: bool,
    /// A tracepoint's format file, which describes its payload.
    pub format: Option<String>,
}

/// How often an event is sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventRate {
    /// This many samples a second.
    Frequency(u32),
    /// One sample in this many events.
    Period(u64),
}

/// The form in which an event's samples store their stacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackFormat {
    None,
    /// Call chains from unwind tables, which are [marked](SampleRecord::is_truncated) when they are
    /// incomplete.
    Unwound,
    /// Chains from frame pointers, of at most this many frames.
    FramePointers(u16),
    /// Copies of at most this many bytes, for the reader to unwind.
    Copied(u32),
}

impl EventSpec {
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;

    /// A timer that samples user code, such as `cpu-clock:u` or `wall-clock`.
    pub fn timer(name: &str, frequency: u32, stacks: StackFormat) -> Self {
        Self {
            name: name.to_owned(),
            source: Self::SOFTWARE,
            config: 0,
            rate: EventRate::Frequency(frequency),
            includes_kernel: false,
            stacks,
            has_address: false,
            has_payload: false,
            format: None,
        }
    }
}

/// The machine that a recording is made on.
#[derive(Debug, Clone, Default)]
pub struct RecordingHost {
    /// The machine's name, as `hostname` prints it. Empty if it is unknown.
    pub name: String,
    /// The system's version, as `uname -r` gives it on Linux.
    pub release: String,
    /// Lets readers convert the times of records to calendar time.
    pub clock: Option<ClockReference>,
    /// The recorder's own command line.
    pub command: Vec<String>,
}

/// One instant on two clocks, in nanoseconds: since 1970, and on the clock of the records.
#[derive(Debug, Clone, Copy)]
pub struct ClockReference {
    pub since_1970: u64,
    pub monotonic: u64,
}
