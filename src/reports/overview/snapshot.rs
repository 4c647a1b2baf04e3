//! The overview of a heap snapshot or a core file, whose blocks have holders but no stacks.

use super::code::{MAX_FUNCTIONS, capitalised};
use super::{BlindSpot, OverviewBuilder, OverviewFinding, Remedy};
use crate::diagnostics::{Result, counted};
use crate::model::{SnapshotSource, Weight};
use crate::profile::Profile;
use crate::profile::build::heap_views::HeapViews;
use crate::reports::heap::figures;
use crate::reports::top::FunctionWeight;

impl OverviewBuilder<'_, '_> {
    /// What the inputs were taken from, if all are snapshots. A core stands for a mixture.
    pub(super) fn snapshot_source(&self) -> Option<SnapshotSource> {
        let sources = self.recording.sources.iter();
        let all: Option<Vec<_>> = sources
            .map(|one| one.catalog.conventions.snapshot)
            .collect();
        all?.into_iter()
            .max_by_key(|&one| one == SnapshotSource::Core)
    }

    /// Adds what holds the heap, what is lost, and what the blocks are.
    pub(super) fn snapshot(&mut self, source: SnapshotSource) -> Result<()> {
        let view = self.view.clone().weight(Weight::Live);
        self.heaps = HeapViews::new(self.recording, &view)?;
        let live = self.profile(&view)?;
        self.overview.resident = live.series.heap_facts.resident.clone();
        let has_blocks = live.total() > 0;
        self.note_limits_of_snapshot(source, has_blocks);
        let Some(totals) = figures::totals(&live).filter(|_| has_blocks) else {
            self.suggest(&["memory"], "resident memory in full");
            return Ok(());
        };
        self.keep_warnings(&live);
        self.holders("Reachable, by what holds it")?;
        let leaked = self.profile(&self.view.clone().weight(Weight::Leaked))?;
        // That nothing is lost in a small part of the memory is no finding.
        if leaked.total() > 0 || !leaked.is_incomplete() {
            let title = capitalised(leaked.weight_label());
            self.kinds_of_block("leaks", &title, &leaked);
        }
        if leaked.total() > 0 {
            self.suggest(&["memory", "--leaks"], "the blocks that nothing points to");
        }
        self.kinds_of_block("live", "Live blocks, by type or size", &live);
        self.suggest(
            &["memory"],
            "every type and size, and resident memory in full",
        );
        if self.pins_much(&totals) {
            let pinned = self.profile(&self.view.clone().weight(Weight::Pinned))?;
            self.kinds_of_block("pinned", super::heap::PINNED_TITLE, &pinned);
            self.suggest(&["memory", "--weight", "pinned"], "what pins free memory");
        }
        if cfg!(feature = "explore") {
            self.suggest(&["explore"], "look around");
        }
        Ok(())
    }

    /// Adds a topic on the heaviest types and sizes in `profile`.
    pub(super) fn kinds_of_block(&mut self, kind: &'static str, title: &str, profile: &Profile) {
        let functions = profile.functions().into_iter();
        let finding = |one: FunctionWeight<'_>| OverviewFinding {
            label: format!("{} ({})", one.label(), counted(one.self_hits(), "block")),
            weight: one.self_weight(),
            ..OverviewFinding::default()
        };
        let heaviest = functions
            .filter(|one| one.self_weight() > 0)
            .take(MAX_FUNCTIONS);
        self.add(kind, title, profile, heaviest.map(finding).collect());
    }

    fn note_limits_of_snapshot(&mut self, source: SnapshotSource, has_blocks: bool) {
        let subject = self.overview.subject.as_ref();
        let pid = subject.and_then(|subject| subject.pids.first());
        let pid = pid.map_or("PID".to_owned(), u32::to_string);
        let mut add = |kind, text: &str, command: String| {
            self.overview.not_seen.push(BlindSpot {
                kind,
                size: None,
                text: text.to_owned(),
                remedy: Some(Remedy::plain(command)),
                warning: None,
            });
        };
        if has_blocks {
            let text = "who allocated the blocks: a snapshot has no allocation stacks, so blocks \
                        are named by C++ type or by size";
            add(
                "allocation_stacks",
                text,
                format!("trace record --heap --pid {pid}"),
            );
        }
        if source == SnapshotSource::Core {
            let text =
                "which pages were resident, and the memory of mapped files: a core does not say";
            add("residency", text, format!("trace snapshot --pid {pid}"));
        }
    }
}
