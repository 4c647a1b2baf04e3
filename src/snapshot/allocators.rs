//! Finds out which allocators a process has: where glibc's arenas and code are, and whether there
//! is another that cannot be walked. None of this needs the process to stand still.

use std::ops::Range;

use object::{Architecture, Object, ObjectSymbol, SymbolKind};

use super::glibc::MainArena;
use super::memory::Memory;
use super::process::{LoadedImage, ProcessMapping};
use crate::diagnostics::OtherAllocator;
use crate::model::base_name;

/// What gives an allocator away: the start of its library's name, and symbols that it defines.
const SIGNS: [(OtherAllocator, &str, &[&str]); 5] = [
    (
        OtherAllocator::Jemalloc,
        "libjemalloc",
        &[
            "mallocx",
            "je_mallocx",
            "_rjem_mallocx",
            "je_malloc",
            "_rjem_malloc",
        ],
    ),
    (
        OtherAllocator::Mimalloc,
        "libmimalloc",
        &["mi_malloc", "mi_malloc_aligned"],
    ),
    (
        OtherAllocator::Tcmalloc,
        "libtcmalloc",
        &["tc_malloc", "TCMallocInternalMalloc"],
    ),
    (
        OtherAllocator::Musl,
        "ld-musl",
        &["__malloc_context", "__dls3"],
    ),
    (OtherAllocator::Jvm, "libjvm", &[]),
];

/// The functions of glibc that change its heap, without any `__libc_` or `__` before their names.
const FUNCTIONS: [&str; 22] = [
    "malloc",
    "malloc2",
    "free",
    "cfree",
    "realloc",
    "calloc",
    "calloc2",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "valloc",
    "pvalloc",
    "malloc_trim",
    "malloc_consolidate",
    "mallopt",
    "sysmalloc",
    "systrim",
    "heap_trim",
    "new_heap",
    "unlink_chunk",
    "munmap_chunk",
    "mremap_chunk",
];
const FUNCTION_PREFIXES: [&str; 4] = ["_int_", "_mid_memalign", "tcache_", "sysmalloc_"];

/// The allocators of one process.
pub struct Allocators {
    pub main_arenas: Vec<MainArena>,
    pub other: Option<OtherAllocator>,
    /// The images of glibc, where that is a library.
    pub c_libraries: Vec<Range<u64>>,
    /// The code of glibc's allocator. It is empty if there are no symbols to find that by.
    code: Vec<Range<u64>>,
}

impl Allocators {
    pub fn find(memory: &dyn Memory, mappings: &[ProcessMapping], images: &[LoadedImage]) -> Self {
        let is_library = |image: &&LoadedImage| {
            let starts = ["libc.so.6", "libc-2.", "libc_malloc_debug"];
            starts
                .iter()
                .any(|it| base_name(&image.path).starts_with(it))
        };
        let libraries = images.iter().filter(is_library);
        let c_libraries = Vec::from_iter(libraries.map(|image| image.range.clone()));
        // A static program has glibc within it.
        let searched = images
            .iter()
            .filter(|it| c_libraries.is_empty() || is_library(it));
        let main_arenas = MainArena::find_all(memory, mappings, searched);
        let has_arena = |image: &&LoadedImage| {
            let mut arenas = main_arenas.iter();
            arenas.any(|arena| image.range.contains(&arena.address))
        };
        let others = images
            .iter()
            .filter(|image| !is_library(image) && !image.is_recorders(mappings));
        Self {
            other: others
                .filter_map(|it| other_allocator(it, has_arena(&it)))
                .min(),
            code: images
                .iter()
                .filter(has_arena)
                .flat_map(allocators_code)
                .collect(),
            c_libraries,
            main_arenas,
        }
    }

    /// Whether a thread that is not asleep may be in the middle of changing glibc's heap, given the
    /// addresses on its stack. Without symbols, only the arenas' locks can tell, and glibc takes
    /// none for a thread's cache or in a process with one thread.
    pub fn may_be_inside(
        &self,
        memory: &dyn Memory,
        mut frames: impl Iterator<Item = u64>,
    ) -> bool {
        match self.knows_code() {
            true => frames.any(|address| self.code.iter().any(|code| code.contains(&address))),
            false => self.main_arenas.iter().any(|arena| arena.is_locked(memory)),
        }
    }

    /// Whether a walk of glibc's heap finds every block that came from `malloc` or its like.
    pub fn can_walk_all(&self) -> bool {
        use OtherAllocator::{Go, Jvm};
        !self.main_arenas.is_empty() && matches!(self.other, None | Some(Go | Jvm))
    }

    pub fn knows_code(&self) -> bool {
        !self.code.is_empty()
    }
}

/// The allocator in `image`, other than glibc's.
fn other_allocator(image: &LoadedImage, has_arena: bool) -> Option<OtherAllocator> {
    let file_name = base_name(&image.path);
    if let Some((allocator, ..)) = SIGNS.iter().find(|sign| file_name.starts_with(sign.1)) {
        return Some(*allocator);
    }
    let object = image.binary.as_ref()?.file.object()?;
    if object.architecture() != Architecture::X86_64 {
        return Some(OtherAllocator::OtherProcessor);
    } else if object.section_by_name(".go.buildinfo").is_some() {
        return Some(OtherAllocator::Go);
    }
    // The loader of glibc before 2.32 has a `malloc` for its own start.
    let may_have_malloc = has_arena || file_name.starts_with("ld-");
    let symbols = object.dynamic_symbols().chain(object.symbols());
    let names = symbols.filter(|symbol| symbol.is_definition());
    let allocator_of = |name: &str| {
        let known = SIGNS.iter().find(|sign| sign.2.contains(&name));
        let is_own = name == "malloc" && !may_have_malloc;
        known
            .map(|sign| sign.0)
            .or(is_own.then_some(OtherAllocator::OwnMalloc))
    };
    names
        .filter_map(|symbol| allocator_of(symbol.name().ok()?))
        .min()
}

/// The addresses of the allocator's functions in the image of glibc. A stripped library names only
/// those that it exports. The others lie between them, so each range goes as far as the nearest
/// symbols that are not the allocator's.
fn allocators_code(image: &LoadedImage) -> Vec<Range<u64>> {
    let Some((file, object)) = image
        .binary
        .as_ref()
        .and_then(|it| Some((&it.file, it.file.object()?)))
    else {
        return Vec::new();
    };
    let is_allocators = |name: &str| {
        let name = name.split(['.', '@']).next().unwrap_or(name);
        let bare = name.strip_prefix("__libc_").or(name.strip_prefix("__"));
        FUNCTIONS.contains(&bare.unwrap_or(name))
            || FUNCTION_PREFIXES.iter().any(|it| name.starts_with(it))
    };
    let symbols = object.dynamic_symbols().chain(object.symbols());
    let mut functions: Vec<_> = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .map(|it| (it.address(), !it.name().is_ok_and(is_allocators), it.size()))
        .collect();
    functions.sort_unstable();
    functions.dedup_by_key(|(address, ..)| *address);
    let loaded = |linked: u64| {
        image
            .range
            .start
            .wrapping_add(linked.wrapping_sub(file.image.start))
    };
    let ours = functions
        .array_windows()
        .filter(|[_, (_, is_other, _), _]| !is_other);
    ours.map(|&[(before, _, size), _, (after, ..)]| {
        loaded(before.wrapping_add(size))..loaded(after)
    })
    .collect()
}
