//! async-profiler's events of native code. The recording is of `Native.java`, and the figures are
//! from `jfrconv`.

use crate::support::{fed, stacks, trace};

const NATIVE: &str = "tests/data/java/native.jfr.gz";

#[test]
fn a_native_lock_is_a_lock_and_a_wait() {
    for weight in ["lock", "wait"] {
        let expected = stacks("clone3;start_thread;contend 197683671");
        assert_eq!(
            trace(&format!("flame --weight {weight} {NATIVE}")).stacks(),
            expected,
            "{weight}"
        );
    }
    trace(&format!("locks {NATIVE}"))
        .shows("197.68 ms")
        .shows("100% waited in contend");
}

#[test]
fn the_profilers_hooks_are_stripped_under_every_weight() {
    const KEEP: &str = "Native.main;Native.work;Java_Native_work;keep";
    for (flags, expected) in [
        ("-t Malloc", 3e6),
        ("-t Malloc --weight samples", 2.0),
        ("--weight leaked", 3e6),
    ] {
        let run = trace(&format!("flame {flags} {NATIVE}"));
        assert_eq!(run.through("_hook"), 0.0, "{flags}");
        assert_eq!(run.stacks()[KEEP], expected, "{flags}");
    }
    assert_eq!(
        trace(&format!("flame -t Malloc --no-strip {NATIVE}")).through("keep;calloc_hook"),
        2e6
    );
    // In any other format, a function of this name is the program's own.
    assert_eq!(
        fed("flame", "main;malloc_hook 1\n").ok().out,
        "main;malloc_hook 1\n"
    );
}
