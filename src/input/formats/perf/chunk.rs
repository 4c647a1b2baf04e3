//! What the thread that reads perf.data hands to the one that makes events of it.

use std::ops::Range;

use super::markers::Context;
use super::words::Record;

/// The records of one block.
#[derive(Default)]
pub struct Chunk {
    /// By time.
    pub items: Vec<Item>,
    /// For the items that are not brief.
    pub kept: Vec<Kept>,
    pub bytes: Vec<u8>,
    pub new_chains: NewChains,
    /// If a round ended here: no record of a later chunk is older than this.
    pub safe_time: Option<u64>,
}

/// Call chains that have not been seen before, and the stretches of them that have not. Both take the next numbers.
#[derive(Default)]
pub struct NewChains {
    pub heads: Vec<Head>,
    pub stretches: Vec<Stretch>,
    /// Those of all the stretches, end to end.
    pub words: Vec<u8>,
}

/// Some words of a chain, which go on in an earlier stretch. A tail, which is all of a chain but its first address,
/// is known by its first stretch.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub bytes: u32,
    /// The latest marker before its first word.
    pub marker: u64,
    /// Its first word follows that marker at once, and so is no return address.
    pub follows_marker: bool,
    /// [`NO_STRETCH`] for the outermost.
    pub outer: u32,
}

pub const NO_STRETCH: u32 = u32::MAX;

/// A chain, as its first address and its tail.
#[derive(Clone, Copy)]
pub struct Head {
    pub address: u64,
    pub context: Context,
    pub tail: u32,
}

/// A record. A usual sample says no more than this, and is called brief: its bytes need not be kept. Of any other
/// record, this has only the time and the chain.
#[derive(Clone, Copy, Default)]
pub struct Item {
    pub time: u64,
    pub period: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub attr: u32,
    /// As in [`Record`], or [`NO_CHAIN`].
    pub chain: u32,
    /// Which of its chunk's kept records it is, or [`BRIEF`].
    pub kept: u32,
}

pub const NO_CHAIN: u32 = u32::MAX;
pub const BRIEF: u32 = u32::MAX;

pub struct Kept {
    /// Of its chunk's bytes.
    pub range: Range<u32>,
    /// If the record has been kept without that.
    pub stack: Option<StackInFile>,
}

/// A sample's copy of a stack. It is read again when its turn comes, which is faster than holding it in memory.
#[derive(Clone, Copy)]
pub struct StackInFile {
    pub offset: u64,
    pub length: u32,
    pub is_copy_full: bool,
}

impl Chunk {
    /// The record of one of its items, unless that is brief.
    #[inline]
    pub fn record(&self, item: &Item) -> Option<Record<'_>> {
        let Range { start, end } = self.kept.get(item.kept as usize)?.range;
        let chain = Some(item.chain).filter(|&chain| chain != NO_CHAIN);
        Some(Record {
            chain,
            ..Record::new(&self.bytes[start as usize..end as usize])
        })
    }

    /// Keeps a record, and returns its number. A `stack` takes the place of whatever followed `record`.
    pub fn keep(&mut self, record: &[u8], stack: Option<StackInFile>) -> u32 {
        const EMPTY_STACK: [u8; 8] = [0; 8];
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(record);
        if stack.is_some() {
            self.bytes.extend(EMPTY_STACK);
        }
        self.kept.push(Kept {
            range: start..self.bytes.len() as u32,
            stack,
        });
        self.kept.len() as u32 - 1
    }

    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.items[..])
            + size_of_val(&self.kept[..])
            + self.bytes.len()
    }

    /// That and the stacks that it has left in the file: a measure of the work that it holds.
    pub fn work(&self) -> usize {
        self.size()
            + self
                .kept
                .iter()
                .filter_map(|kept| kept.stack)
                .map(|stack| stack.length as usize)
                .sum::<usize>()
    }

    /// Makes it ready to be filled again.
    pub fn clear(&mut self) {
        self.items.clear();
        self.kept.clear();
        self.bytes.clear();
        self.new_chains.heads.clear();
        self.new_chains.stretches.clear();
        self.new_chains.words.clear();
        self.safe_time = None;
    }
}
