//! Spans that lie inside one another, as calls do. Each moment counts once, for the innermost span that is picked.

use crate::analysis::{Row, Span};
use crate::model::{ThreadId, TimeRange};

struct Open {
    row: Row,
    end: u64,
}

#[derive(Default)]
struct Track {
    /// Outermost first.
    open: Vec<Open>,
    /// The time up to which all has been counted.
    counted: u64,
}

impl Track {
    /// Counts the time up to `time`, and forgets the spans that end by then.
    fn advance(&mut self, time: u64, give: &mut impl FnMut(Row)) {
        while let Some(top) = self.open.last_mut() {
            let until = top.end.min(time).max(self.counted);
            // A span is one hit, in the first of its pieces.
            if until > self.counted || top.row.hits > 0 {
                give(Row {
                    time: self.counted,
                    weight: until - self.counted,
                    ..top.row
                });
                top.row.hits = 0;
            }
            self.counted = until;
            if top.end > time {
                break;
            }
            self.open.pop();
        }
        self.counted = self.counted.max(time);
    }
}

/// Cuts spans into the pieces that no inner one covers.
#[derive(Default)]
pub struct Nesting {
    /// By thread.
    tracks: Vec<Track>,
}

impl Nesting {
    /// Takes a span as its `row`, of which `part` is in the slice. A thread's spans come by their starts, outermost first.
    pub fn add(&mut self, row: Row, part: TimeRange, mut give: impl FnMut(Row)) {
        let track = self.track(row.thread);
        track.advance(part.start, &mut give);
        track.open.push(Open { row, end: part.end });
    }

    fn track(&mut self, thread: ThreadId) -> &mut Track {
        if self.tracks.len() <= thread.index() {
            self.tracks.resize_with(thread.index() + 1, Track::default);
        }
        &mut self.tracks[thread.index()]
    }

    pub fn finish(&mut self, mut give: impl FnMut(Row)) {
        self.tracks
            .iter_mut()
            .for_each(|track| track.advance(u64::MAX, &mut give));
    }

    /// Puts spans that were held back in the order that [`add`](Self::add) needs.
    pub fn sort(spans: &mut [Span]) {
        if spans.iter().any(Span::nests) {
            spans.sort_by_key(|span| (span.time.start, std::cmp::Reverse(span.time.end)));
        }
    }
}
