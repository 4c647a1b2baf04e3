//! Lost and reachable blocks in the reports, on a stored recording of `tests/programs/holders.c`.

use serde_json::{Value, json};

use crate::support::{Run, Scratch, trace};

const FILE: &str = "tests/data/record/scan-2.data";
/// What the scenes `everything` and `phases` lose.
const LOST: u64 = 86_856 + 50_000;

fn scanned(command: &str) -> Run {
    trace(&format!("{command} --symfs tests/data/record {FILE}"))
}

fn totals(flags: &str) -> Value {
    scanned(&format!("memory --format json {flags}")).json()["totals"].take()
}

#[test]
fn every_live_block_is_lost_or_reachable_and_holders_have_the_reachable_ones() {
    let all = totals("--thread holders");
    assert_eq!([&all["leaked_bytes"], &all["unscanned_bytes"]], [LOST, 0]);
    assert_eq!(all["indirectly_leaked_bytes"], 50 * (16 + 200) + 2003);
    let reachable = all["reachable_bytes"].as_u64().unwrap();
    // Both processes have ended by the end of the recording.
    assert_eq!(
        [reachable, all["live_bytes"].as_u64().unwrap()],
        [312_813 - LOST, 0]
    );
    for weight in ["reachable", "retained"] {
        let stacks = scanned(&format!("flame --thread holders --weight {weight}"));
        assert_eq!(stacks.through(""), reachable as f64);
        assert_eq!(totals(&format!("--thread holders --weight {weight}")), all);
    }
}

#[test]
fn a_slice_has_the_lost_and_the_reachable_blocks_that_were_made_in_it() {
    // One site loses 100 blocks, and 400 ms later makes 100 that it keeps.
    let of_site = |slice: &str| {
        let totals = totals(&format!("--where len==500 {slice}"));
        json!([totals["leaked_blocks"], totals["reachable_blocks"]])
    };
    assert_eq!(of_site(""), json!([100, 100]));
    assert_eq!(of_site("--until -200ms"), json!([100, 0]));
    assert_eq!(of_site("--since -200ms"), json!([0, 100]));
    let retained =
        |slice: &str| scanned(&format!("flame --weight retained {slice}")).through("kept");
    assert_eq!(
        [retained("--until -200ms"), retained("--since -200ms")],
        [0.0, 50_000.0]
    );
}

#[test]
fn the_list_of_leaks_comes_first_and_tells_heads_from_what_hangs_off_them() {
    let text = scanned("memory --leaks").ok().out;
    let lines: Vec<_> = text.lines().take_while(|line| !line.is_empty()).collect();
    assert!(lines[0].starts_with("Leaked"), "{text}");
    assert!(
        lines[1].contains("100 of 200 blocks  zeroed holders.c:"),
        "{text}"
    );
    let after = |caller: &str| {
        let at = lines.iter().position(|line| line.contains(caller));
        lines[at.unwrap_or_else(|| panic!("{caller}: {text}")) + 1].trim()
    };
    assert_eq!(
        after("1 of 1 block  zeroed holders.c:37 <- lose_list"),
        "lost 1.96 KiB directly, and 10.55 KiB hangs off that"
    );
    assert!(
        after("<- push holders.c").starts_with("lost indirectly"),
        "{text}"
    );
    assert!(text.contains("\nBy leaked:\n"), "{text}");

    let report = scanned("memory --leaks --format json").json();
    let first = &report["leaks"][0];
    assert_eq!(
        [&first["bytes"], &first["blocks"], &first["allocations"]],
        [50_000, 100, 200]
    );
    assert_eq!(
        [&first["function"], &first["callers"][0]["function"]],
        ["zeroed", "main"]
    );
}

#[test]
fn suppressing_the_head_of_a_structure_suppresses_what_hangs_off_it() {
    let scratch = Scratch::new();
    // The pattern matches the stack of the head, and those of its texts, but not its nodes'.
    let flag = format!("--suppress {}", scratch.write("known", "leak:^zeroed$\n"));
    assert_eq!(
        totals(&format!("--thread holders {flag}"))["suppressed_bytes"],
        LOST
    );
}

#[test]
fn a_budget_judges_what_is_lost() {
    scanned("memory --leaks --focus keep_ --fail-above 0").ok();
    scanned("memory --leaks --focus lose_plain --fail-above 20010").ok();
    scanned("memory --leaks --focus lose_plain --fail-above 20009").fails(3, "leaked: 19.54 KiB");
    scanned("memory --weight retained --focus sessions --fail-above 100KiB").fails(3, "retained");
}

#[test]
fn every_view_takes_the_chains_of_holders() {
    for command in [
        "prof -r",
        "top",
        "flame",
        "memory",
        "annotate push",
        "convert --format dot",
    ] {
        scanned(&format!("{command} --weight retained"))
            .ok()
            .shows("push from holders.c:51");
    }
    let annotated = scanned("annotate zeroed --weight retained --format json").json();
    let lines = annotated["lines"].as_array().unwrap();
    let allocating = lines.iter().find(|line| line["line"] == 37).unwrap();
    assert_eq!(allocating["self"], 159_045);
    let both = format!("--symfs tests/data/record {FILE} {FILE}");
    assert_eq!(
        trace(&format!("flame --weight retained {both}")).through("sessions;push"),
        2.0 * 116_000.0
    );
    scanned("diff --weight retained --before ..50% --after 50%..")
        .ok()
        .shows("sessions");
}

#[test]
fn the_overview_has_what_is_lost_and_then_who_holds_the_most() {
    let report = scanned("overview --format json").json();
    let topics = &report["topics"];
    assert_eq!(
        [&topics[0]["kind"], &topics[1]["kind"]],
        ["leaks", "holders"]
    );
    assert_eq!(topics[0]["title"], "Leaked");
    let first = &topics[1]["findings"][0];
    assert_eq!(
        (&first["label"], &first["weight"]),
        (&json!("sessions"), &json!(116_000))
    );
    assert_eq!(
        first["details"][0],
        "holds push from holders.c:51 -> zeroed from holders.c:37"
    );
}

#[test]
fn annotate_opens_a_recorded_heap_as_one() {
    assert_eq!(
        scanned("annotate --format json").json()["weight"],
        "requested"
    );
    assert_eq!(
        scanned("annotate -t touched --format json").json()["weight"],
        "period"
    );
}

#[test]
fn an_export_has_the_reachable_blocks_among_those_in_use() {
    let scratch = Scratch::new();
    let export = scratch.word("heap.pb.gz");
    scanned(&format!("convert --weight requested -o {export}")).ok();
    let in_use = trace(&format!("flame --weight inuse_space {export}")).through("");
    let never_freed =
        ["leaked_bytes", "reachable_bytes"].map(|key| totals("")[key].as_f64().unwrap());
    assert_eq!(in_use, never_freed.iter().sum::<f64>());
}

#[test]
fn a_heap_in_a_stream_has_every_call_and_loses_only_its_end_when_cut() {
    const FILE: &str = "tests/data/record/stream-6.data";
    let totals = &trace(&format!("memory --format json {FILE}")).json()["totals"];
    // The C library allocates once for the second thread.
    assert_eq!(totals["allocations"], 7 * 4000 + 1);
    let bytes = crate::support::read(FILE);
    let counts = (1..20).map(|part| {
        let run = crate::support::fed("memory --format json", &bytes[..bytes.len() * part / 20]);
        let report = serde_json::from_str::<serde_json::Value>(&run.out).unwrap_or_default();
        report["totals"]["allocations"].as_u64().unwrap_or(0)
    });
    let counts = Vec::from_iter(counts);
    assert!(counts.is_sorted(), "{counts:?}");
    assert!(counts.iter().any(|count| (1000..28_000).contains(count)));
}

#[test]
fn without_a_scan_the_figures_stay_and_no_screen_says_leaked() {
    let version_1 = "tests/data/record/heap-12.data";
    let totals = &trace(&format!("memory --format json {version_1}")).json()["totals"];
    assert_eq!(
        [&totals["leaked_bytes"], &totals["unscanned_bytes"]],
        [12 * 1024; 2]
    );
    assert!(totals["reachable_bytes"].is_null());
    for file in [version_1, "samples/heaptrack.zst", "samples/tracefile"] {
        for command in [
            "memory",
            "memory --leaks",
            "memory --leaks --fail-above 1",
            "top --weight leaked",
            "convert --weight leaked --format dot",
            "diff --weight leaked --before ..50% --after 50%..",
            "overview",
        ] {
            let run = trace(&format!("{command} {file}"));
            let said = (run.out + &run.err)
                .to_lowercase()
                .replace("--weight leaked", "");
            assert!(
                said.contains("not freed") && !said.contains("leaked"),
                "{command} {file}: {said}"
            );
        }
        trace(&format!("top --weight retained {file}"))
            .ok()
            .says("only a scan for pointers");
    }
}

#[test]
fn lost_blocks_never_pass_a_budget_against_a_run_that_was_not_scanned() {
    let unscanned = "tests/data/record/heap-12.data";
    trace(&format!(
        "diff --weight leaked --fail-above 1GiB {unscanned} {FILE}"
    ))
    .fails(4, "only some of the runs were scanned");
}

#[test]
fn a_stored_snapshot_and_a_core_of_the_same_scene_have_the_same_leaks() {
    for name in ["snapshot-4.data", "core.gz"] {
        let leaked = trace(&format!("flame --weight leaked tests/data/record/{name}")).ok();
        assert_eq!(
            leaked.out,
            "401392-byte block 401392\n70008-byte block 700080\n"
        );
    }
    trace("flame tests/data/record/snapshot-4.data").shows("sessions;1000-byte block 1000000\n");
}
