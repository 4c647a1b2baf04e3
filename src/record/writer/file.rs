//! Lays out one perf.data on the disk.
//!
//! The file stays readable if the recorder is killed or the disk fills up. It is laid out so:
//!
//! ```text
//! header | event attributes | ids | copies of sections | failure note | records | sections
//! ```
//!
//! The header gets the size of the records, and the feature sections are appended, only when the
//! file is finished. Until then, readers use the copies.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;

use super::bytes::PutFields;
use super::encode::{self, ATTR_BYTES};
use super::sections::FeatureSections;
use super::{busiest, insert};
use crate::diagnostics::{Error, Gap, Result};
use crate::input::formats::perf::{encode_attachments, feature, record};
use crate::model::{Attachment, AttachmentKind};

const HEADER_BYTES: u64 = 104;
/// The size of one entry in the table of events: its attributes, and where its ids are.
const ATTR_ENTRY_BYTES: u64 = ATTR_BYTES as u64 + 16;
/// The room before the data for the one gap that cannot be appended: that nothing more could be
/// written.
const FAILURE_NOTE_BYTES: usize = 256;

/// All that comes before the records. Its header says that the file has no data, which readers
/// recognise as a recording that is unfinished.
pub struct FileHead {
    bytes: Vec<u8>,
    kinds: u64,
    /// Where the copies of the sections are. The room for a [`failure_note`] follows them.
    copies: Range<usize>,
}

impl FileHead {
    /// `attrs` are the encoded attributes of the events.
    pub fn new(attrs: &[Vec<u8>], sections: &FeatureSections) -> Self {
        let kinds = attrs.len() as u64;
        let ids_at = HEADER_BYTES + kinds * ATTR_ENTRY_BYTES;
        let ids_end = ids_at + 8 * kinds;
        let mut out = header(kinds, ids_end..ids_end, &FeatureSections::new());
        for (index, attr) in (0..).zip(attrs) {
            out.extend(attr);
            out.put_words(&[ids_at + 8 * index, 8]);
        }
        (0..attrs.len()).for_each(|index| out.put_u64(encode::id_of(index)));
        // An unfinished file has no sections, so its data starts with copies of them. A finished
        // one starts after these, and a reader comes back to them if that loses its end.
        for (&bit, bytes) in sections {
            out.put_record(record::HEADER_FEATURE, 0, |out| {
                out.put_u64(bit);
                out.extend(bytes);
            });
        }
        let copies = ids_end as usize..out.len();
        out.extend(failure_note(&[]));
        Self {
            bytes: out,
            kinds,
            copies,
        }
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn copies(&self) -> &[u8] {
        &self.bytes[self.copies.clone()]
    }
}

/// What finishes a file.
pub struct Trailer {
    pub sections: FeatureSections,
    pub attachments: Vec<Attachment>,
}

impl Trailer {
    /// At least the bytes that it adds.
    pub fn len(&self) -> u64 {
        let of_sections: usize = self.sections.values().map(|bytes| 16 + bytes.len()).sum();
        (of_sections + 16 + encode_attachments(&self.attachments).len()) as u64
    }
}

/// A file that records are appended to. `F` owns or borrows it, open for reading too.
pub struct DataFile<F> {
    file: F,
    kinds: u64,
    /// The range of the file that holds the records written so far.
    data: Range<u64>,
    failure_note_at: u64,
}

impl<F: Borrow<File>> DataFile<F> {
    pub fn create(file: F, head: &FileHead) -> Result<Self> {
        file.borrow().write_all(&head.bytes)?;
        Ok(Self {
            file,
            kinds: head.kinds,
            data: head.len()..head.len(),
            failure_note_at: head.copies.end as u64,
        })
    }

    pub fn file(&self) -> &F {
        &self.file
    }

    pub fn len(&self) -> u64 {
        self.data.end
    }

    pub fn append(&mut self, records: &[u8]) -> Result<()> {
        self.file
            .borrow()
            .write_all(records)
            .map_err(|error| self.fail(error))?;
        self.data.end += records.len() as u64;
        Ok(())
    }

    /// Says in the file why it ends here. That needs no new room on the disk, and if it fails all
    /// the same, readers still know the file as unfinished.
    pub fn note_failure(&self, mut cause: String) {
        cause.truncate(cause.floor_char_boundary(FAILURE_NOTE_BYTES / 2));
        let note = failure_note(&[Gap::WriteFailed { cause }]);
        let mut file = self.file.borrow();
        if note.len() == failure_note(&[]).len() {
            file.seek(SeekFrom::Start(self.failure_note_at))
                .and_then(|_| file.write_all(&note))
                .ok();
        }
    }

    fn fail(&self, error: std::io::Error) -> Error {
        self.note_failure(error.kind().to_string());
        error.into()
    }

    /// Removes the samples of all other threads.
    pub fn keep_threads(&mut self, threads: &BTreeSet<u32>) -> Result<()> {
        self.data.end = busiest::keep(self.file.borrow(), self.data.clone(), threads)?;
        Ok(())
    }

    pub fn finish(&mut self, trailer: Trailer) -> Result<()> {
        self.write_sections(trailer).map_err(|error| {
            // A reader would take a part of the sections for damaged records.
            self.file.borrow().set_len(self.data.end).ok();
            self.fail(error)
        })
    }

    /// Appends the feature sections, and rewrites the header to say that the file is finished.
    fn write_sections(
        &mut self,
        Trailer {
            mut sections,
            attachments: all,
        }: Trailer,
    ) -> std::io::Result<()> {
        let mut file = self.file.borrow();
        let attachments = encode_attachments(&all);
        // The names of generated code exist nowhere else, so they must not be lost with the file's
        // end.
        let is_jit = |one: &Attachment| {
            matches!(one.kind, AttachmentKind::PerfMap | AttachmentKind::JitDump)
        };
        let early_location = all
            .iter()
            .any(is_jit)
            .then_some([self.data.start, attachments.len() as u64]);
        if early_location.is_some() {
            self.data = insert::before(file, self.data.clone(), &attachments)?;
        }
        sections.insert(
            feature::ATTACHMENTS,
            if early_location.is_some() {
                Vec::new()
            } else {
                attachments
            },
        );
        let mut table = Vec::new();
        let mut at = self.data.end + 16 * sections.len() as u64;
        for (&bit, bytes) in &sections {
            table.put_words(
                &early_location
                    .filter(|_| bit == feature::ATTACHMENTS)
                    .unwrap_or([at, bytes.len() as u64]),
            );
            at += bytes.len() as u64;
        }
        file.seek(SeekFrom::Start(self.data.end))?;
        file.write_all(&table)?;
        sections
            .values()
            .try_for_each(|bytes| file.write_all(bytes))?;
        file.rewind()?;
        file.write_all(&header(self.kinds, self.data.clone(), &sections))
    }
}

/// `gaps` as JSON, with spaces after it up to `min_bytes`.
pub fn gap_list(gaps: &[Gap], min_bytes: usize) -> Attachment {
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
