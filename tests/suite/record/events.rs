//! Events other than the clock, and what `--off-cpu` adds.

use std::process::Command;

use super::live::{Started, wait_until};
use super::machine::{has_perf_events, has_tracepoints, may_attach, samplers};
use super::{folded, record, start_recording};
use crate::support::{Run, Scratch, trace};

fn list(scratch: &Scratch, flags: &str) -> Run {
    trace(&format!("list {flags} {}", scratch.word("perf.data"))).ok()
}

#[test]
fn several_events_are_recorded_by_perfs_names() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let program = scratch.compile("split");
    record(
        &scratch,
        &format!("-e task-clock:u,page-faults/period=2/ -- {program} 100"),
    )
    .fails(7, "Events: ");
    assert!(folded(&scratch, "--event task-clock").through("main;three;spin") > 0.0);
    let faults =
        |weight| folded(&scratch, &format!("--event page-faults --weight {weight}")).through("");
    assert!(faults("samples") > 10.0 && faults("period") == 2.0 * faults("samples"));
    if has_tracepoints() {
        record(
            &scratch,
            "-e syscalls:sys_*_write -- sh -c 'echo one; echo three'",
        )
        .ok();
        assert_eq!(
            list(&scratch, "")
                .shows("count=4")
                .shows("count=6")
                .out
                .lines()
                .count(),
            4
        );
    }
}

#[test]
fn events_that_cannot_be_had_are_refused_before_the_command_runs() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    for (flags, cause) in [
        ("-F 99 -e page-faults/period=5/", "a rate of its own"),
        ("-e cycels", "no event is called cycels"),
        ("-e cpu-clock:pp", "modifiers"),
        ("-e page-faults/period=0/", "period=N"),
        ("-e page-faults,page-faults/period=2/", "two rates"),
        ("-e page-faults --sampler ptrace", "needs perf events"),
        ("--wall --sampler perf", "--off-cpu"),
    ] {
        assert_eq!(
            record(&scratch, &format!("{flags} -- echo ran"))
                .fails(2, cause)
                .out,
            ""
        );
    }
    assert!(scratch.names().is_empty());
}

#[test]
fn off_cpu_records_each_waking_once_with_the_wakers_stack() {
    let scratch = Scratch::new();
    if !has_tracepoints() {
        return;
    }
    let program = scratch.compile("stuck");
    record(&scratch, &format!("--off-cpu -- {program} turns")).ok();
    // An interrupt that arrives inside sem_post may wake some other program, on the same stack.
    let wakings = folded(
        &scratch,
        "--event sched:sched_waking --weight samples --where comm==stuck --focus sem_post",
    );
    let given = wakings.through("main;give_turns;");
    assert!((1.0..=50.0).contains(&given), "{}", wakings.out);
    assert!(folded(&scratch, "--weight wait").through("take_turns") > 0.0);
    list(&scratch, "--event syscalls:sys_enter_futex").shows("uaddr=0x");
}

#[test]
fn command_lines_are_kept() {
    let scratch = Scratch::new();
    let has_words = |words: &[u8]| {
        scratch
            .read("perf.data")
            .windows(words.len())
            .any(|window| window == words)
    };
    for sampler in samplers() {
        // The shell works out the last word, so only the child's own command line has it.
        let words = b"head\0-c\x0042\0";
        start_recording(
            &scratch,
            &format!("{sampler} -- sh -c 'head -c $((6 * 7)); true'"),
        )
        .wait_for_bytes(words)
        .close_input()
        .ok();
        assert!(has_words(words), "{sampler}");
    }
    if has_tracepoints() {
        record(
            &scratch,
            "--off-cpu -- sh -c 'for n in $(seq 30); do /bin/true brief-$n; done'",
        )
        .ok();
        // The kernel's copy of a new stack stops at the first untouched page, whose place is
        // random, so some command lines are lost.
        let kept =
            (1..=30).filter(|number| has_words(format!("/bin/true\0brief-{number}\0").as_bytes()));
        assert!(kept.count() >= 10);
    }
}

#[test]
fn a_thread_that_never_wakes_has_its_stack_and_its_time() {
    if !has_perf_events() || !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("stuck");
    let mut target = Started(Command::new(scratch.path("stuck")).spawn().unwrap());
    let pid = target.0.id();
    wait_until("three sleeping threads", || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let states = threads
            .map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")).unwrap());
        states.filter(|state| state.contains(") S ")).count() == 3
    });
    let recording = start_recording(&scratch, &format!("--off-cpu --pid {pid}"))
        .wait_for_report("list -x --event sched:sched_switch", |list| {
            list.out.lines().count() >= 3
        });
    // This is the time to be measured. A busy machine can only lengthen it.
    std::thread::sleep(std::time::Duration::from_millis(300));
    recording.detach().ok();
    let waits = folded(&scratch, "--weight wait");
    for place in ["wait_for_lock", "main;", "epoll_wait"] {
        assert!(waits.through(place) > 200e6, "{place}: {}", waits.out);
    }
    assert!(
        target.0.try_wait().unwrap().is_none(),
        "epoll_wait was interrupted"
    );
}
