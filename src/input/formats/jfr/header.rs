//! The header of a chunk: its size, where its metadata event is, and its clock.

use nom::number::Endianness::Big;

use crate::diagnostics::{Error, Result};
use crate::input::shared::binary::unsigned;
use crate::model::{TimeRange, limits};

pub const MAGIC: &[u8] = b"FLR\0";
pub const HEADER_BYTES: usize = 68;

/// Turns a chunk's ticks into nanoseconds since 1970.
#[derive(Clone, Copy)]
pub struct ChunkClock {
    start: u64,
    start_ticks: i64,
    nanoseconds_per_tick: f64,
}

impl ChunkClock {
    fn nanoseconds(self, ticks: i64) -> i64 {
        (ticks as f64 * self.nanoseconds_per_tick) as i64
    }

    /// The nanoseconds in a duration, or 0 if it is negative.
    pub fn duration(self, ticks: i64) -> u64 {
        self.nanoseconds(ticks).max(0) as u64
    }

    pub fn time(self, ticks: i64) -> u64 {
        self.start
            .saturating_add_signed(self.nanoseconds(ticks.wrapping_sub(self.start_ticks)))
    }
}

/// The start of a chunk, which is [`HEADER_BYTES`] long and big-endian.
pub struct ChunkHeader {
    /// The size of the chunk in bytes, including this header.
    pub size: usize,
    /// The offset in the chunk of its latest metadata event.
    pub metadata: usize,
    pub clock: ChunkClock,
    /// The time that the chunk covers, in nanoseconds since 1970.
    pub time: TimeRange,
}

impl ChunkHeader {
    /// Parses the header that `bytes` start with. `offset` is its position in the file, for
    /// messages.
    pub fn parse(bytes: &[u8], offset: u64) -> Result<Self> {
        let number = |at: usize, size: usize| unsigned(&bytes[at..at + size], Big);
        if !bytes.starts_with(MAGIC) {
            return Err(Error::input(format!(
                "damaged at offset {offset}, where a chunk should start"
            )));
        }
        if bytes.len() >= 8 && !(1..=2).contains(&number(4, 2)) {
            return Err(Error::input(format!(
                "a JFR file of version {}.{}; versions 1 and 2 are known",
                number(4, 2),
                number(6, 2)
            )));
        }
        if bytes.len() < HEADER_BYTES {
            return Err(Error::input(format!(
                "truncated inside the chunk header at offset {offset}"
            )));
        }
        let size = number(8, 8);
        if size < HEADER_BYTES as u64 || number(56, 8) == 0 {
            return Err(Error::input(format!(
                "the chunk at offset {offset} is damaged, or was never finished"
            )));
        }
        if size > limits::MAX_WHOLE_FILE_BYTES as u64 {
            let limit = limits::MAX_WHOLE_FILE_BYTES >> 20;
            return Err(Error::input(format!(
                "the chunk at offset {offset} is larger than the limit of {limit} MiB"
            )));
        }
        if number(64, 4) & 1 == 0 {
            return Err(Error::input(
                "a JFR file without compressed integers, which trace does not read",
            ));
        }
        let clock = ChunkClock {
            start: number(32, 8),
            start_ticks: number(48, 8) as i64,
            nanoseconds_per_tick: 1e9 / number(56, 8) as f64,
        };
        let time = TimeRange {
            start: clock.start,
            end: clock.start.saturating_add(number(40, 8)),
        };
        Ok(Self {
            size: size as usize,
            metadata: number(24, 8) as usize,
            clock,
            time,
        })
    }
}
