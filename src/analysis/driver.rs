//! Runs an analysis over the events of an input, whether they are read from its file or replayed
//! from memory.

use super::selector::FilteredSink;
use super::{Analysis, EventFilter, EventSelector, RowDetail};
use crate::diagnostics::Result;
use crate::model::{Catalog, Conventions, Event, HeapCall, Needs, Sink, TimeRange};

/// The events of one input. They can be read more than once, since some requests take two passes.
pub trait EventSource {
    /// How the events of this input's format are to be understood.
    fn conventions(&self) -> &'static Conventions;

    /// Pushes every event into `sink`, and returns the tables that they refer to.
    fn read_into(&mut self, sink: &mut dyn Sink) -> Result<&Catalog>;
}

/// An analysis that does nothing, so that a pass only shows the selector the events' times.
struct PreviewAnalysis;

impl Analysis for PreviewAnalysis {
    fn needs(&self) -> Needs {
        Needs {
            stacks: false,
            heap: false,
        }
    }

    fn reads_payloads(&self) -> bool {
        false
    }

    fn sums_by(&self) -> Option<RowDetail> {
        Some(RowDetail::default())
    }

    fn event(&mut self, _: &Catalog, _: &mut EventSelector<'_>, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn heap_calls(&mut self, calls: &[HeapCall]) -> usize {
        calls.len()
    }
}

/// What a first pass over all the events finds out, for an analysis that must know it in advance.
#[derive(Clone, Copy)]
pub struct Preview {
    /// The part of the input's time that the slice covers.
    pub extent: TimeRange,
    /// The number of allocation sites in the input.
    pub sites: usize,
    /// The number of events in the input, selected or not.
    pub events: u64,
    /// The time of the last event, from which a slice such as "the last second" is counted.
    last: u64,
}

/// Reads the events of a source into an analysis, under the user's filter.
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

    /// Finds the input's extent and size. The first call takes a pass over all the events.
    pub fn preview(&mut self) -> Result<Preview> {
        if let Some(preview) = self.preview {
            return Ok(preview);
        }
        let mut selector = EventSelector::new(self.filter, 0);
        let catalog = self.source.read_into(&mut FilteredSink {
            selector: &mut selector,
            analysis: &mut PreviewAnalysis,
        })?;
        let first = selector.first.unwrap_or(0);
        selector.set_range(catalog, self.filter.slice.resolve(first, selector.last));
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

    /// Shows every event to `analysis`. Returns the input's tables, and the selector with what it
    /// saw.
    pub fn run(mut self, analysis: &mut impl Analysis) -> Result<(&'a Catalog, EventSelector<'a>)> {
        let last = if self.filter.slice.needs_end() {
            self.preview()?.last
        } else {
            0
        };
        let mut selector = EventSelector::new(self.filter, last);
        selector.counts_heap = analysis.needs().heap;
        selector.skips_sums = analysis
            .needs_whole_events()
            .or(self.filter.needs_whole_events(selector.counts_heap));
        let catalog = self.source.read_into(&mut FilteredSink {
            selector: &mut selector,
            analysis,
        })?;
        Ok((catalog, selector))
    }
}
