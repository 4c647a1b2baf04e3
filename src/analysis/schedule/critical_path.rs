//! The chain of work and waiting that set the elapsed time, found by walking back from its end.

use super::waiters::Waiters;
use super::{Pause, PauseKind, Schedule, ThreadStart, TrackId, TrackTime};
use crate::analysis::span::Waker;
use crate::analysis::waits::wait_counter::Phase;
use crate::model::{Catalog, TimeRange};

/// A waiter is taken to have waited for one of this many threads that ended last before it went on.
const MAX_EXITS_TRIED: usize = 16;
/// A process closes its files and signals its parent within this many nanoseconds of its last event.
const MAX_EXIT_DELAY_NS: u64 = 50_000_000;

/// What only the names on a stack can tell.
pub trait WaitClassifier {
    /// Whether the waker's thread itself did the waking, rather than an interrupt of it.
    fn is_own_act(&mut self, waker: &Waker) -> bool;

    fn need(&mut self, pause: &Pause) -> WaitDependency;
}

/// What a wait needs in order to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitDependency {
    /// Only time to pass, or a device.
    Nobody,
    /// The end of another process, or of another thread of its own.
    ChildExit,
    ThreadExit,
    /// Data or a signal, which the end of another process may bring.
    Message,
    Somebody,
}

impl WaitDependency {
    /// Whether the thread set off what it waits for, as with a sleep. Otherwise it may be idle, waiting for a request.
    fn is_self_imposed(self) -> bool {
        matches!(self, Self::Nobody | Self::ChildExit | Self::ThreadExit)
    }
}

/// A stretch of the path on one thread.
#[derive(Debug, Clone, Copy)]
pub struct Segment<'s> {
    pub track: TrackId,
    pub time: TimeRange,
    pub phase: Phase,
    /// The pause that it is a part of.
    pub pause: Option<&'s Pause>,
}

/// The legs in the order of time. They cover the slowest call if the user picked calls, and otherwise the slice.
pub fn critical_path<'s>(
    schedule: &'s Schedule,
    catalog: &Catalog,
    classifier: &mut dyn WaitClassifier,
) -> Vec<Segment<'s>> {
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
        records_wakes: catalog.records_wakes(),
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
        walk.back_to(schedule[track].seen.end, Phase::Unknown, None);
    }
    while walk.at.time > range.start {
        walk.step();
    }
    walk.segments.reverse();
    walk.segments
}

/// Of the picked threads, the one that ran last before the end of the slice.
fn last_to_run(schedule: &Schedule) -> Option<TrackId> {
    let end = schedule.extent.end;
    let picked = (0..)
        .map(TrackId)
        .zip(&schedule.tracks)
        .filter(|(_, track)| track.is_picked && track.seen.start < end);
    // A thread that is not seen to wait again may have been lost sight of, so its last event counts, not the end.
    let last_run = |id: &TrackId| {
        let track = &schedule[*id];
        let runs = track.runs(track.seen.end).take_while(|run| run.start < end);
        runs.last().map_or(track.seen.start, |run| run.end.min(end))
    };
    picked.map(|(id, _)| id).max_by_key(last_run)
}

struct PathWalk<'s, 'w> {
    schedule: &'s Schedule,
    catalog: &'w Catalog,
    classifier: &'w mut dyn WaitClassifier,
    /// In the order of time.
    exits: Vec<TrackTime>,
    records_wakes: bool,
    /// By track, how many of its pauses lie ahead of the walk. Each step lowers one, so the walk ends.
    unvisited: Vec<usize>,
    start: u64,
    at: TrackTime,
    waiters: Waiters,
    /// Latest first.
    segments: Vec<Segment<'s>>,
}

impl<'s> PathWalk<'s, '_> {
    /// Covers the time back to `time` with one leg.
    fn back_to(&mut self, time: u64, phase: Phase, pause: Option<&'s Pause>) {
        let time = TimeRange {
            start: time.clamp(self.start, self.at.time),
            end: self.at.time,
        };
        if time.length() > 0 {
            self.segments.push(Segment {
                track: self.at.track,
                time,
                phase,
                pause,
            });
        }
        self.at.time = time.start;
    }

    /// Covers the time back to `time`, in which the thread is not seen to wait. A ring that wrapped may have lost waits.
    fn run_back_to(&mut self, time: u64) {
        self.back_to(
            time.max(self.catalog.complete_from.unwrap_or(0)),
            Phase::Running,
            None,
        );
        self.back_to(time, Phase::Unknown, None);
    }

    /// Goes back over time since `start` in which the thread may have been idle, or to the waiter that gave it work.
    fn idle_back_to(&mut self, start: u64, phase: Phase, pause: Option<&'s Pause>) {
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

    /// Leaves a thread in `pause` for the thread that ended that.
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
            .filter(|first_wakeup| self.classifier.is_own_act(&first_wakeup.waking.waker));
        let woken = first_wakeup.map(|first_wakeup| ThreadStart {
            parent: first_wakeup.waker,
            time: first_wakeup.waking.time,
        });
        // A parent's track is older than its child's, as is a first waker's, so this too comes to an end.
        match track.birth.or(woken) {
            Some(start) => {
                if self.schedule.has_switches {
                    self.back_to(start.time, Phase::Ready, None);
                } else {
                    self.run_back_to(start.time);
                }
                self.waiters.forget_later_than(self.at.time);
                self.at.track = start.parent;
            }
            None => self.idle_back_to(self.start, Phase::Unknown, None),
        }
    }

    /// Goes back over a pause, or to the thread that ended it.
    fn cross_pause(&mut self, pause: &'s Pause) {
        if pause.kind == PauseKind::Preempted {
            return self.back_to(pause.time.start, Phase::Ready, Some(pause));
        }
        if let Some(waking) = pause
            .ties
            .waking
            .filter(|waking| waking.time <= self.at.time)
        {
            self.back_to(waking.time.max(pause.time.start), Phase::Ready, Some(pause));
            if let Some(waker) = pause
                .waker
                .filter(|_| self.classifier.is_own_act(&waking.waker))
            {
                return self.follow(pause, waker);
            }
        }
        if pause.kind == PauseKind::Lost {
            return self.idle_back_to(pause.time.start, Phase::Unknown, None);
        }
        let dependency = self.classifier.need(pause);
        if let Some(exit) = self.awaited_exit(pause, dependency) {
            self.back_to(exit.time, Phase::Waiting, Some(pause));
            return self.follow(pause, exit.track);
        }
        let is_explained = pause.ties.waking.is_some()
            || dependency == WaitDependency::Nobody
            || self.records_wakes;
        let phase = if is_explained {
            Phase::Waiting
        } else {
            Phase::Unknown
        };
        if dependency.is_self_imposed() {
            self.back_to(pause.time.start, phase, Some(pause));
        } else {
            self.idle_back_to(pause.time.start, phase, Some(pause));
        }
    }

    /// The last thread to end during a wait for one. The wake-up is often missing, as a dying thread is not traced.
    fn awaited_exit(&self, pause: &Pause, dependency: WaitDependency) -> Option<TrackTime> {
        let pid = |track: TrackId| self.catalog[self.schedule[track].thread].pid;
        let own = pid(self.at.track);
        let is_awaited = |exit: &&TrackTime| match dependency {
            WaitDependency::ThreadExit => exit.track != self.at.track && pid(exit.track) == own,
            WaitDependency::ChildExit => {
                pid(exit.track) != own
                    && self.schedule[exit.track]
                        .birth
                        .is_none_or(|start| pid(start.parent) == own)
            }
            WaitDependency::Message => {
                let is_recent = self.at.time - exit.time < MAX_EXIT_DELAY_NS;
                is_recent && pause.ties.waking.is_none() && pid(exit.track) != own
            }
            WaitDependency::Nobody | WaitDependency::Somebody => false,
        };
        // A wait that goes on past the end of the slice was not ended by an exit within it.
        let is_over = (pause.time.end <= self.at.time && !pause.ties.is_unended)
            || pause
                .ties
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
