//! Reads DHAT's JSON, from valgrind and from dhat-rs. For each stack it says what was allocated,
//! what was held at the peak, and what was held at the end:
//!
//! ```text
//! {"dhatFileVersion": 2, "mode": "heap", "bklt": true,
//!  "pps": [{"tb": 3000, "tbk": 3, "gb": 3000, "gbk": 3, "eb": 0, "ebk": 0, "fs": [1]}],
//!  "ftbl": ["[root]", "0x1091A4: leak (heap.c:7)"]}
//! ```

use super::keys::has_top_key;
use super::stream::JsonStream;
use super::table::table_entry;
use crate::diagnostics::{Error, Result};
use crate::input::formats::heap::{send_totals, valgrind};
use crate::input::shared::expansion;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Catalog, Conventions, Event, EventKind, HeapTotals, NamedFrame, StackId, Unit};

pub const FORMAT: InputFormat = InputFormat {
    name: "DHAT",
    recognise: |head| {
        has_top_key(head, "dhatFileVersion", "") && !has_top_key(head, "bklt", "false")
    },
    read,
    conventions: &Conventions::HEAP,
};

/// The modes that count copied bytes, or whatever the program chooses, rather than blocks with
/// lifetimes.
pub const COUNTS: InputFormat = InputFormat {
    name: "DHAT's counts",
    recognise: |head| has_top_key(head, "dhatFileVersion", ""),
    read,
    conventions: &Conventions::COSTS,
};

const VERSION: u64 = 2;

/// The totals of one stack, which DHAT calls a program point.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct DhatProgramPoint {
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
    /// Indexes into the table of frames, innermost first.
    #[serde(rename = "fs")]
    frames: Vec<usize>,
}

/// The parts of a DHAT file that we use.
#[derive(Default)]
struct DhatFile {
    mode: String,
    /// Whether it tracks blocks from allocation to free, and so describes a heap.
    has_lifetimes: bool,
    /// The name of the unit, in a mode that counts something other than bytes.
    unit: Option<String>,
    points: Vec<DhatProgramPoint>,
    frames: Vec<String>,
}

impl DhatFile {
    fn parse(stream: &mut JsonStream<'_>) -> Result<Self> {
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
                "pps" => file.points = stream.list(JsonStream::value)?,
                "ftbl" => file.frames = stream.value()?,
                _ => stream.skip_value()?,
            }
        }
        stream.expect_end().map(|()| file)
    }
}

fn stack(catalog: &mut Catalog, table: &[NamedFrame], point: &DhatProgramPoint) -> Result<StackId> {
    let frame = |&index: &usize| table_entry("frame", table, index).copied();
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
    let file = DhatFile::parse(&mut JsonStream::new(source))?;
    let table: Vec<_> = file
        .frames
        .iter()
        .map(|text| valgrind::frame(catalog, text))
        .collect();
    catalog.has_frees = file.has_lifetimes;
    let unit = Unit::named(file.unit.as_deref().unwrap_or("bytes"));
    let kind = catalog.declare_kind(EventKind {
        unit,
        ..EventKind::new(if file.has_lifetimes {
            "in use"
        } else {
            &file.mode
        })
    });
    let [read, written] = ["read", "written"].map(|name| {
        catalog.declare_kind(EventKind {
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
