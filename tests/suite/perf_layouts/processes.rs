//! Events and mappings that are easily lost or mistaken.

use super::pipe::{Pipe, attr, padded, words};
use super::{KERNEL, THREAD, record};
use crate::support::{Scratch, fed};

#[test]
fn a_process_keeps_its_mappings_while_many_others_end() {
    let exit = |thread: u64, time| record(4, 0, &[thread, thread, time, thread, time], b"");
    let mut pipe = Pipe::new(&[])
        .map(1, 0x1000..0x2000, "/a")
        .with(exit(THREAD, 2));
    for pid in 100..1100 {
        pipe = pipe.with(exit(pid << 32 | pid, pid));
    }
    assert_eq!(
        fed("flame -x", pipe.samples(1, 2000, &[0x1010])).out,
        "[a] 1\n"
    );
}

#[test]
fn the_kernels_build_id_may_be_listed_under_its_image() {
    let scratch = Scratch::new();
    let entry = scratch.path(&format!(".build-id/ab/{}", "ab".repeat(19)));
    std::fs::create_dir_all(&entry).unwrap();
    std::fs::write(
        entry.join("kallsyms"),
        "ffffffff81000000 T _text\nffffffff81000100 T schedule\n",
    )
    .unwrap();
    let text = 0xffff_ffff_8100_0000;
    let listed = [
        &[0xff; 4][..],
        &[0xab; 20],
        &[0; 4],
        &padded("/usr/lib/debug/boot/vmlinux-6.1.0"),
    ]
    .concat();
    let path_and_stamp = [padded("[kernel.kallsyms]_text"), words(&[THREAD, 1])].concat();
    let pipe = Pipe::new(&[])
        .with(record(67, 1, &[], &listed))
        .with(record(
            1,
            1,
            &[u32::MAX.into(), text, 0x1000, text],
            &path_and_stamp,
        ))
        .with(super::sample(2, &[KERNEL, text + 0x110]));
    assert_eq!(
        fed(&format!("flame --symbols {}", scratch.word("")), pipe).out,
        "schedule 1\n"
    );
}

#[test]
fn off_cpu_time_is_a_wait() {
    let name = [
        &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 12, 0, 0, 0][..],
        b"offcpu-time\0",
    ]
    .concat();
    let wait = record(
        9,
        2,
        &[THREAD, 9_000_000, 5000, 2, super::USER, 0x1010],
        b"",
    );
    let pipe = Pipe::new(&[(attr::CONFIG, 10), (attr::SAMPLE_TYPE, 1 << 8)]).feature(12, &name);
    let pipe = pipe.map(1, 0x1000..0x2000, "/a").with(wait);
    for weight in ["wait", "off-cpu", "wall"] {
        assert_eq!(
            fed(&format!("flame -x --weight {weight}"), &pipe).out,
            "[a] 5000\n",
            "{weight}"
        );
    }
}

#[test]
fn every_type_of_core_counts() {
    for [big, little] in [
        ["cpu_core", "cpu_atom"],
        ["armv8_cortex_a76", "armv8_cortex_a55"],
        ["armv9_cortex_x4", "armv8_pmuv3_0"],
    ] {
        let sample = |core, function| {
            format!("app 7 1.0: 1000 {core}/cpu-clock/R:\n\t1010 {function} (/app)\n\n")
        };
        let text = sample(big, "fast") + &sample(little, "slow");
        for weight in ["period", "wall"] {
            assert_eq!(
                fed(&format!("flame --weight {weight}"), &text).out,
                "fast 1000\nslow 1000\n",
                "{big} {weight}"
            );
        }
    }
}

#[test]
fn another_boots_symbols_name_the_kernel_but_not_its_modules() {
    let scratch = Scratch::new();
    let symbols = "ffffffff81000000 T _text\nffffffff81000100 T schedule\nffffffffc0000000 t ext4_sync [ext4]\n";
    let kallsyms = scratch.write("kallsyms", symbols);
    let fold = |slide: u64| {
        let text = 0xffff_ffff_8100_0000 + slide;
        let path_and_stamp = [padded("[kernel.kallsyms]_text"), words(&[THREAD, 1])].concat();
        // `trace record` gives the kernel one mapping, which takes in the modules.
        let pipe = Pipe::new(&[])
            .with(record(
                1,
                1,
                &[u32::MAX.into(), text, !text, text],
                &path_and_stamp,
            ))
            .with(super::sample(
                2,
                &[KERNEL, 0xffff_ffff_c000_0010 + slide, text + 0x110],
            ));
        fed(&format!("flame --kallsyms {kallsyms}"), pipe).out
    };
    assert_eq!(
        [fold(0), fold(0x20_0000)],
        ["schedule;ext4_sync 1\n", "schedule;[kernel.kallsyms] 1\n"]
    );
}
