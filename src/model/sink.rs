//! The interface between readers and analyses: a reader pushes each event into a [`Sink`].

use super::sums::Sums;
use super::{
    AllocationLayer, Catalog, Event, KindId, Lifetime, Meaning, SiteId, StackId, ThreadId,
    TimeRange,
};
use crate::diagnostics::Result;

/// An allocation or a free of a block that is known only by its site, packed into four bytes. The
/// lowest bit is set for a free, the next three are its [`Lifetime`], and the rest is the
/// [`SiteId`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct HeapCall(u32);

impl HeapCall {
    /// Equal to no real call.
    pub const NONE: Self = Self(u32::MAX);
    pub const SITE_SHIFT: u32 = 1 + Lifetime::BITS;
    const LIFETIME_MASK: u32 = (1 << Self::SITE_SHIFT) - 2;

    #[inline(always)]
    pub fn new(site: SiteId, is_free: bool) -> Self {
        Self(site.0 << Self::SITE_SHIFT | u32::from(is_free))
    }

    /// The same free, of a block that lived for `lifetime`.
    #[inline(always)]
    pub fn after(self, lifetime: Lifetime) -> Self {
        Self(self.0 & !Self::LIFETIME_MASK | lifetime.number() << 1)
    }

    #[inline(always)]
    pub fn lifetime(self) -> Lifetime {
        Lifetime::from_bits(self.0 >> 1)
    }

    #[inline(always)]
    pub fn site(self) -> SiteId {
        SiteId(self.0 >> Self::SITE_SHIFT)
    }

    #[inline(always)]
    pub fn is_free(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Which of the costly parts of events a [`Sink`] uses. A reader may skip the others.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub stacks: bool,
    pub heap: bool,
}

/// What a [`Sink`] that only adds samples up tells apart, besides their stacks and their kinds.
#[derive(Debug, Clone, Copy)]
pub struct Summing {
    pub threads: bool,
    pub cpus: bool,
    /// The samples outside this are only counted, and need no stacks. It is final once the sink has
    /// been told of the first event.
    pub slice: TimeRange,
}

/// Receives the events of one input, in time order.
///
/// Readers push and sinks decide: a reader never knows which report is wanted, and a sink never
/// knows the format. Each analysis is a sink. An event is only borrowed, so a sink keeps what it
/// needs. The catalog grows during reading, but always has the ids of the current event.
pub trait Sink {
    /// The costly parts of events that this sink uses.
    fn needs(&self) -> Needs;

    /// Whether this sink looks at the fields of events. If not, a reader that would have to keep
    /// payloads in memory may leave them out.
    fn reads_payloads(&self) -> bool {
        true
    }

    /// Takes one event. An error stops the reader.
    fn event(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()>;

    /// If this gives anything, a reader may add up the samples that are alike, and send each sum as
    /// one event, after the other events. A sum has the time of its first sample, no payload, and
    /// the plain meaning. Its stack may not be in the catalog yet.
    fn summing(&self) -> Option<Summing> {
        None
    }

    /// Whether the samples of `thread` may pass this sink's filter. If not, their sums need no stacks.
    fn wants_thread(&self, _catalog: &Catalog, _thread: ThreadId) -> bool {
        true
    }

    /// Says that a sample at `time` will come in a sum. The first and the last such sample are
    /// among those announced, in their places among the other events.
    fn expect_sums(&mut self, _catalog: &Catalog, _time: u64) -> Result<()> {
        Ok(())
    }

    /// Offers a batch of allocations and frees, and returns how many the sink took from the front.
    /// The rest come as events. A heap log has millions of calls, and batches are several times
    /// faster.
    fn heap_calls(&mut self, _log: HeapLog, _calls: &[HeapCall]) -> usize {
        0
    }

    /// Whether calls to the allocator may come added up by stack, as plain events at any time
    /// between the first call and the last.
    fn takes_heap_totals(&self) -> bool {
        false
    }

    /// Offers the summed past of a recording, before any of its later events. If the sink gives it
    /// back, it comes as events.
    fn sums(&mut self, _catalog: &Catalog, sums: Sums) -> Option<Sums> {
        Some(sums)
    }
}

/// A sink that makes the reader build every stack, and discards the events.
pub struct StacksOnly;

impl Sink for StacksOnly {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: true,
        }
    }

    fn event(&mut self, _: &Catalog, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn heap_calls(&mut self, _: HeapLog, calls: &[HeapCall]) -> usize {
        calls.len()
    }
}

/// What the events made from a log of allocator calls share: their two kinds, and the time that the
/// reader has reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeapLog {
    pub allocation: KindId,
    pub free: KindId,
    pub time: u64,
}

impl HeapLog {
    /// Sends an allocation event to `sink`. Its payload is the requested size.
    #[inline]
    pub fn allocate(
        self,
        sink: &mut dyn Sink,
        catalog: &Catalog,
        site: SiteId,
        address: Option<u64>,
    ) -> Result<()> {
        let about = catalog.sites.get(site);
        let size = about.requested;
        let event = Event {
            time: self.time,
            thread: about.thread,
            period: size,
            payload: &size.to_le_bytes(),
            meaning: Meaning::Alloc {
                site,
                address,
                layer: AllocationLayer::Both,
            },
            ..Event::new(self.allocation, about.stack)
        };
        sink.event(catalog, &event)
    }

    /// Sends a free, whose payload is `number`: the block's address or size.
    #[inline]
    pub fn free(
        self,
        sink: &mut dyn Sink,
        catalog: &Catalog,
        meaning: Meaning<'_>,
        number: u64,
    ) -> Result<()> {
        let event = Event::new(self.free, StackId::default());
        sink.event(
            catalog,
            &Event {
                time: self.time,
                payload: &number.to_le_bytes(),
                meaning,
                ..event
            },
        )
    }

    /// Sends calls on blocks that have no addresses: in batches where the sink accepts those, and
    /// otherwise as single events.
    pub fn send_calls(
        self,
        sink: &mut dyn Sink,
        catalog: &Catalog,
        mut calls: &[HeapCall],
    ) -> Result<()> {
        while let Some((call, rest)) = calls[sink.heap_calls(self, calls)..].split_first() {
            let site = call.site();
            if call.is_free() {
                self.free(
                    sink,
                    catalog,
                    Meaning::FreeFromSite(site, call.lifetime()),
                    catalog.sites.get(site).requested,
                )?;
            } else {
                self.allocate(sink, catalog, site, None)?;
            }
            calls = rest;
        }
        Ok(())
    }
}
