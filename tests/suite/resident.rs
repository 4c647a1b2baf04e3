//! The heap and its resident memory within slices of time, on a stored recording of the scene
//! `phases` of `tests/programs/resident.c`.

use serde_json::Value;

use crate::support::{Run, trace};

const FILE: &str = "tests/data/record/resident-3.data";
const EARLY: &str = "--since +200ms --until +400ms";
const LATE: &str = "--since -300ms --until -100ms";
/// What the sessions hold at first.
const SESSIONS: u64 = 2_500_000;

fn stored(command: &str) -> Run {
    trace(&format!("{command} --symfs tests/data/record {FILE}"))
}

fn memory(flags: &str) -> Value {
    stored(&format!("memory --format json {flags}")).json()
}

#[test]
fn live_and_peak_are_of_the_whole_heap_unless_only_new_blocks_are_asked_for() {
    let figures = |flags: &str| {
        let totals = &memory(flags)["totals"];
        [
            "live_bytes",
            "peak_bytes",
            "leaked_bytes",
            "reachable_bytes",
        ]
        .map(|key| totals[key].as_u64().unwrap())
    };
    // The child's 10 MB went with it.
    assert_eq!(figures(EARLY), [SESSIONS, SESSIONS + 40, 0, 0]);
    assert_eq!(figures(LATE), [2 * SESSIONS, 2 * SESSIONS + 40, 0, 0]);
    assert_eq!(figures(&format!("{LATE} --born-in-slice")), [0, 40, 0, 0]);
    assert_eq!(
        figures(""),
        [2 * SESSIONS, 20_000_000, 0, 2 * SESSIONS + 10_000_000]
    );
    stored("diff --weight live --before +200ms..+400ms --after=-300ms..-100ms").shows("+100.0%");
    stored("top --born-in-slice --weight samples").fails(2, "leave out --born-in-slice");
}

#[test]
fn resident_figures_and_pins_are_the_slices_own() {
    for (slice, sessions) in [(EARLY, 5000), (LATE, 10_000)] {
        let report = memory(slice);
        let (resident, account) = (&report["resident"], &report["resident"]["at_widest_gap"]);
        assert_eq!(resident["heap_bytes"], sessions * 504, "{slice}");
        assert_eq!(account["live_bytes"], sessions * 500, "{slice}");
        let pinned = stored(&format!("flame --weight pinned {slice}")).through("session") as u64;
        assert!(
            pinned.abs_diff(40_000 * 512 - sessions * 512) < 8192,
            "{slice}: {pinned}"
        );
        assert_eq!(report["totals"]["pinned_bytes"], pinned);
    }
    // The program sleeps for 10 ms after its last call, and its heap is there until then.
    let last = memory("--since -1ms");
    assert_eq!(
        [
            &last["totals"]["allocations"],
            &last["totals"]["live_bytes"]
        ],
        [0, 2 * SESSIONS]
    );
    stored("overview")
        .shows("Resident memory: 20.")
        .shows("free, pinned")
        .shows("by the blocks that keep it");
}

#[test]
fn the_timeline_has_resident_memory_behind_the_live_bytes() {
    let timeline = &memory(&format!("--timeline {LATE}"))["timeline"];
    let bins = |key: &str| {
        timeline[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|bytes| bytes.as_u64().unwrap())
    };
    assert!(bins("live_bytes").all(|bytes| (2 * SESSIONS..=2 * SESSIONS + 40).contains(&bytes)));
    assert_eq!(
        bins("resident_bytes")
            .filter(|bytes| bytes >> 20 == 20)
            .count(),
        64
    );
    assert_eq!(timeline["sites"][0]["live_bytes"][0], SESSIONS);
    stored("memory --timeline")
        .shows("resident memory (░)")
        .shows("░░░░░░░░");
}

#[test]
fn blocks_are_grouped_by_process_and_waste_says_what_was_held() {
    let report = memory("--group-by process");
    let of_processes = report["nodes"].as_array().unwrap()[1..].iter();
    let requested = of_processes.map(|node| {
        assert!(
            node["label"]
                .as_str()
                .unwrap()
                .starts_with("process resident (")
        );
        node["requested_bytes"].as_u64().unwrap()
    });
    assert_eq!(Vec::from_iter(requested), [22_504_000, 10_000_000]);
    assert_eq!(report["totals"]["peak_wasted_bytes"], 40_000 * 4);
    stored("memory --weight peak")
        .shows("156.25 KiB held at the peak")
        .shows("wasted 156.25 KiB] All");
    stored("memory --waste").shows("By wasted, summed over all allocations");
}

#[test]
fn an_input_without_lifetimes_copies_or_accounts_says_so() {
    let heaptrack = |command: &str| trace(&format!("{command} samples/heaptrack.zst"));
    heaptrack("memory --group-by lifetime").fails(2, "how long each block lived");
    heaptrack("top --weight short-lived").says("how long each block lived");
    heaptrack("top --weight copied").says("which calls of realloc moved");
    heaptrack("top --weight pinned").says("the address of every block");
    heaptrack("overview").shows("at most (RSS)");
    trace("memory -x --group-by lifetime samples/tracefile").shows("lived under 1 ms");
    // Version 2 of our own packets has readings of resident memory, and no accounts.
    let old = trace("memory -x --format json tests/data/record/scan-2.data").json();
    assert!(old["resident"]["at_widest_gap"].is_null() && old["totals"]["copied_bytes"].is_null());
    assert!(old["resident"]["at_peak"]["live_bytes"].as_u64() > Some(0));
}
