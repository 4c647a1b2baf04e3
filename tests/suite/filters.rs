//! Every filter, on every command: it changes the answer as it should, or is refused.

use proptest::prelude::*;

use crate::support::{fed, seeded, trace};

/// A command with an input that it has something to say of.
const COMMANDS: [&str; 14] = [
    "top samples/sched.trace",
    "prof samples/sched.trace",
    "prof-wait samples/sched.trace",
    "prof-lock samples/sched.trace",
    "prof-idle samples/sched.trace",
    "prof-timed samples/sched.trace",
    "list -b samples/sched.trace",
    "list-timed -b samples/sched.trace",
    "wakeup-latency samples/sched.trace",
    "summary samples/sched.trace",
    "memory samples/tracefile",
    "top --weight wall samples/waits.data",
    "top --weight leaked samples/heaptrack.zst",
    "list-timed samples/waits.data",
];

/// How much a command's answer holds, or `None` if it refuses the flags.
fn amount(command: &str, flags: &str) -> Option<u64> {
    let run = trace(&format!("{command} --format json {flags}"));
    if run.status == Some(2) {
        return None;
    }
    let report = run.json();
    // In a summary, what picks calls picks among the timed ones.
    if let Some(timed) = report["timed"]
        .as_array()
        .filter(|_| flags.contains("--slower-than"))
    {
        return Some(timed.len() as u64);
    }
    let counts = [
        &report["total"],
        &report["samples"],
        &report["totals"]["requested_bytes"],
    ];
    let events = || {
        report["events"]
            .as_array()
            .map_or(0, |events| events.len() as u64)
    };
    Some(
        counts
            .into_iter()
            .find_map(serde_json::Value::as_u64)
            .unwrap_or_else(events),
    )
}

#[test]
fn a_filter_that_matches_nothing_leaves_nothing() {
    let filters = [
        "--since 9999999",
        "--thread nobody",
        "--pid 99999",
        "--cpu 77",
        "-t no_such_event",
        "--where 'no_such_field > 1'",
        "--slower-than 1h",
        "--focus no_such_function",
        "--focus /./ --ignore /./",
    ];
    for command in COMMANDS {
        assert!(amount(command, "") > Some(0), "{command}");
        for filter in filters {
            assert_eq!(
                amount(command, filter).unwrap_or(0),
                0,
                "{command} {filter}"
            );
        }
        // To these a pair is one more kind of call, beside those that they have.
        if !command.starts_with("list-timed") && !command.starts_with("summary") {
            assert_eq!(
                amount(command, "--pair no_entry:no_exit").unwrap_or(0),
                0,
                "{command}"
            );
        }
    }
}

#[test]
fn a_filter_that_only_rewrites_stacks_keeps_the_whole() {
    let filters = [
        "--since 0 --until 9999999",
        "--ignore no_such_function",
        "--hide /./",
        "--hide-in /./",
        "--only-in no_such_path",
        "--mine --collapse-recursion --collapse-modules --merge-names",
    ];
    for command in COMMANDS {
        let whole = amount(command, "");
        for filter in filters {
            assert_eq!(
                amount(command, filter).or(whole),
                whole,
                "{command} {filter}"
            );
        }
    }
}

#[test]
fn a_filter_and_its_opposite_divide_the_whole() {
    let pattern = prop::sample::select(vec![
        "mutex",
        "/^sched::/",
        "main",
        "/e$/",
        "wait",
        "/^[a-m]/",
    ]);
    let outcome = seeded(24).run(
        &(prop::sample::select(&COMMANDS[..]), pattern),
        |(command, pattern)| {
            let focused = amount(command, &format!("--focus {pattern}"));
            let rest = amount(command, &format!("--ignore {pattern}"));
            if let (Some(focused), Some(rest)) = (focused, rest) {
                prop_assert_eq!(
                    Some(focused + rest),
                    amount(command, ""),
                    "{} {}",
                    command,
                    pattern
                );
            }
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn a_listing_matches_names_without_their_lines() {
    let samples = amount(
        "top --weight samples samples/perf.data",
        "--focus /^validate$/",
    );
    assert_eq!(samples, Some(92));
    assert_eq!(
        amount("list -L samples/perf.data", "--focus /^validate$/"),
        samples
    );
}

#[test]
fn idle_time_and_wake_ups_take_the_filters_on_spans() {
    let whole = amount("prof-idle samples/sched.trace", "").unwrap();
    let slow = amount("prof-idle samples/sched.trace", "--slower-than 5ms").unwrap();
    assert!(0 < slow && slow < whole, "{slow} of {whole}");
    assert_eq!(
        amount("prof-idle samples/sched.trace", "-t sched_wait"),
        Some(whole)
    );
    assert_eq!(
        amount("prof-idle samples/sched.trace", "-t sched_load"),
        Some(0)
    );
    assert_eq!(
        amount("wakeup-latency samples/sched.trace", "-t sched_load"),
        Some(0)
    );
}

const LAYERS: &str = "a 1 1.0: 4 cycles: \n\
    \tffffffff81000010 copy_page ([kernel.kallsyms])\n\tffffffff81000020 sys_write ([kernel.kallsyms])\n\
    \t1 write (/usr/lib/libc.so.6)\n\t2 fflush (/usr/lib/libc.so.6)\n\t3 deflate (/opt/libz.so.1)\n\
    \t4 save (/srv/app)\n\t5 main (/srv/app)\n\t6 __libc_start_main (/usr/lib/libc.so.6)\n";

#[test]
fn frames_can_be_hidden_by_whose_they_are() {
    let folded = |flags: &str| fed(&format!("flame {flags}"), LAYERS).ok().out;
    assert_eq!(folded("--mine"), "main;save;deflate 4\n");
    assert_eq!(folded("--only-in /srv/app"), "main;save 4\n");
    assert_eq!(
        folded("--hide-in libc --hide-in kernel"),
        "main;save;deflate 4\n"
    );
    assert_eq!(
        folded("--collapse-modules"),
        "__libc_start_main;main;save;deflate;fflush;sys_write 4\n"
    );
    assert_eq!(folded("--only-in nowhere"), "[hidden] 4\n");
    let rust = "_start;std::rt::lang_start;core::ops::FnOnce::call_once;app::main;alloc::vec::Vec<T>::push 1\n";
    assert_eq!(fed("flame --mine", rust).ok().out, "app::main 1\n");
}

#[test]
fn recursion_collapses_whether_direct_or_mutual() {
    let stacks =
        "main;walk;walk;walk;visit 1\nmain;even;odd;even;odd;leaf 2\nmain;even;odd;even 4\n";
    let expected = "main;even 4\nmain;even;odd;leaf 2\nmain;walk;visit 1\n";
    assert_eq!(fed("flame --collapse-recursion", stacks).ok().out, expected);
}

#[test]
fn a_flag_that_would_change_nothing_says_so() {
    let diff = "diff --before ..50% --after 50%.. samples/perf.data";
    trace(&format!("{diff} --since +2s")).fails(2, "leave out --since");
    trace(&format!("{diff} -r"))
        .ok()
        .says("-r changes nothing here");
    trace(&format!("{diff} --min-weight 50%"))
        .ok()
        .says("--min-weight changes nothing here");
    assert!(
        !trace(&format!("{diff} --tree --min-weight 50%"))
            .ok()
            .out
            .contains("validate")
    );

    trace("convert --format folded --min-weight 30% samples/perf.data")
        .ok()
        .says("Graphviz");
    let graph = trace("convert --format dot --min-weight 30% samples/perf.data")
        .ok()
        .shows("read_token");
    assert!(!graph.out.contains("validate"));

    trace("flame --icicle samples/perf.data")
        .ok()
        .says("--icicle changes nothing here");
    assert!(
        !trace("flame --icicle --format svg samples/perf.data")
            .ok()
            .err
            .contains("changes nothing")
    );

    for flag in ["-x", "--stitch", "-S"] {
        trace(&format!("symbolize -e samples/demo {flag} 0x401110"))
            .ok()
            .says(&format!("{flag} changes nothing here"));
    }
}

#[test]
fn a_filter_that_matches_nothing_gets_a_note_and_changes_nothing() {
    let filters = [
        ("", "--hide nosuch", "--hide 'nosuch' matches no function"),
        (
            "",
            "--ignore /^nosuch$/",
            "--ignore '/^nosuch$/' matches no function",
        ),
        (
            "",
            "--hide-in nosuch",
            "--hide-in 'nosuch' matches no module or source file",
        ),
        (
            "--focus read_token",
            "--focus nosuch",
            "--focus 'nosuch' matches no function",
        ),
        (
            "--only-in demo",
            "--only-in nosuch",
            "--only-in 'nosuch' matches no module",
        ),
        (
            "--thread parser",
            "--thread nosuch",
            "--thread 'nosuch' matches no thread",
        ),
        ("--pid demo", "--pid 1", "--pid '1' matches no process"),
    ];
    let halves = "diff --before ..50% --after 50%..";
    for command in [
        "top",
        "prof",
        "flame",
        "list -b",
        "top --side-by-side",
        halves,
    ] {
        for (matching, mistaken, note) in filters {
            let plain = trace(&format!("{command} {matching} samples/perf.data")).ok();
            assert!(
                !plain.err.contains("matches no"),
                "{command} {matching}: {}",
                plain.err
            );
            let noted = trace(&format!(
                "{command} --strict {matching} {mistaken} samples/perf.data"
            ));
            assert_eq!(noted.ok().says(note).out, plain.out, "{command} {mistaken}");
        }
    }
    trace("top --cpu 0,9 samples/sched.trace")
        .ok()
        .says("--cpu '9' matches no event");
    trace("summary --thread parser --thread nosuch samples/perf.data")
        .ok()
        .says("'nosuch' matches no thread");
}

#[test]
fn a_filter_that_matches_anywhere_in_a_report_gets_no_note() {
    for command in [
        // This function runs only in the second half.
        "diff --before ..30% --after 30%.. --hide merge_runs samples/perf.data",
        "top --thread parser samples/perf.data samples/waits.data",
        // This one is on the stacks of waits, which the page has beside the samples.
        "report --hide await_timer samples/waits.data",
        // The overview adds patterns of its own.
        "overview samples/heaptrack.zst",
        "overview samples/cpu.trace",
    ] {
        let run = trace(command).ok();
        assert!(!(run.err + &run.out).contains("' matches no"), "{command}");
    }
    let run = trace("overview --hide nosuch samples/waits.data").ok();
    assert_eq!(
        (run.err + &run.out)
            .matches("'nosuch' matches no function")
            .count(),
        1
    );
}
