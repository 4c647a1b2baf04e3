//! Records that the perf behind the real fixtures does not write, made by hand from
//! `linux/perf_event.h`.

mod generated_code;
mod pipe;
mod processes;
mod ranges;
mod walks;

use std::collections::BTreeMap;

use proptest::collection::vec;

use crate::support::{Stacks, fed, seeded, stacks};

const USER: u64 = -512i64 as u64;
const KERNEL: u64 = -128i64 as u64;
const USER_DEFERRED: u64 = -640i64 as u64;
/// A thread id, a time and a call chain.
const SAMPLE_TYPE: u64 = 2 | 4 | 32;
const THREAD: u64 = 7 << 32 | 7;

fn record(kind: u32, misc: u16, numbers: &[u64], text: &[u8]) -> Vec<u8> {
    let mut body: Vec<u8> = numbers
        .iter()
        .flat_map(|number| number.to_le_bytes())
        .chain(text.iter().copied())
        .collect();
    body.resize(body.len().next_multiple_of(8), 0);
    [
        &kind.to_le_bytes()[..],
        &misc.to_le_bytes(),
        &(body.len() as u16 + 8).to_le_bytes(),
        &body,
    ]
    .concat()
}

/// The start of a pipe with one event, and with `/a` mapped at 0x1000 and `/b` at 0x2000.
fn start(sample_type: u64, flags: u64, branch_type: u64) -> Vec<u8> {
    let attr = [
        128 << 32 | 1,
        0,
        1,
        sample_type,
        0,
        flags | 1 << 18,
        0,
        0,
        0,
        branch_type,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    let map = |start, path: &[u8; 8]| {
        record(
            1,
            2,
            &[
                THREAD,
                start,
                0x1000,
                0,
                u64::from_le_bytes(*path),
                THREAD,
                0,
            ],
            b"",
        )
    };
    [
        b"PERFILE2\x10\0\0\0\0\0\0\0".to_vec(),
        record(64, 0, &attr, b""),
        map(0x1000, b"/a\0\0\0\0\0\0"),
        map(0x2000, b"/b\0\0\0\0\0\0"),
    ]
    .concat()
}

fn sample(time: u64, chain: &[u64]) -> Vec<u8> {
    record(
        9,
        2,
        &[&[THREAD, time, chain.len() as u64], chain].concat(),
        b"",
    )
}

fn folded(parts: &[Vec<u8>]) -> String {
    fed("flame -x --weight samples", parts.concat()).ok().out
}

#[test]
fn deferred_user_chains_join_their_samples() {
    let waiting = |time| sample(time, &[KERNEL, 0xffff_0000_0000_0000, USER_DEFERRED, 99]);
    let user = record(22, 2, &[99, 2, 0x1010, 0x2010, THREAD, 30], b"");
    let parts = [
        start(SAMPLE_TYPE, 1 << 38, 0),
        waiting(10),
        waiting(20),
        user,
        sample(40, &[USER, 0x2010]),
    ];
    assert_eq!(folded(&parts), "[b] 1\n[b];[a];[unknown] 2\n");
}

#[test]
fn a_record_may_span_two_padded_compressed_records() {
    let packed = zstd::encode_all(
        &[sample(1, &[USER, 0x1010]), sample(2, &[USER, 0x2010])].concat()[..],
        1,
    )
    .unwrap();
    let (first, second) = packed.split_at(packed.len() / 2);
    let parts = [
        start(SAMPLE_TYPE, 0, 0),
        record(83, 0, &[first.len() as u64], first),
        record(83, 0, &[second.len() as u64], second),
    ];
    assert_eq!(folded(&parts), "[a] 1\n[b] 1\n");
}

#[test]
fn branch_records_give_the_callers() {
    let with_calls = record(
        9,
        2,
        &[THREAD, 1, 3, USER, 0x1010, 0xbad, 1, 0x2010, 0x1000, 0],
        b"",
    );
    assert_eq!(
        folded(&[start(SAMPLE_TYPE | 1 << 11, 0, 1 << 11), with_calls]),
        "[b];[a] 1\n"
    );
}

#[test]
fn a_mapping_counts_from_its_time_and_not_from_its_place_in_the_file() {
    let remap = record(
        1,
        2,
        &[
            THREAD,
            0x1000,
            0x1000,
            0,
            u64::from_le_bytes(*b"/c\0\0\0\0\0\0"),
            THREAD,
            15,
        ],
        b"",
    );
    let parts = [
        start(SAMPLE_TYPE, 0, 0),
        sample(20, &[USER, 0x1010]),
        remap,
        sample(10, &[USER, 0x1010]),
    ];
    assert_eq!(folded(&parts), "[a] 1\n[c] 1\n");
}

#[test]
fn unknown_records_and_processor_traces_are_skipped() {
    let processor_trace = [record(71, 0, &[24, 0, 0, 0, 0], b""), vec![0xff; 24]].concat();
    assert_eq!(
        folded(&[
            start(SAMPLE_TYPE, 0, 0),
            record(90, 0, &[1, 2], b""),
            processor_trace,
            sample(1, &[USER, 0x1010])
        ]),
        "[a] 1\n"
    );
}

#[test]
fn losses_and_samples_that_do_not_fit_are_reported() {
    let parts = [
        start(SAMPLE_TYPE, 0, 0),
        record(2, 0, &[0, 5, THREAD, 1], b""),
        record(9, 2, &[THREAD, 1, u64::MAX], b""),
        sample(2, &[USER, 0x1010]),
    ];
    fed("flame -x", parts.concat())
        .ok()
        .says("lost 5 events")
        .says("1 record did not fit");
}

#[test]
fn an_off_cpu_sample_may_be_in_the_payload() {
    let mut head = start(SAMPLE_TYPE | 1 << 10, 0, 0);
    // The event becomes BPF output, and gets a name by its position.
    head[32] = 10;
    let name = [
        &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 12, 0, 0, 0][..],
        b"offcpu-time\0",
    ]
    .concat();
    let payload: Vec<_> = [THREAD, 2000, 3, USER, 0x1010, 0x2010]
        .into_iter()
        .flat_map(u64::to_le_bytes)
        .collect();
    let wait = record(
        9,
        2,
        &[9 << 32 | 9, 1, 0],
        &[&48u32.to_le_bytes()[..], &payload].concat(),
    );
    let mappings = head.split_off(16 + 136);
    assert_eq!(
        fed(
            "flame -x",
            [head, record(80, 0, &[12], &name), mappings, wait].concat()
        )
        .ok()
        .out,
        "[b];[a] 2000\n"
    );
}

#[test]
fn each_sample_gets_the_mappings_of_its_own_process_and_time() {
    // A process, a chain of the 20 pages that are mapped, and perhaps a page that is mapped anew
    // just before.
    let step = (
        0..2u64,
        vec(0..20u64, 1..5),
        proptest::option::weighted(0.002, 0..20u64),
    );
    let outcome = seeded(2).run(&vec(step, 30_000), |steps| {
        let mut names = BTreeMap::new();
        let mut expected = Stacks::new();
        let mut file = start(SAMPLE_TYPE, 0, 0);
        let mut buffers = [Vec::new(), Vec::new()];
        for (time, (process, pages, remapped)) in (1..).zip(steps) {
            let thread = (8 + process) << 32 | (8 + process);
            for &page in &pages {
                if !names.contains_key(&(process, page)) || remapped == Some(page) {
                    names.insert((process, page), format!("m{time}"));
                    let path = u64::from_le_bytes(
                        format!("/m{time:\0<6}").into_bytes().try_into().unwrap(),
                    );
                    let map = [
                        thread,
                        (16 + page) << 12,
                        1 << 12,
                        0,
                        path,
                        thread,
                        time * 2,
                    ];
                    buffers[1 - time as usize % 2].extend(record(1, 2, &map, b""));
                }
            }
            let head = [thread, time * 2 + 1, pages.len() as u64 + 1, USER];
            let words: Vec<_> = head
                .into_iter()
                .chain(pages.iter().map(|page| (16 + page) << 12 | 8))
                .collect();
            buffers[time as usize % 2].extend(record(9, 2, &words, b""));
            let frames: Vec<_> = pages
                .iter()
                .rev()
                .map(|&page| format!("[{}]", names[&(process, page)]))
                .collect();
            *expected.entry(frames.join(";")).or_default() += 1.0;
            if time % 1000 == 0 {
                file.extend(std::mem::take(&mut buffers).concat());
                file.extend(record(68, 0, &[], b""));
            }
        }
        proptest::prop_assert!(stacks(&folded(&[file])) == expected);
        Ok(())
    });
    outcome.unwrap();
}
