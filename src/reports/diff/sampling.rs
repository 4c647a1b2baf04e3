//! Estimates how much of a change can be explained by sampling noise, or by a machine that ran at a
//! different speed.

use super::{Comparison, Delta};

/// The sampling noise of a comparison. Each array holds the earlier side and then the later.
pub struct SamplingNoise {
    totals: [f64; 2],
    /// The variance that sampling adds per unit of mean weight.
    variances: [f64; 2],
    /// What the earlier weights have been multiplied by.
    scale: f64,
    /// How many standard deviations a change must reach.
    z_threshold: f64,
}

impl SamplingNoise {
    pub fn of(comparison: &Comparison) -> Self {
        let Comparison {
            scale, z_threshold, ..
        } = *comparison;
        Self {
            totals: comparison.mean_totals(),
            variances: comparison.variances(),
            scale,
            z_threshold,
        }
    }

    /// Whether sampling alone could have made `change`, in runs that were all alike.
    pub fn explains(&self, change: Delta) -> bool {
        let variance = change.before as f64 * self.scale * self.variances[0]
            + change.after as f64 * self.variances[1];
        change.change().abs() as f64 <= self.z_threshold * variance.sqrt()
    }

    /// How much of the growth of a `part` of the total no change of the machine's speed explains.
    ///
    /// A slower machine stretches every function alike, so the rest of the program shows its speed.
    /// If a function went from 100 to 300 while the rest went from 400 to 600, the machine explains
    /// 150 of the 300, and this returns the other 150. It returns 0 unless both the part's amount
    /// and its share grew by more than noise.
    pub fn growth_beyond_machine(&self, part: Delta) -> f64 {
        let [before, after] = [part.before as f64, part.after as f64];
        let [total_before, total_after] = self.totals;
        // A large saving elsewhere raises the share of all that stayed the same, so it proves
        // nothing about those.
        let is_beside_saving = total_before - total_after > after - before;
        if part.is_noise || is_beside_saving || !self.has_larger_share(before, after) {
            return 0.0;
        }
        let slowdown = (total_after - after) / (total_before - before);
        after - before * slowdown.max(1.0)
    }

    /// Whether a part's share of the total grew significantly, by the two-proportion z-test.
    fn has_larger_share(&self, before: f64, after: f64) -> bool {
        let [total_before, total_after] = self.totals;
        if total_before == 0.0 || total_after == 0.0 {
            return false;
        }
        let pooled = (before + after) / (total_before + total_after);
        let per_sample = self.variances[0] / total_before + self.variances[1] / total_after;
        after / total_after - before / total_before
            > self.z_threshold * (pooled * (1.0 - pooled) * per_sample).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn growth(part: [u64; 2], totals: [f64; 2]) -> f64 {
        let sampling = SamplingNoise {
            totals,
            variances: [1.0; 2],
            scale: 1.0,
            z_threshold: 4.0,
        };
        sampling.growth_beyond_machine(Delta {
            before: part[0],
            after: part[1],
            is_noise: false,
            margin: None,
        })
    }

    #[test]
    fn the_rest_of_the_program_shows_the_speed_of_the_machine() {
        assert_eq!(growth([100, 300], [500.0, 900.0]), 150.0);
        assert_eq!(growth([1000, 1700], [2000.0, 3400.0]), 0.0);
        assert_eq!(growth([1000, 1500], [2000.0, 2000.0]), 500.0);
        assert_eq!(growth([0, 100], [1000.0, 1100.0]), 100.0);
    }

    #[test]
    fn nothing_is_proved_without_a_rest_or_by_few_samples_or_beside_a_saving() {
        assert_eq!(growth([1000, 9000], [1000.0, 9000.0]), 0.0);
        assert_eq!(growth([0, 9000], [0.0, 9000.0]), 0.0);
        assert_eq!(growth([10, 20], [20.0, 30.0]), 0.0);
        assert_eq!(growth([10_000, 11_000], [20_000.0, 12_000.0]), 0.0);
    }
}
