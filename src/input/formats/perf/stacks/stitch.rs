//! Implements `--stitch`, which guesses the missing callers of a stack that is deeper than its copy
//! from the same thread's earlier stacks. Equal addresses do not prove equal callers, so this is
//! never done unasked.

use crate::input::{WalkEnd, WalkedFrame, WalkedStack};
use crate::model::{Map, Set};

/// How many of a cut stack's outermost frames must be where an earlier stack had them, unless it
/// has fewer.
const FRAMES_TO_MATCH: usize = 2;
/// Once a thread has this many ambiguous frames, its stacks are no longer joined at all.
const MAX_AMBIGUOUS: usize = 1 << 16;

/// What a thread's earlier stacks have shown.
#[derive(Default)]
struct ThreadHistory {
    /// The callers in its latest whole stack that no sample has contradicted since, outermost
    /// first.
    known: Vec<WalkedFrame>,
    /// Frames that had one caller in a sample and another in the next. Finding one of these in
    /// place proves nothing.
    ambiguous: Set<WalkedFrame>,
}

/// Joins a cut stack to an earlier one where both have the same return addresses at the same stack
/// addresses, and the thread has never been seen to reach those frames by two ways.
#[derive(Default)]
pub struct StackStitcher {
    threads: Map<u32, ThreadHistory>,
}

impl StackStitcher {
    /// Learns from `walk`, and completes it if it is cut and can be. Each thread's walks must come
    /// in time order.
    pub fn join(&mut self, thread: u32, walk: &mut WalkedStack) {
        let thread = self.threads.entry(thread).or_default();
        thread.note_ambiguities(walk);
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

    /// Drops what is known of a thread that has ended.
    pub fn forget(&mut self, thread: u32) {
        self.threads.remove(&thread);
    }
}

impl ThreadHistory {
    /// The index of `frame` among the known callers, if it is there with the same stack pointer.
    fn position(&self, frame: WalkedFrame) -> Option<usize> {
        let position = self.known.partition_point(|known| known.sp > frame.sp);
        (self.known.get(position) == Some(&frame)).then_some(position)
    }

    /// Marks the frames of `walk` that are known with another caller as ambiguous.
    fn note_ambiguities(&mut self, walk: &WalkedStack) {
        // Both stacks are in the order of their addresses, so one pass finds the frames that they
        // share.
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
                && self.ambiguous.len() < MAX_AMBIGUOUS
            {
                self.ambiguous.insert(pair[0]);
            }
        }
    }

    /// How many of the known frames are the callers of the outermost frame of `walk`.
    fn likely_callers(&self, walk: &WalkedStack) -> Option<usize> {
        let callers = walk.frames.get(1..)?;
        let position = self.position(*callers.last()?)?;
        let matched = callers
            .iter()
            .rev()
            .zip(&self.known[position..])
            .take_while(|(ours, known)| ours == known);
        let is_matched = matched.count() >= FRAMES_TO_MATCH.min(callers.len());
        let is_ambiguous = self.ambiguous.len() >= MAX_AMBIGUOUS
            || self.known[..=position]
                .iter()
                .any(|frame| self.ambiguous.contains(frame));
        (is_matched && !is_ambiguous).then_some(position)
    }
}
