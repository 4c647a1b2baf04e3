//! What the file of an executable or a library says about hooking it.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, elf};

use super::allocators::{self, FoundAllocators};
use super::detour::Detour;
use super::refusal::Refusal;
use super::symbols::{DefinedSymbol, DefinedSymbols};
use super::unwind_index::UnwindIndex;
use crate::diagnostics::HeapObstacle;
use crate::model::{AllocatorModel, base_name};
use crate::record::heap::executable::{self, ExecutableInfo};
use crate::record::heap::protocol::SANITIZERS;
use crate::record::heap::protocol::functions::Signature;
use crate::record::heap::protocol::state::PROCESS_FUNCTIONS;
use crate::record::observer::path_of;
use crate::record::snapshot::MemoryOwner;
use crate::symbols::SymbolOptions;
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::locate::binary::Binary;
use crate::symbols::locate::search::DebugFile;

pub const PAGE: u64 = 4096;

/// What a scan must know to be the C library's, in a static program: its main arena, the code that
/// starts and ends threads, and the code that maps their stacks.
const C_LIBRARY_PARTS: [&str; 15] = [
    "main_arena",
    "__libc_start_main",
    "__libc_start_call_main",
    "libc_start_main_stage2",
    "exit",
    "__run_exit_handlers",
    "start_thread",
    "clone",
    "__clone",
    "__clone3",
    "pthread_create",
    "__pthread_create",
    "allocate_stack",
    "sysmalloc",
    "alloc_new_heap",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CLibrary {
    Glibc,
    Musl,
}

/// One function to patch. Addresses are those at link time, here and in [`ObjectPlan`].
pub struct PatchSite {
    pub name: String,
    pub detour: Detour,
    pub role: SiteRole,
}

pub enum SiteRole {
    /// See `AllocatorFunction`.
    Allocator {
        signature: Signature,
        called: Option<u64>,
        usable_size: Option<u64>,
    },
    /// One of [`PROCESS_FUNCTIONS`], by its index.
    Process(usize),
}

/// One loaded segment.
pub struct Segment {
    pub addresses: Range<u64>,
    /// Its place in the file.
    pub offsets: Range<u64>,
    pub flags: elf::ProgramFlags,
}

#[derive(Default)]
pub struct ObjectPlan {
    pub segments: Vec<Segment>,
    pub unwind_index: UnwindIndex,
    pub thread_local_bytes: u64,
    pub sites: Vec<PatchSite>,
    /// What to call the allocator that it defines.
    pub allocator_name: Option<String>,
    pub model: Option<AllocatorModel>,
    pub c_library: Option<CLibrary>,
    pub owners: Vec<(Range<u64>, MemoryOwner)>,
    /// glibc's `_dl_find_object`, if it exports that.
    pub find_object: Option<u64>,
    /// Why an allocator that it has linked in will be missed.
    pub missed: Option<Refusal>,
}

impl Segment {
    pub fn all(file: &ElfFile64<'_>) -> Vec<Self> {
        let endian = file.endian();
        let headers = file.elf_program_headers().iter();
        let loaded = headers.filter(|header| header.p_type(endian) == elf::PT_LOAD);
        let span = |start: u64, bytes| start..start.saturating_add(bytes);
        loaded
            .map(|header| Self {
                addresses: span(header.p_vaddr(endian), header.p_memsz(endian)),
                offsets: span(header.p_offset(endian), header.p_filesz(endian)),
                flags: header.p_flags(endian),
            })
            .collect()
    }

    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::PF_X)
    }
}

impl ObjectPlan {
    /// Reads the binary that a process knows as `path`. One that is not for x86-64 has no plan.
    pub fn of(file: &File, path: &str, is_executable: bool) -> Result<Option<Self>, Refusal> {
        let info = is_executable.then(|| ExecutableInfo::inspect(file));
        if let Some(obstacle) = info.and_then(|info| info.obstacle_to_injection()) {
            return Err(Refusal::Program(obstacle));
        }
        let Ok(mut opened) = ObjectFile::open(&path_of(file), None) else {
            return Ok(None);
        };
        opened.original_path = Path::new(path).to_owned();
        let binary = Binary::from(opened);
        let Ok(elf) = ElfFile64::<Endianness>::parse(&*binary.file.bytes) else {
            return Ok(None);
        };
        let headers = elf.elf_program_headers().iter();
        let thread_locals = headers.filter(|header| header.p_type(elf.endian()) == elf::PT_TLS);
        let mut plan = Self {
            segments: Segment::all(&elf),
            unwind_index: UnwindIndex::of(&elf),
            thread_local_bytes: thread_locals
                .map(|header| header.p_memsz(elf.endian()) + header.p_align(elf.endian()))
                .sum(),
            ..Self::default()
        };
        let is_of_interest = match info {
            Some(info) => info.is_static || info.own_allocator.is_some(),
            None => ["malloc", "_dl_find_object"]
                .iter()
                .any(|name| executable::exports(&elf, name)),
        };
        let is_stripped = elf.symbols().next().is_none();
        let hidden = (is_executable && is_stripped)
            .then(|| hidden_allocator(&elf))
            .flatten();
        if !is_of_interest && hidden.is_none() {
            return Ok(Some(plan));
        }
        let debug_file = match (is_executable && is_stripped)
            .then(|| binary.debug_file(&SymbolOptions::default()))
        {
            Some(Some(DebugFile::Dwarf(_, bytes))) => ElfFile64::parse(&**bytes).ok(),
            _ => None,
        };
        let debug_file = debug_file.filter(|file| file.symbols().next().is_some());
        let files = Vec::from_iter([Some(&elf), debug_file.as_ref()].into_iter().flatten());
        let symbols = DefinedSymbols::of(&files);
        let lacks_symbols = is_stripped && debug_file.is_none();
        let is_static = info.is_some_and(|info| info.is_static);
        if is_static && lacks_symbols {
            return Err(Refusal::Stripped(hidden.unwrap_or("C library")));
        }
        let has_other_operators =
            plan.add_symbols(&symbols, &binary.file.bytes, base_name(path), is_executable)?;
        // Without symbols, there is no telling whose the operators are.
        let is_incomplete = lacks_symbols && (plan.model.is_none() || has_other_operators);
        plan.missed = hidden.filter(|_| is_incomplete).map(Refusal::Stripped);
        if plan.c_library == Some(CLibrary::Musl) {
            let functions = symbols.iter().filter(|symbol| symbol.is_function);
            plan.unwind_index = UnwindIndex::completed(&elf, functions.map(|one| one.address));
        }
        Ok(Some(plan))
    }

    /// The pages that the object occupies.
    pub fn image(&self) -> Range<u64> {
        let start = self.segments.first().map_or(0, |one| one.addresses.start);
        let end = self.segments.last().map_or(0, |one| one.addresses.end);
        start - start % PAGE..end.next_multiple_of(PAGE)
    }

    /// Where its zeroed variables start.
    pub fn statics(&self) -> u64 {
        let last = self.segments.last();
        last.map_or(0, |one| {
            one.addresses.start + (one.offsets.end - one.offsets.start)
        })
    }

    /// The ends of the pages of code that no segment uses.
    pub fn unused_code(&self) -> impl Iterator<Item = Range<u64>> {
        let code = self.segments.iter().filter(|segment| segment.is_code());
        let ends = code.map(|one| one.addresses.end..one.addresses.end.next_multiple_of(PAGE));
        ends.filter(|end| {
            !self
                .segments
                .iter()
                .any(|one| end.contains(&one.addresses.start))
        })
    }

    /// Adds all that depends on symbols. Returns whether an `operator new` is left unhooked.
    fn add_symbols(
        &mut self,
        symbols: &DefinedSymbols<'_>,
        bytes: &[u8],
        name: &str,
        is_executable: bool,
    ) -> Result<bool, Refusal> {
        if SANITIZERS.iter().any(|name| symbols.has(name)) {
            return Err(Refusal::Program(HeapObstacle::Sanitizer));
        }
        let has_any = |names: &[&str]| names.iter().any(|name| symbols.has(name));
        self.c_library = match () {
            _ if has_any(&["gnu_get_libc_version", "__libc_setup_tls"]) => Some(CLibrary::Glibc),
            _ if has_any(&["_dl_debug_addr", "__init_libc"]) => Some(CLibrary::Musl),
            _ => None,
        };
        let find_object = symbols
            .function("_dl_find_object")
            .filter(|_| !is_executable);
        self.find_object = find_object.map(|symbol| symbol.address);
        // Before 2.32, glibc's loader exported a `malloc` that it used only to start the program.
        if !is_executable && symbols.has("_rtld_global") {
            return Ok(false);
        }
        // The bytes from a function to the next one, in the file.
        let room_of = |symbol: &DefinedSymbol<'_>| {
            let room = self.segments.iter().find_map(|segment| {
                let offset = symbol.address.checked_sub(segment.addresses.start)?;
                let Range { start, end } = segment.offsets;
                bytes
                    .get(start.checked_add(offset)? as usize..end as usize)
                    .filter(|_| segment.is_code())
            });
            let room = room.unwrap_or_default();
            let next = symbols.next_after(symbol.address).unwrap_or(u64::MAX);
            &room[..room
                .len()
                .min((next - symbol.address).max(symbol.size) as usize)]
        };
        let code_of = |symbol: &DefinedSymbol<'_>| {
            let room = room_of(symbol);
            &room[..room.len().min(symbol.size as usize)]
        };
        let found = allocators::find(symbols, &code_of, !is_executable);
        // tcmalloc's debugging build ends a program that frees what `new` gave it.
        let checks_operators = symbols
            .iter()
            .any(|one| one.name.starts_with("_ZN11MallocBlock"));
        if checks_operators || found.has_other_operators && !is_executable {
            return Err(Refusal::UnknownOperators(name.to_owned()));
        }
        let allocating = found.functions.iter().map(|function| {
            let role = SiteRole::Allocator {
                signature: function.signature,
                called: function.called,
                usable_size: function.usable_size,
            };
            (function.symbol, role)
        });
        let others = PROCESS_FUNCTIONS
            .iter()
            .enumerate()
            .filter_map(|(index, name)| {
                let symbol = symbols
                    .function(name)
                    .filter(|_| self.c_library.is_some())?;
                Some((symbol, SiteRole::Process(index)))
            });
        let mut sites = Vec::new();
        for (symbol, role) in allocating.chain(others) {
            let name = symbol.name.to_owned();
            match Detour::plan(room_of(&symbol), symbol.address, symbol.size as usize) {
                Ok(detour) => sites.push(PatchSite { name, detour, role }),
                // musl's does nothing, and so needs no hook.
                Err(_) if name == "dlclose" => {}
                Err(cause) => return Err(Refusal::Function { name, cause }),
            }
        }
        self.sites = sites;
        self.add_owners(&found, symbols, name, is_executable);
        Ok(found.has_other_operators)
    }

    fn add_owners(
        &mut self,
        found: &FoundAllocators<'_>,
        symbols: &DefinedSymbols<'_>,
        name: &str,
        is_executable: bool,
    ) {
        self.model = found.model;
        let c_library = self.c_library.map(|one| format!("{one:?}").to_lowercase());
        let other = || {
            found
                .has_malloc
                .then(|| c_library.unwrap_or(name.to_owned()))
        };
        self.allocator_name = found.model.map(AllocatorModel::name).or_else(other);
        let (of_allocator, of_c_library) = match is_executable {
            true => {
                let parts = C_LIBRARY_PARTS.iter().filter_map(|name| symbols.get(name));
                (
                    found.internals.clone(),
                    parts.map(|one| one.range()).collect(),
                )
            }
            false => (vec![self.image()], vec![self.image()]),
        };
        let owned = |ranges: Vec<_>, owner| ranges.into_iter().map(move |range| (range, owner));
        if self.model.is_some() {
            self.owners
                .extend(owned(of_allocator, MemoryOwner::AllocatorLibrary));
        }
        if self.c_library.is_some() {
            self.owners
                .extend(owned(of_c_library, MemoryOwner::CLibrary));
        }
        self.owners.retain(|(range, _)| !range.is_empty());
    }
}

/// The allocator whose messages are among the constants of an executable. Each has many with one
/// prefix, where a program that only speaks of it has few.
fn hidden_allocator(file: &ElfFile64<'_>) -> Option<&'static str> {
    const MIN_MESSAGES: usize = 3;
    let constants = file.section_by_name(".rodata")?.data().ok()?;
    let count = |text: &str| {
        memchr::memmem::find_iter(constants, text)
            .take(MIN_MESSAGES)
            .count()
    };
    let has = |text: &str| count(text) > 0;
    // The others are told by the names of their options, which end as C strings do.
    if count("<jemalloc>: ") == MIN_MESSAGES {
        Some("jemalloc")
    } else if count("\0TCMALLOC_") == MIN_MESSAGES {
        Some("tcmalloc")
    } else {
        let option = |name| has(&format!("\0{name}\0"));
        (option("reserve_huge_os_pages") && option("show_errors")).then_some("mimalloc")
    }
}
