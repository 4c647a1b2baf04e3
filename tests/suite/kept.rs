//! Reading stored recordings of fixed size, whole and damaged.

use std::io::{Read, Write};
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::{fed, read, seeded, trace};

const HEAP: &str = "tests/data/record/kept-heap-1.data.gz";
const WAITS: &str = "tests/data/record/kept-waits-1.data.gz";

fn word(bytes: &[u8], at: usize) -> usize {
    u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

/// Where the data of a finished recording is.
fn data_of(file: &[u8]) -> Range<usize> {
    word(file, 40)..word(file, 40) + word(file, 48)
}

/// The same recording as a recorder that was killed leaves it.
fn unfinished(file: &[u8]) -> Vec<u8> {
    let mut bytes = file[..data_of(file).end].to_vec();
    let tables_end = word(file, 24) + word(file, 32) / word(file, 16) * (word(file, 16) + 8);
    bytes[40..48].copy_from_slice(&(tables_end as u64).to_le_bytes());
    bytes[48..56].fill(0);
    bytes
}

/// The recording, unfinished, after `change` has been made to its decompressed past.
fn with_past(file: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (start, mut end, mut stream) = (data_of(file).start, data_of(file).start, Vec::new());
    while file[end..].starts_with(&[65, 0, 0, 0, 251, 0]) {
        stream.extend(&file[end + 32..][..word(file, end + 16)]);
        end += word(file, end) >> 48;
    }
    let mut past = Vec::new();
    flate2::read::ZlibDecoder::new(&stream[..])
        .read_to_end(&mut past)
        .unwrap();
    change(&mut past);
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&past).unwrap();
    let (stream, mut records) = (encoder.finish().unwrap(), Vec::new());
    let mut left = stream.len();
    for part in stream.chunks(1 << 15) {
        left -= part.len();
        let size = 32 + part.len().next_multiple_of(8);
        let words = [65 | 251 << 32 | size << 48, 1, part.len(), left];
        records.extend(words.map(|one| (one as u64).to_le_bytes()).as_flattened());
        records.extend(part);
        records.resize(records.len().next_multiple_of(8), 0);
    }
    let mut bytes = unfinished(file);
    bytes.splice(start..end, records);
    bytes
}

#[test]
fn version_1_of_the_summed_past_is_read() {
    // The program has a table of 30,000 pointers to as many blocks, and then churns a million.
    let total = |weight: &str| {
        trace(&format!("flame -x --weight {weight} {HEAP}"))
            .says("[merged callees]")
            .through("")
    };
    assert_eq!(total("allocations"), 1_030_001.0);
    let size = |index: u64| 10 + index % 7;
    let held = |step: usize| (240_000 + (0..30_000).step_by(step).map(size).sum::<u64>()) as f64;
    assert_eq!(
        [total("live"), total("reachable"), total("leaked")],
        [held(3), held(3), 0.0]
    );
    assert!((held(1)..held(1) + 416.0).contains(&total("peak")));

    let locks = trace(&format!("locks -x --format json {WAITS}"))
        .says("are summed")
        .json();
    assert_eq!(locks["locks"][0]["waits"], 1);
    // One thread slept for 300 ms, another waited for it, and the third for the mutex.
    let slow = trace(&format!(
        "top --weight wait -x --slower-than 300ms --format json {WAITS}"
    ))
    .json();
    let others = slow["total"].as_f64().unwrap() - locks["locks"][0]["wait_ns"].as_f64().unwrap();
    assert!((600e6..650e6).contains(&others), "{others}");
}

#[test]
fn what_a_failing_machine_leaves_after_the_last_flush_is_passed_over() {
    let file = unfinished(&read(HEAP));
    for rest in [&[][..], &[0; 4096], &[9, 0, 0, 0, 2, 0, 64, 0, 1]] {
        let run = fed(
            "flame -x --weight allocations -",
            [&file[..], rest].concat(),
        );
        assert_eq!(
            run.says("everything before that is reported").through(""),
            1_030_001.0
        );
    }
}

#[test]
fn a_past_that_is_damaged_or_newer_is_refused() {
    let file = read(HEAP);
    let start = data_of(&file).start;
    assert_eq!(
        fed("flame -x --weight allocations -", with_past(&file, |_| {})).through(""),
        1_030_001.0
    );
    let changed = |at: usize| {
        let mut bytes = file.clone();
        bytes[at] += 1;
        fed("flame -x -", bytes)
    };
    changed(start + 8).fails(1, "its summed past is in version 2 of the format");
    changed(start + 1000).fails(1, "damaged within the sums of its older events");
    fed(
        "flame -x -",
        with_past(&file, |past| past.truncate(past.len() - 1)),
    )
    .fails(1, "damaged within the sums");
}

#[test]
fn no_number_in_the_past_causes_a_panic() {
    let commands = [
        (HEAP, "overview -x"),
        (HEAP, "memory -x --group-by lifetime --since 30%"),
        (WAITS, "overview -x"),
        (WAITS, "flame -x --weight wall --wakers --until 50%"),
    ];
    let patches = prop_oneof![
        vec(any::<u8>(), 1..3),
        Just([&[0xff; 9][..], &[1]].concat()),
        Just(vec![0])
    ];
    let outcome = seeded(60).run(
        &(select(commands.to_vec()), any::<Index>(), patches),
        |((path, command), place, patch)| {
            let bytes = with_past(&read(path), |past| {
                let at = place.index(past.len());
                past.splice(at..=at, patch);
            });
            let run = fed(&format!("{command} -"), bytes);
            prop_assert!(matches!(run.status, Some(0 | 1)), "{}", run.err);
            Ok(())
        },
    );
    outcome.unwrap();
}
