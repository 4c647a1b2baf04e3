//! Puts records in time order. Each CPU's buffer is in order, but perf writes the buffers one after another.

use std::sync::mpsc::Sender;

use super::chunk::{Chunk, Item, StackInFile};
use super::record;
use super::words::Record;
use crate::diagnostics::Result;

/// Less than this is not worth passing on.
const BATCH_BYTES: usize = 1 << 20;
/// Where nothing says which records are safe to pass on, the older half goes once this much is held.
const MOST_HELD_BYTES: usize = 256 << 20;

/// A chunk whose first items may have been passed on.
struct Held {
    chunk: Chunk,
    passed: usize,
    bytes: usize,
}

/// Where an item is. Sorting these moves far fewer bytes than sorting items would.
#[derive(Clone, Copy)]
struct Due {
    time: u64,
    chunk: u32,
    item: u32,
}

/// Records in time order, older than those of any later batch.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    held: &'a [Held],
    due: &'a [Due],
}

pub struct Sorter {
    held: Vec<Held>,
    held_bytes: usize,
    /// The work that has come since the last batch went, and the memory that was still held then.
    new_work: usize,
    left_over_bytes: usize,
    due: Vec<Due>,
    spent: Sender<Chunk>,
}

impl Sorter {
    /// Chunks go to `spent` when all their items have been passed on.
    pub fn new(spent: Sender<Chunk>) -> Self {
        Self {
            held: Vec::new(),
            held_bytes: 0,
            new_work: 0,
            left_over_bytes: 0,
            due: Vec::new(),
            spent,
        }
    }

    /// Gives `take` whatever is due now that `chunk` has come.
    pub fn add(&mut self, chunk: Chunk, take: impl FnOnce(Batch<'_>) -> Result<()>) -> Result<()> {
        let safe_time = chunk.safe_time;
        let bytes = chunk.size();
        self.held_bytes += bytes;
        self.new_work += chunk.work();
        self.held.push(Held {
            chunk,
            passed: 0,
            bytes,
        });
        // Passing on only after real growth keeps the work linear, whatever the times are.
        let has_grown = self.left_over_bytes + self.new_work >= BATCH_BYTES
            && self.new_work >= self.left_over_bytes / 4;
        if let Some(safe_time) = safe_time.filter(|_| has_grown) {
            self.sort_until(safe_time);
        } else if self.held_bytes > MOST_HELD_BYTES {
            self.sort_until(u64::MAX);
            self.due.truncate(self.due.len().div_ceil(2));
        } else {
            return Ok(());
        }
        take(Batch {
            held: &self.held,
            due: &self.due,
        })?;
        self.forget_due();
        Ok(())
    }

    /// Gives `take` all that is left.
    pub fn finish(mut self, take: impl FnOnce(Batch<'_>) -> Result<()>) -> Result<()> {
        self.sort_until(u64::MAX);
        take(Batch {
            held: &self.held,
            due: &self.due,
        })
    }

    fn sort_until(&mut self, latest: u64) {
        for (chunk, held) in (0..).zip(&self.held) {
            let waiting = &held.chunk.items[held.passed..];
            let due = &waiting[..waiting.partition_point(|item| item.time <= latest)];
            self.due
                .extend((held.passed as u32..).zip(due).map(|(item, one)| Due {
                    time: one.time,
                    chunk,
                    item,
                }));
        }
        self.due.sort_by_key(|due| due.time);
    }

    fn forget_due(&mut self) {
        for due in self.due.drain(..) {
            self.held[due.chunk as usize].passed = due.item as usize + 1;
        }
        for Held { mut chunk, .. } in self
            .held
            .extract_if(.., |held| held.passed == held.chunk.items.len())
        {
            chunk.clear();
            // This fails only if the reader has finished.
            self.spent.send(chunk).ok();
        }
        let share = |held: &Held| held.bytes - held.bytes / held.chunk.items.len() * held.passed;
        self.held_bytes = self.held.iter().map(share).sum();
        self.left_over_bytes = self.held_bytes;
        self.new_work = 0;
    }
}

impl<'a> Batch<'a> {
    pub fn len(self) -> usize {
        self.due.len()
    }

    /// The first `count` records, which it then no longer has.
    pub fn split_off_first(&mut self, count: usize) -> Self {
        let (first, rest) = self.due.split_at(count);
        self.due = rest;
        Self {
            held: self.held,
            due: first,
        }
    }

    #[inline(always)]
    pub fn item(self, index: usize) -> &'a Item {
        let due = self.due[index];
        &self.held[due.chunk as usize].chunk.items[due.item as usize]
    }

    /// The stack that the sample at `index` has been kept without.
    pub fn stack_in_file(self, index: usize) -> Option<StackInFile> {
        self.held[self.due[index].chunk as usize]
            .chunk
            .kept
            .get(self.item(index).kept as usize)?
            .stack
    }

    /// The record at `index`, unless its item is brief.
    #[inline]
    pub fn record(self, index: usize) -> Option<Record<'a>> {
        self.held[self.due[index].chunk as usize]
            .chunk
            .record(self.item(index))
    }

    #[inline]
    pub fn kind(self, index: usize) -> u32 {
        self.record(index)
            .map_or(record::SAMPLE, |record| record.kind)
    }
}
