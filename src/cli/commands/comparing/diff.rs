//! `trace diff`, which compares two recordings, two sets of runs, or two slices of one recording.

use std::path::PathBuf;

use super::runs::{ComparedRuns, ComparisonFlags};
use crate::analysis::WeightSum;
use crate::cli::commands::reports::flame::SvgFlags;
use crate::cli::commands::reports::pruning::TreeNameFlags;
use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::origin;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, ReportNotice, Result};
use crate::model::{Threshold, TimeSlice, Weight};
use crate::profile::query::Query;
use crate::profile::{Collapse, Orientation, Profile, Tree, TreeOptions};
use crate::render::diff;
use crate::reports::diff::Comparison;
use crate::ui::flags::{CommandLine, FilterFlags, Invocation, Typed, WeightFlags};
use crate::ui::html::{self, PageContext};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum DiffFormat {
    #[default]
    #[value(alias = "table")]
    Text,
    Tree,
    #[value(alias = "md")]
    Markdown,
    Json,
    Csv,
    Folded,
    Svg,
    Html,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// The earlier and the later recording; one recording to take both slices from; or with
    /// --versus, the earlier runs
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The later runs; noise is then judged by the spread between runs
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["before", "after"])]
    versus: Vec<PathBuf>,
    /// The earlier slice, such as 1s..2s, +1s..+2s or ..50%
    #[arg(long, value_name = "FROM..TO", value_parser = typed_slice, allow_hyphen_values = true)]
    before: Option<Typed<TimeSlice>>,
    /// The later slice
    #[arg(long, value_name = "FROM..TO", value_parser = typed_slice, allow_hyphen_values = true)]
    after: Option<Typed<TimeSlice>>,
    #[command(flatten)]
    comparing: ComparisonFlags,
    /// Show a tree: the same as --format tree
    #[arg(long, conflicts_with = "format")]
    tree: bool,
    /// Start the tree from the outermost functions
    #[arg(short = 'r', long)]
    caller_oriented: bool,
    /// Leave out of the tree what weighs less than this on both sides together [default: 0.5%]
    #[arg(long, value_name = "AMOUNT")]
    min_weight: Option<Typed<Threshold>>,
    #[command(flatten)]
    names: TreeNameFlags,
    #[command(flatten)]
    svg: SvgFlags,
    /// The format [default: text]
    #[arg(long, help_heading = "Output")]
    format: Option<DiffFormat>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    weight_flags: WeightFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

fn typed_slice(text: &str) -> Result<Typed<TimeSlice>> {
    Typed::parse_with(text, parse_slice)
}

/// Parses `FROM..TO`, in which either end may be left out.
fn parse_slice(text: &str) -> Result<TimeSlice> {
    let (since, until) = text
        .split_once("..")
        .ok_or_else(|| Error::usage("write two times with .. between them"))?;
    let bound = |text: &str| {
        Some(text)
            .filter(|text| !text.is_empty())
            .map(str::parse)
            .transpose()
    };
    let slice = TimeSlice {
        since: bound(since)?,
        until: bound(until)?,
        period: None,
    };
    slice.check().map(|()| slice)
}

impl DiffArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let format = self.format()?;
        self.note_idle_flags(format, console);
        let query = self.query()?;
        let compared = self.compared(&query, format)?;
        if let Some(why) = compared
            .why_no_data
            .as_ref()
            .filter(|_| self.comparing.fail_above.is_some())
        {
            return Err(Error::input(format!("the budget cannot be checked: {why}")));
        }
        let report = self.comparing.report(&compared, console)?;
        compared
            .reasons
            .iter()
            .for_each(|reason| console.note_why_empty(Some(reason)));
        if compared.reasons.len() == query.inputs.origins.len().max(2) && format != DiffFormat::Json
        {
            return self.output.skip(console);
        }
        let comparison = report.comparison;
        let medium = if matches!(
            format,
            DiffFormat::Text | DiffFormat::Tree | DiffFormat::Folded
        ) {
            OutputKind::Paged
        } else {
            OutputKind::Data
        };
        self.output.write(console, medium, |sink| match format {
            DiffFormat::Text => diff::write_table(sink.out, &report, sink.paint),
            DiffFormat::Tree => {
                let tree = self.tree(comparison)?;
                let labels = self.names.labels(&comparison.profile, [&tree]);
                diff::write_tree(sink.out, &report, &tree, &labels, sink.paint)
            }
            DiffFormat::Markdown => diff::write_markdown(sink.out, &report),
            DiffFormat::Json => diff::write_json(sink.out, &report),
            DiffFormat::Csv => diff::write_csv(sink.out, &report),
            DiffFormat::Folded => diff::write_folded(sink.out, comparison, sink.is_terminal),
            DiffFormat::Svg => diff::write_svg(
                sink.out,
                comparison,
                &self.svg.look("Differential Flame Graph"),
            ),
            DiffFormat::Html => html::write_diff(sink.out, &self.page_context(&query), comparison),
        })
    }

    /// What the HTML page needs in order to show this command.
    fn page_context(&self, query: &Query) -> PageContext {
        let mut line = CommandLine::default();
        line.add_each("before", self.before.as_ref().map(|slice| &slice.text));
        line.add_each("after", self.after.as_ref().map(|slice| &slice.text));
        self.comparing.write_flags(&mut line);
        line.add_each(
            "min-weight",
            self.min_weight.as_ref().map(|least| &least.text),
        );
        self.svg.write_layout_flags(&mut line);
        PageContext {
            title: self.svg.title.clone(),
            invocation: Invocation::new(
                &query.inputs.origins,
                Some(&self.weight_flags),
                &self.filters,
            ),
            view: query.view.clone(),
            diff_flags: line,
            source_flags: CommandLine::default(),
            has_sources: false,
        }
    }

    fn format(&self) -> Result<DiffFormat> {
        match self.output.format(self.format)? {
            DiffFormat::Html if !self.versus.is_empty() => Err(Error::usage(
                "the page compares one run a side; with --versus, use text, markdown or svg",
            )),
            DiffFormat::Text if self.tree => Ok(DiffFormat::Tree),
            // The page has a tree of its own.
            format if !self.tree || matches!(format, DiffFormat::Tree | DiffFormat::Html) => {
                Ok(format)
            }
            _ => Err(Error::usage(
                "--tree writes text or a page, and the output's extension asks for neither",
            )),
        }
    }

    /// Notes the flags that have no effect on this format.
    fn note_idle_flags(&self, format: DiffFormat, console: &mut Console) {
        if format != DiffFormat::Svg {
            self.svg
                .note_idle_flags(format == DiffFormat::Html, console);
        }
        if self.min_weight.is_some() && format != DiffFormat::Tree {
            let reason = "it thins the text of --tree, as --top limits a table";
            console.note(ReportNotice::IdleFlag {
                flag: "--min-weight",
                reason,
            });
        }
        // Folded stacks, the SVG and the page start from the outermost functions anyway.
        if self.caller_oriented
            && matches!(
                format,
                DiffFormat::Text | DiffFormat::Markdown | DiffFormat::Json | DiffFormat::Csv
            )
        {
            console.note(ReportNotice::IdleFlag {
                flag: "-r",
                reason: "it turns the tree of --tree round",
            });
        }
    }

    fn query(&self) -> Result<Query> {
        match self.files.len() {
            _ if !self.versus.is_empty() => {}
            1 if self.before.is_none() || self.after.is_none() => {
                return Err(Error::usage(
                    "give two recordings, or one with both --before and --after",
                ));
            }
            3.. => {
                return Err(Error::usage(
                    "to compare several runs, put --versus before the later ones",
                ));
            }
            _ => {}
        }
        self.comparing.check(!self.versus.is_empty())?;
        let view = self
            .comparing
            .apply(self.weight_flags.apply(self.filters.view()?)?);
        if self.before.is_some() && self.after.is_some() && !view.events.filter.slice.is_whole() {
            return Err(Error::usage(
                "--before and --after are the slices; leave out --since, --until and --period",
            ));
        }
        let paths = self.files.iter().chain(&self.versus);
        let mut origins = paths
            .map(|path| origin(path)?.rereadable())
            .collect::<Result<Vec<_>>>()?;
        // Two slices of one recording must be of the same bytes, even if it is still being written.
        if let [only] = &mut origins[..] {
            *only = only.clone().pinned();
        }
        let query = self.filters.query(view, origins);
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        self.output
            .refuse_overwriting_files(self.weight_flags.side_files())?;
        Ok(query)
    }

    fn compared(&self, query: &Query, format: DiffFormat) -> Result<ComparedRuns> {
        if !self.versus.is_empty() {
            let wants_lines = matches!(
                format,
                DiffFormat::Text | DiffFormat::Markdown | DiffFormat::Json
            );
            return self
                .comparing
                .compare_runs(query, None, self.files.len(), wants_lines);
        }
        let pair = |mut before: Vec<Profile>, mut after: Vec<Profile>| {
            Ok(self
                .comparing
                .scaled(Comparison::new(before.remove(0), after.remove(0))?))
        };
        let compared = ComparedRuns::new(self.sides(query)?.map(|side| vec![side]), pair)?;
        Ok(ComparedRuns {
            is_two_runs: self.files.len() == 2,
            ..compared
        })
    }

    /// The tree of both sides together, with the largest changes first.
    fn tree<'a>(&self, comparison: &'a Comparison) -> Result<Tree<'a>> {
        let profile = &comparison.profile;
        let min_weight = self
            .min_weight
            .as_deref()
            .unwrap_or(&Threshold::Percent(0.5));
        min_weight.check(profile.unit())?;
        let least = min_weight.to_weight(profile.total(), profile.unit());
        let orientation = Orientation::callers_first_if(self.caller_oriented);
        let keep = &|sum: WeightSum, _, _| sum.weight as f64 >= least;
        let options = TreeOptions {
            orientation,
            collapse: Collapse::Equal,
            keep,
            ..TreeOptions::default()
        };
        let mut tree = Tree::new(profile, profile.nonzero_samples(), &options);
        tree.sort_by_key(|node| -comparison.delta_of(node.samples()).change().abs());
        Ok(tree)
    }

    /// The profiles before and after, when each side is a single run or slice.
    fn sides(&self, query: &Query) -> Result<[Profile; 2]> {
        let side = |origin: usize, slice: Option<TimeSlice>, weight: Option<Weight>| {
            let mut side = query.clone();
            side.inputs.origins = vec![query.inputs.origins[origin].clone()];
            side.view.events.weight = side.view.events.weight.or(weight);
            side.view.events.filter.slice = slice.unwrap_or(side.view.events.filter.slice);
            side.run()
        };
        let both = |weight: Option<Weight>| -> Result<_> {
            let (before, after) = rayon::join(
                || side(0, self.before.as_deref().copied(), weight.clone()),
                || {
                    side(
                        self.files.len() - 1,
                        self.after.as_deref().copied(),
                        weight.clone(),
                    )
                },
            );
            Ok([before?, after?])
        };
        with_progress(&query.inputs.progress, || match both(None)? {
            // Two CPU profiles in different units can still be compared by their sample counts. A
            // heap profile and a CPU profile have nothing in common.
            [a, b]
                if a.unit().measure != b.unit().measure
                    && !a.weight().is_heap()
                    && !b.weight().is_heap()
                    && query.view.events.weight.is_none() =>
            {
                let mut sides = both(Some(Weight::Samples))?;
                let before = a.unit().name().to_owned();
                let after = b.unit().name().to_owned();
                sides[0]
                    .warnings
                    .push(ReportNotice::SamplesCompared { before, after }.into());
                Ok(sides)
            }
            sides => Ok(sides),
        })
    }
}
