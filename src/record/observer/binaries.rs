//! The files that recorded processes run, held open from the moment that they are mapped. A file
//! may then be rebuilt or removed, or its container may end, and we still unwind with and keep the
//! one that ran.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::diagnostics::RecordNotice;
use crate::model::{AddressSpace, Map, Mapping, ModuleId};
use crate::record::Notify;
use crate::record::linux::procfs;
use crate::record::records::{MmapRecord, TaskId};
use crate::snapshot::LoadedImage;
use crate::symbols::BuildIdCache;
use crate::symbols::formats::build_id;
use crate::unwind::UnwindTables;

const VDSO: &str = "[vdso]";

/// Every binary that any recorded process has mapped.
pub struct MappedBinaries {
    /// The binaries, indexed by `ModuleId`.
    all: Vec<MappedBinary>,
    by_identity: Map<BinaryKey, ModuleId>,
}

/// One executable or library, with its unwind tables.
struct MappedBinary {
    /// Its path in the process that first mapped it.
    path: String,
    file: Option<File>,
    /// The file's modification time when we opened it.
    written: Option<SystemTime>,
    tables: Option<UnwindTables>,
    /// Whether any stack goes through it.
    is_sampled: bool,
    /// Whether a copy was begun before the end of the recording.
    is_cached: bool,
}

/// Identifies a binary's content: by build id, or else by inode and change time.
#[derive(PartialEq, Eq, Hash)]
enum BinaryKey {
    BuildId(Vec<u8>),
    File {
        device: u64,
        inode: u64,
        changed: [i64; 2],
    },
}

pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// The regular files that may be the one behind `mapping`, best first.
pub fn open_mapped_files(
    task: TaskId,
    mapping: &MmapRecord<'_>,
) -> impl Iterator<Item = File> + use<> {
    let end = mapping.start.saturating_add(mapping.length);
    let paths = [
        procfs::path(task, "root").join(mapping.path.trim_start_matches('/')),
        // These two lead even to a file that has been removed, but the first only for root.
        format!("/proc/{}/map_files/{:x}-{end:x}", task.pid, mapping.start).into(),
        procfs::path(task, "exe"),
        // A process that has ended has no root.
        mapping.path.into(),
    ];
    let inode = mapping.inode;
    let is_it = move |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|metadata| metadata.is_file() && (inode == 0 || metadata.ino() == inode))
    };
    paths
        .into_iter()
        .filter(is_it)
        .filter_map(|path| File::open(path).ok())
}

fn last_written(file: &File) -> Option<SystemTime> {
    file.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
}

impl MappedBinary {
    fn open(file: File, mapping: &MmapRecord<'_>) -> Option<Self> {
        let written = last_written(&file);
        let tables = UnwindTables::open(&path_of(&file), mapping.path.as_ref()).ok()?;
        Some(Self {
            path: mapping.path.to_owned(),
            file: Some(file),
            written,
            tables: Some(tables),
            is_sampled: false,
            is_cached: false,
        })
    }

    /// Whether the file is unchanged since we opened it. Linkers replace a file, but `cp` writes
    /// over the very one that we hold.
    fn is_intact(&self) -> bool {
        self.file.as_ref().and_then(last_written) == self.written
    }

    /// The build id, which is empty if there is none.
    fn build_id(&self) -> &[u8] {
        self.tables.as_ref().map_or(&[], UnwindTables::build_id)
    }
}

impl MappedBinaries {
    /// Code that a runtime generated.
    pub const GENERATED: ModuleId = ModuleId(0);
    const VDSO: ModuleId = ModuleId(1);
    /// Any file that we cannot open.
    const MISSING: ModuleId = ModuleId(2);

    pub fn new() -> Self {
        super::sigbus::read_zeros_past_the_end();
        let binary = |path: &str, tables| MappedBinary {
            path: path.to_owned(),
            file: None,
            written: None,
            tables,
            is_sampled: false,
            is_cached: false,
        };
        let all = vec![
            binary("", Some(UnwindTables::frame_pointers())),
            binary(VDSO, UnwindTables::own_vdso()),
            binary("", None),
        ];
        Self {
            all,
            by_identity: Map::default(),
        }
    }

    /// The module of the code that `task` has mapped.
    pub fn identify(&mut self, task: TaskId, mapping: &MmapRecord<'_>) -> ModuleId {
        let is_anonymous = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "["];
        match mapping.path {
            // A 32-bit process has a different vdso from ours.
            VDSO if mapping.start >> 32 == 0 => Self::MISSING,
            VDSO => Self::VDSO,
            path if is_anonymous.iter().any(|start| path.starts_with(start)) => Self::GENERATED,
            path if path.starts_with("/memfd:") => {
                self.open(task, mapping).unwrap_or(Self::GENERATED)
            }
            _ => self.open(task, mapping).unwrap_or(Self::MISSING),
        }
    }

    /// Finds or opens the binary behind `mapping`. One that has been overwritten is opened again.
    fn open(&mut self, task: TaskId, mapping: &MmapRecord<'_>) -> Option<ModuleId> {
        if mapping.build_id.is_empty() {
            return open_mapped_files(task, mapping)
                .find_map(|file| self.add_by_inode(file, mapping));
        }
        let identity = BinaryKey::BuildId(mapping.build_id.to_vec());
        let known = self.by_identity.get(&identity).copied();
        if known.is_some_and(|module| self.all[module.index()].is_intact()) {
            return known;
        }
        let mut binaries =
            open_mapped_files(task, mapping).filter_map(|file| MappedBinary::open(file, mapping));
        let binary =
            binaries.find(|binary| build_id::is_same(mapping.build_id, binary.build_id()))?;
        let Some(module) = known else {
            return Some(self.add(identity, binary));
        };
        let overwritten = &mut self.all[module.index()];
        *overwritten = MappedBinary {
            is_sampled: overwritten.is_sampled,
            ..binary
        };
        Some(module)
    }

    /// Finds or adds the binary for a mapping of which the kernel gave no build id.
    fn add_by_inode(&mut self, file: File, mapping: &MmapRecord<'_>) -> Option<ModuleId> {
        let metadata = file.metadata().ok()?;
        let changed = [metadata.ctime(), metadata.ctime_nsec()];
        let identity = BinaryKey::File {
            device: metadata.dev(),
            inode: metadata.ino(),
            changed,
        };
        match self.by_identity.get(&identity) {
            Some(&module) => Some(module),
            None => Some(self.add(identity, MappedBinary::open(file, mapping)?)),
        }
    }

    fn add(&mut self, identity: BinaryKey, binary: MappedBinary) -> ModuleId {
        let module = ModuleId(self.all.len() as u32);
        self.by_identity.insert(identity, module);
        self.all.push(binary);
        module
    }

    pub fn tables(&self, module: ModuleId) -> Option<&UnwindTables> {
        self.all[module.index()].tables.as_ref()
    }

    /// The whole image that has this mapping of code.
    pub fn image(&self, code: &Mapping) -> Option<LoadedImage> {
        let mapped = Some(&self.all[code.module.index()]).filter(|one| one.file.is_some())?;
        let binary = mapped.tables.as_ref()?.binary()?;
        let bias = code
            .start
            .wrapping_sub(binary.file.linked_past_code(code.offset)?);
        let image = &binary.file.image;
        Some(LoadedImage {
            path: mapped.path.clone(),
            range: image.start.wrapping_add(bias)..image.end.wrapping_add(bias),
            binary: Some(binary.clone()),
        })
    }

    pub fn build_id(&self, module: ModuleId) -> &[u8] {
        self.all[module.index()].build_id()
    }

    /// Notes the binaries that a stack goes through.
    pub fn mark_sampled(&mut self, space: &AddressSpace, addresses: impl Iterator<Item = u64>) {
        let mut last = 0..0;
        for address in addresses {
            if !last.contains(&address)
                && let Some(mapping) = space.find(address)
            {
                self.all[mapping.module.index()].is_sampled = true;
                last = mapping.start..mapping.end;
            }
        }
    }

    /// The paths of the files that some stack goes through.
    pub fn sampled_paths(&self) -> impl Iterator<Item = &str> {
        self.all
            .iter()
            .filter(|binary| binary.is_sampled && binary.file.is_some())
            .map(|binary| &*binary.path)
    }

    /// Starts a thread that copies the newly sampled binaries into the cache, if there are any. A
    /// failure is left for [`store_in_cache`](Self::store_in_cache) to report.
    pub fn begin_caching(&mut self) -> Option<std::thread::JoinHandle<()>> {
        let new = self
            .all
            .iter_mut()
            .filter(|one| one.is_sampled && !one.is_cached);
        let copies = Vec::from_iter(new.filter_map(|binary| {
            binary.is_cached = true;
            let id = Some(binary.build_id().to_vec()).filter(|id| !id.is_empty())?;
            Some((
                binary.path.clone(),
                binary.file.as_ref()?.try_clone().ok()?,
                id,
            ))
        }));
        let cache = (!copies.is_empty()).then(BuildIdCache::locate)??;
        let copy_all = move || {
            for (path, file, id) in copies {
                let path = path.trim_end_matches(" (deleted)");
                cache.store_binary(path, &path_of(&file), &id).ok();
            }
            cache.trim().ok();
        };
        std::thread::Builder::new().spawn(copy_all).ok()
    }

    /// Copies each sampled binary into the build-id cache.
    pub fn store_in_cache(&self, notify: Notify<'_>) {
        let Some(cache) = BuildIdCache::locate() else {
            return notify(RecordNotice::NoCache);
        };
        let mut failures = Vec::new();
        let mut note = |what: &str, outcome: std::io::Result<()>| {
            failures.extend(outcome.err().map(|error| format!("{what} ({error})")));
        };
        for binary in self.all.iter().filter(|binary| binary.is_sampled) {
            let id = Some(binary.build_id()).filter(|id| !id.is_empty());
            match (&binary.file, id) {
                (Some(file), Some(id)) => {
                    let path = binary.path.trim_end_matches(" (deleted)");
                    note(path, cache.store_binary(path, &path_of(file), id));
                }
                (Some(_), None) => note(
                    &binary.path,
                    Err(std::io::Error::other("link it with -Wl,--build-id")),
                ),
                (None, Some(_)) => note(VDSO, cache.store_vdso()),
                (None, None) => {}
            }
        }
        note("the limit on its size", cache.trim());
        if !failures.is_empty() {
            notify(RecordNotice::NotCached { failures });
        }
    }
}
