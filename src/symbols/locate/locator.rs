//! Finds the binary behind a module, makes sure that it is the one that ran, and opens it once.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use super::binary::Binary;
use super::debuginfod::{Artifact, DebuginfodServers};
use super::pdb_search;
use crate::diagnostics::{Error, Result, SymbolNotice, Warning, WhyUnnamed};
use crate::model::{Addressing, Catalog, Host, Map, Module, PackedFiles, ReplacedFile, base_name};
use crate::symbols::formats::build_id::hex;
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::formats::{build_id, kernel};
use crate::symbols::{ResolvedFrame, SymbolOptions};

/// Finds and opens binaries. It caches every one that it has opened, and is shared by all inputs
/// and threads.
pub struct Locator {
    pub options: SymbolOptions,
    /// The binaries that the user named, in order.
    pub(crate) user_binaries: Vec<Arc<Binary>>,
    /// The result of opening each path that has been tried.
    opened: Mutex<Map<PathBuf, Result<Arc<Binary>, String>>>,
    /// In the locator of a pack, the path of the pack's recording.
    packed_recording: Option<PathBuf>,
    /// A linked list of the locators for the packs seen so far. It can grow while references to
    /// earlier ones are held.
    next: OnceLock<Box<Locator>>,
}

impl Locator {
    /// Opens the user's binaries. Fails if any file or folder that the user named is missing.
    pub fn new(mut options: SymbolOptions) -> Result<Self> {
        options.servers = options
            .downloads
            .clone()
            .map(DebuginfodServers::from_environment)
            .transpose()?
            .map(Arc::new);
        for path in options
            .directories
            .iter()
            .chain(&options.symfs)
            .chain(&options.kallsyms)
        {
            path.metadata()
                .map_err(|error| Error::unreadable(path, error))?;
        }
        let open = |path: &PathBuf| {
            open_binary(path, &options).map_err(|error| error.within(&path.display().to_string()))
        };
        let user_binaries = options
            .executables
            .iter()
            .map(open)
            .collect::<Result<_>>()?;
        Ok(Self {
            options,
            user_binaries,
            opened: Mutex::default(),
            packed_recording: None,
            next: OnceLock::new(),
        })
    }

    /// The locator for a recording made on `host`: this one, unless the recording came in a pack.
    pub(crate) fn for_host(&self, host: &Host) -> &Self {
        let Some(pack) = &host.pack else { return self };
        let mut locator = self;
        while !locator
            .options
            .pack
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, pack))
        {
            locator = locator.next.get_or_init(|| Box::new(self.for_pack(pack)));
        }
        locator
    }

    /// A locator that looks in `pack` and where the user says, and nowhere else on this machine.
    fn for_pack(&self, pack: &Arc<PackedFiles>) -> Self {
        let mut options = self.options.clone();
        options
            .directories
            .extend(options.symfs.replace(pack.base.join(PackedFiles::ROOT)));
        options.default_kernel = None;
        options.pack = Some(pack.clone());
        let inside = |key: &String| pack.base.join(PackedFiles::key("", key));
        let packed = pack
            .manifest
            .executables
            .iter()
            .filter_map(|key| open_binary(&inside(key), &options).ok());
        let user_binaries = self.user_binaries.iter().cloned().chain(packed).collect();
        let packed_recording = Some(inside(&pack.manifest.recording));
        Self {
            options,
            user_binaries,
            opened: Mutex::default(),
            packed_recording,
            next: OnceLock::new(),
        }
    }

    /// The file beside which to look for symbols, for the input at `path`.
    pub(crate) fn recording<'a>(&'a self, path: Option<&'a Path>) -> Option<&'a Path> {
        self.packed_recording.as_deref().or(path)
    }

    /// The warnings from the search for the symbols of `catalog`. Call it once that is over.
    pub fn notices(&self, catalog: &Catalog) -> Vec<Warning> {
        [
            self.for_host(&catalog.host).stale_pdbs(&catalog.modules),
            self.failed_downloads(),
        ]
        .concat()
    }

    /// Warnings about the downloads that have failed since the last call.
    pub fn failed_downloads(&self) -> Vec<Warning> {
        self.options
            .servers
            .iter()
            .flat_map(|servers| servers.take_notices())
            .map(Warning::from)
            .collect()
    }

    /// The frames at each of `addresses`, as linked, from the first of the user's binaries that
    /// knows the address.
    pub fn lookup_in_user_binaries(&self, addresses: &[u64]) -> Vec<Vec<ResolvedFrame>> {
        let mut found = vec![Vec::new(); addresses.len()];
        for binary in self.user_binaries.iter().rev() {
            let frames = binary
                .lookup(addresses, &self.options)
                .into_iter()
                .zip(&mut found);
            frames
                .filter(|(frames, _)| !frames.is_empty())
                .for_each(|(frames, slot)| *slot = frames);
        }
        found
    }

    /// Opens the binary at `path`, or returns it from the cache. The error is a message.
    pub(crate) fn open(&self, path: &Path) -> Result<Arc<Binary>, String> {
        self.open_copy(path, path)
    }

    /// Opens `path`, which is a copy of the file that was at `original_path`.
    fn open_copy(&self, path: &Path, original_path: &Path) -> Result<Arc<Binary>, String> {
        let open = || {
            Ok(Arc::new(
                ObjectFile {
                    original_path: original_path.to_owned(),
                    ..open_file(path, &self.options).map_err(|error| error.message_with_hint())?
                }
                .into(),
            ))
        };
        self.opened
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry_ref(path)
            .or_insert_with(open)
            .clone()
    }

    /// The user's binary for `module`, by build id or else by name.
    pub(crate) fn user_binary_for(&self, module: &Module) -> Option<&Arc<Binary>> {
        let by_id = self
            .user_binaries
            .iter()
            .find(|binary| build_id::is_same(&module.build_id, &binary.file.build_id));
        let name = base_name(module.memfd_name().unwrap_or(module.file_path()));
        let is_the_image = name.is_empty() && module.memfd_name().is_none();
        by_id.or_else(|| {
            self.user_binaries.iter().find(|binary| {
                is_the_image || binary.file.path.file_name().is_some_and(|own| own == name)
            })
        })
    }

    /// The binaries that the user gave and that match none of `modules`.
    pub fn unused(&self, modules: &[Module]) -> Vec<&Path> {
        // The binaries of an OSv guest are matched by other rules, and have their own notices.
        if modules
            .iter()
            .any(|module| module.addressing == Addressing::Guest)
        {
            return Vec::new();
        }
        let real = modules
            .iter()
            .filter(|module| module.addressing != Addressing::Opaque);
        let used: Vec<_> = real
            .filter(|_| !self.user_binaries.is_empty())
            .filter_map(|module| self.user_binary_for(module))
            .collect();
        self.user_binaries
            .iter()
            .filter(|binary| !used.iter().any(|one| Arc::ptr_eq(one, binary)))
            .map(|binary| binary.file.path.as_path())
            .collect()
    }

    /// Warnings about PDBs that were ignored because they belong to another build, for the opened
    /// binaries of `modules`.
    fn stale_pdbs(&self, modules: &[Module]) -> Vec<Warning> {
        let opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let files = opened
            .values()
            .flatten()
            .chain(&self.user_binaries)
            .map(|binary| &binary.file);
        let mut paths: Vec<_> = files
            .filter(|file| {
                modules
                    .iter()
                    .any(|module| module.build_id == file.build_id)
            })
            .filter_map(|file| pdb_search::search(file, &self.options)?.other_build())
            .collect();
        paths.sort();
        paths.dedup();
        paths
            .into_iter()
            .map(|path| SymbolNotice::StalePdb { path }.into())
            .collect()
    }

    /// Finds the binary of `module`, for the input at `recording` that was made on `host`.
    ///
    /// A binary that the user gave comes first. Otherwise the first candidate of the right build is
    /// taken. If there is none, the error is about the first candidate that was rejected.
    pub(crate) fn find(
        &self,
        module: &Module,
        host: &Host,
        recording: Option<&Path>,
    ) -> Result<Arc<Binary>, WhyUnnamed> {
        let path = module.file_path();
        if let Some(binary) = self.user_binary_for(module) {
            return check_build(module, binary);
        }
        if path == "[vdso]" {
            return self.vdso(module, host).ok_or(WhyUnnamed::OtherVdso);
        }
        if path.is_empty() || path.starts_with('[') {
            let is_the_image = module.addressing == Addressing::ImageOffset;
            return Err(if is_the_image {
                WhyUnnamed::NoProgram
            } else {
                WhyUnnamed::NotAFile
            });
        }
        let is_listed = |replaced: &ReplacedFile| {
            replaced.path == module.path && replaced.inode == module.inode
        };
        if module.build_id.is_empty()
            && host
                .pack
                .iter()
                .any(|pack| pack.manifest.replaced.iter().any(is_listed))
        {
            return Err(WhyUnnamed::Replaced(path.to_owned()));
        }
        let recorded = self.options.local_path(path);
        let is_there = |candidate: &PathBuf| {
            self.options.is_file(candidate) || (*candidate == recorded && candidate.exists())
        };
        let mut copies = self.options.cache_paths(&module.build_id, "elf");
        copies.extend(Artifact::Executable.cached_path(&module.build_id));
        let download = std::iter::once_with(|| {
            self.options
                .downloaded(&module.build_id, Artifact::Executable)
        });
        let mut failure = None;
        for candidate in self
            .candidates(module, recording)
            .into_iter()
            .chain(download.flatten())
            .filter(is_there)
        {
            let is_unverified =
                module.build_id.is_empty() && self.options.symfs.is_none() && candidate == recorded;
            let is_replaced = || {
                module.path != path
                    || is_other_file(&candidate, module.inode)
                    || changed_since(&candidate, recording)
            };
            let original_path = if copies.contains(&candidate) {
                &recorded
            } else {
                &candidate
            };
            let outcome = match self.open_copy(&candidate, original_path) {
                Ok(_) if is_unverified && is_replaced() => {
                    Err(WhyUnnamed::Replaced(path.to_owned()))
                }
                Ok(binary) => check_build(module, &binary),
                Err(cause) => Err(WhyUnnamed::Unreadable {
                    path: candidate,
                    cause,
                }),
            };
            match outcome {
                Ok(binary) => return Ok(binary),
                Err(why) => failure = failure.or(Some(why)),
            }
        }
        let could_ask_server = self.options.could_ask_server(&module.build_id);
        Err(failure.unwrap_or(WhyUnnamed::NotFound {
            path: self.options.display_path(&recorded),
            could_ask_server,
        }))
    }

    /// The paths at which a module's binary may be, best first.
    fn candidates(&self, module: &Module, recording: Option<&Path>) -> Vec<PathBuf> {
        let options = &self.options;
        let path = module.file_path();
        let mut candidates = Vec::new();
        for folder in &options.directories {
            candidates.push(folder.join(path.trim_start_matches('/')));
            candidates.push(folder.join(base_name(module.memfd_name().unwrap_or(path))));
        }
        // A guest's paths are never this machine's.
        if module.addressing != Addressing::Guest || options.symfs.is_some() {
            candidates.push(options.local_path(path));
        }
        candidates.extend(options.cache_paths(&module.build_id, "elf"));
        if !module.build_id.is_empty() && options.symfs.is_none() {
            candidates.extend(recording.map(|recording| recording.with_file_name(base_name(path))));
        }
        candidates.extend(options.debug_files(&module.build_id));
        candidates.extend(pdb_search::windows_candidates(module, options, recording));
        candidates
    }

    /// The recorded vdso: from the pack, from the build-id cache, or else this process's own.
    fn vdso(&self, module: &Module, host: &Host) -> Option<Arc<Binary>> {
        let packed = self
            .options
            .pack
            .as_ref()
            .map(|_| self.options.local_path(&module.path));
        let mut cached = packed
            .into_iter()
            .chain(self.options.cache_paths(&module.build_id, "vdso"));
        let own = || kernel::own_vdso(module, host).filter(|_| self.options.symfs.is_none());
        cached
            .find_map(|path| check_build(module, &self.open(&path).ok()?).ok())
            .or_else(|| Some(Arc::new(own()?.into())))
    }
}

fn open_binary(path: &Path, options: &SymbolOptions) -> Result<Arc<Binary>> {
    open_file(path, options).map(|file| Arc::new(file.into()))
}

fn open_file(path: &Path, options: &SymbolOptions) -> Result<ObjectFile> {
    ObjectFile::parse(
        path,
        options.read(path).map_err(Error::input_from)?,
        options.arch.as_deref(),
    )
}

/// Returns `binary` if it has the build id of `module`, and can resolve its kind of address.
fn check_build(module: &Module, binary: &Arc<Binary>) -> Result<Arc<Binary>, WhyUnnamed> {
    let file = &binary.file;
    if !module.build_id.is_empty() && !build_id::is_same(&module.build_id, &file.build_id) {
        let actual = if file.build_id.is_empty() {
            "none".to_owned()
        } else {
            hex(&file.build_id)
        };
        return Err(WhyUnnamed::OtherBuild {
            path: file.path.clone(),
            actual,
            recorded: hex(&module.build_id),
        });
    }
    if module.addressing == Addressing::FileOffset && !file.has_code() {
        return Err(WhyUnnamed::OnlyDebugData(file.path.clone()));
    }
    Ok(binary.clone())
}

/// Whether `binary` was modified after `recording` was.
fn changed_since(binary: &Path, recording: Option<&Path>) -> bool {
    let modified = |path: &Path| -> Option<SystemTime> {
        path.metadata()
            .ok()
            .filter(|about| about.is_file())?
            .modified()
            .ok()
    };
    let gap = || modified(binary)?.duration_since(modified(recording?)?).ok();
    gap().is_some_and(|gap| gap > Duration::ZERO)
}

#[cfg(unix)]
fn is_other_file(path: &Path, inode: u64) -> bool {
    inode != 0
        && path
            .metadata()
            .is_ok_and(|about| std::os::unix::fs::MetadataExt::ino(&about) != inode)
}

#[cfg(not(unix))]
fn is_other_file(_: &Path, _: u64) -> bool {
    false
}
