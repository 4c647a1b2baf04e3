//! Gives equal call chains the same number, while their bytes are in the cache.
//!
//! Most new chains differ from an earlier one only in their innermost frames. So a chain is split
//! into its first address and its tail, and the tail into segments, counted from the outermost
//! frame. Only the parts that have not been seen before are passed to the other thread.

use crate::input::formats::perf::chunk::{
    ChainHead, ChainSegment, NO_SEGMENT, NewChains, RecordChunk,
};
use crate::input::formats::perf::layout::markers::{ChainContext, FIRST_MARKER};
use crate::input::formats::perf::layout::words::numbers;
use crate::model::{FRAMES_PER_STRETCH, Fingerprint, Fingerprints};

const SEGMENT_BYTES: usize = 8 * FRAMES_PER_STRETCH;

/// The call chain of a sample, hashed but not yet looked up.
pub struct UnnumberedChain<'a> {
    /// The sample's index among the items of its chunk.
    item: usize,
    /// The context marker that the chain starts with.
    marker: u64,
    /// The first address.
    first: u64,
    /// The words after the first address.
    tail: &'a [u8],
    /// The fingerprint of the tail and the marker.
    of_tail: Fingerprint,
}

/// The call chains, tails and segments that have been seen, by fingerprint.
#[derive(Default)]
pub struct ChainNumbering {
    /// The number of each whole chain.
    chains: Fingerprints,
    /// The number of the innermost segment of each tail.
    tails: Fingerprints,
    /// The number of each full segment that tails can share.
    outer_segments: Fingerprints,
    /// How many segments have been numbered.
    segments: u32,
}

impl ChainNumbering {
    /// Hashes a chain that starts with a marker and an address, and prefetches its slot in the
    /// table. Looking it up later, with the rest of its block, hides the cache miss.
    #[inline(always)]
    pub fn prefetch<'a>(&self, item: usize, chain: &'a [u8]) -> Option<UnnumberedChain<'a>> {
        let mut words = numbers(chain);
        let (marker, first) = words.next().zip(words.next())?;
        let tail = &chain[16..];
        let of_tail = Fingerprint::of(tail).with(marker);
        self.chains.prefetch(of_tail.with(first));
        Some(UnnumberedChain {
            item,
            marker,
            first,
            tail,
            of_tail,
        })
    }

    /// Gives each of the `waiting` samples of `chunk` the number of its chain, and adds the new
    /// chains to the chunk.
    pub fn number(&mut self, waiting: &[UnnumberedChain<'_>], chunk: &mut RecordChunk) {
        let mut unknown = Vec::with_capacity(waiting.len());
        for chain in waiting {
            let known = self.chains.len();
            chunk.items[chain.item].chain = self.chains.number(chain.of_tail.with(chain.first));
            if self.chains.len() > known {
                self.tails.prefetch(chain.of_tail);
                unknown.push(chain);
            }
        }
        let new = &mut chunk.new_chains;
        for chain in unknown {
            let tail = self
                .tails
                .find(chain.of_tail)
                .unwrap_or_else(|| self.add_tail(chain, new));
            new.heads.push(ChainHead {
                address: chain.first,
                context: ChainContext::after(chain.marker),
                tail,
            });
        }
    }

    /// Splits a new tail into segments, adds the new ones to `new`, and returns the tail's number.
    fn add_tail(&mut self, chain: &UnnumberedChain<'_>, new: &mut NewChains) -> u32 {
        let mut rest = chain.tail;
        let mut outer = NO_SEGMENT;
        let mut marker = last_marker(rest);
        let known = self.segments;
        // Splitting stops at the first new segment, so that chains which share nothing cost little
        // more than their words.
        while rest.len() > SEGMENT_BYTES && self.segments == known {
            let words;
            (rest, words) = rest.split_at(rest.len() - SEGMENT_BYTES);
            if marker.is_some_and(|marker| marker.end > rest.len()) {
                marker = last_marker(rest);
            }
            let segment = ChainSegment {
                bytes: words.len() as u32,
                marker: marker.map_or(chain.marker, |marker| marker.value),
                follows_marker: marker.is_some_and(|marker| marker.end == rest.len()),
                outer,
            };
            let place = u64::from(outer) << 1 | u64::from(segment.follows_marker);
            let fingerprint = Fingerprint::of(words).with(segment.marker).with(place);
            outer = self.outer_segments.number_or(fingerprint, self.segments);
            if outer == self.segments {
                self.add(segment, words, new);
            }
        }
        let tail = self.tails.number_or(chain.of_tail, self.segments);
        self.add(
            ChainSegment {
                bytes: rest.len() as u32,
                marker: chain.marker,
                follows_marker: false,
                outer,
            },
            rest,
            new,
        );
        tail
    }

    fn add(&mut self, segment: ChainSegment, words: &[u8], new: &mut NewChains) {
        new.segments.push(segment);
        new.words.extend_from_slice(words);
        self.segments += 1;
    }
}

/// A context marker among some words.
#[derive(Clone, Copy)]
struct MarkerPosition {
    value: u64,
    /// The offset just after the marker, in bytes.
    end: usize,
}

fn last_marker(words: &[u8]) -> Option<MarkerPosition> {
    let from_end = numbers(words)
        .rev()
        .enumerate()
        .find(|&(_, word)| word >= FIRST_MARKER);
    from_end.map(|(back, value)| MarkerPosition {
        value,
        end: words.len() - 8 * back,
    })
}
