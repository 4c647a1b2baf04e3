//! x

use crate::model::{
    Catalog, CpuContext, Event, KindId, LockId, LockKind, Meaning, SpanClass, StackId, StrId,
    ThreadId, TimeRange,
};

/// From an event to the one that ends it. Thread, CPU, stack and payload are the first event's.
#[derive(Debug, Clone)]
pub struct Span {
    pub kind: KindId,
    /// Empty where the kind's name serves.
    pub name: StrId,
    pub class: SpanClass,
    /// Whether it comes from context switches rather than from an entry and an exit.
    pub switched: bool,
    /// Whether one event gave both its start and its length.
    pub is_whole: bool,
    pub time: TimeRange,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    pub payload: Vec<u8>,
    /// Whether its fields meet the user's condition; `None` while no event of the span had them.
    pub verdict: Option<bool>,
    /// Only where they were asked for.
    pub attribution: Option<Box<WaitAttribution>>,
}

impl Span {
    pub(crate) fn open(
        event: &Event<'_>,
        name: StrId,
        class: SpanClass,
        meets_condition: Option<bool>,
    ) -> Self {
        let &Event {
            kind,
            thread,
            cpu,
            stack,
            time,
            ..
        } = event;
        let time = TimeRange {
            start: time,
            end: time,
        };
        Self {
            kind,
            name,
            class,
            switched: false,
            is_whole: false,
            time,
            thread,
            cpu,
            stack,
            payload: Vec::new(),
            verdict: meets_condition,
            attribution: None,
        }
    }

    pub(crate) fn closed_at(mut self, time: u64) -> Self {
        self.time.end = time.max(self.time.start);
        self
    }

    /// Whether its thread may have ended it on another CPU, in the time that a wrapped ring lost. An idle period ends on
    /// the CPU where it began.
    pub(crate) fn may_have_lost_its_end(&self, catalog: &Catalog) -> bool {
        self.class != SpanClass::Idle
            && catalog
                .complete_from
                .is_some_and(|complete| self.time.start < complete)
    }

    /// Whether the spans inside it have their own shares of its time.
    pub(crate) fn nests(&self) -> bool {
        self.is_whole && self.class == SpanClass::Call
    }

    pub(crate) fn name_key(&self) -> SpanName {
        match self.name {
            _ if self.switched => SpanName::OffCpu(self.class),
            name if name == StrId::default() => SpanName::OfKind(self.kind),
            name => SpanName::Own(name),
        }
    }

    pub fn name<'c>(&self, catalog: &'c Catalog) -> &'c str {
        match self.name_key() {
            SpanName::OffCpu(class) => class.off_cpu_name(),
            SpanName::OfKind(kind) => &catalog[kind].name,
            SpanName::Own(name) => &catalog.strings[name],
        }
    }
}

/// Where a span's name comes from. Equal values are equal names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SpanName {
    OffCpu(SpanClass),
    OfKind(KindId),
    Own(StrId),
}

/// What was running when a thread was woken. It need not be the cause: the thread may have been interrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Waker {
    pub thread: ThreadId,
    pub stack: StackId,
    pub context: Option<CpuContext>,
}

#[derive(Debug, Clone, Copy)]
pub struct Waking {
    pub waker: Waker,
    pub time: u64,
}

impl Waking {
    /// `event` is a wake-up, or the release of a lock.
    pub fn by(event: &Event<'_>) -> Self {
        let context = match event.meaning {
            Meaning::Wake(_) => None,
            Meaning::WakeFrom(context, _) => Some(context),
            _ => Some(CpuContext::Thread),
        };
        Self {
            waker: Waker {
                thread: event.thread,
                stack: event.stack,
                context,
            },
            time: event.time,
        }
    }
}

/// A lock, as one wait used it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LockUse {
    pub lock: LockId,
    pub sort: Option<LockKind>,
}

/// What is known of a wait beyond its own stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct WaitAttribution {
    pub waking: Option<Waking>,
    pub lock: Option<LockUse>,
    /// Of those who handed the lock on during the wait, the one who had kept it longest.
    pub holder: Option<Waker>,
    /// It was still going on when the recording ended.
    pub is_unended: bool,
}
