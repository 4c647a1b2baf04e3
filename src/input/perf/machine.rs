//! The recorded machine as it changes: its threads' names, and what each process has mapped.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::address_cache::AddressCache;
use super::record;
use super::words::{Record, Words};
use crate::input::binary::c_string;
use crate::input::linux::{KERNEL, user_module};
use crate::model::{
    AddressSpace, Addressing, Catalog, Error, Frame, FrameId, Map, Mapping, Module, ModuleId, NamedFrame, Result,
    StrId, Thread, ThreadId, base_name, limits,
};

/// An address space at one moment.
#[derive(Clone, Default)]
pub struct Space {
    pub mappings: Arc<AddressSpace>,
    /// Changes with the mappings, so that caches can tell. Only a space with no mappings has the version 0, and
    /// none has the highest.
    pub version: u32,
}

#[derive(Default)]
pub struct Machine {
    kernel: Space,
    /// By pid. One that has none yet gets `nowhere`.
    processes: Map<u32, Space>,
    nowhere: Space,
    versions: u32,
    threads: Map<u32, ThreadId>,
    /// The threads that have not ended, by process, and the latest processes to have none left.
    alive: BTreeSet<(u32, u32)>,
    ended: VecDeque<u32>,
    /// At least the number of mappings that processes hold in copies of their parents' spaces.
    copied: usize,
    /// Code that the kernel generated, such as BPF programs, each in a module of its own.
    generated: Map<ModuleId, StrId>,
}

const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MISC_FORK_IS_MADE_UP: u16 = 1 << 13;

impl Machine {
    /// The kernel's space, or that of a process.
    #[inline]
    pub fn space(&self, pid: Option<u32>) -> &Space {
        pid.map_or(&self.kernel, |pid| self.processes.get(&pid).unwrap_or(&self.nowhere))
    }

    /// The frame at `address`. `cache` remembers the answers.
    #[inline]
    pub fn frame(&self, catalog: &mut Catalog, cache: &mut AddressCache, space: &Space, address: u64) -> FrameId {
        FrameId(cache.number(space.version, address, || catalog.frame(self.find_frame(space, address)).0))
    }

    fn find_frame(&self, space: &Space, address: u64) -> Frame {
        let frame = space.mappings.frame(address, false);
        let named = |&name| Frame::Named(NamedFrame { name, module: frame.module(), address, ..NamedFrame::default() });
        self.generated.get(&frame.module()).map_or(frame, named)
    }

    #[inline]
    pub fn thread(&mut self, catalog: &mut Catalog, pid: u32, tid: u32) -> ThreadId {
        match self.threads.get(&tid) {
            Some(&thread) => thread,
            None if tid == u32::MAX => ThreadId::default(),
            None => {
                let name = catalog.strings.intern(&if tid == 0 { "swapper".to_owned() } else { format!(":{tid}") });
                self.name(catalog, pid, tid, name)
            }
        }
    }

    fn name(&mut self, catalog: &mut Catalog, pid: u32, tid: u32, name: StrId) -> ThreadId {
        let thread = catalog.thread(Thread { id: tid.into(), pid: Some(pid), name });
        self.threads.insert(tid, thread);
        self.alive.insert((pid, tid));
        thread
    }

    /// Forgets the mappings of a process some time after its last thread ended: its last samples follow its exit.
    pub fn end_thread(&mut self, pid: u32, tid: u32) {
        const REMEMBERED: usize = 256;
        self.alive.remove(&(pid, tid));
        let has_ended = |pid| self.alive.range((pid, 0)..=(pid, u32::MAX)).next().is_none();
        self.ended.extend(Some(pid).filter(|&pid| has_ended(pid)));
        if self.ended.len() > REMEMBERED
            && let Some(oldest) = self.ended.pop_front().filter(|&pid| has_ended(pid))
        {
            self.processes.remove(&oldest);
        }
    }

    /// Each fork can copy all of a process's mappings, so a small file could otherwise fill the memory.
    pub fn check_size(&mut self) -> Result<()> {
        if self.copied > limits::MAPPINGS * 2 {
            self.copied =
                self.processes.values().map(|space| space.mappings.len() / Arc::strong_count(&space.mappings)).sum();
            if self.copied > limits::MAPPINGS {
                return Err(Error::input(format!(
                    "its processes have more than the limit of {} mappings at once",
                    limits::MAPPINGS
                )));
            }
        }
        Ok(())
    }

    pub fn is_changed_by(kind: u32) -> bool {
        matches!(kind, record::MMAP | record::MMAP2 | record::COMM | record::FORK | record::KSYMBOL)
    }

    /// Applies a record that [changes](Self::is_changed_by) the machine. `None` if it is malformed.
    pub fn apply(
        &mut self,
        catalog: &mut Catalog,
        record: &Record<'_>,
        build_ids: &Map<String, Vec<u8>>,
    ) -> Option<()> {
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
                    self.processes.insert(pid, self.space(Some(parent_pid)).clone());
                }
            }
            record::KSYMBOL => {
                let start = words.u64()?;
                let length = words.u32()?;
                let _kind_and_flags = words.u32()?;
                let name = c_string(words.0);
                let module = catalog.module(Module::new(format!("[{name}]"), Addressing::Kernel));
                self.generated.insert(module, catalog.frame_strings.intern(&name));
                self.map(None, Mapping { start, end: start.saturating_add(length.into()), offset: start, module });
            }
            _ => self.apply_mapping(catalog, record, build_ids)?,
        }
        Some(())
    }

    fn apply_mapping(
        &mut self,
        catalog: &mut Catalog,
        record: &Record<'_>,
        build_ids: &Map<String, Vec<u8>>,
    ) -> Option<()> {
        let mut words = Words(record.body);
        let pid = words.u32()?;
        let _tid = words.u32()?;
        let start = words.u64()?;
        let length = words.u64()?;
        let offset = words.u64()?;
        let mut is_code = record.misc & MISC_MMAP_DATA == 0;
        let mut own_id = None;
        let mut inode = 0;
        if record.kind == record::MMAP2 {
            let identity = words.items(24, 1)?;
            let protection = words.u32()?;
            let _flags = words.u32()?;
            is_code = protection & 4 != 0;
            inode = Words(&identity[8..]).u64()?;
            own_id = identity[4..].get(..identity[0].into()).filter(|_| record.misc & MISC_MMAP_BUILD_ID != 0);
        }
        let path = c_string(words.0);
        let is_anonymous = ["//anon", "/dev/zero", "/anon_hugepage", "[heap]", "[stack", "[anon:", "/SYSV", "/memfd:"]
            .iter()
            .any(|start| path.starts_with(start));
        let (mut module, recorded_as) = match path.strip_prefix(KERNEL) {
            Some(anchor) => {
                if !anchor.is_empty() && offset != 0 {
                    catalog.host.kernel_anchor = Some((anchor.to_owned(), offset));
                }
                (Module::new(KERNEL, Addressing::Kernel), KERNEL)
            }
            None if record.is_in_kernel() => {
                let name =
                    base_name(&path).split(".ko").next().unwrap_or_default().trim_matches(['[', ']']).replace('-', "_");
                (Module::new(format!("[{name}]"), Addressing::Kernel), &*path)
            }
            None if is_anonymous && is_code => (user_module(&format!("/tmp/perf-{pid}.map")), ""),
            None => (user_module(&path), &*path),
        };
        module.build_id = own_id.or(build_ids.get(recorded_as).map(Vec::as_slice)).unwrap_or_default().to_vec();
        module.inode = if module.build_id.is_empty() && own_id.is_none() && module.addressing == Addressing::FileOffset
        {
            inode
        } else {
            0
        };
        let offset = if module.addressing == Addressing::FileOffset { offset } else { start };
        // Without the right to see kernel addresses, perf records the kernel as being nowhere.
        let end = if module.path == KERNEL && start == 0 { u64::MAX } else { start.saturating_add(length) };
        let pid = (module.addressing != Addressing::Kernel).then_some(pid);
        self.map(pid, Mapping { start, end, offset, module: catalog.module(module) });
        Some(())
    }

    fn map(&mut self, pid: Option<u32>, mapping: Mapping) {
        let space = pid.map_or(&mut self.kernel, |pid| self.processes.entry(pid).or_default());
        self.versions = self.versions % (u32::MAX - 1) + 1;
        space.version = self.versions;
        self.copied += if Arc::strong_count(&space.mappings) > 1 { space.mappings.len() } else { 0 };
        Arc::make_mut(&mut space.mappings).map(mapping);
    }
}
