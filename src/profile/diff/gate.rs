//! Whether a comparison is within a budget.

use super::spread::{self, Spread};
use super::{Change, Comparison, Delta, TOTAL_RISK};
use crate::model::{Result, Threshold, Unit};

/// What a budget applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Gate {
    /// The total alone
    Total,
    /// The total, and each function
    Functions,
}

/// Something that grew by more than its budget and more than noise.
#[derive(Debug, Clone, Copy)]
pub enum Offender<'p> {
    Elapsed(Delta),
    /// With the function that has most to do with it.
    Total(Delta, Option<Change<'p>>),
    Function(Change<'p>),
}

#[derive(Debug, Clone)]
pub enum Outcome<'p> {
    Within,
    Over(Vec<Offender<'p>>),
    /// Nothing that was recorded is over the budget, but a part of the program is missing from some run.
    Incomplete,
    /// The runs differ by too much. With the number a side that would do, if that can be told.
    Undecided {
        runs_needed: Option<usize>,
    },
}

/// How long each run took, by the clock on the wall.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    sides: [Spread; 2],
    /// Whether the budget applies to it, as well as to the total.
    pub is_judged: bool,
}

impl Timing {
    /// From nanoseconds.
    pub fn new(sides: [&[u64]; 2], is_judged: bool) -> Self {
        let spread = |times: &[u64]| Spread::of(&times.iter().map(|&time| time as f64).collect::<Vec<_>>(), 0.0);
        Self { sides: sides.map(spread), is_judged }
    }

    pub fn delta(&self) -> Delta {
        Delta::between(self.sides, TOTAL_RISK)
    }
}

fn exceeds(delta: Delta, allowed: f64) -> bool {
    !delta.is_noise && delta.change() as f64 > allowed
}

impl Comparison {
    /// Judges the comparison, whose [changes](Self::changes) are given, by `limit`.
    pub(crate) fn judge<'p>(
        &self,
        changes: &[Change<'p>],
        timing: Option<Timing>,
        limit: &Threshold,
        gate: Gate,
    ) -> Result<Outcome<'p>> {
        let unit = self.unit();
        limit.check(unit)?;
        let total = if self.is_normalized { self.delta_of(&self.profile.counted()) } else { self.total() };
        let allowed = limit.of(total.before, unit);
        let elapsed = timing.filter(|timing| timing.is_judged).map(|timing| timing.delta());
        let mut offenders = Vec::new();
        // More CPU time that buys less waiting, as more threads do, is no regression.
        let is_sooner = elapsed.is_some_and(|elapsed| !elapsed.is_noise && elapsed.change() < 0);
        if exceeds(total, allowed) && !is_sooner {
            let grown = changes.iter().filter(|change| !change.is_moved && change.verdict.change() > 0);
            // The first of equals, which is a function rather than what was inlined into it.
            let culprit = grown.min_by_key(|change| (change.verdict.is_noise, -change.verdict.change()));
            offenders.push(Offender::Total(total, culprit.copied().filter(|_| self.is_repeated)));
        }
        let is_late = |elapsed: &Delta| exceeds(*elapsed, limit.of(elapsed.before, &Unit::NANOSECONDS));
        offenders.extend(elapsed.filter(is_late).map(Offender::Elapsed));
        if gate == Gate::Functions {
            // Doubling a function that takes a thousandth of the time is no regression.
            let floor = match limit {
                Threshold::Percent(percent) => total.before as f64 * percent.min(1.0) / 100.0,
                Threshold::Absolute(..) => 0.0,
            };
            let is_over = |change: &&Change<'p>| {
                !change.is_moved && exceeds(change.verdict, limit.of(change.verdict.before, unit).max(floor))
            };
            offenders.extend(changes.iter().filter(is_over).copied().map(Offender::Function));
        }
        Ok(match offenders.is_empty() {
            false => Outcome::Over(offenders),
            true if self.profile.is_incomplete() => Outcome::Incomplete,
            true => self.outcome_without_offence(allowed),
        })
    }

    /// Whether the runs were enough to have shown growth of the total beyond `allowed`.
    pub(crate) fn outcome_without_offence<'p>(&self, allowed: f64) -> Outcome<'p> {
        let total = self.total();
        let change = total.change() as f64;
        let is_clear =
            |margin: u64| margin as f64 <= allowed || change + margin as f64 <= allowed || self.is_normalized;
        if !self.is_repeated || total.margin.is_some_and(is_clear) || (!total.is_noise && change > allowed) {
            return Outcome::Within;
        }
        Outcome::Undecided { runs_needed: spread::runs_for(self.total_spreads(), self.total_risk(), allowed) }
    }
}
