//! Walks many weighted stacks inwards from their outermost frames, with one cursor for all those
//! that are still in callers that they share.
//!
//! Near the root of a call tree there are then only a few cursors, however many stacks there are.

use bytemuck::NoUninit;

use super::{Callers, Stacks, StoredPart};
use crate::model::Id;

/// Some stacks that have been read as far as the same frame of the same part.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackBundle {
    /// `start..end` is the unread range of the part, in [`Stacks::frames`].
    start: u32,
    end: u32,
    /// The first of the parts inside this one, as an index into [`StackBundles::parts`]. It is 0 if
    /// this is a stack's own part.
    first_inner: u32,
    /// The next of the parts that have the same callers as this one, or 0.
    next: u32,
    /// The weight of all the stacks.
    pub weight: u64,
}

/// The parts of some stacks, linked from callers to callees. Every call must be given the table
/// that it was made from.
pub struct StackBundles {
    /// The callers by their numbers, and then the own part of each stack.
    parts: Vec<StackBundle>,
}

impl StackBundles {
    pub fn new<T, I: Id>(stacks: &Stacks<T, I>, weighted: impl Iterator<Item = (I, u64)>) -> Self {
        let bundle = |stored: &StoredPart| StackBundle {
            start: stored.start,
            end: stored.end,
            ..StackBundle::default()
        };
        let callers = &stacks.callers.all;
        let mut parts = Vec::with_capacity(callers.len() + weighted.size_hint().1.unwrap_or(0));
        parts.extend(callers.iter().map(bundle));
        let mut bundles = Self { parts };
        for (stack, weight) in weighted {
            let own = &stacks.stacks.all[stack.position()];
            bundles.parts.push(StackBundle {
                weight,
                ..bundle(own)
            });
            bundles.link(bundles.parts.len() - 1, own.callers);
        }
        // Callers are stored before the parts inside them, so each is complete when it is reached.
        for (index, stored) in callers.iter().enumerate().skip(1).rev() {
            if bundles.parts[index].first_inner != 0 {
                bundles.link(index, stored.callers);
            }
        }
        bundles
    }

    fn link(&mut self, inner: usize, callers: Callers) {
        let weight = self.parts[inner].weight;
        let outer = &mut self.parts[callers.index()];
        outer.weight += weight;
        self.parts[inner].next = std::mem::replace(&mut outer.first_inner, inner as u32);
    }

    /// All the stacks, with none of their frames read.
    pub fn all(&self) -> StackBundle {
        self.parts[0]
    }

    /// Adds to `unread` the stacks of `bundle` that have frames left, divided so that each bundle
    /// has one next frame. Returns the weight of the others.
    #[inline]
    pub fn divide(&self, bundle: StackBundle, unread: &mut Vec<StackBundle>) -> u64 {
        if bundle.start < bundle.end {
            unread.push(bundle);
            return 0;
        }
        let mut ended = bundle.weight;
        let mut next = bundle.first_inner;
        while next != 0 {
            // Callers always have frames, so a part without any is a stack that ends here.
            let inner = self.parts[next as usize];
            if inner.start < inner.end {
                unread.push(inner);
                ended -= inner.weight;
            }
            next = inner.next;
        }
        ended
    }
}

impl StackBundle {
    /// Reads the next frame of a bundle that [`StackBundles::divide`] gave.
    #[inline]
    pub fn advance<T: NoUninit, I>(&mut self, stacks: &Stacks<T, I>) -> T {
        self.end -= 1;
        stacks.frames[self.end as usize]
    }

    /// Prefetches what [`advance`](Self::advance) will read.
    #[inline]
    pub fn prefetch<T, I>(&self, stacks: &Stacks<T, I>) {
        crate::model::prefetch(stacks.frames.get(self.end as usize - 1));
    }
}
