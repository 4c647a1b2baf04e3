//! Reads the lines that are not events: headers, and markers of lost events.

use super::line::split_buffer;
use crate::diagnostics::ReadingNotice;
use crate::input::shared::text::decimal;
use crate::model::Catalog;

/// Whether a line is one that trace-cmd prints before the events.
pub fn is_preamble(line: &[u8]) -> bool {
    line.starts_with(b"cpus=")
        || line.starts_with(b"version = ")
        || (line.starts_with(b"CPU ") && line.ends_with(b" is empty"))
}

/// Whether a line is `CPU:0 [LOST 12 EVENTS]`, or trace-cmd's `CPU:0 [12 EVENTS DROPPED]`. The
/// number may be left out.
fn is_loss(line: &[u8]) -> bool {
    line.starts_with(b"CPU:") && memchr::memmem::find(line, b"EVENTS").is_some()
}

/// Collects what headers and markers say about events that are missing from the file.
#[derive(Default)]
pub struct LossTracker {
    /// How many events the header says were overwritten in the ring buffer.
    overwritten: u64,
    /// Set by `##### CPU N buffer started ####`: the next event is the oldest of that CPU that was
    /// not overwritten.
    is_buffer_starting: bool,
}

impl LossTracker {
    /// Reads a blank line, a comment or a marker. Returns false for any other line.
    pub fn read_line(&mut self, catalog: &mut Catalog, line: &[u8]) -> bool {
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

    /// Reads a marker or a preamble that trace-cmd printed after the name of a buffer, or after the
    /// blanks that stand for the top-level buffer. Returns that name, or `None` if the line is
    /// neither.
    pub fn read_after_buffer_name<'a>(
        &mut self,
        catalog: &mut Catalog,
        line: &'a [u8],
    ) -> Option<&'a [u8]> {
        let (buffer, rest) = split_buffer(line).unwrap_or((b"", line.trim_ascii_start()));
        ((is_loss(rest) || is_preamble(rest)) && self.read_line(catalog, rest)).then_some(buffer)
    }

    /// Must be called for each event, to find the time from which every CPU's events are present.
    pub fn note_event_time(&mut self, catalog: &mut Catalog, time: u64) {
        if std::mem::take(&mut self.is_buffer_starting) {
            catalog.complete_from = Some(time);
        }
    }

    /// Warns of the events that were lost or overwritten, if there are any.
    pub fn report(&self, catalog: &mut Catalog) {
        if let count @ 1.. = catalog.lost_events.saturating_add(self.overwritten) {
            catalog.warn(ReadingNotice::LostKernelEvents { count });
            catalog.lost_events = count;
        }
    }
}
