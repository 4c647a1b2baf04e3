//! A program under `--heap` behaves as it does alone, wherever it runs and whatever it allocates
//! with.

use std::os::unix::fs::PermissionsExt;

use super::super::machine::{has_perf_events, has_root, may_unshare, samplers};
use super::super::{assert_unchanged, folded, not_seen};
use super::{allocators, build, build_as, record};
use crate::support::{Scratch, available, has, trace};

fn confined(scratch: &Scratch) {
    build(
        scratch,
        "cc",
        "confined.c",
        &["-fno-builtin", "-fno-ipa-cp", "-ldl"],
    );
}

fn allocations(scratch: &Scratch, stack: &str) -> f64 {
    folded(scratch, "--weight allocations").through(stack)
}

/// The command makes 200,000 allocations in `churn`, and all of them are recorded.
#[track_caller]
fn assert_whole(scratch: &Scratch, caller: &str, flags: &str, command: &str) {
    let run = assert_unchanged(scratch, caller, &format!("--heap {flags}"), command)
        .ok()
        .shows("done");
    assert_eq!(
        allocations(scratch, "churn"),
        200_000.0,
        "{flags} {command}: {}",
        run.err
    );
    trace(&format!(
        "memory --fail-above 1GiB {}",
        scratch.word("perf.data")
    ))
    .ok();
}

#[test]
fn a_child_is_recorded_without_a_system_call_a_clock_or_a_descriptor() {
    let scratch = Scratch::new();
    confined(&scratch);
    for sampler in samplers() {
        for how in [
            "filter",
            "strict",
            "exec-without-socket",
            "descriptors",
            "raw-fork",
        ] {
            assert_whole(&scratch, "", sampler, &format!("./program {how}"));
            assert_eq!(
                allocations(&scratch, "main;churn") + allocations(&scratch, "work_in_child;churn"),
                200_000.0
            );
        }
    }
}

#[test]
fn children_that_are_stopped_or_killed_inside_a_call_hold_nobody_up() {
    let scratch = Scratch::new();
    confined(&scratch);
    assert_whole(&scratch, "", "", "./program killed-children");
}

#[test]
fn a_fork_gets_only_the_pages_of_the_ring_that_it_writes() {
    let scratch = Scratch::new();
    confined(&scratch);
    assert_unchanged(&scratch, "", "--heap", "./program forks").shows("child: 0");
    assert_eq!(allocations(&scratch, "churn"), 500.0);
}

#[test]
fn a_wrong_unwinding_table_cuts_the_stack_and_a_coroutines_is_whole() {
    let scratch = Scratch::new();
    confined(&scratch);
    assert_whole(&scratch, "", "", "./program bad-table");
    folded(&scratch, "--weight allocations").says("stop short");
    assert_unchanged(&scratch, "", "--heap", "./program coroutine").ok();
    assert_eq!(
        allocations(&scratch, "coroutine;several_pages_deep;churn"),
        1000.0
    );
}

#[test]
fn calls_from_and_after_a_handler_that_interrupts_the_allocator_are_recorded() {
    let scratch = Scratch::new();
    confined(&scratch);
    build_as(
        &scratch,
        "raising.so",
        "cc",
        "raising.c",
        &["-shared", "-fPIC", "-ldl"],
    );
    assert_whole(
        &scratch,
        "",
        "",
        "env LD_PRELOAD=./raising.so ./program handler",
    );
    let unstripped = folded(&scratch, "--weight requested --no-strip");
    assert_eq!(unstripped.through("allocating_handler"), 777.0);
    // Only the C library's debug symbols have this name.
    assert_eq!(
        folded(&scratch, "--weight requested").through("__restore_rt"),
        unstripped.through("__restore_rt")
    );
    assert_whole(
        &scratch,
        "",
        "",
        "env LD_PRELOAD=./raising.so ./program jump",
    );
}

#[test]
fn children_in_other_namespaces_are_recorded() {
    if !may_unshare() {
        return;
    }
    let scratch = Scratch::new();
    confined(&scratch);
    for sampler in samplers() {
        for namespace in [
            "--net --ipc",
            "--time --monotonic 1000 --fork",
            "--pid --fork --mount-proc",
            "--user",
        ] {
            assert_whole(
                &scratch,
                "",
                sampler,
                &format!("unshare {namespace} ./program descriptors"),
            );
        }
    }
    assert_whole(
        &scratch,
        "",
        "",
        "unshare --mount sh -c 'mount -t tmpfs none /dev/shm && exec ./program churn'",
    );
    // Each of these is gone before it can be asked which pid it has in its namespace.
    if has_perf_events() {
        assert_unchanged(
            &scratch,
            "",
            "--heap",
            "unshare --pid --fork ./program forks",
        );
        assert_eq!(
            (allocations(&scratch, "churn"), not_seen(&scratch)),
            (500.0, Vec::new())
        );
    }
    // The recorder's own clock may differ from the kernel's too.
    assert_whole(
        &scratch,
        "unshare --time --monotonic 1000 --fork",
        "",
        "./program descriptors",
    );
}

#[test]
fn a_faked_clock_changes_nothing() {
    if !has("faketime") {
        return;
    }
    let scratch = Scratch::new();
    confined(&scratch);
    assert_whole(
        &scratch,
        "",
        "",
        "faketime '2001-01-01 00:00:00' ./program churn",
    );
    assert_whole(
        &scratch,
        "faketime '+10 years'",
        "",
        "./program descriptors",
    );
}

#[test]
fn a_program_that_changes_user_is_recorded_and_gets_no_error_from_the_loader() {
    if !has_root() || !has("setpriv") {
        return;
    }
    let scratch = Scratch::new();
    confined(&scratch);
    std::fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let command = "setpriv --reuid 65534 --regid 65534 --clear-groups sh -c './program churn 2>&1'";
    assert_whole(
        &scratch,
        "umask 077; mkdir private; XDG_CACHE_HOME=$PWD/private",
        "",
        command,
    );
}

#[test]
fn a_start_script_may_put_its_allocator_before_ours_or_in_its_place() {
    let scratch = Scratch::new();
    confined(&scratch);
    for allocator in allocators().into_iter().skip(1) {
        for preloads in [format!("{allocator}:$LD_PRELOAD"), allocator] {
            assert_whole(
                &scratch,
                "",
                "",
                &format!("sh -c 'LD_PRELOAD={preloads} exec ./program churn'"),
            );
            assert_eq!(folded(&scratch, "--weight leaked").through("churn"), 0.0);
        }
    }
}

#[test]
fn a_deepbind_plugins_frees_and_leaks_are_recorded() {
    let scratch = Scratch::new();
    confined(&scratch);
    build_as(
        &scratch,
        "plugin.so",
        "cc",
        "deepbind.c",
        &["-shared", "-fPIC", "-fno-builtin"],
    );
    assert_unchanged(&scratch, "", "--heap", "./program deepbind ./plugin.so").ok();
    let leaks = folded(&scratch, "--weight leaked");
    assert_eq!(
        [
            allocations(&scratch, "host_block"),
            leaks.through("host_block"),
            leaks.through(";run")
        ],
        [20.0, 0.0, 5e5]
    );
}

#[test]
fn a_plugin_that_brings_its_own_allocator_is_a_gap() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    confined(&scratch);
    build_as(
        &scratch,
        "plugin.so",
        "cc",
        "deepbind.c",
        &["-shared", "-fPIC", "-fno-builtin"],
    );
    assert_unchanged(&scratch, "", "--heap", "./program dlmopen ./plugin.so")
        .ok()
        .says("an allocator of its own");
    assert_eq!(not_seen(&scratch), ["heaps_unseen"]);
}

#[test]
fn the_ring_leaves_room_to_lock_all_memory_under_the_usual_limit() {
    let scratch = Scratch::new();
    confined(&scratch);
    let mapped = record(
        &scratch,
        &format!("--heap -- {} size", scratch.word("program")),
    )
    .ok();
    assert!(
        mapped.out.lines().next().unwrap().parse::<u64>().unwrap() < 8 << 20,
        "{}",
        mapped.out
    );
}

#[test]
fn an_allocator_that_matches_new_with_delete_does_not_object() {
    let checking = "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal_debug.so.4";
    if !has("c++") || !available(std::fs::exists(checking).unwrap(), checking) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write(
        "pair.cc",
        "int *volatile held; int main() { held = new int[9]; delete[] held; }",
    );
    let command = format!("c++ pair.cc -o pair -Wl,--no-as-needed {checking};");
    assert_unchanged(&scratch, &command, "--heap", "./pair").ok();
    assert_eq!(
        folded(&scratch, "--weight requested --focus /^main$/").through(""),
        36.0
    );
}

#[test]
fn a_plugin_catches_its_own_bad_alloc() {
    if !has("c++") {
        return;
    }
    let scratch = Scratch::new();
    confined(&scratch);
    build_as(
        &scratch,
        "plugin.so",
        "c++",
        "throwing.cc",
        &["-shared", "-fPIC"],
    );
    assert_unchanged(&scratch, "", "--heap", "./program plugin ./plugin.so")
        .ok()
        .shows("caught");
}

#[test]
fn a_program_with_its_own_malloc_may_call_reallocarray() {
    let scratch = Scratch::new();
    build(
        &scratch,
        "cc",
        "own_malloc.c",
        &["-fno-builtin", "-fno-inline"],
    );
    assert_unchanged(&scratch, "", "--heap", "./program")
        .ok()
        .shows("7");
    assert_eq!(not_seen(&scratch), ["own_allocator"]);
    trace(&format!(
        "memory --leaks --fail-above 1MiB {}",
        scratch.word("perf.data")
    ))
    .fails(4, "an allocator of its own");
}

#[test]
fn a_sanitized_program_is_refused_as_the_command_and_runs_as_a_child() {
    let scratch = Scratch::new();
    for sanitizer in ["-fsanitize=address", "-fsanitize=leak"] {
        let program = build(&scratch, "cc", "confined.c", &[sanitizer, "-ldl"]);
        record(&scratch, &format!("--heap -- {program} churn")).fails(1, "sanitizer");
        assert_unchanged(
            &scratch,
            "",
            "--heap",
            "sh -c './program churn 2>&1; echo $?'",
        )
        .shows("done\n0")
        .says("sanitizer");
        assert_eq!(not_seen(&scratch), ["heaps_unseen"]);
    }
}

#[test]
fn a_child_that_cannot_load_the_library_hears_nothing_of_it_and_is_named_with_the_cause() {
    let scratch = Scratch::new();
    confined(&scratch);
    let assert_left_out = |command: &str, cause: &str| {
        assert_unchanged(
            &scratch,
            "",
            "--heap",
            &format!("sh -c '{command} 2>&1; echo $?'"),
        )
        .says(cause);
        trace(&format!(
            "memory --leaks --fail-above 1GiB {}",
            scratch.word("perf.data")
        ))
        .fails(4, cause);
    };
    assert_left_out("env -i ./program none", "started without LD_PRELOAD");
    assert_left_out("./program exec-without-madvise", "seccomp filter");
    if has("musl-gcc") {
        build_as(&scratch, "of-musl", "musl-gcc", "hoard.c", &[]);
        assert_left_out("./of-musl malloc", "uses musl");
    }
    if available(
        std::fs::exists("/lib32/libc.so.6").unwrap(),
        "a 32-bit C library",
    ) {
        // The C library prints its version when it is run.
        assert_left_out("/lib32/libc.so.6", "not a 64-bit x86 program");
        assert_left_out(
            "./program execle /lib32/libc.so.6",
            "not a 64-bit x86 program",
        );
    }
    if has_root() {
        scratch.script(
            "jail",
            "for file in $(ldd program | grep -v trace-heap | grep -o '/[^ ]*'); do cp --parents $file .; done; exec chroot . /program none",
        );
        assert_left_out("./jail", "out of reach");
    }
}
