//! What Linux's heap profilers write: logs of every call, and snapshots of sums.

mod call_lines;
mod heaptrack;
mod heaptrack_runs;
mod mtrace;
mod snapshot;

use std::sync::Arc;

pub use heaptrack::FORMAT as HEAPTRACK;
pub use mtrace::FORMAT as MTRACE;
pub use snapshot::{GPERFTOOLS, JEMALLOC};

use crate::model::{
    Catalog, Decode, Event, HeapCall, Kind, KindId, Layer, Meaning, Result, Sink, SiteId, StackId, Unit, Value,
};

/// The payload of a call: one number with a name.
#[derive(Debug)]
struct Number(&'static str);

impl Decode for Number {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, Value<'a>)> {
        payload.first_chunk().map(|&word| (self.0, Value::Int(u64::from_le_bytes(word).into()))).into_iter().collect()
    }

    fn describe(&self, payload: &[u8]) -> String {
        let number = payload.first_chunk().map_or(0, |&word| u64::from_le_bytes(word));
        if self.0 == "ptr" { format!("ptr={number:#x}") } else { format!("{}={number}", self.0) }
    }
}

/// Sends the events of a log of calls.
struct Calls<'a> {
    sink: &'a mut dyn Sink,
    malloc: KindId,
    free: KindId,
    time: u64,
}

impl<'a> Calls<'a> {
    /// A free is known by its address if `by_address`, and otherwise by its size.
    fn new(catalog: &mut Catalog, sink: &'a mut dyn Sink, by_address: bool) -> Self {
        catalog.has_frees = true;
        let malloc =
            catalog.declare(Kind { unit: Unit::BYTES, decoder: Some(Arc::new(Number("len"))), ..Kind::new("malloc") });
        let free = catalog.declare(Kind {
            decoder: Some(Arc::new(Number(if by_address { "ptr" } else { "len" }))),
            ..Kind::new("free")
        });
        Self { sink, malloc, free, time: 0 }
    }

    #[inline]
    fn allocate(&mut self, catalog: &Catalog, site: SiteId, address: Option<u64>) -> Result<()> {
        let stack = catalog[site].stack;
        let period = catalog[site].requested;
        let meaning = Meaning::Alloc { site, address, layer: Layer::Both };
        self.sink.event(
            catalog,
            &Event {
                time: self.time,
                period,
                payload: &period.to_le_bytes(),
                meaning,
                ..Event::new(self.malloc, stack)
            },
        )
    }

    /// Sends calls on blocks that have no addresses, in runs where the sink takes them so.
    fn by_site(&mut self, catalog: &Catalog, mut calls: &[HeapCall]) -> Result<()> {
        while let Some((call, rest)) =
            calls[self.sink.heap_calls([self.malloc, self.free], self.time, calls)..].split_first()
        {
            let site = call.site();
            if call.is_free() {
                self.free(catalog, Meaning::FreeAt(site), catalog[site].requested)?
            } else {
                self.allocate(catalog, site, None)?
            }
            calls = rest;
        }
        Ok(())
    }

    /// `number` is the block's address or size.
    #[inline]
    fn free(&mut self, catalog: &Catalog, meaning: Meaning<'_>, number: u64) -> Result<()> {
        let event = Event::new(self.free, StackId::default());
        self.sink.event(catalog, &Event { time: self.time, payload: &number.to_le_bytes(), meaning, ..event })
    }
}
