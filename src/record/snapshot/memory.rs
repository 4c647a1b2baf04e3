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
    /// Every one. A shared file has contents that this process's page table need not show.
    All,
    /// Those that are in memory or in swap.
    Touched,
    /// Those of a private mapping that the process has written to.
    Written,
    /// Those of the written ones that are in memory.
    Anonymous,
    /// Those of the anonymous ones that no other process has.
    Exclusive,
}

/// The memory of one process.
pub struct ProcessReader {
    /// A thread that has not ended. The files of one that has show no memory.
    pub task: TaskId,
    memory: File,
    /// Some sandboxes have none, and every page is then read.
    pagemap: Option<File>,
    buffer: Vec<u64>,
    /// Whether to pass over the pages that a fork still shares with its parent.
    pub skips_inherited: bool,
}

impl ProcessReader {
    pub fn open(task: TaskId) -> io::Result<Self> {
        Ok(Self {
            task,
            memory: File::open(procfs::path(task, "mem"))?,
            pagemap: File::open(procfs::path(task, "pagemap")).ok(),
            buffer: Vec::new(),
            skips_inherited: false,
        })
    }

    pub fn has_pagemap(&self) -> bool {
        self.pagemap.is_some()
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
        for run in self.runs(range, pages) {
            self.visit_all(run, &mut visit);
        }
    }

    /// The parts of `range` that are in `pages`, in order.
    pub fn runs(&self, range: Range<u64>, pages: Pages) -> Vec<Range<u64>> {
        let mut runs = Vec::new();
        let (mut page, end) = (range.start / PAGE, range.end.div_ceil(PAGE));
        while page < end {
            let mut entries = vec![0; PAGEMAP_ENTRIES.min(end - page) as usize];
            let is_known = self.pagemap.as_ref().is_some_and(|pagemap| {
                let bytes = bytemuck::cast_slice_mut(&mut entries);
                pagemap.read_exact_at(bytes, page * WORD).is_ok()
            });
            let is_wanted = |entry: u64| !is_known || self.is_among(pages, entry);
            for run in entries.chunk_by(|&a, &b| is_wanted(a) == is_wanted(b)) {
                let start = range.start.max(page * PAGE);
                page += run.len() as u64;
                runs.extend(is_wanted(run[0]).then(|| start..range.end.min(page * PAGE)));
            }
        }
        runs
    }

    /// Whether the page with this entry in `pagemap` is among `pages`.
    fn is_among(&self, pages: Pages, entry: u64) -> bool {
        let [is_present, is_swapped, is_of_file, is_exclusive] =
            [63, 62, 61, 56].map(|bit| entry >> bit & 1 == 1);
        let is_skipped = self.skips_inherited && is_present && !is_of_file && !is_exclusive;
        let is_touched = (is_present || is_swapped) && !is_skipped;
        match pages {
            Pages::All => true,
            Pages::Touched => is_touched,
            Pages::Written => is_touched && !is_of_file,
            Pages::Anonymous => is_present && !is_of_file,
            Pages::Exclusive => is_present && !is_of_file && is_exclusive,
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
