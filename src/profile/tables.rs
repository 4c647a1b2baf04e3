//! The names, functions, stacks, threads and groups that a profile's samples refer to.

use super::Series;
use crate::model::{Interner, Stacks, StrId, Strings};

/// A frame as reports show it. Unless an export asked for whole frames, only the label and the flags are set, so equal
/// labels are one function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub label: StrId,
    pub file: StrId,
    pub line: u32,
    pub module: StrId,
    pub address: u64,
    pub inlined: bool,
}

/// A thread under one of its names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadInfo {
    pub id: u64,
    pub pid: Option<u32>,
    pub name: StrId,
    /// The id is an address, as in OSv.
    pub is_address: bool,
}

impl ThreadInfo {
    pub fn id_text(&self) -> String {
        if self.is_address { format!("{:#x}", self.id) } else { self.id.to_string() }
    }
}

/// One value of `--group-by`. Both names are empty when there is no grouping.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Group {
    /// The heading of its section.
    pub title: String,
    /// Its root frame in a flame graph.
    pub frame: String,
}

#[derive(Debug, Clone, Default)]
pub struct Tables {
    pub strings: Strings,
    pub functions: Interner<Function>,
    pub threads: Interner<ThreadInfo>,
    pub groups: Interner<Group>,
    /// By function, whether it was only ever seen inlined into another. Those past the end were not.
    pub is_inlined: Vec<bool>,
    /// Of functions, innermost first.
    pub stacks: Stacks<u32>,
}

impl Tables {
    #[inline]
    pub fn stack(&self, stack: u32) -> &[u32] {
        self.stacks.get(stack as usize)
    }

    pub fn label(&self, function: u32) -> &str {
        &self.strings[self.functions[function as usize].label]
    }

    /// A function that has a label and nothing else.
    pub fn labelled(&mut self, label: &str) -> u32 {
        let label = self.strings.intern(label);
        self.functions.intern(Function { label, ..Function::default() })
    }

    /// The functions called `name`. If there are none, those that have parameters after that name.
    pub fn find(&self, name: &str) -> Vec<u32> {
        let matching = |test: &dyn Fn(&str) -> bool| -> Vec<u32> {
            (0..self.functions.len() as u32).filter(|&function| test(self.label(function))).collect()
        };
        let exact = matching(&|label| label == name);
        // A label may also have an address before the name, or a place after it.
        let is_followed = |rest: &str| {
            rest.is_empty() || rest.starts_with(['(', ' ']) || (rest.starts_with(':') && !rest.starts_with("::"))
        };
        let is_named = |label: &str| {
            label
                .strip_prefix("0x")
                .and_then(|rest| rest.split_once(' '))
                .map_or(label, |parts| parts.1)
                .strip_prefix(name)
                .is_some_and(is_followed)
        };
        if exact.is_empty() { matching(&is_named) } else { exact }
    }

    /// Takes in the tables of another input, and makes its `series` refer to these.
    pub fn absorb(&mut self, other: &Self, series: &mut [Series]) {
        let strings: Vec<_> =
            (0..other.strings.len() as u32).map(|id| self.strings.intern(&other.strings[StrId(id)])).collect();
        let text = |id: StrId| strings[id.index()];
        let moved = |f: &Function| Function { label: text(f.label), file: text(f.file), module: text(f.module), ..*f };
        let functions: Vec<_> = other.functions.iter().map(|function| self.functions.intern(moved(function))).collect();
        self.is_inlined.resize(self.functions.len(), false);
        functions
            .iter()
            .zip(&other.is_inlined)
            .for_each(|(&function, inlined)| self.is_inlined[function as usize] |= inlined);
        let threads: Vec<_> = other
            .threads
            .iter()
            .map(|thread| self.threads.intern(ThreadInfo { name: text(thread.name), ..*thread }))
            .collect();
        let groups: Vec<_> = other.groups.iter().map(|group| self.groups.intern(group.clone())).collect();
        let moved =
            |stack| other.stacks.get(stack).iter().map(|&function| functions[function as usize]).collect::<Vec<_>>();
        let stacks: Vec<_> = (0..other.stacks.len()).map(|stack| self.stacks.intern(&moved(stack))).collect();
        for series in series {
            series.heap.iter_mut().for_each(|row| row.allocator = text(row.allocator));
            for sample in &mut series.samples {
                sample.stack = stacks[sample.stack as usize];
                sample.name = text(sample.name);
                sample.thread = threads[sample.thread as usize];
                sample.group = groups[sample.group as usize];
            }
        }
    }
}
