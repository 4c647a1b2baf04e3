//! Reads a stream of records in blocks that hold only whole records, and decompresses those of
//! `perf record -z`.

use std::ops::Range;

use crate::diagnostics::{Error, Result};
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::{LittleEndianCursor, PerfRecord};
use crate::input::io::source::ByteWindow;
use crate::model::limits;

/// The usual size of a block: small enough to stay in the CPU's cache between the read and the
/// parse.
const BLOCK_BYTES: usize = 256 << 10;

/// Some whole records.
pub struct RecordBlock<'a> {
    pub bytes: &'a [u8],
    /// Where each record is in `bytes`.
    pub records: &'a [Range<usize>],
    /// Where `bytes` start in a file that can be read again.
    pub offset: Option<u64>,
}

/// A function that is given each block.
pub trait TakeBlock: FnMut(RecordBlock<'_>) {}
impl<T: FnMut(RecordBlock<'_>)> TakeBlock for T {}

/// The data of a file or a pipe, or one of the files of a `perf record --threads` folder.
pub struct RecordStream<'a> {
    source: &'a mut ByteWindow,
    /// Words that follow an offset in messages: ` of FILE` for a file of a folder, or nothing.
    name: String,
    /// Where in the file the next record starts.
    offset: u64,
    /// Where in the file the data ends, if that is known.
    end: Option<u64>,
    /// The current block. Between blocks, it starts with the part of the next record that has been
    /// read.
    buffer: Vec<u8>,
    /// How many bytes of the next record have been read.
    unfinished: usize,
    unpacker: RecordDecompressor,
    /// Whether its file can be read again at any offset.
    pub is_rereadable: bool,
    /// Whether its recorder has not finished it, so that to end inside a record is no further
    /// damage.
    pub is_unfinished: bool,
    pub has_ended: bool,
    /// Why the stream ended early, if it did.
    pub cut: Option<String>,
}

/// The length of the record that `bytes` starts with, including any tracing data that trails it. It
/// is `None` if more bytes are needed to tell. The error describes an impossible header.
#[inline]
fn record_length(bytes: &[u8]) -> Result<Option<usize>, String> {
    let Some((kind, _, size)) = PerfRecord::header(bytes) else {
        return Ok(None);
    };
    if size < 8 || kind == 0 || kind > 0xffff {
        return Err(format!("a record has the type {kind} and the size {size}"));
    }
    if kind != record::HEADER_TRACING_DATA {
        return Ok(Some(size));
    }
    match LittleEndianCursor(&bytes[8..]).u32() {
        Some(trailing) if trailing as usize > limits::MAX_WHOLE_FILE_BYTES => {
            Err("its tracepoint formats are too large".to_owned())
        }
        trailing => Ok(trailing.map(|trailing| size + trailing as usize)),
    }
}

impl<'a> RecordStream<'a> {
    /// A stream whose `source` is at `offset` in its file, and has `size` bytes of records if that
    /// is known.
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
            unpacker: RecordDecompressor::default(),
            has_ended: false,
            is_unfinished: false,
            cut: None,
        }
    }

    /// Reads one more block, and hands its records to `take`.
    pub fn advance(&mut self, take: &mut impl TakeBlock) -> Result<()> {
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
                    take(RecordBlock {
                        bytes: block,
                        records: &records,
                        offset,
                    });
                    return self.damaged(at, &cause);
                }
            };
            let PerfRecord { kind, body, .. } = PerfRecord::new(&block[at..at + size]);
            let mut words = LittleEndianCursor(body);
            match kind {
                record::COMPRESSED | record::COMPRESSED2 => {
                    take(RecordBlock {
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
                // A hardware trace, such as Intel PT's, follows this record. It can be of any size,
                // and is skipped.
                record::AUXTRACE => {
                    at = at.saturating_add(words.u64().unwrap_or(0).min(1 << 48) as usize)
                }
                _ => records.push(at..at + size),
            }
            at += size;
        }
        take(RecordBlock {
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
        let is_expected = self.is_unfinished && self.source.damage().is_none();
        if self.has_ended
            && !is_expected
            && (!is_whole || self.end.is_some_and(|end| self.offset < end))
        {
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

    /// Ends the stream because of damage at index `at` of the current block.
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

/// Decompresses the `COMPRESSED` records of a stream. Together they are one zstd stream, and a
/// record inside that may span two of them.
#[derive(Default)]
struct RecordDecompressor {
    #[cfg(feature = "zstd")]
    decoder: Option<zstd::stream::raw::Decoder<'static>>,
    #[cfg(feature = "zstd")]
    scratch: Vec<u8>,
    /// The start of a record whose end is in the next compressed record.
    unfinished: Vec<u8>,
}

impl RecordDecompressor {
    /// Decompresses the body of one record, and gives `take` the records inside. The inner error
    /// describes damage, before which the records still count.
    #[cfg(feature = "zstd")]
    fn unpack(
        &mut self,
        mut packed: &[u8],
        take: &mut impl TakeBlock,
    ) -> Result<Result<(), String>> {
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
            take(RecordBlock {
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
    fn unpack(&mut self, _: &[u8], _: &mut impl TakeBlock) -> Result<Result<(), String>> {
        Err(Error::input(
            "its records are compressed with zstd, which this build leaves out; record without -z",
        ))
    }
}
