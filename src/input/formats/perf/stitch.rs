//! `--stitch`: guesses the callers of stacks that are deeper than their copies from the same thread's earlier ones. Equal
//! addresses do not prove equal callers, so this is never done unasked.

use crate::input::{Walk, WalkEnd, WalkedFrame};
use crate::model::{Map, Set};

/// How many of a cut stack's outermost frames must be where an earlier stack had them, unless it has fewer.
const FRAMES_TO_MATCH: usize = 2;
/// Beyond this many doubtful frames, a thread's stacks are no longer joined at all.
const MOST_DOUBTFUL: usize = 1 << 16;

#[derive(Default)]
struct Thread {
    /// The callers in its latest whole stack that no sample has contradicted since, outermost first.
    known: Vec<WalkedFrame>,
    /// Frames that had one caller in a sample and another in the next. Finding one of these in place proves nothing.
    doubtful: Set<WalkedFrame>,
}

/// Joins a cut stack to an earlier one where both have the same return addresses at the same stack addresses, and the
/// thread has never been seen to reach those frames by two ways.
#[derive(Default)]
pub struct Stitcher {
    threads: Map<u32, Thread>,
}

impl Stitcher {
    /// Learns from `walk`, and completes it if it is cut and can be. Each thread's walks must come in time order.
    pub fn join(&mut self, thread: u32, walk: &mut Walk) {
        let thread = self.threads.entry(thread).or_default();
        thread.note_doubts(walk);
        if walk.end == WalkEnd::CopyEnded
            && let Some(count) = thread.likely_callers(walk)
        {
            walk.frames.extend(thread.known[..count].iter().rev());
            walk.end = WalkEnd::Joined;
        }
        if walk.end.is_whole() {
            thread.known.clear();
            thread.known.extend(walk.frames.iter().skip(1).rev());
        } else if let Some(outermost) = walk.frames.last() {
            thread.known.truncate(
                thread
                    .known
                    .partition_point(|frame| frame.sp > outermost.sp),
            );
        }
    }

    /// For a thread that has ended, or has called `exec`.
    pub fn forget(&mut self, thread: u32) {
        self.threads.remove(&thread);
    }
}

impl Thread {
    fn position(&self, frame: WalkedFrame) -> Option<usize> {
        let position = self.known.partition_point(|known| known.sp > frame.sp);
        (self.known.get(position) == Some(&frame)).then_some(position)
    }

    fn note_doubts(&mut self, walk: &Walk) {
        // Both stacks are in the order of their addresses, so one pass finds the frames that they share.
        let mut position = 0;
        for pair in walk.frames.windows(2).skip(1).rev() {
            while self
                .known
                .get(position)
                .is_some_and(|known| known.sp > pair[0].sp)
            {
                position += 1;
            }
            let is_shared = position > 0 && self.known.get(position) == Some(&pair[0]);
            if is_shared
                && self.known[position - 1] != pair[1]
                && self.doubtful.len() < MOST_DOUBTFUL
            {
                self.doubtful.insert(pair[0]);
            }
        }
    }

    /// How many of the known frames are the callers of the outermost frame of `walk`.
    fn likely_callers(&self, walk: &Walk) -> Option<usize> {
        let callers = walk.frames.get(1..)?;
        let position = self.position(*callers.last()?)?;
        let matched = callers
            .iter()
            .rev()
            .zip(&self.known[position..])
            .take_while(|(ours, known)| ours == known);
        let is_matched = matched.count() >= FRAMES_TO_MATCH.min(callers.len());
        let is_doubtful = self.doubtful.len() >= MOST_DOUBTFUL
            || self.known[..=position]
                .iter()
                .any(|frame| self.doubtful.contains(frame));
        (is_matched && !is_doubtful).then_some(position)
    }
}
