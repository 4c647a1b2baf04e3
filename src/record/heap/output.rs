//! Stores heap calls in a recording, as the payloads of samples of a pseudo-event.

use super::packets::PacketEncoder;
use crate::diagnostics::Result;
use crate::input::formats::perf::heap_calls::{DUMMY, EVENT};
use crate::record::observer::Observer;
use crate::record::records::{
    EventRate, EventSpec, RecordStamp, SampleRecord, SamplerRecord, StackFormat, TaskId,
};

/// The pseudo-event whose samples carry packets of heap calls.
pub fn heap_event() -> EventSpec {
    EventSpec {
        config: DUMMY,
        rate: EventRate::Period(1),
        has_payload: true,
        ..EventSpec::timer(EVENT, 0, StackFormat::None)
    }
}

/// Wraps packets of heap calls in samples, and hands those to the observer.
pub struct PacketOutput {
    pub packets: PacketEncoder,
    /// The index of the [`heap_event`] among the recording's events.
    pub kind: usize,
    /// The command's pid. Every sample is stamped with it; the packets name the real threads.
    pub root: u32,
}

impl PacketOutput {
    /// Returns the encoder, ready for the next step of `thread`. A full packet is flushed first.
    #[inline]
    pub fn enter(
        &mut self,
        observer: &mut Observer<'_>,
        thread: TaskId,
        time: u64,
    ) -> Result<&mut PacketEncoder> {
        if self.packets.is_full() {
            self.flush(observer)?;
        }
        self.packets.enter(thread, time);
        Ok(&mut self.packets)
    }

    /// Sends the unfinished packet, if there is one, as a sample.
    pub fn flush(&mut self, observer: &mut Observer<'_>) -> Result<()> {
        let stamp = RecordStamp::new(TaskId::main(self.root), self.packets.start());
        let Some(payload) = self.packets.take() else {
            return Ok(());
        };
        observer.take(
            stamp,
            &SamplerRecord::Sample(SampleRecord {
                kind: self.kind,
                period: 1,
                payload,
                ..SampleRecord::default()
            }),
        )
    }
}
