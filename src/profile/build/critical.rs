//! The critical path of a recording: as weights for any view, and as a list of legs.

use super::joins::{unseen_waker, waker_name};
use crate::analysis::{
    Aggregate, Pause, Phase, Schedule, Segment, TimeDetail, WaitClassifier, WaitDependency,
    WaitKey, Waker, Waking, critical_path, weigh_path,
};
use crate::diagnostics::{AnalysisNotice, Error, Result};
use crate::model::{Catalog, Map, Recorder, ThreadId, TimeRange, Weight};
use crate::profile::frames::classifier::{StackClassifier, WakeSource};
use crate::profile::frames::wait_reasons::WaitReason;
use crate::profile::{EntryId, Granularity, Profile, View};
use crate::recording::{Recording, Source};

/// The chain of work and waiting that set the elapsed time.
pub(crate) struct CriticalPath {
    /// In the order of time, with no gaps.
    pub legs: Vec<PathSegment>,
    pub threads: Vec<PathThread>,
    /// The same time by cause and by thread.
    pub profile: Profile,
}

pub(crate) struct PathThread {
    pub id: u64,
    pub pid: Option<u32>,
    pub is_address: bool,
    pub name: String,
    pub command: Option<String>,
}

pub(crate) struct PathSegment {
    pub time: TimeRange,
    /// An index into the path's threads.
    pub thread: usize,
    pub phase: Phase,
    pub cause: WaitReason,
    /// The profile's row that has most of it. A short run may have no sample.
    pub row: Option<EntryId>,
    pub woken_by: Option<Box<str>>,
}

impl CriticalPath {
    pub fn elapsed(&self) -> u64 {
        self.legs.iter().map(|leg| leg.time.length()).sum()
    }
}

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

fn legs_of<'s>(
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

/// The weights on the critical path of an answer that has a schedule.
pub(crate) fn weigh(
    answer: &Aggregate,
    source: &Source,
    view: &View,
    insight: &mut StackClassifier<'_>,
) -> Option<Aggregate> {
    let schedule = answer.schedule.as_ref()?;
    let catalog = &source.catalog;
    let legs = legs_of(schedule, source, view, insight);
    let mut weighed = weigh_path(
        schedule,
        catalog,
        &legs,
        answer.weighed.weight.clone(),
        view.event_options().detail,
    );
    weighed.warnings.extend(schedule.warning.clone());
    if !schedule.has_wakes
        && legs
            .iter()
            .any(|leg| leg.phase == Phase::Unknown && leg.pause.is_some())
    {
        weighed.warnings.push(
            AnalysisNotice::NoWakeups {
                recorder: catalog.conventions.recorder,
            }
            .into(),
        );
    }
    let mut outcome = answer.outcome.clone();
    outcome.extent = legs
        .iter()
        .map(|leg| leg.time)
        .reduce(TimeRange::hull)
        .or(outcome.extent);
    Some(Aggregate {
        weighed,
        purpose: answer.purpose,
        heap_rows: answer.heap_rows.clone(),
        heap_facts: answer.heap_facts.clone(),
        schedule: None,
        outcome,
        lacking: answer.lacking.clone(),
    })
}

impl View {
    /// The view that [`Recording::critical_path`] takes.
    pub(crate) fn for_critical_path(self) -> Self {
        let mut view = self
            .critical(true)
            .weight(Weight::Wall)
            .by(Granularity::Cause);
        view.events.detail.times = TimeDetail::Exact;
        view
    }
}

impl Recording {
    pub(crate) fn critical_path(&self, view: &View) -> Result<CriticalPath> {
        if view.rules.picks_stacks() {
            return Err(Error::usage(
                "the legs of a path add up to its length, so --focus and --ignore do not apply",
            ));
        }
        let answers = self.answer_each(view)?;
        let mut insight = StackClassifier::new(self);
        let source = &self.sources[0];
        let legs = answers[0]
            .schedule
            .as_ref()
            .map(|schedule| legs_of(schedule, source, view, &mut insight));
        let profile = self.profile_of(view, &answers)?.profile;
        let mut path = CriticalPath {
            legs: Vec::new(),
            threads: Vec::new(),
            profile,
        };
        if let Some((schedule, legs)) = answers[0].schedule.as_ref().zip(legs) {
            path.describe(schedule, &source.catalog, &legs, &mut insight);
        }
        Ok(path)
    }
}

impl CriticalPath {
    fn describe(
        &mut self,
        schedule: &Schedule,
        catalog: &Catalog,
        legs: &[Segment<'_>],
        insight: &mut StackClassifier<'_>,
    ) {
        let mut samples = self.profile.counted();
        samples.sort_by_key(|&index| self.profile.sample(index).time);
        let mut later = &samples[..];
        let mut places = Map::default();
        let records_wakes = catalog.records_wakes();
        for leg in legs {
            let count =
                later.partition_point(|&index| self.profile.sample(index).time < leg.time.end);
            let own = later.split_off(..count).unwrap_or_default();
            let thread = *places.entry(leg.track).or_insert_with(|| {
                self.threads
                    .push(PathThread::of(catalog, schedule[leg.track].thread));
                self.threads.len() - 1
            });
            let ties = leg.pause.map(|pause| pause.ties).unwrap_or_default();
            let cause = insight.cause(
                leg.pause.map(|pause| pause.spot.stack).unwrap_or_default(),
                &WaitKey::of(leg.phase, ties),
            );
            let woken_by = match ties.waking {
                Some(Waking { waker, .. }) => {
                    Some(waker_name(catalog, waker, insight.wake_source(catalog, &waker)).into())
                }
                None if leg.phase != Phase::Waiting || ties.is_unended => None,
                None => unseen_waker(cause, records_wakes).map(Box::from),
            };
            self.legs.push(PathSegment {
                time: leg.time,
                thread,
                phase: leg.phase,
                woken_by,
                cause,
                row: self.heaviest_row(own),
            });
        }
    }

    fn heaviest_row(&self, samples: &[u32]) -> Option<EntryId> {
        let mut weights = std::collections::BTreeMap::new();
        for &index in samples {
            let row = self.profile.rows_of(index).last()?;
            *weights.entry(row).or_insert(0) += self.profile.sample(index).weight;
        }
        weights
            .into_iter()
            .max_by_key(|&(_, weight)| weight)
            .map(|(row, _)| row)
    }
}

impl PathThread {
    pub(crate) fn of(catalog: &Catalog, id: ThreadId) -> Self {
        let thread = catalog[id];
        Self {
            id: thread.id,
            pid: thread.pid,
            is_address: catalog.conventions.recorder == Recorder::Osv,
            name: catalog.thread_name(id).to_owned(),
            command: thread.pid.and_then(|pid| catalog.host.command_line(pid)),
        }
    }
}
