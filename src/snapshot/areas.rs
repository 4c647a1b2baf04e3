//! Decides what each part of a process's memory is to the scan.
//!
//! All memory is a root unless it is known not to be. A root too many can only hide a leak, while
//! one too few would invent one. These are known not to be: the allocator's memory, the recorder's,
//! and the dead parts of stacks.

use std::ops::Range;

use rangemap::RangeMap;

use super::blocks::BlockIndex;
use super::glibc::ArenaHeap;
use super::memory::{Memory, PAGE, Pages, WORD};
use super::process::{ProcessMapping, ScannedThread, StoppedProcess};

/// No version of glibc's `struct pthread` is longer than this.
const CONTROL_BLOCK_BYTES: u64 = 0x900;

/// What some memory belongs to, as the preloaded library or a walk of the heap has found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryOwner {
    /// Our library or its ring.
    Recorder,
    /// An allocator mapped it, for blocks or for its own records.
    Allocator,
    /// The image of jemalloc, tcmalloc or mimalloc, whose variables have lists of free blocks.
    AllocatorLibrary,
    /// The image of glibc, whose variables include its main arena.
    CLibrary,
    /// The program got it from `brk` or `sbrk` itself, or mapped it before a fork.
    Program,
}

/// What the heap's log, or a walk of the heap, knows of a process's memory.
pub struct ProcessLayout<'a> {
    pub owners: &'a RangeMap<u64, MemoryOwner>,
    /// The program's own anonymous mappings, each with the number of the stack that made it.
    pub mappings: Vec<(Range<u64>, u32)>,
    /// How far below a thread's control block its thread-local variables begin, at most.
    pub thread_local_bytes: u64,
    /// Whether an allocator's library made the blocks of this site for itself.
    pub is_allocators_site: &'a dyn Fn(u32) -> bool,
    /// The contents of blocks that `realloc` is moving, each with its thread's control block.
    pub resized: Vec<(u64, Range<u64>)>,
    /// The allocator's own variables, which point to free chunks, where they are known exactly.
    pub allocators_variables: Vec<Range<u64>>,
    /// Whether a thread may be inside glibc's allocator, and so know a block only by its chunk.
    pub may_be_in_allocator: bool,
    /// Whether the pages that a fork shares with its parent are left unread.
    pub skips_inherited: bool,
}

/// A kind of memory that holds roots.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    /// The variables of the image with this index.
    Image(usize),
    /// The program's own mapping, from the stack with this number.
    Mapping(u32),
    /// The live stack of the thread with this index.
    Stack(usize),
    ThreadLocals,
    /// glibc's own record of a thread, which has the values of `pthread_setspecific`.
    ControlBlock,
    Other,
}

/// The memory that holds roots, by address.
#[derive(Default)]
pub struct Areas(pub RangeMap<u64, Area>);

impl Areas {
    /// Marks `range` as `area`, or with `None` as holding no roots. A later call overrides it.
    pub fn set(&mut self, range: Range<u64>, area: Option<Area>) {
        match area {
            _ if range.is_empty() => {}
            Some(area) => self.0.insert(range, area),
            None => self.0.remove(range),
        }
    }

    /// Sorts out all the memory but for the stacks and the thread-local storage of live threads.
    pub fn new(
        process: &StoppedProcess<'_>,
        layout: &ProcessLayout<'_>,
        index: &BlockIndex,
    ) -> Self {
        let StoppedProcess {
            memory,
            mappings,
            images,
            ..
        } = *process;
        let mut areas = Self::default();
        let anonymous = || {
            mappings
                .iter()
                .filter(|one| one.pages().is_some() && !one.path.starts_with('/'))
        };
        for mapping in mappings.iter().filter(|mapping| mapping.path != "[heap]") {
            areas.set(mapping.range.clone(), mapping.pages().map(|_| Area::Other));
        }
        let starts = anonymous().flat_map(|mapping| ArenaHeap::starts_in(&mapping.range));
        for heap in starts.filter_map(|start| ArenaHeap::at(memory, start)) {
            areas.set(heap.range, None);
        }
        let owned_by = |owner| layout.owners.iter().filter(move |(_, one)| **one == owner);
        for (range, _) in owned_by(MemoryOwner::Allocator) {
            areas.set(range.clone(), None);
        }
        for (range, _) in owned_by(MemoryOwner::Program) {
            areas.set(range.clone(), Some(Area::Other));
        }
        for (range, stack) in &layout.mappings {
            areas.set(range.clone(), Some(Area::Mapping(*stack)));
        }
        // Without address randomisation, an executable's variables share a mapping with the heap.
        for (number, image) in images.iter().enumerate() {
            areas.set(image.range.clone(), Some(Area::Image(number)));
        }
        for (range, _) in owned_by(MemoryOwner::Recorder) {
            areas.set(range.clone(), None);
        }
        for range in &layout.allocators_variables {
            areas.set(range.clone(), None);
        }
        for mapping in anonymous().filter(|mapping| mapping.path != "[stack]") {
            for block in areas.control_blocks(memory, &mapping.range, index) {
                areas.remove_stack_if_ended(memory, block, layout);
            }
        }
        areas
    }

    /// The addresses in `range` that may be those of threads' control blocks, each of which starts
    /// with its own address.
    fn control_blocks(
        &self,
        memory: &dyn Memory,
        range: &Range<u64>,
        index: &BlockIndex,
    ) -> Vec<u64> {
        let mut found = Vec::new();
        let unknown = self
            .0
            .overlapping(range)
            .filter(|(_, area)| **area == Area::Other);
        for part in unknown.flat_map(|(part, _)| index.outside_blocks(overlap(part, range))) {
            memory.visit(part, Pages::Written, |address, words| {
                let is_own = |&(at, &word): &(u64, &u64)| {
                    word == address + at * WORD && word.is_multiple_of(64)
                };
                found.extend((0..).zip(words).filter(is_own).map(|(_, &word)| word));
            });
        }
        found
    }

    /// glibc keeps the stack of a thread that has ended, for the next. Until the thread is joined,
    /// its result and its thread-local storage are live. After that, all is dead but for the
    /// pointer to its table of thread-local storage, which glibc will free.
    fn remove_stack_if_ended(
        &mut self,
        memory: &dyn Memory,
        block: u64,
        layout: &ProcessLayout<'_>,
    ) {
        const ID_OFFSET: usize = 0x2d0;
        let is_glibcs = |stack: &Range<u64>| {
            let mut areas = self.0.overlapping(stack);
            stack.start.is_multiple_of(PAGE) && areas.all(|(_, area)| *area == Area::Other)
        };
        let Some((stack, words)) = stack_of(memory, block)
            .filter(is_glibcs)
            .zip(memory.words::<0x100>(block))
        else {
            return;
        };
        // The kernel clears the id as the thread ends, and `pthread_join` makes it negative.
        let id = words[ID_OFFSET / WORD as usize] as i32;
        // Two words always have the block's address. A third says that the thread joins itself.
        let is_detached = words.iter().filter(|&&word| word == block).count() > 2;
        if id > 0 {
            return;
        }
        self.set(stack, None);
        match id == 0 && !is_detached {
            true => self.add_thread_locals(block, layout),
            false => self.set(block + WORD..block + 2 * WORD, Some(Area::ControlBlock)),
        }
    }

    /// Marks the stack and the thread-local storage of the thread with this `number`. Its stack is
    /// dead below `live_from`, if that is in `stack` at all: a coroutine or a signal handler may
    /// run on other memory.
    pub fn add_thread(
        &mut self,
        number: usize,
        thread: &ScannedThread,
        stack: Range<u64>,
        live_from: u64,
        layout: &ProcessLayout<'_>,
    ) {
        self.set(stack.clone(), Some(Area::Stack(number)));
        if stack.contains(&live_from) {
            self.set(stack.start..live_from, None);
        }
        self.add_thread_locals(thread.control_block, layout);
    }

    fn add_thread_locals(&mut self, block: u64, layout: &ProcessLayout<'_>) {
        let variables = block.saturating_sub(layout.thread_local_bytes)..block;
        self.set(variables, Some(Area::ThreadLocals));
        let end = block.saturating_add(CONTROL_BLOCK_BYTES);
        self.set(block..end, Some(Area::ControlBlock));
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The stack that glibc has for the thread with this control block, which lies at the stack's end.
/// The main thread has none.
///
/// The block has the stack's address and size side by side, at an offset that differs between
/// versions. They are known by their values.
pub fn stack_of(memory: &dyn Memory, control_block: u64) -> Option<Range<u64>> {
    let words: [u64; 0x100] = memory.words(control_block)?;
    let stacks = words
        .windows(2)
        .filter_map(|pair| Some(pair[0]..pair[0].checked_add(pair[1])?));
    // The thread's own keys and its argument come earlier, and could hold anything.
    let mut stacks = stacks
        .rev()
        .filter(|_| words[0] == control_block && words[2] == control_block);
    stacks.find(|stack| {
        let is_at_end = stack
            .end
            .checked_sub(control_block)
            .is_some_and(|rest| (size_of_val(&words) as u64..2 * PAGE).contains(&rest));
        is_at_end && stack.start < control_block && stack.end - stack.start < stack.start
    })
}

/// The control blocks of the threads whose stacks lie at the end of `mapping`, each with its stack.
/// The last page of a stack has the control block, which starts with its own address. Only a page
/// that `is_candidate` is read.
pub fn stacks_ending(
    memory: &dyn Memory,
    mapping: &ProcessMapping,
    mut is_candidate: impl FnMut(u64) -> bool,
) -> Vec<(u64, Range<u64>)> {
    let (mut end, mut stacks) = (mapping.range.end, Vec::new());
    while end > mapping.range.start && is_candidate(end - PAGE) {
        let words = memory.words::<{ (PAGE / WORD) as usize }>(end - PAGE);
        let addresses = (end - PAGE..).step_by(WORD as usize);
        let mut own = addresses
            .zip(words.into_iter().flatten())
            .filter(|(address, word)| address == word);
        let Some((block, stack)) = own.find_map(|(at, _)| Some((at, stack_of(memory, at)?))) else {
            break;
        };
        end = stack.start - stack.start % PAGE;
        stacks.push((block, stack));
    }
    stacks
}

/// How far below its control block the thread-local variables of any of the threads begin.
///
/// The block's second word leads to the thread's table of them, which has its length before it and
/// two words for each module. The second of those is a pointer if the storage is on the heap.
pub fn thread_local_bytes(process: &StoppedProcess<'_>) -> u64 {
    const MAX_MODULES: u64 = 4096;
    let of_thread = |thread: &ScannedThread| {
        let block = thread.control_block;
        let mapping = ProcessMapping::find(process.mappings, block)?;
        let [_, table] = process.memory.words(block).filter(|it| it[0] == block)?;
        let [length] = process.memory.words(table.checked_sub(2 * WORD)?)?;
        let entries = (1..=length.min(MAX_MODULES))
            .map_while(|module| process.memory.words(table + 2 * WORD * module));
        let is_static = |&[start, to_free]: &[u64; 2]| {
            to_free < PAGE && (mapping.range.start..block).contains(&start)
        };
        entries.filter(is_static).map(|[at, _]| block - at).max()
    };
    // The layout is the same in every thread, but one that is just starting has no table yet.
    let known = process.threads.iter().filter_map(of_thread);
    known.take(4).max().unwrap_or(0)
}
