//! How the live bytes of each allocating stack changed over time, which tells a leak from a cache that filled once.

use std::cmp::Reverse;

use crate::analysis::Bins;
use crate::model::{Fingerprint, Fingerprints};
use crate::profile::{EntryId, Profile};

/// The live bytes of one allocating stack over time.
#[derive(Debug)]
pub(crate) struct Growth {
    /// The stack's frames, innermost first.
    pub stack: Vec<EntryId>,
    /// The live bytes at the end of each time bin.
    pub live: Vec<u64>,
    /// Whether it looks like a leak. The time is divided into eighths, and at least three of them
    /// must have a minimum above that of every earlier one, including one of the last two. The
    /// stack must also end with more live bytes than it began with.
    pub keeps_growing: bool,
}

/// The changes of one stack's live bytes.
struct Course {
    /// Any sample that has this stack.
    sample: u32,
    changes: Vec<Change>,
}

/// A change of live bytes within one time bin.
struct Change {
    bin: u32,
    bytes: i64,
}

/// The sort key of a stack. Between otherwise equal stacks, the one seen first ranks higher.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rating {
    keeps_growing: bool,
    high_point: u64,
    course: Reverse<usize>,
}

impl Profile {
    /// Up to `most` stacks that keep growing, followed by up to `most` others. Each group is
    /// ordered by descending peak.
    pub(crate) fn growth(&self, most: usize) -> Vec<Growth> {
        let Some(bins) = self.series.heap_facts.bins else {
            return Vec::new();
        };
        let courses = self.courses(bins);
        let rate = |(index, course): (usize, &Course)| {
            let live = course.live(bins);
            let high_point = live.iter().copied().max().unwrap_or(0);
            Rating {
                keeps_growing: keeps_growing(&live),
                high_point,
                course: Reverse(index),
            }
        };
        let changing = courses
            .iter()
            .enumerate()
            .filter(|(_, course)| !course.changes.is_empty());
        let mut ratings: Vec<_> = changing
            .map(rate)
            .filter(|rating| rating.high_point > 0)
            .collect();
        ratings.sort_unstable_by_key(|&rating| Reverse(rating));
        let describe = |rating: &Rating| {
            let course = &courses[rating.course.0];
            Growth {
                stack: self.stack_of(course.sample),
                live: course.live(bins),
                keeps_growing: rating.keeps_growing,
            }
        };
        let alike = ratings.chunk_by(|a, b| a.keeps_growing == b.keeps_growing);
        alike
            .flat_map(|alike| alike.iter().take(most))
            .map(describe)
            .collect()
    }

    /// The history of each distinct stack, in order of first appearance.
    fn courses(&self, bins: Bins) -> Vec<Course> {
        let history = &self.series.heap_facts.history;
        let mut courses = Vec::new();
        let mut distinct = Fingerprints::default();
        let mut rows = Vec::new();
        let mut by_site = vec![None; history.sizes.len()];
        for (index, heap) in (0..).zip(self.series.heap.iter()) {
            let stack = self.tables.gather_rows(self.sample(index).stack, &mut rows);
            let course = distinct.number(Fingerprint::of(bytemuck::cast_slice(stack))) as usize;
            if course == courses.len() {
                courses.push(Course {
                    sample: index,
                    changes: Vec::new(),
                });
            }
            match heap.in_history {
                Some(site) => by_site[site as usize] = Some(course),
                None => {
                    let bin = bins.index(self.sample(index).time) as u32;
                    courses[course].changes.push(Change {
                        bin,
                        bytes: heap.growth,
                    });
                }
            }
        }
        for change in history.changes() {
            if let Some(course) = by_site[change.site as usize] {
                courses[course].changes.push(Change {
                    bin: change.bin,
                    bytes: change.bytes,
                });
            }
        }
        courses
    }
}

impl Course {
    /// The live bytes at the end of each time bin.
    fn live(&self, bins: Bins) -> Vec<u64> {
        let mut by_bin = vec![0i64; bins.count];
        for change in &self.changes {
            by_bin[change.bin as usize] = by_bin[change.bin as usize].saturating_add(change.bytes);
        }
        let running = by_bin.into_iter().scan(0i64, |sum, change| {
            *sum = sum.saturating_add(change);
            Some((*sum).max(0) as u64)
        });
        running.collect()
    }
}

/// Whether `live` rises steadily. Short-lived blocks make peaks that come back down, so this looks
/// at the minimum of each eighth of the time.
fn keeps_growing(live: &[u64]) -> bool {
    let mut highest_floor = 0;
    let mut rises = 0;
    let mut rose_late = false;
    for part in 0..8 {
        let eighth = &live[live.len() * part / 8..live.len() * (part + 1) / 8];
        let floor = eighth.iter().copied().min().unwrap_or(0);
        if floor > highest_floor {
            highest_floor = floor;
            rises += 1;
            rose_late = part >= 6;
        }
    }
    rises >= 3 && rose_late && live.last() > live.first()
}
