//! Remembers recent headings of `perf script` text. Most differ from one of them only in their time.

use std::ops::Range;

use super::script_line::{Heading, time};

#[derive(Default)]
struct Known {
    line: Vec<u8>,
    numbers: Heading<'static>,
    /// Where the time, the thread's name and the event are.
    parts: [Range<usize>; 3],
}

#[derive(Default)]
pub struct RecentHeadings {
    known: [Known; 8],
    next: usize,
}

impl RecentHeadings {
    #[inline]
    pub fn find<'a>(&self, line: &'a [u8]) -> Option<Heading<'a>> {
        let is_alike = |Known {
                            line: other,
                            parts: [time, ..],
                            ..
                        }: &&Known| {
            other.len() == line.len()
                && other[..time.start] == line[..time.start]
                && other[time.end..] == line[time.end..]
        };
        let known = self.known.iter().find(is_alike)?;
        let [time_word, comm, event] = known.parts.clone().map(|part| &line[part]);
        Some(Heading {
            time: Some(time(time_word)?),
            time_word,
            comm,
            event,
            ..known.numbers
        })
    }

    /// `heading` is what `line` was parsed to. One with a payload or a frame is unlikely to come again.
    pub fn remember(&mut self, line: &[u8], heading: &Heading<'_>) {
        let &Heading {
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
