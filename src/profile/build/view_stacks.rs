//! The stacks of one view: symbolized, extended with wait reasons and wakers, filtered, and
//! rewritten.

use std::sync::Arc;

use super::filter::{StackFilter, StackVerdict};
use super::holder_stacks;
use super::source_weights::SourceWeights;
use super::symbolized::{RowStacks, StackOutcome, SymbolizedStacks};
use super::wait_stacks::{WaitStackBuilder, reduce_to_wait_reason};
use crate::analysis::StackRow;
use crate::diagnostics::{Result, Warning};
use crate::model::{Callers, Deduplication, StackPart, StackQueue, StackSummaries, Weight};
use crate::profile::frames::classifier::StackClassifier;
use crate::profile::frames::entries::{EntryId, EntryTable};
use crate::profile::frames::format::FrameFormat;
use crate::profile::frames::labels;
use crate::profile::frames::matching::FunctionMatcher;
use crate::profile::frames::strip::StripPolicy;
use crate::profile::tables::{ProfileStackId, StackTable};
use crate::profile::{Granularity, View};
use crate::recording::{Recording, RetentionMode};

/// How a stack is summarised after the user's filters have been applied.
enum StackReduction<'r> {
    /// It keeps its frames.
    None,
    /// It becomes the frame that waited with its wait reason, and any frame that woke it.
    WaitReason(StackClassifier<'r>),
    /// It becomes one text entry that names the callers of a system library.
    LibraryCallers { labels: Vec<Box<str>>, waits: bool },
}

/// The stacks that a view shows, and the way to them from an aggregate row. That takes two steps:
/// [`outcomes`](Self::outcomes) gives the row's symbolized stack, and [`shown`](Self::shown) gives
/// what the filters made of that.
pub struct ViewStacks {
    /// The stacks before the filters.
    pub symbolized: Arc<SymbolizedStacks>,
    /// The entries that `stacks` refers to.
    pub entries: Arc<EntryTable>,
    /// The stacks after the filters. This is the table in `symbolized` if no frame was changed.
    pub stacks: Arc<StackTable>,
    /// The symbolized stack of each aggregate row, indexed by source and then by row. It is needed
    /// only with wait reasons, wakers or holders, where rows on one recorded stack can differ.
    row_outcomes: Option<Vec<Vec<StackOutcome>>>,
    /// For each symbolized stack, its id in `stacks`, or `None` if it is left out. The whole is
    /// `None` if the view has no filter.
    filtered: Option<Vec<Option<ProfileStackId>>>,
    /// Whether the user's filters left out any stack.
    pub is_filtered: bool,
    /// A note on each of the user's patterns that matches no frame of any row.
    pub unmatched: Vec<Warning>,
}

impl ViewStacks {
    pub fn new(
        recording: &Recording,
        view: &View,
        sources: &[SourceWeights<'_>],
        policies: &[StripPolicy],
    ) -> Result<Self> {
        let merges_names = sources
            .iter()
            .all(|one| one.source.catalog.conventions.merges_names);
        let format = FrameFormat {
            merge_names: view.frame_format.merge_names || merges_names,
            ..view.frame_format
        };
        let wait_detail = view.request().options().detail.waits;
        let mut classifier = (wait_detail.is_wanted() || view.critical_path)
            .then(|| StackClassifier::new(recording));
        let is_by_holder = sources
            .iter()
            .any(|one| one.weighted.weight == Weight::Retained);
        let recorded = || symbolize_stacks(recording, format, sources, policies);
        let of_rows = |made: RowStacks| (Arc::new(made.symbolized), Some(made.outcomes));
        let (symbolized, row_outcomes) = match &mut classifier {
            _ if is_by_holder => of_rows(holder_stacks::chains(recording, format, sources)?),
            Some(classifier) => of_rows(
                WaitStackBuilder::new(&*recorded()?, classifier, wait_detail, view.critical_path)
                    .join(sources)?,
            ),
            None => (recorded()?, None),
        };
        let mut view_stacks = Self {
            entries: symbolized.entries.clone(),
            stacks: symbolized.stacks.clone(),
            symbolized,
            row_outcomes,
            filtered: None,
            is_filtered: false,
            unmatched: Vec::new(),
        };
        let through = sources.iter().find_map(|one| {
            one.weighted
                .required_function
                .filter(|_| !one.rows().is_empty())
        });
        let mut filter = StackFilter::new(&view.rules, through);
        let is_by_cause = view.frame_format.granularity == Granularity::Cause;
        if filter.is_noop() && !is_by_cause {
            return Ok(view_stacks);
        }
        filter.classify_new_entries(FunctionMatcher {
            code: &recording.code,
            entries: &view_stacks.entries,
        });
        if view.rules.has_patterns() {
            let is_present = view_stacks.present_entries(sources);
            let matcher = FunctionMatcher {
                code: &recording.code,
                entries: &view_stacks.entries,
            };
            view_stacks.unmatched = filter.unmatched(matcher, |id| is_present[id.index()]);
        }
        let kept = view_stacks.select_stacks(&filter, sources);
        let reduction = match classifier {
            Some(classifier) if is_by_cause => StackReduction::WaitReason(classifier),
            _ if view.rules.library_callers => StackReduction::LibraryCallers {
                labels: labels::labels(
                    &recording.code,
                    &view_stacks.entries,
                    &vec![true; view_stacks.entries.len()],
                ),
                waits: sources.iter().any(|one| one.weighted.weight.is_timed()),
            },
            _ if view.rules.only_hides_frames() && sources.iter().all(|it| it.heap.is_some()) => {
                view_stacks.hide_frames(&filter, &kept)?;
                return Ok(view_stacks);
            }
            _ if view.rules.changes_stacks() => StackReduction::None,
            _ => return Ok(view_stacks),
        };
        view_stacks.rewrite(&mut filter, reduction, &kept)?;
        Ok(view_stacks)
    }

    /// The symbolized stack of each aggregate row of one source, in the order of the rows.
    #[inline]
    pub fn outcomes<'s>(
        &'s self,
        weights: &'s SourceWeights<'_>,
    ) -> impl Iterator<Item = StackOutcome> {
        let row_outcomes = self
            .row_outcomes
            .as_ref()
            .map(|row_outcomes| &row_outcomes[weights.index]);
        weights
            .rows()
            .iter()
            .enumerate()
            .map(move |(index, row)| match row_outcomes {
                Some(row_outcomes) => row_outcomes[index],
                None => self.symbolized.outcomes(weights.policy(row))[row.stack.index()],
            })
    }

    /// The id in `stacks` of a symbolized stack, or `None` if the filters left it out.
    #[inline]
    pub fn shown(&self, symbolized: ProfileStackId) -> Option<ProfileStackId> {
        self.filtered
            .as_ref()
            .map_or(Some(symbolized), |filtered| filtered[symbolized.index()])
    }

    /// The aggregate rows of a source that pass the filters, each with its index and its id in
    /// `stacks`.
    pub fn kept_rows<'s>(
        &'s self,
        weights: &'s SourceWeights<'s>,
    ) -> impl Iterator<Item = (usize, &'s StackRow, ProfileStackId)> {
        let rows = weights
            .rows()
            .iter()
            .zip(self.outcomes(weights))
            .enumerate();
        rows.filter_map(|(index, (row, outcome))| Some((index, row, self.shown(outcome.stack?)?)))
    }

    /// For each entry, whether it is on the stack of some row, before any filter is applied.
    fn present_entries(&self, sources: &[SourceWeights<'_>]) -> Vec<bool> {
        let mut is_present = vec![false; self.symbolized.entries.len()];
        let mut visited = StackSummaries::new(&self.symbolized.stacks);
        for weights in sources {
            for stack in self.outcomes(weights).filter_map(|outcome| outcome.stack) {
                visited.of(stack, |(), frames| {
                    frames
                        .iter()
                        .for_each(|frame| is_present[frame.index()] = true);
                });
            }
        }
        is_present
    }

    /// Fills `filtered`, and returns the symbolized stacks that have rows and pass the filter, in
    /// order.
    fn select_stacks(
        &mut self,
        filter: &StackFilter<'_>,
        sources: &[SourceWeights<'_>],
    ) -> Vec<ProfileStackId> {
        let mut filtered = vec![None; self.symbolized.stacks.len()];
        for weights in sources {
            for stack in self.outcomes(weights).filter_map(|outcome| outcome.stack) {
                filtered[stack.index()] = Some(stack);
            }
        }
        let mut verdict_of = filter.verdicts_for_table(&self.symbolized.stacks);
        for slot in &mut filtered {
            let Some(stack) = *slot else { continue };
            let verdict = verdict_of(stack);
            self.is_filtered |= verdict == StackVerdict::FilteredOut;
            *slot = slot.filter(|_| verdict == StackVerdict::Kept);
        }
        self.filtered
            .insert(filtered)
            .iter()
            .flatten()
            .copied()
            .collect()
    }

    /// Replaces `stacks` with the `kept` stacks less their hidden frames. Shared callers are
    /// filtered once and stay shared. Stacks that become equal stay apart, so this is for a heap,
    /// whose samples are never merged.
    fn hide_frames(&mut self, filter: &StackFilter<'_>, kept: &[ProfileStackId]) -> Result<()> {
        let before = &*self.symbolized.stacks;
        let filtered = self.filtered.get_or_insert_default();
        let mut stacks = StackTable::default();
        let mut outer = StackSummaries::new(before);
        let mut frames = Vec::new();
        for &stack in kept {
            outer.prefetch_after(stack);
            let own = before.own_part(stack);
            let callers = outer.of_callers(own.callers, |callers: Callers, all| {
                filter.copy_shown(all, &mut frames);
                let frames = &frames;
                stacks.insert_callers(StackPart { frames, callers }, Deduplication::New)
            })?;
            filter.copy_shown(own.frames, &mut frames);
            if frames.is_empty()
                && callers.depth() == 0
                && own.frames.len() + own.callers.depth() > 0
            {
                frames.push(EntryTable::HIDDEN);
            }
            let frames = &frames;
            let shown = stacks.insert(StackPart { frames, callers }, Deduplication::New)?;
            filtered[stack.index()] = Some(shown);
        }
        stacks.seal();
        self.stacks = Arc::new(stacks);
        Ok(())
    }

    /// Replaces `stacks` with the `kept` stacks as the filter and `reduction` rewrite them.
    fn rewrite(
        &mut self,
        filter: &mut StackFilter<'_>,
        mut reduction: StackReduction<'_>,
        kept: &[ProfileStackId],
    ) -> Result<()> {
        let mut stacks = StackTable::default();
        let mut queue = StackQueue::default();
        let mut rewritten_ids = Vec::with_capacity(kept.len());
        let mut frames = Vec::new();
        for &stack in kept {
            self.symbolized.stacks.copy_into(stack, &mut frames);
            let had_frames = !frames.is_empty();
            filter.rewrite(&mut frames);
            match &mut reduction {
                StackReduction::WaitReason(classifier) => {
                    frames =
                        reduce_to_wait_reason(&frames, Arc::make_mut(&mut self.entries), classifier)
                }
                StackReduction::LibraryCallers { labels, waits } => {
                    let text = filter
                        .library_callers(&frames, *waits)
                        .map(|callers| callers_text(&callers, labels));
                    frames = Vec::from_iter(
                        text.map(|text| Arc::make_mut(&mut self.entries).text(&text)),
                    );
                }
                StackReduction::None if frames.is_empty() && had_frames => {
                    frames.push(EntryTable::HIDDEN)
                }
                StackReduction::None => {}
            }
            queue.push_whole(&frames);
            if queue.is_full() {
                rewritten_ids.extend(stacks.insert_all(&mut queue)?);
            }
        }
        rewritten_ids.extend(stacks.insert_all(&mut queue)?);
        let filtered = self.filtered.get_or_insert_default();
        for (stack, rewritten) in kept.iter().zip(rewritten_ids) {
            filtered[stack.index()] = Some(rewritten);
        }
        stacks.seal();
        self.stacks = Arc::new(stacks);
        Ok(())
    }
}

fn callers_text(callers: &[EntryId], labels: &[Box<str>]) -> String {
    let labels: Vec<_> = callers.iter().map(|id| &*labels[id.index()]).collect();
    if labels.is_empty() {
        "[no caller outside them]".to_owned()
    } else {
        labels.join(" <- ")
    }
}

/// Symbolizes the stacks that a view needs. A recording that kept every event is likely to get more
/// views, so all its stacks are converted and cached. For any other, only those that aggregate rows
/// and their wakers refer to are converted.
fn symbolize_stacks(
    recording: &Recording,
    format: FrameFormat,
    sources: &[SourceWeights<'_>],
    policies: &[StripPolicy],
) -> Result<Arc<SymbolizedStacks>> {
    if let RetentionMode::Events = recording.retain.wanted {
        return recording.cache.get_or_make(
            |known: &SymbolizedStacks| known.entries.format == format && known.policies == policies,
            || SymbolizedStacks::new(recording, format, policies, |_, _| true),
        );
    }
    let mut is_wanted = vec![vec![false; recording.stacks.len()]; policies.len()];
    for weights in sources {
        for row in weights.rows() {
            is_wanted[weights.policy(row)][row.stack.index()] = true;
        }
        for (row, linked) in weights.rows().iter().zip(&weights.weighted.waits) {
            linked
                .key
                .wakers()
                .for_each(|waker| is_wanted[weights.policy(row)][waker.stack.index()] = true);
        }
    }
    SymbolizedStacks::new(recording, format, policies, |policy, stack| {
        is_wanted[policy][stack.index()]
    })
    .map(Arc::new)
}
