//! Events other than the clock, and what `--off-cpu` adds.

use std::process::Command;

use super::{
    Started, folded, has_perf_events, has_tracepoints, lengthen, may_attach, record, wait_until,
};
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
    .fails(7, "Recorded");
    assert!(folded(&scratch, "--event task-clock").through("main;three;spin") > 0.0);
    let faults =
        |weight| folded(&scratch, &format!("--event page-faults --weight {weight}")).through("");
    assert!(faults("samples") > 10.0 && faults("period") == 2.0 * faults("samples"));
    if has_tracepoints(&scratch) {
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
    if !has_tracepoints(&scratch) {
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
    for flags in ["", "--sampler ptrace"] {
        lengthen(300, |time| {
            let seconds = f64::from(time) / 1000.0;
            record(
                &scratch,
                &format!("{flags} -- sh -c 'sleep {seconds} 0.0$((1 + 1)); true'"),
            )
            .ok();
            has_words(format!("sleep\0{seconds}\x000.02\0").as_bytes())
        });
    }
    if has_tracepoints(&scratch) {
        record(
            &scratch,
            "--off-cpu -- sh -c 'for n in $(seq 30); do /bin/true brief-$n; done'",
        )
        .ok();
        // The kernel's copy of a new stack stops at a page that has not been touched, which lies at random.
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
    // The time that it takes to find the sleepers' stacks is part of the duration.
    lengthen(300, |time| {
        record(
            &scratch,
            &format!("--off-cpu --duration {time}ms --pid {pid}"),
        )
        .ok();
        folded(&scratch, "--weight wait").through("") > 600e6
    });
    let waits = folded(&scratch, "--weight wait");
    for place in ["wait_for_lock", "main;", "epoll_wait"] {
        assert!(waits.through(place) > 100e6, "{place}: {}", waits.out);
    }
    assert!(
        target.0.try_wait().unwrap().is_none(),
        "epoll_wait was interrupted"
    );
}
