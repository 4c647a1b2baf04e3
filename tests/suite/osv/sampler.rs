//! The sampler's ticks among other tracepoints.

use serde_json::{Value, json};

use super::WRAPPED;
use crate::support::{Scratch, trace};

fn report(command: &str) -> Value {
    trace(&format!("{command} --format json {WRAPPED}")).json()
}

fn has_note(report: &Value, kind: &str) -> bool {
    report["warning_kinds"]
        .as_array()
        .unwrap()
        .contains(&json!(kind))
}

#[test]
fn top_and_annotate_count_only_the_ticks() {
    let top = report("top");
    assert_eq!(top["rows"], report("top -t sampler_tick")["rows"]);
    assert_eq!(
        top["total"],
        trace(&format!("flame -t sampler_tick {WRAPPED}")).through("") as u64
    );
    assert!(
        has_note(&top, "other_events") && has_note(&top, "interrupted_function"),
        "{}",
        top["warnings"]
    );
    assert_eq!(report("top --thread /plant.so")["rows"][0]["name"], "main");
    assert_eq!(
        report("annotate --thread /plant.so")["functions"][0]["name"],
        "main"
    );
    assert_eq!(
        report("top --side-by-side")["rows"][0]["name"],
        top["rows"][0]["name"]
    );
}

#[test]
fn another_tracepoint_can_still_be_chosen() {
    let top = report("top -t memory_malloc");
    assert_eq!(top["rows"][0]["name"], "malloc");
    assert!(
        !has_note(&top, "other_events") && !has_note(&top, "interrupted_function"),
        "{}",
        top["warnings"]
    );
}

#[test]
fn prof_and_flame_count_every_tracepoint_and_say_so() {
    assert_eq!(
        trace(&format!("flame {WRAPPED}"))
            .says("-t sampler_tick counts only")
            .through(""),
        17780.0
    );
    trace(&format!("prof {WRAPPED}"))
        .ok()
        .shows("#17780")
        .says("-t sampler_tick counts only");
    let ticks = trace("prof samples/cpu.trace")
        .ok()
        .says("omits the function that it interrupts");
    assert!(!ticks.err.contains("every tracepoint"), "{}", ticks.err);
}

#[test]
fn a_table_without_ticks_says_that_it_is_no_profile_of_time() {
    trace("top samples/tracefile")
        .ok()
        .shows("malloc")
        .says("--sampler=1000");
}

#[test]
fn the_overview_and_the_page_open_on_the_ticks() {
    let overview = report("overview");
    assert_eq!(overview["topics"][0]["findings"][0]["label"], "main");
    let scratch = Scratch::new();
    let run = trace(&format!(
        "report {WRAPPED} -o {}",
        scratch.word("page.html")
    ))
    .ok()
    .says("omits the function");
    assert!(!run.err.contains("every tracepoint"), "{}", run.err);
}
