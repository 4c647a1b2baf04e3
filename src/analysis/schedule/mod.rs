//! Every thread's life: its start, its samples, each time that it left the CPU, and its end.

pub(crate) mod critical_path;
pub(crate) mod critical_rows;
pub(crate) mod run_queues;
mod waiters;

use super::samples::aggregator::time_on_cpu;
use super::waits::attribution::{WaitAttribution, Waking};
use super::waits::spans::SpanFinder;
use super::{
    Aggregate, Analysis, AnalysisResult, Driver, EventFilter, EventSelector, RunReport, Span, Spans,
};
use crate::diagnostics::{EmptyReason, MissingData, Result, Warning};
use crate::model::{
    Catalog, Event, KindId, Map, Meaning, Needs, SpanClass, StackId, SwitchReason, ThreadId,
    TimeRange, ids,
};

ids! {
    /// One life of a thread id. Ids are used again.
    TrackId,
}

/// The place of a sample or of a pause.
#[derive(Debug, Clone, Copy, Default)]
pub struct ThreadLocation {
    pub stack: StackId,
    pub kind: KindId,
    pub thread: ThreadId,
    pub cpu: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct CpuSample {
    pub spot: ThreadLocation,
    pub time: u64,
    pub period: u64,
}

/// A time on one track. They are ordered by time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackTime {
    pub time: u64,
    pub track: TrackId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PauseKind {
    Blocked,
    Preempted,
    /// The start of a wait is missing from the recording, so the thread may have been blocked for any part of this time.
    Lost,
}

/// A time for which a thread did not run, or is not known to have run.
#[derive(Debug, Clone, Copy)]
pub struct Pause {
    pub spot: ThreadLocation,
    pub time: TimeRange,
    pub kind: PauseKind,
    pub ties: WaitAttribution,
    /// The track of the waker's thread, if that has one.
    pub waker: Option<TrackId>,
}

#[derive(Debug, Clone, Copy)]
pub struct ThreadStart {
    pub parent: TrackId,
    pub time: u64,
}

/// The wake-up of a thread that had not been seen before.
#[derive(Debug, Clone, Copy)]
pub struct FirstWakeup {
    pub waking: Waking,
    pub waker: TrackId,
}

#[derive(Debug, Clone)]
pub struct Track {
    /// Under its last name.
    pub thread: ThreadId,
    pub birth: Option<ThreadStart>,
    pub rousing: Option<FirstWakeup>,
    /// From its first event to its last.
    pub seen: TimeRange,
    pub has_ended: bool,
    /// Whether the user's choice of threads and processes has it.
    pub is_picked: bool,
    /// Both in the order of time.
    pub pauses: Vec<Pause>,
    pub ticks: Vec<CpuSample>,
}

/// The slowest of the calls or waits that the user picked.
#[derive(Debug, Clone, Copy)]
pub struct SlowestCall {
    pub track: TrackId,
    pub time: TimeRange,
}

/// Its size follows the number of samples and switches.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub tracks: Vec<Track>,
    /// The part of the input's time that the slice covers.
    pub extent: TimeRange,
    pub slowest_call: Option<SlowestCall>,
    /// Whether every time that a thread took or left a CPU is known.
    pub has_switches: bool,
    /// Whether any wake-up was recorded, and any thread's end.
    pub has_wakes: bool,
    pub has_ends: bool,
    pub warning: Option<Warning>,
}

impl Track {
    /// When it started, or else when it was first seen.
    pub fn start(&self) -> u64 {
        self.birth.map_or(self.seen.start, |birth| birth.time)
    }

    /// The end of its latest pause, or 0.
    fn last_resumed(&self) -> u64 {
        self.pauses.last().map_or(0, |last| last.time.end)
    }

    /// Allows for the events that wrapped rings lost before `complete_from`. The recording lasts until `end`.
    fn allow_for_losses(&mut self, complete_from: u64, end: u64) {
        // The wake-up that ended such a wait may be lost too, and the one that is left be for an earlier wait.
        for pause in self
            .pauses
            .iter_mut()
            .filter(|pause| pause.kind == PauseKind::Lost)
        {
            pause
                .ties
                .waking
                .take_if(|waking| waking.time < complete_from);
        }
        // A thread that has neither waited nor resumed since then may have gone silent because it is blocked.
        if self.last_resumed() < complete_from {
            self.pauses.push(Pause {
                spot: ThreadLocation {
                    thread: self.thread,
                    ..ThreadLocation::default()
                },
                time: TimeRange {
                    start: self.seen.end.max(self.last_resumed()),
                    end,
                },
                kind: PauseKind::Lost,
                ties: WaitAttribution::default(),
                waker: None,
            });
        }
    }

    /// The times between its pauses. It is taken to go on until `end` unless it ended.
    pub fn runs(&self, end: u64) -> impl Iterator<Item = TimeRange> {
        let end = if self.has_ended { self.seen.end } else { end };
        let starts = [self.seen.start]
            .into_iter()
            .chain(self.pauses.iter().map(|pause| pause.time.end));
        let ends = self
            .pauses
            .iter()
            .map(|pause| pause.time.start)
            .chain([end]);
        starts
            .zip(ends)
            .map(|(start, end)| TimeRange { start, end })
            .filter(|run| run.length() > 0)
    }
}

impl Schedule {
    pub fn has_pauses(&self) -> bool {
        self.tracks
            .iter()
            .flat_map(|track| &track.pauses)
            .any(|pause| pause.kind != PauseKind::Lost)
    }

    pub fn visit_stacks(
        &mut self,
        mut visit: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        for track in &mut self.tracks {
            track
                .ticks
                .iter_mut()
                .try_for_each(|tick| visit(&mut tick.spot.stack))?;
            track
                .rousing
                .iter_mut()
                .try_for_each(|rousing| visit(&mut rousing.waking.waker.stack))?;
            for pause in &mut track.pauses {
                visit(&mut pause.spot.stack)?;
                pause
                    .ties
                    .waking
                    .iter_mut()
                    .try_for_each(|waking| visit(&mut waking.waker.stack))?;
            }
        }
        Ok(())
    }
}

impl std::ops::Index<TrackId> for Schedule {
    type Output = Track;

    fn index(&self, id: TrackId) -> &Track {
        &self.tracks[id.index()]
    }
}

/// Makes a [`Schedule`].
pub struct ScheduleBuilder {
    finder: SpanFinder,
    /// Only if the user picked calls.
    calls: Option<Spans>,
    slowest_call: Option<SlowestCall>,
    tracks: Vec<Track>,
    /// By thread id, its latest track, and its start if that has not been seen to run yet.
    latest: Map<u64, TrackId>,
    births: Map<u64, ThreadStart>,
    rousings: Map<u64, FirstWakeup>,
    /// By thread id, its latest wake-up.
    wakings: Map<u64, Waking>,
    has_wakes: bool,
}

impl Analysis for ScheduleBuilder {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: false,
        }
    }

    fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        let is_wake = matches!(event.meaning, Meaning::Wake(_) | Meaning::WakeFrom(..));
        self.has_wakes |= is_wake;
        let is_timed = catalog.conventions.clock.is_running_at(event.time);
        // A wake-up comes from whatever was running, which need not be a thread of the recording.
        let is_bystander = is_wake && catalog.is_stranger(event.thread);
        let is_thread = catalog[event.thread].id != 0 && !catalog.is_idle_task(event.thread);
        if is_timed && is_thread && !is_bystander {
            self.follow(catalog, event);
        }
        match (self.finder.event(catalog, selection, event), event.meaning) {
            (Some(span), _) => self.add_pause(catalog, &span),
            // Where the user declares pairs, no others are matched.
            (None, Meaning::Leave(_, SpanClass::Wait)) if selection.filter.pairs.is_empty() => {
                self.add_wait_without_start(catalog, event);
            }
            (None, Meaning::Wake(woken)) => drop(self.wakings.insert(woken, Waking::by(event))),
            _ => {}
        }
        if let Some(call) = self
            .calls
            .as_mut()
            .and_then(|calls| calls.event(catalog, selection, event))
        {
            self.offer_call(catalog, selection, &call);
        }
        Ok(())
    }
}

impl ScheduleBuilder {
    pub fn new(picks_calls: bool) -> Self {
        Self {
            finder: SpanFinder::with_ties(),
            calls: picks_calls.then(Spans::default),
            slowest_call: None,
            tracks: Vec::new(),
            latest: Map::default(),
            births: Map::default(),
            rousings: Map::default(),
            wakings: Map::default(),
            has_wakes: false,
        }
    }

    fn follow(&mut self, catalog: &Catalog, event: &Event<'_>) {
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
                track.ticks.push(CpuSample {
                    spot: ThreadLocation {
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
            | Meaning::Yield {
                why: SwitchReason::Dead,
                ..
            } => track.has_ended = true,
            Meaning::Wake(woken) | Meaning::WakeFrom(_, woken)
                if !self.latest.contains_key(&woken) =>
            {
                self.rousings.entry(woken).or_insert(FirstWakeup {
                    waking: Waking::by(event),
                    waker: own,
                });
            }
            Meaning::Fork(child) => {
                // A fork may be told twice, by a record and by a tracepoint, and the child may run in between.
                let is_known = self
                    .latest
                    .get(&child)
                    .is_some_and(|known| !self.tracks[known.index()].has_ended);
                if !is_known {
                    self.latest.remove(&child);
                    self.births.entry(child).or_insert(ThreadStart {
                        parent: own,
                        time: event.time,
                    });
                }
            }
            _ => {}
        }
    }

    fn track_of(&mut self, catalog: &Catalog, event: &Event<'_>) -> TrackId {
        let id = catalog[event.thread].id;
        *self.latest.entry(id).or_insert_with(|| {
            self.tracks.push(Track {
                thread: event.thread,
                birth: self.births.remove(&id),
                rousing: self.rousings.remove(&id),
                seen: TimeRange {
                    start: event.time,
                    end: event.time,
                },
                has_ended: false,
                is_picked: false,
                pauses: Vec::new(),
                ticks: Vec::new(),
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
        let spot = ThreadLocation {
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
            spot,
            time,
            kind,
            span.ties.as_deref().copied().unwrap_or_default(),
        );
    }

    /// `end` ends a wait that may have begun at any time since the thread's last known one.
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
            .latest
            .get(&id)
            .map(|track| &self.tracks[track.index()])
        else {
            return;
        };
        let time = TimeRange {
            start: track.last_resumed(),
            end: time,
        };
        let ties = WaitAttribution {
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
            ties,
        );
    }

    fn push_pause(
        &mut self,
        catalog: &Catalog,
        spot: ThreadLocation,
        time: TimeRange,
        kind: PauseKind,
        ties: WaitAttribution,
    ) {
        let track_of = |thread: ThreadId| self.latest.get(&catalog[thread].id).copied();
        let Some(own) = track_of(spot.thread) else {
            return;
        };
        let waker = ties.waking.and_then(|waking| track_of(waking.waker.thread));
        let track = &mut self.tracks[own.index()];
        // Clocks that differ between CPUs can make two waits of a thread overlap.
        let start = track.last_resumed().max(time.start);
        track.pauses.push(Pause {
            spot,
            time: TimeRange {
                start,
                end: time.end.max(start),
            },
            kind,
            ties,
            waker,
        });
    }

    fn offer_call(&mut self, catalog: &Catalog, selection: &EventSelector<'_>, call: &Span) {
        let has_only_waits = selection.filter.pairs.is_empty() && catalog.closable_spans.is_empty();
        let is_call = !call.switched || selection.filter.event.is_some() || has_only_waits;
        let is_slowest = self
            .slowest_call
            .is_none_or(|slowest| call.time.length() > slowest.time.length());
        if is_call && is_slowest && call.class != SpanClass::Idle {
            let track = self.latest.get(&catalog[call.thread].id);
            self.slowest_call = track
                .map(|&track| SlowestCall {
                    track,
                    time: call.time,
                })
                .or(self.slowest_call);
        }
    }

    pub fn finish(mut self, catalog: &Catalog, selection: &mut EventSelector<'_>) -> Schedule {
        for span in self.finder.finish(catalog, selection.end) {
            self.add_pause(catalog, &span);
        }
        for call in self
            .calls
            .take()
            .map(|mut calls| calls.finish(catalog, selection))
            .unwrap_or_default()
        {
            self.offer_call(catalog, selection, &call);
        }
        let is_clock = self.clock_kinds(catalog);
        // Context switches show every thread that leaves a CPU, so with them no thread goes silent unseen.
        let complete_from = catalog
            .complete_from
            .filter(|_| !self.finder.knows_switches());
        for track in &mut self.tracks {
            if let Some(complete_from) = complete_from {
                track.allow_for_losses(complete_from, selection.end.saturating_add(1));
            }
            track.is_picked = selection.wants_place(catalog, track.thread, 0);
            track.ticks.retain(|tick| is_clock[tick.spot.kind.index()]);
        }
        let mut extent = selection.extent();
        if selection.filter.slice.is_whole() {
            // The first threads start and switch before anything is sampled.
            extent.start = self
                .tracks
                .iter()
                .map(|track| track.seen.start)
                .fold(extent.start, u64::min);
        }
        Schedule {
            has_ends: self.tracks.iter().any(|track| track.has_ended),
            tracks: self.tracks,
            extent,
            slowest_call: self.slowest_call,
            has_switches: self.finder.knows_switches(),
            has_wakes: self.has_wakes,
            warning: self.finder.warning(),
        }
    }

    /// By kind, whether it is of the one family of samples that says where threads ran.
    fn clock_kinds(&self, catalog: &Catalog) -> Vec<bool> {
        let kinds = self
            .tracks
            .iter()
            .flat_map(|track| &track.ticks)
            .map(|tick| tick.spot.kind);
        let clock = kinds.min_by_key(|&kind| (time_on_cpu(&catalog[kind], 1).is_none(), kind));
        let family = clock.map(|clock| catalog[clock].family());
        catalog
            .kinds
            .iter()
            .map(|kind| Some(kind.family()) == family)
            .collect()
    }
}

/// Plays the events of an input, and keeps when each thread ran and waited.
pub fn build_schedule(driver: Driver<'_>, filter: &EventFilter) -> Result<AnalysisResult> {
    let picks_calls = filter.picks_calls();
    let mut builder = ScheduleBuilder::new(picks_calls);
    let (catalog, mut selector) = driver.run(&mut builder)?;
    let schedule = builder.finish(catalog, &mut selector);
    let missing = match picks_calls && schedule.has_pauses() {
        true => MissingData::Pairs,
        false => MissingData::Schedule,
    };
    Ok(AnalysisResult {
        aggregate: Aggregate::Schedule(schedule),
        run: RunReport::new(catalog, &selector),
        lacking: EmptyReason::Lacks(missing, catalog.conventions.recorder),
    })
}
