//! Gets the library into a command, and finds out beforehand where that would be in vain.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ObjectSymbol, ReadCache};
use tempfile::TempDir;

use super::protocol::{Setup, VARIABLE};
use crate::capture::Tell;
use crate::capture::target::{Launch, Variable};
use crate::model::{CaptureNotice, Error, Result};

/// Empty where build.rs could not make it.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

/// The library as a file.
pub struct Library {
    path: PathBuf,
    _folder: Option<TempDir>,
}

impl Library {
    /// Puts it in the user's cache folder, where a process that outlives the recording still finds it, or else in a
    /// temporary one.
    pub fn install() -> Result<Self> {
        if LIBRARY.is_empty() {
            return Err(Error::usage(
                "--heap works on x86-64 with glibc only; here, record with heaptrack and read its file",
            ));
        }
        let home = std::env::home_dir().map(|home| home.join(".cache"));
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(home).filter(|cache| cache.is_absolute());
        if let Some(path) = cache.and_then(|cache| write_in(&cache.join("trace")).ok()) {
            return Ok(Self { path, _folder: None });
        }
        let in_temporary_folder = || {
            let folder = tempfile::tempdir()?;
            Ok(Self { path: write_in(folder.path())?, _folder: Some(folder) })
        };
        in_temporary_folder().map_err(|error: io::Error| {
            Error::input(format!(
                "cannot write the library that --heap preloads ({error}); set XDG_CACHE_HOME or TMPDIR to a folder where \
                 you can write and run files"
            ))
        })
    }

    pub fn preload(&self, launch: &mut Launch, setup: Setup) {
        // It must come before any allocator that the user preloads.
        let mut libraries = OsString::from(&self.path);
        if let Some(others) = std::env::var_os("LD_PRELOAD") {
            libraries.extend([":".into(), others]);
        }
        let Setup { socket, secret, interval, waits_for_libraries } = setup;
        let fields = format!("{socket:x}:{secret:x}:{interval:x}:{}", u8::from(waits_for_libraries));
        launch.environment.push(Variable { name: "LD_PRELOAD", value: libraries });
        launch.environment.push(Variable { name: VARIABLE.to_str().unwrap_or_default(), value: fields.into() });
    }
}

fn write_in(folder: &Path) -> io::Result<PathBuf> {
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a path with a space or a colon"));
    }
    std::fs::create_dir_all(folder)?;
    if nix::sys::statvfs::statvfs(folder)?.flags().contains(nix::sys::statvfs::FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    let path = folder.join(format!("libtrace-heap-{:016x}.so", twox_hash::XxHash3_128::oneshot(LIBRARY) as u64));
    if !std::fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(LIBRARY)?;
        draft.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
        draft.persist(&path)?;
    }
    Ok(path)
}

/// Refuses a program that the library cannot get into, and warns of one that may not call it. A script passes.
pub fn check_program(path: &Path, tell: Tell<'_>) -> Result<()> {
    let refuse = |why: &str| {
        Err(Error::input(format!(
            "--heap cannot record {}: {why}; `trace record -e touched` shows where any program first touches memory",
            path.display()
        )))
    };
    let Ok(file) = File::open(path) else { return Ok(()) };
    let changes_identity = file.metadata().is_ok_and(|about| {
        (about.mode() & libc::S_ISUID != 0 && about.uid() != nix::unistd::getuid().as_raw())
            || (about.mode() & libc::S_ISGID != 0 && about.gid() != nix::unistd::getgid().as_raw())
    });
    let data = ReadCache::new(file);
    match object::FileKind::parse(&data) {
        Ok(object::FileKind::Elf64) if changes_identity => {
            return refuse("it is setuid or setgid, so the loader preloads nothing into it");
        }
        Ok(object::FileKind::Elf32) => return refuse("it is a 32-bit program"),
        _ => {}
    }
    let Ok(elf) = ElfFile64::<Endianness, _>::parse(&data) else { return Ok(()) };
    let loader = elf.elf_program_headers().iter().find_map(|segment| segment.interpreter(elf.endian(), &data).ok()?);
    match loader {
        _ if elf.architecture() != Architecture::X86_64 => return refuse("it is for another processor"),
        None => return refuse("it is linked statically, so nothing can be preloaded into it"),
        Some(loader) if memchr::memmem::find(loader, b"musl").is_some() => return refuse("it uses musl, not glibc"),
        Some(_) => {}
    }
    const OWN_ALLOCATORS: [&str; 6] =
        ["malloc", "je_malloc", "_rjem_malloc", "mi_malloc", "tc_malloc", "runtime.mallocgc"];
    let defined = elf.dynamic_symbols().chain(elf.symbols()).filter(|symbol| symbol.is_definition());
    if let Some(name) = defined.filter_map(|symbol| symbol.name().ok()).find(|name| OWN_ALLOCATORS.contains(name)) {
        tell(CaptureNotice::OwnAllocator { program: path.to_owned(), function: name.to_owned() });
    }
    Ok(())
}
