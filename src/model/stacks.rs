//! Distinct call stacks, known by their fingerprints.

use super::{Fingerprint, Fingerprints, prefetch};

/// Lists of frame numbers, end to end in one allocation.
#[derive(Debug, Clone)]
pub struct Stacks<T> {
    frames: Vec<T>,
    bounds: Vec<usize>,
    known: Fingerprints,
}

/// Stacks that wait to be interned together, which is several times faster than one by one.
#[derive(Debug, Default)]
pub struct StackQueue<T> {
    frames: Vec<T>,
    ends: Vec<(usize, Fingerprint)>,
}

/// A stack, its fingerprint, and that of a later one, whose place is worth prefetching.
pub(super) type Queued<'a, T> = (&'a [T], Fingerprint, Option<Fingerprint>);

impl<T> Default for Stacks<T> {
    fn default() -> Self {
        Self { frames: Vec::new(), bounds: vec![0], known: Fingerprints::default() }
    }
}

impl<T: bytemuck::NoUninit> Stacks<T> {
    pub fn intern(&mut self, stack: &[T]) -> u32 {
        self.intern_as(stack, Fingerprint::of(bytemuck::cast_slice(stack)))
    }

    #[inline]
    pub(super) fn intern_as(&mut self, stack: &[T], fingerprint: Fingerprint) -> u32 {
        self.find_or_reserve(fingerprint).unwrap_or_else(|| self.push(stack))
    }

    /// The number of the stack with this fingerprint. If there is none, it stands for the next that is pushed.
    #[inline]
    pub(super) fn find_or_reserve(&mut self, fingerprint: Fingerprint) -> Option<u32> {
        let next = self.len() as u32;
        Some(self.known.number_or(fingerprint, next)).filter(|&known| known < next)
    }

    #[inline]
    pub(super) fn expect_fingerprint(&self, fingerprint: Fingerprint) {
        self.known.expect(fingerprint);
    }

    /// Empties `queue`, and gives the numbers of its stacks in order.
    pub fn intern_all(&mut self, queue: &mut StackQueue<T>) -> Vec<u32> {
        let intern = |(stack, fingerprint, later): Queued<'_, T>| {
            later.inspect(|&later| self.known.expect(later));
            self.intern_as(stack, fingerprint)
        };
        let numbers = queue.iter().map(intern).collect();
        queue.clear();
        numbers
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

    /// Says that a stack, if there is one with this number, will soon be read.
    #[inline]
    pub fn expect(&self, index: usize) {
        if let Some(&start) = self.bounds.get(index) {
            (0..3).for_each(|line| prefetch(self.frames.get(start + line * 64 / size_of::<T>())));
        }
    }

    /// Says that [`expect`](Self::expect) will soon be called for this number.
    #[inline]
    pub fn expect_place(&self, index: usize) {
        prefetch(self.bounds.get(index));
    }

    /// The same stacks, under the same numbers, with `convert` applied to each frame. Unless that keeps the frames'
    /// numbers, interning will not find these stacks again.
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Stacks<U> {
        Stacks { frames: self.frames.into_iter().map(convert).collect(), bounds: self.bounds, known: self.known }
    }

    /// Frees the table that interning searches, which will not find these stacks again.
    pub fn seal(&mut self) {
        self.known = Fingerprints::default();
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn total_frames(&self) -> usize {
        self.frames.len()
    }

    /// The frames of all the stacks, end to end.
    pub fn all_frames(&self) -> &[T] {
        &self.frames
    }
}

impl<T: bytemuck::NoUninit> StackQueue<T> {
    #[inline]
    pub fn push(&mut self, stack: &[T]) {
        self.frames.extend_from_slice(stack);
        self.ends.push((self.frames.len(), Fingerprint::of(bytemuck::cast_slice(stack))));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Queued<'_, T>> {
        const AHEAD: usize = 12;
        let mut start = 0;
        self.ends.iter().enumerate().map(move |(index, &(end, fingerprint))| {
            let stack = &self.frames[std::mem::replace(&mut start, end)..end];
            (stack, fingerprint, self.ends.get(index + AHEAD).map(|later| later.1))
        })
    }

    pub(super) fn clear(&mut self) {
        self.frames.clear();
        self.ends.clear();
    }

    /// How many frames are waiting.
    pub fn total_frames(&self) -> usize {
        self.frames.len()
    }
}
