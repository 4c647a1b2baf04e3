//! Checks a comparison against a budget, which is a limit on growth, so that CI can fail on a
//! regression.

use super::sampling::SamplingNoise;
use super::spread::Spread;
use super::{Change, Comparison, Delta, TOTAL_RISK, spread};
use crate::diagnostics::Result;
use crate::model::{Threshold, Unit};

/// What a budget applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BudgetScope {
    /// The total alone.
    Total,
    /// The total, and each function.
    Functions,
}

/// Something whose measured growth is over its budget.
#[derive(Debug, Clone, Copy)]
pub enum BudgetViolation<'p> {
    Elapsed(Delta),
    /// The total, with the function that contributed most to its growth.
    Total(Delta, Option<Change<'p>>),
    Function(Change<'p>),
}

/// Whether a comparison is within its budget.
#[derive(Debug, Clone)]
pub enum GateOutcome<'p> {
    Within,
    Over(Vec<BudgetViolation<'p>>),
    /// These are over the budget as measured, but chance or the machine could explain that.
    Unproved(Vec<BudgetViolation<'p>>),
    /// Nothing that was recorded is over the budget, but a part of the program is missing from some
    /// run.
    Incomplete,
}

/// Whether there were enough runs to tell on which side of a limit a change lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunSufficiency {
    Enough,
    /// `needed` is the number of runs on each side that would be enough, if it can be estimated.
    TooFew {
        needed: Option<usize>,
    },
}

/// The result of checking a budget, and whether more runs are needed to trust it.
#[derive(Debug, Clone)]
pub struct GateVerdict<'p> {
    pub outcome: GateOutcome<'p>,
    pub runs: RunSufficiency,
}

/// The wall-clock time of the runs on each side.
#[derive(Debug, Clone, Copy)]
pub struct ElapsedTimes {
    sides: [Spread; 2],
    /// Whether the budget applies to it, as well as to the total.
    pub is_judged: bool,
}

impl ElapsedTimes {
    /// Takes the elapsed nanoseconds of each run, for the earlier side and then the later.
    pub fn new(sides: [&[u64]; 2], is_judged: bool) -> Self {
        let spread = |times: &[u64]| {
            Spread::of(
                &times.iter().map(|&time| time as f64).collect::<Vec<_>>(),
                0.0,
            )
        };
        Self {
            sides: sides.map(spread),
            is_judged,
        }
    }

    pub fn delta(&self) -> Delta {
        Delta::between(self.sides, TOTAL_RISK)
    }
}

impl RunSufficiency {
    /// The runs are enough once `change` is clearly on one side of `limit`, or once its interval is
    /// too narrow to hide a change of that size. `risk` is the significance level of that interval.
    fn for_change(change: f64, limit: f64, sides: [Spread; 2], risk: f64) -> Self {
        /// The top of a 90% interval is a one-sided 95% bound. Most comparisons are of unchanged
        /// code, and a pass needs fewer runs by this bound than by the 99% interval.
        const RISK_OF_PASS: f64 = 0.1;
        let is_clear = |sides: [Spread; 2]| {
            let is_within =
                |risk, room| spread::margin(sides, risk).is_some_and(|margin| margin <= room);
            is_within(risk, limit.max(change - limit)) || is_within(RISK_OF_PASS, limit - change)
        };
        if is_clear(sides) {
            Self::Enough
        } else {
            Self::TooFew {
                needed: spread::runs_for(sides, is_clear),
            }
        }
    }

    /// Combines two checks. The runs are enough only if they are enough for both.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Enough, either) | (either, Self::Enough) => either,
            (Self::TooFew { needed: a }, Self::TooFew { needed: b }) => Self::TooFew {
                needed: a.zip(b).map(|(a, b)| a.max(b)),
            },
        }
    }

    pub fn needed(self) -> Option<usize> {
        if let Self::TooFew { needed } = self {
            needed
        } else {
            None
        }
    }
}

/// The violations of a budget, split by whether they are statistically significant.
#[derive(Default)]
struct Violations<'p> {
    proved: Vec<BudgetViolation<'p>>,
    unproved: Vec<BudgetViolation<'p>>,
    /// Whether a violation is so clear that further runs would not undo it.
    is_conclusive: bool,
}

impl Comparison {
    /// Judges the comparison, whose [changes](Self::changes) are given, by `limit`.
    pub(crate) fn judge<'p>(
        &self,
        changes: &[Change<'p>],
        timing: Option<ElapsedTimes>,
        limit: &Threshold,
        gate: BudgetScope,
    ) -> Result<GateVerdict<'p>> {
        limit.check(self.unit())?;
        let timing = timing.filter(|timing| timing.is_judged);
        let mut violations = Violations::default();
        let mut runs = RunSufficiency::Enough;
        // Extra CPU time that shortens the elapsed time, as more threads do, is not a regression.
        let is_sooner = timing
            .map(|timing| timing.delta())
            .is_some_and(|time| !time.is_noise && time.change() < 0);
        if !is_sooner && !self.is_normalized {
            runs = self.judge_total(changes, limit, self.slack(timing), &mut violations);
        }
        if let Some(timing) = timing {
            runs = runs.and(judge_elapsed(timing, limit, &mut violations));
        }
        if gate == BudgetScope::Functions {
            runs = runs.and(self.judge_functions(changes, limit, &mut violations));
        }
        // The elapsed time includes the kernel's. Otherwise kernel time without samples can hide
        // growth, or fake it where only the later side was recorded as root.
        let with_kernel_time = self
            .is_over_with_kernel_time(limit)
            .filter(|_| timing.is_none());
        let total = self.total();
        let is_total_over = total.change() as f64 > limit.to_weight(total.before, self.unit());
        if is_total_over && with_kernel_time == Some(false) {
            violations.unproved.append(&mut violations.proved);
        }
        let outcome = match violations {
            Violations { proved, .. } if !proved.is_empty() => GateOutcome::Over(proved),
            Violations { unproved, .. } if !unproved.is_empty() => GateOutcome::Unproved(unproved),
            _ if self.profile.lacks_more_than_kernel_time() => GateOutcome::Incomplete,
            _ if with_kernel_time == Some(true) => GateOutcome::Incomplete,
            _ => GateOutcome::Within,
        };
        Ok(GateVerdict {
            outcome,
            runs: if violations.is_conclusive {
                RunSufficiency::Enough
            } else {
                runs
            },
        })
    }

    /// Whether the total is over `limit` once the kernel time without samples is counted too.
    /// `None` if that time can make no difference.
    fn is_over_with_kernel_time(&self, limit: &Threshold) -> Option<bool> {
        let (before, after) = self.runs.split_at(self.runs_before);
        let [before, after] = [before, after].map(|runs| {
            let times = runs.iter().map(|run| run.unsampled_kernel_time as f64);
            times.sum::<f64>() / runs.len() as f64
        });
        if after == before || self.is_normalized || *self.unit() != Unit::NANOSECONDS {
            return (after > before).then_some(true);
        }
        let total = self.total();
        let allowed = limit.to_weight(total.before.saturating_add(before as u64), self.unit());
        Some(total.change() as f64 + after - before > allowed)
    }

    /// Whether the runs were enough to show a change of the total by `percent`, in either
    /// direction.
    pub(crate) fn runs_to_show(
        &self,
        percent: f64,
        timing: Option<ElapsedTimes>,
    ) -> RunSufficiency {
        let total = self.total();
        let notable = (total.before as f64 * percent / 100.0).max(self.slack(timing));
        self.runs_for_total(total.change().abs() as f64, notable)
    }

    /// How much unproved growth of the total is ignored: the weight of one sample, if the elapsed
    /// time is checked too. A nearly idle command has one sample in some runs and none in others.
    fn slack(&self, timing: Option<ElapsedTimes>) -> f64 {
        if timing.is_some_and(|timing| timing.is_judged) {
            self.resolution()
        } else {
            0.0
        }
    }

    fn runs_for_total(&self, change: f64, limit: f64) -> RunSufficiency {
        if !self.is_repeated || self.is_normalized {
            return RunSufficiency::Enough;
        }
        RunSufficiency::for_change(change, limit, self.total_spreads(), self.total_risk())
    }

    fn judge_total<'p>(
        &self,
        changes: &[Change<'p>],
        limit: &Threshold,
        slack: f64,
        violations: &mut Violations<'p>,
    ) -> RunSufficiency {
        let total = self.total();
        let growth = total.change() as f64;
        let allowed = limit.to_weight(total.before, self.unit());
        let runs = self.runs_for_total(growth, allowed.max(slack));
        if growth <= allowed {
            return runs;
        }
        let is_proved = if self.is_one_run_of_sampled_time() {
            let sampling = SamplingNoise::of(self);
            let mut parts = changes
                .iter()
                .flat_map(|change| [change.judged_delta, change.total]);
            parts.any(|part| sampling.growth_beyond_machine(part) > allowed)
        } else {
            !total.is_noise
        };
        if is_proved {
            let grown = changes
                .iter()
                .filter(|change| !change.is_moved && change.judged_delta.change() > 0);
            // The first of equals, which is a function rather than what was inlined into it.
            let culprit = grown
                .min_by_key(|change| (change.judged_delta.is_noise, -change.judged_delta.change()));
            violations.proved.push(BudgetViolation::Total(
                total,
                culprit.copied().filter(|_| self.is_repeated),
            ));
            violations.is_conclusive |= runs == RunSufficiency::Enough;
        } else if growth > slack {
            violations
                .unproved
                .push(BudgetViolation::Total(total, None));
        }
        runs
    }

    fn judge_functions<'p>(
        &self,
        changes: &[Change<'p>],
        limit: &Threshold,
        violations: &mut Violations<'p>,
    ) -> RunSufficiency {
        // A function must also grow by the limit or 1% of the whole total, whichever is less, so
        // that doubling a tiny one does not fail.
        let floor = match limit {
            Threshold::Percent(percent) => {
                self.mean_totals()[0] * self.scale * percent.min(1.0) / 100.0
            }
            Threshold::Absolute(..) => 0.0,
        };
        let sampling = SamplingNoise::of(self);
        let mut runs = RunSufficiency::Enough;
        for &change in changes.iter().filter(|change| !change.is_moved) {
            let delta = change.judged_delta;
            let allowed = limit.to_weight(delta.before, self.unit()).max(floor);
            if delta.change() as f64 <= allowed {
                continue;
            }
            let is_proved = match self.is_one_run_of_sampled_time() {
                true => sampling.growth_beyond_machine(delta) > allowed,
                false => !delta.is_noise,
            };
            if is_proved {
                violations.proved.push(BudgetViolation::Function(change));
                violations.is_conclusive = true;
            } else if !sampling.explains(delta) {
                // Growth within sampling noise is left out, since among many functions some always
                // show that much.
                violations.unproved.push(BudgetViolation::Function(change));
                runs = if self.is_repeated {
                    RunSufficiency::TooFew { needed: None }
                } else {
                    runs
                };
            }
        }
        runs
    }

    /// Whether there is one run a side of sampled time. The speed of the machine then scales every
    /// figure by an unknown factor, so only shares can prove growth.
    pub(crate) fn is_one_run_of_sampled_time(&self) -> bool {
        let is_sampled_time = self.profile.series.sampled && self.unit().depends_on_machine_speed();
        is_sampled_time && !self.is_repeated && !self.is_normalized
    }
}

fn judge_elapsed(
    timing: ElapsedTimes,
    limit: &Threshold,
    violations: &mut Violations<'_>,
) -> RunSufficiency {
    let elapsed = timing.delta();
    let allowed = limit.to_weight(elapsed.before, &Unit::NANOSECONDS);
    let runs =
        RunSufficiency::for_change(elapsed.change() as f64, allowed, timing.sides, TOTAL_RISK);
    if elapsed.change() as f64 > allowed {
        let list = if elapsed.is_noise {
            &mut violations.unproved
        } else {
            &mut violations.proved
        };
        list.push(BudgetViolation::Elapsed(elapsed));
        violations.is_conclusive |= runs == RunSufficiency::Enough;
    }
    runs
}
