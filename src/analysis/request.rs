//! What an analysis is asked for, and the choice of the analysis that can provide it.

use super::heap::weights::{HeapOptions, aggregate_heap};
use super::samples::EventAggregator;
use super::schedule::builder::ScheduleBuilder;
use super::{Aggregate, AnalysisResult, Driver, EventFilter, EventSource, RowDetail, RunReport};
use crate::diagnostics::{EmptyReason, Error, MissingData, Result};
use crate::model::{Conventions, Weight, WeightFamily};

/// The part of a view that bears on events. The rest of a view bears on stacks, and is applied
/// once those have symbols.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventOptions {
    pub filter: EventFilter,
    /// `None` leaves the choice to [`AnalysisRequest::weight_for`].
    pub weight: Option<Weight>,
    pub detail: RowDetail,
    pub heap: HeapOptions,
    /// The field of events by whose values the rows are kept apart.
    pub label: Option<String>,
    /// Where the ticks of OSv's sampler are among other tracepoints, and the filter picks no
    /// event, count only the ticks.
    pub prefers_ticks: bool,
}

/// What to make of an input's events. Running it gives an [`Aggregate`].
#[derive(Debug, Clone, PartialEq)]
pub enum AnalysisRequest {
    /// A weight for each stack. The weight decides between the analysis of samples and spans and
    /// that of the heap, and a default weight is known only once the input's format is.
    Weights(EventOptions),
    /// When each thread ran and waited. Which of that is on the critical path depends on the
    /// functions on the stacks, so it is decided after they have been symbolized.
    Schedule(EventOptions),
}

impl AnalysisRequest {
    pub fn options(&self) -> &EventOptions {
        match self {
            Self::Weights(options) | Self::Schedule(options) => options,
        }
    }

    /// Whether the events have to be read twice, because the analysis needs to know beforehand
    /// when they end.
    pub fn needs_preview(&self) -> bool {
        let options = self.options();
        options.filter.slice.needs_end() || options.heap.binning.is_some()
    }

    /// The weight that is counted in an input with these conventions.
    pub fn weight_for(&self, conventions: &Conventions) -> Weight {
        let options = self.options();
        let waits = options.detail.waits;
        match (&options.weight, self) {
            (Some(weight), _) => weight.clone(),
            _ if options.heap.counts_heap_by_default => Weight::Requested,
            (None, Self::Schedule(_)) => Weight::Wall,
            _ if waits.reasons && conventions.offers(&Weight::OffCpu) => Weight::OffCpu,
            _ if waits.is_wanted() => Weight::Wait,
            _ if options.filter.selects_spans() => Weight::Duration,
            _ if options.heap.prefers_heap
                && conventions.is_mainly_heap
                && !options.filter.selects_calls() =>
            {
                Weight::Requested
            }
            _ => conventions.default_weight.clone(),
        }
    }

    /// Refuses each option that would make no difference under `weight`, so that none is ignored.
    pub fn check(&self, weight: &Weight) -> Result<()> {
        match self {
            Self::Weights(options) => options.check_for_weights(weight)?,
            Self::Schedule(options) => options.check_for_schedule(weight)?,
        }
        if self.options().heap.model.is_some() && !weight.is_heap() {
            return refuse(
                "a model of an allocator's size classes needs a weight of the heap, such as \
                 allocated or wasted",
                "give one with --weight, or leave out --allocator",
            );
        }
        if self.options().heap.born_in_slice && (!weight.is_heap() || *weight == Weight::Pinned) {
            return refuse(
                "counting only the blocks that were born in the slice is for the weights live and peak",
                "give one with --weight, or leave out --born-in-slice",
            );
        }
        Ok(())
    }

    /// Checks the request, and reads the events of one input into the analysis that it needs.
    pub fn run(&self, source: &mut dyn EventSource) -> Result<AnalysisResult> {
        let weight = self.weight_for(source.conventions());
        self.check(&weight)?;
        let driver = Driver::new(source, &self.options().filter);
        match (self, weight.family()) {
            (Self::Schedule(options), _) => build_schedule(driver, &options.filter),
            (Self::Weights(options), WeightFamily::Heap(_)) => {
                let is_default = options.weight.is_none();
                let (heap, catalog, run) =
                    aggregate_heap(driver, weight, is_default, options.heap)?;
                Ok(AnalysisResult::of_heap(heap, catalog, run))
            }
            (Self::Weights(options), WeightFamily::Events(counted)) => {
                let label = options.label.as_deref();
                let aggregator = EventAggregator::new(weight, counted, options.detail, label);
                aggregate_events(driver, aggregator, options.prefers_ticks)
            }
        }
    }
}

/// Reads the events of an input into `aggregator`. For `prefers_ticks`, see
/// [`EventOptions::prefers_ticks`].
fn aggregate_events(
    driver: Driver<'_>,
    mut aggregator: EventAggregator,
    prefers_ticks: bool,
) -> Result<AnalysisResult> {
    let (catalog, mut selector) = driver.run(&mut aggregator)?;
    let (mut weighted, empty_reason) = aggregator.finish(catalog, &mut selector)?;
    weighted.choose_osv_ticks(catalog, &selector, prefers_ticks);
    Ok(AnalysisResult {
        aggregate: Aggregate::Events(weighted),
        run: RunReport::new(catalog, &selector),
        empty_reason,
    })
}

/// Reads the events of an input, and keeps when each thread ran and waited.
fn build_schedule(driver: Driver<'_>, filter: &EventFilter) -> Result<AnalysisResult> {
    let selects_calls = filter.selects_calls();
    let mut builder = ScheduleBuilder::new(selects_calls);
    let (catalog, mut selector) = driver.run(&mut builder)?;
    let schedule = builder.finish(catalog, &mut selector);
    let missing = match selects_calls && schedule.has_pauses() {
        true => MissingData::Pairs,
        false => MissingData::Schedule,
    };
    Ok(AnalysisResult {
        aggregate: Aggregate::Schedule(schedule),
        run: RunReport::new(catalog, &selector),
        empty_reason: EmptyReason::Lacks(missing, catalog.conventions.recorder),
    })
}

impl EventOptions {
    fn check_for_weights(&self, weight: &Weight) -> Result<()> {
        let waits = self.detail.waits;
        let wait_weights = || one_of(&Weight::names(Weight::counts_waits));
        if self.label.is_some() && (weight.is_heap() || *weight == Weight::Idle) {
            refuse(
                "grouping by a label does not apply to idle time or a heap",
                "leave out --group-by label:KEY; `trace memory` has groups of its own",
            )
        } else if waits.wakers && !weight.counts_waits() {
            refuse(
                format!(
                    "showing who ended waits needs the weight {}",
                    wait_weights()
                ),
                "give one with --weight, or leave out --wakers",
            )
        } else if waits.reasons && !weight.counts_waits() {
            refuse(
                format!(
                    "showing why threads waited needs the weight {}",
                    wait_weights()
                ),
                "give one with --weight, or leave out --by cause",
            )
        } else if self.filter.slower_than.is_some() && !weight.is_timed() {
            refuse(
                "picking slow calls and waits needs a weight in time, such as duration or wait",
                "give one with --weight, or leave out --slower-than",
            )
        } else if !self.filter.pairs.is_empty() && *weight != Weight::Duration {
            refuse(
                "only the weight duration counts the calls between a pair of events",
                "give --weight duration, or leave out --pair",
            )
        } else {
            Ok(())
        }
    }

    fn check_for_schedule(&self, weight: &Weight) -> Result<()> {
        if self.label.is_some() {
            refuse(
                "grouping by a label does not apply to a critical path",
                "leave out --group-by label:KEY",
            )
        } else if !weight.fits_critical_path() {
            let fitting = one_of(&Weight::names(Weight::fits_critical_path));
            Err(Error::usage(format!("a critical path can count {fitting}")))
        } else if !self.filter.cpus.is_empty() {
            refuse(
                "a choice of CPUs does not apply here, since threads move between CPUs",
                "leave out --cpu",
            )
        } else {
            Ok(())
        }
    }
}

fn refuse(message: impl Into<String>, hint: &str) -> Result<()> {
    Err(Error::usage(message).with_hint(hint))
}

/// The names as `a, b or c`.
fn one_of(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}
