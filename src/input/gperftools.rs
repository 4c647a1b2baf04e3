//! gperftools' CPU profile: words of the recorded machine's size, and then the text of its memory map.

use nom::number::Endianness::{self, Big, Little};

use super::binary::unsigned;
use super::{Format, Reading, maps};
use crate::model::{Conventions, Event, Kind, Result, Unit};

pub const FORMAT: Format = Format {
    name: "gperftools CPU profile",
    recognise: |head| word_shape(head).is_some(),
    read,
    conventions: &Conventions::COSTS,
};

/// The size and byte order in which the header reads 0, 3, 0, the period in microseconds, 0.
fn word_shape(head: &[u8]) -> Option<(usize, Endianness)> {
    [(8, Little), (4, Little), (8, Big), (4, Big)].into_iter().find(|&(size, order)| {
        let words: Vec<_> = head.chunks_exact(size).take(5).map(|word| unsigned(word, order)).collect();
        matches!(words[..], [0, 3, 0, period, 0] if period > 0)
    })
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let bytes = source.rest()?;
    let (size, order) = word_shape(&bytes).unwrap_or((8, Little));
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
    let space = maps::address_space(catalog, &String::from_utf8_lossy(if is_whole { &bytes[end..] } else { &[] }));
    let kind = catalog.declare(Kind::sampled("cpu", Unit::NANOSECONDS));
    let period = word(3).unwrap_or(0).saturating_mul(1000);
    for (count, addresses) in records.into_iter().filter(|record| record.0 > 0) {
        let mut addresses: Vec<_> = addresses.filter_map(word).collect();
        // Some unwinders find the interrupted address again, below the signal handler.
        if addresses.len() > 1 && addresses[0] == addresses[1] {
            addresses.remove(1);
        }
        let stack = maps::stack(catalog, &space, &addresses, true)?;
        sink.event(catalog, &Event { count, period: period.saturating_mul(count), ..Event::new(kind, stack) })?;
    }
    Ok(())
}
