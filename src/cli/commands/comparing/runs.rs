//! What `trace diff` and `trace compare` share: reading the runs of two sides, comparing them, and
//! checking the result against a budget.

use crate::cli::commands::reports::top::SortColumn;
use crate::cli::console::{Console, with_progress};
use crate::diagnostics::{ComparingNotice, Error, Result, Warning};
use crate::model::Threshold;
use crate::profile::query::Query;
use crate::profile::{Granularity, Orientation, Profile, View};
use crate::recording::{Recording, Retain, load_each};
use crate::render::diff::DiffReport;
use crate::render::text::escape_controls;
use crate::reports::diff::{
    BudgetScope, Change, Comparison, ElapsedTimes, GateOutcome, GateVerdict, RunSufficiency,
};
use crate::reports::own_code;
use crate::ui::flags::{CommandLine, FlagValue, Typed, one_of};

/// The change of the total that runs should be able to show, where no budget says.
const NOTABLE_PERCENT: f64 = 5.0;
/// The most source lines that are listed under the table of changes.
const MAX_LINES: usize = 8;

// The flags that say what is compared, and what the budget is.
#[derive(clap::Args)]
pub struct ComparisonFlags {
    /// Exit with status 3 on proved growth by more than this (10%, 5ms), and with 4 if such growth
    /// is measured but not proved, or a recording is incomplete
    #[arg(long, value_name = "AMOUNT")]
    pub fail_above: Option<Typed<Threshold>>,
    /// What --fail-above judges [default: total, but functions with one run a side]
    #[arg(long, value_name = "WHAT", requires = "fail_above", value_parser = one_of::<BudgetScope>())]
    gate: Option<BudgetScope>,
    /// Compare shares of each run's total, not amounts
    #[arg(long)]
    normalize: bool,
    /// Show N rows; 0 shows all [default: 30, or 10 with several runs]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// What a row stands for
    #[arg(
        long,
        value_name = "WHAT",
        default_value = "function",
        value_parser = one_of::<Granularity>()
    )]
    by: Granularity,
    /// Only what happens within this function; with --by line, only its own lines
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The change to sort by [default: self, but total for the lines of --function]
    #[arg(long, value_name = "COLUMN")]
    sort: Option<SortColumn>,
}

/// The runs of two sides, with their rows paired.
pub struct ComparedRuns {
    /// The comparison by the rows that `--by` chose.
    pub by_row: Comparison,
    /// The comparison by source line, which says where in a function the change is.
    pub lines: Option<Comparison>,
    /// For each run that counted nothing, why.
    pub reasons: Vec<String>,
    /// Set if a complete run lacks the data for this weight, which differs from measuring zero.
    pub why_no_data: Option<String>,
    /// Whether the sides are two recordings, as opposed to slices of one or sets of runs.
    pub is_two_runs: bool,
    /// Whether the rows are only the user's own code, though no flag asked for that.
    pub is_own_code: bool,
    /// The two commands, if `trace compare` ran them.
    pub commands: Option<[String; 2]>,
    /// The elapsed times, if `trace compare` measured them.
    pub timing: Option<ElapsedTimes>,
}

/// One view of one run.
struct RunProfiles {
    by_row: Profile,
    by_line: Option<Profile>,
}

impl ComparedRuns {
    /// `pair` makes the comparison of the runs before and after.
    pub fn new(
        sides: [Vec<Profile>; 2],
        pair: impl FnOnce(Vec<Profile>, Vec<Profile>) -> Result<Comparison>,
    ) -> Result<Self> {
        let runs = || sides.iter().flatten();
        // A heap profile that found no leaks is an answer. A run that has no data is not.
        let lacks_data = |run: &&Profile| {
            run.series.heap.is_empty() || !run.series.heap_facts.supports(run.weight())
        };
        let reasons = runs()
            .filter_map(Profile::why_empty)
            .map(str::to_owned)
            .collect();
        let why_no_data = runs()
            .filter(|run| !run.is_incomplete())
            .filter(lacks_data)
            .find_map(Profile::why_empty)
            .map(str::to_owned);
        let [before, after] = sides;
        let functions = pair(before, after)?;
        Ok(Self {
            by_row: functions,
            lines: None,
            reasons,
            why_no_data,
            is_two_runs: false,
            is_own_code: false,
            commands: None,
            timing: None,
        })
    }
}

impl ComparisonFlags {
    pub fn apply(&self, view: View) -> View {
        match &self.function {
            Some(name) => view.by(self.by).function(name, Orientation::CallersFirst),
            None => view.by(self.by),
        }
    }

    /// Appends the flags that were given, other than one that only repeats its default.
    pub fn write_flags(&self, line: &mut CommandLine) {
        let Self {
            fail_above,
            gate,
            normalize,
            top,
            by,
            function,
            sort,
        } = self;
        line.add_each("fail-above", fail_above.as_ref().map(|limit| &limit.text));
        line.add_each("gate", gate.map(FlagValue::flag_text));
        line.switch("normalize", *normalize);
        line.add_each("top", top);
        if *by != Granularity::Function {
            line.add("by", by.flag_text());
        }
        line.add_each("function", function);
        let sort = sort.as_ref().and_then(clap::ValueEnum::to_possible_value);
        line.add_each("sort", sort.as_ref().map(|column| column.get_name()));
    }

    /// Refuses a budget that could never be exceeded.
    pub fn check(&self, has_repeated_runs: bool) -> Result<()> {
        if self.normalize
            && self.fail_above.is_some()
            && self.gate(has_repeated_runs) == BudgetScope::Total
        {
            return Err(Error::usage(
                "with --normalize the total never changes; add --gate functions",
            ));
        }
        Ok(())
    }

    fn gate(&self, has_repeated_runs: bool) -> BudgetScope {
        self.gate.unwrap_or(if has_repeated_runs {
            BudgetScope::Total
        } else {
            BudgetScope::Functions
        })
    }

    /// Makes `comparison` one of shares if `--normalize` was given.
    pub fn scaled(&self, comparison: Comparison) -> Comparison {
        if self.normalize {
            comparison.normalized()
        } else {
            comparison
        }
    }

    /// Whether the budget applies to each function. It then covers those of libraries too.
    pub fn judges_functions(&self) -> bool {
        self.gate == Some(BudgetScope::Functions)
    }

    /// Reads each of the query's inputs as one run. The first `runs_before` are the earlier side.
    /// The rows are those of `own_view` if there is one, and it explains most of all the runs.
    pub fn compare_runs(
        &self,
        query: &Query,
        own_view: Option<&View>,
        runs_before: usize,
        wants_lines: bool,
    ) -> Result<ComparedRuns> {
        let by_line = |view: &View| {
            (wants_lines && self.by == Granularity::Function)
                .then(|| view.clone().by(Granularity::Line))
        };
        let fullest = own_view.unwrap_or(&query.view);
        let retain = Retain::only(by_line(fullest).as_ref().unwrap_or(fullest));
        let views = |recording: Recording| {
            let profiles = |view: &View| -> Result<_> {
                Ok(RunProfiles {
                    by_row: recording.view(view)?,
                    by_line: by_line(view)
                        .map(|view| recording.view(&view))
                        .transpose()?,
                })
            };
            Ok((profiles(&query.view)?, own_view.map(profiles).transpose()?))
        };
        let runs = with_progress(&query.inputs.progress, || {
            load_each(&query.inputs, &retain, views)
        })?;
        let (mut whole, own): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        let own: Vec<_> = own.into_iter().flatten().collect();
        if !own_code::explains_most(own.iter().map(|run| &run.by_row)) {
            return self.pair_runs(whole, runs_before);
        }
        whole.iter_mut().for_each(|run| run.by_line = None);
        let whole = self.pair_runs(whole, runs_before)?;
        let own = self.pair_runs(own, runs_before)?;
        Ok(ComparedRuns {
            by_row: own.by_row.with_total_of(&whole.by_row),
            lines: own.lines,
            is_own_code: true,
            ..whole
        })
    }

    fn pair_runs(&self, runs: Vec<RunProfiles>, runs_before: usize) -> Result<ComparedRuns> {
        let (functions, lines): (Vec<_>, Vec<_>) = runs
            .into_iter()
            .map(|run| (run.by_row, run.by_line))
            .unzip();
        let divide = |mut before: Vec<Profile>| {
            let after = before.split_off(runs_before);
            [before, after]
        };
        let pair = |before, after| Ok(self.scaled(Comparison::of_runs(before, after)?));
        let mut compared = ComparedRuns::new(divide(functions), pair)?;
        if let Some([before, after]) = lines.into_iter().collect::<Option<_>>().map(divide) {
            compared.lines = Some(pair(before, after)?);
        }
        Ok(compared)
    }

    fn changes<'a>(&self, compared: &'a ComparedRuns) -> Vec<Change<'a>> {
        match self
            .function
            .as_ref()
            .filter(|_| self.by == Granularity::Line)
        {
            Some(name) => compared.by_row.changes_in(name),
            None => compared.by_row.changes(),
        }
    }

    /// How the changes fare against the budget, or `None` if there is no budget.
    fn verdict<'a>(
        &self,
        compared: &ComparedRuns,
        changes: &[Change<'a>],
    ) -> Result<Option<GateVerdict<'a>>> {
        let gate = self.gate(compared.by_row.run_counts().is_some());
        self.fail_above
            .as_ref()
            .map(|limit| compared.by_row.judge(changes, compared.timing, limit, gate))
            .transpose()
    }

    /// Whether the runs are enough to judge the budget or, without one, to show a change that is
    /// worth knowing of.
    pub fn has_enough_runs(&self, compared: &ComparedRuns) -> Result<bool> {
        let runs = self
            .verdict(compared, &self.changes(compared))?
            .map(|verdict| verdict.runs);
        Ok(runs.unwrap_or_else(|| {
            compared
                .by_row
                .runs_to_show(NOTABLE_PERCENT, compared.timing)
        }) == RunSufficiency::Enough)
    }

    /// Makes the report, and tells the console of its warnings and of what is over the budget.
    pub fn report<'a>(
        &self,
        compared: &'a ComparedRuns,
        console: &mut Console,
    ) -> Result<DiffReport<'a>> {
        let comparison = &compared.by_row;
        let has_repeated_runs = comparison.run_counts().is_some();
        let mut changes = self.changes(compared);
        let verdict = self.verdict(compared, &changes)?;
        let mut lines = compared
            .lines
            .as_ref()
            .map(|lines| lines.lines_behind(&changes))
            .unwrap_or_default();
        lines.truncate(MAX_LINES);
        match self.sort {
            Some(SortColumn::Total) => {
                changes.sort_by_key(|change| (change.total.is_noise, -change.total.change().abs()))
            }
            Some(SortColumn::Own) if self.function.is_some() && self.by == Granularity::Line => {
                changes.sort_by_key(|change| (change.own.is_noise, -change.own.change().abs()));
            }
            _ => {}
        }
        changes.truncate(
            match self.top.unwrap_or(if has_repeated_runs { 10 } else { 30 }) {
                0 => usize::MAX,
                rows => rows,
            },
        );
        let why_undecided = why_undecided(compared, verdict.as_ref()).map(Warning::from);
        let report = DiffReport {
            comparison,
            changes,
            lines,
            commands: compared.commands.as_ref(),
            timing: compared.timing,
            is_two_runs: compared.is_two_runs,
            is_own_code: compared.is_own_code,
            verdict,
            warnings: comparison
                .warnings()
                .iter()
                .cloned()
                .chain(why_undecided)
                .collect(),
        };
        console.warn(report.warnings.iter().cloned());
        let offence =
            |offender| report.offence(offender, |label| escape_controls(label).into_owned());
        match report.verdict.as_ref().map(|verdict| &verdict.outcome) {
            Some(GateOutcome::Over(offenders)) => {
                console.fail_budget(offenders.iter().map(offence).collect())
            }
            Some(GateOutcome::Unproved(offenders)) => {
                for line in offenders.iter().map(offence) {
                    console.mark_budget_undecided(format!(
                        "{line} is over the budget, but that is not proved"
                    ));
                }
            }
            Some(GateOutcome::Incomplete) => console.mark_gate_incomplete(),
            Some(GateOutcome::Within) | None => {}
        }
        Ok(report)
    }
}

/// Why the runs may not be enough for what is asked of them.
fn why_undecided(
    compared: &ComparedRuns,
    verdict: Option<&GateVerdict<'_>>,
) -> Option<ComparingNotice> {
    let comparison = &compared.by_row;
    let Some(run_counts) = comparison.run_counts() else {
        return match verdict?.outcome {
            GateOutcome::Unproved(_) if comparison.is_one_run_of_sampled_time() => {
                Some(ComparingNotice::NoGrownShare)
            }
            GateOutcome::Unproved(_) => Some(ComparingNotice::WithinSamplingNoise),
            _ => compared.is_two_runs.then_some(ComparingNotice::OneRunASide),
        };
    };
    if run_counts.contains(&1) {
        return Some(ComparingNotice::NoSpread);
    }
    match verdict {
        Some(
            GateVerdict {
                outcome: GateOutcome::Over(_),
                ..
            }
            | GateVerdict {
                runs: RunSufficiency::Enough,
                ..
            },
        ) => None,
        Some(verdict) => Some(ComparingNotice::BudgetUndecided {
            runs_needed: verdict.runs.needed(),
        }),
        None => {
            let runs = comparison.runs_to_show(NOTABLE_PERCENT, compared.timing);
            let notice = ComparingNotice::ChangeUndecided {
                percent: NOTABLE_PERCENT,
                runs_needed: runs.needed(),
            };
            (comparison.total().is_noise && runs != RunSufficiency::Enough).then_some(notice)
        }
    }
}
