//! Reads a series of heap snapshots, from valgrind's massif or `heaptrack_print --print-massif`,
//! and sends them as events. `massif_text` shows the format.

use super::massif_text::{MassifParser, MassifSnapshot};
use crate::diagnostics::{ReadingNotice, Result};
use crate::input::shared::text::content_lines;
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Catalog, Conventions, Event, EventKind, HeapTotals, KindId, Meaning, SECOND, Sink,
    SnapshotPart, StackId, Unit, limits,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "massif",
    recognise,
    read,
    conventions: &Conventions::HEAP,
};

fn recognise(head: &[u8]) -> bool {
    let has = |text: &[u8]| memchr::memmem::find(head, text).is_some();
    match content_lines(head).next().map(<[u8]>::trim_ascii) {
        // heaptrack 1.4 writes the header last.
        Some(b"snapshot=0") => has(b"\nmem_heap_B="),
        first => first.is_some_and(|line| line.starts_with(b"desc:")) && has(b"\ntime_unit: "),
    }
}

/// The number of nanoseconds that one `time_unit` is shown as. Warns if it is not a unit of time.
fn nanoseconds_in(unit: &str, catalog: &mut Catalog) -> u64 {
    let what = match unit {
        "s" => return SECOND,
        "ms" => return SECOND / 1000,
        "i" => "instruction",
        "B" => "byte allocated or freed",
        _ => "tick",
    };
    catalog.warn(ReadingNotice::ClockCounts { what });
    1
}

/// Sends snapshots as events, and tracks those without stacks in order to warn of them.
struct SnapshotSender<'a> {
    sink: &'a mut dyn Sink,
    kind: KindId,
    /// The time of the latest snapshot, in nanoseconds.
    time: u64,
    /// The bytes of the latest snapshot, if it had no tree.
    last_without_tree: Option<u64>,
    /// The size in bytes of the largest snapshot.
    largest: u64,
    /// The size in bytes of the largest snapshot that had a tree.
    largest_with_tree: u64,
}

impl SnapshotSender<'_> {
    /// Sends one event for the size of the heap, and one for each stack in the snapshot's tree.
    fn send(
        &mut self,
        catalog: &Catalog,
        snapshot: &MassifSnapshot,
        unit_nanoseconds: u64,
    ) -> Result<()> {
        let nanoseconds =
            snapshot.time.saturating_mul(unit_nanoseconds.into()) / u128::from(SECOND);
        self.time = self.time.max(nanoseconds.try_into().unwrap_or(u64::MAX));
        self.last_without_tree = snapshot.stack_bytes.is_empty().then_some(snapshot.bytes);
        self.largest = self.largest.max(snapshot.bytes);
        if !snapshot.stack_bytes.is_empty() {
            self.largest_with_tree = self.largest_with_tree.max(snapshot.bytes);
        }
        let level = (SnapshotPart::Level, StackId::default(), snapshot.bytes);
        let stacks = snapshot
            .stack_bytes
            .iter()
            .map(|&(stack, bytes)| (SnapshotPart::InSeries, stack, bytes));
        for (moment, stack, live_bytes) in [level].into_iter().chain(stacks) {
            let totals = HeapTotals {
                live_bytes,
                part: moment,
                ..HeapTotals::default()
            };
            // Snapshots do not add up, so only the heap's weights count them.
            let event = Event {
                time: self.time,
                count: 0,
                period: 0,
                ..Event::new(self.kind, stack)
            };
            self.sink.event(
                catalog,
                &Event {
                    meaning: Meaning::Heap(&totals),
                    ..event
                },
            )?;
        }
        Ok(())
    }

    /// Warns if the peak or the end is reported from another snapshot than the right one, because
    /// the right one has no stacks.
    fn warn_of_missing_stacks(
        &self,
        catalog: &mut Catalog,
        has_stacks: bool,
        is_from_heaptrack: bool,
    ) {
        match (has_stacks, is_from_heaptrack) {
            (false, _) if self.largest == 0 => {}
            (false, true) => catalog.warn(ReadingNotice::HeaptrackWroteNoStacks),
            (false, false) => catalog.warn(ReadingNotice::NoSnapshotHasStacks),
            // Unlike massif, heaptrack always gives the last snapshot a tree, but not the largest.
            (true, true) if self.largest > self.largest_with_tree => {
                catalog.warn(ReadingNotice::LargestSnapshotHasNoStacks {
                    bytes: self.largest,
                });
            }
            (true, _) => {
                if let Some(bytes) = self.last_without_tree {
                    catalog.warn(ReadingNotice::LastSnapshotHasNoStacks { bytes });
                }
            }
        }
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
    catalog.has_times = true;
    catalog.has_frees = true;
    let kind = catalog.declare_kind(EventKind {
        unit: Unit::BYTES,
        ..EventKind::new("snapshot")
    });
    let mut sender = SnapshotSender {
        sink,
        kind,
        time: 0,
        last_without_tree: None,
        largest: 0,
        largest_with_tree: 0,
    };
    let mut parser = MassifParser::default();
    let mut unit = None;
    let mut has_stacks = false;
    // Snapshots wait until their unit of time is known, and until one has stacks.
    let mut pending = Vec::new();
    let mut pending_records = 0;
    loop {
        let snapshot = parser.next(source, catalog)?;
        unit = unit.or_else(|| Some(nanoseconds_in(parser.header.time_unit.as_ref()?, catalog)));
        let Some(snapshot) = snapshot else { break };
        has_stacks |= snapshot
            .stack_bytes
            .iter()
            .any(|&(stack, _)| stack != StackId::default());
        pending_records += snapshot.stack_bytes.len().max(1);
        limits::check_heap_records(pending_records)?;
        pending.push(snapshot);
        if let Some(unit) = unit.filter(|_| has_stacks) {
            pending
                .drain(..)
                .try_for_each(|snapshot| sender.send(catalog, &snapshot, unit))?;
            pending_records = 0;
        }
    }
    for mut snapshot in pending {
        // Without any stacks, the sizes of the snapshots are all that there is to show.
        if !has_stacks {
            snapshot.stack_bytes = vec![(StackId::default(), snapshot.bytes)];
        }
        sender.send(catalog, &snapshot, unit.unwrap_or(SECOND))?;
    }
    parser.finish(catalog)?;
    if !catalog.is_truncated && unit.is_none() {
        let line = parser.last_line;
        catalog.mark_truncated(format!(
            "truncated at line {line}, before any time_unit, so times are taken for seconds"
        ));
    }
    if !catalog.is_truncated {
        sender.warn_of_missing_stacks(catalog, has_stacks, parser.header.is_from_heaptrack());
    }
    Ok(())
}
