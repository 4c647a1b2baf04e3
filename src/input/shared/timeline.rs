//! Spans and moments that an input lists in any order. They are put in order of time, and a span's stack is the spans
//! that it lies in on its track.

use crate::diagnostics::{Result, SpanNotice};
use crate::input::io::sorter::Sorter;
use crate::model::{
    Callers, Catalog, Deduplication, Event, Frame, FrameId, KindId, Map, Meaning, Sink, SpanClass,
    StackId, StrId, ThreadId, Unit,
};

/// A span may end this many nanoseconds after the one that it is in, since writers round starts and lengths apart.
const ROUNDING: u64 = 1000;

/// A name with a stack of its own, numbered from 0 in the order of [`Timeline::add_site`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallSite(pub u32);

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
    /// A call that keeps its whole length where others cross it: one that starts inside it is cut at its end.
    Boundary(FrameId),
    /// A call whose callers are those of its site, whichever calls are open.
    CallAt(CallSite),
    /// A moment whose callers are those of its site.
    InstantAt(CallSite),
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
    fn from(
        Item {
            time,
            length,
            rank,
            track,
            kind,
            shape,
        }: Item,
    ) -> Self {
        let (shape, id) = match shape {
            Shape::Call(frame) => (0, frame.0),
            Shape::WeighedCall(frame) => (1, frame.0),
            Shape::Instant(frame) => (2, frame.0),
            Shape::Sample(stack) => (3, stack.0),
            Shape::Boundary(frame) => (4, frame.0),
            Shape::CallAt(site) => (5, site.0),
            Shape::InstantAt(site) => (6, site.0),
        };
        Self {
            time,
            shortness: !length,
            rank,
            track: track as u32,
            kind: kind.0,
            shape,
            id,
        }
    }
}

impl From<Record> for Item {
    fn from(
        Record {
            time,
            shortness,
            rank,
            track,
            kind,
            shape,
            id,
        }: Record,
    ) -> Self {
        let shape = match shape {
            0 => Shape::Call(FrameId(id)),
            1 => Shape::WeighedCall(FrameId(id)),
            2 => Shape::Instant(FrameId(id)),
            3 => Shape::Sample(StackId(id)),
            4 => Shape::Boundary(FrameId(id)),
            5 => Shape::CallAt(CallSite(id)),
            _ => Shape::InstantAt(CallSite(id)),
        };
        Self {
            time,
            length: !shortness,
            rank,
            track: track as usize,
            kind: KindId(kind),
            shape,
        }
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
    /// Whether it ends at the end of a [`Shape::Boundary`].
    is_boundary: bool,
}

/// The frame of a call or a moment, and its path if that does not come from the calls that are open.
#[derive(Clone, Copy)]
struct Callee {
    frame: FrameId,
    path: Option<Path>,
}

impl From<FrameId> for Callee {
    fn from(frame: FrameId) -> Self {
        Self { frame, path: None }
    }
}

impl Path {
    fn new(catalog: &mut Catalog, frame: FrameId, name: StrId, callers: Callers) -> Result<Self> {
        let stack = catalog.stacks.add(&[frame], callers, Deduplication::New)?;
        Ok(Self {
            stack,
            callers: catalog
                .stacks
                .add_callers(&[frame], callers, Deduplication::New)?,
            name,
        })
    }
}

fn span_name(catalog: &mut Catalog, frame: FrameId) -> StrId {
    match catalog[frame] {
        Frame::Named(named) => catalog.strings.intern(&catalog.frame_strings[named.name]),
        Frame::Address { .. } => StrId::default(),
    }
}

#[derive(Default)]
pub struct Timeline {
    sorter: Sorter<Record>,
    sites: Vec<Callee>,
}

impl Timeline {
    #[inline]
    pub fn push(&mut self, item: Item, payload: &[&[u8]]) -> Result<()> {
        self.sorter.push(item.into(), payload)
    }

    /// Adds the next [`CallSite`]: `frame`, called from `stack`. Without a stack it nests as any other call does.
    pub fn add_site(
        &mut self,
        catalog: &mut Catalog,
        stack: Option<StackId>,
        frame: FrameId,
    ) -> Result<()> {
        let frames = stack.map_or(Vec::new(), |stack| catalog.stacks.to_vec(stack));
        let mut path = None;
        if !frames.is_empty() {
            // A span that is named after its function is at the top of its own stack already.
            let callers = frames.strip_prefix(&[frame]).unwrap_or(&frames);
            let callers = match callers {
                [] => Callers::default(),
                _ => catalog.stacks.add_callers(
                    callers,
                    Callers::default(),
                    Deduplication::MaybeKnown,
                )?,
            };
            let name = span_name(catalog, frame);
            path = Some(Path::new(catalog, frame, name, callers)?);
        }
        self.sites.push(Callee { frame, path });
        Ok(())
    }

    /// The stack of a site, with its own frame, if it has one.
    pub fn stack_at(&self, site: CallSite) -> Option<StackId> {
        self.sites[site.0 as usize].path.map(|path| path.stack)
    }

    /// Sends an event for each item. `threads` are by track.
    pub fn send(
        self,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
        threads: &[ThreadId],
    ) -> Result<()> {
        let mut sender = Sender {
            sites: self.sites,
            paths: Map::default(),
            names: Map::default(),
            open: Vec::new(),
            overlaps: 0,
        };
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
            catalog.warn(SpanNotice::OverlappingSpans {
                count: sender.overlaps,
            });
        }
        Ok(())
    }
}

struct Sender {
    sites: Vec<Callee>,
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
    fn complete<'a>(
        &mut self,
        catalog: &mut Catalog,
        item: &Item,
        event: Event<'a>,
    ) -> Result<Option<Event<'a>>> {
        let callee = match item.shape {
            Shape::Sample(stack) => {
                return Ok(Some(Event {
                    stack,
                    period: item.length,
                    ..event
                }));
            }
            Shape::CallAt(site) | Shape::InstantAt(site) => self.sites[site.0 as usize],
            Shape::Call(frame)
            | Shape::WeighedCall(frame)
            | Shape::Instant(frame)
            | Shape::Boundary(frame) => frame.into(),
        };
        Ok(match item.shape {
            Shape::Instant(_) | Shape::InstantAt(_) => Some(Event {
                stack: self.path_to(catalog, item, callee)?.stack,
                ..event
            }),
            Shape::WeighedCall(_) => {
                let stack = self.enter(catalog, item, callee)?.path.stack;
                let period = event
                    .payload
                    .first_chunk()
                    .map_or(0, |&bytes| u64::from_ne_bytes(bytes));
                let count = if catalog[item.kind].unit == Unit::SAMPLES {
                    period
                } else {
                    1
                };
                (period > 0).then_some(Event {
                    stack,
                    period,
                    count,
                    payload: &[],
                    ..event
                })
            }
            _ => {
                let OpenCall { path, end, .. } = *self.enter(catalog, item, callee)?;
                let meaning = Meaning::Lasts(path.name, SpanClass::Call);
                Some(Event {
                    stack: path.stack,
                    period: end - item.time,
                    meaning,
                    ..event
                })
            }
        })
    }

    #[inline]
    fn enter(&mut self, catalog: &mut Catalog, item: &Item, callee: Callee) -> Result<&OpenCall> {
        let mut end = item.time.saturating_add(item.length);
        let may_be_cut = !matches!(item.shape, Shape::Boundary(_));
        let open = &mut self.open[item.track];
        while let Some(outer) = open.last().filter(|outer| outer.end < end) {
            if may_be_cut && outer.end > item.time {
                let excess = end - outer.end;
                if outer.is_boundary || (excess <= ROUNDING && outer.end - item.time > excess) {
                    end = outer.end;
                    break;
                }
                self.overlaps += u64::from(outer.end > item.time.saturating_add(ROUNDING));
            }
            open.pop();
        }
        let is_boundary = !may_be_cut
            || open
                .last()
                .is_some_and(|outer| outer.is_boundary && outer.end == end);
        let path = self.path_to(catalog, item, callee)?;
        let open = &mut self.open[item.track];
        open.push(OpenCall {
            path,
            end,
            is_boundary,
        });
        Ok(&open[open.len() - 1])
    }

    /// The callee's own path, or else the calls that are open at an item's time and then its frame.
    #[inline]
    fn path_to(
        &mut self,
        catalog: &mut Catalog,
        item: &Item,
        Callee { frame, path }: Callee,
    ) -> Result<Path> {
        let open = &mut self.open[item.track];
        while open.pop_if(|call| call.end <= item.time).is_some() {}
        if let Some(path) = path {
            return Ok(path);
        }
        let outer = open.last().map(|call| call.path).unwrap_or_default();
        if let Some(&path) = self.paths.get(&(outer.stack, frame)) {
            return Ok(path);
        }
        let name = *self
            .names
            .entry(frame)
            .or_insert_with(|| span_name(catalog, frame));
        let path = Path::new(catalog, frame, name, outer.callers)?;
        self.paths.insert((outer.stack, frame), path);
        Ok(path)
    }
}
