//! `trace explore`, driven through a pseudo-terminal.
#![cfg(target_os = "linux")]

mod follow;
pub mod terminal;

use std::os::unix::process::ExitStatusExt;

use proptest::prelude::*;
use terminal::Terminal;

use crate::support::{NAMES, Run, Scratch, read, root, seeded, trace};

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Runs a command as the explorer spelt it, in a shell.
fn run(command: &str) -> Run {
    let mut shell = std::process::Command::new("sh");
    let line = command
        .replacen("trace", "\"$0\"", 1)
        .replace("-o flame.svg", "--labels");
    shell
        .args(["-c", &line, crate::support::TRACE])
        .current_dir(root())
        .stdin(std::process::Stdio::null());
    Run::from(shell.output().unwrap()).ok()
}

/// The rows of the pane that start with a figure.
fn figures(terminal: &mut Terminal) -> Vec<String> {
    let rows = terminal.settles().rows();
    let body = rows[..rows.len() - 2]
        .iter()
        .skip_while(|row| !row.contains("1 Table"))
        .skip(1);
    body.map(|row| words(row))
        .filter(|row| row.starts_with(|first: char| first.is_ascii_digit()))
        .collect()
}

/// Checks that each row of figures on the screen is a line of what the explorer's own commands
/// print.
#[track_caller]
fn agrees(terminal: &mut Terminal) -> String {
    let shown = figures(terminal);
    let commands = terminal.commands();
    let printed: Vec<_> = commands
        .iter()
        .flat_map(|command| Vec::from_iter(run(command).out.lines().map(words)))
        .collect();
    assert!(!shown.is_empty(), "{}", terminal.text());
    for row in shown {
        // A long name is shortened, and a long line is cut.
        let start = row.split(['…', '‹']).next().unwrap().trim_end();
        assert!(
            printed.iter().any(|line| line.starts_with(start)),
            "{commands:?} lacks {row:?}:\n{}",
            printed.join("\n")
        );
    }
    commands.join("\n")
}

#[test]
fn the_table_equals_its_command_under_every_selection() {
    let mut terminal = Terminal::explore("--all-code samples/perf.data");
    assert_eq!(agrees(&mut terminal), "trace top samples/perf.data");
    assert!(agrees(terminal.send("]]]]{{{{{{{")).ends_with("--since +0.4s --until +3.4s"));
    assert!(agrees(terminal.send("<")).ends_with("--since +0.3s --until +3.3s"));
    assert!(agrees(terminal.send("tjj\r")).contains("--thread "));
    assert!(
        agrees(terminal.send("tgj jj \r"))
            .matches("--thread ")
            .count()
            == 2
    );
    assert!(agrees(terminal.send("0wj\r")).ends_with("--weight samples"));
    assert!(agrees(terminal.send("gx")).ends_with("--hide read_token"));
    assert!(agrees(terminal.send("gX")).contains("--ignore parse_value"));
    assert!(agrees(terminal.send("0/main\rGf")).contains("--focus "));
    assert!(agrees(terminal.send("0/\rmRo")).ends_with("--mine --collapse-recursion --sort total"));
    assert!(agrees(terminal.drag((20, 2), (60, 2))).contains("--until +3."));
    assert!(!agrees(terminal.send("u")).contains("--until"));
}

#[test]
fn it_opens_on_the_users_own_code_unless_told_otherwise() {
    let mut terminal = Terminal::explore("samples/perf.data");
    assert_eq!(agrees(&mut terminal), "trace top samples/perf.data --mine");
    let screen = terminal.settles().text();
    assert!(
        screen.contains("libraries are charged") && screen.contains("m all code"),
        "{screen}"
    );
    assert_eq!(agrees(terminal.send("m")), "trace top samples/perf.data");
    for flags in ["--all-code", "--hide checksum"] {
        let mut terminal = Terminal::explore(&format!("{flags} samples/perf.data"));
        assert!(!agrees(&mut terminal).contains("--mine"), "{flags}");
    }
}

#[test]
fn an_osv_trace_opens_on_the_samplers_ticks_and_still_has_its_waits() {
    let mut terminal = Terminal::explore(crate::osv::WRAPPED);
    assert!(agrees(&mut terminal).contains("sampler_tick"));
    assert!(
        !figures(&mut terminal)[0].contains("malloc"),
        "{}",
        terminal.text()
    );
    assert!(!agrees(terminal.send("wj\r")).contains("sampler_tick"));
}

#[test]
fn flags_are_the_first_selection_and_stay_in_the_command() {
    let flags = format!(
        "{NAMES} --since -100ms --hide '/^.pin$/' --short-names -- tests/data/perf/fp.data"
    );
    let mut terminal = Terminal::explore(&flags);
    let command = agrees(&mut terminal);
    assert!(
        command.contains("--short-names") && command.ends_with("--since=-0.1s --hide '/^.pin$/'"),
        "{command}"
    );
    assert!(!agrees(terminal.send("0")).contains("--hide"));
}

#[test]
fn a_recorded_heap_opens_as_one_and_says_leaked_only_if_it_was_scanned() {
    for (file, shown, hidden) in [
        ("scan-2.data", "leaked", "not freed"),
        ("heap-12.data", "not freed", "leaked"),
    ] {
        let mut terminal = Terminal::explore(&format!("tests/data/record/{file}"));
        assert!(
            terminal.settles().rows()[0].contains("requested"),
            "{}",
            terminal.text()
        );
        assert!(terminal.commands()[0].contains("--weight requested"));
        assert!(!terminal.send("w").sees(shown).text().contains(hidden));
    }
}

#[test]
fn heaps_and_waits_equal_their_commands_under_each_weight() {
    for (file, expected) in [
        (
            "samples/heaptrack.zst",
            &["requested", "allocations", "leaked", "live", "peak"][..],
        ),
        (
            "tests/data/record/scan-2.data --symfs tests/data/record",
            &["leaked", "reachable", "retained"],
        ),
        ("samples/waits.data", &["wait", "wall", "latency"]),
        ("samples/sched.trace --short-names", &["wait", "lock"]),
        ("tests/data/other/heap.pb.gz", &["inuse_space"]),
    ] {
        let mut terminal = Terminal::explore(file);
        let mut commands: Vec<String> = Vec::new();
        terminal.send("wg\r");
        // The last weight is the one after which the choice stays as it is.
        while commands.len() < 2 || commands[commands.len() - 1] != commands[commands.len() - 2] {
            let is_empty = terminal.settles().text().contains("Esc goes back");
            commands.push(if is_empty {
                terminal.commands().remove(0)
            } else {
                agrees(&mut terminal)
            });
            terminal.send("wj\r");
        }
        for weight in expected {
            assert!(
                commands
                    .iter()
                    .any(|command| command.contains(&format!(" {weight}"))),
                "{weight}: {commands:?}"
            );
        }
    }
    assert!(
        agrees(Terminal::explore("samples/tracefile -w live").send("]]]]]{{{{{"))
            .contains("--since")
    );
}

#[test]
fn waits_open_on_their_causes_and_lead_to_wakers_and_the_critical_path() {
    let mut terminal = Terminal::explore("samples/waits.data -w wait");
    assert_eq!(
        agrees(&mut terminal),
        "trace top samples/waits.data --weight wait --by cause"
    );
    assert!(agrees(terminal.send("\r")).starts_with("trace annotate "));
    assert!(agrees(terminal.send("1W")).ends_with("--weight wait --wakers"));
    assert!(agrees(terminal.send("gs")).contains("--wakers"));
    assert!(agrees(terminal.send("1WC")).ends_with("--critical"));
    Terminal::explore("samples/perf.data")
        .send("W")
        .sees("no waits");
}

#[test]
fn callers_and_source_equal_their_commands() {
    let mut terminal = Terminal::explore("--all-code samples/perf.data");
    terminal.send("4\r").sees("parse_record");
    assert_eq!(
        terminal.commands()[1],
        "trace top samples/perf.data --under parse_value"
    );
    let printed = [0, 1]
        .map(|index| run(&terminal.commands()[index]).out)
        .concat()
        + &run("trace top samples/perf.data").out;
    for row in figures(&mut terminal) {
        assert!(
            printed.lines().any(|line| words(line) == row),
            "{row}\n{printed}"
        );
    }
    assert_eq!(
        agrees(terminal.send("s")),
        "trace annotate parse_record samples/perf.data"
    );
    assert!(agrees(terminal.send("a").sees("call 0x40105e <parse_value>")).ends_with("--asm"));
    assert_eq!(
        agrees(terminal.send("ujj\r")),
        "trace annotate checksum samples/perf.data"
    );
}

#[test]
fn the_tree_and_the_flame_graph_equal_their_commands() {
    let mut terminal = Terminal::explore("samples/perf.data -w samples");
    for keys in ["2", "/compress\r", "r", "gljl"] {
        let shown = figures(terminal.send(keys));
        let json = run(&format!("{} --format json", terminal.commands()[0])).out;
        let tree: serde_json::Value = serde_json::from_str(&json).unwrap();
        let mut nodes = Vec::new();
        let mut waiting = vec![&tree];
        while let Some(value) = waiting.pop() {
            waiting.extend(value.as_array().into_iter().flatten());
            waiting.extend(
                value
                    .as_object()
                    .into_iter()
                    .flat_map(|fields| fields.values()),
            );
            nodes.extend(
                value["name"]
                    .as_str()
                    .map(|name| (name, value["weight"].to_string())),
            );
        }
        assert!(shown.len() > 3);
        for row in shown {
            let row = (
                row.rsplit(' ').next().unwrap(),
                row.split(' ').next().unwrap().to_owned(),
            );
            assert!(nodes.contains(&row), "{keys}: {row:?} is not in {nodes:?}");
        }
    }
    terminal.send("r3/merge\r").sees("Match 1 of 1");
    let weight = run(&terminal.commands()[0]).through("merge_runs");
    terminal
        .sees(&format!("{weight} samples"))
        .sees("▏parser_main")
        .send("\r");
    assert!(!terminal.settles().text().contains("parser_main"));
    terminal.send("u").sees("▏parser_main");
}

#[test]
fn the_mouse_and_the_arrows_pick_and_act() {
    let mut terminal = Terminal::explore("samples/perf.data");
    terminal.send("\x1b[B\x1b[B\x1b[A").sees("merge_runs  demo");
    terminal
        .click("checksum")
        .sees("checksum  demo")
        .click("checksum")
        .sees("WORK(3)");
    terminal
        .click("3 Flame")
        .sees("▏parser_main")
        .settles()
        .click("store_main")
        .sees("%  store_main");
    terminal
        .send("t")
        .sees("esc closes")
        .click("parser (")
        .sees("--thread");
    terminal
        .send("?")
        .sees("the command that prints this view")
        .sees("right click is back");
}

#[test]
fn threads_of_equal_tid_are_picked_apart() {
    let mut terminal = Terminal::explore("tests/data/spans/same-tid.json");
    terminal
        .sees("request")
        .send("t")
        .sees("main (100/1)")
        .click("main (200/1)")
        .sees("--thread 200/1");
    assert_eq!(figures(&mut terminal).len(), 1);
}

#[test]
fn long_names_stay_apart_and_cannot_drive_the_terminal() {
    let scratch = Scratch::new();
    let name = |key: &str| {
        format!(
            "std::_Hashtable<std::pair<long const, {key}>, std::allocator<long>, std::equal_to<long> >::find(long)"
        )
    };
    let folded = format!(
        "main;{} 5\nmain;{} 4\nmain;it's\x1b]0:title\x07 3\n",
        name("Apple"),
        name("Pear")
    );
    let mut terminal = Terminal::explore(&format!(
        "--all-code {}",
        scratch.write("in.folded", folded)
    ));
    terminal
        .sees("std::_Hashtable::find ‹Apple›")
        .sees("std::_Hashtable::find ‹Pear›")
        .sees("it's\\x1b]0:title\\x07");
    let command = terminal.send("jf").commands().remove(0);
    assert_eq!(
        run(&format!("{command} --format json")).json()["total"],
        4,
        "{command}"
    );
    terminal.send("]").sees("no times");
    assert!(!terminal.bytes.windows(3).any(|bytes| bytes == b"\x1b]0"));
}

#[test]
fn no_color_is_honoured() {
    let has_colour = |terminal: &mut Terminal| {
        let screen = terminal.send("3").settles().emulator.screen();
        let mut cells =
            (0..24).flat_map(|row| (0..80).filter_map(move |column| screen.cell(row, column)));
        cells.any(|cell| {
            cell.fgcolor() != vt100::Color::Default || cell.bgcolor() != vt100::Color::Default
        })
    };
    assert!(has_colour(&mut Terminal::explore("samples/perf.data")));
    assert!(!has_colour(&mut Terminal::explore_with(
        "samples/perf.data",
        |command| _ = command.env("NO_COLOR", "1")
    )));
}

#[test]
fn the_terminal_is_restored_on_every_exit() {
    assert!(
        Terminal::explore("samples/perf.data")
            .send("\x03")
            .ends()
            .success()
    );
    let mut terminal = Terminal::explore("--all-code samples/perf.data");
    assert!(terminal.send("mcq").ends().success());
    terminal.sees("trace top samples/perf.data --mine");
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGINT] {
        let mut terminal = Terminal::explore_with("samples/perf.data", |command| {
            crate::support::unignore_signal(command, signal);
        });
        // SAFETY: the call takes no pointer, and the process is our own child, not yet waited for.
        unsafe { libc::kill(terminal.child.id() as i32, signal) };
        assert_eq!(terminal.ends().signal(), Some(signal));
    }
}

#[test]
fn a_recording_may_come_from_standard_input_but_a_terminal_is_needed() {
    let scratch = Scratch::new();
    scratch.write("in", read("tests/data/text/plain.folded"));
    let input = std::fs::File::open(scratch.path("in")).unwrap();
    let mut terminal = Terminal::explore_with("-", |command| _ = command.stdin(input));
    assert!(
        terminal
            .send("2")
            .sees("callers first")
            .send("q")
            .ends()
            .success()
    );
    trace("explore samples/perf.data").fails(2, "needs a terminal");
}

#[test]
fn no_run_of_keys_and_sizes_ends_it() {
    let keys = proptest::sample::select(
        "123456WChjklgGsaronNwtcifxXmR=0[]{}<>u?! \r\t"
            .chars()
            .collect::<Vec<_>>(),
    );
    let step = (proptest::collection::vec(keys, 25), 1..120u16, 1..40u16);
    let files = proptest::sample::select(
        &[
            "samples/perf.data",
            "samples/heaptrack.zst",
            "samples/waits.data",
        ][..],
    );
    let outcome = seeded(9).run(
        &(files, proptest::collection::vec(step, 5)),
        |(file, steps)| {
            let mut terminal = Terminal::explore(file);
            for (keys, columns, rows) in steps {
                terminal
                    .resize(columns.max(2), rows.max(2))
                    .send(&String::from_iter(keys));
                terminal.drag((columns / 3, rows / 4), (columns / 2, rows / 4));
                terminal.send("~~?").waits_for("an answer", |terminal| {
                    terminal.text().contains("1 to 6") || columns < 30 || rows < 8
                });
            }
            terminal.resize(80, 24).send("~~").sees("1 Table");
            prop_assert!(terminal.send("q").ends().success());
            Ok(())
        },
    );
    outcome.unwrap();
}
