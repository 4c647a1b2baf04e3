//! Dispatches each trace event by its phase (`ph`), and sends the results once all have been read.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::args;
use super::args::ArgumentsDecoder;
use super::export::{SeriesDescription, SeriesKinds};
use super::producers::{is_clang_header, is_summary};
use super::profiles::EmbeddedProfiles;
use super::raw_event::ChromeEvent;
use super::span_pairing::{
    EdgeKind, MAX_SEARCHED_BY_ID, MAX_SEARCHED_ON_THREAD, PairedSpan, SpanEdge, SpanPairer,
};
use super::stacks::{EventStackId, EventStacks};
use super::tracks::ChromeTracks;
use crate::diagnostics::{Result, SpanNotice};
use crate::input::shared::timeline::{CallSite, SpanTimeline, TrackItem, TrackItemKind};
use crate::model::{
    Catalog, EventKind, FrameId, Interner, KindId, Map, Sink, SliceInterner, TimeRange, Unit,
};

/// The kinds of event that a Chrome trace yields, in the order in which a report prefers them.
#[derive(Clone, Copy)]
struct ChromeKinds {
    cpu: KindId,
    span: KindId,
    /// Spans that belong to no thread, and may overlap.
    asynchronous: KindId,
    instant: KindId,
}

/// The arguments of a `process_name` or `thread_name` event.
#[derive(serde::Deserialize)]
struct MetadataArguments {
    name: String,
    series: Option<SeriesDescription>,
}

/// Guesses whether the writer lists a span before those inside it, or after them as clang does.
/// That decides which of two spans with equal times is the outer one.
#[derive(Default)]
struct NestingOrder {
    /// The track and the times of the previous span.
    latest: Option<(usize, TimeRange)>,
    /// How many spans enclosed the one before them, less how many lay inside it.
    inner_first: i64,
}

impl NestingOrder {
    /// Counts one span as evidence, and returns its rank: of spans with equal times, the lowest
    /// rank is outermost. `number` is its sequence number in the file.
    fn rank(&mut self, track: usize, span: TimeRange, number: i64) -> i64 {
        if let Some((_, latest)) = self
            .latest
            .replace((track, span))
            .filter(|&(latest, _)| latest == track)
        {
            self.inner_first +=
                i64::from(span.hull(latest) == span) - i64::from(span.hull(latest) == latest);
        }
        if self.inner_first > 0 {
            -number
        } else {
            number
        }
    }
}

/// Collects the events of one trace. Nothing can be sent before the end, since events come in any
/// order, and thread names and `stackFrames` may come last.
pub struct ChromeEventCollector<'c> {
    pub catalog: &'c mut Catalog,
    pub stacks: EventStacks,
    /// The stack and the name of each distinct event that has a stack of its own.
    sites: Interner<(EventStackId, FrameId)>,
    profiles: EmbeddedProfiles,
    kinds: ChromeKinds,
    tracks: ChromeTracks,
    series: SeriesKinds,
    timeline: SpanTimeline,
    /// The edges of spans that nest on a thread.
    thread_spans: SpanPairer,
    /// The edges of asynchronous spans, which pair by id.
    asynchronous: SpanPairer,
    /// For each track, the beginnings of clang's header spans that have not ended yet, each with
    /// its payload.
    open_headers: Map<usize, Vec<(SpanEdge, Vec<u8>)>>,
    /// Numbers the distinct names, as they are written in the JSON.
    names: SliceInterner<u8>,
    /// The frame of each name, indexed by its number in `names`.
    frames: Vec<FrameId>,
    nesting_order: NestingOrder,
    hasher: foldhash::quality::FixedState,
    count: i64,
    /// The latest time in the trace, at which spans that never end are closed.
    last_time: u64,
    /// How many events were skipped because they lack a time or have malformed arguments.
    unusable: u64,
    /// Whether the sink reads payloads. If not, they are left empty to save memory.
    keeps_payloads: bool,
}

impl<'c> ChromeEventCollector<'c> {
    pub fn new(catalog: &'c mut Catalog, keeps_payloads: bool) -> Self {
        catalog.has_times = true;
        catalog.tid_zero_is_ordinary = true;
        let with_arguments = |name, unit| EventKind {
            unit,
            decoder: Some(Arc::new(ArgumentsDecoder)),
            ..EventKind::new(name)
        };
        let kinds = ChromeKinds {
            cpu: catalog.declare_kind(EventKind::sampled("cpu", Unit::NANOSECONDS)),
            span: catalog.declare_kind(with_arguments("span", Unit::NANOSECONDS)),
            asynchronous: catalog.declare_kind(with_arguments("async", Unit::NANOSECONDS)),
            instant: catalog.declare_kind(with_arguments("instant", Unit::SAMPLES)),
        };
        Self {
            catalog,
            stacks: EventStacks::default(),
            sites: Interner::default(),
            profiles: EmbeddedProfiles::default(),
            kinds,
            tracks: ChromeTracks::default(),
            series: SeriesKinds::default(),
            timeline: SpanTimeline::default(),
            thread_spans: SpanPairer::default(),
            asynchronous: SpanPairer::default(),
            open_headers: Map::default(),
            names: SliceInterner::default(),
            frames: Vec::new(),
            nesting_order: NestingOrder::default(),
            hasher: foldhash::quality::FixedState::default(),
            count: 0,
            last_time: 0,
            unusable: 0,
            keeps_payloads,
        }
    }

    /// How many elements of `traceEvents` have been read.
    pub fn count(&self) -> i64 {
        self.count
    }

    /// Adds one element of `traceEvents`.
    #[inline]
    pub fn add(&mut self, event: &ChromeEvent<'_>) -> Result<()> {
        self.count += 1;
        let added = match (event.ph.unquoted(), event.name.unquoted()) {
            ("M", _) => self.add_metadata(event).map(Some)?,
            ("P", "Profile" | "ProfileChunk") | ("I" | "i", "CpuProfile") => {
                self.profiles
                    .add(event, self.tracks.index_of(event), self.count)
            }
            ("P", _) if self.stacks.intern(event).is_some() => self.add_sample(event).map(Some)?,
            ("X", _) if is_summary(event) => Some(()),
            (phase @ ("X" | "B" | "E" | "b" | "e" | "S" | "F" | "I" | "i" | "R" | "n"), _) => {
                self.add_timed(phase, event)?
            }
            // Counters, flows, objects and the like have no stacks.
            _ => Some(()),
        };
        self.unusable += u64::from(added.is_none());
        Ok(())
    }

    /// Adds a single sample: a `P` event with a stack, or an element of the top-level `samples`.
    pub fn add_sample(&mut self, event: &ChromeEvent<'_>) -> Result<()> {
        match event.ts.nanoseconds().zip(self.stacks.intern(event)) {
            Some((time, stack)) => {
                self.profiles
                    .add_listed(self.tracks.index_of(event), time, stack)
            }
            None => self.unusable += 1,
        }
        Ok(())
    }

    /// Applies an `M` event that names a process or a thread.
    fn add_metadata(&mut self, event: &ChromeEvent<'_>) -> Result<()> {
        let Ok(MetadataArguments { name, series }) = serde_json::from_str(event.args.json()) else {
            return Ok(());
        };
        match event.name.unquoted() {
            "process_name" => self.tracks.name_process(event, name),
            "thread_name" => {
                let track = self.tracks.index_of(event);
                let track = &mut self.tracks.all[track];
                track.series = series
                    .as_ref()
                    .map(|series| self.series.declare(self.catalog, series))
                    .transpose()?;
                track.name = Some(series.map_or(name, |series| series.thread));
            }
            _ => {}
        }
        Ok(())
    }

    /// The frame that stands for an event's name.
    #[inline]
    fn frame(&mut self, event: &ChromeEvent<'_>) -> FrameId {
        let number = self.names.intern(event.name.json().as_bytes()) as usize;
        if number == self.frames.len() {
            let name = event.name.event_name(event.cat);
            self.frames
                .push(
                    self.catalog
                        .named_frame(if name.is_empty() { "(unnamed)" } else { &name }),
                );
        }
        self.frames[number]
    }

    /// Adds a span, an edge of one, or an instant. Returns `None` if the event cannot be used.
    #[inline]
    fn add_timed(&mut self, phase: &str, event: &ChromeEvent<'_>) -> Result<Option<()>> {
        let Some(time) = event.ts.nanoseconds() else {
            return Ok(None);
        };
        let length = if phase == "X" {
            event.dur.nanoseconds().or_else(|| event.tdur.nanoseconds())
        } else {
            None
        };
        let end = time.saturating_add(length.unwrap_or(0));
        self.last_time = self.last_time.max(end);
        let track = self.tracks.index_of(event);
        let frame = self.frame(event);
        let number = self.count;
        let payload = args::payload(event);
        let payload = if self.keeps_payloads {
            &payload[..]
        } else {
            &[]
        };
        let site = self
            .stacks
            .intern(event)
            .map(|stack| CallSite(self.sites.intern((stack, frame))));
        let shape = site.map_or(TrackItemKind::Call(frame), TrackItemKind::CallAt);
        let item = TrackItem {
            time,
            length: end - time,
            rank: number,
            track,
            kind: self.kinds.span,
            shape,
        };
        let begin = SpanEdge {
            time,
            number,
            scope: track as u64,
            track,
            frame,
            site,
            edge: EdgeKind::Begin,
        };
        let edge = if event.name.unquoted().is_empty() {
            EdgeKind::NamelessEnd
        } else {
            EdgeKind::End
        };
        let arguments = [if self.keeps_payloads {
            event.args.json().as_bytes()
        } else {
            &[]
        }];
        match phase {
            "X" if let Some(series) = self.tracks.all[track].series => {
                return series.add(self.catalog, &mut self.timeline, event, item, frame);
            }
            "X" if length.is_some() => {
                let rank = self
                    .nesting_order
                    .rank(track, TimeRange { start: time, end }, number);
                self.timeline.push(TrackItem { rank, ..item }, payload)
            }
            // A complete event without a duration was still running when the trace was written. It
            // gets a scope in which nothing can end it.
            "X" => self.thread_spans.push(
                SpanEdge {
                    scope: u64::MAX,
                    ..begin
                },
                payload,
            ),
            "B" => self.thread_spans.push(begin, payload),
            "E" => self
                .thread_spans
                .push(SpanEdge { edge, ..begin }, &arguments),
            "b" if is_clang_header(event) => {
                self.open_headers
                    .entry(track)
                    .or_default()
                    .push((begin, payload.concat()));
                Ok(())
            }
            "e" if is_clang_header(event) => self.end_header(SpanEdge { edge, ..begin }),
            "b" | "S" => self.asynchronous.push(
                SpanEdge {
                    scope: self.scope(event),
                    ..begin
                },
                payload,
            ),
            "e" | "F" => self.asynchronous.push(
                SpanEdge {
                    scope: self.scope(event),
                    edge,
                    ..begin
                },
                &arguments,
            ),
            _ => {
                let shape = site.map_or(TrackItemKind::Instant(frame), TrackItemKind::InstantAt);
                self.timeline.push(
                    TrackItem {
                        kind: self.kinds.instant,
                        shape,
                        ..item
                    },
                    payload,
                )
            }
        }
        .map(Some)
    }

    /// Ends one of clang's header spans. They all have the same name and id, and several may begin
    /// in one microsecond. So their edges pair in the order of the file, where clang writes each
    /// end straight after its beginning, and not in the order of time.
    fn end_header(&mut self, end: SpanEdge) -> Result<()> {
        let Some((begin, payload)) = self.open_headers.get_mut(&end.track).and_then(Vec::pop)
        else {
            return self.thread_spans.push(end, &[]);
        };
        let SpanEdge {
            time, track, frame, ..
        } = begin;
        let length = end.time.saturating_sub(time);
        // A header ends after those that it includes, so of two with equal times the later in the
        // file is outer.
        let item = TrackItem {
            time,
            length,
            rank: -end.number,
            track,
            kind: self.kinds.span,
            shape: TrackItemKind::Boundary(frame),
        };
        self.timeline.push(item, &[&payload])
    }

    /// A hash of what the two edges of an asynchronous span share. An id is global to all
    /// processes, unless it is `id2.local`.
    fn scope(&self, event: &ChromeEvent<'_>) -> u64 {
        let (is_local, id) = match event.id2.json().split_once(':') {
            Some((key, value)) => (
                key.contains("local"),
                value.trim_end_matches('}').trim_ascii().trim_matches('"'),
            ),
            None => (event.id.json().is_empty(), event.id.unquoted()),
        };
        self.hasher.hash_one((
            is_local.then(|| event.pid.unquoted()),
            event.cat.unquoted(),
            event.scope.unquoted(),
            id,
        ))
    }

    /// Pairs the edges, resolves the stacks, and sends everything in order of time.
    pub fn send(self, sink: &mut dyn Sink) -> Result<()> {
        let Self {
            catalog,
            kinds,
            mut timeline,
            mut thread_spans,
            last_time,
            ..
        } = self;
        let mut stacks = self.stacks.resolve(catalog)?;
        for &(stack, frame) in self.sites.iter() {
            let callers = stacks.find(catalog, stack)?;
            timeline.add_site(catalog, callers, frame)?;
        }
        for (begin, payload) in self.open_headers.into_values().flatten() {
            thread_spans.push(begin, &[&payload])?;
        }
        let item = |span: &PairedSpan<'_>, kind, shape| {
            let &PairedSpan {
                time,
                length,
                number,
                track,
                ..
            } = span;
            TrackItem {
                time,
                length,
                rank: number,
                track,
                kind,
                shape,
            }
        };
        let processes = self.tracks.processes();
        let unpaired =
            thread_spans.pair(last_time, &processes, MAX_SEARCHED_ON_THREAD, |span| {
                let shape = span
                    .site
                    .map_or(TrackItemKind::Call(span.frame), TrackItemKind::CallAt);
                timeline.push(item(&span, kinds.span, shape), &span.payload)
            })?;
        self.asynchronous
            .pair(last_time, &processes, MAX_SEARCHED_BY_ID, |span| {
                let own = span.site.and_then(|site| timeline.stack_at(site));
                let shape =
                    TrackItemKind::Sample(own.map_or_else(|| catalog.stack(&[span.frame]), Ok)?);
                timeline.push(item(&span, kinds.asynchronous, shape), &span.payload)
            })?;
        for (rank, sample) in (self.count + 1..).zip(self.profiles.samples(catalog, &mut stacks)?) {
            let shape = TrackItemKind::Sample(sample.stack);
            timeline.push(
                TrackItem {
                    time: sample.time,
                    length: sample.length,
                    rank,
                    track: sample.track,
                    kind: kinds.cpu,
                    shape,
                },
                &[],
            )?;
        }
        if unpaired.beginnings + unpaired.ends > 0 {
            catalog.warn(SpanNotice::UnpairedEdges {
                beginnings: unpaired.beginnings,
                ends: unpaired.ends,
            });
        }
        if self.unusable > 0 {
            catalog.warn(SpanNotice::UnusableEvents {
                count: self.unusable,
            });
        }
        let threads = self.tracks.threads(catalog);
        timeline.send(catalog, sink, &threads)
    }
}
