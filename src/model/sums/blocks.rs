//! What the blocks of one allocation site did in one step of time.
//!
//! A free is always taken to be of its site's newest block, so the live blocks of a site are a
//! stack. Any run of calls then comes to a [`LevelMove`]: it takes some older blocks off that
//! stack, and leaves some of its own on it. Its other blocks came and went. A step has one move up
//! to the moment at which the whole heap was largest in it, and one from there to its end. That
//! keeps the peak exact, and what is live and what was never freed in any run of whole steps.

use crate::model::Lifetime;

/// The net effect of some calls on the live blocks of a site.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LevelMove {
    /// The older blocks that were freed.
    pub freed: u64,
    /// The older blocks that went with their process.
    pub abandoned: u64,
    /// The new blocks that are still live afterwards.
    pub added: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BlockSum {
    pub to_peak: LevelMove,
    pub from_peak: LevelMove,
    /// All the frees, by the number of their blocks' lifetime.
    pub frees: [u64; 1 << Lifetime::BITS],
    /// Those of the frees whose block was the latest to be allocated.
    pub temporary: u64,
    /// All the blocks that went with their process.
    pub abandoned: u64,
}

/// How a block ceased to be live.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockFate {
    Freed {
        lifetime: Lifetime,
        is_temporary: bool,
    },
    /// Its process ended, so it was never freed.
    Abandoned,
}

/// What happened to some blocks of one site.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockChange {
    /// They became live. No blocks at all means that the latest allocation was at this site.
    Allocated,
    /// The newest live ones met this fate.
    Ended(BlockFate),
    /// They were allocated and met this fate within a step, and were not live at its peak.
    Passed(BlockFate),
}

/// What the "blocks" of a site stand for.
///
/// The blocks of a site are all alike. Where a recorder had no room for a site of each size, it
/// *pools* those of a stack: one site counts the blocks, and the others count their bytes, one at a
/// time. Every sum over the parts of a pool is then exact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum SitePart {
    /// Real blocks of one size.
    #[default]
    Whole,
    /// The blocks of a pool, without their bytes.
    Count,
    RequestedBytes,
    /// The usable bytes beyond those that were requested.
    SpareBytes,
    /// The bytes that `realloc` copied.
    CopiedBytes,
}

impl SitePart {
    /// Files store a part as its index here.
    pub const ALL: [Self; 5] = [
        Self::Whole,
        Self::Count,
        Self::RequestedBytes,
        Self::SpareBytes,
        Self::CopiedBytes,
    ];

    pub fn is_whole(self) -> bool {
        self == Self::Whole
    }

    pub fn counts_blocks(self) -> bool {
        matches!(self, Self::Whole | Self::Count)
    }
}

impl LevelMove {
    /// This move, followed by `next`.
    #[must_use]
    #[inline]
    pub fn then(self, next: Self) -> Self {
        let own_freed = next.freed.min(self.added);
        let own_abandoned = next.abandoned.min(self.added - own_freed);
        Self {
            freed: self.freed + next.freed - own_freed,
            abandoned: self.abandoned + next.abandoned - own_abandoned,
            added: self.added - own_freed - own_abandoned + next.added,
        }
    }

    /// By how many the live blocks have grown.
    pub fn net(self) -> i128 {
        i128::from(self.added) - i128::from(self.freed) - i128::from(self.abandoned)
    }
}

impl BlockSum {
    /// How many numbers a sum consists of.
    pub const NUMBERS: usize = 16;

    /// Its numbers, in the order in which files store them.
    pub fn numbers(&self) -> [u64; Self::NUMBERS] {
        let mut numbers = [0; Self::NUMBERS];
        numbers[..8].copy_from_slice(&self.frees);
        let [to, from] = [self.to_peak, self.from_peak];
        numbers[8..14].copy_from_slice(
            [to, from]
                .map(|one| [one.freed, one.abandoned, one.added])
                .as_flattened(),
        );
        numbers[14..].copy_from_slice(&[self.temporary, self.abandoned]);
        numbers
    }

    pub fn from_numbers(numbers: [u64; Self::NUMBERS]) -> Self {
        let level_move = |at: usize| LevelMove {
            freed: numbers[at],
            abandoned: numbers[at + 1],
            added: numbers[at + 2],
        };
        Self {
            frees: std::array::from_fn(|index| numbers[index]),
            to_peak: level_move(8),
            from_peak: level_move(11),
            temporary: numbers[14],
            abandoned: numbers[15],
        }
    }

    /// The sum for two sites that have become one.
    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        let (ours, theirs) = (self.numbers(), other.numbers());
        Self::from_numbers(std::array::from_fn(|at| {
            ours[at].saturating_add(theirs[at])
        }))
    }

    #[must_use]
    pub fn times(&self, factor: u64) -> Self {
        Self::from_numbers(self.numbers().map(|one| one.saturating_mul(factor)))
    }

    /// The sum for this step and the `next` as one. `is_peak_later` says that the next has the
    /// higher peak.
    #[must_use]
    pub fn then(&self, next: &Self, is_peak_later: bool) -> Self {
        let (to_peak, from_peak) = match is_peak_later {
            true => (self.whole_move().then(next.to_peak), next.from_peak),
            false => (self.to_peak, self.from_peak.then(next.whole_move())),
        };
        Self {
            to_peak,
            from_peak,
            ..self.plus(next)
        }
    }

    pub fn whole_move(&self) -> LevelMove {
        self.to_peak.then(self.from_peak)
    }

    pub fn allocations(&self) -> u64 {
        let ended: i128 = self.frees.iter().map(|&one| i128::from(one)).sum();
        let all = ended + i128::from(self.abandoned) + self.to_peak.net() + self.from_peak.net();
        all.clamp(0, u64::MAX.into()) as u64
    }

    /// Calls `take` with each change that it comes to, and the change's *phase*. The changes of all
    /// sites have to be applied in the order of their phases, which is that of the heap's fall and
    /// rise to the peak, and of its fall and rise after it. Those that passed have no phase.
    pub fn changes(&self, mut take: impl FnMut(Option<u8>, BlockChange, u64)) {
        let mut take = |phase, change, count| (count > 0).then(|| take(phase, change, count));
        // Which of the frees were of older blocks is not stored. They are taken to be those that
        // lived longest, and the temporary ones to be those that lived least.
        let mut temporary = self.temporary;
        let temporaries = self.frees.map(|count| {
            let own = count.min(temporary);
            temporary -= own;
            own
        });
        let mut older = [(0, self.to_peak.freed), (2, self.from_peak.freed)];
        for (bits, (&count, temporary)) in (0..8).zip(self.frees.iter().zip(temporaries)).rev() {
            for (mut count, is_temporary) in [(count - temporary, false), (temporary, true)] {
                let fate = BlockFate::Freed {
                    lifetime: Lifetime::from_bits(bits),
                    is_temporary,
                };
                for (phase, left) in &mut older {
                    let part = count.min(*left);
                    (count, *left) = (count - part, *left - part);
                    take(Some(*phase), BlockChange::Ended(fate), part);
                }
                take(None, BlockChange::Passed(fate), count);
            }
        }
        let mut abandoned = self.abandoned;
        for (phase, one) in [(0, self.to_peak), (2, self.from_peak)] {
            let fate = BlockChange::Ended(BlockFate::Abandoned);
            take(Some(phase), fate, one.abandoned);
            take(Some(phase + 1), BlockChange::Allocated, one.added);
            abandoned = abandoned.saturating_sub(one.abandoned);
        }
        take(None, BlockChange::Passed(BlockFate::Abandoned), abandoned);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    #[test]
    fn moves_compose_as_their_calls_do_on_a_stack() {
        for seed in 0..200 {
            let mut random = SeededRandom(seed);
            let (mut level, mut lowest) = (50u64, 50);
            let mut parts = vec![LevelMove::default()];
            for _ in 0..40 {
                let is_free = random.below(2) == 0;
                level = if is_free { level - 1 } else { level + 1 };
                lowest = lowest.min(level);
                let call = LevelMove {
                    freed: is_free.into(),
                    added: (!is_free).into(),
                    ..LevelMove::default()
                };
                let last = parts.last_mut().unwrap();
                *last = last.then(call);
                parts.extend((random.below(5) == 0).then(LevelMove::default));
            }
            let whole = parts.into_iter().reduce(LevelMove::then).unwrap();
            assert_eq!((whole.freed, whole.added), (50 - lowest, level - lowest));
        }
    }
}
