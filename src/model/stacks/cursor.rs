//! Steps through many stacks side by side, from either end, without a copy of their frames.

use bytemuck::NoUninit;

use super::{Link, Stacks};
use crate::model::{Id, prefetch};

/// How far a [`StackWalker`] has come in one stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackCursor {
    /// What is left of the part in hand. It is empty only at the end of the stack.
    start: u32,
    end: u32,
    /// Outwards, the number of the callers that follow. Inwards, a place in the walker's `ways`. 0 if nothing follows.
    next: u32,
}

impl StackCursor {
    #[inline]
    pub fn is_done(self) -> bool {
        self.start == self.end
    }
}

/// Marks the number of a stack among those of callers.
const OWN: u32 = 1 << 31;

/// Makes and moves the cursors of one table of stacks, which each call is given.
#[derive(Debug)]
pub struct StackWalker {
    from_outermost: bool,
    /// Parts know only their callers. So for the way inwards, this has the parts of each cursor's stack.
    ways: Vec<u32>,
}

impl StackWalker {
    pub fn new(from_outermost: bool) -> Self {
        Self {
            from_outermost,
            ways: vec![0],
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
            let first = self.ways.len();
            self.ways.push(stack.position() as u32 | OWN);
            let mut callers = own.callers;
            while callers.depth > 0 {
                self.ways.push(callers.number);
                callers = stacks.callers.all[callers.index()].callers;
            }
            self.ways[first..].reverse();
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

    /// The next frame, which the cursor then passes.
    #[inline(always)]
    pub fn advance<T: NoUninit, I>(
        &self,
        stacks: &Stacks<T, I>,
        cursor: &mut StackCursor,
    ) -> Option<T> {
        if cursor.is_done() {
            return None;
        }
        let frame = stacks.frames[self.place(*cursor)];
        self.pass(stacks, cursor, 1);
        Some(frame)
    }

    /// Shows `take` the next `count` frames, or as many as there are, and passes them. Returns how many that was.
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
            self.pass(stacks, cursor, step as u32);
        }
        count - left
    }

    /// Passes some frames of the part in hand.
    #[inline(always)]
    fn pass<T, I>(&self, stacks: &Stacks<T, I>, cursor: &mut StackCursor, count: u32) {
        if self.from_outermost {
            cursor.end -= count;
        } else {
            cursor.start += count;
        }
        if cursor.is_done() {
            self.enter_next_part(stacks, cursor);
        }
    }

    /// Says that the cursor will soon advance.
    #[inline(always)]
    pub fn prefetch<T, I>(&self, stacks: &Stacks<T, I>, cursor: StackCursor) {
        prefetch(stacks.frames.get(self.place(cursor)));
        if self.from_outermost {
            prefetch(self.ways.get(cursor.next as usize));
        } else {
            prefetch(stacks.callers.all.get(cursor.next as usize));
        }
    }

    #[inline(always)]
    fn place(&self, cursor: StackCursor) -> usize {
        if self.from_outermost {
            cursor.end.wrapping_sub(1) as usize
        } else {
            cursor.start as usize
        }
    }

    /// Callers always have frames, so only the last part can be empty.
    #[inline(always)]
    fn enter_next_part<T, I>(&self, stacks: &Stacks<T, I>, cursor: &mut StackCursor) {
        let enter = |link: Link, next: u32| StackCursor {
            start: link.start,
            end: link.end,
            next,
        };
        *cursor = if !self.from_outermost {
            let link = stacks.callers.all[cursor.next as usize];
            enter(link, link.callers.number)
        } else {
            match self.ways[cursor.next as usize] {
                0 => StackCursor::default(),
                part if part & OWN != 0 => enter(stacks.stacks.all[(part & !OWN) as usize], 0),
                part => enter(stacks.callers.all[part as usize], cursor.next + 1),
            }
        };
    }
}
