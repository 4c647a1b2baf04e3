//! The address space of a process that is in a core file.
//!
//! A core leaves out the parts of files that the process has not written to, so those are read from
//! its binaries. Nor does it say which pages were resident: one that was never touched is stored as
//! zeros. So a page counts as resident if it has any other byte.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use crate::diagnostics::{Error, Result};
use crate::input::formats::core::{CoreFile, CoreMappedFile, CoreSegment};
use crate::model::Map;
use crate::snapshot::areas::overlap;
use crate::snapshot::memory::{Memory, PAGE, Pages, WORD};
use crate::snapshot::process::ProcessMapping;
use crate::symbols::locate::binary::Binary;

pub struct CoreMemory<'a> {
    core: &'a CoreFile,
    /// The binaries that have been found, by their paths in the core.
    pub binaries: Map<&'a str, Arc<Binary>>,
    /// The first failure to read the file, after which no result can be trusted.
    failure: OnceCell<Error>,
}

impl<'a> CoreMemory<'a> {
    pub fn new(core: &'a CoreFile) -> Self {
        Self {
            core,
            binaries: Map::default(),
            failure: OnceCell::new(),
        }
    }

    /// Fails if any read has.
    pub fn finish(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// The segments that end above `address`.
    fn segments_from(&self, address: u64) -> &'a [CoreSegment] {
        let segments = &self.core.segments;
        &segments[segments.partition_point(|one| one.addresses.end <= address)..]
    }

    fn file_at(&self, address: u64) -> Option<&'a CoreMappedFile> {
        let files = &self.core.notes.files;
        let index = files.partition_point(|one| one.addresses.end <= address);
        files
            .get(index)
            .filter(|one| one.addresses.start <= address)
    }

    /// The mappings, much as `/proc/PID/maps` had them. gdb writes no segment for one that it
    /// leaves out, and a core does not say which were shared.
    pub fn mappings(&self) -> Vec<ProcessMapping> {
        const SHARED: [&str; 4] = ["/dev/zero", "/dev/shm/", "/SYSV", "/memfd:"];
        let mapping = |range: Range<u64>, path: &str, permissions| ProcessMapping {
            range,
            path: path.to_owned(),
            permissions,
            is_recorders: path.contains("trace-heap"),
        };
        let of_segment = |segment: &CoreSegment| {
            let path = match self.file_at(segment.addresses.start) {
                Some(file) => &file.path,
                None if segment.addresses.contains(&self.core.notes.in_main_stack) => "[stack]",
                None => "",
            };
            let is_shared = SHARED.iter().any(|start| path.starts_with(start))
                && !self.binaries.contains_key(path);
            let letters = [
                if segment.is_readable { 'r' } else { '-' },
                if segment.is_writable { 'w' } else { '-' },
                if segment.is_code { 'x' } else { '-' },
                if is_shared { 's' } else { 'p' },
            ];
            mapping(segment.addresses.clone(), path, String::from_iter(letters))
        };
        let mut mappings = Vec::from_iter(self.core.segments.iter().map(of_segment));
        let listed = RangeSet::from_iter(mappings.iter().map(|one| one.range.clone()));
        for file in &self.core.notes.files {
            let parts = listed.gaps(&file.addresses);
            mappings.extend(parts.map(|part| mapping(part, &file.path, "r--p".to_owned())));
        }
        mappings.sort_by_key(|mapping| mapping.range.start);
        mappings
    }

    /// Reads from one segment or one mapping of a binary, and returns the number of bytes.
    fn read_part(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        let segment = self.segments_from(address).first();
        let segment = segment.filter(|one| one.addresses.start <= address);
        let up_to = |end: u64| (end - address).min(into.len() as u64) as usize;
        if let Some(segment) = segment.filter(|one| stored(one).contains(&address)) {
            let count = up_to(stored(segment).end);
            let offset = segment.stored.start + (address - segment.addresses.start);
            let outcome = self.core.read_at(offset, &mut into[..count]);
            return outcome
                .map(|()| count)
                .map_err(|error| self.failure.set(error))
                .ok();
        }
        let file = self.file_at(address)?;
        let offset = file.offset.checked_add(address - file.addresses.start)?;
        let bytes = &self.binaries.get(&*file.path)?.file.bytes;
        let bytes = bytes.get(usize::try_from(offset).ok()?..)?;
        let count = up_to(file.addresses.end).min(bytes.len());
        into[..count].copy_from_slice(&bytes[..count]);
        Some(count).filter(|&count| count > 0)
    }

    /// The pages of `range` that are not all zeros.
    fn add_used_pages(&self, range: Range<u64>, runs: &mut Vec<Range<u64>>) {
        let pages = range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE);
        (self as &dyn Memory).visit(pages, Pages::All, |start, words| {
            let pages = (start..).step_by(PAGE as usize);
            for (page, words) in pages.zip(words.chunks((PAGE / WORD) as usize)) {
                if words.iter().any(|&word| word != 0) {
                    let part = overlap(&(page..page + PAGE), &range);
                    match runs.last_mut().filter(|run| run.end == part.start) {
                        Some(run) => run.end = part.end,
                        None => runs.push(part),
                    }
                }
            }
        });
    }
}

/// The addresses of the part of `segment` that is in the file.
fn stored(segment: &CoreSegment) -> Range<u64> {
    let start = segment.addresses.start;
    start..start + (segment.stored.end - segment.stored.start)
}

impl Memory for CoreMemory<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        let mut done = 0;
        while done < into.len()
            && let Some(count) = self.read_part(address + done as u64, &mut into[done..])
        {
            done += count;
        }
        Some(done).filter(|&done| done > 0)
    }

    fn runs(&self, range: Range<u64>, pages: Pages) -> Vec<Range<u64>> {
        let mut runs = Vec::new();
        let segments = self.segments_from(range.start).iter();
        for segment in segments.take_while(|one| one.addresses.start < range.end) {
            let part = overlap(&stored(segment), &range);
            // Code and the start of a binary may be dumped although nothing has written to them.
            let is_as_in_file = |file: &CoreMappedFile| {
                !segment.is_writable && (segment.is_code || file.offset == 0)
            };
            let is_clean = self
                .file_at(segment.addresses.start)
                .is_some_and(is_as_in_file);
            match pages {
                _ if part.is_empty() => {}
                Pages::Written | Pages::Anonymous | Pages::Exclusive if is_clean => {}
                Pages::All | Pages::Touched | Pages::Written => runs.push(part),
                Pages::Anonymous | Pages::Exclusive => self.add_used_pages(part, &mut runs),
            }
        }
        runs
    }
}
