//! Two profiles compared, with what sampling alone could explain marked as noise.

use std::sync::Arc;

use super::{Profile, Relation, Sum};
use crate::model::{Result, Threshold};

/// Both sides in one profile, so that equal names are one function.
pub(crate) struct Comparison {
    pub profile: Profile,
    /// The samples below this index are from before.
    split: u32,
    /// What weights from before are multiplied by: 1, unless shares are compared.
    pub scale: f64,
    /// By side: whether it is sampled, and the greatest weight that divides all of its weights.
    sides: [(bool, u64); 2],
    /// How many standard deviations a change must reach to be real.
    pub bar: f64,
}

/// One quantity on both sides. When shares are compared, `before` has been scaled to the later total.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delta {
    pub before: u64,
    pub after: u64,
    pub is_noise: bool,
}

impl Delta {
    pub fn change(&self) -> i128 {
        i128::from(self.after) - i128::from(self.before)
    }

    /// The change as a percentage of what it was, unless that was nothing.
    pub fn percent(&self) -> Option<f64> {
        (self.before > 0).then(|| self.change() as f64 * 100.0 / self.before as f64)
    }
}

/// What happened to one function.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Change<'p> {
    pub name: &'p str,
    pub function: u32,
    pub own: Delta,
    pub total: Delta,
    /// What it is judged by: its self weight, or that with the code inlined into it if that changed more.
    pub verdict: Delta,
}

pub(crate) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b > 0 {
        (a, b) = (b, a % b);
    }
    a
}

impl Comparison {
    pub fn new(mut before: Profile, mut after: Profile, normalize: bool) -> Result<Self> {
        let split = before.series.samples.len();
        let sampled = [before.series.sampled, after.series.sampled];
        Arc::make_mut(&mut before.tables).absorb(&after.tables, std::slice::from_mut(&mut after.series));
        before.series.append(after.series)?;
        before.series.check_sums()?;
        after.warnings.retain(|warning| !before.warnings.contains(warning));
        before.warnings.append(&mut after.warnings);
        let (earlier, later) = before.series.samples.split_at(split);
        let [earlier, later] = [earlier, later]
            .map(|side| side.iter().fold((0, 0), |all, one| (all.0 + one.weight, gcd(all.1, one.weight))));
        let scale = if normalize && earlier.0 > 0 { later.0 as f64 / earlier.0 as f64 } else { 1.0 };
        // One false alarm in a hundred comparisons, however many functions each has (Bonferroni's bound).
        let bar = (2.0 * (before.tables.functions.len().max(1) as f64 / 0.01).ln()).sqrt();
        let sides = [(sampled[0], earlier.1), (sampled[1], later.1)];
        Ok(Self { profile: before, split: split as u32, scale, sides, bar })
    }

    /// A count of samples varies as a Poisson count does: its variance is the count itself.
    fn variance(&self, side: usize, sum: Sum) -> f64 {
        let (is_sampled, step) = self.sides[side];
        let samples = sum.hits.min(sum.weight / step.max(1)).max(1);
        if is_sampled { (sum.weight as f64).powi(2) / samples as f64 } else { 0.0 }
    }

    fn delta(&self, [before, after]: [Sum; 2], scale: f64) -> Delta {
        let deviation = (self.variance(0, before) * scale.powi(2) + self.variance(1, after)).sqrt();
        let scaled = if scale == 1.0 { before.weight } else { (before.weight as f64 * scale).round() as u64 };
        Delta {
            before: scaled,
            after: after.weight,
            is_noise: scaled.abs_diff(after.weight) as f64 <= self.bar * deviation,
        }
    }

    pub fn delta_of(&self, samples: &[u32]) -> Delta {
        self.delta(self.sums(samples), self.scale)
    }

    pub fn is_later(&self, sample: u32) -> bool {
        sample >= self.split
    }

    /// By side, the variance that each unit of weight brings.
    pub fn variances(&self) -> [f64; 2] {
        let sums = self.sums(&self.profile.counted());
        [0, 1].map(|side| self.variance(side, sums[side]) / sums[side].weight.max(1) as f64)
    }

    fn sums(&self, samples: &[u32]) -> [Sum; 2] {
        let mut sums = [Sum::default(); 2];
        for &index in samples {
            let sum = &mut sums[usize::from(self.is_later(index))];
            *sum = sum.plus(self.profile.sample(index));
        }
        sums
    }

    /// The totals as they were measured, even when shares are compared.
    pub fn absolute_total(&self) -> Delta {
        self.delta(self.sums(&self.profile.counted()), 1.0)
    }

    /// Every function: real changes first, and larger changes before smaller ones.
    pub fn changes(&self) -> Vec<Change<'_>> {
        let samples = self.profile.counted();
        let (earlier, later) = samples.split_at(samples.partition_point(|&index| index < self.split));
        let hosted = [earlier, later].map(|side| self.hosted_sums(side));
        let [earlier, later] = [earlier, later].map(|side| self.profile.function_sums(side, Relation::All));
        let rank = |delta: &Delta| (delta.is_noise, -delta.change().abs());
        let change = |function: usize| {
            let [own, total] =
                [0, 1].map(|column| self.delta([earlier[function][column], later[function][column]], self.scale));
            let verdict =
                std::cmp::min_by_key(own, self.delta([hosted[0][function], hosted[1][function]], self.scale), rank);
            Change { name: self.profile.tables.label(function as u32), function: function as u32, own, total, verdict }
        };
        let present =
            (0..earlier.len()).filter(|&function| earlier[function][1].max(later[function][1]) > Sum::default());
        let mut changes: Vec<_> = present.map(change).collect();
        // A function comes before what was inlined into it, which has the same change as its own.
        changes.sort_by_key(|change| {
            (rank(&change.verdict), -change.total.change().abs(), change.own.change().abs(), change.name)
        });
        changes
    }

    /// By function, the samples whose machine code is its own: its self weight and that of what was inlined into it.
    fn hosted_sums(&self, samples: &[u32]) -> Vec<Sum> {
        let tables = &self.profile.tables;
        let mut sums = vec![Sum::default(); self.profile.tables.functions.len()];
        for &index in samples {
            if let Some(&host) = self
                .profile
                .stack_of(index)
                .iter()
                .find(|&&function| tables.is_inlined.get(function as usize) != Some(&true))
            {
                sums[host as usize] = sums[host as usize].plus(self.profile.sample(index));
            }
        }
        sums
    }

    /// What grew by more than `limit` and more than noise: the total, as `All`, and functions.
    pub fn over_budget(&self, limit: &Threshold) -> Result<Vec<(&str, Delta)>> {
        let unit = self.profile.unit();
        let total = self.delta_of(&self.profile.counted());
        limit.check(unit)?;
        // Doubling a function that takes a thousandth of the time is no regression.
        let floor =
            if let Threshold::Percent(percent) = limit { total.before as f64 * percent.min(1.0) / 100.0 } else { 0.0 };
        let all =
            [("All", total)].into_iter().chain(self.changes().into_iter().map(|change| (change.name, change.verdict)));
        Ok(all
            .filter(|(_, delta)| !delta.is_noise && delta.change() as f64 > limit.of(delta.before, unit).max(floor))
            .collect())
    }
}
