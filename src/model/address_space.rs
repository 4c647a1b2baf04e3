//! Which module is mapped where in one process.

use std::collections::BTreeMap;

use super::{Frame, ModuleId};

/// A run of addresses that belongs to one module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mapping<T = ModuleId> {
    pub start: u64,
    pub end: u64,
    /// What `start` is in the module's own [`Addressing`](super::Addressing).
    pub offset: u64,
    pub module: T,
}

impl<T> Mapping<T> {
    pub fn relative(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

/// Mappings that do not overlap.
#[derive(Debug, Clone, Default)]
pub struct AddressSpace<T = ModuleId> {
    by_start: BTreeMap<u64, Mapping<T>>,
}

impl<T: Copy> AddressSpace<T> {
    /// Adds a mapping. Older ones keep only the parts that it does not cover.
    pub fn map(&mut self, new: Mapping<T>) {
        if new.start >= new.end {
            return;
        }
        while let Some(&old) = self
            .by_start
            .range(..new.end)
            .next_back()
            .map(|(_, m)| m)
            .filter(|m| m.end > new.start)
        {
            self.by_start.remove(&old.start);
            if old.end > new.end {
                self.by_start.insert(
                    new.end,
                    Mapping {
                        start: new.end,
                        offset: old.relative(new.end),
                        ..old
                    },
                );
            }
            if old.start < new.start {
                self.by_start.insert(
                    old.start,
                    Mapping {
                        end: new.start,
                        ..old
                    },
                );
            }
        }
        self.by_start.insert(new.start, new);
    }

    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    /// Where the highest mapping ends.
    pub fn end(&self) -> u64 {
        self.by_start
            .last_key_value()
            .map_or(0, |(_, mapping)| mapping.end)
    }

    pub fn find(&self, address: u64) -> Option<&Mapping<T>> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, mapping)| mapping)
            .filter(|mapping| address < mapping.end)
    }

    /// The mappings that start no higher than `address`, nearest first.
    pub fn at_or_below(&self, address: u64) -> impl Iterator<Item = &Mapping<T>> {
        self.by_start
            .range(..=address)
            .rev()
            .map(|(_, mapping)| mapping)
    }

    pub fn overlaps(&self, addresses: std::ops::Range<u64>) -> bool {
        self.by_start
            .range(..addresses.end)
            .next_back()
            .is_some_and(|(_, mapping)| mapping.end > addresses.start)
    }
}

impl AddressSpace {
    /// The frame at `address`, or one byte earlier if a call returns there.
    pub fn frame(&self, address: u64, is_return: bool) -> Frame {
        let address = address.saturating_sub(u64::from(is_return));
        match self.find(address) {
            Some(mapping) => Frame::Address {
                module: mapping.module,
                address: mapping.relative(address),
            },
            None => Frame::UNKNOWN,
        }
    }
}
