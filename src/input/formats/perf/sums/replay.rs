//! Sends the summed past as events, a step at a time.
//!
//! A step may be many times wider than a column of a timeline. So a large sum is spread evenly over
//! its step, and each small one is put at some time within it. No slice can see that, since none
//! has an edge inside a step.

use std::collections::BTreeMap;

use crate::diagnostics::Result;
use crate::model::sums::{
    BlockChange, BlockFate, SpanSum, StoredSpans, SummedStep, Sums, WholeSpan,
};
use crate::model::{
    Catalog, Event, HeapLog, KindId, Meaning, Sink, SiteId, StackId, ThreadId, TimeRange,
};

/// Sums are spread finely enough for a timeline of the whole past with this many columns.
const COLUMNS: u64 = 256;
/// The most events for the waits of a step that must lie side by side, as those of merged threads
/// do.
const MAX_LANES: u64 = 1 << 12;

/// The kinds of event that the heap's sums are sent as.
#[derive(Clone, Copy)]
pub struct HeapKinds {
    pub blocks: HeapLog,
    pub mappings: HeapLog,
    pub found: KindId,
}

/// Where the past goes.
pub struct Replay<'a> {
    pub catalog: &'a Catalog,
    pub sink: &'a mut dyn Sink,
    pub side_band: KindId,
    pub heap: Option<HeapKinds>,
}

/// An event, with the spans that its meaning will borrow.
type QueuedEvent = (Event<'static>, Option<Box<StoredSpans>>);

/// One of the equal pieces that a sum is spread as.
#[derive(Clone, Copy)]
struct Piece {
    index: u64,
    of: u64,
}

impl Piece {
    /// The pieces of a sum that has `size` of its step's `all`, in a step that has this many
    /// `columns`.
    fn all(size: u64, all: u128, columns: u64) -> impl Iterator<Item = Self> {
        let wanted = (u128::from(size) * 4 * u128::from(columns)).div_ceil(all.max(1)) as u64;
        let of = wanted.min(size).min(columns).max(1);
        (0..of).map(move |index| Self { index, of })
    }

    /// Where its share of `whole` begins, and how large that is.
    fn share(self, whole: u64) -> (u64, u64) {
        let edge =
            |index: u64| (u128::from(whole) * u128::from(index) / u128::from(self.of)) as u64;
        (edge(self.index), edge(self.index + 1) - edge(self.index))
    }

    /// A time in its share of `step` that leaves `length` after it. `salt` tells sums apart.
    fn time(self, step: TimeRange, length: u64, salt: usize) -> u64 {
        let (start, room) = self.share(step.length());
        // Multiples of the golden ratio fall evenly, however many are taken.
        let fraction = (salt as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let offset = (u128::from(room.saturating_sub(length)) * u128::from(fraction)) >> 64;
        step.start + start.min(step.length().saturating_sub(length.max(1))) + offset as u64
    }
}

impl HeapKinds {
    /// The event for a `change` to some `blocks` of `site`. Like the event of one call, it counts
    /// calls and has their bytes as its period.
    pub fn event(
        self,
        catalog: &Catalog,
        (site, change, blocks): (SiteId, BlockChange, u64),
        time: u64,
    ) -> Event<'static> {
        let about = &catalog.sites.get(site);
        let log = self.log_of(catalog, site);
        let count = calls(catalog, site, blocks);
        let (kind, stack, count, period) = match change {
            BlockChange::Ended(BlockFate::Abandoned) => (log.free, StackId::default(), 0, 0),
            BlockChange::Ended(_) => (log.free, StackId::default(), count, count),
            BlockChange::Allocated | BlockChange::Passed(_) => {
                let bytes = catalog.scale_of(about).bytes(blocks, about.requested);
                (log.allocation, about.stack, count, bytes)
            }
        };
        Event {
            time,
            thread: about.thread,
            count,
            period,
            meaning: Meaning::SummedBlocks(site, change, blocks),
            ..Event::new(kind, stack)
        }
    }

    fn log_of(self, catalog: &Catalog, site: SiteId) -> HeapLog {
        match catalog.is_mapping(&catalog.sites.get(site)) {
            true => self.mappings,
            false => self.blocks,
        }
    }
}

/// How many calls were recorded for some `blocks` of `site`. A sampled pool has only an estimate.
fn calls(catalog: &Catalog, site: SiteId, blocks: u64) -> u64 {
    match catalog.sites.get(site).part.is_whole() {
        true => blocks,
        false => catalog.scale_of(&catalog.sites.get(site)).blocks(blocks),
    }
}

impl Replay<'_> {
    pub fn send(&mut self, sums: &Sums) -> Result<()> {
        let Some((first, last)) = sums.steps.first().zip(sums.steps.last()) else {
            return Ok(());
        };
        self.send_edge(first.time.start)?;
        let column = (first.time.hull(last.time).length() / COLUMNS).max(1);
        let mut whole_spans = &sums.whole_spans[..];
        let mut queue = Vec::new();
        for step in &sums.steps {
            let columns = step.time.length().div_ceil(column);
            self.queue_samples(step, columns, &mut queue);
            self.queue_spans(step, columns, &mut queue);
            self.queue_blocks(step, columns, &mut queue);
            let is_begun =
                |span: &WholeSpan| span.time.start < step.time.end || step.time == last.time;
            while let Some(span) = whole_spans.first().filter(|span| is_begun(span)) {
                let sum = SpanSum {
                    count: 1,
                    nanoseconds: span.time.length(),
                    ready: span.ready,
                };
                queue.push(self.stored(
                    StoredSpans {
                        key: span.key,
                        sum,
                        is_whole: true,
                    },
                    span.time.start,
                ));
                whole_spans = &whole_spans[1..];
            }
            let mut order = Vec::from_iter(queue.iter().map(|(event, _)| event.time).zip(0u32..));
            order.sort_unstable();
            for (_, index) in order {
                let (event, spans) = &queue[index as usize];
                let meaning = spans.as_deref().map_or(event.meaning, Meaning::StoredSpans);
                self.sink
                    .event(self.catalog, &Event { meaning, ..*event })?;
            }
            queue.clear();
        }
        let end = last.time.end - 1;
        let mut rest = sums.open_events.clone();
        if let Some(kinds) = self.heap {
            let found = |&(site, count)| Event {
                time: end,
                ..Event::of_found_blocks(self.catalog, kinds.found, site, count)
            };
            rest.extend(sums.found.iter().map(found));
            let newest = sums
                .newest_site
                .map(|site| (site, BlockChange::Allocated, 0));
            rest.extend(newest.map(|change| kinds.event(self.catalog, change, end)));
        }
        rest.iter()
            .try_for_each(|event| self.sink.event(self.catalog, event))?;
        self.send_edge(end)
    }

    fn send_edge(&mut self, time: u64) -> Result<()> {
        let edge = Event {
            time,
            meaning: Meaning::RecordingEdge,
            ..Event::new(self.side_band, StackId::default())
        };
        self.sink.event(self.catalog, &edge)
    }

    fn queue_samples(&self, step: &SummedStep, columns: u64, queue: &mut Vec<QueuedEvent>) {
        let all = step
            .samples
            .iter()
            .map(|(_, sum)| u128::from(sum.count))
            .sum();
        for (salt, (key, sum)) in step.samples.iter().enumerate() {
            queue.extend(Piece::all(sum.count, all, columns).map(|piece| {
                let event = Event {
                    time: piece.time(step.time, 1, salt),
                    thread: key.thread,
                    count: piece.share(sum.count).1,
                    period: piece.share(sum.period).1,
                    ..Event::new(key.kind, key.stack)
                };
                (event, None)
            }));
        }
    }

    fn stored(&self, spans: StoredSpans, time: u64) -> QueuedEvent {
        let event = Event {
            time,
            thread: spans.key.start.thread,
            ..Event::new(self.side_band, spans.key.start.stack)
        };
        (event, Some(Box::new(spans)))
    }

    fn queue_spans(&self, step: &SummedStep, columns: u64, queue: &mut Vec<QueuedEvent>) {
        let all = step
            .spans
            .iter()
            .map(|(_, sum)| u128::from(sum.nanoseconds))
            .sum();
        let mut spare_lanes = MAX_LANES;
        for (salt, &(key, sum)) in step.spans.iter().enumerate() {
            let lanes = sum
                .nanoseconds
                .div_ceil(step.time.length())
                .clamp(1, 1 + spare_lanes);
            spare_lanes -= lanes - 1;
            let pieces: Vec<_> = match lanes {
                1 => Piece::all(sum.nanoseconds, all, columns).collect(),
                of => (0..of).map(|index| Piece { index, of }).collect(),
            };
            for piece in pieces {
                let (before, nanoseconds) = piece.share(sum.nanoseconds);
                // A share of a share never exceeds the piece, and the shares still add up.
                let ready_by = |time: u64| {
                    (u128::from(time) * u128::from(sum.ready) / u128::from(sum.nanoseconds.max(1)))
                        as u64
                };
                let part = SpanSum {
                    count: piece.share(sum.count).1,
                    nanoseconds,
                    ready: ready_by(before + nanoseconds).wrapping_sub(ready_by(before)),
                };
                let time = match lanes {
                    1 => piece.time(step.time, nanoseconds.max(1), salt),
                    _ => step.time.start,
                };
                queue.push(self.stored(
                    StoredSpans {
                        key,
                        sum: part,
                        is_whole: false,
                    },
                    time,
                ));
            }
        }
    }

    fn queue_blocks(&self, step: &SummedStep, columns: u64, queue: &mut Vec<QueuedEvent>) {
        let Some(kinds) = self.heap else { return };
        let catalog = self.catalog;
        let is_counted = |site: SiteId| catalog.sites.get(site).part.counts_blocks();
        let counted = step.blocks.iter().filter(|(site, _)| is_counted(*site));
        let all: u128 = counted.map(|(_, sum)| u128::from(sum.allocations())).sum();
        let middle = step.time.start + step.time.length() / 2;
        let mut phases: [Vec<QueuedEvent>; 4] = Default::default();
        let mut frees = BTreeMap::<(KindId, ThreadId), u64>::new();
        for (salt, &(site, ref sum)) in step.blocks.iter().enumerate() {
            sum.changes(|phase, change, blocks| {
                if let Some(phase) = phase {
                    let event = kinds.event(catalog, (site, change, blocks), middle);
                    return phases[usize::from(phase)].push((event, None));
                }
                let size = if is_counted(site) { blocks } else { 1 };
                queue.extend(Piece::all(size, all, columns).map(|piece| {
                    let change = (site, change, piece.share(blocks).1);
                    (
                        kinds.event(catalog, change, piece.time(step.time, 1, salt)),
                        None,
                    )
                }));
                if change != BlockChange::Passed(BlockFate::Abandoned) {
                    let key = (
                        kinds.log_of(catalog, site).free,
                        catalog.sites.get(site).thread,
                    );
                    *frees.entry(key).or_default() += calls(catalog, site, blocks);
                }
            });
        }
        queue.extend(phases.into_iter().flatten());
        queue.extend(frees.into_iter().map(|((kind, thread), count)| {
            let event = Event {
                time: middle,
                thread,
                count,
                period: count,
                ..Event::new(kind, StackId::default())
            };
            (event, None)
        }));
    }
}
