//! Threads that have nothing to do, and the state of threads that a wrapped ring lost.

use serde_json::Value;

use super::generated::{Generated, MILLISECOND};
use super::{PLANT, WRAPPED};
use crate::holdups::{critical_time, legs};
use crate::support::{fed, trace};

#[test]
fn the_disk_thread_is_on_the_critical_path_only_while_it_serves_a_read() {
    for file in [PLANT, WRAPPED] {
        let path = trace(&format!("critical-path --format json {file}")).json();
        let on_thread = |name: &str| {
            critical_time(&path, |leg| {
                leg["thread_name"].as_str().unwrap().ends_with(name)
            })
        };
        assert!(
            (1..50 * MILLISECOND).contains(&on_thread("virtio-blk")),
            "{file}: {}",
            path["threads"]
        );
        assert!(
            (2000..2200).contains(&(on_thread("plant.so") / MILLISECOND)),
            "{file}: {}",
            path["threads"]
        );
    }
}

#[test]
fn a_call_whose_exit_was_overwritten_has_no_duration() {
    let closes = trace(&format!("flame --weight duration -t vfs_close {WRAPPED}")).says("wrapped");
    assert_eq!(
        closes.through("") as u64 / 1000,
        1453,
        "20 calls, in microseconds"
    );
    assert_eq!(
        trace(&format!("list-timed -t vfs_close {WRAPPED}"))
            .ok()
            .out
            .lines()
            .count(),
        20
    );
}

#[test]
fn only_an_entry_from_before_the_wrap_is_in_doubt() {
    let calls = || {
        Generated::default()
            .event(10, 1, 1, "call")
            .event(200, 1, 2, "call")
            .event(300, 1, 3, "filler")
    };
    let duration = |calls: Generated| {
        fed("flame --weight duration", calls.bytes()).through("") as u64 / MILLISECOND
    };
    assert_eq!(duration(calls().event(100, 0, 3, "filler")), 290 + 100);
    assert_eq!(duration(calls().wrapped(100, 0)), 100);
}

#[test]
fn idle_time_is_not_charged_to_a_wait_whose_end_was_overwritten() {
    let waits = Generated::default()
        .event(10, 1, 1, "sched_wait")
        .event(20, 1, 2, "sched_wait");
    let waits = waits.event(150, 1, 3, "sched_wait").wrapped(100, 0);
    let waits = waits
        .event(200, 1, 9, "sched_idle")
        .event(250, 1, 9, "sched_idle_ret")
        .event(260, 1, 2, "sched_wait");
    let idle = fed("flame --weight idle -g thread-name", waits.bytes());
    assert_eq!(
        [idle.through("t3"), idle.through("")],
        [50e6, 50e6],
        "{}",
        idle.out
    );
}

/// The state of thread 1 from each time in milliseconds on.
fn states(events: Generated) -> Vec<(u64, String)> {
    let path = fed("critical-path --thread t1 --format json", events.bytes()).json();
    let state = |leg: &Value| {
        (
            leg["start_ns"].as_u64().unwrap() / MILLISECOND,
            leg["state"].as_str().unwrap().into(),
        )
    };
    let mut states: Vec<(u64, String)> = legs(&path).iter().map(state).collect();
    states.dedup_by(|later, earlier| later.1 == earlier.1);
    states
}

#[test]
fn a_thread_is_not_running_where_its_waits_may_have_been_overwritten() {
    let start = || {
        let other =
            Generated::default()
                .event(110, 1, 2, "sched_wait")
                .event(120, 1, 2, "sched_wait_ret");
        other
            .event(10, 1, 1, "filler")
            .wrapped(100, 0)
            .event(500, 1, 2, "filler")
    };
    let expect = |states: &[(u64, &str)]| {
        Vec::from_iter(states.iter().map(|&(time, state)| (time, state.to_owned())))
    };
    // It began to wait on the other CPU.
    let resumed = start().event(300, 1, 1, "sched_wait_ret");
    assert_eq!(
        states(resumed),
        expect(&[(10, "unknown"), (300, "running")])
    );
    // It is seen neither to wait nor to resume once both rings are whole, so it ran from then to
    // its last event.
    let went_on = start().event(400, 1, 1, "filler");
    assert_eq!(
        states(went_on),
        expect(&[(10, "unknown"), (100, "running"), (400, "unknown")])
    );
    assert_eq!(states(start()), expect(&[(10, "unknown")]));
}
