//! Reads speedscope's own format: a table of frames, and profiles that refer to it by index.
//!
//! ```text
//! {"shared": {"frames": [{"name": "main"}, {"name": "work"}]},
//!  "profiles": [
//!    {"type": "sampled", "unit": "none", "samples": [[0, 1]], "weights": [3]},
//!    {"type": "evented", "unit": "seconds",
//!     "events": [{"type": "O", "frame": 0, "at": 0}, {"type": "C", "frame": 0, "at": 2}]}]}
//! ```
//!
//! A sampled profile lists stacks with weights, and an evented one the moments at which frames open
//! and close. Each profile becomes a thread. Values are held as billionths of the profile's unit,
//! so that decimal fractions add up exactly.

use serde_json::value::RawValue;

use super::keys::{has_key, has_top_key};
use super::stream::{JsonStream, ParsedJson};
use super::table::table_entry;
use crate::diagnostics::{Error, Result};
use crate::input::shared::call_tree::CallTree;
use crate::input::shared::sums::billionths;
use crate::input::shared::timeline::{SpanTimeline, TrackItem, TrackItemKind};
use crate::input::shared::{expansion, sums};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Catalog, Conventions, Declaration, Event, EventKind, Frame, FrameId, KindId, NamedFrame, Sink,
    SliceInterner, StackId, Thread, ThreadId, Unit, UnitKind, limits,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "speedscope",
    recognise: |head| {
        let has_frames = has_top_key(head, "shared", "{")
            && has_key(head, "frames", "[")
            && !has_top_key(head, "meta", "{");
        let has_type = has_key(head, "type", "\"sampled\"") || has_key(head, "type", "\"evented\"");
        has_top_key(head, "$schema", "\"https://www.speedscope.app/")
            || (has_type && (has_frames || has_top_key(head, "profiles", "[")))
    },
    read,
    conventions: &Conventions::LINUX_EVENTS,
};

const BILLION: u128 = 1_000_000_000;

/// The file's `shared` object.
#[derive(Default, serde::Deserialize)]
struct SpeedscopeShared {
    frames: Vec<SpeedscopeFrame>,
}

/// An entry of `shared.frames`.
#[derive(serde::Deserialize)]
struct SpeedscopeFrame {
    name: String,
    file: Option<String>,
    line: Option<i64>,
    col: Option<i64>,
}

/// An event as it is written. Its type is `O` to open a frame, or `C` to close it.
#[derive(serde::Deserialize)]
struct SpeedscopeEvent<'a> {
    #[serde(rename = "type")]
    side: char,
    frame: u32,
    #[serde(borrow)]
    at: &'a RawValue,
}

/// The opening or closing of a frame, with its time parsed.
struct FrameEdge {
    opens: bool,
    frame: u32,
    /// When it happened, in billionths of the profile's unit.
    at: u128,
}

/// A frame from its opening to its closing.
struct SpeedscopeCall {
    frame: u32,
    /// The index of the enclosing call in the same list.
    caller: Option<usize>,
    start: u128,
    length: u128,
}

/// One profile. A sampled one has `samples` and `weights`, and an evented one has `edges`.
#[derive(Default)]
struct SpeedscopeProfile {
    name: String,
    unit: String,
    /// The stack of each sample, as its number in [`SpeedscopeInput::lists`].
    samples: Vec<u32>,
    weights: Vec<u128>,
    edges: Vec<FrameEdge>,
}

/// A whole file, parsed but not yet checked.
#[derive(Default)]
struct SpeedscopeInput {
    shared: SpeedscopeShared,
    profiles: Vec<SpeedscopeProfile>,
    /// The distinct stacks of all samples, as lists of frame indexes, outermost first.
    lists: SliceInterner<u32>,
}

fn parse_billionths(value: &RawValue) -> Result<u128> {
    billionths(value.get().as_bytes())
        .ok_or_else(|| Error::input(format!("{:.40} is negative or not a number", value.get())))
}

impl SpeedscopeInput {
    fn parse(stream: &mut JsonStream<'_>) -> Result<Self> {
        let mut file = Self::default();
        stream.expect(b'{')?;
        while let Some(key) = stream.next_key()? {
            match key.as_str() {
                "shared" => file.shared = stream.value()?,
                "profiles" => file.profiles = stream.list(|stream| file.parse_profile(stream))?,
                _ => stream.skip_value()?,
            }
        }
        stream.expect_end().map(|()| file)
    }

    fn parse_profile(&mut self, stream: &mut JsonStream<'_>) -> Result<SpeedscopeProfile> {
        let mut profile = SpeedscopeProfile::default();
        stream.expect(b'{')?;
        while let Some(key) = stream.next_key()? {
            match key.as_str() {
                "name" => profile.name = stream.value()?,
                "unit" => profile.unit = stream.value()?,
                "type" => match stream.value::<String>()?.as_str() {
                    "sampled" | "evented" => {}
                    other => {
                        return Err(Error::input(format!(
                            "a speedscope profile of the type '{other:.40}'; \
                             sampled and evented are known"
                        )));
                    }
                },
                "samples" => {
                    let sample = |stream: &mut JsonStream<'_>| {
                        Ok(self.lists.intern(&stream.value::<Vec<u32>>()?))
                    };
                    profile.samples = stream.list(sample)?;
                }
                "weights" => {
                    profile.weights = stream.list(|stream| {
                        stream.parse_value_with(|unread| {
                            unread.parse().map(|parsed| parsed.map(parse_billionths))
                        })?
                    })?;
                }
                "events" => {
                    let edge = |SpeedscopeEvent { side, frame, at }: SpeedscopeEvent<'_>| {
                        parse_billionths(at).map(|at| FrameEdge {
                            opens: side == 'O',
                            frame,
                            at,
                        })
                    };
                    profile.edges = stream.list(|stream| {
                        stream.parse_value_with(|unread| {
                            unread.parse().map(|parsed: ParsedJson<_>| parsed.map(edge))
                        })?
                    })?;
                }
                _ => stream.skip_value()?,
            }
        }
        Ok(profile)
    }
}

impl SpeedscopeProfile {
    /// The unit of its weights, and what its values are multiplied by to be in that.
    fn unit(&self) -> Result<(Unit, u128)> {
        Ok(match self.unit.as_str() {
            "none" | "" => (Unit::SAMPLES, 1),
            "bytes" => (Unit::BYTES, 1),
            "nanoseconds" => (Unit::NANOSECONDS, 1),
            "microseconds" => (Unit::NANOSECONDS, 1_000),
            "milliseconds" => (Unit::NANOSECONDS, 1_000_000),
            "seconds" => (Unit::NANOSECONDS, BILLION),
            other => {
                return Err(Error::input(format!(
                    "its unit '{other:.40}' is not one of speedscope's"
                )));
            }
        })
    }

    /// Pairs the edges into calls. A caller comes before its callees in the result.
    fn calls(&self) -> Result<Vec<SpeedscopeCall>> {
        let mut calls: Vec<SpeedscopeCall> = Vec::new();
        let mut innermost = None;
        let mut latest = 0;
        for (number, &FrameEdge { opens, frame, at }) in self.edges.iter().enumerate() {
            let open: Option<&mut SpeedscopeCall> = innermost.map(|index| &mut calls[index]);
            if at < latest {
                return Err(Error::input(format!(
                    "events[{number}] is earlier than the one before it"
                )));
            }
            latest = at;
            if opens {
                calls.push(SpeedscopeCall {
                    frame,
                    caller: innermost,
                    start: at,
                    length: 0,
                });
                innermost = Some(calls.len() - 1);
            } else if let Some(call) = open.filter(|call| call.frame == frame) {
                call.length = at - call.start;
                innermost = call.caller;
            } else {
                return Err(Error::input(format!(
                    "events[{number}] closes frame {frame}, which is not the innermost that is open"
                )));
            }
        }
        match innermost {
            Some(index) => Err(Error::input(format!(
                "frame {} is opened and never closed",
                calls[index].frame
            ))),
            None => Ok(calls),
        }
    }
}

/// Weight on a stack, in billionths of its kind's unit.
struct WeightedStack {
    kind: KindId,
    thread: ThreadId,
    stack: StackId,
    weight: u128,
}

/// Turns the profiles of a parsed file into events.
struct SpeedscopeReader<'a> {
    catalog: &'a mut Catalog,
    /// The id of each of the file's frames.
    frames: Vec<FrameId>,
    /// The stack of each of [`SpeedscopeInput::lists`].
    stacks: Vec<StackId>,
    /// The weights of a file that has no timeline. They are held until all are known, since they
    /// decide how many decimal places their unit needs.
    weighted: Vec<WeightedStack>,
    timeline: SpanTimeline,
    /// The thread of each profile.
    threads: Vec<ThreadId>,
    /// Yields rising ranks, so that a caller stays outside a callee with the same times.
    ranks: std::ops::RangeFrom<i64>,
}

impl SpeedscopeReader<'_> {
    fn frame(&self, index: u32) -> Result<FrameId> {
        table_entry("frame", &self.frames, index as usize).copied()
    }

    /// The kind of event for a unit. Profiles with the same unit share one, and so add up.
    fn kind(&mut self, unit: Unit) -> KindId {
        let name = if unit.measure == UnitKind::Nanoseconds {
            "duration"
        } else {
            unit.name()
        };
        match self.catalog.kinds.iter().position(|kind| kind.name == name) {
            Some(index) => KindId(index as u32),
            None => self.catalog.declare_kind(EventKind {
                is_column: !self.catalog.has_times,
                ..EventKind::sampled(name, unit.clone())
            }),
        }
    }

    /// Adds one profile, as spans if the file has a timeline and otherwise as weighted stacks.
    fn add(&mut self, profile: &SpeedscopeProfile) -> Result<()> {
        let (unit, scale) = profile.unit()?;
        let is_time = unit == Unit::NANOSECONDS;
        // Times are rounded to whole nanoseconds.
        let scaled = |value: u128| {
            let value = value.saturating_mul(scale);
            if is_time {
                value.saturating_add(BILLION / 2) / BILLION * BILLION
            } else {
                value
            }
        };
        let kind = self.kind(unit);
        let track = self.threads.len();
        let name = self.catalog.strings.intern(&profile.name);
        let thread = self.catalog.thread(Thread {
            id: track as u64 + 1,
            pid: None,
            name,
        });
        self.threads.push(thread);
        if profile.samples.len() != profile.weights.len() {
            return Err(Error::input(format!(
                "it has {} samples but {} weights",
                profile.samples.len(),
                profile.weights.len()
            )));
        }
        for (&list, &weight) in profile.samples.iter().zip(&profile.weights) {
            self.weighted.push(WeightedStack {
                kind,
                thread,
                stack: self.stacks[list as usize],
                weight: scaled(weight),
            });
        }
        let calls = profile.calls()?;
        if !self.catalog.has_times {
            return self.add_self_weights(&calls, |stack, weight| WeightedStack {
                kind,
                thread,
                stack,
                weight: scaled(weight),
            });
        }
        let nanoseconds = |value| u64::try_from(scaled(value) / BILLION).unwrap_or(u64::MAX);
        for call in &calls {
            let time = nanoseconds(call.start);
            let length = nanoseconds(call.start + call.length) - time;
            let rank = self.ranks.next().unwrap_or_default();
            self.timeline.push(
                TrackItem {
                    time,
                    length,
                    rank,
                    track,
                    kind,
                    shape: TrackItemKind::Call(self.frame(call.frame)?),
                },
                &[],
            )?;
        }
        Ok(())
    }

    /// Gives each call's stack the part of its length that its callees do not cover.
    fn add_self_weights(
        &mut self,
        calls: &[SpeedscopeCall],
        weighted: impl Fn(StackId, u128) -> WeightedStack,
    ) -> Result<()> {
        let mut tree = CallTree::default();
        let mut own: Vec<_> = calls.iter().map(|call| call.length).collect();
        for call in calls {
            tree.push(Some(self.frame(call.frame)?), call.caller);
            if let Some(caller) = call.caller {
                own[caller] -= call.length;
            }
        }
        for (index, weight) in own.into_iter().enumerate() {
            let stack = tree.stack(self.catalog, index)?;
            self.weighted.push(weighted(stack, weight));
        }
        Ok(())
    }

    fn send(self, sink: &mut dyn Sink) -> Result<()> {
        let Self {
            catalog, weighted, ..
        } = self;
        for (kind, id) in catalog.kinds.iter_mut().zip((0..).map(KindId)) {
            let own = weighted.iter().filter(|weighted| weighted.kind == id);
            kind.unit.decimals = sums::decimals(own.map(|weighted| weighted.weight));
        }
        for &WeightedStack {
            kind,
            thread,
            stack,
            weight,
        } in weighted.iter().filter(|weighted| weighted.weight > 0)
        {
            let period = sums::whole(weight, &catalog[kind].unit)?;
            let count = if catalog[kind].unit == Unit::SAMPLES {
                period
            } else {
                1
            };
            sink.event(
                catalog,
                &Event {
                    thread,
                    count,
                    period,
                    ..Event::new(kind, stack)
                },
            )?;
        }
        self.timeline.send(catalog, sink, &self.threads)
    }
}

fn frame(catalog: &mut Catalog, listed: &SpeedscopeFrame) -> FrameId {
    let name = catalog.frame_strings.intern(&listed.name);
    let file = catalog
        .frame_strings
        .intern(listed.file.as_deref().unwrap_or_default());
    let [mut line, column] = [listed.line, listed.col].map(|number| {
        number
            .and_then(|number| number.try_into().ok())
            .unwrap_or(0)
    });
    let mut declared = Declaration {
        file,
        ..Declaration::default()
    };
    // Samplers of interpreters give the line that was running, and no column. A position with a
    // column is from a JavaScript engine, and is where the function starts.
    if column > 0 {
        declared.line = std::mem::take(&mut line);
        declared.column = column;
    }
    catalog.frame(Frame::Named(NamedFrame {
        name,
        file,
        line,
        declared,
        ..NamedFrame::default()
    }))
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let file = SpeedscopeInput::parse(&mut JsonStream::new(source))?;
    // A sampled profile has no real times: its weights only lay its samples end to end.
    let is_timed = |profile: &SpeedscopeProfile| {
        profile.samples.is_empty() && profile.unit.ends_with("seconds")
    };
    catalog.has_times = file.profiles.iter().all(is_timed);
    let mut reader = SpeedscopeReader {
        frames: file
            .shared
            .frames
            .iter()
            .map(|listed| frame(catalog, listed))
            .collect(),
        catalog,
        stacks: Vec::new(),
        weighted: Vec::new(),
        timeline: SpanTimeline::default(),
        threads: Vec::new(),
        ranks: 0..,
    };
    for list in (0..file.lists.len()).map(|index| file.lists.get(index)) {
        limits::check_depth(list.len())?;
        let frames: Vec<_> = list
            .iter()
            .rev()
            .map(|&index| reader.frame(index))
            .collect::<Result<_>>()?;
        reader.stacks.push(reader.catalog.stack(&frames)?);
    }
    for (number, profile) in file.profiles.iter().enumerate() {
        reader
            .add(profile)
            .map_err(|error| error.within(&format!("profiles[{number}]")))?;
    }
    reader.send(sink)?;
    expansion::check(catalog, source.offset())
}
