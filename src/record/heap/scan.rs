//! Takes a [snapshot](crate::snapshot) of a recorded process, as that or the recording
//! ends, and stores what it shows.
//!
//! A snapshot needs the live blocks as they are at the moment when the threads stand still. The
//! process's last calls are then still in the ring, behind those of other processes, so they are
//! read ahead of their turn. Its log ends there, unless the scan is an [interim](super::interim)
//! one.

use std::sync::atomic::Ordering::Relaxed;

use super::HeapCollector;
use super::forks::EndedAncestors;
use super::new_writer::WriterProbe;
use super::process::RecordedProcess;
use super::protocol::kind;
use super::ring_reader::RingEntry;
use crate::diagnostics::{Error, Result, ScanObstacle};
use crate::model::SiteId;
use crate::record::linux::procfs;
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, TaskId};
use crate::record::snapshot::{self, ProcessReader, ProcessState, ThreadState};
use crate::snapshot::{Activity, Block, BlockOrigin, ProcessLayout, Snapshot};

/// With less anonymous memory than this, a scan takes no more than a few milliseconds.
const MAX_BRIEF_BYTES: u64 = 4 << 20;

/// Whether a process's log ends with a scan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScanKind {
    Last,
    Interim,
}

/// Why a process gave no snapshot.
pub(super) enum ScanFailure {
    Obstacle(ScanObstacle),
    /// A failure that ends the whole recording.
    Other(Error),
}

impl From<ScanObstacle> for ScanFailure {
    fn from(obstacle: ScanObstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

impl From<Error> for ScanFailure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl HeapCollector {
    /// Handles the `ENDING` entry of a process, which waits for an answer.
    pub(super) fn take_ending(
        &mut self,
        observer: &mut Observer<'_>,
        entry: &RingEntry,
        time: u64,
    ) -> Result<()> {
        let number = entry.writer.number();
        let pid = self.processes.get(&number).map(|process| process.pid);
        let is_skipped = pid.is_some_and(|pid| self.is_attached_descendant(pid));
        if let Some(process) = self.processes.get_mut(&number) {
            if is_skipped {
                process.unscanned = Some(ScanObstacle::OthersWouldWait);
                self.answer(Some(entry));
                return Ok(());
            }
            process.measure_resident();
            // A child of `vfork` ends in its parent's memory, and so under its parent's name.
            let thread = process.task(entry.tag.tid, &self.programs, self.polls_procfs);
            let shares_memory = |child| {
                WriterProbe::in_process(child, process.inherited.writer_address, entry.writer)
                    == WriterProbe::ThisWriter
            };
            if !procfs::children(process.pid, &[thread])
                .into_iter()
                .any(shares_memory)
            {
                return self.scan(observer, number, Some(entry), time);
            }
        }
        self.answer(Some(entry));
        Ok(())
    }

    /// Keeps what the remaining forks need of a process that has `ended` or called `exec`. If there
    /// are none, nothing need be kept of any process.
    pub(super) fn settle_forks(&mut self, ended: Option<&RecordedProcess>) {
        // Without the kernel's records, there may be a fork that has not been found yet.
        if self.polls_procfs || self.programs.has_forks() {
            ended.inspect(|process| process.pass_on_blocks(&mut self.ended_ancestors));
            return;
        }
        self.ended_ancestors = EndedAncestors::default();
        for process in self.processes.values_mut() {
            process.allocations.forks.clear();
        }
    }

    /// Lets the thread go on that sent `ending`.
    pub(super) fn answer(&self, ending: Option<&RingEntry>) {
        if let Some(entry) = ending {
            self.ring.answer(entry.writer).fetch_add(1, Relaxed);
        }
    }

    /// Takes the last account of the process with this writer number, and scans it if that is
    /// wanted. Answers its `ending` entry if it sent one.
    pub(super) fn scan(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        ending: Option<&RingEntry>,
        time: u64,
    ) -> Result<()> {
        if self.processes[&number].is_log_ended {
            self.answer(ending);
            return Ok(());
        }
        let Some(progress) = self.scan_progress.clone() else {
            let outcome = self.final_account(observer, number, time);
            self.answer(ending);
            return outcome;
        };
        self.ring.set_long_pause(true);
        let mut ending = ending;
        let stored = if self.processes[&number].inherited.was_attached {
            self.scan_with_older_blocks(observer, number, ScanKind::Last, &mut ending, time)
        } else {
            let snapshot = self.stop_and_capture(observer, number, &mut ending, time);
            self.answer(ending.take());
            snapshot.and_then(|snapshot| {
                Ok(self.store(observer, number, ScanKind::Last, snapshot, time)?)
            })
        };
        self.answer(ending);
        let (unscanned, outcome) = match stored {
            Ok(()) => (None, Ok(())),
            Err(ScanFailure::Obstacle(obstacle)) => (Some(obstacle), Ok(())),
            Err(ScanFailure::Other(error)) => (None, Err(error)),
        };
        self.processes
            .entry(number)
            .and_modify(|process| process.unscanned = unscanned);
        self.ring.set_long_pause(false);
        progress.end();
        outcome
    }

    /// If other threads have to be stopped, this answers `ending` and takes it. They must not get a
    /// head start on the thread that exits, since its destructors have run.
    fn stop_and_capture(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        ending: &mut Option<&RingEntry>,
        time: u64,
    ) -> Result<Snapshot, ScanFailure> {
        let process = &self.processes[&number];
        let (pid, resize_states) = (process.pid, process.inherited.resize_states);
        let mut memory = open_memory(pid)?;
        self.check_writer(number, &memory)?;
        let ending_thread =
            ending.map(|entry| ending_thread(&memory, entry).ok_or(ScanObstacle::Killed));
        let ending_thread = ending_thread.transpose()?;
        // Stopping a lone thread only keeps signals from it, which a brief scan is not worth.
        let lone_thread = ending_thread
            .clone()
            .filter(|_| !procfs::has_other_threads(memory.task));
        let is_brief = || procfs::resident(pid).is_none_or(|size| size.anonymous < MAX_BRIEF_BYTES);
        let mut capture = |collector: &mut Self, threads: &[ThreadState]| {
            collector.capture(observer, number, ScanKind::Last, &mut memory, threads, time)
        };
        if lone_thread.is_none() || !is_brief() {
            let is_ending = |thread: &ThreadState| {
                ending_thread
                    .as_ref()
                    .is_some_and(|one| one.control_block == thread.control_block)
            };
            let states = open_memory(pid)?;
            let is_settled = |thread: &ThreadState| {
                is_ending(thread)
                    || resize_states
                        .read(&states, thread.control_block)
                        .is_moving
                        .into_inner()
                        == 0
            };
            let is_exiting = ending_thread.is_some();
            let stopped = snapshot::while_stopped(
                pid,
                self.out.root,
                is_exiting,
                is_settled,
                |mut threads| {
                    threads.retain(|thread| !is_ending(thread));
                    threads.extend(ending_thread.clone());
                    let snapshot = capture(self, &threads);
                    self.answer(ending.take());
                    snapshot
                },
            );
            if stopped.is_ok() || lone_thread.is_none() {
                return stopped?;
            }
        }
        capture(self, lone_thread.as_slice())
    }

    /// Fails unless `memory` is still that of the writer with this number.
    pub(super) fn check_writer(
        &self,
        number: u32,
        memory: &ProcessReader,
    ) -> Result<(), ScanObstacle> {
        let process = &self.processes[&number];
        let address = process.inherited.writer_address;
        match memory.words(address.ok_or(ScanObstacle::CallsLost)?) {
            Some([writer]) if writer == process.writer.0 => Ok(()),
            _ => Err(ScanObstacle::Killed),
        }
    }

    pub(super) fn check_no_calls_lost(&self) -> Result<(), ScanObstacle> {
        match self.ring.dropped.0.load(Relaxed) > 0 || self.ring.reentered.0.load(Relaxed) > 0 {
            true => Err(ScanObstacle::CallsLost),
            false => Ok(()),
        }
    }

    /// Reads a process whose `threads` all stand still.
    pub(super) fn capture(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        scan: ScanKind,
        memory: &mut ProcessReader,
        threads: &[ThreadState],
        time: u64,
    ) -> Result<Snapshot, ScanFailure> {
        self.check_no_calls_lost()?;
        if self.inherited_blocks(number).is_none() {
            return Err(ScanObstacle::ParentUnknown.into());
        }
        // The calls that are read ahead may be from a library whose record has yet to come.
        if self.polls_procfs || scan == ScanKind::Interim {
            let stamp = RecordStamp::new(memory.task, self.out.cut(observer, time)?);
            observer.read_maps(stamp, &mut String::new())?;
        }
        self.read_ahead(observer, number, scan, time)?;
        if scan == ScanKind::Last {
            self.final_account(observer, number, time)?;
        }
        let origin = BlockOrigin {
            site: BlockOrigin::INHERITED,
            birth: 0,
        };
        // Without blocks of its own, there is nothing to look for.
        let inherited = self
            .inherited_blocks(number)
            .filter(|_| self.processes[&number].allocations.has_blocks());
        let inherited = inherited.into_iter().flatten();
        let mut blocks: Vec<_> = inherited
            .map(|(start, size)| Block::new(start, size, size, origin))
            .collect();
        let Some((process, progress)) = self
            .processes
            .get_mut(&number)
            .zip(self.scan_progress.as_ref())
        else {
            return Err(ScanObstacle::Killed.into());
        };
        process.add_blocks(scan, &mut self.ended_ancestors, &mut blocks);
        let unwound = if blocks.is_empty() { &[] } else { threads };
        let state = ProcessState::read(memory, unwound, observer);
        let has_inherited = blocks.iter().any(|block| block.origin.is_inherited());
        if has_inherited && !process.allocations.forks.has_forked() {
            snapshot::skip_shared_pages(memory, &state.mappings, &mut blocks);
        }
        let resized = threads.iter().filter_map(|thread| {
            let state = process
                .inherited
                .resize_states
                .read(memory, thread.control_block);
            let start = Some(state.address.into_inner()).filter(|&start| start != 0)?;
            Some((
                thread.control_block,
                start..start.checked_add(state.bytes.into_inner())?,
            ))
        });
        let sites = process.allocations.sites();
        let layout = ProcessLayout {
            owners: &process.inherited.owners,
            mappings: process.allocations.regions().collect(),
            thread_local_bytes: process.inherited.thread_local_bytes,
            is_allocators_site: &|site| {
                process
                    .allocators_stacks
                    .contains(&sites[site as usize].stack)
            },
            resized: resized.collect(),
            allocators_variables: Vec::new(),
            may_be_in_allocator: false,
            skips_inherited: memory.skips_inherited,
        };
        let (snapshot, _) =
            crate::snapshot::capture(&state.with(memory), &layout, blocks, progress)?;
        // If it was killed meanwhile, the pointers in the rest of its memory were missed.
        self.check_writer(number, memory)?;
        Ok(snapshot)
    }

    /// The address and the size of every block that a process may have inherited, if that is known.
    pub(super) fn inherited_blocks(&self, number: u32) -> Option<impl Iterator<Item = (u64, u64)>> {
        let mut sources = Vec::new();
        for ancestor in self.processes[&number].ancestors.as_ref()? {
            sources.push(match ancestor.blocks.get() {
                Some(passed_on) => (&passed_on[..], None),
                None => (&[][..], Some(self.processes.get(&ancestor.writer)?)),
            });
        }
        Some(sources.into_iter().flat_map(|(passed_on, running)| {
            let held = running.map(|process| process.allocations.heritable_blocks());
            passed_on.iter().copied().chain(held.into_iter().flatten())
        }))
    }

    /// Reads the entries of a process that are still in the ring. After its last scan, any later
    /// ones are ignored.
    pub(super) fn read_ahead(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        scan: ScanKind,
        time: u64,
    ) -> Result<()> {
        let Some(process) = self.processes.get_mut(&number) else {
            return Ok(());
        };
        process.allocations.advance_to(time);
        // The other notes are for the collector, or do no harm if they are read again.
        let is_taken = |kind| kind < kind::START || kind == kind::OWNER;
        let is_taken = |kind| scan == ScanKind::Interim && is_taken(kind);
        for entry in self.reader.take_ahead(&self.ring, process.writer, is_taken) {
            if entry.tag.kind >= kind::START {
                process.take_scan_note(&entry);
                continue;
            }
            let task = process.task(entry.tag.tid, &self.programs, self.polls_procfs);
            let packets = self.out.enter(observer, task, time)?;
            process.read(&self.ring, &entry, task, packets, observer)?;
        }
        if scan == ScanKind::Interim {
            return Ok(());
        }
        process.is_log_ended = true;
        // It would otherwise fill the ring and wait, for as long as the results take to work out.
        if let Some(address) = process
            .inherited
            .writer_address
            .filter(|_| process.inherited.was_attached)
        {
            super::inject::mute(process.pid, address);
        }
        Ok(())
    }

    /// Analyses the snapshot of a process, and writes the results to the recording.
    pub(super) fn store(
        &mut self,
        observer: &mut Observer<'_>,
        number: u32,
        kind: ScanKind,
        snapshot: Snapshot,
        time: u64,
    ) -> Result<()> {
        let process = &self.processes[&number];
        let (task, sites) = (TaskId::main(process.pid), process.allocations.sites());
        let progress = self.scan_progress.clone().unwrap_or_default();
        let scan = snapshot.analyse(|site| sites[site as usize].stack, &progress);
        let number_of = |site: SiteId| sites[site.index()].number;
        let stamp = RecordStamp::new(task, time);
        if kind == ScanKind::Interim {
            self.out.enter(observer, task, time)?.begin_interim(time);
        }
        self.out
            .store_scan(observer, stamp, scan, number_of, |stack| stack)
    }
}

impl RecordedProcess {
    /// Adds its live blocks to those of a scan. Its last scan takes them away.
    pub(super) fn add_blocks(
        &mut self,
        scan: ScanKind,
        ended: &mut EndedAncestors,
        blocks: &mut Vec<Block>,
    ) {
        match scan {
            ScanKind::Interim => blocks.extend(self.allocations.blocks()),
            ScanKind::Last => {
                self.pass_on_blocks(ended);
                blocks.extend(self.allocations.take_blocks());
            }
        }
    }
}

pub(super) fn open_memory(pid: u32) -> Result<ProcessReader, ScanObstacle> {
    let task = snapshot::live_thread(pid).ok_or(ScanObstacle::Killed)?;
    ProcessReader::open(task).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied if procfs::is_running(pid) => ScanObstacle::Unreadable,
        _ => ScanObstacle::Killed,
    })
}

/// The state of the thread that sent an `ENDING` entry, as it was before it entered our library.
pub(super) fn ending_thread(memory: &ProcessReader, entry: &RingEntry) -> Option<ThreadState> {
    let [registers, control_block, vector_registers, _] = entry.words;
    Some(ThreadState {
        activity: match vector_registers {
            0 => Activity::Exiting,
            _ => Activity::Running,
        },
        registers: memory.words(registers)?,
        vector_registers: memory.words(vector_registers),
        control_block,
    })
}
