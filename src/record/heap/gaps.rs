//! Says which parts of the heap were not recorded: at the end, and now and then before that.

use std::sync::atomic::Ordering::Relaxed;

use super::HeapCollector;
use super::programs::ProgramTracker;
use super::resident::unexplained::UnexplainedBytes;
use crate::diagnostics::{CallLoss, Gap};

impl HeapCollector {
    /// The gaps that the recording would have if it ended at `time` without any more scans.
    pub(super) fn gaps_so_far(&self, time: u64) -> Vec<Gap> {
        let mut programs = self.programs.clone();
        for process in self.processes.values() {
            programs.end(process.pid, process.allocations.has_seen_malloc());
        }
        self.gaps(programs, time)
    }

    /// All gaps as of `time`. `programs` has ended those that have written to the ring.
    pub(super) fn gaps(&self, mut programs: ProgramTracker, time: u64) -> Vec<Gap> {
        programs.end_all(time);
        if self.polls_procfs {
            programs.add_gaps_from_notes();
        }
        let dropped = self.ring.dropped.0.load(Relaxed);
        let losses = [
            (dropped, CallLoss::RecorderStalled),
            (self.ring.reentered.0.load(Relaxed), CallLoss::Reentered),
            (self.unattributed_calls, CallLoss::UnknownProcess),
        ];
        let losses = losses.into_iter().filter(|&(calls, _)| calls > 0);
        let mut gaps =
            Vec::from_iter(losses.map(|(calls, cause)| Gap::HeapCallsLost { calls, cause }));
        // If calls were dropped, that already explains any memory beyond the recorded blocks.
        let unexplained = self
            .unexplained
            .iter()
            .filter(|(program, _)| dropped == 0 && !programs.has_gap(program));
        gaps.extend(
            unexplained.map(|(program, &UnexplainedBytes { bytes, is_mapped })| {
                Gap::UnexplainedMemory {
                    program: program.clone(),
                    bytes,
                    is_mapped,
                }
            }),
        );
        gaps.extend(
            self.unscanned
                .iter()
                .map(|(&cause, programs)| Gap::HeapNotScanned {
                    programs: programs.iter().cloned().collect(),
                    cause,
                }),
        );
        gaps.extend(programs.into_gaps());
        gaps
    }
}
