//! Looks at a process through `/proc`: whether it may be hooked, and what it has loaded where.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::object::{CLibrary, ObjectPlan, PAGE};
use super::refusal::Refusal;
use crate::input::shared::maps::MapsLine;
use crate::model::Map;
use crate::record::heap::library::is_library;
use crate::record::linux::{procfs, system_call};
use crate::record::observer::open_mapped_files;
use crate::record::records::{MmapRecord, TaskId};

/// A binary's path and inode. An executable also has the time of its last change, since a build may
/// make it anew with both the same.
type FileKey = (String, u64, Option<[i64; 2]>);

/// The plans for the binaries that have been seen. Making one can take long, so each is made before
/// its process is stopped.
#[derive(Default)]
pub struct PlanCache {
    plans: Map<FileKey, Result<Option<Arc<ObjectPlan>>, Refusal>>,
    /// Whether the libraries are left to the preloaded library.
    skips_libraries: bool,
}

impl PlanCache {
    pub fn of_executables() -> Self {
        Self {
            skips_libraries: true,
            ..Self::default()
        }
    }
}

/// One line of a process's list of mappings.
pub struct MappedRange {
    pub range: Range<u64>,
    pub is_code: bool,
    pub is_writable: bool,
    pub offset: u64,
    pub path: String,
}

/// A binary where a process has loaded it.
#[derive(Clone)]
pub struct LoadedObject {
    pub bias: u64,
    pub plan: Arc<ObjectPlan>,
    pub is_executable: bool,
}

pub struct Survey {
    /// In order of address.
    pub mappings: Vec<MappedRange>,
    pub objects: Vec<LoadedObject>,
    /// Why one of its binaries cannot be hooked. That one is not among the objects.
    refusal: Option<Refusal>,
}

impl LoadedObject {
    pub fn at(&self, linked: u64) -> u64 {
        linked.wrapping_add(self.bias)
    }

    pub fn image(&self) -> Range<u64> {
        let Range { start, end } = self.plan.image();
        self.at(start)..self.at(end)
    }
}

/// Refuses a thread that the system calls and jumps of hooking might kill. A descendant of ours may
/// have our own seccomp filter, which lets us make the same calls.
pub fn check_thread(task: TaskId) -> Result<(), Refusal> {
    let status = procfs::read(task, "status").unwrap_or_default();
    let field = |name| procfs::field(&status, name).unwrap_or_default();
    let has_filter = !["", "0"].contains(&field("Seccomp"));
    let is_descendant = || procfs::descends_from(task.pid, std::process::id());
    if has_filter && (!is_descendant() || system_call::is_sandboxed(task)) {
        return Err(Refusal::Seccomp);
    }
    match field("x86_Thread_features").contains("shstk") {
        true => Err(Refusal::ShadowStack),
        false => Ok(()),
    }
}

impl Survey {
    /// `task` is a thread that has not ended.
    pub fn of(task: TaskId, cache: &mut PlanCache) -> Result<Self, Refusal> {
        let Some(text) = procfs::read(task, "maps").filter(|text| !text.is_empty()) else {
            return Err(match procfs::is_running(task.pid) {
                true => Refusal::Forbidden,
                false => Refusal::Ended,
            });
        };
        let executable = procfs::path(task, "exe");
        let about = executable.metadata().ok();
        let executable_inode = about.as_ref().map_or(0, MetadataExt::ino);
        let changed = about.map(|about| [about.ctime(), about.ctime_nsec()]);
        let executable = executable.read_link().unwrap_or_default();
        let (mut mappings, mut objects) = (Vec::new(), Vec::new());
        let mut refusal = None;
        for line in text.lines().filter_map(MapsLine::parse) {
            mappings.push(MappedRange {
                range: line.start..line.end,
                is_code: line.is_code(),
                is_writable: line.permissions.contains('w'),
                offset: line.offset,
                path: line.path.to_owned(),
            });
            if !line.is_code() || !line.path.starts_with('/') || is_library(line.path) {
                continue;
            }
            let is_executable =
                line.inode == executable_inode || executable.as_os_str() == line.path;
            if cache.skips_libraries && !is_executable {
                continue;
            }
            let plan = cache
                .plans
                .entry((
                    line.path.to_owned(),
                    line.inode,
                    changed.filter(|_| is_executable),
                ))
                .or_insert_with(|| {
                    let mapping = MmapRecord {
                        start: line.start,
                        length: line.end - line.start,
                        path: line.path,
                        inode: line.inode,
                        ..MmapRecord::default()
                    };
                    let Some(file) = open_mapped_files(task, &mapping).next() else {
                        return Ok(None);
                    };
                    Ok(ObjectPlan::of(&file, line.path, is_executable)?.map(Arc::new))
                });
            refusal = refusal.or(plan.clone().err());
            let Ok(Some(plan)) = plan.clone() else {
                continue;
            };
            let linked = plan.segments.iter().find_map(|segment| {
                let Range { start, end } = segment.offsets;
                let is_it = segment.is_code() && (start - start % PAGE..end).contains(&line.offset);
                is_it.then(|| {
                    segment
                        .addresses
                        .start
                        .wrapping_add(line.offset)
                        .wrapping_sub(start)
                })
            });
            let loaded = |linked| LoadedObject {
                bias: line.start.wrapping_sub(linked),
                plan,
                is_executable,
            };
            objects.extend(linked.map(|linked| (loaded(linked), line.path)));
        }
        objects.dedup_by_key(|(object, _)| object.bias);
        let mut survey = Self {
            mappings,
            objects: Vec::new(),
            refusal,
        };
        objects.retain(|(object, path)| survey.has_loaded(object, path));
        survey
            .objects
            .extend(objects.into_iter().map(|(object, _)| object));
        Ok(survey)
    }

    /// Whether the first and the last segment of the file at `path` are where `object` has them. A
    /// program may map a piece of a binary's code a second time, as V8 does with its builtins.
    fn has_loaded(&self, object: &LoadedObject, path: &str) -> bool {
        let segments = object
            .plan
            .segments
            .iter()
            .filter(|one| !one.offsets.is_empty());
        [segments.clone().next(), segments.clone().next_back()]
            .into_iter()
            .flatten()
            .all(|segment| {
                let address = object.at(segment.addresses.start);
                self.mapping_at(address).is_some_and(|mapping| {
                    mapping.path == path
                        && mapping.offset + (address - mapping.range.start) == segment.offsets.start
                })
            })
    }

    /// Fails if any of the binaries cannot be hooked.
    pub fn check(&self) -> Result<&Self, Refusal> {
        self.refusal.clone().map_or(Ok(self), Err)
    }

    /// The C library that the program started with. Another comes only with `dlmopen`, at a lower
    /// address.
    pub fn c_library(&self) -> Result<(&LoadedObject, CLibrary), Refusal> {
        let libraries = self
            .objects
            .iter()
            .filter_map(|one| Some((one, one.plan.c_library?)));
        let first = libraries.max_by_key(|(object, _)| object.is_executable);
        first.ok_or(Refusal::UnknownCLibrary)
    }

    pub fn mapping_at(&self, address: u64) -> Option<&MappedRange> {
        let index = self
            .mappings
            .partition_point(|one| one.range.end <= address);
        self.mappings
            .get(index)
            .filter(|one| one.range.contains(&address))
    }

    /// The highest place below `address` that has room for `bytes` more, apart from `taken`.
    pub fn room_below(&self, address: u64, bytes: u64, taken: &[Range<u64>]) -> Option<u64> {
        /// The default of `vm.mmap_min_addr`.
        const LOWEST: u64 = 1 << 16;
        let mut used: Vec<_> = self
            .mappings
            .iter()
            .map(|one| &one.range)
            .chain(taken)
            .collect();
        used.retain(|range| range.start < address);
        used.sort_by_key(|range| range.start);
        let mut end = address;
        for range in used.into_iter().rev() {
            if range.end + bytes <= end {
                break;
            }
            end = range.start;
        }
        end.checked_sub(bytes).filter(|&start| start >= LOWEST)
    }

    /// The lowest such place above `address`, unless that would be in the way of the `brk` heap.
    /// Above the libraries, the kernel leaves more room than the stack may grow to.
    pub fn room_above(&self, address: u64, bytes: u64, taken: &[Range<u64>]) -> Option<u64> {
        let later = || self.mappings.iter().filter(|one| one.range.end > address);
        let mut used = Vec::from_iter(later().map(|one| &one.range).chain(taken));
        used.sort_by_key(|range| range.start);
        let mut start = address;
        for range in used {
            if start + bytes <= range.start {
                break;
            }
            start = start.max(range.end);
        }
        later().all(|one| one.path != "[heap]").then_some(start)
    }
}
