//! `trace explore --follow`, on files that the tests append to and replace.

use std::io::Write;

use super::terminal::Terminal;
use super::{agrees, figures, words};
use crate::record::live::{LiveRecording, wait_until};
use crate::support::{Scratch, command, read};

/// Starts to follow the file `name`, without waiting for it to be shown.
fn start(scratch: &Scratch, flags: &str, name: &str) -> Terminal {
    let line = format!("explore --follow --all-code {flags} {}", scratch.word(name));
    Terminal::run(command(&line), |_| {})
}

/// Follows the file `in`, which starts with `bytes`.
fn follow(scratch: &Scratch, flags: &str, bytes: impl AsRef<[u8]>) -> Terminal {
    scratch.write("in", bytes);
    let mut terminal = start(scratch, flags, "in");
    terminal.sees("p pause");
    terminal
}

fn append(scratch: &Scratch, bytes: impl AsRef<[u8]>) {
    let file = std::fs::File::options()
        .append(true)
        .open(scratch.path("in"));
    file.unwrap().write_all(bytes.as_ref()).unwrap();
}

fn replace(scratch: &Scratch, bytes: impl AsRef<[u8]>) {
    scratch.write("draft", bytes);
    std::fs::rename(scratch.path("draft"), scratch.path("in")).unwrap();
}

/// `perf script` text with one sample of `function` in each of these seconds.
fn samples(thread: u32, function: &str, seconds: std::ops::Range<u32>) -> String {
    let sample = |second| {
        format!(
            "worker{thread} {thread} [000] {second}.000000: 1 cycles:\n\t1000 {function} (/app)\n\
             \t2000 main (/app)\n\n"
        )
    };
    seconds.map(sample).collect()
}

/// The row of the pane that is under the cursor.
fn cursor_row(terminal: &mut Terminal) -> String {
    let rows = terminal.settles().rows();
    let screen = terminal.emulator.screen();
    let is_picked = |&(y, row): &(u16, &String)| {
        !row.contains("1 Table") && screen.cell(y, 0).is_some_and(|cell| cell.inverse())
    };
    words((0..).zip(&rows).find(is_picked).unwrap().1)
}

/// The functions in the table, by falling weight.
fn functions(terminal: &mut Terminal) -> Vec<String> {
    let last_word = |row: String| row.rsplit(' ').next().unwrap().to_owned();
    figures(terminal).into_iter().map(last_word).collect()
}

#[test]
fn a_growing_perf_data_ends_with_the_figures_of_top() {
    let scratch = Scratch::new();
    let whole = read("samples/perf.data");
    let mut unfinished = whole[..whole.len() / 2].to_vec();
    unfinished[48..56].fill(0);
    let (early, late) = unfinished.split_at(unfinished.len() / 2);
    let mut terminal = follow(&scratch, "-x", early);
    let mut title = terminal.settles().rows().remove(0);
    assert!(title.contains("following, up to "), "{title}");
    let changes: [&dyn Fn(); 2] = [&|| append(&scratch, late), &|| replace(&scratch, &whole)];
    for change in changes {
        change();
        terminal.waits_for("another title", |terminal| terminal.rows()[0] != title);
        agrees(&mut terminal);
        title = terminal.rows().remove(0);
    }
}

#[test]
fn the_cursor_keeps_its_function_when_ids_and_ranks_change() {
    let scratch = Scratch::new();
    let mut terminal = follow(&scratch, "", "main;a 30\nmain;b 20\nmain;c 10\n");
    assert!(cursor_row(terminal.send("j")).ends_with(" b"));
    replace(&scratch, "top;d 400\nmain;c 300\nmain;a 200\nmain;b 100\n");
    assert!(cursor_row(terminal.sees("400")).ends_with(" b"));
    assert!(cursor_row(terminal.send("4")).ends_with(" main"));
    replace(&scratch, "other;b 7777\nmain;b 100\n");
    assert!(cursor_row(terminal.sees("other")).ends_with(" main"));
    // Going back leads to a position that was left two loads ago.
    assert!(cursor_row(terminal.send("u")).ends_with(" b"));
    terminal.send("4").sees("Called by");
    replace(&scratch, "main;a 1\n");
    terminal.sees("b is no longer in the recording");
}

#[test]
fn open_nodes_and_the_zoom_are_kept_until_their_stacks_vanish() {
    let scratch = Scratch::new();
    let stacks = "main;big;inside 90\nmain;small;deep 5\nmain;small;deeper 4\n";
    let mut terminal = follow(&scratch, "", stacks);
    terminal.send("2jh").send("jl").sees("deeper");
    assert!(!terminal.settles().text().contains("inside"));
    let reordered = "first 1\nmain;small;deeper 4\nmain;small;deep 5\nmain;big;inside 555\n";
    replace(&scratch, reordered);
    assert!(cursor_row(terminal.sees("555")).ends_with("small"));
    let screen = terminal.text();
    assert!(
        screen.contains("deeper") && !screen.contains("inside"),
        "{screen}"
    );
    assert!(!terminal.send("3\r").settles().text().contains("big"));
    replace(&scratch, "main;big 900\nmain;small;newcomer 100\n");
    assert!(!terminal.sees("newcomer").settles().text().contains("big"));
    replace(&scratch, "main;big 900\n");
    assert!(!terminal.sees("big").settles().text().contains("small"));
}

#[test]
fn filters_a_search_being_typed_and_a_menu_outlast_a_reload() {
    let scratch = Scratch::new();
    let mut terminal = follow(
        &scratch,
        "",
        samples(1, "noise", 1..9) + &samples(1, "parse", 9..11),
    );
    terminal.send("X/par").sees("/par");
    append(&scratch, samples(2, "parse_more", 11..12));
    terminal.sees("parse_more").send("se_\r");
    assert_eq!(functions(&mut terminal), ["parse_more"]);
    terminal.send("tjj ").sees("* ").sees("worker2");
    append(&scratch, samples(2, "parse_last", 12..14));
    terminal.sees("parse_last").send("\r");
    assert!(agrees(&mut terminal).ends_with("--thread 2 --ignore noise"));
}

#[test]
fn a_slice_from_the_end_slides_and_a_picked_one_stays() {
    let scratch = Scratch::new();
    let early = samples(1, "first", 100..110) + &samples(1, "second", 110..120);
    let mut terminal = follow(&scratch, "--since -5s", early);
    assert_eq!(functions(&mut terminal), ["second", "main"]);
    append(&scratch, samples(1, "third", 120..130));
    assert_eq!(functions(terminal.sees("up to 29")), ["third", "main"]);
    let picked = figures(terminal.drag((60, 2), (79, 2)));
    assert!(picked[0].ends_with("third"), "{picked:?}");
    // Both the first event and the last move.
    replace(
        &scratch,
        samples(1, "third", 120..130) + &samples(1, "fourth", 130..160),
    );
    assert_eq!(figures(terminal.sees("up to 39")), picked);
    assert_eq!(functions(terminal.send("=")), ["fourth", "third", "main"]);
}

#[test]
fn a_weight_that_appears_later_can_be_chosen() {
    let scratch = Scratch::new();
    let mut terminal = follow(&scratch, "", samples(1, "work", 1..5));
    assert!(
        !terminal
            .send("w")
            .sees("esc closes")
            .text()
            .contains("page-faults")
    );
    terminal.send("w");
    append(
        &scratch,
        samples(1, "touch", 5..8).replace("cycles", "page-faults"),
    );
    terminal
        .sees("up to 6")
        .send("w")
        .sees("page-faults")
        .send("G\r");
    assert_eq!(functions(&mut terminal), ["touch", "main"]);
}

#[test]
fn nothing_changes_while_it_is_paused() {
    let scratch = Scratch::new();
    let mut terminal = follow(&scratch, "", "main;early 1\n");
    terminal.send("p").sees("paused").sees("p resume");
    append(&scratch, "main;late 2\n");
    // A second explorer tells when there has been time for two reloads.
    let mut witness = start(&scratch, "", "in");
    for name in ["later", "latest"] {
        witness.sees("late");
        append(&scratch, format!("main;{name} 3\n"));
        witness.sees(name);
    }
    assert_eq!(functions(&mut terminal), ["early", "main"]);
    terminal.send("p").sees("latest").sees("following");
}

#[test]
fn it_waits_for_a_file_and_for_its_first_event() {
    let scratch = Scratch::new();
    let mut terminal = start(&scratch, "-x", "in");
    terminal.sees("does not exist");
    let mut bytes = read("samples/perf.data");
    let [start, size] =
        [40, 48].map(|at| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize);
    bytes[48..56].fill(0);
    replace(&scratch, &bytes[..start]);
    terminal.sees("has no events yet");
    append(&scratch, &bytes[start..start + size]);
    agrees(terminal.sees("p pause"));
    assert!(terminal.send("q").ends().success());
}

#[test]
fn quitting_while_it_waits_fails_only_if_the_file_was_bad() {
    let scratch = Scratch::new();
    let mut terminal = start(&scratch, "", "in");
    assert!(terminal.sees("does not exist").send("q").ends().success());
    scratch.write("in", "PERFILE2 and no more");
    let mut terminal = start(&scratch, "", "in");
    assert_eq!(
        terminal.sees("truncated").send("\x03").ends().code(),
        Some(1)
    );
    terminal.sees("truncated");
}

#[test]
fn a_failed_reload_keeps_the_view_and_says_why() {
    let scratch = Scratch::new();
    let mut terminal = follow(&scratch, "", "main;kept 1\n");
    replace(&scratch, "PERFILE2 and no more");
    terminal.sees("out of date").sees("Not reloaded");
    assert_eq!(functions(&mut terminal), ["kept", "main"]);
    terminal.send("!").sees("truncated or damaged").send("!");
    std::fs::remove_file(scratch.path("in")).unwrap();
    terminal.sees("does not exist");
    replace(&scratch, "main;mended 1\n");
    let screen = terminal.sees("mended").settles().text();
    assert!(
        screen.contains("following") && !screen.contains("Not reloaded"),
        "{screen}"
    );
}

#[test]
fn a_live_recording_is_followed_to_its_final_name() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    let line = format!(
        "record --no-cache -o {} -- {program} -",
        scratch.word("out")
    );
    let recording = LiveRecording::start(&scratch, command(&line));
    let draft = || {
        scratch
            .names()
            .into_iter()
            .find(|name| name.starts_with("out.unfinished-"))
    };
    wait_until("the recorder's file", || draft().is_some());
    let mut terminal = start(&scratch, "", &draft().unwrap());
    terminal.sees("p pause").sees("spin");
    recording.close_input();
    terminal.waits_for("the final name", |terminal| {
        terminal.rows()[0].starts_with("out  ")
    });
    assert!(agrees(&mut terminal).ends_with("/out"));
}

#[test]
fn an_earlier_recording_is_not_taken_for_an_unfinished_one_that_was_removed() {
    let scratch = Scratch::new();
    scratch.write("out", "main;earlier 1\n");
    scratch.write("out.unfinished-a1B2c3", "main;latest 1\n");
    let mut terminal = start(&scratch, "", "out.unfinished-a1B2c3");
    terminal.sees("latest");
    std::fs::remove_file(scratch.path("out.unfinished-a1B2c3")).unwrap();
    assert_eq!(
        functions(terminal.sees("does not exist")),
        ["latest", "main"]
    );
}

#[test]
fn what_cannot_be_read_again_is_refused() {
    let scratch = Scratch::new();
    nix::unistd::mkfifo(&scratch.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let pipe = format!("samples/perf.data {}", scratch.word("pipe"));
    for input in ["-", &pipe, "samples", "tcp://"] {
        let mut terminal = Terminal::run(command(&format!("explore --follow {input}")), |_| {});
        terminal.sees("--follow needs a regular file");
        assert_eq!(terminal.ends().code(), Some(2), "{input}");
    }
}
