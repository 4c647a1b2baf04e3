//! Extends the stack of each wait with its wait reason and with the stack that woke it.
//!
//! Text entries called markers separate the parts. Each part is there only if the view asks for it.
//! Innermost first, a wait stack is:
//!
//! ```text
//! unlock  produce  main   [woken by producer]   [mutex]       lock  consume  main
//! the waker's frames      the waker marker      wait reason   the waiter's frames
//! ```

use super::source_weights::SourceWeights;
use super::symbolized::{RowStacks, StackOutcome, SymbolizedStacks};
use crate::analysis::{StackRow, ThreadPhase, WaitDetail, WaitKey};

use crate::diagnostics::Result;
use crate::model::{Catalog, Map, Waker};
use crate::profile::frames::classifier::{StackClassifier, WakeSource};
use crate::profile::frames::entries::{EntryId, EntryTable, WaitMarker};
use crate::profile::frames::wait_reasons::WaitReason;
use crate::profile::tables::{ProfileStackId, StackTable};

/// All that a wait stack is made of. Rows with equal parts share one stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct WaitStackParts {
    waiter: Option<ProfileStackId>,
    wait_reason: Option<EntryId>,
    woken_by: Option<EntryId>,
    waker: Option<ProfileStackId>,
    /// Whether the waker is an interrupt. Its stack then goes on into the code that was
    /// interrupted, which is cut off because it did not cause the wake-up.
    is_interrupt: bool,
}

/// Builds the extended stacks from the plain symbolized stacks.
pub struct WaitStackBuilder<'a, 'r> {
    symbolized: &'a SymbolizedStacks,
    classifier: &'a mut StackClassifier<'r>,
    wait_detail: WaitDetail,
    /// Whether the rows are segments of the critical path.
    is_critical: bool,
    entries: EntryTable,
    stacks: StackTable,
    known: Map<WaitStackParts, ProfileStackId>,
}

impl<'a, 'r> WaitStackBuilder<'a, 'r> {
    pub fn new(
        symbolized: &'a SymbolizedStacks,
        classifier: &'a mut StackClassifier<'r>,
        wait_detail: WaitDetail,
        is_critical: bool,
    ) -> Self {
        Self {
            symbolized,
            classifier,
            wait_detail,
            is_critical,
            entries: EntryTable::clone(&symbolized.entries),
            stacks: StackTable::default(),
            known: Map::default(),
        }
    }

    pub fn join(mut self, sources: &[SourceWeights<'_>]) -> Result<RowStacks> {
        let mut outcomes = Vec::new();
        for weights in sources {
            let rows = weights.rows().iter().enumerate();
            let own = rows
                .map(|(index, row)| self.outcome(weights, row, &weights.weighted.wait_key(index)));
            outcomes.push(own.collect::<Result<_>>()?);
        }
        let symbolized = SymbolizedStacks::from_tables(self.entries, self.stacks);
        Ok(RowStacks {
            symbolized,
            outcomes,
        })
    }

    /// Builds the wait stack of one aggregate row.
    fn outcome(
        &mut self,
        weights: &SourceWeights<'_>,
        row: &StackRow,
        link: &WaitKey,
    ) -> Result<StackOutcome> {
        let outcomes = self.symbolized.outcomes(weights.policy(row));
        let plain = outcomes[row.stack.index()];
        let wait_reason = self.classifier.wait_reason(row.stack, link);
        // Every segment of a critical path counts, as does every wait for a lock, even without a
        // stack.
        let is_counted = if self.wait_detail.locks {
            wait_reason.is_lock()
        } else {
            plain.stack.is_some() || self.is_critical
        };
        if !is_counted {
            return Ok(StackOutcome {
                stack: None,
                ..plain
            });
        }
        let marker = self.cause_marker(wait_reason, link.phase);
        let mut parts = WaitStackParts {
            waiter: plain.stack,
            wait_reason: marker,
            woken_by: None,
            waker: None,
            is_interrupt: false,
        };
        let has_waited = link.phase == ThreadPhase::Waiting
            || (link.phase == ThreadPhase::Ready && link.waker.is_some());
        if self.wait_detail.wakers && has_waited {
            let catalog = &weights.source.catalog;
            let waker = link
                .holder
                .filter(|_| wait_reason == WaitReason::Mutex)
                .or(link.waker);
            let source = waker.map(|waker| self.classifier.wake_source(catalog, &waker));
            let text = match waker.zip(source) {
                Some((waker, source)) => {
                    format!("[woken by {}]", waker_name(catalog, waker, source))
                }
                None if link.is_unended => "[never woken]".to_owned(),
                None => unrecorded_waker(wait_reason, weights.records_wakes)
                    .map_or("[waker unknown]".to_owned(), |name| {
                        format!("[woken by {name}]")
                    }),
            };
            parts.woken_by = Some(self.entries.marker(&text, WaitMarker::Waker));
            parts.waker = waker.and_then(|waker| outcomes[waker.stack.index()].stack);
            parts.is_interrupt = matches!(source, Some(WakeSource::Timer | WakeSource::Interrupt));
        }
        Ok(StackOutcome {
            stack: Some(self.stack_of(parts)?),
            ..plain
        })
    }

    /// The marker for the wait reason, if the view shows reasons or the frames alone would mislead.
    fn cause_marker(&mut self, wait_reason: WaitReason, phase: ThreadPhase) -> Option<EntryId> {
        let text = match phase {
            _ if self.wait_detail.reasons || self.wait_detail.locks => format!("[{wait_reason}]"),
            ThreadPhase::Ready if self.is_critical => format!("[{wait_reason}]"),
            ThreadPhase::Unsampled => "[running, not sampled]".to_owned(),
            ThreadPhase::Unknown => "[cause unknown]".to_owned(),
            _ => return None,
        };
        Some(
            self.entries
                .marker(&text, WaitMarker::WaitReason(wait_reason)),
        )
    }

    fn stack_of(&mut self, parts: WaitStackParts) -> Result<ProfileStackId> {
        if let Some(&known) = self.known.get(&parts) {
            return Ok(known);
        }
        let symbolized = self.symbolized;
        let frames_of = |stack: Option<ProfileStackId>| {
            let frames = stack.map(|stack| symbolized.stacks.to_vec(stack));
            frames
                .filter(|frames| *frames != [EntryTable::UNKNOWN])
                .unwrap_or_default()
        };
        let mut frames = frames_of(parts.waker);
        if parts.is_interrupt {
            frames.truncate(self.interrupt_depth(&frames));
        }
        frames.extend(parts.woken_by.into_iter().chain(parts.wait_reason));
        frames.extend(frames_of(parts.waiter));
        if frames.is_empty() {
            frames.push(EntryTable::UNKNOWN);
        }
        let stack = self.stacks.insert_whole(&frames)?;
        self.known.insert(parts, stack);
        Ok(stack)
    }

    /// How many of the innermost frames are the interrupt's own.
    fn interrupt_depth(&mut self, frames: &[EntryId]) -> usize {
        let mut is_entry = |&id: &EntryId| {
            self.entries
                .frame(id)
                .is_some_and(|frame| self.classifier.is_interrupt_entry(frame.function))
        };
        let Some(first) = frames.iter().position(&mut is_entry) else {
            return 0;
        };
        first + frames[first..].iter().take_while(|id| is_entry(id)).count()
    }
}

/// Who woke a thread, in a few words.
pub fn waker_name(catalog: &Catalog, waker: Waker, source: WakeSource) -> String {
    let thread = match catalog.thread_name(waker.thread) {
        "" => format!("{:#x}", catalog[waker.thread].id),
        name => name.to_owned(),
    };
    match source {
        WakeSource::Thread => thread,
        WakeSource::Timer => "a timer".to_owned(),
        WakeSource::Interrupt => "an interrupt".to_owned(),
        WakeSource::Outside => "something outside the recording".to_owned(),
        WakeSource::Unsure => format!("{thread} or an interrupt"),
    }
}

/// A guess at what ended a wait for which no wake-up was recorded. The kernel reports a wake-up
/// from outside the recorded threads only by chance. `None` if the input has no wake-ups at all.
pub fn unrecorded_waker(wait_reason: WaitReason, records_wakes: bool) -> Option<&'static str> {
    records_wakes.then_some(match wait_reason {
        WaitReason::Sleep => "a timer",
        WaitReason::Disk => "an interrupt",
        WaitReason::Join => "the end of a thread",
        WaitReason::Child => "the end of a child",
        _ => "a timer, an interrupt or something outside the recording",
    })
}

/// A wait stack, split at its markers. Both lists of frames are innermost first.
pub struct SplitWaitStack<'s> {
    pub waker: &'s [EntryId],
    pub woken_by: Option<EntryId>,
    pub wait_reason: Option<WaitReason>,
    pub waiter: &'s [EntryId],
}

impl<'s> SplitWaitStack<'s> {
    pub fn of(entries: &EntryTable, stack: &'s [EntryId]) -> Self {
        let marker = |id: &EntryId| entries.info(*id).marker;
        let woken_at = stack
            .iter()
            .position(|id| marker(id) == Some(WaitMarker::Waker));
        let rest = &stack[woken_at.map_or(0, |at| at + 1)..];
        let wait_reason = match rest.first().and_then(marker) {
            Some(WaitMarker::WaitReason(wait_reason)) => Some(wait_reason),
            _ => None,
        };
        Self {
            waker: &stack[..woken_at.unwrap_or(0)],
            woken_by: woken_at.map(|at| stack[at]),
            wait_reason,
            waiter: &rest[usize::from(wait_reason.is_some())..],
        }
    }
}

/// Reduces a wait stack for a view by cause. What is left is the user's innermost frame with its
/// wait reason and, if there is a waker, its marker and the user's innermost frame in it.
pub fn reduce_to_wait_reason(
    stack: &[EntryId],
    entries: &mut EntryTable,
    classifier: &mut StackClassifier<'_>,
) -> Vec<EntryId> {
    let halves = SplitWaitStack::of(entries, stack);
    let mut user_frame = |frames: &[EntryId]| {
        let functions = frames
            .iter()
            .map(|&id| entries.frame(id).map(|frame| frame.function));
        classifier
            .innermost_user_frame(functions)
            .map(|at| frames[at])
    };
    let waker = user_frame(halves.waker);
    let waiter = user_frame(halves.waiter);
    let blamed = entries.with_wait_reason(
        classifier.code(),
        waiter,
        halves.wait_reason.unwrap_or(WaitReason::Unknown),
    );
    waker
        .into_iter()
        .chain(halves.woken_by)
        .chain([blamed])
        .collect()
}
