//! What any run over an input leaves to be said: the time that it covered, its warnings, and why it may be empty.

use std::cmp::Reverse;

use super::{EventSelector, HeapFacts};
use crate::diagnostics::{EmptyReason, MissingData, ReadingNotice, Warning};
use crate::model::{Catalog, KindId, NO_CPU, TimeRange, Weight};

#[derive(Debug, Clone)]
pub struct RunReport {
    /// The part of the input's time that the slice covers, if it has times.
    pub extent: Option<TimeRange>,
    pub warnings: Vec<Warning>,
    /// A reason for finding nothing that lies in the user's choice of events.
    bad_choice: Option<EmptyReason>,
    /// How many events of each kind the input holds, most first.
    events: Vec<(String, u64)>,
}

impl RunReport {
    pub fn new(catalog: &Catalog, selection: &EventSelector<'_>) -> Self {
        let mut warnings = catalog.warnings.clone();
        if let Some(complete_from) = catalog
            .complete_from
            .filter(|&complete| selection.range.start < complete)
        {
            warnings.push(ReadingNotice::WrappedRing { complete_from }.into());
        }
        let counted = catalog
            .kinds
            .iter()
            .zip(&selection.counts)
            .filter(|(_, count)| **count > 0);
        let mut events: Vec<_> = counted
            .map(|(kind, &count)| (kind.name.clone(), count))
            .collect();
        events.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        Self {
            extent: (catalog.has_times && selection.first.is_some()).then(|| selection.extent()),
            warnings,
            bad_choice: bad_choice(catalog, selection),
            events,
        }
    }

    /// Why the input called `name` gave nothing: the user's choice of events if that is to blame, and else `otherwise`.
    pub fn explain_emptiness(&self, name: &str, otherwise: &EmptyReason) -> String {
        self.bad_choice
            .as_ref()
            .unwrap_or(otherwise)
            .explain(name, &self.events)
    }
}

fn bad_choice(catalog: &Catalog, selection: &EventSelector<'_>) -> Option<EmptyReason> {
    let filter = selection.filter;
    let range = selection.range;
    let first = selection.first?;
    let has_event = |name: &str| {
        let is_span = ["blocked", "preempted"].contains(&name)
            || catalog
                .closable_spans
                .iter()
                .any(|&span| &catalog.strings[span] == name);
        let mut counts = (0..).map(KindId).zip(&selection.counts);
        is_span || counts.any(|(kind, &count)| count > 0 && selection.wants_kind(kind))
    };
    Some(match &filter.event {
        Some(name) if !has_event(name) => EmptyReason::NoSuchEvent(name.clone()),
        _ if range.end <= first || range.start > selection.end || range.length() == 0 => {
            EmptyReason::OutsideSlice {
                first,
                last: selection.last,
            }
        }
        _ if filter.condition.is_some() && !selection.condition_applied => {
            EmptyReason::NoSuchFields
        }
        _ if !selection.saw_picked_place => {
            let names = catalog
                .threads
                .iter()
                .map(|thread| catalog.strings[thread.name].to_owned());
            let mut threads: Vec<_> = names.filter(|name| !name.is_empty()).collect();
            threads.sort_unstable();
            threads.dedup();
            EmptyReason::NoSuchPlace {
                lacks_cpus: selection.latest_cpu == NO_CPU && !filter.cpus.is_empty(),
                threads,
            }
        }
        _ if filter.slower_than.is_some() && selection.saw_span => EmptyReason::NothingSlowEnough,
        _ => return None,
    })
}

/// What `weight` needs that the input may lack. `heap` is what its allocations told, if it has any.
pub fn what_is_lacking(
    weight: &Weight,
    catalog: &Catalog,
    heap: Option<&HeapFacts>,
) -> EmptyReason {
    let lack = match (weight, heap) {
        (Weight::Wait | Weight::OffCpu, _)
            if catalog
                .kinds
                .iter()
                .any(|kind| kind.answers_to("wall-clock")) =>
        {
            return EmptyReason::WaitsAreSampled;
        }
        (Weight::Wasted, Some(facts)) if facts.has_calls && !facts.has_given_sizes => {
            return EmptyReason::NoGivenSizes;
        }
        (Weight::Peak | Weight::Temporary | Weight::Wasted, Some(facts))
            if !facts.has_calls && !facts.can_tell(weight) =>
        {
            return EmptyReason::NotInSnapshot(weight.clone());
        }
        (Weight::Leaked | Weight::Live | Weight::Peak | Weight::Temporary, Some(facts))
            if !facts.has_frees =>
        {
            MissingData::Frees
        }
        (Weight::Temporary, Some(facts)) if facts.sample_interval.is_some() => {
            return EmptyReason::HeapIsSampled;
        }
        (_, Some(facts)) if !facts.can_tell(weight) => return EmptyReason::OnlyLiveBlocks,
        (_, Some(_)) => return EmptyReason::NoBlockCounts(weight.clone()),
        _ if weight.is_heap() => MissingData::Allocations,
        (Weight::Wait | Weight::OffCpu, _) => MissingData::Waits,
        (Weight::Wall, _) => MissingData::WallTime,
        (Weight::Latency, _) => MissingData::TimedSamples,
        (Weight::Lock, _) => MissingData::Locks,
        (Weight::Idle, _) if !catalog.conventions.offers(weight) => return EmptyReason::NoIdleTime,
        (Weight::Idle, _) => MissingData::IdleTime,
        (Weight::Duration, _) => MissingData::Pairs,
        _ => return EmptyReason::NoEvents,
    };
    EmptyReason::Lacks(lack, catalog.conventions.recorder)
}
