//! JDK 25's CPU-time samples, and async-profiler's batches of wall-clock samples.

use super::writer::{Chunk, Event};
use crate::support::{Scratch, fed, stacks, trace};

/// `jfr print` lists 110 samples of 10 ms, 65 of them in zlib, and 3 that were lost. Its 56
/// execution samples have none in zlib.
const CPU_TIME: &str = "tests/data/java/cpu-time.jfr.gz";
const SAMPLE: &str = "jdk.CPUTimeSample";
const LOST: &str = "jdk.CPUTimeSamplesLost";
const WALL: &str = "profiler.WallClockSample";

#[test]
fn cpu_time_samples_come_before_execution_samples() {
    let run = trace(&format!("flame {CPU_TIME}")).says("lost 3 of 113 CPU-time samples");
    assert_eq!(
        ["", "deflateBytesBytes", "[lost samples]"].map(|text| run.through(text)),
        [1130e6, 650e6, 30e6]
    );
    assert_eq!(
        trace(&format!("flame -t ExecutionSample {CPU_TIME}")).through(""),
        56.0
    );
    assert_eq!(
        trace(&format!("summary --format json {CPU_TIME}")).json()["lost_events"],
        3
    );
}

#[test]
fn a_cpu_time_sample_has_its_own_period_and_a_lost_one_the_mean() {
    let events: &[Event] = &[
        (LOST, 5, 2, 0, &[("lostSamples", 3)]),
        (SAMPLE, 10, 1, 1, &[("samplingPeriod", 10)]),
        (SAMPLE, 40, 1, 2, &[("samplingPeriod", 30)]),
    ];
    let file = Chunk {
        classes: &["A", "B"],
        old_threads: &[1, 2],
        events,
        ..Chunk::default()
    }
    .bytes();
    assert_eq!(
        fed("flame", &file).stacks(),
        stacks("A.run 10e6\nB.run 30e6\n[lost samples] 60e6")
    );
    assert_eq!(
        fed("flame --weight samples", &file).stacks(),
        stacks("A.run 1\nB.run 1\n[lost samples] 3")
    );
    assert_eq!(
        fed("flame --thread 2", &file).stacks(),
        stacks("[lost samples] 60e6")
    );
    assert_eq!(
        fed("flame --where 'samplingPeriod == 30000000'", &file).stacks(),
        stacks("B.run 30e6")
    );
}

#[test]
fn lost_cpu_time_samples_fail_a_budget_of_time_but_not_one_of_the_heap() {
    let scratch = Scratch::new();
    let recording = |name, lost| {
        let mut events: Vec<Event> = vec![(SAMPLE, 10, 1, 1, &[("samplingPeriod", 10)]); 500];
        let count = [("lostSamples", lost)];
        events.push((LOST, 20, 1, 0, &count));
        events.push((
            "jdk.ObjectAllocationInNewTLAB",
            30,
            1,
            1,
            &[("tlabSize", 4096)],
        ));
        scratch.write(
            name,
            Chunk {
                classes: &["A"],
                events: &events,
                ..Chunk::default()
            }
            .bytes(),
        )
    };
    let (whole, lossy) = (recording("whole.jfr", 0), recording("lossy.jfr", 5));
    trace(&format!("diff --fail-above 50% {whole} {whole}")).ok();
    trace(&format!("diff --fail-above 50% {whole} {lossy}")).fails(4, "lost 5 of 505");
    trace(&format!(
        "diff --fail-above 50% {whole} {}",
        recording("few.jfr", 4)
    ))
    .ok()
    .says("lost 4 of 504");
    trace(&format!("memory --fail-above 1MiB {lossy}")).ok();
}

/// `jfr print` has a batch of 98 samples that starts at 797.234979 and spans 970 ms, so 50 lie in
/// any half second of it.
#[test]
fn a_slice_of_a_real_batch_has_its_share_of_the_samples() {
    let samples =
        |slice| trace(&format!("flame {slice} tests/data/java/native.jfr.gz")).through("");
    assert_eq!(
        [samples(""), samples("--since 1798722797.5 --period 500ms")],
        [120.0, 50.0]
    );
}

/// The time of each event that is listed, in milliseconds.
fn listed_times(chunk: Chunk<'_>) -> Vec<u64> {
    let listing = fed(
        "list",
        Chunk {
            start: 100,
            classes: &["A"],
            ..chunk
        }
        .bytes(),
    )
    .ok()
    .out;
    let time = |line: &str| {
        line.split_whitespace()
            .find(|word| word.starts_with("100."))
            .unwrap()[4..7]
            .parse()
    };
    listing.lines().map(|line| time(line).unwrap()).collect()
}

#[test]
fn the_samples_of_batches_are_spread_evenly_and_stay_in_order() {
    let events: &[Event] = &[
        (WALL, 15, 2, 1, &[("samples", 2), ("timeSpan", 60)]),
        (WALL, 0, 1, 1, &[("samples", 4), ("timeSpan", 30)]),
        ("jdk.ExecutionSample", 25, 3, 1, &[]),
    ];
    assert_eq!(
        listed_times(Chunk {
            events,
            ..Chunk::default()
        }),
        [0, 10, 15, 20, 25, 30, 75]
    );
}

#[test]
fn a_batch_without_a_span_is_spread_by_the_interval() {
    let events: &[Event] = &[(WALL, 0, 1, 1, &[("samples", 3)])];
    let times = |settings| {
        listed_times(Chunk {
            settings,
            events,
            ..Chunk::default()
        })
    };
    assert_eq!(times(&[("interval", "20000000")]), [0, 20, 40]);
    assert_eq!(
        times(&[("interval", "20000000"), ("wall", "5000000")]),
        [0, 5, 10]
    );
    assert_eq!(
        times(&[("interval", "20000000"), ("wall", "0")]),
        [0, 50, 100]
    );
}

#[test]
fn a_huge_batch_is_spread_in_groups() {
    let events: &[Event] = &[(WALL, 0, 1, 1, &[("samples", 1 << 27), ("timeSpan", 8000)])];
    let file = Chunk {
        classes: &["A"],
        events,
        ..Chunk::default()
    }
    .bytes();
    assert_eq!(
        fed("flame --since 6", file)
            .says("in groups of 64")
            .through(""),
        f64::from(1 << 25)
    );
}

#[test]
fn the_fields_that_a_batch_repeats_count_against_a_limit() {
    let name = "a".repeat(16_000);
    let events: &[Event] = &[(WALL, 0, 1, 1, &[("samples", 1 << 20), (&name, 0)])];
    let file = Chunk {
        classes: &["A"],
        events,
        ..Chunk::default()
    }
    .bytes();
    fed("flame", file).fails(1, "events' fields come to more than the limit");
}
