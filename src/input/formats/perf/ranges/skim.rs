//! The first pass. It sets aside the records that must be handled in order, and cuts the file into
//! ranges of whole records.
//!
//! Only a record's size says where the next one starts, so a thread that starts in the middle of the
//! file guesses, from a run of plausible headers. The range before it ends at the true start. If
//! the two differ, the range is skimmed again from there, so a wrong guess costs only time.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::Position;
use super::history::SnapshotBudget;
use super::records::{RecordReader, guess_start};
use crate::input::formats::perf::layout::attr::{EventAttr, EventAttrs, SampleHead, SampleId};
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::PerfRecord;
use crate::input::formats::perf::machine::maps_jit_dump;
use crate::input::io::ranges::range_bytes;
use crate::model::Map;

/// A file with more than this to set aside is read in order, which takes less memory.
const MAX_ASIDE_BYTES: usize = 16 << 20;

/// Something that is handled in order.
#[derive(Clone, Copy)]
pub(super) enum Aside {
    /// A record other than a plain sample, as a part of the bytes that one range kept.
    Record { range: u32, start: u32, end: u32 },
    /// A thread's first plain sample in a range, or the last sample of the range. The workers count
    /// it like any other, but it also shows that its thread exists and that time has passed.
    Sample { pid: u32, tid: u32 },
}

#[derive(Clone, Copy)]
pub(super) struct AsideItem {
    pub position: Position,
    pub aside: Aside,
}

/// What the first pass found in a whole file.
pub struct Skim {
    ranges: Vec<SkimmedRange>,
    /// In time order.
    items: Vec<AsideItem>,
}

/// What the first pass found in one range.
#[derive(Default)]
struct SkimmedRange {
    /// Where its records are in the file.
    offsets: Range<u64>,
    plain_samples: usize,
    items: Vec<AsideItem>,
    /// The records that were set aside, end to end.
    bytes: Vec<u8>,
}

/// Skims the ranges of one file.
struct Skimmer<'a> {
    attrs: &'a EventAttrs,
    /// Where the records are in the file.
    data: Range<u64>,
    range_bytes: u64,
    /// How much memory the skimmed ranges have taken so far.
    aside_bytes: AtomicUsize,
}

/// A sample that a worker adds up.
pub(super) struct PlainSample<'a> {
    /// The index of `attr` among the attributes.
    pub index: usize,
    pub attr: &'a EventAttr,
    pub head: SampleHead<'a>,
}

impl<'a> PlainSample<'a> {
    /// It is `None` for any other record. The start of `record` is enough to tell.
    #[inline(always)]
    pub fn of(attrs: &'a EventAttrs, record: &PerfRecord<'a>) -> Option<Self> {
        let index = attrs.owner(record)?;
        let attr = &attrs.all[index];
        if record.kind != record::SAMPLE || !attr.is_plain() {
            return None;
        }
        let head = attr.sample_head(record.body)?;
        // Leaving out huge periods keeps the sums of the others from overflowing.
        let is_usual = head.sample_id.has_real_time() && head.period <= u32::MAX.into();
        is_usual.then_some(Self { index, attr, head })
    }
}

impl Skim {
    /// Skims the records at `data` in `file`. Returns `None` if they have to be read in order.
    pub fn new(file: &File, data: Range<u64>, attrs: &EventAttrs) -> Option<Self> {
        if attrs.defers_chains || !attrs.all.iter().any(EventAttr::is_plain) {
            return None;
        }
        let range_bytes = range_bytes(data.end - data.start);
        let count = u32::try_from((data.end - data.start).div_ceil(range_bytes)).ok()?;
        let skimmer = Skimmer {
            attrs,
            data: data.clone(),
            range_bytes,
            aside_bytes: AtomicUsize::new(0),
        };
        let mut reader = RecordReader::new(file);
        // A file that cannot be read by ranges usually shows that at once.
        let first = skimmer.skim(&mut reader, 0, data.start)?;
        let guessed: Vec<_> = match count {
            ..=2 => (1..count).map(|_| None).collect(),
            _ => (1..count)
                .into_par_iter()
                .map_init(
                    || RecordReader::new(file),
                    |reader, index| skimmer.skim_from_guess(reader, index),
                )
                .collect(),
        };
        let mut end = first.offsets.end;
        let mut ranges = vec![first];
        for (index, guessed) in (1..).zip(guessed) {
            let range = guessed
                .filter(|range| range.offsets.start == end)
                .or_else(|| skimmer.skim(&mut reader, index, end))?;
            end = range.offsets.end;
            ranges.push(range);
        }
        let mut items = Vec::new();
        for range in &mut ranges {
            items.append(&mut range.items);
        }
        items.sort_unstable_by_key(|item| item.position);
        let skim = Self { ranges, items };
        let is_usable = skimmer.has_room()
            && skim.has_small_history()
            && skim.has_whole_outer_samples(&skimmer, &mut reader);
        is_usable.then_some(skim)
    }

    /// Whether the first and the last sample can be parsed. They bound the recording's time, from
    /// which slices are counted, and only their heads have been read so far.
    fn has_whole_outer_samples(
        &self,
        skimmer: &Skimmer<'_>,
        reader: &mut RecordReader<'_>,
    ) -> bool {
        let is_sample = |item: &&AsideItem| matches!(item.aside, Aside::Sample { .. });
        let mut samples = self.items.iter().filter(is_sample);
        let mut parse = |item: &AsideItem| {
            let bytes = reader
                .whole(item.position.offset, skimmer.data.end)
                .ok()??;
            let plain = PlainSample::of(skimmer.attrs, &PerfRecord::new(bytes))?;
            plain.attr.rest_of_sample(plain.head).map(drop)
        };
        let outer = [samples.next(), samples.next_back()];
        outer
            .into_iter()
            .flatten()
            .all(|item| parse(item).is_some())
    }

    fn has_small_history(&self) -> bool {
        let mut budget = SnapshotBudget::default();
        self.items.iter().all(|item| {
            match item.aside {
                Aside::Record { range, start, end } => {
                    budget.note_record(&PerfRecord::new(self.bytes(range, start..end)));
                }
                Aside::Sample { pid, .. } => budget.note_sample(pid),
            }
            budget.is_kept()
        })
    }

    pub(super) fn items(&self) -> &[AsideItem] {
        &self.items
    }

    /// The bytes of an [`Aside::Record`].
    pub(super) fn bytes(&self, range: u32, within: Range<u32>) -> &[u8] {
        &self.ranges[range as usize].bytes[within.start as usize..within.end as usize]
    }

    pub(super) fn plain_samples(&self) -> usize {
        self.ranges.iter().map(|range| range.plain_samples).sum()
    }

    pub(super) fn into_ranges(self) -> Vec<Range<u64>> {
        self.ranges.into_iter().map(|range| range.offsets).collect()
    }
}

impl Skimmer<'_> {
    fn has_room(&self) -> bool {
        self.aside_bytes.load(Relaxed) <= MAX_ASIDE_BYTES
    }

    /// The offset from which on the records that start belong to the range `index`.
    fn bound(&self, index: u32) -> u64 {
        (self.data.start + u64::from(index) * self.range_bytes).min(self.data.end)
    }

    fn skim_from_guess(&self, reader: &mut RecordReader<'_>, index: u32) -> Option<SkimmedRange> {
        if !self.has_room() {
            return None;
        }
        let from = self.bound(index);
        let start = guess_start(reader.block(from, self.data.end).ok()?)?;
        self.skim(reader, index, from + start as u64)
    }

    /// Skims the range `index`, whose first record is at `start`. Returns `None` at anything that
    /// only the ordered path can handle.
    fn skim(&self, reader: &mut RecordReader<'_>, index: u32, start: u64) -> Option<SkimmedRange> {
        let end = self.bound(index + 1);
        let mut range = SkimmedRange::default();
        let mut edges = SampleEdges::default();
        let mut offset = start;
        while offset < end {
            let (size, head) = reader.head(offset, self.data.end).ok()??;
            let head = PerfRecord::new(head);
            if let Some(plain) = PlainSample::of(self.attrs, &head) {
                edges.add(plain.head.sample_id, offset);
                range.plain_samples += 1;
            } else if head.kind != record::FINISHED_ROUND {
                let bytes = reader.whole(offset, self.data.end).ok()??;
                let time = self.time_of(&PerfRecord::new(bytes))?;
                let start = range.bytes.len() as u32;
                range.bytes.extend_from_slice(bytes);
                range.items.push(AsideItem {
                    position: Position { time, offset },
                    aside: Aside::Record {
                        range: index,
                        start,
                        end: range.bytes.len() as u32,
                    },
                });
            }
            offset += size as u64;
        }
        range.offsets = start..offset;
        range.items.extend(edges.into_items());
        let size = range.bytes.len() + size_of_val(&range.items[..]);
        self.aside_bytes.fetch_add(size, Relaxed);
        self.has_room().then_some(range)
    }

    /// The time by which a record is sorted. It is `None` if the record has none, if it changes how
    /// later ones are framed or parsed, or if it brings code that moves as time passes.
    fn time_of(&self, record: &PerfRecord<'_>) -> Option<u64> {
        match record.kind {
            record::HEADER_ATTR
            | record::HEADER_TRACING_DATA
            | record::AUXTRACE
            | record::COMPRESSED
            | record::COMPRESSED2 => return None,
            // The other types from that one up are perf's own. They have no time, and sort first.
            kind if kind > record::HEADER_ATTR => return Some(0),
            _ if maps_jit_dump(record) => return None,
            _ => {}
        }
        let attr = &self.attrs.all[self.attrs.owner(record)?];
        let sample_id = match record.kind {
            record::SAMPLE => attr.sample(record.body)?.sample_id,
            _ => attr.sample_id(record.body)?,
        };
        attr.real_time(sample_id)
    }
}

/// The first plain sample of each thread in a range, and the last of any thread.
#[derive(Default)]
struct SampleEdges {
    first: Map<(u32, u32), Position>,
    /// A cache in front of `first`: some threads, and the time of each one's first sample.
    recent: [Option<((u32, u32), u64)>; 32],
    last: Option<((u32, u32), Position)>,
}

impl SampleEdges {
    #[inline(always)]
    fn add(&mut self, SampleId { pid, tid, time, .. }: SampleId, offset: u64) {
        let ids = (pid, tid);
        let position = Position { time, offset };
        let recent = &mut self.recent[tid as usize % 32];
        if recent.is_none_or(|(known, first)| known != ids || time < first) {
            let first = self.first.entry(ids).or_insert(position);
            *first = position.min(*first);
            *recent = Some((ids, first.time));
        }
        if self.last.is_none_or(|(_, last)| time >= last.time) {
            self.last = Some((ids, position));
        }
    }

    fn into_items(self) -> impl Iterator<Item = AsideItem> {
        let edges = self.first.into_iter().chain(self.last);
        edges.map(|((pid, tid), position)| AsideItem {
            position,
            aside: Aside::Sample { pid, tid },
        })
    }
}
