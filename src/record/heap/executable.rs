//! Inspects an executable's file to tell whether its heap can be recorded.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, FileKind, Object, ObjectSymbol};

use super::protocol::SANITIZERS;
use crate::diagnostics::{Error, GO_ALLOCATOR, HeapObstacle, Result};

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
    /// An allocator's entry point that the executable defines itself, and that we cannot hook.
    pub own_allocator: Option<&'static str>,
    /// Whether it is ld.so. That preloads the library for the program that it is given, or only
    /// lists libraries, as it does for `ldd`.
    pub is_loader: bool,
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
        let is_loader = loader.is_none() && defines(&elf, b"_r_debug");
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
        }
    }
}

fn defines(elf: &ElfFile64<'_>, name: &[u8]) -> bool {
    elf.dynamic_symbols()
        .any(|symbol| !symbol.is_undefined() && symbol.name_bytes() == Ok(name))
}

/// Whether a library exports a `malloc`.
pub fn is_allocator(library: &File) -> bool {
    map(library)
        .is_some_and(|bytes| ElfFile64::parse(&*bytes).is_ok_and(|elf| defines(&elf, b"malloc")))
}

fn map(file: &File) -> Option<memmap2::Mmap> {
    // SAFETY: the bytes are only parsed. The recorder reads zeros where a mapped file has shrunk.
    unsafe { memmap2::Mmap::map(file) }.ok()
}

/// Refuses a command whose heap cannot be recorded, before it starts.
pub fn check_command(path: &Path) -> Result<()> {
    match File::open(path)
        .ok()
        .and_then(|file| ExecutableInfo::inspect(&file).obstacle)
    {
        Some(obstacle @ HeapObstacle::Go) => Err(Error::input(format!(
            "--heap cannot record {}: {obstacle}",
            path.display()
        ))),
        Some(obstacle) => Err(Error::input(format!(
            "--heap cannot record {}: {obstacle}; `trace record -e touched` shows the code \
             that first writes to each page, which need not be the code that allocated it",
            path.display()
        ))),
        None => Ok(()),
    }
}
