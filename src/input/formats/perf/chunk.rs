//! The unit of work that the scanning thread hands to the thread that makes events.

use std::ops::Range;

use super::layout::markers::ChainContext;
use super::layout::words::PerfRecord;

/// The records of one block of the file.
#[derive(Default)]
pub struct RecordChunk {
    /// A summary of each record, sorted by time.
    pub items: Vec<RecordSummary>,
    /// The records for which a summary is not enough.
    pub kept: Vec<StoredRecord>,
    /// The bytes of the `kept` records, end to end.
    pub bytes: Vec<u8>,
    pub new_chains: NewChains,
    /// Set if a round ended in this chunk: no record of a later chunk is older than this time.
    pub safe_time: Option<u64>,
}

/// The call chains and the segments of chains that were first seen in a chunk. Both are numbered
/// across the whole recording, and these take the next numbers in turn.
#[derive(Default)]
pub struct NewChains {
    /// One for each new chain.
    pub heads: Vec<ChainHead>,
    pub segments: Vec<ChainSegment>,
    /// The words of all the new segments, end to end.
    pub words: Vec<u8>,
}

/// A run of words of a call chain, which continues in an earlier segment towards the outermost
/// frame. Chains that have the same outer frames share those segments.
///
/// A chain's *tail* is all of it after its first address, and is known by the number of its
/// innermost segment.
#[derive(Clone, Copy)]
pub struct ChainSegment {
    /// How many bytes of [`NewChains::words`] it has.
    pub bytes: u32,
    /// The context marker that is in force at its first word.
    pub marker: u64,
    /// Whether its first word comes straight after that marker. It is then an exact address, and
    /// not a return address.
    pub follows_marker: bool,
    /// The number of the segment that has its callers, or [`NO_SEGMENT`] for the outermost.
    pub outer: u32,
}

pub const NO_SEGMENT: u32 = u32::MAX;

/// A call chain, as its first address and the number of its tail.
#[derive(Clone, Copy)]
pub struct ChainHead {
    pub address: u64,
    pub context: ChainContext,
    pub tail: u32,
}

/// The fields of a record that the usual sample needs. For such a sample nothing else is kept. Any
/// other record is stored whole as well, and only `time`, `chain` and `kept` are used here.
#[derive(Clone, Copy, Default)]
pub struct RecordSummary {
    pub time: u64,
    pub period: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// The index of the sample's event among the attributes.
    pub attr: u32,
    /// The number of the sample's call chain, as in [`PerfRecord::chain`], or [`NO_CHAIN`].
    pub chain: u32,
    /// An index into [`RecordChunk::kept`], or [`SUMMARY_ONLY`].
    pub kept: u32,
}

pub const NO_CHAIN: u32 = u32::MAX;
pub const SUMMARY_ONLY: u32 = u32::MAX;

/// A record whose bytes are kept in its chunk.
pub struct StoredRecord {
    /// Where it is in [`RecordChunk::bytes`].
    pub range: Range<u32>,
    /// Where its stack copy is, if that was left in the file.
    pub stack: Option<StackInFile>,
}

/// Where a sample's stack copy is in the file. It is read again when the sample's turn comes, which
/// is faster than holding it in memory.
#[derive(Clone, Copy)]
pub struct StackInFile {
    pub offset: u64,
    pub length: u32,
    pub is_copy_full: bool,
}

impl RecordChunk {
    /// The whole record of one of this chunk's items, unless only its summary was kept.
    #[inline]
    pub fn record(&self, item: &RecordSummary) -> Option<PerfRecord<'_>> {
        let Range { start, end } = self.kept.get(item.kept as usize)?.range;
        let chain = Some(item.chain).filter(|&chain| chain != NO_CHAIN);
        Some(PerfRecord {
            chain,
            ..PerfRecord::new(&self.bytes[start as usize..end as usize])
        })
    }

    /// Stores a record, and returns its index. With a `stack`, `record` is a sample up to its stack
    /// copy, and an empty copy is appended so that it still parses.
    pub fn keep(&mut self, record: &[u8], stack: Option<StackInFile>) -> u32 {
        const EMPTY_STACK: [u8; 8] = [0; 8];
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(record);
        if stack.is_some() {
            self.bytes.extend(EMPTY_STACK);
        }
        self.kept.push(StoredRecord {
            range: start..self.bytes.len() as u32,
            stack,
        });
        self.kept.len() as u32 - 1
    }

    /// About how many bytes of memory the chunk takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.items[..])
            + size_of_val(&self.kept[..])
            + self.bytes.len()
    }

    /// The chunk's size together with the stack copies that it left in the file, as a measure of
    /// the work that it will take.
    pub fn work(&self) -> usize {
        self.size()
            + self
                .kept
                .iter()
                .filter_map(|kept| kept.stack)
                .map(|stack| stack.length as usize)
                .sum::<usize>()
    }

    /// Empties the chunk so that it can be filled again, and keeps its memory.
    pub fn clear(&mut self) {
        self.items.clear();
        self.kept.clear();
        self.bytes.clear();
        self.new_chains.heads.clear();
        self.new_chains.segments.clear();
        self.new_chains.words.clear();
        self.safe_time = None;
    }
}
