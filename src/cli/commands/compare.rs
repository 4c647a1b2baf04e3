//! `trace compare`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};

use super::diff::Judging;
use super::record;
use crate::cli::console::Console;
use crate::cli::guard;
use crate::cli::options::{Choice, Weighing};
use crate::cli::output::{Medium, Output};
use crate::cli::replacement::Replacement;
use crate::input::Origin;
use crate::model::{ComparingNotice, Error, Result, Threshold, Unit, Weight};
use crate::profile::View;
use crate::profile::diff::Timing;
use crate::render::command_line::quoted;
use crate::render::diff;

const SIDES: [&str; 2] = ["before", "after"];

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    /// The earlier command, as one line for the shell
    #[arg(value_name = "BEFORE")]
    before: String,
    /// The later command
    #[arg(value_name = "AFTER")]
    after: String,
    /// Record each command N times
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u16).range(2..))]
    runs: u16,
    /// First run each N times without counting that
    #[arg(long, value_name = "N", default_value = "1")]
    warmup: u16,
    /// Record every allocation instead of CPU time, and compare the bytes asked for, or another --weight of the heap
    #[arg(long)]
    heap: bool,
    /// Keep the recordings in this folder, as before-1.data, after-1.data and so on
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    #[command(flatten)]
    judging: Judging,
    /// The format [default: text]
    #[arg(long, help_heading = "Output")]
    format: Option<Format>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    weighing: Weighing,
    #[command(flatten)]
    choice: Choice,
}

/// The runs of one command.
#[derive(Default)]
struct Runs {
    recordings: Vec<PathBuf>,
    /// In nanoseconds.
    elapsed: Vec<u64>,
}

impl Args {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self.output.format(self.format)?;
        let mut view = self.judging.apply(self.weighing.apply(self.choice.view()?)?);
        if self.heap && self.weighing.weight.is_none() {
            view = view.weight(Weight::Requested);
        }
        self.check_early(&view)?;
        let scratch = tempfile::Builder::new().prefix("trace-compare-").tempdir();
        let scratch = scratch.map_err(|error| Error::unwritable(&std::env::temp_dir(), error))?;
        let [before, after] = self.record_in_turns(console, scratch.path())?;

        let timing = Timing::new([&before.elapsed, &after.elapsed], self.counts_all_time(&view));
        let origins = before.recordings.iter().chain(&after.recordings).cloned().map(Origin::Path).collect();
        let query = self.choice.query(view, origins);
        let mut study = self.judging.study_runs(&query, before.recordings.len(), format != Format::Csv)?;
        study.timing = Some(timing);
        study.commands = Some([self.before.clone(), self.after.clone()]);
        // A command may well use no CPU time, but a choice that leaves nothing of any run is a mistake.
        if !timing.is_judged && study.reasons.len() == query.inputs.origins.len() {
            if let Some(why) = study.blank.as_ref().filter(|_| self.judging.fail_above.is_some()) {
                return Err(Error::input(format!("the budget cannot be checked: {why}")));
            }
            console.explain(study.reasons.first().map(String::as_str));
        }
        let report = self.judging.report(&study, console)?;
        if self.keep.is_some() {
            let list =
                |runs: &Runs| runs.recordings.iter().map(|path| quoted(&path.to_string_lossy())).collect::<Vec<_>>();
            let command = format!("trace diff {} --versus {}", list(&before).join(" "), list(&after).join(" "));
            console.note(ComparingNotice::KeptRecordings { command });
        }
        let medium = if format == Format::Text { Medium::Prose } else { Medium::Data };
        self.output.write(console, medium, |screen| match format {
            Format::Text => diff::write_table(screen.out, &report, screen.paint),
            Format::Markdown => diff::write_markdown(screen.out, &report),
            Format::Json => diff::write_json_changes(screen.out, &report),
            Format::Csv => diff::write_csv(screen.out, &report),
        })
    }

    /// Whether the total is all of the CPU time, and so can be weighed against the elapsed time.
    fn counts_all_time(&self, view: &View) -> bool {
        let is_whole = view.events.filter == Default::default()
            && view.rules.focus.is_empty()
            && view.rules.ignore.is_empty()
            && view.rules.root.is_none();
        is_whole && self.weighing.weight.is_none() && !self.heap
    }

    /// Finds the mistakes that should not come to light only after all the runs.
    fn check_early(&self, view: &View) -> Result<()> {
        self.judging.check(true)?;
        self.check_weight()?;
        if let (Some(limit @ Threshold::Absolute(..)), None) = (&self.judging.fail_above, &self.weighing.weight) {
            limit.check(if self.heap { &Unit::BYTES } else { &Unit::NANOSECONDS })?;
        }
        let inputs = self.choice.query(view.clone(), Vec::new()).inputs;
        guard::spare_all(self.output.path(), &inputs)?;
        let named = self.before.split_whitespace().chain(self.after.split_whitespace()).map(Path::new);
        self.output.spare_files(named.chain(self.weighing.side_files()))?;
        if let Some(folder) = &self.keep {
            std::fs::create_dir_all(folder).map_err(|error| Error::unwritable(folder, error))?;
        }
        self.output.path().map(Replacement::new).transpose().map(drop)
    }

    fn check_weight(&self) -> Result<()> {
        let Some(weight) = &self.weighing.weight else { return Ok(()) };
        let is_of_memory = weight.is_heap() || *weight == Weight::from("touched");
        if is_of_memory == self.heap {
            return Ok(());
        }
        let cause = if self.heap { "--heap records only memory" } else { "these runs record CPU time; add --heap" };
        Err(Error::usage(format!("--weight {weight} cannot be compared, since {cause}")))
    }

    fn record_in_turns(&self, console: &mut Console, scratch: &Path) -> Result<[Runs; 2]> {
        let warmup = u32::from(self.warmup);
        let rounds = warmup + u32::from(self.runs);
        let bar = progress_bar(2 * u64::from(rounds));
        let mut sides = [Runs::default(), Runs::default()];
        for round in 0..rounds {
            let number = (round + 1).saturating_sub(warmup);
            // Each goes first as often as the other, so that a machine that is slowing down favours neither.
            for side in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
                let folder = self.keep.as_deref().filter(|_| number > 0).unwrap_or(scratch);
                let path = folder.join(format!("{}-{number}.data", SIDES[side]));
                let elapsed = self.record(console, [&self.before, &self.after][side], number, &path)?;
                if number > 0 {
                    sides[side].recordings.push(path);
                    sides[side].elapsed.push(elapsed);
                }
                bar.inc(1);
            }
        }
        Ok(sides)
    }

    /// Returns the nanoseconds that it took. A warm-up has the `number` 0.
    fn record(&self, console: &mut Console, line: &str, number: u32, path: &Path) -> Result<u64> {
        let finished = record::quietly(console, &words(line), path, self.heap)?;
        if finished.status != 0 {
            let run = if number == 0 { "the warm-up".to_owned() } else { format!("run {number}") };
            return Err(Error::input(format!(
                "the command {} failed in {run}, with status {}, so nothing was compared",
                quoted(line),
                finished.status
            )));
        }
        Ok(finished.elapsed.as_nanos() as u64)
    }
}

/// The program and arguments that run `line`. A shell that is not needed would only be in the profile.
fn words(line: &str) -> Vec<OsString> {
    let is_plain = |c: char| c.is_alphanumeric() || " _-./:,+@".contains(c) || (cfg!(windows) && c == '\\');
    let names_a_file = line.split(' ').next().is_some_and(|program| program.contains(std::path::is_separator));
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
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::new(runs).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    bar.tick();
    bar
}
