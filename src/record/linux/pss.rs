//! Reads a process's proportional set size (PSS), without what `--heap` has added to it.
//!
//! The size comes from `smaps_rollup`. `smaps` itself would say more, but must not be read from a
//! process that is growing: the kernel walks a mapping again each time that it has grown, and the
//! process waits for each of those walks.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::procfs;
use crate::input::shared::maps::MapsLine;
use crate::record::heap::is_recorders_file;
use crate::record::records::{ResidentSize, TaskId};
use crate::snapshot::ProcessMapping;

/// The zeroed variables of the preloaded library take less than this.
const MAX_LIBRARY_VARIABLES: u64 = 2 << 20;

/// What one walk of a process's page tables found.
#[derive(Clone, Copy)]
pub struct Shares {
    /// What `status` said just after.
    pub status: ResidentSize,
    /// The program's own size, in which each page is divided among the processes that have it.
    pub proportional: ResidentSize,
    /// The anonymous bytes that are other processes' shares.
    pub of_others: u64,
    /// The anonymous bytes that are its share of the recorder's library.
    pub of_recorder: u64,
}

/// The mappings of the process of `task`, in order of address.
pub fn mappings(task: TaskId) -> Vec<ProcessMapping> {
    parse(&procfs::read(task, "maps").unwrap_or_default())
}

fn parse(text: &str) -> Vec<ProcessMapping> {
    let mut mappings: Vec<ProcessMapping> = Vec::new();
    for line in text.lines().filter_map(MapsLine::parse) {
        // A mapping that grows while the list is read comes again.
        while mappings
            .pop_if(|last| last.range.end > line.start)
            .is_some()
        {}
        let follows_library = mappings.last().is_some_and(|last| {
            last.is_recorders && last.path.contains(".so") && last.range.end == line.start
        });
        let is_library_variables = follows_library
            && line.path.is_empty()
            && line.end - line.start < MAX_LIBRARY_VARIABLES;
        mappings.push(ProcessMapping {
            range: line.start..line.end,
            path: line.path.to_owned(),
            permissions: line.permissions.to_owned(),
            is_recorders: is_recorders_file(line.path) || is_library_variables,
        });
    }
    mappings
}

impl Shares {
    /// Reads those of the process of `task`, which has these `mappings`. It takes about 10 ms for a
    /// gigabyte, and needs Linux 5.3.
    pub fn read(task: TaskId, mappings: &[ProcessMapping]) -> Option<Self> {
        let rollup = procfs::read(task, "smaps_rollup")?;
        let bytes = |key| procfs::kibibytes(procfs::field(&rollup, key)?);
        let status = procfs::resident_size(task)?;
        let ours = recorders_size(task, mappings, status);
        // The recorder's pages are taken to be as widely shared as the others of their kind.
        let without = |proportional: u64, all: u64, ours: u64| {
            let own = u128::from(all.saturating_sub(ours));
            (u128::from(proportional) * own / u128::from(all.max(1))) as u64
        };
        let (anonymous, share) = (bytes("Anonymous")?, bytes("Pss_Anon")?);
        let proportional = ResidentSize {
            anonymous: without(share, anonymous, ours.anonymous),
            files: without(bytes("Pss_File")?, status.files, ours.files),
            shared: without(bytes("Pss_Shmem")?, status.shared, ours.shared),
            peak: 0,
        };
        Some(Self {
            status,
            proportional,
            of_others: anonymous.saturating_sub(share),
            of_recorder: share - proportional.anonymous,
        })
    }
}

/// The resident bytes of the recorder's mappings, in a process of the size `status`.
fn recorders_size(task: TaskId, mappings: &[ProcessMapping], status: ResidentSize) -> ResidentSize {
    let mut size = ResidentSize::default();
    let Ok(pagemap) = File::open(procfs::path(task, "pagemap")) else {
        return size;
    };
    let page = procfs::page_bytes() as u64;
    for mapping in mappings.iter().filter(|mapping| mapping.is_recorders) {
        let Range { start, end } = mapping.range;
        let mut entries = vec![0u64; ((end - start) / page).min(1 << 12) as usize];
        let bytes = bytemuck::cast_slice_mut(&mut entries);
        pagemap.read_at(bytes, start / page * 8).ok();
        // The ring is an ordinary file where there is no tmpfs.
        let is_shared_memory = mapping.permissions.ends_with('s') && status.shared > 0;
        for entry in entries {
            match [63, 61, 56].map(|bit| entry >> bit & 1 == 1) {
                [true, false, true] => size.anonymous += page,
                [true, true, _] if is_shared_memory => size.shared += page,
                [true, true, _] => size.files += page,
                _ => {}
            }
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorders_mappings_are_marked_and_one_that_grew_is_listed_once() {
        let mappings = parse(
            "1000-8000 rw-p 0 00:00 0 [heap]\n\
             1000-9000 rw-p 0 00:00 0 [heap]\n\
             d000-e000 rw-s 0 00:02 3 /dev/shm/trace-heap-ring-a/b\n\
             e000-f000 rw-p 0 fe:00 4 /var/libtrace-heap-1.so\n\
             f000-11000 rw-p 0 00:00 0\n\
             11000-12000 rw-p 0 00:00 0\n",
        );
        let ends = mappings
            .iter()
            .map(|one| (one.range.end >> 12, one.is_recorders));
        let expected = [(9, false), (14, true), (15, true), (17, true), (18, false)];
        assert_eq!(Vec::from_iter(ends), expected);
    }
}
