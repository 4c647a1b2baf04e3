//! The blocks that a walk of the heap finds. They have no allocation stacks, so each is named by
//! its C++ type if it starts with a pointer to a vtable, and otherwise by its size.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::Snapshot;
use super::allocators::Allocators;
use super::areas::{self, MemoryOwner, ProcessLayout};
use super::blocks::{Block, BlockOrigin};
use super::glibc::{self, LiveChunk, WalkedHeap};
use super::memory::WORD;
use super::process::{ProcessMapping, StoppedProcess};
use super::progress::ScanProgress;
use crate::diagnostics::ScanObstacle;
use crate::model::{Interner, Map};
use crate::symbols::demangle;

/// The most of a type's mangled name that is read.
const MAX_NAME_BYTES: usize = 2 << 10;

/// What some found blocks have in common.
pub struct FoundSite {
    /// An index into [`FoundSites::names`].
    pub name: u32,
    /// The usable size, since glibc does not keep the one that was asked for.
    pub size: u64,
    pub count: u64,
}

/// The found blocks, by name and size.
#[derive(Default)]
pub struct FoundSites {
    pub names: Interner<String>,
    pub sites: Vec<FoundSite>,
}

/// The live blocks of a process, and where its heap is.
pub struct FoundBlocks {
    /// In order of address.
    pub blocks: Vec<Block>,
    pub sites: FoundSites,
    pub heap: WalkedHeap,
    /// How far below a thread's control block its thread-local variables begin.
    pub thread_local_bytes: u64,
}

impl FoundBlocks {
    /// Walks the heap. The blocks that a log has, which are `logged` in order of address, are taken
    /// as they are. The sites of the others are numbered from `first_site`. Without that, they
    /// are a parent's, and are not counted.
    pub fn walk(
        process: &StoppedProcess<'_>,
        allocators: &Allocators,
        logged: &[Block],
        first_site: Option<u32>,
    ) -> Self {
        let thread_local_bytes = areas::thread_local_bytes(process);
        let mut namer = BlockNamer::new(process);
        let (mut blocks, mut logged) = (Vec::new(), logged.iter().peekable());
        let heap = glibc::walk(
            process,
            &allocators.main_arenas,
            thread_local_bytes,
            |chunk| {
                let mut is_logged = false;
                while let Some(block) = logged.next_if(|it| it.start < chunk.start + chunk.usable) {
                    is_logged |= block.start >= chunk.start;
                    blocks.push(*block);
                }
                if !is_logged {
                    let site = first_site
                        .map_or(BlockOrigin::INHERITED, |first| first + namer.count(chunk));
                    let origin = BlockOrigin { site, birth: 0 };
                    blocks.push(Block::new(chunk.start, chunk.usable, chunk.usable, origin));
                }
            },
        );
        blocks.extend(logged);
        Self {
            blocks,
            sites: namer.found,
            heap,
            thread_local_bytes,
        }
    }

    /// Reads the pointers between the blocks. `owners` and `mappings` are what a log knows of the
    /// process's memory, as in [`ProcessLayout`].
    pub fn capture(
        &mut self,
        process: &StoppedProcess<'_>,
        allocators: &Allocators,
        mut owners: RangeMap<u64, MemoryOwner>,
        mappings: Vec<(Range<u64>, u32)>,
        progress: &ScanProgress,
    ) -> Result<Snapshot, ScanObstacle> {
        self.mark_owners(process, allocators, &mut owners);
        let layout = ProcessLayout {
            owners: &owners,
            mappings,
            thread_local_bytes: self.thread_local_bytes,
            is_allocators_site: &|_| false,
            // The walk has found any block that `realloc` is replacing.
            resized: Vec::new(),
            allocators_variables: self.heap.variables.clone(),
            may_be_in_allocator: !allocators.knows_code(),
            skips_inherited: false,
        };
        let blocks = std::mem::take(&mut self.blocks);
        let (snapshot, blocks) = super::capture(process, &layout, blocks, progress)?;
        self.blocks = blocks;
        Ok(snapshot)
    }

    /// Adds to `owners` what the walk has shown. Whatever may hold blocks that were not found is
    /// the program's, and so counts as a root.
    fn mark_owners(
        &self,
        process: &StoppedProcess<'_>,
        allocators: &Allocators,
        owners: &mut RangeMap<u64, MemoryOwner>,
    ) {
        let from_brk = process.mappings.iter().filter(|one| one.path == "[heap]");
        let segments = self.heap.segments.iter().map(|segment| &segment.range);
        let ranges = (from_brk.map(|mapping| (&mapping.range, MemoryOwner::Program)))
            .chain(segments.map(|range| (range, MemoryOwner::Allocator)))
            .chain(
                self.heap
                    .skipped
                    .iter()
                    .map(|range| (range, MemoryOwner::Program)),
            )
            .chain(
                allocators
                    .c_libraries
                    .iter()
                    .map(|range| (range, MemoryOwner::CLibrary)),
            );
        let images = process
            .images
            .iter()
            .filter(|it| it.is_recorders(process.mappings));
        let rings = process
            .mappings
            .iter()
            .filter(|it| it.is_recorders && !it.is_anonymous());
        let recorders = images.map(|it| &it.range).chain(rings.map(|it| &it.range));
        let ranges = ranges.chain(recorders.map(|range| (range, MemoryOwner::Recorder)));
        let ranges = ranges.filter(|(range, _)| !range.is_empty());
        owners.extend(ranges.map(|(range, owner)| (range.clone(), owner)));
    }
}

/// Gives each block its site.
struct BlockNamer<'a> {
    process: &'a StoppedProcess<'a>,
    /// The addresses of all binaries, which is where vtables are.
    in_images: RangeSet<u64>,
    /// Whether an address may be in any of those, for a quick test. Many runs of 2 MiB share each
    /// entry.
    may_be_in_image: Vec<bool>,
    /// The name of the type whose vtable is at an address, if one is.
    types: Map<u64, Option<u32>>,
    /// The index of the site for each type and size.
    indices: Map<(Option<u32>, u64), u32>,
    found: FoundSites,
}

impl<'a> BlockNamer<'a> {
    const FILTER_SLOTS: u64 = 1 << 14;

    fn new(process: &'a StoppedProcess<'a>) -> Self {
        let images = process.images.iter().map(|image| image.range.clone());
        let in_images = RangeSet::from_iter(images.filter(|range| !range.is_empty()));
        let mut may_be_in_image = vec![false; Self::FILTER_SLOTS as usize];
        for range in in_images.iter() {
            for slot in (range.start >> 21..=range.end >> 21).take(may_be_in_image.len()) {
                may_be_in_image[(slot % Self::FILTER_SLOTS) as usize] = true;
            }
        }
        Self {
            process,
            in_images,
            may_be_in_image,
            types: Map::default(),
            indices: Map::default(),
            found: FoundSites::default(),
        }
    }

    /// Counts a block, and returns the index of its site.
    #[inline]
    fn count(&mut self, chunk: LiveChunk) -> u32 {
        let word = chunk.first_word;
        let may_be_vtable = self.may_be_in_image[((word >> 21) % Self::FILTER_SLOTS) as usize]
            && word != 0
            && word.is_multiple_of(WORD);
        let name = if may_be_vtable {
            self.type_at(word)
        } else {
            None
        };
        let FoundSites { names, sites } = &mut self.found;
        let size = chunk.usable;
        let index = *self.indices.entry((name, size)).or_insert_with(|| {
            let name = name.unwrap_or_else(|| names.intern(format!("{size}-byte block")));
            sites.push(FoundSite {
                name,
                size,
                count: 0,
            });
            sites.len() as u32 - 1
        });
        sites[index as usize].count += 1;
        index
    }

    fn type_at(&mut self, vtable: u64) -> Option<u32> {
        if let Some(&known) = self.types.get(&vtable) {
            return known;
        } else if !self.in_images.contains(&vtable) {
            return None;
        }
        let mangled = self
            .name_by_rtti(vtable)
            .or_else(|| self.name_by_symbol(vtable));
        let name = mangled.and_then(|mangled| {
            let symbol = format!("_ZTS{mangled}");
            let name = demangle(&symbol)
                .strip_prefix("typeinfo name for ")?
                .to_owned();
            Some(self.found.names.intern(name))
        });
        self.types.insert(vtable, name);
        name
    }

    /// In the Itanium ABI, two words precede the functions of a vtable: the offset to the start of
    /// the object, and the address of a `std::type_info`. That has a vtable too, and then a name.
    fn name_by_rtti(&self, vtable: u64) -> Option<String> {
        let StoppedProcess {
            memory, mappings, ..
        } = *self.process;
        let in_image = |address: u64| Some(address).filter(|it| self.in_images.contains(it));
        let [0, info] = memory.words(vtable.checked_sub(2 * WORD)?)? else {
            return None;
        };
        let [infos_vtable, name] = memory.words(in_image(info)?)?;
        in_image(infos_vtable)?;
        // What the program can write to is its data, of which nothing may be stored.
        ProcessMapping::find(mappings, in_image(name)?).filter(|it| !it.is_writable())?;
        let bytes = memory.bytes(name, MAX_NAME_BYTES);
        let name = std::ffi::CStr::from_bytes_until_nul(&bytes)
            .ok()?
            .to_str()
            .ok()?;
        // GCC puts a star before the name of a type that is local to its file.
        let name = name.strip_prefix('*').unwrap_or(name);
        let is_class = name.starts_with(|first| matches!(first, '1'..='9' | 'N' | 'S' | 'Z'));
        is_class.then(|| name.to_owned())
    }

    /// For code that was built with `-fno-rtti`.
    fn name_by_symbol(&self, vtable: u64) -> Option<String> {
        let mut images = self.process.images.iter();
        let (symbol, _) = images
            .find(|it| it.range.contains(&vtable))?
            .variable(vtable)?;
        let mangled = symbol.strip_prefix("_ZTV")?;
        mangled.split(['.', '@']).next().map(str::to_owned)
    }
}
