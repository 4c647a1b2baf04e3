//! Runs an analysis over an input's events, whether they come from its file or were kept.

use super::selector::FilteredSink;
use super::{Analysis, EventFilter, EventSelector};
use crate::diagnostics::Result;
use crate::model::{Catalog, Conventions, Event, HeapCall, Needs, Sink, TimeRange};

/// The events of one input, which can be had as often as the question needs.
pub trait EventSource {
    fn conventions(&self) -> &'static Conventions;

    /// Pushes every event into `sink`, and returns the tables that they refer to.
    fn play(&mut self, sink: &mut dyn Sink) -> Result<&Catalog>;
}

/// An analysis that only lets the selection see the events' times.
struct PreviewAnalysis;

impl Analysis for PreviewAnalysis {
    fn needs(&self) -> Needs {
        Needs {
            stacks: false,
            heap: false,
        }
    }

    fn event(&mut self, _: &Catalog, _: &mut EventSelector<'_>, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn heap_calls(&mut self, calls: &[HeapCall]) -> usize {
        calls.len()
    }
}

/// What a first look at all the events tells.
#[derive(Clone, Copy)]
pub struct Preview {
    /// The part of the input's time that the slice covers.
    pub extent: TimeRange,
    pub sites: usize,
    pub events: u64,
    last: u64,
}

/// A feed, and the user's choice among its events.
pub struct Driver<'a> {
    source: &'a mut dyn EventSource,
    filter: &'a EventFilter,
    preview: Option<Preview>,
}

impl<'a> Driver<'a> {
    pub fn new(source: &'a mut dyn EventSource, filter: &'a EventFilter) -> Self {
        Self {
            source,
            filter,
            preview: None,
        }
    }

    /// Takes a pass of its own, the first time.
    pub fn preview(&mut self) -> Result<Preview> {
        if let Some(preview) = self.preview {
            return Ok(preview);
        }
        let mut selector = EventSelector::new(self.filter, 0);
        let catalog = self.source.play(&mut FilteredSink {
            selector: &mut selector,
            analysis: &mut PreviewAnalysis,
        })?;
        selector.range = self
            .filter
            .slice
            .resolve(selector.first.unwrap_or(0), selector.last);
        let events = selector
            .counts
            .iter()
            .fold(0u64, |sum, &count| sum.saturating_add(count));
        let preview = Preview {
            extent: selector.extent(),
            sites: catalog.sites.len(),
            events,
            last: selector.last,
        };
        Ok(*self.preview.insert(preview))
    }

    /// Shows every event to `analysis`.
    pub fn run(mut self, analysis: &mut impl Analysis) -> Result<(&'a Catalog, EventSelector<'a>)> {
        let last = if self.filter.slice.needs_end() {
            self.preview()?.last
        } else {
            0
        };
        let mut selector = EventSelector::new(self.filter, last);
        let catalog = self.source.play(&mut FilteredSink {
            selector: &mut selector,
            analysis,
        })?;
        Ok((catalog, selector))
    }
}
