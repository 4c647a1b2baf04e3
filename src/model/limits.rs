//! Bounds on what an input may ask of us. `docs/limits.md` states them for users.

/// Frames in one stack.
pub const STACK_DEPTH: usize = 1 << 20;
/// Bytes in one line of text, or in one sample of `perf script` text.
pub const LINE_BYTES: usize = 64 << 20;
/// Bytes, after decompression, of a format that must be read whole.
pub const WHOLE_FILE_BYTES: usize = 1 << 30;
/// Layers of gzip, zstd or UTF-16 around a recording.
pub const WRAPPERS: usize = 4;
/// Frames in all the distinct stacks of one input together. Formats that share stack prefixes can describe far more
/// frames than they have bytes.
pub const TOTAL_FRAMES: usize = 1 << 28;
/// In a format that shares frames or names among stacks: the frames of all its distinct stacks, and the text that it
/// repeats, may come to these and then [`EXPANSION_PER_BYTE`] more for each byte of the input.
pub const EXPANDED_FRAMES: u64 = 1 << 25;
pub const EXPANDED_TEXT_BYTES: u64 = 1 << 30;
pub const EXPANSION_PER_BYTE: u64 = 16;
/// A name longer than this counts as repeated text each time that it is in a stack.
pub const LONG_NAME_BYTES: usize = 1 << 14;
/// Modules without names that one stack counts towards, from its outermost frame.
pub const UNNAMED_MODULES: usize = 256;
/// The highest CPU number that gets a column of its own.
pub const CPUS: u32 = 1 << 16;
/// Memory mappings of all the recorded processes that are alive at one time.
pub const MAPPINGS: usize = 1 << 22;
/// Columns of values in a pprof file, and bytes in the labels of one of its samples.
pub const COLUMNS: usize = 256;
pub const LABEL_BYTES: usize = 1 << 16;
/// Entries in one table of a pprof file, such as its strings or its locations. An entry of two bytes in the file takes
/// tens of bytes in memory.
pub const PPROF_ENTRIES: usize = 1 << 23;
pub const PPROF_MAPPINGS: usize = 1 << 20;
/// Lines in all the locations of a pprof file, which have one for each inlined function.
pub const PPROF_LINES: usize = 1 << 24;
/// Samples and their labels are not kept, so these two limits are higher and only bound the time.
pub const PPROF_SAMPLES: usize = 1 << 25;
pub const PPROF_LABELS: usize = 1 << 26;
/// Bytes in one entry of a pprof file, which is decoded whole. The deepest stack fits, even with ids of 64 bits.
pub const PPROF_ENTRY_BYTES: usize = 16 << 20;
/// Records of a heap profile that are kept at one time, each of which is a stack with its sums.
pub const HEAP_RECORDS: usize = 1 << 22;
/// Addresses in all the records of a heap profile in text, which wait for the memory map at its end.
pub const HEAP_ADDRESSES: usize = 1 << 26;

/// Refuses a `count` of `what` that is above `limit`.
#[inline]
pub fn check_count(count: usize, limit: usize, what: &str) -> crate::diagnostics::Result<()> {
    if count > limit {
        return Err(crate::diagnostics::Error::input(format!(
            "it has more than the limit of {limit} {what}"
        )));
    }
    Ok(())
}

/// Refuses more than [`HEAP_RECORDS`].
#[inline]
pub fn check_heap_records(count: usize) -> crate::diagnostics::Result<()> {
    check_count(count, HEAP_RECORDS, "records in a heap profile")
}

/// Refuses more than [`TOTAL_FRAMES`].
#[inline]
pub fn check_total_frames(count: usize) -> crate::diagnostics::Result<()> {
    if count > TOTAL_FRAMES {
        return Err(crate::diagnostics::Error::input(format!(
            "its stacks hold more than the limit of {TOTAL_FRAMES} frames"
        )));
    }
    Ok(())
}

#[inline]
pub fn check_depth(depth: usize) -> crate::diagnostics::Result<()> {
    if depth > STACK_DEPTH {
        return Err(crate::diagnostics::Error::input(format!(
            "a stack is deeper than the limit of {STACK_DEPTH} frames"
        )));
    }
    Ok(())
}

/// The error for weights whose sum overflows.
pub fn too_heavy() -> crate::diagnostics::Error {
    crate::diagnostics::Error::input("the weights add up to more than 64 bits can hold")
}
