//! Steps through many stacks side by side, from either end, without copying their frames.
//!
//! There is one small [`StackCursor`] for each stack, and one [`StackWalker`] for them all.

use bytemuck::NoUninit;

use super::{Stacks, StoredPart};
use crate::model::{Id, prefetch};

/// How far a [`StackWalker`] has come in one stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackCursor {
    /// `start..end` is the unread range of the current part, in [`Stacks::frames`]. It is empty
    /// only at the end of the stack.
    start: u32,
    end: u32,
    /// The part that follows, or 0 if none does. Walking outwards this is the number of the
    /// callers, and walking inwards it is an index into [`StackWalker::inward_paths`].
    next: u32,
}

impl StackCursor {
    /// Whether every frame of the stack has been read.
    #[inline]
    pub fn is_done(self) -> bool {
        self.start == self.end
    }
}

/// Set in an element of [`StackWalker::inward_paths`] that is the number of a stack, not of
/// callers.
const IS_STACK: u32 = 1 << 31;

/// Creates and advances cursors over one table of stacks. Every call must be given that table.
#[derive(Debug)]
pub struct StackWalker {
    from_outermost: bool,
    /// For walking inwards: the parts of each cursor's stack, outermost first. They have to be
    /// listed, since a part links only to its callers.
    inward_paths: Vec<u32>,
}

impl StackWalker {
    pub fn new(from_outermost: bool) -> Self {
        Self {
            from_outermost,
            inward_paths: vec![0],
        }
    }

    /// A cursor before the first frame of `stack`.
    #[inline]
    pub fn start<T: NoUninit, I: Id>(&mut self, stacks: &Stacks<T, I>, stack: I) -> StackCursor {
        let own = stacks.stacks.all[stack.position()];
        let mut cursor = StackCursor {
            start: own.start,
            end: own.end,
            next: own.callers.number,
        };
        if self.from_outermost && own.callers.depth > 0 {
            let first = self.inward_paths.len();
            self.inward_paths.push(stack.position() as u32 | IS_STACK);
            let mut callers = own.callers;
            while callers.depth > 0 {
                self.inward_paths.push(callers.number);
                callers = stacks.callers.all[callers.index()].callers;
            }
            self.inward_paths[first..].reverse();
            cursor = StackCursor {
                start: 0,
                end: 0,
                next: first as u32,
            };
        }
        if cursor.is_done() {
            self.enter_next_part(stacks, &mut cursor);
        }
        cursor
    }

    /// Returns the next frame, and moves the cursor past it.
    #[inline(always)]
    pub fn advance<T: NoUninit, I>(
        &self,
        stacks: &Stacks<T, I>,
        cursor: &mut StackCursor,
    ) -> Option<T> {
        if cursor.is_done() {
            return None;
        }
        let frame = stacks.frames[self.frame_index(*cursor)];
        self.skip(stacks, cursor, 1);
        Some(frame)
    }

    /// Calls `take` with up to `count` frames, and moves the cursor past them. Returns how many
    /// there were.
    #[inline(always)]
    pub fn take<T: NoUninit, I>(
        &self,
        stacks: &Stacks<T, I>,
        cursor: &mut StackCursor,
        count: u32,
        mut take: impl FnMut(T),
    ) -> u32 {
        let mut left = count;
        while left > 0 && !cursor.is_done() {
            let part = &stacks.frames[cursor.start as usize..cursor.end as usize];
            let step = part.len().min(left as usize);
            if self.from_outermost {
                part[part.len() - step..]
                    .iter()
                    .rev()
                    .for_each(|&frame| take(frame));
            } else {
                part[..step].iter().for_each(|&frame| take(frame));
            }
            left -= step as u32;
            self.skip(stacks, cursor, step as u32);
        }
        count - left
    }

    /// Moves the cursor past `count` frames, which must all be in the current part.
    #[inline(always)]
    fn skip<T, I>(&self, stacks: &Stacks<T, I>, cursor: &mut StackCursor, count: u32) {
        if self.from_outermost {
            cursor.end -= count;
        } else {
            cursor.start += count;
        }
        if cursor.is_done() {
            self.enter_next_part(stacks, cursor);
        }
    }

    /// Prefetches what the next `advance` of this cursor will read.
    #[inline(always)]
    pub fn prefetch<T, I>(&self, stacks: &Stacks<T, I>, cursor: StackCursor) {
        prefetch(stacks.frames.get(self.frame_index(cursor)));
        if self.from_outermost {
            prefetch(self.inward_paths.get(cursor.next as usize));
        } else {
            prefetch(stacks.callers.all.get(cursor.next as usize));
        }
    }

    /// The index in [`Stacks::frames`] of the cursor's next frame.
    #[inline(always)]
    fn frame_index(&self, cursor: StackCursor) -> usize {
        if self.from_outermost {
            cursor.end.wrapping_sub(1) as usize
        } else {
            cursor.start as usize
        }
    }

    /// Moves the cursor to the start of the next part. Callers always have frames, so only the last
    /// part can be empty.
    #[inline(always)]
    fn enter_next_part<T, I>(&self, stacks: &Stacks<T, I>, cursor: &mut StackCursor) {
        let enter = |stored: StoredPart, next: u32| StackCursor {
            start: stored.start,
            end: stored.end,
            next,
        };
        *cursor = if !self.from_outermost {
            let stored = stacks.callers.all[cursor.next as usize];
            enter(stored, stored.callers.number)
        } else {
            match self.inward_paths[cursor.next as usize] {
                0 => StackCursor::default(),
                part if part & IS_STACK != 0 => {
                    enter(stacks.stacks.all[(part & !IS_STACK) as usize], 0)
                }
                part => enter(stacks.callers.all[part as usize], cursor.next + 1),
            }
        };
    }
}
