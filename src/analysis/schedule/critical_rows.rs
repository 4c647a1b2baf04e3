//! Turns a critical path into weights on stacks, so that any view can show it.

use super::critical_path::CriticalSegment;
use super::{CpuSample, PauseKind, Schedule, ThreadLocation, TrackId};
use crate::analysis::waits::wait_counter::{ThreadPhase, WaitCounter, WaitKey};
use crate::analysis::{RowDetail, StackRow, WeightedRows};
use crate::model::{Catalog, EventWeight, Map, NO_CPU, SpanClass, Unit, Weight, WeightFamily};

/// The running time of one thread on the path, and the samples that fell in it.
struct RunningTime<'s> {
    first: CriticalSegment<'s>,
    nanoseconds: u64,
    samples: Vec<&'s CpuSample>,
}

/// Makes rows from the segments of a critical path. Under [`Weight::Wall`] they add up to the
/// length of the path.
pub fn critical_path_rows(
    schedule: &Schedule,
    catalog: &Catalog,
    segments: &[CriticalSegment<'_>],
    weight: Weight,
    detail: RowDetail,
) -> WeightedRows {
    let (running, stopped) = parts_counted_by(&weight);
    let mut counter = WaitCounter::new(detail);
    let mut unit = if weight == Weight::Samples {
        Unit::SAMPLES
    } else {
        Unit::NANOSECONDS
    };
    let mut running_times: Vec<RunningTime<'_>> = Vec::new();
    let mut indices: Map<TrackId, usize> = Map::default();
    for segment in segments {
        if segment.phase == ThreadPhase::Running {
            let index = *indices.entry(segment.track).or_insert(running_times.len());
            if index == running_times.len() {
                running_times.push(RunningTime {
                    first: *segment,
                    nanoseconds: 0,
                    samples: Vec::new(),
                });
            }
            running_times[index].nanoseconds += segment.time.length();
            running_times[index]
                .samples
                .extend(samples_in(schedule, segment));
        } else if stopped.counts(segment) {
            let attribution = segment
                .pause
                .map(|pause| pause.attribution)
                .unwrap_or_default();
            let key = WaitKey::of(segment.phase, attribution);
            counter.add(span_row(schedule, segment, segment.time.length()), key);
        }
    }
    for thread in &running_times {
        match running {
            RunningPart::Nothing => {}
            RunningPart::Time => divide_among_samples(schedule, thread, &mut counter),
            RunningPart::Samples => {
                for sample in &thread.samples {
                    counter.add(sample_row(sample, 1), WaitKey::default());
                }
            }
            RunningPart::Periods => {
                for sample in &thread.samples {
                    unit = catalog[sample.location.kind].unit.clone();
                    counter.add(sample_row(sample, sample.period), WaitKey::default());
                }
            }
        }
    }
    let sampled = running_times
        .iter()
        .any(|thread| !thread.samples.is_empty());
    WeightedRows {
        rows: counter.rows,
        waits: counter.waits,
        sampled,
        ..WeightedRows::empty(weight, unit)
    }
}

/// What a weight counts of the time for which the path's threads ran.
#[derive(Clone, Copy)]
enum RunningPart {
    Nothing,
    Time,
    Samples,
    Periods,
}

/// What a weight counts of the time for which the path's threads did not run.
#[derive(Clone, Copy)]
enum StoppedPart {
    Nothing,
    Blocked,
    /// Blocked or preempted.
    OffCpu,
    /// Also the time that the recording cannot explain.
    Everything,
}

fn parts_counted_by(weight: &Weight) -> (RunningPart, StoppedPart) {
    match weight.family() {
        WeightFamily::Events(EventWeight::Wall) => (RunningPart::Time, StoppedPart::Everything),
        WeightFamily::Events(EventWeight::OffCpu) => (RunningPart::Nothing, StoppedPart::OffCpu),
        WeightFamily::Events(EventWeight::Wait) => (RunningPart::Nothing, StoppedPart::Blocked),
        WeightFamily::Events(EventWeight::Samples) => (RunningPart::Samples, StoppedPart::Nothing),
        WeightFamily::Events(EventWeight::Period) => (RunningPart::Periods, StoppedPart::Nothing),
        // A request for one of these is refused, since the table of weights does not allow it.
        WeightFamily::Heap(_)
        | WeightFamily::Events(
            EventWeight::Duration
            | EventWeight::Lock
            | EventWeight::Idle
            | EventWeight::Latency
            | EventWeight::Touched
            | EventWeight::Column,
        ) => (RunningPart::Nothing, StoppedPart::Nothing),
    }
}

impl StoppedPart {
    fn counts(self, segment: &CriticalSegment<'_>) -> bool {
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

/// The samples that the segment's thread took during the segment.
fn samples_in<'s>(schedule: &'s Schedule, segment: &CriticalSegment<'_>) -> &'s [CpuSample] {
    let samples = &schedule[segment.track].samples;
    let from = &samples[samples.partition_point(|sample| sample.time < segment.time.start)..];
    &from[..from.partition_point(|sample| sample.time < segment.time.end)]
}

/// Divides a thread's running time among its samples, in proportion to their periods. It is done
/// for the whole thread at once, because most segments are too short to have a sample.
fn divide_among_samples(schedule: &Schedule, running: &RunningTime<'_>, counter: &mut WaitCounter) {
    if running.samples.is_empty() {
        let row = StackRow {
            is_span: false,
            ..span_row(schedule, &running.first, running.nanoseconds)
        };
        return counter.add(
            row,
            WaitKey {
                phase: ThreadPhase::Unsampled,
                ..WaitKey::default()
            },
        );
    }
    let size = |sample: &CpuSample| u128::from(sample.period.max(1));
    let whole: u128 = running.samples.iter().map(|sample| size(sample)).sum();
    let mut so_far = 0;
    let mut assigned = 0;
    for sample in &running.samples {
        so_far += size(sample);
        let due = (u128::from(running.nanoseconds).saturating_mul(so_far) / whole) as u64;
        counter.add(
            sample_row(sample, due.saturating_sub(assigned)),
            WaitKey::default(),
        );
        assigned = due;
    }
}

fn sample_row(sample: &CpuSample, weight: u64) -> StackRow {
    let ThreadLocation {
        stack,
        kind,
        thread,
        cpu,
    } = sample.location;
    StackRow {
        stack,
        kind,
        thread,
        cpu,
        hits: 1,
        weight,
        time: sample.time,
        ..StackRow::default()
    }
}

/// The row for a segment, on the stack of its pause if it has one.
fn span_row(schedule: &Schedule, segment: &CriticalSegment<'_>, weight: u64) -> StackRow {
    let nowhere = ThreadLocation {
        thread: schedule[segment.track].thread,
        cpu: NO_CPU,
        ..ThreadLocation::default()
    };
    let ThreadLocation {
        stack,
        kind,
        thread,
        cpu,
    } = segment.pause.map_or(nowhere, |pause| pause.location);
    let class = if segment.phase == ThreadPhase::Ready {
        SpanClass::Preempted
    } else {
        SpanClass::Wait
    };
    let switch = (segment.phase != ThreadPhase::Running).then_some(class);
    StackRow {
        stack,
        kind,
        thread,
        cpu,
        switch,
        is_span: true,
        hits: 1,
        weight,
        time: segment.time.start,
        ..StackRow::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A weight that the table allowed, and that counted no part of a path, would give an empty
    /// report.
    #[test]
    fn the_table_of_weights_allows_those_that_count_a_part_of_the_path() {
        for weight in Weight::ALL {
            let counts_nothing = matches!(
                parts_counted_by(weight),
                (RunningPart::Nothing, StoppedPart::Nothing)
            );
            assert_eq!(weight.fits_critical_path(), !counts_nothing, "{weight}");
        }
    }
}
