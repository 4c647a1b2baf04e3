//! Threads that are blocked already when a recording begins. The kernel says nothing of one until it wakes, and the one
//! that never does is often the very one that is wanted.

use std::time::{Duration, Instant};

use super::decode::{OwnedSample, Seen, What};
use super::plan::{self, Plan};
use super::tracefs::Payload;
use crate::capture::procfs::{self, Status};
use crate::capture::records::{Record, Stacks, Stamp, Switch, Task};
use crate::capture::registers::{self, Memory, Registers};
use crate::capture::sampler::tracer;

const COPY_BYTES: usize = 256 << 10;
/// How long threads get to stop, and then to go back to sleep.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Sleeper {
    task: Task,
    status: Status,
    call: Option<SystemCall>,
    registers: Option<Registers>,
    stack: Vec<u8>,
    switches: Option<u64>,
}

/// What `/proc` shows of a blocked thread, without disturbing it.
struct SystemCall {
    /// Negative if it is blocked outside any call, as in a page fault.
    number: libc::c_long,
    arguments: Vec<u64>,
    sp: u64,
    pc: u64,
}

impl SystemCall {
    fn of(task: Task) -> Option<Self> {
        let text = procfs::read(task, "syscall")?;
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut values: Vec<u64> = words.filter_map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect();
        let pc = values.pop()?;
        let sp = values.pop()?;
        Some(Self { number, arguments: values, sp, pc })
    }

    /// Whether the program cannot tell if the call is interrupted. Others, such as `epoll_wait`, would fail or end early.
    fn resumes_unnoticed(&self, task: Task) -> bool {
        use syscalls::Sysno;
        let is_on_socket = || {
            let file =
                self.arguments.first().and_then(|file| procfs::path(task, &format!("fd/{file}")).read_link().ok());
            file.is_none_or(|file| file.to_string_lossy().starts_with("socket:"))
        };
        match usize::try_from(self.number).ok().and_then(Sysno::new).map_or("", |call| call.name()) {
            "futex" | "pause" | "nanosleep" | "clock_nanosleep" | "poll" | "ppoll" | "select" | "pselect6"
            | "wait4" | "waitid" | "rt_sigsuspend" | "flock" | "fcntl" | "restart_syscall" => true,
            "read" | "readv" => !is_on_socket(),
            _ => false,
        }
    }
}

/// How often a thread has gone to sleep.
fn switches(task: Task) -> Option<u64> {
    procfs::field(&procfs::read(task, "status")?, "voluntary_ctxt_switches")?.parse().ok()
}

/// The threads of `pid` that are asleep.
pub fn find(pid: u32) -> Vec<Sleeper> {
    let mut sleepers: Vec<_> = procfs::threads(pid).into_iter().filter_map(Sleeper::of).collect();
    tracer::trace(None, |tracer| {
        // Unwinding often needs the frame pointer, which only a stop reveals.
        for sleeper in sleepers.iter().filter(|sleeper| sleeper.may_be_stopped()) {
            tracer.ask_to_stop(sleeper.task).ok();
        }
        let started = Instant::now();
        while let Some(nap) = tracer.patience().filter(|_| started.elapsed() < PATIENCE) {
            std::thread::sleep(nap);
            tracer.collect(|task, registers| {
                sleepers.iter_mut().filter(|sleeper| sleeper.task == task).for_each(|sleeper| sleeper.copy(*registers));
            });
        }
    });
    let started = Instant::now();
    for sleeper in &mut sleepers {
        // One that was stopped has to run to get back into its call. A thread that has moved on gets no long wait.
        let is_on_its_way = || Status::of(sleeper.task).is_some_and(|status| matches!(status.state, 'R' | 't'));
        let before = sleeper.switches;
        while is_on_its_way()
            && started.elapsed() < PATIENCE / 4
            && switches(sleeper.task) <= before.map(|count| count + 1)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        sleeper.switches = switches(sleeper.task);
    }
    sleepers
}

impl Sleeper {
    fn of(task: Task) -> Option<Self> {
        let status = Status::of(task).filter(Status::is_asleep)?;
        let mut sleeper = Self {
            task,
            status,
            call: SystemCall::of(task),
            registers: None,
            stack: Vec::new(),
            switches: switches(task),
        };
        if let Some(call) = &sleeper.call {
            let mut registers = [0; registers::COUNT];
            registers[registers::SP] = call.sp;
            registers[registers::PC] = call.pc;
            sleeper.copy(registers);
        }
        Some(sleeper)
    }

    fn copy(&mut self, registers: Registers) {
        self.stack = Memory::of(self.task).read(registers[registers::SP], COPY_BYTES);
        self.registers = Some(registers);
    }

    fn may_be_stopped(&self) -> bool {
        self.status.state == 'S' && self.call.as_ref().is_some_and(|call| call.resumes_unnoticed(self.task))
    }

    pub fn has_stack(&self) -> bool {
        self.registers.is_some()
    }

    /// Whether it is still in the sleep that it was found in. Of one that is not, the kernel tells.
    pub fn has_not_stirred(&self) -> bool {
        let is_in_place =
            |registers: Registers| SystemCall::of(self.task).is_some_and(|call| call.sp == registers[registers::SP]);
        Status::of(self.task).is_some_and(|status| status.is_asleep())
            && self.registers.is_none_or(is_in_place)
            && switches(self.task) == self.switches
    }

    /// Adds what the kernel would have recorded had the thread blocked at `time`.
    pub fn add_records(self, plan: &Plan, time: u64, seen: &mut Vec<Seen>) {
        let stamp = Stamp::new(self.task, time);
        let pc = self.registers.map_or(0, |registers| registers[registers::PC]);
        let payload = |kind: usize| plan.kinds[kind].format.as_deref().map(Payload::new);
        let mut add = |sample: OwnedSample| seen.push(Seen { stamp, what: What::Sample(sample.into()) });

        let futex = self.call.as_ref().filter(|call| call.number == libc::SYS_futex);
        if let Some((call, kind)) = futex.zip(plan.index_of(plan::FUTEX))
            && let Some(mut payload) = payload(kind)
        {
            payload.set_number("common_pid", self.task.tid.into());
            payload.set_number("__syscall_nr", call.number as u64);
            for (name, &value) in ["uaddr", "op", "val", "utime", "uaddr2", "val3"].into_iter().zip(&call.arguments) {
                payload.set_number(name, value);
            }
            add(OwnedSample { kind, period: 1, pc, payload: payload.bytes, ..OwnedSample::default() });
        }

        if let Some(kind) = plan.index_of(plan::SWITCH).or(plan.index_of(plan::PLAIN_SWITCH)) {
            let mut sample = OwnedSample { kind, period: 1, pc, ..OwnedSample::default() };
            if let Some(mut payload) = payload(kind) {
                payload.set_number("common_pid", self.task.tid.into());
                payload.set_number("prev_pid", self.task.tid.into());
                payload.set("prev_comm", self.status.name.as_bytes());
                payload.set_number("prev_state", if self.status.state == 'D' { 2 } else { 1 });
                sample.payload = payload.bytes;
            }
            match (self.registers, plan.kinds[kind].stacks) {
                (Some(registers), Stacks::FramePointers(depth)) => {
                    let memory = Memory::of(self.task);
                    sample.user = registers::follow_frames(&registers, depth.into(), |at, size| memory.read(at, size));
                }
                (Some(registers), _) => {
                    sample.registers = registers.to_vec();
                    sample.stack = self.stack;
                }
                (None, _) => {}
            }
            add(sample);
        }
        seen.push(Seen { stamp, what: What::Plain(Record::Switch(Switch::Blocked)) });
    }
}
