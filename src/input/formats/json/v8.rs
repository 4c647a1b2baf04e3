//! Reads V8's `.cpuprofile`, from Node and Chrome: a tree of calls, and for each sample the node
//! that was running and the microseconds since the previous sample.
//!
//! ```text
//! {"nodes": [{"id": 1, "callFrame": {"functionName": "(root)"}, "children": [2]},
//!            {"id": 2, "callFrame": {"functionName": "work", "url": "a.js"}, "hitCount": 2}],
//!  "startTime": 0, "endTime": 3000, "samples": [2, 2], "timeDeltas": [1000, 1000]}
//! ```
//!
//! Older files have a nested tree under `head`, which `v8_nested` reads.

use super::keys::{has_key, has_top_key};
use super::stream::JsonStream;
use super::v8_calls::{V8CallTree, V8Node};
use super::v8_nested::NestedV8Tree;
use crate::diagnostics::{Error, Result};
use crate::input::shared::expansion;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Catalog, Conventions, Event, EventKind, Sink, Unit};

pub const FORMAT: InputFormat = InputFormat {
    name: "V8 CPU profile",
    recognise: |head| {
        let is_flat = has_top_key(head, "nodes", "[") && has_key(head, "callFrame", "{");
        is_flat
            || has_top_key(head, "timeDeltas", "[")
            || (has_top_key(head, "head", "{") && has_key(head, "hitCount", ""))
    },
    read,
    conventions: &Conventions::COUNTS,
};

/// A parsed `.cpuprofile`. Times are in microseconds.
#[derive(Default)]
struct V8CpuProfile {
    nodes: Vec<V8Node>,
    end_time: f64,
    /// The id of the node that was running in each sample, if the file lists its samples.
    samples: Option<Vec<i64>>,
    /// The time of each sample.
    times: Vec<f64>,
}

impl V8CpuProfile {
    fn parse(stream: &mut JsonStream<'_>) -> Result<Self> {
        let mut profile = Self::default();
        let mut time = 0.0;
        let mut deltas: Vec<f64> = Vec::new();
        let mut is_nested = false;
        stream.expect(b'{')?;
        while let Some(key) = stream.next_key()? {
            match key.as_str() {
                "nodes" => profile.nodes = stream.value()?,
                "head" => {
                    profile.nodes = NestedV8Tree::read(stream)?.nodes;
                    is_nested = true;
                }
                "startTime" => time = stream.value()?,
                "endTime" => profile.end_time = stream.value()?,
                "samples" => profile.samples = stream.value()?,
                "timeDeltas" => deltas = stream.value()?,
                "timestamps" => profile.times = stream.value()?,
                _ => stream.skip_value()?,
            }
        }
        stream.expect_end()?;
        if profile.nodes.is_empty() {
            return Err(Error::input("it has no `nodes`"));
        }
        // The nested layout has its start and end in seconds.
        if is_nested {
            profile.end_time *= 1e6;
            time *= 1e6;
        }
        for delta in deltas {
            time += delta;
            profile.times.push(time);
        }
        // DevTools adds a timestamp for the end of the last sample, and once saved that too. It is
        // finer than the `endTime` of those files, which may be in whole seconds.
        if profile
            .samples
            .as_ref()
            .is_some_and(|samples| samples.len() + 1 == profile.times.len())
        {
            profile.end_time = profile.times.pop().unwrap_or(profile.end_time);
        }
        Ok(profile)
    }

    fn has_times(&self) -> bool {
        !self.times.is_empty()
            && self
                .samples
                .as_ref()
                .is_some_and(|samples| samples.len() == self.times.len())
    }

    /// Sends each sample with its time, weighted by the time until the next.
    fn send_timed(
        &self,
        calls: &mut V8CallTree,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let kind = catalog.declare_kind(EventKind::sampled("cpu", Unit::NANOSECONDS));
        let nanoseconds = |microseconds: &f64| (microseconds * 1000.0) as u64;
        // V8's samples can be slightly out of order. Each lasts until the next.
        let mut samples: Vec<_> = self
            .times
            .iter()
            .map(nanoseconds)
            .zip(self.samples.iter().flatten())
            .collect();
        samples.sort_by_key(|&(time, _)| time);
        let ends = samples
            .iter()
            .skip(1)
            .map(|&(time, _)| time)
            .chain([nanoseconds(&self.end_time)]);
        for (&(time, &id), end) in samples.iter().zip(ends) {
            let stack = calls.next_stack(catalog, id)?;
            sink.event(
                catalog,
                &Event {
                    time,
                    period: end.saturating_sub(time),
                    ..Event::new(kind, stack)
                },
            )?;
        }
        Ok(())
    }

    /// Sends a profile that has no times: its list of samples, or else each node's hit count.
    fn send_counts(
        &self,
        calls: &mut V8CallTree,
        catalog: &mut Catalog,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let kind = catalog.declare_kind(EventKind::sampled("cpu", Unit::SAMPLES));
        if let Some(samples) = self.samples.as_ref().filter(|samples| !samples.is_empty()) {
            for &id in samples {
                let stack = calls.next_stack(catalog, id)?;
                sink.event(catalog, &Event::new(kind, stack))?;
            }
            return Ok(());
        }
        for node in &self.nodes {
            for (line, count) in hits_by_line(node) {
                let stack = calls.stack_at(catalog, node.id, line)?;
                sink.event(
                    catalog,
                    &Event {
                        count,
                        period: count,
                        ..Event::new(kind, stack)
                    },
                )?;
            }
        }
        Ok(())
    }
}

/// Splits a node's hit count by line, for a file without a list of samples. The hits that have no
/// line come last, under `None`.
fn hits_by_line(node: &V8Node) -> Vec<(Option<u32>, u64)> {
    let mut counts = Vec::new();
    let mut left = node.hit_count;
    for position in &node.position_ticks {
        let count = left.min(position.ticks.into());
        counts.push((position.line.try_into().ok(), count));
        left -= count;
    }
    counts.push((None, left));
    counts.retain(|&(_, count)| count > 0);
    counts
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let profile = V8CpuProfile::parse(&mut JsonStream::new(source))?;
    let mut calls = V8CallTree::default();
    calls.add(catalog, &profile.nodes)?;
    catalog.has_times = profile.has_times();
    if catalog.has_times {
        profile.send_timed(&mut calls, catalog, sink)?;
    } else {
        profile.send_counts(&mut calls, catalog, sink)?;
    }
    expansion::check(catalog, source.offset())
}
