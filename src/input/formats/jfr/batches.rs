//! Spreads async-profiler's batches of wall-clock samples over the time that they cover.
//!
//! While a thread sleeps, async-profiler only counts its samples, and writes up to 1,000 of them as one event with the
//! time of the first. Left there, a minute of sleep would fall into one instant of a slice or a timeline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::events::Record;
use crate::diagnostics::Result;
use crate::input::shared::{expansion, labels};
use crate::model::{Event, KindId, StackId, ThreadId};

/// Spreading adds no more events than this. A few bytes of a file can claim any number of samples, and a real
/// recording of 2,000 idle threads has 144 million in an hour.
const MOST_ADDED_EVENTS: u64 = 1 << 21;

/// The part of a batch that has yet to be sent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Batch {
    /// The time of its next event, by which batches are ordered.
    due: u64,
    record: Record,
    sent: u64,
    payload: Vec<u8>,
}

impl Batch {
    /// How many samples its next event stands for.
    fn next_count(&self, step: u64) -> u64 {
        step.min(self.record.period - self.sent)
    }

    /// Samples are evenly spaced, from the start of the span to its end. An event has the time of its middle one.
    fn schedule(&mut self, step: u64) {
        let Record {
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

pub struct Batches {
    /// How many samples of a batch go into one event.
    pub step: u64,
    pending: BinaryHeap<Reverse<Batch>>,
    payload: Vec<u8>,
    /// The bytes of fields that spreading has repeated, which the size of the input bounds.
    repeated_bytes: u64,
    input_bytes: u64,
}

impl Batches {
    /// For an input whose `batches` hold `samples` in all. That sum has overflowed if it is `u64::MAX`.
    pub fn new(batches: u64, samples: u64, input_bytes: u64) -> Self {
        let step = match samples {
            u64::MAX => u64::MAX,
            _ => samples
                .saturating_sub(batches)
                .div_ceil(MOST_ADDED_EVENTS)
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

    pub fn add(&mut self, record: Record, payload: &[u8]) {
        if record.period > 0 {
            let mut batch = Batch {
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
