//! The text of a tree is short by default, and flags bring back all of it.

use crate::support::{fed, trace};

/// `main` has two large callees and ten small ones, and `parse` has one small one.
fn uneven_stacks() -> String {
    let small: String = (0..10).map(|at| format!("main;tiny{at} 4\n")).collect();
    small + "main;parse 950\nmain;parse;rare 4\nmain;just_enough 6\n"
}

#[test]
fn small_nodes_are_folded_into_a_remainder_that_adds_up() {
    let run = fed("prof -r", uneven_stacks())
        .shows(" |-- (0.60%, #6) just_enough\n")
        .shows(" \\-- (4.00%, #40) [10 nodes under 0.5%]\n")
        .shows("Folded: 11 nodes under 0.5%, with (4.40%, #44) in all; --min-weight 0");
    assert!(!run.out.contains("tiny") && !run.out.contains("rare"));
    for flags in [
        "--min-weight 0",
        "--min-hits 4",
        "--format json",
        "--format csv",
    ] {
        let run = fed(&format!("prof -r {flags}"), uneven_stacks()).shows("tiny9");
        assert!(!run.shows("rare").out.contains("Folded"), "{flags}");
    }
}

#[test]
fn a_tree_with_nothing_to_leave_out_is_the_same_either_way() {
    for flags in ["", "-r", "-r -g thread"] {
        let tree = |more| {
            trace(&format!("prof {flags} {more} samples/perf.data"))
                .ok()
                .out
        };
        assert_eq!(
            tree("--focus parse_record"),
            tree("--focus parse_record --min-weight 0")
        );
    }
}

#[test]
fn names_are_short_unless_they_would_look_the_same() {
    let long = |key| {
        format!(
            "std::map<{key}, {}>::find({key} const&)",
            "Value".repeat(20)
        )
    };
    let stacks = format!(
        "void app::run<int>(char);Row::Row(Row const&) 1\n\
         void app::run<int>(char);Row::Row(Row&&) 2\n\
         void app::run<int>(char);{} 3\nvoid app::run<int>(char);{} 4\n",
        long("Apple"),
        long("Pear")
    );
    fed("prof -r", &stacks)
        .shows("\n app::run\n")
        .shows("#1) Row::Row(Row const&)\n")
        .shows("#2) Row::Row(Row&&)\n")
        .shows("#3) std::map::find ‹Apple›\n")
        .shows("#4) std::map::find ‹Pear›\n");
    for command in ["prof --full-names", "prof --format json", "flame"] {
        fed(command, &stacks)
            .shows(&long("Pear"))
            .shows("void app::run<int>(char)");
    }
    fed("prof --full-names --short-names", &stacks).fails(2, "cannot be used with");
}

#[test]
fn deep_and_bushy_trees_fit_a_few_screens() {
    let path = |depth: usize| -> String {
        (0..depth)
            .map(|at| format!("space::level{at}<T>(int);"))
            .collect()
    };
    let staircase: String = (1..1500).map(|depth| path(depth) + "leaf 1\n").collect();
    let comb: String = (1..150).map(|depth| path(depth) + "a;b;c 1\n").collect();
    let bush: String = (0..4096)
        .map(|leaf| {
            let turns: String = (0..12)
                .map(|bit| format!("f{};g;", leaf >> bit & 1))
                .collect();
            turns + "leaf 1\n"
        })
        .collect();
    for stacks in [staircase, comb, bush, path(5000) + "leaf 1\n"] {
        for flags in ["", "-r"] {
            let out = fed(&format!("prof {flags}"), &stacks).shows("All").out;
            let width = out.lines().map(|line| line.chars().count()).max();
            assert!(out.lines().count() <= 260 && width <= Some(200), "{out}");
        }
    }
}

#[test]
fn an_osv_tree_is_whole() {
    let tree = |flags| trace(&format!("prof {flags} samples/tracefile")).ok().out;
    assert_eq!(tree(""), tree("--full-names --min-weight 0"));
    assert!(tree("").contains("(0.0"));
}

#[test]
fn a_tree_of_memory_folds_but_shows_every_leak() {
    trace("memory samples/heaptrack.zst").shows("Folded: ");
    let leaks = |flags| {
        trace(&format!("memory --leaks {flags} samples/heaptrack.zst"))
            .ok()
            .out
    };
    assert_eq!(leaks(""), leaks("--min-weight 0"));
}

#[test]
fn a_heading_says_what_is_counted() {
    for (arguments, heading) in [
        ("samples/perf.data", "2.43 s of CPU time in all\n"),
        ("-w samples samples/perf.data", "1213 samples in all\n"),
        ("-w wait samples/waits.data", " s of waiting in all\n"),
        (
            "-w leaked samples/heaptrack.zst",
            "KiB of memory not freed in all\n",
        ),
    ] {
        trace(&format!("top {arguments}")).shows(heading);
    }
}
