//! The sink that adds events to the sums of a recording's past.

pub mod blocks;
pub mod grid;
mod open_events;
pub mod spans;

use blocks::BlockFolder;
use grid::StepGrid;
use open_events::OpenEvents;
use spans::SpanFolder;

use crate::analysis::{EventFilter, EventSelector, SpanFinder};
use crate::diagnostics::Result;
use crate::model::sums::{SampleKey, SampleSum, SummedStep, Sums};
use crate::model::{
    Catalog, Event, HeapCall, HeapLog, Map, Meaning, Needs, SECOND, Sink, TimeRange,
};

/// No event reaches the file this much later than a reading of the same time.
const MAX_EVENT_DELAY: u64 = 2 * SECOND;

pub struct PastFolder<'f> {
    sums: Sums,
    /// The time that the ages of steps count from, and how fine new steps are.
    now: u64,
    resolution: u64,
    /// The latest time of any event.
    latest: u64,
    /// By the index of their step.
    samples: Map<(usize, SampleKey), SampleSum>,
    selector: EventSelector<'f>,
    finder: SpanFinder,
    spans: SpanFolder,
    open: OpenEvents,
    blocks: BlockFolder,
    /// The index of the step that `blocks` is counting for. It is never one of the old ones.
    blocks_step: usize,
}

impl<'f> PastFolder<'f> {
    /// `everything` is a filter that lets every event pass.
    pub fn new(everything: &'f EventFilter, now: u64, resolution: u64) -> Self {
        Self {
            sums: Sums::default(),
            now,
            resolution,
            latest: 0,
            samples: Map::default(),
            selector: EventSelector::new(everything, 0),
            finder: SpanFinder::with_attribution(),
            spans: SpanFolder::default(),
            open: OpenEvents::default(),
            blocks: BlockFolder::default(),
            blocks_step: 0,
        }
    }

    /// The index of the step that has `time`. Steps are added up to that.
    fn step_of(&mut self, time: u64) -> usize {
        self.latest = self.latest.max(time);
        let steps = &mut self.sums.steps;
        while let start = steps.last().map_or(time, |last| last.time.end)
            && start <= time
        {
            let grid = StepGrid {
                origin: steps.first().map_or(time, |first| first.time.start),
                now: self.now,
                resolution: self.resolution,
            };
            let end = grid.cell_of(start).end;
            steps.push(SummedStep::new(TimeRange { start, end }));
        }
        grid::index_of(steps, time)
    }

    /// Moves the heap on to the step of `time`.
    #[inline]
    fn advance_blocks(&mut self, time: u64) {
        let step = self.sums.steps.get(self.blocks_step);
        if step.is_some_and(|step| time < step.time.end) {
            self.latest = self
                .latest
                .max(time)
                .max(step.map_or(0, |step| step.time.start));
            return;
        }
        self.end_blocks_step();
        let first_new = self.sums.steps.get(self.blocks_step.wrapping_sub(1));
        self.blocks_step = self.step_of(time.max(first_new.map_or(0, |step| step.time.end)));
    }

    fn end_blocks_step(&mut self) {
        if let Some(step) = self.sums.steps.get_mut(self.blocks_step) {
            step.blocks = self.blocks.end_step();
        }
    }

    /// Follows an event that may begin or end a call or a wait.
    fn pair(&mut self, catalog: &Catalog, event: &Event<'_>) {
        self.open.follow(catalog, event);
        if let Some(span) = self.finder.event(catalog, &mut self.selector, event) {
            self.spans.add(&self.sums.steps, spans::whole(&span));
        }
    }

    /// The sums of all events so far. `catalog` has the readings that the past is to cover too.
    pub fn finish(mut self, catalog: &Catalog) -> Sums {
        self.end_blocks_step();
        // An idle program has no events, but its readings go on.
        let last_reading = catalog.host.attachments().iter().map(|one| one.time).max();
        let idle_until = last_reading.unwrap_or(0).saturating_sub(MAX_EVENT_DELAY);
        let began_at = catalog
            .host
            .counter_readings()
            .first()
            .map_or(u64::MAX, |first| first.time);
        if idle_until > began_at {
            self.sums.steps.is_empty().then(|| self.step_of(began_at));
            self.step_of(idle_until);
        }
        let mut sums = self.sums;
        if let Some(last) = sums.steps.last_mut() {
            last.time.end = self.latest + 1;
        }
        for ((step, key), sum) in self.samples {
            sums.steps[step].samples.push((key, sum));
        }
        self.spans.finish(&mut sums);
        sums.open_events = self.open.finish(catalog);
        sums.newest_site = self.blocks.newest_site;
        sums
    }
}

impl Sink for PastFolder<'_> {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: true,
        }
    }

    fn sums(&mut self, catalog: &Catalog, sums: Sums) -> Option<Sums> {
        self.blocks = BlockFolder::after(catalog, &sums);
        self.blocks_step = sums.steps.len();
        self.latest = sums.steps.last().map_or(0, |last| last.time.end - 1);
        self.sums = sums;
        for event in std::mem::take(&mut self.sums.open_events) {
            self.pair(catalog, &event);
        }
        None
    }

    fn event(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()> {
        match event.meaning {
            // The edge at the end is the time of a reading, which may be ahead of the events.
            Meaning::RecordingEdge if !self.sums.steps.is_empty() => {}
            // A process that was attached to has had its threads since before the recording.
            _ if event.time == 0 => {}
            Meaning::FoundBlocks(site) => self.sums.found.push((site, event.count)),
            Meaning::Alloc { .. }
            | Meaning::FreeFromSite(..)
            | Meaning::SummedBlocks(..)
            | Meaning::ProcessEnd => {
                self.advance_blocks(event.time);
                self.blocks.event(catalog, event);
            }
            meaning => {
                let step = self.step_of(event.time);
                let &Event {
                    kind,
                    thread,
                    stack,
                    ..
                } = event;
                if !catalog[kind].side_band {
                    let sum = self
                        .samples
                        .entry((
                            step,
                            SampleKey {
                                kind,
                                thread,
                                stack,
                            },
                        ))
                        .or_default();
                    sum.count += event.count;
                    sum.period = sum.period.saturating_add(event.period);
                }
                if !matches!(meaning, Meaning::Plain) {
                    self.pair(catalog, event);
                }
            }
        }
        Ok(())
    }

    fn heap_calls(&mut self, log: HeapLog, calls: &[HeapCall]) -> usize {
        self.advance_blocks(log.time);
        self.blocks.calls(calls)
    }
}
