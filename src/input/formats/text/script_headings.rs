//! Caches the latest headings of `perf script` text. Most headings differ from one of them only in
//! their time, and so need not be parsed again.

use std::ops::Range;

use super::script_line::{SampleHeading, time};

/// A line, and what it was parsed to.
#[derive(Default)]
struct CachedHeading {
    line: Vec<u8>,
    numbers: SampleHeading<'static>,
    /// Where the time, the thread's name and the event are in `line`.
    parts: [Range<usize>; 3],
}

/// The last few distinct headings, which are replaced in turn.
#[derive(Default)]
pub struct RecentHeadings {
    known: [CachedHeading; 8],
    next: usize,
}

impl RecentHeadings {
    /// The heading that `line` is, if it differs from a cached one only in its time.
    #[inline]
    pub fn find<'a>(&self, line: &'a [u8]) -> Option<SampleHeading<'a>> {
        let is_alike = |CachedHeading {
                            line: other,
                            parts: [time, ..],
                            ..
                        }: &&CachedHeading| {
            other.len() == line.len()
                && other[..time.start] == line[..time.start]
                && other[time.end..] == line[time.end..]
        };
        let known = self.known.iter().find(is_alike)?;
        let [time_word, comm, event] = known.parts.clone().map(|part| &line[part]);
        Some(SampleHeading {
            time: Some(time(time_word)?),
            time_word,
            comm,
            event,
            ..known.numbers
        })
    }

    /// Caches `heading`, which `line` was parsed to. One with a payload or a frame is left out,
    /// since it is unlikely to come again.
    pub fn remember(&mut self, line: &[u8], heading: &SampleHeading<'_>) {
        let &SampleHeading {
            time_word,
            comm,
            event,
            payload,
            frame,
            ..
        } = heading;
        if time_word.is_empty() || !payload.is_empty() || !frame.is_empty() {
            return;
        }
        let place = |part: &[u8]| {
            part.first()
                .and_then(|first| line.element_offset(first))
                .map_or(0..0, |start| start..start + part.len())
        };
        self.next = (self.next + 1) % self.known.len();
        let known = &mut self.known[self.next];
        line.clone_into(&mut known.line);
        known.numbers = heading.numbers();
        known.parts = [time_word, comm, event].map(place);
    }
}
