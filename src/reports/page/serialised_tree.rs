//! Serialises the stacks of profiles as complete call trees, for embedding in the HTML page.
//!
//! A tree is a list of nodes in preorder. In place of a parent, each node stores how many levels to
//! climb before adding it as a child. The stacks `main;a;b` and `main;c` become the nodes `root,
//! main, a, b, c` with the ascents `0, 0, 0, 0, 2`.

use std::sync::Arc;

use crate::model::{Interner, ModuleId, Set, StrId};
use crate::profile::frames::entries::{CodeFrame, EntryId, EntryTable};
use crate::profile::frames::labels;
use crate::profile::{
    FrameFormat, FunctionMatcher, Granularity, Orientation, Profile, ProfileStackId, StackFilter,
    StackRules,
};
use crate::reports::folded::ordering::{FrameRank, StackSorter};

/// A function, or whatever else the page's table of functions has a row for.
pub struct SerialisedFunction {
    pub label: String,
    /// Functions that `--collapse-recursion` treats as one have the same value here.
    pub recursion_key: u32,
    /// Whether `--mine` keeps it.
    pub is_mine: bool,
    /// Whether this is a marker rather than code. The frames after it belong to another thread.
    pub is_marker: bool,
    pub module: ModuleId,
}

/// A line of a function. The file is empty and the line 0 if it has none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SerialisedLine {
    /// An index into `SerialisedTrees::functions`.
    pub function: u32,
    pub file: StrId,
    pub line: u32,
}

/// One node of a serialised call tree.
pub struct SerialisedNode {
    /// How many levels to climb from the previous node to reach this one's parent. It is 0 for a
    /// child of the previous node, and 1 for its sibling.
    pub ascent: u32,
    /// An index into the lines of `SerialisedTrees`.
    pub site: u32,
}

/// A top-down call tree in preorder. The first node is the root.
pub struct SerialisedTree {
    pub nodes: Vec<SerialisedNode>,
    /// The index of the node at which each stack ends, indexed by stack id.
    pub ends: Vec<u32>,
}

/// The call trees of several profiles, with the tables of functions and lines that they share.
pub struct SerialisedTrees {
    /// The first three are the root and the placeholders for unknown and for hidden frames.
    pub functions: Vec<SerialisedFunction>,
    /// Every distinct line of a function. The first belongs to the root.
    pub sites: Interner<SerialisedLine>,
    pub trees: Vec<SerialisedTree>,
    /// For each profile, an index into `trees`. Profiles with the same stack table share a tree.
    pub tree_of: Vec<usize>,
}

impl SerialisedTrees {
    /// Serialises `profiles`, which must be views of one recording with the same frame format. If
    /// their frames are lines, set `by_line` so that the lines of a function are grouped under it.
    pub fn of(profiles: &[&Profile], by_line: bool) -> Self {
        let frame_format = profiles[0].tables.entries.format;
        let frame_format = if by_line {
            FrameFormat {
                granularity: Granularity::Function,
                ..frame_format
            }
        } else {
            frame_format
        };
        let mut serialiser = TreeSerialiser {
            entries: EntryTable::new(frame_format),
            by_line,
            functions: Interner::default(),
            markers: Set::default(),
            sites: Interner::default(),
        };
        for first in [
            serialiser.entries.text("All"),
            EntryTable::UNKNOWN,
            EntryTable::HIDDEN,
        ] {
            serialiser.functions.intern(first);
        }
        serialiser.sites.intern(SerialisedLine::default());
        let mut trees = Vec::new();
        let mut tree_of: Vec<usize> = Vec::new();
        for (index, profile) in profiles.iter().enumerate() {
            let is_alike =
                |other: &&Profile| Arc::ptr_eq(&other.tables.stacks, &profile.tables.stacks);
            let earlier = profiles[..index].iter().position(is_alike);
            tree_of.push(earlier.map_or(trees.len(), |earlier| tree_of[earlier]));
            if earlier.is_none() {
                trees.push(
                    serialiser.tree(
                        &profiles
                            .iter()
                            .copied()
                            .filter(is_alike)
                            .collect::<Vec<_>>(),
                    ),
                );
            }
        }
        Self {
            functions: serialiser.functions(profiles[0]),
            sites: serialiser.sites,
            trees,
            tree_of,
        }
    }
}

/// Numbers functions and lines across all the trees as it serialises them.
struct TreeSerialiser {
    /// The entries of all the profiles, reduced to functions.
    entries: EntryTable,
    by_line: bool,
    /// Rows of the entries, numbered in order of first use, which compresses best.
    functions: Interner<EntryId>,
    /// The numbers of the functions that are markers.
    markers: Set<u32>,
    sites: Interner<SerialisedLine>,
}

impl TreeSerialiser {
    /// Serialises the stacks that any of `profiles` uses. They must share one stack table.
    fn tree(&mut self, profiles: &[&Profile]) -> SerialisedTree {
        let first = profiles[0];
        let tables = &first.tables;
        let samples = profiles.iter().flat_map(|profile| &profile.series.samples);
        let mut is_used = vec![false; tables.stacks.len()];
        samples.for_each(|sample| is_used[sample.stack.index()] = true);
        let mut sorter = StackSorter::new(&tables.stacks, Orientation::CallersFirst, is_used.len());
        for stack in tables.stacks.ids().filter(|stack| is_used[stack.index()]) {
            sorter.push(0, stack, stack.0);
        }
        let rank = |frame| FrameRank {
            inside: tables.row(frame).0 + 1,
            last: tables.row(frame).0 + 1,
        };
        let stacks = sorter.sorted(&tables.entries.ids().map(rank).collect::<Vec<_>>());
        let mut sites = vec![None; tables.entries.len()];
        let mut tree = SerialisedTree {
            nodes: vec![SerialisedNode { ascent: 0, site: 0 }],
            ends: vec![0; is_used.len()],
        };
        let mut rows = Vec::new();
        let mut previous = Vec::new();
        for (index, &stack) in stacks.iter().enumerate() {
            tables
                .stacks
                .prefetch(|ahead| stacks.get(index + ahead).copied().map(ProfileStackId));
            let stack = ProfileStackId(stack);
            let from_root = tables.gather_rows(stack, &mut rows).iter().rev();
            let shared = from_root
                .clone()
                .zip(previous.iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            let mut ascent = (previous.len() - shared) as u32;
            for &row in from_root.skip(shared) {
                let site = *sites[row.index()].get_or_insert_with(|| self.site(first, row));
                tree.nodes.push(SerialisedNode {
                    ascent: std::mem::take(&mut ascent),
                    site,
                });
            }
            // A stack sorts before any that extends it, so it ends at the node added last.
            tree.ends[stack.index()] = tree.nodes.len() as u32 - 1;
            std::mem::swap(&mut previous, &mut rows);
        }
        tree
    }

    /// Interns the function and line of `row`, and returns the line's index.
    fn site(&mut self, profile: &Profile, row: EntryId) -> u32 {
        let theirs = &profile.tables.entries;
        let by_line = self.by_line;
        let as_function = |frame: CodeFrame| {
            if by_line && frame.holder_line().is_none() {
                CodeFrame {
                    file: StrId::default(),
                    line: 0,
                    ..frame
                }
            } else {
                frame
            }
        };
        let entry = self
            .entries
            .adopt(&profile.tables.code, theirs, row, as_function);
        let function = self.functions.intern(self.entries.info(entry).row);
        self.markers
            .extend(theirs.info(row).marker.map(|_| function));
        let frame = theirs
            .frame(row)
            .filter(|frame| by_line && frame.line > 0)
            .unwrap_or_default();
        self.sites.intern(SerialisedLine {
            function,
            file: frame.file,
            line: frame.line,
        })
    }

    fn functions(&self, profile: &Profile) -> Vec<SerialisedFunction> {
        let code = &profile.tables.code;
        let entries = &self.entries;
        let mut is_shown = vec![false; entries.len()];
        self.functions
            .iter()
            .for_each(|row| is_shown[row.index()] = true);
        let labels = labels::labels(code, entries, &is_shown);
        let rules = StackRules {
            mine: true,
            ..StackRules::default()
        };
        let mut filter = StackFilter::new(&rules, None);
        filter.classify_new_entries(FunctionMatcher { code, entries });
        let describe = |(number, &row): (u32, &EntryId)| {
            let mut kept = vec![row];
            filter.rewrite(&mut kept);
            let is_marker = self.markers.contains(&number);
            SerialisedFunction {
                label: labels[row.index()].to_string(),
                recursion_key: entries.info(row).function_key.0,
                is_mine: is_marker || !kept.is_empty(),
                is_marker,
                module: entries.frame(row).map_or(ModuleId::default(), |frame| {
                    code.details(frame.function).module
                }),
            }
        };
        (0..).zip(self.functions.iter()).map(describe).collect()
    }
}
