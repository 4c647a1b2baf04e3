//! Sorts trace events by their phases, and sends them once all are known.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::args;
use super::args::Arguments;
use super::brackets::{Bracket, Brackets, Edge, MOST_SEARCHED, MOST_SEARCHED_BY_ID, Paired};
use super::export::{Description, KnownSeries};
use super::producers::{is_clang_header, is_summary};
use super::profiles::Profiles;
use super::raw::Event;
use super::stacks::{OwnStacks, StackNumber};
use super::tracks::Tracks;
use crate::diagnostics::{Result, SpanNotice};
use crate::input::shared::timeline::{CallSite, Item, Shape, Timeline};
use crate::model::{
    Catalog, EventKind, FrameId, Interner, KindId, Map, Sink, Slices, TimeRange, Unit,
};

/// In the order in which a report prefers them.
#[derive(Clone, Copy)]
struct Kinds {
    cpu: KindId,
    span: KindId,
    /// Spans that belong to no thread, and may overlap.
    asynchronous: KindId,
    instant: KindId,
}

#[derive(serde::Deserialize)]
struct Metadata {
    name: String,
    series: Option<Description>,
}

/// Whether a writer lists a span before those inside it, or after them as clang does. It decides which of two spans
/// with equal times is the outer one.
#[derive(Default)]
struct Listing {
    latest: Option<(usize, TimeRange)>,
    inner_first: i64,
}

impl Listing {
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

pub struct Events<'c> {
    pub catalog: &'c mut Catalog,
    pub stacks: OwnStacks,
    /// The stack and the name of each distinct event that has a stack of its own.
    sites: Interner<(StackNumber, FrameId)>,
    profiles: Profiles,
    kinds: Kinds,
    tracks: Tracks,
    series: KnownSeries,
    timeline: Timeline,
    brackets: Brackets,
    asynchronous: Brackets,
    /// By track, the beginnings of clang's headers that have not ended yet, each with its payload.
    open_headers: Map<usize, Vec<(Bracket, Vec<u8>)>>,
    /// Names as they are written, and the frame of each.
    names: Slices<u8>,
    frames: Vec<FrameId>,
    listing: Listing,
    hasher: foldhash::quality::FixedState,
    count: i64,
    last_time: u64,
    unusable: u64,
    keeps_payloads: bool,
}

impl<'c> Events<'c> {
    pub fn new(catalog: &'c mut Catalog, keeps_payloads: bool) -> Self {
        catalog.has_times = true;
        catalog.tid_zero_is_ordinary = true;
        let with_arguments = |name, unit| EventKind {
            unit,
            decoder: Some(Arc::new(Arguments)),
            ..EventKind::new(name)
        };
        let kinds = Kinds {
            cpu: catalog.declare(EventKind::sampled("cpu", Unit::NANOSECONDS)),
            span: catalog.declare(with_arguments("span", Unit::NANOSECONDS)),
            asynchronous: catalog.declare(with_arguments("async", Unit::NANOSECONDS)),
            instant: catalog.declare(with_arguments("instant", Unit::SAMPLES)),
        };
        Self {
            catalog,
            stacks: OwnStacks::default(),
            sites: Interner::default(),
            profiles: Profiles::default(),
            kinds,
            tracks: Tracks::default(),
            series: KnownSeries::default(),
            timeline: Timeline::default(),
            brackets: Brackets::default(),
            asynchronous: Brackets::default(),
            open_headers: Map::default(),
            names: Slices::default(),
            frames: Vec::new(),
            listing: Listing::default(),
            hasher: foldhash::quality::FixedState::default(),
            count: 0,
            last_time: 0,
            unusable: 0,
            keeps_payloads,
        }
    }

    /// How many events there have been.
    pub fn count(&self) -> i64 {
        self.count
    }

    #[inline]
    pub fn take(&mut self, event: &Event<'_>) -> Result<()> {
        self.count += 1;
        let taken = match (event.ph.bare(), event.name.bare()) {
            ("M", _) => self.take_metadata(event).map(Some)?,
            ("P", "Profile" | "ProfileChunk") | ("I" | "i", "CpuProfile") => {
                self.profiles.take(event, self.tracks.of(event), self.count)
            }
            ("P", _) if self.stacks.number(event).is_some() => self.take_sample(event).map(Some)?,
            ("X", _) if is_summary(event) => Some(()),
            (phase @ ("X" | "B" | "E" | "b" | "e" | "S" | "F" | "I" | "i" | "R" | "n"), _) => {
                self.take_timed(phase, event)?
            }
            // Counters, flows, objects and the like have no stacks.
            _ => Some(()),
        };
        self.unusable += u64::from(taken.is_none());
        Ok(())
    }

    pub fn take_sample(&mut self, event: &Event<'_>) -> Result<()> {
        match event.ts.nanoseconds().zip(self.stacks.number(event)) {
            Some((time, stack)) => self
                .profiles
                .take_listed(self.tracks.of(event), time, stack),
            None => self.unusable += 1,
        }
        Ok(())
    }

    fn take_metadata(&mut self, event: &Event<'_>) -> Result<()> {
        let Ok(Metadata { name, series }) = serde_json::from_str(event.args.json()) else {
            return Ok(());
        };
        match event.name.bare() {
            "process_name" => self.tracks.name_process(event, name),
            "thread_name" => {
                let track = self.tracks.of(event);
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

    #[inline]
    fn frame(&mut self, event: &Event<'_>) -> FrameId {
        let number = self.names.intern(event.name.json().as_bytes()) as usize;
        if number == self.frames.len() {
            let name = event.name.name_in(event.cat);
            self.frames
                .push(
                    self.catalog
                        .named_frame(if name.is_empty() { "(unnamed)" } else { &name }),
                );
        }
        self.frames[number]
    }

    /// `None` if it has no time that can be used.
    #[inline]
    fn take_timed(&mut self, phase: &str, event: &Event<'_>) -> Result<Option<()>> {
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
        let track = self.tracks.of(event);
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
            .number(event)
            .map(|stack| CallSite(self.sites.intern((stack, frame))));
        let shape = site.map_or(Shape::Call(frame), Shape::CallAt);
        let item = Item {
            time,
            length: end - time,
            rank: number,
            track,
            kind: self.kinds.span,
            shape,
        };
        let begin = Bracket {
            time,
            number,
            scope: track as u64,
            track,
            frame,
            site,
            edge: Edge::Begin,
        };
        let edge = if event.name.bare().is_empty() {
            Edge::NamelessEnd
        } else {
            Edge::End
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
                    .listing
                    .rank(track, TimeRange { start: time, end }, number);
                self.timeline.push(Item { rank, ..item }, payload)
            }
            // It was still running when the trace was written, and nothing can end it.
            "X" => self.brackets.push(
                Bracket {
                    scope: u64::MAX,
                    ..begin
                },
                payload,
            ),
            "B" => self.brackets.push(begin, payload),
            "E" => self.brackets.push(Bracket { edge, ..begin }, &arguments),
            "b" if is_clang_header(event) => {
                self.open_headers
                    .entry(track)
                    .or_default()
                    .push((begin, payload.concat()));
                Ok(())
            }
            "e" if is_clang_header(event) => self.end_header(Bracket { edge, ..begin }),
            "b" | "S" => self.asynchronous.push(
                Bracket {
                    scope: self.scope(event),
                    ..begin
                },
                payload,
            ),
            "e" | "F" => self.asynchronous.push(
                Bracket {
                    scope: self.scope(event),
                    edge,
                    ..begin
                },
                &arguments,
            ),
            _ => {
                let shape = site.map_or(Shape::Instant(frame), Shape::InstantAt);
                self.timeline.push(
                    Item {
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

    /// All headers have the same name and id, and several may begin in one microsecond. So their edges pair in the
    /// order of the file, where clang writes each end straight after its beginning, and not in the order of time.
    fn end_header(&mut self, end: Bracket) -> Result<()> {
        let Some((begin, payload)) = self.open_headers.get_mut(&end.track).and_then(Vec::pop)
        else {
            return self.brackets.push(end, &[]);
        };
        let Bracket {
            time, track, frame, ..
        } = begin;
        let length = end.time.saturating_sub(time);
        // A header ends after those that it includes, so of two with equal times the later in the file is outer.
        let item = Item {
            time,
            length,
            rank: -end.number,
            track,
            kind: self.kinds.span,
            shape: Shape::Boundary(frame),
        };
        self.timeline.push(item, &[&payload])
    }

    /// What the two edges of an asynchronous span share. An id holds in every process, unless it is `id2.local`.
    fn scope(&self, event: &Event<'_>) -> u64 {
        let (is_local, id) = match event.id2.json().split_once(':') {
            Some((key, value)) => (
                key.contains("local"),
                value.trim_end_matches('}').trim_ascii().trim_matches('"'),
            ),
            None => (event.id.json().is_empty(), event.id.bare()),
        };
        self.hasher.hash_one((
            is_local.then(|| event.pid.bare()),
            event.cat.bare(),
            event.scope.bare(),
            id,
        ))
    }

    pub fn send(self, sink: &mut dyn Sink) -> Result<()> {
        let Self {
            catalog,
            kinds,
            mut timeline,
            mut brackets,
            last_time,
            ..
        } = self;
        let mut stacks = self.stacks.resolve(catalog)?;
        for &(stack, frame) in self.sites.iter() {
            let callers = stacks.find(catalog, stack)?;
            timeline.add_site(catalog, callers, frame)?;
        }
        for (begin, payload) in self.open_headers.into_values().flatten() {
            brackets.push(begin, &[&payload])?;
        }
        let item = |span: &Paired<'_>, kind, shape| {
            let &Paired {
                time,
                length,
                number,
                track,
                ..
            } = span;
            Item {
                time,
                length,
                rank: number,
                track,
                kind,
                shape,
            }
        };
        let processes = self.tracks.processes();
        let unpaired = brackets.pair(last_time, &processes, MOST_SEARCHED, |span| {
            let shape = span.site.map_or(Shape::Call(span.frame), Shape::CallAt);
            timeline.push(item(&span, kinds.span, shape), &span.payload)
        })?;
        self.asynchronous
            .pair(last_time, &processes, MOST_SEARCHED_BY_ID, |span| {
                let own = span.site.and_then(|site| timeline.stack_at(site));
                let shape = Shape::Sample(own.map_or_else(|| catalog.stack(&[span.frame]), Ok)?);
                timeline.push(item(&span, kinds.asynchronous, shape), &span.payload)
            })?;
        for (rank, sample) in (self.count + 1..).zip(self.profiles.samples(catalog, &mut stacks)?) {
            let shape = Shape::Sample(sample.stack);
            timeline.push(
                Item {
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
