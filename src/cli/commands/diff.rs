//! `trace diff`.

use std::path::PathBuf;

use super::flame::Looks;
use super::top::Column;
use crate::cli::console::{Console, with_progress};
use crate::cli::options::{Choice, Weighing, origin};
use crate::cli::output::{Medium, Output};
use crate::model::{Error, ReportNotice, Result, Slice, Threshold, Weight};
use crate::profile::{Collapse, Comparison, Granularity, Orientation, Profile, Shape, Sum};
use crate::query::Query;
use crate::render::diff::{self, Scale};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "table")]
    Text,
    Tree,
    Json,
    Csv,
    Folded,
    Svg,
    Html,
}

#[derive(clap::Args)]
pub struct Args {
    /// The earlier and the later recording, or one recording to take both slices from
    #[arg(value_name = "FILE", num_args = 1..=2, required = true)]
    files: Vec<PathBuf>,
    /// The earlier slice, such as 1s..2s, +1s..+2s or ..50%
    #[arg(long, value_name = "FROM..TO", value_parser = slice, allow_hyphen_values = true)]
    before: Option<Slice>,
    /// The later slice
    #[arg(long, value_name = "FROM..TO", value_parser = slice, allow_hyphen_values = true)]
    after: Option<Slice>,
    /// Compare shares of each side's total, not amounts
    #[arg(long)]
    normalize: bool,
    /// Exit with status 3 if the total or a function grew by more than this (10%, 5ms) and more than noise
    #[arg(long, value_name = "AMOUNT")]
    fail_above: Option<Threshold>,
    /// Show N rows; 0 shows all
    #[arg(short = 'n', long, value_name = "N", default_value = "30")]
    top: usize,
    /// What a row stands for
    #[arg(long, value_name = "WHAT", default_value = "function")]
    by: Granularity,
    /// The change to sort by
    #[arg(long, value_name = "COLUMN", default_value = "self")]
    sort: Column,
    /// Show a tree: the same as --format tree
    #[arg(long, conflicts_with = "format")]
    tree: bool,
    /// Start the tree from the outermost functions
    #[arg(short = 'r', long)]
    caller_oriented: bool,
    /// Leave out of the tree what weighs less than this on both sides together
    #[arg(long, value_name = "AMOUNT", default_value = "0.5%")]
    min_weight: Threshold,
    #[command(flatten)]
    looks: Looks,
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

fn slice(text: &str) -> Result<Slice> {
    let (since, until) = text.split_once("..").ok_or_else(|| Error::usage("write two times with .. between them"))?;
    let bound = |text: &str| Some(text).filter(|text| !text.is_empty()).map(str::parse).transpose();
    let slice = Slice { since: bound(since)?, until: bound(until)?, period: None };
    slice.check().map(|()| slice)
}

impl Args {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self.output.format(self.format.or(self.tree.then_some(Format::Tree)))?;
        let query = self.query()?;
        let [before, after] = self.sides(&query)?;
        let about = super::report::about(&console.arguments, self.looks.title.clone(), &query);
        let reasons: Vec<_> =
            [&before, &after].into_iter().filter_map(|side| side.why_empty().map(str::to_owned)).collect();
        // No leaks is an answer, but no data is not.
        let is_blank = |side: &&Profile| {
            side.why_empty().is_some()
                && (side.series.heap.is_empty() || !side.series.heap_facts.can_tell(side.weight()))
        };
        if let Some(blank) = [&before, &after].into_iter().find(is_blank).filter(|_| self.fail_above.is_some()) {
            return Err(Error::input(format!(
                "the budget cannot be checked: {}",
                blank.why_empty().unwrap_or_default()
            )));
        }
        let mut comparison = Comparison::new(before, after)?;
        if self.normalize {
            comparison = comparison.normalized();
        }
        console.warn(comparison.profile.warnings().iter().cloned());
        reasons.iter().for_each(|reason| console.explain(Some(reason)));
        if reasons.len() == 2 && format != Format::Json {
            return self.output.skip(console);
        }
        let profile = &comparison.profile;
        let total = comparison.total();
        let scale = Scale { unit: profile.unit(), share_of: self.normalize.then_some(total.after) };
        if let Some(limit) = &self.fail_above {
            let offenders = comparison.over_budget(limit)?;
            console.fail_budget(
                offenders.iter().map(|(name, delta)| format!("{name}: {}", scale.sentence(*delta))).collect(),
            );
        }
        let mut changes = comparison.changes();
        if self.sort == Column::Total {
            changes.sort_by_key(|change| (change.total.is_noise, -change.total.change().abs()));
        }
        changes.truncate(if self.top == 0 { usize::MAX } else { self.top });
        let medium =
            if matches!(format, Format::Text | Format::Tree | Format::Folded) { Medium::Prose } else { Medium::Data };
        self.output.write(console, medium, |screen| match format {
            Format::Text => diff::write_table(screen.out, &comparison, &changes, scale, screen.paint),
            Format::Json => diff::write_json_changes(screen.out, &comparison, &changes, scale),
            Format::Csv => diff::write_csv(screen.out, &changes, profile.unit()),
            Format::Folded => diff::write_folded(screen.out, &comparison, screen.is_terminal),
            Format::Svg => diff::write_svg(screen.out, &comparison, &self.looks.look("Differential Flame Graph")),
            Format::Html => crate::render::html::write_diff(screen.out, &about, &comparison),
            Format::Tree => {
                self.min_weight.check(profile.unit())?;
                let least = self.min_weight.of(profile.total(), profile.unit());
                let orientation = Orientation::callers_first_if(self.caller_oriented);
                let keep = &|sum: Sum, _, _| sum.weight as f64 >= least;
                let mut tree = profile.tree_of(
                    profile.counted(),
                    &Shape { orientation, collapse: Collapse::Equal, keep, ..Shape::default() },
                );
                tree.sort_by_key(|node| -comparison.delta_of(node.samples()).change().abs());
                diff::write_tree(screen.out, &comparison, &tree, scale, screen.paint)
            }
        })
    }

    fn query(&self) -> Result<Query> {
        if self.files.len() == 1 && (self.before.is_none() || self.after.is_none()) {
            return Err(Error::usage("give two recordings, or one with both --before and --after"));
        }
        let view = self.weighing.apply(self.choice.view()?)?.by(self.by);
        let origins = self.files.iter().map(|path| origin(path)?.rereadable()).collect::<Result<Vec<_>>>()?;
        self.output.spare(&origins)?;
        Ok(self.choice.query(view, origins))
    }

    fn sides(&self, query: &Query) -> Result<[Profile; 2]> {
        let side = |origin: usize, slice: Option<Slice>, weight: Option<Weight>| {
            let mut side = query.clone();
            side.inputs.origins = vec![query.inputs.origins[origin].clone()];
            side.view.events.weight = side.view.events.weight.or(weight);
            side.view.events.filter.slice = slice.unwrap_or(side.view.events.filter.slice);
            side.run()
        };
        let both = |weight: Option<Weight>| -> Result<_> {
            let (before, after) = rayon::join(
                || side(0, self.before, weight.clone()),
                || side(self.files.len() - 1, self.after, weight.clone()),
            );
            Ok([before?, after?])
        };
        with_progress(&query.inputs.progress, || match both(None)? {
            // Two kinds of CPU profile still have their samples in common. Bytes and samples have nothing.
            [a, b]
                if a.unit().measure != b.unit().measure
                    && !a.weight().is_heap()
                    && !b.weight().is_heap()
                    && query.view.events.weight.is_none() =>
            {
                let mut sides = both(Some(Weight::Samples))?;
                let before = a.unit().name().to_owned();
                let after = b.unit().name().to_owned();
                sides[0].warnings.push(ReportNotice::SamplesCompared { before, after }.into());
                Ok(sides)
            }
            sides => Ok(sides),
        })
    }
}
