//! Something about each stack that follows from its frames, worked out once for the callers that stacks share.

use std::convert::Infallible;

use bytemuck::NoUninit;

use super::{Callers, Stacks};
use crate::model::{Id, prefetch};

/// The default of `S` is the summary of no frames. Each call takes the same `add`, which gives the summary of some
/// frames, innermost first, and of the callers whose summary it gets.
pub struct StackSummaries<'a, T, I, S> {
    stacks: &'a Stacks<T, I>,
    /// By callers.
    known: Vec<Option<S>>,
    unknown: Vec<Callers>,
}

impl<'a, T: NoUninit, I: Id, S: Copy + Default> StackSummaries<'a, T, I, S> {
    pub fn new(stacks: &'a Stacks<T, I>) -> Self {
        let mut known = vec![None; stacks.callers.all.len()];
        known[0] = Some(S::default());
        Self {
            stacks,
            known,
            unknown: Vec::new(),
        }
    }

    /// Says that the stacks after this one will be asked about in turn.
    #[inline]
    pub fn prefetch_after(&self, stack: I) {
        let callers = |ahead: usize| {
            Some(
                self.stacks
                    .stacks
                    .all
                    .get(stack.position() + ahead)?
                    .callers
                    .index(),
            )
        };
        prefetch(callers(12).and_then(|callers| self.known.get(callers)));
        // Callers that are still unknown are new, and so are read in turn too. Those outside them are not.
        let outer = callers(6).filter(|&callers| self.known[callers].is_none());
        prefetch(outer.and_then(|callers| {
            self.known
                .get(self.stacks.callers.all[callers].callers.index())
        }));
    }

    #[inline]
    pub fn of(&mut self, stack: I, mut add: impl FnMut(S, &[T]) -> S) -> S {
        self.prefetch_after(stack);
        let own = self.stacks.own_part(stack);
        let Ok(outer) = self.of_callers(own.callers, |outer, frames| {
            Ok::<_, Infallible>(add(outer, frames))
        });
        add(outer, own.frames)
    }

    #[inline]
    pub fn of_callers<E>(
        &mut self,
        callers: Callers,
        add: impl FnMut(S, &[T]) -> Result<S, E>,
    ) -> Result<S, E> {
        match self.known[callers.index()] {
            Some(known) => Ok(known),
            None => self.work_out(callers, add),
        }
    }

    #[inline(never)]
    fn work_out<E>(
        &mut self,
        mut callers: Callers,
        mut add: impl FnMut(S, &[T]) -> Result<S, E>,
    ) -> Result<S, E> {
        self.unknown.clear();
        let mut summary = loop {
            if let Some(known) = self.known[callers.index()] {
                break known;
            }
            self.unknown.push(callers);
            callers = self.stacks.part_of(callers).callers;
        };
        for &callers in self.unknown.iter().rev() {
            summary = add(summary, self.stacks.part_of(callers).frames)?;
            self.known[callers.index()] = Some(summary);
        }
        Ok(summary)
    }
}
