//! Gives a stack and a lock to each wait that the recorder missed, in a recording whose sleeping
//! threads were polled.
//!
//! Every wait has its exact length, but a short one has a stack only by chance. That chance grows
//! with its length, so the caught waits are a fair sample of the time. A missed wait is given the
//! stack and the lock of its thread's latest caught wait of about the same length.

use crate::analysis::span::Span;
use crate::diagnostics::{AnalysisNotice, Warning};
use crate::model::{Catalog, KindId, LockUse, Map, SpanClass, StackId};

/// Waits are classed by length, in powers of two from a microsecond up.
const LENGTH_CLASSES: usize = 24;
/// Below this class, which starts at 34 ms, any wait may stand for another. On a busy machine a
/// short sleep is followed by a long stay in the run queue, and the two make one wait.
const SHORT_CLASSES: usize = 15;

/// What a missed wait takes from a caught one.
#[derive(Clone, Copy)]
struct CaughtWait {
    kind: KindId,
    stack: StackId,
    lock: Option<LockUse>,
}

#[derive(Default)]
pub struct ShortWaitEstimator {
    /// By thread id, the latest caught wait of each length class.
    caught: Map<u64, [Option<CaughtWait>; LENGTH_CLASSES]>,
    /// The nanoseconds of all waits, and of those that were given another's stack.
    total: u64,
    estimated: u64,
}

impl ShortWaitEstimator {
    /// Remembers a wait that was caught, or completes one that was missed.
    pub fn complete(&mut self, catalog: &Catalog, span: &mut Span) {
        if !span.is_from_switches || span.class != SpanClass::Wait {
            return;
        }
        let length = span.time.length();
        self.total = self.total.saturating_add(length);
        let class = ((length >> 10).max(1).ilog2() as usize).min(LENGTH_CLASSES - 1);
        let caught = self.caught.entry(catalog[span.thread].id).or_default();
        if !catalog[span.kind].side_band {
            caught[class] = Some(CaughtWait {
                kind: span.kind,
                stack: span.stack,
                lock: span.attribution.as_ref().and_then(|known| known.lock),
            });
            return;
        }
        let is_alike =
            |&other: &usize| other.abs_diff(class) <= 1 || other.max(class) < SHORT_CLASSES;
        let nearest = (0..LENGTH_CLASSES)
            .filter(is_alike)
            .filter_map(|other| Some((other.abs_diff(class), caught[other]?)))
            .min_by_key(|&(distance, _)| distance);
        if let Some((_, like)) = nearest {
            (span.kind, span.stack) = (like.kind, like.stack);
            if let Some(attribution) = &mut span.attribution {
                attribution.lock = like.lock;
            }
            self.estimated = self.estimated.saturating_add(length);
        }
    }

    /// A note on how much of the waiting has estimated stacks, if that is 1% or more.
    pub fn warning(&self) -> Option<Warning> {
        let percent = self.estimated as f64 * 100.0 / self.total.max(1) as f64;
        (percent >= 1.0).then(|| AnalysisNotice::EstimatedWaitStacks { percent }.into())
    }
}
