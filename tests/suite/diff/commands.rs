//! `trace compare`, on real commands.

use crate::support::{Run, Scratch, command, trace};

/// `work` takes time in proportion to `rounds`, on one line, which is `blank_lines` further down
/// than usual.
fn build(scratch: &Scratch, name: &str, rounds: u32, blank_lines: usize) -> String {
    let source = format!(
        "{}static volatile unsigned sink;
        __attribute__((noinline)) void work(void) {{
            for (unsigned round = 0; round < {rounds}; round++) sink += round;
        }}
        int main(void) {{ work(); return sink == 1; }}\n",
        "\n".repeat(blank_lines)
    );
    scratch.write(&format!("{name}.c"), source);
    let mut compiler = std::process::Command::new("cc");
    compiler
        .args(["-O1", "-g", "-o"])
        .arg(scratch.path(name))
        .arg(scratch.path(&format!("{name}.c")));
    assert!(compiler.status().unwrap().success());
    scratch.word(name)
}

#[test]
fn a_slower_command_fails_with_its_function_and_line_and_the_recordings_compare_again() {
    let scratch = Scratch::new();
    let commands = [
        build(&scratch, "old", 10_000_000, 0),
        build(&scratch, "new", 200_000_000, 10),
    ]
    .join(" ");
    let kept = scratch.word("kept");
    let run = trace(&format!(
        "compare --fail-above 5% --format json --keep {kept} {commands}"
    ))
    .fails(3, "work grew");
    let report: serde_json::Value = serde_json::from_str(&run.out).unwrap();
    assert_eq!(report["rows"][0]["name"], "work");
    assert!(report["elapsed"]["after"].as_u64() > report["elapsed"]["before"].as_u64());
    // The line has moved, and is still compared with itself.
    assert_eq!(report["lines"][0]["line"], 13);
    assert!(report["lines"][0]["self"]["before"].as_u64() > Some(0));

    let runs = report["runs"]["before"].as_u64().unwrap();
    let files = |side: &str| {
        (1..=runs)
            .map(|run| scratch.word(&format!("kept/{side}-{run}.data")))
            .collect::<Vec<_>>()
    };
    let again = trace(&format!(
        "diff --format json {} --versus {}",
        files("before").join(" "),
        files("after").join(" ")
    ));
    assert_eq!(again.json()["total"], report["total"]);
}

#[test]
fn commands_take_turns_after_a_warm_up_and_a_failure_stops_them() {
    let scratch = Scratch::new();
    let log = scratch.path("log").display().to_string();
    for (name, rest) in [("a", ""), ("b", ""), ("c", "exit 9")] {
        scratch.script(
            name,
            &format!("printf {name} >>'{log}'; echo noise; {rest}"),
        );
    }
    let report = trace(&format!(
        "compare --runs 2 {} {}",
        scratch.word("a"),
        scratch.word("b")
    ))
    .shows("Elapsed: ");
    assert!(!report.out.contains("noise\n"));
    assert_eq!(scratch.read("log"), b"abbaab");

    trace(&format!(
        "compare {} {}",
        scratch.word("a"),
        scratch.word("c")
    ))
    .fails(1, "in the warm-up, with status 9");
    trace(&format!(
        "compare --fail-above 1MiB {} {}",
        scratch.word("a"),
        scratch.word("b")
    ))
    .fails(2, "bytes");
    assert_eq!(scratch.read("log"), b"abbaabac");
}

/// The heap gives runs whose figures the test can choose, which times would not.
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
#[test]
fn runs_are_added_until_the_answer_is_clear_or_the_cap_is_reached() {
    let scratch = Scratch::new();
    let program = scratch.compile("sized");
    // Each command takes the next size of its list, round and round.
    let compare = |flags: &str, before: &str, after: &str| {
        let [before, after] = [("a", before), ("b", after)].map(|(name, sizes)| {
            scratch.write(name, "");
            format!(
                "'{} {} {sizes}'",
                program.trim_matches('\''),
                scratch.path(name).display()
            )
        });
        let mut compare = command(&format!(
            "compare --heap -x --warmup 0 --format json {flags} {before} {after}"
        ));
        let run = Run::from(
            compare
                .env("XDG_CACHE_HOME", scratch.path("cache"))
                .output()
                .unwrap(),
        );
        let report: serde_json::Value = serde_json::from_str(&run.out).expect(&run.err);
        (
            run.status.unwrap(),
            report["runs"]["after"].as_u64().unwrap(),
        )
    };
    assert_eq!(compare("--fail-above 5%", "1000", "1000"), (0, 5));
    assert_eq!(compare("--fail-above 5%", "1000", "1100"), (3, 5));
    assert_eq!(compare("--fail-above 5%", "1000", "1050 1450"), (3, 20));
    assert_eq!(
        compare("--fail-above 5% --runs 4", "1000", "1050 1450"),
        (4, 4)
    );
    assert_eq!(compare("", "1000", "950 1050"), (0, 10));
    assert_eq!(compare("--fail-above 5%", "1000", "100 2100"), (4, 80));
}

#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
#[test]
fn heaps_compare_exactly_by_any_of_their_weights() {
    let scratch = Scratch::new();
    scratch.compile("blocks");
    let program = scratch.path("blocks").display().to_string();
    let compare = |flags: &str, before: &str, after: &str| {
        let commands = format!("'{program} {before} || true' '{program} {after} || true'");
        let mut compare = command(&format!(
            "compare --heap --runs 2 --warmup 0 {flags} {commands}"
        ));
        Run::from(
            compare
                .env("XDG_CACHE_HOME", scratch.path("cache"))
                .output()
                .unwrap(),
        )
    };
    let run = compare("--fail-above 1MiB --format json", "leak", "threads").fails(3, "churn grew");
    let report: serde_json::Value = serde_json::from_str(&run.out).unwrap();
    assert_eq!(report["weight"], "requested");
    assert_eq!(report["rows"][0]["self"]["change"], 4 * 50_000 * 40);

    let leaks = compare(
        "--weight leaked --focus /^leak$/ --format json",
        "threads",
        "leak",
    )
    .json();
    assert_eq!(
        [&leaks["total"]["before"], &leaks["total"]["after"]],
        [40_000, 222]
    );
    // However long the runs take, only the heap is judged.
    compare("--fail-above 1%", "leak", "slow").ok();
    // What stays in a program's own mappings may be the blocks of an allocator that was not seen.
    compare("--fail-above 1%", "leak", "map").fails(4, "in no recorded block");

    compare("--fail-above 5ms", "leak", "leak").fails(2, "bytes");
    compare("--weight wait", "leak", "leak").fails(2, "only memory");
    trace("compare --weight peak true true").fails(2, "add --heap");
}

#[test]
fn time_in_a_library_is_charged_to_the_calling_line_on_both_sides() {
    let scratch = Scratch::new();
    let build = |name: &str, rounds: u32| {
        let source = format!(
            "#include <string.h>
            static char text[1 << 16];
            static void *(*volatile fill)(void *, int, size_t) = memset;
            __attribute__((noinline)) void clear(void) {{
                for (int round = 0; round < {rounds}; round++) fill(text, round, sizeof text);
            }}
            int main(void) {{ clear(); return text[0] == 1; }}\n"
        );
        scratch.write(&format!("{name}.c"), source);
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-O0", "-g", "-o"]).arg(scratch.path(name));
        assert!(
            compiler
                .arg(scratch.path(&format!("{name}.c")))
                .status()
                .unwrap()
                .success()
        );
        scratch.word(name)
    };
    let commands = [build("old", 10_000), build("new", 100_000)].join(" ");
    let compare = |flags: &str| trace(&format!("compare --runs 3 {flags} {commands}"));
    let kept = scratch.word("kept");
    // Only a proved change has its line listed, and three runs on a busy machine prove nothing.
    let own = compare(&format!("--runs 8 --format json --keep {kept}")).json();
    assert_eq!(own["own_code"], true);
    assert_eq!(
        (&own["rows"][0]["name"], &own["lines"][0]["line"]),
        (&"clear".into(), &5.into())
    );
    let side = |side| {
        [1, 2, 3, 4, 5, 6, 7, 8]
            .map(|run| scratch.word(&format!("kept/{side}-{run}.data")))
            .join(" ")
    };
    let whole = trace(&format!(
        "diff --format json {} --versus {}",
        side("before"),
        side("after")
    ));
    assert_eq!(whole.json()["total"], own["total"]);
    compare("").shows("--all-code");
    for flags in [
        "--all-code",
        "--by module",
        "--gate functions --fail-above 100000%",
    ] {
        let report = compare(&format!("--format json {flags}")).json();
        assert_eq!(report["own_code"], false, "{flags}");
    }
}
