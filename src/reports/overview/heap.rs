//! The overview's topics about the heap: what leaked, what was held, and what churned.

use super::code::capitalised;
use super::{OverviewBuilder, OverviewFinding};
use crate::analysis::{HeapFacts, notable_bytes};
use crate::diagnostics::Result;
use crate::model::Weight;
use crate::profile::build::assemble::analyse_each;
use crate::profile::frames::provenance::ALLOCATOR_WRAPPERS;
use crate::profile::{Pattern, View};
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
pub(super) const PINNED_TITLE: &str = "Free memory that stays resident, by the blocks that keep it";

impl OverviewBuilder<'_, '_> {
    /// Adds the topics that the input has the data for, and the size of its processes.
    pub(super) fn heap(&mut self) -> Result<()> {
        if !self.recording.offers(&Weight::Requested) {
            return Ok(());
        }
        let view = self.view.clone().weight(Weight::Requested);
        self.heaps = analyse_each(self.recording, &view)?;
        let requested = self.profile(&view)?;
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
        if self.pins_much(&totals) {
            self.heap_topic("pinned", PINNED_TITLE, Weight::Pinned)?;
            self.suggest(
                &["memory", "--weight", "pinned"],
                "resident memory in full, and what pins it",
            );
        }
        // A snapshot cannot tell a leak from a block that is in use.
        if totals.leaked_bytes.is_some() && facts.has_calls {
            let title = capitalised(Weight::Leaked.label(requested.tells_leaks()));
            if self.heap_topic("leaks", &title, Weight::Leaked)? {
                self.suggest(&["memory", "--leaks"], "all of it, as a tree");
            }
        } else if totals.live_bytes.is_some() && self.heap_topic("live", "In use", Weight::Live)? {
            self.suggest(&["memory", "--weight", "live"], "all of it, as a tree");
        }
        if has_reachable && as_of_snapshot.is_none() {
            self.holders("Reachable at the end, by what holds it")?;
        }
        // Beside older blocks, the peak would only repeat them.
        if totals.peak_bytes.is_some()
            && facts.found_bytes == 0
            && self.heap_topic("peak", "Held at the peak", Weight::Peak)?
        {
            self.suggest(
                &["memory", "--weight", "peak"],
                "all that was held at the peak",
            );
        }
        self.churn(&totals, facts)?;
        if totals.allocations.is_some() {
            self.heap_topic("allocations", "Allocations", Weight::Allocations)?;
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
        let of_all = std::mem::replace(&mut self.heaps, analyse_each(self.recording, &view)?);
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

    /// Adds the topics on short-lived blocks and on copying, where those are enough to cost time.
    fn churn(&mut self, totals: &HeapFigures, facts: &HeapFacts) -> Result<()> {
        let (count, title, weight) = match facts.has_lifetimes {
            true => (
                totals.short_lived_allocations,
                "Freed within 1 ms",
                Weight::ShortLived,
            ),
            false => (
                totals.temporary_allocations,
                "Freed before the next allocation",
                Weight::Temporary,
            ),
        };
        if count >= Some(MIN_SHORT_LIVED) {
            self.heap_topic("short_lived", title, weight.clone())?;
            self.advise_reserving(weight)?;
        }
        // Growth by doubling copies no more than the block's final size.
        if totals.copied_bytes >= Some(MIN_COPIED_BYTES.max(totals.peak_bytes.unwrap_or(0) / 4)) {
            self.heap_topic("copied", "Copied by realloc", Weight::Copied)?;
            for finding in self.last_findings() {
                finding
                    .details
                    .push("reserving the final size first would save this copying".into());
            }
        }
        Ok(())
    }

    /// Says of each finding of the last topic how much of it comes from containers that grow.
    fn advise_reserving(&mut self, weight: Weight) -> Result<()> {
        let growing = self
            .allocating_view(weight)?
            .focus(Pattern::built_in(CONTAINER_GROWTH)?);
        let profile = self.profile(&growing)?;
        let functions = top::all_functions(&profile);
        for finding in self.last_findings() {
            let is_same = |function: &&top::FunctionWeight<'_>| {
                profile.label_with_module(function.row) == finding.label
            };
            let from_growth = functions
                .iter()
                .find(is_same)
                .map_or(0, |one| one.total_weight());
            if from_growth >= finding.weight.div_ceil(2) {
                let text =
                    "most are outgrown by a container: reserving its size first would save them";
                finding.details.push(text.into());
            }
        }
        Ok(())
    }

    fn last_findings(&mut self) -> impl Iterator<Item = &mut OverviewFinding> {
        let topic = self.overview.topics.last_mut();
        topic.into_iter().flat_map(|topic| &mut topic.findings)
    }

    /// The user's view under `weight`, in which the callers of wrappers such as `xmalloc` allocate.
    pub(super) fn allocating_view(&self, weight: Weight) -> Result<View> {
        Ok(self
            .view
            .clone()
            .weight(weight)
            .hide(Pattern::built_in(ALLOCATOR_WRAPPERS)?))
    }

    /// Adds the top allocating functions by `weight`, and returns whether there are any.
    fn heap_topic(&mut self, kind: &'static str, title: &str, weight: Weight) -> Result<bool> {
        let name = weight.to_string();
        let view = self.allocating_view(weight)?;
        let whole = self.profile(&view)?;
        self.keep_warnings(&whole);
        let mut findings = Vec::new();
        if whole.total() > 0 {
            let hot = self.hot_functions(&view, &whole)?;
            let mut words = self
                .overview
                .next_commands
                .iter()
                .flat_map(|step| &step.words);
            if !words.any(|word| word == "--weight") {
                self.suggest_lines(&hot, &["--weight", &name], "the lines that allocated it");
            }
            findings = hot.findings;
        }
        self.add(kind, title, &whole, findings);
        Ok(whole.total() > 0)
    }
}
