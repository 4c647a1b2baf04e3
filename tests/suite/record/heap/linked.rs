//! `--heap` on static programs, and on allocators that are linked into the executable.

use std::path::Path;
use std::process::Command;

use super::super::machine::samplers;
use super::super::{assert_unchanged, folded, not_seen, without_root};
use super::{allocators, build, memory, record, record_with};
use crate::support::{Run, Scratch, available, has, trace};

/// The flags that link in each allocator whose archive is installed.
pub fn archives() -> Vec<Vec<&'static str>> {
    let flags = ["-l:libjemalloc_pic.a", "-l:libtcmalloc_minimal.a"].into_iter();
    let installed = flags.filter(|flag| {
        let path = Path::new("/usr/lib/x86_64-linux-gnu").join(&flag[3..]);
        available(path.exists(), &path.display().to_string())
    });
    installed
        .map(|flag| vec![flag, "-lstdc++", "-lm", "-no-pie"])
        .collect()
}

/// The allocations, the bytes asked for and the bytes that were not freed, under `function`.
fn figures(scratch: &Scratch, function: &str) -> [u64; 3] {
    let totals = &memory(scratch, &format!("--focus /^{function}$/"))["totals"];
    ["allocations", "requested_bytes", "leaked_bytes"].map(|name| totals[name].as_u64().unwrap())
}

#[track_caller]
fn assert_exact(scratch: &Scratch, context: &str) {
    assert_eq!(figures(scratch, "in_c"), [4000, 2_168_000, 0], "{context}");
    assert_eq!(figures(scratch, "in_cpp"), [3000, 364_000, 0], "{context}");
    let [allocations, _, leaked] = figures(scratch, "lose");
    assert_eq!(allocations, 100, "{context}");
    // An allocator's own lists may still point to a few.
    assert!((95_000..=100_000).contains(&leaked), "{context}: {leaked}");
    assert_eq!(not_seen(scratch), [""; 0], "{context}");
}

#[test]
fn counts_are_exact_and_exceptions_pass_however_the_allocator_is_linked() {
    let scratch = Scratch::new();
    let statics = [vec!["-static"], vec!["-static-pie"]];
    for flags in statics.into_iter().chain(archives()) {
        build(&scratch, "c++", "linked.cc", &flags);
        for sampler in samplers() {
            assert_unchanged(&scratch, "", &format!("--heap {sampler}"), "./program")
                .fails(3, "")
                .shows("bad_alloc");
            assert_exact(&scratch, &format!("{flags:?} {sampler}"));
        }
        if flags[0].contains("jemalloc") {
            assert_eq!(
                figures(&scratch, "in_its_own_interface"),
                [3000, 300_000, 0]
            );
        }
    }
}

#[test]
fn the_own_interface_of_a_shared_allocator_is_recorded() {
    let scratch = Scratch::new();
    let program = build(&scratch, "c++", "linked.cc", &[]);
    let has_interface = |path: &String| path.contains("jemalloc") || path.contains("mimalloc");
    for allocator in allocators().into_iter().filter(has_interface) {
        record_with(&scratch, &format!("--heap -- {program}"), &allocator).fails(3, "");
        let found = figures(&scratch, "in_its_own_interface");
        assert_eq!(found, [3000, 300_000, 0], "{allocator}");
    }
}

#[test]
fn a_linked_in_allocator_is_hooked_in_a_child_and_without_root() {
    let scratch = Scratch::new();
    for flags in archives().into_iter().take(1) {
        let program = build(&scratch, "c++", "linked.cc", &flags);
        let mut recorder = without_root(&scratch, &format!("--heap -- sh -c '$0; :' {program}"));
        Run::from(recorder.output().unwrap()).ok();
        assert_exact(&scratch, "as a child");
    }
}

#[test]
fn a_static_musl_program_has_whole_stacks_and_a_scan() {
    if !has("musl-gcc") {
        return;
    }
    let scratch = Scratch::new();
    let program = build(
        &scratch,
        "musl-gcc",
        "blocks.c",
        &["-fno-ipa-cp", "-static"],
    );
    let run = record(&scratch, &format!("--heap -- {program} threads")).fails(7, "Leaked");
    assert!(!run.err.contains("stop short"), "{}", run.err);
    let [allocations, _, leaked] = figures(&scratch, "work");
    assert_eq!(allocations, 4 * 50_011);
    assert!((36_000..=40_000).contains(&leaked), "{leaked}");
    assert_eq!(not_seen(&scratch), [""; 0]);
}

#[test]
fn a_stripped_program_is_told_what_it_lacks_and_a_debug_file_will_do() {
    let scratch = Scratch::new();
    let needed = "its symbol table is needed";
    let program = build(&scratch, "c++", "linked.cc", &["-static", "-s"]);
    let refused = record(&scratch, &format!("--heap -- {program}")).fails(1, needed);
    assert!(!refused.out.contains("bad_alloc"));
    for flags in archives().into_iter().take(1) {
        build(
            &scratch,
            "c++",
            "linked.cc",
            &[&flags[..], &["-g"]].concat(),
        );
        let objcopy = |flags: &[&str]| {
            let mut command = Command::new("objcopy");
            assert!(
                command
                    .args(flags)
                    .current_dir(scratch.path(""))
                    .status()
                    .unwrap()
                    .success()
            );
        };
        objcopy(&["--only-keep-debug", "program", "symbols"]);
        objcopy(&["--strip-all", "program"]);
        record(&scratch, &format!("--heap -- {program}")).fails(3, needed);
        let file = scratch.word("perf.data");
        trace(&format!("memory --leaks --fail-above 1GiB {file}")).fails(4, "jemalloc");
        objcopy(&["--add-gnu-debuglink=symbols", "program"]);
        record(&scratch, &format!("--heap -- {program}")).fails(3, "");
        assert_eq!(
            folded(&scratch, "--weight allocations").through("in_cpp"),
            3000.0
        );
    }
}
