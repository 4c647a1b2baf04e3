//! The scanning thread. It does what can be done to records in the order of the file, while their
//! bytes are in the cache: it finds their times, and numbers their call chains.

mod numbering;
pub mod stream;

use std::sync::mpsc::{Receiver, SyncSender};

use numbering::{ChainNumbering, UnnumberedChain};
use stream::{RecordBlock, RecordStream};

use super::chunk::{NO_CHAIN, RecordChunk, RecordSummary, SUMMARY_ONLY, StackInFile};
use super::layout::attr::{EventAttrs, PerfSample, SampleId};
use super::layout::markers::is_self_contained;
use super::layout::record;
use super::layout::words::PerfRecord;
use crate::diagnostics::Result;

/// The scanning thread's ends of the channels to the thread that makes events.
pub struct ChunkChannels {
    /// Takes the chunks that have been filled.
    pub full: SyncSender<RecordChunk>,
    /// Brings emptied chunks back, so that their memory is used again.
    pub spent: Receiver<RecordChunk>,
}

/// Turns blocks of records into chunks.
#[derive(Default)]
struct RecordScanner {
    attrs: EventAttrs,
    wants_stacks: bool,
    /// Whether the end of a round gives a safe time. It does not if there are several streams.
    has_rounds: bool,
    numbering: ChainNumbering,
    /// The latest time of any record so far.
    latest: u64,
    /// What `latest` was when the last round ended.
    latest_by_last_round: u64,
    /// The time of the previous record.
    previous: u64,
    /// The channels, or `None` once the other thread wants no more chunks.
    channels: Option<ChunkChannels>,
}

/// Sends every record of `streams`, for as long as the other thread wants them. Returns a message
/// for each stream that ended early.
pub fn scan(
    mut streams: Vec<RecordStream<'_>>,
    attrs: EventAttrs,
    wants_stacks: bool,
    channels: ChunkChannels,
) -> Result<Vec<String>> {
    let has_rounds = streams.len() == 1;
    let mut scanner = RecordScanner {
        attrs,
        wants_stacks,
        has_rounds,
        channels: Some(channels),
        ..RecordScanner::default()
    };
    let mut reached = vec![0; streams.len()];
    // The stream that is furthest behind goes next, so that all of them pass through time together.
    while scanner.channels.is_some()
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

impl RecordScanner {
    /// Makes a chunk of `block`, and sends it.
    fn add(&mut self, block: RecordBlock<'_>) {
        let Some(channels) = self.channels.as_ref().filter(|_| !block.records.is_empty()) else {
            return;
        };
        let mut chunk = channels.spent.try_recv().unwrap_or_default();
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
        self.channels
            .take_if(|channels| channels.full.send(chunk).is_err());
    }

    /// Adds the record in `bytes` to `chunk`. `offset` is where it is in the file, if it can be
    /// read again. A call chain that can be numbered is added to `unnumbered`.
    #[inline(always)]
    fn add_record<'a>(
        &mut self,
        bytes: &'a [u8],
        offset: Option<u64>,
        chunk: &mut RecordChunk,
        unnumbered: &mut Vec<UnnumberedChain<'a>>,
    ) {
        let record = PerfRecord::new(bytes);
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
            let SampleId { pid, tid, cpu, .. } = sample.sample_id;
            let own_time = attr.real_time(sample.sample_id);
            let is_summary_only = (is_numbered || !self.wants_stacks)
                && own_time.is_some()
                && sample.raw.is_empty()
                && !attr.reads_counters()
                && !self.attrs.defers_chains;
            let kept = if is_summary_only {
                SUMMARY_ONLY
            } else {
                keep_sample(bytes, &sample, offset, chunk)
            };
            let time = self.advance_time(own_time);
            chunk.items.push(RecordSummary {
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

    /// Adds a record that is not a well-formed sample.
    #[inline(never)]
    fn add_other(&mut self, bytes: &[u8], chunk: &mut RecordChunk) {
        let record = PerfRecord::new(bytes);
        let own_time = match record.kind {
            record::FINISHED_ROUND => {
                chunk.safe_time = self.end_round();
                return;
            }
            // The types from this one up are perf's own. They have no time, and sort first.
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
                attr.and_then(|attr| attr.real_time(attr.sample_id(record.body)?))
            }
        };
        let kept = chunk.keep(bytes, None);
        chunk.items.push(RecordSummary {
            time: self.advance_time(own_time),
            chain: NO_CHAIN,
            kept,
            ..RecordSummary::default()
        });
    }

    /// Returns the time to sort the next record by: its own, or else that of the record before it.
    #[inline(always)]
    fn advance_time(&mut self, own_time: Option<u64>) -> u64 {
        self.previous = own_time.unwrap_or(self.previous);
        self.latest = self.latest.max(self.previous);
        self.previous
    }

    /// Notes the end of a round, and returns the safe time. Every buffer has been drained once
    /// more, so nothing that is still to come is older than the records of the round before.
    fn end_round(&mut self) -> Option<u64> {
        let safe = std::mem::replace(&mut self.latest_by_last_round, self.latest);
        self.has_rounds.then_some(safe)
    }
}

/// Keeps the sample in `bytes`, without its copy of a stack if that can be read again at `offset`.
#[inline(always)]
fn keep_sample(
    bytes: &[u8],
    sample: &PerfSample<'_>,
    offset: Option<u64>,
    chunk: &mut RecordChunk,
) -> u32 {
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
