//! Notices about how far a comparison can be trusted.

use std::path::PathBuf;

use super::notices;

/// This many runs on each side detect most changes of 10% on a quiet machine.
const USUAL_RUNS: usize = 5;
const MORE_RUNS: &str = "give several runs with --versus, or use `trace compare`";

fn advice(runs_needed: Option<usize>) -> String {
    match runs_needed {
        Some(runs) => format!("about {runs} runs a side would do"),
        None => "take more runs, make them steadier, or allow more growth".to_owned(),
    }
}

notices! {
    /// Why a comparison may miss a change, or see one that is not there.
    ComparingNotice {
        Note "one_run_a_side" OneRunASide =>
            format!("one run a side cannot see differences between runs; {MORE_RUNS}"),
        Warning "one_run_a_side" NoGrownShare => format!(
            "no function's share of the time grew clearly enough, so with one run a side a slower \
             or busier machine could explain the growth; {MORE_RUNS}"
        ),
        Warning "too_few_samples" WithinSamplingNoise =>
            "the growth is within the noise of sampling; record for longer, or sample more often",
        Warning "too_few_runs" NoSpread => format!(
            "too few runs to tell: one run has no spread; each side needs at least 2, and \
             {USUAL_RUNS} usually do"
        ),
        Warning "too_few_runs" BudgetUndecided { runs_needed: Option<usize> } => format!(
            "too few runs to tell growth of the budget's size from noise: {}",
            advice(runs_needed)
        ),
        Note "too_few_runs" ChangeUndecided { percent: f64, runs_needed: Option<usize> } => format!(
            "too few runs to tell a change of {percent}% from noise: {}",
            advice(runs_needed)
        ),
        Incomplete "not_scanned" UnevenScans =>
            "only some of the runs were scanned for pointers, so lost blocks are compared with all \
             that was not freed; record them all with `trace record --heap`",
        Warning "older_recordings" OlderRecordings { first: PathBuf } => format!(
            "{} and those after it are left from an earlier comparison, and are no part of this \
             one",
            first.display()
        ),
        Note "kept_recordings" KeptRecordings { command: String } =>
            format!("the recordings are kept; to compare them again: {command}"),
    }
}
