//! Spreads async-profiler's batches of wall-clock samples over the time that they cover.
//!
//! While a thread sleeps, async-profiler only counts its samples, and writes up to 1,000 of them as
//! one event with the time of the first. Left there, a minute of sleep would fall into one instant
//! of a slice or a timeline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::record::JfrRecord;
use crate::diagnostics::Result;
use crate::input::shared::{expansion, labels};
use crate::model::{Event, KindId, StackId, ThreadId};

/// The most events that spreading may add. A few bytes of a file can claim any number of samples,
/// and a real recording of 2,000 idle threads has 144 million in an hour.
const MAX_ADDED_EVENTS: u64 = 1 << 21;

/// A batch of wall-clock samples, some of which have yet to be sent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WallBatch {
    /// The time of its next event, by which batches are ordered.
    due: u64,
    record: JfrRecord,
    /// How many of its samples have been sent. The record's `period` is their total number.
    sent: u64,
    payload: Vec<u8>,
}

impl WallBatch {
    /// How many samples its next event stands for.
    fn next_count(&self, step: u64) -> u64 {
        step.min(self.record.period - self.sent)
    }

    /// Sets `due` for the next event. Samples are evenly spaced from the start of the batch's span
    /// to its end, and an event has the time of the middle one of its samples.
    fn schedule(&mut self, step: u64) {
        let JfrRecord {
            time,
            span,
            period: samples,
            ..
        } = self.record;
        let middle = self.sent + (self.next_count(step) - 1) / 2;
        let offset = u128::from(span) * u128::from(middle) / u128::from((samples - 1).max(1));
        self.due = time.saturating_add(offset as u64);
    }
}

/// Holds the unfinished batches, and yields their samples in order of time.
pub struct WallBatchSpreader {
    /// How many samples go into one event. It is above 1 only to keep within [`MAX_ADDED_EVENTS`].
    pub step: u64,
    pending: BinaryHeap<Reverse<WallBatch>>,
    /// A buffer for the payload of the event being sent.
    payload: Vec<u8>,
    /// How many bytes of payload spreading has duplicated. This is limited by the size of the
    /// input.
    repeated_bytes: u64,
    input_bytes: u64,
}

impl WallBatchSpreader {
    /// Prepares for an input of `input_bytes` whose `batches` hold `samples` in all. That sum has
    /// overflowed if it is `u64::MAX`.
    pub fn new(batches: u64, samples: u64, input_bytes: u64) -> Self {
        let step = match samples {
            u64::MAX => u64::MAX,
            _ => samples
                .saturating_sub(batches)
                .div_ceil(MAX_ADDED_EVENTS)
                .max(1),
        };
        Self {
            step,
            pending: BinaryHeap::new(),
            payload: Vec::new(),
            repeated_bytes: 0,
            input_bytes,
        }
    }

    pub fn add(&mut self, record: JfrRecord, payload: &[u8]) {
        if record.period > 0 {
            let mut batch = WallBatch {
                due: 0,
                record,
                sent: 0,
                payload: payload.to_vec(),
            };
            batch.schedule(self.step);
            self.pending.push(Reverse(batch));
        }
    }

    /// Gives `send` the samples up to and including `time`, in order of time.
    pub fn send_until(
        &mut self,
        time: u64,
        mut send: impl FnMut(&Event<'_>) -> Result<()>,
    ) -> Result<()> {
        while let Some(mut first) = self.pending.peek_mut().filter(|first| first.0.due <= time) {
            let batch = &mut first.0;
            let count = batch.next_count(self.step);
            self.payload.clone_from(&batch.payload);
            labels::push(&mut self.payload, "samples", count);
            let event = Event::new(KindId(batch.record.kind), StackId(batch.record.stack));
            let thread = ThreadId(batch.record.thread);
            send(&Event {
                time: batch.due,
                thread,
                count,
                period: count,
                payload: &self.payload,
                ..event
            })?;
            batch.sent += count;
            if batch.sent < batch.record.period {
                self.repeated_bytes += batch.payload.len() as u64;
                expansion::check_text("events' fields", self.repeated_bytes, self.input_bytes)?;
                batch.schedule(self.step);
            } else {
                PeekMut::pop(first);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(time: u64, span: u64, samples: u64) -> JfrRecord {
        JfrRecord {
            time,
            span,
            period: samples,
            ..bytemuck::Zeroable::zeroed()
        }
    }

    /// The time and the count of each event up to `time`.
    fn events_until(spreader: &mut WallBatchSpreader, time: u64) -> Vec<(u64, u64)> {
        let mut events = Vec::new();
        let collect = |event: &Event<'_>| {
            events.push((event.time, event.count));
            Ok(())
        };
        spreader.send_until(time, collect).unwrap();
        events
    }

    #[test]
    fn the_samples_of_overlapping_batches_are_interleaved_by_time() {
        let mut spreader = WallBatchSpreader::new(2, 5, 1000);
        spreader.add(batch(100, 40, 3), &[]);
        spreader.add(batch(110, 20, 2), &[]);
        assert_eq!(
            events_until(&mut spreader, 120),
            [(100, 1), (110, 1), (120, 1)]
        );
        assert_eq!(events_until(&mut spreader, u64::MAX), [(130, 1), (140, 1)]);
    }

    #[test]
    fn a_coarser_step_keeps_every_sample_inside_its_batch() {
        for step in 1..12 {
            for samples in 0..30 {
                let mut spreader = WallBatchSpreader::new(1, step * MAX_ADDED_EVENTS + 1, 1000);
                assert_eq!(spreader.step, step);
                spreader.add(batch(1000, 997, samples), &[]);
                let events = events_until(&mut spreader, u64::MAX);
                assert_eq!(events.len() as u64, samples.div_ceil(step));
                assert_eq!(events.iter().map(|event| event.1).sum::<u64>(), samples);
                assert!(events.iter().all(|event| (1000..=1997).contains(&event.0)));
            }
        }
    }
}
