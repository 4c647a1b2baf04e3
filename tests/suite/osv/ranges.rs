//! A plain file is read by ranges, and a compressed one in order. Both must give the same reports.

use super::generated::Generated;
use crate::support::{Run, Scratch, command, gzip};

/// Checks that `view` shows the same of `bytes`, on any number of threads, as of their gzip.
fn assert_same(view: &str, bytes: &[u8]) -> Run {
    let scratch = Scratch::new();
    let run = |threads: &str| {
        let mut command = command(&format!("{view} {}", scratch.word("trace")));
        Run::from(command.env("RAYON_NUM_THREADS", threads).output().unwrap()).ok()
    };
    scratch.write("trace", gzip(bytes));
    let in_order = run("1");
    scratch.write("trace", bytes);
    for threads in ["1", "3"] {
        let by_ranges = run(threads);
        assert_eq!(by_ranges.out, in_order.out, "{view} on {threads}");
        assert_eq!(by_ranges.err, in_order.err, "{view} on {threads}");
    }
    in_order
}

/// Five ranges of events, whose backtraces have `frame` many times.
fn large_trace(frame: u64) -> Vec<u8> {
    let add = |trace: Generated, number: u64| {
        let mut frames = vec![frame; 20 + number as usize % 13];
        frames.push(0x1000 + number % 11);
        let tracepoint = ["call", "filler"][number as usize % 2];
        trace.event_at(
            number,
            number as u32 % 3,
            100 + number % 5,
            tracepoint,
            &frames,
        )
    };
    (1..=20_000).fold(Generated::default(), add).bytes()
}

#[test]
fn sums_of_ranges_equal_the_events_in_order() {
    let bytes = large_trace(0x2000);
    assert_same("prof -x", &bytes).shows("#20000) All");
    assert_same(
        "flame -x -t call --group-by thread --since 10% --until +15s",
        &bytes,
    );
    assert_same("top -x --cpu 1 --thread t102 --format json", &bytes);
}

#[test]
fn backtraces_that_hold_the_keys_of_tracepoints_do_not_start_events() {
    // Stored as a return address, this frame is the key of `call`.
    assert_same("prof -x", &large_trace(4)).shows("#20000) All");
}

#[test]
fn the_events_before_a_cut_or_damage_in_a_later_range_are_kept() {
    let mut bytes = large_trace(0x2000);
    assert_same("flame -x", &bytes[..bytes.len() - 9]).says("truncated inside the event");
    bytes[4 << 20..][..1000].fill(0);
    assert_same("flame -x", &bytes).says("damaged at offset");
}

#[test]
fn a_ring_that_wrapped_is_found_from_sums() {
    let trace = Generated::default().event(1, 0, 1, "call").wrapped(5, 1);
    assert_same("prof -x", &trace.bytes()).says("wrapped");
}
