//! How the live bytes of each allocating stack changed over time, which tells a leak from a cache
//! that filled once.

use std::cmp::Reverse;

use crate::analysis::Bins;
use crate::model::{Fingerprint, Fingerprints};
use crate::profile::{EntryId, Profile};

/// The live bytes of one allocating stack over time.
#[derive(Debug)]
pub(crate) struct StackGrowth {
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
struct StackHistory {
    /// Any sample that has this stack.
    sample: u32,
    changes: Vec<LiveBytesChange>,
}

/// A change of live bytes within one time bin.
struct LiveBytesChange {
    bin: u32,
    bytes: i64,
}

/// The sort key of a stack. Between otherwise equal stacks, the one seen first ranks higher.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GrowthRank {
    keeps_growing: bool,
    peak: u64,
    stack_index: Reverse<usize>,
}

/// Up to `most` stacks that keep growing, followed by up to `most` others. Each group is
/// ordered by descending peak.
pub(crate) fn top_stacks(profile: &Profile, most: usize) -> Vec<StackGrowth> {
    let Some(bins) = profile.series.heap_facts.bins else {
        return Vec::new();
    };
    let stacks = histories(profile, bins);
    let rank_of = |(index, stack): (usize, &StackHistory)| {
        let live = stack.live(bins);
        let peak = live.iter().copied().max().unwrap_or(0);
        GrowthRank {
            keeps_growing: keeps_growing(&live),
            peak,
            stack_index: Reverse(index),
        }
    };
    let changing = stacks
        .iter()
        .enumerate()
        .filter(|(_, stack)| !stack.changes.is_empty());
    let mut ranks: Vec<_> = changing.map(rank_of).filter(|rank| rank.peak > 0).collect();
    ranks.sort_unstable_by_key(|&rank| Reverse(rank));
    let describe = |rank: &GrowthRank| {
        let stack = &stacks[rank.stack_index.0];
        StackGrowth {
            stack: profile.stack_of(stack.sample),
            live: stack.live(bins),
            keeps_growing: rank.keeps_growing,
        }
    };
    let alike = ranks.chunk_by(|a, b| a.keeps_growing == b.keeps_growing);
    alike
        .flat_map(|alike| alike.iter().take(most))
        .map(describe)
        .collect()
}

/// The history of each distinct stack, in order of first appearance.
fn histories(profile: &Profile, bins: Bins) -> Vec<StackHistory> {
    let history = &profile.series.heap_facts.history;
    let mut stacks = Vec::new();
    let mut distinct = Fingerprints::default();
    let mut rows = Vec::new();
    let mut by_site = vec![None; history.rows];
    for (index, heap) in (0..).zip(profile.series.heap.iter()) {
        let stack = profile
            .tables
            .gather_rows(profile.sample(index).stack, &mut rows);
        let stack_index = distinct.number(Fingerprint::of(bytemuck::cast_slice(stack))) as usize;
        if stack_index == stacks.len() {
            stacks.push(StackHistory {
                sample: index,
                changes: Vec::new(),
            });
        }
        match heap.in_history {
            Some(site) => by_site[site as usize] = Some(stack_index),
            None => {
                let bin = bins.index(profile.sample(index).time) as u32;
                stacks[stack_index].changes.push(LiveBytesChange {
                    bin,
                    bytes: heap.growth,
                });
            }
        }
    }
    for change in history.changes() {
        if let Some(stack_index) = by_site[change.row as usize] {
            stacks[stack_index].changes.push(LiveBytesChange {
                bin: change.bin,
                bytes: change.bytes,
            });
        }
    }
    stacks
}

impl StackHistory {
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
