//! Limits that keep a damaged or hostile input from taking unbounded memory or time.
//! `docs/limits.md` states them for users.

use crate::diagnostics::{Error, Result};

/// The most frames in one stack.
pub const MAX_STACK_DEPTH: usize = 1 << 20;
/// The most bytes in one line of text, or in one sample of `perf script` text.
pub const MAX_LINE_BYTES: usize = 64 << 20;
/// The most bytes, after decompression, in a format that must be read whole.
pub const MAX_WHOLE_FILE_BYTES: usize = 1 << 30;
/// The most layers of gzip, zstd or UTF-16 around a recording.
pub const MAX_WRAPPERS: usize = 4;
/// The most frames in all the distinct stacks of one input together. Formats that share stack
/// prefixes can describe far more frames than they have bytes.
pub const MAX_TOTAL_FRAMES: usize = 1 << 28;
/// In a format that shares frames among stacks, a small file can expand to huge stacks. Its
/// distinct stacks may have this many frames in all, plus [`EXPANSION_PER_BYTE`] for each byte.
pub const BASE_EXPANDED_FRAMES: u64 = 1 << 25;
/// In a format that shares names among stacks, the repeated text may be this long, plus
/// [`EXPANSION_PER_BYTE`] for each byte of the input.
pub const BASE_EXPANDED_TEXT_BYTES: u64 = 1 << 30;
/// How much the limits on expanded frames and text grow with each byte of the input.
pub const EXPANSION_PER_BYTE: u64 = 16;
/// A name longer than this counts as repeated text each time that it is in a stack.
pub const LONG_NAME_BYTES: usize = 1 << 14;
/// The warning about unnamed frames tracks at most this many modules for one stack, from its
/// outermost frame inwards.
pub const MAX_UNNAMED_MODULES: usize = 256;
/// The highest CPU number that gets a column in `trace cpu-load`.
pub const MAX_CPUS: u32 = 1 << 16;
/// The most memory mappings that all the recorded processes may have at one time.
pub const MAX_MAPPINGS: usize = 1 << 22;
/// The most columns of values in a pprof file.
pub const MAX_PPROF_COLUMNS: usize = 256;
/// The most bytes in the labels of one pprof sample.
pub const MAX_PPROF_LABEL_BYTES: usize = 1 << 16;
/// The most entries in one table of a pprof file, such as its strings or its locations. An entry of
/// two bytes in the file takes tens of bytes in memory.
pub const MAX_PPROF_ENTRIES: usize = 1 << 23;
/// The most mappings in a pprof file.
pub const MAX_PPROF_MAPPINGS: usize = 1 << 20;
/// The most lines in all the locations of a pprof file. A location has one for each inlined
/// function.
pub const MAX_PPROF_LINES: usize = 1 << 24;
/// The most samples in a pprof file. They are not kept in memory, so this only bounds the time.
pub const MAX_PPROF_SAMPLES: usize = 1 << 25;
/// The most labels in a pprof file. They are not kept in memory, so this only bounds the time.
pub const MAX_PPROF_LABELS: usize = 1 << 26;
/// The most bytes in one entry of a pprof file, which is decoded whole. The deepest stack fits,
/// even with ids of 64 bits.
pub const MAX_PPROF_ENTRY_BYTES: usize = 16 << 20;
/// The most records of a heap profile that are kept at one time. Each is a stack with its sums.
pub const MAX_HEAP_RECORDS: usize = 1 << 22;
/// The most addresses in all the records of a text heap profile. They have to be kept until the
/// memory map at the end of the file has been read.
pub const MAX_HEAP_ADDRESSES: usize = 1 << 26;
/// The most bytes that a recording's scans for pointers may take in memory, and likewise its
/// accounts of resident memory. They are compressed, so a small file can describe very many.
pub const MAX_SCAN_BYTES: usize = 1 << 30;
/// The most bytes that the summed past of a recording may decompress to.
pub const MAX_SUMMED_BYTES: usize = 1 << 28;
/// The most entries in that past, counting those of its tables.
pub const MAX_SUMMED_ENTRIES: usize = 1 << 23;

/// Fails if `count` is above `limit`. `what` is a plural noun for the message.
#[inline]
pub fn check_count(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(Error::input(format!(
            "it has more than the limit of {limit} {what}"
        )));
    }
    Ok(())
}

/// Fails if a heap profile has too many records.
#[inline]
pub fn check_heap_records(count: usize) -> Result<()> {
    check_count(count, MAX_HEAP_RECORDS, "records in a heap profile")
}

/// Fails if the stacks of an input have too many frames in all.
#[inline]
pub fn check_total_frames(count: usize) -> Result<()> {
    if count > MAX_TOTAL_FRAMES {
        return Err(Error::input(format!(
            "its stacks hold more than the limit of {MAX_TOTAL_FRAMES} frames"
        )));
    }
    Ok(())
}

/// Fails if a stack is too deep.
#[inline]
pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_STACK_DEPTH {
        return Err(Error::input(format!(
            "a stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
        )));
    }
    Ok(())
}

/// The error for weights whose sum overflows.
pub fn weight_overflow() -> Error {
    Error::input("the weights add up to more than 64 bits can hold")
}
