//! Budgets with one run a side.

use crate::support::{Run, Scratch, trace};

/// Each side has the samples of `hot`, `warm` and `cold`.
fn gate(sides: [[u32; 3]; 2], flags: &str) -> Run {
    let scratch = Scratch::new();
    let file = |name, [hot, warm, cold]: [u32; 3]| {
        scratch.write(
            name,
            format!("main;hot {hot}\nmain;warm {warm}\nmain;cold {cold}\n"),
        )
    };
    trace(&format!(
        "diff --fail-above 5% {flags} {} {}",
        file("a", sides[0]),
        file("b", sides[1])
    ))
}

const USUAL: [u32; 3] = [2001, 1002, 1003];

#[test]
fn growth_that_a_slower_machine_explains_neither_fails_nor_passes() {
    for flags in ["", "--gate total"] {
        gate([USUAL, [3401, 1702, 1703]], flags)
            .fails(4, "could not tell: All: 4006 -> 6806")
            .says("busier machine");
        gate([USUAL, [2161, 1082, 1083]], flags).fails(4, "could not tell: All");
        gate([USUAL, [2061, 1032, 1033]], flags).ok();
        gate([USUAL, [1001, 502, 503]], flags).ok();
    }
    let json = gate([USUAL, [3401, 1702, 1703]], "--format json").out;
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&json).unwrap()["budget"]["verdict"],
        "undecided"
    );
    gate([USUAL, [3401, 1702, 1703]], "--format md")
        .shows("**Could not tell")
        .shows("- All: 4006 -> 6806");
}

#[test]
fn a_grown_share_fails_on_any_machine_and_names_only_its_function() {
    for later in [[3001, 1002, 1003], [5101, 1702, 1703]] {
        let run = gate([USUAL, later], "").fails(3, "over budget: hot");
        assert!(
            !run.err.contains("warm") && !run.err.contains("cold"),
            "{}",
            run.err
        );
        gate([USUAL, later], "--gate total").fails(3, "over budget: All");
    }
    gate([USUAL, [2601, 402, 1003]], "").fails(3, "over budget: hot");
    gate([USUAL, [2601, 402, 1003]], "--gate total").ok();
}

#[test]
fn a_saving_raises_the_other_shares_and_fails_nothing() {
    gate([USUAL, [201, 1002, 1003]], "").ok();
    gate([USUAL, [201, 1082, 1083]], "").ok();
}

#[test]
fn growth_in_a_few_samples_is_not_proved_however_heavy_they_are() {
    gate([[1, 1, 1], [2, 1, 1]], "").fails(4, "could not tell: All");
    gate([[1000, 1000, 1000], [2000, 1000, 1000]], "").fails(4, "could not tell: All");
}

#[test]
fn counts_of_goroutines_are_exact() {
    let scratch = Scratch::new();
    let file = |count: u32| {
        let text = format!(
            "goroutine profile: total {count}\n{count} @ 0x11\n#\t0x10\tmain.idle+0x1\t/a.go:3\n\n"
        );
        scratch.write(&count.to_string(), text)
    };
    trace(&format!("diff --fail-above 5% {} {}", file(100), file(110)))
        .fails(3, "over budget: main.idle");
}
