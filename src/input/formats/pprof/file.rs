//! The top level of a pprof file. Its tables stay in the file's bytes, and their entries are decoded one at a time:
//! decoded, an entry can take twenty times the room.

use std::ops::Range;

use prost::Message;
use prost::encoding::decode_varint;

use crate::diagnostics::{Error, Result};
use crate::model::limits;
use crate::model::pprof::Profile;

/// The start of a top-level field.
pub struct Field {
    pub number: u64,
    header_bytes: usize,
    content_bytes: u64,
}

impl Field {
    #[inline]
    pub fn at(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes;
        let key = decode_varint(&mut rest).ok()?;
        let value = decode_varint(&mut rest).ok()?;
        let number = key >> 3;
        let content_bytes = match (number, key & 7) {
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

    /// Its content in `bytes`, which it starts, and what follows that. `None` if they end inside it.
    #[inline]
    pub fn split<'a>(&self, bytes: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        bytes[self.header_bytes..].split_at_checked(usize::try_from(self.content_bytes).ok()?)
    }
}

/// One entry of a table, not yet decoded.
pub struct Entry<'a> {
    /// Where its content starts in the file.
    pub offset: usize,
    pub content: &'a [u8],
}

impl Entry<'_> {
    /// Decodes it in place of `message`, whose buffers serve again.
    #[inline]
    pub fn decode_into(&self, message: &mut impl Message) -> Result<()> {
        message.clear();
        message
            .merge(self.content)
            .map_err(|error| malformed(self.offset, &error))
    }
}

fn malformed(offset: usize, error: &prost::DecodeError) -> Error {
    Error::input(format!("malformed protobuf at offset {offset}: {error}"))
}

/// The top-level fields that have one number.
pub struct Table<'a> {
    file: &'a [u8],
    number: u64,
    /// What its entries are called, and how many there may be.
    name: &'static str,
    limit: usize,
    /// From the start of the first to the end of the last. Other fields may lie between them.
    extent: Range<usize>,
    pub count: usize,
}

impl<'a> Table<'a> {
    fn add(&mut self, field: Range<usize>) -> Result<()> {
        self.extent = if self.count == 0 {
            field
        } else {
            self.extent.start..field.end
        };
        self.count += 1;
        limits::check_count(self.count, self.limit, self.name)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        let mut rest = &self.file[self.extent.clone()];
        std::iter::from_fn(move || {
            loop {
                let field = Field::at(rest)?;
                let content;
                (content, rest) = field.split(rest)?;
                if field.number == self.number {
                    return Some(Entry {
                        offset: self.extent.end - rest.len() - content.len(),
                        content,
                    });
                }
            }
        })
    }
}

pub struct File<'a> {
    /// All but the tables that follow.
    pub profile: Profile,
    pub samples: Table<'a>,
    pub mappings: Table<'a>,
    pub locations: Table<'a>,
    pub functions: Table<'a>,
    pub strings: Table<'a>,
}

impl<'a> File<'a> {
    /// Finds the tables in `bytes`, and checks them against the limits before anything is allocated for them.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let table = |number, name, limit| Table {
            file: bytes,
            number,
            name,
            limit,
            extent: 0..0,
            count: 0,
        };
        let mut tables = [
            table(2, "samples", limits::PPROF_SAMPLES),
            table(3, "mappings", limits::PPROF_MAPPINGS),
            table(4, "locations", limits::PPROF_ENTRIES),
            table(5, "functions", limits::PPROF_ENTRIES),
            table(6, "strings", limits::PPROF_ENTRIES),
        ];
        let mut profile = Profile::default();
        let mut other_fields = 0;
        let mut at = 0;
        while at < bytes.len() {
            let (number, end) = checked_field(bytes, at)?;
            if let Some(table) = tables.iter_mut().find(|table| table.number == number) {
                table.add(at..end)?;
            } else {
                profile
                    .merge(&bytes[at..end])
                    .map_err(|error| malformed(at, &error))?;
                other_fields += 1;
                limits::check_count(profile.sample_type.len(), limits::COLUMNS, "columns")?;
                limits::check_count(
                    other_fields,
                    limits::PPROF_ENTRIES,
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
    let field = Field::at(&bytes[at..])
        .ok_or_else(|| Error::input(format!("{cause} protobuf at offset {at}")))?;
    let (content, rest) = field.split(&bytes[at..]).ok_or_else(|| {
        Error::input(format!(
            "truncated inside the protobuf field at offset {at}"
        ))
    })?;
    if content.len() > limits::PPROF_ENTRY_BYTES {
        let limit = limits::PPROF_ENTRY_BYTES >> 20;
        return Err(Error::input(format!(
            "the protobuf field at offset {at} is longer than the limit of {limit} MiB"
        )));
    }
    Ok((field.number, bytes.len() - rest.len()))
}
