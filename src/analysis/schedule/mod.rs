//! The life of every thread: its start, its samples, each time that it left the CPU, and its end.
//!
//! `builder` makes a [`Schedule`] from events. `critical_path` finds in it the chain of work that
//! set the elapsed time, and `critical_rows` turns that chain into weights on stacks.

pub(crate) mod builder;
pub(crate) mod critical_path;
pub(crate) mod critical_rows;
pub(crate) mod run_queues;
#[cfg(test)]
mod tests;
mod waiters;

use super::span::{WaitAttribution, WakeEvent};
use crate::diagnostics::{Result, Warning};
use crate::model::{KindId, StackId, ThreadId, TimeRange, ids};

ids! {
    /// An index into [`Schedule::tracks`]. The system reuses thread ids, so one of those may have
    /// several tracks.
    TrackId,
}

/// Where a thread was when it was sampled or paused, and the kind of event that says so.
#[derive(Debug, Clone, Copy, Default)]
pub struct ThreadLocation {
    pub stack: StackId,
    pub kind: KindId,
    pub thread: ThreadId,
    pub cpu: u32,
}

/// A sample of a running thread. Its `period` is in the unit of its kind of event.
#[derive(Debug, Clone, Copy)]
pub struct CpuSample {
    pub location: ThreadLocation,
    pub time: u64,
    pub period: u64,
}

/// A moment on one track. Moments are ordered by time first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackTime {
    pub time: u64,
    pub track: TrackId,
}

/// Why a thread did not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PauseKind {
    Blocked,
    Preempted,
    /// The start of a wait is missing from the recording, so the thread may have been blocked for
    /// any part of this time.
    Lost,
}

/// A time for which a thread did not run, or is not known to have run.
#[derive(Debug, Clone, Copy)]
pub struct Pause {
    pub location: ThreadLocation,
    pub time: TimeRange,
    pub kind: PauseKind,
    pub attribution: WaitAttribution,
    /// The track of the waker's thread, if that has one.
    pub waker: Option<TrackId>,
}

/// Which thread created a thread, and when.
#[derive(Debug, Clone, Copy)]
pub struct ThreadStart {
    pub parent: TrackId,
    pub time: u64,
}

/// The wake-up of a thread that had not been seen before.
#[derive(Debug, Clone, Copy)]
pub struct FirstWakeup {
    pub waking: WakeEvent,
    pub waker: TrackId,
}

/// One thread, from its start to its end.
#[derive(Debug, Clone)]
pub struct ThreadTrack {
    /// The thread, under the last name that it had.
    pub thread: ThreadId,
    /// Its creation, if that was recorded.
    pub creation: Option<ThreadStart>,
    pub first_wakeup: Option<FirstWakeup>,
    /// The time from its first event to its last.
    pub seen: TimeRange,
    pub has_ended: bool,
    /// Whether the filter's threads and processes include it.
    pub is_selected: bool,
    /// Its pauses, in time order. They do not overlap.
    pub pauses: Vec<Pause>,
    /// Its samples, in time order.
    pub samples: Vec<CpuSample>,
}

/// The slowest of the calls or waits that pass the filter.
#[derive(Debug, Clone, Copy)]
pub struct SlowestCall {
    pub track: TrackId,
    pub time: TimeRange,
}

/// When each thread of one input ran and waited. Unlike the other aggregates, it grows with the
/// number of samples and context switches.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub tracks: Vec<ThreadTrack>,
    /// The part of the input's time that the slice covers.
    pub extent: TimeRange,
    pub slowest_call: Option<SlowestCall>,
    /// Whether every time that a thread took or left a CPU is known.
    pub has_switches: bool,
    /// Whether any wake-up was recorded.
    pub has_wakeups: bool,
    /// Whether the end of any thread was recorded.
    pub has_exits: bool,
    /// Set if context switches are missing from the input.
    pub warning: Option<Warning>,
}

impl ThreadTrack {
    /// When it started, or else when it was first seen.
    pub fn start(&self) -> u64 {
        self.creation.map_or(self.seen.start, |birth| birth.time)
    }

    /// The end of its latest pause, or 0.
    fn last_resumed(&self) -> u64 {
        self.pauses.last().map_or(0, |last| last.time.end)
    }

    /// Allows for the events before `complete_from` that were overwritten when ring buffers
    /// wrapped. The recording lasts until `end`.
    fn allow_for_losses(&mut self, complete_from: u64, end: u64) {
        // The wake-up that ended a lost wait may be lost too. The one that remains may then belong
        // to an earlier wait.
        for pause in self
            .pauses
            .iter_mut()
            .filter(|pause| pause.kind == PauseKind::Lost)
        {
            pause
                .attribution
                .waking
                .take_if(|waking| waking.time < complete_from);
        }
        // A thread that has neither waited nor resumed since then may have gone silent because it
        // is blocked.
        if self.last_resumed() < complete_from {
            self.pauses.push(Pause {
                location: ThreadLocation {
                    thread: self.thread,
                    ..ThreadLocation::default()
                },
                time: TimeRange {
                    start: self.seen.end.max(self.last_resumed()),
                    end,
                },
                kind: PauseKind::Lost,
                attribution: WaitAttribution::default(),
                waker: None,
            });
        }
    }

    /// The times between the thread's pauses. A thread whose end was not recorded is taken to go on
    /// until `end`.
    pub fn runs(&self, end: u64) -> impl Iterator<Item = TimeRange> {
        let end = if self.has_ended { self.seen.end } else { end };
        let starts = [self.seen.start]
            .into_iter()
            .chain(self.pauses.iter().map(|pause| pause.time.end));
        let ends = self
            .pauses
            .iter()
            .map(|pause| pause.time.start)
            .chain([end]);
        starts
            .zip(ends)
            .map(|(start, end)| TimeRange { start, end })
            .filter(|run| run.length() > 0)
    }
}

impl Schedule {
    /// Whether any thread is known to have blocked or been preempted.
    pub fn has_pauses(&self) -> bool {
        self.tracks
            .iter()
            .flat_map(|track| &track.pauses)
            .any(|pause| pause.kind != PauseKind::Lost)
    }

    /// Calls `visit` with every stack id in the schedule, so that they can be listed or renumbered.
    pub fn visit_stacks(
        &mut self,
        mut visit: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        for track in &mut self.tracks {
            track
                .samples
                .iter_mut()
                .try_for_each(|sample| visit(&mut sample.location.stack))?;
            track
                .first_wakeup
                .iter_mut()
                .try_for_each(|first_wakeup| visit(&mut first_wakeup.waking.waker.stack))?;
            for pause in &mut track.pauses {
                visit(&mut pause.location.stack)?;
                pause
                    .attribution
                    .waking
                    .iter_mut()
                    .try_for_each(|waking| visit(&mut waking.waker.stack))?;
            }
        }
        Ok(())
    }
}

impl std::ops::Index<TrackId> for Schedule {
    type Output = ThreadTrack;

    fn index(&self, id: TrackId) -> &ThreadTrack {
        &self.tracks[id.index()]
    }
}
