//! A cache of the distinct lines that a worker has seen, each with the line that followed it last
//! time.
//!
//! A function mostly has the same caller as before, and comparing the input with that line is
//! faster than finding the end of the next line and hashing it. All that is known of a line is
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

/// The lines that a worker has seen, which can be found by their text or by their predecessor.
#[derive(Default)]
pub struct LineCache {
    /// The header and then the text of each line, end to end.
    records: Vec<u8>,
    table: HashTable<LineId>,
    hasher: RandomState,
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

    /// Adds a line that is not known, with the number of its frame if it is one.
    pub fn add(&mut self, new: &[u8], frame: Option<u32>) -> LineId {
        let Self {
            records,
            table,
            hasher,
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
