//! Every thread's life: its start, its samples, each time that it left the CPU, and its end.

pub(crate) mod builder;
pub(crate) mod critical_path;
pub(crate) mod critical_rows;
pub(crate) mod run_queues;
mod waiters;

use super::span::{WaitAttribution, Waking};
use crate::diagnostics::{Result, Warning};
use crate::model::{KindId, StackId, ThreadId, TimeRange, ids};

ids! {
    /// One life of a thread id. Ids are used again.
    TrackId,
}

/// The place of a sample or of a pause.
#[derive(Debug, Clone, Copy, Default)]
pub struct ThreadLocation {
    pub stack: StackId,
    pub kind: KindId,
    pub thread: ThreadId,
    pub cpu: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct CpuSample {
    pub spot: ThreadLocation,
    pub time: u64,
    pub period: u64,
}

/// A time on one track. They are ordered by time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackTime {
    pub time: u64,
    pub track: TrackId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PauseKind {
    Blocked,
    Preempted,
    /// The start of a wait is missing from the recording, so the thread may have been blocked for any part of this time.
    Lost,
}

/// A time for which a thread did not run, or is not known to have run.
#[derive(Debug, Clone, Copy)]
pub struct Pause {
    pub spot: ThreadLocation,
    pub time: TimeRange,
    pub kind: PauseKind,
    pub ties: WaitAttribution,
    /// The track of the waker's thread, if that has one.
    pub waker: Option<TrackId>,
}

#[derive(Debug, Clone, Copy)]
pub struct ThreadStart {
    pub parent: TrackId,
    pub time: u64,
}

/// The wake-up of a thread that had not been seen before.
#[derive(Debug, Clone, Copy)]
pub struct FirstWakeup {
    pub waking: Waking,
    pub waker: TrackId,
}

#[derive(Debug, Clone)]
pub struct Track {
    /// Under its last name.
    pub thread: ThreadId,
    pub birth: Option<ThreadStart>,
    pub first_wakeup: Option<FirstWakeup>,
    /// From its first event to its last.
    pub seen: TimeRange,
    pub has_ended: bool,
    /// Whether the user's choice of threads and processes has it.
    pub is_picked: bool,
    /// Both in the order of time.
    pub pauses: Vec<Pause>,
    pub ticks: Vec<CpuSample>,
}

/// The slowest of the calls or waits that the user picked.
#[derive(Debug, Clone, Copy)]
pub struct SlowestCall {
    pub track: TrackId,
    pub time: TimeRange,
}

/// Its size follows the number of samples and switches.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub tracks: Vec<Track>,
    /// The part of the input's time that the slice covers.
    pub extent: TimeRange,
    pub slowest_call: Option<SlowestCall>,
    /// Whether every time that a thread took or left a CPU is known.
    pub has_switches: bool,
    /// Whether any wake-up was recorded, and any thread's end.
    pub has_wakes: bool,
    pub has_ends: bool,
    pub warning: Option<Warning>,
}

impl Track {
    /// When it started, or else when it was first seen.
    pub fn start(&self) -> u64 {
        self.birth.map_or(self.seen.start, |birth| birth.time)
    }

    /// The end of its latest pause, or 0.
    fn last_resumed(&self) -> u64 {
        self.pauses.last().map_or(0, |last| last.time.end)
    }

    /// Allows for the events that wrapped rings lost before `complete_from`. The recording lasts until `end`.
    fn allow_for_losses(&mut self, complete_from: u64, end: u64) {
        // The wake-up that ended such a wait may be lost too, and the one that is left be for an earlier wait.
        for pause in self
            .pauses
            .iter_mut()
            .filter(|pause| pause.kind == PauseKind::Lost)
        {
            pause
                .ties
                .waking
                .take_if(|waking| waking.time < complete_from);
        }
        // A thread that has neither waited nor resumed since then may have gone silent because it is blocked.
        if self.last_resumed() < complete_from {
            self.pauses.push(Pause {
                spot: ThreadLocation {
                    thread: self.thread,
                    ..ThreadLocation::default()
                },
                time: TimeRange {
                    start: self.seen.end.max(self.last_resumed()),
                    end,
                },
                kind: PauseKind::Lost,
                ties: WaitAttribution::default(),
                waker: None,
            });
        }
    }

    /// The times between its pauses. It is taken to go on until `end` unless it ended.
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
    pub fn has_pauses(&self) -> bool {
        self.tracks
            .iter()
            .flat_map(|track| &track.pauses)
            .any(|pause| pause.kind != PauseKind::Lost)
    }

    pub fn visit_stacks(
        &mut self,
        mut visit: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        for track in &mut self.tracks {
            track
                .ticks
                .iter_mut()
                .try_for_each(|sample| visit(&mut sample.spot.stack))?;
            track
                .first_wakeup
                .iter_mut()
                .try_for_each(|first_wakeup| visit(&mut first_wakeup.waking.waker.stack))?;
            for pause in &mut track.pauses {
                visit(&mut pause.spot.stack)?;
                pause
                    .ties
                    .waking
                    .iter_mut()
                    .try_for_each(|waking| visit(&mut waking.waker.stack))?;
            }
        }
        Ok(())
    }
}

impl std::ops::Index<TrackId> for Schedule {
    type Output = Track;

    fn index(&self, id: TrackId) -> &Track {
        &self.tracks[id.index()]
    }
}
