//! A cache of the distinct lines that a worker has seen, each with the line that followed it last
//! time.
//!
//! A function mostly has the same caller as before, and comparing the input with that line is
//! faster than finding the end of the next line and hashing it. Failing that, the address at the
//! start of a line nearly always tells which it is. All that is known of a line is
//! stored just before its text, so that one cache miss fetches both.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A cached line, as the offset of its header in [`LineCache::records`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LineId(u32);

/// What is stored before the text of a line.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct CachedLineHeader {
    /// The [`LineId`] of the line that followed this one last time, or [`NONE`].
    follower: u32,
    /// The worker's number for the frame on this line, or [`NONE`] if it has none.
    frame: u32,
    /// The length of the text, in bytes.
    length: u32,
}

const NONE: u32 = u32::MAX;

/// A tab and an address are this long, as perf prints them.
const START_BYTES: usize = 17;
const START_BITS: u32 = 16;

/// The lines that a worker has seen, which can be found by their text, by their start or by their
/// predecessor.
pub struct LineCache {
    /// The header and then the text of each line, end to end.
    records: Vec<u8>,
    table: HashTable<LineId>,
    hasher: RandomState,
    /// For each hash of a start, one more than the [`LineId`] of the latest line that had it.
    by_start: Box<[u32; 1 << START_BITS]>,
}

impl Default for LineCache {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            table: HashTable::new(),
            hasher: RandomState::default(),
            by_start: bytemuck::zeroed_box(),
        }
    }
}

/// The index in [`LineCache::by_start`] of text that starts like a frame of a call chain.
#[inline(always)]
fn start_slot(text: &[u8]) -> Option<usize> {
    let [b'\t', address @ ..] = *text.first_chunk::<START_BYTES>()? else {
        return None;
    };
    let digits = u128::from_le_bytes(address);
    let mixed = (digits as u64 ^ (digits >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // The digits that vary most are in the highest bytes, which one product spreads too little.
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some((mixed >> (64 - START_BITS)) as usize)
}

#[inline(always)]
fn header(records: &[u8], line: LineId) -> CachedLineHeader {
    bytemuck::pod_read_unaligned(&records[line.0 as usize..][..size_of::<CachedLineHeader>()])
}

#[inline(always)]
fn text(records: &[u8], line: LineId) -> &[u8] {
    &records[line.0 as usize + size_of::<CachedLineHeader>()..]
        [..header(records, line).length as usize]
}

impl LineCache {
    #[inline]
    pub fn find(&self, wanted: &[u8]) -> Option<LineId> {
        self.table
            .find(self.hasher.hash_one(wanted), |&line| {
                text(&self.records, line) == wanted
            })
            .copied()
    }

    /// The line that `rest` starts with, if it was the latest to be [noted](Self::note_start) with
    /// that start.
    #[inline(always)]
    pub fn find_by_start(&self, rest: &[u8]) -> Option<LineId> {
        let line = LineId(self.by_start[start_slot(rest)?].checked_sub(1)?);
        rest.starts_with(self.text(line)).then_some(line)
    }

    /// Lets [`find_by_start`](Self::find_by_start) find `line`, which must have its line ending.
    #[inline(always)]
    pub fn note_start(&mut self, line: LineId) {
        if let Some(slot) = start_slot(self.text(line)) {
            self.by_start[slot] = line.0 + 1;
        }
    }

    /// Adds a line that is not known, with the number of its frame if it is one.
    pub fn add(&mut self, new: &[u8], frame: Option<u32>) -> LineId {
        let Self {
            records,
            table,
            hasher,
            ..
        } = self;
        let line = LineId(records.len() as u32);
        let header = CachedLineHeader {
            follower: NONE,
            frame: frame.unwrap_or(NONE),
            length: new.len() as u32,
        };
        records.extend_from_slice(bytemuck::bytes_of(&header));
        records.extend_from_slice(new);
        table.insert_unique(hasher.hash_one(new), line, |&other| {
            hasher.hash_one(text(records, other))
        });
        line
    }

    #[inline(always)]
    pub fn text(&self, line: LineId) -> &[u8] {
        text(&self.records, line)
    }

    #[inline(always)]
    pub fn frame(&self, line: LineId) -> Option<u32> {
        Some(header(&self.records, line).frame).filter(|&frame| frame != NONE)
    }

    /// The line that came after `line` last time.
    #[inline(always)]
    pub fn follower(&self, line: LineId) -> Option<LineId> {
        Some(header(&self.records, line).follower)
            .filter(|&follower| follower != NONE)
            .map(LineId)
    }

    #[inline(always)]
    pub fn set_follower(&mut self, line: LineId, follower: LineId) {
        let changed = CachedLineHeader {
            follower: follower.0,
            ..header(&self.records, line)
        };
        self.records[line.0 as usize..][..size_of::<CachedLineHeader>()]
            .copy_from_slice(bytemuck::bytes_of(&changed));
    }

    /// How many bytes the lines and their headers take.
    pub fn size(&self) -> usize {
        self.records.len()
    }
}
