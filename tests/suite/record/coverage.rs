//! All of a program's processes are recorded, and the recording says what is missing.

use std::process::Command;

use super::live::{LiveRecording, Started, wait_until};
use super::machine::{has_perf_events, has_root, may_attach, may_unshare, samplers};
use super::{folded, not_seen, record, recorder, start_recording};
use crate::support::{Run, Scratch, TRACE, has, trace};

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

/// The report that has one group for each grandchild that was sampled.
const WORKERS: &str = "top -g process --focus work --weight samples --format json";

fn group_count(report: &serde_json::Value) -> usize {
    report["groups"].as_array().map_or(0, Vec::len)
}

/// The nanoseconds of CPU time that the recording has of the daemon's work.
fn time_serving(scratch: &Scratch) -> f64 {
    folded(scratch, "--weight period").through("main;serve")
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
    for sampler in samplers() {
        for (pids, count) in [
            (format!("{first}"), 1),
            (format!("{first} --pid {second}"), 2),
            (name.clone(), 2),
        ] {
            start_recording(&scratch, &format!("{sampler} --pid {pids}"))
                .wait_for_samples(30.0)
                .wait_for_report(WORKERS, |report| group_count(&report.json()) >= count)
                .detach()
                .ok();
            let report = trace(&format!("{WORKERS} {}", scratch.word("perf.data"))).json();
            assert_eq!(group_count(&report), count, "{sampler} {pids}");
        }
    }
    record(&scratch, &format!("--gdb --pid {first} --pid {second}")).fails(2, "one process");
}

#[test]
fn a_daemon_is_followed_with_a_duration() {
    let scratch = Scratch::new();
    let program = scratch.compile("family");
    for sampler in samplers() {
        let go = scratch.word("go");
        let recording = start_recording(
            &scratch,
            &format!("{sampler} --duration 900s -- {program} daemon {go}"),
        )
        .wait_for_message("goes on while family");
        scratch.write("go", "");
        recording.close_input().ok().says("goes on while family");
        assert!(time_serving(&scratch) > 30e6, "{sampler}");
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
    let mut terminal = Command::new("script");
    terminal.args([
        "-qec",
        &format!("'{TRACE}' record --no-cache -- ./family daemon go"),
        "/dev/null",
    ]);
    terminal.current_dir(scratch.path(""));
    let recording =
        LiveRecording::start(&scratch, terminal).wait_for_message("goes on while family");
    scratch.write("go", "");
    recording.close_input().ok();
    assert!(time_serving(&scratch) > 30e6);
}

#[test]
fn a_daemon_that_is_not_followed_is_stored_and_no_budget_passes() {
    let scratch = Scratch::new();
    let program = scratch.compile("family");
    let file = scratch.word("perf.data");
    for sampler in samplers() {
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
                .shows("Not seen")
                .shows("the recording ended while family");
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

/// The CPU time of the children that a process has waited for, in hundredths of a second.
fn ticks_of_children(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = status.rsplit_once(") ").unwrap().1;
    // These are the fields `cutime` and `cstime`.
    let times = after_name.split(' ').skip(13).take(2);
    times.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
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
        let pid = shell.0.id();
        let recording = start_recording(&scratch, &format!("--sampler ptrace --pid {pid}"))
            .wait_for_samples(1.0);
        let before = ticks_of_children(pid);
        wait_until("half a second of the children's CPU time", || {
            ticks_of_children(pid) > before + 50
        });
        recording.detach().ok();
        assert_eq!(not_seen(&scratch), ["unsampled_time"]);
    }
}

#[test]
fn a_setuid_child_is_named_as_not_recorded() {
    if !has_root() || !has_perf_events() {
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
    if !has_perf_events() || !may_unshare() {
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
    if !has("node") {
        return;
    }
    let scratch = Scratch::new();
    let script = "function spin() { for (let i = 0; i < 1e6; i++); } \
        const end = process.cpuUsage().user + 500e3; while (process.cpuUsage().user < end) spin()";
    record(
        &scratch,
        &format!("-- node {}", scratch.write("spin.js", script)),
    )
    .ok();
    assert!(folded(&scratch, "").through("spin") > 0.0);
    let whole = scratch.read("perf.data");
    let word = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    scratch.write("perf.data", &whole[..word(40) + word(48) * 9 / 10]);
    assert!(
        folded(&scratch, "")
            .says("truncated at offset")
            .through("spin")
            > 0.0
    );
}
