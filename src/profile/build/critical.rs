//! Finds the critical path through a schedule, with the help of the functions on its stacks.

use crate::analysis::{
    Pause, Phase, Schedule, Segment, WaitClassifier, WaitDependency, WaitKey, Waker, WeightedRows,
    critical_path, weigh_path,
};
use crate::diagnostics::AnalysisNotice;
use crate::model::{Catalog, TimeRange};
use crate::profile::View;
use crate::profile::frames::classifier::{StackClassifier, WakeSource};
use crate::profile::frames::wait_reasons::WaitReason;
use crate::recording::Source;

struct NameJudge<'a, 'r> {
    insight: &'a mut StackClassifier<'r>,
    catalog: &'a Catalog,
}

impl WaitClassifier for NameJudge<'_, '_> {
    fn is_own_act(&mut self, waker: &Waker) -> bool {
        self.insight.wake_source(self.catalog, waker) == WakeSource::Thread
    }

    fn need(&mut self, pause: &Pause) -> WaitDependency {
        let link = WaitKey::of(Phase::Waiting, pause.ties);
        match self.insight.cause(pause.spot.stack, &link) {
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

pub(crate) fn segments_of<'s>(
    schedule: &'s Schedule,
    source: &Source,
    view: &View,
    insight: &mut StackClassifier<'_>,
) -> Vec<Segment<'s>> {
    let lacks_call = view.events.filter.picks_calls() && schedule.slowest_call.is_none();
    if lacks_call || !schedule.has_pauses() {
        return Vec::new();
    }
    critical_path(
        schedule,
        &source.catalog,
        &mut NameJudge {
            insight,
            catalog: &source.catalog,
        },
    )
}

/// The rows of the critical path through `schedule`, and the time that the path covers.
pub(crate) fn weigh(
    schedule: &Schedule,
    source: &Source,
    view: &View,
    classifier: &mut StackClassifier<'_>,
) -> (WeightedRows, Option<TimeRange>) {
    let catalog = &source.catalog;
    let request = view.request();
    let weight = request.weight_for(catalog.conventions);
    let segments = segments_of(schedule, source, view, classifier);
    let mut weighted = weigh_path(
        schedule,
        catalog,
        &segments,
        weight,
        request.options().detail,
    );
    weighted.warnings.extend(schedule.warning.clone());
    let is_unexplained =
        |segment: &Segment<'_>| segment.phase == Phase::Unknown && segment.pause.is_some();
    if !schedule.has_wakes && segments.iter().any(is_unexplained) {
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
