//! Interning: tables that store each distinct value once, and number the values in order of first
//! appearance. Everything else holds the four-byte id in place of the value.

use std::hash::{BuildHasher, Hash};
use std::ops::Index;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::StrId;

/// A hash index over values that are stored elsewhere. It keeps 32 bits of each hash, so growing
/// and most failed probes never touch the values.
#[derive(Debug, Clone, Default)]
struct HashIndex {
    /// Pairs of an id and its value's short hash.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

impl HashIndex {
    /// Widens a short hash to the 64 bits that the table expects.
    fn widen(short_hash: u32) -> u64 {
        u64::from(short_hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Returns the id of `value`, or else its short hash to pass to [`add`](Self::add).
    #[inline]
    fn find(&self, value: impl Hash, is_same: impl Fn(usize) -> bool) -> Result<u32, u32> {
        let short_hash = (self.hasher.hash_one(value) >> 32) as u32;
        let found = self.table.find(Self::widen(short_hash), |&(id, other)| {
            other == short_hash && is_same(id as usize)
        });
        found.map(|entry| entry.0).ok_or(short_hash)
    }

    fn add(&mut self, short_hash: u32, id: usize) -> u32 {
        let id = id as u32;
        self.table
            .insert_unique(Self::widen(short_hash), (id, short_hash), |entry| {
                Self::widen(entry.1)
            });
        id
    }
}

/// A table of distinct values. It dereferences to a slice that is indexed by id.
#[derive(Debug, Clone)]
pub struct Interner<T> {
    values: Vec<T>,
    lookup: HashIndex,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            lookup: HashIndex::default(),
        }
    }
}

impl<T: Hash + Eq> Interner<T> {
    /// Returns the id of `value`, and adds it if it is new.
    #[inline]
    pub fn intern(&mut self, value: T) -> u32 {
        self.lookup
            .find(&value, |id| self.values[id] == value)
            .unwrap_or_else(|short_hash| {
                self.values.push(value);
                self.lookup.add(short_hash, self.values.len() - 1)
            })
    }

    /// Adds a value without looking for an equal one. `intern` will not find it.
    pub fn push(&mut self, value: T) {
        self.values.push(value);
    }
}

impl<T> std::ops::Deref for Interner<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

/// A table of distinct slices, stored end to end in one allocation.
#[derive(Debug, Clone)]
pub struct SliceInterner<T> {
    items: Vec<T>,
    /// Slice `n` is `items[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
    lookup: HashIndex,
}

impl<T> Default for SliceInterner<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bounds: vec![0],
            lookup: HashIndex::default(),
        }
    }
}

impl<T: Hash + Eq + Copy> SliceInterner<T> {
    /// The id of `slice`. It equals the earlier [`len`](Self::len) when the slice is new.
    #[inline]
    pub fn intern(&mut self, slice: &[T]) -> u32 {
        self.lookup
            .find(slice, |id| self.get(id) == slice)
            .unwrap_or_else(|short_hash| {
                self.items.extend_from_slice(slice);
                self.bounds.push(self.items.len());
                self.lookup.add(short_hash, self.len() - 1)
            })
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[T] {
        &self.items[self.bounds[index]..self.bounds[index + 1]]
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }
}

/// A table of distinct strings, stored end to end. The empty string has the default id.
#[derive(Debug, Clone)]
pub struct Strings {
    text: String,
    /// String `n` is `text[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
    lookup: HashIndex,
}

impl Default for Strings {
    fn default() -> Self {
        let mut strings = Self {
            text: String::new(),
            bounds: vec![0],
            lookup: HashIndex::default(),
        };
        strings.intern("");
        strings
    }
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> StrId {
        StrId(
            self.lookup
                .find(text, |id| &self[StrId(id as u32)] == text)
                .unwrap_or_else(|short_hash| {
                    self.text.push_str(text);
                    self.bounds.push(self.text.len());
                    self.lookup.add(short_hash, self.len() - 1)
                }),
        )
    }

    /// Interns `bytes`, with U+FFFD for whatever is not UTF-8.
    pub fn intern_lossy(&mut self, bytes: &[u8]) -> StrId {
        self.intern(&String::from_utf8_lossy(bytes))
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }
}

impl Index<StrId> for Strings {
    type Output = str;

    fn index(&self, id: StrId) -> &str {
        &self.text[self.bounds[id.index()]..self.bounds[id.index() + 1]]
    }
}
