//! Follows the state of the recorded machine through time: the names of its threads, and what each
//! process has mapped.

pub mod address_cache;
mod jit;
mod mappings;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use address_cache::AddressCache;
use jit::{JitClock, JitSchedule};
use mappings::NewMapping;
pub use mappings::maps_jit_dump;

use super::layout::header::PerfHeader;
use super::layout::record;
use super::layout::words::{LittleEndianCursor, PerfRecord};
use crate::diagnostics::{Error, Result};
use crate::input::Unwind;
use crate::input::shared::binary::c_string;
use crate::model::{
    AddressSpace, Addressing, Catalog, DataAddress, Frame, FrameId, Map, Mapping, Module, ModuleId,
    NamedFrame, Set, StrId, Thread, ThreadId, limits,
};

/// An address space at one moment, with a version that lets caches tell when it has changed.
#[derive(Clone, Default)]
pub struct VersionedSpace {
    /// The mappings, which a forked process shares with its parent until either changes them.
    pub mappings: Arc<AddressSpace>,
    /// The functions of a jitdump. They are kept apart because they lie over anonymous mappings,
    /// however often the runtime maps those again.
    generated: Option<Arc<AddressSpace>>,
    /// Changes whenever the mappings do. Only a space with no mappings has the version 0, and none
    /// has [`SpaceVersions::NEVER`].
    pub version: u32,
}

/// The versions of the kernel's space and of one process's space. A call chain resolves to the same
/// stack as long as both are unchanged. The default matches no real spaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SpaceVersions([u32; 2]);

impl SpaceVersions {
    /// A version that no space has.
    pub const NEVER: u32 = u32::MAX;

    #[inline(always)]
    pub fn of(kernel: &VersionedSpace, user: &VersionedSpace) -> Self {
        Self([kernel.version, user.version])
    }
}

impl Default for SpaceVersions {
    fn default() -> Self {
        Self([Self::NEVER; 2])
    }
}

/// What a sample needs to know of its thread: its id in the catalog, and the versions of its
/// spaces.
#[derive(Clone, Copy, Default)]
pub struct ThreadView {
    pub thread: ThreadId,
    pub versions: SpaceVersions,
}

/// A cached [`ThreadView`], which holds until the machine next changes.
#[derive(Clone, Copy, Default)]
struct CachedThreadView {
    /// The pid and the tid.
    ids: [u32; 2],
    /// The value of [`MachineState::changes`] when it was cached. It is `None` in an empty slot.
    changes: Option<u64>,
    task: ThreadView,
}

/// The threads and address spaces of the recorded machine, as of the latest record.
#[derive(Default)]
pub struct MachineState {
    /// The latest threads, indexed by the low bits of the tid.
    recent: [CachedThreadView; 32],
    /// Counts the changes to the machine, each of which makes `recent` stale.
    changes: u64,
    kernel: VersionedSpace,
    /// The space of each process, by pid.
    processes: Map<u32, VersionedSpace>,
    /// Stands for the space of a process that has mapped nothing yet.
    empty_space: VersionedSpace,
    /// The latest version that was given to a space.
    versions: u32,
    /// The current thread with each tid.
    threads: Map<u32, ThreadId>,
    /// The pid and the tid of each thread that has not ended.
    alive: BTreeSet<(u32, u32)>,
    /// The processes whose threads have all ended, oldest first.
    ended: VecDeque<EndedProcess>,
    /// How many mappings the `ended` processes hold.
    ended_mappings: usize,
    /// Whether samples of a process may come at any time after its end, as the sums of `perf record
    /// --off-cpu` do.
    pub keeps_ended: bool,
    /// An upper bound on the number of mappings in all processes.
    held: usize,
    /// The exact number of mappings when they were last counted.
    counted: usize,
    /// Whether [`data_address`](Self::data_address) may be called, so that `code` must be filled.
    pub locates_data: bool,
    /// Where the code of files has been mapped.
    code: Set<CodeBase>,
    /// The jitdump files that have been read.
    jit_dumps: Set<ModuleId>,
    schedule: JitSchedule,
    /// The names of code that the kernel generated, such as BPF programs. Each has a module of its
    /// own.
    generated: Map<ModuleId, StrId>,
}

/// A module and its load address: where the start of its file would be, going by a mapping of its
/// code.
#[derive(PartialEq, Eq, Hash)]
struct CodeBase {
    module: ModuleId,
    address: u64,
}

impl CodeBase {
    fn of(mapping: &Mapping) -> Self {
        Self {
            module: mapping.module,
            address: mapping.start.wrapping_sub(mapping.offset),
        }
    }
}

/// A process that has exited, and whose mappings are still kept.
struct EndedProcess {
    pid: u32,
    /// Tells its space from that of a later process with the same pid.
    version: u32,
    /// How many mappings it holds.
    mappings: usize,
}

/// `PERF_RECORD_MISC_FORK_EXEC`, which perf sets on the forks that it synthesizes for processes
/// that were already running. Those do not inherit their parent's mappings.
pub const MISC_FORK_IS_SYNTHESIZED: u16 = 1 << 13;

impl MachineState {
    /// The space of the process `pid`, or the kernel's for `None`.
    #[inline]
    pub fn space(&self, pid: Option<u32>) -> &VersionedSpace {
        pid.map_or(&self.kernel, |pid| {
            self.processes.get(&pid).unwrap_or(&self.empty_space)
        })
    }

    /// The spaces that the addresses of a sample of `pid` may be in, indexed by `ChainContext`.
    #[inline]
    pub fn spaces(&self, pid: u32) -> [&VersionedSpace; 3] {
        [&self.kernel, self.space(Some(pid)), &self.empty_space]
    }

    /// The frame at `address`. `cache` remembers the answers.
    #[inline]
    pub fn frame(
        &self,
        catalog: &mut Catalog,
        cache: &mut AddressCache,
        space: &VersionedSpace,
        address: u64,
    ) -> FrameId {
        FrameId(cache.number(space.version, address, || {
            catalog.frame(self.find_frame(space, address)).0
        }))
    }

    /// Locates a data address of process `pid` in a binary, so that a lock there can be named. The
    /// binary is that of the nearest code below the address, since a binary's data follows its
    /// code.
    pub fn data_address(&self, pid: u32, address: u64) -> Option<DataAddress> {
        /// How many mappings are searched. Between a binary's code and its data lie at most its
        /// constants, its relocated data and the gaps around them.
        const MAX_MAPPINGS_BETWEEN: usize = 8;
        let mut below = self
            .space(Some(pid))
            .mappings
            .at_or_below(address)
            .take(MAX_MAPPINGS_BETWEEN);
        let code = below.find(|mapping| self.code.contains(&CodeBase::of(mapping)))?;
        Some(DataAddress {
            module: code.module,
            address: code.relative(address),
        })
    }

    fn find_frame(&self, space: &VersionedSpace, address: u64) -> Frame {
        let generated = space
            .generated
            .as_ref()
            .filter(|generated| generated.find(address).is_some());
        self.named(generated.unwrap_or(&space.mappings).frame(address, false))
    }

    /// `frame` with its name, if it is in code that the kernel generated.
    pub fn named(&self, frame: Frame) -> Frame {
        match (frame, self.generated.get(&frame.module())) {
            (Frame::Address { module, address }, Some(&name)) => Frame::Named(NamedFrame {
                name,
                module,
                address,
                ..NamedFrame::default()
            }),
            _ => frame,
        }
    }

    /// The thread `tid` and the versions of its spaces, from a small cache.
    #[inline(always)]
    pub fn task(&mut self, catalog: &mut Catalog, pid: u32, tid: u32) -> ThreadView {
        let slot = tid as usize % self.recent.len();
        if self.recent[slot].ids != [pid, tid] || self.recent[slot].changes != Some(self.changes) {
            let thread = self.thread(catalog, pid, tid);
            let task = ThreadView {
                thread,
                versions: SpaceVersions::of(&self.kernel, self.space(Some(pid))),
            };
            self.recent[slot] = CachedThreadView {
                ids: [pid, tid],
                changes: Some(self.changes),
                task,
            };
        }
        self.recent[slot].task
    }

    /// The current thread with this tid. One that no record has named is called `:TID`, as in perf.
    #[inline]
    pub fn thread(&mut self, catalog: &mut Catalog, pid: u32, tid: u32) -> ThreadId {
        match self.threads.get(&tid) {
            Some(&thread) => thread,
            None if tid == u32::MAX => ThreadId::default(),
            None => {
                let name = catalog.strings.intern(&if tid == 0 {
                    "swapper".to_owned()
                } else {
                    format!(":{tid}")
                });
                self.name(catalog, pid, tid, name)
            }
        }
    }

    /// The thread `tid` of the process `pid`, if a record has named it.
    pub fn known_thread(&self, catalog: &Catalog, pid: u32, tid: u32) -> Option<ThreadId> {
        let thread = self.threads.get(&tid).copied();
        thread.filter(|&thread| catalog[thread].pid == Some(pid))
    }

    /// Gives the thread `tid` a name, and returns its new id in the catalog.
    fn name(&mut self, catalog: &mut Catalog, pid: u32, tid: u32, name: StrId) -> ThreadId {
        let thread = catalog.thread(Thread {
            id: tid.into(),
            pid: Some(pid),
            name,
        });
        self.threads.insert(tid, thread);
        self.alive.insert((pid, tid));
        thread
    }

    /// Notes that a thread has exited. Samples of a process go on after its exit, for as long as
    /// the kernel takes to tear it down, so its mappings are dropped only when memory calls for it.
    pub fn end_thread(&mut self, pid: u32, tid: u32) {
        const MAX_ENDED_MAPPINGS: usize = 1 << 18;
        self.changes += 1;
        self.alive.remove(&(pid, tid));
        if self.keeps_ended || self.is_alive(pid) {
            return;
        }
        let space = self.space(Some(pid));
        let ended = EndedProcess {
            pid,
            version: space.version,
            mappings: space.mappings.len().max(1),
        };
        self.ended_mappings += ended.mappings;
        self.ended.push_back(ended);
        while self.ended_mappings > MAX_ENDED_MAPPINGS
            && self.ended.len() > 256
            && let Some(oldest) = self.ended.pop_front()
        {
            self.ended_mappings -= oldest.mappings;
            if !self.is_alive(oldest.pid) && self.space(Some(oldest.pid)).version == oldest.version
            {
                self.processes.remove(&oldest.pid);
            }
        }
    }

    fn is_alive(&self, pid: u32) -> bool {
        self.alive
            .range((pid, 0)..=(pid, u32::MAX))
            .next()
            .is_some()
    }

    /// Refuses a recording whose processes have too many mappings at once. Each fork can copy all
    /// of a process's mappings, so a small file could otherwise fill the memory.
    pub fn check_size(&mut self) -> Result<()> {
        // Counting takes a pass over every process, so it waits for some growth.
        if self.held <= limits::MAX_MAPPINGS.max(self.counted + limits::MAX_MAPPINGS / 64) {
            return Ok(());
        }
        self.held = self
            .processes
            .values()
            .map(|space| space.mappings.len() / Arc::strong_count(&space.mappings))
            .sum();
        self.counted = self.held;
        if self.held > limits::MAX_MAPPINGS {
            let limit = limits::MAX_MAPPINGS;
            return Err(Error::input(format!(
                "its processes have more than the limit of {limit} mappings at once"
            )));
        }
        Ok(())
    }

    /// Puts in place the generated code that has replaced other code by `time`.
    #[inline(always)]
    pub fn advance_to(&mut self, time: u64) {
        while self.schedule.has_due(time) {
            self.place_next();
        }
    }

    #[cold]
    fn place_next(&mut self) {
        if let Some((pid, mapping)) = self.schedule.take_next() {
            Arc::make_mut(
                self.space_to_change(Some(pid))
                    .generated
                    .get_or_insert_default(),
            )
            .map(mapping);
        }
    }

    /// Whether records of this type change the threads' names or the mappings.
    pub fn is_changed_by(kind: u32) -> bool {
        matches!(
            kind,
            record::MMAP | record::MMAP2 | record::COMM | record::FORK | record::KSYMBOL
        )
    }

    /// Applies a record that [changes](Self::is_changed_by) the machine. `None` if it is malformed.
    pub fn apply(
        &mut self,
        catalog: &mut Catalog,
        record: &PerfRecord<'_>,
        header: &PerfHeader,
        binaries: &dyn Unwind,
    ) -> Option<()> {
        self.changes += 1;
        let mut words = LittleEndianCursor(record.body);
        match record.kind {
            record::COMM => {
                let pid = words.u32()?;
                let tid = words.u32()?;
                let name = catalog.strings.intern(&c_string(words.0));
                let thread = self.name(catalog, pid, tid, name);
                if pid == tid {
                    catalog.last_main_threads.insert(pid, thread);
                }
            }
            record::FORK => {
                let pid = words.u32()?;
                let parent_pid = words.u32()?;
                let tid = words.u32()?;
                let parent_tid = words.u32()?;
                catalog.last_main_threads.remove(&tid);
                match self.threads.get(&parent_tid) {
                    Some(&parent) => drop(self.name(catalog, pid, tid, catalog[parent].name)),
                    None => drop(self.threads.remove(&tid)),
                }
                if pid != parent_pid && record.misc & MISC_FORK_IS_SYNTHESIZED == 0 {
                    self.processes
                        .insert(pid, self.space(Some(parent_pid)).clone());
                }
            }
            record::KSYMBOL => {
                let start = words.u64()?;
                let length = words.u32()?;
                let _kind_and_flags = words.u32()?;
                let name = c_string(words.0);
                let module = catalog.module(Module::new(format!("[{name}]"), Addressing::Kernel));
                self.generated
                    .insert(module, catalog.frame_strings.intern(&name));
                self.map(
                    None,
                    Mapping {
                        start,
                        end: start.saturating_add(length.into()),
                        offset: start,
                        module,
                    },
                );
            }
            _ => {
                let NewMapping {
                    pid,
                    mapping,
                    is_code_of_file,
                } = mappings::read(catalog, record, &header.build_ids, binaries)?;
                self.map(pid, mapping);
                if is_code_of_file && self.locates_data {
                    self.code.insert(CodeBase::of(&mapping));
                }
                if let Addressing::JitDump(pid) = catalog[mapping.module].addressing
                    && self.jit_dumps.insert(mapping.module)
                    && let Some(log) = binaries.jit_log(catalog, &catalog[mapping.module], pid)
                {
                    let attr = &header.attrs.all[header.attrs.owner(record)?];
                    let mapped_at = attr
                        .sample_id(record.body)
                        .map_or(0, |sample_id| sample_id.time);
                    let timing = if attr.is_monotonic {
                        JitClock::SameClock
                    } else {
                        JitClock::MappedAt(mapped_at)
                    };
                    let generated = self.schedule.add(catalog, pid, mapping.module, log, timing);
                    self.space_to_change(Some(pid)).generated = Some(Arc::new(generated));
                }
            }
        }
        Some(())
    }

    /// Adds a mapping to the process `pid`, or to the kernel for `None`.
    fn map(&mut self, pid: Option<u32>, mapping: Mapping) {
        let mappings = &mut self.space_to_change(pid).mappings;
        let copied = if Arc::strong_count(mappings) > 1 {
            mappings.len()
        } else {
            0
        };
        Arc::make_mut(mappings).map(mapping);
        // The new mapping may also have split another in two.
        self.held += copied + 2;
    }

    /// Gives a space a new version, and returns it to be changed.
    fn space_to_change(&mut self, pid: Option<u32>) -> &mut VersionedSpace {
        self.changes += 1;
        let space = pid.map_or(&mut self.kernel, |pid| {
            self.processes.entry(pid).or_default()
        });
        self.versions = self.versions % (u32::MAX - 1) + 1;
        space.version = self.versions;
        space
    }
}
