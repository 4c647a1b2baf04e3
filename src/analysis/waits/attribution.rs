//! Ties each wait to the lock that it was for and to the wake-up that ended it.

use std::collections::VecDeque;

use crate::analysis::Span;
use crate::model::{
    Catalog, CpuContext, Event, LockId, LockKind, Map, Meaning, SpanClass, StackId, ThreadId,
};

/// A thread can be woken while it is still on its way to sleep, this many nanoseconds before it is seen to wait.
const EARLY_WAKE: u64 = 100_000;
/// A recording of single threads has one wake-up twice, for the waker and then the woken, this close together.
const ECHO: u64 = 50_000;
/// A bound keeps the work linear however many threads queue for a lock.
const HANDOVERS_KEPT: usize = 32;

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

#[derive(Clone, Copy)]
struct Awaited {
    lock: LockUse,
    since: u64,
    /// The thread has slept for it, so a later sleep is for something else.
    has_slept: bool,
}

#[derive(Default)]
struct ThreadState {
    is_waiting: bool,
    /// The latest wake-up while it was not waiting, and the first while it was.
    early: Option<Waking>,
    first: Option<Waking>,
    /// The one that ended its latest wait.
    effective: Option<Waking>,
    awaited: Option<Awaited>,
}

#[derive(Default)]
pub struct WaitAttributor {
    /// By thread id.
    threads: Map<u64, ThreadState>,
    /// The latest of each lock, which stands in where wake-ups were not recorded.
    releases: Map<LockId, Waking>,
    /// The last few times that each lock was handed on.
    handovers: Map<LockId, VecDeque<Waking>>,
}

impl WaitAttributor {
    /// Sees every event, after any span that it ends has been [tied](Self::tie).
    pub fn event(&mut self, catalog: &Catalog, event: &Event<'_>) {
        let id = catalog[event.thread].id;
        match event.meaning {
            Meaning::Wake(woken) | Meaning::WakeFrom(_, woken) => {
                self.wake(woken, Waking::by(event))
            }
            Meaning::Yield { .. } | Meaning::SwitchOut(_) => {
                self.threads.entry(id).or_default().is_waiting = true
            }
            Meaning::Enter(_, SpanClass::Wait) => {
                let state = self.threads.entry(id).or_default();
                state.is_waiting = true;
                // A wake-up is left over if the end of the thread's last wait was lost.
                state.first = None;
            }
            Meaning::Await { lock, sort, .. } => {
                let awaited = Awaited {
                    lock: LockUse { lock, sort },
                    since: event.time,
                    has_slept: false,
                };
                self.threads.entry(id).or_default().awaited = Some(awaited);
            }
            Meaning::Release {
                lock,
                call,
                has_callers,
            } => {
                self.releases.insert(lock, Waking::by(event));
                if has_callers {
                    self.hand_over(lock, Waking::by(event));
                }
                if call.is_some() {
                    self.forget_lock(id);
                }
            }
            Meaning::Leave(_, SpanClass::Call | SpanClass::Lock) => self.forget_lock(id),
            _ => {}
        }
    }

    fn wake(&mut self, id: u64, waking: Waking) {
        let state = self.threads.entry(id).or_default();
        let awaited = state
            .awaited
            .filter(|awaited| !awaited.has_slept && state.first.is_none());
        state.wake(waking);
        if let Some(awaited) = awaited {
            self.hand_over(awaited.lock.lock, waking);
        }
    }

    fn hand_over(&mut self, lock: LockId, waking: Waking) {
        let handovers = self.handovers.entry(lock).or_default();
        if handovers.len() == HANDOVERS_KEPT {
            handovers.pop_front();
        }
        handovers.push_back(waking);
    }

    /// The last in a queue is woken by the one before it, who may have had the lock for no time at all.
    fn longest_holder(&self, lock: LockId, span: &Span) -> Option<Waker> {
        let handovers = self.handovers.get(&lock)?;
        let is_whole = handovers.len() < HANDOVERS_KEPT;
        let mut since = if is_whole {
            span.time.start
        } else {
            span.time.start.max(handovers[0].time)
        };
        let during = handovers
            .iter()
            .filter(|handover| handover.time >= span.time.start);
        let longest = during.max_by_key(|handover| {
            handover
                .time
                .saturating_sub(std::mem::replace(&mut since, handover.time))
        });
        longest.map(|handover| handover.waker)
    }

    fn forget_lock(&mut self, id: u64) {
        if let Some(state) = self.threads.get_mut(&id) {
            state.awaited = None;
        }
    }

    /// What is known of a span that has just ended, or that never did.
    pub fn tie(&mut self, catalog: &Catalog, span: &Span) -> WaitAttribution {
        let Some(state) = self.threads.get_mut(&catalog[span.thread].id) else {
            return WaitAttribution::default();
        };
        let is_inside = |waking: &Waking| waking.time >= span.time.start;
        let mut ties = match span.class {
            SpanClass::Wait => state.end_wait(span),
            SpanClass::Lock => {
                let waking = state
                    .effective
                    .filter(is_inside)
                    .or(state.early.filter(is_inside));
                let awaited = state
                    .awaited
                    .filter(|awaited| awaited.since == span.time.start);
                WaitAttribution {
                    waking,
                    lock: awaited.map(|awaited| awaited.lock),
                    ..WaitAttribution::default()
                }
            }
            SpanClass::Preempted => {
                state.is_waiting = false;
                state.first = None;
                return WaitAttribution::default();
            }
            SpanClass::Call | SpanClass::Idle => return WaitAttribution::default(),
        };
        let release = ties
            .lock
            .and_then(|used| self.releases.get(&used.lock))
            .copied()
            .filter(is_inside);
        // A release with a stack says more than the same thread's wake-up without one.
        let says_more = |release: &Waking| {
            ties.waking.is_none_or(|own| {
                own.waker.stack == StackId::default() && own.waker.thread == release.waker.thread
            })
        };
        ties.waking = release.filter(says_more).or(ties.waking);
        ties.holder = ties
            .lock
            .and_then(|used| self.longest_holder(used.lock, span));
        ties
    }
}

impl ThreadState {
    fn wake(&mut self, waking: Waking) {
        let is_echo = |known: Waking| {
            known.waker.thread == waking.waker.thread && waking.time.abs_diff(known.time) < ECHO
        };
        if self.is_waiting {
            self.first = self.first.or(Some(waking));
        } else if !self.early.is_some_and(is_echo) {
            self.early = Some(waking);
        }
    }

    fn end_wait(&mut self, span: &Span) -> WaitAttribution {
        let early = self
            .early
            .take()
            .filter(|early| span.time.start.saturating_sub(early.time) < EARLY_WAKE);
        self.effective = self.first.take().or(early);
        self.is_waiting = false;
        let awaited = self.awaited.as_mut().filter(|awaited| !awaited.has_slept);
        let lock = awaited.map(|awaited| {
            awaited.has_slept = true;
            awaited.lock
        });
        WaitAttribution {
            waking: self.effective,
            lock,
            ..WaitAttribution::default()
        }
    }
}
