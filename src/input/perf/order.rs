//! Puts records in time order. Each CPU's buffer is in order, but perf writes the buffers one after another.

use std::ops::Range;
use std::sync::Arc;

use super::attr::{Attrs, Stamp};
use super::record;
use super::stacks::is_self_contained;
use super::stream::{Block, Pool, Stream};
use super::words::Record;
use crate::model::{Delay, Fingerprint, Fingerprints, Result, prefetch};

/// Batches of about this size are worth handing to another thread.
const BATCH_BYTES: usize = 2 << 20;
/// Where nothing says which records are safe to pass on, the older half goes once this much is held.
const MOST_HELD_BYTES: usize = 256 << 20;

/// How many records ahead memory is asked for.
pub const AHEAD: usize = 12;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Place {
    time: u64,
    block: u32,
    start: u32,
    length: u32,
    /// As in [`Record`], or `NONE`.
    chain: u32,
    /// The rest of a [`Brief`], if `attr` is not `NONE`.
    attr: u32,
    pid: u32,
    tid: u32,
    cpu: u32,
    period: u64,
}

/// All that a usual sample says, so that the other thread need not look at its bytes unless its chain is new.
pub struct Brief {
    pub attr: usize,
    pub stamp: Stamp,
    pub period: u64,
    pub chain: u32,
}

/// Records in order.
#[derive(Default)]
pub struct Batch {
    blocks: Vec<Block>,
    places: Vec<Place>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Asks for the start of a record, which was written on another core.
    #[inline]
    pub fn expect(&self, index: usize) {
        if let Some(place) = self.places.get(index) {
            let bytes = &self.blocks[place.block as usize][place.start as usize..][..place.length as usize];
            [0, 64, 128, 192, 256, 320].into_iter().for_each(|at| prefetch(bytes.get(at.min(bytes.len() - 1))));
        }
    }

    #[inline]
    pub fn brief(&self, index: usize) -> Option<Brief> {
        let &Place { time, chain, attr, pid, tid, cpu, period, .. } = self.places.get(index)?;
        (attr != NONE).then_some(Brief { attr: attr as usize, stamp: Stamp { pid, tid, time, cpu }, period, chain })
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let Place { block, start, length, chain, .. } = self.places[index];
        let record = Record::new(&self.blocks[block as usize][start as usize..][..length as usize]);
        Record { chain: Some(chain).filter(|&chain| chain != NONE), ..record }
    }
}

struct Sorter<'a> {
    attrs: Attrs,
    /// Chains are numbered here, where their bytes are in the cache and there is time to spare.
    chains: Fingerprints,
    unnumbered: Delay<(usize, Fingerprint)>,
    held: Batch,
    held_bytes: usize,
    /// The latest time of any record, and what that was when the last round ended.
    latest: u64,
    latest_by_last_round: u64,
    previous: u64,
    /// What was held just after the last batch went.
    left_over_bytes: usize,
    send: &'a dyn Fn(Batch) -> bool,
    is_wanted: bool,
}

/// Hands every record of `streams` to `send`, until that returns false. Returns why streams ended early.
pub fn read_in_order(streams: Vec<Stream<'_>>, attrs: Attrs, send: &dyn Fn(Batch) -> bool) -> Result<Vec<String>> {
    let (chains, unnumbered, held, held_bytes, latest, latest_by_last_round, previous, left_over_bytes) =
        Default::default();
    let mut sorter = Sorter {
        attrs,
        chains,
        unnumbered,
        held,
        held_bytes,
        latest,
        latest_by_last_round,
        previous,
        left_over_bytes,
        send,
        is_wanted: true,
    };
    let (has_rounds, mut pool) = (streams.len() == 1, Pool::default());
    let mut streams: Vec<_> = streams.into_iter().map(|stream| (0, stream)).collect();
    // The stream that is furthest behind goes next, so that all of them pass through time together.
    while let Some((reached, stream)) = streams
        .iter_mut()
        .filter(|(_, stream)| !stream.has_ended && sorter.is_wanted)
        .min_by_key(|(reached, _)| *reached)
    {
        stream.advance(&mut pool, &mut |block, range| sorter.add(block, range, has_rounds))?;
        *reached = sorter.previous;
    }
    sorter.pass_on(|places| places.len());
    Ok(streams.into_iter().filter_map(|(_, stream)| stream.cut).collect())
}

impl Sorter<'_> {
    #[inline]
    fn add(&mut self, block: &Block, range: Range<usize>, has_rounds: bool) {
        let record = Record::new(&block[range.clone()]);
        let (start, length) = (range.start as u32, range.len() as u32);
        let mut place =
            Place { time: 0, block: 0, start, length, chain: NONE, attr: NONE, pid: 0, tid: 0, cpu: 0, period: 0 };
        match record.kind {
            record::FINISHED_ROUND => return self.end_round(has_rounds),
            record::HEADER_ATTR => self.attrs.add_record(record.body),
            record::HEADER_ATTR.. => {}
            _ => place.time = self.study(&record, &mut place).unwrap_or(self.previous),
        }
        (self.previous, self.latest) = (place.time, self.latest.max(place.time));
        if !self.held.blocks.last().is_some_and(|last| Arc::ptr_eq(last, block)) {
            self.held.blocks.push(block.clone());
        }
        self.held.places.push(Place { block: self.held.blocks.len() as u32 - 1, ..place });
        self.held_bytes += range.len() + size_of::<Place>();
        if self.held_bytes > MOST_HELD_BYTES {
            self.pass_on(|places| places.len().div_ceil(2));
        }
    }

    /// The time of a record that is about to be held. Also numbers a sample's chain, and notes its [`Brief`].
    #[inline(always)]
    fn study(&mut self, record: &Record<'_>, place: &mut Place) -> Option<u64> {
        let index = self.attrs.owner(record)?;
        let attr = &self.attrs.all[index];
        let time = |stamp: Stamp| Some(stamp.time).filter(|&time| attr.has_times() && time < u64::MAX << 32);
        if record.kind != record::SAMPLE {
            return time(attr.stamp(record.body)?);
        }
        let sample = attr.sample(record.body)?;
        if !attr.copies_stacks() && is_self_contained(&sample) {
            let fingerprint = Fingerprint::of(sample.chain);
            self.chains.expect(fingerprint);
            if let Some((at, due)) = self.unnumbered.pass((self.held.places.len(), fingerprint)) {
                self.held.places[at].chain = self.chains.number(due);
            }
            if sample.raw.is_empty() && !attr.reads_counters() && time(sample.stamp).is_some() {
                let Stamp { pid, tid, cpu, .. } = sample.stamp;
                *place = Place { attr: index as u32, pid, tid, cpu, period: sample.period, ..*place };
            }
        }
        time(sample.stamp)
    }

    /// Every buffer has been emptied once more, so nothing that is still to come is older than the round before.
    fn end_round(&mut self, is_trusted: bool) {
        let safe = std::mem::replace(&mut self.latest_by_last_round, self.latest);
        // Sorting again only after real growth keeps the work linear, whatever the times are.
        if is_trusted && self.held_bytes >= BATCH_BYTES.max(self.left_over_bytes + self.left_over_bytes / 4) {
            self.pass_on(|places| places.partition_point(|place| place.time <= safe));
        }
    }

    /// Sends as many of the oldest records as `count` says.
    fn pass_on(&mut self, count: impl FnOnce(&[Place]) -> usize) {
        self.unnumbered.drain().for_each(|(at, chain)| self.held.places[at].chain = self.chains.number(chain));
        self.held.places.sort_by_key(|place| place.time);
        let mut places = self.held.places.split_off(count(&self.held.places));
        let (mut blocks, mut moved) = (Vec::new(), vec![None; self.held.blocks.len()]);
        for place in &mut places {
            place.block = *moved[place.block as usize].get_or_insert_with(|| {
                blocks.push(self.held.blocks[place.block as usize].clone());
                blocks.len() as u32 - 1
            });
        }
        self.held_bytes = places.iter().map(|place| place.length as usize + size_of::<Place>()).sum();
        self.left_over_bytes = self.held_bytes;
        self.is_wanted &= (self.send)(std::mem::replace(&mut self.held, Batch { blocks, places }));
    }
}
