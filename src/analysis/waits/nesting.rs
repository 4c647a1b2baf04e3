//! Gives nested spans their self time, so that each moment counts once, for the innermost selected
//! span.

use crate::analysis::{Span, StackRow};
use crate::model::{ThreadId, TimeRange};

/// A span that has begun, and whose time has not all been counted.
struct OpenRow {
    row: StackRow,
    end: u64,
}

/// The nested spans of one thread.
#[derive(Default)]
struct ThreadNesting {
    /// The spans that enclose `counted_until`, outermost first.
    open: Vec<OpenRow>,
    /// All the thread's time before this has been emitted.
    counted_until: u64,
}

impl ThreadNesting {
    /// Counts the time up to `time`, and forgets the spans that end by then.
    fn advance(&mut self, time: u64, emit: &mut impl FnMut(StackRow)) {
        while let Some(top) = self.open.last_mut() {
            let until = top.end.min(time).max(self.counted_until);
            // A span is one hit, in the first of its pieces.
            if until > self.counted_until || top.row.hits > 0 {
                emit(StackRow {
                    time: self.counted_until,
                    weight: until - self.counted_until,
                    ..top.row
                });
                top.row.hits = 0;
            }
            self.counted_until = until;
            if top.end > time {
                break;
            }
            self.open.pop();
        }
        self.counted_until = self.counted_until.max(time);
    }
}

/// Cuts spans into the pieces that no inner span covers. If A lasts from 0 to 10 and B from 2 to 5,
/// the pieces are A from 0 to 2, B from 2 to 5, and A from 5 to 10.
#[derive(Default)]
pub struct Nesting {
    /// Indexed by `ThreadId`.
    threads: Vec<ThreadNesting>,
}

impl Nesting {
    /// Takes a span as its `row`, of which `part` is in the time slice, and emits the pieces that
    /// end before it starts. A thread's spans must come in order of their starts, outermost first.
    pub fn add(&mut self, row: StackRow, part: TimeRange, mut emit: impl FnMut(StackRow)) {
        let nesting = self.nesting(row.thread);
        nesting.advance(part.start, &mut emit);
        nesting.open.push(OpenRow { row, end: part.end });
    }

    fn nesting(&mut self, thread: ThreadId) -> &mut ThreadNesting {
        if self.threads.len() <= thread.index() {
            self.threads
                .resize_with(thread.index() + 1, ThreadNesting::default);
        }
        &mut self.threads[thread.index()]
    }

    /// Emits the remaining pieces.
    pub fn finish(&mut self, mut emit: impl FnMut(StackRow)) {
        self.threads
            .iter_mut()
            .for_each(|nesting| nesting.advance(u64::MAX, &mut emit));
    }

    /// Puts spans that were held back in the order that [`add`](Self::add) needs.
    pub fn sort(spans: &mut [Span]) {
        if spans.iter().any(Span::nests) {
            spans.sort_by_key(|span| (span.time.start, std::cmp::Reverse(span.time.end)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::testing::Random;
    use crate::model::StackId;

    #[test]
    fn each_moment_counts_once_for_the_innermost_span() {
        const END: u64 = 60;
        for seed in 0..200 {
            let mut random = Random(seed);
            let mut nesting = Nesting::default();
            let mut pieces = Vec::new();
            // Each of two threads has the ends of its open spans, and an owner for each moment.
            let mut ends = [vec![END], vec![END]];
            let mut expected = [[None; END as usize]; 2];
            let (mut start, mut spans) = (0, 0);
            while start < END {
                let thread = random.below(2) as usize;
                ends[thread].retain(|&end| end > start);
                let end = start + random.below(ends[thread].last().unwrap() - start + 1);
                ends[thread].push(end);
                let stack = StackId(spans);
                expected[thread][start as usize..end as usize].fill(Some(stack));
                let row = StackRow {
                    stack,
                    thread: ThreadId(thread as u32),
                    hits: 1,
                    ..StackRow::default()
                };
                nesting.add(row, TimeRange { start, end }, |piece| pieces.push(piece));
                spans += 1;
                start += random.below(5);
            }
            nesting.finish(|piece| pieces.push(piece));

            let mut owners = [[None; END as usize]; 2];
            let mut hits = vec![0; spans as usize];
            for piece in pieces {
                hits[piece.stack.index()] += piece.hits;
                for moment in piece.time..piece.time + piece.weight {
                    let owner = &mut owners[piece.thread.index()][moment as usize];
                    assert_eq!(owner.replace(piece.stack), None, "seed {seed}");
                }
            }
            assert_eq!(owners, expected, "seed {seed}");
            assert!(hits.iter().all(|&hits| hits == 1), "seed {seed}");
        }
    }
}
