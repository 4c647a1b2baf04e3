//! Distinct call stacks, known by their fingerprints.
//!
//! Comparing a stack with a stored copy costs two misses of the CPU's cache for each sample, which is most of the time
//! that a sample takes. So equal fingerprints are taken for equal stacks. They have 96 bits: among a billion distinct
//! stacks, the chance that any two share one is below 1 in 10^11.

use hashbrown::HashTable;
use twox_hash::XxHash3_128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(u64, u32);

impl Fingerprint {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        let hash = XxHash3_128::oneshot(bytes);
        Self(hash as u64, (hash >> 64) as u32)
    }
}

/// Numbers by fingerprint.
#[derive(Debug, Clone, Default)]
pub struct Fingerprints(HashTable<(u64, u32, u32)>);

impl Fingerprints {
    #[inline]
    fn get(&self, Fingerprint(low, high): Fingerprint) -> Option<u32> {
        self.0.find(low, |entry| entry.0 == low && entry.1 == high).map(|entry| entry.2)
    }

    #[inline]
    fn add(&mut self, Fingerprint(low, high): Fingerprint, number: u32) {
        self.0.insert_unique(low, (low, high, number), |entry| entry.0);
    }

    /// The number of `fingerprint`, which is the count of those before it.
    #[inline]
    pub fn number(&mut self, fingerprint: Fingerprint) -> u32 {
        self.get(fingerprint).unwrap_or_else(|| {
            self.add(fingerprint, self.0.len() as u32);
            self.0.len() as u32 - 1
        })
    }
}

/// Lists of frame numbers, end to end in one allocation.
#[derive(Debug, Clone)]
pub struct Stacks<T> {
    frames: Vec<T>,
    bounds: Vec<usize>,
    known: Fingerprints,
}

impl<T> Default for Stacks<T> {
    fn default() -> Self {
        Self { frames: Vec::new(), bounds: vec![0], known: Fingerprints::default() }
    }
}

impl<T: bytemuck::NoUninit> Stacks<T> {
    #[inline]
    pub fn intern(&mut self, stack: &[T]) -> u32 {
        let fingerprint = Fingerprint::of(bytemuck::cast_slice(stack));
        self.known.get(fingerprint).unwrap_or_else(|| {
            self.known.add(fingerprint, self.len() as u32);
            self.push(stack)
        })
    }

    /// Adds a stack without looking for an equal one.
    #[inline]
    pub fn push(&mut self, stack: &[T]) -> u32 {
        self.frames.extend_from_slice(stack);
        self.bounds.push(self.frames.len());
        self.len() as u32 - 1
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[T] {
        &self.frames[self.bounds[index]..self.bounds[index + 1]]
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn total_frames(&self) -> usize {
        self.frames.len()
    }
}
