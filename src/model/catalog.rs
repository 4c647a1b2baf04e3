//! Everything that the ids in one input's events refer to, and what the reader learnt about the input as a whole.

use std::ops::Index;
use std::sync::Arc;

use super::{
    Callers, Decode, Frame, FrameId, Interner, KindId, Module, ModuleId, NamedFrame, Novelty, RecordedStacks, Result,
    SiteId, StackId, StrId, Strings, ThreadId, Unit, Value, Warning,
};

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
pub struct Kind {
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

impl Kind {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A kind whose events are statistical samples with periods in `unit`.
    pub fn sampled(name: impl Into<String>, unit: Unit) -> Self {
        Self { unit, sampled: true, ..Self::new(name) }
    }

    pub fn side_band(name: &str) -> Self {
        Self { side_band: true, ..Self::new(name) }
    }

    /// Whether a user who writes `wanted` means this kind. perf's `/terms/`, `:u` and `group:` may be left out.
    pub fn answers_to(&self, wanted: &str) -> bool {
        let is_modifier = |text: &str| text.bytes().all(|letter| b"ukhIGHpPSDWebR".contains(&letter));
        let mut pieces = self.name.split('/');
        let head = pieces.next().unwrap_or_default();
        let bare = head.rsplit_once(':').filter(|(_, tail)| is_modifier(tail)).map_or(head, |(name, _)| name);
        let in_group = bare.split_once(':').map(|(_, name)| name);
        let in_unit = pieces.next().and_then(|terms| terms.split([',', ':']).next());
        [Some(self.name.as_str()), Some(bare), in_group, in_unit].contains(&Some(wanted))
    }

    /// The name without the type of core. On a hybrid processor, perf records one event as one kind for each type.
    pub fn family(&self) -> &str {
        ["cpu_core/", "cpu_atom/", "cpu_lowpower/"]
            .iter()
            .find_map(|core| self.name.strip_prefix(core))
            .unwrap_or(&self.name)
    }

    pub fn describe(&self, payload: &[u8]) -> String {
        self.decoder.as_ref().map(|decoder| decoder.describe(payload)).unwrap_or_default()
    }

    pub fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, Value<'a>)> {
        self.decoder.as_ref().map(|decoder| decoder.fields(payload)).unwrap_or_default()
    }
}

/// Allocations that are alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site {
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
}

#[derive(Debug)]
pub struct GuestModule {
    pub path: String,
    pub base: u64,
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

/// The Linux machine that made a recording.
#[derive(Debug, Default)]
pub struct Host {
    /// As `uname -m` and `uname -r` print them; empty when unknown.
    pub arch: String,
    pub release: String,
    /// A kernel symbol and where it was, which changes with every boot.
    pub kernel_anchor: Option<(String, u64)>,
}

/// The tables and facts of one input.
#[derive(Debug, Default)]
pub struct Catalog {
    pub strings: Strings,
    pub modules: Interner<Module>,
    pub frames: Interner<Frame>,
    pub stacks: RecordedStacks,
    pub threads: Interner<Thread>,
    pub sites: Interner<Site>,
    /// In the order declared, which is the order of preference.
    pub kinds: Vec<Kind>,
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
    /// Present for OSv traces, which each CPU logs to a ring of its own.
    pub guest: Option<Guest>,
    pub host: Host,
    /// Leak suppressions that the program itself declared.
    pub suppressions: Vec<String>,
    pub warnings: Vec<Warning>,
}

impl Catalog {
    /// A catalog in which every default id means "none" or "unknown".
    pub fn new() -> Self {
        let mut catalog = Self::default();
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
        let name = self.strings.intern(name);
        self.frame(Frame::Named(NamedFrame { name, ..NamedFrame::default() }))
    }

    /// Interns a stack, innermost frame first.
    pub fn stack(&mut self, frames: &[FrameId]) -> Result<StackId> {
        self.stacks.add(frames, Callers::default(), Novelty::MaybeKnown)
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.intern(thread))
    }

    pub fn site(&mut self, site: Site) -> SiteId {
        SiteId(self.sites.intern(site))
    }

    pub fn declare(&mut self, kind: Kind) -> KindId {
        self.kinds.push(kind);
        KindId(self.kinds.len() as u32 - 1)
    }

    pub fn thread_name(&self, thread: ThreadId) -> &str {
        &self.strings[self[thread].name]
    }

    pub fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(Warning::new(message));
    }

    pub fn note(&mut self, message: impl Into<String>) {
        self.warnings.push(Warning::note(message));
    }

    /// Records that reading stopped early. `what` gives the cause and the place.
    pub fn cut(&mut self, what: impl std::fmt::Display) {
        self.cut_short = true;
        self.warn(format!("{what}; everything before that is reported"));
    }
}

macro_rules! index_by {
    ($($id:ty => $table:ident: $item:ty),*) => {$(
        impl Index<$id> for Catalog {
            type Output = $item;

            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }
    )*};
}

index_by!(ModuleId => modules: Module, FrameId => frames: Frame, ThreadId => threads: Thread,
    SiteId => sites: Site, KindId => kinds: Kind);
