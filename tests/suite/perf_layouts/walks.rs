//! What walks by frame pointer miss, and how much of that is worth a warning.

use super::pipe::{Pipe, attr};
use super::{THREAD, USER, record};
use crate::support::fed;

/// Addresses in `samples/demo`: the first instruction of `validate`, one in its body, and three
/// return addresses.
const ENTRY: u64 = 0x40_10e2;
const BODY: u64 = 0x40_1110;
const CALLERS: [u64; 3] = [0x40_10c0, 0x40_11a0, 0x40_15a0];

fn demo(bits: &[(usize, u64)]) -> Pipe {
    Pipe::new(bits).map(1, 0x40_0000..0x40_2000, "/demo")
}

fn chain(leaf: u64) -> Vec<u64> {
    [&[leaf][..], &CALLERS].concat()
}

#[test]
fn on_aarch64_a_leafs_caller_comes_from_the_link_register() {
    let sample = |chain: &[u64], link| {
        record(
            9,
            2,
            &[
                &[THREAD, 2, chain.len() as u64 + 1, USER],
                chain,
                &[2, link],
            ]
            .concat(),
            b"",
        )
    };
    let pipe = Pipe::new(&[(attr::SAMPLE_TYPE, 1 << 12), (attr::REGISTERS, 1 << 30)])
        .map(1, 0x40_0000..0x40_1000, "/leaf")
        .map(1, 0x7f_8000_0000..0x7f_8000_1000, "/libc")
        // In `spin`, which makes no frame.
        .with(sample(&[0x40_0664, 0x40_06d4], 0x40_0688))
        // In `hot`, once it has signed its return address with all the bits above 39, and then
        // within its frame.
        .with(sample(&[0x40_0674], 0x002a_5580_0040_06d4))
        .with(sample(&[0x40_0690, 0x40_06d4], 0x40_0690));
    assert_eq!(
        fed("flame -e tests/data/perf/aarch64/leaf", pipe).out,
        "_start;hot 2\n_start;hot;spin 1\n"
    );
}

#[test]
fn the_summary_counts_leaves_that_hide_their_callers() {
    let samples = |pipe: Pipe| {
        pipe.samples(3, 2, &chain(ENTRY))
            .samples(5, 3, &chain(BODY))
    };
    fed("summary -e samples/demo", samples(demo(&[])))
        .shows("leaf's caller  3 (37.5%)")
        .shows("--call-graph dwarf");
    let unwound = samples(demo(&[(attr::COPY_AND_CLOCK, 8192)]));
    assert_eq!(
        fed("summary --format json -e samples/demo", unwound).json()["stacks"]["hidden_callers"],
        0
    );
}

#[test]
fn a_broken_walk_is_blamed_on_the_code_without_frame_pointers() {
    let mut cc = std::process::Command::new("cc");
    let scratch = crate::support::Scratch::new();
    let source = "__asm__(\".text; .balign 4096; .cfi_startproc; push %rbx; .cfi_adjust_cfa_offset 8; .fill 99,1,0x90; .cfi_endproc\");";
    scratch.write("bare.c", source);
    cc.args([
        "-shared",
        "-nostdlib",
        "-Wl,-z,separate-code",
        "-o",
        "libbare.so",
        "bare.c",
    ])
    .current_dir(scratch.path(""));
    let is_native = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    if !crate::support::available(is_native, "a C compiler for x86-64 Linux") {
        return;
    }
    assert!(cc.status().unwrap().success());
    let pipe = demo(&[])
        .map(1, 0x10_0000..0x10_4000, "/libbare.so")
        .samples(20, 2, &[BODY, 0x10_1020]);
    for command in ["summary", "flame"] {
        let run = fed(
            &format!(
                "{command} -e samples/demo -e {}",
                scratch.word("libbare.so")
            ),
            &pipe,
        );
        assert!(
            !run.says("at code in libbare.so that has no frame pointers")
                .err
                .contains("rebuild")
        );
    }
}

#[test]
fn a_rare_cut_stack_is_a_note_and_a_common_one_a_warning() {
    let whole = |bits| demo(bits).samples(200, 2, &chain(BODY));
    let deep = [BODY; 127];
    fed(
        "flame --strict -e samples/demo",
        whole(&[]).samples(1, 3, &deep),
    )
    .ok()
    .says("off 1 stack");
    fed(
        "flame --strict -e samples/demo",
        whole(&[]).samples(9, 3, &deep),
    )
    .fails(1, "off 9 stacks");
    // A recorder that unwinds has no such limit, and marks the stacks that it could not finish.
    let unwound = whole(&[(attr::COPY_AND_CLOCK, 8192)]).samples(9, 3, &deep);
    assert_eq!(fed("flame --strict -e samples/demo", &unwound).ok().err, "");
    fed(
        "flame --strict -e samples/demo",
        unwound.samples(9, 4, &[BODY, USER]),
    )
    .fails(1, "callers of 9 stacks");
}

#[test]
fn stitching_says_when_it_has_nothing_to_do() {
    fed("flame --stitch -x", demo(&[]).samples(1, 2, &chain(BODY)))
        .ok()
        .says("--stitch changes nothing");
}
