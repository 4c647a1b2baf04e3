//! The stacks of one view: named, filtered and rewritten, each distinct one once.

use std::sync::Arc;

use super::filter::{StackFilter, StackVerdict};
use super::joins::{Joined, Joiner, blame};
use super::naming::{StackOutcome, SymbolizedStacks};
use super::source_weights::SourceWeights;
use crate::diagnostics::{Result, Warning};
use crate::model::{StackQueue, StackSummaries};
use crate::profile::View;
use crate::profile::frames::classifier::StackClassifier;
use crate::profile::frames::entries::{Entries, EntryId};
use crate::profile::frames::format::FrameFormat;
use crate::profile::frames::labels;
use crate::profile::frames::matching::Matcher;
use crate::profile::frames::strip::StripPolicy;
use crate::profile::tables::{NamedStackId, StackTable};
use crate::recording::{Recording, Wanted};

/// What a stack is boiled down to, once the user's filters are done with it.
enum Reduction<'r> {
    None,
    Cause(StackClassifier<'r>),
    LibraryCallers { labels: Vec<Box<str>>, waits: bool },
}

pub struct ViewStacks {
    pub named: Arc<SymbolizedStacks>,
    pub entries: Arc<Entries>,
    pub stacks: Arc<StackTable>,
    /// By source and by row, where a row's stack depends on more than what was recorded on it.
    joined: Option<Vec<Vec<StackOutcome>>>,
    /// By named stack, which of `stacks` it has become. `None` where no filter is at work.
    filtered: Option<Vec<Option<NamedStackId>>>,
    /// Whether the user's filters turned any stack away.
    pub is_filtered: bool,
    /// A note on each of the user's patterns that matches no frame of any row.
    pub unmatched: Vec<Warning>,
}

impl ViewStacks {
    pub fn new(
        recording: &Recording,
        view: &View,
        all: &[SourceWeights<'_>],
        treatments: &[StripPolicy],
    ) -> Result<Self> {
        let merges_names = all
            .iter()
            .all(|one| one.source.catalog.conventions.merges_names);
        let spelling = FrameFormat {
            merge_names: view.frame_format.merge_names || merges_names,
            ..view.frame_format
        };
        let mut named = name(recording, spelling, all, treatments)?;
        let linking = view.request().options().detail.linking;
        let mut insight =
            (linking.is_wanted() || view.critical_path).then(|| StackClassifier::new(recording));
        let mut joined = None;
        if let Some(insight) = &mut insight {
            let Joined { named: made, fates } =
                Joiner::new(&named, insight, linking, view.critical_path).join(all)?;
            named = Arc::new(made);
            joined = Some(fates);
        }
        let mut shaped = Self {
            entries: named.entries.clone(),
            stacks: named.stacks.clone(),
            named,
            joined,
            filtered: None,
            is_filtered: false,
            unmatched: Vec::new(),
        };
        let through = all
            .iter()
            .find_map(|one| one.weighted.through.filter(|_| !one.rows().is_empty()));
        let mut filter = StackFilter::new(&view.rules, through);
        if filter.is_idle() && !linking.causes {
            return Ok(shaped);
        }
        filter.learn(Matcher {
            code: &recording.code,
            entries: &shaped.entries,
        });
        if view.rules.has_patterns() {
            let is_present = shaped.present_entries(all);
            let matcher = Matcher {
                code: &recording.code,
                entries: &shaped.entries,
            };
            shaped.unmatched = filter.unmatched(matcher, |id| is_present[id.index()]);
        }
        let kept = shaped.pick(&filter, all);
        let reduction = match insight {
            Some(insight) if linking.causes => Reduction::Cause(insight),
            _ if view.rules.library_callers => Reduction::LibraryCallers {
                labels: labels::labels(
                    &recording.code,
                    &shaped.entries,
                    &vec![true; shaped.entries.len()],
                ),
                waits: all.iter().any(|one| one.weighted.weight.is_timed()),
            },
            _ if view.rules.changes_stacks() => Reduction::None,
            _ => return Ok(shaped),
        };
        shaped.rewrite(&mut filter, reduction, &kept)?;
        Ok(shaped)
    }

    /// One for each row.
    #[inline]
    pub fn fates<'s>(
        &'s self,
        weights: &'s SourceWeights<'_>,
    ) -> impl Iterator<Item = StackOutcome> {
        let joined = self.joined.as_ref().map(|joined| &joined[weights.index]);
        weights
            .rows()
            .iter()
            .enumerate()
            .map(move |(index, row)| match joined {
                Some(joined) => joined[index],
                None => self.named.fates(weights.policy(row))[row.stack.index()],
            })
    }

    /// Which of `stacks` a named stack has become, unless it is left out.
    #[inline]
    pub fn shown(&self, named: NamedStackId) -> Option<NamedStackId> {
        self.filtered
            .as_ref()
            .map_or(Some(named), |filtered| filtered[named.index()])
    }

    /// For each entry, whether it is on the stack of some row, before any filter is applied.
    fn present_entries(&self, all: &[SourceWeights<'_>]) -> Vec<bool> {
        let mut is_present = vec![false; self.named.entries.len()];
        let mut visited = StackSummaries::new(&self.named.stacks);
        for weights in all {
            for stack in self.fates(weights).filter_map(|outcome| outcome.stack) {
                visited.of(stack, |(), frames| {
                    frames
                        .iter()
                        .for_each(|frame| is_present[frame.index()] = true);
                });
            }
        }
        is_present
    }

    /// The named stacks that have rows and pass the filter, in order.
    fn pick(&mut self, filter: &StackFilter<'_>, all: &[SourceWeights<'_>]) -> Vec<NamedStackId> {
        let mut filtered = vec![None; self.named.stacks.len()];
        for weights in all {
            for stack in self.fates(weights).filter_map(|fate| fate.stack) {
                filtered[stack.index()] = Some(stack);
            }
        }
        let mut judge = filter.judge_of(&self.named.stacks);
        for slot in &mut filtered {
            let Some(stack) = *slot else { continue };
            let verdict = judge(stack);
            self.is_filtered |= verdict == StackVerdict::TurnedAway;
            *slot = slot.filter(|_| verdict == StackVerdict::Kept);
        }
        self.filtered
            .insert(filtered)
            .iter()
            .flatten()
            .copied()
            .collect()
    }

    fn rewrite(
        &mut self,
        filter: &mut StackFilter<'_>,
        mut reduction: Reduction<'_>,
        kept: &[NamedStackId],
    ) -> Result<()> {
        let mut stacks = StackTable::default();
        let mut queue = StackQueue::default();
        let mut numbers = Vec::with_capacity(kept.len());
        let mut frames = Vec::new();
        for &stack in kept {
            self.named.stacks.gather(stack, &mut frames);
            let had_frames = !frames.is_empty();
            filter.rewrite(&mut frames);
            match &mut reduction {
                Reduction::Cause(insight) => {
                    frames = blame(&frames, Arc::make_mut(&mut self.entries), insight)
                }
                Reduction::LibraryCallers { labels, waits } => {
                    let text = filter
                        .library_callers(&frames, *waits)
                        .map(|callers| callers_text(&callers, labels));
                    frames = Vec::from_iter(
                        text.map(|text| Arc::make_mut(&mut self.entries).text(&text)),
                    );
                }
                Reduction::None if frames.is_empty() && had_frames => frames.push(Entries::HIDDEN),
                Reduction::None => {}
            }
            queue.push_whole(&frames);
            if queue.is_full() {
                numbers.extend(stacks.insert_all(&mut queue)?);
            }
        }
        numbers.extend(stacks.insert_all(&mut queue)?);
        let filtered = self.filtered.get_or_insert_default();
        for (stack, rewritten) in kept.iter().zip(numbers) {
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

/// A recording that can be asked again names all its stacks, and remembers them. Any other names those that have rows.
fn name(
    recording: &Recording,
    spelling: FrameFormat,
    all: &[SourceWeights<'_>],
    treatments: &[StripPolicy],
) -> Result<Arc<SymbolizedStacks>> {
    if let Wanted::Events = recording.retain.wanted {
        return recording.memo.get_or_make(
            |known: &SymbolizedStacks| {
                known.entries.spelling == spelling && known.treatments == treatments
            },
            || SymbolizedStacks::new(recording, spelling, treatments, |_, _| true),
        );
    }
    let mut is_wanted = vec![vec![false; recording.stacks.len()]; treatments.len()];
    for weights in all {
        for row in weights.rows() {
            is_wanted[weights.policy(row)][row.stack.index()] = true;
        }
        for (row, linked) in weights.rows().iter().zip(&weights.weighted.links) {
            linked
                .link
                .wakers()
                .for_each(|waker| is_wanted[weights.policy(row)][waker.stack.index()] = true);
        }
    }
    SymbolizedStacks::new(recording, spelling, treatments, |treatment, stack| {
        is_wanted[treatment][stack.index()]
    })
    .map(Arc::new)
}
