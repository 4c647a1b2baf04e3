//! A [`Profile`] is one [`View`] of a recording: weights on symbolized call stacks. Every report is
//! computed from one. [`build`] lists the steps that make it.
//!
//! # Entries and rows
//!
//! A recording's stacks are lists of locations, which are addresses with their functions and lines
//! (see [`crate::recording`]). A profile's stacks are lists of *entries*. An entry ([`EntryId`]) is
//! a frame with only the detail that the view keeps. Two addresses in `parse` are one entry in a
//! view by function, and two entries in a view by line if their lines differ. A location with
//! inlined calls gives one entry for each. An entry can also be plain text, such as `[unknown]`.
//!
//! A *row* is what a table shows on one line, and what a node of a tree stands for. Most entries
//! have a row to themselves, but one function can have several symbols, as the instances of a
//! generic function and the tiers of JIT-compiled code do. Folded stacks and exports must give each
//! name as the input had it, while `top` must add them up. So they are separate entries on one row.
//! A row has no id type of its own: it is known by the first entry that is on it.
//!
//! ```text
//! location   symbol            entry   row
//! 0x1010     parse             2       2
//! 0x1024     parse             2       2     another address, the same entry
//! 0x2008     sum<i32>          3       3
//! 0x3008     sum<f64>          4       3     another entry, the same row
//! ```
//!
//! (The `Row` of the analysis layer is something else: a sum of events on one recorded stack.
//! Comments here call it an *aggregate row*.)
//!
//! # Samples, series and tables
//!
//! A *sample* ([`SampleRow`]) is a weight and a count of events on one stack, thread and group. It
//! usually stands for many recorded events. A [`Series`] is all the samples of one weight, with
//! their unit. Samples hold only ids, and [`ProfileTables`] holds the stacks, entries, threads and
//! groups that those ids refer to. Reports pass subsets of a profile around as lists of `u32`
//! indexes into its samples.
//!
//! ```text
//! series   sample 0: stack 0, thread 0, 3 hits, weight 3,000,000 ns
//! tables   stack 0:  [entry 4, entry 2]      innermost first: sum<f64>, called by parse
//! ```

pub(crate) mod build;
pub(crate) mod frames;
mod groups;
mod heap_rows;
pub(crate) mod query;
mod rules;
mod run_info;
mod samples;
pub(crate) mod tables;
mod tree;
mod view;
#[cfg(feature = "explore")]
mod view_cache;

use std::borrow::Cow;
use std::sync::OnceLock;

pub(crate) use build::assemble::evaluate;
pub(crate) use build::filter::{StackFilter, StackVerdict};
pub(crate) use frames::entries::{EntryId, EntryTable};
#[cfg(feature = "explore")]
pub(crate) use frames::fingerprint::Fingerprint;
pub(crate) use frames::format::FrameFormat;
pub use frames::format::Granularity;
pub(crate) use frames::matching::FunctionMatcher;
pub use frames::pattern::Pattern;
pub(crate) use frames::pattern::parse_suppressions;
pub(crate) use frames::strip::StripPolicy;
pub(crate) use frames::wait_reasons::WaitReason;
pub use groups::{Grouping, Section};
use heap_rows::SampleHeapRows;
pub(crate) use rules::{FrameLimit, RootFunction, StackRules};
use run_info::RunInfo;
pub use samples::{Sample, StackFrame};
use tables::GroupId;
pub(crate) use tables::{ProfileGroup, ProfileStackId, ProfileTables, ProfileThreadId, ThreadInfo};
pub(crate) use tree::facet::{Facet, FacetValue};
#[cfg(feature = "explore")]
pub(crate) use tree::lazy::{LazyNodeId, LazyTree, PathHash};
pub(crate) use tree::{Collapse, TreeOptions};
pub use tree::{Orientation, ProfNode, Tree};
pub use view::View;
#[cfg(feature = "explore")]
pub(crate) use view_cache::{Prefetch, ViewCache};

use crate::analysis::HeapFacts;
pub(crate) use crate::analysis::WeightSum;
use crate::diagnostics::{Error, Gap, GapScope, Result, Warning};
use crate::model::{
    Addressing, StackSummaries, StrId, TimeRange, Unit, Weight, base_name, limits, prefetch,
};

/// One sample of a profile: one event, or the sum of several that the view does not tell apart.
/// [`Sample`] is its public face.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SampleRow {
    pub stack: ProfileStackId,
    pub group: GroupId,
    pub thread: ProfileThreadId,
    /// The CPU's number, or `NO_CPU` if that is unknown. It may be 0 unless the view goes by CPU.
    pub cpu: u32,
    /// The name of the event or span, in [`ProfileTables::strings`].
    pub name: StrId,
    /// Whether the weight is the length of a span that starts at `time`.
    pub is_span: bool,
    /// The number of events, spans or blocks that were added up.
    pub hits: u64,
    /// The sum of their weights, in the unit of the series.
    pub weight: u64,
    /// The time of the event in nanoseconds, if the view keeps times.
    pub time: u64,
}

/// A line of a source file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SourcePosition<'p> {
    pub file: &'p str,
    pub line: u32,
}

/// The samples of one weight. Their ids refer to a [`ProfileTables`], which is kept apart.
#[derive(Debug, Clone)]
pub(crate) struct Series {
    pub weight: Weight,
    pub unit: Unit,
    /// Whether the weights are estimates from samples, and so vary by chance.
    pub sampled: bool,
    /// The name of the event that was sampled, which says what kind of time its periods are.
    pub sampled_event: Option<String>,
    /// Whether the events that it counts are the allocator's calls, whatever the weight.
    pub counts_heap_calls: bool,
    pub samples: Vec<SampleRow>,
    /// For a heap weight, all the heap's counters for each sample, in the order of `samples`. Empty
    /// for any other weight.
    pub heap: SampleHeapRows,
    /// What is known of the heap as a whole.
    pub heap_facts: HeapFacts,
}

/// What a [`View`] of a recording shows: a weight for each call stack.
#[derive(Debug, Clone)]
pub struct Profile {
    pub(crate) tables: ProfileTables,
    pub(crate) series: Series,
    /// The range of time that the profile covers, if the input has times.
    pub(crate) extent: Option<TimeRange>,
    pub(crate) run: RunInfo,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) why_empty: Option<String>,
    /// The label of each row, indexed by entry. They are made when a report first asks for one.
    pub(crate) labels: OnceLock<Vec<Box<str>>>,
}

impl Profile {
    pub(crate) fn new(tables: ProfileTables, series: Series) -> Self {
        Self {
            tables,
            series,
            extent: None,
            run: RunInfo::default(),
            warnings: Vec::new(),
            why_empty: None,
            labels: OnceLock::new(),
        }
    }

    /// What was counted.
    pub fn weight(&self) -> &Weight {
        &self.series.weight
    }

    /// Whether all that it calls leaked is known to be lost. The program's own mappings never are.
    pub(crate) fn tells_leaks(&self) -> bool {
        self.run.is_wholly_scanned && !self.series.heap_facts.is_of_mappings
    }

    /// What people are shown as the name of its weight.
    pub(crate) fn weight_label(&self) -> &str {
        self.weight().label(self.tells_leaks())
    }

    /// The unit of every weight in the profile.
    pub fn unit(&self) -> &Unit {
        &self.series.unit
    }

    /// The sum of all weights.
    pub fn total(&self) -> u64 {
        self.series.samples.iter().map(|sample| sample.weight).sum()
    }

    /// The number of events, spans or blocks behind the total.
    pub fn hits(&self) -> u64 {
        self.series.samples.iter().map(|sample| sample.hits).sum()
    }

    /// What makes the profile incomplete or may mislead, and notes on the choices made. Show these
    /// to the user.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Whether a part of the program is missing from the recording, so that the true total may be
    /// higher than this one. The [warnings](Self::warnings) say which part.
    pub fn is_incomplete(&self) -> bool {
        self.lacks_more_than_kernel_time() || self.unsampled_kernel_time() > 0
    }

    /// The nanoseconds in the kernel that its recordings say they could not sample.
    pub(crate) fn unsampled_kernel_time(&self) -> u64 {
        let is_of_samples = self.series.sampled && !self.is_of_heap();
        let times = self.warnings.iter().map(|warning| match warning.gap() {
            Some(&Gap::KernelNotSampled { nanoseconds, .. }) if is_of_samples => nanoseconds,
            _ => 0,
        });
        times.fold(0, u64::saturating_add)
    }

    fn is_of_heap(&self) -> bool {
        self.weight().is_heap() || self.series.counts_heap_calls
    }

    /// Whether anything is missing whose size is unknown, so that no budget can allow for it.
    pub(crate) fn lacks_more_than_kernel_time(&self) -> bool {
        let is_heap = self.is_of_heap();
        self.warnings
            .iter()
            .filter_map(Warning::scope)
            .any(|scope| match scope {
                GapScope::Everything => true,
                GapScope::Samples => !is_heap,
                GapScope::KernelTime => false,
                GapScope::Heap => is_heap,
                GapScope::Blocks => is_heap && !self.series.heap_facts.is_of_mappings,
                GapScope::Scan => self.weight().needs_scan(),
            })
    }

    /// If nothing was counted, why not, and what the input does hold.
    pub fn why_empty(&self) -> Option<&str> {
        self.why_empty.as_deref()
    }

    /// The call tree, with one function in each node and the heaviest children first.
    pub fn tree(&self, orientation: Orientation) -> Tree<'_> {
        let options = TreeOptions {
            orientation,
            ..TreeOptions::default()
        };
        Tree::new(self, self.nonzero_samples(), &options)
    }

    /// Each call stack that has any weight, with its frames.
    ///
    /// ```
    /// let profile = trace::Query::file("samples/perf.data").run()?;
    /// let in_token = profile.samples().filter(|sample| {
    ///     sample.frames().next().is_some_and(|frame| frame.name() == "read_token")
    /// });
    /// assert_eq!(in_token.map(|sample| sample.hits()).sum::<u64>(), 475);
    /// # Ok::<(), trace::Error>(())
    /// ```
    pub fn samples(&self) -> impl Iterator<Item = Sample<'_>> {
        let sample = |index| Sample {
            profile: self,
            index,
        };
        self.nonzero_samples().into_iter().map(sample)
    }

    /// The profile's sections, one for each group that has any weight, heaviest first.
    pub fn sections(&self) -> Vec<Section<'_>> {
        let section = |group| Section {
            profile: self,
            group,
            samples: Vec::new(),
        };
        let mut sections: Vec<_> = self.tables.groups.iter().map(section).collect();
        for index in self.nonzero_samples() {
            sections[self.sample(index).group.index()]
                .samples
                .push(index);
        }
        sections.retain(|section| !section.samples.is_empty());
        sections.sort_by_cached_key(|section| std::cmp::Reverse(self.sum(&section.samples)));
        sections
    }

    /// The name, the label and the source position of a row.
    pub(crate) fn describe(&self, row: EntryId) -> StackFrame<'_> {
        StackFrame::of(self, row)
    }

    /// The name of a row, by which scripts know it. Different functions may share a name.
    pub(crate) fn name(&self, row: EntryId) -> &str {
        self.tables.entries.row_name(row)
    }

    /// The text that people read for a row. Different functions have different labels. It is empty
    /// for a row that is on no sample's stack.
    pub(crate) fn label(&self, row: EntryId) -> &str {
        let make =
            || frames::labels::labels(&self.tables.code, &self.tables.entries, &self.shown_rows());
        &self.labels.get_or_init(make)[row.index()]
    }

    /// The label of a row, with its module if it is a bare address in an OSv guest. Trees and
    /// folded stacks keep the bare address, as `trace.py` has it.
    pub(crate) fn label_with_module(&self, row: EntryId) -> Cow<'_, str> {
        let code = &self.tables.code;
        let label = self.label(row);
        let frame = self
            .tables
            .entries
            .frame(row)
            .filter(|_| label.starts_with("0x"));
        match frame.map(|frame| &code[code.details(frame.function).module]) {
            Some(module) if module.addressing == Addressing::Guest && !module.path.is_empty() => {
                format!("{label} {}", module.placeholder()).into()
            }
            _ => label.into(),
        }
    }

    /// [`label_with_module`](Self::label_with_module), and then the row's file and line if the
    /// label lacks them.
    pub(crate) fn label_with_line(&self, row: EntryId) -> String {
        let label = self.label_with_module(row);
        match self
            .position_of(row)
            .filter(|position| !label.contains(&format!(":{}", position.line)))
        {
            Some(position) => format!("{label} {}:{}", base_name(position.file), position.line),
            None => label.into_owned(),
        }
    }

    /// The name of a row's function, without a source position or a wait reason. `None` if the row
    /// is not code.
    pub(crate) fn function_of(&self, row: EntryId) -> Option<&str> {
        let entries = &self.tables.entries;
        entries
            .frame(row)
            .map(|_| &entries.texts[entries.info(row).bare_name])
    }

    /// The wait reason that a row stands for, in a view by cause.
    pub(crate) fn wait_reason_of(&self, row: EntryId) -> Option<WaitReason> {
        self.tables.entries.wait_reason(row)
    }

    /// The line of a row, if the view keeps lines and it is known.
    pub(crate) fn position_of(&self, row: EntryId) -> Option<SourcePosition<'_>> {
        let frame = self
            .tables
            .entries
            .frame(row)
            .filter(|frame| frame.line > 0)?;
        Some(SourcePosition {
            file: &self.tables.code.strings[frame.file],
            line: frame.line,
        })
    }

    /// For each entry, whether it is a row on some sample's stack.
    pub(crate) fn shown_rows(&self) -> Vec<bool> {
        let is_heap = !self.series.heap.is_empty();
        let mut is_shown = vec![false; self.tables.entries.len()];
        let mut visited = StackSummaries::new(&self.tables.stacks);
        for sample in self
            .series
            .samples
            .iter()
            .filter(|sample| is_heap || sample.is_nonzero())
        {
            visited.of(sample.stack, |(), frames| {
                frames
                    .iter()
                    .for_each(|&frame| is_shown[self.tables.row(frame).index()] = true);
            });
        }
        is_shown
    }

    /// The indexes of the samples that have any hits or weight.
    pub(crate) fn nonzero_samples(&self) -> Vec<u32> {
        (0..)
            .zip(&self.series.samples)
            .filter(|(_, sample)| sample.is_nonzero())
            .map(|(index, _)| index)
            .collect()
    }

    pub(crate) fn sample(&self, index: u32) -> &SampleRow {
        &self.series.samples[index as usize]
    }

    /// The rows of the stack of the sample at `index`, innermost first.
    pub(crate) fn rows_of(&self, index: u32) -> impl Iterator<Item = EntryId> + Clone {
        self.tables
            .stacks
            .frames(self.sample(index).stack)
            .map(|frame| self.tables.row(frame))
    }

    /// Collects [`rows_of`](Self::rows_of) into a list.
    pub(crate) fn stack_of(&self, index: u32) -> Vec<EntryId> {
        self.tables.stack(self.sample(index).stack)
    }

    /// The entries of the stack of the sample at `index`, innermost first. Unlike rows, they keep
    /// each symbol's name as the input had it.
    pub(crate) fn entries_of(&self, index: u32) -> Vec<EntryId> {
        self.tables.stacks.to_vec(self.sample(index).stack)
    }

    /// Keeps those of `samples` whose stacks have a row for which `is_wanted` is true.
    pub(crate) fn passing_through(
        &self,
        mut samples: Vec<u32>,
        is_wanted: impl Fn(EntryId) -> bool,
    ) -> Vec<u32> {
        let mut summaries = StackSummaries::new(&self.tables.stacks);
        let passes = |outer, frames: &[EntryId]| {
            outer
                || frames
                    .iter()
                    .any(|&frame| is_wanted(self.tables.row(frame)))
        };
        samples.retain(|&index| summaries.of(self.sample(index).stack, passes));
        samples
    }

    /// Starts loading into the CPU's cache the stacks that will soon be read. Call it before
    /// reading each sample, with the indexes that are still to be read, in order.
    #[inline]
    pub(crate) fn prefetch(&self, samples: &[u32]) {
        let sample = |ahead: usize| self.series.samples.get(*samples.get(ahead)? as usize);
        prefetch(sample(16));
        prefetch(sample(16).map(|sample| &sample.stack));
        self.tables
            .stacks
            .prefetch(|ahead| Some(sample(ahead)?.stack));
    }

    pub(crate) fn sum(&self, samples: &[u32]) -> WeightSum {
        samples.iter().map(|&index| self.sample(index).sum()).sum()
    }
}

impl SampleRow {
    /// Whether the sample has any hits or weight. A heap's series also keeps samples with neither,
    /// for the sake of their other counters.
    pub fn is_nonzero(&self) -> bool {
        self.hits > 0 || self.weight > 0
    }

    #[inline]
    pub fn sum(&self) -> WeightSum {
        WeightSum {
            weight: self.weight,
            hits: self.hits,
        }
    }
}

impl Series {
    pub fn new(weight: Weight, unit: Unit) -> Self {
        Self {
            weight,
            unit,
            sampled: false,
            sampled_event: None,
            counts_heap_calls: false,
            samples: Vec::new(),
            heap: SampleHeapRows::default(),
            heap_facts: HeapFacts::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.samples.iter().any(SampleRow::is_nonzero)
    }

    /// Fails if the total of the weights or of the hits overflows. After this check, reports can
    /// add up any of the samples without checking again.
    pub fn check_sums(&self) -> Result<()> {
        let add = |sum: WeightSum, one: &SampleRow| {
            Some(WeightSum {
                weight: sum.weight.checked_add(one.weight)?,
                hits: sum.hits.checked_add(one.hits)?,
            })
        };
        let total = self.samples.iter().try_fold(WeightSum::default(), add);
        // A heap's report shows its other weights beside the chosen one.
        let heap = self.heap.total_usage();
        total
            .filter(|_| !heap.has_overflowed())
            .map(drop)
            .ok_or_else(limits::weight_overflow)
    }
}

/// Converts a weight to a unit with more decimals. `factor` comes from [`Unit::factor_to`].
#[inline]
pub(crate) fn rescale_weight(weight: u64, factor: u64) -> Result<u64> {
    weight
        .checked_mul(factor)
        .ok_or_else(|| Error::input("the weights need more than 64 bits to add exactly"))
}

/// For a report that shows several profiles: keeps the note that a filter matched nothing only if
/// it matched nothing in any of them.
pub(crate) fn keep_shared_filter_notes(profiles: &mut [Profile]) {
    let shown = profiles
        .iter_mut()
        .filter(|profile| profile.why_empty.is_none());
    Warning::keep_shared_filter_notes(shown.map(|profile| &mut profile.warnings).collect());
}
