//! The distinct lines that a worker has seen, each with the one that followed it last time.
//!
//! A function mostly has the same caller, and comparing with that line is faster than finding the end of the next one
//! and hashing it. All that is known of a line lies just before its text, so that one trip to memory fetches both.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Where a line's header is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LineId(u32);

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    /// Where that line's header is, or [`NONE`].
    follower: u32,
    /// Or [`NONE`].
    frame: u32,
    length: u32,
}

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub struct KnownLines {
    /// A header and then a text, for each line.
    records: Vec<u8>,
    table: HashTable<LineId>,
    hasher: RandomState,
}

#[inline(always)]
fn header(records: &[u8], line: LineId) -> Header {
    bytemuck::pod_read_unaligned(&records[line.0 as usize..][..size_of::<Header>()])
}

#[inline(always)]
fn text(records: &[u8], line: LineId) -> &[u8] {
    &records[line.0 as usize + size_of::<Header>()..][..header(records, line).length as usize]
}

impl KnownLines {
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
        let header = Header {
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

    #[inline(always)]
    pub fn follower(&self, line: LineId) -> Option<LineId> {
        Some(header(&self.records, line).follower)
            .filter(|&follower| follower != NONE)
            .map(LineId)
    }

    #[inline(always)]
    pub fn set_follower(&mut self, line: LineId, follower: LineId) {
        let changed = Header {
            follower: follower.0,
            ..header(&self.records, line)
        };
        self.records[line.0 as usize..][..size_of::<Header>()]
            .copy_from_slice(bytemuck::bytes_of(&changed));
    }

    /// How much memory they take.
    pub fn size(&self) -> usize {
        self.records.len()
    }
}
