//! Thins a finished recording to the threads that ran most, for `--busiest`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Result, Seek, SeekFrom, Write};
use std::ops::Range;

use crate::input::formats::perf::record;

/// The `count` threads with the largest `awake_periods`, which are by thread id.
pub fn threads(awake_periods: &BTreeMap<u32, u64>, count: usize) -> BTreeSet<u32> {
    let mut threads: Vec<u32> = awake_periods.keys().copied().collect();
    threads.sort_by_key(|thread| Reverse(awake_periods[thread]));
    threads.into_iter().take(count).collect()
}

/// The thread of a sample or a switch.
fn thread_of(bytes: &[u8]) -> Option<u32> {
    let number = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    match number(0)? {
        // After the header, the identifier, the address and the process id.
        record::SAMPLE => number(28),
        record::SWITCH => number(12),
        _ => None,
    }
}

fn size_of_first(records: &[u8]) -> Option<usize> {
    Some(usize::from(u16::from_ne_bytes(*records.get(6..)?.first_chunk()?)).max(8))
}

/// Removes the samples and switches of other threads from `data`, moving the rest up in place.
/// Returns its new end.
pub fn keep(mut file: &File, data: Range<u64>, threads: &BTreeSet<u32>) -> Result<u64> {
    let mut from = data.start;
    let mut to = data.start;
    let mut block = Vec::new();
    let mut wanted = Vec::new();
    while from < data.end {
        block.resize((data.end - from).min(1 << 20) as usize, 0);
        file.seek(SeekFrom::Start(from))?;
        file.read_exact(&mut block)?;
        wanted.clear();
        let mut rest = &block[..];
        while let Some(bytes) = size_of_first(rest).and_then(|size| rest.split_off(..size)) {
            from += bytes.len() as u64;
            if thread_of(bytes).is_none_or(|thread| threads.contains(&thread)) {
                wanted.extend_from_slice(bytes);
            }
        }
        file.seek(SeekFrom::Start(to))?;
        file.write_all(&wanted)?;
        to += wanted.len() as u64;
    }
    file.set_len(to)?;
    Ok(to)
}
