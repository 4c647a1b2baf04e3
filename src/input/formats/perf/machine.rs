//! The recorded machine as it changes: its threads' names, and what each process has mapped.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::address_cache::AddressCache;
use super::header::Header;
use super::jit::{Schedule, Timing};
use super::mappings::Mapped;
use super::words::{Record, Words};
use super::{mappings, record};
use crate::diagnostics::{Error, Result};
use crate::input::Unwind;
use crate::input::shared::binary::c_string;
use crate::model::{
    AddressSpace, Addressing, Catalog, DataAddress, Frame, FrameId, Map, Mapping, Module, ModuleId,
    NamedFrame, Set, StrId, Thread, ThreadId, limits,
};

/// An address space at one moment.
#[derive(Clone, Default)]
pub struct Space {
    pub mappings: Arc<AddressSpace>,
    /// The functions of a jitdump, which lie over anonymous mappings however often those are made anew.
    generated: Option<Arc<AddressSpace>>,
    /// Changes with the mappings, so that caches can tell. Only a space with no mappings has the version 0, and
    /// none has the highest.
    pub version: u32,
}

/// Those of the kernel's space and of a process's. The default is that of no spaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Versions([u32; 2]);

impl Versions {
    pub const NEVER: u32 = u32::MAX;

    #[inline(always)]
    pub fn of(kernel: &Space, user: &Space) -> Self {
        Self([kernel.version, user.version])
    }
}

impl Default for Versions {
    fn default() -> Self {
        Self([Self::NEVER; 2])
    }
}

/// What a sample needs to know of its thread.
#[derive(Clone, Copy, Default)]
pub struct Task {
    pub thread: ThreadId,
    pub versions: Versions,
}

/// A task as it was after so many changes to the machine.
#[derive(Clone, Copy, Default)]
struct RecentTask {
    ids: [u32; 2],
    changes: Option<u64>,
    task: Task,
}

#[derive(Default)]
pub struct Machine {
    /// By the low bits of the thread's id.
    recent: [RecentTask; 32],
    changes: u64,
    kernel: Space,
    /// By pid. One that has none yet gets `nowhere`.
    processes: Map<u32, Space>,
    nowhere: Space,
    versions: u32,
    threads: Map<u32, ThreadId>,
    /// The threads that have not ended, by process.
    alive: BTreeSet<(u32, u32)>,
    /// The processes that have none left, oldest first, and how many mappings they hold.
    ended: VecDeque<Ended>,
    ended_mappings: usize,
    /// Whether samples of a process may come at any time after its end, as the sums of `perf record --off-cpu` do.
    pub keeps_ended: bool,
    /// At least the number of mappings that are held, and that number when they were last counted.
    held: usize,
    counted: usize,
    /// Whether [`data_place`](Self::data_place) may be asked for, and then where files' code has been mapped.
    pub places_data: bool,
    code: Set<CodeBase>,
    jit_dumps: Set<ModuleId>,
    schedule: Schedule,
    /// Code that the kernel generated, such as BPF programs, each in a module of its own.
    generated: Map<ModuleId, StrId>,
}

/// Where the start of a file would be, going by a mapping of its code.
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

struct Ended {
    pid: u32,
    /// Tells its space from that of a later process with the same pid.
    version: u32,
    mappings: usize,
}

const MISC_FORK_IS_MADE_UP: u16 = 1 << 13;

impl Machine {
    /// The kernel's space, or that of a process.
    #[inline]
    pub fn space(&self, pid: Option<u32>) -> &Space {
        pid.map_or(&self.kernel, |pid| {
            self.processes.get(&pid).unwrap_or(&self.nowhere)
        })
    }

    /// The frame at `address`. `cache` remembers the answers.
    #[inline]
    pub fn frame(
        &self,
        catalog: &mut Catalog,
        cache: &mut AddressCache,
        space: &Space,
        address: u64,
    ) -> FrameId {
        FrameId(cache.number(space.version, address, || {
            catalog.frame(self.find_frame(space, address)).0
        }))
    }

    /// An address of process `pid` in terms of the nearest code below it, after which a binary has its data.
    pub fn data_place(&self, pid: u32, address: u64) -> Option<DataAddress> {
        /// Between the two lie at most its constants, its relocated data and the gaps around them.
        const MOST_BETWEEN: usize = 8;
        let mut below = self
            .space(Some(pid))
            .mappings
            .at_or_below(address)
            .take(MOST_BETWEEN);
        let code = below.find(|mapping| self.code.contains(&CodeBase::of(mapping)))?;
        Some(DataAddress {
            module: code.module,
            address: code.relative(address),
        })
    }

    fn find_frame(&self, space: &Space, address: u64) -> Frame {
        let generated = space
            .generated
            .as_ref()
            .filter(|generated| generated.find(address).is_some());
        let frame = generated.unwrap_or(&space.mappings).frame(address, false);
        let named = |&name| {
            Frame::Named(NamedFrame {
                name,
                module: frame.module(),
                address,
                ..NamedFrame::default()
            })
        };
        self.generated.get(&frame.module()).map_or(frame, named)
    }

    #[inline(always)]
    pub fn task(&mut self, catalog: &mut Catalog, pid: u32, tid: u32) -> Task {
        let slot = tid as usize % self.recent.len();
        if self.recent[slot].ids != [pid, tid] || self.recent[slot].changes != Some(self.changes) {
            let thread = self.thread(catalog, pid, tid);
            let task = Task {
                thread,
                versions: Versions::of(&self.kernel, self.space(Some(pid))),
            };
            self.recent[slot] = RecentTask {
                ids: [pid, tid],
                changes: Some(self.changes),
                task,
            };
        }
        self.recent[slot].task
    }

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

    /// Samples of a process follow its exit for as long as the kernel takes to clear it away, so its mappings are
    /// forgotten only when memory calls for it.
    pub fn end_thread(&mut self, pid: u32, tid: u32) {
        const MOST_ENDED_MAPPINGS: usize = 1 << 18;
        self.changes += 1;
        self.alive.remove(&(pid, tid));
        if self.keeps_ended || self.is_alive(pid) {
            return;
        }
        let space = self.space(Some(pid));
        let ended = Ended {
            pid,
            version: space.version,
            mappings: space.mappings.len().max(1),
        };
        self.ended_mappings += ended.mappings;
        self.ended.push_back(ended);
        while self.ended_mappings > MOST_ENDED_MAPPINGS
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

    /// Each fork can copy all of a process's mappings, so a small file could otherwise fill the memory.
    pub fn check_size(&mut self) -> Result<()> {
        // Counting takes a pass over every process, so it waits for some growth.
        if self.held <= limits::MAPPINGS.max(self.counted + limits::MAPPINGS / 64) {
            return Ok(());
        }
        self.held = self
            .processes
            .values()
            .map(|space| space.mappings.len() / Arc::strong_count(&space.mappings))
            .sum();
        self.counted = self.held;
        if self.held > limits::MAPPINGS {
            let limit = limits::MAPPINGS;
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
            Arc::make_mut(self.changing(Some(pid)).generated.get_or_insert_default()).map(mapping);
        }
    }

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
        record: &Record<'_>,
        header: &Header,
        binaries: &dyn Unwind,
    ) -> Option<()> {
        self.changes += 1;
        let mut words = Words(record.body);
        match record.kind {
            record::COMM => {
                let pid = words.u32()?;
                let tid = words.u32()?;
                let name = catalog.strings.intern(&c_string(words.0));
                self.name(catalog, pid, tid, name);
            }
            record::FORK => {
                let pid = words.u32()?;
                let parent_pid = words.u32()?;
                let tid = words.u32()?;
                let parent_tid = words.u32()?;
                match self.threads.get(&parent_tid) {
                    Some(&parent) => drop(self.name(catalog, pid, tid, catalog[parent].name)),
                    None => drop(self.threads.remove(&tid)),
                }
                if pid != parent_pid && record.misc & MISC_FORK_IS_MADE_UP == 0 {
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
                let Mapped {
                    pid,
                    mapping,
                    is_code_of_file,
                } = mappings::read(catalog, record, &header.build_ids, binaries)?;
                self.map(pid, mapping);
                if is_code_of_file && self.places_data {
                    self.code.insert(CodeBase::of(&mapping));
                }
                if let Addressing::JitDump(pid) = catalog[mapping.module].addressing
                    && self.jit_dumps.insert(mapping.module)
                    && let Some(log) = binaries.jit_log(catalog, &catalog[mapping.module], pid)
                {
                    let attr = &header.attrs.all[header.attrs.owner(record)?];
                    let mapped_at = attr.stamp(record.body).map_or(0, |stamp| stamp.time);
                    let timing = if attr.is_monotonic {
                        Timing::SameClock
                    } else {
                        Timing::MappedAt(mapped_at)
                    };
                    let generated = self.schedule.add(catalog, pid, mapping.module, log, timing);
                    self.changing(Some(pid)).generated = Some(Arc::new(generated));
                }
            }
        }
        Some(())
    }

    fn map(&mut self, pid: Option<u32>, mapping: Mapping) {
        let mappings = &mut self.changing(pid).mappings;
        let copied = if Arc::strong_count(mappings) > 1 {
            mappings.len()
        } else {
            0
        };
        Arc::make_mut(mappings).map(mapping);
        // It may have cut another in two.
        self.held += copied + 2;
    }

    /// A space that is about to change.
    fn changing(&mut self, pid: Option<u32>) -> &mut Space {
        self.changes += 1;
        let space = pid.map_or(&mut self.kernel, |pid| {
            self.processes.entry(pid).or_default()
        });
        self.versions = self.versions % (u32::MAX - 1) + 1;
        space.version = self.versions;
        space
    }
}
