//! What the thread that reads perf.data hands to the one that makes events of it.

use super::attr::Stamp;
use super::record;
use super::stream::Block;
use super::words::Record;

pub enum Message {
    Chains(NewChains),
    Records(Batch),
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
    pub context: u32,
    pub tail: u32,
}

/// Records that are older than those of any later batch.
#[derive(Default)]
pub struct Batch {
    pub blocks: Vec<Block>,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy)]
pub struct Item {
    pub time: u64,
    /// As in [`Record`], or [`NO_CHAIN`].
    pub chain: u32,
    pub body: Body,
}

pub const NO_CHAIN: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub enum Body {
    Bytes { block: u32, start: u32, length: u32 },
    Brief(Brief),
}

/// With its time and its chain, all that a usual sample says. Its bytes then need not be kept.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Brief {
    pub period: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub attr: u32,
}

impl Brief {
    #[inline]
    pub fn new(attr: usize, Stamp { pid, tid, cpu, .. }: Stamp, period: u64) -> Self {
        Self { period, pid, tid, cpu, attr: attr as u32 }
    }
}

impl Item {
    /// How much memory it takes.
    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Body::Bytes { length, .. } = self.body { length as usize } else { 0 }
    }
}

impl Batch {
    /// The record at `index`, unless it is a [`Brief`].
    #[inline]
    pub fn record(&self, index: usize) -> Option<Record<'_>> {
        let Item { chain, body: Body::Bytes { block, start, length }, .. } = self.items[index] else { return None };
        let record = Record::new(&self.blocks[block as usize][start as usize..][..length as usize]);
        Some(Record { chain: Some(chain).filter(|&chain| chain != NO_CHAIN), ..record })
    }

    #[inline]
    pub fn kind(&self, index: usize) -> u32 {
        self.record(index).map_or(record::SAMPLE, |record| record.kind)
    }

    pub fn sort(&mut self) {
        self.items.sort_by_key(|item| item.time);
    }

    /// Moves all but the items that stay to `rest`, which is empty, and shares the blocks that they need.
    pub fn split_into(&mut self, mut stays: impl FnMut(&Item) -> bool, rest: &mut Self) {
        let mut moved = vec![None; self.blocks.len()];
        rest.items.extend(self.items.extract_if(.., |item| !stays(item)));
        for item in &mut rest.items {
            if let Body::Bytes { block, .. } = &mut item.body {
                *block = *moved[*block as usize].get_or_insert_with(|| {
                    rest.blocks.push(self.blocks[*block as usize].clone());
                    rest.blocks.len() as u32 - 1
                });
            }
        }
    }
}
