//! A page's numbers, as columns of variable-length integers.

use std::collections::BTreeMap;

use crate::analysis::Bins;
use crate::model::{Map, StrId, Weight, gcd};
use crate::profile::{Comparison, EntryId, Outline, Profile, ThreadRef};
use crate::render::text::clean;

/// Samples that the page need not tell apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// Nanoseconds into the timeline: exact for a span, and otherwise the start of a step.
    time: u64,
    thread: ThreadRef,
    node: u32,
    /// A span's name, the power of two that a block's size rounds up to, or 1 for the later side of a comparison.
    tag: u32,
    is_span: bool,
}

/// Each key with its weight and its hits, in time order.
pub struct Rows(Vec<(Key, u64, u64)>);

impl Rows {
    pub fn new(profile: &Profile, outline: &Outline, bins: Option<Bins>, comparison: Option<&Comparison>) -> Self {
        let bins = bins.filter(|_| *profile.weight() != Weight::Peak);
        let row = |index: u32| {
            let sample = profile.sample(index);
            let node = outline.ends[sample.stack.index()];
            let is_span = sample.is_span && bins.is_some();
            let time = bins.map_or(0, |bins| {
                if is_span { sample.time } else { bins.start_of(bins.index(sample.time)) }.saturating_sub(bins.start)
            });
            let tag = match (comparison, profile.series.heap.get(index as usize)) {
                (Some(comparison), _) => comparison.is_later(index).into(),
                (_, Some(heap)) => heap.size.checked_next_power_of_two().map_or(64, u64::ilog2),
                _ => sample.name.0 * u32::from(is_span),
            };
            (Key { time, thread: sample.thread, node, tag, is_span }, sample.weight, sample.hits)
        };
        let mut rows: Vec<_> = profile.counted().into_iter().map(row).collect();
        // Samples mostly come in time order, which leaves only short runs to sort.
        if !rows.is_sorted_by_key(|row| row.0.time) {
            rows.sort_by_key(|row| row.0.time);
        }
        rows.chunk_by_mut(|a, b| a.0.time == b.0.time).for_each(|run| run.sort_unstable_by_key(|row| row.0));
        rows.dedup_by(|next, kept| {
            let merges = next.0 == kept.0 && !next.0.is_span;
            if merges {
                kept.1 += next.1;
                kept.2 += next.2;
            }
            merges
        });
        Self(rows)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// Where a column's bytes start, how many numbers it has, and what each is multiplied by.
#[derive(serde::Serialize)]
pub struct Place(usize, usize, u64);

#[derive(serde::Serialize)]
pub struct Thread {
    label: String,
    /// What `--thread` takes for it.
    argument: String,
}

pub struct Columns {
    pub bytes: Vec<u8>,
    /// What the columns refer to, numbered in order of first use, which compresses best.
    pub names: Vec<String>,
    pub threads: Vec<Thread>,
    pub span_names: Vec<String>,
    /// Each profile has tables of its own, so these go by text.
    name_numbers: Map<String, u32>,
    thread_numbers: Map<String, u32>,
    span_numbers: Map<String, u32>,
}

/// The place of `text` in `texts`, to which it is added if it is new.
fn number_of(text: &str, texts: &mut Vec<String>, numbers: &mut Map<String, u32>) -> u32 {
    if let Some(&known) = numbers.get(text) {
        return known;
    }
    numbers.insert(text.to_owned(), texts.len() as u32);
    texts.push(clean(text).into_owned());
    texts.len() as u32 - 1
}

impl Columns {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            names: vec!["All".to_owned(), "[...]".to_owned()],
            threads: Vec::new(),
            span_names: Vec::new(),
            name_numbers: Map::default(),
            thread_numbers: Map::default(),
            span_numbers: Map::default(),
        }
    }

    pub fn name_of(&self, label: &str) -> Option<u32> {
        self.name_numbers.get(label).copied()
    }

    /// By each of the profile's threads, its lane.
    fn lanes(&mut self, profile: &Profile) -> Vec<u32> {
        let mut lanes = Vec::new();
        for thread in profile.tables.threads.iter() {
            let name = clean(&profile.tables.strings[thread.name]).into_owned();
            let argument = if thread.id == 0 { name.clone() } else { thread.id_text() };
            let label = if thread.id == 0 { name } else { format!("{name} ({argument})") };
            let lane = *self.thread_numbers.entry(argument.clone()).or_insert(self.threads.len() as u32);
            // A thread that was renamed has one lane, under its last name.
            match self.threads.get_mut(lane as usize) {
                Some(known) => known.label = label,
                None => self.threads.push(Thread { label, argument }),
            }
            lanes.push(lane);
        }
        lanes
    }

    fn column(&mut self, values: impl ExactSizeIterator<Item = u64> + Clone) -> Place {
        let divisor =
            values.clone().try_fold(0, |divisor, value| Some(gcd(value, divisor)).filter(|&divisor| divisor != 1));
        let place = Place(self.bytes.len(), values.len(), divisor.unwrap_or(1).max(1));
        values.for_each(|value| {
            prost::encoding::encode_varint(if place.2 == 1 { value } else { value / place.2 }, &mut self.bytes)
        });
        place
    }

    /// Appends the columns of one profile, and returns their places.
    pub fn add(&mut self, profile: &Profile, outline: &Outline, Rows(rows): &Rows) -> BTreeMap<&'static str, Place> {
        let lanes = self.lanes(profile);
        let mut known = vec![None; profile.tables.entries.len()];
        let mut name = |row: EntryId| match row {
            Outline::ROOT => 0,
            Outline::ELIDED => 1,
            _ => *known[row.index()]
                .get_or_insert_with(|| number_of(profile.label(row), &mut self.names, &mut self.name_numbers)),
        };
        let functions: Vec<_> = outline.nodes.iter().map(|node| u64::from(name(node.1))).collect();
        let mut tag = |key: &Key| match key.is_span {
            false => u64::from(key.tag) * 2,
            true => {
                let name = &profile.tables.strings[StrId(key.tag)];
                u64::from(number_of(name, &mut self.span_names, &mut self.span_numbers)) * 2 + 1
            }
        };
        let tags: Vec<_> = rows.iter().map(|row| tag(&row.0)).collect();
        let threads: Vec<_> = rows.iter().map(|row| u64::from(lanes[row.0.thread.index()])).collect();
        let before = |at: usize| at.checked_sub(1);
        let nodes = &outline.nodes;
        let all_rows = 0..rows.len();
        // Within a run of equal time and thread, nodes rise, so their differences are small.
        let node_step = |at: usize| {
            let earlier =
                before(at).filter(|&before| (rows[before].0.time, threads[before]) == (rows[at].0.time, threads[at]));
            let step = i64::from(rows[at].0.node) - earlier.map_or(0, |before| i64::from(rows[before].0.node));
            (step << 1 ^ step >> 63) as u64
        };
        BTreeMap::from([
            // How many levels a node is above where the previous one's child would be.
            (
                "ascents",
                self.column(
                    (0..nodes.len())
                        .map(|at| before(at).map_or(0, |before| u64::from(nodes[before].0 + 1 - nodes[at].0))),
                ),
            ),
            ("functions", self.column(functions.into_iter())),
            (
                "timeSteps",
                self.column(
                    all_rows.clone().map(|at| rows[at].0.time - before(at).map_or(0, |before| rows[before].0.time)),
                ),
            ),
            ("nodeSteps", self.column(all_rows.map(node_step))),
            ("threads", self.column(threads.iter().copied())),
            ("tags", self.column(tags.into_iter())),
            ("weight", self.column(rows.iter().map(|row| row.1))),
            ("hits", self.column(rows.iter().map(|row| row.2))),
        ])
    }
}
