//! The files in which a runtime writes symbols for the code that it generates. They lie in a
//! temporary folder under a pid that is soon reused, so they are copied into the recording.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::binaries::{open_mapped_files, path_of};
use crate::diagnostics::Result;
use crate::model::base_name;
use crate::record::linux::procfs;
use crate::record::records::{MmapRecord, RecordStamp, SamplerRecord, TaskId};
use crate::record::writer::PerfDataWriter;

/// A larger file is left where it is, and read from there.
const MAX_BYTES: u64 = 256 << 20;

/// One process's `perf-PID.map` and jitdump.
#[derive(Default)]
pub struct JitFiles {
    map: Option<PerfMap>,
    dump: Option<File>,
}

/// Where a process would write its `perf-PID.map`, which it may do as late as when it exits.
struct PerfMap {
    /// Its own `/tmp`, which outlasts a container for as long as it is open.
    folder: Option<File>,
    namespace_pid: u32,
}

pub fn is_dump(path: &str) -> bool {
    base_name(path)
        .strip_prefix("jit-")
        .is_some_and(|rest| rest.ends_with(".dump"))
}

impl JitFiles {
    /// Notes where the process would write its map, while its `/tmp` can still be opened.
    pub fn expect_map(&mut self, task: TaskId) {
        self.map.get_or_insert_with(|| PerfMap {
            folder: File::open(procfs::path(task, "root/tmp")).ok(),
            namespace_pid: procfs::namespace_pid(task.pid).unwrap_or(task.pid),
        });
    }

    /// Opens the jitdump behind `mapping`. A runtime maps that file as code just to make it known.
    pub fn open_dump(&mut self, task: TaskId, mapping: &MmapRecord<'_>) {
        self.dump = open_mapped_files(task, mapping).next();
    }

    /// Copies the files that exist into the recording, and returns whether any does. With
    /// `removes_map`, the map is then deleted.
    pub fn attach(
        self,
        pid: u32,
        writer: &mut PerfDataWriter<'_>,
        removes_map: bool,
    ) -> Result<bool> {
        let stamp = RecordStamp::new(TaskId::main(pid), 0);
        let path = self.map.as_ref().map(|map| {
            let folder = map.folder.as_ref().map_or("/tmp".into(), path_of);
            folder.join(format!("perf-{}.map", map.namespace_pid))
        });
        let map = path.as_deref().and_then(open_plain);
        let has_symbols = map.is_some() || self.dump.is_some();
        if let Some(text) = map.and_then(contents) {
            writer.write(stamp, &SamplerRecord::JitMap(&text))?;
            if let Some(path) = path.filter(|_| removes_map) {
                std::fs::remove_file(path).ok();
            }
        }
        if let Some(bytes) = self.dump.and_then(contents) {
            writer.write(stamp, &SamplerRecord::JitDump(&bytes))?;
        }
        Ok(has_symbols)
    }
}

/// Opens a file without following a link or blocking. Anyone may write to `/tmp`, so a link there
/// could lead to a file that its maker may not read, and a pipe could hang us.
fn open_plain(path: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
        .ok()
}

fn contents(file: File) -> Option<Vec<u8>> {
    file.metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES)?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
