//! The critical path of a recording as a list of segments, each with its thread and wait reason.

use crate::analysis::{
    Aggregate, CriticalSegment, Schedule, ThreadPhase, TimeDetail, WaitKey, WakeEvent,
};
use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Map, RecorderFamily, ThreadId, TimeRange, Weight};
use crate::profile::build::assemble::{analyse_each, profile_of};
use crate::profile::build::critical::segments_of;
use crate::profile::build::wait_stacks::{unrecorded_waker, waker_name};
use crate::profile::frames::classifier::StackClassifier;
use crate::profile::{EntryId, Granularity, Profile, View, WaitReason};
use crate::recording::Recording;

/// The chain of work and waiting that set the elapsed time.
pub(crate) struct CriticalPath {
    /// The segments in time order, with no gaps between them.
    pub segments: Vec<PathSegment>,
    pub threads: Vec<PathThread>,
    /// A profile of the path's time, by wait reason and by thread.
    pub profile: Profile,
}

/// A thread that the critical path passes through.
pub(crate) struct PathThread {
    pub id: u64,
    pub pid: Option<u32>,
    /// Whether `id` is an address, as it is in OSv.
    pub is_address: bool,
    pub name: String,
    pub command: Option<String>,
}

/// A span of the critical path during which one thread stayed in one phase.
pub(crate) struct PathSegment {
    pub time: TimeRange,
    /// An index into the path's threads.
    pub thread: usize,
    pub phase: ThreadPhase,
    pub cause: WaitReason,
    /// The row of the path's profile with most of the segment's time. A short run may have no
    /// sample.
    pub row: Option<EntryId>,
    pub woken_by: Option<Box<str>>,
}

impl CriticalPath {
    /// Adapts `view` to what [`CriticalPath::new`] needs.
    pub(crate) fn view(view: View) -> View {
        let mut view = view
            .critical(true)
            .weight(Weight::Wall)
            .by(Granularity::Cause);
        view.events.detail.times = TimeDetail::Exact;
        view
    }

    /// Computes the path. `view` must come from [`CriticalPath::view`].
    pub(crate) fn new(recording: &Recording, view: &View) -> Result<Self> {
        if view.rules.filters_stacks() {
            let error =
                "the segments of a path add up to its length, so none can be left out by its stack";
            return Err(Error::usage(error).with_hint("--focus and --ignore do not apply"));
        }
        let results = analyse_each(recording, view)?;
        let profile = profile_of(recording, view, &results)?.profile;
        let mut path = CriticalPath {
            segments: Vec::new(),
            threads: Vec::new(),
            profile,
        };
        if let Aggregate::Schedule(schedule) = &results[0].aggregate {
            let source = &recording.sources[0];
            let mut classifier = StackClassifier::new(recording);
            let segments = segments_of(schedule, source, view, &mut classifier);
            path.add_segments(schedule, &source.catalog, &segments, &mut classifier);
        }
        Ok(path)
    }

    pub fn elapsed(&self) -> u64 {
        self.segments
            .iter()
            .map(|segment| segment.time.length())
            .sum()
    }

    /// Adds `segments` to the path, each with its thread, wait reason and waker.
    fn add_segments(
        &mut self,
        schedule: &Schedule,
        catalog: &Catalog,
        segments: &[CriticalSegment<'_>],
        classifier: &mut StackClassifier<'_>,
    ) {
        let mut samples = self.profile.nonzero_samples();
        samples.sort_by_key(|&index| self.profile.sample(index).time);
        let mut later = &samples[..];
        let mut thread_indexes = Map::default();
        let records_wakes = catalog.has_all_wakeups();
        for segment in segments {
            let count =
                later.partition_point(|&index| self.profile.sample(index).time < segment.time.end);
            let own = later.split_off(..count).unwrap_or_default();
            let thread = *thread_indexes.entry(segment.track).or_insert_with(|| {
                self.threads
                    .push(PathThread::of(catalog, schedule[segment.track].thread));
                self.threads.len() - 1
            });
            let attribution = segment
                .pause
                .map(|pause| pause.attribution)
                .unwrap_or_default();
            let cause = classifier.wait_reason(
                segment
                    .pause
                    .map(|pause| pause.location.stack)
                    .unwrap_or_default(),
                &WaitKey::of(segment.phase, attribution),
            );
            let woken_by = match attribution.waking {
                Some(WakeEvent { waker, .. }) => {
                    Some(waker_name(catalog, waker, classifier.wake_source(catalog, &waker)).into())
                }
                None if segment.phase != ThreadPhase::Waiting || attribution.is_unended => None,
                None => unrecorded_waker(cause, records_wakes).map(Box::from),
            };
            self.segments.push(PathSegment {
                time: segment.time,
                thread,
                phase: segment.phase,
                woken_by,
                cause,
                row: self.heaviest_row(own),
            });
        }
    }

    /// The outermost frame that has the most weight among `samples`.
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
            is_address: catalog.conventions.recorder == RecorderFamily::Osv,
            name: catalog.thread_name(id).to_owned(),
            command: thread.pid.and_then(|pid| catalog.host.command_line(pid)),
        }
    }
}
