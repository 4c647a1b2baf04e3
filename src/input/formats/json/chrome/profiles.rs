//! Samples inside a trace: V8's CPU profiles, whole or in chunks, and single samples such as Hermes writes.

use std::collections::BTreeMap;

use super::overlap::Coverage;
use super::raw::Event;
use super::stacks::{Resolved, StackNumber};
use crate::diagnostics::{Result, SpanNotice};
use crate::input::formats::json::v8_calls::{CallFrame, Calls, Node};
use crate::model::{Catalog, Set, StackId};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Arguments {
    data: Data,
}

/// A whole profile or a part of one. Times are in microseconds.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    start_time: Option<f64>,
    end_time: Option<f64>,
    nodes: Vec<Node>,
    samples: Vec<i64>,
    time_deltas: Vec<f64>,
    /// By sample, the line that was running, or 0.
    lines: Vec<i64>,
    cpu_profile: Option<Box<Data>>,
    source: Option<String>,
}

/// Who started a profile, in the order in which DevTools prefers them where a thread has several.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Starter {
    /// The browser, for the trace itself.
    Internal,
    /// `console.profile()`, or a debugger.
    Inspector,
    #[default]
    Other,
}

struct Tick {
    time: f64,
    node: i64,
    line: u32,
}

#[derive(Default)]
struct Profile {
    /// Chunks are written by another thread than the one that was sampled.
    track: Option<usize>,
    starter: Starter,
    /// The place in the file of its first event.
    number: i64,
    /// The time of its `Profile` event, on the trace's clock. V8's own start and end may be on another.
    placed_at: Option<f64>,
    start_time: Option<f64>,
    /// It began no later than this, since a chunk is written after its samples.
    latest_start: Option<f64>,
    end_time: f64,
    nodes: Vec<Node>,
    /// With times from the start.
    ticks: Vec<Tick>,
}

/// It lasts until the next of its thread.
pub struct Sample {
    pub track: usize,
    pub time: u64,
    pub length: u64,
    pub stack: StackId,
}

struct ListedSample {
    track: usize,
    time: u64,
    stack: StackNumber,
}

#[derive(Default)]
pub struct Profiles {
    /// By process and id.
    v8: BTreeMap<(String, String), Profile>,
    listed: Vec<ListedSample>,
}

impl Profile {
    /// `written` is the time of the event that holds `data`.
    fn add(&mut self, mut data: Data, written: Option<f64>) {
        if let Some(inner) = data.cpu_profile.take() {
            let inner = *inner;
            data.start_time = data.start_time.or(inner.start_time);
            data.end_time = data.end_time.or(inner.end_time);
            data.time_deltas.extend(inner.time_deltas);
            data.nodes = inner.nodes;
            data.samples = inner.samples;
        }
        self.start_time = data.start_time.or(self.start_time);
        self.end_time = data.end_time.unwrap_or(self.end_time);
        self.starter = match data.source.as_deref() {
            Some("Internal") => Starter::Internal,
            Some("Inspector") => Starter::Inspector,
            _ => self.starter,
        };
        self.nodes.extend(data.nodes);
        let mut time = self.ticks.last().map_or(0.0, |tick| tick.time);
        for (index, node) in data.samples.into_iter().enumerate() {
            time += data.time_deltas.get(index).unwrap_or(&0.0);
            let line = data
                .lines
                .get(index)
                .and_then(|&line| line.try_into().ok())
                .unwrap_or(0);
            self.ticks.push(Tick { time, node, line });
        }
        if let Some(start) = written.map(|written| (written - time).max(0.0)) {
            self.latest_start = Some(self.latest_start.map_or(start, |known| known.min(start)));
        }
    }

    /// A trace that was trimmed, or whose buffer filled, lacks some chunks. Returns how many nodes had to be made up.
    fn replace_lost_nodes(&mut self) -> u64 {
        let mut known: Set<_> = self.nodes.iter().map(|node| node.id).collect();
        self.nodes
            .iter_mut()
            .for_each(|node| node.children.retain(|child| known.contains(child)));
        let wanted = self
            .nodes
            .iter()
            .filter_map(|node| node.parent)
            .chain(self.ticks.iter().map(|tick| tick.node));
        let lost: Vec<_> = wanted.filter(|&id| known.insert(id)).collect();
        let unknown = || CallFrame {
            function_name: "[unknown]".to_owned(),
            ..CallFrame::default()
        };
        self.nodes.extend(lost.iter().map(|&id| Node {
            id,
            call_frame: unknown(),
            ..Node::default()
        }));
        lost.len() as u64
    }

    fn samples(&self, catalog: &mut Catalog) -> Result<Vec<Sample>> {
        let nanoseconds = |microseconds: f64| (microseconds * 1000.0).round() as u64;
        let mut calls = Calls::default();
        calls.add(catalog, &self.nodes)?;
        // A profile that was running when the trace began has chunks, but no start.
        let start_time = self
            .placed_at
            .or(self.start_time)
            .or(self.latest_start)
            .unwrap_or(0.0);
        let end_time = self.start_time.map_or(self.end_time, |own_start| {
            self.end_time - own_start + start_time
        });
        let mut samples = Vec::new();
        for &Tick { time, node, line } in &self.ticks {
            let stack = if line > 0 {
                calls.stack_at(catalog, node, Some(line))?
            } else {
                calls.next_stack(catalog, node)?
            };
            let time = nanoseconds(start_time + time);
            samples.push(Sample {
                track: self.track.unwrap_or(0),
                time,
                length: 0,
                stack,
            });
        }
        measure(&mut samples, nanoseconds(end_time));
        // If the last chunks are lost, the time that they covered is not the last sample's.
        if let Some((last, others)) = samples.split_last_mut() {
            last.length = last.length.min(
                others
                    .iter()
                    .map(|sample| sample.length)
                    .max()
                    .unwrap_or(u64::MAX),
            );
        }
        Ok(samples)
    }
}

/// Gives each sample the time until the next of its track, or else until `end`.
fn measure(samples: &mut [Sample], end: u64) {
    samples.sort_by_key(|sample| (sample.track, sample.time));
    for index in 0..samples.len() {
        let next = samples
            .get(index + 1)
            .filter(|next| next.track == samples[index].track)
            .map(|next| next.time);
        samples[index].length = next.unwrap_or(end).saturating_sub(samples[index].time);
    }
}

impl Profiles {
    /// Takes a `Profile`, a `ProfileChunk` or a `CpuProfile`, the `number`th event. `None` if its arguments are malformed.
    pub fn take(&mut self, event: &Event<'_>, track: usize, number: i64) -> Option<()> {
        let json = if event.args.json().is_empty() {
            "null"
        } else {
            event.args.json()
        };
        let arguments = serde_json::from_str::<Option<Arguments>>(json).ok()?;
        let name = event.name.bare();
        let id = if name == "CpuProfile" {
            format!("#{number}")
        } else {
            [event.id.bare(), event.id2.bare()].concat()
        };
        let key = (event.pid.bare().to_owned(), id);
        let profile = self.v8.entry(key).or_insert_with(|| Profile {
            number,
            ..Profile::default()
        });
        if name != "ProfileChunk" || profile.track.is_none() {
            profile.track = Some(track);
        }
        let written = event.ts.nanoseconds().map(|time| time as f64 / 1000.0);
        // A `CpuProfile` is written at some time after its end, so its `ts` does not place it.
        if name == "Profile" {
            profile.placed_at = written;
        }
        profile.add(arguments.unwrap_or_default().data, written);
        Some(())
    }

    pub fn take_listed(&mut self, track: usize, time: u64, stack: StackNumber) {
        self.listed.push(ListedSample { track, time, stack });
    }

    pub fn samples(
        mut self,
        catalog: &mut Catalog,
        stacks: &mut Resolved<'_>,
    ) -> Result<Vec<Sample>> {
        if let count @ 1.. = self.v8.values_mut().map(Profile::replace_lost_nodes).sum() {
            catalog.warn(SpanNotice::MissingNodes { count });
        }
        let mut listed = Vec::new();
        for &ListedSample { track, time, stack } in &self.listed {
            listed.push(Sample {
                track,
                time,
                length: 0,
                stack: stacks.require(catalog, stack)?,
            });
        }
        measure(&mut listed, 0);
        let mut profiles: Vec<_> = self.v8.iter().collect();
        profiles.sort_by_key(|(_, profile)| (profile.starter, profile.number));
        let mut coverage = Coverage::default();
        for ((_, id), profile) in profiles {
            coverage.add(
                profile
                    .samples(catalog)
                    .map_err(|error| error.within(&format!("the CPU profile {id}")))?,
            );
        }
        coverage.add(listed);
        if coverage.dropped > 0 {
            catalog.warn(SpanNotice::OverlappingProfiles {
                count: coverage.dropped,
            });
        }
        Ok(coverage.samples)
    }
}
