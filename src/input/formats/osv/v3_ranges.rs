//! Reads a version-3 file by ranges, on any number of threads, for a sink that only adds events up.
//!
//! Nothing marks the start of an event, so a worker guesses where its range's first one is, from a
//! run of tracepoint keys. The guess was right if the range before ends there. Nothing is sent until
//! all guesses have been checked, and the ordered path takes over if one was wrong or if the file is
//! damaged.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::translate::{OsvTranslator, RecordSum};
use super::v3_events::EventSplitter;
use super::{OsvRecord, RECORD_HEAD_BYTES};
use crate::diagnostics::Result;
use crate::input::ReadProgress;
use crate::input::io::ranges::{FileWindow, RangeQueue, share_out};
use crate::model::{Fingerprint, Fingerprints, TimeRange};

/// The events of a file.
#[derive(Clone, Copy)]
pub struct EventData<'a> {
    pub file: &'a File,
    /// Where the first event starts.
    pub start: u64,
    /// Where the file ends.
    pub end: u64,
    pub range_bytes: u64,
    pub splitter: &'a EventSplitter<'a>,
}

/// Events that differ only in their times and payloads, and are all inside the slice or all outside.
struct EventSum {
    fingerprint: Fingerprint,
    /// Where the first is in the file.
    offset: u64,
    tracepoint: usize,
    /// The head and the backtrace of the first.
    bytes: Box<[u8]>,
}

/// What some workers have read.
#[derive(Default)]
struct EventSums {
    index: Fingerprints,
    sums: Vec<EventSum>,
    /// Indexed like `sums`. They are apart, since an event changes nothing else.
    counts: Vec<RecordSum>,
    /// The latest time of any event.
    last: u64,
    /// The index of each range that has been read, and where its events are.
    ranges: Vec<(usize, Range<u64>)>,
}

/// Sends the sums of all events, and returns whether it could.
pub fn read(
    data: EventData<'_>,
    translator: &mut OsvTranslator<'_>,
    progress: &ReadProgress,
) -> Result<bool> {
    let mut window = FileWindow::new(data.file);
    let head = window.move_to(data.start, FileWindow::BYTES, data.end);
    let first = head.ok().and_then(|head| data.splitter.next(head).ok()?);
    let Some((first, _)) = first else {
        return Ok(false);
    };
    let Some(slice) = translator.start_sums(first.time())? else {
        return Ok(false);
    };
    let count = (data.end - data.start).div_ceil(data.range_bytes) as usize;
    let work = |queue: &RangeQueue| {
        let mut sums = EventSums::default();
        let mut window = FileWindow::new(data.file);
        while let Some(index) = queue.take() {
            let offsets = sums.add_range(data, &mut window, index, slice)?;
            progress
                .done
                .fetch_add(offsets.end - offsets.start, Relaxed);
            sums.ranges.push((index, offsets));
        }
        Some(sums)
    };
    let Some(mut sums) = share_out(count, work, |a, b| Some(a?.merged_with(b?))) else {
        return Ok(false);
    };
    sums.ranges.sort_unstable_by_key(|&(index, _)| index);
    if !sums.ranges.is_sorted_by(|a, b| a.1.end == b.1.start) {
        return Ok(false);
    }
    translator.end_sums(sums.last)?;
    let mut all: Vec<_> = sums.sums.iter().zip(sums.counts).collect();
    all.sort_unstable_by_key(|(sum, _)| sum.offset);
    for (sum, count) in all {
        if let Some((head, backtrace)) = sum.bytes.split_first_chunk() {
            let record = OsvRecord::of_v3(sum.tracepoint, head, backtrace, &[]);
            translator.push_sum(&record, count)?;
        }
    }
    Ok(true)
}

impl EventSums {
    /// Adds the events that start in the range `index`, and returns where they are. It is `None` if
    /// one is damaged, or longer than the window.
    fn add_range(
        &mut self,
        data: EventData<'_>,
        window: &mut FileWindow<'_>,
        index: usize,
        slice: TimeRange,
    ) -> Option<Range<u64>> {
        let mut start = data.start + index as u64 * data.range_bytes;
        let end = (start + data.range_bytes).min(data.end);
        if index > 0 {
            let block = window.move_to(start, FileWindow::BYTES, data.end).ok()?;
            start += guess_start(data.splitter, block) as u64;
        }
        let mut offset = start;
        while offset < end {
            let block_start = offset;
            let mut rest = window.move_to(offset, FileWindow::BYTES, data.end).ok()?;
            while offset < end
                && let Some((record, after)) = data.splitter.next(rest).ok()?
            {
                self.add(&record, offset, slice);
                offset += (rest.len() - after.len()) as u64;
                rest = after;
            }
            if offset == block_start {
                return None;
            }
        }
        Some(start..offset)
    }

    #[inline(always)]
    fn add(&mut self, record: &OsvRecord<'_>, offset: u64, slice: TimeRange) {
        let time = record.time();
        self.last = self.last.max(time);
        let key_and_thread = record.head[..32].as_chunks().0.iter();
        let fingerprint = key_and_thread
            .fold(Fingerprint::of(record.backtrace), |all, &word| {
                all.with(u64::from_le_bytes(word))
            })
            .with(u64::from(record.cpu()) << 1 | u64::from(slice.contains(time)));
        let index = self.index.number(fingerprint) as usize;
        if index == self.counts.len() {
            self.add_new(record, fingerprint, offset);
        }
        self.counts[index].add(RecordSum::of(record));
    }

    #[cold]
    fn add_new(&mut self, record: &OsvRecord<'_>, fingerprint: Fingerprint, offset: u64) {
        self.counts.push(RecordSum::default());
        self.sums.push(EventSum {
            fingerprint,
            offset,
            tracepoint: record.tracepoint,
            bytes: [record.head, record.backtrace].concat().into(),
        });
    }

    fn merged_with(mut self, other: Self) -> Self {
        for (sum, count) in other.sums.into_iter().zip(other.counts) {
            let index = self.index.number(sum.fingerprint) as usize;
            if index == self.sums.len() {
                self.sums.push(sum);
                self.counts.push(count);
                continue;
            }
            self.counts[index].add(count);
            if sum.offset < self.sums[index].offset {
                self.sums[index] = sum;
            }
        }
        self.last = self.last.max(other.last);
        self.ranges.extend(other.ranges);
        self
    }
}

/// The first offset in `block` at which events seem to start, or else its length.
fn guess_start(splitter: &EventSplitter<'_>, block: &[u8]) -> usize {
    const EVENTS_TO_CHECK: usize = 4;
    let leads_on = |&start: &usize| {
        let mut rest = &block[start..];
        for _ in 0..EVENTS_TO_CHECK {
            match splitter.next(rest) {
                Ok(Some((_, after))) => rest = after,
                Ok(None) => break,
                Err(_) => return false,
            }
        }
        true
    };
    let starts = 0..block.len().saturating_sub(RECORD_HEAD_BYTES);
    starts.into_iter().find(leads_on).unwrap_or(block.len())
}
