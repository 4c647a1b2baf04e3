//! Attributes each wait to the lock that it was for, and to the wake-up that ended it.

use std::collections::VecDeque;

use crate::analysis::span::{Span, WaitAttribution, WakeEvent};
use crate::model::{Catalog, Event, LockId, LockUse, Map, Meaning, SpanClass, StackId, Waker};

/// A thread can be woken while it is still on its way to sleep. A wake-up that comes less than this
/// long before a wait is seen to begin may therefore be the one that ends it.
const MAX_EARLY_WAKE_NS: u64 = 100_000;
/// A per-thread recording has each wake-up twice, once for the waker and once for the woken thread.
/// Two from one waker that are closer together than this are taken to be one.
const MAX_DUPLICATE_GAP_NS: u64 = 50_000;
/// How many handovers of each lock are remembered. The bound keeps the work linear, however many
/// threads queue for a lock.
const MAX_HANDOVERS: usize = 32;

/// A lock that a thread has said it is about to wait for.
#[derive(Clone, Copy)]
struct AwaitedLock {
    lock: LockUse,
    since: u64,
    /// Whether the thread has already slept for this lock, so that a later sleep is for something
    /// else.
    has_slept: bool,
}

/// What has been seen of one thread's current wait, or of its next one.
#[derive(Default)]
struct ThreadWaitState {
    is_waiting: bool,
    /// The latest wake-up that came while the thread was not waiting.
    early: Option<WakeEvent>,
    /// The first wake-up that came during the current wait.
    first: Option<WakeEvent>,
    /// The wake-up that ended the thread's latest wait.
    effective: Option<WakeEvent>,
    awaited: Option<AwaitedLock>,
}

/// Follows wake-ups and lock events, so that it can give the [`WaitAttribution`] of a wait that
/// ends.
#[derive(Default)]
pub struct WaitAttributor {
    /// Keyed by the thread's id in the recorded system.
    threads: Map<u64, ThreadWaitState>,
    /// The latest release of each lock. It stands in for a wake-up that was not recorded.
    releases: Map<LockId, WakeEvent>,
    /// The last few times that each lock was passed to a waiter, oldest first.
    handovers: Map<LockId, VecDeque<WakeEvent>>,
}

impl WaitAttributor {
    /// Takes every event. Any span that the event ends must be [attributed](Self::attribute) first.
    pub fn event(&mut self, catalog: &Catalog, event: &Event<'_>) {
        let id = catalog[event.thread].id;
        match event.meaning {
            Meaning::Wake(woken) | Meaning::WakeFrom(_, woken) => {
                self.wake(woken, WakeEvent::by(event))
            }
            Meaning::Deschedule { .. } | Meaning::SwitchOut(_) => {
                self.threads.entry(id).or_default().is_waiting = true
            }
            Meaning::Enter(_, SpanClass::Wait) => {
                let state = self.threads.entry(id).or_default();
                state.is_waiting = true;
                // A wake-up is left over if the end of the thread's last wait was lost.
                state.first = None;
            }
            Meaning::LockWait { lock, sort, .. } => {
                let awaited = AwaitedLock {
                    lock: LockUse { lock, kind: sort },
                    since: event.time,
                    has_slept: false,
                };
                self.threads.entry(id).or_default().awaited = Some(awaited);
            }
            Meaning::LockRelease {
                lock,
                call,
                has_callers,
            } => {
                self.releases.insert(lock, WakeEvent::by(event));
                if has_callers {
                    self.hand_over(lock, WakeEvent::by(event));
                }
                if call.is_some() {
                    self.forget_lock(id);
                }
            }
            Meaning::Leave(_, SpanClass::Call | SpanClass::Lock) => self.forget_lock(id),
            _ => {}
        }
    }

    fn wake(&mut self, id: u64, waking: WakeEvent) {
        let state = self.threads.entry(id).or_default();
        let awaited = state
            .awaited
            .filter(|awaited| !awaited.has_slept && state.first.is_none());
        state.wake(waking);
        if let Some(awaited) = awaited {
            self.hand_over(awaited.lock.lock, waking);
        }
    }

    fn hand_over(&mut self, lock: LockId, waking: WakeEvent) {
        let handovers = self.handovers.entry(lock).or_default();
        if handovers.len() == MAX_HANDOVERS {
            handovers.pop_front();
        }
        handovers.push_back(waking);
    }

    /// The thread that held `lock` for the longest part of `span`. The waker is often another: the
    /// last thread in a queue is woken by the one before it, which may have held the lock only
    /// briefly.
    fn longest_holder(&self, lock: LockId, span: &Span) -> Option<Waker> {
        let handovers = self.handovers.get(&lock)?;
        let has_all = handovers.len() < MAX_HANDOVERS;
        let mut since = if has_all {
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

    /// Finds the lock and the wake-up of a span that has just ended, or that is open when the input
    /// ends.
    pub fn attribute(&mut self, catalog: &Catalog, span: &Span) -> WaitAttribution {
        let Some(state) = self.threads.get_mut(&catalog[span.thread].id) else {
            return WaitAttribution::default();
        };
        let is_inside = |waking: &WakeEvent| waking.time >= span.time.start;
        let mut attribution = match span.class {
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
        let release = attribution
            .lock
            .and_then(|lock_use| self.releases.get(&lock_use.lock))
            .copied()
            .filter(is_inside);
        // A release with a stack says more than the same thread's wake-up without one.
        let says_more = |release: &WakeEvent| {
            attribution.waking.is_none_or(|own| {
                own.waker.stack == StackId::default() && own.waker.thread == release.waker.thread
            })
        };
        attribution.waking = release.filter(says_more).or(attribution.waking);
        attribution.holder = attribution
            .lock
            .and_then(|lock_use| self.longest_holder(lock_use.lock, span));
        attribution
    }
}

impl ThreadWaitState {
    fn wake(&mut self, waking: WakeEvent) {
        let is_duplicate = |known: WakeEvent| {
            known.waker.thread == waking.waker.thread
                && waking.time.abs_diff(known.time) < MAX_DUPLICATE_GAP_NS
        };
        if self.is_waiting {
            self.first = self.first.or(Some(waking));
        } else if !self.early.is_some_and(is_duplicate) {
            self.early = Some(waking);
        }
    }

    fn end_wait(&mut self, span: &Span) -> WaitAttribution {
        let early = self
            .early
            .take()
            .filter(|early| span.time.start.saturating_sub(early.time) < MAX_EARLY_WAKE_NS);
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
