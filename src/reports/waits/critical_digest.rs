//! Summarises a critical path: its time by thread and wait reason, and its segments with the short
//! ones merged.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::critical_path::{CriticalPath, PathSegment};
use super::processes::brief_command;
use crate::analysis::Phase;
use crate::model::{Map, TimeRange};
use crate::profile::EntryId;

/// A segment shorter than 1/100 of the path is merged with its neighbours.
const SMALL_PART: u64 = 100;

/// One thread's time on the path.
pub(crate) struct Share {
    /// An index into the path's threads.
    pub thread: usize,
    pub time: u64,
    /// What the time was spent on, longest first.
    pub parts: Vec<Part>,
}

/// The nanoseconds of a thread's share that went to one row of the path's profile.
pub(crate) struct Part {
    pub row: EntryId,
    pub time: u64,
}

/// Consecutive segments of the path, which are shown as one line.
pub(crate) struct SegmentRun<'p> {
    pub time: TimeRange,
    /// How many segments were merged.
    pub legs: usize,
    /// The segment that represents the run, if the run is on one thread and long enough to matter.
    pub main: Option<&'p PathSegment>,
}

impl CriticalPath {
    /// The title of a thread: its name, or its command if the path has several processes, and its
    /// id.
    pub fn thread_title(&self, index: usize) -> String {
        let thread = &self.threads[index];
        let command = thread
            .command
            .as_deref()
            .filter(|_| self.threads.iter().any(|other| other.pid != thread.pid));
        let name = command.map_or_else(|| thread.name.clone(), brief_command);
        if thread.is_address {
            format!("{name} ({:#x})", thread.id)
        } else {
            format!("{name} ({})", thread.id)
        }
    }

    /// The time that nothing in the recording explains.
    pub fn unknown(&self) -> u64 {
        self.legs
            .iter()
            .filter(|leg| leg.phase == Phase::Unknown)
            .map(|leg| leg.time.length())
            .sum()
    }

    /// Each thread's time on the path, longest first.
    pub fn shares(&self) -> Vec<Share> {
        let mut by_thread = vec![BTreeMap::new(); self.threads.len()];
        for index in self.profile.counted() {
            let sample = self.profile.sample(index);
            let leg = self
                .legs
                .get(self.legs.partition_point(|leg| leg.time.end <= sample.time));
            if let Some((leg, row)) = leg.zip(self.profile.rows_of(index).last()) {
                *by_thread[leg.thread].entry(row).or_insert(0) += sample.weight;
            }
        }
        let share = |(thread, rows): (usize, BTreeMap<EntryId, u64>)| {
            let mut parts: Vec<_> = rows
                .into_iter()
                .map(|(row, time)| Part { row, time })
                .collect();
            parts.sort_by_key(|part| Reverse(part.time));
            Share {
                thread,
                time: parts.iter().map(|part| part.time).sum(),
                parts,
            }
        };
        let mut shares: Vec<_> = by_thread.into_iter().enumerate().map(share).collect();
        shares.sort_by_key(|share| Reverse(share.time));
        shares
    }

    /// Every segment as a run of its own.
    pub fn each_leg(&self) -> Vec<SegmentRun<'_>> {
        self.legs
            .iter()
            .map(|leg| SegmentRun {
                time: leg.time,
                legs: 1,
                main: Some(leg),
            })
            .collect()
    }

    /// The whole path as runs of merged segments. A thread's turns on and off a busy CPU are
    /// merged, and only a long wait stays on its own.
    pub fn stretches(&self) -> Vec<SegmentRun<'_>> {
        let small = self.elapsed() / SMALL_PART;
        let stands_alone = |leg: &PathSegment| {
            matches!(leg.phase, Phase::Waiting | Phase::Unknown) && leg.time.length() >= small
        };
        let mut stretches: Vec<SegmentRun<'_>> = Vec::new();
        for legs in self
            .legs
            .chunk_by(|a, b| a.thread == b.thread && !stands_alone(a) && !stands_alone(b))
        {
            let time = legs[0].time.hull(legs[legs.len() - 1].time);
            let main = if time.length() >= small {
                main_leg(legs)
            } else {
                None
            };
            match stretches.last_mut() {
                Some(last) if last.main.is_none() && main.is_none() => {
                    last.time.end = time.end;
                    last.legs += legs.len();
                }
                _ => stretches.push(SegmentRun {
                    time,
                    legs: legs.len(),
                    main,
                }),
            }
        }
        stretches
    }
}

/// A segment of the row that took the most time. Time spent waiting for a CPU says little about
/// what the thread was doing, so other segments are preferred unless the thread hardly ran.
fn main_leg(legs: &[PathSegment]) -> Option<&PathSegment> {
    let mut times: Map<Option<EntryId>, u64> = Map::default();
    for leg in legs {
        *times.entry(leg.row).or_default() += leg.time.length();
    }
    let running: u64 = legs
        .iter()
        .filter(|leg| leg.phase == Phase::Running)
        .map(|leg| leg.time.length())
        .sum();
    let ran_much = running >= times.values().sum::<u64>() / 10;
    legs.iter().max_by_key(|leg| {
        (
            ran_much && leg.phase != Phase::Ready && leg.row.is_some(),
            times[&leg.row],
        )
    })
}
