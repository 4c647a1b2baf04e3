//! DHAT's JSON, from valgrind and from dhat-rs: for each stack, what it allocated, held at the peak, and held at the end.

use super::keys::has_top_key;
use super::stream::Stream;
use super::table::entry;
use crate::diagnostics::{Error, Result};
use crate::input::formats::heap::{send_totals, valgrind};
use crate::input::shared::expansion;
use crate::input::{Format, ReadContext};
use crate::model::{Catalog, Conventions, Event, EventKind, HeapTotals, NamedFrame, StackId, Unit};

pub const FORMAT: Format = Format {
    name: "DHAT",
    recognise: |head| {
        has_top_key(head, "dhatFileVersion", "") && !has_top_key(head, "bklt", "false")
    },
    read,
    conventions: &Conventions::HEAP,
};

/// The modes that count copied bytes, or whatever the program chooses, rather than blocks with lifetimes.
pub const COUNTS: Format = Format {
    name: "DHAT's counts",
    recognise: |head| has_top_key(head, "dhatFileVersion", ""),
    read,
    conventions: &Conventions::COSTS,
};

const VERSION: u64 = 2;

/// A stack's bytes and blocks.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Point {
    #[serde(rename = "tb")]
    bytes: u64,
    #[serde(rename = "tbk")]
    blocks: u64,
    #[serde(rename = "gb")]
    peak_bytes: u64,
    #[serde(rename = "gbk")]
    peak_blocks: u64,
    #[serde(rename = "eb")]
    end_bytes: u64,
    #[serde(rename = "ebk")]
    end_blocks: u64,
    #[serde(rename = "rb")]
    read_bytes: u64,
    #[serde(rename = "wb")]
    written_bytes: u64,
    /// Indexes of frames, innermost first.
    #[serde(rename = "fs")]
    frames: Vec<usize>,
}

#[derive(Default)]
struct File {
    mode: String,
    has_lifetimes: bool,
    /// What it calls bytes, in a mode that counts something else.
    unit: Option<String>,
    points: Vec<Point>,
    frames: Vec<String>,
}

impl File {
    fn parse(stream: &mut Stream<'_>) -> Result<Self> {
        let mut file = Self::default();
        stream.expect(b'{')?;
        while let Some(key) = stream.next_key()? {
            match key.as_str() {
                "dhatFileVersion" => match stream.value()? {
                    VERSION => {}
                    other => {
                        return Err(Error::input(format!(
                            "a DHAT file of version {other}; only {VERSION} is known"
                        )));
                    }
                },
                "mode" => file.mode = stream.value()?,
                "bklt" => file.has_lifetimes = stream.value()?,
                "bsu" => file.unit = stream.value()?,
                "pps" => file.points = stream.list(Stream::value)?,
                "ftbl" => file.frames = stream.value()?,
                _ => stream.skip_value()?,
            }
        }
        stream.expect_end().map(|()| file)
    }
}

fn stack(catalog: &mut Catalog, table: &[NamedFrame], point: &Point) -> Result<StackId> {
    let frame = |&index: &usize| entry("frame", table, index).copied();
    valgrind::stack(
        catalog,
        &point.frames.iter().map(frame).collect::<Result<Vec<_>>>()?,
    )
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let file = File::parse(&mut Stream::new(source))?;
    let table: Vec<_> = file
        .frames
        .iter()
        .map(|text| valgrind::frame(catalog, text))
        .collect();
    catalog.has_frees = file.has_lifetimes;
    let unit = Unit::named(file.unit.as_deref().unwrap_or("bytes"));
    let kind = catalog.declare(EventKind {
        unit,
        ..EventKind::new(if file.has_lifetimes {
            "in use"
        } else {
            &file.mode
        })
    });
    let [read, written] = ["read", "written"].map(|name| {
        catalog.declare(EventKind {
            unit: Unit::BYTES,
            ..EventKind::new(name)
        })
    });
    for point in &file.points {
        let stack = stack(catalog, &table, point)?;
        if !file.has_lifetimes {
            sink.event(
                catalog,
                &Event {
                    count: point.blocks,
                    period: point.bytes,
                    ..Event::new(kind, stack)
                },
            )?;
            continue;
        }
        let totals = HeapTotals {
            allocations: point.blocks,
            bytes: point.bytes,
            live_blocks: point.end_blocks,
            live_bytes: point.end_bytes,
            peak_blocks: point.peak_blocks,
            peak_bytes: point.peak_bytes,
            ..HeapTotals::default()
        };
        send_totals(catalog, sink, kind, stack, &totals)?;
        for (kind, period) in [(read, point.read_bytes), (written, point.written_bytes)] {
            if period > 0 {
                sink.event(
                    catalog,
                    &Event {
                        count: point.blocks,
                        period,
                        ..Event::new(kind, stack)
                    },
                )?;
            }
        }
    }
    expansion::check(catalog, source.offset())
}
