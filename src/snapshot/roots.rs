//! Finds the pointers into the heap from outside it, and the root that each belongs to.

use std::ops::Range;

use super::HolderStack;
use super::areas::{self, Area, Areas, MemoryOwner, ProcessLayout};
use super::blocks::{BlockIndex, Pointer};
use super::graph::GraphBuilder;
use super::memory::{Memory, Pages, WORD};
use super::process::{Activity, LoadedImage, ScannedThread, StoppedProcess};
use crate::input::WalkedFrame;
use crate::model::{Holder, Interner, base_name};

/// The bytes below the stack pointer that a function may use without moving that.
const RED_ZONE: u64 = 128;

/// Something outside the heap that holds blocks.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Root {
    /// A root holds only those blocks that no root of a lower rank reaches. Otherwise a thread that
    /// happened to be reading a global table would take that table's name from it.
    pub rank: u32,
    pub holder: Holder<HolderStack>,
}

mod rank {
    /// Variables, and the program's own mappings.
    pub const LASTING: u32 = 0;
    /// A frame adds its depth to these, since a caller lends to the functions that it calls.
    pub const MAIN_STACK: u32 = 1;
    pub const OTHER_STACK: u32 = 1 << 24;
    /// The C library's streams and its records of threads, and memory that nothing is known of.
    pub const UNKNOWN: u32 = u32::MAX;
}

/// A thread's stack, divided among its functions.
struct StackFrames {
    /// The frames, innermost first, without those of the C library and ours if there are others.
    /// A function has all from its stack pointer to that of the next.
    frames: Vec<WalkedFrame>,
    first_rank: u32,
    /// The address from which the stack is in use, or 0 if all of it may be.
    live_from: u64,
    /// Whether the thread is exiting after its first function has returned. It then has no live
    /// frames or registers, whatever `exit` has left in their place.
    has_returned: bool,
}

impl StackFrames {
    fn of(thread: &ScannedThread, is_main: bool, layout: &ProcessLayout<'_>) -> Self {
        let (pc, sp, all) = (thread.pc, thread.sp, &thread.stack.frames[..]);
        let owner = |frame: &WalkedFrame| layout.owners.get(&frame.address).copied();
        let is_programs = |frame: &&WalkedFrame| owner(frame).is_none();
        // A thread starts in `_start`, or in the C library's `clone` and `start_thread`. A stack of
        // `makecontext` seems whole too, but starts in one function of the C library.
        let starts_thread = || match (all, is_main) {
            ([.., outermost], true) => owner(outermost).is_none(),
            ([.., next, _], false) => owner(next) == Some(MemoryOwner::CLibrary),
            _ => false,
        };
        let outermost = all
            .last()
            .filter(|_| thread.stack.end.is_whole() && starts_thread());
        // A coroutine or a signal handler may run in an array on the thread's stack, above frames
        // that are live. Only a walk that leaves no doubt shows where the dead part is.
        let is_monotonic = all.is_sorted_by_key(|frame| frame.sp);
        let is_sp_lowest = is_monotonic && (outermost.is_some() || thread.is_stack_cut);
        let inner = &all[..all.len() - usize::from(outermost.is_some())];
        let mut frames: Vec<_> = inner.iter().filter(is_programs).copied().collect();
        let returned_to =
            outermost.filter(|_| frames.is_empty() && thread.activity == Activity::Exiting);
        if frames.is_empty() {
            frames.push(
                outermost
                    .copied()
                    .unwrap_or(WalkedFrame { address: pc, sp }),
            );
        }
        frames.sort_by_key(|frame| frame.sp);
        Self {
            frames,
            first_rank: if is_main {
                rank::MAIN_STACK
            } else {
                rank::OTHER_STACK
            },
            live_from: match (returned_to, thread.activity) {
                (Some(outermost), _) => outermost.sp,
                (None, _) if !is_sp_lowest => 0,
                (None, Activity::Running) => sp.saturating_sub(RED_ZONE),
                (None, Activity::Exiting | Activity::InSystemCall) => sp,
            },
            has_returned: returned_to.is_some(),
        }
    }

    /// The root of the word at `address`. Registers have the address 0.
    fn root_at(&self, address: u64) -> Root {
        let index = self
            .frames
            .partition_point(|frame| frame.sp <= address)
            .max(1)
            - 1;
        Root {
            rank: self.first_rank + (self.frames.len() - 1 - index) as u32,
            holder: Holder::ThreadStack(HolderStack::Frame(self.frames[index].address)),
        }
    }
}

/// Collects the edges from roots to blocks.
struct RootFinder<'a> {
    index: &'a BlockIndex,
    layout: &'a ProcessLayout<'a>,
    images: &'a [LoadedImage],
    stacks: Vec<StackFrames>,
    roots: Interner<Root>,
    /// Each is the number of a root and the index of a block.
    edges: Vec<(u32, u32)>,
}

/// Adds to `graph`, which has the blocks, a node for each root and then one that points to them
/// all. Returns the roots.
pub fn add_to(
    graph: &mut GraphBuilder,
    process: &StoppedProcess<'_>,
    layout: &ProcessLayout<'_>,
    index: &BlockIndex,
) -> Vec<Root> {
    let StoppedProcess {
        memory,
        mappings,
        images,
        threads,
    } = *process;
    let mut finder = RootFinder {
        index,
        layout,
        images,
        stacks: Vec::new(),
        roots: Interner::default(),
        edges: Vec::new(),
    };
    let mut areas = Areas::new(process, layout, index);
    let main_stack = mappings.iter().find(|mapping| mapping.path == "[stack]");
    for (number, thread) in threads.iter().enumerate() {
        let own = areas::stack_of(memory, thread.control_block);
        let frames = StackFrames::of(thread, own.is_none(), layout);
        let stack = own.or(main_stack.map(|mapping| mapping.range.clone()));
        areas.add_thread(
            number,
            thread,
            stack.unwrap_or_default(),
            frames.live_from,
            layout,
        );
        finder.stacks.push(frames);
        finder.read_registers(number, thread);
        let resized = layout
            .resized
            .iter()
            .filter(|(block, _)| *block == thread.control_block);
        for (_, range) in resized {
            // A block that is growing is shorter than the range, and ends before the next.
            let parts = index.outside_blocks(range.clone()).into_iter();
            for part in parts.filter(|part| part.start == range.start) {
                finder.read(memory, part, Pages::Touched, Area::Stack(number), "");
            }
        }
    }
    for mapping in mappings {
        let Some(pages) = mapping.pages() else {
            continue;
        };
        for (range, &area) in areas.0.overlapping(&mapping.range) {
            let range = areas::overlap(range, &mapping.range);
            finder.read(memory, range, pages, area, &mapping.path);
        }
    }
    if layout.skips_inherited {
        let root = finder.roots.intern(finder.root_at(0, Area::Other, ""));
        let inherited = (0..)
            .zip(index.blocks())
            .filter(|(_, block)| block.origin.is_inherited());
        finder
            .edges
            .extend(inherited.map(|(number, _)| (root, number)));
    }
    finder.finish(graph)
}

impl RootFinder<'_> {
    fn read_registers(&mut self, number: usize, thread: &ScannedThread) {
        let frames = &self.stacks[number];
        // A stack that the program made with `malloc` is reached through the control block.
        let mut words = vec![thread.control_block];
        if !frames.has_returned {
            words.extend(&thread.registers);
        }
        if self.layout.may_be_in_allocator && !thread.is_asleep {
            words.extend(thread.registers.iter().map(|it| it.wrapping_add(2 * WORD)));
        }
        let mut found = Vec::new();
        self.index.find_pointers(0, &words, &mut found);
        let root = self.roots.intern(frames.root_at(0));
        self.edges
            .extend(found.iter().map(|pointer| (root, pointer.target)));
    }

    /// Adds the pointers in `range`, which is all of one `area` and in a mapping of `path`.
    fn read(
        &mut self,
        memory: &dyn Memory,
        range: Range<u64>,
        pages: Pages,
        area: Area,
        path: &str,
    ) {
        let mut found = Vec::new();
        // The pointers in any other area all have one root.
        let has_parts = matches!(area, Area::Image(_) | Area::Stack(_));
        let mut latest = None;
        for part in self.parts_to_read(range, area) {
            memory.visit(part, pages, |address, words| {
                self.index.find_pointers(address, words, &mut found);
                for pointer in &found {
                    if self.is_allocators_record(pointer) {
                        continue;
                    }
                    let root = latest.filter(|_| !has_parts).unwrap_or_else(|| {
                        let root = self.root_at(pointer.address, area, path);
                        self.roots.intern(root)
                    });
                    latest = Some(root);
                    if self.edges.last() != Some(&(root, pointer.target)) {
                        self.edges.push((root, pointer.target));
                    }
                }
            });
        }
    }

    /// A large block has a mapping of its own, which is no root. But where a root is certain, what
    /// seems to be an inherited block was freed before that memory got its present use.
    fn parts_to_read(&self, range: Range<u64>, area: Area) -> Vec<Range<u64>> {
        match area {
            Area::Other => self.index.outside_blocks(range),
            Area::Image(_)
            | Area::Mapping(_)
            | Area::Stack(_)
            | Area::ThreadLocals
            | Area::ControlBlock => vec![range],
        }
    }

    fn is_allocators_record(&self, pointer: &Pointer) -> bool {
        let block = &self.index.blocks()[pointer.target as usize];
        match self.layout.owners.get(&pointer.address) {
            // An arena points to the headers of chunks.
            Some(MemoryOwner::CLibrary) => pointer.may_be_link,
            Some(MemoryOwner::AllocatorLibrary) => {
                !block.origin.is_inherited() && !(self.layout.is_allocators_site)(block.origin.site)
            }
            Some(MemoryOwner::Recorder | MemoryOwner::Allocator | MemoryOwner::Program) | None => {
                false
            }
        }
    }

    fn root_at(&self, address: u64, area: Area, path: &str) -> Root {
        let (rank, holder) = match area {
            Area::Stack(thread) => return self.stacks[thread].root_at(address),
            Area::Image(image) => {
                let image = &self.images[image];
                let holder = match image.variable(address) {
                    // A stream's buffer has text, and whatever was in that memory before.
                    Some((name, _)) if name.starts_with("_IO_") => {
                        let holder = Holder::Variable(name.to_owned());
                        return Root {
                            rank: rank::UNKNOWN,
                            holder,
                        };
                    }
                    Some((name, _)) => Holder::Variable(name.to_owned()),
                    None => Holder::Globals(base_name(&image.path).to_owned()),
                };
                (rank::LASTING, holder)
            }
            Area::Mapping(stack) => (rank::LASTING, Holder::Mapping(HolderStack::Recorded(stack))),
            Area::ThreadLocals => (rank::LASTING, Holder::ThreadLocals),
            Area::ControlBlock => (rank::UNKNOWN, Holder::ThreadLocals),
            Area::Other => {
                let name = base_name(path).trim_matches(['[', ']']);
                (rank::UNKNOWN, Holder::OtherMemory(name.to_owned()))
            }
        };
        Root { rank, holder }
    }

    fn finish(mut self, graph: &mut GraphBuilder) -> Vec<Root> {
        let mut by_rank: Vec<_> = (0..self.roots.len()).collect();
        by_rank.sort_by_key(|&number| self.roots[number].rank);
        let first = self.index.blocks().len() as u32;
        let mut nodes = vec![0; by_rank.len()];
        (first..)
            .zip(&by_rank)
            .for_each(|(node, &number)| nodes[number] = node);
        self.edges
            .sort_unstable_by_key(|&(root, block)| (nodes[root as usize], block));
        for (root, block) in self.edges {
            graph.add_edge(nodes[root as usize], block);
        }
        let top = first + by_rank.len() as u32;
        (first..top).for_each(|node| graph.add_edge(top, node));
        graph.add_node(top);
        by_rank
            .into_iter()
            .map(|number| self.roots[number].clone())
            .collect()
    }
}
