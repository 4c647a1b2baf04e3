//! With no flags, stacks are whole and stay readable.

use std::process::Command;

use super::live::{LiveRecording, Started, wait_until};
use super::machine::{has_perf_events, has_root, may_unshare, samplers};
use super::{folded, record, samples, start_recording};
use crate::support::{Run, Scratch, command, has, root, trace};

/// Builds `sorting.c` as a distribution would: optimised, and without frame pointers.
fn build(scratch: &Scratch, name: &str, flags: &[&str]) -> String {
    let mut cc = Command::new("cc");
    cc.args([
        "-O2",
        "-g",
        "-fomit-frame-pointer",
        "-pthread",
        "-Wl,--build-id",
    ])
    .args(flags);
    assert!(
        cc.arg("-o")
            .arg(scratch.path(name))
            .arg(root().join("tests/programs/sorting.c"))
            .status()
            .unwrap()
            .success()
    );
    scratch.word(name)
}

/// `trace` with the words of `line`, and with a build-id cache of the test's own.
fn with_cache(scratch: &Scratch, line: &str) -> Command {
    let mut command = command(line);
    command.env("PERF_BUILDID_DIR", scratch.path("cache"));
    command
}

fn cached(scratch: &Scratch, line: &str) -> Run {
    with_cache(scratch, line).output().unwrap().into()
}

#[test]
fn optimised_code_has_whole_stacks_in_a_small_file() {
    let scratch = Scratch::new();
    let program = build(&scratch, "sorting", &[]);
    let [default, ptrace] = samplers();
    for flags in [default, ptrace, "--off-cpu"] {
        // Some of the kernel's functions have that word in their names.
        let comparing = "--weight samples --focus /^compare$/";
        let run = start_recording(&scratch, &format!("{flags} -- {program} -"))
            .wait_for_samples(400.0)
            .wait_for_report(&format!("flame {comparing}"), |stacks| {
                stacks.through(";main;") > 0.0 && stacks.through(";worker;") > 0.0
            })
            .close_input()
            .ok();
        assert!(!run.err.contains("-fno-omit-frame-pointer"), "{}", run.err);
        let stacks = folded(&scratch, comparing);
        let all = stacks.through("");
        let rooted = stacks.through(";main;descend;sort_until;")
            + stacks.through(";worker;descend;sort_until;");
        assert_eq!(rooted, all, "{flags}: {}", stacks.out);
        if flags == default {
            let bytes = scratch.read("perf.data").len() as f64;
            assert!(bytes < 400.0 * samples(&scratch, "") + 8192.0, "{bytes}");
        }
        if has("perf") {
            let mut perf = Command::new("perf");
            perf.args(["script", "-F", "event,ip,sym", "-i"])
                .arg(scratch.path("perf.data"));
            let script = Run::from(perf.output().unwrap()).ok().out;
            let is_whole =
                |sample: &&str| sample.contains(" compare\n") && sample.contains(" descend\n");
            let timed = script
                .split("\n\n")
                .filter(|sample| sample.contains("-clock"));
            assert_eq!(timed.filter(is_whole).count() as f64, all, "{flags}");
        }
    }
}

#[test]
fn a_stack_deeper_than_its_copy_never_gets_another_stacks_callers() {
    let scratch = Scratch::new();
    let record_built = |frames: &str, flags: &str| {
        let mut cc = Command::new("cc");
        cc.args(["-O1", frames, "-o"])
            .arg(scratch.path("two_ways"))
            .arg(root().join("tests/programs/two_ways.c"));
        assert!(cc.status().unwrap().success());
        record(
            &scratch,
            &format!("{flags} -- {}", scratch.word("two_ways")),
        )
        .ok();
        folded(&scratch, "--weight samples --focus /^spin$/")
    };
    // Under `parse`, a fiftieth of the work is at the bottom, and under `lookup` all of it.
    let at_the_bottom = |caller: &str| format!("{caller};{}spin", "walk;".repeat(51));
    // Only the kernel's copies have a fixed size.
    if has_perf_events() {
        let cut = record_built("-fomit-frame-pointer", "").says("outermost callers");
        assert_eq!(
            [cut.through(&at_the_bottom("parse")), cut.through("lookup")],
            [0.0; 2]
        );
        assert!(cut.through("main;parse;walk") > 0.0);
    }

    // Frame pointers lead on from the end of the copy, and ptrace can read as much as it needs.
    for (frames, flags) in [
        ("-fno-omit-frame-pointer", ""),
        ("-fomit-frame-pointer", "--sampler ptrace"),
    ] {
        let whole = record_built(frames, flags);
        let of_lookup = whole.through("main;lookup;walk");
        assert_eq!(
            whole.through("main;parse;walk") + of_lookup,
            whole.through(""),
            "{frames} {flags}"
        );
        assert_eq!(
            whole.through(&at_the_bottom("lookup")),
            of_lookup,
            "{frames} {flags}"
        );
        assert!(
            of_lookup > 5.0 * whole.through(&at_the_bottom("parse")),
            "{frames} {flags}"
        );
    }
}

#[test]
fn a_stack_that_is_cut_is_counted() {
    let scratch = Scratch::new();
    let program = build(&scratch, "sorting", &[]);
    record(
        &scratch,
        &format!("--call-graph unwind,256 -- {program} 100 1"),
    )
    .ok();
    let summary = trace(&format!(
        "summary --format json {}",
        scratch.word("perf.data")
    ))
    .json();
    assert!(summary["cut_stacks"].as_u64().unwrap() > 20, "{summary}");
    assert_eq!(
        folded(&scratch, "").through("main;descend;descend;sort_until"),
        0.0
    );
}

#[test]
fn a_recording_keeps_its_names_after_a_rebuild() {
    let scratch = Scratch::new();
    let [before, uncached, after] =
        ["before.data", "uncached.data", "after.data"].map(|name| scratch.word(name));
    let program = build(&scratch, "sorting", &["-DCOMPARE=uncached_order"]);
    cached(
        &scratch,
        &format!("record --no-cache -o {uncached} -- {program} 100"),
    )
    .ok();
    assert!(!scratch.path("cache").exists());
    build(&scratch, "sorting", &["-DCOMPARE=old_order"]);
    cached(&scratch, &format!("record -o {before} -- {program} 200")).ok();
    build(&scratch, "sorting", &["-DCOMPARE=new_order"]);
    cached(&scratch, &format!("record -o {after} -- {program} 200")).ok();

    cached(&scratch, &format!("flame {before}")).shows("old_order");
    cached(&scratch, &format!("diff --top 0 {before} {after}"))
        .ok()
        .shows("old_order")
        .shows("new_order");
    let nameless = cached(&scratch, &format!("flame {uncached}")).says("build");
    assert_eq!(
        ["uncached_order", "old_order", "new_order"].map(|name| nameless.through(name)),
        [0.0; 3]
    );
}

#[test]
fn a_binary_may_be_written_over_during_the_recording() {
    let scratch = Scratch::new();
    build(&scratch, "sorting", &[]);
    // The recorder holds the copy by the time that it is emptied, and then meets the same build in
    // another file.
    scratch.script(
        "again",
        r#"cd "$(dirname "$0")"; cp sorting copy; ./copy 50; sleep 0.2; : >copy; ./sorting 200"#,
    );
    record(&scratch, &format!("-- {}", scratch.word("again"))).ok();
    let stacks = folded(&scratch, "--thread sorting");
    let whole = stacks.through(";descend;sort_until;");
    assert!(whole > stacks.through("") / 2.0, "{}", stacks.out);

    // Here it is emptied while its last samples are still waiting to be unwound.
    let rounds = r#"cd "$(dirname "$0")"; for n in $(seq 20); do cp sorting copy; ./copy $n; : >copy; sleep 0.02; done"#;
    scratch.script("rounds", rounds);
    record(&scratch, &format!("-- {}", scratch.word("rounds"))).ok();
}

#[test]
fn a_process_in_a_container_is_named_from_its_own_files() {
    if !may_unshare() {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch, "sorting", &["-Dsort_until=sort_outside"]);
    build(&scratch, "inner", &["-Dsort_until=sort_inside"]);
    let script = "mount --bind inner sorting && exec ./sorting 600000";
    let mut unshare = Command::new("unshare");
    let target = Started(
        unshare
            .args(["--mount", "sh", "-c", script])
            .current_dir(scratch.path(""))
            .spawn()
            .unwrap(),
    );
    let pid = target.0.id();
    wait_until("the program", || {
        std::fs::read_dir(format!("/proc/{pid}/task"))
            .unwrap()
            .count()
            == 2
    });
    let file = scratch.word("perf.data");
    for sampler in samplers() {
        let recorder = with_cache(&scratch, &format!("record -o {file} {sampler} --pid {pid}"));
        LiveRecording::start(&scratch, recorder)
            .wait_for_report(
                &format!("flame -x --weight samples --thread {pid}"),
                |stacks| stacks.through("") > 30.0,
            )
            .detach()
            .ok();
        let stacks = cached(&scratch, &format!("flame {file}")).shows(";main;descend;sort_inside");
        assert_eq!(stacks.through("sort_outside"), 0.0);
    }
}

#[test]
fn a_recording_has_its_own_boots_kernel_names_whatever_the_cache_holds() {
    if !has_root() || !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let file = scratch.word("perf.data");
    cached(
        &scratch,
        &format!("record -o {file} -- dd if=/dev/zero of=/dev/null bs=1 count=1M"),
    )
    .ok();
    // These symbols stand for those of another boot, in which each address is in another function.
    let symbols = std::fs::read_to_string("/proc/kallsyms")
        .unwrap()
        .replace("_read", "_of_another_boot");
    scratch.write("kallsyms", symbols);
    let notes = std::fs::read("/sys/kernel/notes").unwrap();
    let id = &notes[notes
        .windows(8)
        .position(|bytes| bytes == b"\x03\0\0\0GNU\0")
        .unwrap()
        + 8..][..20];
    let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let entry = scratch.path(&format!("cache/.build-id/{}/{}", &id[..2], &id[2..]));
    std::fs::create_dir_all(&entry).unwrap();
    std::fs::copy(scratch.path("kallsyms"), entry.join("kallsyms")).unwrap();
    assert_eq!(
        cached(&scratch, &format!("flame {file}"))
            .shows("vfs_read")
            .through("another_boot"),
        0.0
    );
    cached(
        &scratch,
        &format!("flame --kallsyms {} {file}", scratch.word("kallsyms")),
    )
    .shows("vfs_of_another_boot");
}

#[test]
fn a_recording_of_the_first_release_still_opens() {
    let read = |weight| {
        trace(&format!(
            "flame --weight {weight} --symfs tests/data/record tests/data/record/0.1.data"
        ))
    };
    assert!(read("samples").through("main;three;spin") > read("samples").through("main;one;spin"));
    assert!(read("wait").through("") > 0.0);
}
