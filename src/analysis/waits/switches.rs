//! Time off the CPU, from context switches.

use crate::analysis::{EventSelector, Span};
use crate::diagnostics::{AnalysisNotice, Warning};
use crate::model::{Catalog, Event, Map, Meaning, SpanClass, StrId, SwitchReason, TimeRange};

#[derive(Default)]
struct ThreadSwitchState {
    /// Taken just before the switch: it has the stack, but not the exact time.
    leaving: Option<Span>,
    off: Option<Span>,
    ended: bool,
}

#[derive(Default)]
pub struct SwitchTracker {
    pub keeps_payloads: bool,
    threads: Map<u64, ThreadSwitchState>,
    /// Switch records are present. They are exact and complete, so the scheduler's events then give only stacks.
    has_switch_records: bool,
    resumed: u64,
    /// Times that a thread left the CPU twice with no sign of its return in between.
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
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        match event.meaning {
            Meaning::Yield { .. }
            | Meaning::SwitchOut(_)
            | Meaning::SwitchIn
            | Meaning::ThreadEnd => {}
            // Context switches, where they were recorded too, tell of the same waits.
            Meaning::Waited if !self.has_switch_records && self.resumed == 0 => {
                let span = Span::open(
                    event,
                    StrId::default(),
                    SpanClass::Wait,
                    selector.verdict(catalog, event),
                );
                let time = TimeRange {
                    start: event.time.saturating_sub(event.period),
                    end: event.time,
                };
                return Some(Span {
                    switched: true,
                    time,
                    ..span
                });
            }
            _ => return None,
        }
        let id = catalog[event.thread].id;
        let mut open = |why| {
            let meets_condition = selector.verdict(catalog, event);
            let payload = if self.keeps_payloads {
                event.payload.to_vec()
            } else {
                Vec::new()
            };
            Span {
                switched: true,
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
            Meaning::Yield { why, next } => {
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

    /// The threads that were still off the CPU at the end, if their return would have been seen.
    pub fn finish(&mut self) -> Vec<Span> {
        let sees_returns = self.are_known();
        self.threads
            .drain()
            .filter(|(_, state)| sees_returns && !state.ended)
            .filter_map(|(_, state)| state.off)
            .collect()
    }

    /// Whether the moments at which threads took and left a CPU are known.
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
