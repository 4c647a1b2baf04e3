//! Causes of waits, wakers, locks and the critical path, in stored and in made-up recordings.

use proptest::prelude::*;
use serde_json::Value;

use crate::support::{fed, seeded, trace};

pub fn legs(path: &Value) -> &[Value] {
    path["legs"].as_array().unwrap()
}

/// The time in the legs that `is_wanted`, once it is checked that all the legs make up the elapsed
/// time.
pub fn critical_time(path: &Value, is_wanted: impl Fn(&Value) -> bool) -> u64 {
    let length = |leg: &Value| leg["duration_ns"].as_u64().unwrap();
    assert!(
        legs(path)
            .windows(2)
            .all(|pair| pair[0]["end_ns"] == pair[1]["start_ns"]),
        "{path}"
    );
    assert_eq!(
        legs(path).iter().map(length).sum::<u64>(),
        path["elapsed_ns"].as_u64().unwrap()
    );
    legs(path)
        .iter()
        .filter(|leg| is_wanted(leg))
        .map(length)
        .sum()
}

/// `perf script` text in which thread N is called `tN` and has a CPU of its own. Times are
/// milliseconds.
#[derive(Default)]
struct Script(String);

impl Script {
    fn event(mut self, time: u32, thread: u32, event: &str, stack: &[&str]) -> Self {
        self.0 += &format!(
            "t{thread} 1/{thread} [{thread:03}] {}.{:03}000: {event}\n",
            10 + time / 1000,
            time % 1000
        );
        self.0.extend(
            stack
                .iter()
                .map(|function| match function.strip_prefix("kernel:") {
                    Some(function) => {
                        format!("\tffffffff81001000 {function} ([kernel.kallsyms])\n")
                    }
                    None => format!("\t1000 {function} (/app)\n"),
                }),
        );
        self.0 += "\n";
        self
    }

    fn block(self, time: u32, thread: u32, stack: &[&str]) -> Self {
        let from = format!("prev_comm=t{thread} prev_pid={thread} prev_prio=120 prev_state=S");
        self.event(
            time,
            thread,
            &format!("sched:sched_switch: {from} ==> next_comm=swapper next_pid=0 next_prio=120"),
            stack,
        )
    }

    fn wake(self, time: u32, thread: u32, woken: u32, stack: &[&str]) -> Self {
        self.event(
            time,
            thread,
            &format!("sched:sched_waking: comm=t{woken} pid={woken} prio=120 target_cpu=000"),
            stack,
        )
    }

    fn resume(mut self, time: u32, thread: u32) -> Self {
        let from = "prev_comm=swapper prev_pid=0 prev_prio=120 prev_state=R";
        let to = format!("next_comm=t{thread} next_pid={thread} next_prio=120");
        let stamp = format!("[{thread:03}] {}.{:03}000", 10 + time / 1000, time % 1000);
        self.0 += &format!(
            "swapper 0/0 {stamp}: sched:sched_switch: {from} ==> {to}\n\t1000 idle (/app)\n\n"
        );
        self
    }
}

/// Thread 1 waits 90 ms for thread 2, which has slept for 40 ms until a timer interrupted thread 3.
fn relay() -> String {
    let script = Script::default()
        .block(0, 1, &["pthread_cond_wait", "consume"])
        .block(10, 2, &["nanosleep", "produce"]);
    let script = script
        .wake(
            50,
            3,
            2,
            &[
                "kernel:hrtimer_wakeup",
                "kernel:asm_sysvec_apic_timer_interrupt",
                "bystander",
            ],
        )
        .resume(50, 2);
    script
        .wake(90, 2, 1, &["pthread_cond_signal", "produce"])
        .resume(90, 1)
        .block(100, 1, &["pause", "consume"])
        .0
}

#[test]
fn a_wait_goes_on_with_its_waker_but_never_with_a_thread_that_was_only_interrupted() {
    let run = fed("flame --weight wait --wakers", relay());
    assert_eq!(
        run.through("consume;pthread_cond_wait;[woken by t2];"),
        90e6,
        "{}",
        run.out
    );
    assert_eq!(
        run.through("produce;nanosleep;[woken by a timer]"),
        40e6,
        "{}",
        run.out
    );
    assert_eq!(run.through("bystander"), 0.0);
    fed("top --by cause", relay())
        .ok()
        .shows("condition in consume")
        .shows("sleep in produce");
    fed("flame --wakers --weight samples", relay()).fails(2, "--wakers");
}

#[test]
fn the_critical_path_follows_the_waker_and_stops_at_a_timer() {
    let path = fed("critical-path --thread t1 --format json", relay()).json();
    assert_eq!(
        critical_time(&path, |leg| leg["cause"] == "sleep"),
        40_000_000,
        "{path}"
    );
    assert_eq!(
        critical_time(&path, |leg| leg["cause"] == "condition"
            || leg["thread_name"] == "t3"),
        0
    );
}

/// The milliseconds of threads 1 to 3 on the path that ends on thread 1.
fn shares(script: Script) -> [u64; 3] {
    let path = fed(
        "critical-path --thread t1 --format json",
        script.block(1000, 1, &["pause"]).0,
    )
    .json();
    ["t1", "t2", "t3"]
        .map(|name| critical_time(&path, |leg| leg["thread_name"] == name) / 1_000_000)
}

const INTERRUPT: [&str; 2] = ["kernel:asm_common_interrupt", "bystander"];

#[test]
fn the_critical_path_leaves_an_idle_driver_for_the_thread_that_gave_it_work() {
    let start = |wait: &str| {
        Script::default()
            .block(0, 1, &["first"])
            .resume(0, 1)
            .block(0, 2, &[wait, "drive"])
    };
    let ask = |script: Script, time| script.block(time, 1, &["pthread_cond_wait", "ask"]);
    let interrupt = |script: Script, time| script.wake(time, 4, 2, &INTERRUPT).resume(time, 2);
    let answer = |script: Script| {
        script
            .wake(950, 2, 1, &["pthread_cond_signal", "drive"])
            .resume(950, 1)
    };
    assert_eq!(
        shares(answer(interrupt(ask(start("epoll_wait"), 900), 940))),
        [950, 50, 0]
    );
    // The device answers before the thread that asked has begun to wait.
    assert_eq!(
        shares(answer(ask(interrupt(start("epoll_wait"), 890), 900))),
        [940, 60, 0]
    );
    // A sleep takes as long whatever the waiter does, and so does work.
    assert_eq!(
        shares(answer(interrupt(ask(start("nanosleep"), 900), 940))),
        [50, 950, 0]
    );
    assert_eq!(
        shares(answer(ask(start("first").resume(0, 2), 900))),
        [50, 950, 0]
    );
}

#[test]
fn the_critical_path_returns_through_a_chain_of_idle_threads() {
    let script = Script::default().block(0, 1, &["first"]).resume(0, 1);
    let script = script
        .block(0, 2, &["epoll_wait"])
        .block(0, 3, &["pthread_cond_wait"]);
    let script = script
        .block(900, 1, &["pthread_cond_wait"])
        .wake(930, 4, 2, &INTERRUPT)
        .resume(930, 2);
    let script = script
        .wake(940, 2, 3, &["signal"])
        .resume(940, 3)
        .wake(950, 3, 1, &["signal"])
        .resume(950, 1);
    assert_eq!(shares(script), [950, 40, 10]);
}

#[test]
fn a_pair_that_never_occurs_has_no_critical_path() {
    let path = fed("critical-path --pair begin:end --format json", relay()).json();
    assert_eq!(critical_time(&path, |_| true), 0, "{path}");
}

#[test]
fn the_legs_of_any_schedule_add_up_and_wakers_change_no_total() {
    let step = (1..20u32, 1..5u32, 1..5u32, 0..3u8);
    let check = |steps: Vec<(u32, u32, u32, u8)>| {
        let mut script = Script::default().block(0, 1, &["first"]).resume(1, 1);
        let mut now = 1;
        for (pause, thread, other, action) in steps {
            now += pause;
            script = match action {
                0 => script.block(now, thread, &["wait"]),
                1 => script.wake(now, thread, other, &["signal"]),
                _ => script.resume(now, thread),
            };
        }
        prop_assert!(
            critical_time(
                &fed("critical-path --format json", &script.0).json(),
                |_| true
            ) > 0
        );
        let total =
            |flags: &str| fed(&format!("flame --weight wait {flags}"), &script.0).through("");
        prop_assert_eq!(total("--wakers"), total(""));
        Ok(())
    };
    seeded(24)
        .run(&prop::collection::vec(step, 1..30), check)
        .unwrap();
}

#[test]
fn osv_has_causes_locks_and_a_path_that_no_idle_thread_is_on() {
    let causes = trace("top --by cause --top 0 samples/sched.trace").ok();
    causes
        .shows("sleep in sleeper_loop()")
        .shows("condition in take_message()")
        .shows("mutex in deposit()");

    let locks = trace("locks --format json samples/sched.trace").json();
    let locks = locks["locks"].as_array().unwrap();
    assert!(
        locks[0]["releasers"][0].to_string().contains("deposit()"),
        "{}",
        locks[0]
    );
    let waited: f64 = locks
        .iter()
        .map(|lock| lock["wait_ns"].as_f64().unwrap())
        .sum();
    assert_eq!(
        waited,
        trace("flame --weight lock samples/sched.trace").through("")
    );

    let path = trace("critical-path --format json samples/sched.trace").json();
    assert_eq!(
        critical_time(&path, |leg| leg["thread_name"].to_string().contains("idle")),
        0
    );
    assert!(
        critical_time(&path, |leg| leg["thread_name"]
            .to_string()
            .contains("producer"))
            > 0,
        "{path}"
    );
    assert_eq!(
        trace("flame --weight wait --wakers samples/sched.trace").through("[woken by idle"),
        0.0
    );
}
