//! Adds stacks in batches. Their slots in the lookup tables can then be prefetched, which is
//! several times faster than adding them one by one.

use std::ops::Range;

use bytemuck::NoUninit;

use super::{Callers, StackPart, Stacks};
use crate::diagnostics::Result;
use crate::model::{Fingerprint, Id};

/// Stacks that are waiting for [`Stacks::insert_all`].
#[derive(Debug, Default)]
pub struct StackQueue<T> {
    /// The own frames of all the queued stacks, end to end.
    frames: Vec<T>,
    stacks: Vec<QueuedStack>,
    /// The depth of the deepest queued stack.
    deepest: usize,
    /// Scratch space for `insert_all`, like `stretches`. It is kept to save allocations.
    new: Vec<NewStack>,
    stretches: Vec<Fingerprint>,
}

#[derive(Debug)]
struct QueuedStack {
    /// Where its own frames end in [`StackQueue::frames`]. They start where the previous stack's
    /// end.
    end: usize,
    callers: Callers,
    fingerprint: Fingerprint,
}

/// A stack that has been given its id, but has not been stored yet. The ranges index the queue.
#[derive(Debug)]
struct NewStack {
    frames: Range<usize>,
    callers: Callers,
    stretches: Range<usize>,
}

impl<T: NoUninit> StackQueue<T> {
    #[inline]
    pub fn push(&mut self, stack: StackPart<'_, T>) {
        self.frames.extend_from_slice(stack.frames);
        self.stacks.push(QueuedStack {
            end: self.frames.len(),
            callers: stack.callers,
            fingerprint: stack.fingerprint(),
        });
        self.deepest = self.deepest.max(stack.depth());
    }

    /// Pushes the stack that has just `frames`.
    #[inline]
    pub fn push_whole(&mut self, frames: &[T]) {
        self.push(StackPart {
            frames,
            callers: Callers::default(),
        });
    }

    /// Whether it is time to add the batch. A much larger one would not stay in the CPU's cache.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.frames.len() + self.stacks.len() >= 4096
    }

    pub(super) fn deepest(&self) -> usize {
        self.deepest
    }
}

impl<T: NoUninit, I: Id> Stacks<T, I> {
    /// Adds the stacks in `queue` and empties it. Returns their ids in order.
    ///
    /// The first pass assigns the ids and prefetches the stretches of new stacks. The second pass
    /// stores those stacks.
    pub fn insert_all(&mut self, queue: &mut StackQueue<T>) -> Result<Vec<I>> {
        const PREFETCH_DISTANCE: usize = 12;
        let mut ids = Vec::with_capacity(queue.stacks.len());
        let mut start = 0;
        for (index, queued) in queue.stacks.iter().enumerate() {
            let QueuedStack { end, callers, .. } = *queued;
            if let Some(later) = queue.stacks.get(index + PREFETCH_DISTANCE) {
                self.stacks.known.prefetch(later.fingerprint);
            }
            let known = self
                .stacks
                .find_or_reserve(queued.fingerprint, queue.new.len());
            ids.push(I::from_number(
                known.unwrap_or((self.len() + queue.new.len()) as u32),
            ));
            if known.is_none() {
                let first_stretch = queue.stretches.len();
                let frames = &queue.frames[start..end];
                let stack = StackPart { frames, callers };
                for stretch in stack.stretches() {
                    self.callers.known.prefetch(stretch);
                    queue.stretches.push(stretch);
                }
                queue.new.push(NewStack {
                    frames: start..end,
                    callers,
                    stretches: first_stretch..queue.stretches.len(),
                });
            }
            start = end;
        }
        for new in queue.new.drain(..) {
            let stack = StackPart {
                frames: &queue.frames[new.frames],
                callers: new.callers,
            };
            self.push_sharing(stack, queue.stretches[new.stretches].iter().copied())?;
        }
        queue.stretches.clear();
        queue.frames.clear();
        queue.stacks.clear();
        queue.deepest = 0;
        Ok(ids)
    }
}
