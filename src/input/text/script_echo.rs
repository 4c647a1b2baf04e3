//! Finds the outer frames that a sample has in common with the last one of its thread. One comparison of text that is
//! still in the cache then stands for most of its lines.

use std::ops::Range;

use memchr::memmem::Finder;

use crate::model::Slices;

/// Threads take turns in the text, and those that share a place merely find less in common.
const THREADS_KEPT: usize = 16;

/// A call chain, in which each line gave one frame.
#[derive(Clone, Default)]
struct Chain {
    text: Range<usize>,
    frames: Range<usize>,
}

/// The chain that is being read.
struct Open {
    place: usize,
    text: Range<usize>,
    first_frame: usize,
    first_line: u64,
}

/// The end of a chain, as it was seen before.
#[derive(Clone, Default)]
pub struct Echo {
    pub text: Range<usize>,
    /// Where the earlier chain has those frames.
    pub frames: Range<usize>,
}

/// For one chunk of text. Positions are in that, and in the list of its frames.
pub struct Echoes<'t> {
    text: &'t [u8],
    blank_line: Finder<'static>,
    /// Where the next blank line starts, as far as that has been looked for.
    chain_end: usize,
    latest: [Chain; THREADS_KEPT],
    open: Option<Open>,
}

impl<'t> Echoes<'t> {
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, blank_line: Finder::new(b"\n\n"), chain_end: 0, latest: Default::default(), open: None }
    }

    /// A chain of `thread` starts at `at`, after `line` lines that gave `frames`. Their texts are in `lines`.
    pub fn start(&mut self, at: usize, line: u64, thread: u64, frames: &[u32], lines: &Slices<u8>) -> Echo {
        // If lines end otherwise, a blank one is far off or missing, and must not be looked for again and again.
        if at < self.chain_end {
            self.open = None;
            return Echo::default();
        }
        self.chain_end = self.blank_line.find(&self.text[at..]).map_or(usize::MAX, |end| at + end + 1);
        let Some(text) = self.text.get(at..self.chain_end) else { return Echo::default() };
        let place = thread as usize % THREADS_KEPT;
        self.open = Some(Open { place, text: at..self.chain_end, first_frame: frames.len(), first_line: line });
        let earlier = &self.latest[place];
        let equal_bytes = common_end(text, &self.text[earlier.text.clone()]);
        let mut first = earlier.frames.end;
        let mut bytes = 0;
        for &frame in frames[earlier.frames.clone()].iter().rev() {
            let longer = bytes + lines.get(frame as usize).len();
            // The end of the line before must be equal too.
            if longer >= equal_bytes {
                break;
            }
            bytes = longer;
            first -= 1;
        }
        Echo { text: self.chain_end - bytes..self.chain_end, frames: first..earlier.frames.end }
    }

    /// The text up to `at` has been read, and had `line` lines and `frames` frames.
    #[inline]
    pub fn pass(&mut self, at: usize, line: u64, frames: usize) {
        let Some(open) = self.open.take_if(|open| open.text.end == at) else { return };
        let frames = open.first_frame..frames;
        if frames.len() as u64 == line - open.first_line {
            self.latest[open.place] = Chain { text: open.text, frames };
        }
    }
}

/// How many bytes at their ends are equal, give or take a few too few.
fn common_end(one: &[u8], other: &[u8]) -> usize {
    const BLOCK: usize = 16;
    let [one, other] = [one, other].map(|text| text.as_rchunks::<BLOCK>().1.iter().rev());
    one.zip(other).take_while(|(ours, theirs)| ours == theirs).count() * BLOCK
}
