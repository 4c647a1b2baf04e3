//! Records a program's calls to its allocator. The library in `preload` notes them in a ring that all the processes
//! share, and a [`Collector`] merges those with the kernel's records, in time order.

mod books;
mod cycles;
mod executable;
mod library;
mod newcomer;
mod packets;
mod process;
mod programs;
#[allow(dead_code, reason = "part of it is the library's")]
mod protocol;
mod ring_reader;
mod shared_ring;
mod unaided;
mod unexplained;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use cycles::CycleClock;
use library::Library;
use newcomer::Newcomer;
use packets::Packets;
use process::{Anchor, Heritage, Process};
use programs::{Programs, obstacle_of};
use protocol::kind;
use ring_reader::{Entry, RingReader};
use shared_ring::SharedRing;
pub use unaided::run_unaided;
use unexplained::{Explanation, Footprint, Unexplained};

use super::linux::target::Launch;
use super::linux::{procfs, registers};
use super::observer::Observer;
use super::records::{EventKind, Rate, Record, Sample, Stacks, Stamp, Task};
use crate::diagnostics::{CallLoss, Error, Gap, Result};
use crate::input::c_string;
use crate::input::formats::perf::heap_calls::EVENT;
use crate::model::Map;

/// The kind of the samples that carry calls.
pub fn carrier() -> EventKind {
    const DUMMY: u64 = 9;
    EventKind {
        config: DUMMY,
        rate: Rate::Period(1),
        has_payload: true,
        ..EventKind::timer(EVENT, 0, Stacks::None)
    }
}

pub struct Collector {
    ring: SharedRing,
    reader: RingReader,
    clock: CycleClock,
    _library: Library,
    interval: u64,
    /// There are no perf events, so all that is known of processes comes from the ring and from `/proc`.
    is_unaided: bool,
    /// The kind of the samples that say where memory was touched, if there are any.
    touches: Option<usize>,
    out: Outlet,
    programs: Programs,
    /// The processes that have written, by their writers' numbers, and those numbers by pid.
    processes: Map<u32, Box<Process>>,
    numbers: Map<u32, u32>,
    /// By number, what writers that have ended left to their children. A daemon writes only after its parent has gone.
    bequests: BTreeMap<u32, Heritage>,
    /// The last process that was found to be in a pid namespace other than ours.
    latest_in_namespace: Option<Anchor>,
    /// By program, the most memory that no block explained in any of its processes.
    unexplained: BTreeMap<String, Unexplained>,
    /// Calls whose process is not known.
    strays: u64,
}

struct Outlet {
    packets: Packets,
    kind: usize,
    root: u32,
}

/// Why a process's books are closed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    /// Its blocks go with its old program, and are no leaks.
    Exec,
    Exit,
    /// It runs on, but the recording ends.
    EndOfRecording,
}

impl Collector {
    /// Readies `launch`. `kinds` are those of the recording, and `interval` is 0 to record every call.
    pub fn new(
        launch: &mut Launch,
        kinds: &[EventKind],
        interval: u64,
        is_unaided: bool,
    ) -> Result<Self> {
        let library = Library::install()?;
        launch
            .program()
            .as_deref()
            .map_or(Ok(()), executable::check_command)?;
        let ring = SharedRing::new().map_err(|error| {
            Error::system(
                "make the shared memory for --heap in /dev/shm or TMPDIR",
                error,
            )
        })?;
        ring.interval.store(interval, Relaxed);
        ring.is_unaided.store(is_unaided.into(), Relaxed);
        library.preload(launch, ring.setup.clone());
        let kind = kinds
            .iter()
            .position(|kind| kind.name == EVENT)
            .unwrap_or(0);
        Ok(Self {
            ring,
            reader: RingReader::default(),
            clock: CycleClock::new(),
            _library: library,
            interval,
            is_unaided,
            touches: kinds.iter().position(|kind| kind.has_address),
            out: Outlet {
                packets: Packets::new(interval),
                kind,
                root: 0,
            },
            programs: Programs::default(),
            processes: Map::default(),
            numbers: Map::default(),
            bequests: BTreeMap::new(),
            latest_in_namespace: None,
            unexplained: BTreeMap::new(),
            strays: 0,
        })
    }

    pub fn set_root(&mut self, pid: u32) {
        self.out.root = pid;
    }

    /// Whether the ring can fill within milliseconds.
    pub fn is_urgent(&self) -> bool {
        self.interval == 0
    }

    /// Starts a pass over the ring, which covers all that has been written by now.
    pub fn begin_round(&mut self) {
        self.reader.refresh(&self.ring);
        self.ring.cycles.0.store(self.clock.refresh(), Relaxed);
    }

    /// Passes on the calls that were made by `time`, and makes room for more.
    pub fn end_round(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        self.catch_up(observer, time)?;
        self.reader.give_back(&self.ring);
        Ok(())
    }

    /// Passes on the calls that came before a record of the kernel's, and then the record.
    pub fn take(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: Stamp,
        record: &Record<'_>,
    ) -> Result<()> {
        self.catch_up(observer, stamp.time)?;
        let pid = stamp.task.pid;
        let process = self
            .numbers
            .get(&pid)
            .and_then(|number| self.processes.get_mut(number));
        match (*record, process) {
            (Record::Sample(sample), Some(process)) if Some(sample.kind) == self.touches => {
                if process.is_in_ring(sample.address) {
                    return Ok(());
                }
                if !process.books.touch(sample.address, sample.period) {
                    let sp = sample.copy.map(|copy| copy.registers[registers::SP]);
                    process
                        .heritage
                        .footprint
                        .touch(sample.address, sample.period, sp);
                }
            }
            (Record::Resident(size), Some(process)) => {
                let share = process.books.share(self.touches.is_some());
                let in_mappings = if self.touches.is_some() {
                    share.mappings
                } else {
                    0
                };
                process
                    .heritage
                    .footprint
                    .note_anonymous(size.anonymous.saturating_sub(in_mappings));
                return observer.take(stamp, &Record::ResidentHeap(process.own_size(size), share));
            }
            (Record::Start { parent }, _) => self.programs.start_thread(stamp.task, parent),
            (Record::Map(mapping), _) => self.programs.map(stamp.task, &mapping),
            (
                Record::Name {
                    name,
                    is_exec: true,
                },
                _,
            ) => {
                let ordinal = self.programs.ordinal(pid);
                self.close(observer, stamp, Closing::Exec)?;
                self.programs.exec(pid, name, stamp.time, ordinal);
            }
            (Record::End { .. }, process) => {
                if let Some(process) = process {
                    process.threads.remove(&stamp.task.tid);
                }
                if self.programs.end_thread(stamp.task) {
                    self.close(observer, stamp, Closing::Exit)?;
                }
            }
            _ => {}
        }
        observer.take(stamp, record)
    }

    /// Passes on the calls that were made by `time`.
    fn catch_up(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        /// A few microseconds, which is less than the recording tells apart.
        const LONGEST_RUN_CYCLES: u64 = 8192;
        let later = self.clock.after(time);
        while let Some(first) = self
            .reader
            .peek(&self.ring)
            .filter(|entry| !later.contains(&entry.cycles))
        {
            let number = first.writer.number();
            let run_time = self.clock.time(first.cycles).min(time);
            if !self.processes.contains_key(&number) {
                self.admit(observer, &first, run_time)?;
            }
            let Some(process) = self
                .processes
                .get_mut(&number)
                .filter(|_| first.tag.kind < kind::START)
            else {
                self.take_note(&first);
                self.reader.advance(&self.ring);
                continue;
            };
            let own_tid = first.tag.tid;
            // Without the kernel's records, a thread that has ended cannot be looked up.
            let is_same_namespace =
                self.is_unaided && process.pid == process.heritage.anchor.own_pid;
            let find_thread = || {
                if is_same_namespace {
                    own_tid
                } else {
                    self.programs.thread(process.pid, own_tid)
                }
            };
            let task = Task {
                pid: process.pid,
                tid: *process.threads.entry(own_tid).or_insert_with(find_thread),
            };
            // A thread mostly makes many calls in a row, which share all of the above.
            let run_cycles = LONGEST_RUN_CYCLES.min(later.start.wrapping_sub(first.cycles));
            let ring = &*self.ring;
            let mut entry = first;
            loop {
                process.read(
                    ring,
                    &entry,
                    task,
                    self.out.enter(observer, task, run_time)?,
                    observer,
                )?;
                self.reader.advance(ring);
                let Some(next) = self.reader.peek(ring) else {
                    break;
                };
                let is_same_thread = next.writer == first.writer && next.tag.tid == own_tid;
                if !is_same_thread
                    || next.tag.kind >= kind::START
                    || next.cycles.wrapping_sub(first.cycles) >= run_cycles
                {
                    break;
                }
                entry = next;
            }
        }
        self.out.flush(observer)?;
        self.out.packets.pass(time);
        Ok(())
    }

    /// Takes an entry that is no call, or whose process is not known.
    fn take_note(&mut self, entry: &Entry) {
        let [code, first, second, _] = entry.words;
        let name = || c_string([first, second].map(u64::to_ne_bytes).as_flattened()).into_owned();
        match entry.tag.kind {
            kind::OBSTACLE => {
                let program = self
                    .processes
                    .get(&entry.writer.number())
                    .and_then(|one| self.programs.get(one.pid));
                let name = program.map_or("a program".to_owned(), |program| program.name.clone());
                self.programs.note_unseen(name, obstacle_of(code));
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
            kind::ENDING => self
                .processes
                .get_mut(&entry.writer.number())
                .into_iter()
                .for_each(|one| one.take_last_look()),
            kind::START | kind::STACK | kind::FRAMES => {}
            _ => self.strays += 1,
        }
    }

    /// Opens books for the writer of `entry`, which is its first, if its process can be told.
    #[cold]
    fn admit(&mut self, observer: &mut Observer<'_>, entry: &Entry, time: u64) -> Result<()> {
        let Entry {
            writer, tag, words, ..
        } = *entry;
        // Its books are closed already, so it was taken for another process.
        if self.bequests.contains_key(&writer.number()) {
            return Ok(());
        }
        let heritage = if tag.kind == kind::START {
            let [library, ring, statics, loaded_bytes] = words;
            let footprint = Footprint::new(statics, loaded_bytes);
            Heritage {
                library: Some(library),
                ring: Some(ring),
                anchor: Anchor::default(),
                footprint,
            }
        } else {
            let parent = self
                .processes
                .get(&writer.parent())
                .map(|parent| parent.bequest());
            parent
                .or_else(|| self.bequests.get(&writer.parent()).cloned())
                .unwrap_or_default()
        };
        // A namespace numbers its threads and processes in the order in which they start.
        let anchor = self
            .latest_in_namespace
            .filter(|_| tag.kind == kind::START)
            .unwrap_or(heritage.anchor);
        let likely_ordinal = anchor
            .ordinal
            .wrapping_add(tag.tid.wrapping_sub(anchor.own_pid));
        let newcomer = Newcomer::new(writer, tag.tid, &heritage);
        let pid = match self.is_unaided {
            true => Some(self.admit_unaided(observer, &newcomer, tag.kind == kind::START, time)?),
            false => self
                .programs
                .identify(&newcomer, &self.ring, likely_ordinal),
        };
        let Some(pid) = pid else { return Ok(()) };
        self.programs.give_writer(pid);
        let own_pid = if pid == tag.tid {
            pid
        } else {
            procfs::own_pid(pid)
                .filter(|&own_pid| own_pid != 0)
                .unwrap_or(tag.tid)
        };
        let anchor = Anchor {
            pid,
            own_pid,
            ordinal: self.programs.ordinal(pid),
        };
        self.latest_in_namespace = Some(anchor)
            .filter(|_| pid != own_pid)
            .or(self.latest_in_namespace);
        let mut process = Process::new(pid, writer, Heritage { anchor, ..heritage }, self.interval);
        if newcomer.has_id_of_parent() {
            process.threads.insert(tag.tid, pid);
        }
        self.processes.insert(writer.number(), process.into());
        self.numbers.insert(pid, writer.number());
        Ok(())
    }

    /// Closes the books of the program that a process was running until the time of `stamp`.
    fn close(&mut self, observer: &mut Observer<'_>, stamp: Stamp, closing: Closing) -> Result<()> {
        /// A fork that has not written by the time that so many later writers have ended is matched by its pid alone.
        const MOST_BEQUESTS: usize = 1 << 16;
        let pid = stamp.task.pid;
        let process = self
            .numbers
            .remove(&pid)
            .and_then(|number| self.processes.remove(&number));
        let program = self.programs.end(
            pid,
            process
                .as_ref()
                .is_some_and(|process| process.books.has_seen_malloc()),
        );
        let Some(process) = process else {
            return Ok(());
        };
        self.bequests
            .insert(process.writer.number(), process.bequest());
        if self.bequests.len() > MOST_BEQUESTS {
            self.bequests.pop_first();
        }
        if let Some(program) = program.filter(|_| closing != Closing::Exec) {
            let (mapped, touched) = process.books.private_mappings();
            let explanation = Explanation {
                heap_bound: process.books.heap_bound(),
                mapped,
                mapped_and_touched: self.touches.map(|_| touched),
                most_threads: program.most_threads.max(process.threads.len() as u32),
                interval: self.interval,
            };
            if let Some(found) = process.heritage.footprint.unexplained(&explanation) {
                let most = self.unexplained.entry(program.name).or_insert(found);
                *most = found.max(*most);
            }
        }
        if process.books.is_sampled() {
            process
                .books
                .live_addresses()
                .for_each(|address| process.unmark(&self.ring, address));
        }
        match closing {
            Closing::Exec => {
                for site in process.books.into_live_sites() {
                    self.out
                        .enter(observer, Task::main(pid), stamp.time)?
                        .free(site);
                }
            }
            Closing::Exit if pid != self.out.root => self
                .out
                .enter(observer, Task::main(pid), stamp.time)?
                .end_process(),
            Closing::Exit | Closing::EndOfRecording => {}
        }
        self.out.flush(observer)
    }

    /// Lets go of the processes that are still running, and stores what was not seen.
    pub fn finish(mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        self.processes
            .values_mut()
            .for_each(|process| process.take_last_look());
        for pid in Vec::from_iter(self.numbers.keys().copied()) {
            self.close(
                observer,
                Stamp::new(Task::main(pid), time),
                Closing::EndOfRecording,
            )?;
        }
        self.programs.end_all(time);
        if self.is_unaided {
            self.programs.trust_notes();
        }
        let losses = [
            (self.ring.dropped.0.load(Relaxed), CallLoss::RecorderStalled),
            (self.ring.reentered.0.load(Relaxed), CallLoss::Reentered),
            (self.strays, CallLoss::UnknownProcess),
        ];
        let losses = losses.into_iter().filter(|&(calls, _)| calls > 0);
        losses.for_each(|(calls, cause)| observer.add_gap(Gap::HeapCallsLost { calls, cause }));
        // Dropped calls are reason enough for memory that no block explains.
        if self.ring.dropped.0.load(Relaxed) == 0 {
            self.unexplained
                .retain(|program, _| !self.programs.has_gap(program));
            for (program, Unexplained { bytes, is_mapped }) in self.unexplained {
                observer.add_gap(Gap::UnexplainedMemory {
                    program,
                    bytes,
                    is_mapped,
                });
            }
        }
        self.programs
            .into_gaps()
            .for_each(|gap| observer.add_gap(gap));
        Ok(())
    }
}

impl Outlet {
    /// The packet to put the next step of `thread` in.
    #[inline]
    fn enter(
        &mut self,
        observer: &mut Observer<'_>,
        thread: Task,
        time: u64,
    ) -> Result<&mut Packets> {
        if self.packets.is_full() {
            self.flush(observer)?;
        }
        self.packets.enter(thread, time);
        Ok(&mut self.packets)
    }

    fn flush(&mut self, observer: &mut Observer<'_>) -> Result<()> {
        let stamp = Stamp::new(Task::main(self.root), self.packets.start());
        let Some(payload) = self.packets.take() else {
            return Ok(());
        };
        observer.take(
            stamp,
            &Record::Sample(Sample {
                kind: self.kind,
                period: 1,
                payload,
                ..Sample::default()
            }),
        )
    }
}
