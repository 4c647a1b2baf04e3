//! `trace record --keep`, with sizes that the programs overflow many times.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::live::{LiveRecording, Started, wait_until};
use super::machine::{has_perf_events, has_tracepoints, may_attach, samplers};
use super::{folded, record, recorder, start_recording, without_root};
use crate::support::{Run, Scratch, has, trace};

const SIZE: u64 = 256 << 10;
const KEEP: &str = "--keep 256KiB";

/// The weights of the heap that are the same in every run of a program.
const EXACT_WEIGHTS: [&str; 10] = [
    "allocations",
    "requested",
    "allocated",
    "temporary",
    "copied",
    "live",
    "peak",
    "leaked",
    "reachable",
    "retained",
];

fn size_of(scratch: &Scratch, name: &str) -> u64 {
    scratch.path(name).metadata().map_or(0, |about| about.len())
}

/// Runs `trace COMMAND` on the recording.
fn report(scratch: &Scratch, command: &str) -> Run {
    trace(&format!("{command} {}", scratch.word("perf.data")))
}

/// Waits until the recording exists, and its folded stacks under `flags` are `enough`.
#[track_caller]
fn wait_for_stacks(scratch: &Scratch, flags: &str, enough: impl Fn(&Run) -> bool) {
    wait_until(&format!("enough in `trace flame {flags}`"), || {
        assert!(
            size_of(scratch, "perf.data") <= SIZE
                && size_of(scratch, "perf.data.rewriting") <= SIZE
        );
        // From the moment that the file has its name, every report must succeed.
        scratch.path("perf.data").exists() && enough(&folded(scratch, flags).ok())
    });
}

fn is_summed(run: &Run) -> bool {
    run.err.contains("are summed")
}

/// Records the heap of `long_run ARGUMENTS` whole, and within the size. Returns both folders.
fn record_both_ways(arguments: &str, flags: &str) -> [Scratch; 2] {
    let [whole, kept] = [Scratch::new(), Scratch::new()];
    let program = whole.compile("long_run");
    record(&whole, &format!("--heap {flags} -- {program} {arguments}")).ok();
    record(
        &kept,
        &format!("--heap {KEEP} {flags} -- {program} {arguments}"),
    )
    .ok()
    .says("are summed");
    assert!(size_of(&whole, "perf.data") > 2 * SIZE && size_of(&kept, "perf.data") <= SIZE);
    assert_eq!(kept.names(), ["perf.data"]);
    [whole, kept]
}

/// Asserts that the stacks which contain `text` weigh the same in both.
#[track_caller]
fn assert_same_totals(both: &[Scratch; 2], weights: &[&str], text: &str) {
    for weight in weights {
        let [whole, kept] = both
            .each_ref()
            .map(|one| folded(one, &format!("--weight {weight}")).through(text));
        assert_eq!(kept, whole, "{weight} in {text:?}");
    }
}

#[test]
fn every_weight_of_every_stack_is_as_in_a_whole_recording() {
    for sampler in samplers() {
        let both = record_both_ways("steady 600", sampler);
        let flags = EXACT_WEIGHTS.map(|weight| format!("--weight {weight}"));
        for flags in flags.iter().map(String::as_str).chain([
            "-t mmap --weight requested",
            "--weight requested --where size>400",
        ]) {
            let [whole, kept] = both.each_ref().map(|one| folded(one, flags).stacks());
            assert!(!whole.is_empty(), "{flags}");
            assert_eq!(kept, whole, "{sampler} {flags}");
        }
        assert_eq!(
            folded(&both[1], "--weight peak").through("spike"),
            10_000_000.0
        );
        let counts = both
            .each_ref()
            .map(|one| report(one, "summary --format json").json()["events"].clone());
        for name in ["malloc", "free", "mmap", "munmap"] {
            let of = |events: &serde_json::Value| {
                events
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|one| one["name"] == name)
                    .unwrap()["count"]
                    .clone()
            };
            assert_eq!(of(&counts[1]), of(&counts[0]), "{name}");
        }
    }
}

#[test]
fn slices_add_up_to_the_whole_and_say_where_their_edges_went() {
    let scratch = Scratch::new();
    record(
        &scratch,
        &format!(
            "--heap {KEEP} -- {} steady 1000",
            scratch.compile("long_run")
        ),
    )
    .ok();
    let parts = ["--until 33%", "--since 33% --until 57%", "--since 57%"].map(|slice| {
        let run = folded(&scratch, &format!("--weight allocations {slice}"));
        run.says("is in a step of").through("churn")
    });
    assert_eq!(parts.iter().sum::<f64>(), 1_000_000.0, "{parts:?}");
    // The program keeps 500 bytes for every 1,000 blocks that it churns.
    let held = folded(&scratch, "--weight live --until 33%").through("remember");
    assert!(
        (0.0..=1.0).contains(&(held / 500.0 - parts[0] / 1000.0)),
        "{held} {parts:?}"
    );
}

#[test]
fn sizes_that_do_not_fit_are_merged_and_their_later_frees_still_count() {
    let both = record_both_ways("sizes 100000", "");
    for function in ["", "remember", "churn"] {
        assert_same_totals(&both, &EXACT_WEIGHTS, function);
    }
    report(&both[1], "memory --group-by alloc_len")
        .says("distinct sizes of blocks did not fit")
        .shows("[merged sizes]");
}

#[test]
fn stacks_that_do_not_fit_merge_into_their_callers() {
    let both = record_both_ways("stacks 60000", "");
    assert_same_totals(&both, &EXACT_WEIGHTS, "");
    assert_same_totals(&both, &["allocations", "live", "peak"], "main;left;");
    assert_same_totals(&both, &["allocations", "requested"], "churn");
    folded(&both[1], "--weight live")
        .says("merged into their callers")
        .shows(";[merged callees] ");
}

#[test]
fn any_number_of_threads_and_processes_fits() {
    for (arguments, function) in [("threads 12000", "request"), ("forks 1500", "in_child")] {
        let both = record_both_ways(arguments, "");
        assert_same_totals(
            &both,
            &["allocations", "requested", "live", "leaked", "reachable"],
            function,
        );
        folded(&both[1], "--weight allocations").says("merged by name");
    }
}

#[test]
fn a_sampled_heap_keeps_its_estimates() {
    let scratch = Scratch::new();
    let program = scratch.compile("long_run");
    record(
        &scratch,
        &format!("--heap-sample 256B {KEEP} -- {program} sizes 100000"),
    )
    .ok()
    .says("are summed");
    let truths = [
        ("allocations", "churn", 1e6),
        ("allocations", "remember", 1e5),
        ("live", "remember", 83_351_667.0),
    ];
    for (weight, function, truth) in truths {
        let estimate = folded(&scratch, &format!("--weight {weight}"))
            .says("sizes of blocks did not fit")
            .through(function);
        assert!(
            (estimate / truth - 1.0).abs() < 0.02,
            "{weight} in {function}: {estimate}"
        );
    }
}

#[test]
fn it_can_be_read_throughout_and_after_the_recorder_is_killed() {
    let scratch = Scratch::new();
    let mut recorder = without_root(
        &scratch,
        &format!(
            "--heap {KEEP} -- {} steady 1500 -",
            scratch.compile("long_run")
        ),
    );
    recorder
        .env("XDG_CACHE_HOME", scratch.path("cache"))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut recorder = Started(recorder.spawn().unwrap());
    wait_for_stacks(&scratch, "--weight allocations", |stacks| {
        stacks.through("churn") == 1_500_000.0
    });
    folded(&scratch, "").says("still being recorded");
    record(&scratch, &format!("{KEEP} -- true")).fails(2, "is being recorded into");
    recorder.0.kill().unwrap();
    // The program ends with its input, which is closed here.
    recorder.0.wait().unwrap();
    let live = folded(&scratch, "--weight live")
        .says("the recorder stopped")
        .says("are summed");
    assert_eq!(
        [live.through("at_start"), live.through("remember")],
        [7_000_000.0, 750_000.0]
    );
    assert_eq!(
        scratch
            .path("perf.data")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn recent_samples_stay_whole_and_the_time_is_still_accounted_for() {
    for sampler in samplers() {
        let scratch = Scratch::new();
        let live = start_recording(
            &scratch,
            &format!("{sampler} {KEEP} -F 9999 -- {} -", scratch.compile("split")),
        );
        wait_for_stacks(&scratch, "-x --weight samples", |stacks| {
            is_summed(stacks) && stacks.through("") > 6000.0
        });
        live.close_input().fails(7, "are summed");
        let stacks = folded(&scratch, "--weight samples");
        crate::support::assert_three_to_one(
            stacks.through(";three"),
            stacks.through(";one"),
            sampler,
        );
        let listed = report(&scratch, "list")
            .says("a listing needs each event")
            .ok()
            .out
            .lines()
            .count();
        assert!(
            listed > 100 && (listed as f64) < stacks.through(""),
            "{listed}"
        );
        assert!(!folded(&scratch, "--since -1us").err.contains("summed"));
        let time = report(&scratch, "overview --format json").json()["time"].clone();
        let counted = time["user_ns"].as_f64().unwrap() + time["kernel_ns"].as_f64().unwrap();
        let sampled = folded(&scratch, "--weight period").through("");
        assert!(
            (0.5..1.5).contains(&(sampled / counted)),
            "{sampled} of {time}"
        );
    }
}

#[test]
fn perf_reads_the_recent_samples_with_their_names() {
    if !has("perf") || !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let live = start_recording(
        &scratch,
        &format!("{KEEP} -F 9999 -- {} -", scratch.compile("split")),
    );
    wait_for_stacks(&scratch, "-x", is_summed);
    live.close_input().fails(7, "are summed");
    let mut perf = Command::new("perf");
    perf.args(["script", "-F", "comm,ip,sym", "-i"])
        .arg(scratch.path("perf.data"));
    Run::from(perf.output().unwrap())
        .ok()
        .shows("split")
        .shows("three");
}

#[test]
fn waits_keep_their_locks_and_wakers_and_a_stall_its_own_length() {
    if !has_tracepoints() {
        return;
    }
    let scratch = Scratch::new();
    record(
        &scratch,
        &format!(
            "--off-cpu {KEEP} -- {} waits 5000",
            scratch.compile("long_run")
        ),
    )
    .ok()
    .says("are summed");
    let slow = folded(&scratch, "--weight wait --slower-than 299ms").says("only the longest");
    assert!(slow.through("stall") >= 300e6);
    assert_eq!(
        slow.through("stall"),
        folded(&scratch, "--weight wait").through("stall")
    );
    // This wait was open at every rewrite, and is still one wait.
    let locks = report(&scratch, "locks --format json").json();
    let gate = locks["locks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|lock| lock["name"] == "gate");
    assert_eq!(gate.unwrap()["waits"], 1, "{locks}");
    assert!(slow.through("wait_at_gate") >= 300e6);
    assert!(
        folded(&scratch, "--weight wait --wakers")
            .out
            .lines()
            .any(|line| line.contains("echo") && line.contains("waits"))
    );
    report(&scratch, "critical-path")
        .ok()
        .says("following threads through time needs each event");
}

#[test]
fn polled_waits_are_summed_too() {
    let scratch = Scratch::new();
    let program = scratch.compile("long_run");
    let live = LiveRecording::start(
        &scratch,
        without_root(
            &scratch,
            &format!("--off-cpu {KEEP} -F 9999 -- {program} waits 200000"),
        ),
    );
    wait_for_stacks(&scratch, "--weight wait", |stacks| {
        is_summed(stacks) && stacks.through("stall") >= 250e6
    });
    live.detach();
    let waits = folded(&scratch, "--weight wait").says("are summed");
    assert!(
        waits.through("stall") >= 250e6 && waits.through("wait_at_gate") >= waits.through("stall")
    );
}

#[test]
fn a_running_process_can_be_attached_to() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("long_run");
    let mut program = Command::new(scratch.path("long_run"));
    let program = Started(program.args(["steady", "100000000"]).spawn().unwrap());
    let live = start_recording(&scratch, &format!("--heap {KEEP} --pid {}", program.0.id()));
    wait_for_stacks(&scratch, "--weight allocations", is_summed);
    live.detach().ok();
    let allocations = folded(&scratch, "--weight allocations");
    let kept = allocations.through("remember");
    assert!((allocations.through("churn") / 1000.0 - kept).abs() <= 1.0);
    assert_eq!(
        folded(&scratch, "--weight reachable").through("remember"),
        kept * 500.0
    );
}

#[test]
fn generated_code_keeps_its_names() {
    if !has("node") || !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let script = scratch.write(
        "spin.js",
        "function early() { let x = 0; for (let i = 0; i < 1e6; i++) x += Math.sqrt(i); return x; }
         const timer = setInterval(early, 0);
         process.stdin.on('end', () => clearInterval(timer)).resume();",
    );
    let live = start_recording(&scratch, &format!("{KEEP} -F 4999 -- node {script}"));
    wait_for_stacks(&scratch, "-x --weight samples", |stacks| {
        stacks.through("") > 5000.0
    });
    live.close_input().ok();
    assert!(size_of(&scratch, "perf.data") <= SIZE);
    assert!(
        folded(&scratch, "--weight samples --until 50%")
            .says("summed")
            .through("early")
            > 100.0
    );
}

#[test]
fn an_earlier_recording_is_moved_aside_but_only_once_the_command_runs() {
    let scratch = Scratch::new();
    record(&scratch, &format!("{KEEP} -- sh -c exit")).ok();
    let earlier = scratch.read("perf.data");
    assert_ne!(
        record(&scratch, &format!("{KEEP} -- ./no-such-program")).status,
        Some(0)
    );
    assert_eq!(
        (scratch.names(), scratch.read("perf.data")),
        (vec!["perf.data".to_owned()], earlier.clone())
    );
    record(&scratch, &format!("{KEEP} -- false")).fails(1, "`false`");
    assert_eq!(scratch.read("perf.data.old"), earlier);
}

#[test]
fn what_cannot_be_kept_is_refused() {
    let scratch = Scratch::new();
    for (flags, message) in [
        ("--keep 100KiB", "from 256KiB"),
        ("--keep 10%", "from 256KiB"),
        ("--keep 1MiB --busiest 1", "cannot be used with"),
        ("--keep 1MiB --gdb", "cannot be used with"),
        ("--keep 1MiB -e kmem:kmalloc", "kernel's allocations"),
    ] {
        record(&scratch, &format!("{flags} -- true")).fails(2, message);
    }
    assert!(scratch.names().is_empty());
}

#[test]
fn more_processes_than_the_size_can_describe_end_the_recording_but_not_the_command() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let script = scratch.write(
        "many.sh",
        "exec 3<&0; for i in $(seq 600); do cat <&3 & done; wait; echo done",
    );
    let live = start_recording(&scratch, &format!("{KEEP} -- sh {script}"));
    wait_for_stacks(&scratch, "-x", |stacks| {
        stacks.err.contains("--keep is too small")
    });
    live.close_input()
        .fails(1, "--keep is too small")
        .shows("done");
    assert!(size_of(&scratch, "perf.data") <= SIZE);
}

#[test]
fn without_it_the_recorder_says_which_file_can_be_read_meanwhile() {
    let scratch = Scratch::new();
    let said = Run::from(
        recorder(&scratch, "-- true")
            .current_dir(scratch.path(""))
            .output()
            .unwrap(),
    );
    said.ok()
        .says("note: until the recording ends, it can be read as perf.data.unfinished-");
}

#[test]
fn what_was_not_seen_and_the_binaries_are_stored_before_the_end() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let program = scratch.compile("long_run");
    let script = scratch.write(
        "run.sh",
        format!("env -i {program} steady 1; exec {program} steady 500 -"),
    );
    let mut recorder = crate::support::command(&format!(
        "record -o {} --heap {KEEP} -- sh {script}",
        scratch.word("perf.data")
    ));
    recorder.env("XDG_CACHE_HOME", scratch.path("cache"));
    let live = LiveRecording::start(&scratch, recorder);
    wait_for_stacks(&scratch, "", |stacks| {
        is_summed(stacks) && stacks.err.contains("LD_PRELOAD")
    });
    assert_eq!(super::not_seen(&scratch), ["heaps_unseen"]);
    std::fs::remove_file(scratch.path("long_run")).unwrap();
    wait_until("names from the cache", || {
        let mut flame = crate::support::command(&format!(
            "flame --weight live {}",
            scratch.word("perf.data")
        ));
        Run::from(
            flame
                .env("XDG_CACHE_HOME", scratch.path("cache"))
                .output()
                .unwrap(),
        )
        .through("at_start")
            > 0.0
    });
    live.close_input().ok();
    assert_eq!(super::not_seen(&scratch), ["heaps_unseen"]);
}

#[test]
fn a_snapshot_names_a_process_that_went_back_to_an_earlier_name() {
    let (scratch, wrappers) = (Scratch::new(), Scratch::new());
    let program = scratch.compile("long_run");
    wrappers.script("long_run", &format!("exec env {program} sizes 8000 -"));
    let wrapper = wrappers.word("long_run");
    let live = start_recording(
        &scratch,
        &format!("--heap {KEEP} --snapshot-at 10MiB -- {wrapper}"),
    );
    wait_for_stacks(&scratch, "-x", |stacks| {
        stacks.err.contains("as of the snapshot of")
    });
    folded(&scratch, "-x").says("as of the snapshot of long_run (");
    live.close_input().ok();
}
