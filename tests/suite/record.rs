//! `trace record`, on programs that the tests start.

mod coverage;
mod events;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod heap;
mod holdups;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod keep;
pub mod live;
pub mod machine;
mod safety;
mod stacks;
mod time;
mod unchanged;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use self::live::{LiveRecording, Started, wait_until};
use self::machine::{has_unprivileged_perf_events, is_root, may_attach, samplers};
use crate::support::{Run, SAMPLES_FOR_A_RATIO, Scratch, assert_three_to_one, command, has, trace};

/// `trace record` into the `perf.data` of `scratch`, which leaves the user's cache alone.
fn recorder(scratch: &Scratch, flags: &str) -> Command {
    command(&format!(
        "record --no-cache -o {} {flags}",
        scratch.word("perf.data")
    ))
}

/// The recorder, to be run by a user who is not root.
fn without_root(scratch: &Scratch, flags: &str) -> Command {
    let recorder = recorder(scratch, flags);
    if !is_root() {
        return recorder;
    }
    std::fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    if !scratch.path("trace").exists() {
        // Another test's child could inherit a file that we had open for writing, and running the
        // copy would then fail with ETXTBSY.
        let mut copy = Command::new("cp");
        copy.arg(crate::support::TRACE).arg(scratch.path("trace"));
        assert!(copy.status().unwrap().success());
    }
    let mut as_nobody = Command::new(scratch.path("trace"));
    as_nobody.args(recorder.get_args()).uid(65534).gid(65534);
    as_nobody
}

fn record(scratch: &Scratch, flags: &str) -> Run {
    recorder(scratch, flags).output().unwrap().into()
}

fn start_recording<'a>(scratch: &'a Scratch, flags: &str) -> LiveRecording<'a> {
    LiveRecording::start(scratch, recorder(scratch, flags))
}

/// The folded stacks of the `perf.data` of `scratch`.
fn folded(scratch: &Scratch, flags: &str) -> Run {
    trace(&format!("flame {flags} {}", scratch.word("perf.data")))
}

/// Runs `command` in `scratch` twice, alone and under the recorder, and asserts that its standard
/// output and its exit status are the same. `caller` is shell text to put before it, such as
/// `ulimit -n 9;` or `env -i`. Returns the recorded run.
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

/// The number of samples whose stacks contain `text`.
fn samples(scratch: &Scratch, text: &str) -> f64 {
    folded(scratch, "--weight samples").through(text)
}

/// Whether a recorder has written more to its unfinished file than it does before sampling.
fn has_samples(scratch: &Scratch) -> bool {
    scratch.names().iter().any(|name| {
        name.starts_with("perf.data.unfinished-")
            && scratch
                .path(name)
                .metadata()
                .is_ok_and(|about| about.len() > 20_000)
    })
}

#[test]
fn both_samplers_find_a_split_of_three_to_one() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    let samplers = samplers();
    for flags in ["unwind", "fp", "dwarf"]
        .iter()
        .flat_map(|walk| samplers.map(|sampler| format!("--call-graph {walk} {sampler}")))
    {
        // The shell stays as the parent, so the samples are of a child of the command.
        let run = start_recording(
            &scratch,
            &format!("{flags} -- sh -c '\"$0\" -; exit $?' {program}"),
        )
        .wait_for_samples_in(";spin", SAMPLES_FOR_A_RATIO)
        .close_input();
        assert_eq!(run.fails(7, "trace flame -o flame.svg").out, "done\n");
        let stacks = folded(&scratch, "--weight samples");
        let three = stacks.through("main;three;spin");
        assert_three_to_one(three, stacks.through(";spin") - three, &flags);
        if has("perf") {
            let script = Command::new("perf")
                .args(["script", "-G", "-F", "comm", "-i"])
                .arg(scratch.path("perf.data"))
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&script.stdout).lines().count() as f64,
                stacks.through(""),
                "{flags}"
            );
        }
    }
}

#[test]
fn a_thread_that_shares_a_cpu_with_the_ptrace_sampler_runs_between_its_samples() {
    for flags in ["--sampler ptrace", "--wall"] {
        let scratch = Scratch::new();
        let program = scratch.compile("split");
        // The sampler cannot keep up with this rate, so it is always due to stop the thread again.
        let mut recorder = recorder(&scratch, &format!("{flags} -F 50000 -- {program} -"));
        keep_to_one_cpu(&mut recorder);
        LiveRecording::start(&scratch, recorder)
            .wait_for_samples_in(";spin", 300.0)
            .close_input()
            .fails(7, "Events: ");
        let listing = format!("list -b -A --format json {}", scratch.word("perf.data"));
        let listing = trace(&listing).json();
        let stacks = listing["events"].as_array().unwrap().iter();
        let stacks = stacks.map(|event| event["backtrace"].to_string());
        let stacks = Vec::from_iter(stacks.filter(|stack| stack.contains("spin")));
        // `spin` has four callers with equal shares, so by chance at most a quarter of the samples
        // repeat the one before. Half is ten standard deviations more.
        let repeats = stacks.windows(2).filter(|pair| pair[0] == pair[1]).count();
        assert!(
            repeats < stacks.len() / 2,
            "{flags}: {repeats} of {}",
            stacks.len()
        );
    }
}

#[test]
fn the_ptrace_sampler_does_not_blame_the_clock_at_which_time_slices_end() {
    let scratch = Scratch::new();
    let program = scratch.compile("times");
    let mut recorder = recorder(&scratch, &format!("--sampler ptrace -- {program} kernel"));
    keep_to_one_cpu(&mut recorder);
    Run::from(recorder.output().unwrap()).ok();
    // The clock takes about a thousandth of the time.
    let share = samples(&scratch, ";cpu_milliseconds") / samples(&scratch, "");
    assert!(share < 0.04, "{share}");
}

/// Has `command`, and all that it starts, run on a single CPU.
fn keep_to_one_cpu(command: &mut Command) {
    // SAFETY: these calls allocate nothing, so they may follow a fork. A set of CPUs may be all
    // zeros, and is given with its own size.
    unsafe {
        command.pre_exec(|| {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            match libc::sched_setaffinity(0, size_of_val(&set), &set) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        });
    }
}

#[test]
fn sleeping_threads_show_in_wall_time_unless_only_the_busiest_is_kept() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    let threads = |flags: &str| {
        start_recording(&scratch, &format!("{flags} -- {program} -"))
            .wait_for_samples_in(";spin", 50.0)
            .wait_for_report("flame --weight wall", |stacks| stacks.through(";nap") > 0.0)
            .close_input()
            .fails(7, "Events: ");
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
    // A duration is elapsed time, so all that is asked of these recordings is one sample.
    record(
        &scratch,
        &format!("--duration 3s --depth 2 -- {program} 600000"),
    )
    .ok();
    assert!(
        folded(&scratch, "")
            .stacks()
            .keys()
            .any(|stack| stack == "three;spin")
    );
    if !may_attach() {
        return;
    }
    let mut target = Started(
        Command::new(scratch.path("split"))
            .arg("600000")
            .spawn()
            .unwrap(),
    );
    for sampler in samplers() {
        record(
            &scratch,
            &format!("--duration 3s {sampler} --pid {}", target.0.id()),
        )
        .ok();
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
    // No other process has this name. Linux keeps 15 bytes of it, which splits its last character.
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
        start_recording(&scratch, &format!("--pid {process}"))
            .wait_for_samples(30.0)
            .detach()
            .ok();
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
        crate::support::unignore_signal(&mut recorder(&scratch, &flags), libc::SIGINT)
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
        .fails(5, "Events: ");
        trace(&format!("flame {file}")).shows("main;app.src:3:1;lib/list.src:12:5 ");
    }
}

#[test]
fn perf_events_need_no_root() {
    if !has_unprivileged_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let flags = format!("--sampler perf -- {} 200", scratch.compile("split"));
    let mut unprivileged = without_root(&scratch, &flags);
    Run::from(unprivileged.output().unwrap()).fails(7, "spin");
    assert!(folded(&scratch, "").through("main;three;spin") > 0.0);
}
