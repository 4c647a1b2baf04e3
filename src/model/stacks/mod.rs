//! The stack table, which stores call stacks so that they share their outer frames.
//!
//! A recording has many distinct stacks, and most differ from another only in their innermost
//! frames. Touching fresh memory costs as much as parsing, so no stage keeps whole stacks. A stack
//! is stored as a *part*: a few frames of its own, innermost first, and a link to its [`Callers`].
//! The callers are a part too, which links to further callers, and so on out to the root. This is
//! the usual tree of stack prefixes, except that a node holds a run of frames and not just one, so
//! reading a stack follows few links.
//!
//! # Example
//!
//! These calls store `main > parse > lex` and `main > parse > emit > alloc`:
//!
//! ```text
//! let outer = stacks.add_callers(&[parse, main], Callers::default(), New)?;
//! stacks.add(&[lex], outer, New)?;            // stack 1
//! stacks.add(&[alloc, emit], outer, New)?;    // stack 2
//!
//!              0      1     2    3      4
//! frames:    [ parse, main, lex, alloc, emit ]
//!
//!              frames  callers
//! callers 0:   0..0    0         no callers
//! callers 1:   0..2    0         parse, main
//! stack 0:     0..0    0         the empty stack
//! stack 1:     2..3    1         lex, and then callers 1
//! stack 2:     3..5    1         alloc, emit, and then callers 1
//! ```
//!
//! # Stacks that arrive whole
//!
//! A reader whose format is a tree knows what is shared, and says so as above. Other formats give
//! each stack whole, and [`Stacks::add_whole`] finds the sharing. It cuts the stack into
//! *stretches* of eight frames, from the outermost, and looks each up by [`Fingerprint`]. It
//! reuses the stretches that it finds, and stores at most one new one, so that stacks which share
//! nothing cost little more than their frames. Take stacks of 20 frames whose outer 16 are equal:
//!
//! ```text
//! the first stores     stretch A, and 12 frames of its own
//! the second stores    stretch B inside A, and 4 frames of its own
//! the others store     4 frames of their own
//! ```
//!
//! # Equal stacks can have different ids
//!
//! A stack is found again only if it is added with the same split into frames and callers, and
//! with [`Deduplication::MaybeKnown`] both times. So equal ids mean equal frames, but code that
//! needs the converse must compare the frames.

#[cfg(feature = "explore")]
mod bundles;
mod cursor;
mod queue;
mod summaries;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;

#[cfg(feature = "explore")]
pub use bundles::{StackBundle, StackBundles};
use bytemuck::NoUninit;
pub use cursor::{StackCursor, StackWalker};
pub use queue::StackQueue;
pub use summaries::StackSummaries;

use super::{Fingerprint, Fingerprints, Id, StackId, limits, prefetch};
use crate::diagnostics::Result;

/// The length of a stretch: the unit in which stacks that are added whole share their callers.
/// Stretches are counted from the outermost frame.
pub const FRAMES_PER_STRETCH: usize = 8;

/// A handle to a chain of outer frames that several stacks can share. The default is the empty
/// chain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Callers {
    /// The index of the chain's innermost part in [`Stacks::callers`].
    number: u32,
    /// The number of frames in the whole chain.
    depth: u32,
}

impl Callers {
    #[inline]
    fn index(self) -> usize {
        self.number as usize
    }

    /// The number of frames in the whole chain.
    #[inline]
    pub fn depth(self) -> usize {
        self.depth as usize
    }
}

/// Whether to look for an equal stack before adding one. Duplicates do no harm, and not looking is
/// much faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deduplication {
    /// Add it without looking. Later lookups will not find it either.
    New,
    /// Reuse an equal one, if that was also added this way.
    MaybeKnown,
}

/// Some frames, innermost first, and the callers outside them.
#[derive(Debug, Clone, Copy)]
pub struct StackPart<'a, T> {
    pub frames: &'a [T],
    pub callers: Callers,
}

/// A [`StackPart`] as it is stored: its frames are `start..end` of [`Stacks::frames`].
#[derive(Debug, Clone, Copy, Default)]
struct StoredPart {
    start: u32,
    end: u32,
    callers: Callers,
}

/// A numbered list of parts. Part 0 has no frames.
#[derive(Debug, Clone)]
struct PartTable {
    all: Vec<StoredPart>,
    /// The index in `all` of each part that was added with deduplication.
    known: Fingerprints,
}

/// A table of call stacks. The comment at the top of this file explains its layout.
///
/// `T` is the id of a frame, which differs from stage to stage: a recorded frame, a symbolized
/// location, or a frame of a view. `I` is the id of a stack, and its default is the empty stack.
#[derive(Debug, Clone)]
pub struct Stacks<T, I = StackId> {
    /// The frames of all parts, end to end.
    frames: Vec<T>,
    /// The innermost part of each stack, indexed by stack id.
    stacks: PartTable,
    /// The shared outer parts, indexed by [`Callers::number`].
    callers: PartTable,
    /// The sum of the depths of all stacks. It is limited, since a report may have to visit that
    /// many frames however few are stored.
    total_frames: usize,
    id: PhantomData<I>,
}

impl<T: NoUninit> StackPart<'_, T> {
    /// Identifies these frames under these callers. A single four-byte frame fits in one number
    /// with its callers, and needs no hashing.
    #[inline]
    fn fingerprint(self) -> Fingerprint {
        let callers = u64::from(self.callers.number);
        match *bytemuck::cast_slice(self.frames) {
            [a, b, c, d] => {
                Fingerprint::of_number(callers << 32 | u64::from(u32::from_le_bytes([a, b, c, d])))
            }
            ref bytes => Fingerprint::of(bytes).with(callers),
        }
    }

    /// The fingerprints of the stretches that a whole stack could share, outermost first. Each
    /// covers its stretch and all those outside it. The innermost frame is never shared, and a
    /// stack that already has callers has no stretches.
    #[inline]
    fn stretches(self) -> impl Iterator<Item = Fingerprint> {
        let shareable = self
            .frames
            .get(1..)
            .filter(|_| self.callers.depth == 0)
            .unwrap_or_default();
        shareable.rchunks_exact(FRAMES_PER_STRETCH).scan(
            Fingerprint::default(),
            |outer, stretch| {
                *outer = Fingerprint::of(bytemuck::cast_slice(stretch)).followed_by(*outer);
                Some(*outer)
            },
        )
    }

    #[inline]
    fn depth(self) -> usize {
        self.frames.len() + self.callers.depth()
    }
}

impl Default for PartTable {
    fn default() -> Self {
        let empty = StackPart::<u8> {
            frames: &[],
            callers: Callers::default(),
        };
        let mut known = Fingerprints::default();
        known.number(empty.fingerprint());
        Self {
            all: vec![StoredPart::default()],
            known,
        }
    }
}

/// Grows `frames` to hold `length`, rounded up to a power of two. The limit is a power of two as
/// well, whereas plain doubling could ask for nearly twice the limit.
#[cold]
fn reserve_frames<T>(frames: &mut Vec<T>, length: usize) -> Result<()> {
    limits::check_total_frames(length)?;
    frames.reserve_exact(length.next_power_of_two() - frames.len());
    Ok(())
}

impl PartTable {
    /// Returns the number of the part with this fingerprint. If there is none, this assigns the
    /// fingerprint the next free number, and the caller must push that part. `reserved` is how many
    /// earlier reservations have yet to be pushed.
    #[inline]
    fn find_or_reserve(&mut self, fingerprint: Fingerprint, reserved: usize) -> Option<u32> {
        let next = (self.all.len() + reserved) as u32;
        Some(self.known.number_or(fingerprint, next)).filter(|&known| known < next)
    }

    /// Stores `part` without looking for an equal one, and returns its number.
    #[inline]
    fn push<T: Copy>(&mut self, part: StackPart<'_, T>, all_frames: &mut Vec<T>) -> Result<u32> {
        let start = all_frames.len() as u32;
        let length = all_frames.len() + part.frames.len();
        if length > all_frames.capacity() {
            reserve_frames(all_frames, length)?;
        }
        match part.frames {
            &[only] => all_frames.push(only),
            frames => all_frames.extend_from_slice(frames),
        }
        self.all.push(StoredPart {
            start,
            end: all_frames.len() as u32,
            callers: part.callers,
        });
        Ok(self.all.len() as u32 - 1)
    }
}

impl<T, I> Default for Stacks<T, I> {
    fn default() -> Self {
        Self {
            frames: Vec::new(),
            stacks: PartTable::default(),
            callers: PartTable::default(),
            total_frames: 0,
            id: PhantomData,
        }
    }
}

/// The `add` methods are for readers. They are the `insert` methods with a check of the limit on a
/// stack's depth.
impl<T: NoUninit> Stacks<T> {
    /// Adds the stack that has `frames`, innermost first, and then `callers`.
    #[inline]
    pub fn add(&mut self, frames: &[T], callers: Callers, dedup: Deduplication) -> Result<StackId> {
        limits::check_depth(frames.len() + callers.depth())?;
        self.insert(StackPart { frames, callers }, dedup)
    }

    /// Adds a chain of outer frames for later stacks to share: `frames`, and then `callers`.
    #[inline]
    pub fn add_callers(
        &mut self,
        frames: &[T],
        callers: Callers,
        dedup: Deduplication,
    ) -> Result<Callers> {
        limits::check_depth(frames.len() + callers.depth())?;
        self.insert_callers(StackPart { frames, callers }, dedup)
    }

    /// Adds the stack that has just `frames`, innermost first.
    #[inline]
    pub fn add_whole(&mut self, frames: &[T]) -> Result<StackId> {
        self.add(frames, Callers::default(), Deduplication::MaybeKnown)
    }

    /// Adds the stacks in `queue` and empties it. Returns their ids in order.
    pub fn add_all(&mut self, queue: &mut StackQueue<T>) -> Result<Vec<StackId>> {
        limits::check_depth(queue.deepest())?;
        self.insert_all(queue)
    }
}

impl<T: NoUninit, I: Id> Stacks<T, I> {
    /// Adds a stack, and returns its id.
    #[inline]
    pub fn insert(&mut self, stack: StackPart<'_, T>, dedup: Deduplication) -> Result<I> {
        match dedup {
            Deduplication::New => self.push(stack),
            Deduplication::MaybeKnown => self.intern(stack),
        }
    }

    /// Adds the stack that has just `frames`, innermost first. Equal frames give the same id.
    #[inline]
    pub fn insert_whole(&mut self, frames: &[T]) -> Result<I> {
        self.insert(
            StackPart {
                frames,
                callers: Callers::default(),
            },
            Deduplication::MaybeKnown,
        )
    }

    /// Adds a chain of outer frames for later stacks to share.
    #[inline]
    pub fn insert_callers(
        &mut self,
        part: StackPart<'_, T>,
        dedup: Deduplication,
    ) -> Result<Callers> {
        if part.frames.is_empty() {
            return Ok(part.callers);
        }
        let known = match dedup {
            Deduplication::New => None,
            Deduplication::MaybeKnown => self.callers.find_or_reserve(part.fingerprint(), 0),
        };
        let number = known.map_or_else(|| self.callers.push(part, &mut self.frames), Ok)?;
        Ok(Callers {
            number,
            depth: part.depth() as u32,
        })
    }

    #[inline]
    fn push(&mut self, stack: StackPart<'_, T>) -> Result<I> {
        self.total_frames += stack.depth();
        limits::check_total_frames(self.total_frames)?;
        self.stacks
            .push(stack, &mut self.frames)
            .map(I::from_number)
    }

    #[inline]
    fn intern(&mut self, stack: StackPart<'_, T>) -> Result<I> {
        match self.stacks.find_or_reserve(stack.fingerprint(), 0) {
            Some(known) => Ok(I::from_number(known)),
            None => self.push_sharing(stack, stack.stretches()),
        }
    }

    /// Adds a new stack, and shares as many of its [`stretches`](StackPart::stretches) as are
    /// already stored.
    #[inline]
    fn push_sharing(
        &mut self,
        mut stack: StackPart<'_, T>,
        stretches: impl Iterator<Item = Fingerprint>,
    ) -> Result<I> {
        for fingerprint in stretches {
            let (frames, stretch) = stack
                .frames
                .split_at(stack.frames.len() - FRAMES_PER_STRETCH);
            let stretch = StackPart {
                frames: stretch,
                ..stack
            };
            let known = self.callers.find_or_reserve(fingerprint, 0);
            let number = known.map_or_else(|| self.callers.push(stretch, &mut self.frames), Ok)?;
            stack = StackPart {
                frames,
                callers: Callers {
                    number,
                    depth: stretch.depth() as u32,
                },
            };
            // Only one new stretch is added, so that stacks which share nothing cost little more
            // than their frames.
            if known.is_none() {
                break;
            }
        }
        self.push(stack)
    }

    /// Converts the table by applying `convert` to each frame. The fingerprints are kept, so
    /// deduplication goes on working only if `convert` keeps each frame's number.
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Stacks<U, I> {
        let Self {
            frames,
            stacks,
            callers,
            total_frames,
            id,
        } = self;
        Stacks {
            frames: frames.into_iter().map(convert).collect(),
            stacks,
            callers,
            total_frames,
            id,
        }
    }

    /// Adds all the stacks of `other`, with `convert` applied to each frame. Their ids go up by the
    /// earlier [`len`](Self::len), and they are not deduplicated.
    pub fn append(&mut self, other: &Self, convert: impl Fn(T) -> T) -> Result<()> {
        let length = self.frames.len() + other.frames.len();
        self.total_frames += other.total_frames;
        limits::check_total_frames(self.total_frames)?;
        reserve_frames(&mut self.frames, length)?;
        let first_frame = self.frames.len() as u32;
        let first_callers = self.callers.all.len() as u32;
        let moved = |&(mut part): &StoredPart| {
            part.start += first_frame;
            part.end += first_frame;
            if part.callers.depth > 0 {
                part.callers.number += first_callers;
            }
            part
        };
        self.frames
            .extend(other.frames.iter().copied().map(convert));
        self.stacks.all.extend(other.stacks.all.iter().map(moved));
        self.callers.all.extend(other.callers.all.iter().map(moved));
        Ok(())
    }

    /// Makes room for copies of all the stacks of `others`. A table that starts large can get huge
    /// pages, and one that grows takes a fault for each small page.
    pub fn reserve_for<U, J>(&mut self, others: &[Stacks<U, J>]) {
        let all = |count: fn(&Stacks<U, J>) -> usize| others.iter().map(count).sum();
        self.frames.reserve(all(|other| other.frames.len()));
        (self.stacks.all).reserve(all(|other| other.stacks.all.len()));
        (self.callers.all).reserve(all(|other| other.callers.all.len()));
    }

    /// Frees the lookup tables to save memory. Stacks added later are no longer matched with the
    /// ones already here.
    pub fn seal(&mut self) {
        self.stacks.known = Fingerprints::default();
        self.callers.known = Fingerprints::default();
    }

    /// The number of stacks, including the empty one.
    pub fn len(&self) -> usize {
        self.stacks.all.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = I> + Clone + use<T, I> {
        (0..self.len() as u32).map(I::from_number)
    }

    /// The depths of all the stacks, added up.
    pub fn total_frames(&self) -> usize {
        self.total_frames
    }

    #[inline]
    fn part(&self, stored: StoredPart) -> StackPart<'_, T> {
        StackPart {
            frames: &self.frames[stored.start as usize..stored.end as usize],
            callers: stored.callers,
        }
    }

    /// The innermost part of a stack: the frames that it does not share, and its callers.
    #[inline]
    pub fn own_part(&self, stack: I) -> StackPart<'_, T> {
        self.part(self.stacks.all[stack.position()])
    }

    /// The innermost part of a chain of callers.
    #[inline]
    pub fn part_of(&self, callers: Callers) -> StackPart<'_, T> {
        self.part(self.callers.all[callers.index()])
    }

    #[inline]
    pub fn depth(&self, stack: I) -> usize {
        self.own_part(stack).depth()
    }

    /// The frames of a stack as one slice for each part, innermost first.
    #[inline]
    pub fn parts(&self, stack: I) -> impl Iterator<Item = &[T]> + Clone {
        let outer =
            |part: &StackPart<'_, T>| (part.callers.depth > 0).then(|| self.part_of(part.callers));
        std::iter::successors(Some(self.own_part(stack)), outer).map(|part| part.frames)
    }

    /// The frames of a stack, innermost first.
    #[inline]
    pub fn frames(&self, stack: I) -> impl Iterator<Item = T> + Clone {
        self.parts(stack).flatten().copied()
    }

    /// Replaces the contents of `buffer` with the frames of a stack, innermost first.
    #[inline]
    pub fn copy_into<'b>(&self, stack: I, buffer: &'b mut Vec<T>) -> &'b [T] {
        buffer.clear();
        buffer.reserve(self.depth(stack));
        self.parts(stack)
            .for_each(|part| buffer.extend_from_slice(part));
        buffer
    }

    /// The frames of a stack as a new vector, innermost first.
    pub fn to_vec(&self, stack: I) -> Vec<T> {
        let mut frames = Vec::new();
        self.copy_into(stack, &mut frames);
        frames
    }

    /// Prefetches the stacks that a loop will read next. `coming(n)` is the stack `n` iterations
    /// ahead. Reaching a stack's frames takes three dependent loads, so each is started three
    /// iterations after the one that it depends on.
    #[inline]
    pub fn prefetch(&self, coming: impl Fn(usize) -> Option<I>) {
        let stored = |ahead: usize| self.stacks.all.get(coming(ahead)?.position());
        let outer = |stored: &StoredPart| self.callers.all.get(stored.callers.index());
        prefetch(stored(9));
        if let Some(stored) = stored(6) {
            prefetch(self.frames.get(stored.start as usize));
            prefetch(self.frames.get(stored.end as usize));
            prefetch(outer(stored));
        }
        if let Some(stored) = stored(3).and_then(outer) {
            prefetch(self.frames.get(stored.start as usize));
            prefetch(outer(stored));
        }
    }
}
