//! The collector's state for one program in one process, built from its entries in the ring.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use rangemap::RangeMap;

use super::forks::{Ancestor, EndedAncestors};
use super::interim::ProcessSnapshots;
use super::live_allocations::LiveAllocations;
use super::packets::PacketEncoder;
use super::programs::ProgramTracker;
use super::protocol;
use super::protocol::state::thread_table;
use super::protocol::{HeapRing, ResizeState, WriterId, kind, owner};
use super::resident::AccountPacer;
use super::resident::unexplained::Footprint;
use super::ring_reader::RingEntry;
use crate::diagnostics::{Result, ScanObstacle};
use crate::model::{AllocatorModel, Map, Set};
use crate::record::linux::procfs;
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, TaskId};
use crate::record::snapshot::{MemoryOwner, ProcessReader};

const RING_BYTES: u64 = size_of::<HeapRing>() as u64;
/// A process that is more forks than this away from an `exec` is not scanned.
const MAX_ANCESTORS: usize = 64;

/// One writer of the ring, with the process that it turned out to be.
pub struct RecordedProcess {
    pub pid: u32,
    pub writer: WriterId,
    pub inherited: InheritedState,
    pub allocations: LiveAllocations,
    /// Our id for each thread, by the id that the thread has in its own pid namespace.
    pub threads: Map<u32, u32>,
    /// The process as its forks know it.
    pub as_ancestor: Arc<Ancestor>,
    /// The processes that it has inherited blocks from, or `None` if some are no longer known.
    pub ancestors: Option<Vec<Arc<Ancestor>>>,
    /// The numbers of the stacks that pass through an allocator's library.
    pub allocators_stacks: Set<u32>,
    /// The numbers of the stacks whose innermost frame is the C library's.
    c_librarys_stacks: Set<u32>,
    /// Whether its blocks have been handed to a scan. That ends its log: a later block could be
    /// called neither lost nor reachable.
    pub is_log_ended: bool,
    /// Why its blocks are not known to be lost or reachable, or `None` once they are.
    pub unscanned: Option<ScanObstacle>,
    pub snapshots: ProcessSnapshots,
    /// Stacks whose frames are still arriving, by thread id and hash. A signal handler can send one
    /// stack in the middle of another.
    arriving: Map<(u32, u64), ArrivingStack>,
    pub pacer: AccountPacer,
}

/// What a forked child has in common with its parent.
#[derive(Clone, Default)]
pub struct InheritedState {
    /// Where the library keeps the process's [`WriterId`]. It is unknown only if the program's
    /// `START` entry was dropped.
    pub writer_address: Option<u64>,
    /// The address at which the process has mapped the ring, which comes with that entry too.
    pub ring: Option<u64>,
    pub anchor: PidAnchor,
    /// The writer number of the process that called `exec`, which it has in common with its forks.
    pub family: u32,
    pub footprint: Footprint,
    /// The processes that it was forked from, back to the last `exec`.
    pub ancestors: Vec<Weak<Ancestor>>,
    /// The memory that has a special meaning to a scan or an account.
    pub owners: RangeMap<u64, MemoryOwner>,
    /// The first well-known allocator among its libraries, other than glibc's.
    pub allocator: Option<AllocatorModel>,
    pub resize_states: ResizeStates,
    /// The bytes of all the program's static thread-local variables.
    pub thread_local_bytes: u64,
    /// Whether the program was hooked while it ran, so that it has blocks that no log has.
    pub was_attached: bool,
}

/// Where the library keeps the [`ResizeState`] of each thread.
#[derive(Clone, Copy, Default)]
pub enum ResizeStates {
    #[default]
    Unknown,
    /// At this distance from the thread's control block.
    ThreadLocal(u64),
    /// In the [`thread_table`] at this address.
    InTable(u64),
}

impl ResizeStates {
    /// What the thread with this control block says of any `realloc` that it is in.
    pub fn read(self, memory: &ProcessReader, control_block: u64) -> ResizeState {
        let address = match self {
            Self::Unknown => None,
            Self::ThreadLocal(distance) => Some(control_block.wrapping_add(distance)),
            Self::InTable(table) => thread_table::offsets(control_block)
                .map(|offset| table + offset as u64)
                .find(|&entry| memory.words(entry) == Some([control_block]))
                .map(|entry| entry + thread_table::RESIZE_OFFSET as u64),
        };
        let words = address.and_then(|address| memory.words(address));
        let [address, bytes, is_moving] = words.unwrap_or_default().map(Into::into);
        ResizeState {
            address,
            bytes,
            is_moving,
        }
    }
}

/// A process whose pid is known both to us and in its own pid namespace.
///
/// A namespace numbers its tasks in the order in which they start. So a task whose id there is `n`
/// above the anchor's probably started `n` tasks later, which helps to identify it.
#[derive(Clone, Copy, Default)]
pub struct PidAnchor {
    /// Our id for the process.
    pub pid: u32,
    /// Its id in its own pid namespace.
    pub namespace_pid: u32,
    /// How many threads and processes of the recording had started before it.
    pub ordinal: u32,
}

/// A stack that has been announced, and whose frames arrive three to an entry.
struct ArrivingStack {
    /// How many frames it will have.
    count: usize,
    is_truncated: bool,
    frames: Vec<u64>,
}

impl RecordedProcess {
    pub fn new(pid: u32, writer: WriterId, inherited: InheritedState, interval: u64) -> Self {
        let mut allocations = LiveAllocations::new(interval);
        allocations.has_other_allocator = inherited.allocator.is_some();
        Self {
            pid,
            writer,
            as_ancestor: Arc::new(Ancestor {
                writer: writer.number(),
                blocks: OnceLock::new(),
            }),
            ancestors: inherited.ancestors.iter().map(Weak::upgrade).collect(),
            allocators_stacks: Set::default(),
            c_librarys_stacks: Set::default(),
            is_log_ended: false,
            unscanned: Some(ScanObstacle::Killed),
            snapshots: ProcessSnapshots::default(),
            inherited,
            allocations,
            threads: Map::default(),
            arriving: Map::default(),
            pacer: AccountPacer::default(),
        }
    }

    /// The state that a child starts from if the process forks now.
    pub fn state_for_child(&self) -> InheritedState {
        let known = self
            .allocations
            .heap_bound()
            .saturating_add(self.allocations.residency(false).mappings);
        let mut state = InheritedState {
            footprint: self.inherited.footprint.forked(known),
            ..self.inherited.clone()
        };
        let regions = self
            .allocations
            .regions()
            .filter(|(range, _)| !range.is_empty());
        state
            .owners
            .extend(regions.map(|(range, _)| (range, MemoryOwner::Program)));
        state.ancestors.push(Arc::downgrade(&self.as_ancestor));
        if state.ancestors.len() > MAX_ANCESTORS {
            state.ancestors = vec![Weak::new()];
        }
        state
    }

    /// Leaves to its forks the blocks that they may have inherited, before its own table goes away.
    pub fn pass_on_blocks(&self, ended: &mut EndedAncestors) {
        if self.allocations.forks.has_forked() && self.as_ancestor.blocks.get().is_none() {
            ended.add(
                &self.as_ancestor,
                self.allocations.heritable_blocks().collect(),
            );
        }
    }

    /// Our ids for the thread that the process knows as `namespace_tid`.
    #[inline]
    pub fn task(
        &mut self,
        namespace_tid: u32,
        programs: &ProgramTracker,
        polls_procfs: bool,
    ) -> TaskId {
        // Without the kernel's records, a thread that has ended cannot be looked up.
        let is_same_namespace = polls_procfs && self.pid == self.inherited.anchor.namespace_pid;
        let find_thread = || match is_same_namespace {
            true => namespace_tid,
            false => programs.thread(self.pid, namespace_tid),
        };
        TaskId {
            pid: self.pid,
            tid: *self
                .threads
                .entry(namespace_tid)
                .or_insert_with(find_thread),
        }
    }

    /// Handles one of the notes that only a scan or an account needs, and passes over any other.
    pub fn take_scan_note(&mut self, entry: &RingEntry) {
        let [first, second, third, fourth] = entry.words;
        match entry.tag.kind {
            kind::FORK => self.allocations.forks.note_fork(),
            kind::OWNER if first < second => {
                let owner = match third {
                    owner::RECORDER => MemoryOwner::Recorder,
                    owner::ALLOCATOR => MemoryOwner::Allocator,
                    owner::ALLOCATOR_LIBRARY => MemoryOwner::AllocatorLibrary,
                    owner::C_LIBRARY => MemoryOwner::CLibrary,
                    _ => MemoryOwner::Program,
                };
                self.inherited.owners.insert(first..second, owner);
                if owner == MemoryOwner::AllocatorLibrary
                    && let Some(&model) = AllocatorModel::ALL.get(fourth as usize)
                {
                    self.use_allocator(model);
                }
            }
            kind::THREAD_LOCALS => {
                self.inherited.resize_states = ResizeStates::ThreadLocal(first);
                self.inherited.thread_local_bytes = second;
            }
            _ => {}
        }
    }

    /// Notes a well-known allocator besides the C library's.
    pub fn use_allocator(&mut self, model: AllocatorModel) {
        self.inherited.allocator.get_or_insert(model);
        self.allocations.has_other_allocator = true;
    }

    /// Asks the kernel what is resident, as the process or the recording is about to end.
    pub fn measure_resident(&mut self) {
        let mappings = procfs::anonymous_memory(self.pid);
        let (mut all, mut least, mut most) = (0, 0, 0);
        for (range, resident) in &mappings {
            // The kernel joins neighbouring mappings, so only a part of one may be the program's
            // own.
            let own = self.allocations.private_bytes_in(range);
            all += resident;
            least += resident.saturating_sub(range.end - range.start - own);
            most += own.min(*resident);
        }
        if !mappings.is_empty() {
            self.inherited.footprint.note_anonymous(all - most);
            self.inherited.footprint.mapped_and_resident = Some(least..=most);
        }
    }

    /// Forgets what it knows of all but these stacks, whose numbers others may get.
    pub fn keep_stacks(&mut self, stacks: &Set<u32>) {
        self.allocators_stacks
            .retain(|stack| stacks.contains(stack));
        self.c_librarys_stacks
            .retain(|stack| stacks.contains(stack));
    }

    pub fn is_in_ring(&self, address: u64) -> bool {
        self.inherited
            .ring
            .is_some_and(|ring| address.wrapping_sub(ring) < RING_BYTES)
    }

    /// Handles an entry from `task` that is a call or a part of a stack.
    #[inline(always)]
    pub fn read(
        &mut self,
        ring: &HeapRing,
        entry: &RingEntry,
        task: TaskId,
        packets: &mut PacketEncoder,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let address = entry.words[0];
        let mut has_ended_block = false;
        match entry.tag.kind {
            kind::ALLOCATE => has_ended_block = self.allocations.allocate(entry, packets),
            kind::FREE => has_ended_block = self.allocations.free(entry, packets),
            kind::MAP => self.map(entry, packets),
            kind::UNMAP => {
                self.allocations.unmap(entry, packets);
                if let Some(end) = address
                    .checked_add(entry.words[1])
                    .filter(|&end| end > address)
                {
                    self.inherited.owners.remove(address..end);
                }
            }
            kind::MOVE => self.allocations.begin_move(entry, packets),
            kind::REMAP => self.allocations.end_move(entry, packets),
            _ => self.read_stack(entry, task, packets, observer)?,
        }
        if has_ended_block && self.allocations.is_sampled() {
            self.release_sampled(ring, address);
        }
        Ok(())
    }

    /// Handles an `mmap` that no hooked call of an allocator made. Hooks in the C library's own
    /// code also see its threads' stacks, and an allocator maps memory as it starts and in its own
    /// threads.
    fn map(&mut self, entry: &RingEntry, packets: &mut PacketEncoder) {
        let [address, stack, length, _] = entry.words;
        let is_among = |stacks: &Set<u32>| {
            self.allocations
                .stack_number(stack)
                .is_some_and(|number| stacks.contains(&number))
        };
        let is_allocators = is_among(&self.allocators_stacks);
        if !is_allocators && !is_among(&self.c_librarys_stacks) {
            return self.allocations.map(entry, packets);
        }
        let words = [address, length, 0, 0];
        self.allocations
            .unmap(&RingEntry { words, ..*entry }, packets);
        let range = address..address.saturating_add(length);
        if is_allocators && !range.is_empty() {
            self.inherited.owners.insert(range, MemoryOwner::Allocator);
        }
    }

    /// Tells the library that a sampled block is no longer live. See [`HeapRing::sampled_count`].
    pub fn release_sampled(&self, ring: &HeapRing, address: u64) {
        ring.sampled_count(self.writer, address)
            .fetch_sub(1, Ordering::Relaxed);
    }

    /// Collects a stack's frames, and defines the stack in the recording once it is complete.
    fn read_stack(
        &mut self,
        entry: &RingEntry,
        task: TaskId,
        packets: &mut PacketEncoder,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let [hash, rest @ ..] = entry.words;
        let key = (entry.tag.tid, hash);
        if entry.tag.kind == kind::STACK {
            let count = rest[0].min(protocol::MAX_FRAMES as u64) as usize;
            self.arriving.insert(
                key,
                ArrivingStack {
                    count,
                    is_truncated: rest[1] != 0,
                    frames: Vec::new(),
                },
            );
        }
        let Some(stack) = self.arriving.get_mut(&key) else {
            return Ok(());
        };
        if entry.tag.kind == kind::FRAMES {
            stack.frames.extend(rest);
        }
        let Some(frames) = stack.frames.get(..stack.count) else {
            return Ok(());
        };
        if !self.allocations.note_sent(hash) {
            // Noting the stack may record new mappings, which must come before the packet that uses
            // them.
            observer.note_stack(RecordStamp::new(task, packets.start()), frames)?;
            let number = self
                .allocations
                .add_stack(hash, frames, stack.is_truncated, packets);
            let mut owners = frames
                .iter()
                .filter_map(|frame| self.inherited.owners.get(frame));
            if owners.any(|&owner| owner == MemoryOwner::AllocatorLibrary) {
                self.allocators_stacks.insert(number);
            }
            let innermost = frames
                .first()
                .and_then(|frame| self.inherited.owners.get(frame));
            if innermost == Some(&MemoryOwner::CLibrary) {
                self.c_librarys_stacks.insert(number);
            }
        }
        self.arriving.remove(&key);
        Ok(())
    }
}
