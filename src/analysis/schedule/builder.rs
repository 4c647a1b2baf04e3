//! Builds a [`Schedule`] from the events of an input.

use super::{
    CpuSample, FirstWakeup, Pause, PauseKind, Schedule, SlowestCall, ThreadLocation, ThreadStart,
    ThreadTrack, TrackId,
};
use crate::analysis::span::{Span, WaitAttribution, WakeEvent};
use crate::analysis::waits::spans::SpanFinder;
use crate::analysis::{Analysis, EventSelector, SelectedSpans, time_on_cpu};
use crate::diagnostics::Result;
use crate::model::{
    Catalog, Event, Map, Meaning, Needs, SpanClass, SwitchReason, ThreadId, TimeRange,
};

/// The analysis that makes a [`Schedule`]. It follows every thread, selected or not, since a
/// critical path can lead through any of them. Its maps are keyed by thread ids of the recorded
/// system.
pub struct ScheduleBuilder {
    finder: SpanFinder,
    /// Finds the calls that pass the filter, if the filter singles out any.
    calls: Option<SelectedSpans>,
    slowest_call: Option<SlowestCall>,
    tracks: Vec<ThreadTrack>,
    /// The latest track of each thread id.
    latest_tracks: Map<u64, TrackId>,
    /// The creation of each thread that has not been seen to run yet.
    forks: Map<u64, ThreadStart>,
    /// The first wake-up of each thread that has not been seen to run yet.
    first_wakeups: Map<u64, FirstWakeup>,
    /// The latest wake-up of each thread.
    wakings: Map<u64, WakeEvent>,
    has_wakes: bool,
}

impl Analysis for ScheduleBuilder {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: false,
        }
    }

    fn needs_whole_events(&self) -> Option<&'static str> {
        Some("following threads through time")
    }

    fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        let is_sum = event.time < catalog.summed_until()
            && matches!(
                event.meaning,
                Meaning::Plain | Meaning::StoredSpans(_) | Meaning::SummedBlocks(..)
            );
        if is_sum {
            return Ok(());
        }
        let is_wake = matches!(event.meaning, Meaning::Wake(_) | Meaning::WakeFrom(..));
        self.has_wakes |= is_wake;
        let is_timed = catalog.conventions.clock.is_running_at(event.time);
        // A wake-up comes from whatever was running, which need not be a thread of the recording.
        let is_bystander = is_wake && catalog.is_known_only_by_id(event.thread);
        let is_thread = catalog[event.thread].id != 0 && !catalog.is_idle_task(event.thread);
        if is_timed && is_thread && !is_bystander {
            self.update_track(catalog, event);
        }
        match (self.finder.event(catalog, selector, event), event.meaning) {
            (Some(span), _) => self.add_pause(catalog, &span),
            // Where the user declares pairs, no others are matched.
            (None, Meaning::Leave(_, SpanClass::Wait)) if selector.filter.pairs.is_empty() => {
                self.add_wait_without_start(catalog, event);
            }
            (None, Meaning::Wake(woken)) => drop(self.wakings.insert(woken, WakeEvent::by(event))),
            _ => {}
        }
        if let Some(call) = self
            .calls
            .as_mut()
            .and_then(|calls| calls.event(catalog, selector, event))
        {
            self.keep_if_slowest(catalog, selector, &call);
        }
        Ok(())
    }
}

impl ScheduleBuilder {
    pub fn new(selects_calls: bool) -> Self {
        Self {
            finder: SpanFinder::with_attribution(),
            calls: selects_calls.then(SelectedSpans::default),
            slowest_call: None,
            tracks: Vec::new(),
            latest_tracks: Map::default(),
            forks: Map::default(),
            first_wakeups: Map::default(),
            wakings: Map::default(),
            has_wakes: false,
        }
    }

    /// Notes on the track of the event's thread what the event says: a sample, a fork, a wake-up,
    /// or the thread's end.
    fn update_track(&mut self, catalog: &Catalog, event: &Event<'_>) {
        let own = self.track_of(catalog, event);
        let track = &mut self.tracks[own.index()];
        track.thread = event.thread;
        track.seen.end = track.seen.end.max(event.time);
        match event.meaning {
            Meaning::Plain if catalog[event.kind].sampled => {
                let &Event {
                    stack,
                    kind,
                    thread,
                    cpu,
                    time,
                    period,
                    ..
                } = event;
                track.samples.push(CpuSample {
                    location: ThreadLocation {
                        stack,
                        kind,
                        thread,
                        cpu,
                    },
                    time,
                    period,
                });
            }
            Meaning::ThreadEnd
            | Meaning::Deschedule {
                why: SwitchReason::Dead,
                ..
            } => track.has_ended = true,
            Meaning::Wake(woken) | Meaning::WakeFrom(_, woken)
                if !self.latest_tracks.contains_key(&woken) =>
            {
                self.first_wakeups.entry(woken).or_insert(FirstWakeup {
                    waking: WakeEvent::by(event),
                    waker: own,
                });
            }
            Meaning::Fork(child) => {
                // A fork may be reported twice, by a record and by a tracepoint, and the child may
                // run in between.
                let is_known = self
                    .latest_tracks
                    .get(&child)
                    .is_some_and(|known| !self.tracks[known.index()].has_ended);
                if !is_known {
                    self.latest_tracks.remove(&child);
                    self.forks.entry(child).or_insert(ThreadStart {
                        parent: own,
                        time: event.time,
                    });
                }
            }
            _ => {}
        }
    }

    /// The current track of the event's thread, which is created if there is none.
    fn track_of(&mut self, catalog: &Catalog, event: &Event<'_>) -> TrackId {
        let id = catalog[event.thread].id;
        *self.latest_tracks.entry(id).or_insert_with(|| {
            self.tracks.push(ThreadTrack {
                thread: event.thread,
                creation: self.forks.remove(&id),
                first_wakeup: self.first_wakeups.remove(&id),
                seen: TimeRange {
                    start: event.time,
                    end: event.time,
                },
                has_ended: false,
                is_selected: false,
                pauses: Vec::new(),
                samples: Vec::new(),
            });
            TrackId(self.tracks.len() as u32 - 1)
        })
    }

    fn add_pause(&mut self, catalog: &Catalog, span: &Span) {
        if !matches!(span.class, SpanClass::Wait | SpanClass::Preempted) {
            return;
        }
        let &Span {
            stack,
            kind,
            thread,
            cpu,
            time,
            ..
        } = span;
        let location = ThreadLocation {
            stack,
            kind,
            thread,
            cpu,
        };
        let kind = if span.class == SpanClass::Preempted {
            PauseKind::Preempted
        } else {
            PauseKind::Blocked
        };
        self.push_pause(
            catalog,
            location,
            time,
            kind,
            span.attribution.as_deref().copied().unwrap_or_default(),
        );
    }

    /// Adds a wait of which only the `end` was recorded. It may have begun at any time since the
    /// thread's last known pause.
    fn add_wait_without_start(&mut self, catalog: &Catalog, end: &Event<'_>) {
        let &Event {
            stack,
            kind,
            thread,
            cpu,
            time,
            ..
        } = end;
        let id = catalog[thread].id;
        let Some(track) = self
            .latest_tracks
            .get(&id)
            .map(|track| &self.tracks[track.index()])
        else {
            return;
        };
        let time = TimeRange {
            start: track.last_resumed(),
            end: time,
        };
        let attribution = WaitAttribution {
            waking: self
                .wakings
                .remove(&id)
                .filter(|waking| waking.time > time.start),
            ..WaitAttribution::default()
        };
        self.push_pause(
            catalog,
            ThreadLocation {
                stack,
                kind,
                thread,
                cpu,
            },
            time,
            PauseKind::Lost,
            attribution,
        );
    }

    fn push_pause(
        &mut self,
        catalog: &Catalog,
        location: ThreadLocation,
        time: TimeRange,
        kind: PauseKind,
        attribution: WaitAttribution,
    ) {
        let track_of = |thread: ThreadId| self.latest_tracks.get(&catalog[thread].id).copied();
        let Some(own) = track_of(location.thread) else {
            return;
        };
        let waker = attribution
            .waking
            .and_then(|waking| track_of(waking.waker.thread));
        let track = &mut self.tracks[own.index()];
        // Clocks that differ between CPUs can make two waits of a thread overlap.
        let start = track.last_resumed().max(time.start);
        track.pauses.push(Pause {
            location,
            time: TimeRange {
                start,
                end: time.end.max(start),
            },
            kind,
            attribution,
            waker,
        });
    }

    /// Remembers `call` if it is the slowest so far. A span between context switches counts as a
    /// call only if the filter names an event, or the input has no other spans.
    fn keep_if_slowest(&mut self, catalog: &Catalog, selector: &EventSelector<'_>, call: &Span) {
        let has_only_waits = selector.filter.pairs.is_empty() && catalog.closable_spans.is_empty();
        let is_call = !call.is_from_switches || selector.filter.event.is_some() || has_only_waits;
        let is_slowest = self
            .slowest_call
            .is_none_or(|slowest| call.time.length() > slowest.time.length());
        if is_call && is_slowest && call.class != SpanClass::Idle {
            let track = self.latest_tracks.get(&catalog[call.thread].id);
            self.slowest_call = track
                .map(|&track| SlowestCall {
                    track,
                    time: call.time,
                })
                .or(self.slowest_call);
        }
    }

    pub fn finish(mut self, catalog: &Catalog, selector: &mut EventSelector<'_>) -> Schedule {
        for span in self.finder.finish(catalog, selector.end) {
            self.add_pause(catalog, &span);
        }
        for call in self
            .calls
            .take()
            .map(|mut calls| calls.finish(catalog, selector))
            .unwrap_or_default()
        {
            self.keep_if_slowest(catalog, selector, &call);
        }
        let is_clock = self.clock_kinds(catalog);
        // Context switches show every thread that leaves a CPU, so with them no thread can block
        // unnoticed.
        let complete_from = catalog
            .complete_from
            .filter(|_| !self.finder.knows_switches());
        for track in &mut self.tracks {
            if let Some(complete_from) = complete_from {
                track.allow_for_losses(complete_from, selector.end.saturating_add(1));
            }
            track.is_selected = selector.wants_thread_and_cpu(catalog, track.thread, 0);
            track
                .samples
                .retain(|sample| is_clock[sample.location.kind.index()]);
        }
        let mut extent = selector.extent();
        if selector.filter.slice.is_whole() && catalog.summed_steps.is_empty() {
            // The first threads start and switch before anything is sampled.
            extent.start = self
                .tracks
                .iter()
                .map(|track| track.seen.start)
                .fold(extent.start, u64::min);
        }
        Schedule {
            has_exits: self.tracks.iter().any(|track| track.has_ended),
            tracks: self.tracks,
            extent,
            slowest_call: self.slowest_call,
            has_switches: self.finder.knows_switches(),
            has_wakeups: self.has_wakes,
            warning: self.finder.warning(),
        }
    }

    /// Whether each kind of event, indexed by `KindId`, is in the one family of samples that is
    /// used to say where threads ran. Samples that measure time are preferred.
    fn clock_kinds(&self, catalog: &Catalog) -> Vec<bool> {
        let kinds = self
            .tracks
            .iter()
            .flat_map(|track| &track.samples)
            .map(|sample| sample.location.kind);
        let clock = kinds.min_by_key(|&kind| (time_on_cpu(&catalog[kind], 1).is_none(), kind));
        let family = clock.map(|clock| catalog[clock].family());
        catalog
            .kinds
            .iter()
            .map(|kind| Some(kind.family()) == family)
            .collect()
    }
}
