//! Summarises a critical path: its time by thread and wait reason, and its segments with the short
//! ones merged.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::critical_path::{CriticalPath, PathSegment};
use super::processes::brief_command;
use crate::analysis::ThreadPhase;
use crate::model::{Map, TimeRange};
use crate::profile::EntryId;

/// A segment shorter than 1/100 of the path is merged with its neighbours.
const MIN_SHARE_DIVISOR: u64 = 100;

/// One thread's time on the path.
pub(crate) struct ThreadShare {
    /// An index into the path's threads.
    pub thread: usize,
    pub time: u64,
    /// What the time was spent on, longest first.
    pub parts: Vec<RowTime>,
}

/// The nanoseconds of a thread's share that went to one row of the path's profile.
pub(crate) struct RowTime {
    pub row: EntryId,
    pub time: u64,
}

/// Consecutive segments of the path, which are shown as one line.
pub(crate) struct SegmentRun<'p> {
    pub time: TimeRange,
    /// How many segments were merged.
    pub segment_count: usize,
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
        self.segments
            .iter()
            .filter(|segment| segment.phase == ThreadPhase::Unknown)
            .map(|segment| segment.time.length())
            .sum()
    }

    /// Each thread's time on the path, longest first.
    pub fn shares(&self) -> Vec<ThreadShare> {
        let mut by_thread = vec![BTreeMap::new(); self.threads.len()];
        for index in self.profile.nonzero_samples() {
            let sample = self.profile.sample(index);
            let segment = self.segments.get(
                self.segments
                    .partition_point(|segment| segment.time.end <= sample.time),
            );
            if let Some((segment, row)) = segment.zip(self.profile.rows_of(index).last()) {
                *by_thread[segment.thread].entry(row).or_insert(0) += sample.weight;
            }
        }
        let share = |(thread, rows): (usize, BTreeMap<EntryId, u64>)| {
            let mut parts: Vec<_> = rows
                .into_iter()
                .map(|(row, time)| RowTime { row, time })
                .collect();
            parts.sort_by_key(|part| Reverse(part.time));
            ThreadShare {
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
    pub fn each_segment(&self) -> Vec<SegmentRun<'_>> {
        self.segments
            .iter()
            .map(|segment| SegmentRun {
                time: segment.time,
                segment_count: 1,
                main: Some(segment),
            })
            .collect()
    }

    /// The whole path as runs of merged segments. A thread's turns on and off a busy CPU are
    /// merged, and only a long wait stays on its own.
    pub fn merged_segments(&self) -> Vec<SegmentRun<'_>> {
        let small = self.elapsed() / MIN_SHARE_DIVISOR;
        let stands_alone = |segment: &PathSegment| {
            matches!(segment.phase, ThreadPhase::Waiting | ThreadPhase::Unknown)
                && segment.time.length() >= small
        };
        let mut runs: Vec<SegmentRun<'_>> = Vec::new();
        for segments in self
            .segments
            .chunk_by(|a, b| a.thread == b.thread && !stands_alone(a) && !stands_alone(b))
        {
            let time = segments[0].time.hull(segments[segments.len() - 1].time);
            let main = if time.length() >= small {
                main_segment(segments)
            } else {
                None
            };
            match runs.last_mut() {
                Some(last) if last.main.is_none() && main.is_none() => {
                    last.time.end = time.end;
                    last.segment_count += segments.len();
                }
                _ => runs.push(SegmentRun {
                    time,
                    segment_count: segments.len(),
                    main,
                }),
            }
        }
        runs
    }
}

/// A segment of the row that took the most time. Time spent waiting for a CPU says little about
/// what the thread was doing, so other segments are preferred unless the thread hardly ran.
fn main_segment(segments: &[PathSegment]) -> Option<&PathSegment> {
    let mut times: Map<Option<EntryId>, u64> = Map::default();
    for segment in segments {
        *times.entry(segment.row).or_default() += segment.time.length();
    }
    let running: u64 = segments
        .iter()
        .filter(|segment| segment.phase == ThreadPhase::Running)
        .map(|segment| segment.time.length())
        .sum();
    let ran_much = running >= times.values().sum::<u64>() / 10;
    segments.iter().max_by_key(|segment| {
        (
            ran_much && segment.phase != ThreadPhase::Ready && segment.row.is_some(),
            times[&segment.row],
        )
    })
}
