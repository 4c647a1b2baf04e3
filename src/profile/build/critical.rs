//! Finds the critical path through a schedule. The analysis layer walks the path but has no
//! symbols, so this file tells it what each wait depended on.

use crate::analysis::{
    CriticalSegment, Pause, Schedule, ThreadPhase, WaitClassifier, WaitDependency, WaitKey,
    WeightedRows, critical_path, critical_path_rows,
};

use crate::diagnostics::AnalysisNotice;
use crate::model::{Catalog, TimeRange, Waker};
use crate::profile::View;
use crate::profile::frames::classifier::{StackClassifier, WakeSource};
use crate::profile::frames::wait_reasons::WaitReason;
use crate::recording::RecordedInput;

/// Classifies waits and wake-ups for the walk, by the function names on their stacks.
struct SymbolWaitClassifier<'a, 'r> {
    classifier: &'a mut StackClassifier<'r>,
    catalog: &'a Catalog,
}

impl WaitClassifier for SymbolWaitClassifier<'_, '_> {
    fn is_thread_wakeup(&mut self, waker: &Waker) -> bool {
        self.classifier.wake_source(self.catalog, waker) == WakeSource::Thread
    }

    fn dependency(&mut self, pause: &Pause) -> WaitDependency {
        let link = WaitKey::of(ThreadPhase::Waiting, pause.attribution);
        match self.classifier.wait_reason(pause.location.stack, &link) {
            WaitReason::Sleep | WaitReason::Disk | WaitReason::PageFault | WaitReason::Terminal => {
                WaitDependency::Nobody
            }
            WaitReason::Child => WaitDependency::ChildExit,
            WaitReason::Join => WaitDependency::ThreadExit,
            WaitReason::PipeOrSocket | WaitReason::ReadOrWrite | WaitReason::Signal => {
                WaitDependency::Message
            }
            _ => WaitDependency::Somebody,
        }
    }
}

/// The segments of the critical path through `schedule`. There are none if it has no waits, or if
/// the view starts from a call that was never made.
pub(crate) fn segments_of<'s>(
    schedule: &'s Schedule,
    source: &RecordedInput,
    view: &View,
    classifier: &mut StackClassifier<'_>,
) -> Vec<CriticalSegment<'s>> {
    let lacks_call = view.events.filter.selects_calls() && schedule.slowest_call.is_none();
    if lacks_call || !schedule.has_pauses() {
        return Vec::new();
    }
    critical_path(
        schedule,
        &source.catalog,
        &mut SymbolWaitClassifier {
            classifier,
            catalog: &source.catalog,
        },
    )
}

/// The rows of the critical path through `schedule`, and the time that the path covers.
pub(crate) fn weigh(
    schedule: &Schedule,
    source: &RecordedInput,
    view: &View,
    classifier: &mut StackClassifier<'_>,
) -> (WeightedRows, Option<TimeRange>) {
    let catalog = &source.catalog;
    let request = view.request();
    let weight = request.weight_for(catalog.conventions);
    let segments = segments_of(schedule, source, view, classifier);
    let mut weighted = critical_path_rows(
        schedule,
        catalog,
        &segments,
        weight,
        request.options().detail,
    );
    weighted.warnings.extend(schedule.warning.clone());
    let is_unexplained = |segment: &CriticalSegment<'_>| {
        segment.phase == ThreadPhase::Unknown && segment.pause.is_some()
    };
    if !schedule.has_wakeups && segments.iter().any(is_unexplained) {
        let recorder = catalog.conventions.recorder;
        weighted
            .warnings
            .push(AnalysisNotice::NoWakeups { recorder }.into());
    }
    let extent = segments
        .iter()
        .map(|segment| segment.time)
        .reduce(TimeRange::hull);
    (weighted, extent)
}
