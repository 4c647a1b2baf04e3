//! Tables of functions, with the weight in each and the weight under each.

use rayon::prelude::*;

use super::{Profile, Sample};

/// A weight and the number of events behind it. Sums order by weight, then by hits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sum {
    pub weight: u64,
    pub hits: u64,
}

impl Sum {
    pub fn reaches(self, floor: Self) -> bool {
        self.weight >= floor.weight && self.hits >= floor.hits
    }

    #[inline]
    pub fn plus(self, sample: &Sample) -> Self {
        Self { weight: self.weight + sample.weight, hits: self.hits + sample.hits }
    }
}

/// One row of [`Profile::functions`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FunctionWeight<'p> {
    name: &'p str,
    pub(crate) function: u32,
    pub(crate) own: Sum,
    pub(crate) total: Sum,
}

impl<'p> FunctionWeight<'p> {
    /// The function's name.
    pub fn name(&self) -> &'p str {
        self.name
    }

    /// The weight of the stacks in which it is the innermost function.
    pub fn self_weight(&self) -> u64 {
        self.own.weight
    }

    /// The weight of the stacks that it is in, each counted once however often it recurs.
    pub fn total_weight(&self) -> u64 {
        self.total.weight
    }
}

/// Which frames of a stack a table counts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Relation<'a> {
    All,
    /// Those that one of these functions calls directly. Its own time gets the row `[self]`.
    CalledBy(&'a [u32]),
    /// Those that call one of these functions directly. Where nothing does, the row is `[root]`.
    Calling(&'a [u32]),
}

impl Profile {
    /// Every function, by falling self weight.
    pub fn functions(&self) -> Vec<FunctionWeight<'_>> {
        self.table(&self.counted(), Relation::All)
    }

    /// The functions in `samples`, by falling self weight, then total weight, then name.
    pub(crate) fn table(&self, samples: &[u32], relation: Relation<'_>) -> Vec<FunctionWeight<'_>> {
        let extra = self.tables.functions.len() as u32;
        let name = |function| match relation {
            _ if function < extra => self.tables.label(function),
            Relation::Calling(_) => "[root]",
            _ => "[self]",
        };
        let sums = (0..).zip(self.function_sums(samples, relation)).filter(|(_, sums)| sums[1] != Sum::default());
        let mut rows: Vec<_> = sums
            .map(|(function, [own, total])| FunctionWeight { name: name(function), function, own, total })
            .collect();
        rows.sort_by(|a, b| (b.own.weight, b.total.weight, a.name).cmp(&(a.own.weight, a.total.weight, b.name)));
        rows
    }

    /// By function, and then once more for the extra row of a relation: the self and total sums.
    pub(super) fn function_sums(&self, samples: &[u32], relation: Relation<'_>) -> Vec<[Sum; 2]> {
        const WORTH_A_THREAD: usize = 1 << 14;
        if samples.len() < 2 * WORTH_A_THREAD {
            return self.part_of_sums(samples, relation);
        }
        let parts = samples.par_chunks(samples.len().div_ceil(rayon::current_num_threads()).max(WORTH_A_THREAD));
        let add = |mut sums: Vec<[Sum; 2]>, more: Vec<[Sum; 2]>| {
            for (sum, more) in sums.as_flattened_mut().iter_mut().zip(more.as_flattened()) {
                *sum = Sum { weight: sum.weight + more.weight, hits: sum.hits + more.hits };
            }
            sums
        };
        parts.map(|part| self.part_of_sums(part, relation)).reduce_with(add).unwrap_or_default()
    }

    fn part_of_sums(&self, samples: &[u32], relation: Relation<'_>) -> Vec<[Sum; 2]> {
        let extra = self.tables.functions.len() as u32;
        let mut sums = vec![[Sum::default(); 2]; extra as usize + 1];
        let mut counted_in = vec![u32::MAX; sums.len()];
        for &index in samples {
            let sample = self.sample(index);
            let stack = self.stack_of(index);
            // Frames come innermost first, so a function is innermost, if at all, the first time that it is seen.
            let mut count = |function: u32, is_innermost: bool| {
                if std::mem::replace(&mut counted_in[function as usize], index) != index {
                    let [own, total] = &mut sums[function as usize];
                    *total = total.plus(sample);
                    if is_innermost {
                        *own = own.plus(sample);
                    }
                }
            };
            for (at, &function) in stack.iter().enumerate() {
                match relation {
                    Relation::All => count(function, at == 0),
                    Relation::CalledBy(callers) if callers.contains(&function) => {
                        count(at.checked_sub(1).map_or(extra, |inner| stack[inner]), at <= 1);
                    }
                    Relation::Calling(callees) if callees.contains(&function) => {
                        count(stack.get(at + 1).copied().unwrap_or(extra), at == 0);
                    }
                    _ => {}
                }
            }
        }
        sums
    }
}
