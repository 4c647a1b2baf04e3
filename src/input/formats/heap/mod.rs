//! Reads what Linux's heap profilers write.
//!
//! A log lists every allocation and free:
//!
//! - `heaptrack` reads heaptrack's log, and `heaptrack_tree` makes its stacks. For speed,
//!   `heaptrack_batches` splits it on a second thread, and `heaptrack_calls` and `heaptrack_avx2`
//!   parse its commonest lines there.
//! - `mtrace` reads glibc's `mtrace` log.
//!
//! A profile only has totals for each stack:
//!
//! - `heap_profile` reads those of jemalloc, gperftools and Go, and `symbol_section` the symbols
//!   that may precede them.
//! - `massif` and `xtree` read two of valgrind's reports. They share a syntax, which `massif_text`
//!   and `massif_tree` parse, with `valgrind` for the frames.

mod heap_profile;
mod heaptrack;
#[cfg(target_arch = "x86_64")]
mod heaptrack_avx2;
mod heaptrack_batches;
mod heaptrack_calls;
mod heaptrack_tree;
mod massif;
mod massif_text;
mod massif_tree;
mod mtrace;
mod symbol_section;
pub(crate) mod valgrind;
mod xtree;

use std::sync::Arc;

pub use heap_profile::{GPERFTOOLS, JEMALLOC};
pub use heaptrack::FORMAT as HEAPTRACK;
pub use massif::FORMAT as MASSIF;
pub use mtrace::FORMAT as MTRACE;
pub use xtree::FORMAT as XTREE;

use crate::diagnostics::Result;
use crate::model::{
    Catalog, Decode, Event, EventKind, FieldValue, HeapLog, HeapTotals, KindId, Meaning, Sink,
    StackId, Unit,
};

/// Decodes the payload of a call, which is one number. It holds the name of that field.
#[derive(Debug)]
struct NumberField(&'static str);

impl Decode for NumberField {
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

/// Declares the `malloc` and `free` events of a log. A free carries the block's address if
/// `by_address`, and otherwise its size.
fn declare_calls(catalog: &mut Catalog, by_address: bool) -> HeapLog {
    catalog.has_frees = true;
    let with_number = |name, field| EventKind {
        decoder: Some(Arc::new(NumberField(field))),
        ..EventKind::new(name)
    };
    HeapLog {
        allocation: catalog.declare_kind(EventKind {
            unit: Unit::BYTES,
            ..with_number("malloc", "len")
        }),
        free: catalog.declare_kind(with_number("free", if by_address { "ptr" } else { "len" })),
        time: 0,
    }
}

/// Sends the heap totals of one stack. In a report that is not about the heap, the event counts as
/// the blocks and bytes in use.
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
