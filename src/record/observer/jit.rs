//! The files in which a runtime names the code that it generates. They lie in a temporary folder under a number that is
//! soon used again, so they go into the recording.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::binaries::{files_behind, path_of};
use crate::diagnostics::Result;
use crate::model::base_name;
use crate::record::linux::procfs;
use crate::record::records::{Mapping, Record, Stamp, Task};
use crate::record::writer::Writer;

/// A larger file is left where it is, and read from there.
const MOST_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct JitFiles {
    map: Option<PerfMap>,
    dump: Option<File>,
}

/// Where a process would write its `perf-PID.map`, which it may do as late as when it exits.
struct PerfMap {
    /// Its own `/tmp`, which outlasts a container for as long as it is open.
    folder: Option<File>,
    own_pid: u32,
}

pub fn is_dump(path: &str) -> bool {
    base_name(path)
        .strip_prefix("jit-")
        .is_some_and(|rest| rest.ends_with(".dump"))
}

impl JitFiles {
    pub fn expect_map(&mut self, task: Task) {
        self.map.get_or_insert_with(|| PerfMap {
            folder: File::open(procfs::path(task, "root/tmp")).ok(),
            own_pid: procfs::own_pid(task.pid).unwrap_or(task.pid),
        });
    }

    /// A runtime maps its jitdump as code just to make it known.
    pub fn open_dump(&mut self, task: Task, mapping: &Mapping<'_>) {
        self.dump = files_behind(task, mapping).next();
    }

    /// Writes those that exist, and says whether any does. With `removes_map`, the map is then in the recording alone.
    pub fn attach(self, pid: u32, writer: &mut Writer<'_>, removes_map: bool) -> Result<bool> {
        let stamp = Stamp::new(Task::main(pid), 0);
        let path = self.map.as_ref().map(|map| {
            let folder = map.folder.as_ref().map_or("/tmp".into(), path_of);
            folder.join(format!("perf-{}.map", map.own_pid))
        });
        let map = path.as_deref().and_then(open_plain);
        let has_names = map.is_some() || self.dump.is_some();
        if let Some(text) = map.and_then(contents) {
            writer.write(stamp, &Record::JitMap(&text))?;
            if let Some(path) = path.filter(|_| removes_map) {
                std::fs::remove_file(path).ok();
            }
        }
        if let Some(bytes) = self.dump.and_then(contents) {
            writer.write(stamp, &Record::JitDump(&bytes))?;
        }
        Ok(has_names)
    }
}

/// Anyone may write to `/tmp`, so a link there could lead us to a file that is not theirs to read, or a pipe hold us up.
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
        .filter(|about| about.is_file() && about.len() <= MOST_BYTES)?;
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
