//! Spans and moments that an input lists in any order. They are put in order of time, and a span's stack is the spans
//! that it lies in on its track.

use super::sorter::Sorter;
use crate::model::{
    Callers, Catalog, Event, Frame, FrameId, KindId, Map, Meaning, Novelty, Result, Sink, SpanClass, SpanNotice,
    StackId, StrId, ThreadId, Unit,
};

/// A span may end this many nanoseconds after the one that it is in, since writers round starts and lengths apart.
const ROUNDING: u64 = 1000;

/// What an [`Item`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A call inside whichever are open.
    Call(FrameId),
    /// The same, but its period is its weight, and is in its payload rather than its length.
    WeighedCall(FrameId),
    /// A moment inside whichever calls are open.
    Instant(FrameId),
    /// An event with a stack of its own, whose length is its period.
    Sample(StackId),
}

/// Something on a track.
#[derive(Debug, Clone, Copy)]
pub struct Item {
    pub time: u64,
    pub length: u64,
    /// Of calls with equal times and lengths, the one with the lowest rank is outermost. No two items have one rank.
    pub rank: i64,
    pub track: usize,
    pub kind: KindId,
    pub shape: Shape,
}

/// An item as plain bytes, which order as items are due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Record {
    time: u64,
    /// The complement of the length, so that the longest is first.
    shortness: u64,
    rank: i64,
    track: u32,
    kind: u32,
    shape: u32,
    id: u32,
}

impl From<Item> for Record {
    fn from(Item { time, length, rank, track, kind, shape }: Item) -> Self {
        let (shape, id) = match shape {
            Shape::Call(frame) => (0, frame.0),
            Shape::WeighedCall(frame) => (1, frame.0),
            Shape::Instant(frame) => (2, frame.0),
            Shape::Sample(stack) => (3, stack.0),
        };
        Self { time, shortness: !length, rank, track: track as u32, kind: kind.0, shape, id }
    }
}

impl From<Record> for Item {
    fn from(Record { time, shortness, rank, track, kind, shape, id }: Record) -> Self {
        let shape = match shape {
            0 => Shape::Call(FrameId(id)),
            1 => Shape::WeighedCall(FrameId(id)),
            2 => Shape::Instant(FrameId(id)),
            _ => Shape::Sample(StackId(id)),
        };
        Self { time, length: !shortness, rank, track: track as usize, kind: KindId(kind), shape }
    }
}

/// A path of calls.
#[derive(Clone, Copy, Default)]
struct Path {
    stack: StackId,
    callers: Callers,
    /// Of the innermost call.
    name: StrId,
}

struct OpenCall {
    path: Path,
    end: u64,
}

#[derive(Default)]
pub struct Timeline {
    sorter: Sorter<Record>,
}

impl Timeline {
    #[inline]
    pub fn push(&mut self, item: Item, payload: &[&[u8]]) -> Result<()> {
        self.sorter.push(item.into(), payload)
    }

    /// Sends an event for each item. `threads` are by track.
    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink, threads: &[ThreadId]) -> Result<()> {
        let mut sender = Sender { paths: Map::default(), names: Map::default(), open: Vec::new(), overlaps: 0 };
        sender.open.resize_with(threads.len(), Vec::new);
        self.sorter.drain(|record, payload| {
            let item = Item::from(record);
            let event = Event {
                time: item.time,
                thread: threads[item.track],
                payload,
                ..Event::new(item.kind, StackId::default())
            };
            match sender.complete(catalog, &item, event)? {
                Some(event) => sink.event(catalog, &event),
                None => Ok(()),
            }
        })?;
        if sender.overlaps > 0 {
            catalog.warn(SpanNotice::OverlappingSpans { count: sender.overlaps });
        }
        Ok(())
    }
}

struct Sender {
    paths: Map<(StackId, FrameId), Path>,
    /// Of each frame, as a span's.
    names: Map<FrameId, StrId>,
    /// By track, outermost first.
    open: Vec<Vec<OpenCall>>,
    overlaps: u64,
}

impl Sender {
    /// Gives an item's event its stack, weight and meaning. `None` if it has nothing to count.
    #[inline]
    fn complete<'a>(&mut self, catalog: &mut Catalog, item: &Item, event: Event<'a>) -> Result<Option<Event<'a>>> {
        Ok(match item.shape {
            Shape::Sample(stack) => Some(Event { stack, period: item.length, ..event }),
            Shape::Instant(frame) => Some(Event { stack: self.path_to(catalog, item, frame)?.stack, ..event }),
            Shape::Call(frame) => {
                let OpenCall { path, end } = *self.enter(catalog, item, frame)?;
                let meaning = Meaning::Lasts(path.name, SpanClass::Call);
                Some(Event { stack: path.stack, period: end - item.time, meaning, ..event })
            }
            Shape::WeighedCall(frame) => {
                let stack = self.enter(catalog, item, frame)?.path.stack;
                let period = event.payload.first_chunk().map_or(0, |&bytes| u64::from_ne_bytes(bytes));
                let count = if catalog[item.kind].unit == Unit::SAMPLES { period } else { 1 };
                (period > 0).then_some(Event { stack, period, count, payload: &[], ..event })
            }
        })
    }

    fn enter(&mut self, catalog: &mut Catalog, item: &Item, frame: FrameId) -> Result<&OpenCall> {
        let mut end = item.time.saturating_add(item.length);
        let open = &mut self.open[item.track];
        while let Some(outer) = open.last().filter(|outer| outer.end < end) {
            if outer.end > item.time && end - outer.end <= ROUNDING && outer.end - item.time > end - outer.end {
                end = outer.end;
                break;
            }
            self.overlaps += u64::from(outer.end > item.time.saturating_add(ROUNDING));
            open.pop();
        }
        let path = self.path_to(catalog, item, frame)?;
        let open = &mut self.open[item.track];
        open.push(OpenCall { path, end });
        Ok(&open[open.len() - 1])
    }

    /// The calls that are open at an item's time, and then `frame`.
    #[inline]
    fn path_to(&mut self, catalog: &mut Catalog, item: &Item, frame: FrameId) -> Result<Path> {
        let open = &mut self.open[item.track];
        while open.pop_if(|call| call.end <= item.time).is_some() {}
        let outer = open.last().map(|call| call.path).unwrap_or_default();
        if let Some(&path) = self.paths.get(&(outer.stack, frame)) {
            return Ok(path);
        }
        let name = *self.names.entry(frame).or_insert_with(|| match catalog[frame] {
            Frame::Named(named) => catalog.strings.intern(&catalog.frame_strings[named.name]),
            Frame::Address { .. } => StrId::default(),
        });
        let stack = catalog.stacks.add(&[frame], outer.callers, Novelty::New)?;
        let callers = catalog.stacks.add_callers(&[frame], outer.callers, Novelty::New)?;
        let path = Path { stack, callers, name };
        self.paths.insert((outer.stack, frame), path);
        Ok(path)
    }
}
