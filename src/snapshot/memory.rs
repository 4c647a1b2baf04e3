//! Reads the memory of a process in large pieces, and only where it has pages.

use std::ops::Range;

pub const PAGE: u64 = 4096;
pub const WORD: u64 = 8;
/// The most that is read at a time. It fits in the second-level cache.
const PIECE_BYTES: u64 = 256 << 10;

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

/// The memory of one process, be that running or in a core file.
pub trait Memory {
    /// Reads from `address` for as long as there is memory, and returns the number of bytes. It is
    /// `None` if that address cannot be read, and 0 if the process has gone.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<usize>;

    /// The parts of `range` that are in `pages`, in order.
    fn runs(&self, range: Range<u64>, pages: Pages) -> Vec<Range<u64>>;
}

impl dyn Memory + '_ {
    /// The words at `address`, if they are all mapped.
    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let mut words = [0; COUNT];
        let count = self.read(address, bytemuck::cast_slice_mut(&mut words))?;
        (count == size_of_val(&words)).then_some(words)
    }

    /// Up to `most` bytes at `address`, as far as they are mapped.
    pub fn bytes(&self, address: u64, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let count = self.read(address, &mut bytes);
        bytes.truncate(count.unwrap_or(0));
        bytes
    }

    /// Calls `visit` with the address and the words of each piece of `range` that is in `pages`, in
    /// order. A page that cannot be read is passed over.
    pub fn visit(&self, range: Range<u64>, pages: Pages, mut visit: impl FnMut(u64, &[u64])) {
        let range = range.start.next_multiple_of(WORD)..range.end - range.end % WORD;
        // Asking about one page costs as much as reading it.
        let runs = match pages == Pages::Touched && range.end.saturating_sub(range.start) <= PAGE {
            true => vec![range],
            false => self.runs(range, pages),
        };
        let mut buffer = Vec::new();
        for mut run in runs {
            while !run.is_empty() {
                let count = (PIECE_BYTES.min(run.end - run.start) / WORD) as usize;
                buffer.resize(count.max(buffer.len()), 0);
                match self.read(run.start, bytemuck::cast_slice_mut(&mut buffer[..count])) {
                    Some(0) => return,
                    Some(bytes) => {
                        visit(run.start, &buffer[..bytes / WORD as usize]);
                        run.start += bytes as u64;
                    }
                    None => run.start = (run.start + 1).next_multiple_of(PAGE),
                }
            }
        }
    }
}

/// Reads a few words at a time, mostly in rising order of address. It reads further ahead for as
/// long as they lie close together.
pub struct WordCursor<'a> {
    memory: &'a dyn Memory,
    /// The address of `window`.
    start: u64,
    window: Vec<u64>,
}

impl<'a> WordCursor<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self {
            memory,
            start: 0,
            window: Vec::new(),
        }
    }

    /// The words at `address`, which is aligned, if they are all mapped.
    #[inline]
    pub fn words<const COUNT: usize>(&mut self, address: u64) -> Option<[u64; COUNT]> {
        let index = usize::try_from(address.wrapping_sub(self.start) / WORD).unwrap_or(usize::MAX);
        match self.window.get(index..).and_then(<[u64]>::first_chunk) {
            Some(&words) => Some(words),
            None => self.fill(address).first_chunk().copied(),
        }
    }

    #[cold]
    fn fill(&mut self, address: u64) -> &[u64] {
        const MIN_WORDS: usize = 8;
        const MAX_WORDS: usize = 8 << 10;
        let end = self.start.wrapping_add(self.window.len() as u64 * WORD);
        // A system call costs about as much as copying two pages.
        let count = match address.abs_diff(end) < 2 * PAGE {
            true => (4 * self.window.len()).clamp(MIN_WORDS, MAX_WORDS),
            false => MIN_WORDS,
        };
        self.window.resize(count, 0);
        let bytes = self
            .memory
            .read(address, bytemuck::cast_slice_mut(&mut self.window));
        self.window.truncate(bytes.unwrap_or(0) / WORD as usize);
        self.start = address;
        &self.window
    }
}
