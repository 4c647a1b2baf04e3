//! speedscope's own format: frames, and profiles that each list samples or the moments at which frames open and close.

use serde_json::value::RawValue;

use super::keys::{has_key, has_top_key};
use super::stream::{Parsed, Stream};
use super::table::entry;
use crate::diagnostics::{Error, Result};
use crate::input::shared::call_tree::CallTree;
use crate::input::shared::sums::billionths;
use crate::input::shared::timeline::{Item, Shape, Timeline};
use crate::input::shared::{expansion, sums};
use crate::input::{Format, ReadContext};
use crate::model::{
    Catalog, Conventions, Declaration, Event, EventKind, Frame, FrameId, KindId, Measure,
    NamedFrame, Sink, Slices, StackId, Thread, ThreadId, Unit, limits,
};

pub const FORMAT: Format = Format {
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

#[derive(Default, serde::Deserialize)]
struct Shared {
    frames: Vec<ListedFrame>,
}

#[derive(serde::Deserialize)]
struct ListedFrame {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

#[derive(serde::Deserialize)]
struct ListedEdge<'a> {
    #[serde(rename = "type")]
    side: char,
    frame: u32,
    #[serde(borrow)]
    at: &'a RawValue,
}

struct Edge {
    opens: bool,
    frame: u32,
    /// In billionths of the profile's unit, as are all values here.
    at: u128,
}

/// A frame from its opening to its closing.
struct Call {
    frame: u32,
    /// An index into the calls.
    caller: Option<usize>,
    start: u128,
    length: u128,
}

#[derive(Default)]
struct Profile {
    name: String,
    unit: String,
    /// Numbers of lists of frames.
    samples: Vec<u32>,
    weights: Vec<u128>,
    edges: Vec<Edge>,
}

#[derive(Default)]
struct File {
    shared: Shared,
    profiles: Vec<Profile>,
    /// Outermost first.
    lists: Slices<u32>,
}

fn amount(value: &RawValue) -> Result<u128> {
    billionths(value.get().as_bytes())
        .ok_or_else(|| Error::input(format!("{:.40} is negative or not a number", value.get())))
}

impl File {
    fn parse(stream: &mut Stream<'_>) -> Result<Self> {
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

    fn parse_profile(&mut self, stream: &mut Stream<'_>) -> Result<Profile> {
        let mut profile = Profile::default();
        stream.expect(b'{')?;
        while let Some(key) = stream.next_key()? {
            match key.as_str() {
                "name" => profile.name = stream.value()?,
                "unit" => profile.unit = stream.value()?,
                "type" => match stream.value::<String>()?.as_str() {
                    "sampled" | "evented" => {}
                    other => {
                        return Err(Error::input(format!(
                            "a speedscope profile of the type '{other:.40}'; sampled and evented are known"
                        )));
                    }
                },
                "samples" => {
                    let sample = |stream: &mut Stream<'_>| {
                        Ok(self.lists.intern(&stream.value::<Vec<u32>>()?))
                    };
                    profile.samples = stream.list(sample)?;
                }
                "weights" => {
                    profile.weights = stream.list(|stream| {
                        stream.with_value(|ahead| ahead.parse().map(|parsed| parsed.map(amount)))?
                    })?;
                }
                "events" => {
                    let edge = |ListedEdge { side, frame, at }: ListedEdge<'_>| {
                        amount(at).map(|at| Edge {
                            opens: side == 'O',
                            frame,
                            at,
                        })
                    };
                    profile.edges = stream.list(|stream| {
                        stream.with_value(|ahead| {
                            ahead.parse().map(|parsed: Parsed<_>| parsed.map(edge))
                        })?
                    })?;
                }
                _ => stream.skip_value()?,
            }
        }
        Ok(profile)
    }
}

impl Profile {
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

    /// Callers come first.
    fn calls(&self) -> Result<Vec<Call>> {
        let mut calls: Vec<Call> = Vec::new();
        let mut innermost = None;
        let mut latest = 0;
        for (number, &Edge { opens, frame, at }) in self.edges.iter().enumerate() {
            let open: Option<&mut Call> = innermost.map(|index| &mut calls[index]);
            if at < latest {
                return Err(Error::input(format!(
                    "events[{number}] is earlier than the one before it"
                )));
            }
            latest = at;
            if opens {
                calls.push(Call {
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
struct Weighed {
    kind: KindId,
    thread: ThreadId,
    stack: StackId,
    weight: u128,
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    frames: Vec<FrameId>,
    /// By list of frames.
    stacks: Vec<StackId>,
    weighed: Vec<Weighed>,
    timeline: Timeline,
    /// By profile.
    threads: Vec<ThreadId>,
    ranks: std::ops::RangeFrom<i64>,
}

impl Reader<'_> {
    fn frame(&self, index: u32) -> Result<FrameId> {
        entry("frame", &self.frames, index as usize).copied()
    }

    /// Profiles of one unit add up.
    fn kind(&mut self, unit: Unit) -> KindId {
        let name = if unit.measure == Measure::Nanoseconds {
            "duration"
        } else {
            unit.name()
        };
        match self.catalog.kinds.iter().position(|kind| kind.name == name) {
            Some(index) => KindId(index as u32),
            None => self.catalog.declare(EventKind {
                is_column: !self.catalog.has_times,
                ..EventKind::sampled(name, unit.clone())
            }),
        }
    }

    fn add(&mut self, profile: &Profile) -> Result<()> {
        let (unit, scale) = profile.unit()?;
        let is_time = unit == Unit::NANOSECONDS;
        // Times are whole nanoseconds.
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
            self.weighed.push(Weighed {
                kind,
                thread,
                stack: self.stacks[list as usize],
                weight: scaled(weight),
            });
        }
        let calls = profile.calls()?;
        if !self.catalog.has_times {
            return self.add_own_weights(&calls, |stack, weight| Weighed {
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
                Item {
                    time,
                    length,
                    rank,
                    track,
                    kind,
                    shape: Shape::Call(self.frame(call.frame)?),
                },
                &[],
            )?;
        }
        Ok(())
    }

    /// Gives each call what its callees do not cover.
    fn add_own_weights(
        &mut self,
        calls: &[Call],
        weighed: impl Fn(StackId, u128) -> Weighed,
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
            self.weighed.push(weighed(stack, weight));
        }
        Ok(())
    }

    fn send(self, sink: &mut dyn Sink) -> Result<()> {
        let Self {
            catalog, weighed, ..
        } = self;
        for (kind, id) in catalog.kinds.iter_mut().zip((0..).map(KindId)) {
            let own = weighed.iter().filter(|weighed| weighed.kind == id);
            kind.unit.decimals = sums::decimals(own.map(|weighed| weighed.weight));
        }
        for &Weighed {
            kind,
            thread,
            stack,
            weight,
        } in weighed.iter().filter(|weighed| weighed.weight > 0)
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

fn frame(catalog: &mut Catalog, listed: &ListedFrame) -> FrameId {
    let name = catalog.frame_strings.intern(&listed.name);
    let file = catalog
        .frame_strings
        .intern(listed.file.as_deref().unwrap_or_default());
    // Some writers give the line that was running, and others where the function starts.
    let line = listed
        .line
        .and_then(|line| line.try_into().ok())
        .unwrap_or(0);
    let declared = Declaration {
        file,
        ..Declaration::default()
    };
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
    let file = File::parse(&mut Stream::new(source))?;
    // The values of a sampled profile only lay its samples end to end.
    let is_timed =
        |profile: &Profile| profile.samples.is_empty() && profile.unit.ends_with("seconds");
    catalog.has_times = file.profiles.iter().all(is_timed);
    let mut reader = Reader {
        frames: file
            .shared
            .frames
            .iter()
            .map(|listed| frame(catalog, listed))
            .collect(),
        catalog,
        stacks: Vec::new(),
        weighed: Vec::new(),
        timeline: Timeline::default(),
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
