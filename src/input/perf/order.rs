//! Puts records in time order. Each CPU's buffer is in order, but perf writes the buffers one after another.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};

use super::attr::{Attrs, Stamp};
use super::batch::{Batch, Body, Brief, Item, Message, NO_CHAIN};
use super::markers::is_self_contained;
use super::numbering::{Numbering, Unnumbered};
use super::record;
use super::stream::{Block, Pool, Stream};
use super::words::Record;
use crate::model::Result;

/// Batches of about this size are worth handing to another thread.
const BATCH_BYTES: usize = 1 << 20;
/// Where nothing says which records are safe to pass on, the older half goes once this much is held.
const MOST_HELD_BYTES: usize = 256 << 20;
/// A record of this size stays in its block. Smaller ones are copied, so that the block can be used again at once.
const LARGE_RECORD: usize = 2048;

/// The two ends at which the other thread is reached.
pub struct Link {
    pub messages: SyncSender<Message>,
    /// A batch can only be sent once the one before has come back empty.
    pub spent: Receiver<Batch>,
}

#[derive(Default)]
struct Sorter {
    attrs: Attrs,
    wants_stacks: bool,
    has_rounds: bool,
    numbering: Numbering,
    /// The first of its blocks stands in for `copies`.
    held: Batch,
    copies: Vec<u8>,
    held_bytes: usize,
    /// The latest time of any record, and what that was when the last round ended.
    latest: u64,
    latest_by_last_round: u64,
    previous: u64,
    /// What was held just after the last batch went.
    left_over_bytes: usize,
    /// `None` once the other thread wants no more.
    link: Option<Link>,
}

/// Sends every record of `streams`, for as long as they are wanted. Returns why streams ended early.
pub fn read_in_order(streams: Vec<Stream<'_>>, attrs: Attrs, wants_stacks: bool, link: Link) -> Result<Vec<String>> {
    let mut sorter =
        Sorter { attrs, wants_stacks, has_rounds: streams.len() == 1, link: Some(link), ..Sorter::default() };
    sorter.held.blocks.push(Block::default());
    let (mut streams, mut pool): (Vec<_>, _) = (streams.into_iter().map(|one| (0, one)).collect(), Pool::default());
    // The stream that is furthest behind goes next, so that all of them pass through time together.
    while let Some((reached, stream)) = streams
        .iter_mut()
        .filter(|(_, stream)| !stream.has_ended && sorter.link.is_some())
        .min_by_key(|(reached, _)| *reached)
    {
        stream.advance(&mut pool, &mut |block, records| sorter.add(block, records))?;
        *reached = sorter.previous;
    }
    sorter.pass_on(|_| true);
    Ok(streams.into_iter().filter_map(|(_, stream)| stream.cut).collect())
}

impl Sorter {
    fn add(&mut self, block: &Block, records: &[Range<usize>]) {
        let mut unnumbered = Vec::with_capacity(records.len());
        for range in records {
            let record = Record::new(&block[range.clone()]);
            let (time, brief) = match record.kind {
                record::FINISHED_ROUND => {
                    self.end_round(&mut unnumbered);
                    continue;
                }
                record::HEADER_ATTR.. => {
                    if record.kind == record::HEADER_ATTR {
                        self.attrs.add_record(record.body);
                    }
                    (0, None)
                }
                _ => self.study(&record, &mut unnumbered).unwrap_or((self.previous, None)),
            };
            self.previous = time;
            self.latest = self.latest.max(time);
            let body = brief.map_or_else(|| self.keep(block, range.clone()), Body::Brief);
            let item = Item { time, chain: NO_CHAIN, body };
            self.held_bytes += item.bytes();
            self.held.items.push(item);
        }
        self.number(&mut unnumbered);
        if self.held_bytes > MOST_HELD_BYTES {
            self.held.sort();
            let mut older = 0..self.held.items.len().div_ceil(2);
            self.pass_on(|_| older.next().is_some());
        }
    }

    fn keep(&mut self, block: &Block, range: Range<usize>) -> Body {
        let length = range.len() as u32;
        if range.len() < LARGE_RECORD {
            self.copies.extend(&block[range]);
            return Body::Bytes { block: 0, start: self.copies.len() as u32 - length, length };
        }
        if !self.held.blocks.last().is_some_and(|last| Arc::ptr_eq(last, block)) {
            self.held.blocks.push(block.clone());
        }
        Body::Bytes { block: self.held.blocks.len() as u32 - 1, start: range.start as u32, length }
    }

    /// The time of a record that is about to be held, and its brief if that is all that is needed of it.
    #[inline(always)]
    fn study<'a>(&self, record: &Record<'a>, unnumbered: &mut Vec<Unnumbered<'a>>) -> Option<(u64, Option<Brief>)> {
        let index = self.attrs.owner(record)?;
        let attr = &self.attrs.all[index];
        let time = |stamp: Stamp| Some(stamp.time).filter(|&time| attr.has_times() && time < u64::MAX << 32);
        if record.kind != record::SAMPLE {
            return Some((time(attr.stamp(record.body)?)?, None));
        }
        let sample = attr.sample(record.body)?;
        let is_numbered =
            self.wants_stacks && !attr.copies_stacks() && !attr.has_link_register() && is_self_contained(&sample);
        if is_numbered {
            unnumbered.push(self.numbering.expect(self.held.items.len(), sample.chain)?);
        }
        let is_brief = (is_numbered || !self.wants_stacks)
            && sample.raw.is_empty()
            && !attr.reads_counters()
            && !self.attrs.defers_chains;
        Some((time(sample.stamp)?, is_brief.then(|| Brief::new(index, sample.stamp, sample.period))))
    }

    /// Gives held samples the numbers of their chains, and sends the chains that are new.
    fn number(&mut self, unnumbered: &mut Vec<Unnumbered<'_>>) {
        let new = self.numbering.number(unnumbered, &mut self.held.items);
        if !new.heads.is_empty() {
            self.send(Message::Chains(new));
        }
    }

    /// Every buffer has been emptied once more, so nothing that is still to come is older than the round before.
    fn end_round(&mut self, unnumbered: &mut Vec<Unnumbered<'_>>) {
        let safe = std::mem::replace(&mut self.latest_by_last_round, self.latest);
        // Passing on only after real growth keeps the work linear, whatever the times are.
        if self.has_rounds && self.held_bytes >= BATCH_BYTES.max(self.left_over_bytes + self.left_over_bytes / 4) {
            self.number(unnumbered);
            self.pass_on(|item| item.time <= safe);
        }
    }

    /// Sends the records that are due, which must be the oldest. The other thread has more time to sort them.
    fn pass_on(&mut self, is_due: impl FnMut(&Item) -> bool) {
        self.held.blocks[0] = Arc::new(std::mem::take(&mut self.copies));
        let mut rest = self.link.as_ref().and_then(|link| link.spent.recv().ok()).unwrap_or_default();
        rest.blocks.push(Block::default());
        self.held.split_into(is_due, &mut rest);
        self.held_bytes = rest.items.iter().map(Item::bytes).sum();
        self.left_over_bytes = self.held_bytes;
        let batch = std::mem::replace(&mut self.held, rest);
        self.send(Message::Records(batch));
    }

    fn send(&mut self, message: Message) {
        self.link.take_if(|link| link.messages.send(message).is_err());
    }
}
