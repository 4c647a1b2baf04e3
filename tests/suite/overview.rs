//! `trace FILE`.

use serde_json::Value;

use crate::fixtures::ONE_OF_EACH_FORMAT;
use crate::support::{NAMES, Scratch, fed, read, trace};

fn overview(flags: &str) -> Value {
    trace(&format!("overview --format json {flags}")).json()
}

fn topic<'a>(overview: &'a Value, kind: &str) -> &'a Value {
    let mut topics = overview["topics"].as_array().unwrap().iter();
    topics
        .find(|topic| topic["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind} in {overview}"))
}

#[test]
fn every_input_fits_one_screen_and_its_commands_run() {
    let scratch = Scratch::new();
    for file in ONE_OF_EACH_FORMAT {
        let names = if file.starts_with("tests/data/perf") {
            NAMES
        } else {
            ""
        };
        let run = trace(&format!("{file} {names}")).ok();
        assert!(run.out.lines().count() <= 40, "{file}: {}", run.out);
        for step in overview(&format!("{file} {names}"))["commands"]
            .as_array()
            .unwrap()
        {
            let line = step["command"]
                .as_str()
                .unwrap()
                .strip_prefix("trace ")
                .unwrap();
            if !line.starts_with("explore") {
                let run = trace(&line.replace("flame.svg", &scratch.word("flame.svg")));
                assert_eq!(run.status, Some(0), "{line}: {}", run.err);
            }
        }
    }
}

#[test]
fn places_in_names_do_not_spoil_its_commands() {
    let scratch = Scratch::new();
    for flag in ["-F", "-L", "-A"] {
        for step in overview(&format!("samples/perf.data {flag}"))["commands"]
            .as_array()
            .unwrap()
        {
            let line = step["command"]
                .as_str()
                .unwrap()
                .strip_prefix("trace ")
                .unwrap();
            let run = trace(&line.replace("flame.svg", &scratch.word("flame.svg")));
            if line.starts_with("explore") {
                run.fails(2, "needs a terminal");
            } else {
                assert_eq!(run.ok().err, "", "{line}");
            }
        }
    }
}

#[test]
fn the_hottest_function_has_the_figure_that_top_gives_and_its_line() {
    for flags in [
        "samples/perf.data",
        "samples/perf.data --since +2s --until +3s --thread store",
    ] {
        let top = trace(&format!("top --mine --format json {flags}")).json();
        let overview = overview(flags);
        let hot = topic(&overview, "hot_code");
        let first = &hot["findings"][0];
        assert_eq!(hot["total"], top["total"]);
        assert_eq!(
            [&first["label"], &first["weight"]],
            [&top["rows"][0]["label"], &top["rows"][0]["self"]]
        );
        assert!(
            first["lines"][0]["text"]
                .as_str()
                .unwrap()
                .contains(first["label"].as_str().unwrap()),
            "{first}"
        );
    }
}

#[test]
fn a_leak_is_blamed_on_the_caller_of_a_wrapper() {
    let overview = overview("samples/heaptrack.zst");
    let leaks = topic(&overview, "leaks");
    assert_eq!(
        leaks["total"],
        trace("memory --format json samples/heaptrack.zst").json()["totals"]["leaked_bytes"]
    );
    assert_eq!(leaks["findings"][0]["label"], "leak_half");
}

#[test]
fn a_name_that_only_has_the_letters_of_a_wrapper_is_blamed_itself() {
    let blamed = |name: &str| {
        let strings = format!("s 4 /app\ns 6 caller\ns {:x} {name}\n", name.len());
        let log = format!(
            "v 10400 3\n{strings}i 1 1 2\ni 2 1 3\nt 1 0\nt 2 1\na 1000 2\n+ 0\nc 1\n# strings: 3\n"
        );
        topic(&fed("overview --format json", log).json(), "leaks")["findings"][0]["label"].clone()
    };
    for name in [
        "preallocate_rows",
        "prealloc_pool",
        "dynamicAlloc",
        "normalLock",
        "reallocate_table",
    ] {
        assert_eq!(blamed(name), name);
    }
    for name in [
        "xrealloc",
        "xreallocarray",
        "g_malloc0",
        "av_mallocz",
        "sqlite3MallocZero",
        "xstrndup(char*, int)",
    ] {
        assert_eq!(blamed(name), "caller", "{name}");
    }
}

#[test]
fn an_idle_cpu_is_not_hot_code() {
    let overview = overview("samples/cpu.trace");
    assert_eq!(
        topic(&overview, "hot_code")["findings"][0]["label"],
        "handle_request()"
    );
}

#[test]
fn a_damaged_recording_is_not_trusted() {
    let whole = read("samples/cpu.trace");
    assert_eq!(overview("samples/cpu.trace")["trusted"], true);
    assert_eq!(
        fed("overview --format json", &whole[..whole.len() / 2 + 1]).json()["trusted"],
        false
    );
}
