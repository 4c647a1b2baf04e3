//! V8's `.cpuprofile`, from Node and Chrome: a tree of calls, and for each sample the node that was running.

use super::{has_key, parse, text};
use crate::input::{Format, Reading};
use crate::model::{
    Catalog, Conventions, Declaration, Error, Event, Frame, Kind, Map, NamedFrame, Result, StackId, Unit, gcd,
};

pub const FORMAT: Format = Format {
    name: "V8 CPU profile",
    recognise: |head| has_key(head, "callFrame", "{") || has_key(head, "timeDeltas", "["),
    read,
    conventions: &Conventions::COUNTS,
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
    #[serde(default)]
    position_ticks: Vec<LineTicks>,
}

/// How many of a node's own samples were on one line, which counts from 1.
#[derive(serde::Deserialize)]
struct LineTicks {
    line: i64,
    ticks: u32,
}

/// Deals a node's samples out to its lines. The file says how many each line had, but not which.
#[derive(Default)]
struct Dealer {
    /// Each line, with the ticks up to and including its own.
    lines: Vec<(u32, u64)>,
    /// The tick that the next sample stands for, and how far on the one after is.
    next_tick: u64,
    stride: u64,
}

impl Dealer {
    fn new(ticks: &[LineTicks]) -> Self {
        let mut lines = Vec::new();
        let mut total = 0;
        for position in ticks.iter().filter(|position| position.ticks > 0) {
            total += u64::from(position.ticks);
            lines.push((position.line.try_into().unwrap_or(0), total));
        }
        // A stride near the golden section with no factor in common visits each tick once, evenly over any slice.
        let near_golden = (total as f64 * 0.618) as u64;
        let stride = (near_golden..total).find(|&stride| gcd(stride, total) == 1).unwrap_or(1);
        Self { lines, next_tick: 0, stride }
    }

    /// The line of the next sample, if the file has lines for this node.
    fn deal(&mut self) -> Option<u32> {
        let total = self.lines.last()?.1;
        let line = self.lines[self.lines.partition_point(|line| line.1 <= self.next_tick)].0;
        self.next_tick = (self.next_tick + self.stride) % total;
        Some(line)
    }
}

#[derive(serde::Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct CallFrame {
    function_name: String,
    url: String,
    /// From 0, or -1 if unknown.
    line_number: i64,
    column_number: Option<i64>,
}

struct Calls {
    by_id: Map<i64, usize>,
    /// By node.
    frames: Vec<NamedFrame>,
    callers: Vec<Option<usize>>,
    dealers: Vec<Dealer>,
    /// By node and line, once they have been needed.
    stacks: Map<(usize, Option<u32>), StackId>,
}

impl CallFrame {
    fn to_frame(&self, catalog: &mut Catalog) -> NamedFrame {
        let from_one = |number: i64| u32::try_from(number.saturating_add(1)).unwrap_or(0);
        let name = if self.function_name.is_empty() { "(anonymous)" } else { &self.function_name };
        let name = catalog.frame_strings.intern(name);
        let file = catalog.frame_strings.intern(&self.url);
        let line = from_one(self.line_number);
        let declared = Declaration { file, line, column: self.column_number.map_or(0, from_one) };
        NamedFrame { name, file, line, declared, ..NamedFrame::default() }
    }
}

impl Calls {
    fn new(catalog: &mut Catalog, nodes: &[Node]) -> Result<Self> {
        let mut calls = Self {
            by_id: nodes.iter().enumerate().map(|(index, node)| (node.id, index)).collect(),
            frames: nodes.iter().map(|node| node.call_frame.to_frame(catalog)).collect(),
            callers: vec![None; nodes.len()],
            dealers: nodes.iter().map(|node| Dealer::new(&node.position_ticks)).collect(),
            stacks: Map::default(),
        };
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

    /// The stack of the next sample of a node.
    fn stack(&mut self, catalog: &mut Catalog, id: i64) -> Result<StackId> {
        let index = self.index(id)?;
        let line = self.dealers[index].deal();
        self.stack_at(catalog, id, line)
    }

    fn stack_at(&mut self, catalog: &mut Catalog, id: i64, line: Option<u32>) -> Result<StackId> {
        let index = self.index(id)?;
        if let Some(&stack) = self.stacks.get(&(index, line)) {
            return Ok(stack);
        }
        let path: Vec<_> =
            std::iter::successors(Some(index), |&node| self.callers[node]).take(self.callers.len() + 1).collect();
        if path.len() > self.callers.len() {
            return Err(Error::input(format!("the callers of node {id} form a cycle")));
        }
        let mut frames: Vec<_> = path.into_iter().map(|node| self.frames[node]).collect();
        frames[0].line = line.unwrap_or(frames[0].line);
        frames.pop_if(|last| &catalog.frame_strings[last.name] == "(root)");
        let frames: Vec<_> = frames.into_iter().map(|frame| catalog.frame(Frame::Named(frame))).collect();
        let stack = catalog.stack(&frames)?;
        self.stacks.insert((index, line), stack);
        Ok(stack)
    }
}

impl Node {
    /// Its samples on each line, where the file has no list of samples.
    fn counts(&self) -> Vec<(Option<u32>, u64)> {
        let mut counts = Vec::new();
        let mut left = self.hit_count;
        for position in &self.position_ticks {
            let count = left.min(position.ticks.into());
            counts.push((position.line.try_into().ok(), count));
            left -= count;
        }
        counts.push((None, left));
        counts.retain(|count| count.1 > 0);
        counts
    }
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let profile: Profile = parse(&text(source)?)?;
    let mut calls = Calls::new(catalog, &profile.nodes)?;
    let ids = profile.samples.as_deref().unwrap_or_default();
    catalog.has_times = !ids.is_empty() && ids.len() == profile.time_deltas.len();
    let kind = catalog.declare(Kind::sampled("cpu", if catalog.has_times { Unit::NANOSECONDS } else { Unit::SAMPLES }));
    if !catalog.has_times {
        for &id in ids {
            let stack = calls.stack(catalog, id)?;
            sink.event(catalog, &Event::new(kind, stack))?;
        }
        for node in profile.nodes.iter().filter(|_| profile.samples.is_none()) {
            for (line, count) in node.counts() {
                let stack = calls.stack_at(catalog, node.id, line)?;
                sink.event(catalog, &Event { count, period: count, ..Event::new(kind, stack) })?;
            }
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
