//! Tables that store each distinct value once and number them in order of first appearance.

use std::hash::{BuildHasher, Hash};
use std::ops::Index;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The number of a row in some table.
pub trait Id: Copy {
    fn from_number(number: u32) -> Self;
    fn position(self) -> usize;
}

/// Defines a type of number for each table, so that one cannot be taken for another.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::NoUninit)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            #[inline(always)]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl $crate::model::Id for $name {
            #[inline(always)]
            fn from_number(number: u32) -> Self {
                Self(number)
            }

            #[inline(always)]
            fn position(self) -> usize {
                self.index()
            }
        }
    )*};
}
pub(crate) use ids;

/// Lets a holder of tables be indexed by the id of each.
macro_rules! index_by {
    ($holder:ty: $($id:ty => $table:ident: $item:ty),*) => {$(
        impl std::ops::Index<$id> for $holder {
            type Output = $item;

            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }
    )*};
}
pub(crate) use index_by;

ids! {
    /// A string. The default is the empty one.
    StrId,
    /// A binary or other home of code. The default is "unknown".
    ModuleId,
    /// An address or a name in a stack, as recorded.
    FrameId,
    /// A frame once it has been looked up.
    LocationId,
    /// A name in a module, told from its namesakes.
    FunctionId,
    /// One spelling of a function.
    SymbolId,
    /// A list of frames or locations, innermost first. The default is the empty one.
    StackId,
    /// A thread under one of its names. The default is "unknown".
    ThreadId,
    /// A kind of event.
    KindId,
    /// Allocations that are alike in stack, size and thread.
    SiteId,
}

/// Ids by hash. Half of each hash is kept, so growing and most failed probes never touch the values.
#[derive(Debug, Clone, Default)]
struct Lookup {
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

impl Lookup {
    fn spread(short: u32) -> u64 {
        u64::from(short).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline]
    fn find(&self, value: impl Hash, is_same: impl Fn(usize) -> bool) -> Result<u32, u32> {
        let short = (self.hasher.hash_one(value) >> 32) as u32;
        let found = self.table.find(Self::spread(short), |&(id, other)| {
            other == short && is_same(id as usize)
        });
        found.map(|entry| entry.0).ok_or(short)
    }

    fn add(&mut self, short: u32, id: usize) -> u32 {
        let id = id as u32;
        self.table
            .insert_unique(Self::spread(short), (id, short), |entry| {
                Self::spread(entry.1)
            });
        id
    }
}

/// Distinct values.
#[derive(Debug, Clone)]
pub struct Interner<T> {
    values: Vec<T>,
    lookup: Lookup,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            lookup: Lookup::default(),
        }
    }
}

impl<T: Hash + Eq> Interner<T> {
    #[inline]
    pub fn intern(&mut self, value: T) -> u32 {
        self.lookup
            .find(&value, |id| self.values[id] == value)
            .unwrap_or_else(|short| {
                self.values.push(value);
                self.lookup.add(short, self.values.len() - 1)
            })
    }

    /// Adds a value without looking for an equal one.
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

/// Distinct slices, end to end in one allocation.
#[derive(Debug, Clone)]
pub struct Slices<T> {
    items: Vec<T>,
    bounds: Vec<usize>,
    lookup: Lookup,
}

impl<T> Default for Slices<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bounds: vec![0],
            lookup: Lookup::default(),
        }
    }
}

impl<T: Hash + Eq + Copy> Slices<T> {
    /// The id of `slice`. It equals the earlier [`len`](Self::len) when the slice is new.
    #[inline]
    pub fn intern(&mut self, slice: &[T]) -> u32 {
        self.lookup
            .find(slice, |id| self.get(id) == slice)
            .unwrap_or_else(|short| {
                self.items.extend_from_slice(slice);
                self.bounds.push(self.items.len());
                self.lookup.add(short, self.len() - 1)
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

/// Distinct strings.
#[derive(Debug, Clone)]
pub struct Strings {
    text: String,
    bounds: Vec<usize>,
    lookup: Lookup,
}

impl Default for Strings {
    fn default() -> Self {
        let mut strings = Self {
            text: String::new(),
            bounds: vec![0],
            lookup: Lookup::default(),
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
                .unwrap_or_else(|short| {
                    self.text.push_str(text);
                    self.bounds.push(self.text.len());
                    self.lookup.add(short, self.len() - 1)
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
