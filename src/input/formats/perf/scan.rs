//! Does what can be done to records as they are read, while their bytes are in the cache: finds their times, and numbers
//! their call chains.

use std::sync::mpsc::{Receiver, SyncSender};

use super::attr::{Attr, Attrs, Sample, Stamp};
use super::chunk::{BRIEF, Chunk, Item, NO_CHAIN, StackInFile};
use super::markers::is_self_contained;
use super::numbering::{Numbering, Unnumbered};
use super::record;
use super::stream::{Block, Stream};
use super::words::Record;
use crate::diagnostics::Result;

/// The two ends at which the other thread is reached.
pub struct Link {
    pub full: SyncSender<Chunk>,
    pub spent: Receiver<Chunk>,
}

#[derive(Default)]
struct Scanner {
    attrs: Attrs,
    wants_stacks: bool,
    has_rounds: bool,
    numbering: Numbering,
    /// The latest time of any record, and what that was when the last round ended.
    latest: u64,
    latest_by_last_round: u64,
    previous: u64,
    /// `None` once the other thread wants no more.
    link: Option<Link>,
}

/// Sends every record of `streams`, for as long as they are wanted. Returns why streams ended early.
pub fn scan(
    mut streams: Vec<Stream<'_>>,
    attrs: Attrs,
    wants_stacks: bool,
    link: Link,
) -> Result<Vec<String>> {
    let has_rounds = streams.len() == 1;
    let mut scanner = Scanner {
        attrs,
        wants_stacks,
        has_rounds,
        link: Some(link),
        ..Scanner::default()
    };
    let mut reached = vec![0; streams.len()];
    // The stream that is furthest behind goes next, so that all of them pass through time together.
    while scanner.link.is_some()
        && let Some(next) = (0..streams.len())
            .filter(|&at| !streams[at].has_ended)
            .min_by_key(|&at| reached[at])
    {
        streams[next].advance(&mut |block| scanner.add(block))?;
        reached[next] = scanner.previous;
    }
    Ok(streams
        .into_iter()
        .filter_map(|stream| stream.cut)
        .collect())
}

impl Scanner {
    fn add(&mut self, block: Block<'_>) {
        let Some(link) = self.link.as_ref().filter(|_| !block.records.is_empty()) else {
            return;
        };
        let mut chunk = link.spent.try_recv().unwrap_or_default();
        chunk.items.reserve(block.records.len());
        let mut unnumbered = Vec::with_capacity(block.records.len());
        for range in block.records {
            let bytes = &block.bytes[range.clone()];
            let offset = block.offset.map(|offset| offset + range.start as u64);
            self.add_record(bytes, offset, &mut chunk, &mut unnumbered);
        }
        self.numbering.number(&unnumbered, &mut chunk);
        if !chunk.items.is_sorted_by_key(|item| item.time) {
            chunk.items.sort_by_key(|item| item.time);
        }
        self.link.take_if(|link| link.full.send(chunk).is_err());
    }

    /// `offset` is where the record can be read again.
    #[inline(always)]
    fn add_record<'a>(
        &mut self,
        bytes: &'a [u8],
        offset: Option<u64>,
        chunk: &mut Chunk,
        unnumbered: &mut Vec<Unnumbered<'a>>,
    ) {
        let record = Record::new(bytes);
        if record.kind == record::SAMPLE
            && let Some(index) = self.attrs.owner(&record)
            && let attr = &self.attrs.all[index]
            && let Some(sample) = attr.sample(record.body)
        {
            let is_numbered = self.wants_stacks
                && !attr.copies_stacks()
                && !attr.has_link_register()
                && is_self_contained(&sample);
            if is_numbered {
                unnumbered.extend(self.numbering.prefetch(chunk.items.len(), sample.chain));
            }
            let Stamp { pid, tid, cpu, .. } = sample.stamp;
            let own_time = time_of(attr, sample.stamp);
            let is_brief = (is_numbered || !self.wants_stacks)
                && own_time.is_some()
                && sample.raw.is_empty()
                && !attr.reads_counters()
                && !self.attrs.defers_chains;
            let kept = if is_brief {
                BRIEF
            } else {
                keep_sample(bytes, &sample, offset, chunk)
            };
            let time = self.pass(own_time);
            chunk.items.push(Item {
                time,
                period: sample.period,
                pid,
                tid,
                cpu,
                attr: index as u32,
                chain: NO_CHAIN,
                kept,
            });
        } else {
            self.add_other(bytes, chunk);
        }
    }

    #[inline(never)]
    fn add_other(&mut self, bytes: &[u8], chunk: &mut Chunk) {
        let record = Record::new(bytes);
        let own_time = match record.kind {
            record::FINISHED_ROUND => {
                chunk.safe_time = self.end_round();
                return;
            }
            // From here on the records are perf's own, and have no time.
            record::HEADER_ATTR.. => {
                if record.kind == record::HEADER_ATTR {
                    self.attrs.add_record(record.body);
                }
                Some(0)
            }
            record::SAMPLE => None,
            _ => {
                let attr = self
                    .attrs
                    .owner(&record)
                    .map(|index| &self.attrs.all[index]);
                attr.and_then(|attr| time_of(attr, attr.stamp(record.body)?))
            }
        };
        let kept = chunk.keep(bytes, None);
        chunk.items.push(Item {
            time: self.pass(own_time),
            chain: NO_CHAIN,
            kept,
            ..Item::default()
        });
    }

    /// The time of the next record, which is that of the one before if it has none of its own.
    #[inline(always)]
    fn pass(&mut self, own_time: Option<u64>) -> u64 {
        self.previous = own_time.unwrap_or(self.previous);
        self.latest = self.latest.max(self.previous);
        self.previous
    }

    /// Every buffer has been emptied once more, so nothing that is still to come is older than the round before.
    fn end_round(&mut self) -> Option<u64> {
        let safe = std::mem::replace(&mut self.latest_by_last_round, self.latest);
        self.has_rounds.then_some(safe)
    }
}

/// `perf record --off-cpu` writes its sums with times that are not times.
#[inline(always)]
fn time_of(attr: &Attr, stamp: Stamp) -> Option<u64> {
    Some(stamp.time).filter(|&time| attr.has_times() && time < u64::MAX << 32)
}

/// Keeps the sample in `bytes`, without its copy of a stack if that can be read again at `offset`.
#[inline(always)]
fn keep_sample(bytes: &[u8], sample: &Sample<'_>, offset: Option<u64>, chunk: &mut Chunk) -> u32 {
    let start = sample
        .stack
        .first()
        .and_then(|first| bytes.element_offset(first));
    let Some((start, offset)) = start.zip(offset) else {
        return chunk.keep(bytes, None);
    };
    let stack = StackInFile {
        offset: offset + start as u64,
        length: sample.stack.len() as u32,
        is_copy_full: sample.is_copy_full,
    };
    // The copy's size comes just before it.
    chunk.keep(&bytes[..start - size_of::<u64>()], Some(stack))
}
