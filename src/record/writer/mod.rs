//! Writes the records of any sampler as a standard perf.data: straight into a `file`, or through
//! the [keeper](super::keep) of a recording of fixed size.

mod busiest;
mod bytes;
pub mod encode;
mod file;
mod insert;
mod sections;

use std::collections::BTreeMap;
use std::fs::File;

use bytes::MAX_RECORD_BYTES;
pub use bytes::PutFields;
pub use file::{DataFile, FileHead, Trailer};
use sections::{BuildIds, FeatureSections};

#[cfg(target_os = "linux")]
use super::keep::{Keeper, SizeLimit};
use super::records::{
    EventSpec, HeapResidency, RecordStamp, RecordingHost, ResidentSize, SamplerRecord,
};
use crate::diagnostics::{Gap, Result};
use crate::input::formats::perf::{ATTACHMENT_MARK, encode_attachments, heap_calls, record};
use crate::model::{Attachment, AttachmentKind};

const RECORD_HEADER_BYTES: usize = 8;
const BUFFER_BYTES: usize = 1 << 16;
/// The most paths in the section of build ids of a recording of fixed size.
const MAX_KEPT_BUILD_IDS: usize = 200;

/// Where a recording goes.
pub enum RecordingOutput<'a> {
    /// A file that is open for reading too.
    File(&'a File),
    #[cfg(target_os = "linux")]
    Limited(SizeLimit),
}

/// What takes the encoded records.
enum Store<'a> {
    File(DataFile<&'a File>),
    #[cfg(target_os = "linux")]
    Keeper(Box<Keeper>),
}

/// What a recording will hold.
pub struct RecordingLayout {
    /// The sampled events, of which there is at least one. Reports show the first by default.
    pub kinds: Vec<EventSpec>,
    pub has_switches: bool,
    pub host: RecordingHost,
}

/// Writes one recording. Call [`finish`](Self::finish) to complete it.
pub struct PerfDataWriter<'a> {
    store: Store<'a>,
    /// Whether a segment may end after any record. With a heap, only its collector knows when.
    ends_segments: bool,
    kinds: Vec<EventSpec>,
    /// Records that are not yet in the file.
    buffer: Vec<u8>,
    is_round_empty: bool,
    sections: FeatureSections,
    build_ids: BuildIds,
    /// The attachments that will be written with the sections.
    attachments: Vec<Attachment>,
    gaps: Vec<Gap>,
    /// By thread id, the total period of the first event's samples that found the thread awake.
    awake_periods: BTreeMap<u32, u64>,
}

impl<'a> PerfDataWriter<'a> {
    /// Writes the start of the file.
    pub fn new(
        output: RecordingOutput<'a>,
        RecordingLayout {
            kinds,
            has_switches,
            host,
        }: RecordingLayout,
    ) -> Result<Self> {
        let attrs: Vec<_> = kinds
            .iter()
            .enumerate()
            .map(|(index, kind)| encode::attr(index, kind, has_switches))
            .collect();
        let sections = sections::opening(&kinds, &attrs, &host);
        let head = FileHead::new(&attrs, &sections);
        let heap = kinds.iter().position(|kind| kind.name == heap_calls::EVENT);
        let store = match output {
            RecordingOutput::File(file) => Store::File(DataFile::create(file, &head)?),
            #[cfg(target_os = "linux")]
            RecordingOutput::Limited(limit) => {
                let heap = heap.map(|index| (index, kinds[index].clone()));
                Store::Keeper(Box::new(Keeper::new(limit, head, heap)?))
            }
        };
        Ok(Self {
            store,
            ends_segments: heap.is_none(),
            kinds,
            buffer: Vec::new(),
            is_round_empty: true,
            sections,
            build_ids: BuildIds::default(),
            attachments: Vec::new(),
            gaps: Vec::new(),
            awake_periods: BTreeMap::new(),
        })
    }

    /// Appends a record. Records may come out of time order, but none may be older than the end of
    /// the round before the last.
    pub fn write(&mut self, stamp: RecordStamp, record: &SamplerRecord<'_>) -> Result<()> {
        let out = &mut self.buffer;
        let before = out.len();
        let mut attachment = None;
        let mut attach = |kind, bytes: &[u8]| {
            attachment = Some(Attachment {
                pid: stamp.task.pid,
                time: stamp.time,
                kind,
                bytes: bytes.to_vec(),
            });
        };
        match *record {
            SamplerRecord::Sample(ref sample) => {
                encode::sample(out, stamp, &self.kinds[sample.kind], sample);
                if sample.kind == 0 && matches!(self.store, Store::File(_)) {
                    let awake_periods = self.awake_periods.entry(stamp.task.tid).or_default();
                    *awake_periods = awake_periods.saturating_add(if sample.is_asleep {
                        0
                    } else {
                        sample.period
                    });
                }
            }
            SamplerRecord::Name { name, is_exec } => encode::name(out, stamp, name, is_exec),
            SamplerRecord::Map(ref mapping) => {
                encode::mapping(out, stamp, mapping);
                // Each mapping has its own build id too, which does where room is short.
                if matches!(self.store, Store::File(_)) || self.build_ids.len() < MAX_KEPT_BUILD_IDS
                {
                    self.build_ids.add_user(mapping);
                }
            }
            SamplerRecord::MapKernel(ref mapping) => {
                encode::kernel_mapping(out, stamp.time, mapping);
                self.build_ids.add_kernel(mapping);
            }
            SamplerRecord::Start { parent } => {
                encode::start_or_end(out, record::FORK, stamp, parent)
            }
            SamplerRecord::End { parent } => encode::start_or_end(out, record::EXIT, stamp, parent),
            SamplerRecord::Switch(switch) => encode::switch(out, stamp, switch),
            SamplerRecord::Lost(count) => encode::lost(out, stamp, count),
            SamplerRecord::Throttled => encode::throttled(out, stamp),
            SamplerRecord::Command(words) => attach(AttachmentKind::CommandLine, words),
            SamplerRecord::Resident(ResidentSize {
                anonymous,
                files,
                shared,
                peak,
            }) => {
                attach(
                    AttachmentKind::Resident,
                    [anonymous, files, shared, peak]
                        .map(u64::to_le_bytes)
                        .as_flattened(),
                );
            }
            SamplerRecord::ResidentHeap(
                ResidentSize {
                    anonymous,
                    files,
                    shared,
                    peak,
                },
                HeapResidency { blocks, mappings },
            ) => {
                let numbers = [anonymous, files, shared, peak, blocks, mappings];
                attach(
                    AttachmentKind::Resident,
                    numbers.map(u64::to_le_bytes).as_flattened(),
                );
            }
            SamplerRecord::JitMap(text) => attach(AttachmentKind::PerfMap, text),
            SamplerRecord::JitDump(bytes) => attach(AttachmentKind::JitDump, bytes),
            SamplerRecord::KernelSymbols(text) => attach(AttachmentKind::KernelSymbols, text),
        }
        self.is_round_empty &= out.len() == before;
        attachment
            .into_iter()
            .for_each(|attachment| self.attach(attachment));
        if self.ends_segments && self.is_segment_full() {
            self.end_segment()
        } else if self.buffer.len() >= BUFFER_BYTES {
            self.flush(false)
        } else {
            Ok(())
        }
    }

    /// Stores an attachment. One that is known as the recording goes on is put among the records if
    /// it fits in one, so that it survives the loss of the file's end. Symbols are known only after
    /// the samples that need them, and wait for the sections.
    pub fn attach(&mut self, attachment: Attachment) {
        let body = encode_attachments(std::slice::from_ref(&attachment));
        let is_inline = matches!(
            attachment.kind,
            AttachmentKind::CommandLine
                | AttachmentKind::GapsSoFar
                | AttachmentKind::Resident
                | AttachmentKind::Subject
                | AttachmentKind::CpuCounters
                | AttachmentKind::Ending
        );
        if is_inline && RECORD_HEADER_BYTES + body.len() <= MAX_RECORD_BYTES {
            self.buffer
                .put_record(record::ATTACHMENT, ATTACHMENT_MARK, |out| out.extend(body));
        } else {
            self.attachments.push(attachment);
        }
    }

    /// Marks the end of one pass over all that is being sampled, which lets readers sort as they
    /// go, and brings the file up to date.
    pub fn end_round(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_round_empty, true) {
            self.buffer.put_record(record::FINISHED_ROUND, 0, |_| {});
        }
        match &self.store {
            _ if self.ends_segments && self.is_segment_full() => self.end_segment(),
            #[cfg(target_os = "linux")]
            Store::Keeper(keeper) if !keeper.is_due() => Ok(()),
            _ => self.flush(false),
        }
    }

    /// Counts the work that it is to read a heap's next packet.
    #[cfg(target_os = "linux")]
    pub fn note_work(&mut self, work: u64) {
        if let Store::Keeper(keeper) = &mut self.store {
            keeper.note_work(work);
        }
    }

    /// Whether this is a recording of fixed size, and its open segment should end.
    #[inline]
    pub fn is_segment_full(&self) -> bool {
        match &self.store {
            Store::File(_) => false,
            #[cfg(target_os = "linux")]
            Store::Keeper(keeper) => keeper.is_segment_full(self.buffer.len()),
        }
    }

    /// Says that the records which follow do not depend on those so far.
    pub fn end_segment(&mut self) -> Result<()> {
        self.flush(true)
    }

    #[cfg(target_os = "linux")]
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Stores that a part of the program is missing from the recording.
    pub fn add_gap(&mut self, gap: Gap) {
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    #[cfg_attr(
        not(target_os = "linux"),
        allow(unused_variables, reason = "only Linux has segments")
    )]
    fn flush(&mut self, ends_segment: bool) -> Result<()> {
        match &mut self.store {
            Store::File(file) => file.append(&self.buffer)?,
            #[cfg(target_os = "linux")]
            Store::Keeper(keeper) => {
                keeper.send(&self.buffer, &mut self.attachments, ends_segment)?
            }
        }
        self.buffer.clear();
        Ok(())
    }

    /// Completes the file. With `busiest`, only that many threads keep their samples.
    pub fn finish(mut self, busiest: Option<usize>) -> Result<()> {
        // Even an empty recording has a record, since one without any counts as unfinished.
        self.is_round_empty = false;
        self.end_round()?;
        self.flush(true)?;
        self.build_ids.add_to(&mut self.sections);
        self.attachments.push(file::gap_list(&self.gaps, 0));
        let trailer = Trailer {
            sections: self.sections,
            attachments: self.attachments,
        };
        match self.store {
            Store::File(mut file) => {
                if let Some(count) = busiest {
                    file.keep_threads(&busiest::threads(&self.awake_periods, count))?;
                }
                file.finish(trailer)
            }
            #[cfg(target_os = "linux")]
            Store::Keeper(keeper) => keeper.finish(trailer),
        }
    }
}
