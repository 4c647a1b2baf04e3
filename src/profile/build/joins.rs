//! Continues the stack of each wait with what is known of it: its cause, and the stack that woke it.

use super::naming::{StackOutcome, SymbolizedStacks};
use super::source_weights::SourceWeights;
use crate::analysis::{Phase, Row, WaitDetail, WaitKey, Waker};
use crate::diagnostics::Result;
use crate::model::{Catalog, Map};
use crate::profile::frames::classifier::{StackClassifier, WakeSource};
use crate::profile::frames::entries::{Entries, EntryId, Marker};
use crate::profile::frames::wait_reasons::WaitReason;
use crate::profile::tables::{NamedStackId, StackTable};

/// Stacks in which frames that are not code mark what follows. Innermost first, one is: the waker's frames,
/// [`Marker::Waker`], [`Marker::Cause`], and the waiter's frames. Each part is there only if it was asked for.
pub struct Joined {
    pub named: SymbolizedStacks,
    /// By source, and then by row.
    pub fates: Vec<Vec<StackOutcome>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Parts {
    waiter: Option<NamedStackId>,
    cause: Option<EntryId>,
    woken_by: Option<EntryId>,
    waker: Option<NamedStackId>,
    /// The waker's stack goes on into whatever an interrupt cut into, which is not to blame.
    is_interrupt: bool,
}

pub struct Joiner<'a, 'r> {
    named: &'a SymbolizedStacks,
    insight: &'a mut StackClassifier<'r>,
    linking: WaitDetail,
    is_critical: bool,
    entries: Entries,
    stacks: StackTable,
    known: Map<Parts, NamedStackId>,
}

impl<'a, 'r> Joiner<'a, 'r> {
    pub fn new(
        named: &'a SymbolizedStacks,
        insight: &'a mut StackClassifier<'r>,
        linking: WaitDetail,
        is_critical: bool,
    ) -> Self {
        Self {
            named,
            insight,
            linking,
            is_critical,
            entries: Entries::clone(&named.entries),
            stacks: StackTable::default(),
            known: Map::default(),
        }
    }

    pub fn join(mut self, all: &[SourceWeights<'_>]) -> Result<Joined> {
        let mut fates = Vec::new();
        for weights in all {
            let rows = weights.rows().iter().enumerate();
            let own =
                rows.map(|(index, row)| self.fate(weights, row, &weights.weighted.link(index)));
            fates.push(own.collect::<Result<_>>()?);
        }
        let named = SymbolizedStacks::made_of(self.entries, self.stacks);
        Ok(Joined { named, fates })
    }

    fn fate(
        &mut self,
        weights: &SourceWeights<'_>,
        row: &Row,
        link: &WaitKey,
    ) -> Result<StackOutcome> {
        let fates = self.named.fates(weights.policy(row));
        let plain = fates[row.stack.index()];
        let cause = self.insight.cause(row.stack, link);
        // Every leg of a path counts, as does every wait for a lock, with a stack or without.
        let is_counted = if self.linking.locks {
            cause.is_lock()
        } else {
            plain.stack.is_some() || self.is_critical
        };
        if !is_counted {
            return Ok(StackOutcome {
                stack: None,
                ..plain
            });
        }
        let marker = self.cause_marker(cause, link.phase);
        let mut parts = Parts {
            waiter: plain.stack,
            cause: marker,
            woken_by: None,
            waker: None,
            is_interrupt: false,
        };
        let has_waited =
            link.phase == Phase::Waiting || (link.phase == Phase::Ready && link.waker.is_some());
        if self.linking.wakers && has_waited {
            let catalog = &weights.source.catalog;
            let waker = link
                .holder
                .filter(|_| cause == WaitReason::Mutex)
                .or(link.waker);
            let source = waker.map(|waker| self.insight.wake_source(catalog, &waker));
            let text = match waker.zip(source) {
                Some((waker, source)) => {
                    format!("[woken by {}]", waker_name(catalog, waker, source))
                }
                None if link.is_unended => "[never woken]".to_owned(),
                None => unseen_waker(cause, weights.records_wakes)
                    .map_or("[waker unknown]".to_owned(), |name| {
                        format!("[woken by {name}]")
                    }),
            };
            parts.woken_by = Some(self.entries.marker(&text, Marker::Waker));
            parts.waker = waker.and_then(|waker| fates[waker.stack.index()].stack);
            parts.is_interrupt = matches!(source, Some(WakeSource::Timer | WakeSource::Interrupt));
        }
        Ok(StackOutcome {
            stack: Some(self.stack_of(parts)?),
            ..plain
        })
    }

    fn cause_marker(&mut self, cause: WaitReason, phase: Phase) -> Option<EntryId> {
        let text = match phase {
            _ if self.linking.causes || self.linking.locks => format!("[{cause}]"),
            Phase::Ready if self.is_critical => format!("[{cause}]"),
            Phase::Unsampled => "[running, not sampled]".to_owned(),
            Phase::Unknown => "[cause unknown]".to_owned(),
            _ => return None,
        };
        Some(self.entries.marker(&text, Marker::Cause(cause)))
    }

    fn stack_of(&mut self, parts: Parts) -> Result<NamedStackId> {
        if let Some(&known) = self.known.get(&parts) {
            return Ok(known);
        }
        let named = self.named;
        let frames_of = |stack: Option<NamedStackId>| {
            let frames = stack.map(|stack| named.stacks.to_vec(stack));
            frames
                .filter(|frames| *frames != [Entries::UNKNOWN])
                .unwrap_or_default()
        };
        let mut frames = frames_of(parts.waker);
        if parts.is_interrupt {
            frames.truncate(self.interrupt_depth(&frames));
        }
        frames.extend(parts.woken_by.into_iter().chain(parts.cause));
        frames.extend(frames_of(parts.waiter));
        if frames.is_empty() {
            frames.push(Entries::UNKNOWN);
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
                .is_some_and(|frame| self.insight.is_interrupt_entry(frame.function))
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

/// What ended a wait that no recorded thread did. The kernel tells of such a wake-up only by chance.
pub fn unseen_waker(cause: WaitReason, records_wakes: bool) -> Option<&'static str> {
    records_wakes.then_some(match cause {
        WaitReason::Sleep => "a timer",
        WaitReason::Disk => "an interrupt",
        WaitReason::Join => "the end of a thread",
        WaitReason::Child => "the end of a child",
        _ => "a timer, an interrupt or something outside the recording",
    })
}

/// A joined stack, taken apart.
pub struct Halves<'s> {
    pub waker: &'s [EntryId],
    pub woken_by: Option<EntryId>,
    pub cause: Option<WaitReason>,
    pub waiter: &'s [EntryId],
}

impl<'s> Halves<'s> {
    pub fn of(entries: &Entries, stack: &'s [EntryId]) -> Self {
        let marker = |id: &EntryId| entries.facts(*id).marker;
        let woken_at = stack
            .iter()
            .position(|id| marker(id) == Some(Marker::Waker));
        let rest = &stack[woken_at.map_or(0, |at| at + 1)..];
        let cause = match rest.first().and_then(marker) {
            Some(Marker::Cause(cause)) => Some(cause),
            _ => None,
        };
        Self {
            waker: &stack[..woken_at.unwrap_or(0)],
            woken_by: woken_at.map(|at| stack[at]),
            cause,
            waiter: &rest[usize::from(cause.is_some())..],
        }
    }
}

/// Reduces a joined stack to the frame to blame, with its cause, and to the frame that woke it.
pub fn blame(
    stack: &[EntryId],
    entries: &mut Entries,
    insight: &mut StackClassifier<'_>,
) -> Vec<EntryId> {
    let halves = Halves::of(entries, stack);
    let mut own = |frames: &[EntryId]| {
        let functions = frames
            .iter()
            .map(|&id| entries.frame(id).map(|frame| frame.function));
        insight.own_frame(functions).map(|at| frames[at])
    };
    let waker = own(halves.waker);
    let waiter = own(halves.waiter);
    let blamed = entries.with_cause(
        insight.code(),
        waiter,
        halves.cause.unwrap_or(WaitReason::Unknown),
    );
    waker
        .into_iter()
        .chain(halves.woken_by)
        .chain([blamed])
        .collect()
}
