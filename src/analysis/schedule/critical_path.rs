//! Finds the critical path: the chain of work and waiting that set the elapsed time.
//!
//! The walk starts at the end and goes back in time. It stays on a thread while that thread runs.
//! At a wait that another thread ended, it moves to that thread, since the waker's work is what the
//! wait was for. At a thread's start, it moves to the parent.

use super::waiters::Waiters;
use super::{Pause, PauseKind, Schedule, ThreadStart, TrackId, TrackTime};

use crate::analysis::waits::wait_counter::ThreadPhase;
use crate::model::{Catalog, TimeRange, Waker};

/// A wait for an exit is matched against at most this many of the threads that ended last before
/// the waiter resumed.
const MAX_EXITS_TRIED: usize = 16;
/// On an idle machine, an exiting process closes its files and signals its parent within this time
/// of its last event.
const IDLE_EXIT_DELAY_NS: u64 = 50_000_000;

/// Tells the walk what only the function names on a stack can show. It is implemented where stacks
/// have been symbolized.
pub trait WaitClassifier {
    /// Whether the waker's thread itself did the waking, rather than an interrupt that happened to
    /// arrive while it ran.
    fn is_thread_wakeup(&mut self, waker: &Waker) -> bool;

    /// What had to happen for `pause` to end.
    fn dependency(&mut self, pause: &Pause) -> WaitDependency;
}

/// What a wait needs in order to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitDependency {
    /// Only the passing of time, or a device.
    Nobody,
    /// The end of a child process.
    ChildExit,
    /// The end of another thread of the same process.
    ThreadExit,
    /// Data or a signal, which the end of another process may bring.
    Message,
    /// Any other action of another thread, such as the release of a lock.
    Somebody,
}

impl WaitDependency {
    /// Whether the thread itself started what it waits for, as with a sleep. Otherwise it may be
    /// idle, and waiting for a request.
    fn is_self_imposed(self) -> bool {
        matches!(self, Self::Nobody | Self::ChildExit | Self::ThreadExit)
    }
}

/// A part of the critical path that is on one thread and in one phase.
#[derive(Debug, Clone, Copy)]
pub struct CriticalSegment<'s> {
    pub track: TrackId,
    pub time: TimeRange,
    pub phase: ThreadPhase,
    /// The pause that the segment is a part of, if any.
    pub pause: Option<&'s Pause>,
}

/// Returns the segments of the critical path in time order, without gaps or overlaps. They cover
/// the slowest call if the filter singles out calls, and otherwise the time slice.
pub fn critical_path<'s>(
    schedule: &'s Schedule,
    catalog: &Catalog,
    classifier: &mut dyn WaitClassifier,
) -> Vec<CriticalSegment<'s>> {
    let (track, range) = match schedule.slowest_call {
        Some(call) => (
            Some(call.track),
            schedule.extent.clip(call.time).unwrap_or(call.time),
        ),
        None => (last_to_run(schedule), schedule.extent),
    };
    let Some(track) = track else {
        return Vec::new();
    };
    let ended = (0..)
        .map(TrackId)
        .zip(&schedule.tracks)
        .filter(|(_, track)| track.has_ended);
    let mut exits: Vec<_> = ended
        .map(|(track, ended)| TrackTime {
            track,
            time: ended.seen.end,
        })
        .collect();
    exits.sort_by_key(|exit| exit.time);
    let mut walk = PathWalk {
        schedule,
        catalog,
        classifier,
        exits,
        max_exit_delay: max_exit_delay(schedule),
        records_wakes: catalog.has_all_wakeups(),
        unvisited: schedule
            .tracks
            .iter()
            .map(|track| track.pauses.len())
            .collect(),
        start: range.start,
        at: TrackTime {
            track,
            time: range.end,
        },
        waiters: Waiters::default(),
        segments: Vec::new(),
    };
    // The recording may go on after the thread has ended.
    if schedule[track].has_ended && range.end > schedule[track].seen.end.saturating_add(1) {
        walk.back_to(schedule[track].seen.end, ThreadPhase::Unknown, None);
    }
    while walk.at.time > range.start {
        walk.step();
    }
    walk.segments.reverse();
    walk.segments
}

/// How long after an exit the thread that it woke may resume. On a busy machine both have to wait
/// for a CPU, unseen, and the one that exits may have to do so twice.
fn max_exit_delay(schedule: &Schedule) -> u64 {
    let pauses = schedule.tracks.iter().flat_map(|track| &track.pauses);
    let preempted = pauses.filter(|pause| pause.kind == PauseKind::Preempted);
    let longest = preempted.map(|pause| pause.time.length()).max();
    IDLE_EXIT_DELAY_NS.saturating_add(longest.unwrap_or(0).saturating_mul(3))
}

/// Of the selected threads, the one that ran last before the end of the time slice.
fn last_to_run(schedule: &Schedule) -> Option<TrackId> {
    let end = schedule.extent.end;
    let selected = (0..)
        .map(TrackId)
        .zip(&schedule.tracks)
        .filter(|(_, track)| track.is_selected && track.seen.start < end);
    // The recording may have lost sight of a thread that is not seen to wait again, so the thread's
    // last event counts, and not the end of the slice.
    let last_run = |id: &TrackId| {
        let track = &schedule[*id];
        let runs = track.runs(track.seen.end).take_while(|run| run.start < end);
        runs.last().map_or(track.seen.start, |run| run.end.min(end))
    };
    selected.map(|(id, _)| id).max_by_key(last_run)
}

/// The state of the walk back in time.
struct PathWalk<'s, 'w> {
    schedule: &'s Schedule,
    catalog: &'w Catalog,
    classifier: &'w mut dyn WaitClassifier,
    /// The end of each thread that ended, in time order.
    exits: Vec<TrackTime>,
    max_exit_delay: u64,
    /// Whether every wake-up by a recorded thread is in the input.
    records_wakes: bool,
    /// For each track, how many of its pauses the walk has yet to pass. Crossing a pause lowers the
    /// count, which ensures that the walk ends.
    unvisited: Vec<usize>,
    /// The time at which the walk stops.
    start: u64,
    /// The thread and the time that the walk has reached.
    at: TrackTime,
    waiters: Waiters,
    /// The segments so far, latest first.
    segments: Vec<CriticalSegment<'s>>,
}

impl<'s> PathWalk<'s, '_> {
    /// Covers the time back to `time` with one segment on the current thread.
    fn back_to(&mut self, time: u64, phase: ThreadPhase, pause: Option<&'s Pause>) {
        let time = TimeRange {
            start: time.clamp(self.start, self.at.time),
            end: self.at.time,
        };
        if time.length() > 0 {
            self.segments.push(CriticalSegment {
                track: self.at.track,
                time,
                phase,
                pause,
            });
        }
        self.at.time = time.start;
    }

    /// Covers the time back to `time`, in which the thread is not seen to wait. It counts as
    /// running, except where a ring buffer that wrapped may have lost its waits.
    fn run_back_to(&mut self, time: u64) {
        self.back_to(
            time.max(self.catalog.complete_from.unwrap_or(0)),
            ThreadPhase::Running,
            None,
        );
        self.back_to(time, ThreadPhase::Unknown, None);
    }

    /// Covers the time back to `start`, in which the thread may have been idle. If a thread that
    /// waits for this one ran in that time, it made the request, and the walk moves there instead.
    fn idle_back_to(&mut self, start: u64, phase: ThreadPhase, pause: Option<&'s Pause>) {
        let requester = self.waiters.take_requester(
            self.schedule,
            TimeRange {
                start,
                end: self.at.time,
            },
        );
        self.back_to(
            requester.map_or(start, |requester| requester.time),
            phase,
            pause,
        );
        self.at.track = requester.map_or(self.at.track, |requester| requester.track);
    }

    /// Moves from a thread that is in `pause` to the thread that ended the pause.
    fn follow(&mut self, pause: &Pause, waker: TrackId) {
        self.waiters.add(
            TrackTime {
                track: self.at.track,
                time: pause.time.start,
            },
            self.at.time,
        );
        self.at.track = waker;
    }

    /// Goes back over the current thread's running time, and then over the pause or the thread's
    /// start that came before it.
    fn step(&mut self) {
        let track = &self.schedule[self.at.track];
        let unvisited = &mut self.unvisited[self.at.track.index()];
        let earlier =
            track.pauses[..*unvisited].partition_point(|pause| pause.time.start < self.at.time);
        *unvisited = earlier.saturating_sub(1);
        if let Some(pause) = track.pauses[..earlier].last() {
            self.run_back_to(pause.time.end);
            return self.cross_pause(pause);
        }
        self.run_back_to(track.seen.start);
        let first_wakeup = track
            .first_wakeup
            .filter(|first_wakeup| self.classifier.is_thread_wakeup(&first_wakeup.waking.waker));
        let woken = first_wakeup.map(|first_wakeup| ThreadStart {
            parent: first_wakeup.waker,
            time: first_wakeup.waking.time,
        });
        // The track of a parent or of a first waker is older than this one, so moving to it cannot
        // go on for ever.
        match track.creation.or(woken) {
            Some(start) => {
                if self.schedule.has_switches {
                    self.back_to(start.time, ThreadPhase::Ready, None);
                } else {
                    self.run_back_to(start.time);
                }
                self.waiters.forget_later_than(self.at.time);
                self.at.track = start.parent;
            }
            None => self.idle_back_to(self.start, ThreadPhase::Unknown, None),
        }
    }

    /// Goes back over a pause, or moves to the thread that ended it.
    fn cross_pause(&mut self, pause: &'s Pause) {
        if pause.kind == PauseKind::Preempted {
            return self.back_to(pause.time.start, ThreadPhase::Ready, Some(pause));
        }
        if let Some(waking) = pause
            .attribution
            .waking
            .filter(|waking| waking.time <= self.at.time)
        {
            self.back_to(
                waking.time.max(pause.time.start),
                ThreadPhase::Ready,
                Some(pause),
            );
            if let Some(waker) = pause
                .waker
                .filter(|_| self.classifier.is_thread_wakeup(&waking.waker))
            {
                return self.follow(pause, waker);
            }
        }
        if pause.kind == PauseKind::Lost {
            return self.idle_back_to(pause.time.start, ThreadPhase::Unknown, None);
        }
        let dependency = self.classifier.dependency(pause);
        if let Some(exit) = self.awaited_exit(pause, dependency) {
            self.back_to(exit.time, ThreadPhase::Waiting, Some(pause));
            return self.follow(pause, exit.track);
        }
        let is_explained = pause.attribution.waking.is_some()
            || dependency == WaitDependency::Nobody
            || self.records_wakes;
        let phase = if is_explained {
            ThreadPhase::Waiting
        } else {
            ThreadPhase::Unknown
        };
        if dependency.is_self_imposed() {
            self.back_to(pause.time.start, phase, Some(pause));
        } else {
            self.idle_back_to(pause.time.start, phase, Some(pause));
        }
    }

    /// The exit that `pause` was waiting for: the last suitable one during the pause. The wake-up
    /// itself is often missing, since a thread is no longer traced while it exits.
    fn awaited_exit(&self, pause: &Pause, dependency: WaitDependency) -> Option<TrackTime> {
        let pid = |track: TrackId| self.catalog[self.schedule[track].thread].pid;
        let own = pid(self.at.track);
        let is_awaited = |exit: &&TrackTime| match dependency {
            WaitDependency::ThreadExit => exit.track != self.at.track && pid(exit.track) == own,
            WaitDependency::ChildExit => {
                pid(exit.track) != own
                    && self.schedule[exit.track]
                        .creation
                        .is_none_or(|start| pid(start.parent) == own)
            }
            WaitDependency::Message => {
                let is_recent = self.at.time - exit.time < self.max_exit_delay;
                is_recent && pause.attribution.waking.is_none() && pid(exit.track) != own
            }
            WaitDependency::Nobody | WaitDependency::Somebody => false,
        };
        // A wait that goes on past the end of the slice was not ended by an exit within it.
        let is_over = (pause.time.end <= self.at.time && !pause.attribution.is_unended)
            || pause
                .attribution
                .waking
                .is_some_and(|own| own.time <= self.at.time);
        let before = &self.exits[..self.exits.partition_point(|exit| exit.time <= self.at.time)];
        let during = before
            .iter()
            .rev()
            .take(MAX_EXITS_TRIED)
            .take_while(|exit| exit.time >= pause.time.start);
        during.filter(|_| is_over).find(is_awaited).copied()
    }
}
