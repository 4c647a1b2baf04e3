//! perf's build-id cache, in which the recorder keeps the binaries that it sampled.
//!
//! An entry is the folder `PATH/ID`, where `PATH` is where the binary was, and `.build-id/ab/cdef…` links to it. perf
//! may keep entries of its own here, so ours have a mark, and no others are ever removed.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::build_id::{self, hex};
use super::object_file::ObjectFile;
use super::search::{self, DebugFile, by_build_id};
use super::{NameOptions, kernel};

/// An empty file in each of our entries. It was last changed when a recording last needed the entry.
const MARK: &str = "kept-by-trace";
const DEFAULT_CAP_MIB: u64 = 2048;

pub struct Cache {
    root: PathBuf,
}

/// One build of one binary.
pub struct CacheEntry {
    pub build_id: String,
    /// Where the binary was, or its name in brackets.
    pub binary: String,
    pub bytes: u64,
    pub last_recorded: SystemTime,
    link: PathBuf,
    folder: PathBuf,
}

impl Cache {
    /// `None` for a user without a home.
    pub fn locate() -> Option<Self> {
        let chosen = std::env::var_os("PERF_BUILDID_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        chosen.or_else(|| Some(std::env::home_dir()?.join(".debug"))).map(|root| Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// How many bytes our entries may take.
    pub fn cap() -> io::Result<u64> {
        let Some(text) = std::env::var_os("TRACE_CACHE_MIB") else { return Ok(DEFAULT_CAP_MIB << 20) };
        let mebibytes = text.to_str().and_then(|text| text.parse::<u64>().ok());
        let refusal = || io::Error::other(format!("TRACE_CACHE_MIB is '{}', not a whole number", text.display()));
        mebibytes.map(|mebibytes| mebibytes.saturating_mul(1 << 20)).ok_or_else(refusal)
    }

    /// Our entries, the most recently recorded first.
    pub fn entries(&self) -> io::Result<Vec<CacheEntry>> {
        let groups = match self.root.join(".build-id").read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            groups => groups?,
        };
        let root = self.root.canonicalize()?;
        let links = groups.flatten().filter_map(|group| group.path().read_dir().ok()).flatten().flatten();
        let mut entries: Vec<_> = links.filter_map(|link| CacheEntry::at(&root, link.path())).collect();
        entries.sort_by(|a, b| b.last_recorded.cmp(&a.last_recorded).then_with(|| a.binary.cmp(&b.binary)));
        Ok(entries)
    }

    pub fn remove(&self, entry: &CacheEntry) -> io::Result<()> {
        let root = self.root.canonicalize()?;
        // Another recorder may be trimming too.
        let unless_gone = |outcome: io::Result<()>| match outcome {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
        unless_gone(std::fs::remove_dir_all(&entry.folder))?;
        unless_gone(std::fs::remove_file(&entry.link))?;
        let emptied = entry.folder.ancestors().skip(1).take_while(|folder| *folder != root);
        // This stops at the first folder that still holds something.
        emptied.into_iter().try_for_each(std::fs::remove_dir).ok();
        Ok(())
    }
}

#[cfg(target_os = "linux")]
impl Cache {
    /// Keeps the binary at `readable_at`, which a process knew as `recorded_path`, and any debug file beside it.
    pub fn store_binary(&self, recorded_path: &str, readable_at: &Path, build_id: &[u8]) -> io::Result<()> {
        if readable_at.metadata()?.len() > Self::cap()? {
            return Err(io::Error::other("it is larger than the cache, whose size TRACE_CACHE_MIB sets"));
        }
        let folder = self.entry_folder(recorded_path, build_id)?;
        let is_new = add_file(&folder, "elf", |draft| {
            reflink_copy::reflink_or_copy(readable_at, draft)?;
            let copy = ObjectFile::open(draft, None).map_err(io::Error::other)?;
            let is_same = build_id::is_same(build_id, &copy.build_id);
            if is_same { Ok(()) } else { Err(io::Error::other("it has been rebuilt since it ran")) }
        })?;
        if is_new && let Some(debug_file) = own_debug_file(&folder.join("elf"), recorded_path) {
            add_file(&folder, "debug", |draft| reflink_copy::reflink_or_copy(debug_file, draft).map(drop))?;
        }
        Ok(())
    }

    /// Keeps the running kernel's vdso.
    pub fn store_vdso(&self) -> io::Result<()> {
        let Some(vdso) = kernel::running_vdso().filter(|vdso| !vdso.build_id.is_empty()) else { return Ok(()) };
        let folder = self.entry_folder("[vdso]", &vdso.build_id)?;
        add_file(&folder, "vdso", |draft| std::fs::write(draft, &*vdso.bytes)).map(drop)
    }

    /// Keeps the running kernel's symbols, if this user may see them.
    pub fn store_kallsyms(&self) -> io::Result<()> {
        let Some(build_id) = kernel::running_kernel_build_id().filter(|_| kernel::shows_addresses()) else {
            return Ok(());
        };
        let folder = self.entry_folder("[kernel.kallsyms]", &build_id)?;
        // Its addresses are hidden from other users.
        let private =
            || std::os::unix::fs::OpenOptionsExt::mode(File::options().write(true).create_new(true), 0o600).clone();
        add_file(&folder, "kallsyms", |draft| {
            io::copy(&mut File::open("/proc/kallsyms")?, &mut private().open(draft)?).map(drop)
        })
        .map(drop)
    }

    /// Removes the entries that were recorded longest ago, until the rest fit the cap.
    pub fn trim(&self) -> io::Result<()> {
        let mut room = Some(Self::cap()?);
        for entry in self.entries()? {
            room = room.and_then(|room| room.checked_sub(entry.bytes));
            if room.is_none() {
                self.remove(&entry)?;
            }
        }
        Ok(())
    }

    /// The entry for a build, which is made if need be, and counts as just recorded.
    fn entry_folder(&self, recorded_path: &str, build_id: &[u8]) -> io::Result<PathBuf> {
        let link = by_build_id(build_id, "").ok_or_else(|| io::Error::other("it has no build id"))?;
        let link = self.root.join(link);
        if link.is_dir() {
            if let Ok(mark) = File::options().write(true).open(link.join(MARK)) {
                mark.set_modified(SystemTime::now())?;
            }
            return Ok(link);
        }
        let recorded = Path::new(recorded_path.strip_suffix(" (deleted)").unwrap_or(recorded_path));
        let inside: PathBuf = recorded.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let inside = inside.join(hex(build_id));
        std::fs::create_dir_all(self.root.join(&inside))?;
        File::create(self.root.join(&inside).join(MARK))?;
        std::fs::create_dir_all(link.parent().unwrap_or(&self.root))?;
        if link.is_symlink() && !link.exists() {
            std::fs::remove_file(&link)?;
        }
        match std::os::unix::fs::symlink(Path::new("../..").join(inside), &link) {
            // Another recorder has just made it.
            Err(_) if link.is_dir() => Ok(link),
            outcome => outcome.map(|()| link),
        }
    }
}

/// Has `write` make the file `role` of an entry, unless it is there. Returns whether it is new.
#[cfg(target_os = "linux")]
fn add_file(folder: &Path, role: &str, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<bool> {
    if folder.join(role).is_file() {
        return Ok(false);
    }
    let draft = tempfile::TempPath::try_from_path(folder.join(format!("{role}.{}.part", std::process::id())))?;
    write(&draft)?;
    draft.persist(folder.join(role))?;
    Ok(true)
}

/// The debug file that the next build will replace along with the binary. The system's are kept by build id anyway.
#[cfg(target_os = "linux")]
fn own_debug_file(copy: &Path, recorded_path: &str) -> Option<PathBuf> {
    let binary = ObjectFile { home: recorded_path.into(), ..ObjectFile::open(copy, None).ok()? };
    match search::debug_file(&binary, &NameOptions::default())? {
        DebugFile::Dwarf(path, _) if path != binary.path && !path.starts_with(search::SYSTEM_DEBUG_FILES) => Some(path),
        _ => None,
    }
}

impl CacheEntry {
    /// The entry that `link` leads to, if that is ours.
    fn at(root: &Path, link: PathBuf) -> Option<Self> {
        let folder = link.canonicalize().ok()?;
        let last_recorded = folder.join(MARK).metadata().ok()?.modified().ok()?;
        let binary = folder.strip_prefix(root).ok()?.parent()?.to_string_lossy();
        let files = folder.read_dir().ok()?.flatten();
        Some(Self {
            build_id: folder.file_name()?.to_string_lossy().into_owned(),
            binary: if binary.starts_with('[') { binary.into_owned() } else { format!("/{binary}") },
            bytes: files.filter_map(|file| file.metadata().ok()).map(|about| about.len()).sum(),
            last_recorded,
            link,
            folder,
        })
    }
}
