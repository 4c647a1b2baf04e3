//! Threads that are blocked already when a recording begins. The kernel says nothing of one until it wakes, and the one
//! that never does is often the very one that is wanted.

use std::time::{Duration, Instant};

use super::decode::{OwnedSample, Seen, What};
use super::plan;
use super::plan::Plan;
use super::tracefs::Payload;
use crate::record::linux::procfs::Status;
use crate::record::linux::registers::{Memory, Registers};
use crate::record::linux::{procfs, registers};
use crate::record::ptrace::system_call::SystemCall;
use crate::record::ptrace::tracer;
use crate::record::ptrace::tracer::Stop;
use crate::record::records::{Record, Stacks, Stamp, Switch, Task};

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

/// Those of `threads` that are asleep.
pub fn find(threads: impl Iterator<Item = Task>) -> Vec<Sleeper> {
    let mut sleepers: Vec<_> = threads.filter_map(Sleeper::of).collect();
    tracer::trace(None, |tracer| {
        for sleeper in sleepers.iter().filter(|sleeper| sleeper.may_be_stopped()) {
            tracer.ask_to_stop(sleeper.task).ok();
        }
        let started = Instant::now();
        while let Some(nap) = tracer.patience().filter(|_| started.elapsed() < PATIENCE) {
            tracer.nap(nap);
            tracer.collect(
                |Stop {
                     task, registers, ..
                 }| {
                    sleepers
                        .iter_mut()
                        .filter(|sleeper| sleeper.task == task)
                        .for_each(|sleeper| sleeper.copy(registers));
                },
            );
        }
    });
    let started = Instant::now();
    for sleeper in &mut sleepers {
        // One that was stopped has to run to get back into its call. A thread that has moved on gets no long wait.
        let is_on_its_way =
            || Status::of(sleeper.task).is_some_and(|status| matches!(status.state, 'R' | 't'));
        let before = sleeper.switches;
        while is_on_its_way()
            && started.elapsed() < PATIENCE / 4
            && procfs::sleeps(sleeper.task) <= before.map(|count| count + 1)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        sleeper.switches = procfs::sleeps(sleeper.task);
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
            switches: procfs::sleeps(task),
        };
        if let Some(registers) = sleeper.call.as_ref().map(SystemCall::registers) {
            sleeper.copy(registers);
        }
        Some(sleeper)
    }

    fn copy(&mut self, registers: Registers) {
        self.stack = Memory::of(self.task).read(registers[registers::SP], COPY_BYTES);
        self.registers = Some(registers);
    }

    fn may_be_stopped(&self) -> bool {
        self.status.state == 'S'
            && self
                .call
                .as_ref()
                .is_some_and(|call| call.resumes_unnoticed(self.task))
    }

    pub fn has_stack(&self) -> bool {
        self.registers.is_some()
    }

    /// Whether it is still in the sleep that it was found in. Of one that is not, the kernel tells.
    pub fn has_not_stirred(&self) -> bool {
        let is_in_place = |registers: Registers| {
            SystemCall::of(self.task).is_some_and(|call| call.sp == registers[registers::SP])
        };
        Status::of(self.task).is_some_and(|status| status.is_asleep())
            && self.registers.is_none_or(is_in_place)
            && procfs::sleeps(self.task) == self.switches
    }

    /// Adds what the kernel would have recorded had the thread blocked at `time`.
    pub fn add_records(self, plan: &Plan, time: u64, seen: &mut Vec<Seen>) {
        let stamp = Stamp::new(self.task, time);
        let pc = self
            .registers
            .map_or(0, |registers| registers[registers::PC]);
        let payload = |kind: usize| plan.kinds[kind].format.as_deref().map(Payload::new);
        let mut add = |sample: OwnedSample| {
            seen.push(Seen {
                stamp,
                what: What::Sample(sample.into()),
            })
        };

        let futex = self
            .call
            .as_ref()
            .filter(|call| call.number == libc::SYS_futex);
        if let Some((call, kind)) = futex.zip(plan.index_of(plan::FUTEX))
            && let Some(mut payload) = payload(kind)
        {
            payload.set_number("common_pid", self.task.tid.into());
            payload.set_number("__syscall_nr", call.number as u64);
            for (name, &value) in ["uaddr", "op", "val", "utime", "uaddr2", "val3"]
                .into_iter()
                .zip(&call.arguments)
            {
                payload.set_number(name, value);
            }
            add(OwnedSample {
                kind,
                period: 1,
                pc,
                payload: payload.bytes,
                ..OwnedSample::default()
            });
        }

        if let Some(kind) = plan
            .index_of(plan::SWITCH)
            .or(plan.index_of(plan::PLAIN_SWITCH))
        {
            let mut sample = OwnedSample {
                kind,
                period: 1,
                pc,
                ..OwnedSample::default()
            };
            if let Some(mut payload) = payload(kind) {
                payload.set_number("common_pid", self.task.tid.into());
                payload.set_number("prev_pid", self.task.tid.into());
                payload.set("prev_comm", self.status.name.as_bytes());
                payload.set_number("prev_state", if self.status.state == 'D' { 2 } else { 1 });
                sample.payload = payload.bytes;
            }
            match (self.registers, plan.kinds[kind].stacks) {
                (Some(registers), Stacks::FramePointers(depth))
                    if registers::has_frame_pointer(&registers) =>
                {
                    let memory = Memory::of(self.task);
                    sample.user = registers::follow_frames(&registers, depth.into(), |at, size| {
                        memory.read(at, size)
                    });
                }
                (Some(registers), _) => {
                    sample.registers = registers.to_vec();
                    sample.stack = self.stack;
                }
                (None, _) => {}
            }
            add(sample);
        }
        seen.push(Seen {
            stamp,
            what: What::Plain(Record::Switch(Switch::Blocked)),
        });
    }
}
