//! Stands between a sampler and the writer. It follows what each process has mapped, gives each binary its build id, and
//! turns stack copies into call chains.

mod binaries;
mod jit;
mod shrinking;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufRead;

use binaries::Binaries;
pub use binaries::files_behind;
use jit::JitFiles;

use super::Tell;
use super::linux::procfs::Status;
use super::linux::{clock, procfs, registers, runtimes};
use super::records::{
    EventKind, Host, Mapping, REGISTER_MASK, Record, Sample, StackCopy, Stacks, Stamp, Switch, Task,
};
use super::writer::{Contents, Writer};
use crate::diagnostics::{Gap, ProcessName, Result};
use crate::input::shared::maps::MapsLine;
use crate::input::{UserState, Walk, WalkEnd};
use crate::model;
use crate::model::{AddressSpace, Set};
use crate::symbols::{running_kernel_build_id, running_kernel_symbols};
use crate::unwind::{continue_by_frame_pointers, walk_stack};

/// The symbol by which readers tell where the kernel was.
const KERNEL_START: &str = "_stext";

pub struct Observer<'a> {
    writer: Writer<'a>,
    /// By kind of event.
    stacks: Vec<Stacks>,
    depth: usize,
    processes: BTreeMap<u32, Process>,
    binaries: Binaries,
    walk: Walk,
    chain: Vec<u64>,
    /// The threads that are off the CPU.
    waiting: BTreeSet<Task>,
    /// Where the kernel's code starts, if this user may know, and the addresses in it that samples have.
    kernel_start: Option<u64>,
    kernel_addresses: Set<u64>,
    /// Processes that the kernel stopped telling of at their `exec`.
    privileged: Vec<ProcessName>,
    has_jit_names: bool,
    /// Runtimes write their maps only because we asked them to.
    removes_jit_maps: bool,
    /// No sampler tells of threads and mappings.
    reads_proc: bool,
}

#[derive(Default)]
struct Process {
    /// Its code.
    space: AddressSpace,
    threads: BTreeSet<u32>,
    jit: Option<JitFiles>,
    /// The name of its new program, from its `exec` until it maps that.
    starting: Option<String>,
}

impl<'a> Observer<'a> {
    pub fn new(
        out: &'a File,
        kinds: Vec<EventKind>,
        has_switches: bool,
        depth: Option<u16>,
    ) -> Result<Self> {
        let stacks = kinds.iter().map(|kind| kind.stacks).collect();
        let sees_kernel = kinds.iter().any(|kind| kind.sees_kernel);
        let mut writer = Writer::new(
            out,
            Contents {
                kinds,
                has_switches,
                host: host(),
            },
        )?;
        let kernel_start = sees_kernel.then(kernel_start).flatten();
        if let Some(start) = kernel_start {
            let build_id = running_kernel_build_id().unwrap_or_default();
            let path = &format!("[kernel.kallsyms]{KERNEL_START}");
            let kernel = Mapping {
                start,
                length: !start,
                offset: start,
                path,
                build_id: &build_id,
                ..Mapping::default()
            };
            writer.write(Stamp::new(Task::default(), 0), &Record::MapKernel(kernel))?;
        }
        Ok(Self {
            writer,
            stacks,
            depth: depth.map_or(usize::MAX, usize::from),
            processes: BTreeMap::new(),
            binaries: Binaries::new(),
            walk: Walk::default(),
            chain: Vec::new(),
            waiting: BTreeSet::new(),
            kernel_start,
            kernel_addresses: Set::default(),
            privileged: Vec::new(),
            has_jit_names: false,
            removes_jit_maps: false,
            reads_proc: false,
        })
    }

    /// Takes the next record, in time order.
    pub fn take(&mut self, stamp: Stamp, record: &Record<'_>) -> Result<()> {
        let Task { pid, tid } = stamp.task;
        match *record {
            Record::Sample(ref sample) => return self.sample(stamp, sample),
            Record::Map(ref mapping) => return self.map(stamp, mapping),
            Record::Name { name, is_exec } => {
                let process = self.processes.entry(pid).or_default();
                if is_exec {
                    process.space = AddressSpace::default();
                    process.threads.clear();
                    process.starting = Some(name.to_owned());
                }
                process.threads.insert(tid);
            }
            Record::Start { parent } => {
                if parent.pid != pid {
                    let space = self
                        .processes
                        .get(&parent.pid)
                        .map(|parent| parent.space.clone())
                        .unwrap_or_default();
                    self.forget_process(pid)?;
                    self.processes.insert(
                        pid,
                        Process {
                            space,
                            ..Process::default()
                        },
                    );
                }
                self.processes.entry(pid).or_default().threads.insert(tid);
            }
            Record::End { .. } => {
                self.waiting.remove(&stamp.task);
                if let Some(process) = self.processes.get_mut(&pid) {
                    // The kernel takes its events away from a process that gains rights, before that maps its program.
                    self.privileged.extend(
                        process
                            .starting
                            .take()
                            .map(|name| ProcessName { pid, name }),
                    );
                    let was_known = process.threads.remove(&tid);
                    // A sampler may not know of every thread.
                    if was_known
                        && process.threads.is_empty()
                        && !procfs::has_other_threads(stamp.task)
                    {
                        self.forget_process(pid)?;
                    }
                }
            }
            Record::Switch(Switch::In) => drop(self.waiting.remove(&stamp.task)),
            Record::Switch(_) => drop(self.waiting.insert(stamp.task)),
            _ => {}
        }
        self.writer.write(stamp, record)
    }

    /// Ends every wait at `time`. A reader could otherwise follow one only as far as the last event, and in a deadlock
    /// there are none.
    pub fn end_waits(&mut self, time: u64) -> Result<()> {
        for task in std::mem::take(&mut self.waiting) {
            self.writer
                .write(Stamp::new(task, time), &Record::Switch(Switch::In))?;
        }
        Ok(())
    }

    pub fn end_round(&mut self) -> Result<()> {
        self.writer.end_round()
    }

    /// Stores that a part of the program is missing from the recording.
    pub fn add_gap(&mut self, gap: Gap) {
        self.writer.add_gap(gap);
    }

    /// From now on, a runtime's `perf-PID.map` is removed once it is in the recording.
    pub fn remove_jit_maps(&mut self) {
        self.removes_jit_maps = true;
    }

    pub fn forget_process(&mut self, pid: u32) -> Result<()> {
        if let Some(files) = self.processes.remove(&pid).and_then(|process| process.jit) {
            self.has_jit_names |= files.attach(pid, &mut self.writer, self.removes_jit_maps)?;
        }
        Ok(())
    }

    fn map(&mut self, stamp: Stamp, mapping: &Mapping<'_>) -> Result<()> {
        let process = self.processes.entry(stamp.task.pid).or_default();
        process.starting = None;
        if !mapping.is_code {
            return self.writer.write(stamp, &Record::Map(*mapping));
        }
        if jit::is_dump(mapping.path) {
            process
                .jit
                .get_or_insert_default()
                .open_dump(stamp.task, mapping);
            return self.writer.write(stamp, &Record::Map(*mapping));
        }
        let module = self.binaries.identify(stamp.task, mapping);
        // A runtime with our flags opens its map even if it never generates code.
        let has_our_flags = self.removes_jit_maps && runtimes::advice(mapping.path).is_some();
        if has_our_flags || (module == Binaries::GENERATED && mapping.path != "[vsyscall]") {
            process.jit.get_or_insert_default().expect_map(stamp.task);
        }
        let end = mapping.start.saturating_add(mapping.length);
        process.space.map(model::Mapping {
            start: mapping.start,
            end,
            offset: mapping.offset,
            module,
        });
        let build_id = if mapping.build_id.is_empty() {
            self.binaries.build_id(module)
        } else {
            mapping.build_id
        };
        self.writer.write(
            stamp,
            &Record::Map(Mapping {
                build_id,
                ..*mapping
            }),
        )
    }

    /// Takes what `/proc` says that a process has mapped, unless that is in `known`, the text from the last call.
    pub fn take_maps(&mut self, stamp: Stamp, known: &mut String) -> Result<()> {
        let text = procfs::read(stamp.task, "maps").unwrap_or_default();
        let old: BTreeSet<_> = known.lines().collect();
        // perf finds unwinding tables through the mappings of a file's data.
        let wants_data = self
            .stacks
            .iter()
            .any(|stacks| matches!(stacks, Stacks::Copied(_)));
        for line in text
            .lines()
            .filter(|line| !old.contains(line))
            .filter_map(MapsLine::parse)
        {
            if line.is_code || (wants_data && line.path.starts_with('/')) {
                let mapping = Mapping {
                    start: line.start,
                    length: line.end - line.start,
                    offset: line.offset,
                    is_code: line.is_code,
                    path: if line.path.is_empty() {
                        "//anon"
                    } else {
                        line.path
                    },
                    build_id: &[],
                    inode: line.inode,
                };
                self.map(stamp, &mapping)?;
            }
        }
        *known = text;
        Ok(())
    }

    pub fn has_code_at(&self, pid: u32, address: u64) -> bool {
        self.processes
            .get(&pid)
            .is_some_and(|process| process.space.find(address).is_some())
    }

    /// How a walk of `copy`, from a thread of process `pid`, would end as things stand.
    pub fn walk_end(&mut self, pid: u32, copy: StackCopy<'_>) -> Option<WalkEnd> {
        walk_stack(
            &user_state(copy)?,
            &self.processes.get(&pid)?.space,
            |module| self.binaries.tables(module),
            &mut self.walk,
        );
        Some(self.walk.end)
    }

    fn sample(&mut self, stamp: Stamp, sample: &Sample<'_>) -> Result<()> {
        self.kernel_addresses.extend(
            sample
                .kernel
                .iter()
                .chain([&sample.pc])
                .filter(|&address| address >> 63 == 1),
        );
        let Some(process) = self.processes.get(&stamp.task.pid) else {
            // A thread of ours was woken from outside the recording, and that program's stack is none of our business.
            return self.writer.write(
                stamp,
                &Record::Sample(Sample {
                    user: &[],
                    copy: None,
                    ..*sample
                }),
            );
        };
        let space = &process.space;
        let tables_of = |module| self.binaries.tables(module);
        self.chain.clear();
        let mut is_cut = sample.is_cut;
        match sample.copy.map(|copy| user_state(copy).ok_or(copy)) {
            None => self.chain.extend(sample.user),
            Some(Ok(state)) => {
                walk_stack(&state, space, tables_of, &mut self.walk);
                continue_by_frame_pointers(&state, sample.user, space, tables_of, &mut self.walk);
                self.chain.extend(self.walk.addresses());
                is_cut = !self.walk.end.is_whole();
            }
            Some(Err(copy)) => {
                self.chain = follow_frames_in(copy);
                is_cut = true;
            }
        }
        self.binaries
            .mark_sampled(space, self.chain.iter().copied().chain([sample.pc]));
        // A copy that is stored as it is was walked only to learn which binaries the reader will need.
        if matches!(self.stacks[sample.kind], Stacks::Copied(_)) || sample.copy.is_none() {
            return self.writer.write(stamp, &Record::Sample(*sample));
        }
        let user = &self.chain[..self.chain.len().min(self.depth)];
        is_cut |= user.len() < self.chain.len();
        self.writer.write(
            stamp,
            &Record::Sample(Sample {
                user,
                is_cut,
                copy: None,
                ..*sample
            }),
        )
    }

    /// From now on, [`see_stack`](Self::see_stack) looks up the threads and the code that it does not know.
    pub fn read_changes_from_proc(&mut self) {
        self.reads_proc = true;
    }

    /// Takes note of a stack that goes into the recording in some other way than as a sample's.
    pub fn see_stack(&mut self, stamp: Stamp, frames: &[u64]) -> Result<()> {
        let Task { pid, tid } = stamp.task;
        if self.reads_proc
            && !self
                .processes
                .get(&pid)
                .is_some_and(|process| process.threads.contains(&tid))
        {
            let status = Status::of(stamp.task).or_else(|| Status::of(Task::main(pid)));
            self.take(
                stamp,
                &Record::Name {
                    name: &status.map(|status| status.name).unwrap_or_default(),
                    is_exec: false,
                },
            )?;
        }
        if self.reads_proc && !frames.iter().all(|&address| self.has_code_at(pid, address)) {
            let alive = if Status::of(stamp.task).is_some() {
                stamp.task
            } else {
                Task::main(pid)
            };
            self.take_maps(
                Stamp {
                    task: alive,
                    ..stamp
                },
                &mut String::new(),
            )?;
        }
        if let Some(process) = self.processes.get(&pid) {
            self.binaries
                .mark_sampled(&process.space, frames.iter().copied());
        }
        Ok(())
    }

    /// Whether some process generates code, which it may name only as it exits.
    pub fn awaits_names(&self) -> bool {
        self.processes.values().any(|process| process.jit.is_some())
    }

    /// The names go into the recording, since modules and BPF programs are elsewhere after the next boot.
    fn keep_kernel_symbols(&mut self) -> Result<()> {
        let Some(start) = self
            .kernel_start
            .filter(|_| !self.kernel_addresses.is_empty())
        else {
            return Ok(());
        };
        // Readers look a return address up by the byte before it.
        let addresses: Vec<_> = self
            .kernel_addresses
            .iter()
            .flat_map(|&address| [address, address - 1])
            .collect();
        let Some(symbols) = running_kernel_symbols(&(KERNEL_START.to_owned(), start), &addresses)
        else {
            return Ok(());
        };
        self.writer.write(
            Stamp::new(Task::default(), 0),
            &Record::KernelSymbols(symbols.as_bytes()),
        )
    }

    /// Completes the file, and then the cache. With `busiest`, only that many threads keep their samples.
    pub fn finish(
        mut self,
        busiest: Option<usize>,
        fills_cache: bool,
        tell: Tell<'_>,
    ) -> Result<()> {
        while let Some(&pid) = self.processes.keys().next() {
            self.forget_process(pid)?;
        }
        self.keep_kernel_symbols()?;
        if !self.privileged.is_empty() {
            let cause = "the kernel lets nobody follow a setuid, setgid or unreadable program from its start; run the \
                         command as that program's owner";
            self.writer.add_gap(Gap::ProcessesNotRecorded {
                processes: self.privileged,
                cause: cause.to_owned(),
            });
        }
        self.writer.finish(busiest)?;
        if !self.has_jit_names
            && let Some(advice) = self.binaries.sampled_paths().find_map(runtimes::advice)
        {
            tell(advice);
        }
        if fills_cache {
            self.binaries.keep(tell);
        }
        Ok(())
    }
}

/// `None` for code that we have no unwinder for.
fn user_state(copy: StackCopy<'_>) -> Option<UserState<'_>> {
    let cpu = registers::CPU.filter(|_| !registers::are_32_bit(copy.registers))?;
    UserState::from_perf(
        cpu,
        REGISTER_MASK,
        copy.registers.iter().copied(),
        copy.stack,
    )
}

/// For code that we have no unwinder for.
fn follow_frames_in(copy: StackCopy<'_>) -> Vec<u64> {
    let read = |address: u64, size: usize| {
        let start = usize::try_from(address.checked_sub(copy.registers[registers::SP])?).ok()?;
        Some(copy.stack.get(start..)?.get(..size)?.to_vec())
    };
    registers::follow_frames(copy.registers, usize::MAX, |address, size| {
        read(address, size).unwrap_or_default()
    })
}

/// Where the kernel's code starts, if this user may know.
fn kernel_start() -> Option<u64> {
    let mut lines = std::io::BufReader::new(File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(std::io::Result::ok);
    let line = lines.find(|line| line.split(' ').nth(2) == Some(KERNEL_START))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

fn host() -> Host {
    Host {
        release: procfs::kernel_setting("osrelease").unwrap_or_default(),
        clock: Some(clock::moment()),
        command: std::env::args_os()
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
    }
}
