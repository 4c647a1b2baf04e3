//! Reads another process's memory in large pieces, and only where it has pages.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::record::linux::procfs;
use crate::record::records::TaskId;

pub const PAGE: u64 = 4096;
pub const WORD: u64 = 8;
/// The most that is read at a time. It fits in the second-level cache.
const PIECE_BYTES: u64 = 256 << 10;
/// How many entries of `pagemap` are read at a time.
const PAGEMAP_ENTRIES: u64 = 8 << 10;

/// Which pages of a range are worth reading. Reading any other would make it resident.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    /// Those that are in memory or in swap.
    Touched,
    /// Those of a private mapping that the process has written to.
    Written,
}

impl Pages {
    /// Whether they include the page with this entry in `pagemap`.
    fn include(self, entry: u64) -> bool {
        let [is_present, is_swapped, is_of_file] = [63, 62, 61].map(|bit| entry >> bit & 1 == 1);
        (is_present || is_swapped) && (self == Self::Touched || !is_of_file)
    }
}

/// The memory of one process.
pub struct ProcessReader {
    /// A thread that has not ended. The files of one that has show no memory.
    pub task: TaskId,
    memory: File,
    /// Some sandboxes have none, and every page is then read.
    pagemap: Option<File>,
    buffer: Vec<u64>,
}

impl ProcessReader {
    pub fn open(task: TaskId) -> io::Result<Self> {
        Ok(Self {
            task,
            memory: File::open(procfs::path(task, "mem"))?,
            pagemap: File::open(procfs::path(task, "pagemap")).ok(),
            buffer: Vec::new(),
        })
    }

    /// The words at `address`, if they are all mapped.
    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let mut words = [0; COUNT];
        let bytes = bytemuck::cast_slice_mut(&mut words);
        self.memory.read_exact_at(bytes, address).ok()?;
        Some(words)
    }

    /// Calls `visit` with the address and the words of each piece of `range` that is in `pages`, in
    /// order. A page that cannot be read is passed over.
    pub fn visit(&mut self, range: Range<u64>, pages: Pages, mut visit: impl FnMut(u64, &[u64])) {
        let range = range.start.next_multiple_of(WORD)..range.end - range.end % WORD;
        // Asking about one page costs as much as reading it.
        if pages == Pages::Touched && range.end.saturating_sub(range.start) <= PAGE {
            return self.visit_all(range, &mut visit);
        }
        let (mut page, end) = (range.start / PAGE, range.end.div_ceil(PAGE));
        while page < end {
            let mut entries = vec![0; PAGEMAP_ENTRIES.min(end - page) as usize];
            let is_known = self.pagemap.as_ref().is_some_and(|pagemap| {
                let bytes = bytemuck::cast_slice_mut(&mut entries);
                pagemap.read_exact_at(bytes, page * WORD).is_ok()
            });
            let is_wanted = |entry: u64| !is_known || pages.include(entry);
            for run in entries.chunk_by(|&a, &b| is_wanted(a) == is_wanted(b)) {
                let start = range.start.max(page * PAGE);
                page += run.len() as u64;
                if is_wanted(run[0]) {
                    self.visit_all(start..range.end.min(page * PAGE), &mut visit);
                }
            }
        }
    }

    fn visit_all(&mut self, mut range: Range<u64>, visit: &mut impl FnMut(u64, &[u64])) {
        while !range.is_empty() {
            let count = (PIECE_BYTES.min(range.end - range.start) / WORD) as usize;
            self.buffer.resize(count.max(self.buffer.len()), 0);
            let bytes = bytemuck::cast_slice_mut(&mut self.buffer[..count]);
            match self.memory.read_at(bytes, range.start) {
                // The process has gone.
                Ok(0) => return,
                Ok(bytes) => {
                    visit(range.start, &self.buffer[..bytes / WORD as usize]);
                    range.start += bytes as u64;
                }
                Err(_) => range.start = (range.start + 1).next_multiple_of(PAGE),
            }
        }
    }
}
