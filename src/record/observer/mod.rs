//! Stands between a sampler and the writer. It follows what each process has mapped, gives each
//! binary its build id, and turns stack copies into call chains.

mod binaries;
mod jit;
mod machine;
mod meanwhile;
mod sigbus;

use std::collections::{BTreeMap, BTreeSet};

use binaries::MappedBinaries;
pub use binaries::{open_mapped_files, path_of};
use jit::JitFiles;
use machine::{KERNEL_START, host, kernel_start};
use meanwhile::Meanwhile;

use super::Notify;
use super::linux::monitor::MonitorFeed;
use super::linux::procfs::TaskStat;
use super::linux::{procfs, registers, runtimes};
use super::records::{
    ContextSwitch, EventSpec, MmapRecord, REGISTER_MASK, RecordStamp, SampleRecord, SamplerRecord,
    StackCopy, StackFormat, TaskId,
};
use super::writer::{PerfDataWriter, RecordingLayout, RecordingOutput};
use crate::diagnostics::{Gap, ProcessName, Result};
use crate::input::shared::maps::MapsLine;
use crate::input::{UserState, WalkedStack};
use crate::model;
use crate::model::{
    AddressSpace, Attachment, AttachmentKind, CounterReading, CpuTime, RecordedSubject, Set,
};
use crate::snapshot::LoadedImage;
use crate::symbols::{running_kernel_build_id, running_kernel_symbols};
use crate::unwind::{continue_by_frame_pointers, walk_stack};

/// The most privileged processes that are listed. A service can start any number of them.
const MAX_PRIVILEGED: usize = 100;

/// Takes a sampler's records in time order, completes them, and passes them to the writer.
pub struct Observer<'a> {
    writer: PerfDataWriter<'a>,
    /// The stack format of each event, by its index.
    stacks: Vec<StackFormat>,
    /// The most frames to keep of a stack.
    depth: usize,
    processes: BTreeMap<u32, ObservedProcess>,
    binaries: MappedBinaries,
    /// Scratch space for unwinding, which is reused for each sample, as `chain` is.
    walk: WalkedStack,
    chain: Vec<u64>,
    /// The threads that are off the CPU.
    waiting: BTreeSet<TaskId>,
    /// Where the kernel's code starts, if this user may know.
    kernel_start: Option<u64>,
    /// The kernel addresses in samples, whose symbols go into the recording.
    kernel_addresses: Set<u64>,
    /// Processes that gained privileges at `exec`, so that the kernel stopped reporting on them.
    privileged: Vec<ProcessName>,
    has_jit_symbols: bool,
    /// Whether runtimes write their maps only because we asked them to, so that we clean up.
    removes_jit_maps: bool,
    /// Whether threads and mappings must be read from `/proc`, because no sampler reports them.
    reads_proc: bool,
    monitor: Option<MonitorFeed>,
    /// The program's CPU time by the first of the monitor's readings, and by the latest.
    counted: Option<(CpuTime, CpuTime)>,
    pub meanwhile: Meanwhile,
}

/// What the observer tracks of one live process.
#[derive(Default)]
struct ObservedProcess {
    /// Its executable mappings.
    space: AddressSpace,
    threads: BTreeSet<u32>,
    jit: Option<JitFiles>,
    /// The name of its new program, from its `exec` until it maps that.
    starting: Option<String>,
}

impl<'a> Observer<'a> {
    pub fn new(
        out: RecordingOutput<'a>,
        kinds: Vec<EventSpec>,
        has_switches: bool,
        depth: Option<u16>,
    ) -> Result<Self> {
        let stacks = kinds.iter().map(|kind| kind.stacks).collect();
        let includes_kernel = kinds.iter().any(|kind| kind.includes_kernel);
        let mut writer = PerfDataWriter::new(
            out,
            RecordingLayout {
                kinds,
                has_switches,
                host: host(),
            },
        )?;
        let kernel_start = includes_kernel.then(kernel_start).flatten();
        if let Some(start) = kernel_start {
            let build_id = running_kernel_build_id().unwrap_or_default();
            let path = &format!("[kernel.kallsyms]{KERNEL_START}");
            let kernel = MmapRecord {
                start,
                length: !start,
                offset: start,
                path,
                build_id: &build_id,
                ..MmapRecord::default()
            };
            writer.write(
                RecordStamp::new(TaskId::default(), 0),
                &SamplerRecord::MapKernel(kernel),
            )?;
        }
        Ok(Self {
            writer,
            stacks,
            depth: depth.map_or(usize::MAX, usize::from),
            processes: BTreeMap::new(),
            binaries: MappedBinaries::new(),
            walk: WalkedStack::default(),
            chain: Vec::new(),
            waiting: BTreeSet::new(),
            kernel_start,
            kernel_addresses: Set::default(),
            privileged: Vec::new(),
            has_jit_symbols: false,
            removes_jit_maps: false,
            reads_proc: false,
            monitor: None,
            counted: None,
            meanwhile: Meanwhile::new(),
        })
    }

    /// Stores what is being recorded, and from now on what a monitor finds out about it.
    pub fn begin(&mut self, subject: &RecordedSubject, time: u64, monitor: MonitorFeed) {
        self.describe(subject, time);
        self.monitor = Some(monitor);
    }

    /// Stores what is being recorded from `time` on.
    pub fn describe(&mut self, subject: &RecordedSubject, time: u64) {
        self.writer
            .attach(Attachment::json(AttachmentKind::Subject, time, subject));
    }

    /// Notes that the sampler has kept a thread from running for this many nanoseconds.
    pub fn note_stop(&self, task: TaskId, nanoseconds: u64) {
        self.monitor
            .iter()
            .for_each(|monitor| monitor.note_stop(task, nanoseconds));
    }

    fn take_findings(&mut self) {
        for found in self.monitor.iter().flat_map(MonitorFeed::take) {
            if let Some(CounterReading { total, .. }) = CounterReading::from_attachment(&found) {
                self.counted.get_or_insert((total, total)).1 = total;
            }
            self.writer.attach(found);
        }
    }

    /// The CPU time that the kernel has counted for the program while it was recorded.
    pub fn counted_cpu_time(&mut self) -> CpuTime {
        self.take_findings();
        self.counted
            .map_or(CpuTime::default(), |(first, latest)| latest.minus(first))
    }

    /// Takes the next record, in time order.
    pub fn take(&mut self, stamp: RecordStamp, record: &SamplerRecord<'_>) -> Result<()> {
        let TaskId { pid, tid } = stamp.task;
        match *record {
            SamplerRecord::Sample(ref sample) => return self.sample(stamp, sample),
            SamplerRecord::Map(ref mapping) => return self.map(stamp, mapping),
            SamplerRecord::Name { name, is_exec } => {
                let process = self.processes.entry(pid).or_default();
                if is_exec {
                    process.space = AddressSpace::default();
                    process.threads.clear();
                    process.starting = Some(name.to_owned());
                }
                process.threads.insert(tid);
            }
            SamplerRecord::Start { parent } => {
                if parent.pid != pid {
                    let space = self
                        .processes
                        .get(&parent.pid)
                        .map(|parent| parent.space.clone())
                        .unwrap_or_default();
                    self.forget_process(pid)?;
                    self.monitor.iter().for_each(|monitor| monitor.follow(pid));
                    self.processes.insert(
                        pid,
                        ObservedProcess {
                            space,
                            ..ObservedProcess::default()
                        },
                    );
                }
                self.processes.entry(pid).or_default().threads.insert(tid);
            }
            SamplerRecord::End { .. } => {
                self.waiting.remove(&stamp.task);
                if let Some(process) = self.processes.get_mut(&pid) {
                    // The kernel takes its events away from a process that gains rights, before
                    // that maps its program.
                    let privileged = process
                        .starting
                        .take()
                        .filter(|_| self.privileged.len() < MAX_PRIVILEGED)
                        .map(|name| ProcessName { pid, name });
                    self.privileged.extend(privileged);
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
            SamplerRecord::Switch(ContextSwitch::In) => drop(self.waiting.remove(&stamp.task)),
            SamplerRecord::Switch(_) => drop(self.waiting.insert(stamp.task)),
            _ => {}
        }
        self.writer.write(stamp, record)
    }

    /// Ends every wait at `time`. A reader could otherwise follow one only as far as the last
    /// event, and in a deadlock there are none.
    pub fn end_waits(&mut self, time: u64) -> Result<()> {
        for task in std::mem::take(&mut self.waiting) {
            self.writer.write(
                RecordStamp::new(task, time),
                &SamplerRecord::Switch(ContextSwitch::In),
            )?;
        }
        Ok(())
    }

    /// Marks the end of one pass of the sampler. See [`PerfDataWriter::end_round`].
    pub fn end_round(&mut self) -> Result<()> {
        self.take_findings();
        if !self.meanwhile.has_heap {
            self.catch_up(Vec::new);
        }
        self.writer.end_round()
    }

    /// See [`PerfDataWriter::note_steps`].
    pub fn note_steps(&mut self, bytes: usize) {
        self.writer.note_steps(bytes);
    }

    /// See [`PerfDataWriter::is_segment_full`].
    #[inline]
    pub fn is_segment_full(&self) -> bool {
        self.writer.is_segment_full()
    }

    /// See [`PerfDataWriter::end_segment`].
    pub fn end_segment(&mut self) -> Result<()> {
        self.writer.end_segment()
    }

    /// Stores that a part of the program is missing from the recording.
    pub fn add_gap(&mut self, gap: Gap) {
        self.writer.add_gap(gap);
    }

    /// From now on, a runtime's `perf-PID.map` is removed once it is in the recording.
    pub fn remove_jit_maps(&mut self) {
        self.removes_jit_maps = true;
    }

    /// Drops a process that has ended or been replaced, and stores its JIT symbols.
    pub fn forget_process(&mut self, pid: u32) -> Result<()> {
        if let Some(files) = self.processes.remove(&pid).and_then(|process| process.jit) {
            self.has_jit_symbols |= files.attach(pid, &mut self.writer, self.removes_jit_maps)?;
        }
        Ok(())
    }

    fn map(&mut self, stamp: RecordStamp, mapping: &MmapRecord<'_>) -> Result<()> {
        let process = self.processes.entry(stamp.task.pid).or_default();
        process.starting = None;
        if !mapping.is_code {
            return self.writer.write(stamp, &SamplerRecord::Map(*mapping));
        }
        if jit::is_dump(mapping.path) {
            process
                .jit
                .get_or_insert_default()
                .open_dump(stamp.task, mapping);
            return self.writer.write(stamp, &SamplerRecord::Map(*mapping));
        }
        let module = self.binaries.identify(stamp.task, mapping);
        // A runtime with our flags opens its map even if it never generates code.
        let has_our_flags = self.removes_jit_maps && runtimes::advice(mapping.path).is_some();
        if has_our_flags || (module == MappedBinaries::GENERATED && mapping.path != "[vsyscall]") {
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
            &SamplerRecord::Map(MmapRecord {
                build_id,
                ..*mapping
            }),
        )
    }

    /// Records the mappings in a process's `/proc` maps, apart from those in `known`, which is the
    /// text from the last call and is updated.
    pub fn read_maps(&mut self, stamp: RecordStamp, known: &mut String) -> Result<()> {
        let text = procfs::read(stamp.task, "maps").unwrap_or_default();
        let old: BTreeSet<_> = known.lines().collect();
        // perf finds unwinding tables through the mappings of a file's data.
        let wants_data = self
            .stacks
            .iter()
            .any(|stacks| matches!(stacks, StackFormat::Copied(_)));
        for line in text
            .lines()
            .filter(|line| !old.contains(line))
            .filter_map(MapsLine::parse)
        {
            if line.is_code() || (wants_data && line.path.starts_with('/')) {
                let mapping = MmapRecord {
                    start: line.start,
                    length: line.end - line.start,
                    offset: line.offset,
                    is_code: line.is_code(),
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

    /// The binaries of process `pid` that have code at any of `addresses`.
    pub fn images(&self, pid: u32, addresses: impl Iterator<Item = u64>) -> Vec<LoadedImage> {
        let space = self.processes.get(&pid).map(|process| &process.space);
        let images = addresses.filter_map(|address| self.binaries.image(space?.find(address)?));
        images.collect()
    }

    /// Unwinds `copy`, from a thread of process `pid`, with the mappings known so far. Nothing is
    /// recorded.
    pub fn unwind(&mut self, pid: u32, copy: StackCopy<'_>) -> Option<&WalkedStack> {
        walk_stack(
            &user_state(copy)?,
            &self.processes.get(&pid)?.space,
            |module| self.binaries.tables(module),
            &mut self.walk,
        );
        Some(&self.walk)
    }

    /// Unwinds a sample's stack copy if it has one, and writes the sample.
    fn sample(&mut self, stamp: RecordStamp, sample: &SampleRecord<'_>) -> Result<()> {
        self.kernel_addresses.extend(
            sample
                .kernel
                .iter()
                .chain([&sample.pc])
                .filter(|&address| address >> 63 == 1),
        );
        let Some(process) = self.processes.get(&stamp.task.pid) else {
            // A thread of ours was woken from outside the recording, and that program's stack is
            // none of our business.
            return self.writer.write(
                stamp,
                &SamplerRecord::Sample(SampleRecord {
                    user: &[],
                    copy: None,
                    ..*sample
                }),
            );
        };
        let space = &process.space;
        let tables_of = |module| self.binaries.tables(module);
        self.chain.clear();
        let mut is_truncated = sample.is_truncated;
        match sample.copy.map(|copy| user_state(copy).ok_or(copy)) {
            None => self.chain.extend(sample.user),
            Some(Ok(state)) => {
                walk_stack(&state, space, tables_of, &mut self.walk);
                continue_by_frame_pointers(&state, sample.user, space, tables_of, &mut self.walk);
                self.chain.extend(self.walk.addresses());
                is_truncated = !self.walk.end.is_whole();
            }
            Some(Err(copy)) => {
                self.chain = follow_frames_in(copy);
                is_truncated = true;
            }
        }
        self.binaries
            .mark_sampled(space, self.chain.iter().copied().chain([sample.pc]));
        // A copy that is stored as it is was walked only to learn which binaries the reader will
        // need.
        if matches!(self.stacks[sample.kind], StackFormat::Copied(_)) || sample.copy.is_none() {
            return self.writer.write(stamp, &SamplerRecord::Sample(*sample));
        }
        let user = &self.chain[..self.chain.len().min(self.depth)];
        is_truncated |= user.len() < self.chain.len();
        self.writer.write(
            stamp,
            &SamplerRecord::Sample(SampleRecord {
                user,
                is_truncated,
                copy: None,
                ..*sample
            }),
        )
    }

    /// From now on, [`note_stack`](Self::note_stack) looks up the threads and the code that it does
    /// not know.
    pub fn read_changes_from_proc(&mut self) {
        self.reads_proc = true;
    }

    /// Records the name of a thread that is not known yet, if no sampler reports those.
    pub fn note_thread(&mut self, stamp: RecordStamp) -> Result<()> {
        let TaskId { pid, tid } = stamp.task;
        let process = self.processes.get(&pid);
        if !self.reads_proc || process.is_some_and(|process| process.threads.contains(&tid)) {
            return Ok(());
        }
        let status = TaskStat::of(stamp.task).or_else(|| TaskStat::of(TaskId::main(pid)));
        self.take(
            stamp,
            &SamplerRecord::Name {
                name: &status.map(|status| status.name).unwrap_or_default(),
                is_exec: false,
            },
        )
    }

    /// Notes a stack that is stored outside any sample, as a heap call's is, so that its thread and
    /// binaries are recorded too.
    pub fn note_stack(&mut self, stamp: RecordStamp, frames: &[u64]) -> Result<()> {
        let pid = stamp.task.pid;
        self.note_thread(stamp)?;
        if self.reads_proc && !frames.iter().all(|&address| self.has_code_at(pid, address)) {
            let alive = if TaskStat::of(stamp.task).is_some() {
                stamp.task
            } else {
                TaskId::main(pid)
            };
            self.read_maps(
                RecordStamp {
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

    /// Whether some process generates code, whose symbols it may write only as it exits.
    pub fn awaits_jit_symbols(&self) -> bool {
        self.processes.values().any(|process| process.jit.is_some())
    }

    /// Stores the symbols of the sampled kernel addresses, since modules and BPF programs are
    /// elsewhere after the next boot.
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
            RecordStamp::new(TaskId::default(), 0),
            &SamplerRecord::KernelSymbols(symbols.as_bytes()),
        )
    }

    /// Completes the file, and then the cache. With `busiest`, only that many threads keep their
    /// samples.
    pub fn finish(
        mut self,
        busiest: Option<usize>,
        fills_cache: bool,
        notify: Notify<'_>,
    ) -> Result<()> {
        while let Some(&pid) = self.processes.keys().next() {
            self.forget_process(pid)?;
        }
        self.take_findings();
        self.keep_kernel_symbols()?;
        self.privileged_gap()
            .into_iter()
            .for_each(|gap| self.writer.add_gap(gap));
        self.writer.finish(busiest)?;
        drop(self.meanwhile);
        if !self.has_jit_symbols
            && let Some(advice) = self.binaries.sampled_paths().find_map(runtimes::advice)
        {
            notify(advice);
        }
        if fills_cache {
            self.binaries.store_in_cache(notify);
        }
        Ok(())
    }
}

/// The unwinder's view of `copy`, or `None` for code that we have no unwinder for.
fn user_state(copy: StackCopy<'_>) -> Option<UserState<'_>> {
    let cpu = registers::CPU.filter(|_| !registers::are_32_bit(copy.registers))?;
    UserState::from_perf(
        cpu,
        REGISTER_MASK,
        copy.registers.iter().copied(),
        copy.stack,
    )
}

/// Follows frame pointers within `copy`, for code that we have no unwinder for.
fn follow_frames_in(copy: StackCopy<'_>) -> Vec<u64> {
    let read = |address: u64, size: usize| {
        let start = usize::try_from(address.checked_sub(copy.registers[registers::SP])?).ok()?;
        Some(copy.stack.get(start..)?.get(..size)?.to_vec())
    };
    registers::follow_frame_pointers(copy.registers, usize::MAX, |address, size| {
        read(address, size).unwrap_or_default()
    })
}
