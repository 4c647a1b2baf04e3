//! gperftools' CPU profile: words of the recorded machine's size, and then the text of its memory map.

use std::ops::Range;

use nom::number::Endianness::{self, Big, Little};

use super::binary::unsigned;
use super::{Format, Reading, maps};
use crate::model::{AddressSpace, Catalog, Conventions, Event, Kind, Map, ReadingNotice, Result, Unit, base_name};

pub const FORMAT: Format = Format {
    name: "gperftools CPU profile",
    recognise: |head| word_shape(head, 0).is_some(),
    read,
    conventions: &Conventions::COSTS,
};

/// The size and byte order in which the header reads 0, 3, `language`, the period in microseconds, 0.
fn word_shape(head: &[u8], language: u64) -> Option<(usize, Endianness)> {
    [(8, Little), (4, Little), (8, Big), (4, Big)].into_iter().find(|&(size, order)| {
        let words: Vec<_> = head.chunks_exact(size).take(5).map(|word| unsigned(word, order)).collect();
        matches!(words[..], [0, 3, third, period, 0] if third == language && period > 0)
    })
}

/// Whether this is the variant whose addresses are numbers of Java methods.
pub fn is_of_java(head: &[u8]) -> bool {
    word_shape(head, 1).is_some()
}

struct Sample {
    count: u64,
    /// Innermost first.
    addresses: Vec<u64>,
}

/// The profiler walks the stack inside its signal handler. With some unwinders, one or two frames of that follow the
/// interrupted address in every stack, and then that address may come again.
fn drop_signal_frames(samples: &mut [Sample], catalog: &mut Catalog, space: &AddressSpace) {
    const MOST_FRAMES: usize = 2;
    let is_nearly_all = |count: usize, samples: &[Sample]| count >= samples.len() - samples.len() / 32;
    for _ in 0..MOST_FRAMES {
        let mut seconds = Map::<u64, usize>::default();
        for &second in samples.iter().filter_map(|sample| sample.addresses.get(1)) {
            *seconds.entry(second).or_default() += 1;
        }
        let Some((address, _)) = seconds.into_iter().find(|&(_, count)| is_nearly_all(count, samples)) else { break };
        let repeats_first = |sample: &&Sample| {
            sample.addresses.iter().skip(2).take(MOST_FRAMES).any(|later| Some(later) == sample.addresses.first())
        };
        if !is_nearly_all(samples.iter().filter(repeats_first).count(), samples) {
            if !may_handle_signals(address, catalog, space) {
                break;
            }
            catalog.warn(ReadingNotice::SignalFrameAssumed { address });
        }
        for sample in samples.iter_mut().filter(|sample| sample.addresses.get(1) == Some(&address)) {
            sample.addresses.remove(1);
        }
    }
    for sample in
        samples.iter_mut().filter(|sample| matches!(sample.addresses[..], [first, second, ..] if first == second))
    {
        sample.addresses.remove(1);
    }
}

/// A program that spends all its time under one call has one second address too, but that is in its own code.
fn may_handle_signals(address: u64, catalog: &Catalog, space: &AddressSpace) -> bool {
    const HOMES: [&str; 7] = ["libc.", "libc-", "libpthread", "ld-musl", "libprofiler", "libtcmalloc", "[vdso]"];
    let is_home = |path: &str| HOMES.iter().any(|home| base_name(path).starts_with(home));
    space.find(address).is_none_or(|mapping| is_home(&catalog[mapping.module].path))
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let bytes = source.rest()?;
    let (size, order) = word_shape(&bytes, 0).unwrap_or((8, Little));
    let word = |index: usize| Some(unsigned(bytes.get(index.checked_mul(size)?..)?.get(..size)?, order));
    // Each record is a count, a depth and that many addresses. The last is 0, 1, 0.
    let record = |at: usize| {
        Some((
            word(at)?,
            at + 2..(at + 2).checked_add(word(at + 1)?.try_into().ok()?).filter(|&end| word(end - 1).is_some())?,
        ))
    };
    let records: Vec<_> =
        std::iter::successors(record(5), |(count, addresses)| record(addresses.end).filter(|_| *count > 0)).collect();
    let end = records.last().map_or(5, |record| record.1.end) * size;
    let is_whole = records.last().is_some_and(|record| record.0 == 0);
    if !is_whole {
        catalog
            .cut(format!("truncated or damaged at offset {end}, before the memory map that would name its addresses"));
    }
    let space = maps::address_space(
        catalog,
        &String::from_utf8_lossy(if is_whole { &bytes[end..] } else { &[] }),
        source.offset(),
    )?;
    let kind = catalog.declare(Kind::sampled("cpu", Unit::NANOSECONDS));
    let period = word(3).unwrap_or(0).saturating_mul(1000);
    let sample =
        |(count, addresses): (u64, Range<usize>)| Sample { count, addresses: addresses.filter_map(word).collect() };
    let mut samples: Vec<_> = records.into_iter().filter(|record| record.0 > 0).map(sample).collect();
    drop_signal_frames(&mut samples, catalog, &space);
    for Sample { count, addresses } in samples {
        let stack = maps::stack(catalog, &space, &addresses, true)?;
        sink.event(catalog, &Event { count, period: period.saturating_mul(count), ..Event::new(kind, stack) })?;
    }
    Ok(())
}
