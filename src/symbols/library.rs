//! Finds the binary behind a module, makes sure that it is the one that ran, and opens it once.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::binary::Binary;
use super::search::hex;
use super::{NameOptions, Place, kernel};
use crate::model::{Addressing, Error, Host, Map, Module, Result, base_name};

/// Why a module has no names, and what to do about it.
#[derive(Debug, Clone)]
pub struct Unnamed {
    pub reason: String,
    /// A file was there, but is not the one that ran.
    pub is_mismatch: bool,
}

impl Unnamed {
    pub(super) fn missing(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_mismatch: false }
    }

    pub(super) fn mismatch(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_mismatch: true }
    }
}

/// Every binary opened so far, shared by all inputs and threads.
pub struct Library {
    pub options: NameOptions,
    /// Those that the user named, in order.
    pub(super) given: Vec<Arc<Binary>>,
    opened: Mutex<Map<PathBuf, Result<Arc<Binary>, String>>>,
}

impl Library {
    /// Fails if anything that the user named is missing.
    pub fn new(options: NameOptions) -> Result<Self> {
        for path in options.directories.iter().chain(&options.symfs).chain(&options.kallsyms) {
            path.metadata().map_err(|error| Error::unreadable(path, error))?;
        }
        let open = |path: &PathBuf| {
            Binary::open(path, options.arch.as_deref()).map_err(|error| Error::unreadable(path, error))
        };
        let given = options.executables.iter().map(|path| open(path).map(Arc::new)).collect::<Result<_>>()?;
        Ok(Self { options, given, opened: Mutex::default() })
    }

    /// The places at each of `addresses`, as linked, in the first of the user's binaries that knows them.
    pub fn lookup_given(&self, addresses: &[u64]) -> Vec<Vec<Place>> {
        let mut found = vec![Vec::new(); addresses.len()];
        for binary in self.given.iter().rev() {
            let places = binary.lookup(addresses, &self.options).into_iter().zip(&mut found);
            places.filter(|(places, _)| !places.is_empty()).for_each(|(places, slot)| *slot = places);
        }
        found
    }

    pub(super) fn open(&self, path: &Path) -> Result<Arc<Binary>, String> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.entry_ref(path).or_insert_with(|| Binary::open(path, self.options.arch.as_deref()).map(Arc::new)).clone()
    }

    /// The user's binary for `module`, by build id or else by name.
    pub(super) fn given_for(&self, module: &Module) -> Option<&Arc<Binary>> {
        let by_id = self.given.iter().find(|binary| same_build(&module.build_id, &binary.build_id));
        let name = base_name(module.file_path());
        let is_the_image = name.is_empty();
        by_id.or_else(|| {
            self.given.iter().find(|binary| is_the_image || binary.path.file_name().is_some_and(|own| own == name))
        })
    }

    /// The binaries that the user gave and that stand for none of `modules`.
    pub fn unused(&self, modules: &[Module]) -> Vec<&Path> {
        let real = modules.iter().filter(|module| module.addressing != Addressing::Opaque);
        let used: Vec<_> =
            real.filter(|_| !self.given.is_empty()).filter_map(|module| self.given_for(module)).collect();
        self.given
            .iter()
            .filter(|binary| !used.iter().any(|one| Arc::ptr_eq(one, binary)))
            .map(|binary| binary.path.as_path())
            .collect()
    }

    /// The binary that `module` stands for, in the recording at `recording` made on `host`.
    pub(super) fn find(&self, module: &Module, host: &Host, recording: Option<&Path>) -> Result<Arc<Binary>, Unnamed> {
        let options = &self.options;
        let build_id = &module.build_id;
        let path = module.file_path();
        if let Some(binary) = self.given_for(module) {
            return check(module, binary);
        }
        if path == "[vdso]" {
            let cached = options
                .cached(build_id, "vdso")
                .into_iter()
                .find_map(|path| check(module, &self.open(&path).ok()?).ok());
            let own = || kernel::own_vdso(module, host).filter(|_| options.symfs.is_none());
            return cached
                .or_else(own)
                .ok_or_else(|| Unnamed::missing("it belongs to a kernel that is not running here"));
        }
        if path.is_empty() || path.starts_with('[') {
            let reason = if module.addressing == Addressing::ImageOffset {
                "give the program with -e"
            } else {
                "it is not a file"
            };
            return Err(Unnamed::missing(reason));
        }
        let recorded = options.rooted(path);
        let mut paths: Vec<_> = options
            .directories
            .iter()
            .flat_map(|dir| [dir.join(path.trim_start_matches('/')), dir.join(base_name(path))])
            .collect();
        paths.push(recorded.clone());
        paths.extend(options.cached(build_id, "elf"));
        if !build_id.is_empty() && options.symfs.is_none() {
            paths.extend(recording.map(|recording| recording.with_file_name(base_name(path))));
        }
        paths.extend(options.debug_files(build_id));
        let mut failure = None;
        for candidate in paths.iter().filter(|path| path.is_file() || **path == recorded && path.exists()) {
            let is_unverified = build_id.is_empty() && options.symfs.is_none() && *candidate == recorded;
            let outcome = match self.open(candidate) {
                Ok(_)
                    if is_unverified
                        && (module.path != path
                            || is_other_file(candidate, module.inode)
                            || changed_since(candidate, recording)) =>
                {
                    Err(Unnamed::mismatch(format!(
                        "{path} is not the file that was recorded, and there is no build id to check it by; if it is the same build, give it with -e, or use --symfs /"
                    )))
                }
                Ok(binary) => check(module, &binary),
                Err(error) => Err(Unnamed::missing(format!("{}: {error}", candidate.display()))),
            };
            match outcome {
                Ok(binary) => return Ok(binary),
                Err(unnamed) => failure = failure.or(Some(unnamed)),
            }
        }
        let cure = "give the binary with -e, or its folder with --symbols or --symfs";
        Err(failure.unwrap_or_else(|| Unnamed::missing(format!("{} was not found; {cure}", recorded.display()))))
    }
}

/// Old versions of perf pad every id with zeros to 20 bytes, and all cut longer ones.
pub(super) fn same_build(recorded: &[u8], actual: &[u8]) -> bool {
    let shared = recorded.len().min(actual.len());
    shared > 0 && recorded[..shared] == actual[..shared] && recorded[shared..].iter().all(|&byte| byte == 0)
}

fn check(module: &Module, binary: &Arc<Binary>) -> Result<Arc<Binary>, Unnamed> {
    let path = binary.path.display();
    if !module.build_id.is_empty() && !same_build(&module.build_id, &binary.build_id) {
        let recorded = hex(&module.build_id);
        let actual = hex(&binary.build_id);
        let actual = if actual.is_empty() { "none" } else { &actual };
        return Err(Unnamed::mismatch(format!(
            "{path} is another build: its build id is {actual}, not {recorded}; give the binary that ran with -e"
        )));
    }
    if module.addressing == Addressing::FileOffset && !binary.has_code() {
        return Err(Unnamed::missing(format!("{path} holds only debug data; give the binary itself with -e")));
    }
    Ok(binary.clone())
}

fn changed_since(binary: &Path, recording: Option<&Path>) -> bool {
    let modified =
        |path: &Path| -> Option<SystemTime> { path.metadata().ok().filter(|about| about.is_file())?.modified().ok() };
    let gap = || modified(binary)?.duration_since(modified(recording?)?).ok();
    gap().is_some_and(|gap| gap > Duration::ZERO)
}

#[cfg(unix)]
fn is_other_file(path: &Path, inode: u64) -> bool {
    inode != 0 && path.metadata().is_ok_and(|about| std::os::unix::fs::MetadataExt::ino(&about) != inode)
}

#[cfg(not(unix))]
fn is_other_file(_: &Path, _: u64) -> bool {
    false
}
