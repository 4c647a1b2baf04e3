//! `trace record`, on programs that the tests start.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Run, Scratch, command, has, trace};

fn record(scratch: &Scratch, flags: &str) -> Run {
    trace(&format!("record -o {} {flags}", scratch.word("perf.data")))
}

fn folded(scratch: &Scratch, flags: &str) -> Run {
    trace(&format!("flame {flags} {}", scratch.word("perf.data")))
}

/// A process that is killed at the end of the test.
struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn wait_until(what: &str, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn has_samples(scratch: &Scratch) -> bool {
    scratch.names().iter().any(|name| {
        name.starts_with(".trace-") && scratch.path(name).metadata().is_ok_and(|about| about.len() > 20_000)
    })
}

/// Whether this machine lets a process trace one that is not its child.
fn may_attach() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().is_none_or(|scope| scope.trim() == "0")
}

#[test]
fn both_samplers_find_a_split_of_three_to_one() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    for flags in ["", "--sampler ptrace", "--call-graph dwarf", "--sampler ptrace --call-graph dwarf"] {
        // The shell stays as the parent, so the samples are of a child of the command.
        let run = record(&scratch, &format!("{flags} -- sh -c '\"$0\" 700; exit $?' {program}"))
            .fails(7, "Next: trace flame");
        assert_eq!(run.out, "done\n");
        let stacks = folded(&scratch, "--weight samples");
        let three = stacks.through("main;three;spin");
        let all = stacks.through(";spin");
        let five_deviations = 5.0 * (0.75 * 0.25 / all).sqrt();
        assert!(all > 50.0 && (three / all - 0.75).abs() < five_deviations, "{flags}: {three} of {all}");
        if has("perf") {
            let script = Command::new("perf")
                .args(["script", "-G", "-F", "comm", "-i"])
                .arg(scratch.path("perf.data"))
                .output()
                .unwrap();
            assert_eq!(String::from_utf8_lossy(&script.stdout).lines().count() as f64, stacks.through(""), "{flags}");
        }
    }
}

#[test]
fn sleeping_threads_show_in_wall_time_unless_only_the_busiest_is_kept() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    let threads = |flags: &str| {
        record(&scratch, &format!("{flags} -- {program} 200")).fails(7, "Recorded");
        trace(&format!("top -g thread --weight wall --format json {}", scratch.word("perf.data"))).json()["groups"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([threads("--wall"), threads("--off-cpu"), threads("--wall --busiest 1")], [2, 2, 1]);
}

#[test]
fn a_duration_ends_a_command_but_leaves_a_process_running() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    record(&scratch, &format!("--duration 300ms --depth 2 -- {program} 600000")).ok();
    assert!(folded(&scratch, "").stacks().keys().any(|stack| stack == "three;spin"));
    let mut target = Started(Command::new(scratch.path("split")).arg("600000").spawn().unwrap());
    for sampler in ["auto", "ptrace"].into_iter().filter(|_| may_attach()) {
        record(&scratch, &format!("--duration 400ms --sampler {sampler} --pid {}", target.0.id())).ok();
        assert!(folded(&scratch, "").through("main;three") > 0.0 && target.0.try_wait().unwrap().is_none());
    }
}

#[test]
fn ctrl_c_gives_a_complete_file() {
    let scratch = Scratch::new();
    let line = format!("record -o {} -- {} 60000", scratch.word("perf.data"), scratch.compile("split"));
    let mut recorder = Started(command(&line).stderr(Stdio::null()).spawn().unwrap());
    wait_until("samples", || has_samples(&scratch));
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", recorder.0.id())]).status().unwrap().success());
    assert_eq!(recorder.0.wait().unwrap().code(), Some(130));
    assert_eq!(trace(&format!("summary --format json {}", scratch.word("perf.data"))).json()["cut_short"], false);
    assert_eq!(scratch.names(), ["perf.data", "split"]);
}

#[test]
fn the_target_runs_on_when_the_recorder_is_killed() {
    let scratch = Scratch::new();
    let line = format!("record --wall -F 5000 -o {} -- {} 1000", scratch.word("perf.data"), scratch.compile("split"));
    let mut recorder = command(&line).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("samples", || has_samples(&scratch));
    recorder.kill().unwrap();
    assert_eq!(recorder.wait_with_output().unwrap().stdout, b"done\n");
}

#[test]
fn failures_to_start_get_one_line_and_leave_no_file() {
    let scratch = Scratch::new();
    let mut ended = Command::new("true").spawn().unwrap();
    ended.wait().unwrap();
    for (flags, cure) in [
        (format!("--pid {}", ended.id()), "no process"),
        ("-- ./no-such-program".to_owned(), "cannot run ./no-such-program"),
    ] {
        assert_eq!(record(&scratch, &flags).fails(1, cure).err.lines().count(), 1);
    }
    let without_gdb = command(&format!("record --gdb -o {} -- /bin/true", scratch.word("out.json")))
        .env("PATH", scratch.path(""))
        .output();
    Run::from(without_gdb.unwrap()).fails(1, "cannot run gdb");
    assert!(scratch.names().is_empty());
}

#[test]
fn gdb_samples_by_source_position() {
    if !has("gdb") {
        return;
    }
    let scratch = Scratch::new();
    let program = scratch.compile("compiler");
    for name in ["out.json", "out.pb.gz"] {
        let file = scratch.word(name);
        trace(&format!("record --gdb --locate loc.filename:loc.linnum:loc.charnum -o {file} -- {program}"))
            .fails(5, "Recorded");
        trace(&format!("flame {file}")).shows("main;app.src:3:1;lib/list.src:12:5 ");
    }
}

#[test]
fn perf_events_need_no_root() {
    use std::os::unix::{fs::MetadataExt, fs::PermissionsExt, process::CommandExt};
    let scratch = Scratch::new();
    let line = format!("record --sampler perf -o {} -- {} 100", scratch.word("perf.data"), scratch.compile("split"));
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    if scratch.path("").metadata().unwrap().uid() != 0 || paranoia.trim() != "2" || trace(&line).status != Some(7) {
        return;
    }
    std::fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    assert!(Command::new("cp").arg(crate::support::TRACE).arg(scratch.path("trace")).status().unwrap().success());
    Run::from(
        Command::new(scratch.path("trace")).args(command(&line).get_args()).uid(65534).gid(65534).output().unwrap(),
    )
    .fails(7, "spin");
}

#[test]
fn an_empty_recording_says_how_to_get_samples() {
    let run = record(&Scratch::new(), "--sampler ptrace --frequency 1 -- sleep 0.1").ok().says("Recorded 0 samples");
    assert!(run.err.contains("--wall") && !run.err.contains("Next:"), "{}", run.err);
}
