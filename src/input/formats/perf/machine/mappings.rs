//! Parses `MMAP` and `MMAP2` records, and decides which module each one maps.

use crate::input::Unwind;
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::{LittleEndianCursor, PerfRecord};
use crate::input::shared::binary::c_string;
use crate::input::shared::linux::{KERNEL, user_module};
use crate::model::{Addressing, Catalog, Map, Mapping, Module, base_name};

const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;

/// A new mapping.
pub struct NewMapping {
    /// The process that has it, or `None` for the kernel.
    pub pid: Option<u32>,
    pub mapping: Mapping,
    /// Whether it is executable and backed by a file.
    pub is_code_of_file: bool,
}

/// Reads an `MMAP` or `MMAP2` record. `None` if it is malformed.
pub fn read(
    catalog: &mut Catalog,
    record: &PerfRecord<'_>,
    build_ids: &Map<String, Vec<u8>>,
    binaries: &dyn Unwind,
) -> Option<NewMapping> {
    let mut words = LittleEndianCursor(record.body);
    let pid = words.u32()?;
    let _tid = words.u32()?;
    let start = words.u64()?;
    let length = words.u64()?;
    let offset = words.u64()?;
    let mut is_code = record.misc & MISC_MMAP_DATA == 0;
    let mut own_id = None;
    let mut inode = 0;
    if record.kind == record::MMAP2 {
        let identity = words.items(24, 1)?;
        let protection = words.u32()?;
        let _flags = words.u32()?;
        is_code = protection & 4 != 0;
        inode = LittleEndianCursor(&identity[8..]).u64()?;
        own_id = identity[4..]
            .get(..identity[0].into())
            .filter(|_| record.misc & MISC_MMAP_BUILD_ID != 0);
    }
    let path = c_string(words.0);
    let (mut module, recorded_as) = match path.strip_prefix(KERNEL) {
        Some(anchor) => {
            if !anchor.is_empty() && offset != 0 {
                catalog.host.kernel_anchor = Some((anchor.to_owned(), offset));
            }
            (Module::new(KERNEL, Addressing::Kernel), KERNEL)
        }
        None if record.is_in_kernel() => {
            let name = base_name(&path).split(".ko").next().unwrap_or_default();
            let name = name.trim_matches(['[', ']']).replace('-', "_");
            (Module::new(format!("[{name}]"), Addressing::Kernel), &*path)
        }
        None if is_code && is_anonymous(&path) => {
            (user_module(&format!("/tmp/perf-{pid}.map")), "")
        }
        None if is_jit_dump(&path) => (Module::new(&*path, Addressing::JitDump(pid)), ""),
        None => (user_module(&path), &*path),
    };
    module.build_id = own_id
        .or(build_ids.get(recorded_as).map(Vec::as_slice))
        .unwrap_or_default()
        .to_vec();
    // A memfd may hold a runtime's generated code, or a whole binary that a loader put there.
    if module.memfd_name().is_some()
        && module.build_id.is_empty()
        && !binaries.has_binary(catalog, &module)
    {
        module.addressing = Addressing::Jit(pid);
    }
    let is_file = module.addressing == Addressing::FileOffset;
    if is_file && module.build_id.is_empty() && own_id.is_none() {
        module.inode = inode;
    }
    // Without the right to see kernel addresses, perf records the kernel as being nowhere.
    let end = if module.path == KERNEL && start == 0 {
        u64::MAX
    } else {
        start.saturating_add(length)
    };
    let pid = (module.addressing != Addressing::Kernel).then_some(pid);
    let offset = if is_file { offset } else { start };
    let mapping = Mapping {
        start,
        end,
        offset,
        module: catalog.module(module),
    };
    Some(NewMapping {
        pid,
        mapping,
        is_code_of_file: is_code && is_file,
    })
}

/// Whether `record` maps a jitdump file.
pub fn maps_jit_dump(record: &PerfRecord<'_>) -> bool {
    let path_at = match record.kind {
        record::MMAP => 32,
        record::MMAP2 => 64,
        _ => return false,
    };
    (record.body.get(path_at..)).is_some_and(|path| is_jit_dump(&c_string(path)))
}

/// Whether `path` is one of the kernel's names for memory that no file backs.
fn is_anonymous(path: &str) -> bool {
    [
        "//anon",
        "/dev/zero",
        "/anon_hugepage",
        "[heap]",
        "[stack",
        "[anon:",
        "[anon_shmem:",
        "/SYSV",
    ]
    .iter()
    .any(|start| path.starts_with(start))
}

/// Whether `path` is a `jit-PID.dump`, which a runtime maps only so that a recording will say where
/// the file is. Some runtimes add more text after the pid.
fn is_jit_dump(path: &str) -> bool {
    let middle = base_name(path)
        .strip_prefix("jit-")
        .and_then(|rest| rest.strip_suffix(".dump"));
    middle.is_some_and(|middle| middle.starts_with(|first: char| first.is_ascii_digit()))
}
