//! Everything that the ids in one input's events refer to, and what the reader learnt about the input as a whole.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::{
    Conventions, Decode, EventName, FieldValue, Frame, FrameId, Host, Interner, KindId, Locks,
    Module, ModuleId, NamedFrame, Recorder, SiteId, StackId, Stacks, StrId, Strings, ThreadId,
    Unit,
};
use crate::diagnostics::{ReadingNotice, Result, Warning};

/// A thread under one of its names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// A thread id, or the thread's address in an OSv guest.
    pub id: u64,
    pub pid: Option<u32>,
    pub name: StrId,
}

/// A kind of event: a tracepoint, a counter, or a column of a profile.
#[derive(Debug, Clone, Default)]
pub struct EventKind {
    pub name: String,
    /// The unit of its events' periods.
    pub unit: Unit,
    pub decoder: Option<Arc<dyn Decode>>,
    /// Its events are a statistical sample rather than a complete log.
    pub sampled: bool,
    /// Samples a second, where periods are not times and the rate was fixed.
    pub frequency: Option<u64>,
    /// Its stacks begin inside the timer interrupt that took them.
    pub from_timer: bool,
    /// It is a column of sums, which a weight of the same name picks.
    pub is_column: bool,
    /// Its events are bookkeeping: they inform analyses, but are neither counted nor listed.
    pub side_band: bool,
}

impl EventKind {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// A kind whose events are statistical samples with periods in `unit`.
    pub fn sampled(name: impl Into<String>, unit: Unit) -> Self {
        Self {
            unit,
            sampled: true,
            ..Self::new(name)
        }
    }

    pub fn side_band(name: &str) -> Self {
        Self {
            side_band: true,
            ..Self::new(name)
        }
    }

    /// Whether a user who writes `wanted` means this kind.
    pub fn answers_to(&self, wanted: &str) -> bool {
        EventName::parse(&self.name).answers_to(wanted)
    }

    /// What the kinds that one event is recorded as, on each type of core, have in common.
    pub fn family(&self) -> &str {
        EventName::parse(&self.name).family()
    }

    pub fn describe(&self, payload: &[u8]) -> String {
        self.decoder
            .as_ref()
            .map(|decoder| decoder.describe(payload))
            .unwrap_or_default()
    }

    pub fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        self.decoder
            .as_ref()
            .map(|decoder| decoder.fields(payload))
            .unwrap_or_default()
    }
}

/// Allocations that are alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct AllocationSite {
    pub stack: StackId,
    pub thread: ThreadId,
    pub cpu: u32,
    pub allocator: StrId,
    pub requested: u64,
    pub allocated: Option<u64>,
    /// 0 when unknown.
    pub alignment: u64,
}

/// What an OSv dump says of the guest's code.
#[derive(Debug, Default)]
pub struct Guest {
    pub modules: Vec<GuestModule>,
    /// In the order listed.
    pub symbols: Vec<GuestSymbol>,
    /// The files that naming has found to be of another build than the one that ran.
    pub other_builds: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct GuestModule {
    pub path: String,
    pub base: u64,
    /// Where it lay in the guest.
    pub addresses: Range<u64>,
}

impl GuestModule {
    /// The path that we give the kernel, which a dump lists without one.
    pub const KERNEL: &str = "loader.elf";
}

#[derive(Debug)]
pub struct GuestSymbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub file: String,
    /// Offsets into the symbol, each with the line that starts there.
    pub lines: Vec<(u32, u32)>,
}

/// How often samples were taken, as an input that has no times may still say.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SamplingRate {
    /// What was counted between samples, and in which unit: `cpu` and `nanoseconds`, or `space` and `bytes`.
    pub name: String,
    pub unit: String,
    pub period: u64,
}

/// The tables and facts of one input.
#[derive(Debug)]
pub struct Catalog {
    pub conventions: &'static Conventions,
    /// The names of threads, spans and allocators.
    pub strings: Strings,
    /// The names and files of frames.
    pub frame_strings: Strings,
    pub modules: Interner<Module>,
    pub frames: Interner<Frame>,
    pub stacks: Stacks<FrameId>,
    pub threads: Interner<Thread>,
    /// By pid, for processes that are not simply named after their main threads.
    pub process_names: super::Map<u32, StrId>,
    /// Thread 0 is a thread like any other. Elsewhere it is the idle task, or stands for an unknown thread.
    pub tid_zero_is_ordinary: bool,
    pub sites: Interner<AllocationSite>,
    pub locks: Locks,
    /// In the order declared, which is the order of preference.
    pub kinds: Vec<EventKind>,
    /// The spans that some kind of event can end.
    pub closable_spans: Vec<StrId>,
    pub has_times: bool,
    /// Events of different kinds may be counted together.
    pub kinds_add_up: bool,
    /// Stacks were walked by frame pointer.
    pub frame_pointer_walk: bool,
    /// Frees were being recorded, so a block without one was not freed.
    pub has_frees: bool,
    /// The input ends before the recording did.
    pub cut_short: bool,
    /// Events that the recorder says it dropped.
    pub lost_events: u64,
    /// Samples whose stacks reached the recorder's depth limit.
    pub cut_stacks: u64,
    /// Before this time some CPU's events were overwritten.
    pub complete_from: Option<u64>,
    /// For naming the frames whose addressing is a guest's.
    pub guest: Guest,
    pub host: Host,
    pub sampling: Option<SamplingRate>,
    /// When an input whose events have no times began and ended, in nanoseconds since 1970, or from 0 if it says only
    /// how long it took.
    pub stated_time: Option<super::TimeRange>,
    /// Leak suppressions that the program itself declared.
    pub suppressions: Vec<String>,
    pub warnings: Vec<Warning>,
}

impl Catalog {
    /// A catalog in which every default id means "none" or "unknown".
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
            tid_zero_is_ordinary: false,
            sites: Interner::default(),
            locks: Locks::default(),
            kinds: Vec::new(),
            closable_spans: Vec::new(),
            has_times: false,
            kinds_add_up: false,
            frame_pointer_walk: false,
            has_frees: false,
            cut_short: false,
            lost_events: 0,
            cut_stacks: 0,
            complete_from: None,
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

    /// A frame that has a name and nothing else.
    pub fn named_frame(&mut self, name: &str) -> FrameId {
        let name = self.frame_strings.intern(name);
        self.frame(Frame::Named(NamedFrame {
            name,
            ..NamedFrame::default()
        }))
    }

    /// Interns a stack, innermost frame first.
    pub fn stack(&mut self, frames: &[FrameId]) -> Result<StackId> {
        self.stacks.add_whole(frames)
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.intern(thread))
    }

    pub fn site(&mut self, site: AllocationSite) -> SiteId {
        SiteId(self.sites.intern(site))
    }

    pub fn declare(&mut self, kind: EventKind) -> KindId {
        self.kinds.push(kind);
        KindId(self.kinds.len() as u32 - 1)
    }

    pub fn thread_name(&self, thread: ThreadId) -> &str {
        &self.strings[self[thread].name]
    }

    /// Whether a thread is known by its number alone, as one is that was running when a recorded one was woken.
    pub fn is_stranger(&self, thread: ThreadId) -> bool {
        let name = self.thread_name(thread);
        self.conventions.recorder == Recorder::Linux && (name.is_empty() || name.starts_with(':'))
    }

    /// Whether a thread is one that a CPU runs when it has nothing to do.
    pub fn is_idle_task(&self, thread: ThreadId) -> bool {
        let name = self.thread_name(thread);
        match self.conventions.recorder {
            Recorder::Linux => {
                self[thread].id == 0 && !name.is_empty() && !self.tid_zero_is_ordinary
            }
            Recorder::Osv => name
                .strip_prefix("idle")
                .is_some_and(|cpu| cpu.parse::<u32>().is_ok()),
        }
    }

    /// Whether each wake-up by a recorded Linux thread is there, so that a wait without one was ended by something else.
    pub fn records_wakes(&self) -> bool {
        let is_wake =
            |kind: &EventKind| kind.answers_to("sched_waking") || kind.answers_to("sched_wakeup");
        self.lost_events == 0 && self.kinds.iter().any(is_wake)
    }

    pub fn warn(&mut self, notice: impl Into<Warning>) {
        self.warnings.push(notice.into());
    }

    /// Records that reading stopped early. `damage` gives the cause and the place.
    pub fn cut(&mut self, damage: impl std::fmt::Display) {
        self.cut_short = true;
        self.warn(ReadingNotice::CutShort {
            damage: damage.to_string(),
        });
    }
}

super::index_by!(Catalog: ModuleId => modules: Module, FrameId => frames: Frame, ThreadId => threads: Thread,
    SiteId => sites: AllocationSite, KindId => kinds: EventKind);
