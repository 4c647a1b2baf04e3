//! What comes before and after a recording's events: its start, its summed past, and the findings
//! at its end.

use super::{EventBuilder, TRACEPOINT};
use crate::diagnostics::{Error, Gap, PerfNotice, Result, Warning};
use crate::input::formats::perf::findings;
use crate::input::formats::perf::heap_numbers::PacketError;
use crate::input::formats::perf::sums::decode::decode;
use crate::input::formats::perf::sums::replay::Replay;
use crate::model::sums::PastLosses;
use crate::model::{Event, Meaning, StackId};

/// Without the past, every total and every live block would be wrong.
fn damaged_past() -> Error {
    Error::input("truncated or damaged within the sums of its older events, which come first")
}

impl EventBuilder<'_> {
    /// Takes a record with a part of the summed past, and sends the past once it is complete.
    pub(super) fn take_past(&mut self, body: &[u8]) -> Result<()> {
        self.declare_kinds();
        self.machine.locates_data = true;
        let side_band = self.translator.side_band_kind(self.catalog);
        let decoded = self
            .past
            .add(body)
            .and_then(|bytes| bytes.map(|bytes| decode(&bytes, self.catalog)).transpose());
        let past = match decoded {
            Ok(Some(past)) => past,
            Ok(None) => return Ok(()),
            Err(PacketError::Damage) => return Err(damaged_past()),
            Err(PacketError::Other(error)) => return Err(error),
        };
        self.catalog.summed_steps = past.sums.steps.iter().map(|step| step.time).collect();
        self.catalog.merges = past.sums.merges;
        let losses = past.sums.losses;
        self.translator.events += losses.samples;
        self.lost[0] = self.lost[0].saturating_add(losses.lost_events);
        self.throttled += losses.throttlings;
        self.stacks
            .iter_mut()
            .for_each(|stacks| stacks.count_past(losses));
        self.heap
            .iter_mut()
            .for_each(|heap| heap.resume(self.catalog, &past));
        let Some(sums) = self.sink.sums(self.catalog, past.sums) else {
            return Ok(());
        };
        let mut replay = Replay {
            catalog: self.catalog,
            sink: self.sink,
            side_band,
            heap: self.heap.as_ref().map(|heap| heap.kinds()),
        };
        replay.send(&sums)
    }

    /// Acts on the record with which `trace record` begins at `time`.
    pub(super) fn begin_recording(&mut self, time: u64) -> Result<()> {
        self.declare_kinds();
        // It may end with a deadlock, whose locks need names.
        self.machine.locates_data = true;
        self.send_edge(time)
    }

    /// Sends an edge of the recording. A program that sleeps or hangs has no events to show how
    /// long it was recorded for. A heap is left to end with its last account, before the scan.
    fn send_edge(&mut self, time: u64) -> Result<()> {
        if self.heap.is_some() || self.kinds.is_empty() {
            return Ok(());
        }
        let kind = self.translator.side_band_kind(self.catalog);
        let edge = Event {
            time: time.max(self.latest),
            meaning: Meaning::RecordingEdge,
            ..Event::new(kind, StackId::default())
        };
        self.sink.event(self.catalog, &edge)
    }

    /// Handles the records that still wait, and warns of all that was lost, truncated or damaged.
    /// Returns the counts behind those warnings.
    pub fn finish(mut self) -> Result<PastLosses> {
        self.release(true)?;
        if self.past.is_partial() {
            return Err(damaged_past());
        }
        if self.header.attrs.all.is_empty() {
            return Err(Error::input(
                "truncated or damaged: it ends before it says which events it has",
            ));
        }
        let has_tracepoints = self
            .header
            .attrs
            .all
            .iter()
            .any(|attr| attr.source == TRACEPOINT);
        if self.header.damage.is_some() && has_tracepoints && self.header.layouts.is_empty() {
            self.catalog.warn(PerfNotice::NoEventDescriptions);
        }
        self.catalog.host.epoch_offset = self.header.epoch_offset;
        let attachments = std::mem::take(&mut self.header.attachments);
        self.catalog.host.attach(attachments);
        if let Some(last) = self.catalog.host.last_counter_time() {
            self.send_edge(last)?;
        }
        let gaps = findings::gaps(self.catalog, self.header.damage.is_some());
        let deadlocks = findings::add_deadlocks(self.catalog, &mut self.machine);
        if self.header.has_unreadable_attachments || gaps.is_none() || deadlocks.is_none() {
            self.catalog.warn(PerfNotice::UnreadableAttachments);
        }
        self.catalog.lost_events = self.lost[0].max(self.lost[1]);
        let samples = self.translator.events;
        self.translator.finish(self.catalog);
        for gap in gaps.into_iter().flatten() {
            if let Gap::HeapCallsLost { calls, .. } = gap {
                self.catalog.lost_events = self.catalog.lost_events.saturating_add(calls);
            }
            self.catalog.warn(gap);
        }
        self.heap
            .into_iter()
            .for_each(|heap| heap.finish(self.catalog));
        self.stacks
            .into_iter()
            .for_each(|stacks| stacks.finish(self.catalog));
        if let times @ 1.. = self.throttled {
            // Each throttling loses the samples of the rest of a scheduler tick, which are about
            // ten at the rates that cause it.
            self.catalog.warn(
                Warning::from(PerfNotice::Throttled { times })
                    .affecting(times.saturating_mul(10), samples),
            );
        }
        if let count @ 1.. = self.malformed {
            self.catalog.warn(PerfNotice::BadRecords { count });
        }
        Ok(PastLosses {
            samples,
            lost_events: self.lost[0],
            throttlings: self.throttled,
            cut_stacks: self.catalog.truncated_stacks,
        })
    }
}
