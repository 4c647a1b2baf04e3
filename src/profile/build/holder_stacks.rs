//! Gives the rows of the weight `retained` their chains of holders in place of their stacks.
//!
//! The recorder knows a holder of blocks by its whole allocation stack. Here that becomes one
//! frame: the user's own line on that stack. Holders that then look alike merge, as the nodes of a
//! list do that were added from several places. Outermost first, a chain is:
//!
//! ```text
//! sessions    insert from cache.rs:41    parse from parse.rs:88
//! the root    blocks that hold others    the blocks that are counted
//! ```

use super::source_weights::SourceWeights;
use super::symbolized::{RowStacks, StackOutcome, SymbolizedStacks};
use crate::diagnostics::Result;
use crate::model::{FunctionId, Holder, Interner, Map, StackId};
use crate::profile::frames::entries::{EntryId, EntryTable};
use crate::profile::frames::format::{FrameFormat, HolderRole};
use crate::profile::frames::provenance::AllocatingCode;
use crate::profile::tables::{ProfileStackId, StackTable};
use crate::recording::Recording;

/// A longer chain loses links from before its last.
const MAX_LINKS: usize = 64;

/// One frame of a chain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    /// The index of the link that holds it, unless it is a root.
    parent: Option<u32>,
    entry: EntryId,
}

struct ChainBuilder<'a> {
    recording: &'a Recording,
    entries: EntryTable,
    links: Interner<Link>,
    kinds: Map<FunctionId, AllocatingCode>,
}

/// The stack of every row of `sources`. A row without a holder weighs nothing, and gets a stack
/// that no filter matches.
pub fn chains(
    recording: &Recording,
    format: FrameFormat,
    sources: &[SourceWeights<'_>],
) -> Result<RowStacks> {
    let mut builder = ChainBuilder {
        recording,
        entries: EntryTable::new(format),
        links: Interner::default(),
        kinds: Map::default(),
    };
    let mut stacks = StackTable::default();
    let mut known: Map<Option<u32>, ProfileStackId> = Map::default();
    let mut outcomes = Vec::new();
    for weights in sources {
        let mut links = Vec::new();
        for holder in weights.source.catalog.holders() {
            links.push(builder.link(&holder, &links));
        }
        let mut own = Vec::with_capacity(weights.rows().len());
        for row in weights.heap.iter().flat_map(|heap| heap.heap_rows.iter()) {
            let link = row.holder.map(|holder| links[holder.index()]);
            let stack = match known.get(&link) {
                Some(&stack) => stack,
                None => {
                    let frames: Vec<_> = builder.chain(link).map(|(_, link)| link.entry).collect();
                    *known.entry(link).or_insert(stacks.insert_whole(&frames)?)
                }
            };
            own.push(StackOutcome {
                stack: Some(stack),
                has_frames: true,
                is_short_walk: false,
            });
        }
        outcomes.push(own);
    }
    stacks.seal();
    Ok(RowStacks {
        symbolized: SymbolizedStacks::from_tables(builder.entries, stacks),
        outcomes,
    })
}

impl ChainBuilder<'_> {
    /// The links from `last` to its root, each with its index.
    fn chain(&self, last: Option<u32>) -> impl Iterator<Item = (u32, Link)> {
        let at = |index: u32| (index, self.links[index as usize]);
        std::iter::successors(last.map(at), move |(_, link)| link.parent.map(at))
    }

    /// The index of the link for `holder`. `earlier` has those of the holders before it.
    fn link(&mut self, holder: &Holder, earlier: &[u32]) -> u32 {
        let entry = match holder {
            Holder::Variable(name) => {
                let name = self.entries.format.format_linker_name(name);
                self.entries.text(&name)
            }
            Holder::Globals(module) => self.entries.text(&format!("[globals of {module}]")),
            Holder::ThreadStack(stack) => self.frame(*stack, HolderRole::Stack),
            Holder::ThreadLocals => self.entries.text("[thread-local storage]"),
            Holder::Mapping(stack) => self.frame(*stack, HolderRole::Mapping),
            Holder::OtherMemory(name) if name.is_empty() => self.entries.text("[other memory]"),
            Holder::OtherMemory(name) => self.entries.text(&format!("[other memory: {name}]")),
            Holder::SeveralRoots(roots) => {
                let mut roots = roots.map(|root| self.links[earlier[root.index()] as usize].entry);
                roots.sort_by_key(|&root| self.entries.name(root));
                match roots.map(|root| self.entries.name(root)) {
                    [first, second] if first == second => roots[0],
                    [first, second] => {
                        let text = format!("[several roots: {first}, {second}]");
                        self.entries.text(&text)
                    }
                }
            }
            Holder::Blocks {
                stack: Some(stack), ..
            } => self.frame(*stack, HolderRole::Blocks),
            Holder::Blocks { stack: None, .. } => {
                self.entries.text("[blocks from before the fork]")
            }
        };
        let Holder::Blocks { parent, .. } = holder else {
            return self.links.intern(Link {
                parent: None,
                entry,
            });
        };
        let above: Vec<_> = self.chain(Some(earlier[parent.index()])).collect();
        let row = self.entries.row_of(entry);
        // A root is left alone, even in a view by module that gives it the same row.
        let mut of_blocks = above.iter().filter(|(_, link)| link.parent.is_some());
        if let Some((same, _)) = of_blocks.find(|(_, link)| self.entries.row_of(link.entry) == row)
        {
            return *same;
        }
        let parent = Some(above[usize::from(above.len() >= MAX_LINKS)].0);
        self.links.intern(Link { parent, entry })
    }

    /// The one frame that stands for `stack`.
    fn frame(&mut self, stack: StackId, role: HolderRole) -> EntryId {
        let Recording { code, stacks, .. } = self.recording;
        let no_inline = self.entries.format.no_inline;
        let lines = stacks.frames(stack).flat_map(|location| {
            code.lines_at(location)
                .iter()
                .map(move |line| (location, line))
        });
        let mut lines: Vec<_> = lines
            .filter(|(_, line)| !(no_inline && line.is_inlined))
            .collect();
        // A stack frame belongs to the function that the others are inlined into.
        if role == HolderRole::Stack {
            lines.reverse();
        }
        let best = AllocatingCode::best(lines.into_iter().map(|(location, line)| {
            let function = code[line.symbol].function;
            let kind = self
                .kinds
                .entry(function)
                .or_insert_with(|| AllocatingCode::of(code, function));
            (*kind, (location, line))
        }));
        best.map_or(EntryTable::UNKNOWN, |(location, line)| {
            self.entries.holder(code, &code[location], line, role)
        })
    }
}
