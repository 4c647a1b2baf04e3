//! Several runs a side, on simulated recordings whose truth is known.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use trace::{Comparison, Profile, Query};

use crate::support::{Run, Scratch, trace};

/// Stacks, with the samples that each has in a run at the machine's usual speed.
type Program = Vec<(String, f64)>;

/// `sort` takes two fifths of the time, and 20 small functions a fifth.
fn program(sort_factor: f64) -> Program {
    let large = [
        ("main;sort", 400.0 * sort_factor),
        ("main;parse", 250.0),
        ("main;parse;scan", 150.0),
    ];
    let small = (0..20).map(|number| (format!("main;small_{number}"), 10.0));
    large
        .into_iter()
        .map(|(stack, samples)| (stack.to_owned(), samples))
        .chain(small)
        .collect()
}

fn renamed(program: Program, old: &str, new: &str) -> Program {
    program
        .into_iter()
        .map(|(stack, samples)| (stack.replace(old, new), samples))
        .collect()
}

/// A machine whose speed differs from run to run, with a timer that samples it.
struct Machine {
    random: TestRng,
    /// The standard deviation of its speed, as a fraction.
    unrest: f64,
}

impl Machine {
    fn new(unrest: f64) -> Self {
        Self {
            random: TestRng::deterministic_rng(RngAlgorithm::XorShift),
            unrest,
        }
    }

    /// From the standard normal distribution.
    fn deviation(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.random.random::<f64>()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.random.random::<f64>()).cos()
    }

    /// Each function's samples vary by chance, but their sum only with the machine's speed.
    fn run(&mut self, program: &Program) -> String {
        let total =
            program.iter().map(|part| part.1).sum::<f64>() * (self.unrest * self.deviation()).exp();
        let drawn: Vec<_> = program
            .iter()
            .map(|part| (part.1 + part.1.sqrt() * self.deviation()).max(0.0))
            .collect();
        let scale = total / drawn.iter().sum::<f64>();
        program
            .iter()
            .zip(drawn)
            .map(|(part, count)| format!("{} {:.0}\n", part.0, count * scale))
            .collect()
    }

    fn compare(&mut self, sides: [&Program; 2]) -> Comparison {
        let mut profile = |program| -> Profile {
            Query::bytes("run", self.run(program).into_bytes())
                .run()
                .unwrap()
        };
        let [before, after] = sides.map(|program| (0..5).map(|_| profile(program)).collect());
        Comparison::of_runs(before, after).unwrap()
    }

    fn diff(&mut self, sides: [&Program; 2], runs: usize, flags: &str) -> Run {
        let scratch = Scratch::new();
        let mut files = |side: usize| {
            let write = |run| scratch.write(&format!("{side}-{run}"), self.run(sides[side]));
            (0..runs).map(write).collect::<Vec<_>>().join(" ")
        };
        trace(&format!("diff {flags} {} --versus {}", files(0), files(1)))
    }
}

fn count(trials: usize, mut holds: impl FnMut() -> bool) -> usize {
    (0..trials).filter(|_| holds()).count()
}

#[test]
fn an_unchanged_program_seldom_seems_to_change_however_noisy_the_machine() {
    for unrest in [0.02, 0.15] {
        let mut machine = Machine::new(unrest);
        let comparisons: Vec<_> = (0..100)
            .map(|_| machine.compare([&program(1.0); 2]))
            .collect();
        let totals = comparisons
            .iter()
            .filter(|one| !one.total().is_noise)
            .count();
        let has_change = |one: &&Comparison| {
            one.changes()
                .iter()
                .any(|change| !change.self_weight().is_noise)
        };
        let functions = comparisons.iter().filter(has_change).count();
        assert!(
            totals <= 3 && functions <= 4,
            "{totals} totals and {functions} functions at {unrest}"
        );
    }
}

#[test]
fn intervals_hold_the_true_change() {
    let mut machine = Machine::new(0.05);
    let holds = || {
        machine
            .compare([&program(1.0), &program(1.5)])
            .total()
            .interval()
            .unwrap()
            .contains(&200)
    };
    assert!(count(100, holds) >= 85);
}

#[test]
fn a_budget_fails_a_slower_function_by_name_and_nothing_else() {
    let mut machine = Machine::new(0.03);
    let mut gate = |factor, flags| machine.diff([&program(1.0), &program(factor)], 5, flags);
    let names_sort = |run: Run| run.status == Some(3) && run.err.contains("sort grew most");
    assert!(count(20, || names_sort(gate(1.25, "--fail-above 5%"))) >= 18);
    assert!(
        count(50, || gate(1.0, "--fail-above 5% --gate functions").status
            != Some(0))
            <= 1
    );
    assert_eq!(
        count(20, || gate(0.5, "--fail-above 5% --gate functions").status
            != Some(0)),
        0
    );
}

#[test]
fn only_the_gate_on_functions_minds_a_loss_that_another_function_makes_up_for() {
    let mut machine = Machine::new(0.01);
    let mut traded = program(1.25);
    traded[2].1 -= 100.0;
    machine
        .diff([&program(1.0), &traded], 5, "--fail-above 5%")
        .ok();
    machine
        .diff(
            [&program(1.0), &traded],
            5,
            "--fail-above 5% --gate functions",
        )
        .fails(3, "over budget: sort");
    machine
        .diff([&program(1.0), &traded], 5, "--fail-above 5% --normalize")
        .fails(2, "--gate functions");
}

#[test]
fn work_that_only_moved_is_no_regression() {
    let mut machine = Machine::new(0.02);
    let mut partly_inlined = program(1.0);
    partly_inlined[1].1 += 100.0;
    partly_inlined[2].1 -= 100.0;
    for (moved, gainer) in [
        (renamed(program(1.0), "sort", "order"), "order"),
        (
            renamed(renamed(program(1.0), "parse", "read"), "scan", "lex"),
            "lex",
        ),
        (renamed(program(1.0), ";scan", ""), "parse"),
        (renamed(program(1.0), ";sort", ";sort;merge"), "merge"),
        (partly_inlined, "parse"),
    ] {
        let report = machine
            .diff(
                [&program(1.0), &moved],
                5,
                "--fail-above 5% --gate functions --format json",
            )
            .json();
        let row = report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == gainer)
            .unwrap();
        assert_eq!(row["moved"], true, "{gainer}");
    }
    let slower_too = renamed(program(1.5), "sort", "order");
    machine
        .diff(
            [&program(1.0), &slower_too],
            5,
            "--fail-above 5% --gate functions",
        )
        .fails(3, "over budget: order");
}

/// Runs of one function, with these numbers of samples.
fn gate_on_totals(sides: [&[u32]; 2], flags: &str) -> Run {
    let scratch = Scratch::new();
    let files = |side: usize| {
        let write = |(run, samples): (usize, &u32)| {
            scratch.write(
                &format!("{side}-{run}"),
                format!("main;work {}\nmain 1\n", samples - 1),
            )
        };
        sides[side]
            .iter()
            .enumerate()
            .map(write)
            .collect::<Vec<_>>()
            .join(" ")
    };
    trace(&format!(
        "diff --fail-above 5% {flags} {} --versus {}",
        files(0),
        files(1)
    ))
}

fn budget(run: Run) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&run.out).unwrap()["budget"].take()
}

#[test]
fn growth_that_is_over_the_budget_and_not_proved_is_status_4() {
    let uneven: [&[u32]; 2] = [&[1000, 1010], &[2000, 3900]];
    gate_on_totals(uneven, "")
        .fails(4, "+193.5%")
        .says("runs a side would do");
    gate_on_totals(uneven, "--strict").fails(4, "but that is not proved");
    assert_eq!(
        budget(gate_on_totals(uneven, "--format json"))["verdict"],
        "undecided"
    );
    gate_on_totals([&[1000], &[3000, 3010]], "").fails(4, "each side needs at least 2");
    gate_on_totals([&[2000, 3900], &[1000, 1010]], "").ok();
}

#[test]
fn a_function_that_is_over_its_budget_and_not_proved_is_status_4() {
    let scratch = Scratch::new();
    let run = |name: &str, small: u32| {
        scratch.write(
            name,
            format!("main;large {}\nmain;small {small}\n", 9001 - small),
        )
    };
    let files = format!(
        "{} {} --versus {} {}",
        run("1", 200),
        run("2", 202),
        run("3", 400),
        run("4", 900)
    );
    trace(&format!("diff --fail-above 5% {files}")).ok();
    trace(&format!("diff --fail-above 5% --gate functions {files}"))
        .fails(4, "could not tell: small");
}

#[test]
fn too_few_runs_are_said_to_be_with_a_number_that_does() {
    let runs = |count: usize| [940, 1060].repeat(count.div_ceil(2));
    let same = |count, flags| gate_on_totals([&runs(count), &runs(count)], flags);
    gate_on_totals([&[1000], &[1000]], "")
        .ok()
        .says("each side needs at least 2");
    same(2, "--strict").fails(1, "runs a side would do");
    let few = budget(same(6, "--format json").ok().says("too few runs"));
    assert_eq!(few["verdict"], "within");
    let needed = few["runs_needed"].as_u64().unwrap() as usize;
    assert!((7..60).contains(&needed), "{needed}");
    assert!(budget(same(needed, "--format json --strict").ok())["runs_needed"].is_null());
}

#[test]
fn every_format_shows_means_and_markdown_keeps_names_as_text() {
    let scratch = Scratch::new();
    let run = |name: &str, samples: u32| {
        scratch.write(name, format!("main;a|`b` {samples}\nmain;c 1001\n"))
    };
    let files = format!(
        "{} {} --versus {} {}",
        run("1", 1000),
        run("2", 1002),
        run("3", 3000),
        run("4", 3002)
    );
    trace(&format!("diff {files}"))
        .shows("2002 -> 4002 (+2000, +99.9%; ")
        .shows("Means of 2 runs before and 2 after");
    trace(&format!("diff --format folded {files}")).shows("main;a|`b` 1001 3001\n");
    trace(&format!("diff --format csv {files}")).shows("\na|`b`,1001,3001,2000,false,");
    trace(&format!("diff --tree {files}")).shows("+2000 (1001 -> 3001)");
    trace(&format!("diff --format html {files}")).fails(2, "one run a side");
    let over = trace(&format!(
        "diff --fail-above 5% {files} -o {}",
        scratch.word("note.md")
    ))
    .fails(3, "All: ");
    let note = String::from_utf8(scratch.read("note.md")).unwrap();
    assert!(note.starts_with("**Over budget.**") && over.out.is_empty());
    assert!(
        note.contains("| `` a\\|`b` `` | 1001 | 3001 | +2000 |"),
        "{note}"
    );
}

#[test]
fn each_module_without_symbols_has_the_warning_of_its_worst_run() {
    // Of 100 samples, `unnamed` are in each of two modules whose names differ only in a digit.
    let run = |unnamed: usize| {
        let frame = |sample: usize| match sample / unnamed {
            0 => "[unknown] (/lib/libq1.so)",
            1 => "[unknown] (/lib/libq2.so)",
            _ => "work (/bin/app)",
        };
        let sample = |at| {
            format!(
                "app 1 1.{at:06}: 1 cycles:\n\t10 {}\n\t20 step (/bin/app)\n\t30 run (/bin/app)\n\t40 main (/bin/app)\n\n",
                frame(at)
            )
        };
        let text: String = (0..100).map(sample).collect();
        Query::bytes(&format!("run{unnamed}"), text.into_bytes())
            .run()
            .unwrap()
    };
    let comparison =
        Comparison::of_runs(vec![run(10), run(40), run(20)], vec![run(40), run(40)]).unwrap();
    let messages: Vec<_> = comparison
        .warnings()
        .iter()
        .map(|warning| warning.message())
        .collect();
    assert_eq!(messages.len(), 2, "{messages:?}");
    for (message, module) in messages.iter().zip(["libq1.so", "libq2.so"]) {
        assert!(
            message.starts_with("run40: 40.0%") && message.contains(module),
            "{message}"
        );
    }
}
