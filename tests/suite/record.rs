//! `trace record`, on programs that the tests start.

mod coverage;
mod events;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod heap;
mod holdups;
mod safety;
mod stacks;
mod unchanged;

use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Run, Scratch, command, has, trace};

/// `trace record` into the `perf.data` of `scratch`, which leaves the user's cache alone.
fn recorder(scratch: &Scratch, flags: &str) -> Command {
    command(&format!(
        "record --no-cache -o {} {flags}",
        scratch.word("perf.data")
    ))
}

fn record(scratch: &Scratch, flags: &str) -> Run {
    recorder(scratch, flags).output().unwrap().into()
}

fn folded(scratch: &Scratch, flags: &str) -> Run {
    trace(&format!("flame {flags} {}", scratch.word("perf.data")))
}

/// Runs `command` in `scratch` alone and under the recorder, each time after `caller`, which is the start of a line for the
/// shell. It must print the same on standard output and end the same way.
#[track_caller]
fn assert_unchanged(scratch: &Scratch, caller: &str, flags: &str, command: &str) -> Run {
    let run = |recorder: &str| {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("{caller} {recorder} {command}"),
            crate::support::TRACE,
        ]);
        shell
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
            .current_dir(scratch.path(""))
            .stdin(Stdio::null());
        Run::from(shell.output().unwrap())
    };
    let alone = run("");
    let recorded = run(&format!(
        r#""$0" record --no-cache -o perf.data {flags} --"#
    ));
    assert_eq!(
        (&recorded.out, recorded.status),
        (&alone.out, alone.status),
        "{caller} {flags} {command}: {}",
        recorded.err
    );
    recorded
}

/// The kinds of the gaps that the recording stores.
fn not_seen(scratch: &Scratch) -> Vec<String> {
    let summary = trace(&format!(
        "summary --format json {}",
        scratch.word("perf.data")
    ))
    .json();
    let stored = summary["not_seen"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|missing| !missing["gap"].is_null());
    stored
        .map(|gap| gap["kind"].as_str().unwrap().to_owned())
        .collect()
}

/// A process that is killed at the end of the test.
struct Started(Child);

impl Started {
    fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.0.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for it to end, but not for ever.
    fn end(&mut self, what: &str) -> ExitStatus {
        wait_until(&format!("the end of {what}"), || {
            self.0.try_wait().unwrap().is_some()
        });
        self.0.wait().unwrap()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Has `record` try `milliseconds`, and then longer times, until it says that the recording holds enough to judge. On a
/// busy machine, the recorder or the program may hardly get to run in a short one.
#[track_caller]
fn lengthen(milliseconds: u32, mut record: impl FnMut(u32) -> bool) {
    assert!(
        [1, 4, 16]
            .into_iter()
            .any(|times| record(times * milliseconds)),
        "even a long recording holds too little"
    );
}

/// Records, with `--duration`, something that does not end.
#[track_caller]
fn record_a_while(scratch: &Scratch, flags: &str) {
    lengthen(400, |time| {
        record(scratch, &format!("--duration {time}ms {flags}")).ok();
        samples(scratch, "") > 30.0
    });
}

/// The number of samples whose stacks contain `text`.
fn samples(scratch: &Scratch, text: &str) -> f64 {
    folded(scratch, "--weight samples").through(text)
}

fn has_samples(scratch: &Scratch) -> bool {
    scratch.names().iter().any(|name| {
        name.starts_with("perf.data.unfinished-")
            && scratch
                .path(name)
                .metadata()
                .is_ok_and(|about| about.len() > 20_000)
    })
}

fn kernel_setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

fn is_root() -> bool {
    std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").unwrap()) == 0
}

fn may_unshare() -> bool {
    has("unshare")
        && Command::new("unshare")
            .args(["--mount", "true"])
            .status()
            .unwrap()
            .success()
}

/// Whether this machine lets a process trace one that is not its child.
fn may_attach() -> bool {
    kernel_setting("yama/ptrace_scope").is_none_or(|scope| scope == 0 || (scope < 3 && is_root()))
}

/// Whether this machine has perf events for this user. It is not the recorder that is asked, since it is what is tested.
fn has_perf_events() -> bool {
    let is_filtered = std::fs::read_to_string("/proc/self/status")
        .unwrap()
        .contains("Seccomp:\t2");
    !is_filtered
        && kernel_setting("perf_event_paranoid").is_some_and(|level| level <= 2 || is_root())
}

fn has_tracepoints(scratch: &Scratch) -> bool {
    let is_allowed = record(scratch, "-e sched:sched_switch -- true").status == Some(0);
    assert!(
        is_allowed || !is_root() || !has_perf_events(),
        "root cannot record tracepoints"
    );
    is_allowed
}

#[test]
fn both_samplers_find_a_split_of_three_to_one() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    for flags in ["unwind", "fp", "dwarf"].iter().flat_map(|walk| {
        ["auto", "ptrace"].map(|sampler| format!("--call-graph {walk} --sampler {sampler}"))
    }) {
        lengthen(500, |time| {
            // The shell stays as the parent, so the samples are of a child of the command.
            let run = record(
                &scratch,
                &format!("{flags} -- sh -c '\"$0\" {time}; exit $?' {program}"),
            );
            assert_eq!(run.fails(7, "Next: trace overview").out, "done\n");
            let three = samples(&scratch, "main;three;spin");
            let all = samples(&scratch, ";spin");
            println!("{flags}: {three} of {all}");
            // ptrace finds a thread that waits for a CPU in one place again and again. Such samples are not independent,
            // so a longer run keeps the margin of the first.
            let five_deviations = 5.0 * (0.75 * 0.25 / all.min(500.0)).sqrt();
            all > 50.0 && (three / all - 0.75).abs() < five_deviations
        });
        if has("perf") {
            let script = Command::new("perf")
                .args(["script", "-G", "-F", "comm", "-i"])
                .arg(scratch.path("perf.data"))
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&script.stdout).lines().count() as f64,
                samples(&scratch, ""),
                "{flags}"
            );
        }
    }
}

#[test]
fn sleeping_threads_show_in_wall_time_unless_only_the_busiest_is_kept() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    let threads = |flags: &str| {
        lengthen(200, |time| {
            record(&scratch, &format!("{flags} -- {program} {time}")).fails(7, "Recorded");
            samples(&scratch, ";spin") > 50.0
        });
        trace(&format!(
            "top -g thread --weight wall --format json {}",
            scratch.word("perf.data")
        ))
        .json()["groups"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        [
            threads("--wall"),
            threads("--off-cpu"),
            threads("--wall --busiest 1")
        ],
        [2, 2, 1]
    );
    assert_eq!(samples(&scratch, ";nap"), 0.0);
}

#[test]
fn a_duration_ends_a_command_but_leaves_a_process_running() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    record_a_while(&scratch, &format!("--depth 2 -- {program} 600000"));
    assert!(
        folded(&scratch, "")
            .stacks()
            .keys()
            .any(|stack| stack == "three;spin")
    );
    let mut target = Started(
        Command::new(scratch.path("split"))
            .arg("600000")
            .spawn()
            .unwrap(),
    );
    for sampler in ["auto", "ptrace"].into_iter().filter(|_| may_attach()) {
        record_a_while(
            &scratch,
            &format!("--sampler {sampler} --pid {}", target.0.id()),
        );
        assert!(
            folded(&scratch, "").through("main;three") > 0.0
                && target.0.try_wait().unwrap().is_none()
        );
    }
}

#[test]
fn a_process_is_found_by_the_id_of_any_thread_and_by_a_long_name() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("split");
    // No other process has this name, of which Linux keeps half of the last letter.
    let name = format!("{:014}é", std::process::id());
    std::fs::rename(scratch.path("split"), scratch.path(&name)).unwrap();
    let target = Started(
        Command::new(scratch.path(&name))
            .arg("600000")
            .spawn()
            .unwrap(),
    );
    let pid = target.0.id().to_string();
    let second_thread = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        threads
            .map(|thread| thread.unwrap().file_name().into_string().unwrap())
            .find(|tid| *tid != pid)
    };
    wait_until("a second thread", || second_thread().is_some());
    for process in [second_thread().unwrap(), name] {
        record_a_while(&scratch, &format!("--pid {process}"));
        assert!(
            folded(&scratch, "").through("main;three") > 0.0,
            "{process}"
        );
    }
}

#[test]
fn ctrl_c_gives_a_complete_file() {
    let scratch = Scratch::new();
    let flags = format!("-- {} 60000", scratch.compile("split"));
    let mut recorder = Started(
        recorder(&scratch, &flags)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("samples", || has_samples(&scratch));
    recorder.signal("INT");
    assert_eq!(recorder.0.wait().unwrap().code(), Some(130));
    assert_eq!(
        trace(&format!(
            "summary --format json {}",
            scratch.word("perf.data")
        ))
        .json()["cut_short"],
        false
    );
    assert_eq!(scratch.names(), ["perf.data", "split"]);
}

#[test]
fn failures_to_start_get_one_line_and_leave_no_file() {
    let scratch = Scratch::new();
    let mut ended = Command::new("true").spawn().unwrap();
    ended.wait().unwrap();
    for (flags, cure) in [
        (format!("--pid {}", ended.id()), "no process"),
        ("--pid no-such-program".to_owned(), "no process called"),
        (
            "-- ./no-such-program".to_owned(),
            "cannot run ./no-such-program",
        ),
    ] {
        assert_eq!(
            record(&scratch, &flags).fails(1, cure).err.lines().count(),
            1
        );
    }
    let without_gdb = command(&format!(
        "record --gdb -o {} -- /bin/true",
        scratch.word("out.json")
    ))
    .env("PATH", scratch.path(""))
    .output();
    Run::from(without_gdb.unwrap()).fails(1, "cannot run gdb");
    let without_folder = recorder(&scratch, "--gdb -- /bin/true")
        .env("TMPDIR", scratch.path("missing"))
        .output();
    Run::from(without_folder.unwrap()).fails(1, "set TMPDIR");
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
        trace(&format!(
            "record --gdb --locate loc.filename:loc.linnum:loc.charnum -o {file} -- {program}"
        ))
        .fails(5, "Recorded");
        trace(&format!("flame {file}")).shows("main;app.src:3:1;lib/list.src:12:5 ");
    }
}

#[test]
fn perf_events_need_no_root() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    if !has_perf_events() || kernel_setting("perf_event_paranoid") > Some(2) {
        return;
    }
    let scratch = Scratch::new();
    let mut unprivileged = recorder(
        &scratch,
        &format!("--sampler perf -- {} 200", scratch.compile("split")),
    );
    if is_root() {
        std::fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o777)).unwrap();
        assert!(
            Command::new("cp")
                .arg(crate::support::TRACE)
                .arg(scratch.path("trace"))
                .status()
                .unwrap()
                .success()
        );
        let mut as_nobody = Command::new(scratch.path("trace"));
        as_nobody
            .args(unprivileged.get_args())
            .uid(65534)
            .gid(65534);
        unprivileged = as_nobody;
    }
    Run::from(unprivileged.output().unwrap()).fails(7, "spin");
    assert!(folded(&scratch, "").through("main;three;spin") > 0.0);
}

#[test]
fn an_empty_recording_says_how_to_get_samples() {
    let run = record(
        &Scratch::new(),
        "--sampler ptrace --frequency 1 -- sleep 0.1",
    )
    .ok()
    .says("Recorded 0 samples");
    assert!(
        run.err.contains("--wall") && !run.err.contains("Next:"),
        "{}",
        run.err
    );
}
