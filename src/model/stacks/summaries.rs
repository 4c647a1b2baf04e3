//! Folds a function over the frames of many stacks, visiting shared callers only once.

use std::convert::Infallible;

use bytemuck::NoUninit;

use super::{Callers, Stacks};
use crate::model::{Id, prefetch};

/// Computes a summary `S` of each stack, such as whether it contains some function, and caches the
/// summaries of shared callers.
///
/// `S::default()` must be the summary of no frames. Every call must pass the same function `add`.
/// It takes the summary of some callers and the frames inside them, innermost first, and returns
/// the summary of both.
pub struct StackSummaries<'a, T, I, S> {
    stacks: &'a Stacks<T, I>,
    /// The cached summaries, indexed by the number of the callers.
    known: Vec<Option<S>>,
    /// Scratch space: the callers whose summaries are being computed, innermost first.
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

    /// Prefetches for the stacks whose ids follow this one, for a loop over all stacks in order.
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
        // Callers without a summary are new, so they too are read in order. The callers outside
        // them are read at random, and are the ones to prefetch.
        let outer = callers(6).filter(|&callers| self.known[callers].is_none());
        prefetch(outer.and_then(|callers| {
            self.known
                .get(self.stacks.callers.all[callers].callers.index())
        }));
    }

    /// The summary of a whole stack.
    #[inline]
    pub fn of(&mut self, stack: I, mut add: impl FnMut(S, &[T]) -> S) -> S {
        self.prefetch_after(stack);
        let own = self.stacks.own_part(stack);
        let Ok(outer) = self.of_callers(own.callers, |outer, frames| {
            Ok::<_, Infallible>(add(outer, frames))
        });
        add(outer, own.frames)
    }

    /// The summary of a chain of callers. Here `add` may fail.
    #[inline]
    pub fn of_callers<E>(
        &mut self,
        callers: Callers,
        add: impl FnMut(S, &[T]) -> Result<S, E>,
    ) -> Result<S, E> {
        match self.known[callers.index()] {
            Some(known) => Ok(known),
            None => self.compute_missing(callers, add),
        }
    }

    /// Walks outwards to the nearest cached summary, and then computes and caches the rest.
    #[inline(never)]
    fn compute_missing<E>(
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
