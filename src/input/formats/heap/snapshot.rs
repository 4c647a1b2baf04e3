//! Heap profiles from jemalloc, gperftools and Go: for each stack, the blocks and bytes in use and ever allocated.

use super::symbol_section;
use super::symbol_section::Symbols;
use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::formats::go;
use crate::input::formats::text::{BadLines, decimal, hex};
use crate::input::shared::{expansion, maps};
use crate::input::{Format, ReadContext};
use crate::model::{Catalog, Conventions, EventKind, HeapTotals, StackId, Unit, limits};

pub const JEMALLOC: Format = Format {
    name: "jemalloc heap profile",
    recognise: |head| {
        head.trim_ascii_start().starts_with(b"heap_v2/") || symbol_section::is_at(head)
    },
    read,
    conventions: &Conventions::HEAP,
};

pub const GPERFTOOLS: Format = Format {
    name: "gperftools heap profile",
    recognise: |head| head.trim_ascii_start().starts_with(b"heap profile:"),
    read,
    conventions: &Conventions::HEAP,
};

/// What the first line says.
struct Header {
    /// One allocation in every so many bytes was sampled. 0 or 1 if all were counted.
    interval: u64,
    /// Go writes names in place of a memory map.
    is_go: bool,
    /// tcmalloc's samples are all of blocks in use, and it prints their sums a second time as all that was allocated.
    repeats_live: bool,
}

impl Header {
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
            .and_then(|rest| totals(rest, 0));
        Some(Self {
            interval: after("v2/").or(go_interval).unwrap_or(0),
            is_go: go_interval.is_some(),
            repeats_live: after("v2/").is_some()
                && sums.is_some_and(|sums| sums.bytes == sums.live_bytes),
        })
    }
}

/// `BLOCKS: BYTES [BLOCKS: BYTES]`, in use and then in all. One allocation in every `interval` bytes was sampled.
fn totals(text: &str, interval: u64) -> Option<HeapTotals> {
    let mut numbers = text
        .split([' ', ':', '[', ']'])
        .filter(|word| !word.is_empty())
        .map(|word| decimal(word.as_bytes()));
    let mut pair = || {
        let blocks = numbers.next()??;
        let bytes = numbers.next()??;
        // The chance that a block of the mean size was sampled, where samples are a Poisson process over bytes.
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

/// One address past the limit is enough for the stack to be refused.
fn addresses(list: &str) -> Option<Vec<u64>> {
    list.split_ascii_whitespace()
        .take(limits::STACK_DEPTH + 1)
        .map(|word| hex(word.as_bytes()))
        .collect()
}

struct Row {
    totals: HeapTotals,
    addresses: Vec<u64>,
    /// The stack of the frames that Go lists after the row.
    named: Option<StackId>,
}

struct Body {
    header: Header,
    rows: Vec<Row>,
    /// How many addresses the rows have in all. They are kept until the memory map, which comes last, has been read.
    addresses: usize,
    /// The frames that Go has listed since the latest row.
    go_frames: go::Frames,
    /// jemalloc has the stack first, and then a line for all threads and one for each.
    stack_before_sums: Option<Vec<u64>>,
    memory_map: Option<String>,
}

impl Body {
    fn new(header: Header) -> Self {
        let go_frames = go::Frames::default();
        Self {
            header,
            rows: Vec::new(),
            addresses: 0,
            go_frames,
            stack_before_sums: None,
            memory_map: None,
        }
    }

    /// `None` if the line is malformed.
    fn take(&mut self, catalog: &mut Catalog, text: &str) -> Result<Option<()>> {
        if self.header.is_go
            && let Some(frame) = go::FrameLine::parse(text)
        {
            return if self.rows.is_empty() {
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
            return Ok(self.take_row(text));
        }
        Ok(Some(()))
    }

    /// Gives the latest row the frames that Go has listed after it, if any.
    fn end_go_frames(&mut self, catalog: &mut Catalog) -> Result<()> {
        if let Some((row, stack)) = self
            .rows
            .last_mut()
            .zip(self.go_frames.take_stack(catalog)?)
        {
            row.named.get_or_insert(stack);
        }
        Ok(())
    }

    fn take_row(&mut self, text: &str) -> Option<()> {
        let (sums, addresses) = match text.split_once('@') {
            Some(("", stack)) => {
                self.stack_before_sums = Some(addresses(stack)?);
                return Some(());
            }
            Some((sums, stack)) => (sums, addresses(stack)?),
            None => match (text.strip_prefix("t*:"), self.stack_before_sums.take()) {
                (Some(sums), Some(stack)) => (sums, stack),
                _ => return text.starts_with(['t', 'f']).then_some(()),
            },
        };
        let mut totals = totals(sums, self.header.interval)?;
        if self.header.repeats_live {
            totals = HeapTotals {
                allocations: 0,
                bytes: 0,
                ..totals
            };
        }
        self.addresses += addresses.len();
        self.rows.push(Row {
            totals,
            addresses,
            named: None,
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
    let symbols = if symbol_section::is_at(source.window()) {
        Some(Symbols::read(source, catalog)?)
    } else {
        None
    };
    let mut body: Option<Body> = None;
    let mut bad_lines = BadLines::default();
    let mut last_line = 0;
    while let Some(line) = source.next_line()? {
        let text = String::from_utf8_lossy(line.text.trim_ascii());
        last_line = line.number;
        match &mut body {
            // A stack that is cut would pass for another.
            Some(Body {
                memory_map: None,
                header,
                ..
            }) if !line.ended && !header.is_go && text.contains('@') => {}
            Some(body) => {
                if body.take(catalog, &text)?.is_none() {
                    bad_lines.add(line.number);
                }
                limits::check_heap_records(body.rows.len())?;
                limits::check_count(
                    body.addresses,
                    limits::HEAP_ADDRESSES,
                    "frames in a heap profile",
                )?;
            }
            None if text.is_empty() => {}
            None => {
                let header = Header::parse(&text).ok_or_else(|| {
                    Error::input(format!("line {last_line} does not start a heap profile"))
                })?;
                body = Some(Body::new(header));
            }
        }
    }
    let mut body = body.ok_or_else(|| {
        Error::input(format!("truncated at line {last_line}, before the profile"))
    })?;
    body.end_go_frames(catalog)?;
    let Body {
        header,
        rows,
        memory_map,
        ..
    } = body;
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
    let kind = catalog.declare(EventKind {
        sampled,
        unit: Unit::BYTES,
        ..EventKind::new("in use")
    });
    let space = maps::address_space(catalog, &memory_map.unwrap_or_default(), source.offset())?;
    for Row {
        totals,
        addresses,
        named,
    } in &rows
    {
        let stack = match &symbols {
            _ if let Some(stack) = named => *stack,
            Some(symbols) => symbols.stack(catalog, &space, addresses)?,
            None => maps::stack(catalog, &space, addresses, false)?,
        };
        expansion::check_frames(catalog, source.offset())?;
        super::send_totals(catalog, sink, kind, stack, totals)?;
    }
    expansion::check(catalog, source.offset())
}
