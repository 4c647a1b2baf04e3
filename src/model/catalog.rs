//! The catalog of one input: the tables that the ids in its events refer to, and what the reader
//! learnt about the input as a whole.

use super::sums::{Merges, StackKeys};
use super::{
    AllocationSite, Conventions, EventKind, Frame, FrameId, Guest, HeapScan, Holder, Host,
    Interner, KindId, Locks, Module, ModuleId, NamedFrame, RecorderFamily, SamplingScale, SiteId,
    Sites, StackId, Stacks, StrId, Strings, ThreadId,
};
use crate::diagnostics::{GapScope, ReadingNotice, Result, Warning};

/// A thread under one name. A thread that is renamed gets a second entry with the same `id`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// A thread id, or the thread's address in an OSv guest.
    pub id: u64,
    pub pid: Option<u32>,
    /// Its name, in [`Catalog::strings`].
    pub name: StrId,
}

/// How often samples were taken. An input may state this even if its events have no times.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SamplingRate {
    /// What was counted between samples, and in which unit: `cpu` and `nanoseconds`, or `space` and
    /// `bytes`.
    pub name: String,
    pub unit: String,
    pub period: u64,
}

/// The tables and facts of one input.
///
/// A reader fills it while it sends events, so that an event needs only small ids. Index it with an
/// id to get the value: `catalog[event.thread].pid`.
#[derive(Debug)]
pub struct Catalog {
    /// The habits of the tool that wrote the input, such as its clock.
    pub conventions: &'static Conventions,
    /// The names of threads, spans and allocators.
    pub strings: Strings,
    /// The names and files of frames.
    pub frame_strings: Strings,
    pub modules: Interner<Module>,
    pub frames: Interner<Frame>,
    /// Stacks of frames as recorded, before symbolization.
    pub stacks: Stacks<FrameId>,
    pub threads: Interner<Thread>,
    /// The names of processes, by pid. It has only those that are not named after their main
    /// threads.
    pub process_names: super::Map<u32, StrId>,
    /// By pid, the main thread under its last name, if the reader says. That need not be its last
    /// entry in `threads`, since a process can go back to an earlier name.
    pub last_main_threads: super::Map<u32, ThreadId>,
    /// Thread 0 is a thread like any other. In most inputs it is the idle task, or stands for an
    /// unknown thread.
    pub tid_zero_is_ordinary: bool,
    pub sites: Sites,
    /// What the recorder found by scanning processes for pointers, if it scanned any.
    pub scan: Option<HeapScan>,
    /// The latest snapshot of each process that has no scan in `scan`, in time order.
    pub interim_scans: Vec<super::InterimScan>,
    /// The sites that any snapshot so far has had blocks of. It grows as the input is read.
    pub snapshot_sites: super::Set<SiteId>,
    /// The recorder's accounts of resident memory, in time order.
    pub accounts: Vec<super::PageAccount>,
    /// Its frees say how long their blocks lived, and its sites what `realloc` copied.
    pub describes_churn: bool,
    pub locks: Locks,
    /// Indexed by [`KindId`]. Readers declare the kinds in order of preference.
    pub kinds: Vec<EventKind>,
    /// The names of the spans that some declared kind of event can end.
    pub closable_spans: Vec<StrId>,
    /// Its events have timestamps, which those of an aggregated profile lack.
    pub has_times: bool,
    /// Its clock moves in steps of milliseconds, which is too coarse for the lifetimes of blocks.
    pub has_coarse_times: bool,
    /// Events of different kinds may be counted together.
    pub kinds_add_up: bool,
    /// Stacks were walked by frame pointer.
    pub frame_pointer_walk: bool,
    /// The recorder polled sleeping threads for their stacks, so most short waits have none.
    pub has_polled_waits: bool,
    /// Frees were being recorded, so a block without one was not freed.
    pub has_frees: bool,
    /// The input is truncated or damaged, and ends before the recording did.
    pub is_truncated: bool,
    /// The number of events that the recorder says it dropped.
    pub lost_events: u64,
    /// The number of samples whose stacks reached the recorder's depth limit.
    pub truncated_stacks: u64,
    /// The time from which the events of all CPUs are present. Before it, some were overwritten in
    /// a ring buffer.
    pub complete_from: Option<u64>,
    /// The steps of time whose events the recorder has summed, in order and without gaps. Such an
    /// event has some time within its step. It is complete before the first event is sent.
    pub summed_steps: Vec<super::TimeRange>,
    /// What those steps no longer tell apart.
    pub merges: Merges,
    pub stack_keys: StackKeys,
    /// What is needed to symbolize the frames of an OSv guest. Empty for other inputs.
    pub guest: Guest,
    pub host: Host,
    pub sampling: Option<SamplingRate>,
    /// When the recording began and ended, for an input whose events have no times. It is in
    /// nanoseconds since 1970, or from 0 if the input gives only a duration.
    pub stated_time: Option<super::TimeRange>,
    /// Leak suppressions that the program itself declared.
    pub suppressions: Vec<String>,
    pub warnings: Vec<Warning>,
}

impl Catalog {
    /// An empty catalog, in which every default id means "none" or "unknown".
    pub fn new(conventions: &'static Conventions) -> Self {
        let mut catalog = Self {
            conventions,
            strings: Strings::default(),
            frame_strings: Strings::default(),
            modules: Interner::default(),
            frames: Interner::default(),
            stacks: Stacks::default(),
            threads: Interner::default(),
            process_names: super::Map::default(),
            last_main_threads: super::Map::default(),
            tid_zero_is_ordinary: false,
            sites: Sites::default(),
            scan: None,
            interim_scans: Vec::new(),
            snapshot_sites: super::Set::default(),
            accounts: Vec::new(),
            describes_churn: false,
            locks: Locks::default(),
            kinds: Vec::new(),
            closable_spans: Vec::new(),
            has_times: false,
            has_coarse_times: false,
            kinds_add_up: false,
            frame_pointer_walk: false,
            has_polled_waits: false,
            has_frees: false,
            is_truncated: false,
            lost_events: 0,
            truncated_stacks: 0,
            complete_from: None,
            summed_steps: Vec::new(),
            merges: Merges::default(),
            stack_keys: StackKeys::default(),
            guest: Guest::default(),
            host: Host::default(),
            sampling: None,
            stated_time: None,
            suppressions: Vec::new(),
            warnings: Vec::new(),
        };
        catalog.module(Module::default());
        catalog.thread(Thread::default());
        catalog
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.intern(module))
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.intern(frame))
    }

    /// Interns a frame that has a name and nothing else.
    pub fn named_frame(&mut self, name: &str) -> FrameId {
        let name = self.frame_strings.intern(name);
        self.frame(Frame::Named(NamedFrame {
            name,
            ..NamedFrame::default()
        }))
    }

    /// Interns a stack of one frame, which has a name and nothing else.
    pub fn named_stack(&mut self, name: &str) -> Result<StackId> {
        let frame = self.named_frame(name);
        self.stack(&[frame])
    }

    /// Interns a stack, innermost frame first.
    pub fn stack(&mut self, frames: &[FrameId]) -> Result<StackId> {
        self.stacks.add_whole(frames)
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.intern(thread))
    }

    pub fn site(&mut self, site: AllocationSite) -> SiteId {
        self.sites.intern(site)
    }

    /// The time before which events are summed. It is 0 if all are whole.
    pub fn summed_until(&self) -> u64 {
        self.summed_steps.last().map_or(0, |step| step.end)
    }

    /// The mean bytes between the samples of a log of calls, or 0 if it has every call.
    pub fn heap_interval(&self) -> u64 {
        let by_bytes = self.sampling.as_ref().filter(|rate| rate.unit == "bytes");
        by_bytes.map_or(0, |rate| rate.period)
    }

    /// Whether the blocks of `site` are the program's own mappings, and not an allocator's.
    pub fn is_mapping(&self, site: &AllocationSite) -> bool {
        &self.strings[site.allocator] == super::MAPPING_ALLOCATOR
    }

    /// How to scale up the counts of a site. Mappings are never sampled.
    pub fn scale_of(&self, site: &AllocationSite) -> SamplingScale {
        let interval = if self.is_mapping(site) {
            0
        } else {
            self.heap_interval()
        };
        SamplingScale::of_site(site, interval)
    }

    /// Whether every block that was never freed is known to be either lost or reachable.
    pub fn is_wholly_scanned(&self) -> bool {
        let lacks_scan = |warning: &Warning| warning.scope() == Some(GapScope::Scan);
        self.scan.is_some() && !self.is_truncated && !self.warnings.iter().any(lacks_scan)
    }

    /// The stacks that the scan's holders refer to, to be listed or renumbered.
    pub fn holder_stacks(&mut self) -> impl Iterator<Item = &mut StackId> {
        let interim = self.interim_scans.iter_mut().map(|one| &mut one.scan);
        let scans = self.scan.iter_mut().chain(interim);
        scans
            .flat_map(|scan| &mut scan.holders)
            .filter_map(Holder::stack_mut)
    }

    /// The holders of `scan` and then those of each interim scan, numbered as one table.
    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        let interim = self.interim_scans.iter().map(|one| &one.scan);
        let mut count = 0;
        self.scan.iter().chain(interim).flat_map(move |scan| {
            let before = count;
            count += scan.holders.len() as u32;
            scan.holders
                .iter()
                .map(move |one| one.clone().after(before))
        })
    }

    /// The last name of the process `pid`, if any event has its first thread.
    pub fn name_of_process(&self, pid: u32) -> Option<&str> {
        let is_main = |one: &&Thread| one.pid == Some(pid) && one.id == u64::from(pid);
        let main = match self.last_main_threads.get(&pid) {
            Some(&thread) => &self[thread],
            None => self.threads.iter().rfind(is_main)?,
        };
        Some(&self.strings[main.name]).filter(|name| !name.is_empty())
    }

    /// Adds a kind of event. Unlike the other tables, this one does not merge equal values.
    pub fn declare_kind(&mut self, kind: EventKind) -> KindId {
        self.kinds.push(kind);
        KindId(self.kinds.len() as u32 - 1)
    }

    pub fn thread_name(&self, thread: ThreadId) -> &str {
        &self.strings[self[thread].name]
    }

    /// Whether a Linux thread is known only by its id. An example is a thread of another process
    /// that was running when a recorded thread was woken.
    pub fn is_known_only_by_id(&self, thread: ThreadId) -> bool {
        let name = self.thread_name(thread);
        self.conventions.recorder == RecorderFamily::Linux
            && (name.is_empty() || name.starts_with(':'))
    }

    /// Whether a thread is one that a CPU runs when it has nothing to do.
    pub fn is_idle_task(&self, thread: ThreadId) -> bool {
        let name = self.thread_name(thread);
        match self.conventions.recorder {
            RecorderFamily::Linux => {
                self[thread].id == 0 && !name.is_empty() && !self.tid_zero_is_ordinary
            }
            RecorderFamily::Osv => name
                .strip_prefix("idle")
                .is_some_and(|cpu| cpu.parse::<u32>().is_ok()),
        }
    }

    /// Whether the input has every wakeup by a recorded Linux thread. If so, a wait without a
    /// wakeup was ended by something else.
    pub fn has_all_wakeups(&self) -> bool {
        let is_wake = |kind: &EventKind| {
            kind.matches_name("sched_waking") || kind.matches_name("sched_wakeup")
        };
        self.lost_events == 0 && self.kinds.iter().any(is_wake)
    }

    pub fn warn(&mut self, notice: impl Into<Warning>) {
        self.warnings.push(notice.into());
    }

    /// Records that reading stopped early, with a warning. `damage` gives the cause and the place.
    pub fn mark_truncated(&mut self, damage: impl std::fmt::Display) {
        self.is_truncated = true;
        self.warn(ReadingNotice::CutShort {
            damage: damage.to_string(),
        });
    }
}

super::index_by!(Catalog:
    ModuleId => modules: Module,
    FrameId => frames: Frame,
    ThreadId => threads: Thread,
    KindId => kinds: EventKind
);
