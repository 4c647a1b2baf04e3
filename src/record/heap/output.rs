//! Stores heap calls in a recording, as the payloads of samples of a pseudo-event.

use super::packets::PacketEncoder;
use crate::diagnostics::Result;
use crate::input::formats::perf::heap_calls::{DUMMY, EVENT};
use crate::model::{HeapScan, PageAccount, Reachability, SiteId};
use crate::record::observer::Observer;
use crate::record::records::{
    EventRate, EventSpec, RecordStamp, SampleRecord, SamplerRecord, StackFormat, TaskId,
};
use crate::snapshot::{FoundSites, HolderStack};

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

/// The numbers that the names and the sites of some found blocks have in the recording.
#[derive(Default)]
pub struct FoundNumbers {
    pub stacks: Vec<u32>,
    pub sites: Vec<u32>,
}

impl PacketOutput {
    /// The output for a file that has only a snapshot of the process `pid`.
    pub fn of_snapshot(pid: u32) -> Self {
        Self {
            packets: PacketEncoder::new(0),
            kind: 0,
            root: pid,
        }
    }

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

    /// Stores the blocks that a walk of the heap found in the process of `stamp`.
    pub fn store_found(
        &mut self,
        observer: &mut Observer<'_>,
        stamp: RecordStamp,
        found: &FoundSites,
    ) -> Result<FoundNumbers> {
        let mut numbers = FoundNumbers::default();
        for name in found.names.iter() {
            let packets = self.enter(observer, stamp.task, stamp.time)?;
            numbers.stacks.push(packets.add_name(name));
        }
        for site in &found.sites {
            let packets = self.enter(observer, stamp.task, stamp.time)?;
            let stack = numbers.stacks[site.name as usize];
            numbers
                .sites
                .push(packets.add_found(stack, site.size, site.count));
        }
        Ok(numbers)
    }

    /// Stores the results of a scan. `site_number` and `stack_number` give the numbers that its
    /// sites and its recorded stacks have in the recording.
    pub fn store_scan(
        &mut self,
        observer: &mut Observer<'_>,
        RecordStamp { task, time, .. }: RecordStamp,
        mut scan: HeapScan<HolderStack>,
        site_number: impl Fn(SiteId) -> u32,
        stack_number: impl Fn(u32) -> u32,
    ) -> Result<()> {
        self.enter(observer, task, time)?.begin_scan();
        for holder in &mut scan.holders {
            let packets = self.enter(observer, task, time)?;
            let stack = match holder.stack_mut().copied() {
                Some(HolderStack::Frame(address)) => {
                    observer.note_stack(RecordStamp::new(task, packets.start()), &[address])?;
                    Some(packets.add_stack(&[address], false))
                }
                Some(HolderStack::Recorded(stack)) => Some(stack_number(stack)),
                None => None,
            };
            packets.add_holder(holder, stack);
        }
        for group in scan.blocks {
            let reachability = match group.reachability {
                Reachability::IndirectlyLost(head) => {
                    Reachability::IndirectlyLost(SiteId(site_number(head)))
                }
                same @ (Reachability::Held(_) | Reachability::Lost) => same,
            };
            let packets = self.enter(observer, task, time)?;
            packets.add_scanned(site_number(group.site), group.count, reachability);
        }
        self.flush(observer)
    }

    /// Stores an account, whose pins have the numbers that their sites have in the recording.
    pub fn store_account(
        &mut self,
        observer: &mut Observer<'_>,
        RecordStamp { task, time, .. }: RecordStamp,
        account: &PageAccount,
    ) -> Result<()> {
        // A new packet has this exact time, so the account does not come before its reading.
        self.flush(observer)?;
        self.enter(observer, task, time)?.add_account(account);
        for pin in &account.pins {
            self.enter(observer, task, time)?.add_pin(pin);
        }
        self.flush(observer)
    }

    /// Ends the unfinished packet. Returns the first time from `time` on that is after all steps so
    /// far, and before all later ones.
    ///
    /// Readers sort by time, and a call may be read from the ring after its time has passed. So a
    /// fork or a mapping that is learnt from `/proc` must get its time from here.
    pub fn cut(&mut self, observer: &mut Observer<'_>, time: u64) -> Result<u64> {
        self.flush(observer)?;
        Ok(self.packets.pass(time))
    }

    /// Sends the unfinished packet, if there is one, as a sample.
    pub fn flush(&mut self, observer: &mut Observer<'_>) -> Result<()> {
        for packet in self.packets.take() {
            observer.note_work(packet.work);
            let sample = SampleRecord {
                kind: self.kind,
                period: 1,
                payload: &packet.bytes,
                ..SampleRecord::default()
            };
            let stamp = RecordStamp::new(TaskId::main(self.root), packet.time);
            observer.take(stamp, &SamplerRecord::Sample(sample))?;
        }
        Ok(())
    }
}
