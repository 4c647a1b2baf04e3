//! The overview's topics about the heap: what leaked, what was held, and what churned.

use rayon::prelude::*;

use super::code::{HotFunctions, capitalised};
use super::{OverviewBuilder, OverviewFinding};
use crate::analysis::{HeapFacts, notable_bytes};
use crate::diagnostics::Result;
use crate::model::Weight;
use crate::profile::build::heap_views::HeapViews;
use crate::profile::frames::provenance::ALLOCATOR_WRAPPERS;
use crate::profile::{Pattern, Profile, View};
use crate::recording::Recording;
use crate::reports::annotate::lines::with_positions;
use crate::reports::heap::figures::{self, HeapFigures};
use crate::reports::top;

/// The functions through which the containers of C++ and Rust move to a larger block.
const CONTAINER_GROWTH: &str = concat!(
    r"/::(_M_realloc_(insert|append)|_M_mutate|_M_rehash|__(push|emplace)_back_slow_path",
    r"|__grow_by|grow_one|grow_amortized|reserve_rehash)/"
);
/// Fewer short-lived blocks than this cost under a millisecond.
const MIN_SHORT_LIVED: u64 = 10_000;
/// Copying fewer bytes than this costs about as little.
const MIN_COPIED_BYTES: u64 = 4 << 20;
/// With fewer rows, preparing stacks on another thread costs more than it saves.
const MIN_ROWS_FOR_THREADS: usize = 1 << 12;
pub(super) const PINNED_TITLE: &str = "Free memory that stays resident, by the blocks that keep it";

/// The analysis for [`OverviewBuilder::heap`], if the recording has a log of the allocator's calls.
/// It is most of the work then, so it runs beside the summary.
pub(super) fn analyse_early<'r>(
    recording: &'r Recording,
    view: &View,
) -> Option<Result<HeapViews<'r>>> {
    let has_log = recording.sources.iter().any(|one| one.catalog.has_frees);
    (has_log && recording.offers(&Weight::Requested) && !view.events.filter.selects_spans())
        .then(|| HeapViews::new(recording, &view.clone().weight(Weight::Requested)))
}

/// Whether `view` counts what [`analyse_early`] has, by the defaults of the inputs.
pub(super) fn counts_requested_bytes(recording: &Recording, view: &View) -> bool {
    let request = view.request();
    (recording.sources.iter())
        .all(|one| request.weight_for(one.catalog.conventions) == Weight::Requested)
}

impl OverviewBuilder<'_, '_> {
    /// Adds the topics that the input has the data for, and the size of its processes.
    pub(super) fn heap(&mut self) -> Result<()> {
        if !self.recording.offers(&Weight::Requested) {
            return Ok(());
        }
        let view = self.view.clone().weight(Weight::Requested);
        let early = self.early_heaps.take();
        self.heaps = early.unwrap_or_else(|| HeapViews::new(self.recording, &view))?;
        let allocating = self.allocating_view(Weight::Requested)?;
        let (recording, heaps) = (self.recording, &self.heaps);
        let is_large = heaps.row_count() >= MIN_ROWS_FOR_THREADS;
        let prepare = |view: &View| is_large.then(|| heaps.prepare(recording, view));
        // The first views share their symbolized stacks, and the last needs others. A failure comes
        // again when the view is evaluated.
        let own_code = allocating.clone().mine(true);
        let (requested, _) = rayon::join(
            || {
                let requested = heaps.evaluate(recording, &view);
                prepare(&allocating);
                prepare(&own_code);
                requested
            },
            || prepare(&with_positions(&own_code)),
        );
        let requested = requested?;
        let facts = &requested.series.heap_facts;
        let has_rows = !requested.series.heap.is_empty();
        self.overview.resident = facts
            .resident
            .clone()
            .filter(|one| has_rows || one.is_of_heap());
        self.overview.is_heap_sampled = facts.sample_interval.is_some();
        let Some(totals) = figures::totals(&requested).filter(|_| has_rows) else {
            return Ok(());
        };
        self.keep_warnings(&requested);
        let has_reachable = totals.reachable_bytes.is_some_and(|bytes| bytes > 0);
        // A snapshot was asked for, so its holders come before all that a full screen would drop.
        let as_of_snapshot = self.title_of_interim_holders();
        if let Some(title) = as_of_snapshot.as_ref().filter(|_| has_reachable) {
            self.holders(title)?;
        }
        if facts.found_bytes > 0 {
            self.new_and_old()?;
        }
        let (churn, churn_count) = churn_of(&totals, facts);
        // Growth by doubling copies no more than the block's final size.
        let least_copied = MIN_COPIED_BYTES.max(totals.peak_bytes.unwrap_or(0) / 4);
        // A snapshot cannot tell a leak from a block that is in use.
        let tells_leaks = totals.leaked_bytes.is_some() && facts.has_calls;
        let [allocations, churn, peak, leaked, live, pinned, copied] = self.search_each([
            (Weight::Allocations, totals.allocations.is_some()),
            (churn, churn_count >= Some(MIN_SHORT_LIVED)),
            // Beside older blocks, the peak would only repeat them.
            (
                Weight::Peak,
                totals.peak_bytes.is_some() && facts.found_bytes == 0,
            ),
            (Weight::Leaked, tells_leaks),
            (Weight::Live, !tells_leaks && totals.live_bytes.is_some()),
            (Weight::Pinned, self.pins_much(&totals)),
            (Weight::Copied, totals.copied_bytes >= Some(least_copied)),
        ])?;
        if let Some(pinned) = pinned {
            self.heap_topic("pinned", PINNED_TITLE, pinned);
            self.suggest(
                &["memory", "--weight", "pinned"],
                "resident memory in full, and what pins it",
            );
        }
        if let Some(leaked) = leaked {
            let title = capitalised(Weight::Leaked.label(requested.tells_leaks()));
            if self.heap_topic("leaks", &title, leaked) {
                self.suggest(&["memory", "--leaks"], "all of it, as a tree");
            }
        } else if live.is_some_and(|live| self.heap_topic("live", "In use", live)) {
            self.suggest(&["memory", "--weight", "live"], "all of it, as a tree");
        }
        if has_reachable && as_of_snapshot.is_none() {
            self.holders("Reachable at the end, by what holds it")?;
        }
        if peak.is_some_and(|peak| self.heap_topic("peak", "Held at the peak", peak)) {
            self.suggest(
                &["memory", "--weight", "peak"],
                "all that was held at the peak",
            );
        }
        if let Some(churn) = churn {
            let title = match facts.has_lifetimes {
                true => "Freed within 1 ms",
                false => "Freed before the next allocation",
            };
            self.heap_topic("short_lived", title, churn);
        }
        if let Some(copied) = copied {
            self.heap_topic("copied", "Copied by realloc", copied);
        }
        if let Some(allocations) = allocations {
            self.heap_topic("allocations", "Allocations", allocations);
        }
        Ok(())
    }

    pub(super) fn pins_much(&self, totals: &HeapFigures) -> bool {
        let peak = self.overview.resident.as_ref().map(|one| one.peak.total());
        (totals.pinned_bytes.zip(peak)).is_some_and(|(pinned, peak)| pinned >= notable_bytes(peak))
    }

    /// Sets the live blocks that the log has apart from the older ones that a walk found.
    fn new_and_old(&mut self) -> Result<()> {
        let mut view = self.allocating_view(Weight::Live)?;
        let all = self.profile(&view)?;
        view.events.heap.born_in_slice = true;
        // The analysis at hand is of the whole heap, so this topic needs one of its own.
        let of_all = std::mem::replace(&mut self.heaps, HeapViews::new(self.recording, &view)?);
        let new = self.profile(&view)?;
        let findings = match new.total() {
            0 => Vec::new(),
            _ => self.hot_functions(&view, &new)?.findings,
        };
        self.heaps = of_all;
        self.add(
            "new",
            "Allocated while recording, and still live",
            &new,
            findings,
        );
        let title = "Live from before the recording, and so named by type or size";
        let old = self.add("older", title, &all, Vec::new());
        old.total = all.total().saturating_sub(new.total());
        self.suggest(
            &["memory", "--weight", "live", "--born-in-slice"],
            "the new blocks, as a tree",
        );
        Ok(())
    }

    /// The user's view under `weight`, in which the callers of wrappers such as `xmalloc` allocate.
    pub(super) fn allocating_view(&self, weight: Weight) -> Result<View> {
        Ok(self
            .view
            .clone()
            .weight(weight)
            .hide(Pattern::built_in(ALLOCATOR_WRAPPERS)?))
    }

    /// Searches the heap under each of the weights that is wanted, several at a time.
    fn search_each<const N: usize>(
        &self,
        weights: [(Weight, bool); N],
    ) -> Result<[Option<HeapSearch>; N]> {
        let (recording, heaps) = (self.recording, &self.heaps);
        let view = self.allocating_view(Weight::Requested)?;
        let search = |(weight, is_wanted): &(Weight, bool)| {
            is_wanted
                .then(|| HeapSearch::new(recording, heaps, &view.clone().weight(weight.clone())))
        };
        let found: Vec<_> = weights.par_iter().with_max_len(1).map(search).collect();
        let mut searches = [const { None }; N];
        for (search, found) in searches.iter_mut().zip(found) {
            *search = found.transpose()?;
        }
        Ok(searches)
    }

    /// Adds the top allocating functions that `search` found, and returns whether there are any.
    fn heap_topic(&mut self, kind: &'static str, title: &str, search: HeapSearch) -> bool {
        let HeapSearch { whole, hot } = search;
        self.keep_warnings(&whole);
        let mut findings = Vec::new();
        if let Some(hot) = hot {
            let hot = self.with_hot_lines(hot);
            let mut words = self
                .overview
                .next_commands
                .iter()
                .flat_map(|step| &step.words);
            if !words.any(|word| word == "--weight") {
                let name = whole.weight().to_string();
                self.suggest_lines(&hot, &["--weight", &name], "the lines that allocated it");
            }
            findings = hot.findings;
        }
        self.add(kind, title, &whole, findings);
        whole.total() > 0
    }
}

/// The weight for the blocks that were freed soon, and how many there are.
fn churn_of(totals: &HeapFigures, facts: &HeapFacts) -> (Weight, Option<u64>) {
    match facts.has_lifetimes {
        true => (Weight::ShortLived, totals.short_lived_allocations),
        false => (Weight::Temporary, totals.temporary_allocations),
    }
}

/// The profile of the heap under one weight, and its hottest functions unless it has no weight.
struct HeapSearch {
    whole: Profile,
    hot: Option<HotFunctions>,
}

impl HeapSearch {
    fn new(recording: &Recording, heaps: &HeapViews<'_>, view: &View) -> Result<Self> {
        let whole = heaps.evaluate(recording, view)?;
        if whole.total() == 0 {
            return Ok(Self { whole, hot: None });
        }
        let mut hot = HotFunctions::find(recording, heaps, view, &whole)?;
        if [Weight::ShortLived, Weight::Temporary].contains(whole.weight()) {
            let growing = view.clone().focus(Pattern::built_in(CONTAINER_GROWTH)?);
            advise_reserving(&mut hot.findings, &heaps.evaluate(recording, &growing)?);
        } else if *whole.weight() == Weight::Copied {
            for finding in &mut hot.findings {
                let text = "reserving the final size first would save this copying";
                finding.details.push(text.into());
            }
        }
        let hot = Some(hot);
        Ok(Self { whole, hot })
    }
}

/// Says of each finding if most of it is in `growing`, the profile of containers that grow.
fn advise_reserving(findings: &mut [OverviewFinding], growing: &Profile) {
    let functions = top::all_functions(growing);
    for finding in findings {
        let is_same = |function: &&top::FunctionWeight<'_>| {
            growing.label_with_module(function.row) == finding.label
        };
        let from_growth = functions
            .iter()
            .find(is_same)
            .map_or(0, |one| one.total_weight());
        if from_growth >= finding.weight.div_ceil(2) {
            let text = "most are outgrown by a container: reserving its size first would save them";
            finding.details.push(text.into());
        }
    }
}
