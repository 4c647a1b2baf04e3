//! The recorder harms neither the program nor the user's files, however either side ends.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use super::live::{Started, wait_until};
use super::machine::{may_attach, samplers};
use super::{has_samples, record, recorder, start_recording};
use crate::support::{Run, Scratch, trace};

const ENDINGS: [&str; 5] = ["return", "exec", "thread-exec", "thread-exit", "kill"];

/// Microseconds before the program ends. A hang would come from a race, so each way of ending is
/// tried at several moments. `TRACE_TEST_ROUNDS` sets how many.
fn delays() -> impl Iterator<Item = u32> {
    let rounds = std::env::var("TRACE_TEST_ROUNDS").map_or(3, |text| text.parse().unwrap());
    (0..rounds).map(|round: u32| 30_000 + round * 1_237 % 10_000)
}

#[test]
fn no_ending_of_a_command_hangs_the_ptrace_sampler() {
    let scratch = Scratch::new();
    let program = scratch.compile("ending");
    for ending in ENDINGS {
        for delay in delays() {
            let flags = format!("--wall -F 5000 --call-graph fp -- {program} {ending} {delay}");
            let mut run = Started(
                recorder(&scratch, &flags)
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap(),
            );
            assert_eq!(
                run.end(&flags).code(),
                Some(if ending == "kill" { 137 } else { 7 }),
                "{flags}"
            );
        }
    }
}

#[test]
fn no_ending_of_a_process_hangs_the_ptrace_sampler() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("ending");
    for ending in ENDINGS {
        for delay in delays() {
            let mut program = Command::new(scratch.path("ending"));
            let mut target = Started(
                program
                    .args([ending, &delay.to_string(), "-"])
                    .stdin(Stdio::piped())
                    .spawn()
                    .unwrap(),
            );
            let flags = format!("--wall -F 5000 --call-graph fp --pid {}", target.0.id());
            let recording = start_recording(&scratch, &flags)
                .wait_for_report("list -x", |samples| !samples.out.is_empty());
            // The delay starts only now, or the process could end before the recorder attached.
            drop(target.0.stdin.take());
            recording.close_input().ok();
            let status = target.end(ending);
            assert!(
                status.code() == Some(7) || status.signal() == Some(9),
                "{ending}: {status}"
            );
        }
    }
}

#[test]
fn an_exec_by_a_second_thread_is_not_taken_for_the_end() {
    let scratch = Scratch::new();
    let program = scratch.compile("ending");
    for sampler in samplers() {
        let flags = format!("{sampler} --call-graph fp -- {program} relay 1000");
        let mut run = Started(
            recorder(&scratch, &flags)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        assert_eq!(run.end(&flags).code(), Some(7), "{flags}");
    }
}

#[test]
fn a_killed_recorder_leaves_its_target_running_and_its_samples_in_sight() {
    let scratch = Scratch::new();
    scratch.compile("split");
    // However slow the recorder is, the target outlasts it.
    let rounds = r#"cd "$(dirname "$0")"
        until [ -e stop ]; do ./split 1000 >/dev/null; [ $? = 7 ] || exit; done; echo done"#;
    scratch.script("rounds", rounds);
    let flags = format!("--wall -F 5000 -- {}", scratch.word("rounds"));
    let mut run = recorder(&scratch, &flags)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("samples", || has_samples(&scratch));
    let left = scratch.names().remove(0);
    wait_until("a sample of the work", || {
        trace(&format!("top {}", scratch.word(&left)))
            .out
            .contains("spin")
    });
    run.kill().unwrap();
    scratch.write("stop", "");
    assert_eq!(run.wait_with_output().unwrap().stdout, b"done\n");

    assert!(left.starts_with("perf.data.unfinished-"), "{left}");
    trace(&format!("top {}", scratch.word(&left)))
        .ok()
        .shows("spin")
        .says("unfinished");
    trace(&format!("summary {}", scratch.word(&left))).shows("wall-clock");
    record(&scratch, "-- true").ok().says(&left);
}

#[test]
fn the_output_never_replaces_what_the_command_needs() {
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    scratch.script("script", "true");
    let input = scratch.write("input", "precious");
    let before = ["split", "script", "input"].map(|name| scratch.read(name));
    for line in [
        format!("-o {program} -- {program} 1"),
        format!("-o {program} -- sh -c true"),
        format!("-o {0} -- {0}", scratch.word("script")),
        format!("--gdb -o {input} -- cat {input}"),
    ] {
        trace(&format!("record {line}")).fails(2, "another file");
    }
    let on_path =
        crate::support::command(&format!("record -o {} -- script", scratch.word("script")))
            .env("PATH", scratch.path(""))
            .output();
    Run::from(on_path.unwrap()).fails(2, "another file");
    assert_eq!(
        before,
        ["split", "script", "input"].map(|name| scratch.read(name))
    );
}

#[test]
fn the_exit_status_survives_a_full_standard_error() {
    let scratch = Scratch::new();
    let flags = format!("-- {} 30", scratch.compile("split"));
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    assert_eq!(
        recorder(&scratch, &flags)
            .stderr(full)
            .output()
            .unwrap()
            .status
            .code(),
        Some(7)
    );
}

#[test]
fn the_exit_status_survives_a_parent_that_ignores_its_children() {
    let scratch = Scratch::new();
    let mut recorder = recorder(&scratch, "-- sh -c 'exit 7'");
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        recorder.pre_exec(|| {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            Ok(())
        });
    }
    Run::from(recorder.output().unwrap()).fails(7, "Events: ");
}

#[test]
fn a_command_that_outlives_ctrl_c_can_still_be_ended_through_the_recorder() {
    let scratch = Scratch::new();
    scratch.script("stubborn", r#"trap '' INT; : >"$0.ready"; exec sleep 90"#);
    let flags = format!("-- {}", scratch.word("stubborn"));
    let mut run = Started(
        recorder(&scratch, &flags)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("the command", || scratch.path("stubborn.ready").exists());
    run.signal("INT");
    wait_until("the recording", || scratch.path("perf.data").exists());
    run.signal("TERM");
    assert_eq!(run.end("the recorder").code(), Some(143));
}
