//! Writes the records of any sampler as a standard perf.data.
//!
//! The file stays readable if the recorder is killed or the disk fills up. It is laid out so:
//!
//! ```text
//! header | event attributes | ids | copies of sections | failure note | records | sections
//! ```
//!
//! The header gets the size of the records, and the feature sections are appended, only when the
//! file is finished. Until then, readers use the copies.

mod busiest;
mod bytes;
mod encode;
mod insert;
mod sections;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;

use bytes::{MAX_RECORD_BYTES, PutFields};
use encode::ATTR_BYTES;
use sections::{BuildIds, FeatureSections};

use super::records::{
    EventSpec, HeapResidency, RecordStamp, RecordingHost, ResidentSize, SamplerRecord,
};
use crate::diagnostics::{Error, Gap, Result};
use crate::input::formats::perf::{ATTACHMENT_MARK, encode_attachments, feature, record};
use crate::model::{Attachment, AttachmentKind};

const HEADER_BYTES: u64 = 104;
const RECORD_HEADER_BYTES: usize = 8;
/// The size of one entry in the table of events: its attributes, and where its ids are.
const ATTR_ENTRY_BYTES: u64 = ATTR_BYTES as u64 + 16;
const BUFFER_BYTES: usize = 1 << 16;
/// The room before the data for the one gap that cannot be appended: that nothing more could be
/// written.
const FAILURE_NOTE_BYTES: usize = 256;

/// What a recording will hold.
pub struct RecordingLayout {
    /// The sampled events, of which there is at least one. Reports show the first by default.
    pub kinds: Vec<EventSpec>,
    pub has_switches: bool,
    pub host: RecordingHost,
}

/// Writes one recording. Call [`finish`](Self::finish) to complete it.
pub struct PerfDataWriter<'a> {
    /// The output, which must be open for reading too.
    file: &'a File,
    kinds: Vec<EventSpec>,
    /// Records that are not yet in the file.
    buffer: Vec<u8>,
    /// The range of the file that holds the records written so far.
    data: Range<u64>,
    is_round_empty: bool,
    sections: FeatureSections,
    build_ids: BuildIds,
    /// The attachments that will be written with the sections.
    attachments: Vec<Attachment>,
    gaps: Vec<Gap>,
    /// Where the room for a [`failure_note`] is.
    failure_note_at: u64,
    /// By thread id, the total period of the first event's samples that found the thread awake.
    awake_periods: BTreeMap<u32, u64>,
}

impl<'a> PerfDataWriter<'a> {
    /// Writes the start of the file. Until it is finished, its header says that it has no data,
    /// which readers recognise as a recorder that was killed.
    pub fn new(
        mut file: &'a File,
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
        let count = kinds.len() as u64;
        let ids_at = HEADER_BYTES + count * ATTR_ENTRY_BYTES;
        let ids_end = ids_at + 8 * count;

        let mut out = header(count, ids_end..ids_end, &FeatureSections::new());
        for (index, attr) in (0..).zip(&attrs) {
            out.extend(attr);
            out.put_words(&[ids_at + 8 * index, 8]);
        }
        (0..kinds.len()).for_each(|index| out.put_u64(encode::id_of(index)));
        // An unfinished file has no sections, so its data starts with copies of them. A finished
        // one starts after these, and a reader comes back to them if that loses its end.
        for (&bit, bytes) in &sections {
            out.put_record(record::HEADER_FEATURE, 0, |out| {
                out.put_u64(bit);
                out.extend(bytes);
            });
        }
        let failure_note_at = out.len() as u64;
        out.extend(failure_note(&[]));
        file.write_all(&out)?;
        Ok(Self {
            file,
            kinds,
            buffer: Vec::new(),
            data: out.len() as u64..out.len() as u64,
            is_round_empty: true,
            sections,
            build_ids: BuildIds::default(),
            attachments: Vec::new(),
            gaps: Vec::new(),
            failure_note_at,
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
                if sample.kind == 0 {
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
                self.build_ids.add_user(mapping);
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
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()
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
                | AttachmentKind::Resident
                | AttachmentKind::Subject
                | AttachmentKind::CpuCounters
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
        self.flush()
    }

    /// Stores that a part of the program is missing from the recording.
    pub fn add_gap(&mut self, gap: Gap) {
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    /// Says in the file why it ends here. That needs no new room on the disk, and if it fails all
    /// the same, readers still know the file as unfinished.
    fn note_failure(&mut self, error: std::io::Error) -> Error {
        let note = failure_note(&[Gap::WriteFailed {
            cause: error.kind().to_string(),
        }]);
        self.file
            .seek(SeekFrom::Start(self.failure_note_at))
            .and_then(|_| self.file.write_all(&note))
            .ok();
        error.into()
    }

    fn flush(&mut self) -> Result<()> {
        self.file
            .write_all(&self.buffer)
            .map_err(|error| self.note_failure(error))?;
        self.data.end += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Completes the file. With `busiest`, only that many threads keep their samples.
    pub fn finish(mut self, busiest: Option<usize>) -> Result<()> {
        // Even an empty recording has a record, since one without any counts as unfinished.
        self.is_round_empty = false;
        self.end_round()?;
        if let Some(count) = busiest {
            self.data.end = busiest::keep(
                self.file,
                self.data.clone(),
                &busiest::threads(&self.awake_periods, count),
            )?;
        }
        self.build_ids.add_to(&mut self.sections);
        self.attachments.push(gap_list(&self.gaps, 0));
        self.write_sections().map_err(|error| {
            // A reader would take a part of the sections for damaged records.
            self.file.set_len(self.data.end).ok();
            self.note_failure(error)
        })
    }

    /// Appends the feature sections, and rewrites the header to say that the file is finished.
    fn write_sections(&mut self) -> std::io::Result<()> {
        let attachments = encode_attachments(&self.attachments);
        // The names of generated code exist nowhere else, so they must not be lost with the file's
        // end.
        let is_jit = |one: &Attachment| {
            matches!(one.kind, AttachmentKind::PerfMap | AttachmentKind::JitDump)
        };
        let early_location = self
            .attachments
            .iter()
            .any(is_jit)
            .then_some([self.data.start, attachments.len() as u64]);
        if early_location.is_some() {
            self.data = insert::before(self.file, self.data.clone(), &attachments)?;
        }
        self.sections.insert(
            feature::ATTACHMENTS,
            if early_location.is_some() {
                Vec::new()
            } else {
                attachments
            },
        );
        let mut table = Vec::new();
        let mut at = self.data.end + 16 * self.sections.len() as u64;
        for (&bit, bytes) in &self.sections {
            table.put_words(
                &early_location
                    .filter(|_| bit == feature::ATTACHMENTS)
                    .unwrap_or([at, bytes.len() as u64]),
            );
            at += bytes.len() as u64;
        }
        self.file.seek(SeekFrom::Start(self.data.end))?;
        self.file.write_all(&table)?;
        self.sections
            .values()
            .try_for_each(|bytes| self.file.write_all(bytes))?;
        self.file.rewind()?;
        self.file.write_all(&header(
            self.kinds.len() as u64,
            self.data.clone(),
            &self.sections,
        ))
    }
}

/// `gaps` as JSON, with spaces after it up to `min_bytes`.
fn gap_list(gaps: &[Gap], min_bytes: usize) -> Attachment {
    let mut list = Attachment::json(AttachmentKind::Gaps, 0, &gaps);
    list.bytes.resize(list.bytes.len().max(min_bytes), b' ');
    list
}

/// A record of a fixed size that gives an unfinished file its list of gaps.
fn failure_note(gaps: &[Gap]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_record(record::HEADER_FEATURE, 0, |out| {
        out.put_u64(feature::ATTACHMENTS);
        out.extend(encode_attachments(&[gap_list(gaps, FAILURE_NOTE_BYTES)]));
    });
    out
}

/// The `perf_file_header` for a file with `kinds` events, whose records lie in `data`.
fn header(kinds: u64, data: Range<u64>, sections: &FeatureSections) -> Vec<u8> {
    let mut bits = [0; 4];
    for bit in sections.keys() {
        bits[*bit as usize / 64] |= 1 << (bit % 64);
    }
    let mut out = Vec::new();
    out.put_words(&[
        u64::from_le_bytes(*b"PERFILE2"),
        HEADER_BYTES,
        ATTR_ENTRY_BYTES,
    ]);
    out.put_words(&[HEADER_BYTES, ATTR_ENTRY_BYTES * kinds]);
    out.put_words(&[data.start, data.end - data.start]);
    // The table of event types, which perf no longer uses.
    out.put_words(&[0, 0]);
    out.put_words(&bits);
    out
}
