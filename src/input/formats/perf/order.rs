//! Puts the records of perf.data in time order, without holding the whole file in memory.
//!
//! The kernel writes records to one ring buffer for each CPU. perf drains those buffers one after
//! another, so the file is a series of sorted pieces that overlap in time. Order matters: a sample
//! from one CPU can only be symbolized after the `MMAP` record that another CPU logged before it.
//!
//! One pass over all the buffers is a *round*, and perf ends each with a `FINISHED_ROUND` record. A
//! round cannot just be sorted on its own, because the first CPU goes on logging while the later
//! ones are drained. But a record that is not in the file by the end of round N was logged after
//! its buffer was drained in round N, and so after every record of round N - 1. The latest time up
//! to round N - 1 is therefore a *safe time*: once round N has ended, no older record can come.
//!
//! Here are three rounds on two CPUs, with each record shown as its time:
//!
//! ```text
//! round   CPU 0   CPU 1   safe time   emitted     still pending
//! 1       1 3     2 5     0                       1 2 3 5
//! 2       4 7     6 9     5           1 2 3 4 5   6 7 9
//! 3       8 11    10      9           6 7 8 9     10 11
//! end                                 10 11
//! ```
//!
//! CPU 0 logged 4 just after it was drained in round 1, so emitting all of that round would have
//! put 5 before 4. Records with equal times keep the order of the file.
//!
//! The scanning thread works out the safe times, and sorts each chunk. [`RecordSorter`] keeps the
//! chunks whole, and sorts only small keys that point into them. It may let several rounds gather,
//! so that a batch is worth its cost. Some inputs have no safe times: a file without rounds, one of
//! `perf record --tail-synthesize`, and the folder of `--threads`. There the older half of the
//! records is emitted whenever [`MAX_PENDING_BYTES`] are pending, so a record that comes later
//! still can be out of order.

use std::sync::mpsc::Sender;

use super::chunk::{RecordChunk, RecordSummary, StackInFile};
use super::layout::record;
use super::layout::words::PerfRecord;
use crate::diagnostics::Result;

/// No batch is emitted until this many bytes have gathered, since a small one is not worth its
/// cost.
const BATCH_BYTES: usize = 1 << 20;
/// Once this many bytes are pending, the older half of the records is emitted, safe or not.
const MAX_PENDING_BYTES: usize = 256 << 20;

/// A chunk that still has records to emit.
struct PendingChunk {
    chunk: RecordChunk,
    /// How many of its items have been emitted. They are in time order, so these are the first.
    emitted: usize,
    /// The chunk's size in memory.
    bytes: usize,
}

/// The time of an item, and where the item is. Sorting these moves far fewer bytes than sorting the
/// items would.
#[derive(Clone, Copy)]
struct SortKey {
    time: u64,
    /// An index into the pending chunks.
    chunk: u32,
    /// An index into that chunk's items.
    item: u32,
}

/// Records in time order, which come before those of any later batch.
#[derive(Clone, Copy)]
pub struct SortedBatch<'a> {
    pending: &'a [PendingChunk],
    due: &'a [SortKey],
}

/// Takes chunks in the order of the file, and emits their records in batches, in time order.
pub struct RecordSorter {
    pending: Vec<PendingChunk>,
    /// About how much memory the records take that have not been emitted.
    pending_bytes: usize,
    /// The [work](RecordChunk::work) in the chunks that have come since the last batch.
    new_work: usize,
    /// How many bytes were still pending after the last batch.
    left_over_bytes: usize,
    /// The keys of the batch that is being emitted. It is empty between batches.
    due: Vec<SortKey>,
    spent: Sender<RecordChunk>,
}

impl RecordSorter {
    /// Makes a sorter that sends each chunk to `spent`, to be filled again, once all its records
    /// have been emitted.
    pub fn new(spent: Sender<RecordChunk>) -> Self {
        Self {
            pending: Vec::new(),
            pending_bytes: 0,
            new_work: 0,
            left_over_bytes: 0,
            due: Vec::new(),
            spent,
        }
    }

    /// Adds the next chunk. If that makes a batch due, `take` is called with it.
    pub fn add(
        &mut self,
        chunk: RecordChunk,
        take: impl FnOnce(SortedBatch<'_>) -> Result<()>,
    ) -> Result<()> {
        let safe_time = chunk.safe_time;
        let bytes = chunk.size();
        self.pending_bytes += bytes;
        self.new_work += chunk.work();
        self.pending.push(PendingChunk {
            chunk,
            emitted: 0,
            bytes,
        });
        // Each batch visits every pending chunk. Waiting until a quarter as much again has come
        // keeps the total work linear, whatever the times are.
        let has_grown = self.left_over_bytes + self.new_work >= BATCH_BYTES
            && self.new_work >= self.left_over_bytes / 4;
        if let Some(safe_time) = safe_time.filter(|_| has_grown) {
            self.sort_until(safe_time);
        } else if self.pending_bytes > MAX_PENDING_BYTES {
            self.sort_until(u64::MAX);
            self.due.truncate(self.due.len().div_ceil(2));
        } else {
            return Ok(());
        }
        take(SortedBatch {
            pending: &self.pending,
            due: &self.due,
        })?;
        self.release_emitted();
        Ok(())
    }

    /// Gives `take` all the records that are still pending, at the end of the input.
    pub fn finish(mut self, take: impl FnOnce(SortedBatch<'_>) -> Result<()>) -> Result<()> {
        self.sort_until(u64::MAX);
        take(SortedBatch {
            pending: &self.pending,
            due: &self.due,
        })
    }

    /// Fills `due` with the pending records up to the time `latest`, in order. The sort is stable,
    /// so equal times keep the order of the file.
    fn sort_until(&mut self, latest: u64) {
        for (chunk, pending) in (0..).zip(&self.pending) {
            let waiting = &pending.chunk.items[pending.emitted..];
            let due = &waiting[..waiting.partition_point(|item| item.time <= latest)];
            self.due.extend(
                (pending.emitted as u32..)
                    .zip(due)
                    .map(|(item, one)| SortKey {
                        time: one.time,
                        chunk,
                        item,
                    }),
            );
        }
        self.due.sort_by_key(|due| due.time);
    }

    /// Marks the records in `due` as emitted, and gives back the chunks that have no others.
    fn release_emitted(&mut self) {
        for due in self.due.drain(..) {
            self.pending[due.chunk as usize].emitted = due.item as usize + 1;
        }
        for PendingChunk { mut chunk, .. } in self
            .pending
            .extract_if(.., |pending| pending.emitted == pending.chunk.items.len())
        {
            chunk.clear();
            // This fails only if the scanning thread has finished.
            self.spent.send(chunk).ok();
        }
        let share = |pending: &PendingChunk| {
            pending.bytes - pending.bytes / pending.chunk.items.len() * pending.emitted
        };
        self.pending_bytes = self.pending.iter().map(share).sum();
        self.left_over_bytes = self.pending_bytes;
        self.new_work = 0;
    }
}

impl<'a> SortedBatch<'a> {
    pub fn len(self) -> usize {
        self.due.len()
    }

    /// Removes the first `count` records, and returns them as a batch of their own.
    pub fn split_off_first(&mut self, count: usize) -> Self {
        let (first, rest) = self.due.split_at(count);
        self.due = rest;
        Self {
            pending: self.pending,
            due: first,
        }
    }

    /// The summary of the record at `index`.
    #[inline(always)]
    pub fn item(self, index: usize) -> &'a RecordSummary {
        let due = self.due[index];
        &self.pending[due.chunk as usize].chunk.items[due.item as usize]
    }

    /// Where the stack copy of the sample at `index` is, if it was left in the file.
    pub fn stack_in_file(self, index: usize) -> Option<StackInFile> {
        self.pending[self.due[index].chunk as usize]
            .chunk
            .kept
            .get(self.item(index).kept as usize)?
            .stack
    }

    /// The whole record at `index`, unless only its summary was kept.
    #[inline]
    pub fn record(self, index: usize) -> Option<PerfRecord<'a>> {
        self.pending[self.due[index].chunk as usize]
            .chunk
            .record(self.item(index))
    }

    /// The type of the record at `index`.
    #[inline]
    pub fn kind(self, index: usize) -> u32 {
        self.record(index)
            .map_or(record::SAMPLE, |record| record.kind)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    /// A record as its time and its position in the file.
    type Numbered = (u64, u64);

    /// A chunk of `records`, padded with `bytes` to steer when the sorter emits a batch.
    fn chunk_of(records: &[Numbered], safe_time: Option<u64>, bytes: usize) -> RecordChunk {
        let summary = |&(time, period): &Numbered| RecordSummary {
            time,
            period,
            ..RecordSummary::default()
        };
        let mut items: Vec<_> = records.iter().map(summary).collect();
        items.sort_by_key(|item| item.time);
        RecordChunk {
            items,
            safe_time,
            bytes: vec![0; bytes],
            ..RecordChunk::default()
        }
    }

    /// The batches that `chunks` are emitted in. The last one is what was left at the end.
    fn batches(chunks: Vec<RecordChunk>) -> Vec<Vec<Numbered>> {
        let mut batches = Vec::new();
        let mut take = |batch: SortedBatch<'_>| {
            let items = (0..batch.len()).map(|index| batch.item(index));
            batches.push(items.map(|item| (item.time, item.period)).collect());
            Ok(())
        };
        let mut sorter = RecordSorter::new(channel().0);
        for chunk in chunks {
            sorter.add(chunk, &mut take).unwrap();
        }
        sorter.finish(&mut take).unwrap();
        batches
    }

    fn times(batches: Vec<Vec<Numbered>>) -> Vec<Vec<u64>> {
        let times = |batch: Vec<Numbered>| batch.into_iter().map(|(time, _)| time).collect();
        batches.into_iter().map(times).collect()
    }

    #[test]
    fn the_example_in_the_comment_holds() {
        let rounds: [(&[u64], u64); 3] =
            [(&[1, 3, 2, 5], 0), (&[4, 7, 6, 9], 5), (&[8, 11, 10], 9)];
        let chunks = rounds.map(|(times, safe_time)| {
            let records: Vec<_> = times.iter().map(|&time| (time, 0)).collect();
            chunk_of(&records, Some(safe_time), BATCH_BYTES)
        });
        let expected = [vec![], vec![1, 2, 3, 4, 5], vec![6, 7, 8, 9], vec![10, 11]];
        assert_eq!(times(batches(chunks.into())), expected);
    }

    #[test]
    fn without_rounds_the_older_half_goes_when_memory_is_full() {
        let chunks = [[(4, 0), (1, 0)], [(3, 0), (2, 0)]]
            .map(|records| chunk_of(&records, None, MAX_PENDING_BYTES / 2));
        assert_eq!(times(batches(chunks.into())), [[1, 2], [3, 4]]);
    }

    /// Simulates perf: CPUs keep writing while their buffers are drained one after another.
    #[test]
    fn any_rounds_come_out_as_a_stable_sort_by_time() {
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        let mut below = |limit: usize| {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            (state >> 16) as usize % limit
        };
        let mut emitted_early = 0;
        for case in 0..200 {
            let cpus = 1 + below(4);
            let mut buffers = vec![Vec::new(); cpus];
            let (mut file, mut chunks) = (Vec::<Numbered>::new(), Vec::new());
            let (mut now, mut latest_by_last_round) = (1, 0);
            for _round in 0..1 + below(12) {
                let mut start = file.len();
                for cpu in 0..cpus {
                    for _ in 0..below(6) {
                        // The clock may stand still, so that some times are equal.
                        now += below(3) as u64;
                        buffers[below(cpus)].push(now);
                    }
                    for time in buffers[cpu].drain(..) {
                        file.push((time, file.len() as u64));
                    }
                    if below(3) == 0 {
                        chunks.push(chunk_of(&file[start..], None, 0));
                        start = file.len();
                    }
                }
                let latest = file.iter().map(|&(time, _)| time).max().unwrap_or(0);
                let safe_time = std::mem::replace(&mut latest_by_last_round, latest);
                chunks.push(chunk_of(
                    &file[start..],
                    Some(safe_time),
                    below(3) * BATCH_BYTES / 2,
                ));
            }
            let batches = batches(chunks);
            emitted_early += batches[..batches.len() - 1].concat().len();
            file.sort_unstable();
            assert_eq!(batches.concat(), file, "case {case}");
        }
        assert!(
            emitted_early > 1000,
            "only {emitted_early} records left before the end"
        );
    }
}
