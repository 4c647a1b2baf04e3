//! Turns spans and instants, which an input may list in any order, into events with stacks.
//!
//! They are sorted by time, and the stack of each is the spans that enclose it on its track. A
//! track is a thread, or something that the input treats like one. If `a` lasts from 0 to 10 and
//! `b` from 2 to 5, then `b` gets the stack `a;b`.

use crate::diagnostics::{Result, SpanNotice};
use crate::input::io::sorter::ExternalSorter;
use crate::model::{
    Callers, Catalog, Deduplication, Event, Frame, FrameId, KindId, Map, Meaning, Sink, SpanClass,
    StackId, StrId, ThreadId, Unit,
};

/// A span may end this long after the one that encloses it and still count as inside, since writers
/// round starts and lengths separately.
const ROUNDING_NANOSECONDS: u64 = 1000;

/// A span's name together with a stack that the input gave for it. Sites are numbered from 0, in
/// the order of the calls to [`SpanTimeline::add_site`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallSite(pub u32);

/// Whether a [`TrackItem`] is a span, an instant or a sample, and where its stack comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrackItemKind {
    /// A span, whose callers are the spans that are open at its start.
    Call(FrameId),
    /// A span that nests like a call, but whose weight is not its length. The weight is the first
    /// eight bytes of its payload.
    WeightedCall(FrameId),
    /// An instant, whose callers are the spans that are open at its time.
    Instant(FrameId),
    /// An event with a stack of its own. The item's length is its period.
    Sample(StackId),
    /// A span that keeps its whole length where others cross it. A span that starts inside it is
    /// clipped at its end.
    Boundary(FrameId),
    /// A span whose callers are those of its site, whichever spans are open.
    CallAt(CallSite),
    /// An instant whose callers are those of its site.
    InstantAt(CallSite),
}

/// A span, an instant or a sample on a track.
#[derive(Debug, Clone, Copy)]
pub struct TrackItem {
    /// When it starts, in nanoseconds.
    pub time: u64,
    pub length: u64,
    /// Breaks ties: of spans with equal times and lengths, the one with the lowest rank is
    /// outermost. No two items may have the same rank.
    pub rank: i64,
    /// An index into the threads that [`SpanTimeline::send`] is given.
    pub track: usize,
    pub kind: KindId,
    pub shape: TrackItemKind,
}

/// A [`TrackItem`] as plain bytes for the sorter. Its fields are in the order of the sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct SortableItem {
    time: u64,
    /// The bitwise complement of the length, so that a span sorts before those inside it.
    inverted_length: u64,
    rank: i64,
    track: u32,
    kind: u32,
    shape: u32,
    /// The frame, stack or site that the shape holds.
    id: u32,
}

impl From<TrackItem> for SortableItem {
    fn from(
        TrackItem {
            time,
            length,
            rank,
            track,
            kind,
            shape,
        }: TrackItem,
    ) -> Self {
        let (shape, id) = match shape {
            TrackItemKind::Call(frame) => (0, frame.0),
            TrackItemKind::WeightedCall(frame) => (1, frame.0),
            TrackItemKind::Instant(frame) => (2, frame.0),
            TrackItemKind::Sample(stack) => (3, stack.0),
            TrackItemKind::Boundary(frame) => (4, frame.0),
            TrackItemKind::CallAt(site) => (5, site.0),
            TrackItemKind::InstantAt(site) => (6, site.0),
        };
        Self {
            time,
            inverted_length: !length,
            rank,
            track: track as u32,
            kind: kind.0,
            shape,
            id,
        }
    }
}

impl From<SortableItem> for TrackItem {
    fn from(
        SortableItem {
            time,
            inverted_length,
            rank,
            track,
            kind,
            shape,
            id,
        }: SortableItem,
    ) -> Self {
        let shape = match shape {
            0 => TrackItemKind::Call(FrameId(id)),
            1 => TrackItemKind::WeightedCall(FrameId(id)),
            2 => TrackItemKind::Instant(FrameId(id)),
            3 => TrackItemKind::Sample(StackId(id)),
            4 => TrackItemKind::Boundary(FrameId(id)),
            5 => TrackItemKind::CallAt(CallSite(id)),
            _ => TrackItemKind::InstantAt(CallSite(id)),
        };
        Self {
            time,
            length: !inverted_length,
            rank,
            track: track as usize,
            kind: KindId(kind),
            shape,
        }
    }
}

/// A span with all the spans that enclose it.
#[derive(Clone, Copy, Default)]
struct CallPath {
    /// The path as the stack of the span's own event.
    stack: StackId,
    /// The path as the callers of the spans inside it.
    callers: Callers,
    /// The name of the innermost span.
    name: StrId,
}

/// A span that has started, and may not have ended yet.
struct OpenSpan {
    path: CallPath,
    end: u64,
    /// Whether it ends at the end of a [`TrackItemKind::Boundary`].
    is_boundary: bool,
}

/// The frame of a span or an instant, and its path if that does not come from the open spans.
#[derive(Clone, Copy)]
struct SpanCallee {
    frame: FrameId,
    path: Option<CallPath>,
}

impl From<FrameId> for SpanCallee {
    fn from(frame: FrameId) -> Self {
        Self { frame, path: None }
    }
}

impl CallPath {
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

/// The name of `frame`, as a string of the table that holds the names of spans.
fn span_name(catalog: &mut Catalog, frame: FrameId) -> StrId {
    match catalog[frame] {
        Frame::Named(named) => catalog.strings.intern(&catalog.frame_strings[named.name]),
        Frame::Address { .. } => StrId::default(),
    }
}

/// Collects the items of an input, and sends them in time order once all are known.
#[derive(Default)]
pub struct SpanTimeline {
    sorter: ExternalSorter<SortableItem>,
    /// The frame and the path of each [`CallSite`].
    sites: Vec<SpanCallee>,
}

impl SpanTimeline {
    #[inline]
    pub fn push(&mut self, item: TrackItem, payload: &[&[u8]]) -> Result<()> {
        self.sorter.push(item.into(), payload)
    }

    /// Adds the next [`CallSite`]: `frame`, called from `stack`. Without a stack it nests as any
    /// other call does.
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
            path = Some(CallPath::new(catalog, frame, name, callers)?);
        }
        self.sites.push(SpanCallee { frame, path });
        Ok(())
    }

    /// The stack of a site, with its own frame, if it has one.
    pub fn stack_at(&self, site: CallSite) -> Option<StackId> {
        self.sites[site.0 as usize].path.map(|path| path.stack)
    }

    /// Sends an event for each item, in time order. `threads` has the thread of each track.
    pub fn send(
        self,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
        threads: &[ThreadId],
    ) -> Result<()> {
        let mut nester = SpanNester {
            sites: self.sites,
            paths: Map::default(),
            names: Map::default(),
            open: Vec::new(),
            overlaps: 0,
        };
        nester.open.resize_with(threads.len(), Vec::new);
        self.sorter.drain(|record, payload| {
            let item = TrackItem::from(record);
            let event = Event {
                time: item.time,
                thread: threads[item.track],
                payload,
                ..Event::new(item.kind, StackId::default())
            };
            match nester.complete(catalog, &item, event)? {
                Some(event) => sink.event(catalog, &event),
                None => Ok(()),
            }
        })?;
        if nester.overlaps > 0 {
            catalog.warn(SpanNotice::OverlappingSpans {
                count: nester.overlaps,
            });
        }
        Ok(())
    }
}

/// Follows which spans are open on each track, as the items go by in time order.
struct SpanNester {
    sites: Vec<SpanCallee>,
    /// The path that results from entering a frame inside a stack.
    paths: Map<(StackId, FrameId), CallPath>,
    /// Caches [`span_name`] for each frame.
    names: Map<FrameId, StrId>,
    /// The open spans of each track, outermost first.
    open: Vec<Vec<OpenSpan>>,
    /// How many times a span started inside another and ended after it.
    overlaps: u64,
}

impl SpanNester {
    /// Gives an item's event its stack, weight and meaning. `None` if it has nothing to count.
    #[inline]
    fn complete<'a>(
        &mut self,
        catalog: &mut Catalog,
        item: &TrackItem,
        event: Event<'a>,
    ) -> Result<Option<Event<'a>>> {
        let callee = match item.shape {
            TrackItemKind::Sample(stack) => {
                return Ok(Some(Event {
                    stack,
                    period: item.length,
                    ..event
                }));
            }
            TrackItemKind::CallAt(site) | TrackItemKind::InstantAt(site) => {
                self.sites[site.0 as usize]
            }
            TrackItemKind::Call(frame)
            | TrackItemKind::WeightedCall(frame)
            | TrackItemKind::Instant(frame)
            | TrackItemKind::Boundary(frame) => frame.into(),
        };
        Ok(match item.shape {
            TrackItemKind::Instant(_) | TrackItemKind::InstantAt(_) => Some(Event {
                stack: self.path_to(catalog, item, callee)?.stack,
                ..event
            }),
            TrackItemKind::WeightedCall(_) => {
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
                let OpenSpan { path, end, .. } = *self.enter(catalog, item, callee)?;
                let meaning = Meaning::CompleteSpan(path.name, SpanClass::Call);
                Some(Event {
                    stack: path.stack,
                    period: end - item.time,
                    meaning,
                    ..event
                })
            }
        })
    }

    /// Opens the span of `item`. An open span that would end before it is closed, unless the new
    /// span is clipped to fit: at a boundary, or where the excess is only rounding.
    #[inline]
    fn enter(
        &mut self,
        catalog: &mut Catalog,
        item: &TrackItem,
        callee: SpanCallee,
    ) -> Result<&OpenSpan> {
        let mut end = item.time.saturating_add(item.length);
        let may_be_cut = !matches!(item.shape, TrackItemKind::Boundary(_));
        let open = &mut self.open[item.track];
        while let Some(outer) = open.last().filter(|outer| outer.end < end) {
            if may_be_cut && outer.end > item.time {
                let excess = end - outer.end;
                if outer.is_boundary
                    || (excess <= ROUNDING_NANOSECONDS && outer.end - item.time > excess)
                {
                    end = outer.end;
                    break;
                }
                self.overlaps +=
                    u64::from(outer.end > item.time.saturating_add(ROUNDING_NANOSECONDS));
            }
            open.pop();
        }
        let is_boundary = !may_be_cut
            || open
                .last()
                .is_some_and(|outer| outer.is_boundary && outer.end == end);
        let path = self.path_to(catalog, item, callee)?;
        let open = &mut self.open[item.track];
        open.push(OpenSpan {
            path,
            end,
            is_boundary,
        });
        Ok(&open[open.len() - 1])
    }

    /// Closes the spans that have ended by the time of `item`, and returns the callee's path: its
    /// own if it has one, or else the open spans and then its frame.
    #[inline]
    fn path_to(
        &mut self,
        catalog: &mut Catalog,
        item: &TrackItem,
        SpanCallee { frame, path }: SpanCallee,
    ) -> Result<CallPath> {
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
        let path = CallPath::new(catalog, frame, name, outer.callers)?;
        self.paths.insert((outer.stack, frame), path);
        Ok(path)
    }
}
