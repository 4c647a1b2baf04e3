//! Samples added up by stack: one worker's, or those of several after they have been merged.
//!
//! All workers number frames alike, so a stack has the same fingerprint in each, and merging never
//! reads a stack. A stack stays in the table of the worker that stored it until it is sent.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Position;
use crate::diagnostics::Result;
use crate::input::formats::perf::events::{BorrowedCode, EventBuilder, SampleSum};
use crate::input::formats::perf::stacks::truncation::TruncationCounts;
use crate::model::{
    Callers, Catalog, Deduplication, FRAMES_PER_STRETCH, Fingerprint, Fingerprints, FrameId,
    Interner, ModuleId, StackId, StackSummaries, Stacks, ThreadId, beside_in_pool, prefetch,
};

/// How many sums ahead of the one in hand are prefetched.
const PREFETCH_DISTANCE: usize = 16;
/// Below this many sums, starting threads costs more than it saves.
const MIN_PARALLEL_SUMS: usize = 1 << 13;

/// A frame as the workers know it: an index into [`FrameNumbers`], above three flags.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct FrameNumber(pub u32);

impl FrameNumber {
    const IN_KERNEL: u32 = 1;
    const MAPPED: u32 = 2;
    const HAS_ADDRESS: u32 = 4;
    const FLAG_BITS: u32 = 3;

    #[inline(always)]
    pub fn is_in_kernel(self) -> bool {
        self.0 & Self::IN_KERNEL != 0
    }

    #[inline(always)]
    pub fn is_mapped(self) -> bool {
        self.0 & Self::MAPPED != 0
    }

    /// Whether it is at a known place in its module. One in a binary that was not found may not be.
    #[inline(always)]
    pub fn has_address(self) -> bool {
        self.0 & Self::HAS_ADDRESS != 0
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self.0 >> Self::FLAG_BITS) as usize
    }
}

/// Numbers addresses in modules for all workers. The numbers depend on which worker comes first, so
/// they never reach the catalog.
#[derive(Default)]
pub(super) struct FrameNumbers(Mutex<Interner<(ModuleId, u64)>>);

impl FrameNumbers {
    pub fn number(&self, catalog: &Catalog, module: ModuleId, address: u64) -> FrameNumber {
        let flag = |flag, is_set: bool| flag * u32::from(is_set);
        let flags = flag(FrameNumber::IN_KERNEL, catalog[module].is_kernel())
            | flag(FrameNumber::MAPPED, module != ModuleId::default())
            | flag(FrameNumber::HAS_ADDRESS, address != 0);
        let mut frames = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        FrameNumber(frames.intern((module, address)) << FrameNumber::FLAG_BITS | flags)
    }
}

/// What keeps the samples of one stack apart.
#[derive(Clone, Copy)]
pub(super) struct SumKey {
    pub attr: u32,
    pub thread: ThreadId,
    pub cpu: u32,
    pub is_in_slice: bool,
}

/// The samples that have one stack and one key. A sample reads and writes nothing else of its sum.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Sum {
    first: Position,
    count: u64,
    period: u64,
}

impl Sum {
    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.period = self.period.saturating_add(other.period);
        if other.first.time <= self.first.time {
            self.first = self.first.min(other.first);
        }
    }
}

/// What a [`Sum`] is of.
#[derive(Clone, Copy)]
struct SumSubject {
    attr: u32,
    thread: ThreadId,
    cpu: u32,
    /// An index into [`SampleSums::tables`].
    table: u32,
    stack: StackId,
}

/// Samples that are looked up together, so that their misses of the cache and the TLB overlap.
#[derive(Default)]
pub(super) struct SumBatch {
    /// The frames of the waiting samples end to end, then those of the next one, and then room.
    frames: Vec<FrameNumber>,
    samples: Vec<WaitingSample>,
    /// Where the frames of the next sample are.
    next: Range<usize>,
}

struct WaitingSample {
    fingerprint: Fingerprint,
    key: SumKey,
    first: Position,
    period: u64,
    /// Where its frames end in [`SumBatch::frames`].
    end: u32,
    /// The index of its sum, once that has been looked up.
    sum: u32,
}

impl SumBatch {
    /// Room for `count` more frames of the next sample.
    #[inline(always)]
    pub fn room(&mut self, count: usize) -> &mut [u32] {
        let end = self.next.end + count;
        if self.frames.len() < end {
            std::hint::cold_path();
            self.frames.resize(2 * end, FrameNumber(0));
        }
        bytemuck::cast_slice_mut(&mut self.frames[self.next.end..end])
    }

    /// Keeps the first `count` frames that were written to the room.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.next.end += count;
    }

    /// The frames of the next sample.
    #[inline(always)]
    pub fn stack(&self) -> &[FrameNumber] {
        &self.frames[self.next.clone()]
    }

    #[inline(always)]
    pub fn discard_stack(&mut self) {
        self.next.end = self.next.start;
    }

    /// Adds the sample whose frames have just been appended.
    #[inline(always)]
    pub fn push(&mut self, key: SumKey, first: Position, period: u64) {
        let fingerprint = Fingerprint::of(bytemuck::cast_slice(self.stack()))
            .with(u64::from(key.thread.0) << 32 | u64::from(key.cpu))
            .with(u64::from(key.attr) << 1 | u64::from(key.is_in_slice));
        self.next.start = self.next.end;
        self.samples.push(WaitingSample {
            fingerprint,
            key,
            first,
            period,
            end: self.next.end as u32,
            sum: 0,
        });
    }

    /// Whether it is time to add the batch. A much larger one would not stay in the first cache.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.samples.len() == 64
    }
}

#[derive(Default)]
pub(super) struct SampleSums {
    /// The index of each sum, by the fingerprint of its stack and its key.
    index: Fingerprints,
    sums: Vec<Sum>,
    /// Indexed like `sums`.
    subjects: Vec<SumSubject>,
    /// The stacks of each worker.
    tables: Vec<Stacks<FrameNumber>>,
    pub truncations: TruncationCounts,
    /// How many samples could not be parsed.
    pub malformed: u64,
}

impl SampleSums {
    /// The sums of one worker, with room for `expected` of them.
    pub fn of_worker(expected: usize) -> Self {
        Self {
            index: Fingerprints::with_capacity(expected),
            sums: Vec::with_capacity(expected),
            subjects: Vec::with_capacity(expected),
            tables: vec![Stacks::default()],
            ..Self::default()
        }
    }

    /// Adds the samples of `batch`, and empties it.
    pub fn add_all(&mut self, batch: &mut SumBatch) -> Result<()> {
        for sample in &batch.samples {
            self.index.prefetch(sample.fingerprint);
        }
        let mut start = 0;
        for sample in &mut batch.samples {
            sample.sum = self.index.number(sample.fingerprint);
            if sample.sum as usize == self.sums.len() {
                self.add_new(sample, &batch.frames[start..sample.end as usize])?;
            }
            prefetch(self.sums.get(sample.sum as usize));
            start = sample.end as usize;
        }
        for sample in batch.samples.drain(..) {
            self.sums[sample.sum as usize].add(Sum {
                first: sample.first,
                count: 1,
                period: sample.period,
            });
        }
        batch.next = 0..0;
        Ok(())
    }

    /// Starts an empty sum. Every stretch of its stack is shared, so that how a stack is split does
    /// not depend on what else the worker has seen.
    fn add_new(&mut self, sample: &WaitingSample, mut frames: &[FrameNumber]) -> Result<()> {
        let table = &mut self.tables[0];
        let mut callers = Callers::default();
        while frames.len() > FRAMES_PER_STRETCH {
            let stretch;
            (frames, stretch) = frames.split_at(frames.len() - FRAMES_PER_STRETCH);
            callers = table.add_callers(stretch, callers, Deduplication::MaybeKnown)?;
        }
        let SumKey {
            attr, thread, cpu, ..
        } = sample.key;
        self.subjects.push(SumSubject {
            attr,
            thread,
            cpu,
            table: 0,
            stack: match frames {
                [] => StackId::default(),
                _ => table.add(frames, callers, Deduplication::New)?,
            },
        });
        self.sums.push(Sum {
            first: sample.first,
            count: 0,
            period: 0,
        });
        Ok(())
    }

    pub fn merged_with(mut self, mut other: Self) -> Self {
        if self.sums.len() < other.sums.len() {
            std::mem::swap(&mut self, &mut other);
        }
        let fingerprints = other.index.by_number();
        let mut indexes = Vec::with_capacity(fingerprints.len());
        for (at, &fingerprint) in fingerprints.iter().enumerate() {
            if let Some(&later) = fingerprints.get(at + PREFETCH_DISTANCE) {
                self.index.prefetch(later);
            }
            indexes.push(self.index.number(fingerprint));
        }
        for (at, &index) in indexes.iter().enumerate() {
            let later = indexes.get(at + PREFETCH_DISTANCE);
            prefetch(later.and_then(|&later| self.sums.get(later as usize)));
            if let Some(sum) = self.sums.get_mut(index as usize) {
                sum.add(other.sums[at]);
            } else {
                let subject = other.subjects[at];
                self.sums.push(other.sums[at]);
                self.subjects.push(SumSubject {
                    table: subject.table + self.tables.len() as u32,
                    ..subject
                });
            }
        }
        self.tables.append(&mut other.tables);
        self.truncations.add(&other.truncations);
        self.malformed += other.malformed;
        self
    }

    /// The indexes of the sums, in the order of their first samples.
    fn order(&self) -> Vec<(u64, u32)> {
        let times = self.sums.iter().map(|sum| sum.first.time);
        let mut order: Vec<_> = times.zip(0..).collect();
        if order.len() < MIN_PARALLEL_SUMS {
            order.sort_unstable_by_key(|&(time, _)| time);
        } else {
            order.par_sort_unstable_by_key(|&(time, _)| time);
        }
        for ties in order.chunk_by_mut(|a, b| a.0 == b.0) {
            ties.sort_unstable_by_key(|&(_, index)| self.sums[index as usize].first.offset);
        }
        order
    }

    /// Adds the stacks to the catalog, and sends an event for each sum. Frames and stacks get their
    /// ids in that order, whichever worker saw them.
    ///
    /// The ids of the stacks are known in advance, and a sink that takes sums looks no further. So
    /// the stacks are copied on another thread.
    pub fn send(mut self, frames: FrameNumbers, builder: &mut EventBuilder<'_>) -> Result<()> {
        self.index = Fingerprints::default();
        self.tables.iter_mut().for_each(Stacks::seal);
        let order = self.order();
        let (mut code, mut sender) = builder.sum_sender();
        let mut next_stack = code.stacks.len() as u32;
        let copy = || {
            let subjects = order
                .iter()
                .map(|&(_, index)| &self.subjects[index as usize]);
            StackCopier::new(frames, &mut code).copy(&self.tables, subjects)
        };
        let mut send = || {
            order.iter().try_for_each(|&(_, index)| {
                let (sum, subject) = (self.sums[index as usize], self.subjects[index as usize]);
                let has_frames = subject.stack != StackId::default();
                let stack = StackId(if has_frames { next_stack } else { 0 });
                next_stack += u32::from(has_frames);
                sender.send(SampleSum {
                    attr: subject.attr,
                    thread: subject.thread,
                    cpu: subject.cpu,
                    stack,
                    time: sum.first.time,
                    count: sum.count,
                    period: sum.period,
                })
            })
        };
        let (copied, sent) = match order.len() {
            ..MIN_PARALLEL_SUMS => (copy(), send()),
            _ => beside_in_pool(copy, send),
        };
        sender.finish(code);
        builder.count_summed(&self.truncations, self.malformed);
        copied.and(sent)
    }
}

/// Copies stacks from the workers' tables to those of the catalog.
struct StackCopier<'a, 'm> {
    code: &'a mut BorrowedCode<'m>,
    frames: Interner<(ModuleId, u64)>,
    /// The catalog's id for each of `frames` that has one yet.
    frame_ids: Vec<Option<FrameId>>,
    /// The frames that were converted last.
    converted: Vec<FrameId>,
}

impl<'a, 'm> StackCopier<'a, 'm> {
    fn new(frames: FrameNumbers, code: &'a mut BorrowedCode<'m>) -> Self {
        let frames = (frames.0.into_inner()).unwrap_or_else(PoisonError::into_inner);
        Self {
            code,
            frame_ids: vec![None; frames.len()],
            frames,
            converted: Vec::new(),
        }
    }

    /// Adds a new stack for each of `subjects` that has frames.
    fn copy<'s>(
        mut self,
        tables: &[Stacks<FrameNumber>],
        subjects: impl Iterator<Item = &'s SumSubject>,
    ) -> Result<()> {
        self.code.stacks.reserve_for(tables);
        let mut copied: Vec<_> = tables.iter().map(StackSummaries::new).collect();
        for subject in subjects.filter(|subject| subject.stack != StackId::default()) {
            let copied = &mut copied[subject.table as usize];
            copied.prefetch_after(subject.stack);
            let own = tables[subject.table as usize].own_part(subject.stack);
            let outer = copied.of_callers(own.callers, |outer, part| {
                self.convert(part);
                let stacks = &mut self.code.stacks;
                stacks.add_callers(&self.converted, outer, Deduplication::MaybeKnown)
            })?;
            self.convert(own.frames);
            (self.code.stacks).add(&self.converted, outer, Deduplication::New)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn convert(&mut self, numbers: &[FrameNumber]) {
        self.converted.clear();
        for number in numbers {
            let id = match self.frame_ids[number.index()] {
                Some(id) => id,
                None => self.add_frame(number.index()),
            };
            self.converted.push(id);
        }
    }

    #[cold]
    fn add_frame(&mut self, index: usize) -> FrameId {
        let (module, address) = self.frames[index];
        *self.frame_ids[index].insert(self.code.frame(module, address))
    }
}
