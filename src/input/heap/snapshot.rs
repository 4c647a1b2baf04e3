//! Heap profiles from jemalloc, gperftools and Go: for each stack, the blocks and bytes in use and ever allocated.

use crate::input::text::{BadLines, decimal, hex};
use crate::input::{Format, Reading, maps};
use crate::model::{Conventions, Event, HeapTotals, Kind, Map, Meaning, ReadingNotice, Result, Unit};

pub const JEMALLOC: Format = Format {
    name: "jemalloc heap profile",
    recognise: |head| head.trim_ascii_start().starts_with(b"heap_v2/"),
    read,
    conventions: &Conventions::HEAP,
};

pub const GPERFTOOLS: Format = Format {
    name: "gperftools heap profile",
    recognise: |head| head.trim_ascii_start().starts_with(b"heap profile:"),
    read,
    conventions: &Conventions::HEAP,
};

/// `BLOCKS: BYTES [BLOCKS: BYTES]`, in use and then in all. One allocation in every `interval` bytes was sampled.
fn totals(text: &str, interval: u64) -> Option<HeapTotals> {
    let mut numbers =
        text.split([' ', ':', '[', ']']).filter(|word| !word.is_empty()).map(|word| decimal(word.as_bytes()));
    let mut pair = || {
        let blocks = numbers.next()??;
        let bytes = numbers.next()??;
        // The chance that a block of the mean size was sampled, where samples are a Poisson process over bytes.
        let chance = if interval > 1 && blocks > 0 && bytes > 0 {
            -(-(bytes as f64) / blocks as f64 / interval as f64).exp_m1()
        } else {
            return Some((blocks, bytes));
        };
        Some(((blocks as f64 / chance).round() as u64, (bytes as f64 / chance).round() as u64))
    };
    let (live_blocks, live_bytes) = pair()?;
    let (allocations, bytes) = pair()?;
    Some(HeapTotals { allocations, bytes, live_blocks, live_bytes })
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let mut interval = None;
    let mut bad_lines = BadLines::default();
    let mut maps_text = None::<String>;
    let mut rows = Vec::new();
    let mut open = None;
    let mut last_line = 0;
    // By the number of rows so far, the frames of the latest.
    let mut is_go = false;
    let mut named = Map::<usize, Vec<_>>::default();
    while let Some(line) = source.next_line()? {
        let text = String::from_utf8_lossy(line.text.trim_ascii());
        let addresses =
            |list: &str| list.split_ascii_whitespace().map(|word| hex(word.as_bytes())).collect::<Option<Vec<_>>>();
        last_line = line.number;
        let understood = match (&mut maps_text, interval, text.split_once('@')) {
            _ if is_go && text.starts_with("#\t") => {
                let name = text
                    .split_ascii_whitespace()
                    .nth(2)
                    .map_or("", |symbol| symbol.rsplit_once("+0x").map_or(symbol, |parts| parts.0));
                named.entry(rows.len()).or_default().push(catalog.named_frame(name));
                Some(())
            }
            _ if text.is_empty() || text.starts_with('#') => Some(()),
            (Some(maps), ..) => {
                maps.extend([&*text, "\n"]);
                Some(())
            }
            (_, None, _) => {
                let after = |mark| text.rsplit_once(mark).and_then(|(_, digits): (_, &str)| decimal(digits.as_bytes()));
                // Go writes the same layout, with twice its interval, and with names in place of a map.
                is_go = after("@ heap/").is_some();
                interval = Some(after("v2/").or(after("@ heap/").map(|twice| twice / 2)).unwrap_or(0));
                Some(())
            }
            _ if text == "MAPPED_LIBRARIES:" => {
                maps_text = Some(String::new());
                Some(())
            }
            // jemalloc has the stack first, and then a line for all threads and one for each.
            (.., Some(("", stack))) => addresses(stack).map(|stack| open = Some(stack)),
            (_, Some(interval), Some((sums, stack))) => {
                totals(sums, interval).zip(addresses(stack)).map(|row| rows.push(row))
            }
            (_, Some(interval), None) => match (text.strip_prefix("t*:"), open.take()) {
                (Some(sums), Some(stack)) => totals(sums, interval).map(|sums| rows.push((sums, stack))),
                _ => text.starts_with(['t', 'f']).then_some(()),
            },
        };
        if understood.is_none() {
            bad_lines.add(line.number);
        }
    }
    bad_lines.report(catalog, "a heap profile");
    if maps_text.is_none() && !is_go {
        catalog.warn(ReadingNotice::NoMemoryMap { last_line });
    }
    let sampled = interval.is_some_and(|interval| interval > 1);
    if sampled {
        catalog.warn(ReadingNotice::ScaledHeapSamples { interval: interval.unwrap_or(0) });
    }
    catalog.has_frees = true;
    let kind = catalog.declare(Kind { sampled, unit: Unit::BYTES, ..Kind::new("in use") });
    let space = maps::address_space(catalog, &maps_text.unwrap_or_default());
    for (number, (totals, addresses)) in (1..).zip(&rows) {
        let stack = if let Some(frames) = named.get(&number) {
            catalog.stack(frames)
        } else {
            maps::stack(catalog, &space, addresses, false)
        };
        let event = Event::new(kind, stack?);
        sink.event(
            catalog,
            &Event { count: totals.live_blocks, period: totals.live_bytes, meaning: Meaning::Heap(totals), ..event },
        )?;
    }
    Ok(())
}
