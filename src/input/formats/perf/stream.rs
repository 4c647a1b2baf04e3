//! One run of records, read in blocks that hold only whole records, with compressed ones unpacked.

use std::ops::Range;

use super::record;
use super::words::{Record, Words};
use crate::diagnostics::{Error, Result};
use crate::input::io::source::ByteWindow;
use crate::model::limits;

/// Little enough to stay in the CPU's cache between the read and the parse.
const BLOCK_BYTES: usize = 256 << 10;

/// Some whole records.
pub struct Block<'a> {
    pub bytes: &'a [u8],
    pub records: &'a [Range<usize>],
    /// Where `bytes` start in a file that can be read again.
    pub offset: Option<u64>,
}

pub trait Take: FnMut(Block<'_>) {}
impl<T: FnMut(Block<'_>)> Take for T {}

pub struct Stream<'a> {
    source: &'a mut ByteWindow,
    /// Empty, or ` of FILE`, for messages.
    name: String,
    /// Where in the file the unfinished record starts, and where the data ends if that is known.
    offset: u64,
    end: Option<u64>,
    /// It starts with the bytes of the unfinished record, of which there are this many.
    buffer: Vec<u8>,
    unfinished: usize,
    unpacker: Unpacker,
    /// Whether its file can be read again at any offset.
    pub is_rereadable: bool,
    pub has_ended: bool,
    /// Why it ended early.
    pub cut: Option<String>,
}

/// The length of the record that `bytes` starts with, or `None` if that is not known yet.
#[inline]
fn record_length(bytes: &[u8]) -> Result<Option<usize>, String> {
    let Some((kind, _, size)) = Record::header(bytes) else {
        return Ok(None);
    };
    if size < 8 || kind == 0 || kind > 0xffff {
        return Err(format!("a record has the type {kind} and the size {size}"));
    }
    if kind != record::HEADER_TRACING_DATA {
        return Ok(Some(size));
    }
    match Words(&bytes[8..]).u32() {
        Some(trailing) if trailing as usize > limits::WHOLE_FILE_BYTES => {
            Err("its tracepoint formats are too large".to_owned())
        }
        trailing => Ok(trailing.map(|trailing| size + trailing as usize)),
    }
}

impl<'a> Stream<'a> {
    pub fn new(source: &'a mut ByteWindow, name: String, offset: u64, size: Option<u64>) -> Self {
        let end = size.map(|size| offset.saturating_add(size));
        Self {
            source,
            name,
            offset,
            end,
            buffer: Vec::new(),
            unfinished: 0,
            is_rereadable: false,
            unpacker: Unpacker::default(),
            has_ended: false,
            cut: None,
        }
    }

    /// Reads one more block, and hands its records to `take`.
    pub fn advance(&mut self, take: &mut impl Take) -> Result<()> {
        let left = self.end.map_or(u64::MAX, |end| {
            end.saturating_sub(self.offset + self.unfinished as u64)
        });
        let size = self.unfinished + left.min(BLOCK_BYTES.max(self.unfinished) as u64) as usize;
        self.buffer.resize(self.buffer.len().max(size), 0);
        let length = self.unfinished + self.source.fill(&mut self.buffer[self.unfinished..size]);
        self.has_ended = length == self.unfinished;
        let block = &self.buffer[..length];
        let offset = self.is_rereadable.then_some(self.offset);
        let mut at = 0;
        let mut records = Vec::with_capacity(2048);
        while at < length {
            let size = match record_length(&block[at..]) {
                Ok(Some(size)) if at + size <= length => size,
                Ok(_) => break,
                Err(cause) => {
                    take(Block {
                        bytes: block,
                        records: &records,
                        offset,
                    });
                    return self.damaged(at, &cause);
                }
            };
            let Record { kind, body, .. } = Record::new(&block[at..at + size]);
            let mut words = Words(body);
            match kind {
                record::COMPRESSED | record::COMPRESSED2 => {
                    take(Block {
                        bytes: block,
                        records: &records,
                        offset,
                    });
                    records.clear();
                    let packed = if kind == record::COMPRESSED {
                        Some(body)
                    } else {
                        words.u64().and_then(|size| words.items(size, 1))
                    };
                    if let Err(cause) = self.unpacker.unpack(packed.unwrap_or_default(), take)? {
                        return self.damaged(at, &cause);
                    }
                }
                // A processor's own trace follows, which can be of any size.
                record::AUXTRACE => {
                    at = at.saturating_add(words.u64().unwrap_or(0).min(1 << 48) as usize)
                }
                _ => records.push(at..at + size),
            }
            at += size;
        }
        take(Block {
            bytes: block,
            records: &records,
            offset,
        });
        self.buffer.copy_within(at.min(length)..length, 0);
        self.unfinished = length.saturating_sub(at);
        self.offset += at as u64;
        let is_whole = self.source.skip(at.saturating_sub(length) as u64)
            && self.unfinished == 0
            && self.unpacker.unfinished.is_empty();
        if self.has_ended && (!is_whole || self.end.is_some_and(|end| self.offset < end)) {
            let cause = self
                .source
                .damage()
                .map(|cause| format!(" ({cause})"))
                .unwrap_or_default();
            self.cut = Some(format!(
                "truncated at offset {}{}{cause}",
                self.offset, self.name
            ));
        }
        Ok(())
    }

    fn damaged(&mut self, at: usize, cause: &str) -> Result<()> {
        self.has_ended = true;
        self.cut = Some(format!(
            "damaged at offset {}{}: {cause}",
            self.offset + at as u64,
            self.name
        ));
        Ok(())
    }
}

/// All of a stream's compressed records are one zstd stream, and a record inside it may span two of them.
#[derive(Default)]
struct Unpacker {
    #[cfg(feature = "zstd")]
    decoder: Option<zstd::stream::raw::Decoder<'static>>,
    #[cfg(feature = "zstd")]
    scratch: Vec<u8>,
    unfinished: Vec<u8>,
}

impl Unpacker {
    /// The inner error is damage, after which what came before still counts.
    #[cfg(feature = "zstd")]
    fn unpack(&mut self, mut packed: &[u8], take: &mut impl Take) -> Result<Result<(), String>> {
        use zstd::stream::raw::{Decoder, Operation};
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new().map_err(Error::input_from)?),
        };
        self.scratch.resize(BLOCK_BYTES, 0);
        loop {
            let Ok(step) = decoder.run_on_buffers(packed, &mut self.scratch) else {
                return Ok(Err("a compressed record cannot be unpacked".to_owned()));
            };
            packed = &packed[step.bytes_read..];
            let block = [&self.unfinished, &self.scratch[..step.bytes_written]].concat();
            let mut at = 0;
            let mut records = Vec::new();
            let damage = loop {
                match record_length(&block[at..]) {
                    Ok(Some(size)) if size > u16::MAX.into() => {
                        break Some("a compressed record is too large".to_owned());
                    }
                    Ok(Some(size)) if at + size <= block.len() => {
                        records.push(at..at + size);
                        at += size;
                    }
                    end => break end.err(),
                }
            };
            take(Block {
                bytes: &block,
                records: &records,
                offset: None,
            });
            if let Some(cause) = damage {
                return Ok(Err(cause));
            }
            self.unfinished = block[at..].to_vec();
            if packed.is_empty() && step.bytes_written < self.scratch.len() {
                return Ok(Ok(()));
            }
        }
    }

    #[cfg(not(feature = "zstd"))]
    fn unpack(&mut self, _: &[u8], _: &mut impl Take) -> Result<Result<(), String>> {
        Err(Error::input(
            "its records are compressed with zstd, which this build leaves out; record without -z",
        ))
    }
}
