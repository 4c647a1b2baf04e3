//! Reads the text heap profiles of jemalloc, gperftools and Go. For each stack they give the blocks
//! and bytes in use, and in brackets those ever allocated. gperftools and Go write:
//!
//! ```text
//! heap profile:    147:    53054 [  1183:  4352486] @ heapprofile
//!     25:    25000 [    50:    50000] @ 0x55a678e1135a 0x55a678e1112c
//! ```
//!
//! jemalloc puts the stack first, and then the totals for all threads and for each:
//!
//! ```text
//! heap_v2/1
//! @ 0x7f616c6a2630 0x7f616c6a2d21
//!   t*: 1: 8192 [7: 16256]
//!   t0: 1: 8192 [7: 16256]
//! ```
//!
//! The memory map follows, after `MAPPED_LIBRARIES:`. Go lists symbolized frames under each record
//! instead.

use super::symbol_section;
use super::symbol_section::SymbolSection;
use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::formats::go;
use crate::input::shared::text::{BadLines, decimal, hex};
use crate::input::shared::{expansion, maps};
use crate::input::{InputFormat, ReadContext};
use crate::model::{Catalog, Conventions, EventKind, HeapTotals, StackId, Unit, limits};

pub const JEMALLOC: InputFormat = InputFormat {
    name: "jemalloc heap profile",
    recognise: |head| {
        head.trim_ascii_start().starts_with(b"heap_v2/") || symbol_section::is_at_start(head)
    },
    read,
    conventions: &Conventions::HEAP,
};

pub const GPERFTOOLS: InputFormat = InputFormat {
    name: "gperftools heap profile",
    recognise: |head| head.trim_ascii_start().starts_with(b"heap profile:"),
    read,
    conventions: &Conventions::HEAP,
};

/// What the first line of a profile says.
struct HeapProfileHeader {
    /// The mean number of bytes between samples, or 0 or 1 if every allocation was counted.
    interval: u64,
    /// Whether Go wrote the profile, and so lists frames in place of a memory map.
    is_go: bool,
    /// Whether the totals in brackets must be ignored. tcmalloc only samples blocks in use, and
    /// prints their totals a second time as if they were all that was allocated.
    repeats_live: bool,
}

impl HeapProfileHeader {
    fn parse(text: &str) -> Option<Self> {
        if !text.starts_with("heap_v2/") && !text.starts_with("heap profile:") {
            return None;
        }
        let after = |mark| {
            text.rsplit_once(mark)
                .and_then(|(_, digits): (_, &str)| decimal(digits.as_bytes()))
        };
        let go_interval = after("@ heap/").map(|twice| twice / 2);
        let sums = text
            .strip_prefix("heap profile:")
            .and_then(|rest| parse_totals(rest, 0));
        Some(Self {
            interval: after("v2/").or(go_interval).unwrap_or(0),
            is_go: go_interval.is_some(),
            repeats_live: after("v2/").is_some()
                && sums.is_some_and(|sums| sums.bytes == sums.live_bytes),
        })
    }
}

/// Parses `BLOCKS: BYTES [BLOCKS: BYTES]`, in use and then ever allocated, and scales the numbers
/// up for sampling once in every `interval` bytes.
fn parse_totals(text: &str, interval: u64) -> Option<HeapTotals> {
    let mut numbers = text
        .split([' ', ':', '[', ']'])
        .filter(|word| !word.is_empty())
        .map(|word| decimal(word.as_bytes()));
    let mut pair = || {
        let blocks = numbers.next()??;
        let bytes = numbers.next()??;
        // The chance that a block of the mean size was sampled, where samples are a Poisson process
        // over bytes.
        let chance = if interval > 1 && blocks > 0 && bytes > 0 {
            -(-(bytes as f64) / blocks as f64 / interval as f64).exp_m1()
        } else {
            return Some((blocks, bytes));
        };
        Some((
            (blocks as f64 / chance).round() as u64,
            (bytes as f64 / chance).round() as u64,
        ))
    };
    let (live_blocks, live_bytes) = pair()?;
    let (allocations, bytes) = pair()?;
    Some(HeapTotals {
        allocations,
        bytes,
        live_blocks,
        live_bytes,
        ..HeapTotals::default()
    })
}

/// Parses a list of addresses in hex. It stops one past the limit on depth, which is enough for the
/// stack to be refused.
fn parse_addresses(list: &str) -> Option<Vec<u64>> {
    list.split_ascii_whitespace()
        .take(limits::MAX_STACK_DEPTH + 1)
        .map(|word| hex(word.as_bytes()))
        .collect()
}

/// The totals of one stack, whose addresses have not been assigned to modules yet.
struct StackRecord {
    totals: HeapTotals,
    addresses: Vec<u64>,
    /// The stack of the frames that Go lists under the record.
    go_stack: Option<StackId>,
}

/// Collects the lines that follow the header.
struct HeapProfileParser {
    header: HeapProfileHeader,
    records: Vec<StackRecord>,
    /// The total number of addresses in the records, for the limit on memory. They are all kept
    /// until the memory map, which comes last, has been read.
    addresses: usize,
    /// The frames that Go has listed since the latest record.
    go_frames: go::GoFrames,
    /// A stack of jemalloc's whose `t*:` line has not come yet.
    stack_before_sums: Option<Vec<u64>>,
    /// The text of the memory map, once its heading has been seen.
    memory_map: Option<String>,
}

impl HeapProfileParser {
    fn new(header: HeapProfileHeader) -> Self {
        let go_frames = go::GoFrames::default();
        Self {
            header,
            records: Vec::new(),
            addresses: 0,
            go_frames,
            stack_before_sums: None,
            memory_map: None,
        }
    }

    /// Reads one line. Returns `None` if it is malformed.
    fn read_line(&mut self, catalog: &mut Catalog, text: &str) -> Result<Option<()>> {
        if self.header.is_go
            && let Some(frame) = go::GoFrameLine::parse(text)
        {
            return if self.records.is_empty() {
                Ok(None)
            } else {
                self.go_frames.push(catalog, &frame).map(Some)
            };
        }
        self.end_go_frames(catalog)?;
        if let Some(map) = &mut self.memory_map {
            map.extend([text, "\n"]);
        } else if text.contains("MAPPED_LIBRARIES:") || text.contains("--- Memory map: ---") {
            self.memory_map = Some(String::new());
        } else if !text.is_empty() && !text.starts_with('#') {
            return Ok(self.read_record(text));
        }
        Ok(Some(()))
    }

    /// Gives the latest record the frames that Go has listed under it, if any.
    fn end_go_frames(&mut self, catalog: &mut Catalog) -> Result<()> {
        if let Some((record, stack)) = self
            .records
            .last_mut()
            .zip(self.go_frames.take_stack(catalog)?)
        {
            record.go_stack.get_or_insert(stack);
        }
        Ok(())
    }

    /// Reads a record, or one of jemalloc's lines for it. Returns `None` if the line is malformed.
    fn read_record(&mut self, text: &str) -> Option<()> {
        let (sums, addresses) = match text.split_once('@') {
            Some(("", stack)) => {
                self.stack_before_sums = Some(parse_addresses(stack)?);
                return Some(());
            }
            Some((sums, stack)) => (sums, parse_addresses(stack)?),
            None => match (text.strip_prefix("t*:"), self.stack_before_sums.take()) {
                (Some(sums), Some(stack)) => (sums, stack),
                _ => return text.starts_with(['t', 'f']).then_some(()),
            },
        };
        let mut totals = parse_totals(sums, self.header.interval)?;
        if self.header.repeats_live {
            totals = HeapTotals {
                allocations: 0,
                bytes: 0,
                ..totals
            };
        }
        self.addresses += addresses.len();
        self.records.push(StackRecord {
            totals,
            addresses,
            go_stack: None,
        });
        Some(())
    }
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let symbols = if symbol_section::is_at_start(source.window()) {
        Some(SymbolSection::read(source, catalog)?)
    } else {
        None
    };
    let mut parser: Option<HeapProfileParser> = None;
    let mut bad_lines = BadLines::default();
    let mut last_line = 0;
    while let Some(line) = source.next_line()? {
        let text = String::from_utf8_lossy(line.text.trim_ascii());
        last_line = line.number;
        match &mut parser {
            // A truncated stack would be mistaken for a different one.
            Some(HeapProfileParser {
                memory_map: None,
                header,
                ..
            }) if !line.ended && !header.is_go && text.contains('@') => {}
            Some(parser) => {
                if parser.read_line(catalog, &text)?.is_none() {
                    bad_lines.add(line.number);
                }
                limits::check_heap_records(parser.records.len())?;
                limits::check_count(
                    parser.addresses,
                    limits::MAX_HEAP_ADDRESSES,
                    "frames in a heap profile",
                )?;
            }
            None if text.is_empty() => {}
            None => {
                let header = HeapProfileHeader::parse(&text).ok_or_else(|| {
                    Error::input(format!("line {last_line} does not start a heap profile"))
                })?;
                parser = Some(HeapProfileParser::new(header));
            }
        }
    }
    let mut parser = parser.ok_or_else(|| {
        Error::input(format!("truncated at line {last_line}, before the profile"))
    })?;
    parser.end_go_frames(catalog)?;
    let HeapProfileParser {
        header,
        records,
        memory_map,
        ..
    } = parser;
    bad_lines.report(catalog, "a heap profile");
    if memory_map.is_none() && !header.is_go {
        catalog.warn(ReadingNotice::NoMemoryMap { last_line });
    }
    let sampled = header.interval > 1;
    if sampled {
        catalog.warn(ReadingNotice::ScaledHeapSamples {
            interval: header.interval,
        });
    }
    catalog.has_frees = true;
    let kind = catalog.declare_kind(EventKind {
        sampled,
        unit: Unit::BYTES,
        ..EventKind::new("in use")
    });
    let space = maps::address_space(catalog, &memory_map.unwrap_or_default(), source.offset())?;
    for StackRecord {
        totals,
        addresses,
        go_stack,
    } in &records
    {
        let stack = match &symbols {
            _ if let Some(stack) = go_stack => *stack,
            Some(symbols) => symbols.stack(catalog, &space, addresses)?,
            None => maps::stack(catalog, &space, addresses, false)?,
        };
        expansion::check_frames(catalog, source.offset())?;
        super::send_totals(catalog, sink, kind, stack, totals)?;
    }
    expansion::check(catalog, source.offset())
}
