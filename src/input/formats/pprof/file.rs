//! The top level of a pprof file. Its tables stay in the file's bytes, and their entries are
//! decoded one at a time, because a decoded entry can take twenty times the memory.

use std::ops::Range;

use prost::Message;
use prost::encoding::decode_varint;

use crate::diagnostics::{Error, Result};
use crate::model::limits;
use crate::model::pprof::PprofProfile;

/// The key and the length that start a top-level protobuf field.
pub struct FieldHeader {
    /// The field's number in `profile.proto`.
    pub number: u64,
    header_bytes: usize,
    content_bytes: u64,
}

impl FieldHeader {
    /// Parses the header that `bytes` start with. Returns `None` if it is incomplete, or if its
    /// wire type is not one that a profile has for that number.
    #[inline]
    pub fn at(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes;
        let key = decode_varint(&mut rest).ok()?;
        let value = decode_varint(&mut rest).ok()?;
        let number = key >> 3;
        let content_bytes = match (number, key & 7) {
            // Wire type 2 is a length and that many bytes, and 0 is a varint.
            (1..=6 | 11 | 13 | 16..=63, 2) => value,
            (7..=10 | 12..=63, 0) => 0,
            _ => return None,
        };
        Some(Self {
            number,
            header_bytes: bytes.len() - rest.len(),
            content_bytes,
        })
    }

    /// Splits `bytes`, which start with this header, into the field's content and what follows it.
    /// Returns `None` if they end inside the field.
    #[inline]
    pub fn split<'a>(&self, bytes: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        bytes[self.header_bytes..].split_at_checked(usize::try_from(self.content_bytes).ok()?)
    }
}

/// One entry of a table, not yet decoded.
pub struct EncodedEntry<'a> {
    /// Where its content starts in the file.
    pub offset: usize,
    pub content: &'a [u8],
}

impl EncodedEntry<'_> {
    /// Decodes the entry into `message`, reusing its allocations.
    #[inline]
    pub fn decode_into(&self, message: &mut impl Message) -> Result<()> {
        message.clear();
        message
            .merge(self.content)
            .map_err(|error| malformed(self.offset, error))
    }
}

fn malformed(offset: usize, error: prost::DecodeError) -> Error {
    Error::input(format!("malformed protobuf at offset {offset}")).caused_by(error)
}

/// A repeated top-level field, such as the samples, whose entries are still encoded.
pub struct EncodedTable<'a> {
    file: &'a [u8],
    number: u64,
    /// What messages call its entries.
    name: &'static str,
    /// The most entries that it may have.
    limit: usize,
    /// The bytes from the start of the first entry to the end of the last. Other fields may lie
    /// between entries.
    extent: Range<usize>,
    pub count: usize,
}

impl<'a> EncodedTable<'a> {
    fn add(&mut self, field: Range<usize>) -> Result<()> {
        self.extent = if self.count == 0 {
            field
        } else {
            self.extent.start..field.end
        };
        self.count += 1;
        limits::check_count(self.count, self.limit, self.name)
    }

    pub fn entries(&self) -> impl Iterator<Item = EncodedEntry<'a>> {
        let mut rest = &self.file[self.extent.clone()];
        std::iter::from_fn(move || {
            loop {
                let field = FieldHeader::at(rest)?;
                let content;
                (content, rest) = field.split(rest)?;
                if field.number == self.number {
                    return Some(EncodedEntry {
                        offset: self.extent.end - rest.len() - content.len(),
                        content,
                    });
                }
            }
        })
    }
}

/// A pprof file whose large tables have been located but not decoded.
pub struct PprofFile<'a> {
    /// Every field other than the five tables below, decoded.
    pub profile: PprofProfile,
    pub samples: EncodedTable<'a>,
    pub mappings: EncodedTable<'a>,
    pub locations: EncodedTable<'a>,
    pub functions: EncodedTable<'a>,
    pub strings: EncodedTable<'a>,
}

impl<'a> PprofFile<'a> {
    /// Finds the tables in `bytes`, and checks them against the limits before anything is allocated
    /// for them.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let table = |number, name, limit| EncodedTable {
            file: bytes,
            number,
            name,
            limit,
            extent: 0..0,
            count: 0,
        };
        let mut tables = [
            table(2, "samples", limits::MAX_PPROF_SAMPLES),
            table(3, "mappings", limits::MAX_PPROF_MAPPINGS),
            table(4, "locations", limits::MAX_PPROF_ENTRIES),
            table(5, "functions", limits::MAX_PPROF_ENTRIES),
            table(6, "strings", limits::MAX_PPROF_ENTRIES),
        ];
        let mut profile = PprofProfile::default();
        let mut other_fields = 0;
        let mut at = 0;
        while at < bytes.len() {
            let (number, end) = checked_field(bytes, at)?;
            if let Some(table) = tables.iter_mut().find(|table| table.number == number) {
                table.add(at..end)?;
            } else {
                profile
                    .merge(&bytes[at..end])
                    .map_err(|error| malformed(at, error))?;
                other_fields += 1;
                limits::check_count(
                    profile.sample_type.len(),
                    limits::MAX_PPROF_COLUMNS,
                    "columns",
                )?;
                limits::check_count(
                    other_fields,
                    limits::MAX_PPROF_ENTRIES,
                    "comments and other fields",
                )?;
            }
            at = end;
        }
        let [samples, mappings, locations, functions, strings] = tables;
        Ok(Self {
            profile,
            samples,
            mappings,
            locations,
            functions,
            strings,
        })
    }
}

/// The number of the field that starts at `at`, and where it ends.
#[inline]
fn checked_field(bytes: &[u8], at: usize) -> Result<(u64, usize)> {
    let cause = if bytes.len() - at < 3 {
        "truncated"
    } else {
        "malformed"
    };
    let field = FieldHeader::at(&bytes[at..])
        .ok_or_else(|| Error::input(format!("{cause} protobuf at offset {at}")))?;
    let (content, rest) = field.split(&bytes[at..]).ok_or_else(|| {
        Error::input(format!(
            "truncated inside the protobuf field at offset {at}"
        ))
    })?;
    if content.len() > limits::MAX_PPROF_ENTRY_BYTES {
        let limit = limits::MAX_PPROF_ENTRY_BYTES >> 20;
        return Err(Error::input(format!(
            "the protobuf field at offset {at} is longer than the limit of {limit} MiB"
        )));
    }
    Ok((field.number, bytes.len() - rest.len()))
}
