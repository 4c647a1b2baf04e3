//! Samples inside a trace: V8's CPU profiles, whole or in chunks, and single samples such as Hermes
//! writes.

use std::collections::BTreeMap;

use super::overlap::{SampleCoverage, TrackSample};
use super::raw_event::ChromeEvent;
use super::stacks::{EventStackId, EventStackResolver};
use crate::diagnostics::{Result, SpanNotice};
use crate::input::formats::json::v8_calls::{V8CallFrame, V8CallTree, V8Node};
use crate::model::{Catalog, Set};

/// The arguments of a `Profile`, `ProfileChunk` or `CpuProfile` event.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct ProfileArguments {
    data: ProfileData,
}

/// A whole profile or a part of one. Times are in microseconds.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProfileData {
    start_time: Option<f64>,
    end_time: Option<f64>,
    nodes: Vec<V8Node>,
    samples: Vec<i64>,
    time_deltas: Vec<f64>,
    /// The line that was running in each sample, or 0.
    lines: Vec<i64>,
    cpu_profile: Option<Box<ProfileData>>,
    source: Option<String>,
}

/// Who started a profile, in the order in which DevTools prefers them where a thread has several.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum ProfileSource {
    /// The browser, for the trace itself.
    Internal,
    /// `console.profile()`, or a debugger.
    Inspector,
    #[default]
    Other,
}

/// One sample of a V8 profile. Its time is in microseconds from the profile's start.
struct V8Tick {
    time: f64,
    node: i64,
    line: u32,
}

/// One V8 CPU profile, assembled from its chunks. Times are in microseconds.
#[derive(Default)]
struct EmbeddedProfile {
    /// The track that was sampled. It comes from the `Profile` event if there is one, because
    /// chunks are written by another thread.
    track: Option<usize>,
    source: ProfileSource,
    /// The sequence number in the file of its first event.
    number: i64,
    /// The time of its `Profile` event, on the trace's clock. V8's own start and end may be on
    /// another.
    placed_at: Option<f64>,
    start_time: Option<f64>,
    /// The latest time at which it can have begun, given that a chunk is written after its samples.
    latest_start: Option<f64>,
    end_time: f64,
    nodes: Vec<V8Node>,
    ticks: Vec<V8Tick>,
}

/// A sample that is an event of its own, outside any V8 profile.
struct ListedSample {
    track: usize,
    time: u64,
    stack: EventStackId,
}

/// Collects all the samples in a trace.
#[derive(Default)]
pub struct EmbeddedProfiles {
    /// V8's profiles, by process and profile id.
    v8: BTreeMap<(String, String), EmbeddedProfile>,
    listed: Vec<ListedSample>,
}

impl EmbeddedProfile {
    /// Adds a chunk or a whole profile. `written` is the time of the event that holds `data`.
    fn add(&mut self, mut data: ProfileData, written: Option<f64>) {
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
        self.source = match data.source.as_deref() {
            Some("Internal") => ProfileSource::Internal,
            Some("Inspector") => ProfileSource::Inspector,
            _ => self.source,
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
            self.ticks.push(V8Tick { time, node, line });
        }
        if let Some(start) = written.map(|written| (written - time).max(0.0)) {
            self.latest_start = Some(self.latest_start.map_or(start, |known| known.min(start)));
        }
    }

    /// Adds an `[unknown]` node for each that is referred to but missing, and returns how many that
    /// was. A trace that was trimmed, or whose buffer filled, lacks some chunks.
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
        let unknown = || V8CallFrame {
            function_name: "[unknown]".to_owned(),
            ..V8CallFrame::default()
        };
        self.nodes.extend(lost.iter().map(|&id| V8Node {
            id,
            call_frame: unknown(),
            ..V8Node::default()
        }));
        lost.len() as u64
    }

    /// The profile's samples, on the trace's clock and in order of time.
    fn samples(&self, catalog: &mut Catalog) -> Result<Vec<TrackSample>> {
        let nanoseconds = |microseconds: f64| (microseconds * 1000.0).round() as u64;
        let mut calls = V8CallTree::default();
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
        for &V8Tick { time, node, line } in &self.ticks {
            let stack = if line > 0 {
                calls.stack_at(catalog, node, Some(line))?
            } else {
                calls.next_stack(catalog, node)?
            };
            let time = nanoseconds(start_time + time);
            samples.push(TrackSample {
                track: self.track.unwrap_or(0),
                time,
                length: 0,
                stack,
            });
        }
        set_lengths(&mut samples, nanoseconds(end_time));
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

/// Sorts the samples, and makes each last until the next of its track, or else until `end`.
fn set_lengths(samples: &mut [TrackSample], end: u64) {
    samples.sort_by_key(|sample| (sample.track, sample.time));
    for index in 0..samples.len() {
        let next = samples
            .get(index + 1)
            .filter(|next| next.track == samples[index].track)
            .map(|next| next.time);
        samples[index].length = next.unwrap_or(end).saturating_sub(samples[index].time);
    }
}

impl EmbeddedProfiles {
    /// Adds a `Profile`, `ProfileChunk` or `CpuProfile` event, whose sequence number is `number`.
    /// Returns `None` if its arguments are malformed.
    pub fn add(&mut self, event: &ChromeEvent<'_>, track: usize, number: i64) -> Option<()> {
        let json = if event.args.json().is_empty() {
            "null"
        } else {
            event.args.json()
        };
        let arguments = serde_json::from_str::<Option<ProfileArguments>>(json).ok()?;
        let name = event.name.unquoted();
        let id = if name == "CpuProfile" {
            format!("#{number}")
        } else {
            [event.id.unquoted(), event.id2.unquoted()].concat()
        };
        let key = (event.pid.unquoted().to_owned(), id);
        let profile = self.v8.entry(key).or_insert_with(|| EmbeddedProfile {
            number,
            ..EmbeddedProfile::default()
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

    pub fn add_listed(&mut self, track: usize, time: u64, stack: EventStackId) {
        self.listed.push(ListedSample { track, time, stack });
    }

    /// The samples of all profiles, with each moment of a thread counted once.
    pub fn samples(
        mut self,
        catalog: &mut Catalog,
        stacks: &mut EventStackResolver<'_>,
    ) -> Result<Vec<TrackSample>> {
        if let count @ 1.. = self
            .v8
            .values_mut()
            .map(EmbeddedProfile::replace_lost_nodes)
            .sum()
        {
            catalog.warn(SpanNotice::MissingNodes { count });
        }
        let mut listed = Vec::new();
        for &ListedSample { track, time, stack } in &self.listed {
            listed.push(TrackSample {
                track,
                time,
                length: 0,
                stack: stacks.require(catalog, stack)?,
            });
        }
        set_lengths(&mut listed, 0);
        let mut profiles: Vec<_> = self.v8.iter().collect();
        profiles.sort_by_key(|(_, profile)| (profile.source, profile.number));
        let mut coverage = SampleCoverage::default();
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
