//! Comparisons and budgets. In the later recording, only `parse_record` does more work.

#[cfg(target_os = "linux")]
mod commands;
mod one_run;
mod runs;

use crate::support::{NAMES, Scratch, trace};

const BOTH: &str = "tests/data/perf/before.data tests/data/perf/after.data";

#[test]
fn the_changed_function_heads_the_diff_and_the_rest_is_noise() {
    for flags in ["", "--no-inline"] {
        let report = trace(&format!(
            "diff {NAMES} {flags} --format json --top 0 {BOTH}"
        ))
        .json();
        let rows = report["rows"].as_array().unwrap();
        assert_eq!(rows[0]["name"], "parse_record");
        let mut real = rows
            .iter()
            .filter(|row| row["self"]["noise"] == false)
            .map(|row| row["name"].as_str().unwrap());
        assert!(real.all(|name| name == "parse_record" || name.starts_with("checksum")));
    }
}

#[test]
fn a_budget_fails_on_growth_but_not_on_noise() {
    trace(&format!("diff {NAMES} --fail-above 10% {BOTH}")).fails(3, "over budget: parse_record");
    trace(&format!(
        "diff {NAMES} --fail-above 1% --ignore parse_record {BOTH}"
    ))
    .ok();
    trace("diff --weight wait --fail-above 10% samples/waits.data samples/perf.data")
        .fails(1, "cannot be checked");
    trace(&format!("diff {NAMES} --fail-above 500% {BOTH}")).ok();
}

#[test]
fn two_slices_of_one_recording_compare() {
    let report = trace(
        "diff --before +1s..+2s --after +2s..+3s --sort total --format json samples/perf.data",
    )
    .json();
    let compact = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == "compact")
        .unwrap();
    assert!(
        compact["total"]["change"].as_i64().unwrap() > 400_000_000
            && compact["total"]["noise"] == false
    );
    trace("diff samples/perf.data").fails(2, "--before and --after");
}

#[test]
fn an_unchanged_function_changes_only_in_shares() {
    let scratch = Scratch::new();
    let files = [
        scratch.write("a", "main;same 1001\nmain;grows 1000\n"),
        scratch.write("b", "main;same 1001\nmain;grows 3001\nmain;new 2\n"),
    ]
    .join(" ");
    assert_eq!(
        trace(&format!("diff --format folded {files}")).ok().out,
        "main;grows 1000 3001\nmain;new 0 2\nmain;same 1001 1001\n"
    );
    trace(&format!("diff --normalize {files}")).shows("-25.02%");
    trace(&format!("diff --tree -r {files}")).shows("+2001 (1000 -> 3001) grows");
}

#[test]
fn a_parent_in_the_svg_shows_its_childrens_change() {
    let scratch = Scratch::new();
    let files = [
        scratch.write("a", "up;x 1001\ndown;y 3000\n"),
        scratch.write("b", "up;x 3001\ndown;y 999\n"),
    ]
    .join(" ");
    trace(&format!("diff --format svg {files}"))
        .shows("All: 4001 samples to 4000 samples")
        .shows("rect { stroke:")
        .shows("up (3,001 samples, 75.03%; +50.00%)")
        .shows("down (999 samples, 24.98%; -50.02%)");
}

#[test]
fn formats_with_different_units_compare_by_samples() {
    let scratch = Scratch::new();
    let folded = scratch.write(
        "a.folded",
        trace("flame --weight samples samples/perf.data").ok().out,
    );
    let report = trace(&format!("diff --format json {folded} samples/perf.data"))
        .says("samples are compared")
        .json();
    assert!(
        report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .all(|row| row["total"]["change"] == 0)
    );
}

#[test]
fn two_files_say_what_one_run_a_side_cannot_see() {
    trace(&format!("diff {NAMES} {BOTH}"))
        .shows("One run a side cannot see differences between runs");
    trace(&format!("diff {NAMES} --strict --fail-above 500% {BOTH}")).says("one run a side");
    let slices = trace("diff --before ..50% --after 50%.. samples/perf.data").ok();
    assert!(!slices.out.contains("One run a side"));
    trace(&format!("diff {BOTH} samples/perf.data")).fails(2, "--versus");
}

#[test]
fn the_lines_of_one_function_compare() {
    let report = trace(&format!(
        "diff {NAMES} --by line --function parse_record --format json {BOTH}"
    ))
    .json();
    let rows = report["rows"].as_array().unwrap();
    assert!(
        rows.iter()
            .all(|row| row["name"].as_str().unwrap().starts_with("parse_record "))
    );
    assert_eq!(rows[0]["total"]["noise"], false);
    let sum = |side: &str| {
        rows.iter()
            .map(|row| row["total"][side].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        [sum("before"), sum("after")].map(Some),
        ["before", "after"].map(|side| report["total"][side].as_u64())
    );
}

#[test]
fn a_tree_goes_into_a_page_or_is_refused_but_is_never_text_under_another_name() {
    let scratch = Scratch::new();
    trace(&format!(
        "diff {NAMES} --tree {BOTH} -o {}",
        scratch.word("x.html")
    ))
    .ok();
    assert!(
        scratch
            .read("x.html")
            .to_ascii_lowercase()
            .starts_with(b"<!doctype html")
    );
    trace(&format!(
        "diff {NAMES} --tree {BOTH} -o {}",
        scratch.word("x.svg")
    ))
    .fails(2, "--tree");
}

#[test]
fn any_number_of_namesakes_are_paired_with_the_nearest() {
    let scratch = Scratch::new();
    let profile = |name: &str, lines: Vec<u32>| {
        let node = |line| {
            format!(
                r#"{{"id":{line},"hitCount":1,"callFrame":{{"url":"a.js","lineNumber":{line}}}}}"#
            )
        };
        scratch.write(
            name,
            format!(
                r#"{{"nodes":[{}]}}"#,
                lines.into_iter().map(node).collect::<Vec<_>>().join(",")
            ),
        )
    };
    // Each has moved down by a line, and there is a new one before it.
    let before = profile("before", (1..=20_000).map(|number| number * 10).collect());
    let after = profile(
        "after",
        (1..=20_000)
            .flat_map(|number| [number * 10 - 4, number * 10 + 1])
            .collect(),
    );
    let report = trace(&format!("diff --format json --top 0 {before} {after}")).json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 40_000);
    assert_eq!(
        rows.iter()
            .filter(|row| row["total"]["change"] == 0)
            .count(),
        20_000
    );
}

#[test]
fn any_number_of_functions_may_be_renamed_between_runs() {
    let scratch = Scratch::new();
    let side = |name: &str| {
        let span =
            |number| format!(r#"{{"ph":"X","ts":{number}0,"dur":5,"name":"{name}{number}"}}"#);
        let spans = format!("[{}]", (1..=10_000).map(span).collect::<Vec<_>>().join(","));
        [1, 2]
            .map(|run| scratch.write(&format!("{name}{run}"), &spans))
            .join(" ")
    };
    trace(&format!(
        "diff --fail-above 1% --gate functions {} --versus {}",
        side("old"),
        side("new")
    ))
    .ok()
    .shows("moved");
}
