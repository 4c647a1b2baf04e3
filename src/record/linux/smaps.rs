//! Reads `/proc/PID/smaps`: what each mapping of a process has in memory.

use std::ops::Range;

use super::procfs;
use crate::input::shared::maps::MapsLine;
use crate::record::heap::is_recorders_file;
use crate::record::records::{ResidentSize, TaskId};

/// The paths that the kernel gives to mappings of shared memory, as opposed to those of files.
const SHARED_MEMORY: [&str; 5] = ["/dev/shm/", "/dev/zero", "/SYSV", "/memfd:", "[anon_shmem"];
/// The zeroed variables of the preloaded library take less than this.
const MAX_LIBRARY_VARIABLES: u64 = 2 << 20;

/// One mapping, with its resident bytes.
#[derive(Default)]
pub struct MappingUsage {
    pub range: Range<u64>,
    pub path: String,
    pub is_code: bool,
    /// Whether it is the ring or the library that `--heap` adds to a process.
    pub is_recorders: bool,
    /// Each page is divided by the number of processes that have it.
    proportional: u64,
    pub anonymous: u64,
    /// The pages that no other process has.
    pub private: u64,
    /// The pages that another process has too.
    pub shared: u64,
}

/// The mappings of the process of `task`, in order of address. The kernel walks all the page tables
/// for this, which takes about 10 ms for a gigabyte.
pub fn read(task: TaskId) -> Vec<MappingUsage> {
    parse(&procfs::read(task, "smaps").unwrap_or_default())
}

fn parse(text: &str) -> Vec<MappingUsage> {
    let mut mappings: Vec<MappingUsage> = Vec::new();
    for line in text.lines() {
        let last = mappings.last_mut();
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            let next = MapsLine::parse(line).map(|line| new_mapping(&line, last.as_deref()));
            mappings.extend(next);
        } else if let Some((mapping, (key, value))) = last.zip(line.split_once(':')) {
            let figure = match key {
                "Pss" => &mut mapping.proportional,
                "Anonymous" => &mut mapping.anonymous,
                "Private_Clean" | "Private_Dirty" => &mut mapping.private,
                "Shared_Clean" | "Shared_Dirty" => &mut mapping.shared,
                _ => continue,
            };
            *figure += procfs::kibibytes(value.trim()).unwrap_or(0);
        }
    }
    mappings
}

fn new_mapping(line: &MapsLine<'_>, previous: Option<&MappingUsage>) -> MappingUsage {
    let follows_library = previous.is_some_and(|previous| {
        previous.is_recorders && previous.path.ends_with(".so") && previous.range.end == line.start
    });
    let is_library_variables =
        follows_library && line.path.is_empty() && line.end - line.start < MAX_LIBRARY_VARIABLES;
    MappingUsage {
        range: line.start..line.end,
        path: line.path.to_owned(),
        is_code: line.is_code(),
        is_recorders: is_recorders_file(line.path) || is_library_variables,
        ..MappingUsage::default()
    }
}

/// The proportional set size (PSS) of the program's own `mappings`. It has no peak.
pub fn proportional_size(mappings: &[MappingUsage]) -> ResidentSize {
    let mut size = ResidentSize::default();
    for mapping in mappings.iter().filter(|mapping| !mapping.is_recorders) {
        let anonymous = mapping.anonymous.min(mapping.proportional);
        let is_at = |path: &&str| mapping.path.starts_with(path);
        size.anonymous += anonymous;
        *match SHARED_MEMORY.iter().any(is_at) {
            true => &mut size.shared,
            false => &mut size.files,
        } += mapping.proportional - anonymous;
    }
    size
}

/// The anonymous bytes of the program's own `mappings`, whoever else has them.
pub fn anonymous_size(mappings: &[MappingUsage]) -> u64 {
    let own = mappings.iter().filter(|mapping| !mapping.is_recorders);
    own.map(|mapping| mapping.anonymous).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_page_counts_by_its_share_and_the_recorders_not_at_all() {
        let mappings = parse(
            "1000-9000 rw-p 0 00:00 0 [heap]\nPss: 8 kB\nAnonymous: 32 kB\n\
             a000-c000 rw-p 0 fe:00 1 /bin/program\nPss: 6 kB\nAnonymous: 4 kB\n\
             c000-d000 rw-s 0 00:01 2 /dev/zero (deleted)\nPss: 1 kB\n\
             d000-e000 rw-s 0 00:02 3 /dev/shm/trace-heap-ring-a/b\nPss: 4 kB\n\
             e000-f000 rw-p 0 fe:00 4 /var/libtrace-heap-1.so\nPss: 4 kB\nAnonymous: 4 kB\n\
             f000-11000 rw-p 0 00:00 0\nPss: 8 kB\nAnonymous: 8 kB\n\
             11000-12000 rw-p 0 00:00 0\nPss: 4 kB\nAnonymous: 4 kB\n",
        );
        let size = proportional_size(&mappings);
        let parts = [size.anonymous, size.files, size.shared];
        assert_eq!(parts, [16 << 10, 2 << 10, 1 << 10]);
        assert_eq!(anonymous_size(&mappings), 40 << 10);
    }
}
