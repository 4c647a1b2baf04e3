//! `trace compare`, which records two commands in turns and compares the runs.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};

use super::runs::{ComparedRuns, ComparisonFlags};
use crate::cli::commands::record;
use crate::cli::console::Console;
use crate::cli::guard;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::cli::replacement::Replacement;
use crate::diagnostics::{ComparingNotice, Error, Result};
use crate::input::Origin;
use crate::model::{Threshold, Unit, Weight};
use crate::profile::View;
use crate::render::diff;
use crate::reports::diff::ElapsedTimes;
use crate::ui::flags::{FilterFlags, OwnCodeFlags, WeightFlags, quoted};

const SIDES: [&str; 2] = ["before", "after"];
/// Without `--runs`, each command is first recorded this often, and then the number is doubled up
/// to [`MAX_RUNS`]. Every test of the runs is a chance of a false alarm, so there are few tests.
const FIRST_RUNS: u32 = 5;
const MAX_RUNS: u32 = 80;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum CompareFormat {
    #[default]
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct CompareArgs {
    /// The earlier command, as one line for the shell
    #[arg(value_name = "BEFORE")]
    before: String,
    /// The later command
    #[arg(value_name = "AFTER")]
    after: String,
    /// Record each command N times [default: 5, and more until the answer is clear, up to 80]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..))]
    runs: Option<u16>,
    /// First run each N times without counting that
    #[arg(long, value_name = "N", default_value = "1")]
    warmup: u16,
    /// Record every allocation instead of CPU time, and compare the bytes asked for, or another
    /// --weight of the heap
    #[arg(long)]
    heap: bool,
    /// Keep the recordings in this folder, as before-1.data, after-1.data and so on
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    #[command(flatten)]
    comparing: ComparisonFlags,
    #[command(flatten)]
    own_code: OwnCodeFlags,
    /// The format [default: text]
    #[arg(long, help_heading = "Output")]
    format: Option<CompareFormat>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    weight_flags: WeightFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

/// The runs of one command.
#[derive(Default)]
struct CommandRuns {
    recordings: Vec<PathBuf>,
    /// The elapsed time of each run, in nanoseconds.
    elapsed: Vec<u64>,
}

impl CompareArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self.output.format(self.format)?;
        let mut view = self
            .comparing
            .apply(self.weight_flags.apply(self.filters.view()?)?);
        if self.heap && self.weight_flags.weight.is_none() {
            view = view.weight(Weight::Requested);
        }
        self.check_early(&view)?;
        let scratch = tempfile::Builder::new().prefix("trace-compare-").tempdir();
        let scratch = scratch.map_err(|error| Error::unwritable(&std::env::temp_dir(), error))?;
        let mut sides = [CommandRuns::default(), CommandRuns::default()];
        let mut runs = self.runs.map_or(FIRST_RUNS, u32::from);
        let compared = loop {
            self.record_in_turns(console, scratch.path(), &mut sides, runs)?;
            let compared = self.compared(&view, &sides, format)?;
            if self.runs.is_some()
                || runs == MAX_RUNS
                || self.comparing.has_enough_runs(&compared)?
            {
                break compared;
            }
            runs = MAX_RUNS.min(2 * runs);
        };
        // A command may well use no CPU time, but a filter that leaves nothing of any run is a
        // mistake.
        if !self.counts_all_time(&view) && compared.reasons.len() == 2 * runs as usize {
            if let Some(why) = compared
                .why_no_data
                .as_ref()
                .filter(|_| self.comparing.fail_above.is_some())
            {
                return Err(Error::input(format!("the budget cannot be checked: {why}")));
            }
            console.note_why_empty(compared.reasons.first().map(String::as_str));
        }
        let report = self.comparing.report(&compared, console)?;
        if let Some(folder) = &self.keep {
            note_kept_recordings(console, folder, &sides);
        }
        let medium = if format == CompareFormat::Text {
            OutputKind::Paged
        } else {
            OutputKind::Data
        };
        self.output.write(console, medium, |sink| match format {
            CompareFormat::Text => diff::write_table(sink.out, &report, sink.paint),
            CompareFormat::Markdown => diff::write_markdown(sink.out, &report),
            CompareFormat::Json => diff::write_json(sink.out, &report),
            CompareFormat::Csv => diff::write_csv(sink.out, &report),
        })
    }

    fn compared(
        &self,
        view: &View,
        [before, after]: &[CommandRuns; 2],
        format: CompareFormat,
    ) -> Result<ComparedRuns> {
        let origins = before
            .recordings
            .iter()
            .chain(&after.recordings)
            .cloned()
            .map(Origin::Path)
            .collect();
        let query = self.filters.query(view.clone(), origins);
        let own_view = self
            .own_code
            .default_view(view)
            .filter(|_| !self.comparing.judges_functions());
        Ok(ComparedRuns {
            timing: Some(ElapsedTimes::new(
                [&before.elapsed, &after.elapsed],
                self.counts_all_time(view),
            )),
            commands: Some([self.before.clone(), self.after.clone()]),
            ..self.comparing.compare_runs(
                &query,
                own_view.as_ref(),
                before.recordings.len(),
                format != CompareFormat::Csv,
            )?
        })
    }

    /// Whether the total is all of the CPU time, and so can be weighed against the elapsed time.
    fn counts_all_time(&self, view: &View) -> bool {
        let is_whole = view.events.filter == Default::default()
            && view.rules.focus.is_empty()
            && view.rules.ignore.is_empty()
            && view.rules.root.is_none();
        is_whole && self.weight_flags.weight.is_none() && !self.heap
    }

    /// Finds the mistakes that should not come to light only after all the runs.
    fn check_early(&self, view: &View) -> Result<()> {
        self.comparing.check(true)?;
        self.check_weight()?;
        if let (Some(limit @ Threshold::Absolute(..)), None) = (
            self.comparing.fail_above.as_deref(),
            &self.weight_flags.weight,
        ) {
            limit.check(if self.heap {
                &Unit::BYTES
            } else {
                &Unit::NANOSECONDS
            })?;
        }
        let inputs = self.filters.query(view.clone(), Vec::new()).inputs;
        guard::refuse_overwriting_inputs(self.output.path(), &inputs)?;
        let named = self
            .before
            .split_whitespace()
            .chain(self.after.split_whitespace())
            .map(Path::new);
        self.output
            .refuse_overwriting_files(named.chain(self.weight_flags.side_files()))?;
        if let Some(folder) = &self.keep {
            std::fs::create_dir_all(folder).map_err(|error| Error::unwritable(folder, error))?;
        }
        let Some(path) = self.output.path() else {
            return Ok(());
        };
        guard::refuse_overwriting_other_work(path, |_| false)?;
        Replacement::new(path).map(drop)
    }

    fn check_weight(&self) -> Result<()> {
        let Some(weight) = &self.weight_flags.weight else {
            return Ok(());
        };
        let is_of_memory = weight.is_memory();
        if is_of_memory == self.heap {
            return Ok(());
        }
        let cause = if self.heap {
            "--heap records only memory"
        } else {
            "these runs record CPU time; add --heap"
        };
        Err(Error::usage(format!(
            "--weight {weight} cannot be compared, since {cause}"
        )))
    }

    /// Records until each side has `runs` runs. The first of them come after the warm-up.
    fn record_in_turns(
        &self,
        console: &mut Console,
        scratch: &Path,
        sides: &mut [CommandRuns; 2],
        runs: u32,
    ) -> Result<()> {
        let warmup = u32::from(self.warmup);
        let taken = sides[0].recordings.len() as u32;
        let rounds = if taken == 0 { 0 } else { warmup + taken }..warmup + runs;
        let bar = progress_bar(2 * u64::from(rounds.end));
        bar.set_position(2 * u64::from(rounds.start));
        for round in rounds {
            let number = (round + 1).saturating_sub(warmup);
            // Each goes first as often as the other, so that a machine that is slowing down favours
            // neither.
            for side in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
                let folder = self
                    .keep
                    .as_deref()
                    .filter(|_| number > 0)
                    .unwrap_or(scratch);
                let path = recording_path(folder, side, number as usize);
                let elapsed =
                    self.record(console, [&self.before, &self.after][side], number, &path)?;
                if number > 0 {
                    sides[side].recordings.push(path);
                    sides[side].elapsed.push(elapsed);
                }
                bar.inc(1);
            }
        }
        Ok(())
    }

    /// Records one run of the command `line`, and returns the nanoseconds that it took. A warm-up
    /// has the `number` 0.
    fn record(&self, console: &mut Console, line: &str, number: u32, path: &Path) -> Result<u64> {
        let finished = record::record_quietly(console, &words(line), path, self.heap)?;
        if finished.status != 0 {
            let run = if number == 0 {
                "the warm-up".to_owned()
            } else {
                format!("run {number}")
            };
            return Err(Error::input(format!(
                "the command {} failed in {run}, with status {}, so nothing was compared",
                quoted(line),
                finished.status
            )));
        }
        Ok(finished.elapsed.as_nanos() as u64)
    }
}

fn recording_path(folder: &Path, side: usize, number: usize) -> PathBuf {
    folder.join(format!("{}-{number}.data", SIDES[side]))
}

fn note_kept_recordings(console: &mut Console, folder: &Path, sides: &[CommandRuns; 2]) {
    let list = |side: &CommandRuns| {
        side.recordings
            .iter()
            .map(|path| quoted(&path.to_string_lossy()))
            .collect::<Vec<_>>()
    };
    let command = format!(
        "trace diff {} --versus {}",
        list(&sides[0]).join(" "),
        list(&sides[1]).join(" ")
    );
    console.note(ComparingNotice::KeptRecordings { command });
    // The number of runs varies, and a pattern such as before-*.data would mix the old ones in.
    let first = recording_path(folder, 0, sides[0].recordings.len() + 1);
    if first.exists() {
        console.note(ComparingNotice::OlderRecordings { first });
    }
}

/// The program and arguments that run `line`. A shell that is not needed would only be in the
/// profile.
fn words(line: &str) -> Vec<OsString> {
    let is_plain =
        |c: char| c.is_alphanumeric() || " _-./:,+@".contains(c) || (cfg!(windows) && c == '\\');
    let names_a_file = line
        .split(' ')
        .next()
        .is_some_and(|program| program.contains(std::path::is_separator));
    let words = match names_a_file && line.chars().all(is_plain) {
        true => line.split_whitespace().collect(),
        false if cfg!(windows) => vec!["cmd", "/s", "/c", line],
        false => vec!["sh", "-c", line],
    };
    words.into_iter().map(OsString::from).collect()
}

fn progress_bar(runs: u64) -> ProgressBar {
    if !std::io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("recording [{bar:30}] {pos} of {len} runs");
    let style = style
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("=> ");
    let bar = ProgressBar::new(runs)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.tick();
    bar
}
