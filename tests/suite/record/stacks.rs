//! With no flags, stacks are whole and stay readable.

use std::process::Command;

use super::{Started, folded, is_root, lengthen, record, samples, wait_until};
use crate::support::{Run, Scratch, command, has, root, trace};

/// Builds `sorting.c` as a distribution would: optimised, and without frame pointers.
fn build(scratch: &Scratch, name: &str, flags: &[&str]) -> String {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-Wl,--build-id"]).args(flags);
    assert!(
        cc.arg("-o").arg(scratch.path(name)).arg(root().join("tests/programs/sorting.c")).status().unwrap().success()
    );
    scratch.word(name)
}

/// Runs with a cache of the test's own.
fn cached(scratch: &Scratch, line: &str) -> Run {
    command(line).env("PERF_BUILDID_DIR", scratch.path("cache")).output().unwrap().into()
}

#[test]
fn optimised_code_has_whole_stacks_in_a_small_file() {
    let scratch = Scratch::new();
    let program = build(&scratch, "sorting", &[]);
    for flags in ["", "--sampler ptrace", "--off-cpu"] {
        // Some of the kernel's functions have that word in their names.
        let comparing = || folded(&scratch, "--weight samples --focus /^compare$/");
        lengthen(400, |time| {
            let run = record(&scratch, &format!("{flags} -- {program} {time}")).ok();
            assert!(!run.err.contains("-fno-omit-frame-pointer"), "{}", run.err);
            let stacks = comparing();
            stacks.through(";main;") > 0.0 && stacks.through(";worker;") > 0.0
        });
        let stacks = comparing();
        let all = stacks.through("");
        let rooted = stacks.through(";main;descend;sort_until;") + stacks.through(";worker;descend;sort_until;");
        assert_eq!(rooted, all, "{flags}: {}", stacks.out);
        if flags.is_empty() {
            let bytes = scratch.read("perf.data").len() as f64;
            assert!(bytes < 400.0 * samples(&scratch, "") + 8192.0, "{bytes}");
        }
        if has("perf") {
            let mut perf = Command::new("perf");
            perf.args(["script", "-F", "event,ip,sym", "-i"]).arg(scratch.path("perf.data"));
            let script = Run::from(perf.output().unwrap()).ok().out;
            let is_whole = |sample: &&str| sample.contains(" compare\n") && sample.contains(" descend\n");
            let timed = script.split("\n\n").filter(|sample| sample.contains("-clock"));
            assert_eq!(timed.filter(is_whole).count() as f64, all, "{flags}");
        }
    }
}

#[test]
fn a_stack_deeper_than_its_copy_is_joined_or_marked() {
    let scratch = Scratch::new();
    let program = build(&scratch, "sorting", &[]);
    // A hundred levels are more than any copy holds.
    record(&scratch, &format!("-- {program} 500 100")).ok();
    let stacks = folded(&scratch, "--weight samples").stacks();
    let levels = |stack: &str| stack.matches("descend").count();
    assert!(stacks.keys().all(|stack| levels(stack) <= 101));
    assert!(stacks.keys().any(|stack| levels(stack) == 101 && stack.contains(";main;")), "{stacks:?}");

    // With no whole stack to join them to, they are counted as cut.
    record(&scratch, &format!("--call-graph unwind,256 -- {program} 100 1")).ok();
    let summary = trace(&format!("summary --format json {}", scratch.word("perf.data"))).json();
    assert!(summary["cut_stacks"].as_u64().unwrap() > 20, "{summary}");
    assert_eq!(folded(&scratch, "").through("main;descend;descend;sort_until"), 0.0);
}

#[test]
fn a_recording_keeps_its_names_after_a_rebuild() {
    let scratch = Scratch::new();
    let [before, uncached, after] = ["before.data", "uncached.data", "after.data"].map(|name| scratch.word(name));
    let program = build(&scratch, "sorting", &["-DCOMPARE=uncached_order"]);
    cached(&scratch, &format!("record --no-cache -o {uncached} -- {program} 100")).ok();
    assert!(!scratch.path("cache").exists());
    build(&scratch, "sorting", &["-DCOMPARE=old_order"]);
    cached(&scratch, &format!("record -o {before} -- {program} 200")).ok();
    build(&scratch, "sorting", &["-DCOMPARE=new_order"]);
    cached(&scratch, &format!("record -o {after} -- {program} 200")).ok();

    cached(&scratch, &format!("flame {before}")).shows("old_order");
    cached(&scratch, &format!("diff --top 0 {before} {after}")).ok().shows("old_order").shows("new_order");
    let nameless = cached(&scratch, &format!("flame {uncached}")).says("build");
    assert_eq!(["uncached_order", "old_order", "new_order"].map(|name| nameless.through(name)), [0.0; 3]);
}

#[test]
fn a_binary_may_be_written_over_during_the_recording() {
    let scratch = Scratch::new();
    build(&scratch, "sorting", &[]);
    // The recorder holds the copy by the time that it is emptied, and then meets the same build in another file.
    scratch.script("again", r#"cd "$(dirname "$0")"; cp sorting copy; ./copy 50; sleep 0.2; : >copy; ./sorting 200"#);
    record(&scratch, &format!("-- {}", scratch.word("again"))).ok();
    let stacks = folded(&scratch, "--thread sorting");
    let whole = stacks.through(";descend;sort_until;");
    assert!(whole > stacks.through("") / 2.0, "{}", stacks.out);

    // Here it is emptied while its last samples are still waiting to be unwound.
    let rounds =
        r#"cd "$(dirname "$0")"; for n in $(seq 20); do cp sorting copy; ./copy $n; : >copy; sleep 0.02; done"#;
    scratch.script("rounds", rounds);
    record(&scratch, &format!("-- {}", scratch.word("rounds"))).ok();
}

#[test]
fn a_process_in_a_container_is_named_from_its_own_files() {
    let may_unshare =
        || Command::new("unshare").args(["--mount", "true"]).status().is_ok_and(|status| status.success());
    if !is_root() || !has("unshare") || !may_unshare() {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch, "sorting", &["-Dsort_until=sort_outside"]);
    build(&scratch, "inner", &["-Dsort_until=sort_inside"]);
    let script = "mount --bind inner sorting && exec ./sorting 600000";
    let mut unshare = Command::new("unshare");
    let target = Started(unshare.args(["--mount", "sh", "-c", script]).current_dir(scratch.path("")).spawn().unwrap());
    let pid = target.0.id();
    wait_until("the program", || std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() == 2);
    let file = scratch.word("perf.data");
    for sampler in ["auto", "ptrace"] {
        lengthen(500, |time| {
            cached(&scratch, &format!("record -o {file} --sampler {sampler} --duration {time}ms --pid {pid}")).ok();
            samples(&scratch, "") > 30.0
        });
        let stacks = cached(&scratch, &format!("flame {file}")).shows(";main;descend;sort_inside");
        assert_eq!(stacks.through("sort_outside"), 0.0);
    }
}

#[test]
fn node_is_made_to_name_its_functions_and_the_recording_keeps_them() {
    if !has("node") {
        return;
    }
    let scratch = Scratch::new();
    let script = "function busyLoop() { let sum = 0; for (let at = 0; at < 2e8; at++) sum += at % 7; return sum; }\n\
                  busyLoop(); console.log(process.pid);";
    let script = scratch.write("busy.js", script);
    let run = record(&scratch, &format!("-- node {script}")).ok().says("--perf-basic-prof");
    std::fs::remove_file(format!("/tmp/perf-{}.map", run.out.trim())).unwrap();
    assert!(folded(&scratch, "").through("busyLoop") > 0.0);
    record(&scratch, &format!("--no-runtime-flags -- node {script}")).ok().says("NODE_OPTIONS");
}

#[test]
fn only_nodes_own_profiling_flags_keep_ours_away() {
    let scratch = Scratch::new();
    scratch.script("node", r#"echo "$@""#);
    let node = scratch.word("node");
    record(&scratch, &format!("-- {node} app.js --profile fast")).ok().shows("--perf-basic-prof");
    assert_eq!(record(&scratch, &format!("-- {node} --prof app.js")).ok().out, "--prof app.js\n");
}

#[test]
fn a_recording_of_the_first_release_still_opens() {
    let read = |weight| trace(&format!("flame --weight {weight} --symfs tests/data/record tests/data/record/0.1.data"));
    assert!(read("samples").through("main;three;spin") > read("samples").through("main;one;spin"));
    assert!(read("wait").through("") > 0.0);
}
