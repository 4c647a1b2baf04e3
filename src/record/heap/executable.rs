//! Inspects an executable's file to tell whether its heap can be recorded.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, FileKind, Object, ObjectSymbol};

use super::protocol::SANITIZERS;
use crate::diagnostics::{GO_ALLOCATOR, HeapObstacle};

/// The entry points of well-known allocators. Others are found by the memory that they hold: see
/// `unexplained`.
const ALLOCATORS: [&str; 8] = [
    "malloc",
    "je_malloc",
    "_rjem_malloc",
    "_rjem_mallocx",
    "mi_malloc",
    "mi_malloc_aligned",
    "tc_malloc",
    "rpmalloc",
];

/// What an executable's headers and symbols say about recording its heap.
#[derive(Debug, Clone, Copy, Default)]
pub struct ExecutableInfo {
    /// Why the library cannot be preloaded into it, if it cannot.
    pub obstacle: Option<HeapObstacle>,
    /// An allocator's entry point that the executable defines itself, where no preloaded library
    /// sees the calls.
    pub own_allocator: Option<&'static str>,
    /// Whether it is ld.so. That preloads the library for the program that it is given, or only
    /// lists libraries, as it does for `ldd`.
    pub is_loader: bool,
    pub is_static: bool,
}

impl ExecutableInfo {
    /// Inspects `file`. A script or an unreadable file gives the default, which has no obstacle.
    pub fn inspect(file: &File) -> Self {
        let Some(bytes) = map(file) else {
            return Self::default();
        };
        let Ok(elf) = ElfFile64::<Endianness>::parse(&*bytes) else {
            let obstacle = (FileKind::parse(&*bytes) == Ok(FileKind::Elf32))
                .then_some(HeapObstacle::OtherProcessor);
            return Self {
                obstacle,
                ..Self::default()
            };
        };
        // Stripping leaves this section.
        let is_go = elf.section_by_name(".go.buildinfo").is_some();
        let mut own_allocator = is_go.then_some(GO_ALLOCATOR);
        let mut is_sanitized = false;
        for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
            let name = symbol.name_bytes().unwrap_or_default();
            is_sanitized |= SANITIZERS.iter().any(|known| known.as_bytes() == name);
            let is_defined = |known: &&str| known.as_bytes() == name && symbol.is_definition();
            own_allocator = own_allocator.or_else(|| ALLOCATORS.into_iter().find(is_defined));
            // jemalloc may have been built with any prefix.
            let is_jemallocs = name.ends_with(b"sdallocx") && symbol.is_definition();
            own_allocator = own_allocator.or(is_jemallocs.then_some("sdallocx"));
        }
        let changes_identity = file.metadata().is_ok_and(|metadata| {
            (metadata.mode() & libc::S_ISUID != 0
                && metadata.uid() != nix::unistd::getuid().as_raw())
                || (metadata.mode() & libc::S_ISGID != 0
                    && metadata.gid() != nix::unistd::getgid().as_raw())
        });
        let loader = elf
            .elf_program_headers()
            .iter()
            .find_map(|one| one.interpreter(elf.endian(), &*bytes).ok()?);
        let is_loader = loader.is_none() && exports(&elf, "_r_debug");
        let obstacle = match loader {
            _ if changes_identity => Some(HeapObstacle::Setuid),
            _ if elf.architecture() != Architecture::X86_64 => Some(HeapObstacle::OtherProcessor),
            None if is_loader => None,
            None if is_go => Some(HeapObstacle::Go),
            None => Some(HeapObstacle::Static),
            Some(loader) if memchr::memmem::find(loader, b"musl").is_some() => {
                Some(HeapObstacle::Musl)
            }
            Some(_) => is_sanitized.then_some(HeapObstacle::Sanitizer),
        };
        Self {
            obstacle,
            own_allocator,
            is_loader,
            is_static: loader.is_none() && !is_loader,
        }
    }

    /// Why the library cannot be injected into it either, if it cannot.
    pub fn obstacle_to_injection(self) -> Option<HeapObstacle> {
        use HeapObstacle::{Go, OtherProcessor, Sanitizer};
        // A goroutine's stack has no room for a borrowed thread's frame.
        let go = (self.own_allocator == Some(GO_ALLOCATOR)).then_some(Go);
        go.or(self
            .obstacle
            .filter(|obstacle| [OtherProcessor, Sanitizer].contains(obstacle)))
    }
}

pub fn exports(elf: &ElfFile64<'_>, name: &str) -> bool {
    elf.dynamic_symbols()
        .any(|symbol| !symbol.is_undefined() && symbol.name_bytes() == Ok(name.as_bytes()))
}

/// Whether a library exports a `malloc`.
pub fn is_allocator(library: &File) -> bool {
    map(library)
        .is_some_and(|bytes| ElfFile64::parse(&*bytes).is_ok_and(|elf| exports(&elf, "malloc")))
}

fn map(file: &File) -> Option<memmap2::Mmap> {
    // SAFETY: the bytes are only parsed. The recorder reads zeros where a mapped file has shrunk.
    unsafe { memmap2::Mmap::map(file) }.ok()
}

/// Whether a file grants capabilities, which a program does not get while it is traced.
pub fn has_capabilities(file: &File) -> bool {
    let name = c"security.capability".as_ptr();
    // SAFETY: the name is a C string, and without a buffer the call only asks for a length.
    unsafe { libc::fgetxattr(file.as_raw_fd(), name, std::ptr::null_mut(), 0) > 0 }
}
