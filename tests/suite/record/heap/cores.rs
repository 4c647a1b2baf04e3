//! Core files as inputs, from gdb and from the kernel.

use std::process::Command;

use super::super::machine::may_attach;
use super::build;
use super::snapshot::{Running, held_by, running_program};
use crate::support::{Scratch, available, fed, gzip, has, trace};

/// Has gdb write the file `core`, and returns its path.
fn dump(scratch: &Scratch, running: &Running) -> String {
    let mut gcore = Command::new("gcore");
    gcore.arg("-o").arg(scratch.path("core"));
    let output = gcore.arg(running.pid.to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    std::fs::rename(
        scratch.path(&format!("core.{}", running.pid)),
        scratch.path("core"),
    )
    .unwrap();
    scratch.word("core")
}

fn can_dump() -> bool {
    may_attach() && has("gcore")
}

#[test]
fn a_core_from_gdb_gives_the_answers_of_a_snapshot() {
    if !can_dump() {
        return;
    }
    for (flags, scenes) in [
        (&[][..], "churn threads mapped lose"),
        (&["-static-pie"], "sbrk blocked churn lose"),
    ] {
        let scratch = running_program(flags);
        let running = Running::of(&scratch, scenes);
        let core = dump(&scratch, &running);
        running.assert_is_in(&core);
        running.snapshot(&scratch, "perf.data").ok();
        for weight in ["live", "leaked"] {
            let [of_core, of_process] = [&core, &scratch.word("perf.data")]
                .map(|file| trace(&format!("flame --weight {weight} {file}")).stacks());
            assert_eq!(of_core, of_process, "{weight}");
        }
        trace(&core)
            .ok()
            .shows("core file")
            .shows("which pages were resident");
    }
}

#[test]
fn a_core_from_the_kernel_gives_them_too() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
    let limit = Command::new("sh")
        .args(["-c", "ulimit -H -c"])
        .output()
        .unwrap();
    let is_written = pattern.starts_with("core") && limit.stdout == b"unlimited\n";
    if !available(
        is_written,
        "a kernel that writes cores into the current folder",
    ) {
        return;
    }
    let scratch = running_program(&[]);
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        "ulimit -c unlimited; exec ./program churn threads mapped lose",
    ]);
    let mut running = Running::start(shell.current_dir(scratch.path("")));
    running.send("abort");
    running.child.wait().unwrap();
    let name = scratch
        .names()
        .into_iter()
        .find(|it| it.starts_with("core"));
    running.assert_is_in(&scratch.word(&name.unwrap()));
}

#[test]
fn types_are_read_from_the_binary_and_a_pack_takes_that_along() {
    if !can_dump() || !has("c++") {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch, "c++", "types.cc", &[]);
    let core = dump(&scratch, &Running::of(&scratch, ""));
    let pack = scratch.word("core.pack");
    trace(&format!("pack {core} -o {pack}"))
        .ok()
        .says("secrets");
    std::fs::remove_file(scratch.path("program")).unwrap();
    trace(&format!("flame {pack}")).shows("stock;9608-byte block;shop::Box<shop::Book> 24000\n");
}

#[test]
fn a_binary_that_is_rebuilt_or_missing_loses_its_names_but_not_its_roots() {
    if !can_dump() {
        return;
    }
    let scratch = running_program(&["-Wl,--build-id=0x0123456789abcdef"]);
    let running = Running::of(&scratch, "churn");
    let (core, kept) = (dump(&scratch, &running), running.kept);
    drop(running);
    std::fs::rename(scratch.path("program"), scratch.path("moved")).unwrap();
    trace(&format!("memory --leaks --fail-above 0 {core}"))
        .ok()
        .says("was not found");
    assert_eq!(
        held_by("kept", &format!("-e {} {core}", scratch.word("moved"))),
        kept
    );
    build(&scratch, "cc", "running.c", &["-Wl,--build-id"]);
    trace(&format!("top {core}")).ok().says("is another build");
    assert!(held_by("[globals of program]", &core) > kept);
}

#[test]
fn a_core_may_be_compressed_or_piped_and_one_that_is_damaged_is_refused_with_the_cause() {
    if !can_dump() {
        return;
    }
    let scratch = running_program(&[]);
    dump(&scratch, &Running::of(&scratch, ""));
    let core = scratch.read("core");
    for bytes in [core.clone(), gzip(&core)] {
        fed("flame -", bytes)
            .ok()
            .shows("sessions;1000-byte block 1000000\n");
    }
    fed("flame -", &core[..core.len() / 2]).fails(1, "the core is cut short");
    fed("flame -", &core[..100]).fails(1, "headers are cut short");
    let changed = |at: usize, byte: u8| [&core[..at], &[byte], &core[at + 1..]].concat();
    fed("flame -", changed(18, 183)).fails(1, "AArch64");
    fed("flame -", changed(4, 1)).fails(1, "32-bit");
    // The headers come first, and gdb puts the notes last.
    let ends = (16..1400)
        .step_by(13)
        .chain((core.len() - 12_000..core.len()).step_by(199));
    for at in ends {
        let run = fed("overview -", changed(at, !core[at]));
        assert!(matches!(run.status, Some(0 | 1)), "byte {at}: {}", run.err);
    }
}
