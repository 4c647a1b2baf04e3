//! ftrace's text. The recording is of `tests/programs/pipe.c`, with the `stacktrace` option.

use crate::support::{fed, read_text, trace};

const PIPE: &str = "tests/data/text/ftrace.txt.gz";

#[test]
fn every_event_is_counted_with_its_stack_and_without_the_tracers_frames() {
    let text = read_text(PIPE);
    let run = trace(&format!("flame {PIPE}"));
    assert_eq!(
        run.through(""),
        text.matches("<stack trace>").count() as f64
    );
    // The tracer stays only where it was itself interrupted.
    assert_eq!(
        run.through("trace_"),
        run.through("arch_stack_walk;asm_sysvec")
    );
    assert_eq!(
        trace(&format!("flame -t sched_waking {PIPE}")).through("try_to_wake_up"),
        text.matches("sched_waking: ").count() as f64
    );
}

#[test]
fn it_gives_durations_waits_and_the_kernels_heap() {
    let sizes = read_text(PIPE);
    let sizes = sizes
        .split(' ')
        .filter_map(|field| field.strip_prefix("bytes_req=")?.parse::<f64>().ok());
    assert_eq!(
        trace(&format!("flame --weight requested {PIPE}")).through(""),
        sizes.sum::<f64>()
    );
    assert_eq!(
        trace(&format!("flame --weight leaked {PIPE}")).through(""),
        65.0
    );
    assert_eq!(
        trace(&format!("flame --weight duration -t read {PIPE}")).through(""),
        19_128e3
    );
    assert_eq!(
        trace(&format!("flame --weight wait --thread 1034 {PIPE}")).through("anon_pipe_read"),
        19_051e3
    );
    assert_eq!(
        trace(&format!("flame --where 'count == 0x340' {PIPE}")).through(""),
        2.0
    );
}

#[test]
fn a_stack_belongs_to_the_last_event_of_its_cpu() {
    let tracefs = "  my [app]-7  (    5) [000] d..2. 1.000001: a: x=1\n  b-8 (-------) [001] ..... 1.000002: b: y=2\n\
                   \x20 <...>-7  (    5) [000] d..2. 1.000003: <stack trace>\n => inner+0x1/0x9 [mod]\n => outer\n\
                   \x20 <...>-7  (    5) [000] d..2. 1.000004: <user stack trace>\n => /bin/app[+0x12]\n";
    assert_eq!(
        fed("flame -g thread-name", tracefs).ok().out,
        "b;[unknown] 1\nmy [app];[app];outer;inner 1\n"
    );
    let report = "cpus=2\n  a-7 [000] 1.000001: function:   inner <-- outer\n  a-7 [000] 1.000002: sched_switch:  a:7 [120] S ==> b:8 [120]\n\
                  \x20 a-7 [000] 1.000003: kernel_stack:  <stack trace >\n=> schedule (ffffffff8150864a)\n=> nap (ffffffff8150b76c)\n\
                  \x20 b-8 [000] 1.000009: sched_switch:  b:8 [120] R ==> a:7 [120]\n";
    assert_eq!(
        fed("flame --strict --weight wait", report).ok().out,
        "nap;schedule 7000\n"
    );
    assert_eq!(fed("flame -t function", report).ok().out, "outer;inner 1\n");
    assert_eq!(
        fed("flame", "  a-7 [000] .... 1.000001: inner <-outer\n")
            .ok()
            .out,
        "outer;inner 1\n"
    );
}

#[test]
fn older_kernels_print_hex_without_saying_so_and_lost_events_are_told_of() {
    let text = "# entries-in-buffer/entries-written: 1/4   #P:2\nCPU:0 [LOST 2 EVENTS]\n  a-7 [000] .... 1.000001: sys_read(fd: 3, count: 100)\n";
    assert_eq!(
        fed("flame --where 'count == 256'", text)
            .says("5 events were")
            .through(""),
        1.0
    );
}

#[test]
fn a_function_graph_gives_each_function_its_own_time() {
    let calls = [
        ("", "  read() {"),
        ("0.250 us", "    lock();"),
        ("", "    copy(n=3) {"),
        ("1.500 us", "      fault(); /* = 0x0 */"),
        ("+ 12.000 us", "    }"),
        ("! 100.125 us", "  } /* read */"),
    ];
    for start in [
        " 1)",
        "  7.000001 |   1)  cat-9  |",
        "cat-9 [001] 7.000001: funcgraph_entry:",
        " 1)  cat-9  |  d..1. |",
    ] {
        let text: String = calls
            .iter()
            .map(|(duration, call)| format!("{start} {duration:>13} |{call}\n"))
            .collect();
        let expected = "read 87875\nread;copy 10500\nread;copy;fault 1500\nread;lock 250\n";
        assert_eq!(fed("flame --strict", &text).ok().out, expected, "{start}");
        assert_eq!(
            fed("flame --slower-than 10us", &text).ok().out,
            "read 88125\nread;copy 12000\n"
        );
    }
}

#[test]
fn a_function_graph_follows_tasks_from_cpu_to_cpu() {
    let switch = |cpu, tasks| {
        format!(
            " ------------------------------------------\n {cpu})  {tasks}\n ------------------------------------------\n\n"
        )
    };
    let text = [
        " 0)   3.000 us    |    }\n 0)               |  nap() {\n",
        &switch(0, "a-1    =>    b-2"),
        " 0)   1.000 us    |  work();\n",
        &switch(1, "<idle>-0    =>    a-1"),
        " 1)   ==========> |\n 1)               |    /* a comment | here */\n 1) + 50.000 us   |  }\n",
    ];
    let run = fed("flame --strict -g thread-name", text.concat()).ok();
    assert_eq!(
        run.says("1 return had no beginning").out,
        "a;nap 50000\nb;work 1000\n"
    );
}

#[test]
fn a_second_stack_trace_does_not_lengthen_the_first() {
    let event = "  a-7 [000] d..2. 1.000001: a: x=1\n";
    let kernel = "  a-7 [000] d..2. 1.000002: <stack trace>\n => inner\n => outer\n";
    let user = "  a-7 [000] d..2. 1.000003: <user stack trace>\n => /bin/app[+0x12]\n";
    assert_eq!(
        fed("flame", [event, kernel, user, kernel, user].concat())
            .ok()
            .out,
        "[app];outer;inner 1\n"
    );
    let real = trace(&format!("flame {PIPE}")).stacks();
    assert!(
        real.keys()
            .all(|stack| stack.matches("entry_SYSCALL_64").count() <= 1)
    );
}

#[test]
fn the_context_of_a_wake_up_is_found_in_every_layout_of_flags() {
    let waker = |flags: &str| {
        let switch = |time, from: (&str, u32), to: (&str, u32)| {
            format!(
                "{}-{} [000] d...2.. {time}: sched_switch: prev_comm={0} prev_pid={1} prev_prio=120 prev_state=S ==> \
                 next_comm={} next_pid={} next_prio=120\n",
                from.0, from.1, to.0, to.1
            )
        };
        let text = [
            switch("1.000000", ("server", 7), ("batch", 8)),
            format!(
                "batch-8 [000] {flags} 1.000004: sched_waking: comm=server pid=7 prio=120 target_cpu=000\n"
            ),
            switch("1.000005", ("batch", 8), ("server", 7)),
        ];
        fed(
            "flame --strict --weight off-cpu --wakers --thread server",
            text.concat(),
        )
        .ok()
        .out
    };
    let [by_interrupt, by_soft_interrupt, by_thread] = ["d.h2.", "d.s2.", "d..2."].map(waker);
    assert!(
        by_interrupt.contains("woken by an interrupt") && by_interrupt.ends_with(" 5000\n"),
        "{by_interrupt}"
    );
    assert!(by_thread.contains("batch"), "{by_thread}");
    for flags in ["d.h2", "d..h2.", "d..h2..", "dNLH21.", "d.LZ1.1", "dlh2."] {
        assert_eq!(waker(flags), by_interrupt, "{flags}");
    }
    for flags in ["d..s2..", "d.Ls211"] {
        assert_eq!(waker(flags), by_soft_interrupt, "{flags}");
    }
    for flags in ["d..a", "d...2..", "d.L.211"] {
        assert_eq!(waker(flags), by_thread, "{flags}");
    }
}

/// A line of `trace-cmd report` on a file that has instances.
fn in_buffer(buffer: &str, task: &str, rest: &str) -> String {
    let prefix = if buffer.is_empty() {
        String::new()
    } else {
        format!("{buffer}:")
    };
    format!("{prefix:>6} {task:>16}-7     [000] d..2.  1.000001: {rest}\n")
}

#[test]
fn the_name_of_a_buffer_is_no_part_of_a_threads_name() {
    let text = [
        "a.dat: cpus=2\n       cpus=2\n",
        &in_buffer("", "sshd: alice", "a: x=1"),
        &in_buffer("a.dat", "sshd: alice", "a: x=1"),
        &in_buffer("io", "<...>", "a: x=1"),
        &in_buffer("io", "fifteen-letters", "a: x=1"),
    ];
    let run = fed("flame --strict -g thread-name", text.concat()).ok();
    assert_eq!(
        run.out,
        "fifteen-letters;[unknown] 1\nsshd: alice;[unknown] 3\n"
    );
    let graph = in_buffer("io", "cat", "funcgraph_entry:        0.250 us   |  read();");
    assert_eq!(
        fed(
            "flame --strict -g thread-name",
            format!("io: cpus=1\n{graph}")
        )
        .ok()
        .out,
        "cat;read 250\n"
    );
}

#[test]
fn a_stack_belongs_to_an_event_of_its_own_buffer() {
    let stack = |buffer, name| {
        in_buffer(buffer, "cat", "kernel_stack: <stack trace >") + "=> " + name + " (ffff0)\n"
    };
    let text = [
        "   io: CPU:0 [12 EVENTS DROPPED]\n",
        &in_buffer("", "cat", "block: x=1"),
        "       CPU:0 [3 EVENTS DROPPED]\n",
        &in_buffer("", "cat", "timer: x=1"),
        &stack("io", "submit"),
        &stack("", "tick"),
    ];
    assert_eq!(
        fed("flame -t block", text.concat())
            .says("15 events were")
            .out,
        "submit 1\n"
    );
    assert_eq!(fed("flame -t timer", text.concat()).out, "tick 1\n");
}
