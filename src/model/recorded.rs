//! The stacks of one input, as recorded. Most differ from another only in their innermost frames, so a stack is a few
//! frames of its own and then callers that it may share.

use bytemuck::NoUninit;

use super::stacks::Queued;
use super::{Fingerprint, Result, StackId, StackQueue, Stacks, limits};

/// Whole stacks share their callers in stretches of this many frames, counted from the outermost.
pub const STRETCH: usize = 8;

/// The outer frames of some stacks. The default is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Callers {
    number: u32,
    depth: u32,
}

impl Callers {
    fn index(self) -> usize {
        self.number as usize
    }

    /// How many frames they have.
    pub fn depth(self) -> usize {
        self.depth as usize
    }
}

/// Lists of frames, and how each goes on.
#[derive(Debug)]
struct Linked<T> {
    frames: Stacks<T>,
    links: Vec<Callers>,
}

/// Whether to look for an equal list before adding one. Equal ones do no harm, and not looking is much faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    New,
    MaybeKnown,
}

/// Stacks of frames or of locations.
#[derive(Debug, Default)]
pub struct RecordedStacks<T: NoUninit> {
    stacks: Linked<T>,
    callers: Linked<T>,
    /// The depths of all stacks, which is what naming them will cost.
    total_frames: usize,
}

impl<T: NoUninit> Default for Linked<T> {
    fn default() -> Self {
        let mut frames = Stacks::default();
        frames.intern(&[]);
        Self { frames, links: vec![Callers::default()] }
    }
}

impl<T: NoUninit> Linked<T> {
    #[inline]
    fn add(&mut self, frames: &[T], callers: Callers, novelty: Novelty) -> Result<u32> {
        limits::check_depth(frames.len() + callers.depth())?;
        let number = match novelty {
            Novelty::New => self.frames.push(frames),
            Novelty::MaybeKnown => {
                let own = Fingerprint::of(bytemuck::cast_slice(frames));
                self.frames.intern_as(frames, if callers.number > 0 { own.with(callers.number.into()) } else { own })
            }
        };
        if self.links.len() < self.frames.len() {
            self.links.push(callers);
        }
        Ok(number)
    }
}

impl<T: NoUninit> RecordedStacks<T> {
    /// Adds the stack that has `frames`, innermost first, and then `callers`.
    #[inline]
    pub fn add(&mut self, frames: &[T], callers: Callers, novelty: Novelty) -> Result<StackId> {
        let known = self.len();
        let stack = self.stacks.add(frames, callers, novelty)?;
        self.total_frames += if self.len() > known { frames.len() + callers.depth() } else { 0 };
        limits::check_total_frames(self.total_frames).map(|()| StackId(stack))
    }

    /// Adds the outer part of stacks to come: `frames`, and then `callers`.
    #[inline]
    pub fn add_callers(&mut self, frames: &[T], callers: Callers, novelty: Novelty) -> Result<Callers> {
        let number = self.callers.add(frames, callers, novelty)?;
        limits::check_total_frames(self.callers.frames.total_frames())?;
        Ok(Callers { number, depth: callers.depth + frames.len() as u32 })
    }

    /// Adds the stack that has just `frames`, innermost first.
    #[inline]
    pub fn add_whole(&mut self, frames: &[T]) -> Result<StackId> {
        self.add_whole_as(frames, Fingerprint::of(bytemuck::cast_slice(frames)))
    }

    /// Empties `queue`, and gives its stacks in order.
    pub fn add_all(&mut self, queue: &mut StackQueue<T>) -> Result<Vec<StackId>> {
        let add = |(frames, fingerprint, later): Queued<'_, T>| {
            later.inspect(|&later| self.stacks.frames.expect_fingerprint(later));
            self.add_whole_as(frames, fingerprint)
        };
        let stacks = queue.iter().map(add).collect();
        queue.clear();
        stacks
    }

    #[inline]
    fn add_whole_as(&mut self, frames: &[T], fingerprint: Fingerprint) -> Result<StackId> {
        if let Some(known) = self.stacks.frames.find_or_reserve(fingerprint) {
            return Ok(StackId(known));
        }
        let mut own = frames;
        let mut callers = Callers::default();
        let known_callers = self.callers.frames.len();
        // Only one new stretch is added, so that stacks which share nothing cost little more than their frames.
        while own.len() > STRETCH && self.callers.frames.len() == known_callers {
            let stretch;
            (own, stretch) = own.split_at(own.len() - STRETCH);
            callers = self.add_callers(stretch, callers, Novelty::MaybeKnown)?;
        }
        self.add(own, callers, Novelty::New)
    }

    /// The same stacks with `convert` applied to each frame.
    pub fn map<U: NoUninit>(self, convert: impl Fn(T) -> U) -> RecordedStacks<U> {
        let map = |linked: Linked<T>| Linked { frames: linked.frames.map(&convert), links: linked.links };
        RecordedStacks { stacks: map(self.stacks), callers: map(self.callers), total_frames: self.total_frames }
    }

    /// As [`Stacks::seal`].
    pub fn seal(&mut self) {
        self.stacks.frames.seal();
        self.callers.frames.seal();
    }

    pub fn len(&self) -> usize {
        self.stacks.frames.len()
    }

    /// The depths of all the stacks, added up.
    pub fn total_frames(&self) -> usize {
        self.total_frames
    }

    #[inline]
    pub fn depth(&self, stack: StackId) -> usize {
        self.stacks.frames.get(stack.index()).len() + self.stacks.links[stack.index()].depth()
    }

    #[inline]
    fn parts(&self, stack: StackId) -> impl Iterator<Item = &[T]> + Clone {
        let mut next = self.stacks.links[stack.index()];
        let outer = std::iter::from_fn(move || {
            let number = (next.depth > 0).then_some(next.index())?;
            let frames = self.callers.frames.get(number);
            // The depth tells the last part without a look at its link.
            next = if frames.len() < next.depth() { self.callers.links[number] } else { Callers::default() };
            Some(frames)
        });
        std::iter::once(self.stacks.frames.get(stack.index())).chain(outer)
    }

    /// Innermost first.
    #[inline]
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = T> + Clone {
        self.parts(stack).flatten().copied()
    }

    /// The same as one slice, which is put together in `buffer` if need be.
    #[inline]
    pub fn gather<'a>(&'a self, stack: StackId, buffer: &'a mut Vec<T>) -> &'a [T] {
        if self.stacks.links[stack.index()].depth == 0 {
            return self.stacks.frames.get(stack.index());
        }
        buffer.clear();
        self.parts(stack).for_each(|part| buffer.extend_from_slice(part));
        buffer
    }

    /// Says that the stacks after this one will be read in turn.
    #[inline]
    pub fn expect_next(&self, stack: StackId) {
        let callers = |ahead: usize| self.stacks.links.get(stack.index() + ahead).map_or(0, |link| link.index());
        self.callers.frames.expect_place(callers(8));
        self.callers.frames.expect(callers(4));
        self.stacks.frames.expect(stack.index() + 4);
    }
}
