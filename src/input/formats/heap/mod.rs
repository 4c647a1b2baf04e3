//! What Linux's heap profilers write: logs of every call, and snapshots of sums.

mod call_lines;
mod heaptrack;
mod heaptrack_runs;
mod massif;
mod massif_text;
mod massif_tree;
mod mtrace;
mod snapshot;
mod symbol_section;
pub(crate) mod valgrind;
mod xtree;

use std::sync::Arc;

pub use heaptrack::FORMAT as HEAPTRACK;
pub use massif::FORMAT as MASSIF;
pub use mtrace::FORMAT as MTRACE;
pub use snapshot::{GPERFTOOLS, JEMALLOC};
pub use xtree::FORMAT as XTREE;

use crate::diagnostics::Result;
use crate::model::{
    Catalog, Decode, Event, EventKind, FieldValue, HeapLog, HeapTotals, KindId, Meaning, Sink,
    StackId, Unit,
};

/// The payload of a call: one number with a name.
#[derive(Debug)]
struct Number(&'static str);

impl Decode for Number {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        payload
            .first_chunk()
            .map(|&word| (self.0, FieldValue::Int(u64::from_le_bytes(word).into())))
            .into_iter()
            .collect()
    }

    fn describe(&self, payload: &[u8]) -> String {
        let number = payload
            .first_chunk()
            .map_or(0, |&word| u64::from_le_bytes(word));
        if self.0 == "ptr" {
            format!("ptr={number:#x}")
        } else {
            format!("{}={number}", self.0)
        }
    }
}

/// Declares the events of a log of calls. A free is known by its address if `by_address`, and otherwise by its size.
fn declare_calls(catalog: &mut Catalog, by_address: bool) -> HeapLog {
    catalog.has_frees = true;
    let with_number = |name, field| EventKind {
        decoder: Some(Arc::new(Number(field))),
        ..EventKind::new(name)
    };
    HeapLog {
        allocation: catalog.declare(EventKind {
            unit: Unit::BYTES,
            ..with_number("malloc", "len")
        }),
        free: catalog.declare(with_number("free", if by_address { "ptr" } else { "len" })),
        time: 0,
    }
}

/// Sends one stack's line of a snapshot. As a plain event, it counts what is in use.
pub fn send_totals(
    catalog: &Catalog,
    sink: &mut dyn Sink,
    kind: KindId,
    stack: StackId,
    totals: &HeapTotals,
) -> Result<()> {
    let event = Event {
        count: totals.live_blocks,
        period: totals.live_bytes,
        ..Event::new(kind, stack)
    };
    sink.event(
        catalog,
        &Event {
            meaning: Meaning::Heap(totals),
            ..event
        },
    )
}
