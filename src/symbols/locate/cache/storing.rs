//! Stores sampled binaries in the build-id cache, and keeps the cache within its size limit.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::{BuildIdCache, MARKER_FILE};
use crate::symbols::SymbolOptions;
use crate::symbols::formats::build_id::hex;
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::formats::{build_id, kernel};
use crate::symbols::locate::search;
use crate::symbols::locate::search::{DebugFile, by_build_id};

impl BuildIdCache {
    /// Stores the binary at `readable_at`, which a process knew as `recorded_path`, and any debug
    /// file beside it.
    pub fn store_binary(
        &self,
        recorded_path: &str,
        readable_at: &Path,
        build_id: &[u8],
    ) -> io::Result<()> {
        if readable_at.metadata()?.len() > Self::cap()? {
            return Err(io::Error::other(
                "it is larger than the cache, whose size TRACE_CACHE_MIB sets",
            ));
        }
        let folder = self.entry_folder(recorded_path, build_id)?;
        let is_new = add_file(&folder, "elf", |draft| {
            reflink_copy::reflink_or_copy(readable_at, draft)?;
            let copy = ObjectFile::open(draft, None).map_err(io::Error::other)?;
            let is_same = build_id::is_same(build_id, &copy.build_id);
            if is_same {
                Ok(())
            } else {
                Err(io::Error::other("it has been rebuilt since it ran"))
            }
        })?;
        if is_new && let Some(debug_file) = own_debug_file(&folder.join("elf"), recorded_path) {
            add_file(&folder, "debug", |draft| {
                reflink_copy::reflink_or_copy(debug_file, draft).map(drop)
            })?;
        }
        Ok(())
    }

    /// Stores the running kernel's vdso.
    pub fn store_vdso(&self) -> io::Result<()> {
        let Some(vdso) = kernel::running_vdso().filter(|vdso| !vdso.build_id.is_empty()) else {
            return Ok(());
        };
        let folder = self.entry_folder("[vdso]", &vdso.build_id)?;
        add_file(&folder, "vdso", |draft| std::fs::write(draft, &*vdso.bytes)).map(drop)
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

    /// The folder of the entry for a build. It is created if need be, and marked as just recorded.
    fn entry_folder(&self, recorded_path: &str, build_id: &[u8]) -> io::Result<PathBuf> {
        let link =
            by_build_id(build_id, "").ok_or_else(|| io::Error::other("it has no build id"))?;
        let link = self.root.join(link);
        if link.is_dir() {
            if let Ok(mark) = File::options().write(true).open(link.join(MARKER_FILE)) {
                mark.set_modified(SystemTime::now())?;
            }
            return Ok(link);
        }
        let recorded = Path::new(
            recorded_path
                .strip_suffix(" (deleted)")
                .unwrap_or(recorded_path),
        );
        let inside: PathBuf = recorded
            .components()
            .filter(|part| matches!(part, Component::Normal(_)))
            .collect();
        let inside = inside.join(hex(build_id));
        std::fs::create_dir_all(self.root.join(&inside))?;
        File::create(self.root.join(&inside).join(MARKER_FILE))?;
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

/// Adds the file called `role` to an entry, unless it is there, and returns whether it was added.
/// `write` fills a temporary file, which is then renamed so that no reader sees half of it.
fn add_file(
    folder: &Path,
    role: &str,
    write: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<bool> {
    if folder.join(role).is_file() {
        return Ok(false);
    }
    let draft = tempfile::TempPath::try_from_path(
        folder.join(format!("{role}.{}.part", std::process::id())),
    )?;
    write(&draft)?;
    draft.persist(folder.join(role))?;
    Ok(true)
}

/// The binary's separate debug file, if the next build would replace it along with the binary. The
/// system's debug files are left out, since they are already kept by build id.
fn own_debug_file(copy: &Path, recorded_path: &str) -> Option<PathBuf> {
    let binary = ObjectFile {
        original_path: recorded_path.into(),
        ..ObjectFile::open(copy, None).ok()?
    };
    match search::debug_file(&binary, &SymbolOptions::default())? {
        DebugFile::Dwarf(path, _)
            if path != binary.path && !path.starts_with(search::SYSTEM_DEBUG_FILES) =>
        {
            Some(path)
        }
        _ => None,
    }
}
