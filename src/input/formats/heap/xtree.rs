//! Reads valgrind's `--xtree-memory` report in massif's format. Its snapshots are not a series in
//! time: all are of the same moment, and each has the tree of one measure. `allocs` gives the first
//! two of [`MEASURES`], and `full` all six.

use std::collections::BTreeMap;

use super::massif_text::MassifParser;
use crate::diagnostics::{Error, Result};
use crate::input::{InputFormat, ReadContext};
use crate::model::{Conventions, Event, EventKind, HeapTotals, StackId, Unit, limits};

pub const FORMAT: InputFormat = InputFormat {
    name: "valgrind xtree",
    recognise: |head| {
        head.trim_ascii_start()
            .starts_with(b"desc: xtree.produce_report")
    },
    read,
    conventions: &Conventions::HEAP,
};

/// The first word of each tree's root, in the order written: the bytes and blocks in use, ever
/// allocated, and freed. Freed memory is charged to the stack that freed it.
const MEASURES: [&str; 6] = ["curB", "curBk", "totB", "totBk", "totFdB", "totFdBk"];

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut parser = MassifParser::default();
    let mut by_stack = BTreeMap::<StackId, [u64; MEASURES.len()]>::new();
    let mut trees = 0;
    while let Some(snapshot) = parser.next(source, catalog)? {
        let name = snapshot.title.split(' ').next().unwrap_or_default();
        let measure = MEASURES
            .iter()
            .position(|&known| known == name)
            .ok_or_else(|| {
                let (line, known) = (parser.last_line, MEASURES.join(", "));
                Error::input(format!(
                    "the tree that ends at line {line} measures '{name:.40}', \
                     which is none of {known}"
                ))
            })?;
        for (stack, amount) in snapshot.stack_bytes {
            let sum = &mut by_stack.entry(stack).or_default()[measure];
            *sum = sum
                .checked_add(amount)
                .ok_or_else(limits::weight_overflow)?;
        }
        limits::check_heap_records(by_stack.len())?;
        trees += 1;
    }
    parser.finish(catalog)?;
    if !catalog.is_truncated && trees != 2 && trees < MEASURES.len() {
        let line = parser.last_line;
        catalog.mark_truncated(format!(
            "truncated or damaged at line {line}, with {trees} of valgrind's 2 or 6 trees"
        ));
    }
    catalog.has_frees = true;
    let in_use = catalog.declare_kind(EventKind {
        unit: Unit::BYTES,
        ..EventKind::new("in use")
    });
    let freed = catalog.declare_kind(EventKind {
        unit: Unit::BYTES,
        ..EventKind::new("freed")
    });
    for (
        stack,
        [
            live_bytes,
            live_blocks,
            bytes,
            allocations,
            freed_bytes,
            freed_blocks,
        ],
    ) in by_stack
    {
        if [live_bytes, live_blocks, bytes, allocations] != [0; 4] {
            let totals = HeapTotals {
                allocations,
                bytes,
                live_blocks,
                live_bytes,
                ..HeapTotals::default()
            };
            super::send_totals(catalog, sink, in_use, stack, &totals)?;
        }
        if [freed_bytes, freed_blocks] != [0; 2] {
            sink.event(
                catalog,
                &Event {
                    count: freed_blocks,
                    period: freed_bytes,
                    ..Event::new(freed, stack)
                },
            )?;
        }
    }
    Ok(())
}
