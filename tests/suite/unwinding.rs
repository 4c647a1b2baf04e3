//! Stack copies from a program that samples itself, so that the right stack is known and no
//! recorder is needed.
#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

use std::process::Command;

use crate::support::{Run, Scratch, fed, root};

/// The program, optimised and without frame pointers.
struct Program(Scratch);

impl Program {
    fn new() -> Self {
        let scratch = Scratch::new();
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-fomit-frame-pointer", "-o"])
            .arg(scratch.path("snapshots"));
        assert!(
            cc.arg(root().join("tests/programs/snapshots.c"))
                .status()
                .unwrap()
                .success()
        );
        Self(scratch)
    }

    fn recording(&self, scene: &str, bytes: u32) -> Vec<u8> {
        let output = Command::new(self.0.path("snapshots"))
            .args([scene, &bytes.to_string()])
            .output()
            .unwrap();
        assert!(output.status.success());
        output.stdout
    }

    fn fold(&self, flags: &str, scene: &str, bytes: u32) -> Run {
        fed(
            &format!("flame --no-inline {flags}"),
            self.recording(scene, bytes),
        )
        .ok()
    }

    /// The program's own frames in the one sample of `scene`. The C library's vary, and may have no
    /// names.
    fn own_frames(&self, scene: &str) -> String {
        let source = std::fs::read_to_string(root().join("tests/programs/snapshots.c")).unwrap();
        let run = self.fold("", scene, 32768);
        assert!(!run.err.contains("outermost callers"), "{}", run.err);
        let frames = run.out.strip_suffix(" 1\n").unwrap().split(';');
        let is_own = |name: &&str| {
            let is_defined = ["void", "int"]
                .iter()
                .any(|kind| source.contains(&format!("{kind} {name}(")));
            is_defined
                || *name == "_start"
                || (name.starts_with('[') && !name.starts_with("[libc") && *name != "[vdso]")
        };
        frames.filter(is_own).collect::<Vec<_>>().join(";")
    }
}

#[test]
fn every_kind_of_frame_leads_to_the_start_of_the_thread() {
    let program = Program::new();
    for (scene, expected) in [
        ("sort", "_start;main;sorts;compare;sample"),
        ("signal", "_start;main;is_interrupted;handler;sample"),
        (
            "bare-signal",
            "_start;main;is_interrupted;bare_restorer;handler;sample",
        ),
        ("realign", "_start;main;realigns;uses;sample"),
        ("register", "_start;main;frames_by_rbx;sorts;compare;sample"),
        ("generated", "_start;main;[perf-7.map];sample"),
    ] {
        assert_eq!(program.own_frames(scene), expected, "{scene}");
    }
}

#[test]
fn a_shorter_copy_gives_the_inner_frames_and_invents_none() {
    let program = Program::new();
    for scene in ["signal", "realign", "register"] {
        let whole = program.fold("", scene, 32768).out;
        for bytes in [8, 64, 200, 400, 1200] {
            let part = program.fold("", scene, bytes);
            assert!(
                whole.ends_with(&part.out),
                "{scene} in {bytes} bytes: {}",
                part.out
            );
            assert_eq!(
                part.out != whole,
                part.err.contains("end of the copy"),
                "{scene} in {bytes} bytes"
            );
        }
    }
}

#[test]
fn stitching_gives_deep_stacks_exactly_their_callers() {
    let program = Program::new();
    let cut = program
        .fold("", "deep", 4096)
        .says("--stitch may complete them");
    assert!(cut.through("main;left") < 10.0 && cut.through("") == 40.0);
    let stitched = program.fold("--stitch", "deep", 4096);
    assert_eq!(stitched.out, program.fold("", "deep", 32768).out);
}

#[test]
fn frames_that_were_reached_by_two_ways_prove_no_join() {
    let run = Program::new()
        .fold("--stitch", "two-ways", 4096)
        .says("the outermost callers of 1 stack are missing");
    assert_eq!(
        [run.through("left"), run.through("right"), run.through("")],
        [2.0, 1.0, 4.0]
    );
}

#[test]
fn a_missing_binary_ends_the_walk_and_is_reported() {
    let program = Program::new();
    let recording = program.recording("sort", 8192);
    drop(program);
    assert_eq!(
        fed("flame", recording)
            .says("binaries needed to unwind them")
            .out,
        "[snapshots] 1\n"
    );
}
