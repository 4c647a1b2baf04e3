//! Reads where a thread sleeps and on which futex, and makes of that the samples that the kernel's
//! tracepoints would have given. The thread is not stopped, and cannot tell.

use super::payload::PayloadBuilder;
use super::procfs;
use super::registers::{self, UserRegisters, read_mapped};
use super::system_call::SystemCall;
use crate::input::shared::linux::{POLLED_FUTEX, POLLED_SWITCH};
use crate::record::records::{EventRate, EventSpec, SampleRecord, StackCopy, StackFormat, TaskId};

pub const SWITCH: &str = "sched:sched_switch";
pub const FUTEX: &str = "syscalls:sys_enter_futex";
/// Stands in for [`SWITCH`] where there are no tracepoints, but the kernel may be sampled.
pub const PLAIN_SWITCH: &str = "context-switches";

/// How much of a stack is copied while its thread may wake at any moment.
pub const QUICK_COPY_BYTES: usize = 64 << 10;

/// A tracepoint of the recorder's own. The kernel's have ids that count up from 1.
fn own_tracepoint(
    name: &str,
    id: u64,
    stacks: StackFormat,
    fields: &str,
    print: &str,
) -> EventSpec {
    const COMMON_FIELDS: &str = "\
        \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
        \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n\
        \tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n\
        \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n";
    let event = name.rsplit(':').next().unwrap_or(name);
    EventSpec {
        source: EventSpec::TRACEPOINT,
        config: id,
        rate: EventRate::Period(1),
        has_payload: true,
        format: Some(format!(
            "name: {event}\nID: {id}\nformat:\n{COMMON_FIELDS}\n{fields}\nprint fmt: {print}\n"
        )),
        ..EventSpec::timer(name, 1, stacks)
    }
}

/// The event that has the stack of a sleep, and the kernel function that it is in.
pub fn polled_switch() -> EventSpec {
    let fields = "\tfield:char wchan[48];\toffset:8;\tsize:48;\tsigned:0;\n";
    let print = r#""wchan=%s", REC->wchan"#;
    own_tracepoint(POLLED_SWITCH, 65_000, StackFormat::Unwound, fields, print)
}

/// The event that has the arguments of a sleep in `futex`.
pub fn polled_futex() -> EventSpec {
    let fields = "\
        \tfield:u32 * uaddr;\toffset:8;\tsize:8;\tsigned:0;\n\
        \tfield:int op;\toffset:16;\tsize:4;\tsigned:1;\n\
        \tfield:u32 val;\toffset:20;\tsize:4;\tsigned:0;\n";
    let print = r#""uaddr=%p op=%d val=%u", REC->uaddr, REC->op, REC->val"#;
    own_tracepoint(POLLED_FUTEX, 65_001, StackFormat::None, fields, print)
}

/// What was read of a thread while it slept.
pub struct Sleeper {
    pub task: TaskId,
    /// `None` if we may not trace the thread. It then has no registers and no stack either.
    pub call: Option<SystemCall>,
    pub registers: Option<UserRegisters>,
    stack: Vec<u8>,
    /// The kernel function that it sleeps in, if the kernel says.
    wchan: String,
}

impl Sleeper {
    /// Reads a thread, with up to `stack_bytes` of its stack. `None` if it is not asleep.
    pub fn of(task: TaskId, stack_bytes: usize) -> Option<Self> {
        let call = match std::fs::read_to_string(procfs::path(task, "syscall")) {
            Ok(text) => Some(SystemCall::parse(&text)?),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => None,
            Err(_) => return None,
        };
        let registers = call.as_ref().map(SystemCall::registers);
        let mut sleeper = Self {
            task,
            call,
            registers: None,
            stack: Vec::new(),
            wchan: procfs::read(task, "wchan")
                .filter(|name| name != "0")
                .unwrap_or_default(),
        };
        if let Some(registers) = registers {
            sleeper.copy_stack(registers, stack_bytes);
        }
        Some(sleeper)
    }

    pub fn copy_stack(&mut self, registers: UserRegisters, bytes: usize) {
        self.stack = read_mapped(self.task, registers[registers::SP], bytes);
        self.registers = Some(registers);
    }

    pub fn stack_copy(&self) -> Option<StackCopy<'_>> {
        let (registers, stack) = (self.registers.as_ref()?, &self.stack);
        Some(StackCopy { registers, stack })
    }

    fn pc(&self) -> u64 {
        self.registers
            .map_or(0, |registers| registers[registers::PC])
    }

    /// The first of `kinds` that has one of `names`, with a payload to be filled in.
    fn event<'k>(
        &self,
        kinds: &'k [EventSpec],
        names: &[&str],
    ) -> Option<(usize, PayloadBuilder<'k>)> {
        let position = |name| kinds.iter().position(|kind| kind.name == name);
        let kind = names.iter().copied().find_map(position)?;
        let mut payload = PayloadBuilder::new(kinds[kind].format.as_deref().unwrap_or_default());
        payload.set_number("common_pid", self.task.tid.into());
        Some((kind, payload))
    }

    /// Calls `take` with the sample that says which futex the thread waits on, if it waits on one
    /// and `kinds` have an event for that.
    pub fn futex_sample<T>(
        &self,
        kinds: &[EventSpec],
        take: impl FnOnce(SampleRecord<'_>) -> T,
    ) -> Option<T> {
        let call = self.call.as_ref()?;
        let (kind, mut payload) = self
            .event(kinds, &[FUTEX, POLLED_FUTEX])
            .filter(|_| call.number == libc::SYS_futex)?;
        payload.set_number("__syscall_nr", call.number as u64);
        let names = ["uaddr", "op", "val", "utime", "uaddr2", "val3"];
        for (name, &value) in names.into_iter().zip(&call.arguments) {
            payload.set_number(name, value);
        }
        Some(take(SampleRecord {
            kind,
            period: 1,
            pc: self.pc(),
            payload: &payload.bytes,
            ..SampleRecord::default()
        }))
    }

    /// Calls `take` with the sample that has the stack of the sleep, if `kinds` have an event for
    /// that. `fill` may set further fields of its payload.
    pub fn switch_sample<T>(
        &self,
        kinds: &[EventSpec],
        fill: impl FnOnce(&mut PayloadBuilder<'_>),
        take: impl FnOnce(SampleRecord<'_>) -> T,
    ) -> Option<T> {
        let (kind, mut payload) = self.event(kinds, &[SWITCH, PLAIN_SWITCH, POLLED_SWITCH])?;
        payload.set("wchan", self.wchan.as_bytes());
        fill(&mut payload);
        let mut sample = SampleRecord {
            kind,
            period: 1,
            pc: self.pc(),
            payload: &payload.bytes,
            ..SampleRecord::default()
        };
        let chain;
        match (&self.registers, kinds[kind].stacks) {
            (Some(registers), StackFormat::FramePointers(depth))
                if registers::has_frame_pointer(registers) =>
            {
                let read = |at, size| read_mapped(self.task, at, size);
                chain = registers::follow_frame_pointers(registers, depth.into(), read);
                sample.user = &chain;
            }
            _ => sample.copy = self.stack_copy(),
        }
        Some(take(sample))
    }
}
