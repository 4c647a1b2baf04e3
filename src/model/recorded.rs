//! The stacks of one input, as recorded. Most differ from another only in their innermost frames, so a stack is a few
//! frames of its own and then callers that it may share.

use super::{CallersId, Fingerprint, FrameId, Result, StackId, StackQueue, Stacks, limits, prefetch};

/// How a list of frames goes on.
#[derive(Debug, Clone, Copy, Default)]
struct Link {
    callers: CallersId,
    /// With the frames of all its callers.
    depth: u32,
}

#[derive(Debug)]
struct Linked {
    frames: Stacks<FrameId>,
    links: Vec<Link>,
}

/// Whether to look for an equal list before adding one. Equal ones do no harm, and not looking is much faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    New,
    MaybeKnown,
}

#[derive(Debug, Default)]
pub struct RecordedStacks {
    stacks: Linked,
    callers: Linked,
    /// The depths of all stacks, which is what naming them will cost.
    total_frames: usize,
}

impl Default for Linked {
    fn default() -> Self {
        let mut frames = Stacks::default();
        frames.intern(&[]);
        Self { frames, links: vec![Link::default()] }
    }
}

impl Linked {
    #[inline]
    fn add(&mut self, frames: &[FrameId], link: Link, novelty: Novelty) -> u32 {
        let number = match novelty {
            Novelty::New => self.frames.push(frames),
            Novelty::MaybeKnown => {
                let own = Fingerprint::of(bytemuck::cast_slice(frames));
                let has_callers = link.callers != CallersId::default();
                self.frames.intern_as(frames, if has_callers { own.with(link.callers.0.into()) } else { own })
            }
        };
        self.links.resize(self.frames.len(), link);
        number
    }
}

impl RecordedStacks {
    /// Adds the stack that has `frames`, innermost first, and then `callers`.
    #[inline]
    pub fn add(&mut self, frames: &[FrameId], callers: CallersId, novelty: Novelty) -> Result<StackId> {
        let (link, known) = (self.link(frames, callers), self.len());
        limits::check_depth(link.depth as usize)?;
        let stack = self.stacks.add(frames, link, novelty);
        self.total_frames += if self.len() > known { link.depth as usize } else { 0 };
        limits::check_total_frames(self.total_frames).map(|()| StackId(stack))
    }

    /// Adds the outer part of stacks to come: `frames`, and then `callers`.
    #[inline]
    pub fn add_callers(&mut self, frames: &[FrameId], callers: CallersId, novelty: Novelty) -> Result<CallersId> {
        let link = self.link(frames, callers);
        limits::check_depth(link.depth as usize)?;
        let callers = self.callers.add(frames, link, novelty);
        limits::check_total_frames(self.callers.frames.total_frames()).map(|()| CallersId(callers))
    }

    /// Empties `queue`, and gives its stacks in order.
    pub fn add_all(&mut self, queue: &mut StackQueue<FrameId>) -> Result<impl Iterator<Item = StackId> + use<>> {
        let numbers = self.stacks.frames.intern_all(queue);
        for new in self.stacks.links.len()..self.len() {
            let link = self.link(self.stacks.frames.get(new), CallersId::default());
            limits::check_depth(link.depth as usize)?;
            self.stacks.links.push(link);
            self.total_frames += link.depth as usize;
        }
        limits::check_total_frames(self.total_frames).map(|()| numbers.into_iter().map(StackId))
    }

    #[inline]
    fn link(&self, frames: &[FrameId], callers: CallersId) -> Link {
        let own = u32::try_from(frames.len()).unwrap_or(u32::MAX);
        Link { callers, depth: own.saturating_add(self.callers.links[callers.index()].depth) }
    }

    pub fn len(&self) -> usize {
        self.stacks.frames.len()
    }

    #[inline]
    pub fn depth(&self, stack: StackId) -> usize {
        self.stacks.links[stack.index()].depth as usize
    }

    #[inline]
    fn parts(&self, stack: StackId) -> impl Iterator<Item = &[FrameId]> + Clone {
        let shared = |link: Link| Some(link.callers.index()).filter(|&callers| callers > 0);
        let outer = std::iter::successors(shared(self.stacks.links[stack.index()]), move |&callers| {
            shared(self.callers.links[callers])
        });
        std::iter::once(self.stacks.frames.get(stack.index())).chain(outer.map(|at| self.callers.frames.get(at)))
    }

    /// Innermost first.
    #[inline]
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> + Clone {
        self.parts(stack).flatten().copied()
    }

    /// The same as one slice, which is put together in `buffer` if need be.
    #[inline]
    pub fn gather<'a>(&'a self, stack: StackId, buffer: &'a mut Vec<FrameId>) -> &'a [FrameId] {
        if self.stacks.links[stack.index()].callers == CallersId::default() {
            return self.stacks.frames.get(stack.index());
        }
        buffer.clear();
        self.parts(stack).for_each(|part| buffer.extend_from_slice(part));
        buffer
    }

    /// Says that the stacks after this one will be read in turn.
    #[inline]
    pub fn expect_next(&self, stack: StackId) {
        let callers =
            |ahead| self.stacks.links.get(stack.index() + ahead).map_or(0, |link: &Link| link.callers.index());
        self.callers.frames.expect_place(callers(8));
        prefetch(self.callers.links.get(callers(8)));
        self.callers.frames.expect(callers(4));
        self.stacks.frames.expect(stack.index() + 4);
    }
}
