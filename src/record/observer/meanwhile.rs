//! Does now and then what the end of a recording would, for a file that is read before that or
//! whose recorder is killed: it stores the gaps, and copies the sampled binaries into the cache.

use std::thread::JoinHandle;

use super::Observer;
use crate::diagnostics::Gap;
use crate::model::{Attachment, AttachmentKind, CpuTime, SECOND};
use crate::record::linux::clock::now;

/// The time between looks grows from the first of these to the second as a recording ages.
const MIN_INTERVAL: u64 = SECOND;
const MAX_INTERVAL: u64 = 10 * SECOND;

/// What has been done so far.
pub struct Meanwhile {
    began_at: u64,
    due_at: u64,
    stored: Vec<Gap>,
    /// Whether a heap collector calls [`Observer::catch_up`], so that nothing else may.
    pub has_heap: bool,
    /// Whether the sampler may not sample the kernel.
    pub misses_kernel_time: bool,
    /// Whether binaries are to be copied before the end.
    pub fills_cache: bool,
    copying: Option<JoinHandle<()>>,
}

impl Meanwhile {
    pub fn new() -> Self {
        Self {
            began_at: now(),
            due_at: now() + MIN_INTERVAL,
            stored: Vec::new(),
            has_heap: false,
            misses_kernel_time: false,
            fills_cache: false,
            copying: None,
        }
    }
}

impl Drop for Meanwhile {
    fn drop(&mut self) {
        self.copying.take().map(JoinHandle::join);
    }
}

impl Observer<'_> {
    /// The gap for the CPU time in the kernel so far, if that is not sampled and is large.
    pub fn kernel_gap(&mut self) -> Option<Gap> {
        let CpuTime { user, kernel } = self.counted_cpu_time();
        let is_gap =
            self.meanwhile.misses_kernel_time && Gap::is_large(kernel, user.saturating_add(kernel));
        is_gap.then_some(Gap::KernelNotSampled {
            nanoseconds: kernel,
            user_nanoseconds: user,
        })
    }

    pub(super) fn privileged_gap(&self) -> Option<Gap> {
        let cause = "the kernel lets nobody follow a setuid, setgid or unreadable program \
             from its start; run the command as that program's owner";
        (!self.privileged.is_empty()).then(|| Gap::ProcessesNotRecorded {
            processes: self.privileged.clone(),
            cause: cause.to_owned(),
        })
    }

    /// Catches up if it is time to, with the gaps that `heap_gaps` gives.
    pub fn catch_up(&mut self, heap_gaps: impl FnOnce() -> Vec<Gap>) {
        let time = now();
        if time < self.meanwhile.due_at {
            return;
        }
        let interval = ((time - self.meanwhile.began_at) / 10).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.meanwhile.due_at = time + interval;
        let mut gaps = [self.writer.gaps(), &heap_gaps()].concat();
        gaps.extend(self.kernel_gap().into_iter().chain(self.privileged_gap()));
        if gaps != self.meanwhile.stored {
            self.writer
                .attach(Attachment::json(AttachmentKind::GapsSoFar, time, &gaps));
            self.meanwhile.stored = gaps;
        }
        let is_idle = self
            .meanwhile
            .copying
            .as_ref()
            .is_none_or(JoinHandle::is_finished);
        if self.meanwhile.fills_cache && is_idle {
            self.meanwhile.copying = self.binaries.begin_caching();
        }
    }
}
