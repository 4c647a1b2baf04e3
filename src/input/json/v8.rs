//! V8's `.cpuprofile`, from Node and Chrome: a tree of calls, and for each sample the node that was running.

use super::{has_key, parse, text};
use crate::input::{Format, Reading};
use crate::model::{Catalog, Error, Event, Frame, FrameId, Kind, Map, NamedFrame, Result, StackId, Unit, Weight};

pub const FORMAT: Format = Format {
    name: "V8 CPU profile",
    recognise: |head| has_key(head, "callFrame", "{") || has_key(head, "timeDeltas", "["),
    read,
    weight: Weight::Samples,
};

/// Times are in microseconds.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    nodes: Vec<Node>,
    #[serde(default)]
    start_time: f64,
    #[serde(default)]
    end_time: f64,
    samples: Option<Vec<i64>>,
    #[serde(default)]
    time_deltas: Vec<f64>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: i64,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<i64>,
    parent: Option<i64>,
    #[serde(default)]
    hit_count: u64,
}

#[derive(serde::Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct CallFrame {
    function_name: String,
    url: String,
    /// From 0, or -1 if unknown.
    line_number: i64,
}

struct Calls {
    by_id: Map<i64, usize>,
    /// By node: its frame, its caller, and its stack once that has been needed.
    frames: Vec<FrameId>,
    callers: Vec<Option<usize>>,
    stacks: Vec<Option<StackId>>,
}

impl Calls {
    fn new(catalog: &mut Catalog, nodes: &[Node]) -> Result<Self> {
        let frame = |CallFrame { function_name, url, line_number }: &CallFrame| {
            let line = u32::try_from(line_number.saturating_add(1)).unwrap_or(0);
            let name = match function_name.as_str() {
                "" => "(anonymous)",
                name => name,
            };
            let name = catalog.strings.intern(name);
            let file = catalog.strings.intern(url);
            catalog.frame(Frame::Named(NamedFrame { name, file, line, ..NamedFrame::default() }))
        };
        let by_id = nodes.iter().enumerate().map(|(index, node)| (node.id, index)).collect();
        let frames = nodes.iter().map(|node| &node.call_frame).map(frame).collect();
        let mut calls = Self { by_id, frames, callers: vec![None; nodes.len()], stacks: vec![None; nodes.len()] };
        for (index, node) in nodes.iter().enumerate() {
            for (child, caller) in
                node.children.iter().map(|&child| (child, node.id)).chain(node.parent.map(|parent| (node.id, parent)))
            {
                let child_index = calls.index(child)?;
                let caller = calls.index(caller)?;
                if calls.callers[child_index].replace(caller).is_some_and(|other| other != caller) {
                    return Err(Error::input(format!(
                        "nodes[{index}]: node {child} has two parents, or is in a cycle"
                    )));
                }
            }
        }
        Ok(calls)
    }

    fn index(&self, id: i64) -> Result<usize> {
        self.by_id
            .get(&id)
            .copied()
            .ok_or_else(|| Error::input(format!("node {id} is out of range: no node has that id")))
    }

    fn stack(&mut self, catalog: &mut Catalog, id: i64) -> Result<StackId> {
        let index = self.index(id)?;
        if let Some(stack) = self.stacks[index] {
            return Ok(stack);
        }
        let path: Vec<_> =
            std::iter::successors(Some(index), |&node| self.callers[node]).take(self.callers.len() + 1).collect();
        if path.len() > self.callers.len() {
            return Err(Error::input(format!("the callers of node {id} form a cycle")));
        }
        let mut frames: Vec<_> = path.into_iter().map(|node| self.frames[node]).collect();
        frames.pop_if(|last| matches!(catalog[*last], Frame::Named(named) if &catalog.strings[named.name] == "(root)"));
        Ok(*self.stacks[index].insert(catalog.stack(&frames)?))
    }
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let profile: Profile = parse(&text(source)?)?;
    let mut calls = Calls::new(catalog, &profile.nodes)?;
    let ids = profile.samples.as_deref().unwrap_or_default();
    catalog.has_times = !ids.is_empty() && ids.len() == profile.time_deltas.len();
    let kind = catalog.declare(Kind::sampled("cpu", if catalog.has_times { Unit::NANOSECONDS } else { Unit::SAMPLES }));
    if !catalog.has_times {
        let counted = profile
            .nodes
            .iter()
            .filter(|node| profile.samples.is_none() && node.hit_count > 0)
            .map(|node| (node.id, node.hit_count));
        for (id, count) in ids.iter().map(|&id| (id, 1)).chain(counted) {
            let stack = calls.stack(catalog, id)?;
            sink.event(catalog, &Event { count, period: count, ..Event::new(kind, stack) })?;
        }
        return Ok(());
    }
    let nanoseconds = |microseconds: f64| (microseconds * 1000.0) as u64;
    let times = profile.time_deltas.iter().scan(profile.start_time, |time, delta| {
        *time += delta;
        Some(nanoseconds(*time))
    });
    // V8's samples can be slightly out of order. Each lasts until the next.
    let mut samples: Vec<_> = times.zip(ids).collect();
    samples.sort_by_key(|sample| sample.0);
    let ends = samples.iter().skip(1).map(|sample| sample.0).chain([nanoseconds(profile.end_time)]);
    for (&(time, &id), end) in samples.iter().zip(ends) {
        let stack = calls.stack(catalog, id)?;
        sink.event(catalog, &Event { time, period: end.saturating_sub(time), ..Event::new(kind, stack) })?;
    }
    Ok(())
}
