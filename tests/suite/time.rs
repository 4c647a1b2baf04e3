//! The account of time and the deadlock in stored recordings, which an ordinary user made of
//! `tests/programs/times.c`.

use serde_json::{Value, json};

use crate::support::{Run, Scratch, fed, read, trace};

const KERNEL: &str = "tests/data/record/kernel-1.data";
const DEADLOCK: &str = "tests/data/record/deadlock-1.data";

fn stored(command: &str, files: &str) -> Run {
    trace(&format!("{command} --symfs tests/data/record {files}"))
}

fn overview(flags: &str, files: &str) -> Value {
    stored(&format!("overview --format json {flags}"), files).json()
}

fn milliseconds(overview: &Value) -> [u64; 5] {
    ["elapsed", "user", "kernel", "waiting", "runnable"]
        .map(|part| overview["time"][format!("{part}_ns")].as_u64().unwrap() / 1_000_000)
}

#[test]
fn the_parts_of_one_thread_are_the_programs_own_count_and_add_up() {
    // The program printed 20,018 us of user time and 580,138 us in the kernel.
    let [elapsed, user, kernel, waiting, runnable] = milliseconds(&overview("", KERNEL));
    assert_eq!([elapsed, user, kernel], [602, 20, 580]);
    assert!((599..=602).contains(&(user + kernel + waiting + runnable)));
}

#[test]
fn the_account_follows_slices_threads_and_several_files() {
    let [elapsed, user, kernel, ..] =
        milliseconds(&overview("--since +100ms --until +400ms", KERNEL));
    assert_eq!(elapsed, 300);
    assert!((285..=305).contains(&(user + kernel)) && kernel > 250);
    assert_eq!(milliseconds(&overview("--thread times", KERNEL))[0], 602);
    assert_eq!(
        milliseconds(&overview("", &format!("{KERNEL} {KERNEL}")))[2],
        1161
    );
    assert_eq!(overview("--cpu 0", KERNEL)["time"], Value::Null);
    assert_eq!(overview("", "samples/perf.data")["time"], Value::Null);
}

#[test]
fn a_filter_on_stacks_keeps_the_whole_and_invents_no_row() {
    let found = overview("--focus compute", KERNEL);
    let hot = &found["topics"][0];
    assert_eq!(hot["findings"].as_array().unwrap().len(), 1);
    assert!(hot["whole"].as_u64() > Some(600_000_000), "{hot}");
}

#[test]
fn a_budget_allows_for_kernel_time_of_a_known_size() {
    // The same gap, with digits that make the time in the kernel `factor` fifths of what it was.
    let with_kernel_time = |factor: u8| {
        let mut bytes = read(KERNEL);
        let key = br#""nanoseconds":5"#;
        let at = memchr::memmem::find(&bytes, key).unwrap() + key.len() - 1;
        bytes[at] = b'0' + factor;
        bytes
    };
    let scratch = Scratch::new();
    let judge = |factor| {
        let after = scratch.write("after.data", with_kernel_time(factor));
        stored("diff --fail-above 10%", &format!("{KERNEL} {after}"))
    };
    judge(5).ok();
    judge(2).ok();
    judge(9).fails(4, "could not tell");
}

#[test]
fn a_deadlock_has_its_cycle_and_its_true_duration() {
    let found = overview("", DEADLOCK);
    let row = |thread: &Value| {
        let waiter = &thread["waiter"];
        json!([waiter["function"], thread["holds"], thread["wants"]])
    };
    let rows: Vec<_> = found["deadlocks"][0]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect();
    let truth = json!([
        ["transfer", "accounts", "audit"],
        ["report", "audit", "accounts"]
    ]);
    assert_eq!(json!(rows), truth);
    assert_eq!(found["duration_ns"].as_u64().unwrap() / 100_000_000, 10);
    // The timer took no sample, and the events that record waits must not stand in for it.
    let topics = found["topics"].as_array().unwrap();
    assert!(
        topics.iter().all(|topic| topic["kind"] != "hot_code"),
        "{found}"
    );
    assert_eq!(overview("--until 50%", DEADLOCK)["deadlocks"], json!([]));
}

#[test]
fn counters_of_any_size_give_an_overview() {
    let whole = read(KERNEL);
    // A record of attachments: its type and `misc`, its size, the version, and the kind 8.
    let is_reading = |record: &[u8]| record[..6] == [65, 0, 0, 0, 250, 0] && record[16] == 8;
    let starts = (0..whole.len() - 96).step_by(8);
    let readings: Vec<_> = starts.filter(|&at| is_reading(&whole[at..])).collect();
    assert!(readings.len() > 20);
    // The reading's time, its two totals, and the five words of its thread.
    for word in [24, 40, 48, 56, 64, 72, 80, 88] {
        let mut bytes = whole.clone();
        for &at in &readings[5..8] {
            bytes[at + word..][..8].fill(0xff);
        }
        fed("overview -x", bytes).ok().shows("Time: ");
    }
}

#[test]
fn what_was_not_seen_is_that_of_the_slice() {
    let kernel_time = |flags| {
        let found = overview(flags, KERNEL);
        let mut missing = found["not_seen"].as_array().unwrap().iter();
        let item = missing.find(|item| item["kind"] == "kernel_time");
        item.map(|item| item["time_ns"].as_u64().unwrap() / 100_000_000)
    };
    assert_eq!(kernel_time(""), Some(5));
    assert_eq!(kernel_time("--focus compute"), Some(5));
    assert_eq!(kernel_time("--until +250ms"), Some(2));
    assert_eq!(kernel_time("--until +10ms"), None);
    let of_nobody = overview("--thread nosuch", KERNEL);
    assert_eq!(of_nobody["not_seen"], json!([]));
}
