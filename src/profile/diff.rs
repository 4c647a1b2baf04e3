//! Two profiles compared, with what sampling alone could explain marked as noise.

use super::combine::combine;
use super::top::Heading;
use super::{EntryId, Profile, Relation, Sum};
use crate::model::{Result, Threshold, Unit, Warning, gcd};

/// Two profiles compared. A function of one is paired with its counterpart in the other, even if its line has moved.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// Both sides' samples.
    pub(crate) profile: Profile,
    /// The samples below this index are from before.
    split: u32,
    /// What weights from before are multiplied by: 1, unless shares are compared.
    pub(crate) scale: f64,
    sides: [Side; 2],
    /// How many standard deviations a change must reach to be real.
    pub(crate) bar: f64,
}

#[derive(Debug, Clone, Copy)]
struct Side {
    is_sampled: bool,
    total: u64,
    /// The greatest weight that divides all of its weights.
    step: u64,
}

/// One quantity on both sides of a [`Comparison`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta {
    /// When shares are compared, this has been scaled to the later total.
    pub before: u64,
    /// What it became.
    pub after: u64,
    /// Whether sampling alone could explain the difference.
    pub is_noise: bool,
}

impl Delta {
    /// By how much it grew.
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
pub struct Change<'p> {
    pub(crate) heading: Heading<'p>,

    pub(crate) own: Delta,
    pub(crate) total: Delta,
    /// What it is judged by: its self weight, or that with the code inlined into it if that changed more.
    pub(crate) verdict: Delta,
}

impl<'p> Change<'p> {
    /// The function's name, which its namesakes have too.
    pub fn name(&self) -> &'p str {
        self.heading.name
    }

    /// What to show people: the name, with the least that tells it from its namesakes.
    pub fn label(&self) -> &'p str {
        self.heading.label
    }

    /// The weight of the stacks in which it is the innermost function.
    pub fn self_weight(&self) -> Delta {
        self.own
    }

    /// The weight of the stacks that it is in.
    pub fn total_weight(&self) -> Delta {
        self.total
    }
}

impl Comparison {
    /// Compares the amounts in two profiles.
    ///
    /// # Errors
    ///
    /// If their weights are in different units.
    pub fn new(before: Profile, after: Profile) -> Result<Self> {
        let split = before.series.samples.len();
        let sampled = [before.series.sampled, after.series.sampled];
        let profile = combine(before, after)?;
        let (earlier, later) = profile.series.samples.split_at(split);
        let side = |samples: &[super::Sample], is_sampled| Side {
            is_sampled,
            total: samples.iter().map(|one| one.weight).sum(),
            step: samples.iter().fold(0, |step, one| gcd(step, one.weight)),
        };
        let sides = [side(earlier, sampled[0]), side(later, sampled[1])];
        let functions = profile.shown_rows().into_iter().filter(|&is_shown| is_shown).count();
        // One false alarm in a hundred comparisons, however many functions each has (Bonferroni's bound).
        let bar = (2.0 * (functions.max(1) as f64 / 0.01).ln()).sqrt();
        Ok(Self { profile, split: split as u32, scale: 1.0, sides, bar })
    }

    /// Compares shares of each side's total instead.
    #[must_use]
    pub fn normalized(self) -> Self {
        let [earlier, later] = self.sides.map(|side| side.total);
        Self { scale: if earlier > 0 { later as f64 / earlier as f64 } else { 1.0 }, ..self }
    }

    /// The unit of every weight in the comparison.
    pub fn unit(&self) -> &Unit {
        self.profile.unit()
    }

    /// The warnings of both sides.
    pub fn warnings(&self) -> &[Warning] {
        self.profile.warnings()
    }

    /// A count of samples varies as a Poisson count does: its variance is the count itself.
    fn variance(&self, side: usize, sum: Sum) -> f64 {
        let Side { is_sampled, step, .. } = self.sides[side];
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

    pub(crate) fn delta_of(&self, samples: &[u32]) -> Delta {
        self.delta(self.sums(samples), self.scale)
    }

    pub(crate) fn is_later(&self, sample: u32) -> bool {
        sample >= self.split
    }

    /// By side, the variance that each unit of weight brings.
    pub(crate) fn variances(&self) -> [f64; 2] {
        let sums = self.sums(&self.profile.counted());
        [0, 1].map(|side| self.variance(side, sums[side]) / sums[side].weight.max(1) as f64)
    }

    fn sums(&self, samples: &[u32]) -> [Sum; 2] {
        let mut sums = [Sum::default(); 2];
        for &index in samples {
            sums[usize::from(self.is_later(index))] += self.profile.sample(index).sum();
        }
        sums
    }

    /// The totals as they were measured, even when shares are compared.
    pub fn total(&self) -> Delta {
        self.delta(self.sums(&self.profile.counted()), 1.0)
    }

    /// Every function: real changes first, and larger changes before smaller ones.
    pub fn changes(&self) -> Vec<Change<'_>> {
        let samples = self.profile.counted();
        let (earlier, later) = samples.split_at(samples.partition_point(|&index| index < self.split));
        let hosted = [earlier, later].map(|side| self.hosted_sums(side));
        let [earlier, later] = [earlier, later].map(|side| self.profile.function_sums(side, Relation::All));
        let rank = |delta: &Delta| (delta.is_noise, -delta.change().abs());
        let change = |row: EntryId| {
            let index = row.index();
            let own = self.delta([earlier[index].own, later[index].own], self.scale);
            let total = self.delta([earlier[index].total, later[index].total], self.scale);
            let with_inlined = self.delta([hosted[0][index], hosted[1][index]], self.scale);
            Change {
                heading: self.profile.heading(row),
                own,
                total,
                verdict: std::cmp::min_by_key(own, with_inlined, rank),
            }
        };
        let is_present = |row: &EntryId| earlier[row.index()].total.max(later[row.index()].total) > Sum::default();
        let mut changes: Vec<_> = self.profile.tables.entries.ids().filter(is_present).map(change).collect();
        // A function comes before what was inlined into it, which has the same change as its own.
        changes.sort_by_key(|change| {
            (
                rank(&change.verdict),
                -change.total.change().abs(),
                change.own.change().abs(),
                change.name(),
                change.label(),
            )
        });
        changes
    }

    /// By entry, the samples whose machine code is its own: its self weight and that of what was inlined into it.
    fn hosted_sums(&self, samples: &[u32]) -> Vec<Sum> {
        let entries = &self.profile.tables.entries;
        let mut sums = vec![Sum::default(); entries.len()];
        for &index in samples {
            if let Some(host) = self.profile.stack_of(index).iter().find(|&&row| !entries.facts(row).is_always_inlined)
            {
                sums[host.index()] += self.profile.sample(index).sum();
            }
        }
        sums
    }

    /// What grew by more than `limit` and more than noise: the total, as `All`, and functions.
    pub(crate) fn over_budget(&self, limit: &Threshold) -> Result<Vec<(&str, Delta)>> {
        let unit = self.profile.unit();
        let total = self.delta_of(&self.profile.counted());
        limit.check(unit)?;
        // Doubling a function that takes a thousandth of the time is no regression.
        let floor =
            if let Threshold::Percent(percent) = limit { total.before as f64 * percent.min(1.0) / 100.0 } else { 0.0 };
        let all = [("All", total)]
            .into_iter()
            .chain(self.changes().into_iter().map(|change| (change.label(), change.verdict)));
        Ok(all
            .filter(|(_, delta)| !delta.is_noise && delta.change() as f64 > limit.of(delta.before, unit).max(floor))
            .collect())
    }
}
