//! Numbers call chains while their bytes are in the cache. Most differ from an earlier one only in their innermost
//! frames, so only those are passed on.

use super::chunk::{Chunk, Head, NO_STRETCH, NewChains, Stretch};
use super::markers::{Context, FIRST_MARKER};
use super::words::numbers;
use crate::model::{Fingerprint, Fingerprints, STRETCH};

const STRETCH_BYTES: usize = 8 * STRETCH;

/// A sample whose chain has no number yet.
pub struct Unnumbered<'a> {
    /// Which item of its chunk it is.
    item: usize,
    marker: u64,
    first: u64,
    tail: &'a [u8],
    of_tail: Fingerprint,
}

#[derive(Default)]
pub struct Numbering {
    chains: Fingerprints,
    /// Both give numbers of stretches.
    tails: Fingerprints,
    outer_stretches: Fingerprints,
    stretches: u32,
}

impl Numbering {
    /// Prepares for a chain that starts with a marker and an address.
    #[inline(always)]
    pub fn prefetch<'a>(&self, item: usize, chain: &'a [u8]) -> Option<Unnumbered<'a>> {
        let mut words = numbers(chain);
        let (marker, first) = words.next().zip(words.next())?;
        let tail = &chain[16..];
        let of_tail = Fingerprint::of(tail).with(marker);
        self.chains.prefetch(of_tail.with(first));
        Some(Unnumbered {
            item,
            marker,
            first,
            tail,
            of_tail,
        })
    }

    /// Gives the items of `chunk` that are `waiting` the numbers of their chains.
    pub fn number(&mut self, waiting: &[Unnumbered<'_>], chunk: &mut Chunk) {
        let mut unknown = Vec::with_capacity(waiting.len());
        for one in waiting {
            let known = self.chains.len();
            chunk.items[one.item].chain = self.chains.number(one.of_tail.with(one.first));
            if self.chains.len() > known {
                self.tails.prefetch(one.of_tail);
                unknown.push(one);
            }
        }
        let new = &mut chunk.new_chains;
        for one in unknown {
            let tail = self
                .tails
                .find(one.of_tail)
                .unwrap_or_else(|| self.add_tail(one, new));
            new.heads.push(Head {
                address: one.first,
                context: Context::after(one.marker),
                tail,
            });
        }
    }

    fn add_tail(&mut self, chain: &Unnumbered<'_>, new: &mut NewChains) -> u32 {
        let mut rest = chain.tail;
        let mut outer = NO_STRETCH;
        let mut marker = last_marker(rest);
        let known = self.stretches;
        // Only one new stretch is shared, so that chains which share nothing cost little more than their words.
        while rest.len() > STRETCH_BYTES && self.stretches == known {
            let words;
            (rest, words) = rest.split_at(rest.len() - STRETCH_BYTES);
            if marker.is_some_and(|marker| marker.end > rest.len()) {
                marker = last_marker(rest);
            }
            let stretch = Stretch {
                bytes: words.len() as u32,
                marker: marker.map_or(chain.marker, |marker| marker.value),
                follows_marker: marker.is_some_and(|marker| marker.end == rest.len()),
                outer,
            };
            let place = u64::from(outer) << 1 | u64::from(stretch.follows_marker);
            let fingerprint = Fingerprint::of(words).with(stretch.marker).with(place);
            outer = self.outer_stretches.number_or(fingerprint, self.stretches);
            if outer == self.stretches {
                self.add(stretch, words, new);
            }
        }
        let tail = self.tails.number_or(chain.of_tail, self.stretches);
        self.add(
            Stretch {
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

    fn add(&mut self, stretch: Stretch, words: &[u8], new: &mut NewChains) {
        new.stretches.push(stretch);
        new.words.extend_from_slice(words);
        self.stretches += 1;
    }
}

#[derive(Clone, Copy)]
struct Marker {
    value: u64,
    /// In bytes.
    end: usize,
}

fn last_marker(words: &[u8]) -> Option<Marker> {
    let from_end = numbers(words)
        .rev()
        .enumerate()
        .find(|&(_, word)| word >= FIRST_MARKER);
    from_end.map(|(back, value)| Marker {
        value,
        end: words.len() - 8 * back,
    })
}
