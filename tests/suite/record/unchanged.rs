//! A recorded program prints, returns and inherits what it would alone.

use std::process::{Command, Stdio};

use super::live::{Started, wait_until};
use super::machine::{has_tracepoints, may_unshare};
use super::{assert_unchanged, folded, has_samples, record, recorder, samples, start_recording};
use crate::support::{Run, Scratch, available, has, trace};

/// The flags of the three ways to record, each of which starts the command differently.
fn modes() -> Vec<&'static str> {
    let has_heap_recorder = cfg!(all(target_arch = "x86_64", target_env = "gnu"));
    let mut modes = vec!["", "--wall"];
    if available(has_heap_recorder, "x86-64 and glibc, for --heap") {
        modes.push("--heap");
    }
    modes
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    let scratch = Scratch::new();
    let command = "grep -E 'Sig(Ign|Blk)' /proc/self/status";
    for mode in modes() {
        for caller in [
            "env --default-signal",
            "env --ignore-signal=PIPE,INT,TERM,CHLD,BUS --block-signal=USR1,INT",
        ] {
            assert_unchanged(&scratch, caller, mode, command);
        }
    }
}

#[test]
fn limits_and_descriptors_are_inherited() {
    let scratch = Scratch::new();
    for mode in modes() {
        assert_unchanged(&scratch, "ulimit -Sn 200;", mode, "cat /proc/self/limits");
        assert_unchanged(
            &scratch,
            "exec <&- 7</dev/null;",
            mode,
            "sh -c 'ls /proc/$$/fd'",
        );
    }
}

#[test]
fn the_recorder_has_more_descriptors_than_the_soft_limit_allows_the_program() {
    let scratch = Scratch::new();
    if has_tracepoints() {
        assert_unchanged(
            &scratch,
            "ulimit -Sn 16;",
            "-e 'syscalls:sys_enter_p*'",
            "sh -c 'ulimit -Sn'",
        );
    }
}

#[test]
fn calls_that_would_not_restart_are_sampled_with_whole_stacks_and_never_fail() {
    let scratch = Scratch::new();
    // Without optimisation, each function's caller is found through the frame pointer, which a
    // sleeper does not show.
    let program = scratch.compile("interruptible");
    for flags in [
        "--wall",
        "--wall --call-graph fp",
        "--wall --call-graph dwarf",
    ] {
        let has_every_wait = |stacks: Run| {
            ["wait_for_input", "wait_for_signal", "wait_for_peer"]
                .iter()
                .all(|function| stacks.through(&format!("main;{function};")) > 0.0)
        };
        let run = start_recording(&scratch, &format!("-F 5000 {flags} -- {program} -"))
            .wait_for_report("flame --weight samples", has_every_wait)
            .close_input();
        assert_eq!(run.ok().out, "0 failed\n", "{flags}");
        assert!(
            has_every_wait(folded(&scratch, "--weight samples")),
            "{flags}"
        );
    }
    assert_eq!(
        record(&scratch, &format!("-F 5000 --sampler ptrace -- {program}"))
            .ok()
            .out,
        "0 failed\n"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_stop_neither_cuts_a_transfer_short_nor_restarts_a_sleep_that_a_filter_would_kill() {
    let scratch = Scratch::new();
    scratch.compile("transfers");
    for flags in ["--wall", "--sampler ptrace"] {
        assert_unchanged(&scratch, "", flags, "./transfers")
            .ok()
            .shows("socket: 0 short, receiver 0");
    }
}

#[test]
fn a_stopped_recorder_leaves_no_thread_stopped() {
    let scratch = Scratch::new();
    scratch.compile("split");
    scratch.script(
        "start",
        r#"cd "$(dirname "$0")"; echo $$ >pid; exec ./split 600000"#,
    );
    let flags = format!("--wall -F 20000 -- {}", scratch.word("start"));
    let mut run = Started(
        recorder(&scratch, &flags)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("samples", || has_samples(&scratch));
    let program = String::from_utf8(scratch.read("pid")).unwrap();
    let fields = |pid: &str| {
        let status =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/stat", pid.trim())).unwrap();
        status
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let user_time = || fields(&program)[11].parse::<u64>().unwrap();
    // At this rate, the thread is held for a good part of the time.
    for _ in 0..30 {
        run.signal("STOP");
        wait_until("the recorder stop", || {
            fields(&run.0.id().to_string())[0] == "T"
        });
        let before = user_time();
        wait_until("the program go on", || user_time() > before + 1);
        run.signal("CONT");
    }
    run.signal("TERM");
    assert_eq!(run.end("the recorder").code(), Some(143));
}

#[test]
fn node_sees_nothing_of_our_flags_and_its_workers_and_children_have_names() {
    if !has("node") {
        return;
    }
    let scratch = Scratch::new();
    let script = r#"#!/usr/bin/env node
        const { Worker, isMainThread } = require("worker_threads");
        const { execSync, fork } = require("child_process");
        const spin = (name) => eval(`(function ${name}() { let sum = 0; for (let at = 0; at < 1e8; at++) sum += at % 7; })`)();
        const role = isMainThread ? process.argv[2] || "parent" : "worker";
        const logs = require("fs").readdirSync(".").filter((name) => name.endsWith(".log"));
        const seen = [role, process.execArgv, process.env.NODE_OPTIONS, Object.keys(require.cache).length, logs];
        require("fs").writeSync(1, JSON.stringify(seen) + "\n");
        if (isMainThread) require("fs").appendFileSync("pids", process.pid + "\n");
        spin(role + "Loop");
        if (role === "parent") {
            execSync(`node "${__filename}" shell`, { stdio: "inherit" });
            // Nobody may write in /proc, where V8 would log to standard output.
            execSync("node -p 1", { cwd: "/proc", stdio: "inherit" });
            execSync("cd /proc && node -p 2 && env | grep -c NODE_OPTIONS=--perf || true", { stdio: "inherit" });
            execSync("node --no-warnings --experimental-permission -e 0 2>/dev/null || node --permission -e 0");
            const options = { execArgv: process.execArgv, env: { ...process.env } };
            new Worker(__filename, options).on("exit", () => fork(__filename, ["child"]));
        }"#;
    scratch.write("main.js", script);
    for (caller, command) in [
        ("", "node main.js"),
        (
            "chmod +x main.js; NODE_OPTIONS=--stack-trace-limit=5",
            "./main.js",
        ),
    ] {
        assert_unchanged(&scratch, caller, "", command).says("--perf-basic-prof");
        for role in ["parent", "shell", "worker", "child"] {
            assert!(
                samples(&scratch, &format!("{role}Loop")) > 0.0,
                "{command}: {role}"
            );
        }
    }
    assert_eq!(scratch.names(), ["main.js", "perf.data", "pids"]);
    scratch.write("settings", "NODE_OPTIONS=--stack-trace-limit=3");
    assert_unchanged(
        &scratch,
        "",
        "",
        "node --env-file=settings -p Error.stackTraceLimit",
    );
    let mut unwritable = recorder(&scratch, "-- node -p 1");
    assert_eq!(
        Run::from(unwritable.current_dir("/proc").output().unwrap())
            .ok()
            .out,
        "1\n"
    );
    for pid in String::from_utf8(scratch.read("pids")).unwrap().lines() {
        assert!(
            !std::fs::exists(format!("/tmp/perf-{pid}.map")).unwrap(),
            "{pid}"
        );
    }
    record(
        &scratch,
        "--no-runtime-flags -- node -e 'for (let at = 0; at < 2e8; at++);'",
    )
    .ok()
    .says("NODE_OPTIONS");
}

#[test]
fn a_node_script_that_a_package_manager_finds_on_the_path_has_names() {
    if !has("node") {
        return;
    }
    let scratch = Scratch::new();
    let tool = "#!/usr/bin/env node\n(function toolLoop() { let sum = 0; for (let at = 0; at < 1e8; at++) sum += at % 7; })()";
    scratch.write("tool", tool);
    // npm replaces functions of `fs` too.
    let manager = r#"
        require("fs").readSync = require("fs").existsSync = () => console.log("The program saw a call of ours.");
        const env = { ...process.env, PATH: `${__dirname}:${process.env.PATH}` };
        require("child_process").spawn("sh", ["-c", "tool"], { env, stdio: "inherit" });"#;
    scratch.write("manager.js", manager);
    assert_unchanged(&scratch, "chmod +x tool;", "", "node manager.js");
    assert!(samples(&scratch, "toolLoop") > 0.0);
}

#[test]
fn only_nodes_own_profiling_flags_keep_ours_away() {
    let scratch = Scratch::new();
    scratch.script("node", r#"echo "$@""#);
    let node = scratch.word("node");
    record(&scratch, &format!("-- {node} app.js --profile fast"))
        .ok()
        .shows("--perf-basic-prof");
    assert_eq!(
        record(&scratch, &format!("-- {node} --prof app.js"))
            .ok()
            .out,
        "--prof app.js\n"
    );
}

#[test]
fn java_names_its_methods_and_still_refuses_the_users_mistakes() {
    if !has("java") || !has("javac") {
        return;
    }
    let scratch = Scratch::new();
    let source = "public class Hot { static long spin() { long sum = 0; for (int at = 0; at < 1e9; at++) sum += at % 7; return sum; }
        public static void main(String[] words) { System.out.println(ProcessHandle.current().pid() + spin() * 0); } }";
    scratch.write("Hot.java", source);
    Run::from(
        Command::new("javac")
            .arg(scratch.path("Hot.java"))
            .output()
            .unwrap(),
    )
    .ok();
    let run = record(&scratch, &format!("-- java -cp {} Hot", scratch.word(""))).ok();
    assert!(folded(&scratch, "").through("spin") > 0.0);
    assert!(!std::fs::exists(format!("/tmp/perf-{}.map", run.out.trim())).unwrap());
    for mistake in ["-XX:+UseNoSuchCollector", "-XX:+PrintInlining"] {
        let run = assert_unchanged(&scratch, "", "", &format!("java {mistake} Hot"));
        assert_eq!(run.status, Some(1), "{mistake}");
    }
}

#[test]
fn a_full_disk_keeps_what_was_written_and_says_so() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    // A limit on the size of files stands in for the disk where we may not mount one.
    let (prepare, cause) = match may_unshare() {
        true => ("mount -t tmpfs -o size=32k none small", "no storage space"),
        false => ("ulimit -f 64", "file too large"),
    };
    let script = format!(
        r#"mkdir small; {prepare}; [ -z "$1" ] || echo old >small/x.data
        "$0" record --no-cache -F 5000 -o small/x.data -- {program} 1000; echo $?; cp small/* .; rm small/*"#
    );
    for has_old in ["", "yes"] {
        let mut shell = Command::new(if cause == "no storage space" {
            "unshare"
        } else {
            "env"
        });
        shell
            .args((cause == "no storage space").then_some("--mount"))
            .args(["sh", "-c", &script, crate::support::TRACE, has_old]);
        let run =
            Run::from(shell.current_dir(scratch.path("")).output().unwrap()).says("is kept in");
        assert_eq!(run.out, "done\n1\n", "{}", run.err);
        let kept = scratch
            .names()
            .into_iter()
            .rfind(|name| name.starts_with("x.data"))
            .unwrap();
        let kept = scratch.word(&kept);
        trace(&format!("top {kept}")).ok().shows("spin").says(cause);
        trace(&format!("diff --fail-above 5% {kept} {kept}")).fails(4, "could not tell");
    }
    assert_eq!(scratch.read("x.data"), b"old\n");
}
