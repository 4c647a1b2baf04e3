//! The lines that are not events: headings, and marks where events are missing.

use super::line::split_buffer;
use crate::diagnostics::ReadingNotice;
use crate::input::formats::text::decimal;
use crate::model::Catalog;

/// Whether a line is one that trace-cmd prints before the events.
pub fn is_preamble(line: &[u8]) -> bool {
    line.starts_with(b"cpus=")
        || line.starts_with(b"version = ")
        || (line.starts_with(b"CPU ") && line.ends_with(b" is empty"))
}

/// Whether a line is `CPU:0 [LOST 12 EVENTS]`, or trace-cmd's `CPU:0 [12 EVENTS DROPPED]`. The number may be left out.
fn is_loss(line: &[u8]) -> bool {
    line.starts_with(b"CPU:") && memchr::memmem::find(line, b"EVENTS").is_some()
}

/// What the lines that are not events say of events that are missing.
#[derive(Default)]
pub struct Losses {
    /// How many the header says were overwritten.
    overwritten: u64,
    /// A CPU's oldest event that was not overwritten comes next.
    is_buffer_starting: bool,
}

impl Losses {
    /// Whether the line is a comment or a mark, and so has been dealt with.
    pub fn take(&mut self, catalog: &mut Catalog, line: &[u8]) -> bool {
        let mut numbers = line
            .split(|byte| !byte.is_ascii_digit())
            .filter_map(decimal);
        if line.starts_with(b"# entries-in-buffer/entries-written:") {
            let kept = numbers.next().unwrap_or(0);
            self.overwritten = numbers.next().unwrap_or(0).saturating_sub(kept);
        } else if line.starts_with(b"##### CPU ") {
            self.is_buffer_starting = true;
        } else if is_loss(line) {
            catalog.lost_events = catalog
                .lost_events
                .saturating_add(numbers.nth(1).unwrap_or(1));
        } else {
            return line.trim_ascii().is_empty() || line.starts_with(b"#") || is_preamble(line);
        }
        true
    }

    /// Takes a mark or a preamble that trace-cmd printed after the name of a buffer, or after the blanks that stand for
    /// the top-level one, and returns that name. `None` if the line is neither.
    pub fn take_after_buffer<'a>(
        &mut self,
        catalog: &mut Catalog,
        line: &'a [u8],
    ) -> Option<&'a [u8]> {
        let (buffer, rest) = split_buffer(line).unwrap_or((b"", line.trim_ascii_start()));
        ((is_loss(rest) || is_preamble(rest)) && self.take(catalog, rest)).then_some(buffer)
    }

    /// Sees the time of each event.
    pub fn saw(&mut self, catalog: &mut Catalog, time: u64) {
        if std::mem::take(&mut self.is_buffer_starting) {
            catalog.complete_from = Some(time);
        }
    }

    pub fn report(&self, catalog: &mut Catalog) {
        if let count @ 1.. = catalog.lost_events.saturating_add(self.overwritten) {
            catalog.warn(ReadingNotice::LostKernelEvents { count });
            catalog.lost_events = count;
        }
    }
}
