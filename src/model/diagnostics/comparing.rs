//! What a comparison has to say of how far it can be trusted.

use super::notices;

/// Enough to see most changes of a tenth on a quiet machine.
const USUAL_RUNS: usize = 5;

fn advice(runs_needed: Option<usize>) -> String {
    match runs_needed {
        Some(runs) => format!("about {runs} runs a side would do"),
        None => "no number of runs would do; allow more, or make the runs steadier".to_owned(),
    }
}

notices! {
    /// Why a comparison may miss a change, or see one that is not there.
    ComparingNotice {
        Note "one_run_a_side" OneRunASide =>
            "one run a side cannot see differences between runs, and may fail an unchanged program; give several, \
             with --versus, or use `trace compare`",
        Warning "too_few_runs" NoSpread => format!(
            "too few runs to tell: one run has no spread; each side needs at least 2, and {USUAL_RUNS} usually do"
        ),
        Warning "too_few_runs" BudgetUndecided { runs_needed: Option<usize> } =>
            format!("too few runs to tell growth of the budget's size from noise: {}", advice(runs_needed)),
        Note "too_few_runs" ChangeUndecided { percent: f64, runs_needed: Option<usize> } =>
            format!("too few runs to tell a change of {percent}% from noise: {}", advice(runs_needed)),
        Note "kept_recordings" KeptRecordings { command: String } =>
            format!("the recordings are kept; to compare them again: {command}"),
    }
}
