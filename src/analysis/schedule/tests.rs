//! Builds schedules from made-up events, and checks their critical paths.

use super::builder::ScheduleBuilder;
use super::critical_path::{CriticalSegment, WaitClassifier, WaitDependency, critical_path};
use super::{Pause, Schedule};
use crate::analysis::testing::{Random, TestInput};
use crate::analysis::{Driver, EventFilter, RowDetail, ThreadPhase, critical_path_rows};

use crate::model::{Meaning, SwitchReason, Thread, TimeRange, Waker, Weight};

/// Takes every wake-up to be its thread's own, and every wait to have this dependency.
struct FixedClassifier(WaitDependency);

impl WaitClassifier for FixedClassifier {
    fn is_thread_wakeup(&mut self, _: &Waker) -> bool {
        true
    }

    fn dependency(&mut self, _: &Pause) -> WaitDependency {
        self.0
    }
}

fn schedule_of(input: &mut TestInput) -> Schedule {
    let filter = EventFilter::default();
    let mut builder = ScheduleBuilder::new(false);
    let (catalog, mut selector) = Driver::new(input, &filter).run(&mut builder).unwrap();
    builder.finish(catalog, &mut selector)
}

#[test]
fn the_path_goes_through_the_thread_that_ended_a_wait() {
    let mut input = TestInput::new();
    input.push(0, 1, Meaning::Plain);
    input.push(0, 2, Meaning::Plain);
    input.push(10, 1, Meaning::SwitchOut(SwitchReason::Blocked));
    input.push(40, 2, Meaning::Wake(1));
    input.push(45, 1, Meaning::SwitchIn);
    input.push(49, 1, Meaning::Plain);
    let schedule = schedule_of(&mut input);
    let mut classifier = FixedClassifier(WaitDependency::Somebody);
    let path = critical_path(&schedule, &input.catalog, &mut classifier);
    let describe = |segment: &CriticalSegment<'_>| {
        (
            schedule[segment.track].thread.0,
            segment.time.start,
            segment.phase,
        )
    };
    assert_eq!(
        path.iter().map(describe).collect::<Vec<_>>(),
        [
            (2, 0, ThreadPhase::Running),
            (1, 40, ThreadPhase::Ready),
            (1, 45, ThreadPhase::Running)
        ]
    );
}

#[test]
fn a_wait_that_ends_long_after_an_exit_was_for_that_exit_only_on_a_busy_machine() {
    const MS: u64 = 1_000_000;
    for (preempted_for, first_thread) in [(MS, 1), (80 * MS, 5)] {
        let mut input = TestInput::new();
        let name = input.catalog.strings.intern("child");
        let (id, pid) = (5, Some(5));
        input.catalog.thread(Thread { id, pid, name });
        input.push(0, 5, Meaning::Plain);
        input.push(MS, 1, Meaning::SwitchOut(SwitchReason::Blocked));
        input.push(2 * MS, 5, Meaning::SwitchOut(SwitchReason::Preempted));
        input.push(2 * MS + preempted_for, 5, Meaning::SwitchIn);
        input.push(1000 * MS, 5, Meaning::ThreadEnd);
        input.push(1150 * MS, 1, Meaning::SwitchIn);
        input.push(1151 * MS, 1, Meaning::Plain);
        let schedule = schedule_of(&mut input);
        let mut classifier = FixedClassifier(WaitDependency::Message);
        let path = critical_path(&schedule, &input.catalog, &mut classifier);
        assert_eq!(schedule[path[0].track].thread.0, first_thread);
    }
}

#[test]
fn segments_tile_the_elapsed_time_whatever_the_events() {
    use WaitDependency::{ChildExit, Message, Nobody, Somebody, ThreadExit};
    for seed in 0..200 {
        let mut random = Random(seed);
        let mut input = TestInput::new();
        let mut time = 100;
        // The events need not make sense together, as they do not once some have been lost.
        for _ in 0..80 {
            time += random.below(10);
            let meaning = match random.below(16) {
                0..3 => Meaning::SwitchOut(SwitchReason::Blocked),
                3 => Meaning::SwitchOut(SwitchReason::Preempted),
                4..8 => Meaning::SwitchIn,
                8..11 => Meaning::Wake(1 + random.below(4)),
                11 => Meaning::Fork(1 + random.below(4)),
                12 => Meaning::ThreadEnd,
                _ => Meaning::Plain,
            };
            input.push(time, 1 + random.below(4), meaning);
        }
        let schedule = schedule_of(&mut input);
        let elapsed = TimeRange {
            start: input.events[0].time,
            end: time + 1,
        };
        for dependency in [Nobody, ChildExit, ThreadExit, Message, Somebody] {
            let path = critical_path(&schedule, &input.catalog, &mut FixedClassifier(dependency));
            let mut covered = elapsed.start;
            for segment in &path {
                assert_eq!(segment.time.start, covered, "seed {seed}");
                assert!(segment.time.end > covered, "seed {seed}");
                covered = segment.time.end;
            }
            assert_eq!(covered, elapsed.end, "seed {seed}");
            let wall = critical_path_rows(
                &schedule,
                &input.catalog,
                &path,
                Weight::Wall,
                RowDetail::default(),
            );
            let total: u64 = wall.rows.iter().map(|row| row.weight).sum();
            assert_eq!(total, elapsed.length(), "seed {seed}");
        }
    }
}
