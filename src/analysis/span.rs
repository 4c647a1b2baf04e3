//! A span of time on a thread, such as a call or a wait, and what is known about who ended it.

use crate::model::sums::StoredSpans;
use crate::model::{
    Catalog, CpuContext, Event, KindId, LockUse, Meaning, SpanClass, StackId, StrId, ThreadId,
    TimeRange, Waker,
};

/// The time from one event to the event that ends it. The kind, thread, CPU, stack and payload are
/// those of the first event.
#[derive(Debug, Clone)]
pub struct Span {
    pub kind: KindId,
    /// The empty string if the span is named after its kind of event.
    pub name: StrId,
    pub class: SpanClass,
    /// Whether it comes from context switches rather than from an entry and an exit.
    pub is_from_switches: bool,
    /// Whether one event gave both its start and its length.
    pub is_single_event: bool,
    pub time: TimeRange,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    /// Empty unless the span's finder was asked to keep payloads.
    pub payload: Vec<u8>,
    /// Whether its fields meet the user's condition. It is `None` as long as no event of the span
    /// has had the fields that the condition names.
    pub meets_condition: Option<bool>,
    /// The lock and the wake-up of a wait. Present only if attribution was asked for.
    pub attribution: Option<Box<WaitAttribution>>,
    /// How many spans this is the sum of, if it is not one with its own times.
    pub summed: Option<u64>,
}

impl Span {
    /// A span that begins at `event`, and has no length yet.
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
            is_from_switches: false,
            is_single_event: false,
            time,
            thread,
            cpu,
            stack,
            payload: Vec::new(),
            meets_condition,
            attribution: None,
            summed: None,
        }
    }

    /// The span for those that `event` brings from the summed past of a recording.
    pub(crate) fn stored(event: &Event<'_>, stored: &StoredSpans, is_attributed: bool) -> Self {
        let StoredSpans { key, sum, is_whole } = *stored;
        let end = event.time.saturating_add(sum.nanoseconds);
        let attribution = || WaitAttribution {
            waking: key.cause.waker.map(|waker| WakeEvent {
                waker,
                time: end.saturating_sub(sum.ready),
            }),
            lock: key.cause.lock,
            holder: key.cause.holder,
            is_unended: false,
        };
        let span = Self {
            kind: key.start.kind,
            stack: key.start.stack,
            is_from_switches: key.is_from_switches,
            attribution: is_attributed.then(|| Box::new(attribution())),
            summed: (!is_whole).then_some(sum.count),
            ..Self::open(event, key.name, key.class, Some(true))
        };
        span.closed_at(end)
    }

    pub(crate) fn closed_at(mut self, time: u64) -> Self {
        self.time.end = time.max(self.time.start);
        self
    }

    /// Whether the span's end may have been logged on another CPU, and overwritten when that CPU's
    /// ring buffer wrapped. An idle period cannot be, since it ends on the CPU where it began.
    pub(crate) fn may_have_lost_its_end(&self, catalog: &Catalog) -> bool {
        self.class != SpanClass::Idle
            && catalog
                .complete_from
                .is_some_and(|complete| self.time.start < complete)
    }

    /// Whether other spans may lie inside this one, and take their time out of its own.
    pub(crate) fn nests(&self) -> bool {
        self.is_single_event && self.class == SpanClass::Call
    }

    /// Identifies the span's name without looking up its text.
    pub(crate) fn name_key(&self) -> SpanName {
        match self.name {
            _ if self.is_from_switches => SpanName::OffCpu(self.class),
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

/// Where a span's name comes from. Equal values stand for equal names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SpanName {
    OffCpu(SpanClass),
    OfKind(KindId),
    Own(StrId),
}

/// The moment at which a thread was made runnable, and by whom.
#[derive(Debug, Clone, Copy)]
pub struct WakeEvent {
    pub waker: Waker,
    pub time: u64,
}

impl WakeEvent {
    /// The waking that `event` causes. The event is a wake-up, or the release of a lock.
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

/// What is known about a wait besides its own stack: what it was for, and what ended it.
#[derive(Debug, Clone, Copy, Default)]
pub struct WaitAttribution {
    pub waking: Option<WakeEvent>,
    pub lock: Option<LockUse>,
    /// Of the threads that handed the lock on during the wait, the one that had held it longest.
    pub holder: Option<Waker>,
    /// Whether the wait was still going on when the recording ended.
    pub is_unended: bool,
}
