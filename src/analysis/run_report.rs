//! What every pass over an input reports, whichever analysis it ran: the time that it covered, its
//! warnings, and why it may have found nothing.

use std::cmp::Reverse;

use super::EventSelector;
use crate::diagnostics::{EmptyReason, ReadingNotice, ReportNotice, Warning};
use crate::model::{Catalog, KindId, NO_CPU, TimeRange};

/// The facts about one pass over an input that outlive its selector.
#[derive(Debug, Clone)]
pub struct RunReport {
    /// The part of the input's time that the slice covers, if it has times.
    pub extent: Option<TimeRange>,
    pub warnings: Vec<Warning>,
    /// Set if the user's filter is enough to explain an empty result.
    filter_problem: Option<EmptyReason>,
    /// A note on each thread, process and CPU of the filter that this input does not have.
    unmatched: Vec<ReportNotice>,
    /// The name of each kind of event in the input with its count, the most frequent first.
    events: Vec<(String, u64)>,
}

impl RunReport {
    pub fn new(catalog: &Catalog, selector: &EventSelector<'_>) -> Self {
        let mut warnings = catalog.warnings.clone();
        if let Some(complete_from) = catalog
            .complete_from
            .filter(|&complete| selector.range.start < complete)
        {
            warnings.push(ReadingNotice::WrappedRing { complete_from }.into());
        }
        let counted = catalog
            .kinds
            .iter()
            .zip(&selector.counts)
            .filter(|(_, count)| **count > 0);
        let mut events: Vec<_> = counted
            .map(|(kind, &count)| (kind.name.clone(), count))
            .collect();
        events.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        Self {
            extent: (catalog.has_times && selector.first.is_some()).then(|| selector.extent()),
            warnings,
            filter_problem: filter_problem(catalog, selector),
            unmatched: selector.unmatched(catalog),
            events,
        }
    }

    /// A note on each thread, process and CPU of the filter that none of the inputs has.
    pub fn unmatched_filters<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Vec<Warning> {
        let mut runs = runs.into_iter();
        let mut notes = runs.next().map_or(Vec::new(), |run| run.unmatched.clone());
        runs.for_each(|run| notes.retain(|note| run.unmatched.contains(note)));
        notes.into_iter().map(Warning::from).collect()
    }

    /// Says why the input called `name` gave nothing. The reason is the user's filter if that is to
    /// blame, and `otherwise` if it is not.
    pub fn explain_emptiness(&self, name: &str, otherwise: &EmptyReason) -> String {
        self.filter_problem
            .as_ref()
            .unwrap_or(otherwise)
            .explain(name, &self.events)
    }
}

/// The first part of the filter that excluded every event, if any part did.
fn filter_problem(catalog: &Catalog, selector: &EventSelector<'_>) -> Option<EmptyReason> {
    let filter = selector.filter;
    let range = selector.range;
    let first = selector.first?;
    let has_event = |name: &str| {
        let is_span = ["blocked", "preempted"].contains(&name)
            || catalog
                .closable_spans
                .iter()
                .any(|&span| &catalog.strings[span] == name);
        let mut counts = (0..).map(KindId).zip(&selector.counts);
        is_span || counts.any(|(kind, &count)| count > 0 && selector.wants_kind(kind))
    };
    Some(match &filter.event {
        Some(name) if !has_event(name) => EmptyReason::NoSuchEvent(name.clone()),
        _ if range.end <= first || range.start > selector.end || range.length() == 0 => {
            EmptyReason::OutsideSlice {
                first,
                last: selector.last,
            }
        }
        _ if filter.condition.is_some() && !selector.saw_condition_field => {
            EmptyReason::NoSuchFields
        }
        _ if !selector.saw_selected_thread => {
            let names = catalog
                .threads
                .iter()
                .map(|thread| catalog.strings[thread.name].to_owned());
            let mut threads: Vec<_> = names.filter(|name| !name.is_empty()).collect();
            threads.sort_unstable();
            threads.dedup();
            EmptyReason::NoSuchThreadOrCpu {
                lacks_cpus: selector.latest_cpu == NO_CPU && !filter.cpus.is_empty(),
                threads,
            }
        }
        _ if filter.slower_than.is_some() && selector.saw_span => EmptyReason::NothingSlowEnough,
        _ => return None,
    })
}
