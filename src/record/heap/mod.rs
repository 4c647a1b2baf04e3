//! Records a program's calls to its allocator, for `--heap`.
//!
//! The library in `preload/` runs inside each recorded process. Where it cannot be preloaded, or
//! would miss an allocator, `hooked` has `inject` patch the process. The library writes the calls
//! to a ring buffer that all processes share. [`protocol`] explains that ring. A [`HeapCollector`]
//! reads it, and merges the calls with the kernel's records in time order:
//!
//! 1. `ring_reader` yields the entries, and `tsc_clock` gives them times.
//! 2. `new_writer` and `programs` work out which process wrote each. Without perf events, `polling`
//!    does that from `/proc`.
//! 3. `process` reassembles stacks, and `live_allocations` matches frees with their blocks.
//! 4. `packets` encodes the result, and `output` stores it as the payloads of samples.
//!    Under `--keep`, `segments` says when those start afresh.
//! 5. As a process ends, `scan` finds which of its blocks are lost. `forks` knows those that it has
//!    inherited, and `older_blocks` finds those from before the recording. `interim` scans a
//!    process that then runs on.
//! 6. `resident` sets each process's resident memory against its blocks.
//!
//! A heap profile that silently misses a part of the program misleads. So `programs` reports each
//! program that ran without the library, and `resident` finds allocators that no hook sees.

mod executable;
mod forks;
mod gaps;
mod heartbeat;
mod hooked;
mod inject;
mod interim;
mod library;
mod live_allocations;
mod new_writer;
mod older_blocks;
mod output;
pub(crate) mod packets;
mod polling;
mod process;
mod programs;
#[allow(dead_code, reason = "part of it is the library's")]
mod protocol;
mod resident;
mod ring_reader;
mod scan;
mod segments;
mod shared_ring;
mod tsc_clock;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forks::EndedAncestors;
use hooked::{Arrival, LibraryRoute};
use inject::Injector;
pub use interim::SnapshotRequests;
use library::PreloadLibrary;
pub use output::{PacketOutput, heap_event};
use packets::PacketEncoder;
pub use polling::record_by_polling;
use process::{InheritedState, PidAnchor, RecordedProcess};
use programs::{ProgramTracker, obstacle_of};
use protocol::kind;
use resident::ResidentWatch;
use resident::unexplained::{RecordedMemory, UnexplainedBytes};
use ring_reader::{RingEntry, RingReader};
use shared_ring::SharedRing;
use tsc_clock::TscClock;

use super::linux::registers;
use super::linux::target::TargetSpec;
use super::observer::Observer;
use super::records::{EventSpec, RecordStamp, ResidentSize, SamplerRecord, TaskId};
use super::snapshot::ScanProgress;
use crate::diagnostics::{Error, Result, ScanObstacle};
use crate::input::c_string;
use crate::input::formats::perf::heap_calls::EVENT;
use crate::model::{Map, SECOND};

/// Reads the ring and passes its calls on to an [`Observer`], in time order with the kernel's
/// records.
pub struct HeapCollector {
    ring: SharedRing,
    reader: RingReader,
    clock: TscClock,
    injector: Injector,
    route: LibraryRoute,
    /// The processes that have been injected with the library, and are not tracked yet.
    arrivals: VecDeque<Arrival>,
    /// The processes that have been tracked since then.
    hooked_pids: BTreeSet<u32>,
    /// The longest that any of them was stopped for its scan.
    longest_scan: Option<Duration>,
    /// The mean number of bytes between samples, or 0 if every call is recorded.
    interval: u64,
    /// Whether there are no perf events, so that all we know of processes comes from the ring and
    /// from `/proc`.
    polls_procfs: bool,
    /// The index of the page-fault event that says where memory was touched, if there is one.
    fault_event: Option<usize>,
    out: PacketOutput,
    programs: ProgramTracker,
    /// The processes that have written to the ring, by writer number.
    processes: Map<u32, Box<RecordedProcess>>,
    /// The writer number of each of those processes, by pid.
    writer_numbers: Map<u32, u32>,
    /// By writer number, what writers that have ended pass on to their forks. It must outlive them,
    /// since a daemon may first write after its parent has gone.
    ended_writers: BTreeMap<u32, InheritedState>,
    /// The last process that was found to be in a pid namespace other than ours.
    latest_in_namespace: Option<PidAnchor>,
    /// By program name, the largest unexplained memory in any of its processes.
    unexplained: BTreeMap<String, UnexplainedBytes>,
    /// How many calls came from a writer whose process could not be identified.
    unattributed_calls: u64,
    /// Where scans say how far they have got, or `None` if processes are not to be scanned.
    scan_progress: Option<Arc<ScanProgress>>,
    /// When to scan processes that then run on, if that may be asked for.
    pub snapshot_requests: Option<Arc<SnapshotRequests>>,
    ended_ancestors: EndedAncestors,
    resident: ResidentWatch,
    /// When the command exited, until that has been stored.
    root_ended_at: Option<u64>,
    /// The names of the programs that ended with live blocks and without a scan, by cause.
    unscanned: BTreeMap<ScanObstacle, BTreeSet<String>>,
    /// How many stacks and sites were left when the unused ones were last forgotten.
    kept_definitions: usize,
}

/// Why a process's allocations stop being tracked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CloseReason {
    /// It called `exec`. Its blocks vanish with the old program, and are not leaks.
    Exec,
    Exit,
    /// The recording ends while the process runs on.
    EndOfRecording,
}

/// Whether the mapping of the file at `path` is the ring or the preloaded library.
pub fn is_recorders_file(path: &str) -> bool {
    library::is_library(path) || path.contains(shared_ring::FOLDER_PREFIX)
}

impl HeapCollector {
    /// Creates the ring, and makes a command preload the library. `kinds` are the recording's
    /// events. `interval` is the mean number of bytes between samples, or 0 to record every call.
    /// With `scan_progress`, each process is scanned for pointers as it ends.
    pub fn new(
        subject: &mut TargetSpec,
        kinds: &[EventSpec],
        interval: u64,
        polls_procfs: bool,
        scan_progress: Option<Arc<ScanProgress>>,
    ) -> Result<Self> {
        let mut injector = Injector::new(PreloadLibrary::install()?)
            .map_err(|error| Error::system("open the library of --heap", error))?;
        let route = match subject {
            TargetSpec::Command(launch) => match launch.program() {
                Some(path) => hooked::route_for_command(&path)?,
                None => LibraryRoute::Preload,
            },
            TargetSpec::Processes(pids) => {
                for &pid in &*pids {
                    let prepared = injector.prepare(pid);
                    prepared.map_err(|refusal| hooked::refuse_process(pid, &refusal))?;
                }
                LibraryRoute::Attach(pids.clone())
            }
        };
        let is_attached = matches!(route, LibraryRoute::Attach(_));
        // A record of every call is worth a long wait, but not to a server that is in use. Sampling
        // is left on in production.
        let stall_timeout = match (interval, is_attached) {
            (0, false) => Duration::from_secs(10),
            (0, true) => Duration::from_millis(500),
            (1.., _) => Duration::from_millis(50),
        };
        let mut ring = SharedRing::new(stall_timeout).map_err(|error| {
            Error::system(
                "make the shared memory for --heap in /dev/shm or TMPDIR",
                error,
            )
        })?;
        ring.interval.store(interval, Relaxed);
        ring.is_recording.store((!is_attached).into(), Relaxed);
        ring.polls_procfs.store(polls_procfs.into(), Relaxed);
        let scans = scan_progress.is_some();
        ring.scans.store(scans.into(), Relaxed);
        // Only a terminal sends Ctrl-C to the program before we can.
        let delays_interrupts = scans && std::fs::File::open("/dev/tty").is_ok();
        ring.delays_interrupts
            .store(delays_interrupts.into(), Relaxed);
        match subject {
            TargetSpec::Command(launch) => injector.library.preload(launch, ring.setup.clone()),
            TargetSpec::Processes(_) => ring.unlink(),
        }
        let mut programs = ProgramTracker::default();
        programs.is_attached = is_attached;
        let kind = kinds
            .iter()
            .position(|kind| kind.name == EVENT)
            .unwrap_or(0);
        Ok(Self {
            ring,
            reader: RingReader::default(),
            clock: TscClock::new(),
            injector,
            route,
            arrivals: VecDeque::new(),
            hooked_pids: BTreeSet::new(),
            longest_scan: None,
            interval,
            polls_procfs,
            fault_event: kinds.iter().position(|kind| kind.has_address),
            out: PacketOutput {
                packets: PacketEncoder::of_log(interval),
                kind,
                root: 0,
            },
            programs,
            processes: Map::default(),
            writer_numbers: Map::default(),
            ended_writers: BTreeMap::new(),
            latest_in_namespace: None,
            unexplained: BTreeMap::new(),
            unattributed_calls: 0,
            scan_progress,
            snapshot_requests: None,
            ended_ancestors: EndedAncestors::default(),
            resident: ResidentWatch::default(),
            root_ended_at: None,
            unscanned: BTreeMap::new(),
            kept_definitions: 0,
        })
    }

    /// Whether every call is recorded, so that the ring can fill within milliseconds.
    pub fn needs_frequent_reads(&self) -> bool {
        self.interval == 0
    }

    /// Starts a pass over the ring, which covers all that has been written by now. Returns
    /// whether the ring fills so fast that passes should come more often than usual.
    pub fn begin_round(&mut self) -> bool {
        let written = self.reader.refresh(&self.ring);
        self.ring.cycles.0.store(self.clock.refresh(), Relaxed);
        written > protocol::SLOTS / 8
    }

    /// Passes on the calls that were made by `time`, and frees their slots in the ring.
    pub fn end_round(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        /// How long a packet may gather calls. Each costs a sample's header, which would otherwise
        /// be most of the file.
        const MAX_PACKET_NS: u64 = SECOND / 20;
        self.catch_up(observer, time)?;
        self.reader.publish_tail(&self.ring);
        // What is learnt from `/proc` is dated back to the start of a packet, so that must be brief.
        let oldest = time.saturating_sub(MAX_PACKET_NS);
        if self.polls_procfs || !self.out.packets.began_after(oldest) {
            self.out.cut(observer, time)?;
        }
        observer.catch_up(|| self.gaps_so_far(time));
        // The command's heap is the one at the end of the recording, unless that goes on without
        // it.
        if self
            .root_ended_at
            .take_if(|ended| time > *ended + SECOND / 10 && !self.processes.is_empty())
            .is_some()
        {
            let task = TaskId::main(self.out.root);
            self.out.enter(observer, task, time)?.end_process();
        }
        self.take_due_snapshots(observer, time)?;
        self.look_at_sizes(observer, time)
    }

    /// Passes on the calls that came before a kernel record, and then the record itself. Page
    /// faults in the ring are dropped, since they are our doing.
    pub fn take(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: RecordStamp,
        record: &SamplerRecord<'_>,
    ) -> Result<()> {
        self.catch_up(observer, stamp.time)?;
        // Readers put records in order among the packets, but keep sizes apart.
        if self.polls_procfs || !matches!(record, SamplerRecord::Resident(_)) {
            self.out.cut(observer, stamp.time)?;
        }
        let pid = stamp.task.pid;
        let process = self
            .writer_numbers
            .get(&pid)
            .and_then(|number| self.processes.get_mut(number));
        match (*record, process) {
            (SamplerRecord::Sample(sample), Some(process))
                if Some(sample.kind) == self.fault_event =>
            {
                if process.is_in_ring(sample.address) {
                    return Ok(());
                }
                if !process.allocations.touch(sample.address, sample.period) {
                    let sp = sample.copy.map(|copy| copy.registers[registers::SP]);
                    process
                        .inherited
                        .footprint
                        .touch(sample.address, sample.period, sp);
                }
            }
            (SamplerRecord::Resident(size), _) => return self.take_size(observer, stamp, size),
            (SamplerRecord::Start { parent }, _) => self.programs.start_thread(stamp.task, parent),
            (SamplerRecord::Map(mapping), _) => self.programs.map(stamp.task, &mapping),
            (
                SamplerRecord::Name {
                    name,
                    is_exec: true,
                },
                _,
            ) => {
                let ordinal = self.programs.ordinal(pid);
                self.close(observer, stamp, CloseReason::Exec)?;
                self.programs.exec(pid, name, stamp.time, ordinal);
            }
            (SamplerRecord::End { .. }, process) => {
                if let Some(process) = process {
                    process.threads.remove(&stamp.task.tid);
                }
                if self.programs.end_thread(stamp.task) {
                    self.close(observer, stamp, CloseReason::Exit)?;
                }
            }
            _ => {}
        }
        observer.take(stamp, record)
    }

    /// Passes on the calls that were made by `time`, and any account that has waited for them.
    fn catch_up(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        if !self.arrivals.is_empty() {
            self.out.flush(observer)?;
            self.admit_arrivals(observer, time, None)?;
        }
        if let Some(awaited) = self.resident.awaited_time().filter(|&at| at <= time) {
            self.read_calls(observer, awaited)?;
            self.out.cut(observer, awaited)?;
            self.finish_account(observer)?;
        }
        self.read_calls(observer, time)
    }

    fn read_calls(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        /// Calls within this many cycles share one time. It is a few microseconds, which is below
        /// the recording's resolution.
        const MAX_RUN_CYCLES: u64 = 8192;
        let later = self.clock.after(time);
        while let Some(first) = self
            .reader
            .peek(&self.ring)
            .filter(|entry| !later.contains(&entry.cycles))
        {
            self.end_full_segment(observer)?;
            let number = first.writer.number();
            let run_time = self.clock.time(first.cycles).min(time);
            if !self.processes.contains_key(&number) {
                self.register_writer(observer, &first, run_time)?;
            }
            let Some(process) = self
                .processes
                .get_mut(&number)
                .filter(|process| first.tag.kind < kind::START && !process.is_log_ended)
            else {
                match first.tag.kind {
                    kind::ENDING => self.take_ending(observer, &first, run_time)?,
                    kind::READY_FOR_HOOKS => self.hook_executable(first.writer),
                    _ => self.take_note(&first),
                }
                self.reader.advance(&self.ring);
                continue;
            };
            process.allocations.advance_to(run_time);
            let namespace_tid = first.tag.tid;
            let task = process.task(namespace_tid, &self.programs, self.polls_procfs);
            // A thread usually makes many calls in a row, so the process, thread and time are
            // looked up once for the whole run.
            let run_cycles = later
                .start
                .wrapping_sub(first.cycles)
                .clamp(1, MAX_RUN_CYCLES);
            let ring = &*self.ring;
            let packets = self.out.enter(observer, task, run_time)?;
            while let Some(entry) = self.reader.peek(ring)
                && entry.writer == first.writer
                && entry.tag.tid == namespace_tid
                && entry.tag.kind < kind::START
                && entry.cycles.wrapping_sub(first.cycles) < run_cycles
            {
                process.read(ring, &entry, task, packets, observer)?;
                self.reader.advance(ring);
                if packets.is_full() {
                    break;
                }
            }
        }
        self.end_full_segment(observer)
    }

    /// Handles an entry that is a note and not a call, or whose process is not known or has ended
    /// its log.
    fn take_note(&mut self, entry: &RingEntry) {
        let [code, first, second, _] = entry.words;
        let name = || c_string([first, second].map(u64::to_ne_bytes).as_flattened()).into_owned();
        match entry.tag.kind {
            kind::OBSTACLE => {
                let program = self
                    .processes
                    .get(&entry.writer.number())
                    .and_then(|one| self.programs.get(one.pid));
                let name = program.map_or("a program".to_owned(), |program| program.name.clone());
                self.programs.note_unrecorded(name, obstacle_of(code));
            }
            kind::LEFT_OUT => self.programs.note_left_out(name(), obstacle_of(code)),
            kind::EXPECTED | kind::ARRIVED => self
                .programs
                .note_expected(name(), entry.tag.kind == kind::ARRIVED),
            kind::ISOLATED_PLUGIN => {
                self.processes
                    .get(&entry.writer.number())
                    .into_iter()
                    .for_each(|one| self.programs.note_isolated_plugin(one.pid));
            }
            kind::START | kind::STACK | kind::FRAMES => {}
            kind => match self.processes.get_mut(&entry.writer.number()) {
                Some(process) => process.take_scan_note(entry),
                None => self.unattributed_calls += u64::from(kind < kind::START),
            },
        }
    }

    /// Stops tracking the program that a process ran until the time of `stamp`, and checks it for
    /// unexplained memory.
    fn close(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: RecordStamp,
        reason: CloseReason,
    ) -> Result<()> {
        /// A fork that has not written by the time that this many later writers have ended is
        /// matched by its pid alone.
        const MAX_ENDED_WRITERS: usize = 1 << 16;
        let pid = stamp.task.pid;
        let process = self
            .writer_numbers
            .remove(&pid)
            .and_then(|number| self.processes.remove(&number));
        let program = self.programs.end(
            pid,
            process
                .as_ref()
                .is_some_and(|process| process.allocations.has_seen_malloc()),
        );
        self.settle_forks(process.as_deref());
        let Some(mut process) = process else {
            return Ok(());
        };
        self.ended_writers
            .insert(process.writer.number(), process.state_for_child());
        if self.ended_writers.len() > MAX_ENDED_WRITERS {
            self.ended_writers.pop_first();
        }
        self.close_snapshots(observer, &mut process, stamp, reason)?;
        if let Some(program) = program.filter(|_| reason != CloseReason::Exec) {
            let had_blocks = process.is_log_ended || process.allocations.has_blocks();
            if let Some(cause) = process
                .unscanned
                .filter(|_| had_blocks && self.scan_progress.is_some())
            {
                // Only the preloaded library announces an `exec`, and polling misses a brief one.
                let may_miss_exec = self.polls_procfs && process.inherited.was_attached;
                let cause = match cause {
                    ScanObstacle::Killed if may_miss_exec => ScanObstacle::ExecOrKilled,
                    cause => cause,
                };
                self.unscanned
                    .entry(cause)
                    .or_default()
                    .insert(program.name.clone());
            }
            let (mapped, touched) = process.allocations.private_mappings();
            let explanation = RecordedMemory {
                heap_bound: process.allocations.heap_bound(),
                mapped,
                mapped_and_touched: self.fault_event.map(|_| touched),
                max_threads: program.max_threads.max(process.threads.len() as u32),
                interval: self.interval,
            };
            if let Some(found) = process.inherited.footprint.unexplained(&explanation) {
                let most = self.unexplained.entry(program.name).or_insert(found);
                *most = found.max(*most);
            }
        }
        if process.allocations.is_sampled() {
            process
                .allocations
                .live_addresses()
                .for_each(|address| process.release_sampled(&self.ring, address));
        }
        if process.pacer.has_account() && reason != CloseReason::EndOfRecording {
            self.end_account(observer, stamp)?;
        }
        let task = TaskId::main(pid);
        match reason {
            CloseReason::Exec => {
                process.allocations.advance_to(stamp.time);
                for origin in process.allocations.take_origins() {
                    let packets = self.out.enter(observer, task, stamp.time)?;
                    process.allocations.log_free(origin, packets);
                }
            }
            CloseReason::Exit => {
                self.take_size(observer, stamp, ResidentSize::default())?;
                match pid == self.out.root {
                    true => self.root_ended_at = Some(stamp.time),
                    false => self.out.enter(observer, task, stamp.time)?.end_process(),
                }
            }
            CloseReason::EndOfRecording => {}
        }
        self.out.flush(observer)
    }

    /// Scans and closes the processes that are still running, and stores a gap for all that was not
    /// recorded.
    pub fn finish(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        self.out.flush(observer)?;
        if matches!(self.route, LibraryRoute::Attach(_)) {
            // Only a scan needs the calls that are made from now on.
            let scans = self.scan_progress.is_some();
            self.ring.is_recording.store(scans.into(), Relaxed);
            // A fork that has lost its parent has hooks too.
            self.hooked_pids.extend(self.programs.pids());
        }
        let running = BTreeMap::from_iter(self.writer_numbers.clone());
        for &number in running.values() {
            self.ring.set_long_pause(true);
            self.processes
                .entry(number)
                .and_modify(|process| process.measure_resident());
            self.scan(observer, number, None, time)?;
        }
        for pid in running.into_keys() {
            self.close(
                observer,
                RecordStamp::new(TaskId::main(pid), time),
                CloseReason::EndOfRecording,
            )?;
        }
        let programs = std::mem::take(&mut self.programs);
        self.gaps(programs, time)
            .into_iter()
            .for_each(|gap| observer.add_gap(gap));
        Ok(())
    }
}
