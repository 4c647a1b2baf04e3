//! Records a program's calls to its allocator. The library in `preload` notes them in a ring for each process, and a
//! [`Collector`] merges those with the kernel's records, in time order.

mod books;
mod channel;
mod library;
mod packets;
#[allow(dead_code, reason = "part of it is the library's")]
mod protocol;
mod unaided;

use std::collections::BTreeSet;

use books::Books;
use channel::{Arrival, Entry, Listener, Ring};
use library::Library;
use packets::Packets;
use protocol::kind;
pub use unaided::run_unaided;

use super::Tell;
use super::observer::Observer;
use super::records::{EventKind, Rate, Record, Resident, Sample, Stacks, Stamp, Task};
use super::target::Launch;
use crate::input::perf::heap_calls::EVENT;
use crate::model::{CaptureNotice, Error, Map, Result};

/// A slot that has been reserved is given up on once the program has slept this often for want of room behind it. That
/// takes some seconds, and happens if a signal's handler jumps out of `malloc`.
const NAPS_BEFORE_SKIPPING: u64 = 20_000;

/// The kind of the samples that carry calls.
pub fn carrier() -> EventKind {
    const DUMMY: u64 = 9;
    EventKind { config: DUMMY, rate: Rate::Period(1), has_payload: true, ..EventKind::timer(EVENT, 0, Stacks::None) }
}

pub struct Collector {
    listener: Listener,
    _library: Library,
    /// In the order of their arrival. A process that calls `exec` is there twice for a moment.
    processes: Vec<Process>,
    out: Outlet,
    /// The kind of the samples that say where memory was touched, if there are any.
    touches: Option<usize>,
    /// What the kernel has said of each process.
    known: Map<u32, Known>,
    /// The names of programs that ran without the library.
    unseen: BTreeSet<String>,
    lost: u64,
}

struct Outlet {
    packets: Packets,
    kind: usize,
    root: u32,
}

#[derive(Default)]
struct Known {
    threads: u32,
    /// The name of its program, if that began during the recording.
    program: Option<String>,
}

struct Process {
    pid: u32,
    since: u64,
    ring: Ring,
    books: Books,
    /// A stack whose frames are arriving.
    heading: [u64; 4],
    frames: Vec<u64>,
    last_move: Move,
}

/// Where a ring had come to when it was last seen to move, and the naps that had been taken by then.
#[derive(Default)]
struct Move {
    position: u64,
    naps: u64,
}

/// Why a process's books are closed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    /// Its blocks go with its old program, and are no leaks.
    Exec,
    Exit,
}

impl Collector {
    /// Readies `launch`. `kinds` are those of the recording, and `interval` is 0 to record every call.
    pub fn new(
        launch: &mut Launch,
        kinds: &[EventKind],
        interval: u64,
        is_unaided: bool,
        tell: Tell<'_>,
    ) -> Result<Self> {
        let library = Library::install()?;
        if let Some(program) = launch.program() {
            library::check_program(&program, tell)?;
        }
        let listener =
            Listener::new(interval, is_unaided).map_err(|error| Error::system("make a socket for --heap", error))?;
        library.preload(launch, listener.setup);
        let kind = kinds.iter().position(|kind| kind.name == EVENT).unwrap_or(0);
        Ok(Self {
            listener,
            _library: library,
            processes: Vec::new(),
            out: Outlet { packets: Packets::new(interval), kind, root: 0 },
            touches: kinds.iter().position(|kind| kind.has_address),
            known: Map::default(),
            unseen: BTreeSet::new(),
            lost: 0,
        })
    }

    pub fn set_root(&mut self, pid: u32) {
        self.out.root = pid;
    }

    /// Whether the rings can fill within milliseconds.
    pub fn is_urgent(&self) -> bool {
        self.listener.setup.interval == 0
    }

    /// Takes the rings that have come, and returns their processes.
    pub fn accept(&mut self) -> Vec<Stamp> {
        let mut arrived = Vec::new();
        while let Some(Arrival { pid, time, ring }) = self.listener.accept() {
            let books = Books::new(self.listener.setup.interval);
            self.processes.push(Process {
                pid,
                since: time,
                ring,
                books,
                heading: [0; 4],
                frames: Vec::new(),
                last_move: Move::default(),
            });
            arrived.push(Stamp::new(Task::main(pid), time));
        }
        arrived
    }

    /// Passes on the calls that came before a record of the kernel's, and then the record.
    pub fn take(&mut self, observer: &mut Observer<'_>, stamp: Stamp, record: &Record<'_>) -> Result<()> {
        self.catch_up(observer, stamp.time)?;
        let pid = stamp.task.pid;
        let ring_bytes = self.listener.setup.ring_bytes() as u64;
        let process = self.processes.iter_mut().find(|process| process.pid == pid && process.since <= stamp.time);
        match (*record, process) {
            (Record::Sample(sample), Some(process)) if Some(sample.kind) == self.touches => {
                process.books.touch(sample.address, sample.period);
            }
            (Record::Resident(size), Some(process)) => {
                // The ring is ours, not the program's.
                let size = Resident {
                    shared: size.shared.saturating_sub(ring_bytes),
                    peak: size.peak.saturating_sub(ring_bytes),
                    ..size
                };
                return observer.take(stamp, &Record::ResidentHeap(size, process.books.share(self.touches.is_some())));
            }
            (Record::Start { .. }, _) => self.known.entry(pid).or_default().threads += 1,
            (Record::Name { name, is_exec: true }, _) => {
                self.close(observer, stamp, Closing::Exec)?;
                self.known.insert(pid, Known { threads: 1, program: Some(name.to_owned()) });
            }
            (Record::End { .. }, _) => {
                let threads = &mut self.known.entry(pid).or_default().threads;
                *threads = threads.saturating_sub(1);
                if *threads == 0 {
                    self.close(observer, stamp, Closing::Exit)?;
                }
            }
            _ => {}
        }
        observer.take(stamp, record)
    }

    /// Passes on the calls that were made by `time`.
    pub fn catch_up(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        loop {
            // The process with the oldest call goes on until it has passed the one with the next oldest.
            let mut first = None;
            let mut first_time = time;
            let mut limit = time;
            for (index, process) in self.processes.iter().enumerate() {
                match process.ring.peek() {
                    Some(entry) if entry.time <= first_time => {
                        first = Some(index);
                        limit = first_time;
                        first_time = entry.time;
                    }
                    Some(entry) => limit = limit.min(entry.time),
                    None => {}
                }
            }
            let Some(index) = first else { break };
            self.processes[index].read_until(limit, &mut self.out, observer)?;
        }
        self.out.flush(observer)?;
        self.out.packets.pass(time);
        Ok(())
    }

    /// Ends a pass over the rings.
    pub fn end_round(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<()> {
        self.catch_up(observer, time)?;
        for process in &mut self.processes {
            let Process { ring, last_move, .. } = process;
            let naps = ring.naps();
            if last_move.position != ring.position() || ring.unread() == 0 {
                *last_move = Move { position: ring.position(), naps };
            } else if naps.wrapping_sub(last_move.naps) > NAPS_BEFORE_SKIPPING && ring.peek().is_none() {
                ring.advance();
                last_move.position = ring.position();
                self.lost += 1;
            }
            ring.give_back();
        }
        Ok(())
    }

    /// Closes the books of the program that a process was running until the time of `stamp`.
    fn close(&mut self, observer: &mut Observer<'_>, stamp: Stamp, closing: Closing) -> Result<()> {
        let pid = stamp.task.pid;
        let program = self.known.remove(&pid).and_then(|known| known.program);
        let Some(index) = self.processes.iter().position(|process| process.pid == pid && process.since < stamp.time)
        else {
            self.unseen.extend(program);
            return Ok(());
        };
        let mut process = self.processes.remove(index);
        // A thread that was killed inside a call has left its slot empty, and others may have filled theirs after it.
        for _ in 0..process.ring.unread() {
            if let Some(entry) = process.ring.peek() {
                process.read(&Entry { time: entry.time.min(stamp.time), ..entry }, &mut self.out, observer)?;
            }
            process.ring.advance();
        }
        self.lost = self.lost.saturating_add(process.ring.lost());
        if closing == Closing::Exec {
            for site in process.books.into_live_sites() {
                self.out.enter(observer, Task::main(pid), stamp.time)?.free(site);
            }
        } else if pid != self.out.root {
            self.out.enter(observer, Task::main(pid), stamp.time)?.end_process();
        }
        self.out.flush(observer)
    }

    /// Lets go of the processes that are still running.
    pub fn finish(self, observer: &mut Observer<'_>, time: u64, tell: Tell<'_>) -> Result<()> {
        let count = self.processes.iter().map(|process| process.ring.lost()).fold(self.lost, u64::saturating_add);
        if count > 0 {
            observer.take(Stamp::new(Task::main(self.out.root), time), &Record::Lost(count))?;
        }
        if !self.unseen.is_empty() {
            tell(CaptureNotice::HeapsUnseen { programs: self.unseen.into_iter().collect() });
        }
        Ok(())
    }
}

impl Outlet {
    /// The packet to put the next step of `thread` in.
    #[inline]
    fn enter(&mut self, observer: &mut Observer<'_>, thread: Task, time: u64) -> Result<&mut Packets> {
        if self.packets.is_full() {
            self.flush(observer)?;
        }
        self.packets.enter(thread, time);
        Ok(&mut self.packets)
    }

    fn flush(&mut self, observer: &mut Observer<'_>) -> Result<()> {
        let stamp = Stamp::new(Task::main(self.root), self.packets.start());
        let Some(payload) = self.packets.take() else { return Ok(()) };
        observer.take(stamp, &Record::Sample(Sample { kind: self.kind, period: 1, payload, ..Sample::default() }))
    }
}

impl Process {
    fn read_until(&mut self, time: u64, out: &mut Outlet, observer: &mut Observer<'_>) -> Result<()> {
        while let Some(entry) = self.ring.peek().filter(|entry| entry.time <= time) {
            self.read(&entry, out, observer)?;
            self.ring.advance();
        }
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, entry: &Entry, out: &mut Outlet, observer: &mut Observer<'_>) -> Result<()> {
        let thread = Task { pid: self.pid, tid: entry.tag.tid };
        let packets = out.enter(observer, thread, entry.time)?;
        let [address, second, ..] = entry.words;
        let mut has_ended_block = false;
        match entry.tag.kind {
            kind::ALLOCATE => has_ended_block = self.books.allocate(entry, packets),
            kind::FREE => has_ended_block = self.books.free(address, packets),
            kind::MAP => self.books.map(entry, packets),
            kind::UNMAP => drop(self.books.unmap(entry, packets, address, second)),
            kind::MOVE => self.books.begin_move(entry, packets),
            kind::REMAP => self.books.end_move(entry, packets),
            _ => self.read_stack(entry, packets, observer)?,
        }
        if has_ended_block && self.books.is_sampled() {
            self.ring.unmark(address);
        }
        Ok(())
    }

    fn read_stack(&mut self, entry: &Entry, packets: &mut Packets, observer: &mut Observer<'_>) -> Result<()> {
        if entry.tag.kind == kind::STACK {
            self.heading = entry.words;
            self.frames.clear();
        } else {
            self.frames.extend(entry.words);
        }
        let [hash, count, is_cut, _] = self.heading;
        if let Some(frames) = self.frames.get(..count.min(protocol::MOST_FRAMES as u64) as usize)
            && !self.books.has_stack(hash)
        {
            // Any mapping that this turns up must come before the packet.
            observer.see_stack(Stamp::new(Task { pid: self.pid, tid: entry.tag.tid }, packets.start()), frames)?;
            self.books.add_stack(hash, frames, is_cut != 0, packets);
        }
        Ok(())
    }
}
