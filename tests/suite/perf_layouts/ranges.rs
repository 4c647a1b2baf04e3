//! A file is read by ranges, and a pipe in order. Both must give the same reports.

use proptest::collection::vec;
use trace::{Inputs, Query, Retain, View, load};

use super::{KERNEL, SAMPLE_TYPE, THREAD, USER, folded, record, sample, start};
use crate::support::{Run, Scratch, command, fed, seeded, trace};

/// The size of the ranges in a file of up to 256 of them.
const RANGE_BYTES: usize = 1 << 20;
/// Where the records that follow its one attribute begin in a pipe.
const PIPE_DATA: usize = 16 + 8 + 128;
const WITH_CPU_AND_PERIOD: u64 = SAMPLE_TYPE | 1 << 7 | 1 << 8;

/// The file with the event and the records of `pipe`.
fn as_file(pipe: &[u8]) -> Vec<u8> {
    let (attr, data) = pipe[24..].split_at(128);
    let sizes = [104, 144, 104, 144, 248, data.len() as u64, 0, 0, 0, 0, 0, 0];
    let header = sizes.map(u64::to_le_bytes).concat();
    [b"PERFILE2", &header[..], attr, &[0; 16], data].concat()
}

/// Checks that `view` shows the same of `pipe` as of its file, on any number of threads.
fn assert_same(view: &str, pipe: &[u8], scratch: &Scratch) -> Run {
    let in_order = fed(view, pipe).ok();
    let path = scratch.path("ranges.data");
    std::fs::write(&path, as_file(pipe)).unwrap();
    for threads in ["1", "3"] {
        // On standard input it has the same name as the pipe, and is first copied to a file.
        let mut by_ranges = command(&format!("{view} -"));
        by_ranges.env("RAYON_NUM_THREADS", threads);
        by_ranges.stdin(std::fs::File::open(&path).unwrap());
        let by_ranges = Run::from(by_ranges.output().unwrap()).ok();
        assert!(by_ranges.out == in_order.out, "{view} on {threads}");
        assert_eq!(by_ranges.err, in_order.err, "{view} on {threads}");
    }
    in_order
}

fn name(text: String) -> u64 {
    u64::from_le_bytes(format!("{text:\0<8}").into_bytes().try_into().unwrap())
}

#[test]
fn threads_and_mappings_may_change_within_any_range() {
    // A thread of one of three processes, a chain of pages, and now and then a change just before.
    let change = proptest::option::weighted(0.001, (0..3, 0..6u64));
    let step = (0..6u64, vec(0..6u64, 0..24), change);
    let outcome = seeded(1).run(&vec(step, 32_000), |steps| {
        let mut pipe = start(WITH_CPU_AND_PERIOD, 0, 0)[..PIPE_DATA].to_vec();
        let mut buffers = [Vec::new(), Vec::new()];
        for (number, (tid, pages, change)) in (1..).zip(steps) {
            // Records of the two CPUs have equal times, and then the order of the file decides.
            let (time, cpu) = (1_000_000 + number / 2 * 1000, number % 2);
            let (pid, tid) = (10 + tid / 2 * 2, 10 + tid);
            let thread = tid << 32 | pid;
            let ids = [thread, time, 1 - cpu];
            let change = change.or((number < 30).then_some((0, number % 5)));
            buffers[1 - cpu as usize].extend(match change {
                Some((0, page)) => {
                    let path = name(format!("/m{number}"));
                    let map = [thread, (16 + page) << 12, 1 << 12, 0, path];
                    record(1, 2, &[&map[..], &ids].concat(), b"")
                }
                Some((1, _)) => {
                    let comm = [thread, name(format!("t{number}"))];
                    record(3, 0, &[&comm[..], &ids].concat(), b"")
                }
                // The ids are used again, by a child of another process or of an unknown one.
                Some((_, parent)) => {
                    let parent = 10 + parent * 2;
                    let fork = [parent << 32 | pid, parent << 32 | tid, time];
                    record(7, 0, &[&fork[..], &ids].concat(), b"")
                }
                None => Vec::new(),
            });
            let kernel = [KERNEL, 0xffff_0000_0000_0000 + number % 3];
            let addresses = pages
                .iter()
                .map(|page| (16 + page) << 12 | (1 + number % 64));
            let chain: Vec<_> = (kernel.into_iter().filter(|_| number % 7 == 0))
                .chain([USER])
                .chain(addresses)
                .collect();
            let head = [thread, time, cpu, 1 + number % 5, chain.len() as u64];
            buffers[cpu as usize].extend(record(9, 2, &[&head[..], &chain].concat(), b""));
            if number % 3000 == 2999 {
                pipe.extend(std::mem::take(&mut buffers).concat());
                pipe.extend(record(68, 0, &[], b""));
            }
        }
        assert!(pipe.len() > 4 * RANGE_BYTES);
        let scratch = Scratch::new();
        for view in [
            "flame --no-inline",
            "flame --group-by thread --since 30% --until +12ms",
            "top --no-inline --group-by cpu --thread 11 --weight samples --format json",
            "top --by address --pid 12 --cpu 1 --since -5ms --format json",
        ] {
            assert!(assert_same(view, &pipe, &scratch).out.len() > 1000);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn bytes_that_look_like_records_at_the_start_of_a_range_are_not_read_as_records() {
    let real = sample(1, &[USER, 0x1010]);
    // A record of an unknown type is filled with samples in `/b`, and lies across each range's start.
    let decoys = record(90, 0, &[], &sample(2, &[USER, 0x2010]).repeat(200));
    let mut pipe = start(SAMPLE_TYPE, 0, 0);
    let mut count = 0;
    for range in 1..5 {
        while pipe.len() - PIPE_DATA < range * RANGE_BYTES - 1000 {
            pipe.extend(&real);
            count += 1;
        }
        pipe.extend(&decoys);
    }
    let run = assert_same("flame -x --weight samples", &pipe, &Scratch::new());
    assert_eq!(run.out, format!("[a] {count}\n"));
}

#[test]
fn samples_that_do_not_fit_and_huge_periods_are_handled_as_in_order() {
    let mut pipe = start(SAMPLE_TYPE | 1 << 8, 0, 0);
    for (time, period) in [(1, 5), (2, 1 << 40), (3, 7)] {
        pipe.extend(record(9, 2, &[THREAD, time, period, 2, USER, 0x1010], b""));
    }
    pipe.extend(record(9, 2, &[THREAD, 3, 1, u64::MAX], b""));
    let run = assert_same("flame -x --weight period", &pipe, &Scratch::new());
    let run = run.says("1 record did not fit");
    assert_eq!(run.out, format!("[a] {}\n", (1u64 << 40) + 12));
}

#[test]
fn a_sample_that_does_not_fit_is_not_the_start_or_the_end_of_the_recording() {
    const SECOND: u64 = 1_000_000_000;
    for (time, slice) in [(5, "--until +1s"), (100 * SECOND, "--since -1s")] {
        let mut pipe = start(SAMPLE_TYPE, 0, 0);
        pipe.extend(record(9, 2, &[THREAD, time, u64::MAX], b""));
        pipe.extend(
            [10, 20]
                .map(|at| sample(at * SECOND, &[USER, 0x1010]))
                .concat(),
        );
        let view = format!("flame -x --weight samples {slice}");
        assert_eq!(assert_same(&view, &pipe, &Scratch::new()).out, "[a] 1\n");
    }
}

#[test]
fn an_address_next_to_a_context_marker_does_not_hide_that_marker() {
    let mut pipe = start(SAMPLE_TYPE | 1, 0, 0);
    pipe.extend(record(9, 2, &[KERNEL - 1, THREAD, 1, 0], b""));
    let chain = [USER, 0x1010, KERNEL, 0xffff_0000_0000_0000];
    pipe.extend(record(
        9,
        2,
        &[&[0x1010, THREAD, 2, 4], &chain[..]].concat(),
        b"",
    ));
    let run = assert_same("flame -x --weight samples", &pipe, &Scratch::new());
    let depths = run.out.lines().map(|line| line.split(';').count());
    assert_eq!(depths.max(), Some(2));
}

#[test]
fn mappings_that_perf_synthesized_at_the_end_hold_from_the_start() {
    let mut pipe = start(SAMPLE_TYPE, 0, 0);
    for round in 0..100 {
        pipe.extend((1..=1000).flat_map(|time| sample(1000 * round + time, &[USER, 1 << 20])));
        pipe.extend(record(68, 0, &[], b""));
    }
    let map = [
        THREAD,
        1 << 20,
        1 << 12,
        0,
        name("/c".to_owned()),
        THREAD,
        0,
    ];
    pipe.extend(record(1, 2, &map, b""));
    let scratch = Scratch::new();
    let path = scratch.write("tail.data", as_file(&pipe));
    // Stitching needs the samples in order.
    for flags in ["", "--stitch"] {
        let run = trace(&format!("flame -x --weight samples {flags} {path}")).ok();
        assert_eq!(run.out, "[c] 100000\n", "{flags}");
    }
}

#[test]
fn damage_in_a_later_range_keeps_the_samples_before_it() {
    let one = sample(1, &[USER, 0x1010]);
    let count = 3 * RANGE_BYTES / one.len();
    let parts = [
        start(SAMPLE_TYPE, 0, 0),
        one.repeat(count),
        vec![0; 8],
        one.repeat(count),
    ];
    let scratch = Scratch::new();
    let file = scratch.write("damaged.data", as_file(&parts.concat()));
    let run = trace(&format!("flame -x --weight samples {file}")).ok();
    assert_eq!(run.says("damaged at offset").out, folded(&parts));
    assert_eq!(folded(&parts), format!("[a] {count}\n"));
}

#[test]
fn a_process_that_keeps_mapping_code_is_read_rightly() {
    let mut pipe = start(SAMPLE_TYPE, 0, 0);
    for page in 16..3016 {
        let map = [THREAD, page << 12, 1 << 12, 0, name("/c".to_owned())];
        pipe.extend(sample(3 * page, &[USER, page << 12]));
        pipe.extend(record(
            1,
            2,
            &[&map[..], &[THREAD, 3 * page + 1]].concat(),
            b"",
        ));
        pipe.extend(sample(3 * page + 2, &[USER, page << 12]));
    }
    let run = assert_same("flame -x --weight samples", &pipe, &Scratch::new());
    assert_eq!(run.out, "[c] 3000\n[unknown] 3000\n");
}

#[test]
fn reducing_addresses_to_functions_changes_no_stack_and_no_warning() {
    for name in ["fp", "before", "dwarf", "buildid-mmap", "no-callchain"] {
        let inputs = Inputs::file(format!("tests/data/perf/{name}.data"))
            .executable("samples/demo")
            .symfs("tests/data/perf/symfs")
            .kallsyms("tests/data/perf/kallsyms");
        let view = View::new().inlined_frames(false);
        let whole = load(&inputs, Retain::everything()).unwrap().view(&view);
        let reduced = Query::new(inputs, view).run();
        let [whole, reduced] = [whole, reduced].map(|profile| {
            let profile = profile.unwrap();
            let mut folded = Vec::new();
            profile.write_folded(&mut folded).unwrap();
            (
                String::from_utf8(folded),
                format!("{:?}", profile.warnings()),
            )
        });
        assert_eq!(reduced, whole, "{name}");
    }
}
