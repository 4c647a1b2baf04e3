//! Reads the memory of a running process through `/proc`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::record::linux::procfs;
use crate::record::records::TaskId;
use crate::snapshot::{Memory, PAGE, Pages, WORD};

/// How many entries of `pagemap` are read at a time.
const PAGEMAP_ENTRIES: u64 = 8 << 10;

/// The memory of one process.
pub struct ProcessReader {
    /// A thread that has not ended. The files of one that has show no memory.
    pub task: TaskId,
    memory: File,
    /// Some sandboxes have none, and every page is then read.
    pagemap: Option<File>,
    /// Whether to pass over the pages that a fork still shares with its parent.
    pub skips_inherited: bool,
}

impl ProcessReader {
    pub fn open(task: TaskId) -> io::Result<Self> {
        Ok(Self {
            task,
            memory: File::open(procfs::path(task, "mem"))?,
            pagemap: File::open(procfs::path(task, "pagemap")).ok(),
            skips_inherited: false,
        })
    }

    pub fn has_pagemap(&self) -> bool {
        self.pagemap.is_some()
    }

    /// The words at `address`, if they are all mapped.
    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        (self as &dyn Memory).words(address)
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
}

impl Memory for ProcessReader {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        // `process_vm_readv` is quicker, but it pins the pages. The process would then get copies
        // of all those that it shares with a fork.
        self.memory.read_at(into, address).ok()
    }

    fn runs(&self, range: Range<u64>, pages: Pages) -> Vec<Range<u64>> {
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
}
