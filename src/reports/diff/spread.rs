//! Welch's t-test, which judges a difference of means by the variance between runs.

use distrs::StudentsT;

/// The mean and variance of one quantity over the runs of one side.
#[derive(Debug, Clone, Copy)]
pub struct Spread {
    pub mean: f64,
    /// The sample variance between runs.
    pub variance: f64,
    pub runs: usize,
}

impl Spread {
    /// The spread of `values`, one for each run. A few runs can agree by luck, so the variance is
    /// at least `min_variance`, which is known to be there whatever they show.
    pub fn of(values: &[f64], min_variance: f64) -> Self {
        let runs = values.len();
        let mean = values.iter().sum::<f64>() / runs as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self {
            mean,
            variance: (squares / (runs as f64 - 1.0).max(1.0)).max(min_variance),
            runs,
        }
    }

    fn variance_of_mean(self) -> f64 {
        self.variance / self.runs as f64
    }
}

/// The half-width of the confidence interval for the difference of the means, at the significance
/// level `risk`. The degrees of freedom are Welch–Satterthwaite's. Returns `None` if a side has
/// only one run.
pub fn margin(sides: [Spread; 2], risk: f64) -> Option<f64> {
    if sides.iter().any(|side| side.runs < 2) {
        return None;
    }
    let variance: f64 = sides.iter().map(|side| side.variance_of_mean()).sum();
    if variance == 0.0 {
        return Some(0.0);
    }
    let shares = sides
        .iter()
        .map(|side| (side.variance_of_mean() / variance).powi(2) / (side.runs - 1) as f64);
    let freedom = shares.sum::<f64>().recip().max(1.0);
    Some(StudentsT::ppf(1.0 - risk / 2.0, freedom) * variance.sqrt())
}

/// The smallest larger number of runs on each side that satisfies `enough`, assuming the same
/// variances. Returns `None` if a side has only one run, or if 10,000 would not do.
pub fn runs_for(sides: [Spread; 2], enough: impl Fn([Spread; 2]) -> bool) -> Option<usize> {
    const MAX_RUNS: usize = 10_000;
    let taken = sides[0].runs.min(sides[1].runs);
    (taken + 1..=MAX_RUNS)
        .find(|&runs| enough(sides.map(|side| Spread { runs, ..side })))
        .filter(|_| taken >= 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tables give 3.355 for 8 degrees of freedom and 4.604 for 4.
    #[test]
    fn margins_follow_student_s_tables() {
        let varied = Spread::of(&[1.0, 2.0, 3.0, 4.0, 5.0], 0.0);
        let steady = Spread::of(&[3.0; 5], 0.0);
        assert!((margin([varied, varied], 0.01).unwrap() - 3.355).abs() < 1e-3);
        assert!((margin([varied, steady], 0.01).unwrap() - 4.604 * 0.5f64.sqrt()).abs() < 1e-3);
        assert_eq!(margin([steady, steady], 0.01), Some(0.0));
        assert_eq!(margin([varied, Spread::of(&[3.0], 0.0)], 0.01), None);
    }

    /// Equal variances and n runs a side give 2n - 2 degrees of freedom.
    #[test]
    fn equal_sides_use_the_tabulated_t_value() {
        for (runs, risk, t) in [
            (2, 0.05, 4.303),
            (3, 0.1, 2.132),
            (6, 0.05, 2.228),
            (16, 0.01, 2.750),
        ] {
            // This variance makes the standard error of the difference 1.
            let side = Spread {
                mean: 0.0,
                variance: runs as f64 / 2.0,
                runs,
            };
            let margin = margin([side, side], risk).unwrap();
            assert!((margin - t).abs() < 1e-3, "{runs} runs: {margin}");
        }
    }

    #[test]
    fn the_variance_is_unbiased_and_never_below_the_minimum() {
        let spread = Spread::of(&[2.0, 4.0, 9.0], 1.0);
        assert_eq!((spread.mean, spread.variance), (5.0, 13.0));
        assert_eq!(Spread::of(&[5.0, 5.0], 0.25).variance, 0.25);
    }

    /// With a variance of 1, the 95% margin is 0.999 for 9 runs a side (t = 2.120), and 0.940 for
    /// 10 (t = 2.101).
    #[test]
    fn the_fewest_sufficient_runs_are_found() {
        let sides = |runs| {
            [Spread {
                mean: 0.0,
                variance: 1.0,
                runs,
            }; 2]
        };
        let within =
            |limit: f64| move |sides| margin(sides, 0.05).is_some_and(|margin| margin <= limit);
        assert_eq!(runs_for(sides(3), within(0.97)), Some(10));
        assert_eq!(runs_for(sides(3), within(0.001)), None);
        assert_eq!(runs_for(sides(1), within(0.97)), None);
    }
}
