//! Puts records in time order. Each CPU's buffer is in order, but perf writes the buffers one after another.

use std::ops::Range;
use std::sync::Arc;

use super::attr::Attrs;
use super::record;
use super::stacks::is_self_contained;
use super::stream::{Block, Pool, Stream};
use super::words::Record;
use crate::model::{Fingerprint, Fingerprints, Result};

/// Batches of about this size are worth handing to another thread.
const BATCH_BYTES: usize = 2 << 20;
/// Where nothing says which records are safe to pass on, the older half goes once this much is held.
const MOST_HELD_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
struct Place {
    time: u64,
    block: u32,
    start: u32,
    length: u32,
    /// As in [`Record`], with the highest number for none.
    chain: u32,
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

    /// Brings records into this core's cache. They were written on another, and in a loop of its own the waits overlap.
    #[inline]
    pub fn touch(&self, range: Range<usize>) {
        let bytes = |place: &Place| {
            &self.blocks[place.block as usize][place.start as usize..][..place.length.min(256) as usize]
        };
        let places = self.places.get(range).unwrap_or_default();
        std::hint::black_box(
            places.iter().flat_map(|place| bytes(place).iter().step_by(64)).fold(0, |all, byte| all ^ byte),
        );
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let Place { block, start, length, chain, .. } = self.places[index];
        let record = Record::new(&self.blocks[block as usize][start as usize..][..length as usize]);
        Record { chain: Some(chain).filter(|&chain| chain != u32::MAX), ..record }
    }
}

struct Sorter<'a> {
    attrs: Attrs,
    /// Chains are numbered here, where their bytes are in the cache and there is time to spare.
    chains: Fingerprints,
    unnumbered: Vec<(usize, Fingerprint)>,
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
        let time = match record.kind {
            record::FINISHED_ROUND => return self.end_round(has_rounds),
            record::HEADER_ATTR.. => {
                if record.kind == record::HEADER_ATTR {
                    self.attrs.add_record(record.body);
                }
                0
            }
            _ => self.time(&record).filter(|&time| time < u64::MAX << 32).unwrap_or(self.previous),
        };
        (self.previous, self.latest) = (time, self.latest.max(time));
        if !self.held.blocks.last().is_some_and(|last| Arc::ptr_eq(last, block)) {
            self.held.blocks.push(block.clone());
        }
        let block = self.held.blocks.len() as u32 - 1;
        self.held.places.push(Place {
            time,
            block,
            start: range.start as u32,
            length: range.len() as u32,
            chain: u32::MAX,
        });
        self.held_bytes += range.len() + size_of::<Place>();
        if self.held_bytes > MOST_HELD_BYTES {
            self.pass_on(|places| places.len().div_ceil(2));
        }
    }

    /// The time of a record that is about to be held. Also takes the fingerprint of a sample's chain.
    #[inline]
    fn time(&mut self, record: &Record<'_>) -> Option<u64> {
        let attr = &self.attrs.all[self.attrs.owner(record)?];
        let stamp = if record.kind == record::SAMPLE {
            let sample = attr.sample(record.body)?;
            if !attr.copies_stacks() && is_self_contained(&sample) {
                self.unnumbered.push((self.held.places.len(), Fingerprint::of(sample.chain)));
            }
            sample.stamp
        } else {
            attr.stamp(record.body)?
        };
        attr.has_times().then_some(stamp.time)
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
        // In a loop of their own, many lookups can be on their way from memory at once.
        self.unnumbered.drain(..).for_each(|(at, chain)| self.held.places[at].chain = self.chains.number(chain));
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
