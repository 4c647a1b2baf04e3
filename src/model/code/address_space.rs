//! Which module is mapped where in one process.

use std::collections::BTreeMap;

use super::Frame;
use crate::model::ModuleId;

/// A range of run-time addresses, `start..end`, that belongs to one module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mapping<T = ModuleId> {
    pub start: u64,
    pub end: u64,
    /// The address within the module that `start` maps to, in the module's own
    /// [`Addressing`](super::Addressing). For a mapped file it is the file offset.
    pub offset: u64,
    pub module: T,
}

impl<T> Mapping<T> {
    /// Converts a run-time address to an address within the module.
    pub fn relative(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

/// The memory mappings of one process, which never overlap. `T` identifies what is mapped.
#[derive(Debug, Clone, Default)]
pub struct AddressSpace<T = ModuleId> {
    by_start: BTreeMap<u64, Mapping<T>>,
}

impl<T: Copy> AddressSpace<T> {
    /// Adds a mapping. As with `mmap`, older ones keep only the parts that it does not cover.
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

    /// The mapping that contains `address`.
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

    /// Whether any of `addresses` is mapped.
    pub fn overlaps(&self, addresses: std::ops::Range<u64>) -> bool {
        self.by_start
            .range(..addresses.end)
            .next_back()
            .is_some_and(|(_, mapping)| mapping.end > addresses.start)
    }
}

impl AddressSpace {
    /// Converts a run-time address to a frame. A return address is first moved back by one byte, so
    /// that it lies in the call instruction and gets the line of the call.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    #[test]
    fn lookups_match_an_array_of_all_addresses() {
        for seed in 0..50 {
            let mut random = SeededRandom(seed);
            let mut space = AddressSpace::<u32>::default();
            let mut model = [None; 100];
            for module in 0..20 {
                let start = random.below(70);
                let end = start + random.below(30);
                let offset = random.below(1000);
                if start < end {
                    let is_mapped = model[start as usize..end as usize]
                        .iter()
                        .any(Option::is_some);
                    assert_eq!(space.overlaps(start..end), is_mapped, "seed {seed}");
                }
                space.map(Mapping {
                    start,
                    end,
                    offset,
                    module,
                });
                for address in start..end {
                    model[address as usize] = Some((module, offset + address - start));
                }
                for (address, expected) in (0..).zip(model) {
                    let found = space
                        .find(address)
                        .map(|mapping| (mapping.module, mapping.relative(address)));
                    assert_eq!(found, expected, "seed {seed}, address {address}");
                }
            }
        }
    }

    #[test]
    fn a_return_address_belongs_to_the_mapping_of_its_call() {
        let module = ModuleId(1);
        let mut space = AddressSpace::default();
        space.map(Mapping {
            start: 100,
            end: 200,
            offset: 1000,
            module,
        });
        assert_eq!(
            space.frame(200, true),
            Frame::Address {
                module,
                address: 1099
            }
        );
        assert_eq!(space.frame(200, false), Frame::UNKNOWN);
        assert_eq!(space.frame(100, true), Frame::UNKNOWN);
    }
}
