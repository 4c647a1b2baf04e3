//! Compares two profiles, or several runs of each, and marks the changes that chance alone could
//! explain as noise.
//!
//! `pairing` matches the functions of the two builds, and `combine` merges all the runs into one
//! profile. `changes` then computes each function's change, and `gate` checks those against a
//! budget. Noise is judged by `spread` if there are several runs, and otherwise by `sampling`. A
//! "side" is before or after, and a "risk" is a significance level.

pub(crate) mod changes;
mod combine;
mod gate;
mod pairing;
mod sampling;
mod spread;

pub use changes::Change;
use combine::combine;
pub(crate) use gate::{
    BudgetScope, BudgetViolation, ElapsedTimes, GateOutcome, GateVerdict, RunSufficiency,
};
use spread::Spread;

use crate::analysis::WeightSum;
use crate::diagnostics::{Error, Result, Warning};
use crate::model::{Map, Unit, gcd};
use crate::profile::{EntryId, Profile, SampleRow, keep_shared_filter_notes};

/// The significance level for a total: the chance that its confidence interval misses the true
/// value.
const TOTAL_RISK: f64 = 0.01;
/// The chance that the interval of any function misses its true value. It is divided among the
/// functions in proportion to their weight, so it holds for any number of them, and the heaviest
/// get the most sensitive test.
const FUNCTIONS_RISK: f64 = 0.02;
/// The significance level for the total once the shares of functions have shown that the two sides
/// differ. It can be looser, since reporting a change where there is none is no longer possible.
const RISK_ONCE_DIFFERENT: f64 = 0.1;

/// Two profiles compared. A function of one is paired with its counterpart in the other, even if
/// its line has moved.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// The samples of every run, in order.
    pub(crate) profile: Profile,
    runs: Vec<ComparedRun>,
    /// How many of `runs` belong to the earlier side. They come first.
    runs_before: usize,
    /// Whether noise is judged by the spread between runs, rather than by sampling alone.
    is_repeated: bool,
    /// Whether shares of each run's total are compared, rather than amounts.
    is_normalized: bool,
    /// With several runs, the change in each row's share of the total, where that is significant
    /// and large enough to matter. A machine that speeds up or slows down leaves shares alone, so
    /// they can prove changes that amounts cannot.
    shifts: Map<EntryId, i128>,
    /// Whether some share has shifted, which shows that the two sides differ.
    shares_differ: bool,
    /// What weights from before are multiplied by: 1, unless shares are compared.
    pub(crate) scale: f64,
    /// How many standard deviations a change must reach to be more than the noise of sampling.
    pub(crate) z_threshold: f64,
}

/// One run's range of samples within the combined profile.
#[derive(Debug, Clone, Copy)]
struct ComparedRun {
    /// The index after that of its last sample.
    end: u32,
    is_sampled: bool,
    total: u64,
    /// The greatest common divisor of its samples' weights.
    step: u64,
    /// The nanoseconds in the kernel that could not be sampled, if they were many.
    unsampled_kernel_time: u64,
}

impl ComparedRun {
    /// The variance that sampling gives to `sum`. A count of samples is taken to be Poisson
    /// distributed, so its variance is the count itself.
    fn variance(&self, sum: WeightSum) -> f64 {
        let samples = sum.hits.min(sum.weight / self.step.max(1)).max(1);
        if self.is_sampled {
            (sum.weight as f64).powi(2) / samples as f64
        } else {
            0.0
        }
    }
}

/// One quantity on both sides of a [`Comparison`]. With several runs a side, these are means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta {
    /// The earlier value. When shares are compared, it has been scaled to the later total.
    pub before: u64,
    /// The later value.
    pub after: u64,
    /// Whether chance alone could explain the difference.
    pub is_noise: bool,
    /// How far the true change may be from the measured one, if there were runs enough to tell.
    pub margin: Option<u64>,
}

impl Delta {
    /// The later value minus the earlier one.
    pub fn change(&self) -> i128 {
        i128::from(self.after) - i128::from(self.before)
    }

    /// The change as a percentage of what it was, unless that was nothing.
    pub fn percent(&self) -> Option<f64> {
        (self.before > 0).then(|| self.change() as f64 * 100.0 / self.before as f64)
    }

    /// The confidence interval of the change, if there were enough runs to compute one.
    pub fn interval(&self) -> Option<std::ops::RangeInclusive<i128>> {
        let margin = i128::from(self.margin?);
        Some((self.change() - margin).max(-i128::from(self.before))..=self.change() + margin)
    }

    fn between(sides: [Spread; 2], risk: f64) -> Self {
        let margin = spread::margin(sides, risk);
        let [before, after] = sides.map(|side| side.mean);
        Self {
            before: before.round() as u64,
            after: after.round() as u64,
            is_noise: margin.is_none_or(|margin| (after - before).abs() <= margin),
            margin: margin.map(|margin| margin.round() as u64),
        }
    }
}

impl Comparison {
    /// Compares the amounts in two profiles. Only the noise of sampling is allowed for, not that
    /// between runs.
    ///
    /// # Errors
    ///
    /// If their weights are in different units.
    pub fn new(before: Profile, after: Profile) -> Result<Self> {
        Self::combined(vec![before], vec![after])
    }

    /// Compares the means of several runs a side, and judges noise by the spread between them. With
    /// only one run on a side there is no spread, and every change counts as noise.
    ///
    /// # Errors
    ///
    /// If a side has no runs, or weights are in different units.
    pub fn of_runs(before: Vec<Profile>, after: Vec<Profile>) -> Result<Self> {
        let mut shares = Self {
            is_repeated: true,
            ..Self::combined(before, after)?
        }
        .normalized();
        let least = shares.mean_totals()[1] / 100.0;
        let changes = shares.changes().into_iter().filter(Change::is_real);
        let shifts = changes.map(|change| (change.row, change.judged_delta.change()));
        shares.shifts = shifts
            .filter(|(_, shift)| shift.abs() as f64 >= least)
            .collect();
        Ok(Self {
            shares_differ: !shares.shifts.is_empty(),
            is_normalized: false,
            scale: 1.0,
            ..shares
        })
    }

    /// Merges the runs into one profile, with noise judged by sampling alone.
    fn combined(before: Vec<Profile>, after: Vec<Profile>) -> Result<Self> {
        let runs_before = before.len();
        let mut before: Vec<_> = before.into_iter().chain(after).collect();
        keep_shared_filter_notes(&mut before);
        let after = before.split_off(runs_before);
        let mut end = 0;
        let describe_run = |run: &Profile| {
            end += run.series.samples.len() as u32;
            ComparedRun {
                end,
                is_sampled: run.series.sampled,
                total: 0,
                step: 0,
                unsampled_kernel_time: run.unsampled_kernel_time(),
            }
        };
        let mut runs: Vec<_> = before.iter().chain(&after).map(describe_run).collect();
        let profile = combine(one_side(before)?, one_side(after)?)?;
        // Combining may have changed the unit.
        let mut start = 0;
        for run in &mut runs {
            let samples: &[SampleRow] = &profile.series.samples[start..run.end as usize];
            run.total = samples.iter().map(|one| one.weight).sum();
            run.step = samples.iter().fold(0, |step, one| gcd(step, one.weight));
            start = run.end as usize;
        }
        let functions = profile
            .shown_rows()
            .into_iter()
            .filter(|&is_shown| is_shown)
            .count();
        // One false alarm in a hundred comparisons, however many functions each has (Bonferroni's
        // bound).
        let z_threshold = (2.0 * (functions.max(1) as f64 / 0.01).ln()).sqrt();
        let shifts = Map::default();
        Ok(Self {
            profile,
            runs,
            runs_before,
            is_repeated: false,
            is_normalized: false,
            shifts,
            shares_differ: false,
            scale: 1.0,
            z_threshold,
        })
    }

    /// Takes the judgement of the total from `whole`, which compares the same runs with no frame
    /// hidden. The total's interval depends on the rows, and must not change with those shown.
    pub(crate) fn with_total_of(mut self, whole: &Self) -> Self {
        self.shares_differ = whole.shares_differ;
        for (run, same) in self.runs.iter_mut().zip(&whole.runs) {
            run.step = same.step;
        }
        self
    }

    /// Compares shares of each run's total instead.
    #[must_use]
    pub fn normalized(self) -> Self {
        let [earlier, later] = self.mean_totals();
        Self {
            is_normalized: true,
            scale: if earlier > 0.0 { later / earlier } else { 1.0 },
            ..self
        }
    }

    /// The unit of every weight in the comparison.
    pub fn unit(&self) -> &Unit {
        self.profile.unit()
    }

    /// The warnings of both sides.
    pub fn warnings(&self) -> &[Warning] {
        self.profile.warnings()
    }

    /// The totals as they were measured, even when shares are compared.
    pub fn total(&self) -> Delta {
        match self.is_repeated {
            true => Delta::between(self.total_spreads(), self.total_risk()),
            false => self.single_delta(&self.sums(&self.profile.nonzero_samples()), 1.0),
        }
    }

    /// The number of runs on each side, if noise is judged by their spread.
    pub(crate) fn run_counts(&self) -> Option<[usize; 2]> {
        self.is_repeated
            .then(|| self.sides(&self.runs).map(<[ComparedRun]>::len))
    }

    pub(crate) fn is_normalized(&self) -> bool {
        self.is_normalized
    }

    /// The change in the summed weight of `samples`.
    pub(crate) fn delta_of(&self, samples: &[u32]) -> Delta {
        self.delta(&self.sums(samples))
    }

    /// Whether a sample belongs to the later side.
    pub(crate) fn is_later(&self, sample: u32) -> bool {
        sample >= self.runs[self.runs_before - 1].end
    }

    /// For each side, the variance that sampling adds per unit of mean weight.
    pub(crate) fn variances(&self) -> [f64; 2] {
        let sums = self.sums(&self.profile.nonzero_samples());
        [0, 1].map(|side| {
            let (runs, sums) = (self.sides(&self.runs)[side], self.sides(&sums)[side]);
            let variance: f64 = runs
                .iter()
                .zip(sums)
                .map(|(run, &sum)| run.variance(sum))
                .sum();
            let weight: f64 = sums.iter().map(|sum| sum.weight as f64).sum();
            variance / weight.max(1.0) / runs.len() as f64
        })
    }

    /// The weight of one sample, which is as finely as a sampled total is known however steady the
    /// runs are.
    fn resolution(&self) -> f64 {
        let whole: WeightSum = self.sums(&self.profile.nonzero_samples()).into_iter().sum();
        if self.profile.series.sampled {
            whole.weight as f64 / whole.hits.max(1) as f64
        } else {
            0.0
        }
    }

    fn total_risk(&self) -> f64 {
        if self.shares_differ {
            RISK_ONCE_DIFFERENT
        } else {
            TOTAL_RISK
        }
    }

    /// Splits a slice with one element for each run into the earlier and the later side.
    fn sides<'a, T>(&self, by_run: &'a [T]) -> [&'a [T]; 2] {
        by_run.split_at(self.runs_before).into()
    }

    fn mean_totals(&self) -> [f64; 2] {
        self.sides(&self.runs)
            .map(|runs| runs.iter().map(|run| run.total as f64).sum::<f64>() / runs.len() as f64)
    }

    /// The sum of `samples` within each run.
    fn sums(&self, samples: &[u32]) -> Vec<WeightSum> {
        let mut sums = vec![WeightSum::default(); self.runs.len()];
        for &index in samples {
            sums[self.runs.partition_point(|run| run.end <= index)] +=
                self.profile.sample(index).sum();
        }
        sums
    }

    /// The change in a part of the weight, given that part's sum in each run.
    fn delta(&self, sums: &[WeightSum]) -> Delta {
        self.delta_at(sums, None)
    }

    /// The change in a part of the weight, at the significance level `risk`. By default the level
    /// depends on the part's share of the total.
    fn delta_at(&self, sums: &[WeightSum], risk: Option<f64>) -> Delta {
        if !self.is_repeated {
            return self.single_delta(sums, self.scale);
        }
        /// Keeps the quantile finite.
        const MIN_RISK: f64 = 1e-9;
        let [earlier_total, later_total] = self.mean_totals();
        let spread = |runs: &[ComparedRun], sums: &[WeightSum]| {
            let mut values = Vec::new();
            let mut sampling_variance = 0.0;
            for (run, &sum) in runs.iter().zip(sums) {
                let total = run.total.max(1) as f64;
                let scale = if self.is_normalized {
                    later_total / total
                } else {
                    1.0
                };
                values.push(sum.weight as f64 * scale);
                // A timer fixes the number of samples, so the nearer a part is to the whole, the
                // less it can vary.
                let rest = (1.0 - sum.weight as f64 / total).max(1.0 / sum.hits.max(1) as f64);
                sampling_variance += run.variance(sum) * rest * scale.powi(2);
            }
            Spread::of(&values, sampling_variance / runs.len() as f64)
        };
        let spreads =
            [0, 1].map(|side| spread(self.sides(&self.runs)[side], self.sides(sums)[side]));
        let share = (spreads[0].mean + spreads[1].mean)
            / (earlier_total * self.scale + later_total).max(1.0);
        Delta::between(
            spreads,
            risk.unwrap_or((FUNCTIONS_RISK * share).clamp(MIN_RISK, TOTAL_RISK)),
        )
    }

    /// The change between two single runs, with the earlier weight multiplied by `scale`.
    fn single_delta(&self, sums: &[WeightSum], scale: f64) -> Delta {
        let [before, after] = [sums[0], sums[1]];
        let deviation =
            (self.runs[0].variance(before) * scale.powi(2) + self.runs[1].variance(after)).sqrt();
        let scaled = if scale == 1.0 {
            before.weight
        } else {
            (before.weight as f64 * scale).round() as u64
        };
        Delta {
            before: scaled,
            after: after.weight,
            is_noise: scaled.abs_diff(after.weight) as f64 <= self.z_threshold * deviation,
            margin: None,
        }
    }

    fn total_spreads(&self) -> [Spread; 2] {
        let min_variance = self.resolution().powi(2) / 4.0;
        let totals: Vec<_> = self
            .sums(&self.profile.nonzero_samples())
            .iter()
            .map(|sum| sum.weight as f64)
            .collect();
        self.sides(&totals)
            .map(|values| Spread::of(values, min_variance))
    }
}

/// The runs of one side as one profile. A note that each run has, with other figures, is kept once.
/// Of the warnings about one module's missing symbols, the worst is kept.
fn one_side(runs: Vec<Profile>) -> Result<Profile> {
    let mut runs = runs.into_iter();
    let first = runs
        .next()
        .ok_or_else(|| Error::usage("each side of a comparison needs at least one run"))?;
    runs.try_fold(first, |mut all, mut run| {
        run.warnings.retain(|warning| {
            let Some(earlier) = all
                .warnings
                .iter_mut()
                .find(|earlier| warning.repeats(earlier))
            else {
                return true;
            };
            if warning.is_worse_than(earlier) {
                earlier.clone_from(warning);
            }
            false
        });
        combine(all, run)
    })
}
