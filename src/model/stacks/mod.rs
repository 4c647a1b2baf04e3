//! Call stacks. Most differ from another only in their innermost frames, so a stack is a few frames of its own and then
//! callers that it may share. Fresh memory costs as much as parsing, so no stage keeps whole stacks.

mod cursor;
mod queue;
mod summaries;

use std::marker::PhantomData;

use bytemuck::NoUninit;
pub use cursor::{StackCursor, StackWalker};
pub use queue::StackQueue;
pub use summaries::StackSummaries;

use super::{Fingerprint, Fingerprints, Id, StackId, limits, prefetch};
use crate::diagnostics::Result;

/// Whole stacks share their callers in stretches of this many frames, counted from the outermost.
pub const STRETCH: usize = 8;

/// The outer frames of some stacks. The default is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Callers {
    number: u32,
    depth: u32,
}

impl Callers {
    #[inline]
    fn index(self) -> usize {
        self.number as usize
    }

    /// How many frames they have.
    #[inline]
    pub fn depth(self) -> usize {
        self.depth as usize
    }
}

/// Whether to look for an equal stack before adding one. Equal ones do no harm, and not looking is much faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deduplication {
    New,
    MaybeKnown,
}

/// Some frames, innermost first, and the callers outside them.
#[derive(Debug, Clone, Copy)]
pub struct StackPart<'a, T> {
    pub frames: &'a [T],
    pub callers: Callers,
}

/// A [`StackPart`] as it is kept.
#[derive(Debug, Clone, Copy, Default)]
struct Link {
    start: u32,
    end: u32,
    callers: Callers,
}

/// The first has no frames.
#[derive(Debug, Clone)]
struct Links {
    all: Vec<Link>,
    known: Fingerprints,
}

/// Stacks of frames, locations or entries. The one with the default id is empty.
#[derive(Debug, Clone)]
pub struct Stacks<T, I = StackId> {
    /// Those of all parts, end to end.
    frames: Vec<T>,
    stacks: Links,
    callers: Links,
    /// The depths of all stacks, which is what a report on them may cost.
    total_frames: usize,
    id: PhantomData<I>,
}

impl<T: NoUninit> StackPart<'_, T> {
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

    /// For a whole stack, those of the stretches that it could share, from the outermost. Each is also of all before it.
    #[inline]
    fn stretches(self) -> impl Iterator<Item = Fingerprint> {
        let shareable = self
            .frames
            .get(1..)
            .filter(|_| self.callers.depth == 0)
            .unwrap_or_default();
        shareable
            .rchunks_exact(STRETCH)
            .scan(Fingerprint::default(), |outer, stretch| {
                *outer = Fingerprint::of(bytemuck::cast_slice(stretch)).with_all_of(*outer);
                Some(*outer)
            })
    }

    #[inline]
    fn depth(self) -> usize {
        self.frames.len() + self.callers.depth()
    }
}

impl Default for Links {
    fn default() -> Self {
        let mut known = Fingerprints::default();
        known.number(
            StackPart::<u8> {
                frames: &[],
                callers: Callers::default(),
            }
            .fingerprint(),
        );
        Self {
            all: vec![Link::default()],
            known,
        }
    }
}

/// Grows the table of frames to a power of two, as the limit is. Plain doubling could ask for nearly twice the limit.
#[cold]
fn make_room<T>(frames: &mut Vec<T>, length: usize) -> Result<()> {
    limits::check_total_frames(length)?;
    frames.reserve_exact(length.next_power_of_two() - frames.len());
    Ok(())
}

impl Links {
    /// The number of the part with this fingerprint. If there is none, it stands for the next that is pushed
    /// after the `reserved` ones.
    #[inline]
    fn find_or_reserve(&mut self, fingerprint: Fingerprint, reserved: usize) -> Option<u32> {
        let next = (self.all.len() + reserved) as u32;
        Some(self.known.number_or(fingerprint, next)).filter(|&known| known < next)
    }

    #[inline]
    fn push<T: Copy>(&mut self, part: StackPart<'_, T>, all_frames: &mut Vec<T>) -> Result<u32> {
        let start = all_frames.len() as u32;
        let length = all_frames.len() + part.frames.len();
        if length > all_frames.capacity() {
            make_room(all_frames, length)?;
        }
        match part.frames {
            &[only] => all_frames.push(only),
            frames => all_frames.extend_from_slice(frames),
        }
        self.all.push(Link {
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
            stacks: Links::default(),
            callers: Links::default(),
            total_frames: 0,
            id: PhantomData,
        }
    }
}

/// What readers add is checked against the limit on a stack's depth.
impl<T: NoUninit> Stacks<T> {
    /// Adds the stack that has `frames`, innermost first, and then `callers`.
    #[inline]
    pub fn add(
        &mut self,
        frames: &[T],
        callers: Callers,
        novelty: Deduplication,
    ) -> Result<StackId> {
        limits::check_depth(frames.len() + callers.depth())?;
        self.insert(StackPart { frames, callers }, novelty)
    }

    /// Adds the outer part of stacks to come: `frames`, and then `callers`.
    #[inline]
    pub fn add_callers(
        &mut self,
        frames: &[T],
        callers: Callers,
        novelty: Deduplication,
    ) -> Result<Callers> {
        limits::check_depth(frames.len() + callers.depth())?;
        self.insert_callers(StackPart { frames, callers }, novelty)
    }

    /// Adds the stack that has just `frames`, innermost first.
    #[inline]
    pub fn add_whole(&mut self, frames: &[T]) -> Result<StackId> {
        self.add(frames, Callers::default(), Deduplication::MaybeKnown)
    }

    /// Empties `queue`, and gives its stacks in order.
    pub fn add_all(&mut self, queue: &mut StackQueue<T>) -> Result<Vec<StackId>> {
        limits::check_depth(queue.deepest())?;
        self.insert_all(queue)
    }
}

impl<T: NoUninit, I: Id> Stacks<T, I> {
    #[inline]
    pub fn insert(&mut self, stack: StackPart<'_, T>, novelty: Deduplication) -> Result<I> {
        match novelty {
            Deduplication::New => self.push(stack),
            Deduplication::MaybeKnown => self.intern(stack),
        }
    }

    /// The stack that has just `frames`. It is the same each time.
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

    #[inline]
    pub fn insert_callers(
        &mut self,
        part: StackPart<'_, T>,
        novelty: Deduplication,
    ) -> Result<Callers> {
        if part.frames.is_empty() {
            return Ok(part.callers);
        }
        let known = match novelty {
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

    /// Adds a stack that shares what it can of its [`stretches`](StackPart::stretches).
    #[inline]
    fn push_sharing(
        &mut self,
        mut stack: StackPart<'_, T>,
        stretches: impl Iterator<Item = Fingerprint>,
    ) -> Result<I> {
        for fingerprint in stretches {
            let (frames, stretch) = stack.frames.split_at(stack.frames.len() - STRETCH);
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
            // Only one new stretch is added, so that stacks which share nothing cost little more than their frames.
            if known.is_none() {
                break;
            }
        }
        self.push(stack)
    }

    /// The same stacks with `convert` applied to each frame. Equal ones will not be found again unless that keeps the
    /// frames' numbers.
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

    /// Adds all the stacks of `other` in their order, with `convert` applied to each frame.
    pub fn append(&mut self, other: &Self, convert: impl Fn(T) -> T) -> Result<()> {
        let length = self.frames.len() + other.frames.len();
        self.total_frames += other.total_frames;
        limits::check_total_frames(self.total_frames)?;
        make_room(&mut self.frames, length)?;
        let first_frame = self.frames.len() as u32;
        let first_callers = self.callers.all.len() as u32;
        let moved = |&Link {
                         start,
                         end,
                         callers,
                     }: &Link| Link {
            start: start + first_frame,
            end: end + first_frame,
            callers: Callers {
                number: if callers.depth > 0 {
                    callers.number + first_callers
                } else {
                    0
                },
                ..callers
            },
        };
        self.frames
            .extend(other.frames.iter().copied().map(convert));
        self.stacks.all.extend(other.stacks.all.iter().map(moved));
        self.callers.all.extend(other.callers.all.iter().map(moved));
        Ok(())
    }

    /// Frees the tables in which equal stacks are looked for, so that these will not be found again.
    pub fn seal(&mut self) {
        self.stacks.known = Fingerprints::default();
        self.callers.known = Fingerprints::default();
    }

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
    fn part(&self, link: Link) -> StackPart<'_, T> {
        StackPart {
            frames: &self.frames[link.start as usize..link.end as usize],
            callers: link.callers,
        }
    }

    /// The innermost part of a stack.
    #[inline]
    pub fn own_part(&self, stack: I) -> StackPart<'_, T> {
        self.part(self.stacks.all[stack.position()])
    }

    /// The innermost part of some callers.
    #[inline]
    pub fn part_of(&self, callers: Callers) -> StackPart<'_, T> {
        self.part(self.callers.all[callers.index()])
    }

    #[inline]
    pub fn depth(&self, stack: I) -> usize {
        self.own_part(stack).depth()
    }

    /// The frames of each part, innermost first.
    #[inline]
    pub fn parts(&self, stack: I) -> impl Iterator<Item = &[T]> + Clone {
        let outer =
            |part: &StackPart<'_, T>| (part.callers.depth > 0).then(|| self.part_of(part.callers));
        std::iter::successors(Some(self.own_part(stack)), outer).map(|part| part.frames)
    }

    /// Innermost first.
    #[inline]
    pub fn frames(&self, stack: I) -> impl Iterator<Item = T> + Clone {
        self.parts(stack).flatten().copied()
    }

    /// The same, in place of what `buffer` has.
    #[inline]
    pub fn gather<'b>(&self, stack: I, buffer: &'b mut Vec<T>) -> &'b [T] {
        buffer.clear();
        buffer.reserve(self.depth(stack));
        self.parts(stack)
            .for_each(|part| buffer.extend_from_slice(part));
        buffer
    }

    /// The same as a list.
    pub fn to_vec(&self, stack: I) -> Vec<T> {
        let mut frames = Vec::new();
        self.gather(stack, &mut frames);
        frames
    }

    /// Says which stacks will be read next: `coming(n)` is the one that is `n` ahead. Each step of the way to a stack's
    /// frames is asked for once the step before has arrived.
    #[inline]
    pub fn prefetch(&self, coming: impl Fn(usize) -> Option<I>) {
        let link = |ahead: usize| self.stacks.all.get(coming(ahead)?.position());
        let outer = |link: &Link| self.callers.all.get(link.callers.index());
        prefetch(link(9));
        if let Some(link) = link(6) {
            prefetch(self.frames.get(link.start as usize));
            prefetch(self.frames.get(link.end as usize));
            prefetch(outer(link));
        }
        if let Some(link) = link(3).and_then(outer) {
            prefetch(self.frames.get(link.start as usize));
            prefetch(outer(link));
        }
    }
}
