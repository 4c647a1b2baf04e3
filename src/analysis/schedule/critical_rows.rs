//! A critical path as weights on stacks, so that any view can show it.

use super::critical_path::Segment;
use super::{CpuSample, PauseKind, Schedule, ThreadLocation, TrackId};
use crate::analysis::waits::links::{Phase, WaitCounter, WaitKey};
use crate::analysis::{Detail, Row, WeightedRows};
use crate::model::{Catalog, EventWeight, Map, NO_CPU, SpanClass, Unit, Weight, WeightFamily};

/// The running time of one thread on the path, and the samples that fell in it.
struct Work<'s> {
    first: Segment<'s>,
    nanoseconds: u64,
    ticks: Vec<&'s CpuSample>,
}

/// Under [`Weight::Wall`] the rows add up to the length of the path.
pub fn weigh_path(
    schedule: &Schedule,
    catalog: &Catalog,
    legs: &[Segment<'_>],
    weight: Weight,
    detail: Detail,
) -> WeightedRows {
    let (running, stopped) = parts_counted_by(&weight);
    let mut tally = WaitCounter::new(detail);
    let mut unit = if weight == Weight::Samples {
        Unit::SAMPLES
    } else {
        Unit::NANOSECONDS
    };
    let mut work: Vec<Work<'_>> = Vec::new();
    let mut places: Map<TrackId, usize> = Map::default();
    for leg in legs {
        if leg.phase == Phase::Running {
            let place = *places.entry(leg.track).or_insert(work.len());
            if place == work.len() {
                work.push(Work {
                    first: *leg,
                    nanoseconds: 0,
                    ticks: Vec::new(),
                });
            }
            work[place].nanoseconds += leg.time.length();
            work[place].ticks.extend(ticks_in(schedule, leg));
        } else if stopped.counts(leg) {
            let ties = leg.pause.map(|pause| pause.ties).unwrap_or_default();
            let link = WaitKey::of(leg.phase, ties);
            tally.add(span_row(schedule, leg, leg.time.length()), link);
        }
    }
    for one in &work {
        match running {
            Running::Nothing => {}
            Running::Time => share_out(schedule, one, &mut tally),
            Running::Samples => {
                for tick in &one.ticks {
                    tally.add(tick_row(tick, 1), WaitKey::default());
                }
            }
            Running::Periods => {
                for tick in &one.ticks {
                    unit = catalog[tick.spot.kind].unit.clone();
                    tally.add(tick_row(tick, tick.period), WaitKey::default());
                }
            }
        }
    }
    let sampled = work.iter().any(|one| !one.ticks.is_empty());
    WeightedRows {
        rows: tally.rows,
        links: tally.links,
        sampled,
        ..WeightedRows::empty(weight, unit)
    }
}

/// What a weight counts of the time for which the path's threads ran.
#[derive(Clone, Copy)]
enum Running {
    Nothing,
    Time,
    Samples,
    Periods,
}

/// What a weight counts of the time for which the path's threads did not run.
#[derive(Clone, Copy)]
enum Stopped {
    Nothing,
    Blocked,
    /// Blocked or preempted.
    OffCpu,
    /// Also the time that the recording cannot explain.
    Everything,
}

fn parts_counted_by(weight: &Weight) -> (Running, Stopped) {
    match weight.family() {
        WeightFamily::Events(EventWeight::Wall) => (Running::Time, Stopped::Everything),
        WeightFamily::Events(EventWeight::OffCpu) => (Running::Nothing, Stopped::OffCpu),
        WeightFamily::Events(EventWeight::Wait) => (Running::Nothing, Stopped::Blocked),
        WeightFamily::Events(EventWeight::Samples) => (Running::Samples, Stopped::Nothing),
        WeightFamily::Events(EventWeight::Period) => (Running::Periods, Stopped::Nothing),
        // A request for one of these is refused, since the table of weights does not allow it.
        WeightFamily::Heap(_)
        | WeightFamily::Events(
            EventWeight::Duration
            | EventWeight::Lock
            | EventWeight::Idle
            | EventWeight::Latency
            | EventWeight::Touched
            | EventWeight::Column,
        ) => (Running::Nothing, Stopped::Nothing),
    }
}

impl Stopped {
    fn counts(self, segment: &Segment<'_>) -> bool {
        match self {
            Self::Nothing => false,
            Self::Blocked => segment
                .pause
                .is_some_and(|pause| pause.kind != PauseKind::Preempted),
            Self::OffCpu => segment.pause.is_some(),
            Self::Everything => true,
        }
    }
}

fn ticks_in<'s>(schedule: &'s Schedule, leg: &Segment<'_>) -> &'s [CpuSample] {
    let ticks = &schedule[leg.track].ticks;
    let from = &ticks[ticks.partition_point(|tick| tick.time < leg.time.start)..];
    &from[..from.partition_point(|tick| tick.time < leg.time.end)]
}

/// Divides a thread's time among its samples. Most legs are too short to have a sample each.
fn share_out(schedule: &Schedule, work: &Work<'_>, tally: &mut WaitCounter) {
    if work.ticks.is_empty() {
        let row = Row {
            is_span: false,
            ..span_row(schedule, &work.first, work.nanoseconds)
        };
        return tally.add(
            row,
            WaitKey {
                phase: Phase::Unsampled,
                ..WaitKey::default()
            },
        );
    }
    let size = |tick: &CpuSample| u128::from(tick.period.max(1));
    let whole: u128 = work.ticks.iter().map(|tick| size(tick)).sum();
    let mut so_far = 0;
    let mut given = 0;
    for tick in &work.ticks {
        so_far += size(tick);
        let due = (u128::from(work.nanoseconds).saturating_mul(so_far) / whole) as u64;
        tally.add(
            tick_row(tick, due.saturating_sub(given)),
            WaitKey::default(),
        );
        given = due;
    }
}

fn tick_row(tick: &CpuSample, weight: u64) -> Row {
    let ThreadLocation {
        stack,
        kind,
        thread,
        cpu,
    } = tick.spot;
    Row {
        stack,
        kind,
        thread,
        cpu,
        hits: 1,
        weight,
        time: tick.time,
        ..Row::default()
    }
}

fn span_row(schedule: &Schedule, leg: &Segment<'_>, weight: u64) -> Row {
    let nowhere = ThreadLocation {
        thread: schedule[leg.track].thread,
        cpu: NO_CPU,
        ..ThreadLocation::default()
    };
    let ThreadLocation {
        stack,
        kind,
        thread,
        cpu,
    } = leg.pause.map_or(nowhere, |pause| pause.spot);
    let class = if leg.phase == Phase::Ready {
        SpanClass::Preempted
    } else {
        SpanClass::Wait
    };
    let switch = (leg.phase != Phase::Running).then_some(class);
    Row {
        stack,
        kind,
        thread,
        cpu,
        switch,
        is_span: true,
        hits: 1,
        weight,
        time: leg.time.start,
        ..Row::default()
    }
}
