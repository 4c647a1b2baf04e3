//! `trace memory`, which prints a tree of allocations, and `trace.py`'s `memory-analyzer`.

use std::cmp::Reverse;

use clap::ValueEnum;

use super::pruning::{PruningFlags, TreeNameFlags};
use crate::analysis::{Binning, WeightSum};
use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::{InputFiles, ReportFlags};
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, ReportNotice, Result, Warning};
use crate::model::{Threshold, Unit, Weight};
use crate::profile::query::Query;
use crate::profile::{
    Collapse, Facet, Granularity, Grouping, Orientation, Profile, RootFunction, Tree, TreeOptions,
};
use crate::recording::{Retain, load};
use crate::render::text::quantity_with_unit;
use crate::render::tree::TreeStyle;
use crate::render::{Syntax, leaks, memory, resident};
use crate::reports::annotate::lines::with_positions;
use crate::reports::heap::figures::{total_usage, usage_of};
use crate::reports::heap::growth;
use crate::reports::heap::leaks::LeakList;
use crate::reports::tree_outline::least_shown_weight;
use crate::ui::flags::{FilterFlags, FlagValue, one_of};

/// With more allocation sites than this, the smallest nodes are left out unless the user says
/// otherwise.
const MAX_UNPRUNED_SITES: usize = 1000;
/// The most time bins that `--timeline` draws.
const TIMELINE_COLUMNS: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum GroupOrder {
    /// Groups by rising size
    Size,
    /// By the number of blocks
    Count,
    /// By the share that is wasted
    Unused,
}

#[derive(clap::Args)]
pub struct MemoryArgs {
    /// Show what was lost, or without a scan for pointers all that was never freed: the same as
    /// --weight leaked
    #[arg(long, conflicts_with_all = ["weight", "waste"])]
    leaks: bool,
    /// Show the bytes given beyond those asked for, summed over all allocations: the same as
    /// --weight wasted
    #[arg(long, conflicts_with = "weight")]
    waste: bool,
    /// What the tree branches on, in order: allocator, alignment, alloc_len, req_len, size,
    /// lifetime, thread, process, file, backtrace
    #[arg(short, long, value_name = "WHAT", num_args = 1.., default_value = "backtrace")]
    group_by: Vec<String>,
    /// Sort groups by this, not by weight
    #[arg(short, long, value_name = "WHAT")]
    sort: Option<GroupOrder>,
    /// Start from the outermost functions, not from those that allocated
    #[arg(short = 'r', long)]
    caller_oriented: bool,
    /// Start from this function: show its callers, or with -r its callees
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Chart live and resident bytes over time, and the sites that keep growing
    #[arg(long)]
    timeline: bool,
    /// Exit with status 3 if the chosen weight is above AMOUNT, such as 1MiB, and with 4 if the
    /// recording is incomplete
    #[arg(long, value_name = "AMOUNT")]
    fail_above: Option<Threshold>,
    #[command(flatten)]
    pruning: PruningFlags,
    #[command(flatten)]
    names: TreeNameFlags,
    /// The format [default: text]
    #[arg(long, help_heading = "Output", value_parser = one_of::<Syntax>())]
    format: Option<Syntax>,
    #[command(flatten)]
    common: ReportFlags,
}

/// The facets among `words`. The flag takes any number of values, so the files that follow them go
/// back to `files`.
fn facets(words: &[String], files: &mut InputFiles) -> Result<Vec<Facet>> {
    let mut facets = Vec::new();
    let mut trailing = Vec::new();
    for word in words {
        let parsed: Option<Vec<_>> = word
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(Facet::from_flag_text)
            .collect();
        match parsed {
            Some(parsed) if trailing.is_empty() => facets.extend(parsed),
            _ if word == "-"
                || word.contains(['/', '.'])
                || std::path::Path::new(word).exists() =>
            {
                trailing.push(word.into())
            }
            _ => {
                return Err(Error::usage(format!(
                    "'{word}' is neither a file nor a group; the groups are allocator, \
                     alignment, alloc_len, req_len, size, lifetime, thread, process, file and backtrace"
                )));
            }
        }
    }
    files.files.append(&mut trailing);
    let mut seen = std::collections::HashSet::new();
    facets.retain(|facet| seen.insert(*facet));
    Ok(facets)
}

/// Sorts the branches on facets as `--sort` says. Frames stay sorted by weight.
fn sort_groups(tree: &mut Tree<'_>, sort: GroupOrder) {
    let profile = tree.profile();
    tree.sort_by_key(|node| match (node.facet(), sort) {
        (None, _) => (None, Reverse(node.weight())),
        (Some(value), GroupOrder::Size) => (Some(value.clone()), Reverse(0)),
        (Some(_), GroupOrder::Count) => (None, Reverse(node.hits())),
        (Some(_), GroupOrder::Unused) => (
            None,
            Reverse((usage_of(profile, node.samples()).wasted_percent() * 1e9) as u64),
        ),
    });
}

impl MemoryArgs {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let facets = facets(&self.group_by, &mut self.common.files)?;
        let orientation = Orientation::callers_first_if(self.caller_oriented);
        let syntax = self.common.output.syntax(self.format)?;
        let mut query = self.common.query()?;
        query.view.events.weight = query
            .view
            .events
            .weight
            .or(self.leaks.then_some(Weight::Leaked))
            .or(self.waste.then_some(Weight::Wasted));
        if let Some(weight) = query
            .view
            .events
            .weight
            .as_ref()
            .filter(|weight| !weight.is_heap())
        {
            let heap: Vec<_> = Weight::names(Weight::is_heap);
            return Err(Error::usage(format!(
                "'{weight}' is not a weight of the heap; choose from {}",
                heap.join(", ")
            )));
        }
        if self.timeline && (query.inputs.origins.len() > 1 || syntax == Syntax::Csv) {
            return Err(Error::usage(
                "--timeline follows one recording, and writes text or JSON",
            ));
        }
        let by_lifetime = facets.contains(&Facet::Lifetime);
        if by_lifetime && (self.timeline || query.view.events.weight == Some(Weight::Pinned)) {
            return Err(Error::usage(
                "--group-by lifetime does not go with --timeline or --weight pinned",
            ));
        }
        query.view.events.heap.by_lifetime = by_lifetime;
        query.view.events.heap.sizes = Facet::size_detail(&facets);
        query.view.events.heap.counts_heap_by_default = true;
        query.view.events.heap.binning =
            self.timeline.then_some(Binning::History(TIMELINE_COLUMNS));
        query.view.rules.root = self.function.take().map(|function| RootFunction {
            function,
            direction: orientation,
        });
        query.view.grouping = if facets.contains(&Facet::File) {
            Grouping::File
        } else {
            Grouping::None
        };
        let lists_leaks = query.view.events.weight == Some(Weight::Leaked)
            && !self.timeline
            && syntax != Syntax::Csv;
        let (mut profile, leaks) = with_progress(&query.inputs.progress, || match lists_leaks {
            true => with_leak_list(&query),
            false => Ok((query.run()?, None)),
        })?;
        // A small leak is still a bug, so the tree of leaks is not folded.
        let folds = self.pruning.folds(&profile, syntax) && *profile.weight() != Weight::Leaked;
        let floor = self.floor(&mut profile, &facets, folds)?;
        console.note_profile(&profile);
        let keep = &|sum: WeightSum, _, _| sum.reaches(floor);
        let max_levels = self.pruning.level_limit();
        let options = TreeOptions {
            orientation,
            collapse: Collapse::Equal,
            facets: &facets,
            max_levels,
            min_expanded_weight: if folds {
                least_shown_weight(profile.total())
            } else {
                0
            },
            keep,
            ..TreeOptions::default()
        };
        let mut tree = Tree::new(&profile, profile.nonzero_samples(), &options);
        self.sort
            .into_iter()
            .for_each(|sort| sort_groups(&mut tree, sort));
        let growth = self.timeline.then(|| growth::top_stacks(&profile, 5));
        if let Some(limit) = &self.fail_above {
            check_budget(console, &profile, limit)?;
        }
        self.common
            .output
            .write(console, OutputKind::of(syntax), |sink| {
                match (syntax, &growth) {
                    (Syntax::Json, _) => {
                        memory::write_json(sink.out, &tree, growth.as_deref(), leaks.as_ref())
                    }
                    (Syntax::Csv, _) => memory::write_csv(sink.out, &tree),
                    _ if profile.series.heap.is_empty() => {
                        resident::write_text(sink.out, &profile, sink.paint)
                    }
                    (_, growth) => {
                        if let Some(list) = &leaks {
                            leaks::write_text(sink.out, list, &profile, sink.paint)?;
                        }
                        memory::write_totals(sink.out, &profile, sink.paint)?;
                        match growth {
                            Some(growth) => {
                                memory::write_timeline(sink.out, &profile, growth, sink.paint)
                            }
                            None if profile.why_empty().is_some() => Ok(()),
                            None => {
                                let labels = self.names.labels(&profile, [&tree]);
                                let style = TreeStyle { labels, folds };
                                memory::write_tree(sink.out, &tree, &style, sink.paint)
                            }
                        }
                    }
                }
            })
    }

    /// The least weight and hits that a node must have to be shown. It also adds notes to the
    /// profile on what the tree will not show.
    fn floor(&self, profile: &mut Profile, facets: &[Facet], folds: bool) -> Result<WeightSum> {
        let facts = &profile.series.heap_facts;
        let counted = profile.nonzero_samples();
        let mut floor = self.pruning.floor(profile, profile.sum(&counted))?;
        let mut notes = Vec::new();
        if self.timeline
            && !counted.is_empty()
            && (profile.extent.is_none() || facts.timeline.is_empty() || !facts.has_frees)
        {
            return Err(Error::usage(
                "--timeline needs the time of each allocation and free, which `trace record \
                 --heap` records",
            ));
        }
        if facets.contains(&Facet::Lifetime) && !counted.is_empty() && !facts.has_lifetimes {
            return Err(Error::usage(
                "--group-by lifetime needs to know how long each block lived, which `trace record \
                 --heap` records",
            ));
        }
        let may_mislead = !counted.is_empty() && !facts.is_walked;
        if may_mislead && !facts.has_calls && facets.iter().any(|facet| facet.is_size()) {
            notes.push(ReportNotice::MeanSizes);
        } else if may_mislead && !facts.has_usable_sizes && facets.contains(&Facet::UsableSize) {
            notes.push(ReportNotice::GroupedBySizesAskedFor);
        }
        let merged = |&sample: &u32| {
            profile
                .series
                .heap
                .with(sample as usize, |row| row.merged_sites) as usize
        };
        if counted.len() + counted.iter().map(merged).sum::<usize>() > MAX_UNPRUNED_SITES
            && !folds
            && !self.timeline
            && self.pruning.min_hits.is_none()
            && self.pruning.min_weight.is_none()
            && facets.contains(&Facet::Backtrace)
        {
            floor.weight = profile.total().div_ceil(1000);
            notes.push(ReportNotice::SmallNodesPruned);
        }
        profile
            .warnings
            .extend(notes.into_iter().map(Warning::from));
        Ok(floor)
    }
}

/// The profile of `query`, and the list of its leaks.
fn with_leak_list(query: &Query) -> Result<(Profile, Option<LeakList>)> {
    // The list has places of its own, whatever the tree's frames show.
    let mut by_line = with_positions(&query.view).by(Granularity::Function);
    let format = &mut by_line.frame_format;
    (format.show_file, format.show_line, format.show_address) = (false, false, false);
    let recording = load(&query.inputs, Retain::exactly(&by_line))?;
    let (profile, leaks) = rayon::join(
        || recording.view(&query.view),
        || {
            recording
                .view(&by_line)
                .map(|profile| LeakList::of(&profile))
        },
    );
    Ok((profile?, Some(leaks?)))
}

/// Fails the budget if the total is above `limit`, with the functions that hold most of it. Leaves
/// it undecided if what was not seen could be.
fn check_budget(console: &mut Console, profile: &Profile, limit: &Threshold) -> Result<()> {
    if profile.is_incomplete() {
        console.mark_gate_incomplete();
    }
    let unit = profile.unit();
    let facts = &profile.series.heap_facts;
    let weight = profile.weight_label();
    limit.check(unit)?;
    let used = total_usage(profile);
    if profile.series.heap.is_empty() || !facts.supports(profile.weight()) {
        if profile.is_incomplete() {
            return Ok(());
        }
        return Err(Error::input(format!(
            "the input cannot tell what was {weight}, so the budget cannot be checked"
        )));
    }
    let whole = if *unit == Unit::BYTES {
        used.requested.max(used.live)
    } else {
        used.allocations
    };
    let allowed = limit.to_weight(whole, unit) as u64;
    if profile.total() <= allowed {
        return Ok(());
    }
    let amount = |weight| quantity_with_unit(weight, unit);
    if *profile.weight() == Weight::Leaked && facts.has_scan && used.lost <= allowed {
        console.mark_budget_undecided(format!(
            "{} is lost, where {} is allowed, but {} more was not freed by processes that were not \
             scanned at their end",
            amount(used.lost),
            amount(allowed),
            amount(used.leaked - used.lost)
        ));
        return Ok(());
    }
    let functions = profile
        .functions()
        .into_iter()
        .take(5)
        .filter(|function| function.self_weight() > 0);
    let headline = format!(
        "{weight}: {}, where {} is allowed",
        amount(profile.total()),
        amount(allowed)
    );
    let parts = functions.map(|one| format!("{} from {}", amount(one.self_weight()), one.label()));
    console.fail_budget([headline].into_iter().chain(parts).collect());
    Ok(())
}

#[derive(clap::Args)]
pub struct MemoryAnalyzerArgs {
    /// What the tree branches on, in order
    #[arg(
        short,
        long,
        value_name = "WHAT",
        num_args = 0..,
        default_values = ["allocator", "alignment", "allocated", "requested"]
    )]
    group_by: Vec<String>,
    /// What to sort groups by
    #[arg(short, long, value_name = "WHAT", default_value = "size")]
    sort: GroupOrder,
    /// Leave out groups with fewer than N allocations
    #[arg(long, value_name = "N", default_value = "0")]
    min_count: u64,
    /// Show only the groups
    #[arg(long)]
    no_backtrace: bool,
    /// Leave out frames with fewer allocations than N, or than N% of their group
    #[arg(long, value_name = "N|N%")]
    min_hits: Option<Threshold>,
    /// Show at most N frames of each stack; 0 shows all
    #[arg(long, value_name = "N", default_value = "0")]
    max_levels: usize,
    #[command(flatten)]
    files: InputFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl MemoryAnalyzerArgs {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let mut facets = facets(&self.group_by, &mut self.files)?;
        facets.retain(|facet| *facet != Facet::Backtrace);
        facets.extend((!self.no_backtrace).then_some(Facet::Backtrace));
        let view = self.filters.view()?.weight(Weight::Allocations);
        if self.no_backtrace && view.rules.changes_stacks() {
            return Err(Error::usage(
                "hiding and collapsing frames changes stacks, which --no-backtrace leaves out",
            ));
        }
        let mut query = self.filters.query(view, self.files.origins()?);
        guard::refuse_overwriting_inputs(self.output.path(), &query.inputs)?;
        query.view.events.heap.from_allocators = true;
        query.view.events.heap.sizes = Facet::size_detail(&facets);
        query.inputs.symbol_options.no_names |=
            self.no_backtrace && !query.view.rules.filters_stacks();
        let profile = console.profile(&query)?;
        let keep = &|sum: WeightSum, group: WeightSum, is_frame: bool| match &self.min_hits {
            _ if !is_frame => sum.hits >= self.min_count,
            least => least
                .as_ref()
                .is_none_or(|least| sum.hits as f64 >= least.to_weight(group.hits, &Unit::SAMPLES)),
        };
        let max_frames = Some(self.max_levels).filter(|&levels| levels > 0);
        let options = TreeOptions {
            collapse: Collapse::OnlyChild,
            facets: &facets,
            max_frames,
            keep,
            ..TreeOptions::default()
        };
        let mut tree = Tree::new(&profile, profile.nonzero_samples(), &options);
        sort_groups(&mut tree, self.sort);
        self.output.write(console, OutputKind::Paged, |sink| {
            memory::write_analyzer_tree(sink.out, &tree, sink.paint)
        })
    }
}
