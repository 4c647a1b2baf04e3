//! Finds the time that threads spent off the CPU, from context switches.

use crate::analysis::{EventSelector, Span};
use crate::diagnostics::{AnalysisNotice, Warning};
use crate::model::{Catalog, Event, Map, Meaning, SpanClass, StrId, SwitchReason, TimeRange};

/// Whether one thread is off its CPU.
#[derive(Default)]
struct ThreadSwitchState {
    /// A span from the scheduler's event just before a switch record. It has the stack, but not the
    /// exact time.
    leaving: Option<Span>,
    /// The open span, while the thread is off its CPU.
    off: Option<Span>,
    ended: bool,
}

/// Makes a span of each time between a thread's leaving a CPU and its return. An input may tell of
/// those by perf's switch records, by the scheduler's events such as `sched_switch`, or by both.
#[derive(Default)]
pub struct SwitchTracker {
    pub keeps_payloads: bool,
    /// Keyed by the thread's id in the recorded system.
    threads: Map<u64, ThreadSwitchState>,
    /// Switch records are exact and complete, so once one has been seen, the scheduler's events
    /// supply only stacks.
    has_switch_records: bool,
    /// How many times a thread was seen both to leave a CPU and to return.
    resumed: u64,
    /// How many times a thread left a CPU twice with no sign of its return in between.
    missed: u64,
}

fn class_of(why: SwitchReason) -> SpanClass {
    if why == SwitchReason::Preempted {
        SpanClass::Preempted
    } else {
        SpanClass::Wait
    }
}

impl SwitchTracker {
    /// Returns the span that `event` ends, if any.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        match event.meaning {
            Meaning::Deschedule { .. }
            | Meaning::SwitchOut(_)
            | Meaning::SwitchIn
            | Meaning::ThreadEnd => {}
            // Context switches, where they were recorded too, tell of the same waits.
            Meaning::WasBlocked if !self.has_switch_records && self.resumed == 0 => {
                let span = Span::open(
                    event,
                    StrId::default(),
                    SpanClass::Wait,
                    selector.test_event(catalog, event),
                );
                let time = TimeRange {
                    start: event.time.saturating_sub(event.period),
                    end: event.time,
                };
                return Some(Span {
                    is_from_switches: true,
                    time,
                    ..span
                });
            }
            _ => return None,
        }
        let id = catalog[event.thread].id;
        let mut open = |why| {
            let meets_condition = selector.test_event(catalog, event);
            let payload = if self.keeps_payloads {
                event.payload.to_vec()
            } else {
                Vec::new()
            };
            Span {
                is_from_switches: true,
                payload,
                ..Span::open(event, StrId::default(), class_of(why), meets_condition)
            }
        };
        // Thread 0 is every CPU's idle task.
        let mut idle = ThreadSwitchState::default();
        let state = if id == 0 {
            &mut idle
        } else {
            self.threads.entry(id).or_default()
        };
        let resumes = match event.meaning {
            Meaning::Deschedule { why, next } => {
                state.ended = why == SwitchReason::Dead;
                if self.has_switch_records {
                    state.leaving = Some(open(why));
                } else if state
                    .off
                    .as_ref()
                    .is_none_or(|earlier| earlier.kind == event.kind)
                {
                    self.missed += u64::from(state.off.replace(open(why)).is_some());
                }
                next.filter(|_| !self.has_switch_records)
            }
            Meaning::SwitchOut(why) => {
                let earlier = state.off.take();
                self.missed += u64::from(self.has_switch_records && earlier.is_some());
                let span = state
                    .leaving
                    .take()
                    .or(earlier.filter(|_| !self.has_switch_records))
                    .unwrap_or_else(|| open(why));
                let time = TimeRange {
                    start: event.time,
                    end: event.time,
                };
                state.off = Some(Span {
                    class: class_of(why),
                    time,
                    ..span
                });
                self.has_switch_records = true;
                None
            }
            Meaning::SwitchIn => {
                self.has_switch_records = true;
                Some(id)
            }
            _ => {
                state.ended = true;
                None
            }
        };
        let span = self.threads.get_mut(&resumes?)?.off.take()?;
        self.resumed += 1;
        Some(span.closed_at(event.time))
    }

    /// Returns the open spans of the threads that are still off the CPU, provided that their return
    /// would have been seen.
    pub fn finish(&mut self) -> Vec<Span> {
        let sees_returns = self.are_known();
        self.threads
            .drain()
            .filter(|(_, state)| sees_returns && !state.ended)
            .filter_map(|(_, state)| state.off)
            .collect()
    }

    /// Whether the moments at which threads took and left a CPU are known. Without switch records,
    /// fewer than one return in a hundred may be missing.
    pub fn are_known(&self) -> bool {
        self.has_switch_records || self.missed * 100 < self.resumed
    }

    pub fn warning(&self) -> Option<Warning> {
        let all = self.missed + self.resumed;
        let notice = AnalysisNotice::UnendedWaits {
            missed: self.missed,
            all,
            has_switch_records: self.has_switch_records,
        };
        (self.missed > 0).then(|| notice.into())
    }
}
