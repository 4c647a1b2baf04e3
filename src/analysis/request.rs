//! Which events to count and by what weight, and the rows that answer that for one input.

use std::sync::Arc;

use super::heap::{HeapAggregator, HeapResult};
use super::outcome::what_is_lacking;
use super::samples::aggregator::{EventAggregator, WeightedRows};
use super::schedule::ScheduleBuilder;
use super::schedule::critical_rows::CRITICAL_WEIGHTS;
use super::{
    AllocatorModel, Bins, Detail, Driver, EventFilter, EventSource, HeapFacts, HeapRow, RunReport,
    Schedule,
};
use crate::diagnostics::{AnalysisNotice, EmptyReason, Error, MissingData, Result, Warning};
use crate::model::{AllocationLayer, Catalog, Conventions, StackId, Unit, Weight};

/// All of a view that bears on events rather than on stacks.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventOptions {
    pub filter: EventFilter,
    /// `None` for the input's own.
    pub weight: Option<Weight>,
    pub detail: Detail,
    pub heap: HeapOptions,
    /// The field by whose values events are kept apart.
    pub label: Option<String>,
    /// Keep every thread's life rather than weights: which of it counts is decided once stacks have names.
    pub schedule: bool,
    /// Where a sampler's ticks are among other tracepoints and the filter picks no event, count only the ticks.
    pub prefers_ticks: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HeapOptions {
    /// Count allocations whatever the input's own weight is.
    pub always: bool,
    /// Take OSv's allocations from the allocators below `malloc`, as `trace.py` does.
    pub from_allocators: bool,
    pub model: Option<AllocatorModel>,
    /// Follow live bytes through time.
    pub binning: Option<Binning>,
}

/// How to divide a heap's time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binning {
    /// A row for each site in each of at most this many bins.
    AtMost(u64),
    /// A row for each site, and a [history](super::HeapHistory) in at most this many bins.
    History(u64),
    /// The same in round widths, as finely as the size of the input allows.
    RoundHistory,
}

/// What some rows' stacks are the stacks of, which decides what is stripped from them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackPurpose {
    Events,
    Allocations,
    /// Allocations as `trace.py` shows them: stripped through `malloc` and no further.
    AllocatorCalls,
}

/// One input's weights by recorded stack.
#[derive(Debug, Clone)]
pub struct Aggregate {
    pub weighed: WeightedRows,
    pub purpose: StackPurpose,
    /// For a weight of the heap, one for each row.
    pub heap_rows: Arc<Vec<HeapRow>>,
    pub heap_facts: HeapFacts,
    pub schedule: Option<Schedule>,
    pub outcome: RunReport,
    /// What to say if there turns out to be nothing.
    pub lacking: EmptyReason,
}

impl Aggregate {
    /// Every mention of a stack.
    pub fn visit_stacks(
        &mut self,
        mut visit: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        self.weighed
            .rows
            .iter_mut()
            .try_for_each(|row| visit(&mut row.stack))?;
        let wakers = self
            .weighed
            .links
            .iter_mut()
            .flat_map(|linked| [&mut linked.link.waker, &mut linked.link.holder]);
        wakers
            .flatten()
            .try_for_each(|waker| visit(&mut waker.stack))?;
        self.schedule
            .as_mut()
            .map_or(Ok(()), |schedule| schedule.visit_stacks(visit))
    }
}

impl EventOptions {
    /// Whether the events have to be seen twice.
    pub fn needs_preview(&self) -> bool {
        self.filter.slice.needs_end() || self.heap.binning.is_some()
    }

    /// What is counted in an input with these conventions.
    pub fn weight_for(&self, conventions: &Conventions) -> Weight {
        match &self.weight {
            Some(weight) => weight.clone(),
            None if self.heap.always => Weight::Requested,
            None if self.schedule => Weight::Wall,
            None if self.detail.linking.causes && conventions.offers(&Weight::OffCpu) => {
                Weight::OffCpu
            }
            None if self.detail.linking.is_wanted() => Weight::Wait,
            None if self.filter.picks_spans() => Weight::Duration,
            None => conventions.default_weight.clone(),
        }
    }

    /// Refuses the choices that would make no difference to `weight`.
    pub fn check(&self, weight: &Weight) -> Result<()> {
        let linking = self.detail.linking;
        let is_wait = matches!(
            weight,
            Weight::Wait | Weight::OffCpu | Weight::Wall | Weight::Lock
        );
        let fault = if self.label.is_some()
            && (self.schedule || weight.is_heap() || *weight == Weight::Idle)
        {
            "--group-by label:KEY does not apply to a critical path, idle time or a heap; `trace memory` has groups of its own"
        } else if self.schedule && !CRITICAL_WEIGHTS.contains(weight) {
            "a critical path can count wall, off-cpu, wait, samples or period"
        } else if self.schedule && !self.filter.cpus.is_empty() {
            "--cpu does not apply here, since threads move between CPUs"
        } else if self.schedule && self.heap.model.is_none() {
            return Ok(());
        } else if linking.wakers && !is_wait {
            "--wakers shows who ended waits, so it needs the weight wait, off-cpu, wall or lock"
        } else if linking.causes && !is_wait {
            "--by cause says why threads waited, so it needs the weight wait, off-cpu, wall or lock"
        } else if self.filter.slower_than.is_some() && !weight.is_timed() {
            "--slower-than picks calls and waits, so it needs a weight in time, such as duration or wait"
        } else if !self.filter.pairs.is_empty() && *weight != Weight::Duration {
            "--pair declares calls, which only --weight duration counts"
        } else if self.heap.model.is_some() && !weight.is_heap() {
            "--allocator models the sizes of blocks, so it needs a weight of the heap, such as allocated or wasted"
        } else {
            return Ok(());
        };
        Err(Error::usage(fault))
    }

    pub fn answer(&self, feed: &mut dyn EventSource) -> Result<Aggregate> {
        let weight = self.weight_for(feed.conventions());
        self.check(&weight)?;
        let player = Driver::new(feed, &self.filter);
        match weight {
            _ if self.schedule => self.keep_schedule(player, weight),
            _ if weight.is_heap() => self.weigh_heap(player, weight),
            _ => self.weigh_events(player, weight),
        }
    }

    fn keep_schedule(&self, player: Driver<'_>, weight: Weight) -> Result<Aggregate> {
        let picks_calls = self.filter.picks_calls();
        let mut scheduler = ScheduleBuilder::new(picks_calls);
        let (catalog, mut selection) = player.run(&mut scheduler)?;
        let schedule = scheduler.finish(catalog, &mut selection);
        let lack = if picks_calls && schedule.has_pauses() {
            MissingData::Pairs
        } else {
            MissingData::Schedule
        };
        Ok(Aggregate {
            lacking: EmptyReason::Lacks(lack, catalog.conventions.recorder),
            weighed: WeightedRows::empty(weight, Unit::NANOSECONDS),
            purpose: StackPurpose::Events,
            heap_rows: Arc::default(),
            heap_facts: HeapFacts::default(),
            schedule: Some(schedule),
            outcome: RunReport::new(catalog, &selection),
        })
    }

    fn weigh_events(&self, player: Driver<'_>, weight: Weight) -> Result<Aggregate> {
        let mut weigher = EventAggregator::new(weight, self.detail, self.label.as_deref());
        let (catalog, mut selection) = player.run(&mut weigher)?;
        let mut weighed = weigher.finish(catalog, &mut selection)?;
        weighed.settle_ticks(catalog, &selection, self.prefers_ticks);
        Ok(Aggregate {
            lacking: what_is_lacking(&weighed.weight, catalog, None),
            weighed,
            purpose: StackPurpose::Events,
            heap_rows: Arc::default(),
            heap_facts: HeapFacts::default(),
            schedule: None,
            outcome: RunReport::new(catalog, &selection),
        })
    }

    fn weigh_heap(&self, mut player: Driver<'_>, mut weight: Weight) -> Result<Aggregate> {
        /// Each site may have one in each bin, and each takes time and memory.
        const MOST_COHORTS: u64 = 500_000;
        let bins = match self.heap.binning {
            None => None,
            Some(Binning::AtMost(count) | Binning::History(count)) => {
                Some(Bins::at_most(count, player.preview()?.extent))
            }
            Some(Binning::RoundHistory) => {
                let preview = player.preview()?;
                let most = if preview.events <= MOST_COHORTS {
                    u64::MAX
                } else {
                    MOST_COHORTS / preview.sites.max(1) as u64
                };
                Some(Bins::round_to(most.clamp(100, 2000), preview.extent))
            }
        };
        let keeps_history = matches!(
            self.heap.binning,
            Some(Binning::History(_) | Binning::RoundHistory)
        );
        let layer = if self.heap.from_allocators {
            AllocationLayer::Allocator
        } else {
            AllocationLayer::Caller
        };
        let mut heap = HeapAggregator::new(layer, bins, keeps_history);
        let (catalog, selection) = player.run(&mut heap)?;
        let HeapResult {
            mut rows,
            uses,
            facts,
            mut warnings,
        } = heap.finish(catalog, &selection, self.heap.model);
        if (self.weight.is_none() || bins.is_some())
            && weight == Weight::Requested
            && !facts.has_totals
        {
            weight = if facts.has_peaks {
                Weight::Peak
            } else {
                Weight::Live
            };
        }
        for (row, heap) in rows.iter_mut().zip(&uses) {
            row.weight = heap.used.weigh(&weight).weight;
        }
        warnings.extend(
            self.note_on_sizes(&weight, &facts)
                .filter(|_| !rows.is_empty())
                .map(Into::into),
        );
        Ok(Aggregate {
            lacking: what_is_lacking(&weight, catalog, (!rows.is_empty()).then_some(&facts)),
            weighed: WeightedRows {
                sampled: rows.iter().any(|row| catalog[row.kind].sampled),
                rows,
                links: Vec::new(),
                labels: None,
                unit: Unit::of_heap(&weight),
                weight,
                through: None,
                warnings,
            },
            purpose: if self.heap.from_allocators {
                StackPurpose::AllocatorCalls
            } else {
                StackPurpose::Allocations
            },
            heap_rows: Arc::new(uses),
            heap_facts: facts,
            schedule: None,
            outcome: RunReport::new(catalog, &selection),
        })
    }

    /// This question's `answer` about a heap, under another of the heap's weights. It takes no pass over the events.
    pub fn reweigh(&self, answer: &Aggregate, weight: &Weight, catalog: &Catalog) -> Aggregate {
        let facts = &answer.heap_facts;
        let has_rows = !answer.heap_rows.is_empty();
        let note = |weight| {
            self.note_on_sizes(weight, facts)
                .filter(|_| has_rows)
                .map(Warning::from)
        };
        let old_note = note(&answer.weighed.weight);
        let mut weighed = WeightedRows {
            weight: weight.clone(),
            unit: Unit::of_heap(weight),
            ..answer.weighed.clone()
        };
        weighed
            .warnings
            .retain(|warning| Some(warning) != old_note.as_ref());
        weighed.warnings.extend(note(weight));
        for (row, heap) in weighed.rows.iter_mut().zip(answer.heap_rows.iter()) {
            row.weight = heap.used.weigh(weight).weight;
        }
        Aggregate {
            weighed,
            purpose: answer.purpose,
            heap_rows: answer.heap_rows.clone(),
            heap_facts: facts.clone(),
            schedule: None,
            outcome: answer.outcome.clone(),
            lacking: what_is_lacking(weight, catalog, has_rows.then_some(facts)),
        }
    }

    fn note_on_sizes(&self, weight: &Weight, facts: &HeapFacts) -> Option<AnalysisNotice> {
        Some(match (facts.model, self.heap.model) {
            (Some(model), _) => AnalysisNotice::ModelledSizes {
                allocator: model.name(),
            },
            (None, Some(_)) if facts.has_given_sizes => AnalysisNotice::SizesAreKnown,
            (None, Some(_)) => AnalysisNotice::SnapshotHasNoSizes,
            _ if *weight == Weight::Allocated && !facts.has_given_sizes => {
                AnalysisNotice::OnlySizesAskedFor
            }
            _ => return None,
        })
    }
}
