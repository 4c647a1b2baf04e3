//! All of a program's processes are recorded, and the recording says what is missing.

use std::process::{Command, Stdio};

use super::{
    Started, folded, has_perf_events, is_root, may_attach, not_seen, record, record_a_while,
    recorder, samples, wait_until,
};
use crate::support::{Run, Scratch, TRACE, has, trace};

const SAMPLERS: [&str; 2] = ["--sampler auto", "--sampler ptrace"];

/// A parent that waits, its child that waits, and a grandchild that works.
fn start_family(scratch: &Scratch, program: &str, ready: &str) -> Started {
    let family = Started(
        Command::new(scratch.path(program))
            .arg("pool")
            .arg(scratch.path(ready))
            .spawn()
            .unwrap(),
    );
    wait_until("the grandchild", || scratch.path(ready).exists());
    family
}

fn working_processes(scratch: &Scratch) -> usize {
    let report = trace(&format!(
        "top -g process --focus work --format json {}",
        scratch.word("perf.data")
    ))
    .json();
    report["groups"].as_array().unwrap().len()
}

#[test]
fn pid_takes_the_descendants_that_exist_and_repeats_and_a_name_takes_all_that_share_it() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("family");
    // No other process has this name.
    let name = format!("family-{}", std::process::id());
    std::fs::rename(scratch.path("family"), scratch.path(&name)).unwrap();
    let [first, second] = ["first", "second"].map(|ready| start_family(&scratch, &name, ready));
    let [first, second] = [first.0.id(), second.0.id()];
    for sampler in SAMPLERS {
        for (pids, count) in [
            (format!("{first}"), 1),
            (format!("{first} --pid {second}"), 2),
            (name.clone(), 2),
        ] {
            record_a_while(&scratch, &format!("{sampler} --pid {pids}"));
            assert_eq!(working_processes(&scratch), count, "{sampler} {pids}");
        }
    }
    record(&scratch, &format!("--gdb --pid {first} --pid {second}")).fails(2, "one process");
}

#[test]
fn a_daemon_is_followed_with_a_duration() {
    let scratch = Scratch::new();
    let program = scratch.compile("family");
    for sampler in SAMPLERS {
        let go = scratch.write("go", "");
        record(
            &scratch,
            &format!("{sampler} --duration 100s -- {program} daemon {go}"),
        )
        .ok()
        .says("goes on while family");
        assert!(samples(&scratch, "main;serve") > 30.0, "{sampler}");
        assert!(!not_seen(&scratch).contains(&"still_running".to_owned()));
    }
}

#[test]
fn a_daemon_is_followed_at_a_terminal() {
    if !has("script") {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("family");
    scratch.write("go", "");
    let mut terminal = Command::new("script");
    terminal.args([
        "-qec",
        &format!("'{TRACE}' record --no-cache -- ./family daemon go"),
        "/dev/null",
    ]);
    Run::from(
        terminal
            .current_dir(scratch.path(""))
            .stdin(Stdio::null())
            .output()
            .unwrap(),
    )
    .ok()
    .shows("goes on while family");
    assert!(samples(&scratch, "main;serve") > 30.0);
}

#[test]
fn a_daemon_that_is_not_followed_is_stored_and_no_budget_passes() {
    let scratch = Scratch::new();
    let program = scratch.compile("family");
    let file = scratch.word("perf.data");
    for sampler in SAMPLERS {
        let run = record(
            &scratch,
            &format!("{sampler} -- {program} daemon {}", scratch.word("go")),
        );
        scratch.write("go", "");
        wait_until("the daemon's end", || !scratch.path("go").exists());
        run.ok().says("ended while family");
        assert_eq!(not_seen(&scratch), ["still_running"]);
        for report in ["top", "prof", "flame", "list", "processes"] {
            trace(&format!("{report} {file}")).says("ended while family");
        }
        for report in ["overview", "summary"] {
            trace(&format!("{report} {file}"))
                .ok()
                .shows("Not seen: the recording ended while family");
        }
        trace(&format!("diff --fail-above 5% {file} {file}")).fails(4, "could not tell");
        trace(&format!("diff {file} {file}")).ok();
    }
}

#[test]
fn ptrace_weighs_by_cpu_time_and_not_by_time_ready_to_run() {
    let scratch = Scratch::new();
    let run = record(
        &scratch,
        &format!("--sampler ptrace -- {}", scratch.compile("starved")),
    )
    .ok();
    let truth: f64 = run.out.trim().parse().unwrap();
    let weighed = folded(&scratch, "--thread starved --weight period").through("");
    assert!(
        (0.8..1.1).contains(&(weighed / truth)),
        "{weighed} of {truth}"
    );
}

#[test]
fn children_that_end_before_ptrace_finds_them_are_counted() {
    let scratch = Scratch::new();
    scratch.script("many", "for round in $(seq 1000); do /bin/true; done");
    record(
        &scratch,
        &format!("--sampler ptrace -- {}", scratch.word("many")),
    )
    .ok()
    .says("has no samples");
    assert_eq!(not_seen(&scratch), ["unsampled_time"]);
    if may_attach() {
        let shell = Started(
            Command::new("sh")
                .args(["-c", "while :; do /bin/true; done"])
                .spawn()
                .unwrap(),
        );
        record(
            &scratch,
            &format!("--sampler ptrace --duration 2s --pid {}", shell.0.id()),
        )
        .ok();
        assert_eq!(not_seen(&scratch), ["unsampled_time"]);
    }
}

#[test]
fn a_setuid_child_is_named_as_not_recorded() {
    if !is_root() || !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    scratch
        .script("run", r#"cd "$(dirname "$0")"; cp /bin/true gains; chown 65534 gains; chmod u+s gains; ./gains; :"#);
    record(&scratch, &format!("-- {}", scratch.word("run")))
        .ok()
        .says("gains (")
        .says("setuid");
    assert_eq!(not_seen(&scratch), ["child_left_out"]);
}

#[test]
fn cpus_that_are_only_possible_get_no_buffers() {
    if !is_root() || !has_perf_events() || !super::may_unshare() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("possible", "0-127\n");
    let inner = recorder(
        &scratch,
        &format!("--sampler perf -- {} 200", scratch.compile("split")),
    );
    let mut outer = Command::new("unshare");
    outer.args([
        "--mount",
        "sh",
        "-c",
        r#"mount --bind possible /sys/devices/system/cpu/possible && exec "$0" "$@""#,
        TRACE,
    ]);
    Run::from(
        outer
            .args(inner.get_args())
            .current_dir(scratch.path(""))
            .output()
            .unwrap(),
    )
    .fails(7, "spin");
}

#[test]
fn the_first_list_of_gaps_still_opens() {
    let report = trace("summary --format json tests/data/record/gaps-1.data").json();
    let gaps: Vec<_> = report["not_seen"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gap| gap["gap"].as_str().unwrap())
        .collect();
    assert_eq!(gaps, ["heap_not_recorded", "still_running"]);
    assert_eq!(report["not_seen"][0]["cause"], "environment_cleared");
    assert_eq!(report["not_seen"][1]["processes"][0]["name"], "sleep");
    trace("flame --symfs tests/data/record tests/data/record/gaps-1.data")
        .ok()
        .shows("do_syscall_64");
}

#[test]
fn attachments_still_open_from_the_section_and_from_records() {
    trace("processes tests/data/record/gaps-1.data").shows("sleep ");
    trace("processes tests/data/record/records-1.data").shows("sleep 0.5");
}

#[test]
fn a_recording_that_lost_its_end_keeps_the_names_of_generated_code() {
    if !crate::support::has("node") {
        return;
    }
    let scratch = Scratch::new();
    let script = "function spin() { for (let i = 0; i < 1e6; i++); } for (const end = Date.now() + 500; Date.now() < end; ) spin()";
    record(
        &scratch,
        &format!("-- node {}", scratch.write("spin.js", script)),
    )
    .ok();
    assert!(super::folded(&scratch, "").through("spin") > 0.0);
    let whole = scratch.read("perf.data");
    let word = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    scratch.write("perf.data", &whole[..word(40) + word(48) * 9 / 10]);
    assert!(
        super::folded(&scratch, "")
            .says("truncated at offset")
            .through("spin")
            > 0.0
    );
}
